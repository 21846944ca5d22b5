"""Choosing the features and the metric's recipe, by how well they predict held-out must-links."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from dlms_dist.kernels.dense import unit_rows
from dlms_dist.solvers.clustering.core import first_graph, first_trust
from dlms_dist.solvers.clustering.graph import Graph, in_parallel
from dlms_dist.solvers.clustering.kmeans import kmeans
from dlms_dist.solvers.clustering.metric import Metric, Recipe
from dlms_dist.solvers.clustering.partition import spectral_rows
from dlms_dist.solvers.clustering.propagation import Answers
from dlms_dist.solvers.common.pairs import Pairs

_ISOTROPIC = Recipe(120, 0, 10, rounds=1, shrinkage=0.15)
_WHITE = Recipe(200, 1, 100, rounds=2, shrinkage=0.2)
_DISCRIMINANT = Recipe(120, 0, 10, keep=1, shrinkage=0.03)
_RECIPES = {
    "patches": [Recipe(120, 0.75, 50, rounds=1), _DISCRIMINANT, _ISOTROPIC, _WHITE],
    "rows": [Recipe(60, 0.5, 50, rounds=1), _DISCRIMINANT, _ISOTROPIC, _WHITE],
}

_FOLDS = 3
#: With fewer, held-out must-links would choose by chance.
_LEAST_MUST_LINKS = 12
_AMPLE_MUST_LINKS = 50
#: A smaller gain in the mean log rank did not carry over to accuracy.
_MARGIN = 0.02


@dataclass(frozen=True)
class Candidate:
    """A recipe for the features called ``view``, applied to the rows that the choice is made on."""

    view: str
    metric: Metric


def recipes_for(view: str, count: int, large: bool) -> list[Recipe]:
    """The recipes to try for a kind of features, the usual best first."""
    recipes = _RECIPES[view][: 2 if large else None]
    if count >= 50:  # many small clusters have few must-links, but their graph has many good edges
        recipes.append(Recipe(300, 0, 10, keep=max(0.15, 60 / count), rounds=2, shrinkage=0.05))
    return recipes


def adapted(recipes: list[Recipe], variances: np.ndarray, n_must: int) -> list[Recipe]:
    """The recipes to try on rows that have these variances along their principal axes."""
    if n_must >= _AMPLE_MUST_LINKS:
        # Shrunk whitening cannot silence a column in far larger units. With few must-links, faint
        # axes are left faint, as nothing would tell them from noise.
        recipes = [replace(recipe, floor=1e-3) for recipe in recipes]
    quarter = len(variances) // 4
    if quarter < 4 or variances[quarter] > 2 * variances[3 * quarter]:
        return recipes
    # A tail as flat as white noise hides the neighbours, so first try just the axes above it.
    width = 1 + int(np.sum(variances > 1.6 * variances[2 * quarter]))
    return [Recipe(width, 0, 50, neighbours=20, noisy=True), *recipes]


def informative_rows(
    n_rows: int, pairs: Pairs, known: np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    """``size`` sorted rows that hold as many whole pairs as is useful, must-links above all.

    Random rows of a large store would hold almost none.
    """
    if size >= n_rows:
        return np.arange(n_rows)
    taken = np.zeros(n_rows, bool)
    labelled = np.flatnonzero(known >= 0)
    taken[labelled[np.unique(known[labelled], return_index=True)[1]]] = True
    for links, share in ((pairs.must, 0.7), (pairs.cannot, 0.9)):
        room = max(0, int(share * size - np.count_nonzero(taken))) // 2
        taken[links[rng.choice(len(links), min(room, len(links)), replace=False)]] = True
    others = np.flatnonzero(~taken)
    taken[rng.choice(others, max(0, size - n_rows + len(others)), replace=False)] = True
    return np.flatnonzero(taken)


def choose(
    first: Candidate,
    rivals: Callable[[], list[Candidate]],
    pairs: Pairs,
    count: int,
    rng: np.random.Generator,
) -> Candidate:
    """``first``, unless a rival is clearly better. They are made only if it leaves room for one."""
    if count == 1:
        return first
    seed, others = int(rng.integers(2**31)), None
    cut = partial(_cut, pairs, count, seed)
    if len(pairs.must) < _AMPLE_MUST_LINKS and (own := cut(first)) > 0.06:
        # Few axes always give a tidier graph, so only a far smaller cut is a reason to change.
        others = rivals()
        cuts = in_parallel("choose-metric", cut, others)
        if min(cuts) < 0.5 * own - 0.02:
            best = int(np.argmin(cuts))
            first, others[best] = others[best], first
    if len(pairs.must) < _LEAST_MUST_LINKS:
        return first
    folds = pairs.folds(_FOLDS, rng)[: len(pairs.must)]
    held = [folds == fold for fold in range(_FOLDS if len(folds) < 300 else 1)]

    def losses(candidates: list[Candidate]) -> np.ndarray:
        surprise = partial(_surprise, pairs, count, seed)
        found = in_parallel("choose-metric", surprise, product(candidates, held))
        return np.concatenate(found).reshape(len(candidates), -1)

    own_losses = losses([first])
    if own_losses.max() <= np.log(2.5 * len(first.metric.points) / count):
        return first  # every partner was about as near as its own cluster's members
    others = others or rivals()
    gains = own_losses - losses(others)
    means, errors = (
        gains.mean(axis=1) - _MARGIN,
        gains.std(axis=1, ddof=1) / np.sqrt(gains.shape[1]),
    )
    best = int(np.argmax(means - errors))
    # Among several rivals, one often gains a standard error by chance, above all on wrong answers.
    # So a graph that already falls neatly into its clusters is given up only for three.
    if means[best] > 3 * errors[best] or (means[best] > errors[best] and cut(first) > 0.04):
        return others[best]
    return first


def _embed(candidate: Candidate, pairs: Pairs, count: int, seed: int) -> tuple[Graph, np.ndarray]:
    rng = np.random.default_rng(seed)
    trust = first_trust(candidate.metric, pairs, count, rng)
    graph = first_graph(candidate.metric, pairs, trust, count, rng)[0]
    answers = Answers(pairs, np.empty(0, np.int32))
    return graph, unit_rows(spectral_rows(graph, answers, trust, count, count, rng))


def _surprise(pairs: Pairs, count: int, seed: int, job: tuple[Candidate, np.ndarray]) -> np.ndarray:
    """For each held-out must-link, the log of how many rows lie as near as the partner does."""
    candidate, held = job
    rows = _embed(candidate, Pairs(pairs.must[~held], pairs.cannot), count, seed)[1]
    first, second = pairs.must[held][:1000].T
    partner = np.einsum("ij,ij->i", rows[first], rows[second])[:, None] - 1e-6
    ranks = [np.count_nonzero(rows[end] @ rows.T >= partner, axis=1) for end in (first, second)]
    # Any rank within the size of a cluster is as good as another.
    return np.log(np.array(ranks) + len(rows) / count).mean(axis=0)


def _cut(pairs: Pairs, count: int, seed: int, candidate: Candidate) -> float:
    """The share of the graph's edges that a quick clustering cuts."""
    graph, rows = _embed(candidate, pairs, count, seed)
    return graph.cut(kmeans(rows, count, np.random.default_rng(seed)))
