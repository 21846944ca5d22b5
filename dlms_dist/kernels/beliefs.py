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

#: The votes for this many rows are fetched together, so that their cache misses overlap.
_RUN = 64
_TINY = np.float32(1e-30)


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
    room = np.diff(pointers[:-1:_RUN], append=pointers[-1]).max(initial=0) * current.shares.shape[1]
    _sweep(*graph, *map(frozen, given), *constants, int(room), *beliefs)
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
        total = _TINY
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
    room: int,
    new_clusters: np.ndarray,
    new_shares: np.ndarray,
) -> None:
    # A cluster's vote is tallied one place on, and place 0 takes those that count for nothing.
    # Which cluster comes next cannot be predicted, so the loops over votes have no branches.
    u: Any = np.uint64
    at: Any
    tally, width = np.zeros(len(priors) + 1, np.float32), clusters.shape[1]
    named, votes = np.empty(len(tally), np.uint32), np.empty(len(tally), np.float32)
    places, amounts = np.empty(room, np.uint32), np.empty(room, np.float32)
    best, tally[0] = np.empty(CANDIDATES, np.int64), 1
    for i in range(len(new_clusters)):
        if i % _RUN == 0:
            base, at = pointers[i], u(0)
            for edge in range(u(base), u(pointers[min(i + _RUN, len(new_clusters))])):
                j = u(others[edge])
                for slot in range(width):
                    places[at] = (clusters[j, slot] + 1) * (shares[j, slot] >= floor)
                    amounts[at] = weights[edge] * shares[j, slot]
                    at += u(1)
        size, total = u(0), _TINY
        for edge in range(u(pointers[i]), u(pointers[i + 1])):
            total += weights[edge]
        for at in range(u((pointers[i] - base) * width), u((pointers[i + 1] - base) * width)):
            named[size], before = places[at], tally[places[at]]
            tally[places[at]] = max(before + amounts[at], _TINY)
            size += u(before == 0)
        for end in range(ends[i], ends[i + 1]):
            for slot in range(heard_clusters.shape[1] if same[end] else 0):
                place = heard_clusters[end, slot] + 1
                if tally[place] == 0:
                    named[size], tally[place] = place, _TINY
                    size += u(1)
        for at in range(size):
            place = named[at]
            votes[at] = (tally[place] / total + floor) ** sharpness * priors[u(place - 1)]
            tally[place] = 0
        for end in range(ends[i], ends[i + 1]):
            total = np.float32(0)
            for at in range(size):
                cluster = np.int32(named[at] - 1)
                votes[at] *= _chance(heard_clusters, heard_shares, end, cluster, same[end], noise)
                total += votes[at]
            for at in range(size):
                votes[at] /= total
        # A vote's bits rise with it, and the low half of its key gives a tie to the first cluster.
        best[:] = -1
        for at in range(size):
            key = np.int64(np.float32(votes[at]).view(np.int32)) << 32 | 0xFFFFFFFF - named[at]
            for slot in range(CANDIDATES):
                best[slot], key = max(best[slot], key), min(best[slot], key)
        total = _TINY
        for slot in range(np.minimum(np.int64(size), CANDIDATES)):
            new_clusters[i, slot] = 0xFFFFFFFE - (best[slot] & 0xFFFFFFFF)
            new_shares[i, slot] = np.int32(best[slot] >> 32).view(np.float32)
            total += new_shares[i, slot]
        for slot in range(CANDIDATES):
            new_shares[i, slot] /= total
