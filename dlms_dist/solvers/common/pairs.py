"""Pairs, and products with their differences A, which are never built at full width."""

from collections.abc import Iterator, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dlms_dist.blocks.exchange import Exchange, batches
from dlms_dist.blocks.matrix import Blocks
from dlms_dist.kernels import dense
from dlms_dist.kernels.links import add_differences


@dataclass(frozen=True)
class Pairs:
    """Must-links and cannot-links: (m, 2) int64, the smaller row first, sorted, none repeated."""

    must: np.ndarray
    cannot: np.ndarray

    def __len__(self) -> int:
        return len(self.must) + len(self.cannot)

    @property
    def links(self) -> np.ndarray:
        """The must-links, then the cannot-links."""
        return np.concatenate([self.must, self.cannot])

    @property
    def same(self) -> np.ndarray:
        """Which of ``links`` are must-links."""
        return np.arange(len(self)) < len(self.must)

    def select(self, keep: np.ndarray) -> Pairs:
        """The pairs for which ``keep``, a mask over ``links``, is true."""
        return Pairs(self.must[keep[: len(self.must)]], self.cannot[keep[len(self.must) :]])

    def folds(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """A fold for each of ``links``, with each kind shared as evenly as its chains allow.

        A pair goes with its rarer row, and so with all that must-links connect to that row. If
        those are too many to share out, it goes with that row alone.
        """
        rows, ends = np.unique(self.links, return_inverse=True)
        chains = components(ends[: len(self.must)], len(rows))
        own = ends[np.arange(len(ends)), np.bincount(ends.ravel())[ends].argmin(axis=1)]
        is_long = np.bincount(chains[own])[chains[own]] > len(self) / (2 * count)
        units = np.unique(np.where(is_long, -1 - own, chains[own]), return_inverse=True)[1]
        loads = np.column_stack([np.bincount(units, kind) for kind in (self.same, ~self.same)])
        # The heaviest first, each to the fold that has least of its scarcer kind.
        order = rng.permutation(len(loads))
        order = order[np.lexsort((-loads[order, 1], -loads[order, 0]))]
        folds, totals = np.empty(len(loads), int), [[0.0] * count, [0.0] * count]
        for unit, load in zip(order.tolist(), loads[order].tolist(), strict=True):
            total = totals[not load[0]]
            folds[unit] = fold = total.index(min(total))
            totals[0][fold] += load[0]
            totals[1][fold] += load[1]
        return folds[units]

    def among(self, rows: np.ndarray, n_rows: int) -> Pairs:
        """The pairs within the sorted ``rows``, numbered by their places in it."""
        place = np.full(n_rows, -1, np.int32)
        place[rows] = np.arange(len(rows))
        renumbered = (place[self.must], place[self.cannot])
        return Pairs(*(part[(part >= 0).all(axis=1)].astype(np.int64) for part in renumbered))


def components(links: np.ndarray, n_rows: int) -> np.ndarray:
    """Each row's group of those that ``links`` connect."""
    graph = coo_array((np.ones(len(links), bool), tuple(links.T)), (n_rows, n_rows))
    return connected_components(graph, directed=False)[1]


def together(labels: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Which ``links`` lie within one cluster. A label of -1 is a cluster of its own."""
    first, second = labels[links.T]
    return (first == second) & (first >= 0)


def check_pairs(must_link: Any, cannot_link: Any, n_rows: int) -> Pairs:
    """Validate users' pairs. Order and repeats carry no meaning."""
    must, cannot = _keys(must_link, "must_link", n_rows), _keys(cannot_link, "cannot_link", n_rows)
    both = np.intersect1d(must, cannot, assume_unique=True)
    if len(both):
        pair = divmod(int(both[0]), n_rows)
        raise ValueError(f"the pair {pair} is in both must_link and cannot_link")
    same, different = (np.stack(np.divmod(keys, n_rows), axis=1) for keys in (must, cannot))
    loops = different[different[:, 0] == different[:, 1], 0]
    if len(loops):
        raise ValueError(
            f"cannot_link has the pair ({loops[0]}, {loops[0]}): a row cannot differ from itself"
        )
    return Pairs(same[same[:, 0] != same[:, 1]], different)


def _keys(pairs: Any, name: str, n_rows: int) -> np.ndarray:
    if isinstance(pairs, Set | Iterator):
        pairs = list(pairs)
    try:
        array = np.asarray([] if pairs is None else pairs)
        if array.dtype == object:  # as a data frame with a column of text gives them
            array = np.asarray(array.tolist())
    except ValueError:
        raise ValueError(f"{name} must have shape (m, 2), got rows of unequal length") from None
    if array.size == 0:
        return np.empty(0, np.int64)
    if array.ndim != 2 or array.shape[1] != 2:
        raise ValueError(f"{name} must have shape (m, 2), got {array.shape}")
    if array.dtype.kind not in "iuf":
        raise ValueError(
            f"{name} must hold whole row numbers; pair 0 is {tuple(array[0].tolist())}"
        )
    for bad, rule in (
        (array != np.round(array), "is not a pair of whole numbers"),
        ((array < 0) | (array >= n_rows), f"is out of range: X has rows 0 to {n_rows - 1}"),
    ):
        if bad.any():
            index = np.argmax(bad.any(axis=1))
            raise ValueError(f"{name}[{index}] = {tuple(array[index].tolist())} {rule}")
    first, second = array.astype(np.int64).T
    keys = np.sort(np.minimum(first, second) * n_rows + np.maximum(first, second))
    return keys[np.diff(keys, prepend=-1) > 0]


class Differences:
    """A, the m differences of one kind of pair, for narrow rows held in blocks like ``like``."""

    def __init__(self, like: Blocks, links: np.ndarray, row_bytes: int) -> None:
        self._like, self._links, self._row_bytes = like, links, row_bytes

    def scatter(self, rows: Blocks, width: int) -> np.ndarray:
        """A'A / 2m, or zero if there are no pairs."""
        total = np.zeros((width, width))
        for _, route in self._one_way:
            total += rows.sum("pair-scatter", _scatter, route.own, route.partners(rows))
        return total / max(1, 2 * len(self._links))

    def add_pull(self, target: Blocks, rows: Blocks, weight: float) -> Blocks:
        """``target + weight L rows / 2m``, with L the pairs' Laplacian, so that X'LZ = A'AP."""
        for _, route in self._both_ways:
            target = target.map(
                add_differences,
                rows,
                route.own,
                route.partners(rows),
                weight=weight / (2 * len(self._links)),
            ).persist("pair-laplacian")
        return target

    def lengths(self, rows: Blocks) -> np.ndarray:
        """The squared length of each difference."""
        lengths = np.empty(len(self._links))
        for batch, route in self._one_way:
            parts = rows.map(_lengths, route.own, route.partners(rows))
            lengths[batch] = route.gather("pair-distances", parts)
        return lengths

    @cached_property
    def _one_way(self) -> list[tuple[slice, Exchange]]:
        return self._routes(self._links)

    @cached_property
    def _both_ways(self) -> list[tuple[slice, Exchange]]:
        return self._routes(np.concatenate([self._links, self._links[:, ::-1]]))

    def _routes(self, links: np.ndarray) -> list[tuple[slice, Exchange]]:
        cuts = batches(self._like, links, self._row_bytes)
        return [(batch, Exchange(self._like, links[batch])) for batch in cuts]


def _scatter(rows: np.ndarray, own: np.ndarray, partners: np.ndarray) -> np.ndarray:
    return dense.gram(rows[own] - partners)


def _lengths(rows: np.ndarray, own: np.ndarray, partners: np.ndarray) -> np.ndarray:
    return np.square(rows[own] - partners).sum(axis=1)
