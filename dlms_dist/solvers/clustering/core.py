"""Clustering the rows that the driver holds: the metric, the graph and the labels in turn."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dlms_dist.kernels.dense import gram, unit_rows
from dlms_dist.kernels.neighbours import widen
from dlms_dist.solvers.clustering.graph import ExactGraph, Graph, LandmarkGraph, in_parallel
from dlms_dist.solvers.clustering.kmeans import centres_of, kmeans
from dlms_dist.solvers.clustering.metric import Metric
from dlms_dist.solvers.clustering.partition import BROKEN_PAIR, Search
from dlms_dist.solvers.clustering.propagation import (
    FIRST_NOISE,
    Answers,
    Beliefs,
    estimate_noise,
    one_hot,
    propagate,
)
from dlms_dist.solvers.clustering.voters import AnchorVoters, CentreVoters, Voters
from dlms_dist.solvers.common.pairs import Pairs

#: Up to this many rows in all, or for each cluster, every row is an anchor.
EXACT_ROWS = 4000
EXACT_ROWS_EACH = 50

_RELEARNINGS = 2
#: The share of "different" pairs that may have been answered "same", before there is an estimate.
_SLIPS = 0.03
#: In k-means, a row at the usual distance from a centre is exp(6) times less likely than one on it.
_CONCENTRATION = 6


@dataclass(frozen=True)
class Core:
    """The map to the clustered space, the rows there, their beliefs, and voters for other rows."""

    whitening: np.ndarray
    rows: np.ndarray
    beliefs: Beliefs
    voters: Voters


def first_trust(metric: Metric, pairs: Pairs, count: int, rng: np.random.Generator) -> np.ndarray:
    """The chance that each answer is right, before there are labels.

    With many clusters nearly every pair is "different", so a few slips make up many of the
    must-links. Those join rows as far apart as random ones. Far must-links are doubted to the
    extent that slips alone could explain how many there are.
    """
    trust, rows = np.ones(len(pairs)), unit_rows(metric.points)

    def cosines(links: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", rows[links[:, 0]], rows[links[:, 1]])

    share = max(0.5, 1 - 2 / count)
    limit = np.quantile(cosines(rng.integers(len(rows), size=(4000, 2))), share)
    far = np.flatnonzero(cosines(pairs.must) < limit)
    trust[far] = max(0.02, 1 - _SLIPS * len(pairs.cannot) * share / max(1, len(far)))
    return trust


def first_graph(
    metric: Metric, pairs: Pairs, trust: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[Graph, np.ndarray]:
    """The graph before there are labels, and its whitening."""
    n, m = len(metric.points), float(trust[: len(pairs.must)].sum())
    weight, must = metric.pair_term(pairs.must, trust[: len(pairs.must)])
    rows, whitening = metric.whitened((weight, must))
    graph: Graph
    if n <= max(EXACT_ROWS, EXACT_ROWS_EACH * count):
        # In a small cluster, a row's tenth neighbour is already a stranger.
        graph = ExactGraph(rows, int(np.clip(0.6 * n / count, 5, metric.recipe.neighbours)))
    else:
        graph = LandmarkGraph(rows, rows[rng.choice(n, n // 4, replace=False)])
        if not metric.recipe.rounds:
            graph = graph.rebuilt(rows)
    learned, share = 1 - metric.recipe.shrinkage, m / (2 * m + 100)
    for _ in range(metric.recipe.rounds):
        edges = graph.scatter(metric.points)
        rows, whitening = metric.whitened((learned * share, must), (learned * (1 - share), edges))
        graph = graph.rebuilt(rows)
    return graph, whitening


def graph_core(
    metric: Metric, answers: Answers, count: int | None, guess: int, rng: np.random.Generator
) -> Core:
    """Cluster, learn the metric and the trust in each answer from the result, and cluster again."""
    trust, noise = first_trust(metric, answers.pairs, guess, rng), FIRST_NOISE
    graph, whitening = first_graph(metric, answers.pairs, trust, guess, rng)
    beliefs = Search(graph, answers, count, trust, noise).run(4, 6, rng)
    tries = 2
    if isinstance(graph, LandmarkGraph):
        # So many labels measure the clusters' scatter well, and leave few axes worth keeping.
        keep = metric.recipe.keep or max(2, 23 / guess)
        metric, tries = metric.following(replace(metric.recipe, keep=keep, shrinkage=0.03)), 0
    learned, share = 1 - metric.recipe.shrinkage, 1 if metric.recipe.keep else 0.7
    for _ in range(_RELEARNINGS):
        before, values = beliefs.labels, beliefs.values
        trust, noise = 1 - beliefs.doubts, estimate_noise(beliefs.doubts)
        means = values.T @ metric.points / (values.sum(axis=0)[:, None] + 1e-6)
        terms = [(learned * share, gram(metric.points - values @ means))]
        if share < 1:
            terms.append((learned * (1 - share), graph.scatter(metric.points)))
        rows, whitening = metric.whitened(*terms)
        graph = graph.rebuilt(rows)
        beliefs = Search(graph, answers, count, trust, noise).run(tries, tries, rng, beliefs)
        settled = np.mean(before != beliefs.labels) < 0.005
        if settled and estimate_noise(beliefs.doubts) < 1.5 * noise:
            break
    if metric.recipe.noisy:
        # In white noise the graph's borders are ragged, and straight ones that cut about as
        # little are the better guess.
        straight = _around_centres(graph.rows, answers, beliefs.count, beliefs.labels, noise)[1]
        if graph.cut(straight.labels) < 1.25 * graph.cut(beliefs.labels):
            beliefs = straight
    beliefs = _without_gaps(beliefs, fill=count is not None)
    values = beliefs.values[:, : beliefs.count]
    voters = AnchorVoters(graph.anchors, graph.votes(values), values.sum(axis=0), graph.n_ties)
    return Core(whitening, graph.rows, beliefs, voters)


def kmeans_core(metric: Metric, answers: Answers, count: int, rng: np.random.Generator) -> Core:
    """Pairwise-constrained k-means: soft assignments, with the pairs' messages multiplied in."""
    must = answers.pairs.must
    trust = first_trust(metric, answers.pairs, count, rng)
    if metric.recipe.rounds > 1:  # it starts from nearly white axes, and counts on the edges
        graph, whitening = first_graph(metric, answers.pairs, trust, count, rng)
        rows = graph.rows
    else:
        rows, whitening = metric.whitened(metric.pair_term(must, trust[: len(must)]))

    fit = partial(_around_centres, rows, answers, count)
    starts = in_parallel(
        "start-labels", lambda own: fit(kmeans(rows, count, own), FIRST_NOISE), rng.spawn(8)
    )
    best = min(starts, key=lambda start: start[0])[1]
    _, beliefs, voters = fit(best.labels, estimate_noise(best.doubts))
    beliefs = _without_gaps(beliefs, fill=True)
    centres = centres_of(rows, beliefs.labels, count)
    return Core(whitening, rows, beliefs, replace(voters, anchors=centres))


def _around_centres(
    rows: np.ndarray, answers: Answers, count: int, labels: np.ndarray, noise: float
) -> tuple[float, Beliefs, CentreVoters]:
    """Soft k-means from ``labels``: its cost, its beliefs and its centres."""
    centres = centres_of(rows, labels, count)
    spread = 1 - np.einsum("ij,ij->i", rows, centres[labels]).mean()
    voters = CentreVoters(centres, _CONCENTRATION / max(float(spread), 1e-4))

    def from_centres(values: np.ndarray) -> np.ndarray:
        return voters.updated(voters.tally(rows, values)).evidence(rows)

    found = propagate(from_centres, answers, voters.evidence(rows), count, noise)
    tally = voters.tally(rows, one_hot(found.labels, count))
    spread = max(1 - np.linalg.norm(tally, axis=1).sum() / len(rows), 1e-4)
    cost = _CONCENTRATION * len(rows) * np.log(spread)
    cost += BROKEN_PAIR * answers.broken(found.labels).sum()
    return cost, found, voters.updated(tally)


def _without_gaps(beliefs: Beliefs, *, fill: bool) -> Beliefs:
    """Drop the empty clusters or, to ``fill`` them, give each the least certain row left."""
    labels, values = beliefs.labels.copy(), beliefs.values.copy()
    sizes = np.bincount(labels, minlength=beliefs.count)
    if not fill:
        kept = values[:, np.flatnonzero(sizes)]
        return Beliefs(widen(kept / kept.sum(axis=1)[:, None]), kept.shape[1], beliefs.doubts)
    for cluster in np.flatnonzero(sizes == 0):
        row = np.where(sizes[labels] > 1, values.max(axis=1), np.inf).argmin()
        sizes[labels[row]] -= 1
        labels[row] = cluster
        values[row] *= 0.49
        values[row, cluster] += 0.51
    return replace(beliefs, values=values)
