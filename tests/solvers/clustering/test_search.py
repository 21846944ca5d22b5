"""The search on blocks, against brute force."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.neighbors import NearestNeighbors

from dlms_dist.solvers.clustering import search
from tests.dense import best_scores
from tests.graphs import unit_blocks


def find(rows, n_blocks, count=10, **options):
    units, rng = unit_blocks(rows, n_blocks), np.random.default_rng(0)
    found, cells = search.find_neighbours("test", units, count, rng, **options)
    return units.gather("test"), found.gather("test"), cells


def assert_exact(units, found):
    scores = units.astype(float) @ units.T
    np.fill_diagonal(scores, -np.inf)
    numbers, cosines = best_scores(scores, found.numbers.shape[1])
    present = numbers >= 0
    assert_array_equal(found.numbers >= 0, present)
    assert_allclose(found.cosines[present], cosines[present], atol=1e-6)
    assert_allclose(
        np.take_along_axis(scores, found.numbers, 1)[present], cosines[present], 0, 1e-6
    )
    assert all(len(set(row[row >= 0])) == sum(row >= 0) for row in found.numbers)


@given(st.integers(1, 300), st.integers(1, 20), st.integers(1, 12))
def test_few_rows_are_searched_exactly(n, d, n_blocks):
    assert_exact(*find(np.random.default_rng(n).standard_normal((n, d)), min(n, n_blocks))[:2])


@given(st.integers(4, 300), st.integers(1, 20), st.sampled_from([1 << 25, 2000]))
def test_probing_every_cell_is_exact_in_any_blocks_and_batches(n, n_blocks, visit_bytes):
    rows = np.random.default_rng(n).standard_normal((n, 8))
    with mock.patch.multiple(search, EXACT_ROWS=1, largest_block=lambda runner: visit_bytes / 1024):
        assert_exact(*find(rows, min(n, n_blocks), probes=n)[:2])


@pytest.mark.parametrize(
    "rows",
    [
        make_blobs(12_000, 48, centers=600, cluster_std=5, random_state=0)[0],
        make_blobs(12_000, 12, centers=5, cluster_std=3, random_state=0)[0],
    ],
    ids=["many small classes", "a few large ones"],
)
def test_the_inverted_file_finds_most_neighbours(rows):
    units, found, cells = find(rows, 5)
    assert cells.max() > 5 * search.PROBES
    truth = NearestNeighbors().fit(units).kneighbors(units[::10], 11)[1][:, 1:]
    assert (truth[:, :, None] == found.numbers[::10, None]).any(axis=2).mean() > 0.9


def test_copies_of_one_row_fill_one_cell_and_find_each_other(monkeypatch):
    monkeypatch.setattr(search, "EXACT_ROWS", 1)
    assert_exact(*find(np.ones((200, 4)), 7)[:2])
