"""Clustering any number of rows: a bounded core on the driver, and then every block."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.solvers.clustering.core import (
    EXACT_ROWS,
    EXACT_ROWS_EACH,
    Core,
    graph_core,
    kmeans_core,
)
from dlms_dist.solvers.clustering.extension import Verdicts, extend, most_likely, require_room
from dlms_dist.solvers.clustering.metric import Metric, Recipe, principal_axes
from dlms_dist.solvers.clustering.propagation import Answers, calibrated, cautious, estimate_noise
from dlms_dist.solvers.common.pairs import Pairs

#: The core of a large job has from one to four times this many rows.
CORE_ROWS = 8000


def core_size(n_rows: int, width: int, count: int) -> int:
    """How many rows the driver clusters itself.

    It grows with the cost of a pass over all rows, so that neither part dwarfs the other.
    """
    size = max(int(np.clip(n_rows * width // 6000, CORE_ROWS, 4 * CORE_ROWS)), 12 * count)
    return n_rows if n_rows <= 1.25 * size else size


def cluster_core(
    points: np.ndarray,
    answers: Answers,
    recipe: Recipe,
    count: int | None,
    guess: int,
    method: str,
    rng: np.random.Generator,
) -> Core:
    """``count`` clusters of centred rows, or as many as fit best; ``guess`` sizes the search."""
    axes = principal_axes(points)
    metric = Metric(points, axes, recipe, guess)
    if method == "graph" or count is None:
        core = graph_core(metric, answers, count, guess, rng)
        if count is None and len(points) > EXACT_ROWS and core.beliefs.count > 50:
            # The guess saw too few rows for this many clusters, and landmarks blur small ones.
            guess = max(core.beliefs.count, len(points) // EXACT_ROWS_EACH + 1)
            metric = Metric(points, axes, recipe, guess)
            core = graph_core(metric, answers, None, guess, rng)
        if method == "graph":
            return core
        count = core.beliefs.count
    return kmeans_core(metric, answers, count, rng)


def label_all(
    core: Core, answers: Answers, units: Callable[[], Blocks], pairs: Pairs, known: np.ndarray
) -> Verdicts:
    """The verdict on every row. ``units`` gives their unit rows, if the core is not all of them."""
    beliefs, count = core.beliefs, core.beliefs.count
    if len(core.rows) == len(known):
        return Verdicts(*most_likely(beliefs.values), beliefs.doubts, core.voters)
    rows, noise = units(), estimate_noise(beliefs.doubts)
    require_room(rows, pairs, count, len(core.voters.anchors))
    clusters = np.append(answers.clusters_of_known(beliefs.values[:, :count]), -1).astype(np.int16)
    verdicts = extend(rows, core.voters, pairs, clusters[known], cautious(noise, count))
    return replace(verdicts, doubts=calibrated(verdicts.doubts, noise, count))
