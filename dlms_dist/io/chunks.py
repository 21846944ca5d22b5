"""Reading rows from a Zarr array so that no absent chunk passes for the fill value."""

import math
from itertools import product
from typing import Any

import numpy as np
import zarr
from zarr.codecs import ShardingCodec
from zarr.errors import ChunkNotFoundError
from zarr.storage import LocalStore

from dlms_dist.io.locations import redact
from dlms_dist.io.remote import RequestError


class MissingChunkError(OSError):
    """A chunk that the array's shape calls for is absent or empty."""


def read_rows(array: zarr.Array, rows: slice | np.ndarray, *, strict: bool) -> np.ndarray:
    """Some rows, or an ``OSError`` that names the chunks at fault.

    If ``strict``, an absent chunk is a fault.
    """
    array = array.with_config({"read_missing_chunks": not strict})
    numbers = np.arange(*rows.indices(array.shape[0])) if isinstance(rows, slice) else rows
    try:
        piece = np.asarray(array.oindex[rows])
        gaps = _gaps_in_shards(array, numbers, piece) if strict else []
    except* (MemoryError, RequestError) as group:
        raise _first(group) from None
    except* Exception as group:  # each codec has its own way to fail
        raise _blame(array, numbers, _first(group)) from None
    if gaps:
        raise _missing(gaps)
    return piece


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _gaps_in_shards(array: zarr.Array, numbers: np.ndarray, piece: np.ndarray) -> list[str]:
    """Zarr fills in the chunks that a shard lacks, even when told to refuse absent chunks.

    So rows in which a chunk's whole width is the fill value are read again, under another fill
    value. What changes was never stored.
    """
    inner = _innermost(getattr(array.metadata, "codecs", ()), array.ndim)
    if inner is None or not piece.size:
        return []
    # One row of each chunk will do, since a chunk is absent whole or not at all.
    firsts = np.unique(numbers // inner[0], return_index=True)[1]
    numbers, piece = numbers[firsts], piece[firsts]
    fill: Any = array.fill_value
    filled = np.isnan(piece) if np.isnan(fill) else piece == fill
    blank = filled
    for axis in reversed(range(1, array.ndim)):
        starts = np.arange(0, array.shape[axis], inner[axis])
        blank = np.logical_and.reduceat(blank, starts, axis=axis)
    suspects = np.flatnonzero(blank.reshape(len(piece), -1).any(axis=1))
    if not len(suspects):
        return []
    other = piece.dtype.type(fill == 0).item()
    twin = zarr.Array.from_dict(array.store_path, array.metadata.to_dict() | {"fill_value": other})
    absent = filled[suspects] & (twin.oindex[numbers[suspects]] == other)
    if not absent.any():
        return []
    place, *rest = np.unravel_index(absent.argmax(), absent.shape)
    row = int(numbers[suspects[place]])
    shard = tuple(np.floor_divide((row, *rest), array.shards or array.chunks).tolist())
    key = array.metadata.encode_chunk_key(shard)
    return [f"inside the shard {key} ({_span(array, row // inner[0], inner[0])})"]


def _innermost(codecs: Any, ndim: int) -> tuple[int, ...] | None:
    """The shape of the smallest chunks inside shards, which may be nested; None without shards."""
    for place, codec in enumerate(codecs):
        if isinstance(codec, ShardingCodec):
            # An earlier codec may have moved the axes, and then any one value may be a chunk.
            return (1,) * ndim if place else _innermost(codec.codecs, ndim) or codec.chunk_shape
    return None


def _blame(array: zarr.Array, numbers: np.ndarray, error: BaseException) -> OSError:
    """Read the chunks one at a time, to name those at fault."""
    unit = array.shards or array.chunks
    across = (range(math.ceil(s / c)) for s, c in zip(array.shape[1:], unit[1:], strict=True))
    absent = []
    for index in product(np.unique(numbers // unit[0]).tolist(), *across):
        key = array.metadata.encode_chunk_key(index)
        label = f"{key} ({_span(array, index[0], unit[0])})"
        try:
            array[tuple(slice(i * c, i * c + c) for i, c in zip(index, unit, strict=True))]
        except Exception as cause:
            if not (isinstance(cause, ChunkNotFoundError) or _is_empty(array, key)):
                return OSError(f"chunk {label} is corrupt or unreadable: {redact(_first(cause))}")
            absent.append(label)
        if len(absent) == 3:
            break
    return _missing(absent) if absent else OSError(redact(error))


def _is_empty(array: zarr.Array, key: str) -> bool:
    """A file system leaves such a file after a crash. Other stores' count as corrupt."""
    return isinstance(array.store, LocalStore) and not (array.store_path / key).get_sync()


def _span(array: zarr.Array, band: int, height: int) -> str:
    return f"rows {band * height} to {min((band + 1) * height, array.shape[0]) - 1}"


def _missing(labels: list[str]) -> MissingChunkError:
    return MissingChunkError(
        f"missing chunk {', '.join(labels)}. If its writer left out chunks that hold only the "
        "fill value, use open_store(path, absent='fill') or --absent fill"
    )
