"""A part of an image, as a decoder of its own."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from PIL import Image

from dlms_dist.io.images.decoder import Decoder, UnusableImageError, upright
from dlms_dist.io.images.memory import Footprint
from dlms_dist.io.images.samples import Box, Samples

#: The EXIF orientations under which the left, and the top, of the picture is stored last.
_MIRRORED, _UPTURNED = (2, 3, 6, 7), (3, 4, 7, 8)


def cropped(decoder: Decoder, box: Box) -> Decoder:
    """The part in ``box``, whose corners are in pixels of the upright image and may lie past it."""
    width, height = decoder.size
    left, top, right, bottom = box = (*box[:2], min(box[2], width), min(box[3], height))
    if left >= right or top >= bottom:
        raise UnusableImageError(f"its box lies outside its {width} x {height} pixels")
    size, (fixed, shrinking) = (right - left, bottom - top), decoder.footprint
    copy = 4 * math.prod(size)
    return replace(
        decoder,
        size=size,
        footprint=Footprint(fixed, shrinking + copy) if shrinking else Footprint(fixed + copy),
        decode=partial(_decode, decoder.decode, decoder.size, box),
    )


def _decode(
    decode: Callable[[str, int], tuple[Image.Image | Samples, int]],
    size: tuple[int, int],
    box: Box,
    mode: str,
    side: int,
) -> tuple[Image.Image | Samples, int]:
    left, top, right, bottom = box
    # A JPEG may be decoded smaller, as far as leaves the part its detail.
    stored, orientation = decode(
        mode, math.ceil(side * min(size) / min(right - left, bottom - top))
    )
    width, height = upright(stored.size, orientation)
    left, right = (round(x * width / size[0]) for x in (left, right))
    top, bottom = (round(y * height / size[1]) for y in (top, bottom))
    if orientation in _MIRRORED:
        left, right = width - right, width - left
    if orientation in _UPTURNED:
        top, bottom = height - bottom, height - top
    if orientation > 4:
        left, top, right, bottom = top, left, bottom, right
    if isinstance(stored, Image.Image):
        return stored.crop((left, top, right, bottom)), orientation
    alpha = None if stored.alpha is None else stored.alpha[top:bottom, left:right]
    return replace(stored, values=stored.values[top:bottom, left:right], alpha=alpha), orientation
