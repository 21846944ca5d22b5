"""The neighbour graph of unit rows on the driver: exact, or through landmarks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dlms_dist.blocks.matrix import each
from dlms_dist.blocks.pieces import join
from dlms_dist.blocks.sources import local_runner
from dlms_dist.kernels.classes import class_sums
from dlms_dist.kernels.dense import gram, unit_rows
from dlms_dist.kernels.neighbours import multiply, nearest, recur, ties, widen
from dlms_dist.kernels.simd import padded
from dlms_dist.solvers.clustering.propagation import one_hot
from dlms_dist.solvers.common.subspace import descending, lowest, normaliser

LANDMARK_NEIGHBOURS = 5
#: Eigenvectors cost the square of their number. Past the first figure, the second gives as many
#: random mixtures of them, which keep the rows' cosines about as well.
_MOST_VECTORS, _MIXTURES = 170, 128


def in_parallel(name: str, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """``function`` of each item, on the driver's threads."""
    return each(name, function, items, local_runner())


def adjacency(links: np.ndarray, weights: np.ndarray | float, size: int) -> Any:
    """The symmetric sparse matrix with these ``weights`` at ``links``."""
    values = np.broadcast_to(np.asarray(weights, np.float32), len(links))
    upper = sparse.csr_array((values, tuple(links.T.astype(np.int32))), shape=(size, size))
    return upper + upper.T


def without_gaps(labels: np.ndarray) -> tuple[np.ndarray, int]:
    """The labels renumbered from 0 without gaps, and how many there are."""
    used = np.zeros(labels.max() + 1, bool)
    used[labels] = True
    values = np.flatnonzero(used)
    numbers = np.empty(len(used), np.int64)
    numbers[values] = np.arange(len(values))
    return numbers[labels], len(values)


def row_shares(matrix: Any) -> Any:
    """``matrix`` as CSR, with each row that has any weight scaled to sum to 1."""
    shares = sparse.csr_array(matrix, dtype=np.float32, copy=True)
    shares.data /= np.repeat(np.maximum(shares.sum(axis=1), 1e-30), np.diff(shares.indptr))
    return shares


def find_nearest(
    rows: np.ndarray, anchors: np.ndarray, count: int, *, themselves: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """``nearest``, on the driver's threads where the job is large enough."""
    step = -(-len(rows) // int(np.clip(len(rows) * anchors.size >> 28, 1, 8)))

    def part(first: int) -> tuple[np.ndarray, np.ndarray]:
        own = first if themselves else None
        return nearest(rows[first : first + step], anchors=anchors, count=count, first=own)

    firsts = range(0, len(rows), step)
    return part(0) if len(firsts) == 1 else join(in_parallel("neighbours", part, firsts))


class Graph(ABC):
    """A random walk R on ``rows``. A new row joins it by its ties to the nearest ``anchors``."""

    rows: np.ndarray
    anchors: np.ndarray
    n_ties: int

    @abstractmethod
    def votes(self, values: np.ndarray) -> np.ndarray:
        """Each anchor's mean of ``values``, which has a row for each of ``rows``."""

    @abstractmethod
    def spread(self, values: np.ndarray) -> np.ndarray:
        """R values: each row's mean over its neighbours."""

    @cached_property
    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The (m, 2) rows that are tied directly, and those weights."""
        return np.empty((0, 2), np.int32), np.empty(0, np.float32)

    def hubs(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's landmarks and its shares in them. Each cluster has copies of its own."""
        return np.empty((len(labels), 0), np.int32), np.empty((len(labels), 0), np.float32)

    @abstractmethod
    def spectrum(self, pulls: Any, count: int, rng: np.random.Generator) -> np.ndarray:
        """The leading eigenvectors of the graph with the signed edges ``pulls`` added."""

    @abstractmethod
    def n_parts(self) -> int:
        """How many parts have no edge between them."""

    @abstractmethod
    def rebuilt(self, rows: np.ndarray) -> Graph:
        """The graph of the same items in another metric."""

    def kept(self, labels: np.ndarray) -> np.ndarray:
        """The share of each row's weight that stays in its own cluster."""
        return self.spread(one_hot(labels, labels.max() + 1))[np.arange(len(labels)), labels]

    def cut(self, labels: np.ndarray) -> float:
        """The share of all weight that crosses between clusters."""
        return float(1 - self.kept(labels).mean(dtype=np.float64))

    def scatter(self, points: np.ndarray) -> np.ndarray:
        """The scatter of ``points`` about their neighbours' means."""
        offsets = points - self.spread(points)
        return offsets.T @ offsets


class ExactGraph(Graph):
    """Each row tied to its nearest others, both ways."""

    def __init__(self, rows: np.ndarray, n_ties: int) -> None:
        self.rows = self.anchors = rows
        self.n_ties = max(1, min(n_ties, len(rows) - 2))
        found = find_nearest(
            rows, rows, min(self.n_ties + 1, max(1, len(rows) - 1)), themselves=True
        )
        one_way = ties(*found, len(rows))
        self._weights = (one_way + one_way.T) / 2
        self._walk = row_shares(self._weights)

    def votes(self, values: np.ndarray) -> np.ndarray:
        return values

    def spread(self, values: np.ndarray) -> np.ndarray:
        return multiply(self._walk, values)

    @cached_property
    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        upper = sparse.triu(self._weights)
        return np.column_stack(upper.coords), upper.data

    def spectrum(self, pulls: Any, count: int, rng: np.random.Generator) -> np.ndarray:
        return _leading_vectors(self._weights + pulls, count, rng)

    def n_parts(self) -> int:
        return int(connected_components(self._weights)[0])

    def rebuilt(self, rows: np.ndarray) -> Graph:
        return ExactGraph(rows, self.n_ties)

    def scatter(self, points: np.ndarray) -> np.ndarray:
        pulled = self._weights.sum(axis=1)[:, None] * points - multiply(self._weights, points)
        return (points.T @ pulled).astype(np.float64)


class LandmarkGraph(Graph):
    """R = F diag(1 / column sums) F', where F ties each row to its nearest landmarks."""

    def __init__(self, rows: np.ndarray, landmarks: np.ndarray) -> None:
        self.rows, self.anchors, self.n_ties = rows, landmarks, LANDMARK_NEIGHBOURS
        found, products = find_nearest(rows, landmarks, self.n_ties + 1)
        self._cells = found[:, 0].copy()
        self._ties = ties(found, products, len(landmarks))
        self._gather = row_shares(self._ties.T)

    def votes(self, values: np.ndarray) -> np.ndarray:
        return multiply(self._gather, values)

    def spread(self, values: np.ndarray) -> np.ndarray:
        return multiply(self._ties, self.votes(values))

    def hubs(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        copies = np.repeat(labels, self.n_ties) * len(self.anchors) + self._ties.indices
        return without_gaps(copies)[0].reshape(-1, self.n_ties), self._ties.data.reshape(
            -1, self.n_ties
        )

    def spectrum(self, pulls: Any, count: int, rng: np.random.Generator) -> np.ndarray:
        weights = sparse.csr_array(self._ties.T) @ (self._ties + pulls @ self._ties)
        return multiply(self._ties, _leading_vectors(weights, count, rng))

    def n_parts(self) -> int:
        return len(np.unique(connected_components(self._gather @ self._ties)[1][self._cells]))

    def rebuilt(self, rows: np.ndarray) -> Graph:
        """Landmarks move to the means of their rows, which is also a step of k-means."""
        sums = class_sums(rows, self._cells, len(self.anchors))
        used = unit_rows(sums[sums.any(axis=1)] if sums.any() else sums)
        # Copies of a row all choose one landmark. Alone, it would leave them tied to strangers.
        copies = self.n_ties + 1 if len(used) * (self.n_ties + 1) <= len(sums) else 1
        return LandmarkGraph(rows, used.repeat(copies, axis=0))


def _leading_vectors(weights: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    """Subspace iteration with Chebyshev filters, on ``weights`` normalised by degree.

    Separate components give many equal eigenvalues, which a block finds faster than Lanczos.
    Adding to the degrees keeps a small loose group from claiming an eigenvector.
    """
    n = weights.shape[0]
    matrix = sparse.csr_array(weights, dtype=np.float32, copy=True)
    owners = np.repeat(np.arange(n), np.diff(matrix.indptr))
    degrees = np.bincount(owners, np.abs(matrix.data), n)
    scale = ((degrees + 0.1 * degrees.mean()) ** -0.5).astype(np.float32)
    matrix.data *= scale[owners] * scale[matrix.indices]
    if count > _MOST_VECTORS:
        mixed = rng.standard_normal((n, _MIXTURES), dtype=np.float32)
        return _filtered(matrix, mixed, 0.35, 5)
    size = padded(count + 4)
    if n <= 3 * size:
        return descending(matrix.toarray())[1][:, :count].astype(np.float32)
    vectors, cut = rng.standard_normal((n, size), dtype=np.float32), 0.3
    for rounds_left in reversed(range(4)):
        # Raise the largest eigenvalue by no more than float32 can hold.
        degree = 1 + int(min(12, 5 / np.arccosh((2.86 - cut) / (cut + 1))))
        current = _filtered(matrix, vectors, cut, degree)
        vectors = current @ normaliser(gram(current.astype(np.float64)))[0].astype(np.float32)
        within = vectors.T @ multiply(matrix, vectors)
        if rounds_left:
            cut = float(np.clip(lowest(within), -0.5, 0.88))
    return vectors @ descending(within)[1][:, :count]


def _filtered(matrix: Any, vectors: np.ndarray, cut: float, degree: int) -> np.ndarray:
    """``vectors`` (padded), with eigenvalues from -1 to ``cut`` damped by Chebyshev's filter."""
    middle, half = (cut - 1) / 2, (cut + 1) / 2
    current, before = widen(vectors), widen(0 * vectors)
    for step in range(degree):
        recur(matrix, current, before, (2 if step else 1) / half, middle)
        before, current = current, before
    return current
