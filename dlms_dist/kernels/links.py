"""Sums over the links of one block, once each link's partner row has arrived."""

import numpy as np

from dlms_dist.kernels.jit import frozen, kernel


def add_differences(
    target: np.ndarray, rows: np.ndarray, own: np.ndarray, partners: np.ndarray, *, weight: float
) -> np.ndarray:
    """``target``, with ``weight * (rows[own[e]] - partners[e])`` added to each row ``own[e]``."""
    out = np.array(target, order="C")
    _add_differences(out, frozen(rows), frozen(own), frozen(partners), out.dtype.type(weight))
    return out


@kernel
def _add_differences(
    out: np.ndarray, rows: np.ndarray, own: np.ndarray, partners: np.ndarray, weight: float
) -> None:
    for link in range(len(own)):
        i = own[link]
        for column in range(out.shape[1]):
            out[i, column] += weight * (rows[i, column] - partners[link, column])
