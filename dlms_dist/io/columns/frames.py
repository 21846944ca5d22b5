"""A pandas, Polars or Arrow table in memory."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
lazy import pyarrow as pa

from dlms_dist.io.columns.table import (
    ItemTable,
    as_numbers,
    first_length,
    transposed,
    vector_type,
)

#: Rows from which the type of a column of Python's objects is told.
HEAD_ROWS = 64
#: Vectors that go through Arrow at once, so that the frame is not held a third time.
_PIECE_ROWS = 2048


def is_frame(data: Any) -> bool:
    """Whether ``data`` is a data frame of any library."""
    return hasattr(data, "collect_schema") or hasattr(data, "columns")


class FrameTable(ItemTable):
    """A frame, of which only the columns that are asked for are converted."""

    def __init__(self, frame: Any, name: str = "the data frame", *, indexed: bool = True) -> None:
        if hasattr(frame, "collect"):
            raise ValueError("a lazy Polars frame must be collected; or give its Parquet files")
        if hasattr(frame, "iloc"):
            series = list(frame.items())
        elif hasattr(frame, "get_columns"):
            series = [(column.name, column) for column in frame.get_columns()]
        else:
            series = list(zip(frame.column_names, frame.columns, strict=True))
        self.name, self.n_rows = name, len(frame)
        self._series = {str(label): column for label, column in series}
        if not self.n_rows and indexed:
            raise ValueError(f"{name} has no rows")
        if len(self._series) < len(series):
            raise ValueError(f"{name} has two columns of the same name")
        if indexed and hasattr(frame, "iloc") and _names_rows(frame.index):
            label = "index" if frame.index.name is None else str(frame.index.name)
            if label not in self._series:
                self.index, self._series[label] = label, frame.index.to_series()
        self.types = {label: self._type(label) for label in self._series}

    def column(self, name: str) -> Any:
        return self._part(name, 0, self.n_rows)

    def cells(self, name: str, rows: np.ndarray) -> list[Any]:
        series = self._series[name]
        if hasattr(series, "iloc"):  # whose cells may be of any kind
            return list(
                series.iloc[rows].astype(object).where(series.notna().to_numpy()[rows], None)
            )
        return list(
            series.gather(rows) if hasattr(series, "gather") else series.take(rows).to_pylist()
        )

    def rows(self, columns: Sequence[str], id_column: str | None) -> np.ndarray:
        where = partial(self._where, id_column)
        if len(columns) == 1 and (dtype := vector_type(self.types[columns[0]])):
            rows = self._vectors(columns[0], dtype, where)
        else:
            found = [
                as_numbers(self.column(name), None, name, partial(where, 0)) for name in columns
            ]
            rows = np.empty((self.n_rows, len(found)), np.result_type(*{c.dtype for c in found}))
            for first in range(0, self.n_rows, _PIECE_ROWS):
                piece = np.s_[first : first + _PIECE_ROWS]
                rows[piece] = transposed(np.array([column[piece] for column in found]))
        return rows

    def _vectors(self, name: str, dtype: np.dtype, where: Any) -> np.ndarray:
        width = first_length(self._part(name, 0, HEAD_ROWS))
        rows = np.empty((self.n_rows, width), dtype)
        for first in range(0, self.n_rows, _PIECE_ROWS):
            part = self._part(name, first, first + _PIECE_ROWS)
            numbers = as_numbers(part, width, name, partial(where, first))
            if not np.can_cast(numbers.dtype, rows.dtype):  # Python's lists may start with integers
                rows = rows.astype(np.result_type(numbers, rows))
            rows[first : first + len(part)] = numbers
        return rows

    def _where(self, id_column: str | None, first: int, row: int) -> str:
        place = f"row {first + row} of {self.name}"
        if id_column is None:
            return place
        return f"{place} (id {self.cells(id_column, np.array([first + row]))[0]!r})"

    def _part(self, name: str, start: int, stop: int) -> Any:
        series = self._series[name]
        try:
            if hasattr(series, "iloc"):
                return pa.array(series.array[start:stop], from_pandas=True)
            part = series[start:stop]
            return part.to_arrow() if hasattr(part, "to_arrow") else part
        except (pa.ArrowException, TypeError, OverflowError) as error:
            raise ValueError(
                f"{name!r} of {self.name} has values of mixed kinds: {error}"
            ) from None

    def _type(self, name: str) -> Any:
        try:
            return self._part(name, 0, HEAD_ROWS).type
        except ValueError:
            return None


def _names_rows(index: Any) -> bool:
    """Whether a pandas index is one id for each row, and says more than the row's number."""
    if index.nlevels > 1 or index.dtype.kind in "mM":
        return False
    is_count = index.dtype.kind in "iu" and (index == np.arange(len(index))).all()
    return index.name is not None or not is_count
