"""Labels for the driver's rows, by belief propagation between their neighbours and their pairs.

Pairs are evidence: each answer is wrong with a chance, ``noise``, that is estimated as well.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from dlms_dist.kernels import beliefs as kernels
from dlms_dist.kernels.jit import frozen
from dlms_dist.kernels.neighbours import widen
from dlms_dist.kernels.simd import aligned, padded
from dlms_dist.solvers.common.pairs import Pairs

#: The unevenness at which the pull toward equal sizes has fallen by half: sizes within about 25%.
EVEN = 0.03
#: The share of wrong answers before there is an estimate. Starting lower, the estimate stays low.
FIRST_NOISE = 0.02

_SWEEPS = 30
#: Beliefs are final when a sweep moves less than this much of each row, on average.
_SETTLED = 1e-3


@dataclass(frozen=True)
class Answers:
    """Pairs, and each row's known label or -1."""

    pairs: Pairs
    known: np.ndarray

    @cached_property
    def links(self) -> np.ndarray:
        return self.pairs.links

    @cached_property
    def same(self) -> np.ndarray:
        return self.pairs.same

    def among(self, rows: np.ndarray) -> Answers:
        """The answers within the sorted ``rows``, numbered by their places in it."""
        return Answers(self.pairs.among(rows, len(self.known)), self.known[rows])

    def broken(self, labels: np.ndarray) -> np.ndarray:
        """Which pairs ``labels`` contradict."""
        first, second = self.links.T
        return (labels[first] == labels[second]) != self.same

    def clusters_of_known(self, beliefs: np.ndarray) -> np.ndarray:
        """The cluster that suits each known label best, a different one for each."""
        rows = np.flatnonzero(self.known >= 0)
        table = np.zeros((self.known.max(initial=-1) + 1, beliefs.shape[1]))
        np.add.at(table, self.known[rows], beliefs[rows])
        return linear_sum_assignment(table, maximize=True)[1]


@dataclass(frozen=True)
class Beliefs:
    """Each row's distribution over ``count`` clusters (padded), and the doubt about each answer."""

    values: np.ndarray
    count: int
    doubts: np.ndarray

    @cached_property
    def labels(self) -> np.ndarray:
        return self.values.argmax(axis=1)


def unevenness(sizes: np.ndarray) -> float:
    """The Kullback-Leibler divergence of the clusters' shares from equal ones."""
    shares = sizes[sizes > 0] / sizes.sum()
    return max(0.0, float(shares @ np.log(shares * len(sizes))))


def balance(sizes: np.ndarray) -> float:
    """How far to expect equal sizes: 1 if these are equal, and near 0 if they clearly are not."""
    return 1 / (1 + unevenness(sizes) / EVEN)


def size_prior(sizes: np.ndarray) -> np.ndarray:
    """A weight for each cluster that offsets the extra votes of a large one (padded).

    The full offset pulls sizes together. It relaxes as they prove uneven, so small classes last.
    """
    power = 0.32 + 0.3 * balance(sizes)
    return widen((sizes + 0.1) ** -power)


def vote_floor(count: int) -> float:
    """The vote for a cluster that no neighbour is in, which a pair can still overcome."""
    return 0.01 / count


def one_hot(labels: np.ndarray, count: int) -> np.ndarray:
    """Certain beliefs (padded)."""
    values = np.zeros((len(labels), padded(count)), np.float32)
    values[np.arange(len(labels)), labels] = 1
    return values


def estimate_noise(doubts: np.ndarray) -> float:
    """The share of wrong answers. Below 1e-4, one pair would outweigh any neighbourhood."""
    return float(np.clip((doubts.sum(dtype=np.float64) + 0.01) / (len(doubts) + 20), 1e-4, 0.3))


def cautious(noise: float, count: int) -> float:
    """The chance of a wrong answer that the messages assume.

    A row's pull on its neighbours comes back to it. With many clusters, that echo would let a wrong
    must-link carry off a row against all its neighbours, so pairs count for less there.
    """
    return min(0.35, noise * max(1, count / 2 - 4))


def calibrated(doubts: np.ndarray, noise: float, count: int) -> np.ndarray:
    """Doubts that were worked out at the ``cautious`` chance, brought back to ``noise``.

    Left as they are, they would raise the next estimate of the noise, until pairs meant nothing.
    """
    assumed = cautious(noise, count)
    wrong = doubts * (noise / (1 - noise) * (1 - assumed) / assumed)
    return wrong / (wrong + 1 - doubts)


def propagate(
    evidence: Callable[[np.ndarray], np.ndarray],
    answers: Answers,
    start: np.ndarray,
    count: int,
    noise: float,
) -> Beliefs:
    """Sweep from ``start``. ``evidence`` gives what the others' beliefs say about each row."""
    first, second = (frozen(column, np.int32) for column in answers.links.T)
    same, values, assumed = answers.same, start, cautious(noise, count)
    to_first, to_second = messages = aligned((2, len(first), start.shape[1]))
    messages[:] = 1
    clamped = None
    if answers.known.max(initial=-1) >= 0:
        clamped = np.append(answers.clusters_of_known(start[:, :count]), -1)[answers.known]
    for sweep in range(1, _SWEEPS + 1):
        to_first, to_second = (
            kernels.send(values, second, to_second, same, assumed, overwrite=True),
            kernels.send(values, first, to_first, same, assumed, overwrite=True),
        )
        before, values = values, evidence(values)
        if clamped is not None:
            kernels.clamp(values, clamped)
        kernels.absorb(values, first, to_first)
        kernels.absorb(values, second, to_second)
        if sweep % 3 == 0 and np.abs(values - before).sum() < _SETTLED * len(values):
            break
    doubts = kernels.doubt(values, first, to_first, same, assumed)
    return Beliefs(values, count, calibrated(doubts, noise, count))
