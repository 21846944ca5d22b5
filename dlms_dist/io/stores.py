"""The stores that we write: a group with one array, which is marked complete last."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

import numpy as np
import zarr

from dlms_dist.io import files
from dlms_dist.io.arrays import ARRAY, COMPLETE, KIND, create_array, zarr_store
from dlms_dist.io.locations import Location, absolute, redact
from dlms_dist.io.records import group_header
from dlms_dist.io.writing import WORK, Output, claim, contents

#: Large enough to read at full speed, and small enough for the leanest worker.
CHUNK_BYTES = 1 << 22

_HEADER = "zarr.json"
#: What a store holds beside its header. Anything else in its folder is the user's, and stays.
_ENTRIES = (ARRAY, "index", "plan")


def store_state(location: str, kind: str) -> Literal["absent", "partial", "whole", "damaged"]:
    """How far a store of this ``kind`` has come. Anything else in its place is refused."""
    held = contents(location)
    if all(name.startswith("zarr.") and name.endswith(".partial") for name in held):
        return "absent"
    group, array = _attributes(location), _attributes(f"{location}/{ARRAY}")
    if group and group.get(KIND) == kind:
        if array is None:  # an ingest removes its plan last
            return "damaged" if "index" in held and "plan" not in held else "partial"
        return "whole" if array.get(COMPLETE) else "partial"
    if group is None and array and COMPLETE in array:
        return "damaged"
    raise FileExistsError(f"{redact(location)} exists and is not a dlms store of {kind}")


def _attributes(node: str) -> dict[str, Any] | None:
    """Those of a Zarr group or array, or None if its metadata are absent or broken."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, AttributeError):
        return dict(json.loads(files.read_bytes(f"{node}/{_HEADER}")).get("attributes", {}))
    return None


def begin_store(
    location: str,
    kind: str,
    shape: tuple[int, ...],
    dtype: Any,
    chunk_rows: int,
    attributes: dict[str, Any] | None = None,
) -> None:
    """Start an empty store, in place of an earlier one of the same ``kind``."""
    if store_state(location, kind) == "absent":
        _replace_header(location, group_header({KIND: kind}))
    # The group's own mark stays, so that a kill here leaves a store that we may still replace.
    for name in (f"{ARRAY}/{_HEADER}", *_ENTRIES):
        files.remove(f"{location}/{name}")
    create_array(
        zarr_store(f"{location}/{ARRAY}", read_only=False),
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
    # Not Zarr's ``resize``, whose deleting would expand any "*?[" in a URL.
    for chunk in range(math.ceil(n_rows / array.chunks[0]), array.cdata_shape[0]):
        files.remove(f"{location}/{ARRAY}/c/{chunk}")
    metadata = json.loads(files.read_bytes(f"{location}/{ARRAY}/{_HEADER}"))
    metadata["shape"][0], metadata["attributes"][COMPLETE] = n_rows, True
    files.flush(f"{location}/{ARRAY}")
    _replace_header(f"{location}/{ARRAY}", json.dumps(metadata, indent=2).encode())


def _replace_header(node: str, content: bytes) -> None:
    files.write_bytes(draft := f"{node}/{_HEADER}.partial", content)
    files.move(draft, f"{node}/{_HEADER}")
    files.remove(draft)


@contextmanager
def claim_store(
    location: Location, kind: str, *, resumable: bool, overwrite: bool
) -> Iterator[Output]:
    """Be the one writer of a store, unless what is there must not be replaced."""
    target = absolute(location)
    if not files.exists(f"{target}/{WORK}"):
        store_state(target, kind)  # not even a lock is written into another's folder
    with claim(location, resumable=resumable) as output:
        if store_state(target, kind) in ("whole", "damaged") and not overwrite:
            raise FileExistsError(
                f"{redact(target)} exists, and holds other {kind}, was made with other options or "
                "is damaged; pass --overwrite (overwrite=True) to replace it"
            )
        yield output


@contextmanager
def replacing(location: Location, kind: str, *, resumable: bool, overwrite: bool) -> Iterator[str]:
    """Where to write a store, so that a whole one at ``location`` lasts until the new one is.

    What a failed job wrote is kept only if it is ``resumable``.
    """
    with claim_store(location, kind, resumable=resumable, overwrite=overwrite) as output:
        if resumable and store_state(output.location, kind) in ("absent", "partial"):
            yield output.location
            output.require_held()
        else:
            yield output.draft
            output.commit((*_ENTRIES, _HEADER))
