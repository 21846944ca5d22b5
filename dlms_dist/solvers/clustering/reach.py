"""How near to an anchor a new row must lie to belong to any cluster."""

import numpy as np

from dlms_dist.solvers.clustering.core import Core


def reach(core: Core, rng: np.random.Generator) -> float:
    """The least cosine to the nearest anchor at which a row still fits.

    A row's nearest anchor in another cluster shows what a stranger would see, and its nearest in
    its own what a member sees. The limit lies between them, and turns away at most one
    member in twenty.
    """
    voters, n = core.voters, len(core.rows)
    rows = rng.choice(n, min(n, 1000), replace=False)
    cosines = core.rows[rows] @ voters.anchors.T
    if voters.anchors is core.rows and n > 1:
        cosines[np.arange(len(rows)), rows] = -1
    foreign = voters.owners != core.beliefs.labels[rows, None]
    members = cosines.max(axis=1)
    strangers = np.where(foreign, cosines, -1).max(axis=1)
    between = 0.8 * np.median(members) + 0.2 * np.median(strangers)
    return float(min(np.quantile(members, 0.05), between) - 1e-5)
