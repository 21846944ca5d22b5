"""What a job works on and what it found, as the pages read them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from dlms_dist.blocks.matrix import each
from dlms_dist.blocks.runners import Threads
from dlms_dist.blocks.sources import Data
from dlms_dist.io.catalogue import Catalogue, Preprocessing, write_shown
from dlms_dist.io.containers.originals import Original, Originals
from dlms_dist.io.images import UnusableImageError, read_picture
from dlms_dist.io.items import printable
from dlms_dist.solvers.common.pairs import Pairs

Rows = Sequence[int] | np.ndarray

_PICTURES_A_TASK = 32


@dataclass(frozen=True)
class Collection:
    """The items of a job. A plain array has only ``data`` and a ``title``.

    ``items`` are the rows' names as text: their ``ids``, or else their paths, which start from
    ``folder`` if they are a folder's files. ``originals`` are their encoded images, and ``cells``
    reads the text of some rising rows. A table's rows come from its ``columns``. Ingested images
    have the ``preprocessing`` that made them, and the reason for each that was ``skipped``.
    ``digests`` are arrays with a value for each row, which changes when its file's content does.
    Unless it ``has_rows``, its data are out of reach and ``data`` only counts the items.
    """

    data: Data
    title: str
    items: Sequence[str] | None = None
    folder: str | None = None
    preprocessing: Preprocessing | None = None
    skipped: Mapping[str, str] = field(default_factory=dict)
    digests: Mapping[str, np.ndarray] = field(default_factory=dict)
    has_rows: bool = True
    ids: np.ndarray | None = None
    originals: Originals | None = None
    cells: Callable[[np.ndarray], list[Any]] | None = None
    columns: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def n_items(self) -> int:
        return self.data.n_rows

    @property
    def keys(self) -> np.ndarray:
        """What names each row, in its own type: its id, its path or its number."""
        if self.ids is not None:
            return self.ids
        return np.arange(self.n_items) if self.items is None else np.array(self.items, object)

    @property
    def catalogue(self) -> Catalogue | None:
        """What a store of other rows for these items is to know of them, if they have names."""
        if self.items is None:
            return None
        return Catalogue(
            self.folder or "",
            list(self.items),
            dict(self.skipped),
            originals=self.originals,
            id_type=None if self.ids is None else self.ids.dtype.str,
        )

    def names(self, rows: Rows) -> list[str]:
        """The items as pairs files name them: ids, relative paths, or row numbers."""
        numbers = np.asarray(rows, np.int64).tolist()
        return [str(row) if self.items is None else printable(self.items[row]) for row in numbers]

    def titles(self, rows: Rows) -> list[str]:
        """The items as pages name them."""
        return [f"row {name}" if self.items is None else name for name in self.names(rows)]

    def texts(self, rows: Rows) -> list[str] | None:
        """What the user's text column has for the items, in any order. Without one, None."""
        if self.cells is None:
            return None
        wanted, places = np.unique(np.asarray(rows, np.int64), return_inverse=True)
        cells = self.cells(wanted) if len(wanted) else []
        return ["" if cells[place] is None else str(cells[place]) for place in places]

    def keep_shown(self, store: str) -> None:
        """Write the texts, and where the pictures are, beside a copy of the rows in ``store``."""
        write_shown(store, self.texts(np.arange(self.n_items)), self.originals)

    def original(self, row: int) -> Original:
        """An item's image file. Of an item with a box, it is the whole image."""
        for _, original in self.originals[np.array([row])].read() if self.originals else ():
            return original
        raise LookupError(f"item {self.names([row])[0]!r} of {self.title} has no image file")

    def pictures(self, rows: Rows, side: int) -> list[Image.Image] | None:
        """The items, in any order, as grey or RGB images with no side longer than ``side``.

        They come from the originals where those still exist, and otherwise from the stored
        pixels. Flat rows with no originals give None.
        """
        wanted, places = np.unique(np.asarray(rows, np.int64), return_inverse=True)
        has_pixels = len(self.data.item_shape) > 1
        found: list[Any] = [None] * len(wanted)
        if self.originals:
            scale = self.preprocessing.scale if self.preprocessing else None
            found = _read_pictures(self.originals[wanted], side, scale)
        if not (has_pixels or any(found) or (self.originals and self.originals.is_there)):
            return None
        absent = [place for place, picture in enumerate(found) if picture is None]
        if absent and has_pixels:
            for place, picture in zip(absent, self._stored(wanted[absent]), strict=True):
                picture.thumbnail((side, side))
                found[place] = picture
        return [found[place] or Image.new("L", (side, side), 128) for place in places]

    def _stored(self, rows: np.ndarray) -> list[Image.Image]:
        pixels = self.data.blocks.take("read-pictures", rows).reshape(-1, *self.data.item_shape)
        if pixels.ndim == 4:
            pixels = pixels[..., :3] if pixels.shape[3] in (3, 4) else pixels.mean(axis=3)
        if self.items is None or pixels.dtype != np.uint8:  # an array's units are unknown
            low, high = float(pixels.min()), float(pixels.max())
            scale = 255 / ((high - low) or 1)
            return [
                Image.fromarray(((p.astype(float) - low) * scale).round().astype(np.uint8))
                for p in pixels
            ]
        return [Image.fromarray(p) for p in pixels]


def _read_pictures(originals: Originals, side: int, scale: Any) -> list[Image.Image | None]:
    """None for each that is gone or damaged."""
    runner = Threads()
    found: list[Image.Image | None] = [None] * len(originals)
    load = partial(read_picture, side=side, scale=scale, room=runner.process_memory)
    there = np.flatnonzero(list(map(bool, originals.paths)))
    batches = [there[places] for places in originals[there].batches(_PICTURES_A_TASK)]
    read = each("read-pictures", partial(_load, load), map(originals.__getitem__, batches), runner)
    for rows, pictures in zip(batches, read, strict=True):
        for place, picture in pictures.items():
            found[rows[place]] = picture
    return found


def _load(load: Callable[[Any], Image.Image], originals: Originals) -> dict[int, Image.Image]:
    pictures = {}
    for row, image in originals.images(missing_ok=True):
        with suppress(UnusableImageError, OSError):
            pictures[row] = load(image)
    return pictures


@dataclass(frozen=True)
class Clustering:
    """A fitted ``ConstrainedClustering``, with the pairs that it was given.

    ``held_out`` is ``held_out_score``'s result. ``notes`` are sentences for the user, such as
    which files were skipped. ``seconds`` is how long the job took. ``recut_from`` is how many
    clusters the model had, if these were cut from its hierarchy without a fit. ``learned``
    are the ids of the review's actions that the fit knew.
    """

    collection: Collection
    model: Any
    pairs: Pairs
    held_out: Any = None
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    recut_from: int | None = None
    learned: frozenset[int] = frozenset()
