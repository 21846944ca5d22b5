"""An ``.npz`` file as a table, whose arrays are its columns."""

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
lazy import pyarrow as pa
lazy from dask.utils import format_bytes
lazy from distributed.system import MEMORY_LIMIT

from dlms_dist.io.columns.table import ItemTable
from dlms_dist.io.containers.npy import NpyHeader, NpyRows, read_npy_header
from dlms_dist.io.containers.shards import Shards
from dlms_dist.io.containers.stored import StoredFile
from dlms_dist.io.containers.zips import open_zip, place_of, skip_header


class NpzTable(ItemTable):
    """The arrays that are as long as one of rows."""

    def __init__(self, location: str) -> None:
        self._file = StoredFile.at(location)
        self.name, self._arrays = self._file.name, {}
        with open_zip(self._file) as archive:
            for member in archive.infolist():
                if member.filename.endswith(".npy"):
                    place_of(self._file, member)
                    with archive.open(member) as file:
                        header = read_npy_header(file, f"{member.filename} in {self.name}")  # type: ignore[arg-type]
                    self._arrays[member.filename.removesuffix(".npy")] = member, header
        shapes = {name: header.shape for name, (_, header) in self._arrays.items()}
        lengths = {shape[0] for shape in shapes.values() if len(shape) > 1}
        if not lengths:
            raise ValueError(
                f"{self.name} has no array of shape (n, d) or (n, h, w[, c]): {shapes}"
            )
        # Ids of another length stay, to be refused by name.
        self.types = {
            name: _arrow_type(self._arrays[name][1])
            for name, shape in shapes.items()
            if shape and (shape[0] in lengths or name.lower() in ("id", "ids"))
        }

    def column(self, name: str) -> Any:
        return pa.array(self._load(name))

    def rows(self, columns: Sequence[str], id_column: str | None) -> Any:
        member, header = self._arrays[columns[0]]
        if len(columns) > 1 or len(header.shape) < 2:
            raise ValueError(f"--vectors must name one array of rows in {self.name}")
        if member.file_size != header.file_bytes:
            raise ValueError(f"{member.filename} in {self.name} is cut short")
        if member.compress_type != zipfile.ZIP_STORED:
            return self._load(columns[0])  # no row can be reached without those before it
        with self._file.open() as file:
            skip_header(file, member.header_offset)
            return Shards.of(self.name, [NpyRows(self._file, header, file.tell())])

    def _load(self, name: str) -> np.ndarray:
        member, header = self._arrays[name]
        if header.dtype.hasobject:
            raise ValueError(
                f"{name!r} in {self.name} is pickled, which can run code; "
                "save it with .astype(str), or as numbers"
            )
        if header.file_bytes > MEMORY_LIMIT // 2:
            raise MemoryError(
                f"{name!r} in {self.name} is compressed, so it is unpacked in memory, "
                f"and its {format_bytes(header.file_bytes)} are more than half of this machine's; "
                "save it with np.savez, which workers read in place"
            )
        with open_zip(self._file) as archive, archive.open(member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)


def _arrow_type(header: NpyHeader) -> Any:
    if len(header.shape) == 1 and header.dtype.kind in "USO":
        return pa.string()
    with suppress(pa.ArrowException):
        kind = pa.from_numpy_dtype(header.dtype.newbyteorder("="))
        return pa.list_(kind) if len(header.shape) > 1 else kind
    return None
