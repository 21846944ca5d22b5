"""TIFF: which of a file's pages is the picture, and what its samples mean."""

import math
import operator
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image, UnidentifiedImageError
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from dlms_dist.io.images import pillow
from dlms_dist.io.images.decoder import (
    SEVERAL,
    Decoder,
    UnusableImageError,
    as_orientation,
    upright,
)
from dlms_dist.io.images.memory import Footprint
from dlms_dist.io.images.samples import Samples, kind_of

_GREY_OR_RGB = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_SENSOR_DATA = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_READ_BYTES = 1 << 22


def open_tiff(file: BinaryIO, n_bytes: int) -> Decoder:
    """The decoder of a TIFF's one picture."""
    file.seek(0)
    page = _picture(tifffile.TiffFile(file))
    # Decoders make up the rest of a strip that was cut. Plain samples fail by themselves.
    ends = map(operator.add, page.dataoffsets, page.databytecounts, strict=True)
    if not page.is_contiguous and max(ends, default=0) > n_bytes:
        raise UnusableImageError("damaged: the file is cut short")
    if page.photometric in _GREY_OR_RGB and page.bitspersample not in range(8):
        return _describe(page)
    # Pillow knows palettes, inks, fax and YCbCr, but only on a file's main chain of pages.
    if page.is_subifd:
        raise UnusableImageError("a TIFF whose picture is nested in a preview; save it plainly")
    try:
        image = Image.open(file, formats=["TIFF"])
    except UnidentifiedImageError:
        raise UnusableImageError("a TIFF with unusual colours; save it as grey or RGB") from None
    image.seek(page.index)
    return pillow.describe(image, file, n_bytes)


def _picture(tiff: tifffile.TiffFile) -> Any:
    """The one page that is not an overview, a preview or a mask."""
    if (tiff.imagej_metadata or {}).get("images", 1) > 1:
        raise UnusableImageError(SEVERAL)  # ImageJ lists only the first page of a large stack
    pictures = []
    for parent in (page.aspage() for page in tiff.pages):
        family = [parent, *(nested.aspage() for nested in parent.pages or ())]
        for page in family:
            if page.is_dng or page.photometric in _SENSOR_DATA:
                raise UnusableImageError("a camera's RAW file; export it as JPEG or TIFF")
        # What is nested in a picture is its overview, whether or not it is marked as one.
        pictures += [p for p in family if p.shape and not (p.is_reduced or p.is_mask)][:1]
        if len(pictures) > 1:
            raise UnusableImageError(SEVERAL)
    return pictures[0] if pictures else tiff.pages.first


def _describe(page: Any) -> Decoder:
    if page.imagedepth > 1:
        raise UnusableImageError(SEVERAL)
    if page.dtype is None or page.dtype.kind not in "uif":
        raise UnusableImageError("samples that are not plain integers or real numbers")
    first_extra = page.samplesperpixel - len(page.extrasamples)
    alphas = {at: use for at, use in enumerate(page.extrasamples, first_extra) if use in _ALPHAS}
    # Writers of maps and arrays mark three channels as grey with two extras.
    channels = 3 if page.photometric == PHOTOMETRIC.RGB else page.samplesperpixel - len(alphas)
    if channels not in (1, 3):
        raise UnusableImageError(f"{channels} channels; save one or three of them")
    orientation = as_orientation(page.tags.valueof("Orientation"))
    # Unless it can be read in place, a strip or tile is held as read, unpacked and unfiltered.
    segment = 0 if page.is_contiguous else math.prod(page.chunks) * page.dtype.itemsize
    return Decoder(
        size=upright((page.imagewidth, page.imagelength), orientation),
        colour=channels == 3,
        kind=kind_of(page.dtype),
        profile=page.iccprofile,
        footprint=Footprint(page.nbytes + 3 * segment + 2 * min(page.nbytes, _READ_BYTES)),
        decode=partial(_decode, page, channels, alphas, orientation),
    )


def _decode(
    page: Any, channels: int, alphas: dict[int, int], orientation: int, *_: object
) -> tuple[Samples, int]:
    stored = page.asarray(squeeze=False, maxworkers=1, buffersize=_READ_BYTES)[:, 0]
    values = stored[0] if len(stored) == 1 else np.moveaxis(stored[..., 0], 0, 2)
    bits = int(np.max(page.bitspersample)) - (page.dtype.kind == "i")
    alpha = min(alphas, default=None)
    no_data = None
    if kind_of(page.dtype):
        with suppress(TypeError, ValueError):  # the tag is absent, or is no number
            no_data = float(page.tags.valueof("GDAL_NODATA"))
    samples = Samples(
        values[..., :channels],
        full=1 if page.dtype.kind == "f" else 2**bits - 1,
        alpha=None if alpha is None else values[..., alpha],
        premultiplied=alpha is not None and alphas[alpha] == EXTRASAMPLE.ASSOCALPHA,
        white_is_zero=page.photometric == PHOTOMETRIC.MINISWHITE,
        no_data=no_data,
    )
    return samples, orientation
