"""Models of format version 1, brought to the current one as they are loaded."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from dlms_dist.solvers.clustering.anchors import Anchors


def migrate_clustering(state: dict[str, Any]) -> None:
    """Restate a clustering's ``voters_`` and ``reach_`` as anchors. It has no hierarchy."""
    state.setdefault("evidence_", {"answers": np.empty((0, 5))})
    if "voters_" not in state:
        return
    voters, least_cosine = state.pop("voters_"), state.pop("reach_")
    points = voters["anchors"]
    if "votes" in voters:
        votes, sizes = voters["votes"], voters["sizes"]
        width = np.count_nonzero(votes > 1e-4, axis=1).max()
        clusters = np.argsort(-votes, axis=1, kind="stable")[:, :width].astype(np.int32)
        shares = np.take_along_axis(votes, clusters, axis=1).astype(np.float32)
        # Version 1 favoured small clusters, the more so the more even their sizes were.
        parts = sizes[sizes > 0] / sizes.sum()
        unevenness = max(0.0, parts @ np.log(parts * len(sizes)))
        priors = (sizes + 0.1) ** -(0.32 + 0.3 / (1 + unevenness / 0.03))
        anchors = Anchors(points, clusters, shares, priors, voters["n_ties"], least_cosine)
    else:
        anchors = Anchors.of(points, np.arange(len(points)), least_cosine)
        anchors = replace(anchors, falloff=voters["sharpness"])
    state |= {"anchors_": asdict(anchors), "hierarchy_": None, "max_clusters_": None}
