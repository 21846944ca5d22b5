"""The clustering loop: metric, neighbour graph, hierarchy, merging by evidence and refinement."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dlms_dist.blocks.matrix import Blocks, each
from dlms_dist.kernels.dense import unit_rows
from dlms_dist.kernels.linkage import Rule
from dlms_dist.kernels.neighbours import whiten
from dlms_dist.solvers.clustering import graph as graphs
from dlms_dist.solvers.clustering.answers import Answer, as_pairs, evidence
from dlms_dist.solvers.clustering.cells import Cells, make_cells, typical_rows
from dlms_dist.solvers.clustering.graph import intersect, without_gaps
from dlms_dist.solvers.clustering.groups import spread
from dlms_dist.solvers.clustering.hierarchy import Tree, agglomerate
from dlms_dist.solvers.clustering.islands import join_islands
from dlms_dist.solvers.clustering.known import fill, with_known, with_labels_in_place
from dlms_dist.solvers.clustering.level import LEVEL_LINKS, Levels
from dlms_dist.solvers.clustering.metric import Metric
from dlms_dist.solvers.clustering.refinement import doubts, refine
from dlms_dist.solvers.clustering.sampling import FIRST_NOISE, Sampling
from dlms_dist.solvers.clustering.search import find_neighbours
from dlms_dist.solvers.common.pairs import Pairs, together

#: The fewest and the most rounds. Each after the first learns the metric from the clusters too.
ROUNDS = 2, 6
#: Between those, rounds go on until this many rows have been clustered: few rows learn slowly.
ROUND_ROWS = 16_000
#: The merges and refinements in a round. Each starts again from the cells, so it can undo a merge.
CYCLES = 2
#: With this many must-links for each of a given count of classes, the first cycle stops at halves.
STAGED_LINKS = 50
#: Cells have this power of a class's size: large enough to hold pairs, and small enough to be pure.
CELL_POWER = 0.5
#: The nats by which must-links may lower the graph's level. Look-alikes would take it far lower.
MOST_FINER = 0.5

#: The first round keeps one must-link in so many from the metric, to choose the level by.
_HELD_OUT = 3
#: The width of the prior on the logarithm of a class's size: at first, and when all are equal.
_FIRST_SPREAD, _LEAST_SPREAD = 0.5, 0.15
#: Clusters this many nats below the next round's level were splinters, and teach no size.
_LOST = 2.5
#: Two rounds agree if their BCubed precision and recall on each other are above this.
_SETTLED = 0.99


@dataclass(frozen=True)
class Lesson:
    """What one round passes to the next, which is all that a checkpoint needs.

    The logarithmic sizes of its clusters, the ``labels``, have the centre ``log_size`` and a
    ``spread``. ``level`` is the graph's own. ``by_links`` has the must-links' say, their level and
    their class size.
    """

    rounds: int = 0
    labels: np.ndarray | None = None
    log_size: float = 0.0
    spread: float = 1e6
    noise: float = 0.0
    level: float = 0.0
    by_links: tuple[float, ...] = 0.0, 0.0, 1.0


@dataclass(frozen=True)
class Space:
    """Unit ``rows`` in one metric, and their graph. ``ranks`` are their leaves of ``tree``."""

    whitening: np.ndarray
    rows: Blocks
    neighbours: Blocks
    graph: Blocks
    ranks: np.ndarray
    tree: Tree


@dataclass(frozen=True)
class Round:
    """The space that a round clustered, and what it found there.

    ``votes`` is the share of a row's neighbours and pairs that speak for its label. Rows are
    ``fixed`` by their labels or answers. ``doubts`` are the chances that each pair is wrong.
    """

    space: Space
    labels: np.ndarray
    votes: np.ndarray
    fixed: np.ndarray
    doubts: np.ndarray
    lesson: Lesson


class Engine:
    """Clusters of ``embedded`` rows: ``count`` of them, or as many as there seem to be.

    ``known`` has each row's certain label, numbered from 0, or -1. Those and the answers
    each settle a region, while ``pairs`` are evidence in the graph. The must-links that are
    ``suspects`` do not teach the metric.
    """

    def __init__(
        self,
        embedded: Blocks,
        pairs: Pairs,
        suspects: np.ndarray,
        known: np.ndarray,
        count: int | None,
        seed: int,
    ) -> None:
        self.pairs, self.known, self.count, self._seed = pairs, known, count, seed
        self.metric = Metric(embedded)
        self.ends, self._first_ends = graphs.place_pairs(self.metric.rows, pairs)
        self._sampling = Sampling(
            self._units(self.metric.whitening(pairs.must[:0])), pairs, suspects, seed
        )
        self._by_labels = with_known(
            pairs.select(np.zeros(len(pairs), bool)), known, np.random.default_rng(seed)
        )

    def solve(
        self, answers: Sequence[Answer], lesson: Lesson, keep: Callable[[Lesson], None] | None
    ) -> Round:
        """The last round of those that follow ``lesson``. ``keep`` gets the others' lessons."""
        most = np.clip(ROUND_ROWS // len(self.known), *ROUNDS)
        while True:
            result = self._round(lesson, evidence(answers))
            if result.lesson.rounds >= most or self._is_settled(result, lesson.labels):
                return result
            lesson = result.lesson
            del result  # the workers need not keep two graphs
            if keep:
                keep(lesson)

    def _is_settled(self, result: Round, before: np.ndarray | None) -> bool:
        """Whether the clusters are those of ``before``, or break no pair and hardly an edge."""
        if before is not None and _agree(before, result.labels):
            return True
        if before is None and result.lesson.by_links[0]:  # some must-links were held out
            return False
        is_whole = (together(result.labels, self.pairs.links) == self.pairs.same).all()
        return is_whole and graphs.cut_share(result.space.graph, result.labels) < 1 - _SETTLED

    def _round(self, lesson: Lesson, answers: Sequence[Answer]) -> Round:
        n, sampling = len(self.known), self._sampling
        has_seeds = bool(answers) or self.known.max() >= 0
        # Seeds join the graph's clusters more surely than they cut them, so they get a finer start.
        count = self.count and min(n, self.count * (1 + has_seeds))
        if not lesson.rounds:
            lesson = replace(lesson, noise=min(FIRST_NOISE, sampling.most_noise))
        must = sampling.believed(lesson.noise)
        # The metric draws its own must-links together, so they would make classes look small.
        held = (np.arange(len(must)) % _HELD_OUT == 1) & (not lesson.rounds and not count)
        space = self._space(
            np.vstack([must[~held], as_pairs(answers, self._by_labels).must]), lesson
        )
        levels = Levels(space.tree, space.ranks[must[held]])
        if count:
            level, size, least = levels.of_count(count), n / count, -np.inf
        else:
            # A metric that has learned from clusters favours them, so the level must not sink.
            own = levels.of_graph(self.metric.dimensions(space.whitening))
            lesson = replace(lesson, level=max(own, lesson.level))
            level, lesson = self._level(levels, space.ranks, must, int(held.sum()), lesson)
            size, least = lesson.by_links[2], 0.0
        rule = Rule(True, least, levels.height(level), size, float(n), *sampling.spans)
        believed = len(must) / max(1, len(self.pairs.must))
        rule = rule._replace(believed=believed, to_the_end=bool(count))
        if not lesson.rounds or lesson.log_size < level - _LOST:
            lesson = replace(lesson, log_size=float(level), spread=_FIRST_SPREAD)

        graph, merges = space.graph, min(levels.merges(CELL_POWER * level) - 1, n - (count or 1))
        labels = space.tree.cut(merges)[space.ranks]
        moved = without_gaps(refine(graph, self.ends, labels, None, lesson.noise).labels)
        labels = cells = moved if moved.max() + 1 >= (count or 0) else labels
        # So many pairs move single rows well, and then say much more about halves than about cells.
        is_staged = bool(count) and len(must) >= STAGED_LINKS * (count or 0)
        if count and is_staged:
            halves = min(int(cells.max()) + 1, 2 * count)
            rule = rule._replace(log_size=lesson.log_size, spread=lesson.spread)
            labels = self._merge(graph, cells, rule, halves)
            labels = cells = self._settle(graph, labels, None, halves, lesson.noise)[0]
        for _ in range(CYCLES - is_staged):
            rule = rule._replace(log_size=lesson.log_size, spread=lesson.spread)
            labels = self._merge(graph, intersect(cells, labels), rule, count)
            labels, votes, wrong, noise = self._settle(graph, labels, None, count, lesson.noise)
            log_sizes = np.log(np.bincount(labels))[labels]
            middle = float(np.median(log_sizes))
            width = _LEAST_SPREAD + 1.48 * float(np.median(np.abs(log_sizes - middle)))
            lesson = replace(lesson, log_size=middle, spread=width, noise=noise)

        if not count:
            rng = np.random.default_rng([self._seed, lesson.rounds])
            labels = join_islands(space.rows, graph, labels, self.pairs, must, rng)
        fixed = self.known >= 0
        if has_seeds:
            labels, asked = self._spread(space, labels, answers, noise)
            if self.count and labels.max() >= self.count:
                labels = self._merge(graph, labels, rule, self.count)
            labels, fixed = with_labels_in_place(labels, self.known, self.count), fixed | asked
            labels, votes, wrong, _ = self._settle(graph, labels, fixed, self.count, noise)
            # Where the answers have joined clusters, the next round may start from larger ones.
            rise = max(0.0, np.log(np.bincount(labels)[labels]).mean() - log_sizes.mean())
            lesson = replace(lesson, level=lesson.level + rise, log_size=lesson.log_size + rise)
        lesson = replace(lesson, rounds=lesson.rounds + 1, labels=labels)
        return Round(space, labels, votes, fixed, wrong, lesson)

    def _space(self, must: np.ndarray, lesson: Lesson) -> Space:
        whitening = self.metric.whitening(must, lesson.labels)
        rows = self._units(whitening).persist("metric-whiten")
        rng = np.random.default_rng([self._seed, lesson.rounds])
        neighbours, cells = find_neighbours("neighbours", rows, self._n_neighbours(lesson), rng)
        graph = graphs.build_graph(rows, neighbours, self.ends)
        ranks = intersect(cells, np.arange(rows.n_rows))
        tree = agglomerate("hierarchy", graph, ranks, Rule())
        return Space(whitening, rows, neighbours, graph, ranks, tree)

    def _n_neighbours(self, lesson: Lesson) -> int:
        """Fewer than a typical class has rows, or every row would be tied to another class."""
        n = len(self.known)
        size = n / self.count if self.count else np.exp(lesson.log_size) if lesson.rounds else n
        return int(np.clip(size - 2, graphs.NEIGHBOURS // 2, graphs.NEIGHBOURS))

    def _level(
        self, levels: Levels, ranks: np.ndarray, must: np.ndarray, n_held: int, lesson: Lesson
    ) -> tuple[float, Lesson]:
        """The graph's own level, moved toward that of the held-out must-links."""
        if n_held:
            say = n_held / (n_held + LEVEL_LINKS)
            lesson = replace(lesson, by_links=(say, *levels.of_links()))
        own, (say, wanted, _) = lesson.level, lesson.by_links
        if wanted < own:  # pairs that were picked by eye make classes look small
            say *= self._sampling.randomness(levels.cut(own)[ranks], must)
            wanted = max(wanted, own - MOST_FINER)
        return say * wanted + (1 - say) * own, lesson

    def _settle(
        self,
        graph: Blocks,
        start: np.ndarray,
        fixed: np.ndarray | None,
        count: int | None,
        noise: float,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Refined labels that keep ``fixed`` rows and the ``count``; votes, doubts and noise."""
        refined = refine(graph, self.ends, start, fixed, noise)
        free = np.ones(len(start), bool) if fixed is None else self.known < 0
        labels = without_gaps(fill(refined.labels, start, free, count or 0))
        wrong = doubts(refined.together[self._first_ends], self.pairs.same)
        return labels, refined.confidence, *wrong

    def _spread(
        self, space: Space, labels: np.ndarray, answers: Sequence[Answer], noise: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The graph's clusters, cut and joined by the answers; and the rows that those hold."""
        of_rows = make_cells(space.graph, self.ends, space.tree, space.ranks, labels, noise)
        points = unit_rows(graphs.cluster_sums("regions", space.rows, of_rows).gather("regions")[0])
        typical = typical_rows(space.rows, of_rows, points)
        task = partial(spread, known=self.known, answers=answers, count=self.count)
        cells = Cells(points, labels[typical], typical, of_rows)
        ((clusters, rows, own),) = each("regions", task, [cells], space.rows.runner)
        labels, asked = clusters[of_rows], np.zeros(len(labels), bool)
        labels[rows], asked[rows] = own, True
        return without_gaps(labels), asked

    def _merge(
        self, graph: Blocks, labels: np.ndarray, rule: Rule, count: int | None
    ) -> np.ndarray:
        tree = agglomerate("merge", graph, labels, rule)
        return tree.cut(tree.n_leaves - (count or 1))[labels]

    def _units(self, whitening: np.ndarray) -> Blocks:
        return self.metric.rows.map(whiten, matrix=whitening, centre=np.zeros(len(whitening)))


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    both = intersect(first, second)
    shared = np.bincount(both)[both]
    return all((shared / np.bincount(x)[x]).mean() > _SETTLED for x in (first, second))
