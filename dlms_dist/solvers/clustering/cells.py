"""Small cells of rows within the clusters, which stand for all rows once the graph is gone."""

from dataclasses import dataclass
from functools import cached_property

import dask
import numpy as np
from scipy.sparse import csr_array

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.runners import Threads, literal
from dlms_dist.kernels.classes import class_sums
from dlms_dist.kernels.dense import unit_rows
from dlms_dist.solvers.clustering.graph import NEIGHBOURS, intersect, medians, neighbour_weights
from dlms_dist.solvers.clustering.hierarchy import Tree
from dlms_dist.solvers.clustering.refinement import refine
from dlms_dist.solvers.clustering.search import find_neighbours

#: Up to this many rows are each a cell. More are shared among cells of at most one part in this.
MOST_ROW_CELLS = 4096


@dataclass(frozen=True)
class Cells:
    """The cells' unit means, clusters and typical rows; and each row's cell, or -1."""

    points: np.ndarray
    clusters: np.ndarray
    typical: np.ndarray
    of_rows: np.ndarray

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.of_rows + 1, minlength=len(self.points) + 1)[1:].astype(np.float32)

    @cached_property
    def smooth(self) -> np.ndarray:
        """The points, halfway to their neighbours' mean, so that distances follow the graph."""
        count, points = len(self.points), self.points.astype(np.float32)
        if count <= NEIGHBOURS:
            return points
        block = Blocks((literal(points),), (0, count), Threads(dask.get))
        found = find_neighbours("regions", block, NEIGHBOURS, np.random.default_rng(0))[0]
        owners, others, weights = neighbour_weights(found.gather("regions"))
        return unit_rows(points + csr_array((weights, (owners, others)), (count, count)) @ points)

    @cached_property
    def offsets(self) -> np.ndarray:
        """Each cell's distance from the mean of its cluster, over the median there."""
        sums = class_sums(self.smooth * self.sizes[:, None], self.clusters, self.clusters.max() + 1)
        distances = 1 - np.vecdot(self.smooth, unit_rows(sums)[self.clusters])
        return distances / np.maximum(medians(distances, self.clusters), 1e-6)[self.clusters]


def make_cells(
    graph: Blocks, ends: Blocks, tree: Tree, ranks: np.ndarray, labels: np.ndarray, noise: float
) -> np.ndarray:
    """Each row's cell, numbered in the order of the clusters ``labels``.

    ``ranks`` are the rows' places among the leaves of ``tree``.
    """
    n, cells = len(labels), ranks
    if n > MOST_ROW_CELLS:
        cells = intersect(labels, tree.cut(n, -(-n // MOST_ROW_CELLS))[cells])
        cells = refine(graph, ends, cells, None, noise).labels
    return intersect(labels, cells)


def typical_rows(rows: Blocks, cells: np.ndarray, points: np.ndarray) -> np.ndarray:
    """For each of the cells' ``points``, its nearest row in that cell."""
    return best_in_each(own_cosines(rows, cells, points), cells, len(points))


def own_cosines(rows: Blocks, cells: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Each row's cosine to the one of ``points`` that is its cell's."""
    own = rows.map(_cosines, rows.split(cells, "anchors-place"), points=points)
    return own.gather("anchors-typical")


def best_in_each(scores: np.ndarray, cells: np.ndarray, count: int) -> np.ndarray:
    """The first row with the highest score in each of ``count`` cells, none of them empty."""
    best = np.full(count, -np.inf, scores.dtype)
    np.maximum.at(best, cells, scores)
    rows = np.flatnonzero(scores == best[cells])
    return rows[np.unique(cells[rows], return_index=True)[1]]


def _cosines(rows: np.ndarray, cells: np.ndarray, *, points: np.ndarray) -> np.ndarray:
    return np.vecdot(rows, points[cells])
