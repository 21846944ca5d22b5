"""Which of a table's columns hold the vectors, the ids, the images and the text to show.

A column is taken for one of these only where no other could be meant.
"""

import fnmatch
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

lazy import pyarrow as pa

from dlms_dist.io.columns.table import ItemTable, is_binary, is_text, number_type, vector_type
from dlms_dist.io.options import DataOptions, spelt

#: id, image_id, imageId and the like, and what pandas calls an index that became a column.
ID_NAME = re.compile(r"(?i:(.*[\W_])?u?id|index|idx|row|level_0|unnamed: \d+)|.*[a-z]I[dD]")
#: As ``tables.heading`` spells them.
PATH_NAMES = "(image|img|file|photo|picture)?(file|path|filename|filepath)s?|images?|img|photo"
ITEM_NAMES = "ids?|uuids?|guid|keys?|items?|names?"
NO_IDS = "none"

_ITEM_NAME = re.compile(f"{ITEM_NAMES}|{PATH_NAMES}")
_IMAGE_NAME = re.compile(r".*(image|img|photo|picture).*|jpe?g|png|webp")
BOX_NAME = re.compile(r"b?box(es)?|boundingbox(es)?")
#: What is said about an item, and so neither names it nor is one of its features.
_REMARK = re.compile(
    r".*(label|class|category|cluster|target)(e?s)?(id|idx|name)?|y|split|fold"
    r"|.*(text|caption|sentence|content|title|description|prompt|document)s?"
)
#: Columns whose names differ only by a number are surely one vector once they are this many.
_FAMILY = 4
#: More numbers than a manifest has beside each path.
_MANY_COLUMNS = 16
_LISTED = 8


@dataclass(frozen=True)
class Roles:
    """With no ``vectors``, the ``image`` column is what is clustered."""

    vectors: tuple[str, ...] = ()
    id: str | None = None
    text: str | None = None
    image: str | None = None


def choose_roles(table: ItemTable, options: DataOptions, earlier: DataOptions) -> Roles:
    """What the ``options`` say; then what ``earlier`` ones said, of columns that are there."""
    roles = Roles(
        id=named_column(table, "id_column", options, earlier),
        text=named_column(table, "text_column", options, earlier),
        image=named_column(table, "image_column", options, earlier),
    )
    vectors = _matching(table, options.vectors, roles)
    if not (vectors or options.image_column) and earlier.vectors:
        vectors = _as_earlier(table, earlier.vectors)
    if vectors:
        sole = _encoded(table) if roles.image is None and options.images is None else []
        roles = replace(roles, vectors=vectors, image=sole[0] if len(sole) == 1 else roles.image)
    elif roles.image is None:
        roles = _content(table, roles)
    if roles.id is None:
        roles = replace(roles, id=choose_id(table, roles))
    elif roles.id not in table.types:
        roles = replace(roles, id=None)
    if roles.vectors and not vectors and not vector_type(table.types[roles.vectors[0]]):
        roles = replace(roles, vectors=_features(table, roles))
    return roles


def named_column(
    table: ItemTable, option: str, options: DataOptions, earlier: DataOptions
) -> str | None:
    """The column that an option names or, failing that, named earlier."""
    name, known = getattr(options, option), {*table.types, *[NO_IDS] * (option == "id_column")}
    if name is None:
        return getattr(earlier, option) if getattr(earlier, option) in known else None
    if name not in known:
        raise _absent(table, name, option)
    return str(name)


def _absent(table: ItemTable, name: str, option: str) -> ValueError:
    return ValueError(
        f"{spelt(option)}: {table.name} has no column {name!r}; it has {listed(table.types)}"
    )


def _matching(table: ItemTable, patterns: Sequence[str], roles: Roles) -> tuple[str, ...]:
    """The columns that ``--vectors`` names, in its order and then the table's."""
    found: list[str] = []
    for pattern in patterns:
        if pattern in table.types:
            found.append(pattern)
            continue
        free = (
            name
            for name, kind in table.types.items()
            if (number_type(kind) or vector_type(kind))
            and name not in (roles.id, roles.text, table.index)
            and not _is_id(name)
        )
        if not (fits := [name for name in free if fnmatch.fnmatchcase(name, pattern)]):
            raise _absent(table, pattern, "vectors")
        found += fits
    found = list(dict.fromkeys(found))
    for name in found:
        kind = table.types[name]
        if not (number_type(kind) or (vector_type(kind) and len(found) == 1)):
            raise ValueError(
                f"{spelt('vectors')} takes one column of vectors or several of numbers, and "
                f"{name!r} of {table.name} holds {kind or 'values of mixed kinds'}"
            )
    return tuple(found)


def _as_earlier(table: ItemTable, columns: Sequence[str]) -> tuple[str, ...]:
    """Numbers go by their columns' names, since another table may have them in another order."""
    absent = [name for name in columns if name not in table.types]
    if absent and len(absent) < len(columns):
        raise ValueError(f"{table.name} lacks {listed(absent)}, of the columns that were clustered")
    return () if absent else _matching(table, columns, Roles())


def _content(table: ItemTable, roles: Roles) -> Roles:
    """The vectors or the images, where the user has named neither."""
    lists = {
        name: dtype
        for name, kind in table.types.items()
        if (dtype := vector_type(kind)) and not _is(BOX_NAME, name) and not _is(_REMARK, name)
    }
    images = _encoded(table)
    # Beside embeddings or images, lists of integers are tokens or classes.
    real = [name for name, dtype in lists.items() if dtype.kind == "f"]
    vectors = real or ([] if images else list(lists))
    if vectors and images:
        raise ValueError(
            f"{table.name} has vectors in {listed(vectors)} and images in {listed(images)}; say "
            f"which to cluster with {spelt('vectors')} or {spelt('image_column')}"
        )
    if vectors:
        return replace(roles, vectors=(_sole(table, vectors, "vectors", "vectors"),))
    numbers = [name for name, kind in table.types.items() if number_type(kind) and name != roles.id]
    if not images and len(numbers) < _MANY_COLUMNS and not _family(numbers):
        texts = (name for name, kind in table.types.items() if is_text(kind))
        images = [name for name in texts if _is(PATH_NAMES, name) and name != roles.id]
    if images:
        return replace(roles, image=_sole(table, images, "images", "image_column"))
    if not [name for name in numbers if not _is_id(name) and name != table.index]:
        raise ValueError(
            f"{table.name} has no column of vectors, numbers, images or paths, among "
            f"{listed(table.types)}. Vectors that were saved as text must be parsed first"
        )
    return replace(roles, vectors=tuple(numbers))


def _encoded(table: ItemTable) -> list[str]:
    return [
        name
        for name, kind in table.types.items()
        if (isinstance(kind, pa.StructType) and kind.get_field_index("bytes") >= 0)
        or (is_binary(kind) and _is(_IMAGE_NAME, name) and not _is_id(name))
    ]


def choose_id(table: ItemTable, roles: Roles, *, required: bool = False) -> str | None:
    """The one column that names the rows, if there is any that could."""
    is_wide = bool(roles.vectors) and not vector_type(table.types[roles.vectors[0]])
    free = [name for name in table.types if name not in (roles.text, roles.image)]
    able = [name for name in free if _can_name(table.types[name]) and not _is(_REMARK, name)]
    ranks = [
        [name for name in free if name.lower() in ("id", "ids")],
        [
            name
            for name in able
            if name == table.index and name not in ("index", "__index_level_0__")
        ],
        [name for name in able if _is_id(name) or _is(_ITEM_NAME, name)],
        [name for name in able if name == table.index],
        [
            name
            for name in able
            if (roles.vectors or required) and not (is_wide and name in roles.vectors)
        ],
    ]
    if roles.image and not roles.vectors and is_text(table.types[roles.image]):
        ranks = ranks[:1]  # a path is a name already, and an image's id is shared by its boxes
    for found in filter(None, ranks):
        return _sole(table, found, "ids", "id_column", f", or {NO_IDS!r} for row numbers")
    return None


def _features(table: ItemTable, roles: Roles) -> tuple[str, ...]:
    """The numeric columns but the id, unless some look like labels or other facts."""
    names = [name for name in roles.vectors if name not in (roles.id, roles.text, table.index)]
    kinds = {name: "f" if pa.types.is_floating(table.types[name]) else "i" for name in names}
    usual = Counter(kinds.values()).most_common(1)[0][0]
    family = _family(names) or names
    odd = [
        name
        for name in names
        if kinds[name] != usual or name not in family or _is_id(name) or _is_label(name, names)
    ]
    if odd:
        others = [name for name in names if name not in odd]
        pattern = re.sub(r"\d+", "[0-9]*", others[0]) if _family(others) else "'*'"
        raise ValueError(
            f"{table.name} has numbers in {listed(odd)} beside those in {listed(others)}, and they "
            f"may be no features; name the columns to cluster with {spelt('vectors')}, such as "
            + (repr(pattern) if _family(others) else f"{pattern} for all")
        )
    return tuple(names)


def _family(names: Sequence[str]) -> set[str]:
    """The names that differ from several others only by a number."""
    stems = {name: re.sub(r"\d+", "0", name) for name in names}
    counts = Counter(stems.values())
    return {name for name, stem in stems.items() if counts[stem] >= _FAMILY}


def _sole(table: ItemTable, found: list[str], what: str, option: str, more: str = "") -> str:
    if len(found) > 1:
        raise ValueError(
            f"{table.name} could have its {what} in {listed(found, 'or')}; "
            f"name one with {spelt(option)}{more}"
        )
    return found[0]


def _can_name(kind: pa.DataType | None) -> bool:
    return is_text(kind) or (kind is not None and pa.types.is_integer(kind))


def _is_id(name: str) -> bool:
    return bool(ID_NAME.fullmatch(name))


def _is_label(name: str, names: Sequence[str]) -> bool:
    return _is(_REMARK, name) and not (name.lower() == "y" and {"x", "X"} & set(names))


def _is(pattern: str | re.Pattern[str], name: str) -> bool:
    return bool(re.fullmatch(pattern, re.sub(r"[\W_]+", "", name.casefold())))


def listed(names: Iterable[str], last: str = "and") -> str:
    """Some names, and a count of the rest."""
    shown = [repr(name) for name in names]
    if len(shown) > _LISTED:
        shown[_LISTED - 1 :] = [f"{len(shown) - _LISTED + 1:,} more"]
    return f" {last} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]])) or "none"
