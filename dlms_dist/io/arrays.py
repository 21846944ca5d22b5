"""Arrays on disk or in object storage, read strictly and reopened wherever they are read."""

import copy
import math
import mmap
import os
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import zarr
from zarr.abc.store import ByteRequest, Store
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, WrapperStore, ZipStore

from dlms_dist.io.locations import Location, absolute, explained, is_url, redact

#: Attribute of the arrays that we write: false until every chunk is in place.
COMPLETE = "dlms_complete"

_METADATA = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")


class MissingChunkError(OSError):
    """A chunk that the array's shape calls for is absent or empty."""


class _StrictStore(WrapperStore):
    """Zarr reads an absent chunk as the fill value, which hides a half-copied store."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        value = await self._store.get(key, prototype, byte_range)
        if (value is None or len(value) == 0) and not key.endswith(_METADATA):
            raise MissingChunkError(key)
        return value


def zarr_store(location: str, *, read_only: bool = True) -> Store:
    """The Zarr store at an absolute path or URL. Nothing is created."""
    if is_url(location):
        return FsspecStore.from_url(location, read_only=read_only)
    if read_only and os.path.isfile(location) and location.lower().endswith(".zip"):
        return _zip_store(location)
    return LocalStore(location, read_only=read_only)


def _zip_store(path: str) -> ZipStore:
    status = os.stat(path)
    return _open_zip(path, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=4)
def _open_zip(path: str, version: tuple[int, ...]) -> ZipStore:
    # Opening parses an entry for every chunk, so each piece must not do it again.
    if not zipfile.is_zipfile(path):
        raise OSError(f"{path} is not a whole zip file; if it is being written, close it first")
    return sync(ZipStore.open(path, mode="r"))


def _portable(store: Store) -> Store:
    """``store``, safe to send to a worker: unpickling a zip that is open to write truncates it."""
    if isinstance(store, ZipStore):
        return _zip_store(absolute(store.path))
    if isinstance(store, WrapperStore):
        store = copy.copy(store)
        store._store = _portable(store._store)
    return store


@dataclass(frozen=True)
class ZarrSource:
    """A Zarr array by address.

    An open array, sent to a worker that cannot see its path, would read as zeros.
    """

    store: str | Store
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...]
    zarr_format: Literal[2, 3]
    strict: bool

    @property
    def name(self) -> str:
        """The address without credentials."""
        return redact(self.store) + (f"/{self.path}" if self.path else "")

    def open(self) -> zarr.Array:
        """The array, opened for reading on this machine."""
        store = zarr_store(self.store) if isinstance(self.store, str) else self.store
        try:
            with explained(f"cannot read {self.name}"):
                return zarr.open_array(
                    _StrictStore(store) if self.strict else store,
                    path=self.path,
                    mode="r",
                    zarr_format=self.zarr_format,
                )
        except FileNotFoundError:
            raise FileNotFoundError(f"no Zarr array at {self.name}") from None

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        array = self.open()
        if (array.shape, array.dtype) != (self.shape, self.dtype):
            raise OSError(
                f"{self.name} changed while it was in use: it held {self.dtype} of shape "
                f"{self.shape}, and now holds {array.dtype} of shape {array.shape}"
            )
        try:
            return np.asarray(array.oindex[rows])
        except MemoryError:
            raise
        except Exception as error:  # each codec has its own way to fail
            raise self._blame(array, rows, error) from None

    def _blame(self, array: zarr.Array, rows: slice | np.ndarray, error: Exception) -> OSError:
        """Read the chunks one at a time, to name those at fault."""
        unit = array.shards or array.chunks
        wanted = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        across = [math.ceil(s / c) for s, c in zip(self.shape[1:], unit[1:], strict=True)]
        absent = []
        for band in np.unique(wanted // unit[0]).tolist():
            for rest in np.ndindex(*across):
                index = (band, *rest)
                label = (
                    f"{array.metadata.encode_chunk_key(index)} (rows {band * unit[0]} to "
                    f"{min((band + 1) * unit[0], self.shape[0]) - 1})"
                )
                try:
                    array[tuple(slice(i * c, i * c + c) for i, c in zip(index, unit, strict=True))]
                except MissingChunkError:
                    absent.append(label)
                except Exception as cause:
                    return OSError(
                        f"{self.name}: chunk {label} is corrupt or unreadable: {redact(cause)}"
                    )
            if len(absent) >= 3:
                break
        if not absent:
            return OSError(f"cannot read {self.name}: {redact(error)}")
        return MissingChunkError(
            f"{self.name}: missing chunk {', '.join(absent[:3])}. If its writer left out chunks "
            "that hold only the fill value, use open_store(path, absent='fill') or --absent fill"
        )


@dataclass(frozen=True)
class MappedSource:
    """A C-ordered array in a file, mapped only while it is read."""

    name: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def open(self) -> np.ndarray:
        """The file, mapped for reading on this machine."""
        return np.memmap(self.name, self.dtype, "r", self.offset, self.shape)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return np.asarray(self.open()[rows])


def by_address(array: np.ndarray) -> np.ndarray | MappedSource:
    """A whole memory-mapped file as an address that workers can open; any other array as it is."""
    if (
        isinstance(array, np.memmap)
        and isinstance(array.base, mmap.mmap)  # a view keeps its parent's offset
        and array.flags.c_contiguous
        and array.mode != "c"
        and array.filename
        and os.path.isfile(array.filename)
    ):
        if array.flags.writeable:
            array.flush()
        return MappedSource(os.fspath(array.filename), array.offset, array.shape, array.dtype)
    return array


def open_store(
    source: Location | zarr.Array, *, absent: Literal["error", "fill"] = "error"
) -> ZarrSource:
    """Open a Zarr array for any estimator to read.

    Parameters
    ----------
    source : path, URL or zarr.Array
        A Zarr v2 or v3 array, or a group that holds exactly one.
    absent : {"error", "fill"}
        What an absent chunk means. Zarr's writers leave out chunks that hold only the fill
        value, and that cannot be told from a chunk that was lost.
    """
    if absent not in ("error", "fill"):
        raise ValueError(f"absent must be 'error' or 'fill', got {absent!r}")
    store: str | Store
    if isinstance(source, zarr.Array):
        array, store = source, source.store
        if type(store) is LocalStore:
            store = absolute(store.root)
        elif isinstance(store, ZipStore) and store.path.suffix.lower() == ".zip":
            store = absolute(store.path)
        else:
            store = _portable(store)
    else:
        store = absolute(source)
        array = _only_array(store)
    opened = ZarrSource(
        store=store,
        path=array.path,
        shape=array.shape,
        dtype=np.dtype(array.dtype),
        chunks=array.chunks,
        zarr_format=array.metadata.zarr_format,
        strict=absent == "error",
    )
    if array.attrs.get(COMPLETE) is False:
        raise ValueError(f"{opened.name} is half-written: run the job that wrote it again")
    return opened


def _only_array(location: str) -> zarr.Array:
    try:
        with explained(f"cannot read {location}"):
            store = zarr_store(location)
            node = zarr.open(store, path=_top_folder(store), mode="r")
    except FileNotFoundError, NotADirectoryError:
        raise FileNotFoundError(f"no Zarr store at {redact(location)}") from None
    if isinstance(node, zarr.Array):
        return node
    arrays = dict(node.arrays())
    if len(arrays) != 1:
        raise ValueError(
            f"{redact(location)} is a Zarr group with the arrays {sorted(arrays)}; "
            "add the name of one to the path"
        )
    return next(iter(arrays.values()))


def _top_folder(store: Store) -> str:
    """Where the data begin: zipping a store's folder puts them one level down."""
    if not isinstance(store, ZipStore):
        return ""
    names = (name.rpartition("/") for name in store._zf.namelist())
    folders = {folder for folder, _, name in names if name in _METADATA}
    return os.path.commonpath(folders) if folders else ""


def create_array(store: Store, name: str | None = None, **options: Any) -> zarr.Array:
    """A new checksummed array, each of whose chunks is written even if it is all zeros."""
    return zarr.create_array(
        store,
        name=name,
        compressors=[BloscCodec(cname="lz4", shuffle="noshuffle"), Crc32cCodec()],
        config={"write_empty_chunks": True},
        **options,
    )
