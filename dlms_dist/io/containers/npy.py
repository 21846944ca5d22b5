"""NumPy's files, on a file system or in object storage."""

import io
import math
from dataclasses import dataclass
from tokenize import TokenError
from typing import BinaryIO, NamedTuple

import numpy as np

from dlms_dist.io.containers.shards import runs
from dlms_dist.io.containers.stored import StoredFile
from dlms_dist.io.locations import explained, filesystem, is_url, redact
from dlms_dist.io.remote import fetch


class NpyHeader(NamedTuple):
    """What the start of a ``.npy`` file says, and the ``length`` of that start in bytes."""

    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype
    length: int

    @property
    def file_bytes(self) -> int:
        return self.length + math.prod(self.shape) * self.dtype.itemsize


def read_npy_header(file: BinaryIO, name: str) -> NpyHeader:
    """From a ``.npy`` file that is open at its start."""
    try:
        if np.lib.format.read_magic(file) == (1, 0):
            return NpyHeader(*np.lib.format.read_array_header_1_0(file), file.tell())
        return NpyHeader(*np.lib.format.read_array_header_2_0(file), file.tell())
    except (ValueError, TokenError) as error:
        raise ValueError(f"{name} is not a whole .npy file: {error}") from None


def load_npy(location: str, least_axes: int = 2) -> np.ndarray:
    """A whole ``.npy`` file: mapped if it is on a file system, and otherwise fetched."""
    try:
        if is_url(location):
            array = np.lib.format.read_array(io.BytesIO(fetch(location)), allow_pickle=False)
        else:
            array = np.lib.format.open_memmap(location, mode="r")
    except ValueError as error:
        kind = "numbers" if least_axes > 1 else "numbers or of strings that are not pickled"
        raise ValueError(f"cannot read {redact(location)} as an array of {kind}: {error}") from None
    if array.ndim < least_axes:
        raise ValueError(f"{location} must have shape (n, d) or (n, h, w[, c]), got {array.shape}")
    return array


@dataclass(frozen=True)
class NpyRows:
    """A ``Shard``: the ``.npy`` data that begin at byte ``start`` of a file."""

    file: StoredFile
    header: NpyHeader
    start: int = 0

    @classmethod
    def at(cls, location: str) -> NpyRows:
        """A whole ``.npy`` file of rows."""
        stored = StoredFile.at(location)
        with stored.open() as file:
            header = read_npy_header(file, stored.name)
        if len(header.shape) < 2 or header.dtype.kind not in "biuf":
            raise ValueError(
                f"{stored.name} must hold numbers of shape (n, d) or (n, h, w[, c]), got "
                f"{header.dtype} of shape {header.shape}; if these are the ids, give the file to "
                "--ids, and otherwise leave it out with --exclude"
            )
        if stored.size != header.file_bytes:
            fault = "is cut short" if stored.size < header.file_bytes else "has more than its array"
            raise ValueError(
                f"{stored.name} {fault}: it has {stored.size:,} bytes, and its header calls for "
                f"{header.file_bytes:,}"
            )
        return cls(stored, header)

    def __post_init__(self) -> None:
        if self.header.by_column and self.costly:
            raise ValueError(
                f"{self.file.name} is stored column by column, so its rows cannot be fetched; "
                "save np.ascontiguousarray of it, or copy it to a file system"
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.header.shape

    @property
    def dtype(self) -> np.dtype:
        return self.header.dtype

    @property
    def costly(self) -> bool:
        return is_url(self.file.location)

    def where(self, row: int) -> str:
        return f"row {row} of {self.file.name}"

    def read(self, rows: np.ndarray) -> np.ndarray:
        self.file.require_unchanged()
        location, offset = self.file.location, self.start + self.header.length
        if not self.costly:
            array = np.memmap(
                location, self.dtype, "r", offset, self.shape, "F" if self.header.by_column else "C"
            )
            is_run = rows[-1] - rows[0] < len(rows)
            return array[rows[0] : rows[-1] + 1] if is_run else array[rows]
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        starts, stops = (offset + row_bytes * np.array(list(runs(rows)))).T.tolist()
        files, root = filesystem(location)
        with explained(f"cannot read {location}"):
            pieces = files.cat_ranges([root] * len(starts), starts, stops, on_error="raise")
        return np.frombuffer(b"".join(pieces), self.dtype).reshape(len(rows), *self.shape[1:])
