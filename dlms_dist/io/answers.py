"""Pairs files and labels files."""

import re
import unicodedata
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dlms_dist.io.items import Items
from dlms_dist.io.locations import Location
from dlms_dist.io.tables import Table, heading, read_table

#: In ``clusters.csv``, the cluster of an item that fits none.
NO_CLUSTER = "none"

_ITEM = "(item|image|img|file|filename|photo|picture|path|name|row|index|id)"
_PAIR_COLUMNS = {
    "a": f"{_ITEM}(a|1)|(first|left){_ITEM}?|i",
    "b": f"{_ITEM}(b|2)|(second|right){_ITEM}?|j",
    "relation": "relations?(hip)?|answer|label|link|type|constraint|(is)?(same|match|different).*",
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
    | dict.fromkeys(("", "?", "skip", "skipped", "unsure", "unknown"), _OPEN)
)
_NEGATIVE_HEADING = re.compile("(is|are)?(diff|cannot|not|dissimilar).*")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_UNKNOWN_LABELS = {"", "?", "unknown", "n/a", "#n/a", "na", "nan", "null"}


@dataclass(frozen=True)
class Answers:
    """The pair of items ``links[i]`` is the ``same[i]`` or not, says ``where(i)``."""

    links: np.ndarray
    same: np.ndarray
    notes: list[str]
    files: list[str]
    origins: np.ndarray

    def where(self, index: int) -> str:
        file, line = self.origins[index]
        return f"{self.files[file]}, line {line}"


def read_pairs(paths: Sequence[Location], items: Items) -> Answers:
    """Read any number of files with the columns ``a,b,relation``."""
    parts, files, notes = [np.empty((0, 5), np.int64)], [], []
    for number, path in enumerate(paths):
        table = read_table(path, _PAIR_COLUMNS, partial(_is_item, items))
        rows = _pair_rows(table, items)
        unanswered = rows[rows[:, 2] == _OPEN, 3]
        if len(unanswered) and len(unanswered) == len(rows):
            raise table.error(unanswered[0], "this pair has no answer, nor has any other")
        if len(unanswered):
            notes.append(
                f"{table.name}: left out {len(unanswered):,} of {len(rows):,} pairs that have no "
                f"answer, the first on line {unanswered[0]}."
            )
        elif not len(rows):
            notes.append(f"{table.name} holds no pairs.")
        parts.append(np.insert(rows[rows[:, 2] != _OPEN], 3, number, axis=1))
        files.append(table.name)
    rows = np.concatenate(parts)
    answers = Answers(np.sort(rows[:, :2], axis=1), rows[:, 2] == _SAME, notes, files, rows[:, 3:])
    _refuse_contradictions(answers, items)
    return answers


def _pair_rows(table: Table, items: Items) -> np.ndarray:
    """The columns a, b, relation and line."""
    first, second, third = table.places
    find = items.find
    meanings: dict[str, int] = {}
    values = array("q")
    for line, cells in table.rows:
        try:
            values.extend((find(cells[first]), find(cells[second]), meanings[cells[third]], line))
        except LookupError:  # an answer that is spelt in a new way, or something wrong
            if not table.is_aside(cells):
                a, b, word = _cells(table, cells)
                pair = (_find(table, line, items, a), _find(table, line, items, b))
                meanings[word] = _relation(table, line, word)
                values.extend((*pair, meanings[word], line))
    return np.frombuffer(values, np.int64).reshape(-1, 4)


def _relation(table: Table, line: int, cell: str) -> int:
    word = re.sub(r"(?<=[a-z])[-_ ]+|([.,]0*)?(e\+00)?$", "", _plain(cell).casefold())
    if word in _RELATIONS and (word or not cell.strip()):
        return _RELATIONS[word]
    if word not in _YES_OR_NO:
        raise table.error(
            line, f"{cell.strip()[:200]!r} is not same/different, yes/no, 1/0 or must/cannot"
        )
    title = table.header[table.places[2]] if table.header else ""
    if _NEGATIVE_HEADING.fullmatch(heading(title)):
        raise table.error(
            line, f"{cell.strip()!r} under {title!r} can be read both ways; write same or different"
        )
    return _YES_OR_NO[word]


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
    path: Location, items: Items, column: str | None = None, *, strangers: bool = False
) -> dict[int, str]:
    """The label of each item that has one, from the columns ``item,label`` or a named ``column``.

    Labels that differ only in case or spacing are one label, spelt as it first appears. With
    ``strangers``, lines that name none of ``items`` are passed over.
    """
    columns = {"item": _ITEM + "(name|path)?"} | (
        {column: ""} if column else {"label": _LABEL_NAMES}
    )
    table = read_table(path, columns, partial(_is_item, items), by_name=bool(column))
    width = len(table.header) if table.header else table.places[-1] + 1
    is_ours = table.header and heading(table.header[table.places[1]]) == "cluster"
    unknown = _UNKNOWN_LABELS | {NO_CLUSTER} if is_ours else _UNKNOWN_LABELS
    labels: dict[int, str] = {}
    lines: dict[int, int] = {}
    spellings: dict[str, str] = {}
    for line, cells in table.rows:
        name, text = _cells(table, cells)
        if not _is_item(items, name) and (strangers or table.is_aside(cells)):
            continue
        item = _find(table, line, items, name)
        if "".join(cells[width:]).strip():
            raise table.error(line, "more cells than the table has columns; is a quote missing?")
        text = _plain(text)
        if _SPREADSHEET_ERROR.fullmatch(text):
            raise table.error(line, f"{text!r} is a spreadsheet's error, not a label")
        # Single letters keep their case, since "a" and "A" may well be two classes.
        key = re.sub(
            r"^(-?\d+)[.,]0+$", r"\1", text.casefold().rstrip(".") if len(text) > 1 else text
        )
        if key in unknown:
            continue
        label = spellings.setdefault(key, text)
        if labels.setdefault(item, label) != label:
            raise table.error(
                line, f"{name!r} is {label!r} here but {labels[item]!r} on line {lines[item]}"
            )
        lines.setdefault(item, line)
    if {"-1", "0"} <= spellings.keys():
        line = min(lines[item] for item, label in labels.items() if label == spellings["-1"])
        raise table.error(line, "-1 may be a class or mean unknown; rename it, or leave it blank")
    if not labels and not strangers:
        raise ValueError(f"{table.name} holds no labels")
    return labels


def _plain(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).split())


def _cells(table: Table, cells: list[str]) -> list[str]:
    return [cells[place] if place < len(cells) else "" for place in table.places]


def _find(table: Table, line: int, items: Items, cell: str) -> int:
    try:
        return items.find(cell)
    except LookupError:
        problem = items.explain(cell) if cell.strip() else "an item is missing"
        raise table.error(line, problem) from None


def _is_item(items: Items, cell: str) -> bool:
    try:
        items.find(cell)
    except LookupError:
        return False
    return True
