"""Small patches of images, and their sparse codes pooled over a grid."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from dlms_dist.kernels.dense import unit_rows
from dlms_dist.kernels.jit import frozen, kernel
from dlms_dist.kernels.pursuit import Coder

SIDE = 5
CELLS = 4
#: Images are shrunk to about this many pixels, which sets how much of one a patch sees.
PIXELS = 1024

#: An image is flat if it varies by less than the first share of what mean colours do between
#: images, and textured from the second on.
_FLAT_CONTRASTS = 0.15, 0.3
_BATCH_PATCHES = 1 << 13


def small_shape(height: int, width: int) -> tuple[int, int]:
    """The size that images are shrunk to."""
    scale = min(1.0, math.sqrt(PIXELS / (height * width)))
    return max(1, round(height * scale)), max(1, round(width * scale))


@lru_cache(8)
def _lanczos(old: int, new: int) -> np.ndarray:
    """The (new, old) matrix that resamples one axis."""
    distance = (np.arange(old) + 0.5) * new / old - (np.arange(new)[:, None] + 0.5)
    weights = np.sinc(distance) * np.sinc(distance / 3) * (np.abs(distance) < 3)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def shrink(rows: np.ndarray, *, shape: tuple[int, ...]) -> np.ndarray:
    """Flat images of shape (h, w[, c]) as float32 planes (n, c, h', w'), each at unit range."""
    height, width = shape[:2]
    # Patches ignore an image's offset and scale, so remove both before float32 loses digits.
    real = np.result_type(rows.dtype, np.float32)
    low, high = (end(rows, axis=1, keepdims=True).astype(real) for end in (np.min, np.max))
    wide = rows.astype(real)
    wide -= low
    wide /= np.where(high > low, high - low, 1)
    images = wide.astype(np.float32, copy=False).reshape(len(rows), height, -1)
    small = small_shape(height, width)
    if small[0] < height:
        images = _lanczos(height, small[0]) @ images
    planes = images.reshape(len(rows), small[0], width, -1).transpose(0, 3, 1, 2)
    if small[1] < width:
        flat = planes.reshape(-1, width) @ _lanczos(width, small[1]).T
        planes = flat.reshape(len(rows), -1, *small)
    return planes


def extract(planes: np.ndarray) -> np.ndarray:
    """The patch around every pixel, centred and with its contrast evened: (n h w, c SIDE^2)."""
    n, channels, height, width = planes.shape
    patches = np.empty((n * height * width, channels * SIDE * SIDE), np.float32)
    _extract(frozen(planes), patches)
    return patches


@kernel
def _extract(planes: np.ndarray, patches: np.ndarray) -> None:
    n, channels, height, width = planes.shape
    half, size, wide = SIDE // 2, patches.shape[1], width + SIDE - 1
    edged = np.empty((channels, (height + SIDE) * wide), np.float32)
    means, scales = np.empty(height * wide, np.float32), np.empty(height * wide, np.float32)
    for image in range(n):
        for c in range(channels):
            for y in range(height + SIDE):
                row = planes[image, c, min(max(y - half, 0), height - 1)]
                for x in range(wide):
                    edged[c, y * wide + x] = row[min(max(x - half, 0), width - 1)]
        # Sums over whole shifted planes vectorise; sums within one patch would not.
        means[:] = 0
        scales[:] = 0
        for squares in range(2):
            for c in range(channels):
                for offset in range(SIDE * SIDE):
                    shifted = edged[c, offset // SIDE * wide + offset % SIDE :]
                    if squares:
                        for at in range(len(means)):
                            scales[at] += (shifted[at] - means[at]) * (shifted[at] - means[at])
                    else:
                        for at in range(len(means)):
                            means[at] += shifted[at] * np.float32(1 / size)
        energy = np.float32(0)
        for y in range(height):
            for x in range(width):
                energy += scales[y * wide + x]
        # Without this floor, faint noise would count as much as an edge.
        floor = np.float32(0.1 * energy / (height * width))
        for at in range(len(scales)):
            textured = scales[at] > np.float32(1e-10)
            scales[at] = np.float32(1) / np.sqrt(scales[at] + floor) if textured else np.float32(0)
        for y in range(height):
            for x in range(width):
                corner, patch = np.uint64(y * wide + x), np.uint64((image * height + y) * width + x)
                mean, scale = means[corner], scales[corner]
                for c in range(channels):
                    for dy in range(SIDE):
                        source = corner + np.uint64(dy * wide)
                        target = np.uint64((c * SIDE + dy) * SIDE)
                        for dx in range(SIDE):
                            value = edged[c, source + np.uint64(dx)]
                            patches[patch, target + np.uint64(dx)] = (value - mean) * scale


@lru_cache(8)
def _shares(length: int) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel of an axis, the cell centre before it, and the share of the one after."""
    place = np.clip((np.arange(length) + 0.5) * CELLS / length - 0.5, 0, CELLS - 1)
    before = np.minimum(place.astype(np.int64), CELLS - 2)
    return before, (place - before).astype(np.float32)


@kernel
def _pool(
    atoms: np.ndarray,
    values: np.ndarray,
    above: np.ndarray,
    down: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add each code, split by sign, to its four nearest cells. ``out`` is (n, cell, cell, 2p)."""
    line = np.empty((out.shape[2], out.shape[3]), np.float32)
    one, patch = np.float32(1), 0
    for image in range(len(out)):
        for y in range(len(above)):
            line[:] = 0
            for x in range(len(left)):
                cell = np.uint64(left[x])
                for t in range(atoms.shape[1]):
                    value = values[patch, t]
                    slot = np.uint64(2 * max(atoms[patch, t], 0) + (value < 0))
                    line[cell, slot] += abs(value) * (one - right[x])
                    line[cell + np.uint64(1), slot] += abs(value) * right[x]
                patch += 1
            for side in range(2):
                share, target = down[y] if side else one - down[y], out[image, above[y] + side]
                for column in range(line.shape[0]):
                    for feature in range(line.shape[1]):
                        target[column, feature] += share * line[column, feature]


def _planes(rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A few pixels of each cell, as (n, c, cell, cell, pixel)."""
    down, across = (np.linspace(0, side - 1, 3 * CELLS).round().astype(int) for side in shape[:2])
    pixels = rows.reshape(len(rows), *shape[:2], -1)[:, down[:, None], across]
    cells = pixels.reshape(len(rows), CELLS, 3, CELLS, 3, -1).transpose(0, 5, 1, 3, 2, 4)
    return cells.reshape(len(rows), -1, CELLS, CELLS, 9).astype(np.result_type(rows, np.float32))


def palette(rows: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, float]:
    """The mean colour of flat images, and how far their own mean colours spread about it."""
    colours = _planes(rows, shape).mean(axis=(2, 3, 4), dtype=np.float64)
    return colours.mean(axis=0), float(np.sqrt(colours.var(axis=0).mean())) or 1.0


def _with_colours(
    codes: np.ndarray, planes: np.ndarray, mean: np.ndarray, spread: float
) -> np.ndarray:
    """Patches ignore brightness and magnify noise, so they cannot tell flat images apart."""
    contrast = np.sqrt(planes.var(axis=(2, 3, 4)).mean(axis=1)) / spread
    texture = np.interp(contrast, _FLAT_CONTRASTS, (0, 1))
    out = np.zeros((len(codes), codes.shape[1] + planes[0, ..., 0].size), np.float32)
    out[:, : codes.shape[1]] = codes
    flat = np.flatnonzero(texture < 1)
    colours = (planes[flat].mean(axis=4) - mean[:, None, None]) / (
        spread * CELLS * len(mean) ** 0.5
    )
    out[flat, : codes.shape[1]] *= texture[flat, None]
    out[flat, codes.shape[1] :] = colours.reshape(-1, planes[0, ..., 0].size) * (
        1 - texture[flat, None]
    )
    return out


def pooled_codes(
    rows: np.ndarray, *, shape: tuple[int, ...], coder: Coder, palette: Any = None
) -> np.ndarray:
    """The features of flat images: square roots of pooled codes, at unit length."""
    height, width = small_shape(*shape[:2])
    grid = (*_shares(height), *_shares(width))
    out = np.zeros((len(rows), CELLS, CELLS, 2 * coder.n_atoms), np.float32)
    step = max(1, _BATCH_PATCHES // (height * width))
    group = step * max(1, (1 << 19) // (step * rows.shape[1]))
    for first in range(0, len(rows), group):
        planes = shrink(rows[first : first + group], shape=shape)
        for at in range(0, len(planes), step):
            found = coder(extract(planes[at : at + step]))
            target = out[first + at : first + min(at + step, len(planes))]
            _pool(found.atoms, found.values, *grid, target)
    codes = unit_rows(np.sqrt(out, out=out).reshape(len(rows), -1))
    return codes if palette is None else _with_colours(codes, _planes(rows, shape), *palette)
