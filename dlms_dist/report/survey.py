"""Which items stand for a clustering, found from one bounded sample of its rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dlms_dist.blocks.runners import serial_blas
from dlms_dist.blocks.sources import Data, local
from dlms_dist.report.layout import lay_out
from dlms_dist.solvers.common.centred import SAMPLE_ELEMENTS

#: The most rows that are read and mapped, whatever the collection's size.
SAMPLE_ROWS = 3000
#: The most items in all galleries together.
GALLERY_ROWS = 1600
#: The most typical members in one gallery. It has half as many doubtful ones.
TYPICAL = 8
#: The most items shown of those that fit no cluster.
UNPLACED_ROWS = 24


@dataclass(frozen=True)
class Gallery:
    """A cluster's most typical rows and its most doubtful ones, the extremes first."""

    cluster: int
    size: int
    confidence: float
    typical: np.ndarray
    doubtful: np.ndarray


class Survey:
    """A look at the fitted ``ConstrainedClustering`` ``model`` of ``data``.

    Without ``data``, the items' confidence is all that tells them apart.

    Attributes
    ----------
    clusters, sizes : ndarray of shape (c,)
        The cluster numbers in use, rising, and their sizes.
    unplaced : ndarray of shape (u,)
        The rows that fit no cluster.
    rows : ndarray of shape (s,)
        The sample, rising. It holds every row of a small collection.
    items : ndarray of shape (s, d)
    space : ndarray of shape (s, k)
        The sample in the space that was clustered.
    """

    def __init__(self, model: Any, data: Data | None) -> None:
        self.labels, self.confidence = np.asarray(model.labels_), np.asarray(model.confidence_)
        if data and data.n_rows != len(self.labels):
            raise ValueError(
                f"X has {data.n_rows:,} rows, but the model was fitted on {len(self.labels):,}"
            )
        self._rng = np.random.default_rng(0)
        self.unplaced = np.flatnonzero(self.labels < 0)
        self.clusters, self.sizes = np.unique(self.labels[self.labels >= 0], return_counts=True)
        budget = min(SAMPLE_ROWS, max(64, SAMPLE_ELEMENTS // (data.width if data else 1)))
        shown = np.sort(np.argsort(-self.sizes, kind="stable")[: min(GALLERY_ROWS, budget) // 2])
        order = np.argsort(self.labels, kind="stable")[len(self.unplaced) :]
        ends = np.cumsum(self.sizes)
        self._members = {
            int(self.clusters[index]): order[ends[index] - self.sizes[index] : ends[index]]
            for index in shown
        }
        self.rows = self._sample(budget)
        if data:
            self.items = data.blocks.take("sample-rows", self.rows)
            sample = local(self.items.reshape(-1, *data.item_shape))
            self.space = np.asarray(model.transform(sample))
        else:
            self.space = np.empty((len(self.rows), 0))

    @cached_property
    def places(self) -> np.ndarray:
        """The sample on a 2-D map, within the unit square."""
        with serial_blas:
            return lay_out(self.space, self._rng)

    @cached_property
    def galleries(self) -> list[Gallery]:
        """One for each cluster, or for the largest if there are too many to show."""
        room = min(TYPICAL + TYPICAL // 2, GALLERY_ROWS // max(1, len(self._members)))
        return [self._gallery(cluster, rows, room) for cluster, rows in self._members.items()]

    def some_unplaced(self, most: int = UNPLACED_ROWS) -> np.ndarray:
        """A random few of ``unplaced``, rising. They have no centre to be typical of."""
        count = min(most, len(self.unplaced))
        return np.sort(np.random.default_rng(0).choice(self.unplaced, count, replace=False))

    def middles(self, most: int = 60) -> dict[int, int]:
        """For each of the largest clusters, which of ``places`` has room for its number."""
        found: dict[int, int] = {}
        for cluster in sorted(self._members, key=lambda c: -len(self._members[c]))[:most]:
            own = np.flatnonzero(self.labels[self.rows] == cluster)
            # A member's place: the middle of a cluster that is drawn in two parts is in neither.
            offsets = self.places[own] - np.median(self.places[own], axis=0)
            middle = int(own[np.abs(offsets).sum(axis=1).argmin()])
            gaps = np.abs(self.places[list(found.values())] - self.places[middle])
            if not (gaps < (0.04, 0.028)).all(axis=1).any():
                found[cluster] = middle
        return found

    def _sample(self, budget: int) -> np.ndarray:
        """Some of each cluster's surer half, however small the cluster, and the rest at random."""
        n = len(self.labels)
        if n <= budget:
            return np.arange(n)
        each = int(np.clip(budget // 2 // max(1, len(self._members)), 1, 2 * TYPICAL))
        chosen = []
        for rows in self._members.values():
            surer = rows[self.confidence[rows] >= np.median(self.confidence[rows])]
            chosen.append(self._rng.choice(surer, min(each, len(surer)), replace=False))
        rest = self._rng.choice(n, budget - sum(map(len, chosen)), replace=False)
        return np.unique(np.concatenate([*chosen, rest]))

    def _gallery(self, cluster: int, rows: np.ndarray, room: int) -> Gallery:
        confidence = self.confidence[rows]
        sampled = np.flatnonzero(self.labels[self.rows] == cluster)
        points = self.space[sampled]
        likeness = np.full(len(rows), np.inf)
        known = np.searchsorted(rows, self.rows[sampled])
        likeness[known] = -np.square(points - points.mean(axis=0)).sum(axis=1)
        count = min(len(rows), room)
        doubtful = np.lexsort((likeness, confidence))[: (count + 1) // 3]
        known = np.setdiff1d(known, doubtful)
        unsure = confidence[known] < np.median(confidence)
        typical = known[np.lexsort((-likeness[known], unsure))][: count - len(doubtful)]
        if not len(typical):  # every sampled member ties for the lowest confidence
            typical, doubtful = doubtful[:1], doubtful[1:]
        return Gallery(cluster, len(rows), float(confidence.mean()), rows[typical], rows[doubtful])
