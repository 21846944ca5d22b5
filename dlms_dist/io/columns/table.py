"""What every table of items offers, be it in Parquet files, a data frame or an ``.npz``."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc


class ItemTable(ABC):
    """A row for each item.

    ``types`` has each column's Arrow type, or None if it has no one type. ``index`` is the column
    that was a data frame's index, if that was more than the rows' numbers.
    """

    name: str
    types: dict[str, Any]
    index: str | None = None

    @abstractmethod
    def column(self, name: str) -> Any:
        """All of a narrow column, as an Arrow array."""

    @abstractmethod
    def rows(self, columns: Sequence[str], id_column: str | None) -> Any:
        """An array of the vectors in one column, or of the numbers in several."""

    def ids(self, name: str) -> Any:
        """A ``column`` that names the rows."""
        return self.column(name)

    def cells(self, name: str, rows: np.ndarray) -> list[Any]:
        """A column's values in these rising rows, as Python's objects."""
        return list(self.column(name).take(rows).to_pylist())

    def where(self, row: int) -> str:
        """A row, as an error names it."""
        return f"row {row}"


def number_type(kind: Any) -> np.dtype | None:
    """NumPy's type for an Arrow type of real numbers; for any other, None."""
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    if kind is not None and any(check(kind) for check in checks):
        return np.dtype(kind.to_pandas_dtype())
    return None


def vector_type(kind: Any) -> np.dtype | None:
    """NumPy's type for the values in an Arrow type of lists of numbers; for any other, None."""
    kind = getattr(kind, "storage_type", kind)  # a tensor is stored as a list
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return number_type(kind.value_type) if is_list else None


def is_text(kind: Any) -> bool:
    """Whether an Arrow type holds strings."""
    kind = kind.value_type if isinstance(kind, pa.DictionaryType) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.uuid())


def is_binary(kind: Any) -> bool:
    """Whether an Arrow type holds bytes."""
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def first_length(vectors: Any) -> int:
    """The length of the first vector that is not null, or 0."""
    lengths = pc.list_value_length(_lists(vectors)).drop_null()
    return int(lengths[0].as_py()) if len(lengths) else 0


def as_numbers(
    values: Any, width: int | None, name: str, where: Callable[[int], str]
) -> np.ndarray:
    """Part of a column of numbers, or of vectors of this ``width``, none of which is missing."""
    if values.null_count:
        row = pc.index(values.is_null(), True).as_py()
        raise ValueError(
            f"{name!r} has no {'value' if width is None else 'vector'} in {where(row)}"
        )
    if width is None:
        return np.asarray(values.to_numpy(zero_copy_only=False))
    lengths = pc.list_value_length(values := _lists(values)).to_numpy(zero_copy_only=False)
    for row in np.flatnonzero(lengths != width)[:1].tolist():
        raise ValueError(
            f"{name!r} has a vector of {lengths[row]:,} values in {where(row)}, "
            f"where the first has {width:,}"
        )
    flat = as_numbers(pc.list_flatten(values), None, name, lambda place: where(place // width))
    return flat.reshape(len(values), width)


def _lists(vectors: Any) -> Any:
    return (
        vectors.cast(storage) if (storage := getattr(vectors.type, "storage_type", 0)) else vectors
    )


def transposed(columns: np.ndarray) -> np.ndarray:
    """Rows from columns, a band at a time, which keeps what is being copied in the cache."""
    rows, band = np.empty(columns.shape[::-1], columns.dtype), 64
    for first in range(0, len(columns), band):
        rows[:, first : first + band] = columns[first : first + band].T
    return rows
