"""A digest of each row, to tell whether two rows are the same without holding either."""

import hashlib

import numpy as np

from dlms_dist.blocks.sources import Data


def digest_rows(data: Data, dtype: np.dtype) -> np.ndarray:
    """64 bits for each row, which depend on its values and not on how they are stored."""
    return np.asarray(data.blocks.map(_digests, dtype=dtype).gather("digest-rows"))


def _digests(rows: np.ndarray, *, dtype: np.dtype) -> np.ndarray:
    with np.errstate(all="ignore"):
        cast = np.ascontiguousarray(rows, dtype)
    packed = b"".join(hashlib.sha256(row).digest()[:8] for row in cast)
    digests = np.frombuffer(packed, "<i8")
    # A row that the type cannot hold is none of the earlier ones.
    return digests if rows.dtype == dtype else np.where((cast == rows).all(axis=1), digests, 0)
