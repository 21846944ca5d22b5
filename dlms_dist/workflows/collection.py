"""Users' DATA, be they images, an array or a table, as a ``Collection``.

It is found first and opened later, so that a mistake in a pairs file is reported before any
worker starts or any image is decoded.
"""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import dask
import numpy as np

from dlms_dist.estimators.base import take_in
from dlms_dist.io.arrays import open_store
from dlms_dist.io.catalogue import Catalogue, Preprocessing
from dlms_dist.io.folders import Listing
from dlms_dist.io.ids import Ids, id_names, typed
from dlms_dist.io.items import FileNames, Items, RowNumbers
from dlms_dist.io.locations import is_url, redact
from dlms_dist.io.options import DataOptions
from dlms_dist.io.stores import store_state
from dlms_dist.io.writing import Output, temporary_folder
from dlms_dist.workflows.finding import Rows, find, location_of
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
    """Encoded images, which have a ``listing``, or the ``stored`` rows of an array or a table.

    Images are ingested as ``asked``, which may be ``for_model``: as a fitted model's rows were.
    A ``donor`` is a store that may hold the rows of some already.
    """

    location: str
    options: DataOptions
    listing: Listing | None = None
    stored: Rows | None = None
    asked: Preprocessing = field(default_factory=Preprocessing)
    for_model: bool = False
    donor: str = ""

    @property
    def array(self) -> Any:
        """The rows, unless they are yet to be ingested."""
        return self.stored and self.stored.array

    @property
    def catalogue(self) -> Catalogue | None:
        """What a store of ours knows of its rows."""
        return self.stored.catalogue if self.stored else None

    @property
    def n_bytes(self) -> int:
        """About how much a pass over the data reads."""
        if self.listing:
            return self.listing.n_bytes
        return int(math.prod(self.array.shape) * self.array.dtype.itemsize)

    @property
    def description(self) -> Description:
        """What ``find_source`` needs to find the same items again."""
        return Description(self.location, self.options)

    @cached_property
    def folder(self) -> str | None:
        """The folder whose files are the items, if there is one to link to."""
        if self.listing:
            return self.listing.originals.folder_of(self.listing.names)
        return _folder(self.catalogue) if self.catalogue else None

    @cached_property
    def names(self) -> list[str] | None:
        """Every item that a table may name, usable or not; None if they go by row number."""
        if self.listing:
            return [*self.listing.names, *self.listing.skipped]
        if self.catalogue:
            return [*self.catalogue.items, *self.catalogue.skipped]
        return None if self.ids is None else id_names(self.ids)

    @cached_property
    def ids(self) -> np.ndarray | None:
        """``names`` in their own type."""
        if files := self.listing or self.catalogue:
            return typed(self.names or [], files.id_type or "O")
        return self.stored.ids if self.stored else None

    @cached_property
    def items(self) -> Items:
        """Finds what a table names, as a position in ``names`` or a row number."""
        files = self.listing or self.catalogue
        if self.names is None or self.ids is None:
            return RowNumbers(self.array.shape[0])
        if files and not files.id_type:
            return FileNames(self.names, files.folder)
        return Ids(self.names, numeric=self.ids.dtype != object)

    def only(self, places: np.ndarray) -> Source:
        """Some of the images of a ``listing``, by their rising positions in its ``names``."""
        assert self.listing
        return replace(self, listing=self.listing.only(places))

    def rows(self, collection: Collection) -> np.ndarray:
        """The collection's row for each of ``items``, or -1 for a file that was skipped."""
        if self.names is None or collection.items in (None, self.names):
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
                donor = usable[0] if usable else self.donor
                catalogue = ingest_listing(
                    self.listing,
                    store,
                    self.asked,
                    overwrite=overwrite,
                    donor=donor,
                    for_model=self.for_model,
                )
            array = open_store(store)
        stored = self.stored or Rows(array)
        found = Collection(
            take_in(array),
            os.path.basename(redact(self.location)) or "data",
            originals=stored.originals,
            cells=stored.texts,
            columns=stored.columns,
            notes=stored.notes,
        )
        if catalogue is None:
            return replace(found, items=self.names, ids=self.ids)
        return replace(
            found,
            items=catalogue.items,
            ids=typed(catalogue.items, catalogue.id_type) if catalogue.id_type else None,
            folder=_folder(catalogue),
            originals=stored.originals or catalogue.originals,
            preprocessing=catalogue.preprocessing,
            skipped=catalogue.skipped,
            digests=file_digests(catalogue),
        )


def _folder(catalogue: Catalogue) -> str | None:
    return catalogue.originals.folder_of(catalogue.items) if catalogue.originals else None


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
    *,
    options: DataOptions | None = None,
    earlier: Description | None = None,
) -> Source:
    """See what ``data`` is, without reading it. ``asked`` is how images are to be ingested.

    Where the ``options`` say nothing, those of an ``earlier`` job hold if they suit these data.
    """
    options = options or DataOptions()
    location, hints = location_of(data), earlier.options if earlier else DataOptions()
    if not (earlier and location and earlier.location == redact(location)):
        hints = replace(hints, ids=None)  # they are another array's
    found, options = find(data, options, hints)
    if isinstance(found, Listing):
        return Source(location, options, found, asked=asked or Preprocessing())
    return Source(location, options, stored=found)


def remember_preprocessing(model: Any, collection: Collection) -> None:
    """Keep in the model how files are to become rows like those that it was fitted on."""
    recipe, shape = collection.preprocessing, collection.data.item_shape
    if not recipe and collection.data.dtype == np.uint8 and len(shape) > 1:
        recipe = Preprocessing((shape[0], shape[1]), shape[2:] == (3,), scale={})
        if shape != recipe.shape and shape != (*recipe.shape, 1):
            recipe = None
    model.preprocessing_ = recipe and asdict(recipe)
    if collection.columns:
        model.columns_ = list(collection.columns)


def find_source_for(
    model: Any,
    data: Any,
    *,
    options: DataOptions | None = None,
    earlier: Description | None = None,
) -> Source:
    """``find_source``, for rows that must be made as the model's own were."""
    saved = getattr(model, "preprocessing_", None)
    recipe = Preprocessing.of(**saved) if saved else None
    if columns := getattr(model, "columns_", None):
        earlier = earlier or Description("", DataOptions())
        earlier = replace(earlier, options=replace(earlier.options, vectors=tuple(columns)))
    source = find_source(data, recipe, options=options, earlier=earlier)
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
