"""How rows are coded, as one value, and a block's codes from any coder."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.sparse import vstack

from dlms_dist.kernels.classic import LeastAngle, Threshold
from dlms_dist.kernels.codes import to_csr
from dlms_dist.kernels.lasso import Lasso
from dlms_dist.kernels.pursuit import Coder

PURSUITS = ("omp", "ols")

#: A coder may set aside many slots for a row and fill few. It gets rows for so many at a time.
_SLOTS = 1 << 22


@dataclass(frozen=True)
class Rule:
    """A method and its settings, with every default resolved. Those that it lacks are unset."""

    method: str = "omp"
    n_nonzero: int | None = None
    max_error: float | None = None
    alpha: float = 0.0
    l2: float = 0.0
    positive: bool = False

    def identity(self) -> dict[str, Any]:
        """The settings that a checkpoint of learning must share."""
        names = ("alpha", "l2", "positive") if self.method == "lasso" else ("n_nonzero",)
        return {name: getattr(self, name) for name in names}

    def coder(self, dictionary: np.ndarray, dtype: np.dtype, gaps: bool = False) -> Any:
        """What codes rows of this type. The pursuits need unit atoms, and only they take gaps."""
        if self.method == "lasso":
            return Lasso(dictionary, dtype, self.alpha, self.l2, self.positive)
        if self.method == "threshold":
            return Threshold(dictionary, dtype, self.alpha, self.positive)
        assert self.n_nonzero
        if self.method == "lars":
            return LeastAngle(dictionary, dtype, self.n_nonzero)
        return Coder(dictionary, self.n_nonzero, dtype, self.method, self.max_error, gaps)


def encode(rows: np.ndarray, *, coder: Any, norms: np.ndarray | None = None) -> Any:
    """CSR codes of ``rows``, for atoms that had these ``norms`` before they were made unit."""
    parts = [to_csr(coder(part), coder.n_atoms) for part in _slabs(rows, coder)]
    codes = parts[0] if len(parts) == 1 else vstack(parts, format="csr")
    if norms is not None:
        codes.data /= norms[codes.indices]
    return codes


def coding_squares(rows: np.ndarray, *, coder: Any) -> tuple[float, float]:
    """The total square of the residual, and of the rows."""
    error = sum(coder(part).errors.sum(dtype=np.float64) for part in _slabs(rows, coder))
    return error, np.square(rows, dtype=np.float64).sum()


def _slabs(rows: np.ndarray, coder: Any) -> list[np.ndarray]:
    height = max(1, _SLOTS // coder.slots)
    return [rows[top : top + height] for top in range(0, len(rows), height)]
