"""What decoding an image takes, and keeping the threads of a process within their memory."""

import threading
from typing import NamedTuple

#: A decoded image is converted and shrunk in bands of this size, so that it is held only once.
BAND_PIXELS = 1 << 19
#: For a pixel of a band, at worst: four float32 channels, twice over, and the 8-bit copies.
_BAND_BYTES = 48


class Footprint(NamedTuple):
    """The bytes that decoding takes. ``shrinking`` falls away as a JPEG is decoded smaller."""

    fixed: int
    shrinking: int = 0

    def need(self, size: tuple[int, int], side: int) -> int:
        """The peak, on the way from an image of ``size`` to one of no more than ``side``."""
        pixels = size[0] * size[1]
        # libjpeg divides each side by 2, 4 or 8, and is asked to leave twice ``side``.
        divisor = 1 << (min(8, min(size) // (2 * side) or 1).bit_length() - 1)
        band = _BAND_BYTES * min(pixels, BAND_PIXELS)
        reduced = 8 * min(pixels, (6 * side) ** 2)
        return self.fixed + self.shrinking // divisor**2 + band + reduced


class Reservation:
    """A context that waits until ``need`` bytes fit in ``room`` beside what other threads hold."""

    _freed = threading.Condition()
    _held = 0

    def __init__(self, need: int, room: float) -> None:
        self._need, self._room = need, room

    def __enter__(self) -> None:
        with self._freed:
            while self._held and self._held + self._need > self._room:
                self._freed.wait()
            Reservation._held += self._need

    def __exit__(self, *_: object) -> None:
        with self._freed:
            Reservation._held -= self._need
            self._freed.notify_all()
