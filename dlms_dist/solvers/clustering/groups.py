"""What the answers make of the regions: groups of cells, their doubts and likely partners."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dlms_dist.kernels.classes import class_sums
from dlms_dist.kernels.dense import unit_rows
from dlms_dist.solvers.clustering.answers import JOIN, PLACE, SPLIT, Answer
from dlms_dist.solvers.clustering.cells import Cells
from dlms_dist.solvers.clustering.regions import OTHER_CLUSTER, Regions

#: The odds of being of a seed's class fall as this power of the distance to it.
FALLOFF = 4.0
#: The odds that a group of the usual size is a whole class, and the power of its size that they go
#: by. Without the power, whole classes are set beside each other for ever.
WHOLE = 3.0, 1.5
#: A group that was told from some others joins its likeliest partner from this chance on,
LIKELY = 0.4
#: and one that was never asked about from this share of the chance that it is a new class.
UNASKED = 0.35
#: The share of answers that is taken to be wrong.
WRONG = 0.05

#: The odds that all far groups share: the parts of a class need not lie near each other.
_FAR = 0.2
#: The latest answers of a kind, which correct the chances of the next.
_RECENT = 60
#: The groups for which partners are sought at once.
_SUBJECTS = 128


class Groups:
    """The groups of the seeds of ``regions``, by the ``answers``.

    Attributes
    ----------
    of_seeds, of_cells : ndarray
        Each one's group.
    sizes, labels, refusals, is_fresh : ndarray of shape (count,)
        Each group's rows; its known label or -1; the groups that it was told from; and whether it
        is one seed that was split from another group.
    """

    def __init__(self, regions: Regions, answers: Sequence[Answer]) -> None:
        self.regions, self.answers = regions, answers
        grouping = regions.grouping(answers)
        self.of_seeds, self.votes, self.joins = grouping.groups, grouping.votes, grouping.joins
        self.count = int(self.of_seeds.max()) + 1
        self.of_cells = self.of_seeds[regions.heard[:, 0]]
        self.sizes = np.bincount(self.of_cells, regions.cells.sizes, self.count)
        self.labels = np.full(self.count, -1)
        np.maximum.at(self.labels, self.of_seeds, regions.known[regions.rows])
        self.refusals = np.bincount(np.array([a for a, _ in self.votes], int), minlength=self.count)
        was_split = np.isin(regions.rows, [a.first for a in answers if a.kind == SPLIT])
        self.is_fresh = np.bincount(self.of_seeds, np.where(was_split, 1, 2)) == 1

    @cached_property
    def gap(self) -> float:
        """The usual distance from a cell to the nearest seed of another group."""
        far = np.where(self._is_own, np.inf, self.regions.distances).min(axis=1)
        far = far[np.isfinite(far)]
        return float(np.median(far)) / OTHER_CLUSTER if len(far) else 1.0

    @cached_property
    def doubts(self) -> np.ndarray:
        """The chance that each cell is not of its group, but of another seed's or of a new one."""
        odds = self._odds(self.regions.distances)
        return 1 - (odds * self._is_own).sum(axis=1) / (odds.sum(axis=1) + 1)

    def recent(self, kind: str) -> list[Answer]:
        """The latest answers to such questions."""
        return [a for a in self.answers if a.kind == kind and a.same is not None][-_RECENT:]

    def surprise(self, kind: str, *, same: bool) -> float:
        """How many times as often as foreseen such questions have lately had this answer."""
        asked = self.recent(kind)
        foreseen = sum(a.chance if same else 1 - a.chance for a in asked)
        return (1 + sum(a.same == same for a in asked)) / (1 + foreseen)

    def partners(self, subjects: np.ndarray, *, only_larger: bool = False) -> np.ndarray:
        """For some groups, the chance that each group is of its class."""
        cells, places = self.regions.cells, np.full(self.count, -1)
        places[subjects] = np.arange(len(subjects))
        own = np.flatnonzero(places[self.of_cells] >= 0)
        points = cells.smooth[own] * cells.sizes[own, None]
        means = unit_rows(class_sums(points, places[self.of_cells[own]], len(subjects)))
        odds = self._odds(1 - self._nearest_seeds(means.astype(np.float32)))
        odds += _FAR / self.count
        for (a, b), votes in self.votes.items():
            if places[a] >= 0:
                odds[places[a], b] *= (WRONG / (1 - WRONG)) ** -min(votes, 0)
        odds[np.arange(len(subjects)), subjects] = 0
        odds[np.ix_(self.labels[subjects] >= 0, self.labels >= 0)] = 0
        if only_larger:  # or labelled: such a group never joins another
            ranks = np.argsort(np.lexsort((self.sizes, self.labels >= 0)))
            odds *= ranks > ranks[subjects, None]
        usual = np.exp(self.sizes @ np.log(self.sizes + 1) / self.sizes.sum())
        whole = WHOLE[0] * (self.sizes[subjects] / usual + 1e-3) ** WHOLE[1]
        return odds / (odds.sum(axis=1) + whole).astype(np.float32)[:, None]

    def calibrated(self, subjects: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """The ``chances`` of their partners, corrected by how such questions have turned out."""
        fresh, other = (
            self.surprise(kind, same=True) / self.surprise(kind, same=False)
            for kind in (PLACE, JOIN)
        )
        odds = chances * np.where(self.is_fresh[subjects], fresh, other).astype(np.float32)[:, None]
        return odds / (odds + (1 - chances))

    def clusters(self, count: int | None) -> np.ndarray:
        """Each group's cluster. It joins a larger partner if that is likely, or is needed."""
        clusters, offers = np.arange(self.count), []
        bars = np.where(self.labels >= 0, 1, 0 if count else self._bars())
        for subjects in np.array_split(clusters, -(-self.count // _SUBJECTS)):
            chances = self.calibrated(subjects, self.partners(subjects, only_larger=True))
            for group, partner in zip(subjects.tolist(), chances.argmax(axis=1), strict=True):
                if (chance := chances[group - subjects[0], partner]) > bars[group]:
                    offers.append((self.sizes[group] * (1 - 2 * chance), group, partner))
        for _, group, partner in sorted(offers)[: max(0, self.count - (count or 1))]:
            clusters[clusters == clusters[group]] = clusters[partner]
        return clusters

    def _bars(self) -> np.ndarray:
        """The chance from which each group joins its partner with no answer that says so."""
        regions, asked = self.regions, self.of_seeds[: self.regions.n_asked]
        # As Good and Turing would: of the clusters asked about, those alone in their groups.
        homes = regions.cells.clusters[regions.places[: regions.n_asked]]
        claims = np.unique(np.column_stack([asked, homes]), axis=0)
        new = (np.sum(np.bincount(claims[:, 0]) == 1) + 2) / (len(np.unique(homes)) + 3)
        # Labels alone may name a few clusters, and then they say nothing about the others.
        bars = np.full(self.count, UNASKED * new if self.answers or new < 0.5 else 1.0)
        bars[asked] = np.where(self.refusals[asked] > 0, LIKELY, 1)
        return bars

    @cached_property
    def _is_own(self) -> np.ndarray:
        return self.of_seeds[self.regions.heard] == self.of_cells[:, None]

    def _odds(self, distances: np.ndarray) -> np.ndarray:
        return np.maximum(distances / np.float32(self.gap), 1e-3) ** np.float32(-FALLOFF)

    def _nearest_seeds(self, points: np.ndarray) -> np.ndarray:
        """For each of ``points``, the cosine of each group's nearest seed."""
        firsts, seeds, others = self._seed_points
        cosines = points @ firsts.T
        if len(seeds):
            groups, starts = np.unique(seeds, return_index=True)
            more = np.maximum.reduceat(points @ others.T, starts, axis=1)
            cosines[:, groups] = np.maximum(cosines[:, groups], more)
        return cosines

    @cached_property
    def _seed_points(self) -> tuple[np.ndarray, ...]:
        """Each group's first seed's point; and the groups of the other seeds, and their points."""
        order = np.argsort(self.of_seeds, kind="stable")
        is_first = np.diff(self.of_seeds[order], prepend=-1) > 0
        places, points = self.regions.places[order], self.regions.cells.smooth
        return points[places[is_first]], self.of_seeds[order[~is_first]], points[places[~is_first]]


def spread(
    cells: Cells, *, known: np.ndarray, answers: Sequence[Answer], count: int | None
) -> tuple[np.ndarray, ...]:
    """Each cell's cluster by the answers; and the rows that those were about, with their own."""
    regions = Regions(cells, known, answers)
    groups = Groups(regions, answers)
    clusters, asked = groups.clusters(count), slice(regions.n_asked)
    return clusters[groups.of_cells], regions.rows[asked], clusters[groups.of_seeds[asked]]
