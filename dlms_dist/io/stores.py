"""The stores that we write: a group with one array, which is marked complete last."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

import fsspec
import numpy as np
import zarr

from dlms_dist.io.arrays import COMPLETE, create_array, zarr_store
from dlms_dist.io.locations import Location, absolute, explained, is_url, redact

#: Large enough to read at full speed, and small enough for the leanest worker.
CHUNK_BYTES = 1 << 22
ARRAY = "data"

_KIND = "dlms_store"


def store_state(location: str, kind: str) -> Literal["absent", "partial", "whole"]:
    """How far a store of this ``kind`` has come. Anything else in its place is refused."""
    files, root = fsspec.url_to_fs(location)
    if not exists(location) or not files.ls(root):
        return "absent"
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        group = zarr.open_group(zarr_store(location), mode="r", zarr_format=3)
        if group.attrs.get(_KIND) == kind:
            return "whole" if ARRAY in group and group[ARRAY].attrs[COMPLETE] else "partial"
    raise FileExistsError(f"{redact(location)} exists and is not a dlms store of {kind}")


def begin_store(
    location: str,
    kind: str,
    shape: tuple[int, ...],
    dtype: Any,
    chunk_rows: int,
    attributes: dict[str, Any] | None = None,
) -> None:
    """Start an empty store, in place of an earlier one of the same ``kind``."""
    store = zarr_store(location, read_only=False)
    if store_state(location, kind) == "absent":
        zarr.create_group(store, attributes={_KIND: kind})
    # The group's own mark stays, so that a kill here leaves a store that we may still replace.
    files, root = fsspec.url_to_fs(location)
    remove(f"{location}/{ARRAY}/zarr.json")
    for path in files.ls(root, detail=False):
        if not path.endswith("/zarr.json"):
            files.rm(path, recursive=True)
    create_array(
        store,
        ARRAY,
        shape=shape,
        dtype=dtype,
        chunks=(chunk_rows, *shape[1:]),
        attributes={COMPLETE: False, **(attributes or {})},
    )


def writable(location: str) -> zarr.Array:
    """The array of a store that has been begun. One task must write each chunk."""
    store = zarr_store(location, read_only=False)
    array = zarr.open_array(store, path=ARRAY, mode="r+", zarr_format=3)
    return array.with_config({"write_empty_chunks": True})


def write_rows(rows: np.ndarray, numbers: range, *, location: str) -> int:
    """Write whole chunks, and count the rows."""
    writable(location)[numbers.start : numbers.stop] = rows
    return len(rows)


def finish_store(location: str, n_rows: int) -> None:
    """Cut the array to ``n_rows`` and mark it complete."""
    array = writable(location)
    if array.shape[0] != n_rows:
        array.resize((n_rows, *array.shape[1:]))
    array.attrs[COMPLETE] = True


@contextmanager
def replacing(location: str, kind: str, *, resumable: bool) -> Iterator[str]:
    """Where to write a store, so that a whole one at ``location`` lasts until the new one is.

    What a failed job wrote is kept only if it is ``resumable``. Object storage cannot rename, so
    there the new store takes the old one's place at once.
    """
    state = store_state(location, kind)
    if is_url(location) or (resumable and state != "whole"):
        yield location
        return
    target = os.path.realpath(location)
    folder, name = os.path.split(target)
    hidden = os.path.join(folder, f".{name}" if resumable else f".{name}.{uuid.uuid4().hex}")
    draft, old = f"{hidden}.part", f"{hidden}.old"
    try:
        yield draft
    except BaseException:
        if not resumable:
            shutil.rmtree(draft, ignore_errors=True)
        raise
    remove(old)
    with suppress(FileNotFoundError):
        os.rename(target, old)
    os.rename(draft, target)
    remove(old)


def write_text(location: Location, parts: Iterable[str], encoding: str = "utf-8") -> None:
    """Write a text file at a path or URL. It appears whole or not at all."""
    target = absolute(location)
    with explained(f"cannot write {target}"):
        if is_url(target):
            files, root = fsspec.url_to_fs(target)
            with files.transaction, files.open(root, "wt", encoding=encoding, newline="") as file:
                file.writelines(parts)
            return
        folder, name = os.path.split(target)
        os.makedirs(folder, exist_ok=True)
        draft = os.path.join(folder, f".{name}.{uuid.uuid4().hex}.part")
        try:
            with open(draft, "x", encoding=encoding, newline="") as file:
                file.writelines(parts)
            os.replace(draft, target)
        finally:
            remove(draft)


def exists(location: str) -> bool:
    """Whether anything is at a path or URL."""
    files, root = fsspec.url_to_fs(location)
    files.invalidate_cache()
    with explained(f"cannot read {location}"):
        return bool(files.exists(root))


def remove(location: str) -> None:
    """Delete whatever is at a path or URL."""
    if exists(location):
        files, root = fsspec.url_to_fs(location)
        files.rm(root, recursive=True)
