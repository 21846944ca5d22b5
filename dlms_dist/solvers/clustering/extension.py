"""From the driver's core to every row: the same belief propagation, block by block.

Each pair lives in the blocks of both its rows, and each end works out the messages in both
directions. A sweep then needs one exchange of beliefs and one reduction, for the voters.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dlms_dist.blocks.exchange import Exchange
from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.plan import require_memory
from dlms_dist.kernels import beliefs as kernels
from dlms_dist.kernels.jit import frozen
from dlms_dist.kernels.simd import padded
from dlms_dist.solvers.clustering.voters import Voters
from dlms_dist.solvers.common.pairs import Pairs

#: Messages have reached as far as they matter by then, and more sweeps only blur the voters.
_SWEEPS = 4


@dataclass(frozen=True)
class Verdicts:
    """Each row's cluster and the belief in it, the doubt about each answer, and the last voters."""

    labels: np.ndarray
    confidence: np.ndarray
    doubts: np.ndarray
    voters: Voters


def require_room(rows: Blocks, pairs: Pairs, count: int, anchors: int) -> None:
    """Refuse a job whose messages do not fit in a task."""
    links = np.bincount(np.searchsorted(rows.edges, pairs.links.ravel(), side="right"), minlength=1)
    require_memory(
        4.0 * padded(count) * (5 * links.max() + 3 * np.diff(rows.edges).max() + 10 * anchors),
        rows.runner.task_memory,
        f"each task of passing messages about {count} clusters along {len(pairs):,} pairs",
        "give each thread more memory",
    )


def extend(
    rows: Blocks, voters: Voters, pairs: Pairs, clamped: np.ndarray, noise: float
) -> Verdicts:
    """Label the unit ``rows``. ``clamped`` holds the cluster of each row that is known, or -1."""
    places = rows.map(_locate, voters=voters).persist("find-landmarks")
    links, same = pairs.links, pairs.same
    route = Exchange(rows, np.concatenate([links, links[:, ::-1]]))
    fixed = (rows.split(clamped), route.own, route.split(np.concatenate([same, same])))
    state, tally = places.scan("propagate-beliefs", _sweep, *fixed, voters=voters, noise=noise)
    for _ in range(_SWEEPS):
        voters = voters.updated(tally)
        partners = route.partners(state.map(_beliefs))
        state, tally = places.scan(
            "propagate-beliefs", _sweep, *fixed, state, partners, voters=voters, noise=noise
        )
    labels, confidence = state.map(_beliefs).map(most_likely).gather("gather-labels")
    doubts = route.gather("gather-doubts", state.map(_doubts, *fixed[1:], noise=noise))
    return Verdicts(labels, confidence, doubts[: len(pairs)], voters.updated(tally))


def most_likely(beliefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster, and the belief in it."""
    labels = beliefs.argmax(axis=1)
    return labels.astype(np.int32), np.minimum(beliefs[np.arange(len(labels)), labels], 1)


def judge(rows: np.ndarray, *, voters: Voters, numbers: np.ndarray, reach: float) -> tuple:
    """New unit rows' cluster numbers, -1 where no anchor is within ``reach``, and confidence."""
    location, closest = voters.locate(rows)
    labels, confidence = most_likely(voters.evidence(location))
    fits = closest >= reach
    return np.where(fits, numbers[labels], -1), confidence * fits


def predict(rows: np.ndarray, *, voters: Voters, numbers: np.ndarray) -> np.ndarray:
    """The cluster number of each new unit row."""
    return judge(rows, voters=voters, numbers=numbers, reach=-np.inf)[0]


def _locate(rows: np.ndarray, *, voters: Voters) -> Any:
    return voters.locate(rows)[0]


def _sweep(
    place: Any,
    clamped: np.ndarray,
    own: np.ndarray,
    same: np.ndarray,
    state: Any = None,
    partners: Any = None,
    *,
    voters: Voters,
    noise: float,
) -> tuple[tuple, np.ndarray]:
    values = voters.evidence(place)
    kernels.clamp(values, clamped)
    if state is None:
        received = sent = np.ones((len(own), values.shape[1]), np.float32)
    else:
        before, received, sent = state
        received, sent = (
            kernels.send(partners, np.arange(len(own)), sent, same, noise),
            kernels.send(before, own, received, same, noise),
        )
        kernels.absorb(values, frozen(own), received)
    return (values, received, sent), voters.tally(place, values)


def _beliefs(state: tuple) -> np.ndarray:
    return state[0]


def _doubts(state: tuple, own: np.ndarray, same: np.ndarray, *, noise: float) -> np.ndarray:
    return kernels.doubt(state[0], own, state[1], same, noise)
