"""The total scatter S = X'X of labelled rows: as a matrix, or only as products with it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from dlms_dist.blocks.plan import require_memory
from dlms_dist.blocks.sources import Data
from dlms_dist.kernels.classes import class_moments
from dlms_dist.solvers.common.centred import Centred, check_magnitude, check_squares, draw_sample

#: Beyond this width S is never formed.
MAX_FORMED = 4096
#: For each entry of a sum, a worker holds several float64 terms and their copies in transit.
_TERM_BYTES = 8 * 8


class Scatter(ABC):
    """S, with the ``mean`` and the sum of the centred rows of each class, from one read.

    ``eps`` is the relative error of S itself, ``noise`` that by which one product with it may
    disagree with another, and ``tolerance`` the error worth reaching with such products.
    """

    noise: float
    tolerance: float

    def __init__(self, data: Data, labels: np.ndarray, shift: np.ndarray, square: bool) -> None:
        counts = np.bincount(labels)
        require_memory(
            _TERM_BYTES * len(counts) * data.width,
            data.runner.task_memory,
            f"each task of summing {len(counts):,} classes of {data.width:,} values",
            "merge classes, shrink the images, or add memory",
        )
        self.eps = float(np.finfo(data.float_type).eps)
        sums, self._gram = data.blocks.sum(
            "reduce-scatter",
            class_moments,
            data.blocks.split(labels, "place-labels"),
            shift=shift,
            n_classes=len(counts),
            square=square,
        )
        self._offset = sums.sum(axis=0) / data.n_rows
        self.mean = shift + self._offset
        self.sums = sums - np.outer(counts, self._offset)

    @abstractmethod
    def times(self, basis: np.ndarray) -> np.ndarray:
        """S basis."""

    @abstractmethod
    def principal(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """A first guess at ``size`` leading principal directions."""

    @abstractmethod
    def inverse(self, ridge: float) -> Callable[[np.ndarray], np.ndarray]:
        """Multiplies by something close to the inverse of S + ridge I, without a read."""


class Formed(Scatter):
    """S as a d x d matrix, summed in the same read as the classes."""

    noise = float(np.finfo(np.float64).eps)

    def __init__(self, data: Data, labels: np.ndarray, rng: np.random.Generator) -> None:
        sample = draw_sample(data, 32, rng)  # a shift within the data's spread loses no digits
        check_magnitude(sample, data.float_type)
        shift = sample.mean(axis=0, dtype=np.float64).astype(data.float_type)
        super().__init__(data, labels, shift, square=True)
        check_squares(np.trace(self._gram), data.float_type)
        self.tolerance = 1e-5 if data.float_type == np.float32 else 1e-9
        self._gram -= np.outer(data.n_rows * self._offset, self._offset)

    def times(self, basis: np.ndarray) -> np.ndarray:
        return self._gram @ basis

    def principal(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return self.times(rng.standard_normal((len(self.mean), size)))

    def inverse(self, ridge: float) -> Callable[[np.ndarray], np.ndarray]:
        return _solver(self._gram.copy(), ridge)


class Streamed(Scatter):
    """Each product with S is one read. The scatter of a sample stands in for S in its inverse."""

    def __init__(self, data: Data, labels: np.ndarray, rng: np.random.Generator) -> None:
        self._X = Centred(data.cached(), rng)
        super().__init__(self._X.data, labels, self._X.shift, square=False)
        self._X.mean = self.mean
        self.noise = self.eps
        self.tolerance = 1e-3 if data.float_type == np.float32 else 1e-7

    def times(self, basis: np.ndarray) -> np.ndarray:
        return self._X.scatter_times(basis)

    def principal(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return self._X.principal_basis(size, rng)

    def inverse(self, ridge: float) -> Callable[[np.ndarray], np.ndarray]:
        rows = np.subtract(self._X.sample, self._X.shift, dtype=self._X.shift.dtype)
        share = len(rows) / self._X.data.n_rows
        gram = (rows @ rows.T).astype(np.float64) / share
        # A sample of m rows says nothing of directions with much less than 1 / m of the scatter.
        ridge += np.trace(gram) * max(10 * self.eps, (1 - share) / (4 * len(rows)))
        solve = _solver(gram, ridge)

        def woodbury(columns: np.ndarray) -> np.ndarray:
            weights = solve(rows @ columns.astype(rows.dtype)) / share
            return (columns - rows.T @ weights.astype(rows.dtype)) / ridge

        return woodbury


def measure_scatter(data: Data, labels: np.ndarray, rng: np.random.Generator) -> Scatter:
    """S in whichever form is cheaper and fits. ``labels`` number the classes from 0."""
    d = data.width
    small = d <= min(MAX_FORMED, max(512, 2 * data.n_rows))
    fits = 2 * _TERM_BYTES * d * d <= data.runner.task_memory  # with room for a tile's product
    return (Formed if small and fits else Streamed)(data, labels, rng)


def _solver(matrix: np.ndarray, ridge: float) -> Callable[[np.ndarray], np.ndarray]:
    matrix.flat[:: len(matrix) + 1] += ridge
    factor = cho_factor(matrix.T, overwrite_a=True, check_finite=False)
    return partial(cho_solve, factor, check_finite=False)
