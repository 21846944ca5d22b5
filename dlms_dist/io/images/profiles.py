"""Colour profiles, applied by Little CMS."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image
lazy from PIL import ImageCms

_MODES = {"GRAY": "L", "RGB ": "RGB", "CMYK": "CMYK"}


@lru_cache(maxsize=8)
def to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """The transform from an ICC profile's colours, or None if they are sRGB already.

    A profile that cannot be used is passed over, as a browser does.
    """
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = _MODES[source.profile.xcolor_space]
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except OSError, KeyError, ValueError, ImageCms.PyCMSError:
        return None
    # Many cameras embed their own sRGB, which differs from any other only by rounding.
    cube = 17 * np.indices((16, 16, 16), np.uint8).reshape(3, 64, 64).transpose(1, 2, 0)
    probe = Image.fromarray(cube).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None
