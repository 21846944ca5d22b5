"""What runs inside a task: reading one block piece by piece, and applying a function to it.

A block of wide rows is never in memory whole. It is a ``Stream``, which yields pieces of a few
megabytes, so that the number of tasks is set by the rows and a task's memory by the piece.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.sparse import vstack


class Stream(ABC):
    """Rows that are made on demand."""

    @abstractmethod
    def __iter__(self) -> Iterator[np.ndarray]:
        """Consecutive pieces, each of shape (rows, width)."""

    @abstractmethod
    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """The rows with these sorted numbers, counted from the block's first."""


@dataclass(frozen=True)
class SourceRows(Stream):
    """Rows ``start`` to ``stop`` of ``source``, flattened and checked.

    ``origin`` is the number, in the user's data, of the source's row 0.
    """

    source: Any
    start: int
    stop: int
    step: int
    origin: int = 0

    def __iter__(self) -> Iterator[np.ndarray]:
        for first in range(self.start, self.stop, self.step):
            last = min(first + self.step, self.stop)
            yield self._checked(self.source[first:last], range(first, last))

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        # Zarr decodes every chunk of a selection at once, so select within one piece at a time.
        groups = np.split(rows + self.start, np.flatnonzero(np.diff(rows // self.step)) + 1)
        return join([self._checked(self.source[_as_slice(group)], group) for group in groups])

    def _checked(self, piece: Any, numbers: Any) -> np.ndarray:
        flat = np.asarray(piece).reshape(len(numbers), -1)
        if np.ma.is_masked(piece):
            row, column = np.argwhere(piece.mask.reshape(flat.shape))[0]
            raise self._fault("a masked value", numbers[row], column)
        if flat.dtype.kind == "f" and not np.isfinite(flat).all():
            row, column = np.argwhere(~np.isfinite(flat))[0]
            what = "NaN" if np.isnan(flat[row, column]) else "infinity"
            raise self._fault(what, numbers[row], column)
        return flat

    def _fault(self, what: str, row: int, column: int) -> ValueError:
        where = (
            self.source.where(row) if hasattr(self.source, "parts") else f"row {self.origin + row}"
        )
        return ValueError(f"X contains {what} in {where}, column {column}")


@dataclass(frozen=True)
class MappedRows(Stream):
    """A row-wise function of another block, applied to at most ``step`` rows at a time."""

    block: Any
    function: Callable[[np.ndarray], np.ndarray]
    step: int

    def __iter__(self) -> Iterator[np.ndarray]:
        for piece in self.block if isinstance(self.block, Stream) else [self.block]:
            for first in range(0, len(piece), self.step):
                yield self.function(piece[first : first + self.step])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return whole(MappedRows(self.block[rows], self.function, self.step))


@dataclass(frozen=True)
class ChosenRows(Stream):
    """The sorted ``rows`` of another block. Chunks that hold none of them are not read."""

    block: Any
    rows: np.ndarray
    step: int

    def __iter__(self) -> Iterator[np.ndarray]:
        for first in range(0, len(self.rows), self.step):
            yield self.block[self.rows[first : first + self.step]]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.block[self.rows[rows]]


@dataclass(frozen=True)
class KeptRows(Stream):
    """What ``with_cuts`` kept, in the pieces that it came in, so that no sum changes a bit."""

    kept: tuple[np.ndarray, list[int]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(np.split(*self.kept))

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.kept[0][rows]


def _as_slice(rows: np.ndarray) -> slice | np.ndarray:
    """Consecutive rows as a slice, which NumPy need not copy and Zarr need not index."""
    consecutive = len(rows) and (np.diff(rows) == 1).all()
    return slice(int(rows[0]), int(rows[-1]) + 1) if consecutive else rows


def with_cuts(block: Any) -> tuple[np.ndarray, list[int]]:
    """The block in memory, and where its pieces meet."""
    parts = list(block) if isinstance(block, Stream) else [block]
    return join(parts), np.cumsum([len(part) for part in parts])[:-1].tolist()


def whole(block: Any) -> Any:
    """The block in memory."""
    return join(list(block)) if isinstance(block, Stream) else block


def select(block: Any, rows: np.ndarray) -> np.ndarray:
    """Some rows of the block, given in rising order."""
    return np.asarray(block[rows])


def scan_block(
    function: Callable[..., tuple[Any, Any]], shared: dict[str, Any], block: Any, *aligned: Any
) -> tuple[Any, Any]:
    """Apply ``function(piece, ...) -> (rows, totals)``; join the rows and add up the totals."""
    aligned = tuple(map(whole, aligned))
    if not isinstance(block, Stream):
        return function(block, *aligned, **shared)
    parts, totals, first = [], None, 0
    for piece in block:
        last = first + len(piece)
        rows, terms = function(piece, *(_cut(other, first, last) for other in aligned), **shared)
        parts.append(rows)
        totals = terms if totals is None else add(totals, terms)
        first = last
    return join(parts), totals


def map_block(function: Callable[..., Any], shared: dict[str, Any], *blocks: Any) -> Any:
    """Apply a row-wise function."""
    return scan_block(lambda *a, **k: (function(*a, **k), None), shared, *blocks)[0]


def sum_block(function: Callable[..., Any], shared: dict[str, Any], *blocks: Any) -> Any:
    """Apply a function whose results add up over rows."""
    return scan_block(lambda *a, **k: (None, function(*a, **k)), shared, *blocks)[1]


def join(parts: list[Any]) -> Any:
    """Stack arrays, sparse matrices, or tuples of them, by rows."""
    first = parts[0]
    if len(parts) == 1 or first is None:
        return first
    if isinstance(first, tuple):
        return _like(first, [join(list(column)) for column in zip(*parts, strict=True)])
    if isinstance(first, np.ndarray):
        return np.concatenate(parts)
    return vstack(parts, format="csr")


def add(*terms: Any) -> Any:
    """Add arrays, numbers, or tuples of them, from left to right in 64 bits."""
    first = terms[0]
    if first is None:
        return None
    if isinstance(first, tuple):
        return _like(first, [add(*column) for column in zip(*terms, strict=True)])
    total = np.array(first, dtype=np.int64 if np.asarray(first).dtype.kind in "iub" else np.float64)
    for term in terms[1:]:
        total += term
    return total[()]


def _cut(block: Any, first: int, last: int) -> Any:
    if isinstance(block, tuple):
        return _like(block, [_cut(part, first, last) for part in block])
    return block[first:last]


def _like(model: tuple, items: list[Any]) -> tuple:
    return getattr(type(model), "_make", tuple)(items)
