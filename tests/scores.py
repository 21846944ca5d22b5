"""Pairs drawn from known labels, and scores against them. The benchmarks use these too."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix


def answer(labels, links, rng=None, flip=0.0):
    """``links`` as ``must_link`` and ``cannot_link`` keywords, with a share ``flip`` made wrong."""
    same = labels[links[:, 0]] == labels[links[:, 1]]
    if flip:
        same[rng.choice(len(links), round(flip * len(links)), replace=False)] ^= True
    return {"must_link": links[same], "cannot_link": links[~same]}


def draw_pairs(labels, count, seed, flip=0.0):
    """``count`` distinct pairs, uniformly at random, as keywords for ``fit``."""
    rng, n = np.random.default_rng(seed), len(labels)
    links = np.sort(rng.integers(n, size=(2 * count + 100, 2)), axis=1)
    links = links[links[:, 0] != links[:, 1]]
    first = np.sort(np.unique(links[:, 0] * n + links[:, 1], return_index=True)[1])
    return answer(labels, links[first[:count]], rng, flip)


def accuracy(labels, clusters):
    """Percent of items right under the best one-to-one match of clusters to classes."""
    table = contingency_matrix(labels, clusters)
    return 100 * table[linear_sum_assignment(table, maximize=True)].sum() / len(labels)
