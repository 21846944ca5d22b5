"""Models and checkpoints on disk: a Zarr group that appears whole or not at all.

The arrays of each save go under a fresh prefix. The group's ``zarr.json``, which names that
prefix and holds everything that is not an array, is replaced last. That one replacement is atomic
on a file system and in object storage, so a reader finds the old record or the new one.
"""

import os
import re
import uuid
from contextlib import suppress
from typing import Any

import fsspec
import numpy as np
import zarr
from zarr.core.buffer import default_buffer_prototype
from zarr.core.group import GroupMetadata
from zarr.core.sync import sync

from dlms_dist import __version__
from dlms_dist.io.arrays import create_array, open_store, zarr_store
from dlms_dist.io.locations import Location, absolute, is_url, redact

FORMAT_VERSION = 1

_CHUNK_BYTES = 1 << 26
_PREFIX = re.compile(r"arrays-[0-9a-f]{32}")


def write_record(location: Location, kind: str, content: dict[str, Any]) -> None:
    """Store ``content``: nested dicts and lists of JSON values and NumPy arrays.

    An earlier record of the same ``kind`` is replaced; anything else in the way is refused.
    """
    target = absolute(location)
    if record_exists(target):
        _header(target, kind)
    files, root = fsspec.url_to_fs(target)
    if is_url(target) or files.exists(root):
        _write_in_place(target, kind, content)
        return
    folder, name = os.path.split(target)
    draft = os.path.join(folder, f".{name}.{uuid.uuid4().hex}.part")
    try:
        _write_in_place(draft, kind, content)
        os.rename(draft, target)
    finally:
        with suppress(OSError):
            files.rm(draft, recursive=True)


def read_record(location: Location, kind: str) -> dict[str, Any]:
    """What ``write_record`` stored."""
    target = absolute(location)
    header = _header(target, kind)
    store = zarr_store(target)

    def restore(value: Any) -> Any:
        if isinstance(value, list):
            return [restore(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "$array" not in value:
            return {key: restore(item) for key, item in value.items()}
        array = zarr.open_array(
            store, path=f"{header['arrays']}/{value['$array']}", mode="r", zarr_format=3
        )
        return open_store(array)[:].reshape(value["shape"])

    return dict(restore(header["content"]))


def record_exists(location: Location) -> bool:
    """Whether anything is at ``location`` beyond the leavings of an interrupted first save."""
    files, root = fsspec.url_to_fs(absolute(location))
    files.invalidate_cache()
    if not files.exists(root):
        return False
    names = [path.rstrip("/").rpartition("/")[2] for path in files.ls(root, detail=False)]
    return not all(_PREFIX.fullmatch(name) for name in names)


def _header(target: str, kind: str) -> dict[str, Any]:
    if not record_exists(target):
        raise FileNotFoundError(f"no {kind} at {redact(target)}")
    header: Any = None
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        header = zarr.open_group(zarr_store(target), mode="r", zarr_format=3).attrs.get("dlms")
    if not isinstance(header, dict) or header.get("kind") != kind:
        raise ValueError(f"{redact(target)} exists and is not a dlms {kind}")
    if header["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{redact(target)} has format version {header['format_version']}, newer than the "
            f"{FORMAT_VERSION} that dlms-dist {__version__} reads; upgrade dlms-dist"
        )
    return header


def _write_in_place(target: str, kind: str, content: dict[str, Any]) -> None:
    files, root = fsspec.url_to_fs(target)
    prefix = f"arrays-{uuid.uuid4().hex}"
    arrays: list[np.ndarray] = []

    def extract(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: extract(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [extract(item) for item in value]
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {"$array": len(arrays) - 1, "shape": list(value.shape)}
        return value.item() if isinstance(value, np.generic) else value

    header = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "written_by": __version__,
        "arrays": prefix,
        "content": extract(content),
    }
    group = GroupMetadata(attributes={"dlms": header}).to_buffer_dict(default_buffer_prototype())
    try:
        # A store of its own, or Zarr would create the root's zarr.json along with the first array.
        inner = zarr_store(f"{target}/{prefix}", read_only=False)
        for number, array in enumerate(arrays):
            data = np.atleast_1d(array)
            rows = max(1, min(len(data), _CHUNK_BYTES // max(1, data[:1].nbytes)))
            chunks = (rows, *(max(1, size) for size in data.shape[1:]))
            create_array(inner, str(number), data=data, chunks=chunks)
    except BaseException:
        with suppress(OSError):
            files.rm(f"{root}/{prefix}", recursive=True)
        raise
    sync(zarr_store(target, read_only=False).set("zarr.json", group["zarr.json"]))
    files.invalidate_cache()
    for path in files.ls(root, detail=False):
        name = path.rstrip("/").rpartition("/")[2]
        if name != prefix and _PREFIX.fullmatch(name):
            files.rm(path, recursive=True)
