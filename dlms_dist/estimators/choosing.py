"""The choices that depend on the data, made on a few thousand rows on the driver."""

from typing import Any

import numpy as np

from dlms_dist.blocks.sources import Data, local
from dlms_dist.estimators import steps
from dlms_dist.estimators.patches import MAX_CHANNELS, PatchCodes
from dlms_dist.solvers.centred import SAMPLE_ELEMENTS, Centred
from dlms_dist.solvers.core import first_graph
from dlms_dist.solvers.metric import Metric, Recipe, principal_axes
from dlms_dist.solvers.pairs import Pairs
from dlms_dist.solvers.partition import Search
from dlms_dist.solvers.propagation import FIRST_NOISE, Answers
from dlms_dist.solvers.selection import Candidate, adapted, choose, informative_rows, recipes_for

#: Beyond this the metric is learned again from so many labels that its start matters little.
_LARGE_ROWS = 10_000


def choose_features(
    features: Any, data: Data, pairs: Pairs, known: np.ndarray, count: int | None, seed: int
) -> tuple[Any, Recipe, int]:
    """The fitted features, the metric's recipe, and ``count`` or a first guess at it."""
    rng = np.random.default_rng(seed)
    large = data.n_rows > max(_LARGE_ROWS, 50 * (count or 0))
    size = min(
        max(1200 if large else 2500, 10 * (count or 0)),
        max(256, 2 * SAMPLE_ELEMENTS // data.width),
    )
    rows = informative_rows(data.n_rows, pairs, known, size, rng)
    some = local(data.blocks.take("sample-rows", rows).reshape(-1, *data.item_shape))
    pairs = pairs.among(rows, data.n_rows)
    views = _views(features, data, some, seed)

    def candidates(view: str) -> list[Candidate]:
        nonlocal count
        recipes = recipes_for(view, count or 0, large)
        width = max(recipe.size(count or 0, len(rows)) for recipe in recipes)
        points = _principal_rows(steps.apply(views[view], some), width, rng)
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
    return views[best.view], best.metric.recipe, count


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


def _principal_rows(data: Data, width: int, rng: np.random.Generator) -> np.ndarray:
    """The rows in their leading principal directions. No pair takes part, so none can leak."""
    centred = Centred(local(data.blocks.gather("features")), rng)
    return centred.project(centred.principal_basis(width + 10, 1, rng))[0].gather("project")


def _guess_count(metric: Metric, pairs: Pairs, known: np.ndarray, rng: np.random.Generator) -> int:
    trust = np.ones(len(pairs))
    graph = first_graph(metric, pairs, trust, 1, rng)[0]
    return max(2, Search(graph, Answers(pairs, known), None, trust, FIRST_NOISE).rough_count(rng))
