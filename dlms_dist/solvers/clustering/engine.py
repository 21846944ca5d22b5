"""The clustering loop: metric, neighbour graph, hierarchy, merging by evidence and refinement."""

from dataclasses import dataclass, replace

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.kernels.linkage import Rule
from dlms_dist.kernels.neighbours import whiten
from dlms_dist.solvers.clustering import graph as graphs
from dlms_dist.solvers.clustering.graph import intersect, without_gaps
from dlms_dist.solvers.clustering.hierarchy import Tree, agglomerate
from dlms_dist.solvers.clustering.known import fill, with_labels_in_place
from dlms_dist.solvers.clustering.level import CAUTION, LEVEL_LINKS, Levels, randomness
from dlms_dist.solvers.clustering.metric import Metric
from dlms_dist.solvers.clustering.refinement import doubts, refine
from dlms_dist.solvers.clustering.search import find_neighbours
from dlms_dist.solvers.common.pairs import Pairs

#: Each round after the first learns the metric again, from the clusters too.
ROUNDS = 2
#: The merges and refinements in a round. Each starts again from the cells, so it can undo a merge.
CYCLES = 2
#: The first round keeps one must-link in so many from the metric, to choose the level by.
HELD_OUT = 3
LINK_SHIFT = COUNT_SHIFT = 0.0
#: The narrowest prior on the logarithm of a class's size, for when all are found equal.
LEAST_SPREAD = 0.15


@dataclass(frozen=True)
class Lesson:
    """What one round passes to the next, which is all that a checkpoint needs."""

    rounds: int = 0
    within: np.ndarray | None = None
    log_size: float = 0.0
    spread: float = 1e6
    noise: float = 0.0
    by_links: tuple[float, ...] = 0.0, 0.0, 1.0


@dataclass(frozen=True)
class Round:
    """The space that a round clustered, and what it found there.

    ``ranks`` are the rows' places among the leaves of ``tree``. ``doubts`` are the chances that
    each answer is wrong.
    """

    whitening: np.ndarray
    rows: Blocks
    neighbours: Blocks
    graph: Blocks
    ranks: np.ndarray
    tree: Tree
    rule: Rule
    labels: np.ndarray
    confidence: np.ndarray
    doubts: np.ndarray
    lesson: Lesson


class Engine:
    """Clusters of ``embedded`` rows: ``count`` of them, or as many as there seem to be.

    ``known`` has each row's certain label, numbered from 0, or -1.
    """

    def __init__(
        self, embedded: Blocks, pairs: Pairs, known: np.ndarray, count: int | None, seed: int
    ) -> None:
        self.pairs, self.known, self.count, self._seed = pairs, known, count, seed
        self.metric = Metric(embedded)
        self.ends, self._first_ends = graphs.place_pairs(self.metric.rows, pairs)
        plain = self._units(self.metric.whitening(pairs.must[:0]))
        self._random = randomness(plain, pairs.must), randomness(plain, pairs.cannot)

    def run(self, lesson: Lesson) -> Round:
        """The round that follows ``lesson``."""
        n, must = len(self.known), self.pairs.must
        # The metric draws its own must-links together, so they would make classes look small.
        held = (np.arange(len(must)) % HELD_OUT == 1) & (not lesson.rounds and not self.count)
        whitening = self.metric.whitening(must[~held], lesson.within)
        rows = self._units(whitening).persist("metric-whiten")
        rng = np.random.default_rng([self._seed, lesson.rounds])
        neighbours, cells = find_neighbours("neighbours", rows, graphs.NEIGHBOURS, rng)
        graph = graphs.build_graph(rows, neighbours, self.ends)
        ranks = intersect(cells, np.arange(n))
        tree = agglomerate("hierarchy", graph, ranks, Rule())
        levels = Levels(tree, ranks[must[held]])
        if self.count:
            level, size, least = np.log(n / self.count) - COUNT_SHIFT, n / self.count, -np.inf
        else:
            if held.any():
                say = self._random[0] * held.sum() / (held.sum() + LEVEL_LINKS)
                lesson = replace(lesson, by_links=(float(say), *levels.of_links()))
            say, wanted, size = lesson.by_links
            level, least = say * (wanted + LINK_SHIFT) + (1 - say) * levels.of_graph(), 0.0
        rule = Rule(True, least, np.inf, levels.height(level), size, float(n), *self._random)

        labels = tree.cut(min(levels.merges(level - CAUTION), n - (self.count or 1)))[ranks]
        moved = without_gaps(refine(graph, self.ends, labels, None, lesson.noise).labels)
        labels = cells = moved if moved.max() + 1 >= (self.count or 0) else labels
        for _ in range(CYCLES):
            rule = rule._replace(log_size=lesson.log_size, spread=lesson.spread)
            labels = self._merge(graph, intersect(cells, labels), rule)
            labels, confidence, wrong, noise = self.settle(graph, labels, lesson.noise)
            log_sizes = np.log(np.bincount(labels))[labels]
            middle = float(np.median(log_sizes))
            spread = LEAST_SPREAD + 1.48 * float(np.median(np.abs(log_sizes - middle)))
            lesson = replace(lesson, log_size=middle, spread=spread, noise=noise)
        if lesson.rounds + 1 < ROUNDS:
            lesson = replace(lesson, within=self.metric.of_clusters(labels))
        lesson = replace(lesson, rounds=lesson.rounds + 1)
        space = whitening, rows, neighbours, graph, ranks, tree, rule
        return Round(*space, labels, confidence, wrong, lesson)

    def settle(
        self, graph: Blocks, labels: np.ndarray, noise: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Refined labels that keep the known ones and the count; confidence, doubts and noise."""
        start = with_labels_in_place(labels, self.known, self.count)
        refined = refine(graph, self.ends, start, self.known >= 0, noise)
        labels = without_gaps(fill(refined.labels, start, self.known < 0, self.count or 0))
        confidence = refined.confidence
        return labels, confidence, *doubts(refined.together[self._first_ends], self.pairs.same)

    def _merge(self, graph: Blocks, labels: np.ndarray, rule: Rule) -> np.ndarray:
        tree = agglomerate("merge", graph, labels, rule)
        return tree.cut(tree.n_leaves - (self.count or 1))[labels]

    def _units(self, whitening: np.ndarray) -> Blocks:
        return self.metric.rows.map(whiten, matrix=whitening, centre=np.zeros(len(whitening)))
