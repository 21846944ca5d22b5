"""Batch pursuit on the Gram matrix: orthogonal matching pursuit and orthogonal least squares."""

import copy
from typing import NamedTuple

import numpy as np

from dlms_dist.kernels.jit import frozen, kernel
from dlms_dist.kernels.simd import (
    LANES,
    lane_numbers,
    largest,
    load,
    load_like,
    padded,
    smallest,
    splat,
    store,
    where_greater,
)

#: The Gram matrix of this many atoms is 1 GB.
MAX_ATOMS = 16_384

_TILE_BYTES = 1 << 18
_GROUP_BYTES = 1 << 15
#: In multiples of this, a product has no ragged edge whose rows are rounded differently, so a
#: row's code does not depend on its place.
_BLAS_ROWS = 48
#: Up to this width of float32 rows, ``_multiply`` is faster than BLAS.
_NARROW = 100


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
        # Four vectors a step hide the arithmetic's latency, unless that is mostly padding.
        wide = padded(self.n_atoms, 4 * LANES) <= 1.25 * self.n_atoms
        self.lanes = 4 * LANES if wide else LANES
        # Padding atoms are zero, so they are never chosen.
        self.columns = np.zeros((dictionary.shape[1], padded(self.n_atoms, self.lanes)), dtype)
        self.columns[:, : self.n_atoms] = dictionary.T
        self.gram = aligned((self.columns.shape[1],) * 2, dtype)
        np.matmul(self.columns.T.copy(), self.columns, out=self.gram)

    def after(self, matrix: np.ndarray) -> "Coder":
        """A coder of ``rows @ matrix`` that never forms that product. Its errors mean nothing."""
        fused = copy.copy(self)
        fused.columns = (matrix @ self.columns).astype(self.dtype)
        return fused

    def __call__(self, rows: np.ndarray, previous: np.ndarray | None = None) -> Codes:
        """Code ``rows``. A row keeps its ``previous`` atoms, refitted, where they do better."""
        n, width, size = len(rows), len(self.gram), self.dtype.itemsize
        codes = self._blank(n)
        tile = padded(max(1, min(n, max(192, _TILE_BYTES // (width * size)))), _BLAS_ROWS)
        # Rows advance in groups, so that the processor overlaps their chains of dependent steps.
        group = int(np.clip(_GROUP_BYTES // (width * size * (self.n_nonzero + 1)), 1, 8))
        work = aligned((group * (self.n_nonzero + 1) * width,), self.dtype)
        products = aligned((tile, width), self.dtype)
        eps = np.finfo(self.dtype).eps
        fixed = frozen(self.gram), work, (0,) * self.lanes, self.least_squares, self.dtype.type(eps)
        for first in range(0, n, tile):
            span = slice(first, first + tile)
            part = frozen(rows[span], self.dtype)
            new = Codes(*(array[span] for array in codes))
            spare = -len(part) % _BLAS_ROWS
            whole = (
                np.vstack([part, np.zeros((spare, part.shape[1]), part.dtype)]) if spare else part
            )
            if self.dtype == np.float32 and len(self.columns) <= _NARROW:
                _multiply(frozen(whole), frozen(self.columns), products)
            else:
                np.matmul(whole, self.columns, out=products[: len(whole)])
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
def _multiply(rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """``rows @ columns``, six rows at a time. Unlike BLAS in float32, it rounds every row alike."""
    width = columns.shape[1]
    for i in range(0, len(rows), 6):
        for a in range(0, width, LANES):
            p = q = r = s = t = u = splat(out, 0)
            for k in range(rows.shape[1]):
                column = load(columns, k * width + a)
                p = p + splat(out, rows[i, k]) * column
                q = q + splat(out, rows[i + 1, k]) * column
                r = r + splat(out, rows[i + 2, k]) * column
                s = s + splat(out, rows[i + 3, k]) * column
                t = t + splat(out, rows[i + 4, k]) * column
                u = u + splat(out, rows[i + 5, k]) * column
            for row, sums in enumerate((p, q, r, s, t, u)):
                store(out, (i + row) * width + a, sums)


@kernel
def _pursue(
    rows: np.ndarray,
    products: np.ndarray,
    gram: np.ndarray,
    work: np.ndarray,
    lanes: tuple[int, ...],
    least_squares: bool,
    eps: float,
    forced: bool,
    atoms: np.ndarray,
    values: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Choose atoms one at a time, or with ``forced`` take those in ``atoms``, and fit them.

    The chosen atoms are orthonormalised implicitly. For each row of a group and each vector of
    atoms, ``work`` has T + 1 vectors side by side: the atoms' products with the residual, the
    squared norms of their parts outside the chosen span, and their products with each orthonormal
    direction so far. Indices are unsigned, which spares a test for negative ones.
    """
    n, depth = atoms.shape
    width, step = len(gram), len(lanes)
    stretch = (depth + 1) * step
    group = len(work) // ((depth + 1) * width)
    real, u = gram.dtype.type, np.uint64
    flat = real(100) * eps  # an atom with less than this outside the span is inside it
    factor = np.empty((group, depth, depth), gram.dtype)  # Cholesky; reciprocals on the diagonal
    floor = np.empty(group, gram.dtype)
    chosen = np.empty(group, np.int64)
    count = np.empty(group, np.int64)
    numbers = lane_numbers(gram, lanes)
    zero, one, flats = splat(numbers, 0), splat(numbers, 1), splat(numbers, flat)
    stride, beyond = splat(numbers, step), splat(numbers, width - 1)

    for first in range(0, n, group):
        size = min(group, n - first)
        for g in range(size):
            i, place = u(first + g), g * (depth + 1) * width
            energy = real(0)
            for column in range(rows.shape[1]):
                energy += rows[i, column] * rows[i, column]
            errors[i] = energy
            floor[g] = energy * (real(16) * eps) ** 2
            count[g] = 0
            top, at, index = zero, zero, numbers
            for a in range(0, width, step):
                product = load_like(products, (first + g) * width + a, numbers)
                store(work, place, product)
                store(work, place + step, one)
                score = product * product
                at = where_greater(score, top, index, at)
                top = where_greater(score, top, score, top)
                index, place = index + stride, place + stretch
            best = splat(numbers, largest(top))
            chosen[g] = int(smallest(where_greater(best, top, beyond, at)))

        for t in range(depth):
            for g in range(size):
                i, place = u(first + g), g * (depth + 1) * width
                j = np.int64(atoms[i, t]) if forced else chosen[g]
                if count[g] < t or j < 0:
                    continue
                own = u(place + (j & -step) * (depth + 1) + (j & (step - 1)))
                outside = real(1)
                for s in range(t):
                    along = work[own + u((2 + s) * step)]
                    factor[g, t, s] = along
                    outside -= along * along
                if not outside > flat:
                    continue
                scale = real(1) / np.sqrt(outside)
                gain = work[own] * scale
                if not (forced or gain * gain > floor[g]):
                    continue
                factor[g, t, t] = scale
                atoms[i, t] = j
                values[i, t] = gain
                errors[i] -= gain * gain
                count[g] = t + 1
                if t == depth - 1:
                    continue

                scales, gains = splat(numbers, scale), splat(numbers, gain)
                top, at, base = zero, zero, place
                for ahead in range(0, width, step):
                    # Back and forth, so that a step starts with what the last left in the cache.
                    a = ahead if t % 2 else width - step - ahead
                    place, index = base + a * (depth + 1), numbers + splat(numbers, a)
                    direction = load_like(gram, j * width + a, numbers)
                    for s in range(t):
                        earlier = load_like(work, place + (2 + s) * step, numbers)
                        direction = direction - splat(numbers, factor[g, t, s]) * earlier
                    direction = direction * scales
                    store(work, place + (2 + t) * step, direction)
                    product = load_like(work, place, numbers) - gains * direction
                    store(work, place, product)
                    score = product * product
                    if least_squares:
                        left = load_like(work, place + step, numbers) - direction * direction
                        store(work, place + step, left)
                        score = where_greater(left, flats, score / left, zero)
                    at = where_greater(score, top, index, at)
                    top = where_greater(score, top, score, top)
                best = splat(numbers, largest(top))
                chosen[g] = int(smallest(where_greater(best, top, beyond, at)))

        for g in range(size):
            i = u(first + g)
            for back in range(count[g]):
                last = u(count[g] - 1 - back)
                value = values[i, last] * factor[g, last, last]
                values[i, last] = value
                for before in range(last):
                    values[i, before] -= factor[g, last, before] * value
            for unused in range(u(count[g]), u(depth)):
                atoms[i, unused] = -1
                values[i, unused] = 0
            errors[i] = max(errors[i], real(0))
