"""Clustering embedded rows of any number: a bounded core on the driver, then every block."""

from dataclasses import dataclass

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.kernels.neighbours import on_sphere
from dlms_dist.solvers.core import graph_core, kmeans_core
from dlms_dist.solvers.extension import Verdicts, extend, most_likely, require_room
from dlms_dist.solvers.metric import Metric, Recipe, principal_axes
from dlms_dist.solvers.pairs import Pairs
from dlms_dist.solvers.propagation import Answers, cautious, estimate_noise
from dlms_dist.solvers.reach import reach
from dlms_dist.solvers.selection import informative_rows
from dlms_dist.solvers.tune import T


@dataclass(frozen=True)
class Clusters:
    """The map ``on_sphere(rows, whitening, centre)``, the clusters there, and how far they reach."""

    centre: np.ndarray
    whitening: np.ndarray
    count: int
    verdicts: Verdicts
    reach: float


def core_size(count: int) -> int:
    """The most rows that the driver clusters itself."""
    return max(T.core, 12 * count)


def cluster(
    embedded: Blocks,
    pairs: Pairs,
    known: np.ndarray,
    recipe: Recipe,
    count: int | None,
    guess: int,
    method: str,
    rng: np.random.Generator,
) -> Clusters:
    """``count`` clusters or, if that is None, as many as fit best; ``guess`` sizes the search."""
    n = embedded.n_rows
    chosen = informative_rows(n, pairs, known, core_size(guess), rng)
    points = embedded.take("gather-core", chosen)
    centre = points.mean(axis=0, dtype=np.float64)
    points = points - centre.astype(np.result_type(points.dtype, np.float32))
    metric = Metric(points, principal_axes(points), recipe, guess)
    answers = Answers(pairs.among(chosen, n), known[chosen])
    if method == "graph":
        core = graph_core(metric, answers, count, guess, rng)
    else:
        count = count or graph_core(metric, answers, None, guess, rng).beliefs.count
        core = kmeans_core(metric, answers, count, rng)
    beliefs = core.beliefs
    if len(chosen) == n:
        verdicts = Verdicts(*most_likely(beliefs.values), beliefs.doubts, core.voters)
    else:
        require_room(embedded, pairs, beliefs.count)
        clusters = np.append(answers.clusters_of_known(beliefs.values[:, : beliefs.count]), -1)
        rows = embedded.map(on_sphere, matrix=core.whitening, centre=centre)
        clamped = clusters.astype(np.int16)[known]
        noise = cautious(estimate_noise(beliefs.doubts), beliefs.count)
        verdicts = extend(rows, core.voters, pairs, clamped, noise)
    return Clusters(centre, core.whitening, beliefs.count, verdicts, reach(core, rng))
