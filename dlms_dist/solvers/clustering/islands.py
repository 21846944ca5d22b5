"""Joining the parts of a class that no edge connects.

A large class may be many islands, such as one character in many typefaces. Each has more rows than
a row has neighbours, so the graph never sees the next one. Their means do.
"""

import numpy as np
from scipy.sparse import csr_array

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.kernels.dense import unit_rows
from dlms_dist.solvers.clustering.graph import NEIGHBOURS, cluster_sums, cut_weights, without_gaps
from dlms_dist.solvers.clustering.metric import PRIOR_LINKS
from dlms_dist.solvers.clustering.search import find_neighbours, in_search_blocks
from dlms_dist.solvers.common.pairs import Differences, Pairs, components

#: A cluster is an island if less than this share of its edges' weight leaves it.
ISLAND = 0.05
#: Clusters are one class if their rows are more alike than this share of a class's own pairs.
#: At a quarter, look-alike classes begin to join.
ALIKE = 1 / 3

#: The must-links whose lengths are measured.
_MEASURED = 2000


def join_islands(
    rows: Blocks,
    graph: Blocks,
    labels: np.ndarray,
    pairs: Pairs,
    must: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Join to each island the clusters whose unit ``rows`` are as like its own as classmates are.

    The believed ``must``-links say how alike that is, and so do the clusters. ``pairs`` can object.
    """
    sizes = np.bincount(labels)
    is_island = cut_weights(graph, labels) < ISLAND * 2 * sizes
    if not (is_island.any() and 1 < len(sizes) < len(labels)):
        return labels
    sums = in_search_blocks("merge-means", cluster_sums("merge-means", rows, labels).map(_sums))
    lengths = sums.map(_lengths).gather("merge-means")
    means = sums.map(unit_rows).persist("merge-means")
    found = find_neighbours("merge-islands", means, NEIGHBOURS, rng)[0].gather("merge-islands")

    within = (lengths**2 - sizes) / np.maximum(sizes * (sizes - 1.0), 1)
    bar = np.quantile(within[labels][sizes[labels] > 1], ALIKE)
    if len(must := must[:: -(-len(must) // _MEASURED) or 1]):
        linked = np.quantile(1 - Differences(rows, must, 1024).lengths(rows) / 2, ALIKE)
        bar -= max(0, bar - linked) * len(must) / (len(must) + PRIOR_LINKS)
    # The mean cosine between two clusters' rows is the product of their means.
    spans = lengths / sizes
    is_alike = (found.numbers >= 0) & (found.cosines * spans[:, None] * spans[found.numbers] > bar)
    is_alike &= is_island[:, None] | is_island[found.numbers]
    first, second = np.nonzero(is_alike)[0], found.numbers[is_alike]
    if not len(first):
        return labels
    links = np.column_stack([first, second])
    return without_gaps(components(links[_is_allowed(links, labels, pairs)], len(sizes)))[labels]


def _is_allowed(links: np.ndarray, labels: np.ndarray, pairs: Pairs) -> np.ndarray:
    """Which have no more cannot-links between them than must-links, nor far too few of those."""
    sizes, (a, b) = np.bincount(labels), links.T

    def between(kind: np.ndarray) -> np.ndarray:
        counts = csr_array((np.ones(len(kind)), labels[kind].T), (len(sizes), len(sizes)))
        return np.asarray(counts[a, b] + counts[b, a])

    must, ends = between(pairs.must), np.bincount(labels[pairs.must].ravel(), minlength=len(sizes))
    expected = (ends[a] * sizes[b] + ends[b] * sizes[a]) / (2 * (sizes[a] + sizes[b]))
    return (between(pairs.cannot) <= must) & (expected < 2 * (1 + must))


def _sums(clusters: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return clusters[0].astype(np.float32)


def _lengths(sums: np.ndarray) -> np.ndarray:
    return np.linalg.norm(sums.astype(np.float64), axis=1)
