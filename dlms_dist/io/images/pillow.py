"""The formats that Pillow and its HEIF plugin decode."""

import io
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError
lazy import imagecodecs
lazy import pillow_heif

from dlms_dist.io.images.decoder import (
    MAX_PIXELS,
    SEVERAL,
    Decoder,
    UnusableImageError,
    as_orientation,
    upright,
)
from dlms_dist.io.images.memory import Footprint
from dlms_dist.io.images.samples import Samples

# Only these decoders see users' files: some of Pillow's others start external programs.
_FORMATS = ("JPEG", "PNG", "PPM", "BMP", "WEBP", "GIF", "AVIF")
_JPEGS = ("JPEG", "MPO")  # a camera's JPEG opens as MPO when it carries a preview or a depth map
_KINDS = {"I": "integer", "I;16": "integer", "F": "float"}
_GREY_MODES = ("1", "L", "LA", "La", *_KINDS)
#: Bytes a pixel that a decoder holds beside Pillow's image: its planes, and their copies.
_BUFFERS = {"WEBP": 12, "AVIF": 14, "HEIF": 12, "TIFF": 4}
#: Where Pillow finds an orientation.
_NOTES = frozenset(("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"))
_END_OF_JPEG = b"\xff\xd9"
_PNG_SIGNATURE_BYTES = 8


class _Settings:
    """Pillow's limits are global. They are ours only while some thread is inside this context."""

    _OURS = (
        # Pillow decodes an AVIF of no more than half of this.
        (Image, "MAX_IMAGE_PIXELS", 2 * MAX_PIXELS),
        # It bounds a PNG's colour profile too.
        (PngImagePlugin, "MAX_TEXT_CHUNK", PngImagePlugin.MAX_TEXT_MEMORY),
        (ImageFile, "LOAD_TRUNCATED_IMAGES", False),
    )

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._other = [value for *_, value in self._OURS]

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._swap()
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._swap()

    def _swap(self) -> None:
        for place, (module, name, _) in enumerate(self._OURS):
            value, self._other[place] = self._other[place], getattr(module, name)
            setattr(module, name, value)


settings = _Settings()


def open_image(file: BinaryIO, n_bytes: int) -> Decoder:
    """The decoder of a file in any format but TIFF."""
    try:
        image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        file.seek(0)
        if not pillow_heif.is_supported(file.read(32)):
            raise
        file.seek(0)
        image = pillow_heif.HeifImageFile(file)
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise UnusableImageError(SEVERAL)
    return describe(image, file, n_bytes)


def describe(image: Any, file: BinaryIO, n_bytes: int) -> Decoder:
    """The decoder of an ``image`` that Pillow has opened from ``file``."""
    pixels, info = image.width * image.height, image.info
    colour, kind = _is_colour(image), _KINDS.get(image.mode)
    held = pixels * (1 if image.mode in ("1", "L", "P") else 4)
    decode: Callable[..., tuple[Image.Image | Samples, int]] = _decode
    if image.format in _JPEGS:
        decode = _decode_jpeg
        # A progressive JPEG's coefficients are all held, whatever size it is decoded at.
        coefficients = 2 * pixels * _samples_a_pixel(image) if info.get("progressive") else 0
        footprint = Footprint(2 * n_bytes + int(coefficients), held)
    elif image.format == "PNG" and ";16" in (layout := image.tile[0].args):
        decode, kind, colour = _decode_deep_png, "integer", layout.startswith("RGB")
        channels = (3 if colour else 1) + image.has_transparency_data
        footprint = Footprint(n_bytes + 2 * channels * pixels)
    elif image.format in _BUFFERS:
        footprint = Footprint(2 * n_bytes + held + _BUFFERS[image.format] * pixels)
    else:
        footprint = Footprint(3 * held if kind else held)  # two copies on the way to an array
    size = upright(image.size, _orientation(image))
    profile = info.get("icc_profile")
    return Decoder(size, colour, kind, profile, footprint, partial(decode, image, file))


def _samples_a_pixel(jpeg: Any) -> float:
    rates = [across * down for _, across, down, _ in jpeg.layer]
    return sum(rates) / max(rates)


def _is_colour(image: Image.Image) -> bool:
    if image.mode in ("P", "PA") and image.palette:
        table = np.frombuffer(bytes(image.palette.getdata()[1]), np.uint8)
        if (image.palette.rawmode or image.palette.mode) == "RGB":
            return bool(np.ptp(table.reshape(-1, 3), axis=1).any())
    return image.mode not in _GREY_MODES


def _orientation(image: Image.Image) -> int:
    # Pillow turns a TIFF itself. Looking in vain would be much of the work for a small PNG.
    if image.format != "TIFF" and not _NOTES.isdisjoint(image.info):
        with suppress(Exception):  # damaged notes leave the picture whole
            # Not a PNG's own method, which would decode it in search of more.
            return as_orientation(Image.Image.getexif(image).get(ExifTags.Base.Orientation))
    return 1


def _decode(image: Any, _: BinaryIO, mode: str, side: int) -> tuple[Image.Image | Samples, int]:
    # A JPEG decodes at up to an eighth of its size for a fraction of the work.
    image.draft(mode, (2 * side, 2 * side))
    image.load()
    if image.mode in _KINDS:
        full = 1 if image.mode == "F" else 65535
        return Samples(np.asarray(image)[..., None], full), _orientation(image)
    return image, _orientation(image)


def _decode_deep_png(image: Any, file: BinaryIO, *_: object) -> tuple[Samples, int]:
    """Pillow would keep only the high byte of colour, which is little of a 12-bit camera's."""
    file.seek(0)
    values = np.atleast_3d(imagecodecs.png_decode(file.read()))
    has_alpha = values.shape[2] in (2, 4)
    colours, alpha = (values[..., :-1], values[..., -1]) if has_alpha else (values, None)
    with suppress(Exception):  # damaged notes leave the picture whole
        _read_notes(image, file)
    return Samples(colours, 65535, alpha), _orientation(image)


def _read_notes(png: Any, file: BinaryIO) -> None:
    """Add the notes that follow the pixels, which Pillow reaches only by decoding those."""
    file.seek(_PNG_SIGNATURE_BYTES)
    stream = PngImagePlugin.PngStream(file)
    while (chunk := stream.read())[0] != b"IEND":
        name, start, length = chunk
        if name in (b"eXIf", b"tEXt", b"zTXt", b"iTXt"):
            stream.call(*chunk)
            png.info |= stream.im_info
        file.seek(start + length + 4)  # past its checksum


def _decode_jpeg(
    image: Any, file: BinaryIO, mode: str, side: int
) -> tuple[Image.Image | Samples, int]:
    """A JPEG, which may lack its end marker but none of its picture."""
    try:
        return _decode(image, file, mode, side)
    except OSError as error:
        if error.errno:
            raise
        file.seek(0)
        content = file.read().removesuffix(_END_OF_JPEG[:1])

        def reopened(filler: bytes) -> Image.Image:
            return Image.open(io.BytesIO(content + filler + _END_OF_JPEG), formats=["JPEG"])

        # What follows a whole picture is never read, while a cut one goes on into it. The filler
        # has each restart marker, for a file that was cut just before one.
        filler = b"".join(b"\x5a" * 64 + bytes([0xFF, 0xD0 + number]) for number in range(8))
        if _glimpse(reopened(filler + filler)) != _glimpse(reopened(b"")):
            raise
        return _decode(reopened(b""), file, mode, side)


def _glimpse(jpeg: Image.Image) -> bytes:
    jpeg.draft(None, (512, 512))
    return jpeg.tobytes()
