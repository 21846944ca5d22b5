"""What a fitted clustering says about any row: the votes of nearby anchors, or of centres."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dlms_dist.kernels.beliefs import evidence
from dlms_dist.kernels.dense import unit_rows
from dlms_dist.kernels.neighbours import multiply, nearest, ties, widen
from dlms_dist.solvers.clustering.propagation import size_prior, vote_floor


@dataclass(frozen=True)
class AnchorVoters:
    """A row hears its ``n_ties`` nearest anchors, each with a distribution over the clusters."""

    anchors: np.ndarray
    votes: np.ndarray
    sizes: np.ndarray
    n_ties: int

    def locate(self, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        """What ``evidence`` and ``tally`` need of unit rows, and each one's closest cosine."""
        count = min(self.n_ties + 1, len(self.anchors))
        found, products = nearest(rows, anchors=self.anchors, count=count)
        return ties(found, products, len(self.anchors)), products[:, 0].copy()

    def evidence(self, location: Any) -> np.ndarray:
        """Each row's distribution over the clusters (padded), before its pairs."""
        votes = multiply(location, widen(self.votes))
        return evidence(votes, size_prior(self.sizes), vote_floor(len(self.sizes)))

    def tally(self, location: Any, beliefs: np.ndarray) -> np.ndarray:
        """The sum over rows from which ``updated`` makes new votes."""
        return location.T @ beliefs

    def updated(self, tally: np.ndarray) -> AnchorVoters:
        """The voters that agree with the tallied beliefs."""
        sums = tally[:, : len(self.sizes)]
        votes = sums / np.maximum(sums.sum(axis=1, keepdims=True), 1e-30)
        return replace(self, votes=votes.astype(np.float32), sizes=sums.sum(axis=0))

    @property
    def owners(self) -> np.ndarray:
        """Each anchor's cluster."""
        return self.votes.argmax(axis=1)


@dataclass(frozen=True)
class CentreVoters:
    """A row prefers each centre by ``exp(sharpness * cosine)``. The methods are as above."""

    anchors: np.ndarray
    sharpness: float

    def locate(self, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        return rows, (rows @ self.anchors.T).max(axis=1)

    def evidence(self, location: Any) -> np.ndarray:
        cosines = location @ self.anchors.T
        # The floor leaves a row's pairs able to move it to any cluster.
        odds = np.exp(np.float32(self.sharpness) * (cosines - cosines.max(axis=1)[:, None])) + 1e-4
        return widen(odds / odds.sum(axis=1)[:, None])

    def tally(self, location: Any, beliefs: np.ndarray) -> np.ndarray:
        return beliefs[:, : len(self.anchors)].T @ location

    def updated(self, tally: np.ndarray) -> CentreVoters:
        return replace(self, anchors=unit_rows(tally).astype(np.float32))

    @property
    def owners(self) -> np.ndarray:
        return np.arange(len(self.anchors))


Voters = AnchorVoters | CentreVoters
