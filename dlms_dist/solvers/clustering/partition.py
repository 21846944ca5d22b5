"""The search for the best partition of a graph, given the pairs.

Starts come from the graph's spectrum. Belief propagation moves single rows, and splitting every
cluster and merging greedily moves whole groups. One score judges all the results.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from dlms_dist.kernels.beliefs import evidence
from dlms_dist.kernels.classes import class_sums
from dlms_dist.kernels.cutting import fiedler
from dlms_dist.kernels.dense import gram, unit_rows
from dlms_dist.kernels.merging import merge
from dlms_dist.solvers.clustering.graph import Graph, adjacency, in_parallel, without_gaps
from dlms_dist.solvers.clustering.kmeans import kmeans
from dlms_dist.solvers.clustering.propagation import (
    EVEN,
    Answers,
    Beliefs,
    balance,
    one_hot,
    propagate,
    size_prior,
    unevenness,
    vote_floor,
)
from dlms_dist.solvers.common.subspace import effective_dimensions

#: What the score charges for a broken pair, in nats.
BROKEN_PAIR = 3

#: The score's weights for compact clusters, and for equal sizes while sizes are nearly equal.
_COMPACTNESS = 2
_EVENNESS = 1.5
#: Without a count, each halving of the clusters earns this times log 2 a row. More cuts up rings.
_FINENESS = 0.2
#: The first guess at the count starts from a cell for six anchors, within these bounds.
_CELLS = 400, 2000
#: A start has at most this many cells beyond the count: merging takes the square of their number.
_MOST_SPARE = 1000


def spectral_rows(
    graph: Graph,
    answers: Answers,
    trust: np.ndarray,
    count: int,
    width: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Eigenvectors of the graph, with must-links that attract and cannot-links that repel."""
    weights = trust * np.where(answers.same, 1.5, -1 / max(2, count - 1))
    return graph.spectrum(adjacency(answers.links, weights, len(graph.rows)), width, rng)


@dataclass(frozen=True)
class Search:
    """Partitions of ``graph`` into ``count`` clusters, or as many as fit best if that is None.

    ``trust`` is the chance that each answer is right, and ``noise`` the share that are wrong.
    """

    graph: Graph
    answers: Answers
    count: int | None
    trust: np.ndarray
    noise: float

    def run(
        self, n_starts: int, n_moves: int, rng: np.random.Generator, known: Beliefs | None = None
    ) -> Beliefs:
        """The best of several starts and of an earlier result, improved by ``n_moves`` moves."""
        n = len(self.graph.rows)
        count = self.count or (known.count if known else self.rough_count(rng))
        pool = [] if known is None else [self._refine(known.labels)]
        if n_starts:
            width = min(n, int(count * 1.6) + 1)
            vectors = spectral_rows(self.graph, self.answers, self.trust, count, width, rng)
            start = partial(self._start, vectors, count)
            pool += in_parallel("start-labels", start, enumerate(rng.spawn(n_starts)))
            last = vectors[:, -1:]
            if self.count and np.vdot(last, self.graph.spread(last)) > 0.97 * np.vdot(last, last):
                # Bursts of near copies shatter the graph, and its spectrum then says nothing.
                cells = _cells(self.graph.rows, count, 3, rng.spawn(1)[0])
                pool.append(self._refine(self._merge(cells, 0)))
        begun = max(map(_score, pool))
        for round_ in range(n_moves // 2):
            # Three fresh starts are enough, or one and the earlier result, and a move a round.
            if _agreeing(pool) >= (2 if known else 3) + round_:
                break
            move = partial(
                self._move, [found[1] for found in sorted(pool, key=_score, reverse=True)]
            )
            pool += in_parallel("split-merge", move, enumerate(rng.spawn(2), 2 * round_))
        if known is None and _agreeing(pool) == 1 and max(map(_score, pool)) == begun:
            # No move has bettered the best start or come back to it, so it may be far off.
            pool += in_parallel("start-labels", start, zip((1, 3, 1, 3), rng.spawn(4), strict=True))
        return max(pool, key=_score)[1]

    def score(self, labels: np.ndarray, count: int) -> float:
        """How well clusters predict neighbours, less a price for each broken pair.

        With a given count it also favours compact clusters, and equal sizes as long as they are
        nearly equal. Without one it gives a little for each further cluster.
        """
        n = len(labels)
        sizes = np.bincount(labels, minlength=count)
        shares = sizes[labels] / n
        value = np.log(0.05 * shares + self.graph.kept(labels)).sum(dtype=np.float64)
        value -= self._prices @ self.answers.broken(labels)
        if self.count is None:
            return value - _FINENESS * np.log(shares).sum()
        sums = class_sums(self.graph.rows, labels, count)
        value += self._compactness * np.linalg.norm(sums, axis=1).sum(dtype=np.float64)
        return value - _EVENNESS * n * EVEN * np.log1p(unevenness(sizes) / EVEN)

    @cached_property
    def _compactness(self) -> float:
        """The weight of compact clusters. It fades in few dimensions, where it would cut curves.

        A graph in more parts than clusters needs all of it: nothing else says which to join.
        """
        dimensions = effective_dimensions(gram(self.graph.rows - self.graph.rows.mean(axis=0)))
        if dimensions >= 6 or self.graph.n_parts() > (self.count or 0):
            return _COMPACTNESS
        return _COMPACTNESS * (dimensions / 6) ** 3

    @cached_property
    def _prices(self) -> np.ndarray:
        """What breaking each pair costs. A must-link costs less where many of them are slips."""
        slips = self.noise * len(self.answers.pairs.cannot) / max(1, len(self.answers.pairs.must))
        return BROKEN_PAIR * np.where(self.answers.same, max(0.25, 1 - 1.5 * slips), 1)

    def halve(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Cut every cluster in two at once, by the sign of its own Fiedler vector."""
        labels, must = without_gaps(labels)[0], self.answers.pairs.must
        links, weights = self.graph.edges
        links = np.concatenate([links, must])
        weights = np.concatenate([weights, 0.3 * self.trust[: len(must)]])
        inside = labels[links[:, 0]] == labels[links[:, 1]]
        start = rng.standard_normal(len(labels), dtype=np.float32)
        edges = links.compress(inside, axis=0), weights[inside]
        return 2 * labels + (fiedler(start, labels, edges, self.graph.hubs(labels)) > 0)

    def rough_count(self, rng: np.random.Generator) -> int:
        """How many clusters remain when a much finer partition is merged for as long as it pays."""
        rows = self.graph.rows
        smooth = unit_rows(self.graph.spread(self.graph.spread(rows)))
        most = np.clip(len(self.graph.anchors) // 6, *_CELLS)
        cells = kmeans(smooth, max(1, min(len(rows) // 4, most)), rng, 3)
        return int(self._merge(cells, 0).max()) + 1

    def _start(
        self, vectors: np.ndarray, count: int, job: tuple[int, np.random.Generator]
    ) -> tuple[float, Beliefs]:
        number, rng = job
        finer = (1, 2, 1, 3)[number % 4] * (1 if self.count else 2)
        width = int(count * (1 + 0.25 * (finer - 1) + 0.3 * rng.random()))
        cells = _cells(unit_rows(vectors[:, :width]), count, finer, rng)
        return self._refine(self._merge(cells, 0.5))

    def _move(
        self, pool: list[Beliefs], job: tuple[int, np.random.Generator]
    ) -> tuple[float, Beliefs]:
        number, rng = job

        def smoothed(found: Beliefs) -> np.ndarray:
            # A row that only its pair holds in a cluster would hide that pair's evidence.
            return self.graph.spread(self.graph.spread(found.values)).argmax(axis=1)

        best = pool[0]
        if number % 4 == 3:  # cross with another result
            cells = smoothed(pool[rng.integers(len(pool))]) * best.count + smoothed(best)
        else:
            cells = self.halve(smoothed(best), rng)
        if number % 2:
            cells = self.halve(cells, rng)
        even = _EVENNESS * balance(np.bincount(best.labels, minlength=best.count))
        return self._refine(self._merge(cells, even * rng.uniform(0.3, 1.3)))

    def _merge(self, cells: np.ndarray, evenness: float) -> np.ndarray:
        cells, size = without_gaps(cells)
        flows = class_sums(self.graph.spread(one_hot(cells, size)), cells, size)[:, :size]
        votes = np.zeros((size, size))
        weights = self.trust * self._prices * np.where(self.answers.same, 4 / 3, -1)
        np.add.at(votes, tuple(cells[self.answers.links.T]), weights)
        sums = class_sums(self.graph.rows, cells, size).astype(np.float64)
        groups = merge(
            np.bincount(cells).astype(np.float64),
            flows.astype(np.float64),
            votes,
            sums @ sums.T * (self._compactness**2 if self.count else 0),
            float(evenness if self.count else _FINENESS),
            self.count or max(1, self.answers.known.max() + 1),
            self.count is None,
        )
        return without_gaps(groups)[0][cells]

    def _refine(self, labels: np.ndarray) -> tuple[float, Beliefs]:
        count = self.count or max(labels.max(), self.answers.known.max()) + 1
        start = 0.8 * self.graph.spread(self.graph.spread(one_hot(labels, count)))
        start[:, :count] += 0.2 / count

        def sweep(prior_of: Callable[[np.ndarray], np.ndarray]) -> tuple[float, Beliefs]:
            def from_neighbours(values: np.ndarray) -> np.ndarray:
                prior = prior_of((np.ones(len(values), np.float32) @ values)[:count])
                return evidence(self.graph.spread(values), prior, vote_floor(count))

            found = propagate(from_neighbours, self.answers, start, count, self.noise)
            return self.score(found.labels, count), found

        best = sweep(size_prior)
        sizes, grown = (np.bincount(each, minlength=count) for each in (labels, best[1].labels))
        if (grown > 2 * sizes + 2).any() and best[0] < self.score(labels, count):
            # The offset for size has let a small cluster overrun a far larger one.
            best = max(best, sweep(lambda sizes: size_prior(sizes) ** 0.4), key=_score)
        return best


def _cells(rows: np.ndarray, count: int, finer: int, rng: np.random.Generator) -> np.ndarray:
    """A partition up to ``finer`` times as fine as ``count`` clusters, to be merged into them."""
    return kmeans(rows, min(count * finer, count + _MOST_SPARE, len(rows)), rng)


def _score(found: tuple[float, Beliefs]) -> float:
    return found[0]


def _agreeing(pool: list[tuple[float, Beliefs]]) -> int:
    """How many results are the best one. Among thousands of rows, borders never quite settle."""
    best, beliefs = max(pool, key=_score)
    slack = 1e-3 + 0.004 * max(0, len(beliefs.values) - 2000)
    return sum(best - score < slack for score, _ in pool)
