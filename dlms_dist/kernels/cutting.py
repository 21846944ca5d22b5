"""Ways to cut rows into cells: the seeds of k-means, and each cluster's Fiedler vector."""

import numpy as np

from dlms_dist.kernels.jit import frozen, kernel
from dlms_dist.kernels.neighbours import widen
from dlms_dist.kernels.panels import pack
from dlms_dist.kernels.simd import LANES, load, splat, store, total, where_greater


def spread_seeds(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The numbers of ``count`` unit rows, by k-means++ with the best of four draws for each."""
    seeds, draws = np.full(count, rng.integers(len(rows))), rng.random((count, 4))
    nearest = widen(np.full(len(rows), 2))
    outcomes = np.empty((4, len(nearest)), np.float32)
    _spread_seeds(
        pack(widen(rows.T), LANES),
        frozen(rows, np.float32),
        draws,
        nearest,
        outcomes,
        np.empty(len(rows)),
        seeds,
    )
    return seeds


@kernel
def _spread_seeds(
    panels: np.ndarray,
    rows: np.ndarray,
    draws: np.ndarray,
    nearest: np.ndarray,
    outcomes: np.ndarray,
    odds: np.ndarray,
    seeds: np.ndarray,
) -> None:
    """``nearest`` is each row's cosine distance to its nearest seed so far, and 0 for padding."""
    (n, length), width, trials = rows.shape, len(nearest), np.empty(4, np.uint64)
    for number in range(len(seeds)):
        running = 0.0
        for i in range(n):
            running += max(nearest[i], 1e-12)
            odds[i] = running
        for trial in range(4):
            low, high = (0, n - 1) if number else (seeds[0], seeds[0])
            while low < high:
                middle = (low + high) // 2
                if odds[middle] < draws[number, trial] * running:
                    low = middle + 1
                else:
                    high = middle
            trials[trial] = low
        for a in range(0, width, LANES):
            p = q = r = s = splat(panels, 1)
            for k in range(length):
                column = load(panels, a * length + k * LANES)
                p = p - splat(panels, rows[trials[0], k]) * column
                q = q - splat(panels, rows[trials[1], k]) * column
                r = r - splat(panels, rows[trials[2], k]) * column
                s = s - splat(panels, rows[trials[3], k]) * column
            store(outcomes, a, p)
            store(outcomes, width + a, q)
            store(outcomes, 2 * width + a, r)
            store(outcomes, 3 * width + a, s)
        best, least = 0, np.inf
        for trial in range(4):
            sums = splat(panels, 0)
            for a in range(0, width, LANES):
                old, new = load(nearest, a), load(outcomes, trial * width + a)
                new = where_greater(old, new, new, old)
                store(outcomes, trial * width + a, new)
                sums = sums + new
            if total(sums) < least:
                best, least = trial, total(sums)
        seeds[number] = trials[best]
        for a in range(0, width, LANES):
            store(nearest, a, load(outcomes, best * width + a))


def fiedler(
    start: np.ndarray,
    labels: np.ndarray,
    edges: tuple[np.ndarray, np.ndarray],
    hubs: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """Each cluster's slowest mode of a random walk, by power iteration with momentum.

    No weight may cross between clusters. ``edges`` are (m, 2) links and their weights. ``hubs``
    are each row's (n, t) hubs and its shares in them; a hub passes on the mean of its rows.
    """
    vector, (links, weights), (numbers, shares) = start.astype(np.float32), edges, hubs
    sizes = np.bincount(numbers.ravel(), shares.ravel())
    _fiedler(
        vector,
        np.zeros((3, len(vector)), np.float32),
        frozen(labels, np.uint32),
        np.zeros((3, labels.max() + 1), np.float32),
        frozen(links, np.uint32),
        frozen(weights, np.float32),
        frozen(numbers, np.uint32),
        frozen(shares, np.float32),
        np.tile(1 / np.maximum(sizes, 1e-30), (2, 1)).astype(np.float32),
    )
    return vector


@kernel
def _fiedler(
    vector: np.ndarray,
    by_row: np.ndarray,
    labels: np.ndarray,
    by_cluster: np.ndarray,
    links: np.ndarray,
    weights: np.ndarray,
    hubs: np.ndarray,
    shares: np.ndarray,
    by_hub: np.ndarray,
) -> None:
    step, before, degrees = by_row[0], by_row[1], by_row[2]
    volumes, sums, squares = by_cluster[0], by_cluster[1], by_cluster[2]
    scales, held, real = by_hub[0], by_hub[1], np.float32
    for i in range(len(vector)):
        for t in range(hubs.shape[1]):
            degrees[i] += shares[i, t]
    for edge in range(len(links)):
        degrees[links[edge, 0]] += weights[edge]
        degrees[links[edge, 1]] += weights[edge]
    for i in range(len(vector)):
        degrees[i] += real(0.1)
        volumes[labels[i]] += degrees[i]
    for _ in range(30):
        for hub in range(len(held)):
            held[hub] = 0
        for cluster in range(len(sums)):
            sums[cluster], squares[cluster] = 0, 1e-20
        for i in range(len(vector)):
            for t in range(hubs.shape[1]):
                held[hubs[i, t]] += shares[i, t] * vector[i]
        for hub in range(len(held)):
            held[hub] *= scales[hub]
        for i in range(len(vector)):
            pull = real(0.3) * (vector[i] - before[i]) * degrees[i]
            for t in range(hubs.shape[1]):
                pull += shares[i, t] * held[hubs[i, t]]
            step[i] = pull
        for edge in range(len(links)):
            i, j = links[edge, 0], links[edge, 1]
            step[i] += weights[edge] * vector[j]
            step[j] += weights[edge] * vector[i]
        for i in range(len(vector)):
            sums[labels[i]] += step[i]
        for i in range(len(vector)):
            step[i] = step[i] / degrees[i] - sums[labels[i]] / volumes[labels[i]]
            squares[labels[i]] += step[i] * step[i]
        for i in range(len(vector)):
            scale = real(1) / np.sqrt(squares[labels[i]])
            vector[i], before[i] = step[i] * scale, vector[i] * scale
