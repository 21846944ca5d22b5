"""Belief propagation over pairs. Rows are distributions over clusters, padded with zeros."""

import numpy as np

from dlms_dist.kernels.jit import frozen, kernel
from dlms_dist.kernels.simd import LANES, aligned, load, splat, sqrt, store, total, where_greater

#: A wrong "different" is rarely noticed, so each keeps this doubt however clean the answers seem.
_LEAST_DOUBT = 0.01


def evidence(votes: np.ndarray, prior: np.ndarray, floor: float) -> np.ndarray:
    """Turn ``votes`` into ``(votes + floor) ** 1.25 * prior``, with each row scaled to sum to 1.

    With a power a little above 1, clusters firm up without freezing.
    """
    _evidence(frozen(prior, np.float32), np.float32(floor), votes)
    return votes


@kernel
def _evidence(prior: np.ndarray, floor: float, out: np.ndarray) -> None:
    width = out.shape[1]
    for i in range(len(out)):
        mass = splat(out, 0)
        for a in range(0, width, LANES):
            vote = load(out, i * width + a) + splat(out, floor)
            value = vote * sqrt(sqrt(vote)) * load(prior, a)
            store(out, i * width + a, value)
            mass = mass + value
        scale = splat(out, np.float32(1) / total(mass))
        for a in range(0, width, LANES):
            store(out, i * width + a, load(out, i * width + a) * scale)


def send(
    beliefs: np.ndarray,
    senders: np.ndarray,
    received: np.ndarray,
    same: np.ndarray,
    noise: float,
    *,
    overwrite: bool = False,
) -> np.ndarray:
    """What each of ``senders`` tells its partner, leaving out what it ``received`` from it.

    For each cluster, that is the chance of the pair's answer if the partner were in that cluster.
    """
    out = received if overwrite else aligned(received.shape)
    arrays = frozen(beliefs), frozen(senders, np.int32), frozen(received), frozen(same)
    _send(*arrays, np.float32(noise), out)
    return out


@kernel
def _send(
    beliefs: np.ndarray,
    senders: np.ndarray,
    received: np.ndarray,
    same: np.ndarray,
    noise: float,
    out: np.ndarray,
) -> None:
    width, one = out.shape[1], np.float32(1)
    for link in range(len(out)):
        mass = splat(out, 0)
        for a in range(0, width, LANES):
            cavity = load(beliefs, senders[link] * width + a) / load(received, link * width + a)
            store(out, link * width + a, cavity)
            mass = mass + cavity
        apart = noise if same[link] else one - np.float32(max(noise, _LEAST_DOUBT))
        slope = splat(out, (one - apart - apart) / total(mass))
        for a in range(0, width, LANES):
            store(out, link * width + a, splat(out, apart) + slope * load(out, link * width + a))


@kernel
def absorb(beliefs: np.ndarray, receivers: np.ndarray, messages: np.ndarray) -> None:
    """Multiply each message into its receiver's row, which keeps summing to 1."""
    width = beliefs.shape[1]
    zero, tiny = splat(beliefs, 0), splat(beliefs, 1e-20)
    for link in range(len(messages)):
        row, mass = receivers[link] * width, zero
        for a in range(0, width, LANES):
            mass = mass + load(beliefs, row + a) * load(messages, link * width + a)
        scale = splat(beliefs, np.float32(1) / total(mass))
        for a in range(0, width, LANES):
            old = load(beliefs, row + a)
            new = old * load(messages, link * width + a) * scale
            store(beliefs, row + a, where_greater(old, zero, new + tiny, zero))


def doubt(
    beliefs: np.ndarray, rows: np.ndarray, received: np.ndarray, same: np.ndarray, noise: float
) -> np.ndarray:
    """The chance that each answer is wrong, from one end's belief and the message it received."""
    apart = np.where(same, noise, 1 - max(noise, _LEAST_DOUBT)).astype(np.float32)[:, None]
    partner = np.clip((received - apart) / (1 - 2 * apart), 0, 1)
    together = np.einsum("ij,ij->i", beliefs[rows], partner * (1 - apart) / received)
    return np.clip(np.where(same, 1 - together, together), 0, 1)


def clamp(beliefs: np.ndarray, clusters: np.ndarray) -> None:
    """Make each row with a cluster of 0 or more certain of it."""
    rows = np.flatnonzero(clusters >= 0)
    beliefs[rows] = 0
    beliefs[rows, clusters[rows]] = 1
