"""Colours, and the convergence curve as SVG, which costs no plotting library's import."""

import colorsys
from collections.abc import Sequence

import numpy as np
from markupsafe import Markup

from dlms_dist.report.html import render

_WIDTH, _HEIGHT = 460, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 76, 444, 14, 178
#: Matplotlib's first ten, which are easier to tell apart than any that a formula gives.
_FIRST_COLOURS = (
    *("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd"),
    *("#8c564b", "#e377c2", "#7f7f7f", "#bcbd22", "#17becf"),
)
_UNPLACED_COLOUR = "#b4b4b4"


def colour(cluster: int) -> str:
    """A cluster's colour, which depends on its number alone. Near numbers differ the most."""
    if cluster < 0:
        return _UNPLACED_COLOUR
    if cluster < len(_FIRST_COLOURS):
        return _FIRST_COLOURS[cluster]
    hue, lightness = (0.6 + cluster * 0.381966) % 1, (0.47, 0.36, 0.58)[cluster % 3]
    red, green, blue = (round(255 * part) for part in colorsys.hls_to_rgb(hue, lightness, 0.62))
    return f"#{red:02x}{green:02x}{blue:02x}"


def curve(objective: Sequence[float] | np.ndarray) -> Markup:
    """The objective at the start and after each iteration."""
    values = np.asarray(objective, dtype=float)
    low, high = values.min(), values.max()
    if high - low <= 1e-9 * abs(high):
        low, high = low - (0.01 * abs(low) or 1), high + (0.01 * abs(high) or 1)
    step = _round_step((high - low) / 4)
    levels = step * np.arange(np.floor(low / step), np.ceil(high / step) + 1)
    digits = int(np.log10(np.abs(levels).max() / step) + 2)
    last = max(1, len(values) - 1)
    numbers = np.arange(0, last + 1, max(1, int(_round_step(last / 8))))

    def across(number: np.ndarray) -> np.ndarray:
        return np.interp(number, (0, last), (_LEFT, _RIGHT)).round(1)

    def up(value: np.ndarray) -> np.ndarray:
        return np.interp(value, levels[[0, -1]], (_BOTTOM, _TOP)).round(1)

    return Markup(
        render(
            "curve.svg",
            size=(_WIDTH, _HEIGHT),
            frame=(_LEFT, _RIGHT, _TOP, _BOTTOM),
            levels=zip(up(levels), (f"{level:.{digits}g}" for level in levels), strict=True),
            numbers=zip(across(numbers), numbers, strict=True),
            points=list(zip(across(np.arange(len(values))), up(values), values, strict=True)),
        )
    )


def _round_step(least: float) -> float:
    """The smallest of 1, 2 and 5 times a power of ten that is at least ``least``."""
    power = 10.0 ** np.floor(np.log10(least))
    return next(float(factor * power) for factor in (1, 2, 5, 10) if factor * power >= least)
