"""What a model learned, as pictures: its components and its atoms."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from dlms_dist.report.layout import principal_scores

#: The most tiles on a sheet, and the longest side of each.
MOST_TILES = 64
_SIDE = 64
_NEGATIVE, _ZERO, _POSITIVE = (33, 102, 172), (247, 247, 247), (178, 24, 43)


@dataclass(frozen=True)
class Sheet:
    """The first few of ``count`` vectors, each shaped like an item: (m, h, w[, 3]) or (m, d)."""

    title: str
    caption: str
    vectors: np.ndarray
    count: int

    def image(self, columns: int = 16) -> Image.Image:
        """Pictures side by side about mid-grey, or flat vectors as rows from blue to red."""
        vectors = self.vectors.astype(np.float32)
        peaks = np.abs(vectors).max(axis=tuple(range(1, vectors.ndim)), keepdims=True)
        vectors /= np.where(peaks > 0, peaks, 1)
        return _strips(vectors) if vectors.ndim == 2 else _tiles(vectors, columns)


def picture_shape(item_shape: Any) -> tuple[int, ...] | None:
    """(h, w) or (h, w, 3) if items of this shape can be drawn."""
    shape = tuple(item_shape)
    if len(shape) == 2 or shape[2:] == (1,):
        return shape[:2]
    return shape if shape[2:] == (3,) else None


def components(model: Any) -> Sheet | None:
    """The projection's rows, of a clustering or of a projection itself."""
    projection, shape = _projection(model)
    if not hasattr(projection, "mean_"):
        return None
    caption = "The directions that the learned metric measures."
    return _sheet("Components", caption, projection.components_, shape)


def atoms(model: Any) -> Sheet | None:
    """The whole-item dictionary, carried back through the projection if there is one."""
    projection, shape = _projection(model)
    if not hasattr(projection, "dictionary_") or hasattr(projection, "atom_images"):
        return None
    vectors = projection.dictionary_[:MOST_TILES]
    if hasattr(projection, "mean_"):
        vectors = vectors @ projection.components_
    caption = "Each item is coded as a sum of a few of these."
    return _sheet("Atoms", caption, vectors, shape, len(projection.dictionary_))


def patch_atoms(model: Any) -> Sheet | None:
    """The dictionary of small patches, of a clustering or of ``PatchCodes`` itself."""
    features = getattr(model, "features_", model)
    if not hasattr(features, "atom_images"):
        return None
    images = features.atom_images()
    caption = "Every small patch of an image is coded as a sum of a few of these."
    return _sheet("Patch atoms", caption, images, images.shape[1:])


def patterns(items: np.ndarray, space: np.ndarray, item_shape: Any) -> Sheet:
    """How ``items`` vary along the principal axes of ``space``, whatever features lie between."""
    scores = principal_scores(space, 16)
    # In tiles, so that no float copy of the whole sample is made.
    tiles = [slice(first, first + 256) for first in range(0, len(items), 256)]
    vectors = np.sum([scores[tile].T @ items[tile] for tile in tiles], axis=0)
    caption = "How the pictures change along the main axes of the space that was clustered."
    return _sheet("Components", caption, vectors, item_shape, space.shape[1])


def sees_pixels(model: Any) -> bool:
    """Whether the model's projection acts on the items themselves, not on features of them."""
    return isinstance(getattr(model, "features_", "pixels"), str)


def _projection(model: Any) -> tuple[Any, tuple[int, ...]]:
    return getattr(model, "embedding_", model), model.item_shape_ if sees_pixels(model) else ()


def _sheet(title: str, caption: str, vectors: np.ndarray, item_shape: Any, count: int = 0) -> Sheet:
    shown, shape = np.asarray(vectors[:MOST_TILES]), picture_shape(item_shape)
    if shape is None:
        caption += " A row for each, a column for each feature; red is positive, blue negative."
    shown = shown.reshape(len(shown), *(shape or (-1,)))
    return Sheet(title, caption, shown, count or len(vectors))


def _tiles(vectors: np.ndarray, columns: int) -> Image.Image:
    count, height, width = vectors.shape[:3]
    longest = max(height, width)
    scale = _SIDE // longest or _SIDE / longest
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    across, down = size[0] + 4, size[1] + 4
    columns = min(columns, count)
    sheet = Image.new("RGBA", (columns * across - 4, math.ceil(count / columns) * down - 4))
    resample = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BOX
    for index, pixels in enumerate((127.5 * (vectors + 1)).astype(np.uint8)):
        row, column = divmod(index, columns)
        sheet.paste(Image.fromarray(pixels).resize(size, resample), (column * across, row * down))
    return sheet


def _strips(vectors: np.ndarray, width: int = 1024) -> Image.Image:
    colours = np.stack(
        [
            np.interp(vectors, (-1, 0, 1), ramp)
            for ramp in zip(_NEGATIVE, _ZERO, _POSITIVE, strict=True)
        ],
        axis=-1,
    )
    height = len(vectors) * int(np.clip(256 // len(vectors), 4, 16))
    return Image.fromarray(colours.astype(np.uint8)).resize((width, height), Image.Resampling.BOX)
