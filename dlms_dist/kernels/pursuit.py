"""Batch pursuit on the Gram matrix: orthogonal matching pursuit and orthogonal least squares."""

import copy
from typing import Any, NamedTuple

import numpy as np

from dlms_dist.kernels.jit import frozen, kernel
from dlms_dist.kernels.panels import BATCH, multiply_panels, pack
from dlms_dist.kernels.simd import (
    LANES,
    LINE_BYTES,
    aligned,
    at_largest,
    load_like,
    padded,
    prefetch,
    splat,
    store,
    where_greater,
    zeros,
)

#: The Gram matrix of this many atoms is 1 GB.
MAX_ATOMS = 16_384

#: What a group of rows may keep in the processor's first cache.
_GROUP_BYTES = 1 << 15
#: A larger Gram matrix does not stay in the second cache.
_NEAR_BYTES = 1 << 20
#: Under an error bound, most rows stop by this many atoms.
_USUAL_DEPTH = 8


class Codes(NamedTuple):
    """Row i is ``values[i] @ dictionary[atoms[i]]``. Unused slots come last and hold -1 and 0."""

    atoms: np.ndarray  # (n, T) int16
    values: np.ndarray  # (n, T)
    errors: np.ndarray  # (n,) squared norm of the residual


class Ragged(NamedTuple):
    """Codes of any length. Row i has the entries from ``starts[i]`` to ``starts[i + 1]``.

    Blocks cannot cut or join these, so they hold them as CSR.
    """

    starts: np.ndarray  # (n + 1,)
    atoms: np.ndarray  # int16, in no order; it may go on beyond the last row
    values: np.ndarray
    errors: np.ndarray  # (n,) squared norm of the residual


class Atoms:
    """A dictionary laid out for the kernels: as panels of columns, and as its Gram matrix."""

    def __init__(self, dictionary: np.ndarray, dtype: np.dtype) -> None:
        self.n_atoms = len(dictionary)
        self.dtype = np.dtype(dtype)
        # Four vectors a step hide the arithmetic's latency, unless that is mostly padding.
        wide = padded(self.n_atoms, 4 * LANES) <= 1.25 * self.n_atoms
        self.lanes = 4 * LANES if wide else 2 * LANES
        # Padding atoms are zero, so they are never chosen.
        columns = np.zeros((dictionary.shape[1], padded(self.n_atoms, self.lanes)), dtype)
        columns[:, : self.n_atoms] = dictionary.T
        self.gram = aligned((columns.shape[1],) * 2, self.dtype)
        np.matmul(columns.T.copy(), columns, out=self.gram)
        self._panels = pack(columns, self.lanes)

    def _layout(self) -> tuple:
        """The kernels' arguments for the atoms. The lengths of tuples are known when compiling."""
        products = aligned((BATCH, len(self.gram)), self.dtype)
        return frozen(self._panels), products, (0,) * self._panels.shape[2], (0,) * self.lanes


def require_finite(errors: np.ndarray) -> None:
    """Refuse rows whose squared residuals overflowed."""
    if not np.isfinite(errors).all():
        raise ValueError(f"X has values too large to square in {errors.dtype}; rescale it")


class Coder(Atoms):
    """Codes rows with at most ``n_nonzero`` of a dictionary's unit-length rows.

    A row takes no more atoms once its squared residual is at most ``max_error``. With ``gaps``,
    NaN marks a missing value.
    """

    def __init__(
        self,
        dictionary: np.ndarray,
        n_nonzero: int,
        dtype: np.dtype,
        method: str = "omp",
        max_error: float | None = None,
        gaps: bool = False,
    ) -> None:
        super().__init__(dictionary, dtype)
        self.slots, self.max_error = n_nonzero, max_error
        self.least_squares = method == "ols"
        self._for_gaps = (frozen(dictionary, dtype), self._panels**2) if gaps else None

    def after(self, matrix: np.ndarray) -> Coder:
        """A coder of ``rows @ matrix`` that never forms that product. Its errors mean nothing."""
        fused = copy.copy(self)
        fused._panels = pack(
            (matrix @ np.hstack(list(self._panels))).astype(self.dtype), self.lanes
        )
        return fused

    def __call__(self, rows: np.ndarray, previous: np.ndarray | None = None) -> Any:
        """``Codes`` of ``rows``, or ``Ragged`` ones under an error bound.

        A row keeps its ``previous`` atoms, refitted, where they do better.
        """
        n, width, depth = len(rows), len(self.gram), self.slots
        size, is_bounded = n if previous is None else 2 * n, self.max_error is not None
        atoms, values = np.empty((size, depth), np.int16), np.empty((size, depth), self.dtype)
        errors, starts = np.empty(size, self.dtype), np.zeros(n * is_bounded + 1, np.int64)
        if previous is not None:
            atoms[n:] = previous
        # Rows advance in groups, so that the processor overlaps their chains of dependent steps.
        usual = min(depth, _USUAL_DEPTH) if is_bounded else depth
        group = min(8, max(1, _GROUP_BYTES // (width * self.dtype.itemsize * (usual + 1))))
        gram, gaps = frozen(self.gram), None
        if self._for_gaps:  # each row has its own Gram matrix, made as it is needed
            group, known = 6, ~np.isnan(rows)
            rows = np.where(known, rows, 0)
            gram, scales = (aligned((size, width), self.dtype) for size in (group, BATCH))
            picked = np.zeros((group, rows.shape[1]), self.dtype)
            gaps = (frozen(known, self.dtype), *map(frozen, self._for_gaps), scales, picked)
        work = aligned((group * (depth + 1) * width,), self.dtype)
        rule = depth, self.least_squares, -np.inf if self.max_error is None else self.max_error
        results = starts, atoms.ravel(), values.ravel(), errors
        _pursue(frozen(rows, self.dtype), *self._layout(), gram, gaps, work, *rule, *results)
        codes = Ragged(*results) if is_bounded else Codes(atoms, values, errors)
        if previous is not None:
            kept = np.arange(n) + n * (errors[n:] < errors[:n])
            codes = Codes(*(part.take(kept, axis=0) for part in codes))
        require_finite(codes.errors)
        return codes


@kernel
def _pursue(
    rows: np.ndarray,
    panels: np.ndarray,
    products: np.ndarray,
    panel_lanes: tuple[int, ...],
    lanes: tuple[int, ...],
    gram: np.ndarray,
    gaps: Any,
    work: np.ndarray,
    depth: int,
    least_squares: bool,
    max_error: float,
    starts: np.ndarray,
    atoms: np.ndarray,
    values: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Choose atoms one at a time, and fit them.

    The flat results have ``depth`` slots for each row, or are ragged if there is a ``max_error``.
    If they have room for the rows twice over, the second half is ``forced`` to take the atoms that
    it holds.

    The chosen atoms are orthonormalised implicitly. For each row of a group and each vector of
    atoms, ``work`` has T + 1 vectors side by side: the atoms' products with the residual, the
    squared norms of their parts outside the chosen span, and their products with each orthonormal
    direction so far. Indices are unsigned, which spares a test for negative ones.
    """
    n, width, step = len(rows), gram.shape[1], len(lanes)
    stretch = (depth + 1) * step
    group = len(work) // ((depth + 1) * width)
    real, u, eps = gram.dtype.type, np.uint64, np.finfo(gram.dtype).eps
    flat = real(100) * eps  # an atom with less than this outside the span is inside it
    factor = np.empty((group, depth, depth), gram.dtype)  # Cholesky; reciprocals on the diagonal
    fit, taken = np.empty((group, depth), gram.dtype), np.empty((group, depth), np.int16)
    floor, enough = np.empty(group, gram.dtype), np.empty(group, gram.dtype)
    chosen, count = np.empty(group, np.int64), np.empty(group, np.int64)
    busy = np.empty(group, np.uint64)  # the rows of the group that may take another atom
    zero = zeros(gram, lanes)
    one, flats = splat(zero, 1), splat(zero, flat)
    is_far = least_squares and gram.nbytes > _NEAR_BYTES

    first, forced = 0, False
    while first < n:
        within = first % BATCH
        size, slot = min(group, n - first, BATCH - within), first + n * forced
        if within == 0 and not forced:
            multiply_panels(rows[first : first + BATCH], panels, panel_lanes, products)
            if gaps is not None:
                _shorten_atoms(gaps, first, panel_lanes, flat, products)
        n_busy = 0
        for g in range(size):
            i, place = u(slot + g), g * (depth + 1) * width
            energy = real(0)
            for column in range(rows.shape[1]):
                energy += rows[u(first + g), column] * rows[u(first + g), column]
            errors[i] = energy
            floor[g] = energy * (real(16) * eps) ** 2
            enough[g] = max_error
            if gaps is not None:
                enough[g] *= gaps[0][first + g].sum() / rows.shape[1]
            count[g] = 0
            if not energy > enough[g]:
                continue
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
            busy[u(n_busy)] = g
            n_busy += 1

        t = 0
        while n_busy:
            if gaps is not None and t < depth - 1:
                _shortened_gram(gaps, first, busy[:n_busy], chosen, panels, panel_lanes, gram)
            n_tried, n_busy = n_busy, 0
            for turn in range(n_tried):
                g = busy[turn]
                i, base = u(slot) + g, np.int64(g) * (depth + 1) * width
                j = np.int64(atoms[i * u(depth) + u(t)]) if forced else chosen[g]
                if j < 0:
                    continue
                own = u(base + (j & -step) * (depth + 1) + (j & (step - 1)))
                outside = real(1)
                for s in range(t):
                    along = work[own + u((2 + s) * step)]
                    factor[g, u(t), s] = along
                    outside -= along * along
                if not outside > flat:
                    continue
                scale = real(1) / np.sqrt(outside)
                gain = work[own] * scale
                if not (forced or gain * gain > floor[g]):
                    continue
                factor[g, u(t), u(t)] = scale
                taken[g, u(t)], fit[g, u(t)], count[g] = j, gain, t + 1
                errors[i] -= gain * gain
                if t == depth - 1 or errors[i] <= enough[g]:
                    continue
                busy[u(n_busy)] = g
                n_busy += 1

                line, low, high = (j if gaps is None else turn) * width, 0, t
                # Back and forth, so that a step starts with what the last left in the cache.
                start, stride = (0, step) if t % 2 else (width - step, -step)
                if is_far and t > 1:
                    # The earlier directions are summed while the atom's line is on its way.
                    for ahead in range(width // step):
                        a = start + ahead * stride
                        for lane in range(0, step, LINE_BYTES // gram.itemsize):
                            prefetch(gram, line + a + lane)
                        place, earlier = base + a * (depth + 1), zero
                        for s in range(t):
                            part = load_like(work, place + (2 + s) * step, zero)
                            earlier = earlier + splat(zero, factor[g, u(t), s]) * part
                        store(work, place + (2 + t) * step, earlier * splat(zero, 1 / scale))
                    low, high = t, t + 1
                scales, gains = splat(zero, scale), splat(zero, gain)
                top, at = zero, zero
                for ahead in range(width // step):
                    a = start + ahead * stride
                    place = base + a * (depth + 1)
                    direction = load_like(gram, line + a, zero)
                    for s in range(low, high):
                        earlier = load_like(work, place + (2 + s) * step, zero)
                        direction = direction - splat(zero, factor[g, u(t), u(s)]) * earlier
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
            t += 1

        for g in range(size):
            i, used = u(slot + g), u(count[g])
            out = u(starts[i]) if max_error >= 0 else i * u(depth)
            for back in range(count[g]):
                last = u(count[g] - 1 - back)
                value = fit[g, last] * factor[g, last, last]
                for before in range(last):
                    fit[g, before] -= factor[g, last, before] * value
                if gaps is not None:
                    value *= gaps[3][within + g, taken[g, last]]
                atoms[out + last], values[out + last] = taken[g, last], value
            if max_error >= 0:
                starts[i + u(1)] = out + used
            else:
                for unused in range(out + used, out + u(depth)):
                    atoms[unused], values[unused] = -1, 0
            errors[i] = max(errors[i], real(0))
        forced = len(errors) > n and not forced
        first += 0 if forced else size


@kernel
def _shorten_atoms(
    gaps: Any, first: int, lanes: tuple[int, ...], flat: float, products: np.ndarray
) -> None:
    """Each row of a batch sees the atoms without its missing places, and made unit again."""
    known, _, squares, scales, _ = gaps
    batch = known[first : first + BATCH]
    multiply_panels(batch, squares, lanes, scales)
    for i in range(len(batch)):
        for j in range(scales.shape[1]):
            scales[i, j] = scales.dtype.type(scales[i, j] > flat) / np.sqrt(max(scales[i, j], flat))
            products[i, j] *= scales[i, j]


@kernel
def _shortened_gram(
    gaps: Any,
    first: int,
    busy: np.ndarray,
    chosen: np.ndarray,
    panels: np.ndarray,
    lanes: tuple[int, ...],
    gram: np.ndarray,
) -> None:
    """For each ``busy`` row of a group, the chosen atom's products with all, as it sees them."""
    known, dictionary, _, scales, picked = gaps
    for turn in range(len(busy)):
        i, j = first + np.int64(busy[turn]), chosen[busy[turn]]
        scale = scales[i % BATCH, j]
        for column in range(picked.shape[1]):
            picked[turn, column] = scale * known[i, column] * dictionary[j, column]
    multiply_panels(picked[: len(busy)], panels, lanes, gram)
    for turn in range(len(busy)):
        i = (first + np.int64(busy[turn])) % BATCH
        for j in range(gram.shape[1]):
            gram[turn, j] *= scales[i, j]
