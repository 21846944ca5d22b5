"""Spherical k-means on the driver."""

import numpy as np

from dlms_dist.kernels.classes import class_sums
from dlms_dist.kernels.cutting import spread_seeds
from dlms_dist.kernels.dense import unit_rows


def centres_of(rows: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """The unit mean of each cluster."""
    return unit_rows(class_sums(rows, labels, count))


def kmeans(rows: np.ndarray, count: int, rng: np.random.Generator, n_steps: int = 8) -> np.ndarray:
    """Labels of unit rows, from greedy k-means++ seeds and a few of Lloyd's steps on a sample."""
    size = max(4000, 10 * count)
    sample = rows if len(rows) <= size else rows[rng.choice(len(rows), size, replace=False)]
    centres, labels = sample[spread_seeds(sample, count, rng)], np.empty(0)
    for _ in range(n_steps):
        before, labels = labels, _closest(sample, centres)
        if np.array_equal(before, labels):
            break
        centres = centres_of(sample, labels, count)
    return _closest(rows, centres)


def _closest(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    step = max(1, (1 << 20) // len(centres))
    parts = (rows[first : first + step] @ centres.T for first in range(0, len(rows), step))
    return np.concatenate([part.argmax(axis=1) for part in parts])
