"""Weighted graphs of clusters, and their contraction."""

from typing import NamedTuple

import numpy as np

from dlms_dist.kernels.classes import class_sums
from dlms_dist.kernels.jit import frozen, kernel

#: The columns of ``Graph.values``: the neighbour graph's weight, and the pairs of each kind.
WEIGHT, MUST, CANNOT = range(3)
#: The columns of ``Graph.counts``: rows, ends of each kind of pair, and the part of the sum's
#: square that is each row's own noise.
SIZE, NOISE = 0, 3


class Graph(NamedTuple):
    """Nodes that are rows or clusters of them, and their edges, both ways, as CSR.

    ``sums`` has the sum of each node's unit rows. In a block, ``others`` count from the first node
    of the first block.
    """

    pointers: np.ndarray
    others: np.ndarray
    values: np.ndarray
    sums: np.ndarray
    counts: np.ndarray

    @property
    def owners(self) -> np.ndarray:
        """The node that each edge leaves."""
        return np.repeat(np.arange(len(self.sums), dtype=np.int32), np.diff(self.pointers))


def from_edges(
    owners: np.ndarray, others: np.ndarray, values: np.ndarray, sums: np.ndarray, counts: np.ndarray
) -> Graph:
    """The graph of edges in any order. The values of a repeated edge add up."""
    names = np.arange(others.max(initial=-1) + 1)
    edges = np.arange(len(owners) + 1), others, values
    pointers, others, values, _ = _join(*edges, owners, np.full(len(sums), -1), names)
    return Graph(pointers, others, values, sums, counts)


def contract(
    graph: Graph, groups: np.ndarray, group_names: np.ndarray, names: np.ndarray
) -> tuple[Graph, np.ndarray]:
    """Node i joins node ``groups[i]``, and an edge to j becomes one to ``names[j]``.

    An edge to a new node's own entry in ``group_names`` is dropped. The second result has, for each
    old node, the sum of its dropped edges' values.
    """
    *edges, dropped = _join(*graph[:3], groups, group_names, names)
    nodes = (class_sums(part, groups, len(group_names)) for part in graph[3:])
    return Graph(*edges, *nodes), dropped


def _join(
    pointers: np.ndarray, others: np.ndarray, values: np.ndarray, *maps: np.ndarray
) -> tuple[np.ndarray, ...]:
    edges = frozen(pointers, np.int64), frozen(others, np.int32), frozen(values, np.float32)
    groups, group_names, names = (frozen(part, np.int32) for part in maps)
    starts = np.append(0, np.cumsum(np.bincount(groups, minlength=len(group_names))))
    out = np.zeros(len(starts), np.int64), np.empty_like(edges[1]), np.empty_like(edges[2])
    dropped = np.zeros((len(groups), values.shape[1]), np.float32)
    slots = np.full(names.max(initial=-1) + 1, -1, np.int64)
    _join_edges(*edges, groups, starts, group_names, names, slots, *out, dropped)
    size = out[0][-1]
    if 2 * size < len(others):  # a view would keep the whole allocation
        return out[0], out[1][:size].copy(), out[2][:size].copy(), dropped
    return out[0], out[1][:size], out[2][:size], dropped


@kernel
def _join_edges(
    pointers: np.ndarray,
    others: np.ndarray,
    values: np.ndarray,
    groups: np.ndarray,
    starts: np.ndarray,
    group_names: np.ndarray,
    names: np.ndarray,
    slots: np.ndarray,
    new_pointers: np.ndarray,
    new_others: np.ndarray,
    new_values: np.ndarray,
    dropped: np.ndarray,
) -> None:
    members = np.empty(len(groups), np.int32)
    # A counting sort, which moves each end to its start.
    for node in range(len(groups) - 1, -1, -1):
        starts[groups[node] + 1] -= 1
        members[starts[groups[node] + 1]] = node
    size = 0
    for group in range(len(group_names)):
        stop = starts[group + 2] if group + 2 < len(starts) else len(groups)
        for member in range(starts[group + 1], stop):
            node = members[member]
            for edge in range(pointers[node], pointers[node + 1]):
                other = names[others[edge]]
                if other == group_names[group]:
                    for column in range(3):
                        dropped[node, column] += values[edge, column]
                elif slots[other] < new_pointers[group]:
                    slots[other], new_others[size] = size, other
                    for column in range(3):
                        new_values[size, column] = values[edge, column]
                    size += 1
                else:
                    for column in range(3):
                        new_values[slots[other], column] += values[edge, column]
        new_pointers[group + 1] = size
