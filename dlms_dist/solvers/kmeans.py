"""Spherical k-means on the driver."""

import numpy as np

from dlms_dist.kernels.dense import unit_rows
from dlms_dist.kernels.neighbours import multiply
from dlms_dist.solvers.graph import membership


def centres_of(rows: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """The unit mean of each cluster."""
    return unit_rows(multiply(membership(labels, count), rows))


def kmeans(rows: np.ndarray, count: int, rng: np.random.Generator, n_steps: int = 8) -> np.ndarray:
    """Labels of unit rows, from greedy k-means++ seeds and a few of Lloyd's steps on a sample."""
    size = max(4000, 10 * count)
    sample = rows if len(rows) <= size else rows[rng.choice(len(rows), size, replace=False)]
    seeds = [rng.integers(len(sample))]
    distances = 1 - sample @ sample[seeds[0]]
    for draws in rng.random((count - 1, 4)):
        odds = np.cumsum(np.maximum(distances, 1e-12), dtype=np.float64)
        trials = np.searchsorted(odds, draws * odds[-1])
        outcomes = np.minimum(1 - sample[trials] @ sample.T, distances)
        best = outcomes.sum(axis=1).argmin()
        seeds.append(trials[best])
        distances = outcomes[best]
    centres = sample[seeds]
    for _ in range(n_steps):
        centres = centres_of(sample, (sample @ centres.T).argmax(axis=1), count)
    return (rows @ centres.T).argmax(axis=1)
