"""What a job works on and what it found, as the pages read them."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from PIL import Image

from dlms_dist.blocks.matrix import each
from dlms_dist.blocks.runners import Threads
from dlms_dist.blocks.sources import Data
from dlms_dist.io.catalogue import Preprocessing
from dlms_dist.io.images import UnusableImageError, read_picture
from dlms_dist.io.items import printable
from dlms_dist.solvers.common.pairs import Pairs

Rows = Sequence[int] | np.ndarray


@dataclass(frozen=True)
class Collection:
    """The items of a job. A plain array has only ``data`` and a ``title``.

    Images from files also have ``items``, each row's path relative to ``folder``; the
    ``preprocessing`` that made the rows; and the reason for each file that was ``skipped``.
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

    @property
    def n_items(self) -> int:
        return self.data.n_rows

    @property
    def keys(self) -> np.ndarray:
        """What names each row, in its own type: its id, its path or its number."""
        if self.ids is not None:
            return self.ids
        return np.arange(self.n_items) if self.items is None else np.array(self.items, object)

    def names(self, rows: Rows) -> list[str]:
        """The items as pairs files name them: relative paths, or row numbers."""
        numbers = np.asarray(rows, np.int64).tolist()
        return [str(row) if self.items is None else printable(self.items[row]) for row in numbers]

    def pictures(self, rows: Rows, side: int) -> list[Image.Image] | None:
        """The items, in any order, as grey or RGB images with no side longer than ``side``.

        They come from the original files where those still exist, and otherwise from the stored
        pixels. Flat rows with no originals give None.
        """
        wanted, places = np.unique(np.asarray(rows, np.int64), return_inverse=True)
        has_pixels = len(self.data.item_shape) > 1
        found: list[Any] = [None] * len(wanted)
        if self.items and self.folder and os.path.isdir(self.folder):
            paths = [os.path.join(self.folder, self.items[row]) for row in wanted]
            groups = (paths[first : first + 32] for first in range(0, len(paths), 32))
            scale = self.preprocessing.scale if self.preprocessing else None
            runner = Threads()
            load = partial(read_picture, side=side, scale=scale, room=runner.process_memory)
            read = each("read-pictures", partial(_originals, load), groups, runner)
            found = list(chain.from_iterable(read))
        elif not has_pixels:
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
        if self.items is None:  # an array's units are unknown
            low, high = float(pixels.min()), float(pixels.max())
            scale = 255 / ((high - low) or 1)
            return [
                Image.fromarray(((p.astype(float) - low) * scale).round().astype(np.uint8))
                for p in pixels
            ]
        return [Image.fromarray(p) for p in pixels]


def _originals(load: Callable[[str], Image.Image], paths: list[str]) -> list[Image.Image | None]:
    return [_original(load, path) for path in paths]


def _original(load: Callable[[str], Image.Image], path: str) -> Image.Image | None:
    try:
        return load(path)
    except UnusableImageError, OSError:
        return None


@dataclass(frozen=True)
class Clustering:
    """A fitted ``ConstrainedClustering``, with the pairs that it was given.

    ``held_out`` is ``held_out_score``'s result. ``notes`` are sentences for the user, such as
    which files were skipped. ``seconds`` is how long the job took. ``recut_from`` is how many
    clusters the model had, if these were cut from its hierarchy without a fit.
    """

    collection: Collection
    model: Any
    pairs: Pairs
    held_out: Any = None
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    recut_from: int | None = None
