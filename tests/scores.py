"""Pairs drawn from known labels, and scores against them. The benchmarks use these too.

Pairs come as ``must_link`` and ``cannot_link`` keywords for ``fit``, none of them twice. In every
score, an item labelled -1 is a cluster of its own.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from sklearn.metrics.cluster import contingency_matrix
from sklearn.neighbors import NearestNeighbors


def answer(labels, links, rng=None, flip=0.0):
    """``links`` as ``must_link`` and ``cannot_link`` keywords, with a share ``flip`` made wrong."""
    same = labels[links[:, 0]] == labels[links[:, 1]]
    if flip:
        same[rng.choice(len(links), round(flip * len(links)), replace=False)] ^= True
    return {"must_link": links[same], "cannot_link": links[~same]}


def _distinct(links, n):
    """The first of each pair of two different rows, in the order given."""
    links = np.sort(links[links[:, 0] != links[:, 1]], axis=1)
    return links[np.sort(np.unique(links[:, 0] * n + links[:, 1], return_index=True)[1])]


def _first_of_each_kind(labels, links, count):
    pairs = answer(labels, _distinct(links, len(labels)))
    return {kind: found[:count] for kind, found in pairs.items()}


def draw_pairs(labels, count, seed, flip=0.0):
    """``count`` pairs, uniformly at random."""
    rng, n = np.random.default_rng(seed), len(labels)
    links = _distinct(rng.integers(n, size=(2 * count + 100, 2)), n)
    return answer(labels, links[:count], rng, flip)


def balanced_pairs(labels, count, seed):
    """Up to ``count`` random items with a random classmate, and as many random cannot-links."""
    rng, sizes = np.random.default_rng(seed), np.bincount(labels)
    items, *others = rng.integers(len(labels), size=(3, 10 * count))
    places = (np.cumsum(sizes) - sizes)[labels[items]] + rng.integers(sizes[labels[items]])
    mates = np.argsort(labels, kind="stable")[places]
    links = np.vstack([np.column_stack([items, mates]), np.column_stack(others)])
    return _first_of_each_kind(labels, links, count)


def corner_pairs(labels, count, seed):
    """``balanced_pairs`` inside a random fifth of the classes, and at least two."""
    classes = np.random.default_rng(seed).permutation(np.unique(labels))
    rows = np.flatnonzero(np.isin(labels, classes[: max(2, len(classes) // 5)]))
    return {kind: rows[links] for kind, links in balanced_pairs(labels[rows], count, seed).items()}


def near_pairs(items, labels, count, seed):
    """Up to ``count`` of each kind: a random item, and one of the 20 nearest in its raw values."""
    rng, rows = np.random.default_rng(seed), np.asarray(items, "f").reshape(len(items), -1)
    chosen = rng.permutation(len(rows))[: 5 * count]
    nearest = NearestNeighbors().fit(rows).kneighbors(rows[chosen], 21)[1]  # with the item itself
    links = np.column_stack([np.repeat(chosen, 21), nearest.ravel()])
    return _first_of_each_kind(labels, rng.permutation(links), count)


def _overlaps(labels, clusters):
    """How many items each class shares with each cluster, as a sparse table."""
    numbers = np.unique(clusters, return_inverse=True)[1]
    numbers = np.where(np.asarray(clusters) == -1, -1 - np.arange(len(numbers)), numbers)
    return sparse.csr_array(contingency_matrix(labels, numbers, sparse=True), dtype=float)


def bcubed(labels, clusters):
    """BCubed F in percent: the harmonic mean of the items' mean precision and mean recall."""
    table = _overlaps(labels, clusters)
    precision, recall = (np.sum((table**2).sum(axis) / table.sum(axis)) for axis in (0, 1))
    return 200 * precision * recall / (precision + recall) / len(labels)


def accuracy(labels, clusters):
    """Percent of items right under the best one-to-one match of clusters to classes."""
    table = _overlaps(labels, clusters)
    # Every class must be matched, so each gets a spare cluster, and every match one item more.
    table.data += 1
    table = sparse.hstack([table, sparse.eye_array(table.shape[0])], format="csr")
    matched = table[min_weight_full_bipartite_matching(table, maximize=True)]
    return 100 * np.sum(matched - 1) / len(labels)


def is_right(labels, clusters):
    """For each placed item, whether it is of its cluster's commonest class."""
    labels, clusters = labels[clusters >= 0], clusters[clusters >= 0]
    commonest = np.unique(labels)[contingency_matrix(labels, clusters).argmax(axis=0)]
    return commonest[np.unique(clusters, return_inverse=True)[1]] == labels


def calibration_gap(right, confidence):
    """The mean gap between confidence and the share that is right, in ten bins of equal count."""
    bins = np.array_split(np.argsort(confidence, kind="stable"), 10)
    return np.mean([abs(right[rows].mean() - confidence[rows].mean()) for rows in bins])
