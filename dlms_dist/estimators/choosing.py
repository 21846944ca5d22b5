"""The choices that depend on the data, made on a few thousand rows on the driver."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dlms_dist.blocks.sources import Data, local
from dlms_dist.estimators import steps
from dlms_dist.estimators.patches import MAX_CHANNELS, PatchCodes
from dlms_dist.solvers.clustering.core import first_graph
from dlms_dist.solvers.clustering.metric import Metric, Recipe, principal_axes
from dlms_dist.solvers.clustering.partition import Search
from dlms_dist.solvers.clustering.propagation import FIRST_NOISE, Answers
from dlms_dist.solvers.clustering.selection import (
    Candidate,
    adapted,
    choose,
    informative_rows,
    recipes_for,
)
from dlms_dist.solvers.common.centred import SAMPLE_ELEMENTS, Centred
from dlms_dist.solvers.common.pairs import Pairs

#: Beyond this the metric is learned again from so many labels that its start matters little.
_LARGE_ROWS = 10_000


@dataclass(frozen=True)
class Principal:
    """Rows of features, and the basis that was found for their ``width`` leading directions."""

    rows: np.ndarray
    basis: np.ndarray
    width: int


@dataclass(frozen=True)
class Choice:
    """The fitted features, the metric's recipe, and the count of clusters or a first guess at it.

    ``n_components`` is how many the recipe needs of an embedding. If the choice was made on all
    the rows, ``principal`` spares the embedding the same work.
    """

    features: Any
    recipe: Recipe
    guess: int
    n_components: int
    principal: Principal | None


def choose_features(
    features: Any,
    data: Data,
    pairs: Pairs,
    known: np.ndarray,
    count: int | None,
    seed: int,
    begun: tuple[int, int | None] | None,
) -> Choice:
    """Try the kinds of features and their recipes on a sample that is rich in pairs.

    A fit that has ``begun`` on features of some width, with some number of components, keeps to
    them: a close choice could go the other way on another machine or in another release.
    """
    rng = np.random.default_rng(seed)
    large = data.n_rows > max(_LARGE_ROWS, 50 * (count or 0))
    size = min(
        max(1200 if large else 2500, 10 * (count or 0)),
        max(256, 2 * SAMPLE_ELEMENTS // data.width),
    )
    rows = informative_rows(data.n_rows, pairs, known, size, rng)
    pixels = data.blocks.take("sample-rows", rows)
    some = local(pixels.reshape(-1, *data.item_shape))
    pairs = pairs.among(rows, data.n_rows)
    views, whole = _views(features, data, some, seed), len(rows) == data.n_rows
    principals: dict[str, Principal] = {}
    widths: dict[str, int] = {}

    def candidates(view: str) -> list[Candidate]:
        nonlocal count
        recipes = recipes_for(view, count or 0, large)
        width = max(recipe.size(count or 0, len(rows)) for recipe in recipes) + 10
        step = views[view]
        seen = (
            pixels if isinstance(step, str) else steps.apply(step, some).blocks.gather("features")
        )
        points, principal = _principal_rows(seen, width, rng)
        widths[view] = principal.rows.shape[1]
        if whole:
            principals[view] = principal
        axes = principal_axes(points)
        recipes = adapted(recipes, axes[0], len(pairs.must))
        if count is None:
            count = _guess_count(Metric(points, axes, recipes[0], 0), pairs, known[rows], rng)
        return [Candidate(view, Metric(points, axes, recipe, count)) for recipe in recipes]

    usual, *other_views = views
    first, *others = candidates(usual)
    assert count is not None

    def rivals() -> list[Candidate]:
        return others + [found for view in other_views for found in candidates(view)]

    best = choose(first, rivals, pairs, min(count, len(rows)), rng)

    def sizes(candidate: Candidate) -> tuple[int, int]:
        width, n = widths[candidate.view], data.n_rows
        return width, max(1, min(candidate.metric.recipe.size(count or 0, n), width, n - 1))

    def as_begun(candidate: Candidate) -> bool:
        return begun in (None, sizes(candidate), (sizes(candidate)[0], None))

    if not as_begun(best):
        best = next(filter(as_begun, [first, *rivals()]), best)
    recipe, principal = best.metric.recipe, principals.get(best.view)
    return Choice(views[best.view], recipe, count, sizes(best)[1], principal)


def _views(features: Any, data: Data, some: Data, seed: int) -> dict[str, Any]:
    """The fitted features to choose among, by the name of their recipes."""
    if not isinstance(features, str):
        step = steps.fit_unsupervised(steps.fresh(features, "features", seed), data, seed)
        return {"patches" if isinstance(step, PatchCodes) else "rows": step}
    shape = data.item_shape
    if features == "patches" and len(shape) < 2:
        raise ValueError(f"features='patches' needs images (n, h, w[, c]), not rows of {shape[0]}")
    images = len(shape) > 1 and min(shape[:2]) >= 8 and max(shape[2:], default=1) <= MAX_CHANNELS
    views: dict[str, Any] = {}
    if features == "patches" or (features == "auto" and images):
        views["patches"] = PatchCodes(random_state=seed).fit(some)
    if features != "patches":
        views["rows"] = "pixels"
    return views


def _principal_rows(
    rows: np.ndarray, width: int, rng: np.random.Generator
) -> tuple[np.ndarray, Principal]:
    """The rows in their leading principal directions. No pair takes part, so none can leak."""
    centred = Centred(local(rows), rng)
    basis = centred.principal_basis(width, rng)
    return centred.project(basis)[0].gather("project"), Principal(rows, basis, width)


def _guess_count(metric: Metric, pairs: Pairs, known: np.ndarray, rng: np.random.Generator) -> int:
    trust = np.ones(len(pairs))
    graph = first_graph(metric, pairs, trust, 1, rng)[0]
    return max(2, Search(graph, Answers(pairs, known), None, trust, FIRST_NOISE).rough_count(rng))
