"""The neighbour graph and the pairs as one graph in blocks, and the graph of its clusters."""

from itertools import pairwise

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.shuffle import Packet, shuffle
from dlms_dist.kernels.beliefs import Ends
from dlms_dist.kernels.classes import class_sums
from dlms_dist.kernels.graphs import CANNOT, MUST, NOISE, SIZE, WEIGHT, Graph, contract, from_edges
from dlms_dist.kernels.neighbours import Neighbours
from dlms_dist.solvers.common.pairs import Pairs

#: Fewer break large classes apart, and more tie small ones together.
NEIGHBOURS = 10
#: A row's edges fall by exp(-DECAY) over about the distance to its nearest, so that dense and
#: sparse regions are alike.
DECAY = 3.0
#: The part of a row that is its own noise, in distances to its nearest neighbour: the other half
#: is the neighbour's.
_OWN_NOISE = 0.5


def place_pairs(like: Blocks, pairs: Pairs) -> tuple[Blocks, np.ndarray]:
    """Both ``Ends`` of each pair, in their rows' blocks, and each pair's first end's place."""
    links = pairs.links.astype(np.int32)
    owners, order = links.T.ravel(), np.argsort(links.T.ravel(), kind="stable")
    partners, same = links.T[::-1].ravel()[order], np.tile(pairs.same, 2)[order]
    pointers = np.append(0, np.cumsum(np.bincount(owners, minlength=like.n_rows)))
    blocks = []
    for start, stop in pairwise(like.edges):
        span = slice(pointers[start], pointers[stop])
        blocks.append(Ends(pointers[start : stop + 1] - span.start, partners[span], same[span]))
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order))
    return like.place(blocks, "place-pairs"), places[: len(links)].copy()


def build_graph(rows: Blocks, neighbours: Blocks, ends: Blocks) -> Blocks:
    """The ``Graph`` of unit ``rows``. An edge weighs the sum of what its two rows give it."""
    packets = neighbours.map(_reversed, rows.starts, edges=np.array(rows.edges))
    back = shuffle("neighbours-reverse", packets)
    return rows.map(_build, neighbours, back, ends, rows.starts).persist("neighbours-graph")


def contracted(name: str, graph: Blocks, labels: np.ndarray, n_parts: int) -> Blocks:
    """Lazily, the ``Graph`` whose nodes are the clusters ``labels``, in ``n_parts`` blocks."""
    edges = even_edges(labels.max() + 1, n_parts)
    packets = graph.map(_contract, graph.starts, labels=labels, edges=np.array(edges))
    parts = shuffle(name, packets, edges)
    return parts.map(_assemble, parts.starts)


def cluster_sums(name: str, rows: Blocks, labels: np.ndarray) -> Blocks:
    """Lazily, the sum of each cluster's ``rows`` and its size, in blocks of clusters."""
    edges = even_edges(labels.max() + 1, len(rows.parts) * (labels.max() + 1) // rows.n_rows + 1)
    packets = rows.map(_sums, rows.starts, labels=labels, edges=np.array(edges))
    parts = shuffle(name, packets, edges)
    return parts.map(_add_nodes, parts.starts)


def cut_share(graph: Blocks, labels: np.ndarray) -> float:
    """The share of the graph's weight that lies between the clusters ``labels``."""
    return float(cut_weights(graph, labels).sum()) / (2 * len(labels))


def cut_weights(graph: Blocks, labels: np.ndarray) -> np.ndarray:
    """The weight that leaves each cluster. A row's edges weigh about 2 in all."""
    return graph.sum("refine-cut", _cut, graph.starts, labels=labels)


def even_edges(count: int, n_parts: int) -> tuple[int, ...]:
    """The edges of at most ``n_parts`` equal blocks, none empty."""
    n_parts = min(n_parts, count)
    return tuple((np.arange(n_parts + 1) * int(count) // n_parts).tolist())


def without_gaps(labels: np.ndarray) -> np.ndarray:
    """The labels renumbered from 0, in the same order."""
    return (np.cumsum(np.bincount(labels) > 0, dtype=np.int32) - 1)[labels]


def medians(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The median of each cluster's ``values``."""
    sizes = np.bincount(labels)
    return values[np.lexsort((values, labels))[np.cumsum(sizes) - (sizes + 2) // 2]]


def intersect(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The clusters that two labellings have in common, in the order of the ``first``."""
    keys = first.astype(np.int64) * (second.max() + 1) + second
    return np.unique(keys, return_inverse=True)[1].astype(np.int32)


def neighbour_weights(found: Neighbours) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, neighbours and weights of the edges. A row's weights add up to 1."""
    present = found.numbers >= 0
    gaps = np.where(present, found.cosines[:, :1] - found.cosines, 0)
    scale = gaps.max(axis=1, keepdims=True) / 3 + 1 - found.cosines[:, 1:2]
    weights = present * np.exp(-DECAY * gaps / np.maximum(scale, 1e-7))
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
    return np.nonzero(present)[0].astype(np.int32), found.numbers[present], weights[present]


def _block_of(nodes: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(edges) - 1, dtype=np.int32), np.diff(edges))[nodes]


def _reversed(found: Neighbours, start: int, *, edges: np.ndarray) -> Packet:
    owners, others, weights = neighbour_weights(found)
    return ((_block_of(others, edges), others, owners + start, weights),)


def _build(rows: np.ndarray, found: Neighbours, back: Packet, ends: Ends, start: int) -> Graph:
    ((_, back_owners, back_others, back_weights),) = back
    owners, others, weights = neighbour_weights(found)
    linked = np.repeat(np.arange(len(rows), dtype=np.int32), np.diff(ends.pointers))
    weights = np.concatenate([weights, back_weights])
    values = np.zeros((len(weights) + len(linked), 3), np.float32)
    values[: len(weights), WEIGHT] = weights
    values[len(weights) :, MUST], values[len(weights) :, CANNOT] = ends.same, ~ends.same
    counts = np.empty((len(rows), 4), np.float32)
    counts[:, SIZE], counts[:, NOISE] = 1, _OWN_NOISE * np.minimum(1 - found.cosines[:, 0], 1)
    counts[:, MUST] = np.bincount(linked, ends.same, len(rows))
    counts[:, CANNOT] = np.diff(ends.pointers) - counts[:, MUST]
    owners = np.concatenate([owners, back_owners - start, linked])
    others = np.concatenate([others, back_others, ends.partners])
    return from_edges(owners, others, values, rows, counts)


def _cut(graph: Graph, start: int, *, labels: np.ndarray) -> np.ndarray:
    own = labels[graph.owners + start]
    leaves = own != labels[graph.others]
    return np.bincount(own[leaves], graph.values[leaves, WEIGHT], labels.max() + 1).astype(float)


def _contract(graph: Graph, start: int, *, labels: np.ndarray, edges: np.ndarray) -> Packet:
    names, groups = np.unique(labels[start : start + len(graph.sums)], return_inverse=True)
    part, homes = contract(graph, groups, names, labels)[0], _block_of(names, edges)
    owners = part.owners
    links = homes[owners], names[owners], part.others, part.values
    return (homes, names, part.sums, part.counts), links


def _sums(rows: np.ndarray, start: int, *, labels: np.ndarray, edges: np.ndarray) -> Packet:
    names, groups = np.unique(labels[start : start + len(rows)], return_inverse=True)
    sums = class_sums(rows, groups, len(names))
    return ((_block_of(names, edges), names, sums, np.bincount(groups)[:, None]),)


def _add_nodes(packet: Packet, start: int) -> tuple[np.ndarray, ...]:
    _, names, *columns = packet[0]
    return tuple(class_sums(part, names - start, names.max() + 1 - start) for part in columns)


def _assemble(packet: Packet, start: int) -> Graph:
    _, owners, others, values = packet[1]
    return from_edges(owners - start, others, values, *_add_nodes(packet, start))
