"""Batch pursuit on the Gram matrix: orthogonal matching pursuit and orthogonal least squares."""

import copy
from typing import NamedTuple

import numpy as np

from dlms_dist.kernels.jit import frozen, kernel
from dlms_dist.kernels.simd import (
    LANES,
    largest,
    load,
    padded,
    smallest,
    splat,
    store,
    where_greater,
)

#: The Gram matrix of this many atoms is 1 GB.
MAX_ATOMS = 16_384

_TILE_BYTES = 1 << 18
_GROUP_BYTES = 1 << 14


class Codes(NamedTuple):
    """Row i is ``values[i] @ dictionary[atoms[i]]``. Unused slots come last and hold -1 and 0."""

    atoms: np.ndarray  # (n, T) int16
    values: np.ndarray  # (n, T)
    errors: np.ndarray  # (n,) squared norm of the residual


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


class Coder:
    """Codes rows with at most ``n_nonzero`` of a dictionary's unit-length rows."""

    def __init__(
        self, dictionary: np.ndarray, n_nonzero: int, dtype: np.dtype, method: str = "omp"
    ) -> None:
        self.n_atoms = len(dictionary)
        self.n_nonzero = n_nonzero
        self.dtype = np.dtype(dtype)
        self.least_squares = method == "ols"
        # Padding atoms are zero, so they are never chosen.
        self.columns = np.zeros((dictionary.shape[1], padded(self.n_atoms)), dtype)
        self.columns[:, : self.n_atoms] = dictionary.T
        self.gram = aligned((self.columns.shape[1],) * 2, dtype)
        np.matmul(self.columns.T, self.columns, out=self.gram)

    def after(self, matrix: np.ndarray) -> "Coder":
        """A coder of ``rows @ matrix`` that never forms that product. Its errors mean nothing."""
        fused = copy.copy(self)
        fused.columns = (matrix @ self.columns).astype(self.dtype)
        return fused

    def __call__(self, rows: np.ndarray, previous: np.ndarray | None = None) -> Codes:
        """Code ``rows``. A row keeps its ``previous`` atoms, refitted, where they do better."""
        n, width, size = len(rows), len(self.gram), self.dtype.itemsize
        codes = self._blank(n)
        tile = max(1, min(n, max(256, _TILE_BYTES // (width * size))))
        # Rows advance in groups, so that the processor overlaps their chains of dependent steps.
        group = int(np.clip(_GROUP_BYTES // (width * size * (self.n_nonzero + 2)), 1, 8))
        work = aligned((group, self.n_nonzero + 1, width), self.dtype)
        products = aligned((tile, width), self.dtype)
        eps = np.finfo(self.dtype).eps
        fixed = frozen(self.gram), work, self.least_squares, self.dtype.type(eps)
        for first in range(0, n, tile):
            span = slice(first, first + tile)
            part = frozen(rows[span], self.dtype)
            new = Codes(*(array[span] for array in codes))
            np.matmul(part, self.columns, out=products[: len(part)])
            if previous is not None:
                old = self._blank(len(part))
                old.atoms[:] = previous[span]
                _pursue(part, products, *fixed, True, *old)
            _pursue(part, products, *fixed, False, *new)
            if previous is not None:
                better = old.errors < new.errors
                for kept, other in zip(new, old, strict=True):
                    kept[better] = other[better]
        if not np.isfinite(codes.errors).all():
            raise ValueError(f"X has values too large to square in {self.dtype}; rescale it")
        return codes

    def _blank(self, n: int) -> Codes:
        shape = (n, self.n_nonzero)
        return Codes(
            np.empty(shape, np.int16), np.empty(shape, self.dtype), np.empty(n, self.dtype)
        )


@kernel
def _pursue(
    rows: np.ndarray,
    products: np.ndarray,
    gram: np.ndarray,
    work: np.ndarray,
    least_squares: bool,
    eps: float,
    forced: bool,
    atoms: np.ndarray,
    values: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Choose atoms one at a time, or with ``forced`` take those in ``atoms``, and fit them.

    The chosen atoms are orthonormalised implicitly. ``work[g, 2 + s]`` holds every atom's product
    with the s-th orthonormal direction, ``work[g, 0]`` its product with the residual, and
    ``work[g, 1]`` the squared norm of its part outside the chosen span.
    """
    n, depth = atoms.shape
    group, slots, width = work.shape
    real = gram.dtype.type
    flat = real(100) * eps  # an atom with less than this outside the span is inside it
    lanes = np.empty(LANES, gram.dtype)
    for lane in range(LANES):
        lanes[lane] = lane
    factor = np.empty((group, depth, depth), gram.dtype)  # Cholesky; reciprocals on the diagonal
    floor = np.empty(group, gram.dtype)
    chosen = np.empty(group, np.int64)
    count = np.empty(group, np.int64)
    zero, one, flats = splat(gram, 0), splat(gram, 1), splat(gram, flat)
    stride, beyond = splat(gram, LANES), splat(gram, width - 1)

    for first in range(0, n, group):
        size = min(group, n - first)
        for g in range(size):
            i, base = first + g, g * slots * width
            energy = real(0)
            for column in range(rows.shape[1]):
                energy += rows[i, column] * rows[i, column]
            errors[i] = energy
            floor[g] = energy * (real(16) * eps) ** 2
            count[g] = 0
            top, at, index = zero, zero, load(lanes, 0)
            for a in range(0, width, LANES):
                product = load(products, i * width + a)
                store(work, base + a, product)
                store(work, base + width + a, one)
                score = product * product
                at = where_greater(score, top, index, at)
                top = where_greater(score, top, score, top)
                index = index + stride
            chosen[g] = int(smallest(where_greater(splat(gram, largest(top)), top, beyond, at)))

        for t in range(depth):
            for g in range(size):
                i, base = first + g, g * slots * width
                j = np.int64(atoms[i, t]) if forced else chosen[g]
                if count[g] < t or j < 0:
                    continue
                outside = gram[j, j]
                for s in range(t):
                    along = work[g, 2 + s, j]
                    factor[g, t, s] = along
                    outside -= along * along
                if not outside > flat:
                    continue
                scale = real(1) / np.sqrt(outside)
                gain = work[g, 0, j] * scale
                if not (forced or gain * gain > floor[g]):
                    continue
                factor[g, t, t] = scale
                atoms[i, t] = j
                values[i, t] = gain
                errors[i] -= gain * gain
                count[g] = t + 1
                if t == depth - 1:
                    continue

                scales, gains = splat(gram, scale), splat(gram, gain)
                top, at, index = zero, zero, load(lanes, 0)
                for a in range(0, width, LANES):
                    direction = load(gram, j * width + a)
                    for s in range(t):
                        earlier = load(work, base + (2 + s) * width + a)
                        direction = direction - splat(gram, factor[g, t, s]) * earlier
                    direction = direction * scales
                    store(work, base + (2 + t) * width + a, direction)
                    product = load(work, base + a) - gains * direction
                    store(work, base + a, product)
                    score = product * product
                    if least_squares:
                        left = load(work, base + width + a) - direction * direction
                        store(work, base + width + a, left)
                        score = where_greater(left, flats, score / left, zero)
                    at = where_greater(score, top, index, at)
                    top = where_greater(score, top, score, top)
                    index = index + stride
                chosen[g] = int(smallest(where_greater(splat(gram, largest(top)), top, beyond, at)))

        for g in range(size):
            i = first + g
            for t in range(count[g] - 1, -1, -1):
                value = values[i, t] * factor[g, t, t]
                values[i, t] = value
                for s in range(t):
                    values[i, s] -= factor[g, t, s] * value
            for t in range(count[g], depth):
                atoms[i, t] = -1
                values[i, t] = 0
            if errors[i] < 0:
                errors[i] = 0
