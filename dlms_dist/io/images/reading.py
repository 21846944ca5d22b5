"""Reading an image from a path, or from a binary file that is open and can seek."""

import errno
import hashlib
import io
import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from dlms_dist.io.images import pillow
from dlms_dist.io.images.boxes import cropped
from dlms_dist.io.images.decoder import MAX_PIXELS, TOO_LARGE, Decoder, UnusableImageError
from dlms_dist.io.images.flatten import flatten
from dlms_dist.io.images.memory import Footprint, Reservation
from dlms_dist.io.images.profiles import to_srgb
from dlms_dist.io.images.samples import KINDS, Box, Samples
from dlms_dist.io.images.scale import Extent, Scale, measure, settle_scale
lazy from dlms_dist.io.images.tiff import open_tiff


class Crop(NamedTuple):
    """The part of a ``file`` in a ``box``: left, top, right and bottom of the upright image."""

    file: str | os.PathLike[str] | BinaryIO
    box: Box


type File = str | os.PathLike[str] | BinaryIO | Crop

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_UNKNOWN = "not a JPEG, PNG, HEIC, AVIF, TIFF, WebP, GIF, BMP or PGM image"
#: The storage's fault and not the file's: skipping would leave a good image out for ever.
_OUTAGES = (errno.ENOENT, errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENOTCONN, errno.ETIMEDOUT)
_BUFFER_BYTES = 1 << 16
_DIGEST_BYTES = 1 << 16


class Header(NamedTuple):
    """What is known of an image before it is decoded, as whole numbers.

    The sides are those of the upright image. ``kind`` is a deep image's place in ``KINDS``, or -1.
    The last two are its ``Footprint``.
    """

    digest: int
    height: int
    width: int
    colour: bool
    kind: int = -1
    fixed: int = 0
    shrinking: int = 0

    def need(self, side: int) -> int:
        """The bytes that it takes to read the image with no side longer than ``side``."""
        return Footprint(self.fixed, self.shrinking).need((self.width, self.height), side)


def read_header(source: File) -> Header:
    """The header's facts and a 63-bit digest of the content, without decoding."""
    with _opened(source) as (decoder, file):
        (width, height), kind = decoder.size, KINDS.index(decoder.kind) if decoder.kind else -1
        digest = _digest(file, source.box if isinstance(source, Crop) else None)
        return Header(digest, height, width, decoder.colour, kind, *decoder.footprint)


def read_extent(source: File, room: float = math.inf) -> Extent | None:
    """The darkest and brightest that a deep image shows, for ``settle_scale``."""
    with _opened(source) as (decoder, _), _reserve(decoder, 1, room):
        samples, _ = decoder.decode("RGB", max(decoder.size))
        assert isinstance(samples, Samples)
        return measure(samples)


def read_pixels(
    source: File, shape: tuple[int, ...], scale: Scale | None = None, room: float = math.inf
) -> np.ndarray:
    """The whole image, stretched to uint8 of shape (h, w) or (h, w, 3).

    A deep image whose kind is not in ``scale`` is a collection of its own. The call waits until
    the images that this process is decoding fit in ``room`` bytes.
    """
    with _opened(source) as (decoder, _):
        mode = "L" if len(shape) == 2 else "RGB"
        return np.asarray(_render(decoder, mode, (shape[1], shape[0]), scale, room))


def read_picture(
    source: File, side: int, scale: Scale | None = None, room: float = math.inf
) -> Image.Image:
    """The image in its own proportions, shrunk if need be to fit a square of this ``side``."""
    with _opened(source) as (decoder, _):
        shrink = min(1, side / max(decoder.size))
        width, height = (max(1, round(shrink * length)) for length in decoder.size)
        picture = _render(decoder, "RGB" if decoder.colour else "L", (width, height), scale, room)
    picture = picture.copy()  # a plain image, which holds on to no file
    picture.info.clear()  # a camera's notes, such as where it was, stay out of the pages
    return picture


def _render(
    decoder: Decoder, mode: str, size: tuple[int, int], scale: Scale | None, room: float
) -> Image.Image:
    transform = to_srgb(decoder.profile) if isinstance(decoder.profile, bytes) else None
    with _reserve(decoder, max(size), room):
        # A profile needs the colours, even for a grey result.
        stored, orientation = decoder.decode("RGB" if transform else mode, max(size))
        try:
            levels = _levels(stored, decoder.kind, scale or {})
            return flatten(stored, orientation, levels, transform, mode, size)
        finally:  # the memory is free before another thread is told so
            del stored, decoder.decode


def _levels(stored: Image.Image | Samples, kind: str | None, scale: Scale) -> Extent:
    if not (kind and isinstance(stored, Samples)):
        return 0, 255
    if kind not in scale:
        scale = settle_scale(scale, {kind: [extent] if (extent := measure(stored)) else []})
    return scale[kind]


def _reserve(decoder: Decoder, side: int, room: float) -> Reservation:
    return Reservation(decoder.footprint.need(decoder.size, side), room)


@contextmanager
def _opened(source: File) -> Iterator[tuple[Decoder, BinaryIO]]:
    """The decoder of a file. Whatever is wrong with the file, inside too, is its one error."""
    source, box = source if isinstance(source, Crop) else (source, None)
    try:
        with _binary(source) as file, pillow.settings:
            if not (n_bytes := file.seek(0, os.SEEK_END)):
                raise UnusableImageError("empty file")
            file.seek(0)
            if n_bytes <= _BUFFER_BYTES:  # or a decoder's many seeks would each be a system call
                file = io.BytesIO(file.read(n_bytes))
            opener = open_tiff if file.read(4) in _TIFF_STARTS else pillow.open_image
            decoder = opener(file, n_bytes)
            if not 0 < (pixels := math.prod(decoder.size)) <= MAX_PIXELS:
                raise UnusableImageError(TOO_LARGE if pixels else "no pixels")
            if box:
                decoder = cropped(decoder, box)
            yield decoder, file
    except UnusableImageError, ImportError:
        raise
    except MemoryError:
        raise MemoryError(f"ran out of memory in decoding {source}") from None
    except Image.DecompressionBombError:
        raise UnusableImageError(TOO_LARGE) from None
    except UnidentifiedImageError:
        raise UnusableImageError(_UNKNOWN) from None
    except Exception as error:  # each decoder has its own way to fail
        if isinstance(error, OSError) and error.errno in _OUTAGES:
            raise OSError(f"cannot read {source}: {error.strerror}") from None
        raise UnusableImageError(getattr(error, "strerror", None) or f"damaged: {error}") from None


def _binary(source: str | os.PathLike[str] | BinaryIO) -> AbstractContextManager[BinaryIO]:
    if isinstance(source, str | os.PathLike):
        return open(source, "rb", _BUFFER_BYTES)
    return nullcontext(source)


def _digest(file: BinaryIO, box: Box | None) -> int:
    """Of a large file, only the size, start, middle and end count, so that it is read just once."""
    size = file.seek(0, os.SEEK_END)
    digest = hashlib.blake2b(size.to_bytes(8), digest_size=8)
    if box:
        digest.update(ascii(box).encode())
    whole = size <= 3 * _DIGEST_BYTES
    for start in (0,) if whole else (0, size // 2, size - _DIGEST_BYTES):
        file.seek(start)
        digest.update(file.read(size if whole else _DIGEST_BYTES))
    return int.from_bytes(digest.digest()) >> 1
