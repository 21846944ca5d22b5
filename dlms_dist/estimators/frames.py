"""What a data frame holds beside its features: an index, and columns that name its rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dlms_dist.io.columns.roles import ID_NAME

#: With fewer rows, a feature may count them off by chance.
_LEAST_ROWS = 20


def row_index(frame: Any) -> Any:
    """The pandas index of a frame's, a series's or an xarray's rows; otherwise None."""
    index = frame.get_index(frame.dims[0]) if hasattr(frame, "get_index") else None
    index = getattr(frame, "index", None) if index is None else index
    return index if hasattr(index, "get_indexer") else None


def refuse_ids(rows: np.ndarray, names: Iterable[object]) -> None:
    """Refuse a column of whole numbers that is called an id, or that counts off the rows."""
    head = rows[:_LEAST_ROWS].astype(float)
    whole = (head == np.round(head)).all(axis=0)
    distinct = np.count_nonzero(np.diff(np.sort(head, axis=0), axis=0), axis=0) == _LEAST_ROWS - 1
    for place, name in enumerate(names):
        is_named = ID_NAME.fullmatch(str(name))
        if whole[place] and (is_named or distinct[place]):
            column = rows[:, place].astype(float)
            if (column == np.round(column)).all() and (is_named or _counts_rows(column)):
                raise ValueError(
                    f"X's column {name!r} looks like an id, which is no feature. Drop it or, if it "
                    "is a feature, pass X.to_numpy()"
                )


def _counts_rows(column: np.ndarray) -> bool:
    """Whether the values only rise, or are a run of consecutive numbers in any order."""
    return bool((np.diff(column) > 0).all() or (np.diff(np.sort(column)) == 1).all())
