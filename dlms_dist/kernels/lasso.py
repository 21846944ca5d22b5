"""The lasso and the elastic net, solved exactly by an active set.

The method is Goldfarb and Idnani's, applied to the lasso's dual. The atom that most violates the
optimality conditions enters. Its value grows, and the active atoms move so as to stay optimal,
until it is optimal too; one whose value reaches zero on the way leaves. Each entry lowers the
objective, and an atom that depends on the active ones simply replaces one of them.
"""

from functools import cached_property

import numpy as np

from dlms_dist.kernels.jit import frozen, kernel
from dlms_dist.kernels.panels import BATCH, multiply_panels
from dlms_dist.kernels.pursuit import Atoms, Ragged, require_finite
from dlms_dist.kernels.simd import (
    LANES,
    LINE_BYTES,
    aligned,
    at_largest,
    at_least,
    load,
    load_like,
    narrowed,
    prefetch,
    splat,
    store,
    total,
    where_greater,
    zeros,
)

#: Room for this many active atoms at first. It doubles when a row needs more.
_ROOM = 64
#: Rounding can make atoms take turns for ever, each time gaining nothing. After every so many
#: entries for each active atom, or a few repairs, a row's tolerance doubles.
_PATIENCE = 8
#: A row is solved again in float64 where float32's rounding could be this share of its objective.
#: That takes nearly dependent atoms and a tiny penalty. The loss itself is far below this bound.
_DOUBT = 1e-3


class Lasso(Atoms):
    """Minimises ``||x - yD||^2 / 2 + alpha ||y||_1 + l2 ||y||^2 / 2`` for each row x."""

    #: What is set aside for each row's code at first.
    slots = LANES

    def __init__(
        self, dictionary: np.ndarray, dtype: np.dtype, alpha: float, l2: float, positive: bool
    ) -> None:
        # The kernel works with unit atoms, each with its own threshold. The l2 term is one more
        # coordinate of each atom.
        lengths = np.sqrt(np.einsum("ij,ij->i", dictionary, dictionary) + l2)
        lengths[lengths == 0] = 1
        super().__init__(dictionary / lengths[:, None], dtype)
        np.fill_diagonal(self.gram, 1)
        self.l2, self.positive, self._scales = l2, positive, 1 / lengths
        self._problem = dictionary, np.dtype(np.float64), alpha, l2, positive
        self._thresholds = np.zeros(len(self.gram), dtype)
        self._thresholds[: self.n_atoms] = np.minimum(alpha / lengths, np.finfo(dtype).max)

    def __call__(self, rows: np.ndarray) -> Ragged:
        """Code ``rows``."""
        starts, atoms, values, errors = self._attempt(rows)
        if len(doubtful := np.flatnonzero(errors < 0)):
            again = self._exact._attempt(rows[doubtful])
            used, counts = again.starts[-1], np.zeros_like(starts)
            counts[doubtful + 1] = np.diff(again.starts)
            places = np.repeat(starts[doubtful], counts[doubtful + 1])
            atoms = np.insert(atoms[: starts[-1]], places, again.atoms[:used])
            values = np.insert(values[: starts[-1]], places, again.values[:used])
            starts += counts.cumsum()
            errors[doubtful] = again.errors
        require_finite(errors)
        return Ragged(starts, atoms, values, errors)

    @cached_property
    def _exact(self) -> Lasso:
        return Lasso(*self._problem)

    def _attempt(self, rows: np.ndarray) -> Ragged:
        """Codes, but none and an error of -1 for a row that needs more digits."""
        rows, n = frozen(rows, self.dtype), len(rows)
        starts, errors = np.zeros(n + 1, np.int64), np.empty(n, self.dtype)
        atoms, values = np.empty(0, np.int16), np.empty(0, self.dtype)
        fixed = frozen(self.gram), frozen(self._thresholds), frozen(self._scales)
        done, room = 0, _ROOM
        while done < n:
            used = starts[done]
            if len(atoms) < used + room:
                extra = room + int((n - done) * (1.25 * used / done if done else self.slots))
                atoms, values = (_longer(part[:used], extra) for part in (atoms, values))
            # Rows of an odd number of cache lines do not compete for places in the cache.
            inverse = aligned((room, room + LANES // 2), np.float64)
            results = starts, atoms, values, errors
            done = _solve(
                rows, done, *self._layout(), *fixed, self.l2, self.positive, inverse, *results
            )
            room *= 2 if len(atoms) >= starts[done] + room else 1
        return Ragged(starts, atoms, values, errors)


def _longer(array: np.ndarray, extra: int) -> np.ndarray:
    out = np.empty(len(array) + extra, array.dtype)
    out[: len(array)] = array
    return out


@kernel
def _solve(
    rows: np.ndarray,
    first: int,
    panels: np.ndarray,
    products: np.ndarray,
    panel_lanes: tuple[int, ...],
    lanes: tuple[int, ...],
    gram: np.ndarray,
    thresholds: np.ndarray,
    scales: np.ndarray,
    l2: float,
    positive: bool,
    inverse: np.ndarray,
    starts: np.ndarray,
    atoms: np.ndarray,
    values: np.ndarray,
    errors: np.ndarray,
) -> int:
    """Code the rows from ``first`` on. Return the one that there is no room for, or their number.

    ``inverse`` is that of the active atoms' Gram matrix. It and the other arrays with an entry for
    each active atom hold zeros beyond those, so that whole vectors can be used.
    """
    room, pitch = inverse.shape
    width, step, u = len(gram), len(lanes), np.uint64
    eps = np.finfo(gram.dtype).eps
    flat = max(4 * eps, 1e-13)  # less of an atom than this outside the others' span is rounding
    active = np.zeros(room, np.int64)
    y, signs, overlap, mix = np.zeros((4, room))
    weights, pulls = np.zeros(room, gram.dtype), np.empty(width, gram.dtype)
    spike = np.zeros(2 * room + 1)  # from ``room - s`` on, it is the unit vector of place s
    spike[room] = 1
    zero, nought = zeros(gram, lanes), splat(y, 0)
    mirror = splat(zero, 0 if positive else -1)
    inverse[:] = 0

    for i in range(first, len(rows)):
        if len(atoms) < starts[i] + room:
            return i
        within = (i - first) % BATCH
        if within == 0:
            multiply_panels(rows[i : i + BATCH], panels, panel_lanes, products)
        energy = 0.0
        for column in range(rows.shape[1]):
            energy += np.float64(rows[u(i), column]) ** 2
        length, mass, slack = np.sqrt(energy), 0.0, 2 * eps
        size = tries = 0
        while True:
            # Products with the residual are made afresh, so that no error builds up in them.
            top, at = zero, zero
            for a in range(0, width, step):
                pull = load_like(products, within * width + a, zero)
                for s in range(size):
                    line = load_like(gram, active[s] * width + a, zero)
                    pull = pull - splat(zero, weights[s]) * line
                store(pulls, a, pull)
                pull = where_greater(pull, zero, pull, mirror * pull)
                score = pull - load_like(thresholds, a, zero)
                at = where_greater(score, top, splat(zero, a), at)
                top = where_greater(score, top, score, top)
            j = at_largest(top, at)
            sign = 1.0 if positive or pulls[u(j)] > 0 else -1.0
            excess = sign * pulls[u(j)] - thresholds[u(j)]
            tolerance = slack * (length + mass)
            if size == room:
                return i
            is_entry = excess > tolerance
            if is_entry:
                for a in range(0, width, LINE_BYTES // gram.itemsize):
                    prefetch(gram, j * width + a)
                for s in range(size):
                    overlap[s] = gram[u(active[s]), u(j)]
                    is_entry &= active[s] != j
            if not is_entry:
                # If rounding has moved the active atoms off their optimum, the step below, of
                # length one and with nothing entering, is Newton's way back.
                drift, sign, excess = 0.0, 1.0, 1.0
                for s in range(size):
                    overlap[s] = signs[s] * thresholds[u(active[s])] - pulls[u(active[s])]
                    drift = max(drift, abs(overlap[s]))
                if not drift > tolerance:
                    break
            tries += 1 if is_entry else 2 * (size + LANES)
            if tries > _PATIENCE * (size + LANES):
                tries, slack = 0, 2 * slack

            entered = 0.0
            while True:
                # ``mix`` of the active atoms is nearest to atom j, which is ``outside`` of them.
                inside = nought
                for a in range(0, size + 1, LANES):
                    part = nought
                    for s in range(size):
                        part = part + splat(y, overlap[s]) * load(inverse, s * pitch + a)
                    store(mix, a, part)
                    inside = inside + part * load(overlap, a)
                outside = max(1 - total(inside), flat) if is_entry else 1.0
                stride, leaving = excess / outside, -1
                crossed = False
                for a in range(0, size, LANES):
                    moved = load(y, a) - splat(y, sign * stride) * load(mix, a)
                    crossed |= at_least(moved * load(signs, a), nought) != (1 << LANES) - 1
                if crossed:
                    for s in range(size):
                        rate = sign * signs[s] * mix[s]
                        if rate > 0 and signs[s] * y[s] < stride * rate:
                            stride, leaving = max(0.0, signs[s] * y[s] / rate), s
                entered += stride
                if leaving < 0:
                    break
                for a in range(0, size, LANES):
                    store(y, a, load(y, a) - splat(y, sign * stride) * load(mix, a))
                    store(mix, a, load(inverse, leaving * pitch + a))
                excess -= stride * outside
                _add_outer(inverse, size, mix, -1 / inverse[u(leaving), u(leaving)])
                size -= 1  # the last active atom takes the place of the one that leaves
                out, last = u(leaving), u(size)
                for a in range(0, size + 1, LANES):
                    store(inverse, leaving * pitch + a, load(inverse, size * pitch + a))
                    store(inverse, size * pitch + a, nought)
                for s in range(size):
                    inverse[s, out] = inverse[s, last]
                    inverse[s, last] = 0
                active[out], y[out], signs[out] = active[last], y[last], signs[last]
                y[last] = signs[last] = 0
                overlap[out] = overlap[last]

            sizes = nought
            for a in range(0, size + 1, LANES):
                part, place = load(mix, a), load(spike, room - size + a)
                place = place if is_entry else nought
                moved = load(y, a) - splat(y, sign * stride) * part
                moved = moved + splat(y, sign * entered) * place
                turned = load(signs, a) + splat(y, sign) * place
                store(y, a, moved)
                store(weights, a, narrowed(moved, weights))
                store(signs, a, turned)
                store(mix, a, part - place)
                sizes = sizes + moved * turned
            mass = total(sizes)
            if is_entry:
                active[u(size)] = j
                size += 1
                _add_outer(inverse, size, mix, 1 / outside)

        end, penalty = u(starts[i]), 0.0
        for s in range(size):
            atom = u(active[s])
            value = y[s] * scales[atom]
            energy -= y[s] * (np.float64(products[within, atom]) + pulls[atom]) + l2 * value**2
            penalty += abs(y[s]) * thresholds[atom] + l2 * value**2 / 2
            atoms[end], values[end] = atom, value
            end += u(signs[s] * y[s] > 0)
            y[s] = signs[s] = 0
            for a in range(0, size, LANES):
                store(inverse, s * pitch + a, nought)
        starts[i + 1], errors[i] = end, max(energy, 0.0)
        if gram.itemsize < 8 and tolerance * mass > _DOUBT * (energy / 2 + penalty):
            starts[i + 1], errors[i] = starts[i], -1
    return len(rows)


@kernel
def _add_outer(matrix: np.ndarray, size: int, vector: np.ndarray, weight: float) -> None:
    """Add ``weight`` times the outer product of the first ``size`` entries of ``vector``."""
    for a in range(0, size, LANES):
        part = splat(vector, weight) * load(vector, a)
        for s in range(size):
            place = s * matrix.shape[1] + a
            store(matrix, place, load(matrix, place) + splat(vector, vector[s]) * part)
