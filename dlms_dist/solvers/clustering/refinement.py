"""Moving single rows, by belief propagation between neighbours and along pairs.

Edges stay in their blocks. After each sweep, every worker gets every row's few candidates. Each end
of a pair works out the messages in both directions, so those never travel.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.kernels import beliefs as kernels
from dlms_dist.kernels.beliefs import Beliefs, Ends, Messages
from dlms_dist.kernels.graphs import WEIGHT, Graph
from dlms_dist.solvers.clustering.graph import cut_share

#: Messages have reached as far as they matter by then.
SWEEPS = 8
#: A large cluster has more votes by chance, the more so the more weight the clusters cut. Its prior
#: is its size to the power of minus this times that share.
SIZE_PENALTY = 0.86
#: The least share of wrong answers assumed; with less, a pair would outweigh any neighbours.
LEAST_NOISE = 0.004


class Shared(NamedTuple):
    """What every block needs of a sweep: all rows' beliefs, and each cluster's prior."""

    beliefs: Beliefs
    priors: np.ndarray


@dataclass(frozen=True)
class Refined:
    """Each row's cluster, its share in it, and each end's chance of joining one cluster."""

    labels: np.ndarray
    confidence: np.ndarray
    together: np.ndarray


def refine(
    graph: Blocks, ends: Blocks, labels: np.ndarray, fixed: np.ndarray | None, noise: float
) -> Refined:
    """Sweep from ``labels``, in which the rows that are ``fixed`` stay."""
    share = partial(_share, power=SIZE_PENALTY * cut_share(graph, labels), count=labels.max() + 1)
    edges = graph.map(_edges).named("refine-edges")
    clamps = graph.split(np.where(False if fixed is None else fixed, labels, -1), "refine-place")
    beliefs = graph.split(labels, "refine-place").map(kernels.certain).named("refine-sweep")
    state: tuple[Blocks, ...] = ()
    for sweep in range(SWEEPS + 1):
        given = ends, clamps, graph.starts, beliefs.everywhere("refine-share", share), *state
        options = {"noise": max(noise, LEAST_NOISE), "is_last": sweep == SWEEPS}
        state = (edges.map(_sweep, *given, **options).named("refine-sweep"),)
        beliefs = state[0].map(_beliefs).named("refine-beliefs")
    return Refined(*state[0].gather("refine-sweep"))


def doubts(together: np.ndarray, same: np.ndarray) -> tuple[np.ndarray, float]:
    """The chance that each answer is wrong, and the share that are, by expectation-maximisation."""
    agrees, noise = np.clip(np.where(same, together, 1 - together), 0, 1), 0.1
    for _ in range(20):
        wrong = noise * (1 - agrees) / (noise * (1 - agrees) + (1 - noise) * agrees)
        noise = float(np.clip(wrong.sum(dtype=np.float64) / (len(wrong) + 20), 1e-4, 0.3))
    return wrong, noise


def _edges(graph: Graph) -> tuple[np.ndarray, ...]:
    return graph.pointers, graph.others, graph.values[:, WEIGHT].copy()


def _share(beliefs: Beliefs, *, power: float, count: int) -> Shared:
    sizes = np.bincount(beliefs.clusters[:, 0], minlength=count)
    return Shared(beliefs, ((sizes + 1.0) ** -power).astype(np.float32))


def _beliefs(state: tuple[Beliefs, Messages]) -> Beliefs:
    return state[0]


def _sweep(
    edges: tuple[np.ndarray, np.ndarray, np.ndarray],
    ends: Ends,
    clamps: np.ndarray,
    start: int,
    shared: Shared,
    state: tuple[Beliefs, Messages] | None = None,
    *,
    noise: float,
    is_last: bool,
) -> tuple:
    owners = np.repeat(np.arange(start, start + len(clamps)), np.diff(ends.pointers))
    own = heard = kernels.nothing(len(owners))
    if state is not None:
        mine, theirs = (
            Beliefs(*(part.take(rows, axis=0) for part in shared.beliefs))
            for rows in (owners, ends.partners)
        )
        own = kernels.without(mine, Beliefs(*state[1][2:]), ends.same, noise)
        heard = kernels.without(theirs, Beliefs(*state[1][:2]), ends.same, noise)
    new = kernels.sweep(edges, shared.beliefs, shared.priors, ends, heard, noise)
    before = shared.beliefs.clusters[start : start + len(clamps), 0]
    held = (clamps >= 0) | (new.clusters[:, 0] < 0)
    new.clusters[held], new.shares[held] = kernels.certain(
        np.where(clamps < 0, before, clamps)[held]
    )
    messages = Messages(*own, *heard)
    if not is_last:
        return new, messages
    # Beliefs echo between neighbours until they are all but certain. Plain votes do not.
    labels, settled = new.clusters[:, 0].copy(), kernels.certain(shared.beliefs.clusters[:, 0])
    plain = kernels.sweep(edges, settled, np.ones_like(shared.priors), ends, heard, noise, 1.0)
    confidence = (plain.shares * (plain.clusters == labels[:, None])).sum(axis=1)
    confidence = np.where(held, 1, np.clip(confidence, kernels.FLOOR, 1))
    return labels, confidence, kernels.together(messages)
