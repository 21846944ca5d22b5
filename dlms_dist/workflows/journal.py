"""What a user did in ``dlms review``: a line of JSON for each action, in the result's folder.

Lines are only ever added. An action names its items by what they are, so it holds for any later
result that has them, in whichever rows. One whose items are absent waits for them.
"""

import json
import os
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np

from dlms_dist.io import files
from dlms_dist.io.locations import explained, filesystem, is_url, redact
from dlms_dist.workflows.identity import ROWS, Identity

JOURNAL = "review.jsonl"
VERSION = 1

#: A line, as JSON reads it.
type Entry = dict[str, Any]


def _no_rows() -> np.ndarray:
    return np.empty(0, np.int64)


def new_id() -> int:
    """A number that no other action or group has, and that JavaScript holds exactly."""
    return secrets.randbits(52)


@dataclass(frozen=True)
class Mark:
    """A cluster as an action knew it. Its ``anchors`` are members by which a fit finds it again.

    ``group`` is the same in every action on that cluster.
    """

    group: str
    number: int
    anchors: np.ndarray = field(default_factory=_no_rows)


@dataclass(frozen=True)
class Action:
    """One thing that the user did, and the ``words`` for it.

    ======== ================ ================================== ====================
    kind     rows             marks                              value
    ======== ================ ================================== ====================
    answer   the pair                                            [same, kind, chance]
    move     those moved      where they went, and came from
    split    the new half     the new half, and the other
    merge                     the cluster that stays, and others
    name                      the cluster                        its name
    aside    those set aside
    restore  those put back
    cut      a few items                                         how many clusters
    ======== ================ ================================== ====================

    ``gained`` is how many clusters it added. A row is -1 if its item is not in the collection.
    """

    kind: str
    words: str
    rows: np.ndarray = field(default_factory=_no_rows)
    marks: tuple[Mark, ...] = ()
    value: Any = None
    gained: int = 0
    id: int = field(default_factory=new_id)
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))

    @property
    def is_stranded(self) -> bool:
        """Whether too few of its items are in the collection for it to mean anything."""
        if self.kind == "answer":
            return bool(self.rows.min() < 0 or self.rows[0] == self.rows[1])
        rows = self.rows if len(self.rows) else self.marks[0].anchors
        return bool(rows.max(initial=-1) < 0)


class Codec:
    """Between actions on the rows of ``items`` and entries that would suit any other rows.

    If the items go ``by_id``, an id is the user's word that an item is the same. Otherwise an item
    is its content, first looked for under its earlier name.
    """

    def __init__(self, items: Identity, *, by_id: bool) -> None:
        self._items, self._by_id = items, by_id
        self._sorted: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def entry(self, action: Action) -> Entry:
        marks = [vars(mark) | {"anchors": self._keys(mark.anchors)} for mark in action.marks]
        return {"version": VERSION, **vars(action), "rows": self._keys(action.rows), "marks": marks}

    def action(self, entry: Entry) -> Action:
        marks = (Mark(m["group"], m["number"], self._rows(m["anchors"])) for m in entry["marks"])
        plain = {name: entry[name] for name in ("kind", "words", "value", "gained", "id", "time")}
        return Action(rows=self._rows(entry["rows"]), marks=tuple(marks), **plain)

    def _keys(self, rows: np.ndarray) -> dict[str, Any]:
        names, digests = self._items.names, self._items.digests
        return {
            "rows": rows.tolist(),
            "names": names and [names[row] for row in rows.tolist()],
            "digests": {kind: values[rows].tolist() for kind, values in digests.items()},
        }

    def _rows(self, keys: dict[str, Any]) -> np.ndarray:
        items, rows = self._items, np.array(keys["rows"], np.int64)
        rows[rows >= items.n_items] = -1
        if items.names and keys["names"]:
            for place, (row, name) in enumerate(zip(rows.tolist(), keys["names"], strict=True)):
                if row < 0 or items.names[row] != name:
                    rows[place] = self._by_name.get(name, -1)
            if self._by_id:
                return rows
        theirs = {
            kind: np.array(values, items.digests[kind].dtype)
            for kind, values in keys["digests"].items()
            if kind in items.digests
        }
        if theirs:
            agree = [items.digests[kind][rows] == values for kind, values in theirs.items()]
            rows[~np.any(agree, axis=0)] = -1
        for kind, values in theirs.items():
            if (lost := rows < 0).any():
                rows[lost] = self._holding(kind, values[lost])
        return rows

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self._items.names or ())}

    def _holding(self, kind: str, digests: np.ndarray) -> np.ndarray:
        """A row with each of ``digests``, or -1."""
        if kind not in self._sorted:
            values, rows, counts = np.unique(
                self._items.digests[kind], return_index=True, return_counts=True
            )
            # A large file's digest is of samples, which unlike files may have in common.
            self._sorted[kind] = values, np.where((counts == 1) | (kind == ROWS), rows, -1)
        values, rows = self._sorted[kind]
        places = np.searchsorted(values, digests) % len(values)
        return np.where(values[places] == digests, rows[places], -1)


def reversal(action: int, *, undo: bool) -> Entry:
    """The entry that undoes the action with this id, or does it again."""
    return {"version": VERSION, "id": new_id(), "kind": "undo" if undo else "redo", "value": action}


def actions_in(entries: Iterable[Entry]) -> list[Entry]:
    """The entries that are no reversals."""
    return [entry for entry in entries if entry["kind"] not in ("undo", "redo")]


def undone_in(entries: Iterable[Entry]) -> set[int]:
    """The ids of the actions that stand undone."""
    last = {entry["value"]: entry["kind"] for entry in entries if entry["kind"] in ("undo", "redo")}
    return {action for action, kind in last.items() if kind == "undo"}


def joined(*journals: Iterable[Entry]) -> list[Entry]:
    """The entries of them all, each once, in the order of their first appearance."""
    return list({entry["id"]: entry for journal in journals for entry in journal}.values())


def size(folder: str) -> int:
    """The bytes of a folder's journal, which grow with each entry."""
    storage, path = filesystem(f"{folder}/{JOURNAL}")
    storage.invalidate_cache()
    try:
        return int(storage.size(path))
    except FileNotFoundError:
        return 0


def read(folder: str) -> list[Entry]:
    """The entries of a folder's journal, if it has one."""
    entries, path = [], f"{folder}/{JOURNAL}"
    for number, line in enumerate(_content(path).splitlines(), start=1):
        try:
            entry = json.loads(line)
        except ValueError:
            if line.startswith(b"{") or not line.strip(b"\0 "):
                continue  # a write that was cut short, and so was never shown as done
            entry = None
        if not (isinstance(entry, dict) and {"version", "id", "kind"} <= entry.keys()):
            raise ValueError(f"{redact(path)}, line {number} was not written by dlms; delete it")
        if entry["version"] > VERSION:
            raise ValueError(f"{redact(path)} is from a later release; upgrade dlms-dist")
        entries.append(entry)
    return entries


def append(folder: str, entries: Sequence[Entry]) -> int:
    """Add ``entries``, and give the bytes added once they are on the disk."""
    path = f"{folder}/{JOURNAL}"
    text = b"".join(json.dumps(entry, separators=(",", ":")).encode() + b"\n" for entry in entries)
    with explained(f"cannot write {path}"):
        if is_url(path):  # an object cannot grow, but is replaced in one step
            files.write_bytes(path, _content(path) + text)
            return len(text)
        with open(path, "a+b") as file:
            file.seek(max(0, file.tell() - 1))
            text = b"\n" * (file.read(1) not in (b"", b"\n")) + text  # after a line cut short
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
    return len(text)


def carry(folder: str, entries: Iterable[Entry]) -> None:
    """Add those of ``entries`` that the folder's journal lacks."""
    held = {entry["id"] for entry in read(folder)}
    if new := [entry for entry in entries if entry["id"] not in held]:
        append(folder, new)


def _content(path: str) -> bytes:
    try:
        with explained(f"cannot read {path}"):
            return files.read_bytes(path)
    except FileNotFoundError, NotADirectoryError:
        return b""
