"""Greedy merging of cells into clusters, from tables with a row and a column for each cell."""

import numpy as np

from dlms_dist.kernels.jit import kernel


@kernel
def _worth(size: float, flow: float, square: float, n: float, evenness: float) -> float:
    """A cluster's part of the partition's score, taking all its rows as equally well tied to it."""
    own = min(max(flow / size, 1e-6), 1 - 1e-6)
    share = min(size / n, 1 - 1e-6)
    fit = own * np.log(own) + (1 - own) * np.log((1 - own) * share / (1 - share))
    return size * (fit - evenness * np.log(share)) + np.sqrt(max(square, 0.0))


@kernel
def merge(
    sizes: np.ndarray,
    flows: np.ndarray,
    votes: np.ndarray,
    products: np.ndarray,
    evenness: float,
    count: int,
    only_gains: bool,
) -> np.ndarray:
    """Merge the best two cells until ``count`` remain, or with ``only_gains`` until none gains.

    ``flows`` holds the edge weight from cell to cell, ``votes`` what the pairs between two cells
    say for joining them, and ``products`` those of the cells' weighted sums of rows. All are
    overwritten. Returns, for each cell, one cell of its cluster.
    """
    cells = len(sizes)
    n = 0.0
    groups, partner = np.empty(cells, np.int64), np.empty(cells, np.int64)
    worth, gains = np.empty(cells), np.empty((cells, cells))
    stale = np.empty(cells, np.bool_)
    for i in range(cells):
        n += sizes[i]
        groups[i], stale[i], partner[i], gains[i, i] = i, True, i, -np.inf
    for _ in range(cells - count):
        for i in range(cells):
            if stale[i]:
                worth[i] = _worth(sizes[i], flows[i, i], products[i, i], n, evenness)
        for i in range(cells):
            if stale[i]:
                for j in range(cells):
                    if groups[j] == j and j != i and not (stale[j] and j > i):
                        flow = flows[i, i] + flows[j, j] + flows[i, j] + flows[j, i]
                        square = products[i, i] + products[j, j] + 2 * products[i, j]
                        joined = _worth(sizes[i] + sizes[j], flow, square, n, evenness)
                        gain = joined - worth[i] - worth[j] + votes[i, j] + votes[j, i]
                        gains[i, j] = gains[j, i] = gain
        # Each cell remembers its best partner, and looks again only if that one has changed.
        best = -1
        for i in range(cells):
            if groups[i] == i:
                if stale[i] or stale[partner[i]] or groups[partner[i]] != partner[i]:
                    partner[i] = i
                    for j in range(cells):
                        if groups[j] == j and gains[i, j] > gains[i, partner[i]]:
                            partner[i] = j
                if best < 0 or gains[i, partner[i]] > gains[best, partner[best]]:
                    best = i
        other = partner[best]
        if only_gains and gains[best, other] <= 0:
            break
        sizes[best] += sizes[other]
        for table in (flows, votes, products):
            for j in range(cells):
                table[best, j] += table[other, j]
            for j in range(cells):
                table[j, best] += table[j, other]
        for i in range(cells):
            stale[i] = i == best
            if groups[i] == other:
                groups[i] = best
    return groups
