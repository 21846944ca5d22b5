"""Decoded pixels into a small image that is upright, opaque, in sRGB and of 8 bits."""

from typing import Any

from PIL import Image

from dlms_dist.io.images.decoder import upright
from dlms_dist.io.images.memory import BAND_PIXELS
from dlms_dist.io.images.samples import Samples
from dlms_dist.io.images.scale import Extent

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
#: Under these orientations, the top of the picture is stored last.
_BACKWARDS = (3, 4, 7, 8)
#: Plain averages shrink an image to this many times the size wanted, and Lanczos does the rest.
_REDUCING_GAP = 3


def flatten(
    stored: Image.Image | Samples,
    orientation: int,
    levels: Extent,
    transform: Any,
    mode: str,
    size: tuple[int, int],
) -> Image.Image:
    """``stored``, stretched to ``size`` in ``mode``.

    ``levels`` are black and white for ``Samples``, and ``transform`` is ``to_srgb``'s result.
    """
    if isinstance(stored, Image.Image) and (stored.size, orientation) == (size, 1):
        return _reduce(stored, transform, mode, (1, 1))
    width, height = upright(stored.size, orientation)
    most_rows = max(1, BAND_PIXELS // width)
    across = width // (_REDUCING_GAP * size[0]) or 1
    down = min(height // (_REDUCING_GAP * size[1]) or 1, most_rows)

    def band(top: int, bottom: int) -> Image.Image:
        if orientation in _BACKWARDS:
            top, bottom = height - bottom, height - top
        box = (top, 0, bottom, width) if orientation > 4 else (0, top, width, bottom)
        if isinstance(stored, Samples):
            part = stored.crop(box, *levels)
        else:
            part = stored if bottom - top == height else stored.crop(box)
        if orientation in _TURNS:
            part = part.transpose(_TURNS[orientation])
        return _reduce(part, transform, mode, (across, down))

    if height <= most_rows:
        reduced = band(0, height)
    else:
        reduced = Image.new(mode, (-(-width // across), -(-height // down)))
        rows = most_rows - most_rows % down
        for top in range(0, height, rows):
            reduced.paste(band(top, min(top + rows, height)), (0, top // down))
    return reduced.resize(size, Image.Resampling.LANCZOS, (0, 0, width / across, height / down))


def _reduce(part: Image.Image, transform: Any, mode: str, factors: tuple[int, int]) -> Image.Image:
    if transform and transform.input_mode != _colour_space(part):
        transform = None
    if part.has_transparency_data:
        part = part.convert("RGBA")
        if transform:
            alpha, part = part.getchannel("A"), transform.apply(part.convert(transform.input_mode))
            part.putalpha(alpha)
        # Mid-grey, since black or white would swallow a drawing in that colour.
        part = Image.alpha_composite(Image.new("RGBA", part.size, (128, 128, 128, 255)), part)
    elif transform:
        return _in_mode(transform.apply(_in_mode(part, transform.input_mode, factors)), mode)
    elif part.mode == "LAB":
        part = part.convert("RGB")
    return _in_mode(part, mode, factors)


def _colour_space(image: Image.Image) -> str:
    return image.mode if image.mode in ("CMYK", "LAB") else "L" if image.mode[0] in "1L" else "RGB"


def _in_mode(image: Image.Image, mode: str, factors: tuple[int, int] = (1, 1)) -> Image.Image:
    image = image if image.mode == mode else image.convert(mode)
    return image if factors == (1, 1) else image.reduce(factors)
