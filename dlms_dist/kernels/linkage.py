"""Agglomeration within one graph, in rounds in which best neighbours merge."""

import math
from typing import NamedTuple

import numpy as np

from dlms_dist.kernels.graphs import CANNOT, MUST, NOISE, SIZE, WEIGHT, Graph, contract
from dlms_dist.kernels.jit import frozen, kernel

#: Affinity falls by this many nats as the cosine of two clusters' means falls by the root of their
#: rows' noise. The edges alone let chains of small clusters run together.
MEAN_WEIGHT = 53.0
#: The most that the graph alone can say for two clusters being one class, so that answers can
#: always overrule it. At the chosen level it says half of this.
MOST_PRIOR = 0.8
#: What a must-link adds to the prior: parts of a class may have no edge between them.
LINKED_PRIOR = 0.2
#: The weight of the prior on a class's size. With less, look-alike classes merge where no pair is.
SIZE_PRIOR = 2.5

#: A cluster hardly changes one this many times as large, so all that choose it join in one round.
_ABSORBED = 8
#: Stands for no weight, so that clusters tied only by pairs or by their means have an affinity.
_FAINT = 1e-5


class Rule(NamedTuple):
    """How to score a merge: by log affinity, or by ``evidence``, the log odds of one class.

    Parameters
    ----------
    least : merges that score less are not made.
    level : the log affinity at which the graph is undecided.
    class_size : the rows in a typical class, as the must-links measure it.
    must_span, cannot_span : among how many of a row's nearest each kind of pair seems drawn.
    log_size, spread : the centre and width of a prior on the logarithm of a class's size.
    believed : the share of the must-links that do not look like mistakes.
    to_the_end : go on until one cluster is left, even if the graph is in pieces.
    """

    evidence: bool = False
    least: float = -np.inf
    level: float = 0.0
    class_size: float = 1.0
    n_rows: float = 1.0
    must_span: float = 0.0
    cannot_span: float = 0.0
    log_size: float = 0.0
    spread: float = np.inf
    believed: float = 1.0
    to_the_end: bool = False


class Merges(NamedTuple):
    """Each merge joins the clusters of two ``leaves``, and takes in edges of these ``weights``.

    A merge comes after those that built its clusters, and its height is no greater.
    """

    leaves: np.ndarray
    heights: np.ndarray
    weights: np.ndarray


def agglomerate(
    graph: Graph, rule: Rule, ceilings: np.ndarray, outside: np.ndarray
) -> tuple[Merges, np.ndarray, np.ndarray]:
    """Merge for as long as the ``rule`` allows. Also gives each node's root, and those ceilings.

    A node's ceiling is the height at which it was made. ``outside`` is its heaviest edge to a node
    that this graph lacks; it waits for that node rather than merge along a much lighter edge.
    """
    leaves = roots = np.arange(len(graph.sums), dtype=np.int32)
    found = [Merges(np.empty((0, 2), np.int32), *np.empty((2, 0), np.float32))]
    ceilings, outside = np.array(ceilings, np.float32), np.array(outside, np.float32)
    while len(graph.others):
        edges, scores = np.full(len(leaves), -1), np.full(len(leaves), rule.least, np.float32)
        given = *graph[:3], _directions(graph), graph.counts, outside
        _best_edges(*map(frozen, given), rule, edges, scores)
        moved, targets, mutual = _choose(graph, edges, scores)
        if not len(moved):
            break
        heights = np.minimum(scores[moved], np.minimum(ceilings[moved], ceilings[targets]))
        ceilings[targets[mutual]] = heights[mutual]
        np.maximum.at(outside, targets, outside[moved])
        stays = np.ones(len(leaves), bool)
        stays[moved] = False
        groups = np.cumsum(stays, dtype=np.int32) - 1
        groups[moved] = groups[targets]
        direct = graph.values[edges[moved], WEIGHT]
        graph, dropped = contract(graph, groups, groups[stays], groups)
        pairs = np.stack([leaves[moved], leaves[targets]], axis=1)
        found.append(Merges(pairs, heights, (dropped[moved, WEIGHT] + direct) / 2))
        roots, leaves, ceilings, outside = (
            groups[roots],
            leaves[stays],
            ceilings[stays],
            outside[stays],
        )
    merges = Merges(*map(np.concatenate, zip(*found, strict=True)))
    return merges, leaves[roots], ceilings[roots]


def _directions(graph: Graph) -> np.ndarray:
    """The means, scaled as if they had no noise: else a small cluster is unlike every other."""
    squares = np.einsum("ij,ij->i", graph.sums, graph.sums)
    signal = np.maximum(squares - graph.counts[:, NOISE], squares / 5)
    return graph.sums / np.sqrt(signal + np.float32(1e-20))[:, None]


def _choose(graph: Graph, edges: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
    """The nodes that move, the nodes that they join, and whether each of those chose back."""
    nodes, sizes = np.arange(len(edges)), graph.counts[:, SIZE]
    best = np.where(edges >= 0, graph.others[edges], nodes)
    mutual = (best[best] == nodes) & (edges >= 0)
    moves = mutual & ((sizes < sizes[best]) | ((sizes == sizes[best]) & (nodes > best)))
    moves |= ~mutual & (sizes[best] >= _ABSORBED * sizes)
    if not moves.any() and (edges >= 0).any():  # rounding has made a ring of near ties
        first = np.where(edges >= 0, scores, -np.inf).argmax()
        moves[first] = mutual[first] = True
    moved = np.flatnonzero(moves & ~moves[best])
    return moved, best[moved], mutual[moved]


@kernel
def _log_odds(
    affinity: float,
    first: np.ndarray,
    second: np.ndarray,
    edge: np.ndarray,
    rule: Rule,
) -> float:
    """Whether two clusters are one class, by the graph's prior and the answers between them."""
    trust = rule.believed**2
    a, b, must, cannot = first[SIZE], second[SIZE], edge[MUST] * trust, edge[CANNOT]
    prior = MOST_PRIOR / (1 + math.exp(min(rule.level - affinity, 200.0)))
    prior += trust**2 * LINKED_PRIOR * (1 - prior / MOST_PRIOR) * (must > 0)
    # The cannot-links to expect between them if they are two classes, and the must-links if one.
    # Half of those will do, since even clusters that are mostly of one class are not pure.
    apart = min(first[CANNOT] * b, second[CANNOT] * a) / rule.n_rows
    same = trust * (first[MUST] * b + second[MUST] * a) / (4 * max(a + b, rule.class_size))
    # Pairs that were picked by eye say nothing by their absence, only by their answers.
    same += (1 - min(1.0, rule.must_span / (a + b)) ** 2) * (must + cannot - same)
    apart += (1 - min(1.0, rule.cannot_span / rule.n_rows) ** 2) * (must + cannot - apart)
    odds = (1 + must) / (1 / prior + same) * (1 / (1 - prior) + apart) / (1 + cannot)
    before = max(0.0, math.log(max(a, b)) - rule.log_size)
    after = max(0.0, math.log(a + b) - rule.log_size)
    growth = (after**2 - before**2) / (2 * rule.spread**2)
    score = math.log(odds * (2 / MOST_PRIOR - 1)) - SIZE_PRIOR * growth / (1 + must) ** 2
    # Likely merges go by their affinity. One against the odds costs the rows that it misplaces.
    return math.exp((affinity - rule.level) / 10) if score > 0 else score * a * b / (a + b)


@kernel
def _best_edges(
    pointers: np.ndarray,
    others: np.ndarray,
    values: np.ndarray,
    directions: np.ndarray,
    counts: np.ndarray,
    outside: np.ndarray,
    rule: Rule,
    edges: np.ndarray,
    scores: np.ndarray,
) -> None:
    for i in range(len(edges)):
        own = directions[i]
        for edge in range(pointers[i], pointers[i + 1]):
            j, weight = others[edge], values[edge, WEIGHT]
            a, b = counts[i, SIZE], counts[j, SIZE]
            if 2 * weight < max(outside[i], outside[j]):
                continue
            if weight == 0 and not (rule.evidence or rule.to_the_end):
                continue
            score = np.log(weight / np.sqrt(a * b) + np.float32(_FAINT))
            if score < scores[i] and not rule.evidence:  # the means can only lower it
                continue
            cosine, other = np.float32(0), directions[j]
            for column in range(len(own)):
                cosine += own[column] * other[column]
            noise = (counts[i, NOISE] + counts[j, NOISE]) / (a + b) + 1e-7
            score += np.float32(MEAN_WEIGHT * math.sqrt(noise) * min(float(cosine) - 1, 0.0))
            if rule.evidence:
                score = np.float32(_log_odds(score, counts[i], counts[j], values[edge], rule))
            if score > scores[i] or (score == scores[i] and edges[i] >= 0 and j < others[edges[i]]):
                edges[i], scores[i] = edge, score
