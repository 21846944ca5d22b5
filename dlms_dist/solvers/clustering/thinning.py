"""A graph of clusters with no more edges than its tasks can hold.

Where rows have their neighbours all over a large class, merging them removes few edges. The last
task of a hierarchy would then get nearly all the edges that the rows had.
"""

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.kernels.graphs import CANNOT, MUST, WEIGHT, Graph
from dlms_dist.solvers.clustering.graph import NEIGHBOURS, contracted

#: What an edge takes in a task, with its copies on the way there and while clusters merge.
EDGE_BYTES = 200

_AFFINITIES = np.geomspace(1e-8, 10, 512)


def contracted_to_fit(
    name: str, graph: Blocks, labels: np.ndarray, n_parts: int, *, with_pairs: bool
) -> Blocks:
    """As ``contracted``. If it must, it drops the faintest edges, and samples the pairs'."""
    room = n_parts * graph.runner.task_memory // EDGE_BYTES
    if n_parts >= len(graph.parts) or 2 * NEIGHBOURS * len(labels) <= room:
        return contracted(name, graph, labels, n_parts)
    whole, sizes = (
        contracted(name, graph, labels, len(graph.parts)).persist(name),
        np.bincount(labels),
    )
    counts, n_paired = whole.sum(name, _count, whole.starts, sizes=sizes)
    share = with_pairs * min(1.0, room / 2 / max(1, n_paired))
    is_too_many = np.cumsum(counts[::-1])[::-1] > room - share * n_paired
    least = np.append(0, _AFFINITIES)[min(is_too_many.sum(), len(_AFFINITIES))]
    thin = whole.map(_thin, whole.starts, sizes=sizes, least=least, share=share)
    return contracted(name, thin, np.arange(len(sizes), dtype=np.int32), n_parts)


def keep_edges(graph: Graph, kept: np.ndarray) -> Graph:
    """The graph with only some of its edges."""
    pointers = np.append(0, np.cumsum(kept))[graph.pointers]
    values = graph.values.compress(kept, axis=0)
    return graph._replace(pointers=pointers, others=graph.others[kept], values=values)


def _affinities(graph: Graph, start: int, sizes: np.ndarray) -> np.ndarray:
    return graph.values[:, WEIGHT] / np.sqrt(sizes[graph.owners + start] * sizes[graph.others])


def _count(graph: Graph, start: int, *, sizes: np.ndarray) -> tuple[np.ndarray, float]:
    """The edges in each band of affinity, and those that carry pairs."""
    affinities = _affinities(graph, start, sizes)
    bands = np.searchsorted(_AFFINITIES, affinities[affinities > 0])
    counts = np.bincount(bands, minlength=len(_AFFINITIES) + 1).astype(float)
    return counts, float(graph.values[:, [MUST, CANNOT]].any(axis=1).sum())


def _thin(graph: Graph, start: int, *, sizes: np.ndarray, least: float, share: float) -> Graph:
    values, ends = graph.values.copy(), (graph.owners + start + 1.0, graph.others + 1.0)
    # The same from both ends of an edge, and evenly spread from 0 to 1.
    is_drawn = (ends[0] * ends[1] + np.add(*ends)) % 1_000_003 * 0.618033988749895 % 1 < share
    values[:, [MUST, CANNOT]] *= is_drawn[:, None] / max(share, 1e-9)
    is_strong = _affinities(graph, start, sizes) > least
    return keep_edges(
        graph._replace(values=values), is_strong | values[:, [MUST, CANNOT]].any(axis=1)
    )
