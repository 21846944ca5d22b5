"""Pairwise-constrained k-means on the workers, from the clusters that the graph gave."""

from dataclasses import replace

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.kernels import beliefs
from dlms_dist.kernels.beliefs import Ends
from dlms_dist.kernels.dense import unit_rows
from dlms_dist.kernels.neighbours import nearest
from dlms_dist.solvers.clustering.engine import Round
from dlms_dist.solvers.clustering.graph import cluster_sums
from dlms_dist.solvers.clustering.known import fill
from dlms_dist.solvers.clustering.refinement import LEAST_NOISE, SWEEPS

#: A row at the usual distance from a centre is exp(6) times less likely than one on it.
CONCENTRATION = 6


def around_centres(result: Round, ends: Blocks) -> Round:
    """Move each row to the centre that suits it and its pairs best, until none moves."""
    labels, rows, noise = result.labels, result.space.rows, max(result.lesson.noise, LEAST_NOISE)
    for _ in range(SWEEPS):
        sums = cluster_sums("refine-centres", rows, labels).gather("refine-centres")[0]
        spread = max(1 - np.linalg.norm(sums, axis=1).sum() / len(labels), 1e-4)
        options = {"centres": unit_rows(sums), "sharpness": CONCENTRATION / spread, "noise": noise}
        moved, votes = rows.map(_step, ends, labels=labels, **options).gather("refine-centres")
        before = labels
        labels = fill(np.where(result.fixed, before, moved), before, ~result.fixed, len(sums))
        if np.array_equal(labels, before):
            break
    return replace(result, labels=labels, votes=votes)


def _step(
    rows: np.ndarray,
    ends: Ends,
    *,
    labels: np.ndarray,
    centres: np.ndarray,
    sharpness: float,
    noise: float,
) -> tuple[np.ndarray, np.ndarray]:
    count = min(beliefs.CANDIDATES, len(centres))
    found = nearest(rows, among=centres, count=count)
    weights = np.exp(sharpness * (found.cosines - found.cosines[:, :1]))
    edges = np.arange(len(rows) + 1) * count, found.numbers.ravel(), weights.ravel()
    votes, heard = beliefs.certain(np.arange(len(centres))), beliefs.certain(labels[ends.partners])
    new = beliefs.sweep(edges, votes, np.ones(len(centres)), ends, heard, noise)
    return new.clusters[:, 0], new.shares[:, 0]
