"""Rows that belong to no cluster."""

import numpy as np

from dlms_dist.kernels.neighbours import Neighbours
from dlms_dist.solvers.clustering.anchors import log_distance
from dlms_dist.solvers.clustering.engine import Round
from dlms_dist.solvers.clustering.graph import cluster_sums, medians

#: Fewer items than this are no cluster. A row's isolation is its distance to this many others.
SMALLEST_CLUSTER = 3
#: A stranger is more isolated than its cluster's members by this many robust standard deviations.
STRANGER_DEVIATIONS = 4.5

#: Nor is it less than this many times as isolated, however alike the members are.
_LEAST_RATIO = 2
#: A cluster that holds this share of the variance of all rows may be a lump of noise.
_LOOSE = 1 / 3


def find_strangers(result: Round, copies: np.ndarray, vouched: np.ndarray) -> np.ndarray:
    """Which rows belong nowhere. Each stands for so many ``copies``; the ``vouched`` all belong."""
    labels = result.labels
    # The sphere squeezes distances far from the mean, which is where strangers are.
    squeeze = result.space.rows.map(_log_squeeze).gather("anchors-isolation")
    squeeze = np.maximum(squeeze - np.median(squeeze), 0)
    isolation = result.space.neighbours.map(_isolation).gather("anchors-isolation") + squeeze
    sums = cluster_sums("anchors-spread", result.space.rows, labels).persist("anchors-spread")
    centre = sums.sum("anchors-spread", _total) / len(labels)
    spreads = sums.map(_spread).gather("anchors-spread") * np.exp(medians(squeeze, labels))
    is_loose = spreads > _LOOSE * (1 - centre @ centre)
    usual, overall = medians(isolation, labels), np.median(isolation)
    deviation = 1.48 * np.median(np.abs(isolation - usual[labels]))
    margin = max(STRANGER_DEVIATIONS * deviation, np.log(_LEAST_RATIO))
    # A loose cluster cannot vouch for its own members, and a dense one is no measure for them.
    usual = np.where(is_loose, overall, np.maximum(usual, overall))
    strangers = (isolation > usual[labels] + margin) & ~vouched
    # A burst far larger than most is a tight class, and its neighbours lie outside it.
    weights = copies / np.median(copies)
    strangers &= weights < SMALLEST_CLUSTER
    sizes = np.bincount(labels, np.where(strangers, 0, np.maximum(weights, 1)))
    sizes[labels[vouched]] = np.inf
    strangers |= sizes[labels] < SMALLEST_CLUSTER
    # Where nothing stands out from the rest, each row is as much a cluster as any.
    return strangers & ~strangers.all()


def _isolation(found: Neighbours) -> np.ndarray:
    return log_distance(found.cosines[:, SMALLEST_CLUSTER - 2])


def _log_squeeze(rows: np.ndarray) -> np.ndarray:
    """``on_sphere`` leaves one over a row's length in its last column."""
    return -2 * np.log(np.maximum(rows[:, -1], 1e-20))


def _total(clusters: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return clusters[0].sum(axis=0, dtype=np.float64)


def _spread(clusters: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return 1 - np.square(clusters[0] / clusters[1]).sum(axis=1)
