"""Batch pursuit on the Gram matrix: orthogonal matching pursuit and orthogonal least squares."""

import copy
from typing import NamedTuple

import numpy as np

from dlms_dist.kernels.jit import frozen, kernel
from dlms_dist.kernels.panels import BATCH, multiply_panels, pack
from dlms_dist.kernels.simd import (
    LANES,
    aligned,
    at_largest,
    load_like,
    padded,
    splat,
    store,
    where_greater,
    zeros,
)

#: The Gram matrix of this many atoms is 1 GB.
MAX_ATOMS = 16_384

_GROUP_BYTES = 1 << 15


class Codes(NamedTuple):
    """Row i is ``values[i] @ dictionary[atoms[i]]``. Unused slots come last and hold -1 and 0."""

    atoms: np.ndarray  # (n, T) int16
    values: np.ndarray  # (n, T)
    errors: np.ndarray  # (n,) squared norm of the residual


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
        self.lanes = 4 * LANES if wide else 2 * LANES
        # Padding atoms are zero, so they are never chosen.
        columns = np.zeros((dictionary.shape[1], padded(self.n_atoms, self.lanes)), dtype)
        columns[:, : self.n_atoms] = dictionary.T
        self.gram = aligned((columns.shape[1],) * 2, self.dtype)
        np.matmul(columns.T.copy(), columns, out=self.gram)
        self._panels = pack(columns, self.lanes)

    def after(self, matrix: np.ndarray) -> Coder:
        """A coder of ``rows @ matrix`` that never forms that product. Its errors mean nothing."""
        fused = copy.copy(self)
        fused._panels = pack(
            (matrix @ np.hstack(list(self._panels))).astype(self.dtype), self.lanes
        )
        return fused

    def __call__(self, rows: np.ndarray, previous: np.ndarray | None = None) -> Codes:
        """Code ``rows``. A row keeps its ``previous`` atoms, refitted, where they do better."""
        n, width, depth, size = len(rows), len(self.gram), self.n_nonzero, self.dtype.itemsize
        shape = (n if previous is None else 2 * n, depth)
        codes = Codes(
            np.empty(shape, np.int16), np.empty(shape, self.dtype), np.empty(shape[0], self.dtype)
        )
        if previous is not None:
            codes.atoms[n:] = previous
        # Rows advance in groups, so that the processor overlaps their chains of dependent steps.
        group = min(8, max(1, _GROUP_BYTES // (width * size * (depth + 1))))
        work = aligned((group * (depth + 1) * width,), self.dtype)
        products = aligned((BATCH, width), self.dtype)
        lanes = (0,) * self._panels.shape[2], (0,) * self.lanes
        fixed = frozen(self._panels), frozen(self.gram), products, work, *lanes, self.least_squares
        _pursue(frozen(rows, self.dtype), *fixed, *codes)
        if previous is not None:
            kept = np.arange(n) + n * (codes.errors[n:] < codes.errors[:n])
            codes = Codes(*(part.take(kept, axis=0) for part in codes))
        if not np.isfinite(codes.errors).all():
            raise ValueError(f"X has values too large to square in {self.dtype}; rescale it")
        return codes


@kernel
def _pursue(
    rows: np.ndarray,
    panels: np.ndarray,
    gram: np.ndarray,
    products: np.ndarray,
    work: np.ndarray,
    panel_lanes: tuple[int, ...],
    lanes: tuple[int, ...],
    least_squares: bool,
    atoms: np.ndarray,
    values: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Choose atoms one at a time, and fit them.

    If the results have room for the rows twice over, the second half is ``forced`` to take the
    atoms that it holds.

    The chosen atoms are orthonormalised implicitly. For each row of a group and each vector of
    atoms, ``work`` has T + 1 vectors side by side: the atoms' products with the residual, the
    squared norms of their parts outside the chosen span, and their products with each orthonormal
    direction so far. Indices are unsigned, which spares a test for negative ones.
    """
    n, depth = len(rows), atoms.shape[1]
    width, step = len(gram), len(lanes)
    stretch = (depth + 1) * step
    group = len(work) // ((depth + 1) * width)
    real, u, eps = gram.dtype.type, np.uint64, np.finfo(gram.dtype).eps
    flat = real(100) * eps  # an atom with less than this outside the span is inside it
    factor = np.empty((group, depth, depth), gram.dtype)  # Cholesky; reciprocals on the diagonal
    floor = np.empty(group, gram.dtype)
    chosen = np.empty(group, np.int64)
    count = np.empty(group, np.int64)
    zero = zeros(gram, lanes)
    one, flats = splat(zero, 1), splat(zero, flat)

    first, forced = 0, False
    while first < n:
        within = first % BATCH
        size, slot = min(group, n - first, BATCH - within), first + n * forced
        if within == 0 and not forced:
            multiply_panels(rows[first : first + BATCH], panels, panel_lanes, products)
        for g in range(size):
            i, place = u(slot + g), g * (depth + 1) * width
            energy = real(0)
            for column in range(rows.shape[1]):
                energy += rows[u(first + g), column] * rows[u(first + g), column]
            errors[i] = energy
            floor[g] = energy * (real(16) * eps) ** 2
            count[g] = 0
            top, at = zero, zero
            for a in range(0, width, step):
                product = load_like(products, (within + g) * width + a, zero)
                store(work, place, product)
                store(work, place + step, one)
                score = product * product
                at = where_greater(score, top, splat(zero, a), at)
                top = where_greater(score, top, score, top)
                place += stretch
            chosen[g] = at_largest(top, at)

        for t in range(depth):
            for g in range(size):
                i, place = u(slot + g), g * (depth + 1) * width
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

                scales, gains = splat(zero, scale), splat(zero, gain)
                top, at, base = zero, zero, place
                for ahead in range(0, width, step):
                    # Back and forth, so that a step starts with what the last left in the cache.
                    a = ahead if t % 2 else width - step - ahead
                    place = base + a * (depth + 1)
                    direction = load_like(gram, j * width + a, zero)
                    for s in range(t):
                        earlier = load_like(work, place + (2 + s) * step, zero)
                        direction = direction - splat(zero, factor[g, t, s]) * earlier
                    direction = direction * scales
                    store(work, place + (2 + t) * step, direction)
                    product = load_like(work, place, zero) - gains * direction
                    store(work, place, product)
                    score = product * product
                    if least_squares:
                        left = load_like(work, place + step, zero) - direction * direction
                        store(work, place + step, left)
                        score = where_greater(left, flats, score / left, zero)
                    at = where_greater(score, top, splat(zero, a), at)
                    top = where_greater(score, top, score, top)
                chosen[g] = at_largest(top, at)

        for g in range(size):
            i = u(slot + g)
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
        forced = len(atoms) > n and not forced
        first += 0 if forced else size
