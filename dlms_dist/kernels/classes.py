"""Sums over the rows of each class, and the kernel features that they may be taken of."""

import numpy as np

from dlms_dist.kernels.dense import tiles
from dlms_dist.kernels.jit import frozen, kernel


@kernel
def _add_by_class(tile: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    for i in range(tile.shape[0]):
        row, target = tile[i], sums[labels[i]]
        for j in range(tile.shape[1]):
            target[j] += row[j]


def class_sums(rows: np.ndarray, labels: np.ndarray, n_classes: int) -> np.ndarray:
    """Each class's sum of float32 ``rows``, in float32."""
    sums = np.zeros((n_classes, rows.shape[1]), np.float32)
    _add_by_class(frozen(rows, np.float32), frozen(labels, np.int64), sums)
    return sums


def class_moments(
    rows: np.ndarray, labels: np.ndarray, *, shift: np.ndarray, n_classes: int, square: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each class's sum of ``rows - shift`` and, with ``square``, their Gram matrix."""
    d = rows.shape[1]
    sums, gram = np.zeros((n_classes, d)), np.zeros((d, d)) if square else None
    # The Gram matrix is written once for each tile, so its tiles are tall.
    for down, _, tile in tiles(rows, shift, 2048 if square else 16, d):
        _add_by_class(frozen(tile), frozen(labels[down], np.int64), sums)
        if gram is not None:
            gram += tile.T @ tile
    return sums, gram


def similarities(
    rows: np.ndarray, *, centre: np.ndarray, landmarks: np.ndarray, gamma: float, degree: int
) -> np.ndarray:
    """A kernel between ``rows - centre`` and the centred ``landmarks``.

    It is ``(1 + gamma x'l) ** degree``, or for degree 0 ``exp(-gamma |x - l|^2)``.
    """
    rows = np.subtract(rows, centre, dtype=centre.dtype)
    out = rows @ landmarks.T
    if degree:
        return (1 + gamma * out) ** degree
    out -= np.einsum("ij,ij->i", rows, rows)[:, None] / 2
    out -= np.einsum("ij,ij->i", landmarks, landmarks) / 2
    out *= 2 * gamma
    return np.exp(np.clip(out, -40, 0, out=out), out=out)  # subnormal numbers would be slow
