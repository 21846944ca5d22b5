"""Graphs of the clustering engine, and the same as SciPy's sparse matrices."""

import numpy as np
from scipy import sparse

from dlms_dist.kernels.dense import unit_rows
from dlms_dist.solvers.clustering import graph as graphs
from dlms_dist.solvers.clustering.search import find_neighbours
from tests.cases import in_blocks


def matrices(graph, width):
    """One dense matrix for each column of the edges' values. An edge may appear only once."""
    assert len(np.unique(graph.owners * width + graph.others)) == len(graph.others)
    shape = len(graph.sums), width
    edges = graph.others, graph.pointers
    return np.stack([sparse.csr_array((v, *edges), shape).toarray() for v in graph.values.T])


def unit_blocks(rows, count):
    """``rows`` at unit length, persisted in ``count`` blocks."""
    return in_blocks(unit_rows(rows).astype(np.float32), count, len(rows)).blocks.persist("test")


def graph_of(rows, n_blocks, pairs):
    """The graph of ``rows`` and ``pairs``, in blocks."""
    units = unit_blocks(rows, n_blocks)
    found = find_neighbours("test", units, graphs.NEIGHBOURS, np.random.default_rng(0))[0]
    return graphs.build_graph(units, found, graphs.place_pairs(units, pairs)[0])
