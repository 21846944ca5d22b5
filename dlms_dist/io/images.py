"""One image file as people see it: upright, opaque, and 8 bits a channel."""

import errno
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

#: Above any camera's single shot, and below the size at which Pillow itself refuses.
MAX_PIXELS = 160_000_000

# Only these decoders see users' files: some of Pillow's others start external programs.
_FORMATS = ("JPEG", "PNG", "PPM", "BMP", "TIFF", "WEBP", "GIF")
_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_GREY_MODES = ("1", "L", "LA", "La", *_DEEP_MODES)
#: The storage's fault and not the file's: skipping would leave a good image out for ever.
_OUTAGES = (errno.ENOENT, errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENOTCONN, errno.ETIMEDOUT)
_DIGEST_BYTES = 1 << 16


class UnusableImageError(ValueError):
    """A file cannot serve as one image. The message is the reason."""


class Header(NamedTuple):
    """What is known of an image before it is decoded. The sides are those of the upright image."""

    digest: int
    height: int
    width: int
    colour: bool


def read_header(path: str) -> Header:
    """Size, colour and a 63-bit digest of the content, without decoding."""
    with _opened(path) as image:
        width, height = image.size
        # A PNG would be decoded in search of its EXIF, and a TIFF's size is upright already.
        turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        sides = (width, height) if turned else (height, width)
        return Header(_digest(path), *sides, _is_colour(image))


def read_pixels(path: str, shape: tuple[int, ...]) -> np.ndarray:
    """The whole image, stretched to uint8 of shape (h, w) or (h, w, 3)."""
    with _opened(path) as image:
        plain = _plain(image, "L" if len(shape) == 2 else "RGB", max(shape[:2]))
        size = (shape[1], shape[0])
        return np.asarray(plain.resize(size, Image.Resampling.LANCZOS, reducing_gap=3))


def read_picture(path: str, side: int) -> Image.Image:
    """The image in its own proportions, shrunk if need be to fit a square of this ``side``."""
    with _opened(path) as image:
        picture = _plain(image, "RGB" if _is_colour(image) else "L", side).copy()
    picture.thumbnail((side, side))
    picture.info.clear()  # a camera's notes, such as where it was, stay out of the pages
    return picture


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    too_large = f"more than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnusableImageError(too_large)
            # A camera's JPEG opens as MPO when it carries a preview or a depth map.
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise UnusableImageError("several frames or pages; save each as a file")
            yield image
    except UnusableImageError, MemoryError:
        raise
    except Image.DecompressionBombError:
        raise UnusableImageError(too_large) from None
    except UnidentifiedImageError:
        kinds = "not a JPEG, PNG, PGM, BMP, TIFF, WebP or GIF image"
        raise UnusableImageError(kinds if os.path.getsize(path) else "empty file") from None
    except Exception as error:  # each decoder has its own way to fail
        if isinstance(error, OSError) and error.errno in _OUTAGES:
            raise OSError(f"cannot read {path}: {error.strerror}") from None
        raise UnusableImageError(getattr(error, "strerror", None) or f"damaged: {error}") from None


def _digest(path: str) -> int:
    """Of a large file, only the size, start, middle and end count, so that it is read just once."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        digest = hashlib.blake2b(size.to_bytes(8), digest_size=8)
        if size <= 3 * _DIGEST_BYTES:
            digest.update(file.read())
        else:
            for start in (0, size // 2, size - _DIGEST_BYTES):
                file.seek(start)
                digest.update(file.read(_DIGEST_BYTES))
    return int.from_bytes(digest.digest()) >> 1


def _is_colour(image: Image.Image) -> bool:
    if image.mode in ("P", "PA") and image.palette:
        table = np.frombuffer(bytes(image.palette.getdata()[1]), np.uint8)
        if (image.palette.rawmode or image.palette.mode) == "RGB":
            return bool(np.ptp(table.reshape(-1, 3), axis=1).any())
    return image.mode not in _GREY_MODES


def _plain(image: Image.Image, mode: str, side: int) -> Image.Image:
    """``image`` decoded to ``mode``, with neither side under ``side`` unless it was already."""
    # A JPEG decodes at up to an eighth of its size for a fraction of the work.
    image.draft(mode, (2 * side, 2 * side))
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in _DEEP_MODES:
        image = Image.fromarray(_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        # Mid-grey, since black or white would swallow a drawing in that colour.
        backdrop = Image.new("RGBA", image.size, (128, 128, 128, 255))
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _eight_bits(values: np.ndarray) -> np.ndarray:
    """Pillow would clip deep images at 255. They seldom fill their range, so each is stretched."""
    levels = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    levels -= min(0, levels.min())
    levels *= 255 / (levels.max() or 1)
    return levels.round(out=levels).astype(np.uint8)
