"""Members of a zip file, read by their places so that no worker holds its directory."""

import lzma
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import numpy as np

from dlms_dist.io.containers.stored import StoredFile

_SIGNATURE = b"PK\3\4"
#: Of a member's own header: the signature, and the lengths of its name and its extra field.
_HEADER = struct.Struct("<4s22xHH")
#: The records that end a zip64 file, and the longest comment.
_TAIL_BYTES = 98 + (1 << 16)
_ENCRYPTED, _UTF8 = 1, 1 << 11
_METHODS = (
    zipfile.ZIP_STORED,
    zipfile.ZIP_DEFLATED,
    zipfile.ZIP_BZIP2,
    zipfile.ZIP_LZMA,
    zipfile.ZIP_ZSTANDARD,
)


@contextmanager
def open_zip(stored: StoredFile) -> Iterator[zipfile.ZipFile]:
    """The archive, whose faults become errors that name it."""
    with _opened(stored) as file, zipfile.ZipFile(file) as archive:
        yield archive


@contextmanager
def _opened(stored: StoredFile) -> Iterator[BinaryIO]:
    try:
        with stored.open() as file:
            yield file
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, struct.error) as error:
        raise OSError(f"{stored.name} is not a whole zip file: {error}") from None


def count_members(stored: StoredFile) -> int:
    """Without reading the directory. It is 0 where a zip has too few to need the long record."""
    with _opened(stored) as file:
        file.seek(max(0, stored.size - _TAIL_BYTES))
        _, found, record = file.read().rpartition(b"PK\6\6")
    return int.from_bytes(record[28:36], "little") if found and b"PK\6\7" in record else 0


def member_name(member: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without saying so, which Python reads as code page 437."""
    name = member.filename
    if not member.flag_bits & _UTF8:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def place_of(stored: StoredFile, member: zipfile.ZipInfo) -> tuple[int, ...]:
    """What ``read_zip`` needs to find a member, its size first."""
    if member.flag_bits & _ENCRYPTED:
        raise ValueError(f"{stored.name} has a password, on {member.filename!r}; zip it without")
    if member.compress_type not in _METHODS:
        raise ValueError(
            f"{stored.name} packs {member.filename!r} by method {member.compress_type}, which "
            "Python cannot read; zip it again with deflate, or with no compression"
        )
    return (
        member.file_size,
        member.header_offset,
        member.compress_size,
        member.compress_type,
        member.CRC,
    )


def skip_header(file: BinaryIO, offset: int) -> bytes:
    """Go to the data of the member whose header is at ``offset``, and give its name."""
    file.seek(offset)
    signature, name_bytes, extra_bytes = _HEADER.unpack(file.read(_HEADER.size))
    if signature != _SIGNATURE:
        raise zipfile.BadZipFile(f"no member starts at byte {offset:,}")
    return file.read(name_bytes + extra_bytes)[:name_bytes]


def read_zip(stored: StoredFile, places: np.ndarray) -> Iterator[bytes]:
    """The content of each member. None unpacks to more than the size that it declared."""
    with _opened(stored) as file:
        for size, offset, packed_size, method, checksum in places.tolist():
            member = zipfile.ZipInfo(skip_header(file, offset).decode(errors="replace"))
            member.file_size, member.compress_size = size, packed_size
            member.compress_type, member.CRC = method, checksum
            try:
                content = zipfile.ZipExtFile(file, "r", member).read(size + 1)
            except (zlib.error, lzma.LZMAError, EOFError) as error:
                raise zipfile.BadZipFile(f"{member.filename!r} is damaged ({error})") from None
            yield content
