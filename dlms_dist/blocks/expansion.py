"""Narrow rows or sparse codes, multiplied back out into wide rows."""

from collections.abc import Sequence
from typing import Any

import dask
import numpy as np

from dlms_dist.blocks.plan import PIECE_BYTES
from dlms_dist.blocks.runners import serial_blas


def expand(codes: Any, factors: Sequence[np.ndarray], offset: np.ndarray | float) -> Any:
    """``codes`` times each of ``factors``, plus ``offset``: lazily, if they are a Dask array."""
    dtype = np.result_type(codes.dtype, np.float32)
    terms = [factor.astype(dtype) for factor in factors], np.asarray(offset, dtype)
    if not dask.is_dask_collection(codes):
        return _multiply(codes, terms)
    width = factors[-1].shape[1]
    # A block of codes may be far too large once it is wide, so tall ones are split first.
    most = max(1, 2 * PIECE_BYTES // (width * dtype.itemsize))
    heights = tuple(min(most, n - top) for n in codes.chunks[0] for top in range(0, n, most))
    return codes.rechunk((heights, -1), method="tasks").map_blocks(
        _multiply_serially,
        dask.delayed(terms, traverse=False),
        chunks=(heights, (width,)),
        meta=np.empty((0, 0), dtype),
        token="decode",
    )


def _multiply(rows: Any, terms: tuple[list[np.ndarray], np.ndarray]) -> np.ndarray:
    for factor in terms[0]:
        rows = rows @ factor
    rows += terms[1]
    return rows


def _multiply_serially(rows: Any, terms: tuple[list[np.ndarray], np.ndarray]) -> np.ndarray:
    with serial_blas:
        return _multiply(rows, terms)
