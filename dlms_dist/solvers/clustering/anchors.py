"""What a model keeps of a clustering: anchors for new rows to join, and a tree over them."""

from dataclasses import dataclass, replace

import numpy as np

from dlms_dist.kernels import beliefs
from dlms_dist.kernels.dense import unit_rows
from dlms_dist.kernels.linkage import Rule
from dlms_dist.kernels.neighbours import Neighbours, nearest
from dlms_dist.solvers.clustering.engine import Space
from dlms_dist.solvers.clustering.hierarchy import agglomerate

#: The share of members that may be too far from every anchor to be assigned.
TURNED_AWAY = 0.015
#: A row's spacing is its mean distance to this many neighbours.
FELLOWS = 5

#: A new row hears this many anchors. Stored models rely on the two figures after it.
_TIES, _DECAY, _SHARPNESS = 5, 3, 1.25
#: The rows on which the members' distances are measured.
_MEASURED = 2000
#: Added to the members' standard deviations, which a few rows may put at zero.
_LEAST_DEVIATION = 0.02


@dataclass(frozen=True)
class Anchors:
    """Unit ``points``, each with ``shares`` in a few ``clusters``, which have these ``priors``.

    A row hears its ``n_ties`` nearest, and is a stranger if none is within ``least_cosine``.
    For centres, a ``falloff`` fixes the nats by which a share falls with the cosine.

    ``spacings`` are the mean ``log_spacing`` of each point's rows, of ``n_rows`` in all.
    ``members`` has the means and the standard deviations of a member's ``log_distance`` to its
    nearest point, less its own spacing and less that point's.
    """

    points: np.ndarray
    clusters: np.ndarray
    shares: np.ndarray
    priors: np.ndarray
    n_ties: int
    least_cosine: float
    falloff: float | None = None
    spacings: np.ndarray | None = None
    members: np.ndarray | None = None
    n_rows: int = 0

    @classmethod
    def of(cls, points: np.ndarray, clusters: np.ndarray, least_cosine: float) -> Anchors:
        """Anchors that are each of one cluster."""
        shares, priors = np.ones((len(points), 1), np.float32), np.ones(clusters.max() + 1)
        return cls(points, clusters[:, None].astype(np.int32), shares, priors, _TIES, least_cosine)

    def in_clusters(self, clusters: np.ndarray) -> Anchors:
        """The same points, each in another cluster."""
        other = Anchors.of(self.points, clusters, self.least_cosine)
        return replace(self, clusters=other.clusters, priors=other.priors)


def log_distance(cosines: np.ndarray) -> np.ndarray:
    """The logarithm of the cosine distance. Any less than the floor is rounding."""
    return np.log(np.clip(1 - cosines, 1e-6, 2))


def log_spacing(found: Neighbours) -> np.ndarray:
    """``log_distance`` for the mean cosine of each row's nearest."""
    return log_distance(found.cosines[:, :FELLOWS].mean(axis=1))


def predict(rows: np.ndarray, *, anchors: Anchors, numbers: np.ndarray) -> np.ndarray:
    """The cluster number of each new unit row."""
    return numbers[vote(rows, anchors=anchors)[0]]


def vote(rows: np.ndarray, *, anchors: Anchors) -> tuple[np.ndarray, ...]:
    """Each new unit row's cluster, its share in it, and its nearest anchor's cosine and number.

    The anchor after the last that is heard sets the scale, so dense and sparse are alike.
    """
    found = nearest(rows, among=anchors.points, count=min(anchors.n_ties + 1, len(anchors.points)))
    gaps, count = found.cosines[:, :1] - found.cosines, max(1, found.numbers.shape[1] - 1)
    if anchors.falloff is None:
        falloff = _DECAY / np.maximum(gaps[:, -1:], 1e-6)
    else:
        falloff, count = anchors.falloff / _SHARPNESS, gaps.shape[1]
    weights = np.exp(-falloff * gaps[:, :count])
    edges = np.arange(len(rows) + 1) * count, found.numbers[:, :count].ravel(), weights.ravel()
    votes = beliefs.Beliefs(anchors.clusters, anchors.shares)
    alone = beliefs.no_ends(len(rows)), beliefs.nothing(0)
    new = beliefs.sweep(edges, votes, anchors.priors, *alone, sharpness=_SHARPNESS)
    return new.clusters[:, 0], new.shares[:, 0], found.cosines[:, 0], found.numbers[:, 0]


def make_tree(space: Space, cells: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray:
    """The merges that make ``count`` clusters of ``cells``, and then one of those.

    ``clusters`` has each cell's. Any beyond ``count`` is of strangers, and takes no part.
    """
    # At so high a level every merge is against the odds, so small ones come first.
    rule = Rule(True, level=3.0, to_the_end=True)
    within = agglomerate("anchors", space.graph, cells, rule, clusters)
    kinds = (np.arange(clusters.max() + 1) >= count).astype(np.int32)
    between = agglomerate("anchors", space.graph, clusters[cells], Rule(to_the_end=True), kinds)
    merges = np.vstack([within.merges.leaves, np.searchsorted(clusters, between.merges.leaves)])
    return merges[clusters[merges[:, 0]] < count].astype(np.int32)


def make_anchors(
    space: Space, cells: np.ndarray, sums: np.ndarray, clusters: np.ndarray
) -> Anchors:
    """The means of the first ``cells``, which have these ``sums`` and ``clusters``."""
    rows, own = space.rows, space.neighbours.map(log_spacing).gather("anchors-spacing")
    spacings = (np.bincount(cells, own) / np.bincount(cells))[: len(clusters)].astype(np.float32)
    measured = np.flatnonzero(cells < len(clusters))
    wanted = np.full(len(cells), -1, np.int32)
    measured = measured[:: -(-len(measured) // _MEASURED)]
    wanted[measured] = cells[measured]
    cosines = rows.map(_closest, rows.split(wanted, "anchors-place"), sums=sums, clusters=clusters)
    members, strangers, places = cosines.gather("anchors-cosines")
    # The metric has drawn these very rows together, so leave room on the strangers' side.
    between = 0.8 * np.median(members) + 0.2 * np.median(strangers)
    least = min(np.quantile(members, TURNED_AWAY), between) - 1e-5
    scores = log_distance(members) - [own[measured], spacings[places]]
    moments = np.stack([scores.mean(axis=1), scores.std(axis=1) + _LEAST_DEVIATION])
    anchors = Anchors.of(unit_rows(sums), clusters, float(least))
    return replace(anchors, spacings=spacings, members=moments, n_rows=len(cells))


def _closest(
    rows: np.ndarray, cells: np.ndarray, *, sums: np.ndarray, clusters: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The closest anchor's cosine without a row, and without its cluster; and its number."""
    rows, cells = rows[cells >= 0], cells[cells >= 0]
    found = nearest(rows, among=unit_rows(sums), count=30, numbers=cells)
    rest = sums[cells] - rows
    has_rest = np.einsum("ij,ij->i", rest, rest) > 1e-4
    own = np.where(has_rest, np.einsum("ij,ij->i", rows, unit_rows(rest)), -1)
    foreign = np.where(clusters[found.numbers] != clusters[cells, None], found.cosines, -1)
    # Where every anchor found is of its own cluster, any other is further than the last.
    strangers = np.maximum(foreign.max(axis=1), found.cosines[:, -1])
    is_own = own >= found.cosines[:, 0]
    return (
        np.maximum(own, found.cosines[:, 0]),
        strangers,
        np.where(is_own, cells, found.numbers[:, 0]),
    )
