"""Items as tables name them: by row number, or by path however it is spelt."""

import difflib
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property

from dlms_dist.io import label_studio
from dlms_dist.io.ids import Ids

#: 12.0, 12,0 and 1.2e+01, but not 12.000, which may mean twelve thousand.
_WHOLE = re.compile(r"\d+[.,](0{0,2}|0{4,})|\d(\.\d*)?[eE]\+?\d{1,2}")
_SEVERAL = -1
#: What a text starts with if it needs a guard in a CSV cell.
_UNSAFE = r"[=+\-@\s'#]"


def printable(name: str) -> str:
    """A file name that can be written as UTF-8, whatever bytes the file system holds."""
    return name.encode(errors="backslashreplace").decode()


def as_cell(name: str, guard: str = "./") -> str:
    """A file name as a CSV cell, quotes included, that no spreadsheet runs or splits.

    The default ``guard`` against formulas leaves it the file's path.
    """
    text = printable(name)
    if re.match(_UNSAFE, text):
        text = guard + text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[,;"\t\r\n]|\s$', text) else text


def unguarded(cell: str) -> str:
    """The text that ``as_cell`` guarded with an apostrophe; any other text as it is."""
    return re.sub(f"^'(?={_UNSAFE})", "", cell)


class RowNumbers:
    """The items of a plain array."""

    def __init__(self, count: int) -> None:
        self.count = count

    def find(self, cell: str) -> int:
        """The row that ``cell`` names, or a ``LookupError``."""
        try:
            row = int(cell)
        except ValueError:
            text = cell.strip().lstrip("'")
            value = (
                float(text.replace(",", "."))
                if text.isdecimal() or _WHOLE.fullmatch(text)
                else -0.5
            )
            if not value.is_integer():
                raise LookupError(cell) from None
            row = int(value)
        if not 0 <= row < self.count:
            raise LookupError(cell)
        return row

    def name(self, row: int) -> str:
        return str(row)

    def explain(self, cell: str) -> str:
        """Why ``find`` failed."""
        rule = f"the items of an array are its row numbers, 0 to {self.count - 1}, in plain digits"
        problem = "out of range" if re.fullmatch(r"-?\d+", cell.strip()) else "not a whole number"
        return f"{cell.strip()[:200]!r} is {problem}: {rule}"


class FileNames:
    """The items of a folder, by their relative paths."""

    def __init__(self, names: Sequence[str], folder: str) -> None:
        self.count = len(names)
        self._names = names
        self._root = f"/{_fold(os.path.basename(folder))}/"

    def find(self, cell: str) -> int:
        """The position of the one file that ``cell`` can mean, or a ``LookupError``."""
        place = self._exact.get(cell)
        if place is None:
            place = self._search(cell)
        if place is None or place == _SEVERAL:
            raise LookupError(cell)
        return place

    def name(self, place: int) -> str:
        return self._names[place]

    def explain(self, cell: str) -> str:
        """Why ``find`` failed, and what may have been meant."""
        uploaded = label_studio.upload_names(cell.strip())
        path = uploaded[1] if uploaded else label_studio.local_path(cell.strip())
        key, shown = _fold(path or cell), repr(cell.strip()[:200])
        if self._search(cell) == _SEVERAL:
            same = label_studio.as_uploaded if uploaded else str
            both = [name for name in self._names if same(key) in map(same, _endings(name))][:2]
            return f"{shown} could be {' or '.join(map(repr, both))}; give its whole path"
        nearest = self._nearest(key[-200:])
        return f"no file {shown}" + (f"; did you mean {nearest!r}?" if nearest else "")

    def _search(self, cell: str) -> int | None:
        for text in (cell, cell.strip(), cell.strip().removeprefix("'")):
            path = text.replace("\\", "/").removeprefix("./")
            place = self._exact.get(text.removeprefix("./"), self._exact.get(path))
            if place is not None:
                return place
        for text in (
            cell,
            cell.strip().removeprefix("'"),
            cell.strip(" '\"\u2018\u2019\u201c\u201d"),
        ):
            keys = [key := _fold(text)]
            while (
                self._root in f"/{key}"
            ):  # a path from above the folder, perhaps on another machine
                keys.append(key := f"/{key}".partition(self._root)[2])
            for key in keys:
                if key in self._folded:
                    return self._folded[key]
            if keys[0] in self._partial:
                return self._partial[keys[0]]
        return self._served(cell.strip())

    def _served(self, address: str) -> int | None:
        """The file that Label Studio serves at this address."""
        if path := label_studio.local_path(address):
            return self._search(path)
        for name in map(_fold, label_studio.upload_names(address) or ()):
            is_cleaned = name == label_studio.as_uploaded(name)
            if (place := (self._uploaded if is_cleaned else self._partial).get(name)) is not None:
                return place
        return None

    @cached_property
    def _uploaded(self) -> dict[str, int]:
        names = (_fold(name).rpartition("/")[2] for name in self._names)
        return _index([label_studio.as_uploaded(name)] for name in names)

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {printable(name): place for place, name in enumerate(self._names)}

    @cached_property
    def _folded(self) -> dict[str, int]:
        return _index([_fold(name)] for name in self._names)

    @cached_property
    def _partial(self) -> dict[str, int]:
        return _index(map(_endings, self._names))

    def _nearest(self, key: str) -> str | None:
        depth = key.count("/") + 1
        # Comparing whole names is slow, so first keep those that share most runs of three letters.
        runs = {key[start : start + 3] for start in range(len(key) - 2)}
        pattern = re.compile(f"(?=({'|'.join(map(re.escape, runs))}))")
        names = sorted(self._names, key=lambda name: -len(set(pattern.findall(name.lower()))))[:500]
        tails = {"/".join(_fold(name).split("/")[-depth:]): name for name in reversed(names)}
        close = difflib.get_close_matches(key, tails, n=1, cutoff=0.4)
        return tails[close[0]] if close else None


Items = RowNumbers | FileNames | Ids


def is_item(items: Items, cell: str) -> bool:
    """Whether ``cell`` names one of ``items``."""
    try:
        items.find(cell)
    except LookupError:
        return False
    return True


def _index(spellings: Iterable[Iterable[str]]) -> dict[str, int]:
    """From each item's spellings to the item that each stands for."""
    places: dict[str, int] = {}
    for place, keys in enumerate(spellings):
        for key in keys:
            places[key] = _SEVERAL if key in places else place
    return places


def _fold(path: str) -> str:
    """Without the differences between systems: case, slashes, and how accents are stored."""
    text = unicodedata.normalize("NFC", printable(path)).casefold().replace("\\", "/")
    return "/".join(part for part in text.strip().split("/") if part not in ("", "."))


def _endings(name: str) -> set[str]:
    """The path from each of its folders down, with and without the extension."""
    parts = _fold(name).split("/")
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return {*tails, *(os.path.splitext(tail)[0] for tail in tails)}
