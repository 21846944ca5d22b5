"""Building and contracting a graph, against products of dense matrices."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from dlms_dist.kernels.graphs import contract, from_edges
from tests.graphs import matrices


@st.composite
def graphs(draw):
    """A graph from edges that repeat, with whole numbers for values, and its matrices."""
    n, m = draw(st.integers(1, 40)), draw(st.integers(0, 300))
    rng = np.random.default_rng([n, m])
    ends, values = rng.integers(n, size=(2, m)), rng.integers(5, size=(m, 3)).astype(np.float32)
    sums, counts = (rng.integers(9, size=(n, width)).astype(np.float32) for width in (5, 4))
    expected = [sparse.coo_array((column, ends), (n, n)).toarray() for column in values.T]
    return from_edges(*ends, values, sums, counts), np.stack(expected)


@given(graphs())
def test_repeated_edges_add_up(case):
    graph, expected = case
    assert_array_equal(matrices(graph, len(graph.sums)), expected)


@given(graphs(), st.integers(1, 40))
def test_contraction_adds_up_what_lies_between_and_within_groups(case, count):
    graph, before = case
    groups = np.random.default_rng(count).integers(count, size=len(graph.sums))
    member = np.eye(count)[groups]
    smaller, dropped = contract(graph, groups, np.arange(count), groups)
    assert_array_equal(matrices(smaller, count), member.T @ before @ member * (1 - np.eye(count)))
    assert_array_equal(dropped.T, (before * (member @ member.T)).sum(axis=2))
    assert_array_equal(smaller.sums, member.T @ graph.sums)
    assert_array_equal(smaller.counts, member.T @ graph.counts)
