"""The kernels under the graph method, each against a plain version."""

from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from dlms_dist.kernels import beliefs, cutting, merging, neighbours
from dlms_dist.solvers.clustering.graph import ExactGraph, LandmarkGraph, adjacency
from dlms_dist.solvers.clustering.propagation import Answers, cautious, propagate
from dlms_dist.solvers.common.pairs import check_pairs
from tests.cases import unit_atoms

seeds = st.integers(0, 1000)


def units(n, d, seed):
    return unit_atoms(n, d, seed).astype(np.float32)


@given(st.integers(1, 400), st.integers(1, 90), st.integers(1, 40), st.integers(1, 9), seeds)
def test_nearest_is_brute_force(n, size, count, d, seed):
    rows, anchors, count = units(n, d, seed), units(size, d, seed + 1), min(count, size)
    found, products = neighbours.nearest(rows, anchors=anchors, count=count)
    cosines = rows.astype(float) @ anchors.T
    assert_allclose(products, -np.sort(-cosines)[:, :count], atol=1e-6)
    assert_allclose(np.take_along_axis(cosines, found, 1), products, atol=1e-6)
    assert (np.diff(np.sort(found)) > 0).all()  # with d = 1, nearly all are ties


@pytest.mark.parametrize(("first", "stop"), [(0, 450), (37, 300), (449, 450)])
def test_no_row_is_its_own_neighbour(first, stop):
    rows = units(450, 6, 0)
    cosines = rows @ rows.T - 9 * np.eye(450)
    found = neighbours.nearest(rows[first:stop], anchors=rows, count=4, first=first)[0]
    assert_array_equal(found, np.argsort(-cosines)[first:stop, :4])


@given(st.integers(1, 50), st.integers(1, 50), st.integers(1, 70), seeds)
def test_multiply_is_scipys_product(n, m, width, seed):
    matrix = sparse.random_array((n, m), density=0.15, format="csr", dtype=np.float32, rng=seed)
    dense = np.random.default_rng(seed).standard_normal((m, width))
    assert_allclose(neighbours.multiply(matrix, dense), matrix @ dense, atol=1e-5)


def test_ties_fall_with_distance_whatever_its_scale():
    found, products = neighbours.nearest(units(30, 5, 0), anchors=units(40, 5, 1), count=6)
    weights = neighbours.ties(found, products, 40).toarray()
    ordered = np.take_along_axis(weights, found, 1)
    assert_allclose(ordered[:, :5].sum(axis=1), 1, rtol=1e-5)
    assert (np.diff(ordered) < 0).all()
    assert_allclose(neighbours.ties(found, products / 50, 40).toarray(), weights, atol=1e-5)


def test_whiten_keeps_the_digits_of_offset_rows():
    rows, matrix = unit_atoms(20, 5), unit_atoms(5, 3)
    lifted = np.column_stack([rows @ matrix, np.ones(20)])
    found = neighbours.whiten(rows + 1e8, matrix=matrix, centre=np.full(5, 1e8))
    assert_allclose(found, lifted / np.linalg.norm(lifted, axis=1)[:, None], atol=1e-6)


@pytest.mark.parametrize("landmarks", [False, True])
def test_a_graph_is_a_reversible_walk(landmarks):
    rows, labels = units(120, 4, 0), np.arange(120) % 3
    graph = LandmarkGraph(rows, rows[:25]) if landmarks else ExactGraph(rows, 10)
    walk = graph.spread(np.eye(120, dtype=np.float32))
    assert_allclose(walk.sum(axis=1), 1, rtol=1e-5)
    assert_array_equal(walk > 0, walk.T > 0)
    assert graph.cut(labels) == pytest.approx(walk[labels[:, None] != labels].sum() / 120, rel=1e-5)


@pytest.mark.parametrize("landmarks", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_fiedler_is_the_dense_power_iteration_within_each_cluster(landmarks, seed):
    rows = units(150, 4, seed)
    labels, start = rows[:, :3].argmax(axis=1), np.random.default_rng(seed).standard_normal(150)
    graph = LandmarkGraph(rows, rows[:25]) if landmarks else ExactGraph(rows, 10)
    links, weights = graph.edges
    inside = labels[links[:, 0]] == labels[links[:, 1]]
    found = cutting.fiedler(start, labels, (links[inside], weights[inside]), graph.hubs(labels))
    for cluster in range(3):
        own = labels == cluster
        if landmarks:
            ties = graph._ties.toarray()[own]
            dense = ties / np.maximum(ties.sum(axis=0), 1e-30) @ ties.T
        else:
            dense = graph._weights.toarray()[np.ix_(own, own)]
        degrees, vector, before = dense.sum(axis=1) + 0.1, start[own], 0
        for _ in range(30):
            step = dense @ vector / degrees + 0.3 * (vector - before)
            step -= np.average(step, weights=degrees)
            vector, before = step / np.linalg.norm(step), vector / np.linalg.norm(step)
        assert_allclose(found[own], vector, atol=1e-4)


@given(st.integers(1, 100), st.integers(1, 12), st.integers(2, 20), seeds)
def test_seeds_are_those_of_plain_greedy_kmeans_plus_plus(n, count, d, seed):
    rows, count = units(n, d, seed), min(count, n)
    found = cutting.spread_seeds(rows, count, np.random.default_rng(seed))
    rng, distances = np.random.default_rng(seed), 1 - rows.astype(float) @ rows.T
    assert found[0] == rng.integers(n)
    for number, draws in list(enumerate(rng.random((count, 4))))[1:]:
        nearest = distances[found[:number]].min(axis=0).clip(0)
        trials = np.searchsorted(np.cumsum(nearest), draws * nearest.sum())
        costs = np.minimum(distances, nearest).sum(axis=1)
        assert costs[found[number]] == pytest.approx(costs[trials].min(), abs=1e-4)


@given(st.integers(1, 50), st.integers(1, 3), seeds)
def test_recur_is_chebyshevs_step(n, vectors, seed):
    matrix = sparse.random_array((n, n), density=0.15, format="csr", dtype=np.float32, rng=seed)
    current, before = np.random.default_rng(seed).random((2, n, 16 * vectors), np.float32)
    expected = 1.5 * (matrix @ current + 0.3 * current) - before
    neighbours.recur(matrix, current, before, 1.5, -0.3)
    assert_allclose(before, expected, atol=1e-5)


def test_the_spectrum_finds_every_separate_component():
    labels = np.arange(600) % 12
    rows = np.eye(12)[labels] + 0.1 * unit_atoms(600, 12)
    graph = ExactGraph((rows / np.linalg.norm(rows, axis=1)[:, None]).astype(np.float32), 10)
    vectors = graph.spectrum(adjacency(np.empty((0, 2)), 1, 600), 12, np.random.default_rng(0))
    vectors /= np.linalg.norm(vectors, axis=1)[:, None]
    assert_allclose(vectors @ vectors.T, labels[:, None] == labels, atol=0.02)


@given(st.integers(1, 40), seeds)
def test_evidence_is_its_formula(count, seed):
    rng = np.random.default_rng(seed)
    votes, prior = rng.dirichlet(np.ones(count), 9), rng.random(count) + 0.1
    odds = (votes + 0.01) ** 1.25 * prior
    found = beliefs.evidence(neighbours.widen(votes), neighbours.widen(prior), 0.01)
    assert_allclose(found, neighbours.widen(odds / odds.sum(axis=1)[:, None]), rtol=1e-5)


@given(st.sampled_from([(7, 2), (6, 3), (3, 18)]), st.floats(0.011, 0.2), st.booleans(), seeds)
def test_propagation_is_exact_on_a_tree_of_pairs(shape, noise, clamp, seed):
    (n, count), rng = shape, np.random.default_rng(seed)
    links = np.array([(rng.integers(row), row) for row in range(1, n)])
    same = rng.random(n - 1) < 0.5
    pairs, known = check_pairs(links[same], links[~same], n), np.full(n, -1)
    prior = rng.dirichlet(np.ones(count), n)
    start = neighbours.widen(prior)
    if clamp:
        known[1], prior[1] = 0, np.eye(count)[prior[1].argmax()]
    found = propagate(lambda _: start.copy(), Answers(pairs, known), start, count, noise)

    worlds = np.array(list(product(range(count), repeat=n)))
    wrong = (worlds[:, pairs.links[:, 0]] == worlds[:, pairs.links[:, 1]]) != pairs.same
    slip = cautious(noise, count)
    chances = prior[np.arange(n), worlds].prod(axis=1) * np.where(wrong, slip, 1 - slip).prod(1)
    chances /= chances.sum()
    marginals = np.array([np.bincount(column, chances, count) for column in worlds.T])
    assert_allclose(found.values, neighbours.widen(marginals), atol=1e-4)
    odds = (chances @ wrong) / (chances @ ~wrong) * (1 - slip) / slip * noise / (1 - noise)
    assert_allclose(found.doubts, odds / (1 + odds), atol=1e-4)


def test_thousands_of_messages_to_one_row_do_not_underflow():
    values = neighbours.widen(np.full((1, 3), 1 / 3))
    messages = np.ones((6000, values.shape[1]), np.float32)
    messages[:2000, 1:] = messages[2000:, ::2] = 1e-4
    beliefs.absorb(values, np.zeros(6000, np.int32), messages)
    assert_allclose(values, neighbours.widen(np.array([[0, 1, 0]])), atol=1e-6)


def plain_merge(sizes, flows, votes, sums, evenness, count, only_gains):
    def worth(cells):
        size, block = sizes[cells].sum(), np.ix_(cells, cells)
        own = np.clip(flows[block].sum() / size, 1e-6, 1 - 1e-6)
        share = min(size / sizes.sum(), 1 - 1e-6)
        fit = own * np.log(own) + (1 - own) * np.log((1 - own) * share / (1 - share))
        length = np.linalg.norm(sums[cells].sum(axis=0))
        return size * (fit - evenness * np.log(share)) + length + votes[block].sum()

    groups = [[cell] for cell in range(len(sizes))]
    while len(groups) > count:
        gain, a, b = max(
            (worth(a + b) - worth(a) - worth(b), a, b) for a, b in combinations(groups, 2)
        )
        if only_gains and gain <= 0:
            break
        groups = [group for group in groups if group not in (a, b)] + [a + b]
    return {frozenset(group) for group in groups}


@given(st.integers(1, 16), st.integers(1, 5), st.floats(0, 1.5), st.booleans(), seeds)
def test_merge_is_plain_greedy_merging(cells, count, evenness, only_gains, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 30, cells).astype(float)
    flows = sizes[:, None] * rng.dirichlet(np.full(cells, 0.3), cells)
    votes, sums = rng.standard_normal((cells, cells)), rng.standard_normal((cells, 3))
    rules = (evenness, count, only_gains)
    expected = plain_merge(sizes, flows, votes, sums, *rules)
    groups = merging.merge(sizes, flows, votes, sums @ sums.T, *rules)
    assert {frozenset(np.flatnonzero(groups == group)) for group in groups} == expected
