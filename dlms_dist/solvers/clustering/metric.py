"""The last linear map before clustering: whitening by what varies within clusters."""

import copy
from dataclasses import dataclass

import numpy as np

from dlms_dist.kernels.neighbours import on_sphere
from dlms_dist.solvers.common.subspace import descending, effective_dimensions, normaliser


@dataclass(frozen=True)
class Recipe:
    """One way to turn a projection into a metric.

    Parameters
    ----------
    width : the principal axes that are used.
    power : each is scaled by its variance to the power ``-power / 2``.
    prior : how many must-links it takes for their scatter to count as much as the identity.
    keep : if not 0, only this many times the number of clusters of whitened axes remain.
    rounds : how often the graph's own edges then refine the scatter.
    shrinkage : the identity's share in the scatter, once edges or clusters have refined it.
    neighbours : the most that a row has in the exact graph.
    floor : fainter axes are first raised to this share of the largest variance.
    noisy : whether the axes that are left out look like white noise.
    """

    width: int
    power: float
    prior: float
    keep: float = 0
    rounds: int = 0
    shrinkage: float = 0.3
    neighbours: int = 10
    floor: float = 0
    noisy: bool = False

    def size(self, count: int, n_rows: int) -> int:
        """The axes used. Many clusters need more, and whitening few rows in many parts them all."""
        return max(min(self.width, max(8, n_rows // 3)), min(count, 120))


def principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variances of centred rows along their principal axes, and those axes."""
    variances, axes = descending((rows.T @ rows).astype(np.float64) / len(rows))
    least = 1e-11 if rows.dtype == np.float64 else 1e-6  # any less is rounding
    size = max(1, np.count_nonzero(variances > least * variances[0]))
    return np.maximum(variances[:size], 1e-300), axes[:, :size]


class Metric:
    """Unit rows for a recipe, from ``rows`` with the given principal axes."""

    def __init__(
        self, rows: np.ndarray, axes: tuple[np.ndarray, np.ndarray], recipe: Recipe, count: int
    ) -> None:
        self.recipe = recipe
        variances, directions = (part[..., : recipe.size(count, len(rows))] for part in axes)
        self._count = count
        self._variances = np.maximum(variances / variances[0], recipe.floor) ** (1 - recipe.power)
        self._scaling = directions * np.sqrt(self._variances / variances)
        if not rows.any():
            self._scaling = directions
        self.points = (rows @ self._scaling.astype(rows.dtype)).astype(np.float32, copy=False)

    def following(self, recipe: Recipe) -> Metric:
        """The same points, to be whitened as another recipe says."""
        other = copy.copy(self)
        other.recipe = recipe
        return other

    def pair_term(self, must: np.ndarray, trust: np.ndarray) -> tuple[float, np.ndarray]:
        """The share that the must-links earn, and their scatter, each weighted by its trust."""
        differences = self.points[must[:, 0]] - self.points[must[:, 1]]
        differences *= np.sqrt(trust, dtype=np.float32)[:, None]
        m = float(trust.sum())
        return min(0.97, m / (m + self.recipe.prior)), differences.T @ differences

    def whitened(self, *terms: tuple[float, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Unit rows whitened by a mix of scatters, and the matrix that takes ``rows`` there.

        Each term is a share and a scatter of any scale; the identity has the share that is left.
        """
        size = self.points.shape[1]
        mix = np.eye(size)
        for share, scatter in terms:
            # Between duplicate rows there is only rounding error, which has no shape to learn.
            if (trace := np.trace(scatter)) > 1e-6 * len(self.points) * self._variances.sum():
                mix += share * ((scatter + scatter.T) * (size / 2 / trace) - np.eye(size))
        whitening = normaliser(mix)[0]
        if 0 < (keep := round(self.recipe.keep * self._count)) < size:
            spread = whitening.T * self._variances @ whitening
            whitening = whitening @ descending(spread)[1][:, :keep]
        # Cosines alone would lose the distance from the mean, which matters in few dimensions.
        # ``on_sphere`` adds an axis that keeps it; the scale sets how much that axis weighs.
        spread = whitening.T * self._variances @ whitening
        whitening *= effective_dimensions(spread) / (3 * np.sqrt(np.trace(spread)))
        return on_sphere(self.points @ whitening.astype(np.float32)), self._scaling @ whitening
