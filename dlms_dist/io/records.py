"""Models and checkpoints on disk: a Zarr group that appears whole or not at all.

The arrays of each save go under a fresh prefix. The group's ``zarr.json``, which names that
prefix and holds everything that is not an array, is replaced last. That one replacement is atomic
on a file system and in object storage, so a reader finds the old record or the new one.
"""

import json
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import zarr

from dlms_dist import __version__
from dlms_dist.io import files
from dlms_dist.io.arrays import create_array, open_store, zarr_store
from dlms_dist.io.locations import Location, absolute, explained, is_url, redact
from dlms_dist.io.writing import BRIEF, Output, claim, contents

FORMAT_VERSION = 2

_CHUNK_BYTES = 1 << 26
_HEADER = "zarr.json"
#: What a save leaves if it is killed: its arrays, or a header that Zarr had not yet renamed.
_LEAVINGS = re.compile(r"arrays-[0-9a-f]{32}|zarr\.[0-9a-f]{32}\.partial")


def write_record(location: Location, kind: str, content: dict[str, Any]) -> None:
    """Store ``content``: nested dicts and lists of JSON values and NumPy arrays.

    An earlier record of the same ``kind`` is replaced; anything else in the way is refused.
    """
    require_replaceable(location, kind)
    with _claim(location, kind) as output:
        try:
            _write(output, kind, content)
        except BaseException:
            if not is_url(output.location):  # an object store may yet take the header
                _drop_unused(output)
            raise
        _drop_unused(output)


def require_replaceable(location: Location, kind: str) -> None:
    """Refuse anything at ``location`` but a record of this ``kind``, be it whole or damaged."""
    target = absolute(location)
    held = contents(target)
    others = [name for name in held if not _LEAVINGS.fullmatch(name)]
    if others == [_HEADER] != held:
        try:
            _read_header(target)
        except ValueError:
            return
    if others:
        _require_kind(target, kind, _HEADER in others and _read_header(target))


def require_writable(location: Location, kind: str) -> None:
    """Fail now, before a long job, where ``write_record`` would fail at its end."""
    require_replaceable(location, kind)
    with _claim(location, kind):
        pass


def read_record(location: Location, kind: str) -> dict[str, Any]:
    """What ``write_record`` stored."""
    target = absolute(location)
    header = _read_header(target)
    if header is None and (is_url(target) or not record_exists(target)):
        raise FileNotFoundError(f"no {kind} at {redact(target)}")
    header = _require_kind(target, kind, header)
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


def has_record(location: Location) -> bool:
    """Whether a header is there to be read. Unlike ``record_exists``, this lists no folder."""
    return _read_header(absolute(location)) is not None


def record_version(location: Location) -> str:
    """What changes with each save. It is empty if there is no record."""
    return str((_read_header(absolute(location)) or {}).get("arrays", ""))


def record_exists(location: Location) -> bool:
    """Whether anything is at ``location`` beyond the leavings of an interrupted first save."""
    return not all(map(_LEAVINGS.fullmatch, contents(absolute(location))))


def group_header(attributes: dict[str, Any]) -> bytes:
    """A Zarr group's ``zarr.json``. Each of its arrays is then made at its own path.

    Zarr would make an array's groups with hard links, which FAT and some file servers lack.
    """
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    return json.dumps(group, indent=2).encode()


@contextmanager
def _claim(location: Location, kind: str) -> Iterator[Output]:
    with (
        explained(f"cannot save the {kind} at {absolute(location)}"),
        claim(location, patience=BRIEF) as output,
    ):
        yield output


def _drop_unused(output: Output) -> None:
    """Whichever header is in place now, even after Ctrl-C, keep only its own arrays."""
    with suppress(OSError, ValueError), explained("the next save clears them"):
        output.require_held()
        header = _read_header(output.location) or {}
        for name in filter(_LEAVINGS.fullmatch, contents(output.location)):
            if name != header.get("arrays"):
                files.remove(f"{output.location}/{name}")


def _read_header(target: str) -> dict[str, Any] | None:
    """Our part of the group's attributes, which is empty for others' data. None if absent."""
    try:
        with explained(f"cannot read {target}"):
            group = zarr.open_group(zarr_store(target), mode="r", zarr_format=3)
    except FileNotFoundError, NotADirectoryError:
        return None
    except json.JSONDecodeError, UnicodeDecodeError:
        raise ValueError(f"{redact(target)}/{_HEADER} is damaged") from None
    except ValueError:
        return {}
    header = group.attrs.get("dlms")
    return dict(header) if isinstance(header, dict) else {}


def _require_kind(target: str, kind: str, header: Any) -> dict[str, Any]:
    if not header or header.get("kind") != kind:
        raise ValueError(f"{redact(target)} exists and is not a dlms {kind}")
    if header["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{redact(target)} has format version {header['format_version']}, newer than the "
            f"{FORMAT_VERSION} that dlms-dist {__version__} reads; upgrade dlms-dist"
        )
    return dict(header)


def _write(output: Output, kind: str, content: dict[str, Any]) -> None:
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
    files.write_bytes(f"{output.location}/{prefix}/{_HEADER}", group_header({}))
    for number, array in enumerate(arrays):
        data = np.atleast_1d(array)
        rows = max(1, min(len(data), _CHUNK_BYTES // max(1, data[:1].nbytes)))
        chunks = (rows, *(max(1, size) for size in data.shape[1:]))
        store = zarr_store(f"{output.location}/{prefix}/{number}", read_only=False)
        create_array(store, data=data, chunks=chunks)
    files.flush(f"{output.location}/{prefix}")
    files.write_bytes(f"{output.draft}/{_HEADER}", group_header({"dlms": header}))
    output.commit_file(_HEADER)
