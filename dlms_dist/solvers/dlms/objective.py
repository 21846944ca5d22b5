"""The objective J, and its minimiser within a small subspace.

C  = X'X / n      Sw = A'A / 2|A| + rho (tr C / k) I      Sb = (1 - sigma) B'B / 2|B| + sigma C
J  = ( ||XP - YD||^2 / n + gamma tr P'SwP ) / tr P'SbP
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Scatters:
    """C, A'A / 2|A| and B'B / 2|B| within an orthonormal basis, and tr C over all of space."""

    total: np.ndarray
    must: np.ndarray
    cannot: np.ndarray
    variance: float


@dataclass(frozen=True)
class Objective:
    """gamma, rho, sigma and a fixed lambda; without one, lambda = J (Dinkelbach's rule)."""

    pair_weight: float
    ridge: float
    shrinkage: float
    ratio: float | None = None

    def within(self, scatters: Scatters, k: int) -> np.ndarray:
        """gamma Sw."""
        ridge = self.ridge * scatters.variance / k
        return self.pair_weight * (scatters.must + ridge * np.eye(len(scatters.must)))

    def between(self, scatters: Scatters) -> np.ndarray:
        """Sb."""
        return (1 - self.shrinkage) * scatters.cannot + self.shrinkage * scatters.total

    def value(self, scatters: Scatters, rotation: np.ndarray, error: float) -> float:
        """J for P = basis @ rotation and this mean squared error; with a fixed lambda, (10)."""
        # Where P avoids every must-link, rounding can take their scatter below zero.
        above = error + max(0.0, _trace(self.within(scatters, rotation.shape[1]), rotation))
        below = _trace(self.between(scatters), rotation)
        return _quotient(above, below) if self.ratio is None else above - self.ratio * below

    def best_rotation(self, scatters: Scatters, errors: np.ndarray | float, k: int) -> np.ndarray:
        """The k directions that minimise the objective when the error is tr P' errors P."""
        above, below = errors + self.within(scatters, k), self.between(scatters)
        ratio = self.ratio
        if ratio is None:  # begin from the axes that matter most to the denominator
            leading = np.argsort(np.diag(below))[-k:]
            ratio = _quotient(np.diag(above)[leading].sum(), np.diag(below)[leading].sum())
        for _ in range(50):
            rotation = np.linalg.eigh(above - ratio * below)[1][:, :k]
            last, ratio = ratio, _quotient(_trace(above, rotation), _trace(below, rotation))
            # Convergence is quadratic: the next change would be far smaller still.
            if self.ratio is not None or ratio >= last * (1 - 1e-4) or ratio <= 0:
                break
        return rotation


def _trace(matrix: np.ndarray, columns: np.ndarray) -> float:
    return float(np.vdot(columns, matrix @ columns))


def _quotient(above: float, below: float) -> float:
    return above / below if below > 0 else 0.0  # identical rows leave nothing to separate
