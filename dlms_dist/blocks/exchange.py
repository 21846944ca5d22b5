"""Bringing the two rows of each pair together on the workers."""

import math
from itertools import pairwise

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.shuffle import Packet, shuffle

_PACKET_BYTES = 1 << 23


class Exchange:
    """The routes for ``links``, an (m, 2) array: row ``links[e, 0]`` wants row ``links[e, 1]``.

    A link lives in the block of its first row. ``own`` holds, for each block, the first rows of
    its links, counted from the block's start and in rising order.
    """

    def __init__(self, like: Blocks, links: np.ndarray) -> None:
        self._like = like
        edges = np.asarray(like.edges)
        count = len(edges) - 1
        # As a stable argsort, which takes five times as long.
        self._order = np.sort(links[:, 0] * len(links) + np.arange(len(links))) % max(1, len(links))
        first, second = links.take(self._order, axis=0).T
        self._spans = list(pairwise(np.searchsorted(first, edges).tolist()))
        home = np.repeat(np.arange(count, dtype=np.int32), [b - a for a, b in self._spans])
        slot = np.arange(len(first)) - np.array([a for a, _ in self._spans])[home]
        self.own = like.place(self._cut((first - edges[home]).astype(np.int32)), "place-pairs")

        source: np.ndarray = np.asarray(np.searchsorted(edges, second, side="right")) - 1
        by_source = np.argsort(source.astype(np.min_scalar_type(count)), kind="stable")
        table = (
            np.stack([second - edges[source], home, slot]).astype(np.int32).take(by_source, axis=1)
        )
        cuts = np.searchsorted(source[by_source], np.arange(1, count))
        self._orders = like.place(np.split(table, cuts, axis=1), "place-pairs")

    def split(self, values: np.ndarray) -> Blocks:
        """One of the client's ``values`` per link, placed with the links."""
        return self._like.place(self._cut(values[self._order]), "place-pairs")

    def gather(self, name: str, values: Blocks) -> np.ndarray:
        """One value per link, back on the client and in the order of ``links``."""
        gathered = values.gather(name)
        result = np.empty_like(gathered)
        result[self._order] = gathered
        return result

    def partners(self, blocks: Blocks) -> Blocks:
        """Lazily, the second row of each link. ``blocks`` should be persisted."""
        return shuffle("exchange-pairs", blocks.map(_pack, self._orders)).map(_unpack)

    def _cut(self, values: np.ndarray) -> list[np.ndarray]:
        return [values[start:stop] for start, stop in self._spans]


def batches(like: Blocks, links: np.ndarray, row_bytes: int) -> list[slice]:
    """Cut ``links`` so that no block sends or receives more than a packet in one exchange."""
    if len(links) == 0:
        return []
    blocks = np.searchsorted(like.edges, links, side="right")
    load = max(np.bincount(column).max() for column in blocks.T)
    count = math.ceil(load * row_bytes / _PACKET_BYTES)
    return [slice(first, None, count) for first in range(count)]


def _pack(block: np.ndarray, orders: np.ndarray) -> Packet:
    return ((orders[1], orders[2], np.take(block, orders[0], axis=0)),)


def _unpack(packet: Packet) -> np.ndarray:
    ((_, slots, rows),) = packet
    order = np.empty_like(slots)
    order[slots] = np.arange(len(slots))
    return np.take(rows, order, axis=0)
