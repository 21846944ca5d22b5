"""The neighbour graph of unit rows on the driver: exact, or through landmarks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dlms_dist.blocks.matrix import each
from dlms_dist.blocks.pieces import join
from dlms_dist.blocks.sources import local_runner
from dlms_dist.kernels.dense import unit_rows
from dlms_dist.kernels.neighbours import multiply, nearest, ties, widen
from dlms_dist.kernels.simd import padded
from dlms_dist.solvers.subspace import descending, inverse_root

LANDMARK_NEIGHBOURS = 5


def in_parallel(name: str, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """``function`` of each item, on the driver's threads."""
    return each(name, function, items, local_runner())


def adjacency(links: np.ndarray, weights: np.ndarray | float, size: int) -> Any:
    """The symmetric sparse matrix with these ``weights`` at ``links``."""
    values = np.broadcast_to(np.asarray(weights, np.float32), len(links))
    upper = sparse.csr_array((values, tuple(links.T.astype(np.int32))), shape=(size, size))
    return upper + upper.T


def membership(labels: np.ndarray, size: int) -> Any:
    """The sparse (size, n) matrix whose row k marks the rows labelled k."""
    n = len(labels)
    marks = (np.ones(n, np.float32), labels.astype(np.int32), np.arange(n + 1, dtype=np.int32))
    return sparse.csc_array(marks, shape=(size, n)).tocsr()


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

    @abstractmethod
    def inside(self, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The product of a vector with the weights of the edges that stay within clusters."""

    @abstractmethod
    def spectrum(self, pulls: Any, count: int, rng: np.random.Generator) -> np.ndarray:
        """The leading eigenvectors of the graph with the signed edges ``pulls`` added."""

    @abstractmethod
    def n_parts(self) -> int:
        """How many parts have no edge between them."""

    @abstractmethod
    def rebuilt(self, rows: np.ndarray) -> "Graph":
        """The graph of the same items in another metric."""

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

    def inside(self, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        weights = self._weights.copy()
        weights.data *= np.repeat(labels, np.diff(weights.indptr)) == labels[weights.indices]
        return weights.dot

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

    def inside(self, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        # Each cluster gets its own copy of each landmark that it touches.
        copies = np.repeat(labels, self.n_ties) * len(self.anchors) + self._ties.indices
        columns = np.unique(copies, return_inverse=True)[1].astype(np.int32)
        own = sparse.csr_array((self._ties.data, columns, self._ties.indptr))
        return partial(lambda gather, vector: own @ (gather @ vector), row_shares(own.T))

    def spectrum(self, pulls: Any, count: int, rng: np.random.Generator) -> np.ndarray:
        weights = sparse.csr_array(self._ties.T) @ (self._ties + pulls @ self._ties)
        return multiply(self._ties, _leading_vectors(weights, count, rng))

    def n_parts(self) -> int:
        return len(np.unique(connected_components(self._gather @ self._ties)[1][self._cells]))

    def rebuilt(self, rows: np.ndarray) -> Graph:
        """Landmarks move to the means of their rows, which is also a step of k-means."""
        sums = multiply(membership(self._cells, len(self.anchors)), rows)
        used = unit_rows(sums[sums.any(axis=1)] if sums.any() else sums)
        # Copies of a row all choose one landmark. Alone, it would leave them tied to strangers.
        copies = self.n_ties + 1 if len(used) * (self.n_ties + 1) <= len(sums) else 1
        return LandmarkGraph(rows, used.repeat(copies, axis=0))


def _leading_vectors(weights: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    """Subspace iteration with Chebyshev filters, on ``weights`` normalised by degree.

    Separate components give many equal eigenvalues, which a block finds faster than Lanczos.
    Adding to the degrees keeps a small loose group from claiming an eigenvector.
    """
    degrees = abs(weights).sum(axis=1)
    scale = sparse.diags_array((degrees + 0.1 * degrees.mean()) ** -0.5)
    matrix = sparse.csr_array(scale @ weights @ scale, dtype=np.float32)
    size = padded(count + 4)
    if len(degrees) <= 3 * size:
        return descending(matrix.toarray())[1][:, :count].astype(np.float32)
    vectors, cut = rng.standard_normal((len(degrees), size), dtype=np.float32), 0.3
    for _ in range(4):
        # Damp eigenvalues from -1 to cut, and raise the largest by no more than float32 can hold.
        middle, half = (cut - 1) / 2, (cut + 1) / 2
        shifted = (matrix - sparse.eye_array(len(degrees), dtype=np.float32) * middle) * (2 / half)
        before = widen(vectors)
        current = multiply(shifted, before) / 2
        for _ in range(int(min(12, 5 / np.arccosh((0.93 - middle) / half)))):
            before, current = current, np.subtract(multiply(shifted, current), before, out=before)
        vectors = current @ inverse_root(current.T @ current.astype(np.float64)).astype(np.float32)
        values, rotation = descending(vectors.T @ multiply(matrix, vectors))
        vectors, cut = vectors @ rotation, float(np.clip(values[-1], -0.5, 0.88))
    return vectors[:, :count]
