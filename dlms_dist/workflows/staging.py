"""Rows that wait between their decoding and their place in a store.

A store's rows are in the order of their digests, which would have each task visit every row group
or compressed shard. Such images are decoded as they lie, and each chunk then gathers its rows from
these plain files. Every row has a checksum, since a resumed job trusts what a killed one left.
"""

import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from dlms_dist.io import files
from dlms_dist.io.locations import filesystem

_CHECK_BYTES = 4


def write_receipt(folder: str, name: int, content: Any) -> None:
    """Note that a task's work is in place."""
    files.write_bytes(f"{folder}/{name}.json", json.dumps(content).encode())


def read_receipts(folder: str) -> list[Any]:
    """Those of the tasks that ended."""
    receipts = []
    for name in files.names(folder):
        if name.endswith(".json"):
            with suppress(ValueError):  # a kill cut it short
                receipts.append(json.loads(files.read_bytes(f"{folder}/{name}")))
    return receipts


def put_rows(folder: str, name: int, rows: np.ndarray) -> None:
    """Write the file numbered ``name``."""
    checked = (part for row in rows for part in (row.data, _check(row.data)))
    files.write_bytes(f"{folder}/{name}.rows", b"".join(checked))


def get_rows(folder: str, places: np.ndarray, like: np.ndarray) -> Iterator[np.ndarray | None]:
    """The row at each file's number and place in it, shaped ``like`` one; None if it is damaged."""
    storage, root = filesystem(folder)
    starts = places[:, 1] * (size := like.nbytes + _CHECK_BYTES)
    paths = [f"{root}/{name}.rows" for name in places[:, 0].tolist()]
    for found in storage.cat_ranges(paths, starts.tolist(), (starts + size).tolist()):
        is_sound = isinstance(found, bytes) and _check(found[: like.nbytes]) == found[like.nbytes :]
        yield np.frombuffer(found, like.dtype, like.size).reshape(like.shape) if is_sound else None


def _check(content: Any) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECK_BYTES)
