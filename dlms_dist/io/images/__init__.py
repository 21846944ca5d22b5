"""One image file as people see it: upright, opaque, in sRGB, and 8 bits a channel."""

from dlms_dist.io.images.decoder import UnusableImageError
from dlms_dist.io.images.reading import (
    Crop,
    Header,
    read_extent,
    read_header,
    read_picture,
    read_pixels,
)

__all__ = [
    "Crop",
    "Header",
    "UnusableImageError",
    "read_extent",
    "read_header",
    "read_picture",
    "read_pixels",
]
