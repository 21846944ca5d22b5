"""A sweep of beliefs, against the same sums over every cluster in dense arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from dlms_dist.kernels import beliefs
from dlms_dist.kernels.beliefs import CANDIDATES, FLOOR, SHARPNESS, Beliefs, Ends

N, COUNT, NOISE = 200, 12, 0.05


def draw(n_rows, width, rng):
    clusters = np.argsort(rng.random((n_rows, COUNT)))[:, :width]
    shares = -np.sort(-rng.dirichlet(np.full(width, 0.3), n_rows))
    absent = shares < FLOOR / 10
    return Beliefs(np.int32(np.where(absent, -1, clusters)), np.float32(shares * ~absent))


def dense(some):
    table = np.zeros((len(some.shares), COUNT + 1))
    np.put_along_axis(table, some.clusters, some.shares, axis=1)
    return table[:, :-1]


@pytest.mark.parametrize("width", [1, CANDIDATES, 7])
def test_a_sweep_keeps_the_likeliest_clusters(width):
    rng = np.random.default_rng(width)
    graph = sparse.random_array((N, N), density=0.02, format="csr", rng=rng)
    owners, priors = np.sort(rng.integers(N, size=80)), rng.uniform(0.5, 1, COUNT)
    same = rng.random(80) < 0.5
    ends = Ends(np.searchsorted(owners, np.arange(N + 1)), np.zeros(80, np.int32), same)
    current, heard = draw(N, width, rng), draw(80, CANDIDATES, rng)
    edges = graph.indptr, graph.indices, graph.data
    found = beliefs.sweep(edges, current, priors, ends, heard, NOISE)

    votes, told = graph @ (dense(current) * (dense(current) >= FLOOR)), dense(heard)
    named = votes > 0
    np.logical_or.at(named, owners[same], told[same] > 0)
    votes /= np.maximum(graph.sum(axis=1), 1e-30)[:, None]
    scores = named * (votes + FLOOR) ** SHARPNESS * priors
    np.multiply.at(
        scores, owners, NOISE + (1 - 2 * NOISE) * np.where(same[:, None], told, 1 - told)
    )
    best = np.argsort(-scores, kind="stable")[:, :CANDIDATES]
    kept = np.take_along_axis(scores, best, axis=1)
    assert not kept[:, 0].all()  # some rows hear nothing
    assert_array_equal(found.clusters, np.where(kept > 0, best, -1))
    assert_allclose(found.shares, kept / np.maximum(kept.sum(1), 1e-300)[:, None], atol=1e-5)


def test_a_tie_goes_to_the_first_cluster():
    edges = np.array([0, 3]), np.arange(3), np.ones(3)
    alone = beliefs.no_ends(1), beliefs.nothing(0)
    found = beliefs.sweep(edges, beliefs.certain(np.array([5, 2, 4])), np.ones(6), *alone)
    assert found.clusters.tolist() == [[2, 4, 5, -1]]
