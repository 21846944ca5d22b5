"""Cuts of a tree that is given as a list of merges, each naming a leaf of its two clusters."""

from typing import NamedTuple

import numpy as np

from dlms_dist.kernels.jit import frozen, kernel


class History(NamedTuple):
    """Each leaf's last cluster; each merge's two ``sizes``, and their ``ends`` of links; and for
    each link, the merge that takes it in, or the number of merges if none does."""

    labels: np.ndarray
    sizes: np.ndarray
    ends: np.ndarray
    joins: np.ndarray


def cut(leaves: np.ndarray, n_leaves: int, largest: float = np.inf) -> np.ndarray:
    """Each leaf's cluster after these merges, numbered in the order of their first leaves.

    A merge that would give more than ``largest`` leaves is passed over.
    """
    return replay(leaves, n_leaves, np.empty((0, 2)), largest).labels


def replay(
    leaves: np.ndarray, n_leaves: int, links: np.ndarray, largest: float = np.inf
) -> History:
    """Make the merges one by one, and see what becomes of ``links`` between leaves."""
    links, totals = frozen(links, np.int32), np.ones((n_leaves, 2), np.int32)
    totals[:, 1] = np.bincount(links.ravel(), minlength=n_leaves)
    parents, times = np.arange(n_leaves, dtype=np.int32), np.full(n_leaves, len(leaves), np.int32)
    sides, joins = np.zeros((len(leaves), 2, 2), np.int32), np.zeros(len(links), np.int32)
    labels = np.full(n_leaves, -1, np.int32)
    state = parents, times, totals
    _replay(frozen(leaves, np.int32), links, float(largest), *state, sides, joins, labels)
    return History(labels, sides[..., 0], sides[..., 1], joins)


@kernel
def _replay(
    leaves: np.ndarray,
    links: np.ndarray,
    largest: float,
    parents: np.ndarray,
    times: np.ndarray,
    totals: np.ndarray,
    sides: np.ndarray,
    joins: np.ndarray,
    labels: np.ndarray,
) -> None:
    # Union by size, without shortening the paths: each step up one keeps the time it was made.
    for merge in range(len(leaves)):
        a, b = leaves[merge, 0], leaves[merge, 1]
        while parents[a] != a:
            a = parents[a]
        while parents[b] != b:
            b = parents[b]
        if totals[a, 0] > totals[b, 0]:
            a, b = b, a
        if totals[a, 0] + totals[b, 0] <= largest:
            parents[a], times[a] = b, merge
            for column in range(2):
                sides[merge, 0, column] = totals[a, column]
                sides[merge, 1, column] = totals[b, column]
                totals[b, column] += totals[a, column]
    for link in range(len(links)):
        a, b = links[link, 0], links[link, 1]
        while a != b and joins[link] < len(leaves):
            if times[a] > times[b]:
                a, b = b, a
            joins[link], a = times[a], parents[a]
    count = 0
    for leaf in range(len(labels)):
        root = leaf
        while parents[root] != root:
            root = parents[root]
        if labels[root] < 0:
            labels[root], count = count, count + 1
        labels[leaf] = labels[root]
