"""A Dask data frame as a table of items, whose vectors stay on the workers."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
lazy import dask.array
lazy import pyarrow as pa

from dlms_dist.io.columns.frames import HEAD_ROWS, FrameTable
from dlms_dist.io.columns.table import ItemTable
from dlms_dist.io.containers.shards import by_part, edges_of

_NAME = "the Dask data frame"


@dataclass(frozen=True)
class FrameRows:
    """A Dask array that is cut into blocks as the same rows in a file are, for the same result."""

    dask_array: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.dask_array.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.dask_array.dtype)


class DaskTable(ItemTable):
    """An index counts only if it has a name, since each partition may number its own rows."""

    def __init__(self, frame: Any) -> None:
        index = frame.index.name
        if index not in (None, "__null_dask_index__", *frame.columns):
            frame, self.index = frame.reset_index(), str(index)
        self.name, self._frame = _NAME, frame
        self._labels = {str(label): label for label in frame.columns}
        self._columns: dict[str, list[Any]] = {}
        heads = (part.head(HEAD_ROWS).compute() for part in frame.to_delayed())
        if (head := next(filter(len, heads), None)) is None:
            raise ValueError(f"{_NAME} has no rows")
        self._head = FrameTable(head, _NAME, indexed=False)
        self.types = self._head.types

    def column(self, name: str) -> Any:
        return pa.chunked_array([part for part in self._parts(name) if len(part)])

    def rows(self, columns: Sequence[str], id_column: str | None) -> FrameRows:
        first = self._head.rows(columns, id_column)[:0]
        ids = None if id_column is None else self._parts(id_column)
        lengths = self._lengths()
        digests = [None] * len(lengths) if ids is None else list(map(_digest, ids))
        parts = self._partitions(*columns, *[id_column] * (id_column is not None))
        pieces = [
            dask.array.from_delayed(
                dask.delayed(_rows)(part, number, (columns, id_column, length, digest), first),
                (length, first.shape[1]),
                meta=first,
            )
            for number, (part, length, digest) in enumerate(
                zip(parts, lengths, digests, strict=True)
            )
            if length
        ]
        return FrameRows(dask.array.concatenate(pieces))

    def cells(self, name: str, rows: np.ndarray) -> list[Any]:
        parts, edges = self._partitions(name), edges_of(self._lengths())
        wanted = [dask.delayed(_cells)(parts[at], name, own) for at, _, own in by_part(rows, edges)]
        return [cell for cells in dask.compute(*wanted) for cell in cells]

    def _partitions(self, *names: Any) -> list[Any]:
        labels = [self._labels[name] for name in dict.fromkeys(names)]
        return list(self._frame[labels].to_delayed())

    def _parts(self, name: str) -> list[Any]:
        if name not in self._columns:
            parts = [dask.delayed(_column)(part, name) for part in self._partitions(name)]
            self._columns[name] = list(dask.compute(*parts))
        return self._columns[name]

    def _lengths(self) -> list[int]:
        for parts in self._columns.values():
            return list(map(len, parts))
        return list(self._frame.map_partitions(len).compute())


def _column(partition: Any, name: str) -> Any:
    column = FrameTable(partition, _NAME, indexed=False).column(name)
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _cells(partition: Any, name: str, rows: np.ndarray) -> list[Any]:
    return FrameTable(partition, _NAME, indexed=False).cells(name, rows)


def _digest(ids: Any) -> bytes:
    return hashlib.sha256(ascii(ids.to_pylist()).encode()).digest()


def _rows(partition: Any, number: int, expected: tuple, like: np.ndarray) -> np.ndarray:
    columns, id_column, length, digest = expected
    table = FrameTable(partition, f"partition {number} of {_NAME}", indexed=False)
    if table.n_rows != length or (id_column and _digest(table.column(id_column)) != digest):
        raise ValueError(
            f"{table.name} has other rows, or another order, each time that it is computed, as "
            "after a shuffle; persist the frame, or save it as Parquet"
        )
    rows = table.rows(columns, id_column)
    if rows.shape[1] != like.shape[1] or not np.can_cast(rows.dtype, like.dtype):
        raise ValueError(
            f"{table.name} has vectors of {rows.shape[1]:,} {rows.dtype} values, and the first "
            f"has {like.shape[1]:,} {like.dtype}"
        )
    return rows.astype(like.dtype, copy=False)
