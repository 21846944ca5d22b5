"""Members of a tar file, plain or compressed, as WebDataset keeps its shards."""

import bz2
import gzip
import lzma
import tarfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from dlms_dist.io.containers.stored import READ_AHEAD, StoredFile

_OPENERS: dict[str, Any] = {
    ".tar": nullcontext,
    ".tar.gz": gzip.open,
    ".tgz": gzip.open,
    ".tar.bz2": bz2.open,
    ".tar.xz": lzma.open,
    ".tar.zst": zstd.open,
}
SUFFIXES: tuple[str, ...] = tuple(_OPENERS)


def is_compressed(location: str) -> bool:
    """Whether a member can be reached only by unpacking all those before it."""
    return location.lower().endswith(SUFFIXES[1:])


@contextmanager
def _unpacked(stored: StoredFile) -> Iterator[Any]:
    opener = next(how for end, how in _OPENERS.items() if stored.location.lower().endswith(end))
    try:
        with stored.open() as packed, opener(packed) as file:
            yield file
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise OSError(f"{stored.name} is cut short or damaged: {error}") from None


def list_tar(stored: StoredFile) -> Iterator[tuple[str, tuple[int, int] | None]]:
    """Each file's name, and its size and place for ``read_tar``; or None for a link or the like."""
    with _unpacked(stored) as file, tarfile.open(fileobj=file, mode="r:", stream=True) as archive:  # type: ignore[call-overload]
        places: dict[str, tuple[int, int] | None] = {}
        while member := archive.next():
            if member.isreg() and not member.issparse():
                places[member.name] = member.size, member.offset_data
            else:  # tar stores the second name of a file as a link to the first
                places[member.name] = places.get(member.linkname) if member.islnk() else None
            if not member.isdir():
                yield member.name, places[member.name]
        # Python stops in silence at a header that is missing or damaged, as it does at the end.
        length = file.tell() - archive.offset
        while rest := file.read(READ_AHEAD):
            length += len(rest)
            if rest.strip(b"\0"):
                raise tarfile.ReadError(f"more follows its end, at byte {archive.offset:,}")
        if length < 2 * tarfile.BLOCKSIZE:
            raise tarfile.ReadError("it lacks the blocks of zeros that end a tar file")


def read_tar(stored: StoredFile, places: np.ndarray) -> Iterator[bytes]:
    """The content of each member."""
    with _unpacked(stored) as file:
        for size, offset in places.tolist():
            file.seek(offset)
            yield file.read(size)
