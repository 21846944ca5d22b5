"""Arrays on disk or in object storage, read strictly and reopened wherever they are read."""

import copy
import mmap
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import zarr
from fsspec.asyn import get_loop, sync
from zarr.abc.store import Store
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import FsspecStore, LocalStore, WrapperStore, ZipStore

from dlms_dist.io.chunks import read_rows
from dlms_dist.io.locations import Location, absolute, explained, filesystem, is_url, redact
from dlms_dist.io.packing import Packing
from dlms_dist.io.remote import METADATA, RemoteStore

#: Attribute of the arrays that we write: false until every chunk is in place.
COMPLETE = "dlms_complete"
#: In the stores that we write, the group's attribute that says what it holds, and its array.
KIND, ARRAY = "dlms_store", "data"


def zarr_store(location: str, *, read_only: bool = True) -> Store:
    """The Zarr store at an absolute path or URL. Nothing is created."""
    if is_url(location):
        files, root = filesystem(location)
        store = FsspecStore.from_mapper(files.get_mapper(root), read_only=read_only)
        return RemoteStore(store) if read_only else store
    if read_only and os.path.isfile(location) and location.lower().endswith(".zip"):
        return _zip_store(location)
    return LocalStore(location, read_only=read_only)


@contextmanager
def _finding(store: Store, name: str, kind: str) -> Iterator[None]:
    """Explain a failure to open a Zarr array or store."""
    try:
        with explained(f"cannot read {name}"):
            yield
    except FileNotFoundError, NotADirectoryError:
        if isinstance(store, RemoteStore) and store.refusal:
            raise PermissionError(f"cannot read {redact(name)}: {store.refusal}") from None
        raise FileNotFoundError(f"no Zarr {kind} at {redact(name)}") from None


def _zip_store(path: str) -> ZipStore:
    status = os.stat(path)
    return _open_zip(path, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=4)
def _open_zip(path: str, version: tuple[int, ...]) -> ZipStore:
    # Opening parses an entry for every chunk, so each piece must not do it again.
    if not zipfile.is_zipfile(path):
        raise OSError(f"{path} is not a whole zip file; if it is being written, close it first")
    return ZipStore(path, mode="r")


def _portable(store: Store) -> Store:
    """``store``, safe to send to a worker: the copy of a writable zip would write too."""
    if isinstance(store, ZipStore) and store.path:
        return _zip_store(absolute(store.path))
    if isinstance(store, WrapperStore):
        store = copy.copy(store)
        store._store = _portable(store._store)  # the name that Zarr documents for it
    return store


@dataclass(frozen=True)
class ZarrSource:
    """A Zarr array by address.

    An open array, sent to a worker that cannot see its path, would read as zeros.
    """

    store: str | Store
    path: str
    shape: tuple[int, ...]
    packing: Packing
    chunks: tuple[int, ...]
    zarr_format: Literal[2, 3]
    strict: bool

    @property
    def dtype(self) -> np.dtype:
        """Of the values that are read, which a store may hold packed."""
        return self.packing.dtype

    @property
    def name(self) -> str:
        """The address without credentials."""
        return redact(self.store) + (f"/{self.path}" if self.path else "")

    def open(self) -> zarr.Array:
        """The array, opened for reading on this machine."""
        store = zarr_store(self.store) if isinstance(self.store, str) else self.store
        if isinstance(store, FsspecStore):
            store = RemoteStore(store.with_read_only(True))
        with _finding(store, self.name, "array"):
            array = zarr.open_array(store, path=self.path, mode="r", zarr_format=self.zarr_format)
        # Zarr's own refusal can be turned off in the environment.
        if any(getattr(c, "codec_id", "") == "pickle" for c in array.filters + array.compressors):
            raise ValueError(f"{self.name} is stored with the pickle codec, which can run code")
        return array

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        array = self.open()
        if (array.shape, Packing.of(array)) != (self.shape, self.packing):
            raise OSError(
                f"{self.name} changed while it was in use: it held {self.packing.stored} of shape "
                f"{self.shape}, and now holds other data, {array.dtype} of shape {array.shape}"
            )
        try:
            piece = read_rows(array, rows, strict=self.strict)
        except OSError as error:
            raise type(error)(f"{self.name}: {error}") from None
        if found := self.packing.first_missing(piece):
            numbers = range(self.shape[0])[rows] if isinstance(rows, slice) else rows
            raise ValueError(
                f"{self.name} has a missing value in row {numbers[found[0]]}, marked by its "
                f"{found[1]}. Fill it in or, if that number is real data, remove the mark"
            )
        return self.packing.unpack(piece)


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
        elif isinstance(store, ZipStore) and store.path and store.path.suffix.lower() == ".zip":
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
        packing=Packing.of(array),
        chunks=array.chunks,
        zarr_format=array.metadata.zarr_format,
        strict=absent == "error",
    )
    if array.attrs.get(COMPLETE) is False:
        raise _half_written(opened.name)
    return opened


def _half_written(name: str) -> ValueError:
    return ValueError(f"{name} is half-written: run the job that wrote it again")


def _only_array(location: str) -> zarr.Array:
    with explained(f"cannot read {location}"):
        store = zarr_store(location)
    with _finding(store, location, "store"):
        node = zarr.open(store, path=_top_folder(store), mode="r")
        if isinstance(node, zarr.Array):
            return node
        if KIND in node.attrs:  # ours, which must open where nothing can be listed
            with suppress(FileNotFoundError):
                return zarr.open_array(node.store_path / ARRAY, mode="r", zarr_format=3)
            raise _half_written(redact(location))
    advice = "add the name of one to the path"
    with explained(f"{location} is a Zarr group whose arrays cannot be listed ({advice})"):
        arrays = dict(node.arrays())
    if len(arrays) != 1:
        listed = f"with the arrays {sorted(arrays)}" if arrays else "that lists no arrays"
        raise ValueError(f"{redact(location)} is a Zarr group {listed}; {advice}")
    return next(iter(arrays.values()))


def _top_folder(store: Store) -> str:
    """Where the data begin: zipping a store's folder puts them one level down."""
    if not isinstance(store, ZipStore):
        return ""
    names = (name.rpartition("/") for name in sync(get_loop(), _keys, store))
    folders = {folder for folder, _, name in names if name in METADATA}
    return os.path.commonpath(folders) if folders else ""


async def _keys(store: Store) -> list[str]:
    return [key async for key in store.list()]


def create_array(store: Store, name: str | None = None, **options: Any) -> zarr.Array:
    """A new checksummed array, each of whose chunks is written even if it is all zeros."""
    return zarr.create_array(
        store,
        name=name,
        compressors=[BloscCodec(cname="lz4", shuffle="noshuffle"), Crc32cCodec()],
        config={"write_empty_chunks": True},
        **options,
    )
