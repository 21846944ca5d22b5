"""Pairs files and labels files."""

import re
import unicodedata
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import numpy as np

from dlms_dist.io.corrections import Placed, cluster_labels
from dlms_dist.io.examples import NO_CLUSTER
from dlms_dist.io.groups import group_pairs, read_groups
from dlms_dist.io.items import Items, is_item, unguarded
from dlms_dist.io.locations import Location
from dlms_dist.io.sheets import Sheet
from dlms_dist.io.tables import ITEM_NAMES, Table, read_table

_NEUTRAL = "relations?(hip)?|answer|label|link|type|constraint|choice"
_PAIR_COLUMNS = {
    "a": f"{ITEM_NAMES}(a|1)|(first|left){ITEM_NAMES}?|i",
    "b": f"{ITEM_NAMES}(b|2)|(second|right){ITEM_NAMES}?|j",
    "relation": f"{_NEUTRAL}|(is)?(same|match|different).*",
}
_LABEL_NAMES = "labels|class|cluster"

_SAME, _DIFFERENT, _OPEN = 1, 0, -1
_YES_OR_NO = dict.fromkeys(("yes", "y", "true", "t", "1"), _SAME) | dict.fromkeys(
    ("no", "n", "false", "f", "0", "-1"), _DIFFERENT
)
_RELATIONS = (
    dict.fromkeys(("same", "s", "must", "mustlink", "ml", "match", "similar"), _SAME)
    | dict.fromkeys(("different", "diff", "d", "notsame", "nomatch", "dissimilar"), _DIFFERENT)
    | dict.fromkeys(("cannot", "cannotlink", "cl"), _DIFFERENT)
    | dict.fromkeys(("skip", "skipped", "unsure", "unknown"), _OPEN)
)
#: The headings under which yes means same. Under any other, it could mean either.
_ASKS_IF_SAME = re.compile(
    f"({_NEUTRAL}|(is|are)?(match|similar|mustlink|same({ITEM_NAMES}|person|class|cluster|label)?))"
    "(yn|yesno|10|01|truefalse)?"
)
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#N/A")
#: The full-width and half-width letters of East Asian keyboards.
_WIDE_OR_NARROW = re.compile("[\uff01-\uffee]+")
#: Matched exactly, since Na is sodium and Nan is a name.
_UNKNOWN = {"", "?", "NA", "N/A", "NaN", "nan"}


@dataclass(frozen=True)
class Answers:
    """The pair of items ``links[i]`` is the ``same[i]`` or not, says ``where(i)``."""

    links: np.ndarray
    same: np.ndarray
    notes: list[str]
    files: list[str]  # each name, and what its lines are called
    origins: np.ndarray

    def where(self, index: int) -> str:
        file, line = self.origins[index]
        return f"{self.files[file]} {line}"


def read_pairs(
    paths: Sequence[Location | Sheet], items: Items, groups: Sequence[Location | Sheet] = ()
) -> Answers:
    """Read any number of tables with the columns ``a,b,relation``, and of lists of ``groups``."""
    parts, files, notes = [np.empty((0, 5), np.int64)], [], []
    timed = [np.empty((0, 6), np.int64)]
    for number, path in enumerate(paths):
        table = read_table(path, _PAIR_COLUMNS, partial(is_item, items))
        rows, times = _pair_rows(table, items)
        if times.any():
            timed.append(np.column_stack([np.insert(rows, 3, number, axis=1), times])[times > 0])
            rows = rows[times == 0]
        unanswered = rows[rows[:, 2] == _OPEN, 3]
        if len(unanswered) and len(unanswered) == len(times):
            raise table.error(unanswered[0], "this pair has no answer, nor has any other")
        if len(unanswered):
            notes.append(
                f"{table.name}: left out {len(unanswered):,} of {len(times):,} pairs that have no "
                f"answer, the first on {table.unit} {unanswered[0]}."
            )
        elif not len(times):
            notes.append(f"{table.name} holds no pairs.")
        parts.append(np.insert(rows[rows[:, 2] != _OPEN], 3, number, axis=1))
        files.append(f"{table.name}, {table.unit}")
    parts.append(_latest(np.concatenate(timed), items))
    for number, path in enumerate(groups, start=len(paths)):
        table, found = read_groups(path, items)
        links = [
            (a, b, _SAME, number, line) for group in found for a, b, line in group_pairs(group)
        ]
        if not links:
            notes.append(f"{table.name} holds no group of two items or more.")
        parts.append(np.array(links, np.int64).reshape(-1, 5))
        files.append(f"{table.name}, {table.unit}")
    rows = np.concatenate(parts)
    answers = Answers(np.sort(rows[:, :2], axis=1), rows[:, 2] == _SAME, notes, files, rows[:, 3:])
    _refuse_contradictions(answers, items)
    return answers


def _latest(timed: np.ndarray, items: Items) -> np.ndarray:
    """Of rows with a time in their last column, each pair's latest, unless that takes it back."""
    pairs = np.unique(np.sort(timed[:, :2]) @ [items.count, 1], return_inverse=True)[1]
    latest = np.zeros(len(timed), np.int64)
    np.maximum.at(latest, pairs, timed[:, -1])
    return timed[(timed[:, -1] == latest[pairs]) & (timed[:, 2] != _OPEN), :-1]


def _pair_rows(table: Table, items: Items) -> tuple[np.ndarray, np.ndarray]:
    """The columns a, b, relation and line; and when the answering page got each answer, or 0."""
    first, second, third = table.places
    find, clock, times = items.find, table.place("answered"), dict[int, int]()
    meanings: dict[str, int] = {}
    noes: dict[bool, tuple[str, int]] = {}  # the first -1, and the first other word for different
    values = array("q")
    for line, cells in table.rows:
        if clock is not None:
            times[line] = _milliseconds(table.cell(line, cells, clock))
        try:
            values.extend((find(cells[first]), find(cells[second]), meanings[cells[third]], line))
        except LookupError:  # an answer that is spelt in a new way, or something wrong
            if not table.is_aside(cells):
                a, b, word = (table.cell(line, cells, place) for place in table.places)
                pair = (table.find(line, items, a), table.find(line, items, b))
                meanings[word] = _relation(table, line, word)
                values.extend((*pair, meanings[word], line))
                if meanings[word] == _DIFFERENT:
                    noes.setdefault(_word(word) == "-1", (word.strip(), line))
    if len(noes) == 2:
        other, line = noes[False]
        raise table.error(
            noes[True][1],
            f"-1 here and {other!r} on {table.unit} {line} could each mean different or unknown; "
            "write different for one, and leave the other blank",
        )
    rows = np.frombuffer(values, np.int64).reshape(-1, 4)
    lines = rows[:, 3].tolist() if times else ()
    return rows, np.array([times.get(line, 0) for line in lines] or np.zeros(len(rows)), np.int64)


def _milliseconds(cell: str) -> int:
    """A time with its zone, as the answering page writes it, or 0 for anything else."""
    try:
        time = datetime.fromisoformat(cell.strip())
    except ValueError:
        return 0
    return round(1000 * time.timestamp()) if time.tzinfo else 0


def _relation(table: Table, line: int, cell: str) -> int:
    if cell.strip() in _UNKNOWN:
        return _OPEN
    if (word := _word(cell)) in _RELATIONS:
        return _RELATIONS[word]
    if word not in _YES_OR_NO:
        raise table.error(
            line, f"{cell.strip()[:200]!r} is not same/different, yes/no, 1/0 or must/cannot"
        )
    title = table.header[table.places[2]] if table.header else "relation"
    # Not heading(), which would drop the sign from "!same".
    if not _ASKS_IF_SAME.fullmatch(re.sub(r"[\s_?:.*/()-]", "", title.casefold())):
        raise table.error(
            line,
            f"{cell.strip()!r} under {title!r} can be read both ways; write same or different, "
            "or call the column 'same' if that is what yes and 1 mean",
        )
    return _YES_OR_NO[word]


def _word(cell: str) -> str:
    """An answer without its case, spacing or decimals."""
    text = " ".join(unicodedata.normalize("NFKC", cell).casefold().split())
    return re.sub(r"(?<=[a-z])[-_ ]+|([.,]0*)?(e\+00)?$", "", text)


def _refuse_contradictions(answers: Answers, items: Items) -> None:
    first, second = answers.links.T
    for index in np.flatnonzero((first == second) & ~answers.same)[:1]:
        name = items.name(first[index])
        raise ValueError(f"{answers.where(index)}: {name!r} cannot differ from itself")
    keys = first * items.count + second
    same, different = np.flatnonzero(answers.same), np.flatnonzero(~answers.same)
    for index in different[np.isin(keys[different], keys[same])][:1]:
        other = same[keys[same] == keys[index]][0]
        raise ValueError(
            f"{items.name(first[index])!r} and {items.name(second[index])!r} are the same in "
            f"{answers.where(other)} but different in {answers.where(index)}; delete one"
        )


def read_labels(
    path: Location | Sheet,
    items: Items,
    column: str | None = None,
    *,
    earlier: Mapping[int, int] | None = None,
) -> dict[int, str]:
    """The label of each item that has one, from the columns ``item,label`` or a named ``column``.

    Labels that differ only in case, spacing, width or a full stop are one, spelt as it first
    appears. For a corrected ``clusters.csv``, ``earlier`` has each item's uncorrected cluster.
    """
    table = _labels_table(path, items, column)
    place, cluster, named = table.places[1], table.place("cluster"), table.place("label")
    if cluster is not None and named is not None and (not column or place == cluster):
        rows = [
            Placed(line, item, number and _number(number), label)
            for line, item, (number, label) in _labelled(table, items, [cluster, named])
        ]
        names = cluster_labels(table, rows, earlier or {}, by_cluster=bool(column))
        found = ((row.line, row.item, names[row.cluster]) for row in rows)
    else:
        found = ((line, item, label) for line, item, (label,) in _labelled(table, items, [place]))
    labels: dict[int, str] = {}
    lines: dict[int, int] = {}
    for line, item, label in found:
        if label is None:
            continue
        if labels.setdefault(item, label) != label:
            raise table.error(
                line,
                f"{items.name(item)!r} is {label!r} here but {labels[item]!r} "
                f"on {table.unit} {lines[item]}",
            )
        lines.setdefault(item, line)
    if not labels:
        raise ValueError(f"{table.name} holds no labels")
    return labels


def read_clusters(path: Location, items: Items) -> dict[int, int]:
    """The cluster number that a ``clusters.csv`` gives to each of ``items`` that it lists."""
    table = _labels_table(path, items, "cluster")
    rows = _labelled(table, items, table.places[1:], strangers=True)
    numbers = {item: _number(text) for _, item, (text,) in rows if text}
    return {item: number for item, number in numbers.items() if isinstance(number, int)}


def _number(label: str) -> int | str:
    return int(key) if (key := _key(label)).isdecimal() else label


def _labels_table(path: Location | Sheet, items: Items, column: str | None) -> Table:
    columns = {"item": ITEM_NAMES + "(name|path)?"} | (
        {column: ""} if column else {"label": _LABEL_NAMES}
    )
    return read_table(path, columns, partial(is_item, items), by_name=bool(column))


def _labelled(
    table: Table, items: Items, places: list[int], *, strangers: bool = False
) -> Iterator[tuple[int, int, list[str | None]]]:
    """Each row's line, its item, and its labels in the columns at ``places``.

    With ``strangers``, lines that name none of ``items`` are passed over.
    """
    width = len(table.header) if table.header else table.places[-1] + 1
    spellings: dict[str, str] = {}
    columns = [_Column(table, place, spellings) for place in places]
    for line, cells in table.rows:
        name = table.cell(line, cells, table.places[0])
        if cells == table.header or (
            not is_item(items, name) and (strangers or table.is_aside(cells))
        ):
            continue
        item = table.find(line, items, name)
        if "".join(cells[width:]).strip():
            raise table.error(line, "more cells than the table has columns; is a quote missing?")
        yield line, item, [column.label(line, cells) for column in columns]


class _Column:
    """A column of labels. ``spellings`` keeps each as it first appears in the table."""

    def __init__(self, table: Table, place: int, spellings: dict[str, str]) -> None:
        self._table, self._place, self._spellings = table, place, spellings
        self._labels: dict[str, str | None] = {}
        self._first_lines: dict[str, int] = {}
        # A result's data frame has numbers where its CSV file has a word.
        self._no_cluster = {NO_CLUSTER, *["-1"] * (table.place("confidence") is not None)}

    def label(self, line: int, cells: list[str]) -> str | None:
        """The row's label, or None if it is unknown."""
        cell = self._table.cell(line, cells, self._place)
        if cell not in self._labels:
            self._labels[cell] = self._read(line, cell)
        return self._labels[cell]

    def _read(self, line: int, cell: str) -> str | None:
        text = " ".join(unicodedata.normalize("NFC", cell).split())
        if _SPREADSHEET_ERROR.fullmatch(text):
            raise self._table.error(line, f"{text!r} is a spreadsheet's error, not a label")
        key = _key(label := unguarded(text))
        is_cluster = self._place == self._table.place("cluster")
        if text in _UNKNOWN or (is_cluster and key in self._no_cluster):
            return None
        self._first_lines.setdefault(key, line)
        if {"-1", "0"} <= self._first_lines.keys():
            raise self._table.error(
                self._first_lines["-1"],
                "-1 may be a class or mean unknown; rename it, or leave it blank",
            )
        return self._spellings.setdefault(key, label)


def _key(label: str) -> str:
    """What the spellings of one label share."""
    # Not NFKC as a whole, which would turn x² into x2.
    label = _WIDE_OR_NARROW.sub(lambda match: unicodedata.normalize("NFKC", match[0]), label)
    label = re.sub(r"(?<=[^\W\d])\.$", "", label)  # a full stop after a word
    if len(label) == 1:  # "a" and "A" may well be two classes
        return label
    # 7.0 is 7, but 7.000 may be seven thousand.
    return re.sub(r"^(-?\d+)[.,](00?|0{4,})$", r"\1", label.lower())
