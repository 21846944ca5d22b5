"""An image that was decoded to an array, since Pillow has no mode for deep colour."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

#: The kinds of deep samples. They often differ in their units: counts, and fractions of one.
KINDS = ("integer", "float")

Box = tuple[int, int, int, int]


def kind_of(dtype: np.dtype) -> str | None:
    """Which of ``KINDS`` such samples are, or None for those that need no scale."""
    return None if dtype == np.uint8 else KINDS[dtype.kind == "f"]


@dataclass(frozen=True)
class Samples:
    """``values`` of shape (h, w, 1 or 3), and their ``alpha`` of shape (h, w).

    ``full`` is the most that the file's format gives to a sample: 1 for floats. Under
    ``white_is_zero`` it stands for black. A sample that equals ``no_data`` was not measured.
    """

    values: np.ndarray
    full: float
    alpha: np.ndarray | None = None
    premultiplied: bool = False
    white_is_zero: bool = False
    no_data: float | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.values.shape[1], self.values.shape[0]

    def brightness(self, box: Box) -> np.ndarray:
        """A float32 copy of the part in ``box``, with NaN where there is nothing to see."""
        place = np.s_[box[1] : box[3], box[0] : box[2]]
        stored = self.values[place]
        with np.errstate(over="ignore"):
            levels = stored.astype(np.float32, order="C")
            if self.no_data is not None:
                levels[stored == self.no_data] = np.nan
        if self.alpha is not None:
            levels[self.alpha[place] == 0] = np.nan
        return np.subtract(self.full, levels, out=levels) if self.white_is_zero else levels

    def crop(self, box: Box, black: float, white: float) -> Image.Image:
        """The part in ``box`` at 8 bits. What is not a number is black."""
        planes = _eight_bits(self.brightness(box), black, white)
        image = Image.fromarray(planes if planes.shape[2] == 3 else planes[..., 0])
        if self.alpha is None:
            return image
        alpha = self.alpha[box[1] : box[3], box[0] : box[2]].astype(np.float32)
        bands = (*image.split(), Image.fromarray(_eight_bits(alpha, 0, self.full)))
        merged = Image.merge(image.mode + ("a" if self.premultiplied else "A"), bands)
        return merged.convert(image.mode + "A")


def _eight_bits(levels: np.ndarray, black: float, white: float) -> np.ndarray:
    np.fmin(np.fmax(levels, black, out=levels), white, out=levels)
    levels -= black
    levels *= 255 / (white - black)
    return levels.round(out=levels).astype(np.uint8)
