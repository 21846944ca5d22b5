"""The two other coders that scikit-learn offers: least-angle regression and soft thresholding."""

import numpy as np
lazy from scipy.sparse import csr_array

from dlms_dist.kernels.jit import frozen, kernel
from dlms_dist.kernels.pursuit import Codes, Ragged, require_finite


class Threshold:
    """Each row's products with the atoms, moved ``alpha`` toward zero."""

    def __init__(
        self, dictionary: np.ndarray, dtype: np.dtype, alpha: float, positive: bool
    ) -> None:
        self.n_atoms = self.slots = len(dictionary)
        self._atoms, self._range = (
            dictionary.astype(dtype),
            (-np.inf if positive else -alpha, alpha),
        )

    def __call__(self, rows: np.ndarray) -> Ragged:
        """Code ``rows``."""
        codes = rows @ self._atoms.T
        codes -= codes.clip(*self._range)
        errors = np.square(rows - codes @ self._atoms).sum(axis=1)
        require_finite(errors)
        sparse = csr_array(codes)
        return Ragged(sparse.indptr, sparse.indices.astype(np.int16), sparse.data, errors)


class LeastAngle:
    """``n_nonzero`` steps of least-angle regression (Efron and others, 2004)."""

    def __init__(self, dictionary: np.ndarray, dtype: np.dtype, n_nonzero: int) -> None:
        self.n_atoms = self.slots = len(dictionary)
        self._atoms, self._gram = dictionary, dictionary @ dictionary.T
        self._dtype, self._depth = dtype, n_nonzero

    def __call__(self, rows: np.ndarray) -> Codes:
        """Code ``rows``."""
        rows, shape = np.asarray(rows, np.float64), (len(rows), self._depth)
        errors = np.einsum("ij,ij->i", rows, rows).astype(self._dtype)
        require_finite(errors)
        codes = Codes(np.full(shape, -1, np.int16), np.zeros(shape, self._dtype), errors)
        _least_angle(rows @ self._atoms.T, frozen(self._gram), *codes)
        return codes


@kernel
def _least_angle(
    products: np.ndarray,
    gram: np.ndarray,
    atoms: np.ndarray,
    values: np.ndarray,
    errors: np.ndarray,
) -> None:
    """The chosen atoms' products with the residual share one size, ``level``, and fall together.

    ``directions`` are the atoms' products with an orthonormal basis of those chosen. In that basis
    the fit is ``fit``, and it moves along ``heading``, which lowers the products at ``slopes``.
    """
    depth, width, flat = atoms.shape[1], len(gram), 1e-12
    directions, slopes = np.empty((depth, width)), np.empty(width)
    heading, fit = np.empty(depth), np.empty(depth)
    for i in range(len(products)):
        pulls, count = products[i], 0
        j = int(np.argmax(np.abs(pulls)))
        level = abs(pulls[j])
        floor, slopes[:], fit[:] = flat * level, 0, 0
        while count < depth and level > floor:
            direction = directions[count]
            for a in range(width):
                direction[a] = gram[j, a]
            for s in range(count):
                for a in range(width):
                    direction[a] -= directions[s, j] * directions[s, a]
            if not direction[j] > flat * gram[j, j]:
                break
            direction /= np.sqrt(direction[j])
            heading[count] = (np.sign(pulls[j]) - slopes[j]) / direction[j]
            atoms[i, count], stride = j, level
            for a in range(width):
                slopes[a] += heading[count] * direction[a]
                for sign in (1, -1):  # the stride at which atom a catches up; those chosen never do
                    gap, rate = level - sign * pulls[a], 1 - sign * slopes[a]
                    if rate > np.sqrt(flat) and gap < stride * rate:
                        stride, j = max(0.0, gap / rate), a
            count += 1
            for s in range(count):
                fit[s] += stride * heading[s]
            for a in range(width):
                pulls[a] -= stride * slopes[a]
            level -= stride
        for s in range(count):  # the residual's part in the span is ``level * heading``
            errors[i] -= fit[s] * (fit[s] + 2 * level * heading[s])
        errors[i] = max(errors[i], 0)
        for s in range(count - 1, -1, -1):
            values[i, s] = value = fit[s] / directions[s, atoms[i, s]]
            for before in range(s):
                fit[before] -= directions[before, atoms[i, s]] * value
