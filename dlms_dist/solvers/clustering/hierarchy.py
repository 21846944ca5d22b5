"""Agglomeration of a graph in blocks.

While the clusters are too many for one task, each task merges within a part of them and the graph
is contracted, as in TeraHAC (Dhulipala and others, 2023). The last task merges all that are left.
"""

from dataclasses import dataclass

import numpy as np

from dlms_dist.blocks import pieces
from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.plan import require_memory
from dlms_dist.kernels import linkage, trees
from dlms_dist.kernels.dense import unit_rows
from dlms_dist.kernels.graphs import WEIGHT, Graph, contract, from_edges
from dlms_dist.kernels.linkage import Merges, Rule
from dlms_dist.kernels.neighbours import nearest
from dlms_dist.solvers.clustering.graph import NEIGHBOURS, without_gaps
from dlms_dist.solvers.clustering.search import largest_block
from dlms_dist.solvers.clustering.thinning import contracted_to_fit, keep_edges

#: A pass in parts keeps only its highest merges, which leave one cluster in this many. Lower ones
#: would join clusters whose better partners lie in another part.
_SHRINK = 4
#: A cluster's nearest means are sought among at most this many.
_MOST_MEANS = 1 << 12


@dataclass(frozen=True)
class Tree:
    """``merges`` of ``n_leaves`` clusters, from the highest down."""

    merges: Merges
    n_leaves: int

    def cut(self, n_merges: int, largest: float = np.inf) -> np.ndarray:
        """Each leaf's cluster after the first merges, less those that exceed ``largest`` leaves."""
        return trees.cut(self.merges.leaves[: max(0, n_merges)], self.n_leaves, largest)


def agglomerate(
    name: str, graph: Blocks, labels: np.ndarray, rule: Rule, groups: np.ndarray | None = None
) -> Tree:
    """The tree over the clusters ``labels``, of which those with close numbers lie close together.

    Given ``groups``, one for each cluster, no merge joins two of those.
    """
    leaves = np.arange(labels.max() + 1, dtype=np.int32)
    n_leaves, ceilings, found = len(leaves), np.full(len(leaves), np.inf, np.float32), []
    groups = np.zeros(n_leaves, np.int32) if groups is None else groups
    most, room = largest_block(graph.runner), graph.runner.task_memory
    n_parts = -(-n_leaves // most)
    while True:
        parts = contracted_to_fit(
            f"{name}-contract", graph, labels, n_parts, with_pairs=rule.evidence
        )
        options = {"rule": rule, "ceilings": ceilings, "groups": groups[leaves], "room": room}
        merges = parts.map(_merge, parts.starts, **options).gather(f"{name}-link")
        if n_parts > 1:
            merges = _highest(merges, len(leaves) - max(most, len(leaves) // _SHRINK))
        found.append(merges._replace(leaves=leaves[merges.leaves]))
        if n_parts == 1:
            return Tree(_highest(pieces.join(found), n_leaves), n_leaves)
        names = trees.cut(merges.leaves, len(leaves))
        firsts = np.unique(names, return_index=True)[1]
        ceilings = ceilings[firsts]
        np.minimum.at(ceilings, names[merges.leaves[:, 0]], merges.heights)
        # Once the parts have little left to merge, only the whole graph can go on.
        n_parts = -(-len(firsts) // most) if len(firsts) < 0.9 * len(leaves) else 1
        leaves, labels = leaves[firsts], names[labels]


def _highest(merges: Merges, count: int) -> Merges:
    order = np.argsort(-merges.heights, kind="stable")[:count]
    return Merges(*(column[order] for column in merges))


def _merge(
    graph: Graph, start: int, *, rule: Rule, ceilings: np.ndarray, groups: np.ndarray, room: int
) -> Merges:
    size = len(graph.sums)
    needed = 3 * sum(part.nbytes for part in graph)
    require_memory(needed, room, f"merging {size:,} clusters", "give each thread more memory")
    outside, to_the_end = np.zeros(size, np.float32), rule.to_the_end
    if size < len(ceilings):
        others, to_the_end = graph.others - start, False
        beyond = (others < 0) | (others >= size)
        np.maximum.at(outside, graph.owners[beyond], graph.values[beyond, WEIGHT])
        graph = keep_edges(graph._replace(others=others), ~beyond)
    ceilings, groups = ceilings[start : start + size], groups[start : start + size]
    leaves, found = np.arange(start, start + size, dtype=np.int32), []
    while True:
        linked = _link_means(graph, groups) if to_the_end else graph
        if groups.any():
            linked = keep_edges(linked, groups[linked.owners] == groups[linked.others])
        merges, tops, ceilings = linkage.agglomerate(linked, rule, ceilings, outside)
        found.append(merges._replace(leaves=leaves[merges.leaves]))
        stays, names = tops == np.arange(len(tops)), without_gaps(tops)
        if not to_the_end or stays.all():
            return pieces.join(found)
        leaves, groups, ceilings, outside = (x[stays] for x in (leaves, groups, ceilings, outside))
        graph = contract(graph, names, names[stays], names)[0]


def _link_means(graph: Graph, groups: np.ndarray) -> Graph:
    """Add edges of no weight to each cluster's nearest means, and to the first of its group."""
    means, nodes = unit_rows(graph.sums), np.arange(len(groups), dtype=np.int32)
    step = -(-len(means) // _MOST_MEANS)
    near = nearest(means, among=means[::step], count=NEIGHBOURS).numbers * step
    _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
    near = np.column_stack([near, firsts[places]])
    owners, columns = np.nonzero((near >= 0) & (near != nodes[:, None]))
    others, values = near[owners, columns], np.zeros((2 * len(owners), 3), np.float32)
    edges = [graph.owners, owners, others], [graph.others, others, owners], [graph.values, values]
    owners, others, values = map(np.concatenate, edges)
    return from_edges(owners, others, values, graph.sums, graph.counts)
