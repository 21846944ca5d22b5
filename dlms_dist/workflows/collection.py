"""Users' DATA, be it a folder, a store or a ``.npy`` file, as a ``Collection``.

It is found first and opened later, so that a mistake in a pairs file is reported before any
worker starts or any image is decoded.
"""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import dask
import numpy as np

from dlms_dist.blocks.sources import is_stored
from dlms_dist.estimators.base import take_in
from dlms_dist.io.arrays import ARRAY, open_store
from dlms_dist.io.catalogue import Catalogue, Preprocessing, read_catalogue
from dlms_dist.io.folders import Listing, is_store, list_folder
from dlms_dist.io.items import FileNames, Items, RowNumbers
from dlms_dist.io.locations import absolute, is_url, redact
from dlms_dist.io.options import DataOptions
from dlms_dist.io.stores import store_state
from dlms_dist.io.writing import Output, temporary_folder
from dlms_dist.workflows.ingest import KIND, ingest_listing, up_to_date
from dlms_dist.workflows.result import Collection


@dataclass(frozen=True)
class Description:
    """Where data are and how they were read. ``location`` is empty for data in memory."""

    location: str
    options: DataOptions

    def record(self) -> dict[str, Any]:
        """As ``write_record`` stores it, without credentials."""
        return {"location": redact(self.location), "options": self.options.record()}

    @classmethod
    def restore(cls, record: dict[str, Any]) -> Description:
        """The description that gave this ``record``."""
        return cls(record["location"], DataOptions.restore(record["options"]))


@dataclass(frozen=True)
class Source:
    """A folder, which has a ``listing``, or an ``array``, which may have a ``catalogue``.

    A folder is ingested as ``asked``, which may be ``for_model``: as a fitted model's rows were.
    """

    location: str
    n_bytes: int
    listing: Listing | None = None
    array: Any = None
    catalogue: Catalogue | None = None
    asked: Preprocessing = field(default_factory=Preprocessing)
    for_model: bool = False
    options: DataOptions = field(default_factory=DataOptions)

    @property
    def description(self) -> Description:
        """What ``find_source`` needs to find the same items again."""
        return Description(self.location, self.options)

    @property
    def folder(self) -> str | None:
        """The folder whose files are the items, if there is one to link to."""
        files = self.listing or self.catalogue
        return files.folder if files else None

    @property
    def ids(self) -> np.ndarray | None:
        """``names`` in their own type."""
        return None if self.names is None else np.array(self.names, object)

    def only(self, places: np.ndarray) -> Source:
        """Some of the images of a ``listing``, by their rising positions in its ``names``."""
        assert self.listing
        names = [self.listing.names[place] for place in places]
        listing = replace(self.listing, names=names, stamps=self.listing.stamps[places])
        return replace(self, listing=listing)

    @cached_property
    def names(self) -> list[str] | None:
        """Every file that a table may name, usable or not."""
        if self.listing:
            return [*self.listing.names, *self.listing.skipped]
        return [*self.catalogue.items, *self.catalogue.skipped] if self.catalogue else None

    @cached_property
    def items(self) -> Items:
        """Finds what a table names, as a position in ``names`` or a row number."""
        files = self.listing or self.catalogue
        if files and self.names is not None:
            return FileNames(self.names, files.folder)
        return RowNumbers(self.array.shape[0])

    def rows(self, collection: Collection) -> np.ndarray:
        """The collection's row for each of ``items``, or -1 for a file that was skipped."""
        if self.names is None or collection.items is None:
            return np.arange(collection.n_items)
        rows = {name: row for row, name in enumerate(collection.items)}
        return np.array([rows.get(name, -1) for name in self.names], np.int64)

    def open(self, store: str, *earlier: str, overwrite: bool) -> Collection:
        """The data, on the active client. A folder is ingested into ``store``.

        An ``earlier`` store serves in its place if it is up to date, and otherwise lends its rows.
        """
        array, catalogue = self.array, self.catalogue
        if self.listing:
            usable = list(filter(_is_whole, earlier))
            for other in usable:
                if catalogue := up_to_date(other, self.listing, self.asked):
                    store = other
                    break
            else:
                donor = usable[0] if usable else None
                catalogue = ingest_listing(
                    self.listing,
                    store,
                    self.asked,
                    overwrite=overwrite,
                    donor=donor,
                    for_model=self.for_model,
                )
            array = open_store(store)
        data, title = take_in(array), os.path.basename(redact(self.location))
        if catalogue is None:
            return Collection(data, title)
        return Collection(
            data,
            title,
            catalogue.items,
            catalogue.folder,
            catalogue.preprocessing,
            catalogue.skipped,
            file_digests(catalogue),
        )


def _is_whole(store: str) -> bool:
    """An earlier store only saves work, so one that is out of reach is passed over."""
    with suppress(OSError):
        return store_state(store, KIND) == "whole"
    return False


def file_digests(catalogue: Catalogue) -> dict[str, np.ndarray]:
    """The best that a catalogue knows of its files' content, as ``Collection.digests``."""
    known = {"files": catalogue.digests, "stamped files": catalogue.keys}
    return {kind: digests for kind, digests in known.items() if digests is not None}


def find_source(
    data: Any,
    asked: Preprocessing | None = None,
    absent: Literal["error", "fill"] = "error",
    exclude: Sequence[str] = (),
    *,
    options: DataOptions | None = None,
    earlier: Description | None = None,
) -> Source:
    """See what ``data`` is, without reading it. ``asked`` is how images are to be ingested.

    Where the ``options`` say nothing, those of an ``earlier`` job hold if they suit these data.
    """
    options = options or DataOptions.of(absent=absent, exclude=exclude)
    if not isinstance(data, str | os.PathLike):
        array = data if is_stored(data) else np.asanyarray(data)
        return Source("", math.prod(array.shape) * array.dtype.itemsize, array=array)
    location = absolute(data)
    if earlier and (earlier.location == location or is_image_folder(location)):
        options = options.over(earlier.options)
    if is_image_folder(location):
        if location.lower().endswith(".zarr"):
            raise FileNotFoundError(f"no Zarr store at {location}: its metadata are missing")
        listing = list_folder(location, options.exclude)
        recipe = asked or Preprocessing()
        return Source(location, listing.n_bytes, listing, asked=recipe, options=options)
    if options.exclude:
        raise ValueError(f"--exclude is for a folder of images, and {redact(location)} is not one")
    return replace(find_array(location, options.absent), options=options)


def find_array(location: str, absent: Literal["error", "fill"]) -> Source:
    """``find_source``, for the absolute path or URL of a store or a ``.npy`` file."""
    if not is_url(location):
        if not os.path.exists(location):
            raise FileNotFoundError(f"no folder, Zarr store or .npy file at {location}")
        if os.path.isfile(location) and not location.lower().endswith(".zip"):
            array = _map_npy(location)
            return Source(location, array.nbytes, array=array)
    store = open_store(location, absent=absent)
    n_bytes = math.prod(store.shape) * store.dtype.itemsize
    catalogue = read_catalogue(location) if store.path == ARRAY else None
    return Source(location, n_bytes, array=store, catalogue=catalogue)


def is_image_folder(location: str) -> bool:
    """Whether it is a local folder, and no Zarr store."""
    return os.path.isdir(location) and not is_store(location)


def _map_npy(path: str) -> np.ndarray:
    if not path.lower().endswith(".npy"):
        raise ValueError(f"{path} is not a folder of images, a Zarr store or a .npy file")
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"cannot read {path} as an array of numbers: {error}") from None
    if array.ndim < 2:
        raise ValueError(f"{path} must have shape (n, d) or (n, h, w[, c]), got {array.shape}")
    return array


def remember_preprocessing(model: Any, collection: Collection) -> None:
    """Keep in the model how files are to become rows like those that it was fitted on."""
    recipe, shape = collection.preprocessing, collection.data.item_shape
    if not recipe and collection.data.dtype == np.uint8 and len(shape) > 1:
        recipe = Preprocessing((shape[0], shape[1]), shape[2:] == (3,), scale={})
        if shape != recipe.shape and shape != (*recipe.shape, 1):
            recipe = None
    model.preprocessing_ = recipe and asdict(recipe)


def find_source_for(
    model: Any,
    data: Any,
    absent: Literal["error", "fill"] = "error",
    exclude: Sequence[str] = (),
    *,
    options: DataOptions | None = None,
    earlier: Description | None = None,
) -> Source:
    """``find_source``, for rows that must be made as the model's own were."""
    saved = getattr(model, "preprocessing_", None)
    recipe = Preprocessing.of(**saved) if saved else None
    source = find_source(data, recipe, absent, exclude, options=options, earlier=earlier)
    if source.listing and not recipe:
        raise ValueError(
            "the model was not fitted on 8-bit images, so it does not say how to turn files into "
            f"rows; give an array of items of shape {tuple(model.item_shape_)}"
        )
    theirs = source.catalogue and source.catalogue.preprocessing
    if recipe and theirs:
        recipe.require_alike(theirs, redact(source.location))
    return replace(source, for_model=True)


@contextmanager
def scratch_store(source: Source, output: Output | None) -> Iterator[str]:
    """Where to ingest a folder for one job: with the output, which workers can reach."""
    if not source.listing:
        yield ""
    elif output and not is_url(output.scratch):
        yield f"{output.scratch}/images.zarr"
    else:
        with temporary_folder(dask.config.get("temporary-directory", None)) as folder:
            yield f"{folder}/images.zarr"


def skipped_note(skipped: Any) -> list[str]:
    """A sentence on the files that were not used, if there are any."""
    listed = [f"{name!r} ({reason})" for name, reason in list(skipped.items())[:5]]
    more = f", and {len(skipped) - len(listed):,} more" * (len(skipped) > len(listed))
    return [f"Skipped {', '.join(listed)}{more}."] if skipped else []
