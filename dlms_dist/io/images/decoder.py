"""What the decoder of any format gives: facts from the header, and then the pixels."""

from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image

from dlms_dist.io.images.memory import Footprint
from dlms_dist.io.images.samples import Samples

#: Above any camera's single shot. Memory is planned apart from this.
MAX_PIXELS = 300_000_000
TOO_LARGE = f"more than the limit of {MAX_PIXELS // 10**6} megapixels"
SEVERAL = "several frames or pages; save each as a file"


class UnusableImageError(ValueError):
    """A file cannot serve as one image. The message is the reason."""


@dataclass(slots=True)
class Decoder:
    """An open file of which only the header has been read.

    ``size`` is (width, height) of the upright image. ``kind`` is that of a deep image's samples,
    and None for 8 bits. ``decode(mode, side)`` gives the pixels as they are stored, with their
    EXIF orientation. It may save work by giving them in ``mode``, or shrunk to ``side`` or more.
    """

    size: tuple[int, int]
    colour: bool
    kind: str | None
    profile: bytes | None
    footprint: Footprint
    decode: Callable[[str, int], tuple[Image.Image | Samples, int]]


def upright(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """The sides of an image once its EXIF ``orientation`` is applied."""
    return (size[1], size[0]) if orientation > 4 else size


def as_orientation(tag: object) -> int:
    """An EXIF orientation, from 1 to 8. Like a browser, it takes any other value for upright."""
    return int(tag) if isinstance(tag, int) and 1 <= tag <= 8 else 1
