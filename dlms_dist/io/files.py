"""Files and folders at an absolute path or URL, in which no character has a special meaning."""

import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby

from dlms_dist.io.locations import explained, filesystem, is_url

_REQUESTS_AT_ONCE = 32


def exists(location: str) -> bool:
    """Whether anything is there, even an empty folder."""
    files, root = filesystem(location)
    files.invalidate_cache()
    with explained(f"cannot read {location}"):
        return bool(files.exists(root))


def names(location: str) -> list[str]:
    """What a folder holds: nothing if it is absent, and for a file, that file's name."""
    files, root = filesystem(location)
    files.invalidate_cache()
    with explained(f"cannot read {location}"), suppress(FileNotFoundError):
        # S3's console makes a folder by storing an empty object whose name ends in a slash.
        paths = [path for path in files.ls(root, detail=False) if path != f"{root}/"]
        return sorted({path.rstrip("/").rpartition("/")[2] for path in paths})
    return []


def read_bytes(location: str) -> bytes:
    """A file's content."""
    files, root = filesystem(location)
    return bytes(files.cat_file(root))


def write_bytes(location: str, content: bytes) -> None:
    """Write a file, and any folders above it. On a file system, a kill may leave it short."""
    if not is_url(location):
        os.makedirs(os.path.dirname(location), exist_ok=True)
    files, root = filesystem(location)
    files.pipe_file(root, content)


def remove(location: str) -> None:
    """Delete whatever is there. Of a link, only the link goes."""
    if is_url(location):
        files, root = filesystem(location)
        _for_each_object(location, lambda tail: files.rm_file(root + tail), deepest_first=False)
    elif os.path.isdir(location) and not os.path.islink(location):
        shutil.rmtree(location)
    else:
        with suppress(FileNotFoundError):
            os.remove(location)


def move(source: str, target: str) -> None:
    """Rename a file over another, in one step, or a folder to a free name.

    Object storage cannot rename, so there it is a copy within the service, and ``source`` stays.
    """
    if not is_url(source):
        os.replace(source, target)
        return
    (files, root), (_, other) = filesystem(source), filesystem(target)
    _for_each_object(
        source, lambda tail: files.cp_file(root + tail, other + tail), deepest_first=True
    )


def flush(location: str) -> None:
    """Have a folder's files reach the disk, or a power cut could keep their names alone."""
    for folder, _, inside in () if is_url(location) else os.walk(location):
        for path in (os.path.join(folder, name) for name in inside):
            # A link to the user's image, or a read-only copy of one, is not ours to open.
            with suppress(PermissionError):
                if not os.path.islink(path) and os.stat(path).st_nlink == 1:
                    with open(path, "r+b") as file:
                        os.fsync(file.fileno())


def _for_each_object(url: str, action: Callable[[str], object], *, deepest_first: bool) -> None:
    """Act on what follows ``url`` in each object's name, one depth of folders after another.

    Zarr's metadata lie above their chunks, so they can be the first to go and the last to come.
    """
    files, root = filesystem(url)
    files.invalidate_cache()
    tails = [path.removeprefix(root) for path in files.find(root)]
    tails.sort(key=_depth, reverse=deepest_first)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        for _, level in groupby(tails, _depth):
            list(pool.map(action, level, buffersize=4 * _REQUESTS_AT_ONCE))


def _depth(path: str) -> int:
    return path.count("/")
