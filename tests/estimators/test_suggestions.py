"""``suggest_pairs`` asks only open questions, and ones that help."""

from functools import cache
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits, make_blobs

from dlms_dist import ConstrainedClustering
from tests.cases import pairs_of, short_blocks, stored
from tests.scores import accuracy, answer

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
X, LABELS = make_blobs(24, 4, centers=3, random_state=0)


@cache
def fitted(count=3, method="graph"):
    return ConstrainedClustering(count, method=method, random_state=0).fit(X)


def open_questions(n, must_link, cannot_link):
    """Each row's group, and the pairs of groups about which nothing follows."""
    groups = np.arange(n)
    for a, b in must_link:
        groups[groups == groups[b]] = groups[a]
    every = set(map(frozenset, combinations(set(groups), 2)))
    return groups, every - {frozenset(groups[pair]) for pair in cannot_link}


@given(st.integers(0, 90), st.integers(0, 300), st.sampled_from([1, 3, 24]), st.integers(0, 99))
def test_no_suggestion_is_known_implied_or_repeated(n_answers, n_pairs, count, seed):
    pairs = pairs_of(LABELS, n_answers, seed)
    groups, questions = open_questions(24, **pairs)
    found = fitted(count).suggest_pairs(X, n_pairs=n_pairs, **pairs)
    asked = {frozenset(pair) for pair in groups[found]}
    assert found.shape == (min(n_pairs, len(questions)), 2)
    assert len(asked) == len(found)
    assert asked <= questions


def test_contradictory_answers_still_leave_questions():
    pairs = {"must_link": [[0, 1], [1, 2]], "cannot_link": [[0, 2]]}
    found = fitted().suggest_pairs(X, n_pairs=500, **pairs)
    assert len(found) == len(open_questions(24, **pairs)[1])


@pytest.mark.parametrize("method", ["graph", "kmeans"])
def test_suggestions_repeat_and_ignore_the_clusters_numbers(method):
    model = ConstrainedClustering(3, method=method, random_state=0).fit(X)
    expected = fitted(3, method).suggest_pairs(X, n_pairs=20)
    assert_array_equal(model.renumber(50 - 7 * LABELS).suggest_pairs(X, n_pairs=20), expected)


def test_rows_whose_labels_are_known_are_not_compared():
    known = np.where(np.arange(24) < 16, LABELS, -1)
    model = ConstrainedClustering(3, random_state=0).fit(X, known_labels=known)
    found = model.suggest_pairs(X, n_pairs=20, known_labels=known)
    assert len(found) == 20
    assert (known[found] < 0).any(axis=1).all()


def test_suggestions_for_a_large_store_are_varied():
    rows, labels = make_blobs(6000, 6, centers=5, cluster_std=3, random_state=0)
    pairs, store = pairs_of(labels, 500), stored(rows, (700, 6))
    with short_blocks(1000):
        model = ConstrainedClustering(5, random_state=0).fit(store, **pairs)
        found = model.suggest_pairs(store, n_pairs=100, **pairs)
    assert len(np.unique(found)) >= 50  # a new row is set beside two typical ones
    assert set(model.labels_[found].ravel()) == set(range(5))
    assert 0.1 < np.mean(np.equal(*labels[found.T])) < 0.9
    assert model.confidence_[found].min(axis=1).mean() < np.quantile(model.confidence_, 0.25)


def test_rounds_of_suggestions_beat_as_many_random_pairs():
    rows, labels = (part[:900] for part in load_digits(return_X_y=True))
    errors = np.zeros(2)
    for seed in range(2):
        model, links = ConstrainedClustering(10, random_state=seed), np.empty((0, 2), int)
        for _ in range(5):
            pairs = answer(labels, links)
            more = model.fit(rows, **pairs).suggest_pairs(rows, n_pairs=60, **pairs)
            links = np.vstack([links, more])
        errors += [
            100 - accuracy(labels, model.fit(rows, **pairs).labels_)
            for pairs in (answer(labels, links), pairs_of(labels, 300, seed))
        ]
    assert errors[0] <= errors[1] / 2


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (X[1:], {}, "fitted on 24"),
        (X, {"n_pairs": -1}, "n_pairs must be"),
        (X, {"n_pairs": 10**7}, "more than the limit"),
        (X, {"must_link": [(0, 24)]}, "out of range"),
    ],
)
def test_bad_requests_are_named(rows, options, message):
    with pytest.raises(ValueError, match=message):
        fitted().suggest_pairs(rows, **options)
