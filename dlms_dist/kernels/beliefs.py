"""Belief propagation with a few candidate clusters for each row."""

from typing import Any, NamedTuple

import numpy as np

from dlms_dist.kernels.jit import frozen, kernel

#: The candidates that a row keeps. More changed no result.
CANDIDATES = 4
#: Votes are raised to this power. A little above 1, clusters firm up without freezing.
SHARPNESS = 1.25
#: The vote for a cluster that no neighbour is in, which a must-link can still overcome.
FLOOR = 0.002


class Beliefs(NamedTuple):
    """Each row's candidate clusters, likeliest first and then -1, and its share in each."""

    clusters: np.ndarray
    shares: np.ndarray


class Ends(NamedTuple):
    """The ends of pairs in a block, as CSR: each end's partner, and whether they are the same."""

    pointers: np.ndarray
    partners: np.ndarray
    same: np.ndarray


class Messages(NamedTuple):
    """For each end, what its row and its partner would believe without this pair."""

    own_clusters: np.ndarray
    own_shares: np.ndarray
    partner_clusters: np.ndarray
    partner_shares: np.ndarray


def nothing(n_rows: int, width: int = CANDIDATES) -> Beliefs:
    """Beliefs with no candidates."""
    return Beliefs(np.full((n_rows, width), -1, np.int32), np.zeros((n_rows, width), np.float32))


def certain(labels: np.ndarray) -> Beliefs:
    """Beliefs in one cluster each."""
    beliefs = nothing(len(labels))
    beliefs.clusters[:, 0], beliefs.shares[:, 0] = labels, 1
    return beliefs


def no_ends(n_rows: int) -> Ends:
    """The ends of no pairs."""
    return Ends(np.zeros(n_rows + 1, np.int64), np.empty(0, np.int32), np.empty(0, bool))


def sweep(
    edges: tuple[np.ndarray, np.ndarray, np.ndarray],
    current: Beliefs,
    priors: np.ndarray,
    ends: Ends,
    heard: Beliefs,
    noise: float = 0,
    sharpness: float | None = None,
) -> Beliefs:
    """New beliefs, from the ``current`` ones along weighted CSR ``edges`` and what ends ``heard``.

    A cluster's share is ``(vote + FLOOR) ** sharpness * prior`` times the chance of each answer,
    of which a share ``noise`` are wrong. A row with no votes has no candidates.
    """
    pointers, others, weights = edges
    beliefs = nothing(len(pointers) - 1)
    graph = frozen(pointers, np.int64), frozen(others, np.int32), frozen(weights, np.float32)
    given = *current, priors.astype(np.float32, copy=False), ends.pointers, ends.same, *heard
    constants = np.float32(noise), np.float32(sharpness or SHARPNESS), np.float32(FLOOR)
    _sweep(*graph, *map(frozen, given), *constants, *beliefs)
    return beliefs


def without(beliefs: Beliefs, heard: Beliefs, same: np.ndarray, noise: float) -> Beliefs:
    """For each end, its row's ``beliefs`` less the message that came from what it ``heard``."""
    shares = np.empty_like(beliefs.shares)
    _without(*map(frozen, (*beliefs, *heard, same)), np.float32(noise), shares)
    return Beliefs(beliefs.clusters, shares)


def together(messages: Messages) -> np.ndarray:
    """For each end, the chance that both rows are in one cluster, before this pair's answer."""
    equal = messages.own_clusters[:, :, None] == messages.partner_clusters[:, None]
    return np.einsum("ia,iab,ib->i", messages.own_shares, equal, messages.partner_shares)


@kernel
def _chance(
    clusters: np.ndarray, shares: np.ndarray, end: int, cluster: int, same: bool, noise: float
) -> float:
    """The chance of a pair's answer if this end were in ``cluster``."""
    one, share = np.float32(1), np.float32(0)
    for slot in range(clusters.shape[1]):
        share += shares[end, slot] if clusters[end, slot] == cluster else np.float32(0)
    share = min(share, one)
    chance: Any = noise + (one - noise - noise) * (share if same else one - share)
    return chance


@kernel
def _without(
    clusters: np.ndarray,
    shares: np.ndarray,
    heard_clusters: np.ndarray,
    heard_shares: np.ndarray,
    same: np.ndarray,
    noise: float,
    out: np.ndarray,
) -> None:
    for end in range(len(out)):
        total = np.float32(1e-30)
        for slot in range(out.shape[1]):
            chance = _chance(
                heard_clusters, heard_shares, end, clusters[end, slot], same[end], noise
            )
            out[end, slot] = shares[end, slot] / chance
            total += out[end, slot]
        for slot in range(out.shape[1]):
            out[end, slot] /= total


@kernel
def _sweep(
    pointers: np.ndarray,
    others: np.ndarray,
    weights: np.ndarray,
    clusters: np.ndarray,
    shares: np.ndarray,
    priors: np.ndarray,
    ends: np.ndarray,
    same: np.ndarray,
    heard_clusters: np.ndarray,
    heard_shares: np.ndarray,
    noise: float,
    sharpness: float,
    floor: float,
    new_clusters: np.ndarray,
    new_shares: np.ndarray,
) -> None:
    slots = np.full(len(priors), -1, np.int32)
    named, votes = np.empty(len(priors), np.int32), np.empty(len(priors), np.float32)
    for i in range(len(new_clusters)):
        size, total = 0, np.float32(0)
        for edge in range(pointers[i], pointers[i + 1]):
            j = others[edge]
            total += weights[edge]
            for slot in range(clusters.shape[1]):
                cluster = clusters[j, slot]
                if shares[j, slot] < floor:
                    break
                if slots[cluster] < 0:
                    slots[cluster], named[size], votes[size] = size, cluster, 0
                    size += 1
                votes[slots[cluster]] += weights[edge] * shares[j, slot]
        if total == 0:
            total = np.float32(1)
        for end in range(ends[i], ends[i + 1]):
            for slot in range(heard_clusters.shape[1] if same[end] else 0):
                cluster = heard_clusters[end, slot]
                if cluster >= 0 and slots[cluster] < 0:
                    slots[cluster], named[size], votes[size] = size, cluster, 0
                    size += 1
        for at in range(size):
            slots[named[at]] = -1
            if size > 1:
                votes[at] = (votes[at] / total + floor) ** sharpness * priors[named[at]]
            else:
                votes[at] = 1
        for end in range(ends[i], ends[i + 1]):
            total = np.float32(0)
            for at in range(size):
                votes[at] *= _chance(heard_clusters, heard_shares, end, named[at], same[end], noise)
                total += votes[at]
            for at in range(size):
                votes[at] /= total
        total = np.float32(0)
        for slot in range(min(size, new_clusters.shape[1])):
            best = 0
            for at in range(size):
                if votes[at] > votes[best] or (
                    votes[at] == votes[best] and named[at] < named[best]
                ):
                    best = at
            new_clusters[i, slot], new_shares[i, slot] = named[best], votes[best]
            total += votes[best]
            votes[best] = -1
        for slot in range(min(size, new_clusters.shape[1])):
            new_shares[i, slot] /= total
