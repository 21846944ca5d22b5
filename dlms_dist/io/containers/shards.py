"""The rows of many files as one array, which workers read by address."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from dlms_dist.io.containers.stored import StoredFile


class Shard(Protocol):
    """The rows of one file. ``costly`` says that they must be decoded or fetched."""

    @property
    def file(self) -> StoredFile: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    @property
    def costly(self) -> bool: ...

    def read(self, rows: np.ndarray) -> np.ndarray:
        """The rows with these numbers, which are distinct and in rising order."""

    def where(self, row: int) -> str:
        """A row, as an error names it."""


def by_part(rows: np.ndarray, edges: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
    """Of rising ``rows``: each part that has any, their first place, and their numbers in it."""
    cuts = np.searchsorted(rows, edges)
    for part in np.flatnonzero(np.diff(cuts)).tolist():
        yield part, int(cuts[part]), rows[cuts[part] : cuts[part + 1]] - edges[part]


def runs(rows: np.ndarray) -> Iterator[tuple[int, int]]:
    """The start and stop of each stretch of consecutive numbers."""
    cuts = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
    return ((int(rows[low]), int(rows[high - 1]) + 1) for low, high in pairwise(cuts))


def edges_of(counts: Sequence[int]) -> np.ndarray:
    """Where parts of these lengths start, and where the last one ends."""
    return np.cumsum([0, *counts], dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Shards:
    """``parts``, end to end. They are cut into blocks like any array, whatever the files' sizes."""

    name: str
    parts: tuple[Shard, ...]
    edges: np.ndarray
    shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def of(cls, name: str, parts: Sequence[Shard]) -> Shards:
        """Refuses parts whose rows differ in shape."""
        parts = [part for part in parts if part.shape[0]]
        if not parts:
            raise ValueError(f"{name} has no rows")
        first = parts[0]
        for part in parts:
            if part.shape[1:] != first.shape[1:]:
                raise ValueError(
                    f"{part.file.name} has rows of shape {part.shape[1:]}, "
                    f"and {first.file.name} of shape {first.shape[1:]}"
                )
        edges = edges_of([part.shape[0] for part in parts])
        dtype = np.result_type(*{part.dtype for part in parts}).newbyteorder("=")
        return cls(name, tuple(parts), edges, (int(edges[-1]), *first.shape[1:]), dtype)

    @property
    def costly(self) -> bool:
        return self.parts[0].costly

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def open(self) -> Shards:
        """Each file is opened, and checked, when it is read."""
        return self

    def where(self, row: int) -> str:
        """A row, as an error names it."""
        part, _, inside = next(by_part(np.array([row]), self.edges))
        return self.parts[part].where(int(inside[0]))

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        if not isinstance(rows, slice) and (np.diff(rows) <= 0).any():
            distinct, places = np.unique(rows, return_inverse=True)
            return self[distinct][places]
        numbers = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        found = [self.parts[part].read(own) for part, _, own in by_part(numbers, self.edges)]
        if len(found) == 1:
            return np.require(found[0], self.dtype, ("C", "ALIGNED", "ENSUREARRAY"))
        rows_read = np.empty((len(numbers), *self.shape[1:]), self.dtype)
        return np.concatenate(found, out=rows_read) if found else rows_read
