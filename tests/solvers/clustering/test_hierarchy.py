"""The graph in blocks, and the hierarchy over it when that is too large for one task."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from dlms_dist.kernels.graphs import CANNOT, MUST, SIZE, WEIGHT
from dlms_dist.kernels.linkage import Rule
from dlms_dist.solvers.clustering import hierarchy, thinning
from dlms_dist.solvers.clustering.graph import cluster_sums, contracted
from dlms_dist.solvers.common.pairs import check_pairs
from tests.cases import pairs_of
from tests.graphs import graph_of, matrices, unit_blocks

N = 600
ROWS, LABELS = make_blobs(N, 24, centers=30, cluster_std=2, random_state=0)
PAIRS = check_pairs(*pairs_of(LABELS, 2000).values(), N)
#: Leaves in the order of their classes, as the search's cells put near rows together, or in none.
RANKS = {"near": np.argsort(np.argsort(LABELS, kind="stable")), "random": np.arange(N)}


@cache
def graph(n_blocks=5):
    return graph_of(ROWS, n_blocks, PAIRS)


def whole(blocks):
    """The matrices, sums and counts of a graph in blocks."""
    parts = blocks.collect("test")
    edges = np.concatenate([matrices(part, blocks.n_rows) for part in parts], axis=1)
    return edges, np.vstack([p.sums for p in parts]), np.vstack([p.counts for p in parts])


@pytest.mark.parametrize("n_blocks", [2, 11])
def test_the_graph_is_symmetric_and_holds_each_pair_whatever_its_blocks(n_blocks):
    edges, _, counts = whole(graph(n_blocks))
    assert_allclose(edges, edges.transpose(0, 2, 1), atol=1e-6)
    assert_allclose(edges, whole(graph(1))[0], atol=1e-6)
    for column, links in ((MUST, PAIRS.must), (CANNOT, PAIRS.cannot)):
        assert_array_equal(np.argwhere(np.triu(edges[column])), links)
        assert_array_equal(counts[:, column], np.bincount(links.ravel(), minlength=N))


@given(st.sampled_from([1, 2, 11]), st.integers(1, 200), st.integers(1, 12))
def test_contraction_on_blocks_is_a_product_of_matrices(n_blocks, count, n_parts):
    labels = np.random.default_rng(count).permutation(N).astype(np.int32) % count
    member, (edges, sums, counts) = np.eye(count)[labels], whole(graph(n_blocks))
    found = whole(contracted("test", graph(n_blocks), labels, n_parts))
    assert_allclose(found[0], member.T @ edges @ member * (1 - np.eye(count)), rtol=1e-4)
    assert_allclose(found[1], member.T @ sums, atol=1e-3)
    assert_allclose(found[2], member.T @ counts, rtol=1e-4)
    totals, sizes = cluster_sums("test", unit_blocks(ROWS, n_blocks), labels).gather("test")
    assert_array_equal(sizes[:, 0], found[2][:, SIZE])
    assert_allclose(totals, found[1], atol=1e-3)


@pytest.mark.parametrize("order", RANKS)
@pytest.mark.parametrize("part_nodes", [N, 200, 30])
def test_parts_make_one_tree_with_the_classes_in_it(part_nodes, order, monkeypatch):
    monkeypatch.setattr(hierarchy, "largest_block", lambda runner: part_nodes)
    ranks = RANKS[order].astype(np.int32)
    tree = hierarchy.agglomerate("test", graph(), ranks, Rule())
    assert adjusted_rand_score(LABELS, tree.cut(N - 30)[ranks]) == 1
    assert (np.diff(tree.merges.heights) <= 0).all()
    weights = whole(graph())[0][WEIGHT]
    for n_merges in (N - 30, len(tree.merges.heights)):
        labels = tree.cut(n_merges)[ranks]
        assert labels.max() + 1 == N - n_merges
        inside = weights[labels[:, None] == labels].sum() / 2
        # A row whose merge a pass drops has its edges counted again when it does merge.
        excess = tree.merges.weights[:n_merges].sum() / inside - 1
        assert -1e-4 < excess < (1e-4 if part_nodes == N else 0.03)


@pytest.mark.parametrize("part_nodes", [N, 100])
def test_with_evidence_the_tree_ends_in_one_cluster_or_in_the_given_groups(part_nodes, monkeypatch):
    monkeypatch.setattr(hierarchy, "largest_block", lambda runner: part_nodes)
    ranks = RANKS["near"].astype(np.int32)
    assert (
        not hierarchy.agglomerate("test", graph(), ranks, Rule(True, to_the_end=True)).cut(N).any()
    )
    groups = np.arange(N, dtype=np.int32) * 7 // N
    tree = hierarchy.agglomerate("test", graph(), ranks, Rule(True, to_the_end=True), groups)
    assert_array_equal(tree.cut(N), groups)


@pytest.mark.parametrize("room", [600, 2000])
def test_a_graph_that_is_too_large_keeps_its_strongest_edges(room, monkeypatch):
    monkeypatch.setattr(thinning, "EDGE_BYTES", graph().runner.task_memory // room)
    labels = (RANKS["near"] // 3).astype(np.int32)
    full = whole(contracted("test", graph(), labels, 1))[0]
    thin = whole(thinning.contracted_to_fit("test", graph(), labels, 1, with_pairs=True))[0]
    assert 0.7 * room < np.count_nonzero(thin.any(axis=0)) < 1.15 * room
    assert_allclose(thin, thin.transpose(0, 2, 1), atol=1e-5)
    kept = thin[WEIGHT] > 0
    assert_allclose(thin[WEIGHT][kept], full[WEIGHT][kept], rtol=1e-5)
    assert kept[full[WEIGHT] > np.median(full[WEIGHT][kept])].all()
    assert thin[CANNOT].sum() == pytest.approx(full[CANNOT].sum(), rel=0.2)
