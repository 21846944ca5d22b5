"""The search kernel, against a sort of every cosine."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from dlms_dist.kernels.neighbours import FAR, Neighbours, best_of, make_index, nearest, search
from tests.dense import best_scores

SIZES = st.integers(1, 300)
COUNTS = st.integers(1, 70)


def coarse_rows(n, d, seed):
    """Rows whose products lie within 1 and are exact in float32, so that ties are real ones."""
    return np.random.default_rng([n, d, seed]).integers(-2, 3, (n, d)).astype(np.float32) / 16


def assert_same(found, expected):
    assert_array_equal(found.numbers, expected[0])
    assert_array_equal(found.cosines, np.where(expected[0] < 0, FAR, expected[1]))


@given(SIZES, SIZES, st.integers(1, 40), COUNTS)
def test_nearest_breaks_ties_by_number_and_pads_what_is_missing(n, m, d, count):
    rows, among = coarse_rows(n, d, 0), coarse_rows(m, d, 1)
    assert_same(nearest(rows, among=among, count=count), best_scores(rows @ among.T, count))


@given(SIZES, st.integers(1, 12), COUNTS, st.sampled_from([FAR, 0, 1 / 32]), st.data())
def test_a_search_sees_its_cells_alone_and_never_itself(n, n_cells, count, least, source):
    rng, rows = np.random.default_rng(n), coarse_rows(n, 9, 0)
    cells, numbers = rng.integers(n_cells, size=n), np.arange(n)
    probes = rng.random((n, n_cells)).argsort(axis=1)[:, : source.draw(st.integers(1, n_cells))]
    order = rng.permutation(n)
    index = make_index(rows[order], numbers[order], cells[order], n_cells)
    scores = rows @ rows.T
    seen = (probes[:, :, None] == cells).any(axis=1) & ~np.eye(n, dtype=bool) & (scores >= least)
    expected = best_scores(np.where(seen, scores, -np.inf), count)
    assert_same(search(index, rows, numbers, probes, count, least), expected)


@given(SIZES, st.integers(1, 5), COUNTS)
def test_searches_of_parts_add_up_to_a_search_of_the_whole(n, n_parts, count):
    rows, among = coarse_rows(n, 6, 0), coarse_rows(100, 6, 1)
    numbers, cosines = [], []
    for part in range(n_parts):
        found = nearest(rows, among=among[part::n_parts], count=count)
        numbers.append(np.where(found.numbers < 0, -1, found.numbers * n_parts + part))
        cosines.append(found.cosines)
    found = Neighbours(np.vstack(numbers), np.vstack(cosines))
    best = best_of(np.tile(np.arange(n), n_parts), found, n)
    assert_same(best, best_scores(rows @ among.T, count))


def test_a_cosine_has_the_same_bits_wherever_its_rows_stand():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((500, 161), np.float32) / 13
    order, whole = rng.permutation(500), nearest(rows, among=rows, count=10)
    moved = nearest(rows[7:60], among=rows[order], count=10)
    assert_array_equal(order[moved.numbers], whole.numbers[7:60])
    assert_array_equal(moved.cosines, whole.cosines[7:60])
    assert_allclose(whole.cosines, best_scores(rows @ rows.T, 10)[1], atol=1e-5)
