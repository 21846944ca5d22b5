"""What users' data are, from their names and headers: images to ingest, or rows to read."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
lazy import pyarrow as pa

from dlms_dist.blocks.frames import DaskTable
from dlms_dist.blocks.matrix import each
from dlms_dist.blocks.runners import active_runner
from dlms_dist.blocks.sources import is_stored
from dlms_dist.io import files
from dlms_dist.io.archives import list_tars, list_zip
from dlms_dist.io.arrays import ARRAY, ZarrSource, open_store
from dlms_dist.io.catalogue import Catalogue, read_catalogue, read_shown
from dlms_dist.io.columns import lists, manifests
from dlms_dist.io.columns.frames import FrameTable, is_frame
from dlms_dist.io.columns.npz import NpzTable
from dlms_dist.io.columns.parquet import ParquetTable
from dlms_dist.io.columns.roles import (
    ITEM_NAMES,
    PATH_NAMES,
    Roles,
    choose_id,
    choose_roles,
    named_column,
)
from dlms_dist.io.columns.table import ItemTable
from dlms_dist.io.containers import tars
from dlms_dist.io.containers.npy import NpyRows, load_npy
from dlms_dist.io.containers.originals import Originals
from dlms_dist.io.containers.shards import Shards
from dlms_dist.io.folders import (
    Exclusions,
    Listing,
    is_document,
    is_image,
    is_store,
    list_folder,
    shards_in,
)
from dlms_dist.io.ids import as_ids, id_names
from dlms_dist.io.locations import absolute, is_url, redact
from dlms_dist.io.options import DataOptions, spelt
from dlms_dist.io.remote import fetch

_SHARDS = {"tar": tars.SUFFIXES, "parquet": (".parquet", ".parq", ".pq"), "npy": (".npy",)}
_FILES = _SHARDS | {"npz": (".npz",), "zip": (".zip",), "list": lists.SUFFIXES}
_COLUMNS = ("id_column", "vectors", "text_column", "image_column")


@dataclass(frozen=True)
class Rows:
    """An ``array`` that needs no ingest, and what names and shows each of its rows.

    ``texts`` gives the cells of some rising rows. ``columns`` are those that the rows come from.
    """

    array: Any
    catalogue: Catalogue | None = None
    ids: np.ndarray | None = None
    columns: tuple[str, ...] = ()
    texts: Callable[[np.ndarray], list[Any]] | None = None
    originals: Originals | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Place:
    """A path or URL, and the ``kind`` of thing there: in ``shards``, or ``found`` already."""

    location: str
    kind: str
    shards: list[str] = field(default_factory=list)
    found: Any = None


def find(
    data: Any, options: DataOptions, earlier: DataOptions
) -> tuple[Listing | Rows, DataOptions]:
    """A ``Listing`` or ``Rows``, and the options that find them again.

    ``data`` is a path, a URL, an array or a frame. An option of the ``earlier`` ones holds where
    ``options`` lack it and it suits the data.
    """
    finder = _Finder(location_of(data), options, earlier)
    found = finder.at_place() if finder.location else finder.in_memory(data)
    return found, finder.options


def find_images(data: Any, options: DataOptions) -> Listing:
    """``find``, for data that must be images."""
    found, _ = find(data, options, DataOptions())
    if not isinstance(found, Listing):
        name = redact(location_of(data)) or "the data"
        raise ValueError(f"{name} holds rows of numbers, and no encoded images")
    return found


def location_of(data: Any) -> str:
    """The absolute path or URL; nothing for data in memory."""
    return absolute(data) if isinstance(data, str | os.PathLike) else ""


def _each(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    return each("list-shards", function, items, active_runner())


def _look_at(location: str, excluded: Exclusions, ids: Any = None, absent: Any = "error") -> _Place:
    """What is at a path or URL. A file of ``ids`` may lie among the shards."""
    name = location.lower().partition("?")[0] if is_url(location) else location.lower()
    kind = next((kind for kind, ends in _FILES.items() if name.endswith(ends)), None)
    if is_url(location):
        can_list = not name.startswith(("http:", "https:"))
        if kind is None or (kind == "parquet" and can_list):  # Spark names its folders so
            try:
                return _Place(location, "store", found=open_store(location, absent=absent))
            except FileNotFoundError, PermissionError:
                if kind is None and not (can_list and _lists_files(location)):
                    raise
            if _lists_files(location):
                return _among_files(location, excluded, ids)
    elif os.path.isdir(location):
        if is_store(location):
            return _Place(location, "store", found=open_store(location, absent=absent))
        if name.endswith(".zarr"):
            raise FileNotFoundError(f"no Zarr store at {location}: its metadata are missing")
        return _among_files(location, excluded, ids)
    elif not os.path.exists(location):
        raise FileNotFoundError(f"no folder, Zarr store or file at {location}")
    if kind is None:
        raise ValueError(
            f"{location} is not a folder of images or shards, a Zarr store, or a file that ends in "
            ".npy, .npz, .parquet, .zip, .tar, .csv, .xlsx or .txt"
        )
    if kind == "zip":
        if (listing := list_zip(location, excluded)) is None:
            return _Place(location, "store", found=open_store(location, absent=absent))
        return _Place(location, "images", found=listing)
    return _Place(location, kind, [location])


def _lists_files(url: str) -> bool:
    with suppress(OSError):
        held = files.names(url)
        return not url.lower().endswith(".zarr") and held not in ([], [os.path.basename(url)])
    return False


def _among_files(location: str, excluded: Exclusions, ids: Any) -> _Place:
    listing = list_folder(location, excluded)
    found = {} if any(map(is_image, listing.names)) else _SHARDS
    aside = f"{ids}/" if isinstance(ids, str) else "\0"
    kinds = {
        kind: shards
        for kind, ends in found.items()
        if (shards := [s for s in shards_in(listing, ends) if not f"{s}/".startswith(aside)])
    }
    if not kinds:
        return _Place(location, "images", found=listing)
    if len(kinds) > 1 and "tar" not in kinds:  # tools write a table of notes beside each tar
        raise ValueError(
            f"{redact(location)} holds both .npy and Parquet files; leave out one kind with "
            "--exclude '*.npy' or --exclude '*.parquet', or give the ids' own folder to --ids"
        )
    kind = next(iter(kinds))
    for name, reason in listing.skipped.items():  # its rows would be missed in silence
        if not is_document(name):
            raise OSError(f"cannot read {name!r} in {redact(location)}: {reason}")
    return _Place(location, kind, kinds[kind])


class _Finder:
    """One search. ``options`` gains what was inherited or inferred."""

    def __init__(self, location: str, options: DataOptions, earlier: DataOptions) -> None:
        self.location, self.options, self.earlier = location, options, earlier
        self.name = redact(location) or "the data"
        self.excluded = Exclusions(options.exclude or earlier.exclude)
        self.has_files = False
        self.wants_pictures = bool(options.images or options.image_column)

    def at_place(self) -> Listing | Rows:
        options, earlier = self.options, self.earlier
        absent = earlier.absent if options.absent == "error" else options.absent
        ids = earlier.ids if options.ids is None else options.ids
        place = _look_at(self.location, self.excluded, ids, absent)
        self.has_files = place.kind in ("images", "tar") or place.shards not in (
            [],
            [self.location],
        )
        self.options = replace(options, absent=absent)
        if place.kind in ("images", "tar"):
            options.allow("exclude", subject=f"{self.name}, which holds images")
            return self._done(self._images(place))
        if place.kind == "store":
            return self._done(self._store(place.found))
        if place.kind == "npy":
            return self._done(self._plain(self._npy(place)))
        if place.kind == "list":
            return self._done(self._manifest())
        is_npz = place.kind == "npz"
        table = (
            NpzTable(self.location) if is_npz else ParquetTable(self.location, place.shards, _each)
        )
        return self._done(self._table(table))

    def in_memory(self, data: Any) -> Listing | Rows:
        if is_frame(data):
            is_lazy = hasattr(data, "__dask_graph__")
            return self._done(self._table(DaskTable(data) if is_lazy else FrameTable(data)))
        if isinstance(data, list | tuple) and data and isinstance(data[0], str | os.PathLike):
            paths = pa.table({"path": list(map(os.fspath, data))})
            return self._done(self._table(FrameTable(paths, "the list of paths")))
        array = data if is_stored(data) else np.asanyarray(data)
        if len(array.shape) < 2:
            raise ValueError(
                "data must be a path, a data frame, or an array of shape (n, d) or (n, h, w[, c]), "
                f"got {type(data).__name__} of shape {array.shape}"
            )
        if np.isnan(array.shape[0]):  # a Dask array that was filtered
            array = array.copy().compute_chunk_sizes()
        return self._done(self._plain(array))

    def _done(self, found: Listing | Rows) -> Listing | Rows:
        if self.options.exclude and not self.has_files:
            raise ValueError(f"--exclude is for a folder of images, and {self.name} is not one")
        if self.has_files:
            self.excluded.warn_of_unused(self.name)
            self.options = replace(self.options, exclude=self.excluded.patterns)
        return found

    def _images(self, place: _Place) -> Listing:
        if place.kind == "tar":
            return list_tars(place.location, place.shards, self.excluded, _each)
        return place.found

    def _store(self, store: ZarrSource) -> Rows:
        """One of ours may know its rows' names, texts and pictures."""
        if store.path != ARRAY:
            return self._plain(store)
        catalogue, (texts, originals) = read_catalogue(self.location), read_shown(self.location)
        if originals or (catalogue and catalogue.originals):
            self.earlier = replace(self.earlier, images=None)  # they are found already
        rows = self._plain(store, catalogue)
        kept = partial(_picked, texts) if texts else None
        return replace(rows, texts=rows.texts or kept, originals=rows.originals or originals)

    def _npy(self, place: _Place) -> Any:
        if place.shards == [place.location] and not is_url(place.location):
            return load_npy(place.location)
        return Shards.of(self.name, _each(NpyRows.at, place.shards))

    def _plain(self, array: Any, catalogue: Catalogue | None = None) -> Rows:
        """An array, whose columns of ids and texts are in another file."""
        has_ids = self.options.ids is not None or self.earlier.ids is not None
        if catalogue:
            self.options.allow("images", "exclude", subject=f"{self.name}, which names its rows")
        elif not has_ids:
            self.options.allow("images", "exclude", subject=f"{self.name}, an array with no --ids")
        elif self.options.vectors:
            raise ValueError(f"{spelt('vectors')} is not for {self.name}, which is an array")
        rows = Rows(array, catalogue)
        return (
            self._with_ids(rows) if has_ids and not catalogue else self._shown(rows, None, Roles())
        )

    def _with_ids(self, rows: Rows) -> Rows:
        given = self.earlier.ids if self.options.ids is None else self.options.ids
        self.options = replace(self.options, ids=given)
        table, column = self._ids_table(given)
        ids = as_ids(table.ids(column), table.name, table.where)
        if len(ids) != rows.array.shape[0]:
            raise ValueError(
                f"{table.name} has {len(ids):,} ids, starting with {ids[:1].tolist()}, and "
                f"{self.name} has {rows.array.shape[0]:,} rows"
            )
        text, image = (named_column(table, o, self.options, self.earlier) for o in _COLUMNS[2:])
        self.options = replace(self.options, id_column=self._id_column(table))
        return self._shown(replace(rows, ids=ids), table, Roles(text=text, image=image))

    def _id_column(self, table: ItemTable) -> str | None:
        return named_column(table, "id_column", self.options, self.earlier)

    def _ids_table(self, given: Any) -> tuple[ItemTable, str]:
        name, key = redact(given) if isinstance(given, str) else "ids", self.options.id_column
        if not isinstance(given, str):
            return FrameTable(pa.table({"id": given}), name), "id"
        if given.lower().endswith((".npy", ".json")):
            is_npy = given.lower().endswith(".npy")
            ids = as_ids(load_npy(given, least_axes=1) if is_npy else _json_list(given), name)
            return FrameTable(pa.table({"id": ids}), name), "id"
        if given.lower().endswith(lists.SUFFIXES):
            key = key or (self.earlier.id_column if given == self.earlier.ids else None)
            names = "" if key else f"{ITEM_NAMES}|{PATH_NAMES}|(image|img|item|file|doc|sample)id"
            advice = f"name the column with {spelt('id_column')}"
            sheet = lists.read_list(given, key or "id", names, advice)
            return sheet, sheet.key
        place = _look_at(given, Exclusions(()))
        if place.kind != "parquet":
            raise ValueError(f"--ids takes .txt, .csv, .xlsx, .json, .npy or Parquet, got {name}")
        table = ParquetTable(given, place.shards, _each)
        roles = Roles(text=self.options.text_column or self.earlier.text_column)
        column = self._id_column(table) or choose_id(table, roles, required=True)
        if column not in table.types:
            raise ValueError(f"{name} has no column of ids; name it with {spelt('id_column')}")
        return table, str(column)

    def _manifest(self) -> Listing:
        options = self.options
        options.allow("id_column", "image_column", "images", "exclude", subject="a list of images")
        key = options.image_column or (self.earlier.image_column if self._is_again else None)
        names = "" if key else PATH_NAMES
        advice = (
            f"as data, it must list images: name their column with {spelt('image_column')}. "
            "Vectors are read from Parquet, NumPy's files, Zarr or a data frame"
        )
        table = lists.read_list(self.location, key or "path", names, advice, is_image)
        return self._listing(
            table, choose_roles(table, replace(options, image_column=table.key), self.earlier)
        )

    @property
    def _is_again(self) -> bool:
        return self.earlier.image_column is not None and not self.earlier.vectors

    def _table(self, table: ItemTable) -> Listing | Rows:
        has_ids = self.options.ids is not None or self.earlier.ids is not None
        if has_ids and not isinstance(table, NpzTable):
            raise ValueError(
                f"--ids is for a plain array; name a table's with {spelt('id_column')}"
            )
        if has_ids:
            own = DataOptions.of(vectors=self.options.vectors, id_column="none")
            columns = choose_roles(table, own, DataOptions(vectors=self.earlier.vectors)).vectors
            self.options = replace(self.options, vectors=columns)
            return self._with_ids(Rows(table.rows(columns, None)))
        roles = choose_roles(table, self.options, self.earlier)
        if not roles.vectors:
            if self.options.text_column:
                raise ValueError(f"{spelt('text_column')} is for rows that are not pictures")
            return self._listing(table, roles)
        rows = Rows(table.rows(roles.vectors, roles.id), None, _ids(table, roles), roles.vectors)
        if rows.ids is not None and len(rows.ids) != rows.array.shape[0]:
            raise ValueError(
                f"{table.name} has {len(rows.ids):,} ids in {roles.id!r}, and "
                f"{rows.array.shape[0]:,} rows in {roles.vectors[0]!r}"
            )
        self._settle(roles, table)
        return self._shown(rows, table, roles)

    def _settle(self, roles: Roles, table: ItemTable) -> None:
        id_column = roles.id or self._id_column(table)
        self.options = replace(self.options, vectors=roles.vectors, id_column=id_column)

    def _listing(self, table: ItemTable, roles: Roles) -> Listing:
        assert roles.image is not None
        self._settle(roles, table)
        self.options = replace(self.options, image_column=roles.image)
        if manifests.is_paths(table, roles.image):
            ids, images = _ids(table, roles), self._pictures()
            return manifests.list_manifest(table, roles.image, ids, self.location, images)
        self.options.allow(*_COLUMNS, "exclude", subject=f"{self.name}, which holds its images")
        return manifests.list_encoded(table, roles.image, _ids(table, roles))

    def _pictures(self) -> Listing | None:
        """What ``--images`` names."""
        if not (location := self.options.images or self.earlier.images):
            return None
        self.options, self.has_files = replace(self.options, images=location), True
        place = _look_at(location, self.excluded)
        return (
            self._images(place)
            if place.kind in ("images", "tar")
            else find_images(location, DataOptions())
        )

    def _shown(self, rows: Rows, table: ItemTable | None, roles: Roles) -> Rows:
        """``rows`` with their texts and pictures."""
        self.options = replace(self.options, text_column=roles.text, image_column=roles.image)
        if table and roles.text:
            rows = replace(rows, texts=partial(table.cells, roles.text))
        if table and roles.image and not manifests.is_paths(table, roles.image):
            return replace(rows, originals=manifests.encoded_originals(table, roles.image))
        try:
            return self._with_pictures(rows, table, roles.image)
        except FileNotFoundError as error:
            if self.wants_pictures:  # those of an earlier job may have gone since
                raise
            return replace(rows, notes=[f"No pictures are shown: {error}."])

    def _with_pictures(self, rows: Rows, table: ItemTable | None, column: str | None) -> Rows:
        images, boxes = self._pictures(), None
        if table and column:
            names, boxes = manifests.read_paths(table, column), manifests.read_boxes(table)
            home = self.options.ids if isinstance(self.options.ids, str) else self.location
            images, places = manifests.locate(names, home, images)
        elif images:
            ids = np.arange(rows.array.shape[0]) if rows.ids is None else rows.ids
            names = rows.catalogue.items if rows.catalogue else id_names(ids)
            numeric = not rows.catalogue and ids.dtype != object
            places = manifests.match_names(names, images, numeric=numeric)
        else:
            return rows
        absent, folder = np.flatnonzero(places < 0), redact(images.folder)
        if len(absent) == len(names):
            raise FileNotFoundError(
                f"no one image in {folder} is named for any item, such as {names[0]!r}; if a "
                f"column has their paths, name it with {spelt('image_column')}"
            )
        originals = images.originals[places]
        notes = [
            f"No one image in {folder} is named for {len(absent):,} of the items, "
            f"such as {names[row]!r}."
            for row in absent[:1]
        ]
        return replace(
            rows,
            originals=originals if boxes is None else replace(originals, boxes=boxes),
            notes=notes,
        )


def _ids(table: ItemTable, roles: Roles) -> np.ndarray | None:
    if roles.id is None:
        return None
    try:
        return as_ids(table.ids(roles.id), f"{roles.id!r} of {table.name}", table.where)
    except ValueError as error:
        raise ValueError(
            f"{error}. If that column is not the ids, give {spelt('id_column')} another, or 'none'"
        ) from None


def _picked(texts: list[str], rows: np.ndarray) -> list[str]:
    return [texts[row] for row in rows]


def _json_list(location: str) -> list[Any]:
    with suppress(json.JSONDecodeError, UnicodeDecodeError):
        if isinstance(ids := json.loads(fetch(location)), list):
            return ids
    raise ValueError(f"{redact(location)} must hold one JSON list of ids")
