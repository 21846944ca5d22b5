"""Bringing the two rows of each pair together on the workers.

With random pairs every block needs rows from every other. Sending them directly would take a task
for each two blocks. Rows travel through a butterfly network: at each stage a task merges a few
packets, and keeps the rows whose destination agrees with its own number in one more digit. That is
one task per block and stage, and log4(blocks) stages.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from dlms_dist.blocks.matrix import Blocks, new_name

#: Each row's destination block, its slot there, and the rows.
Packet = tuple[np.ndarray, np.ndarray, np.ndarray]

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
        """One of the driver's ``values`` per link, placed with the links."""
        return self._like.place(self._cut(values[self._order]), "place-pairs")

    def gather(self, name: str, values: Blocks) -> np.ndarray:
        """One value per link, back on the driver and in the order of ``links``."""
        gathered = values.gather(name)
        result = np.empty_like(gathered)
        result[self._order] = gathered
        return result

    def partners(self, blocks: Blocks) -> Blocks:
        """Lazily, the second row of each link. ``blocks`` should be persisted."""
        packed = blocks.map(_pack, self._orders)
        count = len(blocks.parts)
        stages = 1 if count <= 8 else math.ceil(math.log2(count) / 2)
        radix = 8 if stages == 1 else 4
        graph = dict(packed.graph)
        nodes = dict(enumerate(packed.parts))
        for stage in range(stages if count > 1 else 0):
            name, unit = new_name("exchange-pairs"), radix**stage
            for node, part in nodes.items():
                graph[name, node] = part.substitute({}, key=(name, node))
            senders, nodes = set(nodes), {}
            for node in range(radix**stages):
                base = node - node // unit % radix * unit
                inputs = sorted(senders.intersection(range(base, base + radix * unit, unit)))
                if inputs and node % (radix * unit) < count:
                    packets = (TaskRef((name, sender)) for sender in inputs)
                    nodes[node] = Task(None, _merge, radix * unit, node, *packets)
        parts = tuple(Task(None, _unpack, nodes[index]) for index in range(count))
        return Blocks(parts, blocks.edges, blocks.runner, graph)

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
    return orders[1], orders[2], np.take(block, orders[0], axis=0)


def _merge(modulus: int, node: int, *packets: Packet) -> Any:
    """The rows whose destination is ``node`` modulo a power of two."""
    picks = [np.flatnonzero(packet[0] & (modulus - 1) == node % modulus) for packet in packets]
    return tuple(
        np.concatenate(
            [np.take(part, pick, axis=0) for part, pick in zip(parts, picks, strict=True)]
        )
        for parts in zip(*packets, strict=True)
    )


def _unpack(packet: Packet) -> np.ndarray:
    _, slots, rows = packet
    order = np.empty_like(slots)
    order[slots] = np.arange(len(slots))
    return np.take(rows, order, axis=0)
