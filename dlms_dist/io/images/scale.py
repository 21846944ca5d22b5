"""The values that become black and white in a collection of deep images.

Such images seldom fill their range. One scale for all of them keeps dim and bright apart, so no
stray pixel or file may set it.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from dlms_dist.io.images.memory import BAND_PIXELS
from dlms_dist.io.images.samples import Samples

#: The darkest and the brightest value.
Extent = tuple[float, float]
#: Black and white for each kind of sample.
Scale = Mapping[str, Extent]

#: The share of an image's samples, at either end, that counts only where it forms a patch.
_TAIL = 0.005
_PATCH = 3
#: What files hold for "saturated" or "no data", as does any value from ``_HUGE`` up.
_MARKERS = (9999, 32767, 65535, 99999)
_HUGE = 2**31 - 1
#: A scale that nearly reaches one of these ends there, so that a photograph matches its 8-bit copy.
_USUAL_WHITES = (1, 255, 4095, 65535)
#: Integers and floats whose ranges differ by more than this are in different units.
_SAME_UNITS = 32


def measure(samples: Samples) -> Extent | None:
    """The extent of what an image shows, or None if it shows nothing."""
    width, height = samples.size
    rows = _PATCH * max(1, BAND_PIXELS // (_PATCH * width))
    # A step that no number of channels divides draws on all of them.
    step = 6 * (samples.values.size // (6 * BAND_PIXELS)) + 1
    drawn, darkest, brightest = [], math.inf, -math.inf
    for top in range(0, height, rows):
        levels = samples.brightness((0, top, width, top + rows))
        levels[~(np.abs(levels) < _HUGE) | np.isin(levels, _MARKERS)] = np.nan
        # Negative markers are too many to list, and real data can spare their one lowest value.
        if (lowest := np.fmin.reduce(levels, axis=None)) < 0:
            levels[levels == lowest] = np.nan
        some = levels.ravel()[::step]
        drawn.append(some[~np.isnan(some)])
        darkest = np.fmin.reduce(_patches(np.maximum, levels), axis=None, initial=darkest)
        brightest = np.fmax.reduce(_patches(np.minimum, levels), axis=None, initial=brightest)
    if not len(values := np.concatenate(drawn)):
        return None
    low = np.quantile(values, _TAIL, method="higher")
    high = np.quantile(values, 1 - _TAIL, method="lower")
    return float(min(low, high, darkest)), float(max(low, high, brightest))


def _patches(combine: np.ufunc, levels: np.ndarray) -> np.ndarray:
    """Each patch's least or greatest value: a small cell fills a patch, and a hot pixel cannot."""
    height, width = (side - side % _PATCH for side in levels.shape[:2])
    rows = combine.reduce([levels[first:height:_PATCH] for first in range(_PATCH)])
    return combine.reduce([rows[:, first:width:_PATCH] for first in range(_PATCH)])


def settle_scale(known: Scale, extents: Mapping[str, Sequence[Extent]]) -> dict[str, Extent]:
    """``known``, with black and white for the other kinds from the ``extents`` of their images."""
    scale = {kind: _pool(found) for kind, found in extents.items()} | dict(known)
    spans = [white - black for black, white in scale.values()]
    if extents and max(spans) <= _SAME_UNITS * min(spans):
        everything = [extent for found in extents.values() for extent in found]
        scale = dict.fromkeys(scale, next(iter(known.values())) if known else _pool(everything))
    return dict(sorted(scale.items()))


def _pool(extents: Sequence[Extent]) -> Extent:
    lows, highs = np.array(extents or [(0, 0)], float).T
    low, white = -_furthest(-lows), _furthest(highs)
    # Black is zero, which keeps ratios, unless all values ride on an offset, as temperatures do.
    black = low if low < 0 or 0.875 * white < low < white else 0.0
    if not black:
        white = next((usual for usual in _USUAL_WHITES if 0.75 * usual <= white <= usual), white)
    return float(black), float(white if white > black else black + 1)


def _furthest(values: np.ndarray) -> float:
    """The greatest, but for up to one in fifty that are over eight times any of the rest."""
    ranked = np.sort(values)[::-1]
    rest = ranked[math.ceil(len(ranked) / 50) if len(ranked) >= 8 else 0]
    return float(ranked[ranked <= rest + 7 * abs(rest)][0])
