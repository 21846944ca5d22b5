"""Matching two labellings, against SciPy's dense assignment, and keeping labels and counts."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.optimize import linear_sum_assignment

from dlms_dist.solvers.clustering.known import best_matches, fill, with_labels_in_place

SEEDS = st.integers(0, 1000)


@given(st.integers(1, 12), st.integers(1, 12), SEEDS)
def test_matches_share_as_many_rows_as_can_be(count, width, seed):
    first, second = np.random.default_rng(seed).integers(-1, [[count], [width]], (2, 60))
    shared = np.zeros((count + 1, width + 1))
    np.add.at(shared, (first, second), 1)
    shared[-1] = shared[:, -1] = 0
    matches = best_matches(first, second, count)
    assert len(set(matches[matches >= 0])) == sum(matches >= 0)
    best = shared[linear_sum_assignment(shared, maximize=True)].sum()
    assert shared[np.arange(count), matches].sum() == best


@given(st.integers(1, 8), st.integers(1, 8), st.integers(0, 6), SEEDS)
def test_each_known_label_gets_a_cluster_and_no_cluster_stays_empty(found, n_known, extra, seed):
    rng, count = np.random.default_rng(seed), max(found, n_known) + extra
    labels = rng.permutation(40).astype(np.int32) % found
    known = np.where(np.arange(40) < 20, np.arange(40) % n_known, -1)
    start = with_labels_in_place(labels, known, count)
    moved = np.where(known >= 0, start, start[0])
    result = fill(moved, start, known < 0, count)
    assert set(result) == set(range(count))
    assert_array_equal(result[:20, None] == result[:20], known[:20, None] == known[:20])
