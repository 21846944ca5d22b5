"""Exact copies and bursts of near copies, which would fill each other's neighbourhoods."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.sources import Data
from dlms_dist.kernels.neighbours import Neighbours, whiten
from dlms_dist.solvers.clustering.answers import Answer, ends_of
from dlms_dist.solvers.clustering.search import find_neighbours, in_search_blocks
from dlms_dist.solvers.common.centred import Centred
from dlms_dist.solvers.common.pairs import Pairs, check_pairs, together
from dlms_dist.solvers.common.subspace import descending

#: Near copies differ by at most this share of the variance, about half of what a tight class does.
COPY_DISTANCE = 0.015
#: Every other row is this many times as far, in squares; else the rows are merely dense.
COPY_GAP = 6
#: The most near copies in a burst. Exact copies have no limit.
LARGEST_BURST = 32

#: Rows are compared on this many principal axes, which leave out most of a picture's noise.
_AXES = 32
#: At this variance, a cosine on the sphere falls in proportion to the squared distance.
_VARIANCE = 0.01


@dataclass(frozen=True)
class Copies:
    """Each row's group of copies. Groups are numbered in the order of their first rows."""

    groups: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray) -> Copies:
        """The groups of rows with equal ``keys``."""
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        return cls(np.argsort(np.argsort(firsts)).astype(np.int32)[places])

    @cached_property
    def firsts(self) -> np.ndarray:
        """The row that stands for each group."""
        return np.flatnonzero(np.diff(np.maximum.accumulate(self.groups), prepend=-1))

    def respecting(self, pairs: Pairs, known: np.ndarray) -> Copies:
        """The same, less the rows that an answer or a label tells from their copies."""
        apart = (known >= 0) & (known != self.labels(known)[self.groups])
        apart[pairs.cannot[together(self.groups, pairs.cannot)]] = True
        return Copies.of(np.where(apart, -1 - np.arange(len(known)), self.groups))

    def without_classes(self, count: int) -> Copies:
        """The same, less any group that is large enough to be one of ``count`` clusters itself."""
        sizes, n = np.bincount(self.groups), len(self.groups)
        is_class = sizes > max(n / (4 * count), 3 * np.median(sizes))
        return Copies.of(np.where(is_class[self.groups], -1 - np.arange(n), self.groups))

    def labels(self, known: np.ndarray) -> np.ndarray:
        """Each group's known label, or -1."""
        labels = np.full(len(self.firsts), -1, np.int32)
        np.maximum.at(labels, self.groups, known)
        return labels

    def answers(self, answers: Sequence[Answer]) -> list[Answer]:
        """The answers about groups, less those within one."""
        ends = self.groups[ends_of(answers)].tolist()
        return [Answer(a, b, *x[2:]) for (a, b), x in zip(ends, answers, strict=True) if a != b]

    def pairs(self, pairs: Pairs) -> Pairs:
        """The pairs between groups. Two groups with both answers get neither."""
        n = len(self.firsts)
        must, cannot = (np.sort(self.groups[kind]) @ [n, 1] for kind in (pairs.must, pairs.cannot))
        kinds = must[~np.isin(must, cannot)], cannot[~np.isin(cannot, must)]
        must, cannot = (np.stack(np.divmod(keys, n), axis=1) for keys in kinds)
        return check_pairs(must, cannot, n)


def find_copies(data: Data, digests: np.ndarray, rng: np.random.Generator) -> Copies:
    """The copies among rows that have these ``digests``."""
    exact = Copies.of(digests)
    if len(exact.firsts) < 3:
        return exact
    rows = in_search_blocks("copies-project", _sketch(data.select(exact.firsts), rng))
    least = 1 - _VARIANCE * COPY_DISTANCE * COPY_GAP
    found = find_neighbours("copies", rows, LARGEST_BURST, rng, probes=2, least=least)[0]
    leaders = found.map(_first_of_burst, rows.starts).gather("copies-bursts")
    while (leaders[leaders] != leaders).any():
        leaders = leaders[leaders]
    return Copies.of(leaders[exact.groups])


def _sketch(data: Data, rng: np.random.Generator) -> Blocks:
    centred = Centred(data, rng)
    rows, scatter = centred.project(centred.principal_basis(_AXES, rng))
    variances, axes = descending(scatter)
    variances = np.maximum(variances, 1e-12 * variances[0] + 1e-300)
    # Leading axes are cut down to the middle one, or a column in large units would hide the rest.
    middle = np.median(variances[variances > 1e-10 * variances[0]])
    kept = np.minimum(variances, middle)
    matrix = axes * np.sqrt(kept / variances * _VARIANCE / kept.sum())
    return rows.map(whiten, matrix=matrix, centre=np.zeros(len(matrix)))


def _first_of_burst(found: Neighbours, start: int) -> np.ndarray:
    distances = np.maximum(1 - found.cosines, 1e-6)  # any less is rounding
    ends = distances[:, :-1] <= _VARIANCE * COPY_DISTANCE
    ends &= distances[:, 1:] >= COPY_GAP * distances[:, :-1]
    inside = np.logical_or.accumulate(ends[:, ::-1], axis=1)[:, ::-1]
    own = np.arange(start, start + len(ends), dtype=np.int32)
    return np.minimum(own, np.where(inside, found.numbers[:, :-1], own[:, None]).min(axis=1))
