"""An answer about a typical row settles the region around it.

The rows that were asked about or labelled are seeds, and so is the most typical row of each cluster
that has none. Each cell goes with its nearest seed.
"""

from collections.abc import Sequence

import numpy as np

from dlms_dist.kernels.neighbours import nearest
from dlms_dist.solvers.clustering.answers import Answer, Grouping, ends_of, evidence
from dlms_dist.solvers.clustering.cells import Cells, best_in_each
from dlms_dist.solvers.common.pairs import components

#: A seed in another cluster counts as this many times as far.
OTHER_CLUSTER = 2.0

#: The seeds that a cell hears.
_HEARD = 6


class Regions:
    """The seeds of ``answers`` and of ``known`` labels, and each cell's nearest few.

    Attributes
    ----------
    rows : ndarray of shape (m,)
        Each seed's row. After the first ``n_asked`` come those that only lead their clusters.
    seeds : dict
        Each of those rows' seed.
    heard, distances : ndarray of shape (cells, few)
        Each cell's nearest seeds, the nearest first.
    """

    rows: np.ndarray
    seeds: dict[int, int]

    def __init__(self, cells: Cells, known: np.ndarray, answers: Sequence[Answer]) -> None:
        self.cells, self.known = cells, known
        labelled = np.flatnonzero((known >= 0) & (cells.of_rows >= 0))
        labelled = labelled[np.unique(cells.of_rows[labelled], return_index=True)[1]]
        rows = np.union1d(labelled, ends_of(evidence(answers)))
        self._plant(rows[cells.of_rows[rows] >= 0])
        self.n_asked = len(self.rows)
        self._plant(np.append(self.rows, self._leaders(answers)))

        places = self.places
        points = cells.smooth[places]
        found = nearest(cells.smooth, among=points, count=min(2 * _HEARD, len(points)))
        # However many other seeds are nearer, a cell hears the most typical of its own cluster.
        count = cells.clusters.max() + 1
        own = best_in_each(-cells.offsets[places], cells.clusters[places], count)[cells.clusters]
        numbers = np.column_stack([found.numbers, own])
        cosines = np.column_stack([found.cosines, np.vecdot(cells.smooth, points[own])])
        cosines[(found.numbers == own[:, None]).any(axis=1), -1] = -np.inf
        distances = self._distances(cosines, places[numbers], cells.clusters[:, None])
        self.heard, self.distances = _nearest_few(numbers, distances)

    @property
    def places(self) -> np.ndarray:
        """Each seed's cell."""
        return self.cells.of_rows[self.rows]

    def add(self, row: int) -> None:
        """Make a seed of a row, unless it is one or is in no cell. No array is changed in place."""
        if row in self.seeds or (place := self.cells.of_rows[row]) < 0:
            return
        new = self.distances_from(np.array([place]), slice(None))[:, 0]
        near = np.flatnonzero(new < self.distances[:, -1])
        heard = np.column_stack([self.heard[near], np.full(len(near), len(self.rows))])
        distances = np.column_stack([self.distances[near], new[near]])
        self.heard, self.distances = self.heard.copy(), self.distances.copy()
        self.heard[near], self.distances[near] = _nearest_few(heard, distances)
        self.seeds, self.rows = self.seeds | {row: len(self.rows)}, np.append(self.rows, row)

    def distances_from(self, places: np.ndarray, cells: np.ndarray | slice) -> np.ndarray:
        """From each of ``cells``, to seeds that would be in the cells ``places``."""
        cosines = self.cells.smooth[cells] @ self.cells.smooth[places].T
        return self._distances(cosines, places, self.cells.clusters[cells, None])

    def grouping(self, answers: Sequence[Answer]) -> Grouping:
        """The groups of the seeds.

        A "same" is less sure if its chain is denied at its ends, and if those are far apart.
        """
        answers = [a for a in evidence(answers) if a.first in self.seeds and a.second in self.seeds]
        ends = np.array([self.seeds[row] for row in ends_of(answers).ravel().tolist()], int)
        points = self.cells.smooth[self.cells.of_rows[self.rows[ends]]]
        ends, same = ends.reshape(-1, 2), np.array([answer.same for answer in answers], bool)
        chains = components(ends[same], len(self.rows))
        denials = ends[~same & np.equal(*chains[ends.T])].ravel()
        denied = np.bincount(denials, minlength=len(self.rows))[ends].sum(axis=1)
        order = np.lexsort((-np.vecdot(points[::2], points[1::2]), denied))
        labels = self.known[self.rows]
        _, firsts, places = np.unique(labels, return_index=True, return_inverse=True)
        start = np.where(labels >= 0, firsts[places], np.arange(len(labels)))
        ordered = [answers[index] for index in order]
        return Grouping(start, labels >= 0, ordered, ends[order])

    def _plant(self, rows: np.ndarray) -> None:
        self.rows, self.seeds = rows, {row: seed for seed, row in enumerate(rows.tolist())}

    def _distances(self, cosines: np.ndarray, places: np.ndarray, own: np.ndarray) -> np.ndarray:
        factors = np.where(self.cells.clusters[places] == own, 1, OTHER_CLUSTER)
        return (np.maximum(1 - cosines, 1e-6) * factors).astype(np.float32)

    def _leaders(self, answers: Sequence[Answer]) -> np.ndarray:
        """The typical row of each cluster that no seed speaks for.

        A seed does if it is in the inner half, or is the most typical of its group.
        """
        cells, places, groups = self.cells, self.places, self.grouping(answers).groups
        speaks = cells.offsets[places] <= 1
        speaks[best_in_each(-cells.offsets[places], groups, len(set(groups)))] = True
        middles = best_in_each(-cells.offsets, cells.clusters, cells.clusters.max() + 1)
        return cells.typical[np.delete(middles, cells.clusters[places[speaks]])]


def _nearest_few(seeds: np.ndarray, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ``_HEARD`` nearest in each row. Where seeds are fewer, the rest are infinitely far."""
    room = (0, 0), (0, max(0, _HEARD - seeds.shape[1]))
    seeds, distances = np.pad(seeds, room), np.pad(distances, room, constant_values=np.inf)
    best = np.argsort(distances, axis=1, kind="stable")[:, :_HEARD]
    return np.take_along_axis(seeds, best, 1), np.take_along_axis(distances, best, 1)
