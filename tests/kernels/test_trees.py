"""Replaying merges, against relabelling every leaf at each."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dlms_dist.kernels import trees


@st.composite
def forests(draw):
    """Merges in any order, which never close a ring, and the number of leaves."""
    n = draw(st.integers(1, 60))
    rng = np.random.default_rng(n)
    merges = rng.permutation(n)[np.stack([np.arange(1, n), rng.integers(np.arange(1, n))], axis=1)]
    return rng.permutation(merges)[: draw(st.integers(0, n - 1))], n


def plainly(merges, n, largest=np.inf):
    """The labels before each merge and after the last. A cluster goes by its first leaf."""
    steps = [np.arange(n)]
    for pair in merges:
        joined = np.isin(steps[-1], steps[-1][pair])
        steps.append(np.where(joined & (joined.sum() <= largest), joined.argmax(), steps[-1]))
    return np.array(steps)


@given(forests(), st.sampled_from([1, 2, 5, np.inf]))
def test_a_cut_numbers_clusters_by_their_first_leaves(forest, largest):
    expected = np.unique(plainly(*forest, largest)[-1], return_inverse=True)[1]
    assert_array_equal(trees.cut(*forest, largest), expected)


@given(forests(), st.integers(0, 50))
def test_a_replay_follows_sizes_and_links(forest, n_links):
    (merges, n), steps = forest, plainly(*forest)
    links = np.random.default_rng(n_links).integers(n, size=(n_links, 2))
    links = links[links[:, 0] != links[:, 1]]
    history = trees.replay(merges, n, links)
    assert_array_equal(history.joins, (steps[1:, links[:, 0]] != steps[1:, links[:, 1]]).sum(0))
    for labels, pair, sizes, ends in zip(steps, merges, history.sizes, history.ends, strict=False):
        sides = [(sum(labels == side), np.sum(labels[links] == side)) for side in labels[pair]]
        assert sorted(zip(sizes, ends, strict=True)) == sorted(sides)
