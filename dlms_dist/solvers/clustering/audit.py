"""Random questions that no fit learns from, and what they say of the clusters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dlms_dist.solvers.clustering.answers import AUDIT, Answer, ends_of
from dlms_dist.solvers.clustering.groups import Groups
from dlms_dist.solvers.common.pairs import together

#: One question in so many is of the audit.
AUDIT_EVERY = 10
#: Fewer audited pairs than this give no estimate.
LEAST_AUDIT = 8
#: Where nothing else is worth asking, the audit goes on to the size that 300 questions give it.
FULL_AUDIT = 30

#: The shares of the draws within a group, among the nearer rows outside it, and anywhere.
_SHARES = 0.5, 0.35, 0.15
#: The quantiles that make an estimate, and the resamplings that find them.
_QUANTILES, _DRAWS = (0.5, 0.05, 0.95), 2000


class Estimate(NamedTuple):
    """A share, and its 90% interval."""

    value: float
    low: float
    high: float


def audit_question(groups: Groups, rng: np.random.Generator) -> Answer:
    """A random row, and a partner that is often of its group or near it.

    Its ``chance`` is how many times as likely it was to be drawn as a pair taken at random.
    """
    cells = groups.regions.cells
    sizes = cells.sizes.astype(np.float64)
    # A large group has more of the pairs within groups than it has of the rows.
    firsts = 1 + groups.sizes[groups.of_cells] / (groups.sizes @ groups.sizes / sizes.sum())
    firsts /= sizes @ firsts
    first = rng.choice(len(sizes), p=sizes * firsts)
    is_own = groups.of_cells == groups.of_cells[first]
    # Nearness goes by rank, which needs no scale.
    order, nearness = np.argsort(-cells.smooth @ cells.smooth[first]), np.empty(len(sizes))
    nearness[order] = 1 / (np.cumsum((sizes * ~is_own)[order]) + sizes @ is_own) ** 1.5
    parts = np.array([is_own, nearness * ~is_own, np.ones(len(sizes))])
    weights = (_SHARES / np.maximum(parts @ sizes, 1e-300)) @ parts
    weights /= sizes @ weights
    second = rng.choice(len(sizes), p=sizes * weights)
    a, b = (int(rng.choice(np.flatnonzero(cells.of_rows == cell))) for cell in (first, second))
    return Answer(a, b, None, AUDIT, float(firsts[first] * weights[second] * sizes.sum() ** 2))


def audited(answers: Sequence[Answer]) -> list[Answer]:
    """The audit's answers."""
    return [answer for answer in answers if answer.kind == AUDIT and answer.same is not None]


def precision_and_recall(
    labels: np.ndarray, answers: Sequence[Answer]
) -> tuple[Estimate, Estimate] | None:
    """The share of pairs in a cluster that are the same, and of same pairs that are in one.

    Each audited pair is weighed by one over its chance. The intervals are a Bayesian bootstrap's,
    with half a pair of each outcome added, so that a few that are all right claim no certainty.
    """
    if len(answers := audited(answers)) < LEAST_AUDIT:
        return None
    inside = together(labels, ends_of(answers))
    same, weights = np.array([a.same for a in answers]), 1 / np.array([a.chance for a in answers])
    sizes = np.bincount(labels[labels >= 0]).astype(float)
    share = max(sizes @ (sizes - 1) / len(labels) / (len(labels) - 1), 1e-12)
    rng = np.random.default_rng(0)
    resampled = rng.exponential(size=(_DRAWS, len(same))) * weights

    def total(pairs: np.ndarray, outcome: bool, usual: float) -> np.ndarray:
        added = rng.gamma(0.5, size=_DRAWS)
        return resampled @ (pairs & (same == outcome)) + usual * added

    usual = weights[inside].mean() if inside.any() else 1.0
    right, wrong = (total(inside, outcome, usual) for outcome in (True, False))
    precision = right / (right + wrong)
    usual = np.median(weights[~inside]) if not inside.all() else 0.0
    missed = total(~inside, True, usual) / len(answers)
    recall = share * precision / (share * precision + missed)
    return _estimate(precision), _estimate(recall)


def _estimate(draws: np.ndarray) -> Estimate:
    return Estimate(*np.quantile(draws, _QUANTILES).tolist())
