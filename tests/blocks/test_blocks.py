"""The row-block layer and the pair exchange, against NumPy."""

import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

from dlms_dist.blocks import exchange
from dlms_dist.blocks.exchange import Exchange, batches
from dlms_dist.blocks.matrix import each
from dlms_dist.blocks.runners import Threads
from dlms_dist.blocks.sources import as_data
from dlms_dist.kernels import dense as tiles
from dlms_dist.solvers.common.centred import Centred, sample_rows
from dlms_dist.solvers.common.pairs import Differences
from dlms_dist.solvers.common.subspace import extend, orthonormal
from tests import dense
from tests.cases import in_blocks, plans, stored


@st.composite
def matrices(draw):
    n, d = draw(st.integers(1, 60)), draw(st.integers(1, 6))
    X = np.random.default_rng([n, d]).standard_normal((n, d))
    return X, as_data(X, plan=draw(plans(n)))


@given(matrices())
def test_map_sum_and_scan_agree_with_numpy(case):
    X, data = case
    blocks, weights = data.blocks, np.arange(len(X))
    assert_array_equal(blocks.map(lambda rows, by: rows * by, by=2).gather("test"), 2 * X)
    total, count = blocks.sum("test", lambda rows, w: (w @ rows, len(rows)), blocks.split(weights))
    assert_allclose(total, weights @ X, atol=1e-10)
    assert count == len(X)
    kept, gram = blocks.scan("test", lambda rows: (-rows, rows.T @ rows))
    assert_array_equal(kept.gather("test"), -X)
    assert_allclose(gram, X.T @ X, atol=1e-10)
    assert_array_equal(blocks.to_dask("test", X[:0], X.shape[1:]).compute(), X)


@given(matrices(), st.data())
def test_take_gives_any_rows(case, source):
    X, data = case
    rows = np.array(sorted(source.draw(st.lists(st.integers(0, len(X) - 1)))), dtype=int)
    assert_array_equal(data.blocks.take("test", rows), X[rows])
    assert_array_equal(
        data.derive(np.square, X.shape[1], float).blocks.take("t", rows), X[rows] ** 2
    )


@pytest.mark.parametrize("rows", [[5, 2], [-1, 3], [3, 20]])
def test_take_refuses_rows_that_it_would_drop(rows):
    with pytest.raises(ValueError, match="rising order"):
        in_blocks(np.ones((20, 2)), 4).blocks.take("test", np.array(rows))


@given(matrices())
def test_aligned_blocks_of_any_kind_follow_the_pieces(case):
    X, data = case
    tuples = data.blocks.map(lambda rows: (rows + 1, rows + 2)).persist("test")
    for first in (data.blocks, data.blocks.persist("test")):
        result = first.map(lambda a, b, c: a + b[1] - c, tuples, data.blocks)
        assert_allclose(result.gather("test"), X + 2)


def test_blocks_with_other_edges_are_refused():
    X = np.ones((20, 2))
    uneven = as_data(X, plan=type(in_blocks(X, 2).plan)((0, 3, 20), 5))
    with pytest.raises(ValueError, match="edges"):
        in_blocks(X, 2).blocks.map(np.add, uneven.blocks)


def test_sums_of_float32_add_in_float64():
    X = np.array([[2.0**24], [1], [1], [1]], np.float32)
    assert in_blocks(X, 2, step=1).blocks.sum("test", np.sum) == 2**24 + 3


def test_blocks_that_do_not_fit_wait_on_disk(tmp_path):
    X = np.random.default_rng(0).standard_normal((4000, 64))
    with dask.config.set({"dlms.memory": "2MB", "temporary-directory": str(tmp_path)}):
        kept = in_blocks(X, 4, step=100).blocks.map(np.negative).persist("test")
        assert len(list(tmp_path.iterdir())) == 4
        assert_array_equal(kept.gather("test"), -X)
    del kept
    assert not list(tmp_path.iterdir())


def test_blas_is_serial_inside_tasks_only():
    def blas_threads(rows):
        sizes = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
        return np.full(len(rows), max(sizes))

    before = blas_threads([0])
    blocks = in_blocks(np.ones((8, 1)), 4).blocks.map(blas_threads)
    assert (blocks.gather("test") == 1).all()
    assert (blocks.to_dask("test", before[:0], ()).compute() == 1).all()
    assert blas_threads([0]) == before


def test_each_keeps_the_order():
    assert each("test", len, ["a", (1, 2), "abc"], Threads()) == [1, 2, 3]
    assert each("test", len, [], Threads()) == []


@pytest.mark.parametrize("count", [*range(1, 21), 31, 33, 47, 63, 64, 65, 67, 100, 257])
def test_exchange_brings_each_partner(count):
    X = np.arange(3.0 * count)[:, None] * [1, -1]
    blocks = in_blocks(X, count).blocks.persist("test")
    links = np.random.default_rng(count).integers(len(X), size=(4 * len(X), 2))
    route = Exchange(blocks, links)
    with dask.config.set(scheduler="sync"):
        assert_array_equal(route.gather("test", route.partners(blocks)), X[links[:, 1]])
    own = blocks.map(lambda rows, own: rows[own], route.own)
    assert_array_equal(route.gather("test", own), X[links[:, 0]])
    assert_array_equal(route.gather("test", route.split(links)), links)


@given(st.data())
def test_pair_products_agree_with_the_dense_differences(source):
    n = source.draw(st.integers(2, 60))
    X = np.random.default_rng(n).standard_normal((n, 3))
    rows = as_data(X, plan=source.draw(plans(n, most=20))).blocks.persist("test")
    ends = st.integers(0, n - 1)
    links = np.array(source.draw(st.lists(st.tuples(ends, ends), max_size=30)), int).reshape(-1, 2)
    row_bytes = source.draw(st.sampled_from([24, exchange._PACKET_BYTES // 5]))
    A, expected = Differences(rows, links, row_bytes), dense.pair_scatter(X, links)
    assert_allclose(A.scatter(rows, 3), expected, atol=1e-12)
    pull = A.add_pull(rows.map(np.zeros_like), rows, 1.0).gather("test")
    assert_allclose(X.T @ pull, expected, atol=1e-12)
    assert_allclose(A.lengths(rows), np.square(X[links[:, 0]] - X[links[:, 1]]).sum(axis=1))


def test_batches_bound_the_load_even_when_one_row_is_in_every_pair():
    blocks = in_blocks(np.ones((1000, 1)), 10).blocks
    links = np.stack([np.zeros(999, int), np.arange(1, 1000)], axis=1)
    cuts = batches(blocks, links, exchange._PACKET_BYTES // 100)
    assert max(len(links[cut]) for cut in cuts) <= 100
    assert sorted(np.concatenate([links[cut, 1] for cut in cuts])) == list(range(1, 1000))


@pytest.mark.parametrize("dtype", ["u1", "?", "i2", "f2", "f4", ">f4", "f8"])
def test_tile_products_cross_tile_edges(dtype):
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 3, (520, 4100)).astype(dtype)
    shift, basis, weights = (rng.random(shape, np.float32) for shape in (4100, (4100, 3), (520, 3)))
    centred = rows.astype(float) - shift
    projected, sums, energy = tiles.project_and_measure(rows, shift=shift, basis=basis)
    assert_allclose(projected, centred @ basis, rtol=1e-4)
    assert_allclose(sums, centred.sum(axis=0), atol=1e-2)
    assert_allclose(energy, np.square(centred).sum(), rtol=1e-5)
    product = tiles.back_project(rows, weights, shift=shift)[0]
    assert_allclose(product, centred.T @ weights, atol=1e-2)


def test_centring_is_exact_when_the_sample_misses_the_mean():
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((9000, 5)) + 1e4).astype(np.float32)
    centred = X - X.mean(axis=0, dtype=np.float64)
    ours, basis = Centred(as_data(stored(X, (700, 2))), rng), rng.standard_normal((5, 2))
    rows, gram = ours.project(basis)
    assert np.abs(ours.shift - ours.mean).max() > 1e-3
    assert_allclose(rows.gather("test"), centred @ basis, atol=1e-5)
    assert_allclose(gram, np.cov((centred @ basis).T, bias=True), rtol=1e-5)
    assert_allclose(ours.variance, centred.var(axis=0).sum(), rtol=1e-5)
    assert_allclose(ours.back_project(rows), centred.T @ centred @ basis, rtol=1e-4)


@given(st.integers(1, 10**7), st.integers(1, 5000))
def test_the_sample_is_distinct_rows_from_all_over(n, size):
    rows = sample_rows(n, size, np.random.default_rng(0))
    assert len(rows) == min(n, size)
    assert (np.diff(rows) > 0).all() and rows[0] >= 0 and rows[-1] < n
    assert np.diff([0, *rows, n]).max() <= 2 * n / min(size, 128) + 2


@given(st.integers(1, 12), st.integers(1, 12), st.sampled_from([1e-12, 1, 1e12]))
def test_extend_adds_only_new_directions(d, k, scale):
    rng = np.random.default_rng([d, k])
    P = orthonormal(rng.standard_normal((d, k)))
    new = rng.standard_normal((d, 2))
    basis = extend(P, scale * np.hstack([P, new, new]), np.zeros((d, 1)), P)
    assert_allclose(basis.T @ basis, np.eye(min(d, k + 2)), atol=1e-12)
    assert_allclose(basis @ (basis.T @ new), new, atol=1e-9)


def test_exchange_crosses_stages_on_workers(client):
    X = np.arange(39.0)[:, None]
    blocks = in_blocks(X, 13).blocks.persist("test")
    links = np.random.default_rng(0).integers(len(X), size=(100, 2))
    route = Exchange(blocks, links)
    assert_array_equal(route.gather("test", route.partners(blocks)), X[links[:, 1]])
