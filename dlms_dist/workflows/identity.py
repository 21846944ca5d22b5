"""Which of a collection's items are those that an earlier result was made from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dlms_dist.blocks.digests import digest_rows
from dlms_dist.workflows.result import Collection

#: The key of the digests of the rows' values. The others are of files, from a catalogue.
ROWS = "rows"


@dataclass(frozen=True)
class Identity:
    """The items of a result: their ``names`` if they are files, and digests of their content.

    An item is unchanged if any one kind of digest says so. A file that is decoded at another size
    keeps the digest of its bytes, and one whose tags are edited keeps that of its row.
    """

    n_items: int
    names: Sequence[str] | None
    digests: Mapping[str, np.ndarray]
    dtype: np.dtype | None = None


def identify(collection: Collection, dtype: np.dtype | None = None) -> Identity:
    """Read every row, where the job runs. Rows are compared as values of ``dtype``."""
    dtype = collection.data.dtype if dtype is None else dtype
    digests = {ROWS: digest_rows(collection.data, dtype), **collection.digests}
    return Identity(collection.n_items, collection.items, digests, dtype)


def changed_rows(before: Identity, now: Identity) -> np.ndarray:
    """The rows that go by an earlier item's name or number, but hold something else."""
    return np.flatnonzero(_is_changed(before, now, namesakes(before, now.names, now.n_items)))


def earlier_rows(before: Identity, now: Identity) -> np.ndarray:
    """For each row, the earlier row with its content, under any name, or -1."""
    rows = namesakes(before, now.names, now.n_items)
    rows[_is_changed(before, now, rows)] = -1
    for theirs, ours, is_telling in _witnesses(before, now):
        values, first = np.unique(theirs, return_index=True)
        places = np.searchsorted(values, ours) % len(values)
        found = (rows < 0) & (values[places] == ours) & is_telling[first[places]]
        rows[found] = first[places[found]]
    return rows


def namesakes(before: Identity, names: Sequence[str] | None, count: int) -> np.ndarray:
    """For each of ``count`` items, the earlier row of the same name or number, or -1."""
    if names is None and before.names is None:
        return np.where(np.arange(count) < before.n_items, np.arange(count), -1)
    if names is None or before.names is None:
        return np.full(count, -1)
    rows = {name: row for row, name in enumerate(before.names)}
    return np.array([rows.get(name, -1) for name in names], np.int64)


def _is_changed(before: Identity, now: Identity, rows: np.ndarray) -> np.ndarray:
    agree = [
        (theirs[rows] == ours) & is_telling[rows]
        for theirs, ours, is_telling in _witnesses(before, now)
    ]
    return (rows >= 0) & (~np.any(agree, axis=0) if agree else False)


def _witnesses(before: Identity, now: Identity) -> Iterator[tuple[np.ndarray, ...]]:
    """Each kind of digest that both have, and which of the earlier ones tell an item."""
    for kind, theirs in before.digests.items():
        if kind in now.digests:
            # A large file's digest is of samples, which unlike files may have in common.
            _, places, counts = np.unique(theirs, return_inverse=True, return_counts=True)
            yield theirs, now.digests[kind], (counts[places] == 1) | (kind == ROWS)
