"""Models and checkpoints on disk: a Zarr group that appears whole or not at all.

The arrays of each save go under a fresh prefix. The group's ``zarr.json``, which names that
prefix and holds everything that is not an array, is replaced last. That one replacement is atomic
on a file system and in object storage, so a reader finds the old record or the new one.
"""

import os
import re
import time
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
from dlms_dist.io.locations import Location, absolute, explained, is_url, redact

FORMAT_VERSION = 1

_CHUNK_BYTES = 1 << 26
#: What a save leaves if it is killed: its arrays, named for when it began, or Zarr's draft header.
_LEAVINGS = re.compile(r"arrays-(?P<began>[0-9a-f]{10})[0-9a-f]{22}|zarr\.[0-9a-f]{32}\.partial")
#: Younger arrays that no header names may belong to a save that is still under way.
_STALE_SECONDS = 24 * 3600


def write_record(location: Location, kind: str, content: dict[str, Any]) -> None:
    """Store ``content``: nested dicts and lists of JSON values and NumPy arrays.

    An earlier record of the same ``kind`` is replaced; anything else in the way is refused.
    """
    target = absolute(location)
    earlier = _header(target, kind)["arrays"] if record_exists(target) else None
    with explained(f"cannot save the {kind} at {target}"):
        if is_url(target) or os.path.exists(target):
            _write_in_place(target, kind, content, earlier)
            return
        folder, name = os.path.split(target)
        draft = os.path.join(folder, f".{name}.{uuid.uuid4().hex}.part")
        try:
            _write_in_place(draft, kind, content, None)
            os.rename(draft, target)
        finally:
            _remove(draft)


def require_writable(location: Location, kind: str) -> None:
    """Fail now, before a long job, where ``write_record`` would fail at its end."""
    target = absolute(location)
    if record_exists(target):
        _header(target, kind)
    with explained(f"cannot save the {kind} at {target}"):
        while not (is_url(target) or os.path.lexists(target)):
            target = os.path.dirname(target)
        files, path = _files(probe := f"{target}/{_new_prefix()}")
        files.pipe_file(path, b"")
        _remove(probe)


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
    target = absolute(location)
    with explained(f"cannot read {target}"):
        return not all(map(_LEAVINGS.fullmatch, _names(target)))


def _files(target: str) -> tuple[Any, str]:
    # In a path, fsspec would read "::" as a chain of file systems.
    return fsspec.url_to_fs(target) if is_url(target) else (fsspec.filesystem("file"), target)


def _names(target: str) -> list[str]:
    files, root = _files(target)
    files.invalidate_cache()
    try:
        return [path.rstrip("/").rpartition("/")[2] for path in files.ls(root, detail=False)]
    except FileNotFoundError:
        return []


def _new_prefix() -> str:
    return f"arrays-{int(time.time()):010x}{uuid.uuid4().hex[10:]}"


def _remove(target: str) -> None:
    files, root = _files(target)
    with suppress(OSError):
        files.rm(root, recursive=True)


def _flush(target: str) -> None:
    """Have a folder's files reach the disk, or a power cut could keep the header without them."""
    for folder, _, names in () if is_url(target) else os.walk(target):
        for name in names:
            with open(os.path.join(folder, name), "r+b") as file:
                os.fsync(file.fileno())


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


def _write_in_place(target: str, kind: str, content: dict[str, Any], earlier: str | None) -> None:
    prefix = _new_prefix()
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
        _flush(f"{target}/{prefix}")
    except BaseException:
        _remove(f"{target}/{prefix}")
        raise
    try:
        sync(zarr_store(target, read_only=False).set("zarr.json", group["zarr.json"]))
    except OSError:
        if not is_url(target):  # an object store may have taken the header, and lost the reply
            _remove(f"{target}/{prefix}")
        raise
    for name in _names(target):
        match = _LEAVINGS.fullmatch(name)
        if match and name != prefix:
            began = int(match["began"], 16) if match["began"] else time.time()
            if name == earlier or time.time() - began > _STALE_SECONDS:
                _remove(f"{target}/{name}")
