"""The chance that a row is of its cluster's commonest class."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit, softmax

from dlms_dist.kernels.dense import unit_rows
from dlms_dist.kernels.graphs import WEIGHT, Graph
from dlms_dist.solvers.clustering.anchors import log_distance
from dlms_dist.solvers.clustering.answers import Answer, ends_of
from dlms_dist.solvers.clustering.audit import audited
from dlms_dist.solvers.clustering.cells import own_cosines
from dlms_dist.solvers.clustering.engine import Space
from dlms_dist.solvers.clustering.graph import cluster_sums
from dlms_dist.solvers.common.pairs import together

#: The log odds are the first figure, and the others times: the log odds of staying in the cluster
#: for a few steps, and of the row's own vote; and the logarithms of its distance from the cluster's
#: mean and of the cluster's size, each less its median. They were fitted across the tuning sets.
ODDS = 0.2, 0.45, 0.1, -0.8, -0.4
#: Clusters that explain less than this share of the variance may be cut from noise: their odds fall
#: with its square.
EXPLAINED = 0.3
#: Data sets differ from that fit by about this many nats. The audit says by how many.
SPREAD = 0.8

#: The steps of the walk.
_STEPS = 4
#: Two rows of a cluster that are both not of its commonest class are the same about this often.
_BOTH_WRONG = 0.3


def confidence(
    space: Space, labels: np.ndarray, votes: np.ndarray, answers: Sequence[Answer]
) -> np.ndarray:
    """From how deep in its cluster a row is, the share of its ``votes``, and the audit."""
    graph, stays = space.graph, np.ones(len(labels), np.float32)
    for _ in range(_STEPS):
        stays = graph.map(_step, graph.starts, labels=labels, stays=stays).gather("refine-walk")
    sums, sizes = cluster_sums("refine-means", space.rows, labels).gather("refine-means")
    means, centre = unit_rows(sums), np.square(sums.sum(axis=0) / len(labels)).sum()
    explained = (np.square(sums / np.sqrt(sizes)).sum() / len(labels) - centre) / (
        1 + 1e-6 - centre
    )
    logs = np.stack(
        [log_distance(own_cosines(space.rows, labels, means)), np.log(np.bincount(labels))[labels]]
    )
    logs = np.clip(logs - np.median(logs, axis=1, keepdims=True), -2, 2)
    features = np.vstack([logit(np.clip([stays, votes], 0.005, 0.995)), logs])
    odds = ODDS[0] + ODDS[1:] @ features + 2 * np.log(np.clip(explained / EXPLAINED, 0.05, 1))
    shifts = SPREAD * np.linspace(-4, 4, 81)
    inside = [a for a in audited(answers) if together(labels, np.array([a[:2]]))[0]]
    first, second = expit(odds[ends_of(inside).T, None] + shifts)
    same = first * second + _BOTH_WRONG * (1 - first) * (1 - second)
    chances = np.where(np.array([a.same for a in inside], bool)[:, None], same, 1 - same)
    posterior = softmax(np.log(chances).sum(axis=0) - (shifts / SPREAD) ** 2 / 2)
    return expit(odds + posterior @ shifts).astype(np.float32)


def _step(graph: Graph, start: int, *, labels: np.ndarray, stays: np.ndarray) -> np.ndarray:
    owners, weights, count = graph.owners, graph.values[:, WEIGHT], len(graph.sums)
    kept = weights * stays[graph.others] * (labels[owners + start] == labels[graph.others])
    totals = np.maximum(np.bincount(owners, weights, count), 1e-9)
    return (np.bincount(owners, kept, count) / totals).astype(np.float32)
