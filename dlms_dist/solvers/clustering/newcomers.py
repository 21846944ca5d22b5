"""New rows that are of a class which the fit did not see.

Where classes overlap, one such row looks like a member. Many give each other away: they are nearer
to each other than to any anchor, and further from the anchors than the members there are.
"""

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.kernels.neighbours import Neighbours
from dlms_dist.solvers.clustering import anchors as anchoring
from dlms_dist.solvers.clustering.anchors import FELLOWS, Anchors, log_distance, log_spacing
from dlms_dist.solvers.clustering.search import find_neighbours, in_search_blocks

#: A new class exceeds the members by this many of their standard deviations: in how much nearer its
#: rows are to each other than to the anchors, and in how far they are from those.
DEVIATIONS = 0.8, 0.35

#: Scores are averaged over a walk of this many lazy steps among the new rows.
_STEPS = 4


def assign(rows: Blocks, anchors: Anchors, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each new unit row's cluster number, or -1 for a stranger, and the confidence in it."""
    rows = in_search_blocks("embed", rows)
    labels, confidence, closest, cells = rows.map(anchoring.vote, anchors=anchors).gather("assign")
    fits = closest >= anchors.least_cosine
    if anchors.spacings is not None and anchors.members is not None:
        distances, (means, deviations) = log_distance(closest), anchors.members
        apart = (distances - anchors.spacings[cells] - means[1]) / deviations[1]
        fits |= apart < DEVIATIONS[0]  # the members there are as sparse
        if rows.n_rows > FELLOWS:
            fellows = find_neighbours("assign", rows, FELLOWS, np.random.default_rng(0))[0]
            spacings = fellows.map(log_spacing).gather("assign-spacing")
            close = (distances - spacings - means[0]) / deviations[0]
            if rows.n_rows > anchors.n_rows / 2:  # so many are close by their number alone
                close -= max(0, np.median(close))
            scores = np.column_stack([close, apart]).astype(np.float32)
            for _ in range(_STEPS):
                scores += fellows.map(_mean_of_fellows, scores=scores).gather("assign-fellows")
                scores /= 2
            fits &= (scores <= DEVIATIONS).any(axis=1) | (close < 0)
    return np.where(fits, numbers[labels], -1), confidence * fits


def _mean_of_fellows(fellows: Neighbours, *, scores: np.ndarray) -> np.ndarray:
    return (scores[fellows.numbers] * (fellows.numbers >= 0)[..., None]).mean(axis=1)
