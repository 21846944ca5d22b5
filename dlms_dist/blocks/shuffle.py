"""Moving rows between blocks, on the workers.

Every block may have rows for every other, and sending them directly would take a task for each two
blocks. Rows travel through a butterfly network: at each stage a task merges a few packets, and
keeps the rows whose destination agrees with its own number in one more digit. That is one task per
block and stage, and log4(blocks) stages.
"""

import math

import numpy as np
from dask.task_spec import Task, TaskRef

from dlms_dist.blocks.matrix import Blocks, new_name

#: Tables, each a tuple of columns. The first column is each row's destination block, or several.
type Packet = tuple[tuple[np.ndarray, ...], ...]


def shuffle(name: str, packets: Blocks, edges: tuple[int, ...] | None = None) -> Blocks:
    """Lazily, for each block of ``edges``, the rows of all ``packets`` that are bound for it.

    They arrive in the order of their senders. By default the edges stay the same.
    """
    edges = edges or packets.edges
    count = len(edges) - 1
    widest = max(count, len(packets.parts))
    stages = 1 if widest <= 8 else math.ceil(math.log2(widest) / 2)
    radix = 8 if stages == 1 else 4
    graph, nodes = dict(packets.graph), dict(enumerate(packets.parts))
    for stage in range(stages if widest > 1 else 0):
        key, unit = new_name(name), radix**stage
        for node, part in nodes.items():
            graph[key, node] = part.substitute({}, key=(key, node))
        senders, nodes = set(nodes), {}
        for node in range(radix**stages):
            base = node - node // unit % radix * unit
            inputs = sorted(senders.intersection(range(base, base + radix * unit, unit)))
            if inputs and node % (radix * unit) < count:
                received = (TaskRef((key, sender)) for sender in inputs)
                nodes[node] = Task(None, _merge, radix * unit, node, *received)
    return Blocks(tuple(nodes[index] for index in range(count)), edges, packets.runner, graph)


def _merge(modulus: int, node: int, *packets: Packet) -> Packet:
    """The rows that have a destination that is ``node`` modulo a power of two."""
    merged = []
    for tables in zip(*packets, strict=True):
        hits = (table[0] & (modulus - 1) == node % modulus for table in tables)
        picks = [np.flatnonzero(hit if hit.ndim == 1 else hit.any(axis=1)) for hit in hits]
        merged.append(tuple(_take(parts, picks) for parts in zip(*tables, strict=True)))
    return tuple(merged)


def _take(parts: tuple[np.ndarray, ...], picks: list[np.ndarray]) -> np.ndarray:
    out = np.empty((sum(map(len, picks)), *parts[0].shape[1:]), parts[0].dtype)
    targets = np.split(out, np.cumsum([len(pick) for pick in picks])[:-1])
    for part, pick, target in zip(parts, picks, targets, strict=True):
        np.take(part, pick, axis=0, out=target, mode="clip")  # "raise" would copy twice
    return out
