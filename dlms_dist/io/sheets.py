"""Tables that are not text in cells, as if they were: Python's objects, JSON and Parquet."""

import io
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa

from dlms_dist.io import label_studio


@dataclass(frozen=True)
class Sheet:
    """Rows of any values. Errors call the first one ``unit`` number ``first``."""

    name: str
    header: list[str] | None
    rows: Sequence[Sequence[Any]]
    unit: str = "row"
    first: int = 0


def is_path(value: Any) -> bool:
    """Whether a user's ``value`` is a path or a URL."""
    return isinstance(value, str | os.PathLike)


def is_frame(value: Any) -> bool:
    """Whether it is a table with named columns, from whichever library."""
    return hasattr(value, "columns")


def as_text(value: Any) -> str:
    """A value as a CSV file would hold it. One that is missing is blank."""
    if isinstance(value, str):
        return value
    if isinstance(value, int | np.integer):
        return str(value)
    if isinstance(value, float | np.floating):  # a column of ids becomes floats beside a gap
        return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
    if isinstance(value, os.PathLike | bytes):
        return os.fsdecode(value)
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    return "" if value is None or value is pd.NA or value is pd.NaT else str(value)


def from_frame(name: str, frame: Any) -> Sheet:
    """A pandas, Polars or Dask frame, or an Arrow table. An index with a name is a column."""
    if hasattr(frame, "compute"):
        frame = frame.compute()
    if not isinstance(frame, pd.DataFrame):
        frame = pa.table(frame).to_pandas(integer_object_nulls=True)
    if any(frame.index.names) and not frame.columns.isin(frame.index.names).any():
        frame = frame.reset_index()
    is_named = not isinstance(frame.columns, pd.RangeIndex)
    header = list(map(str, frame.columns)) if is_named else None
    return Sheet(name, header, list(frame.itertuples(index=False, name=None)))


def from_rows(name: str, rows: Iterable[Any], form: str) -> Sheet:
    """Records, or rows of values. ``form`` tells a user what a row should be."""
    if not isinstance(rows, Iterable):
        raise TypeError(f"{name} must be a file, a data frame or a list of {form}, got {rows!r}")
    listed = rows.tolist() if isinstance(rows, np.ndarray) else list(rows)
    if listed and all(isinstance(row, Mapping) for row in listed):
        keys = list(dict.fromkeys(key for row in listed for key in row))
        return Sheet(name, list(map(str, keys)), [list(map(row.get, keys)) for row in listed])
    for number, row in enumerate(listed):
        if not is_row(row):
            raise ValueError(f"{name}, row {number}: expected {form}, got {row!r:.200}")
    return Sheet(name, None, [sorted(row, key=as_text) if _is_set(row) else row for row in listed])


def is_row(value: Any) -> bool:
    """Whether it holds several values, as a list does and a text does not."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _is_set(row: Any) -> bool:
    return isinstance(row, set | frozenset)


def from_json(name: str, content: bytes) -> Sheet:
    """Label Studio's export, or any list of records or of rows."""
    try:
        records = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"cannot read {name} as JSON: {error}") from None
    if not isinstance(records, list):
        raise ValueError(f"{name} must hold a list, as Label Studio's exports do")
    if label_studio.is_export(records):
        try:
            records = [row for task in records for row in label_studio.flatten(task)]
        except AttributeError, TypeError:
            raise ValueError(f"{name} has annotations that are not Label Studio's") from None
    sheet = from_rows(name, records, "records or lists")
    return Sheet(name, sheet.header, sheet.rows, "entry", 1)


def from_parquet(name: str, content: bytes) -> Sheet:
    """The table in a Parquet file."""
    try:
        return from_frame(name, pd.read_parquet(io.BytesIO(content), dtype_backend="pyarrow"))
    except (OSError, pa.ArrowException) as error:
        raise ValueError(f"cannot read {name} as Parquet: {error}") from None
