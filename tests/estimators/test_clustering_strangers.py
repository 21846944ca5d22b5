"""Items that belong nowhere, in a fit and among new rows."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_blobs

from dlms_dist import ConstrainedClustering
from tests.cases import pairs_of
from tests.scores import accuracy

DIGITS = load_digits()


def fit(X, count="auto", **evidence):
    return ConstrainedClustering(count, random_state=0).fit(X, **evidence)


def blobs_with_strangers(width, seed):
    """Five classes, twenty strangers 12 deviations from one, and a class of four as far away."""
    rng = np.random.default_rng(seed)
    rows, labels, centres = make_blobs(
        600, width, centers=5, random_state=seed, return_centers=True
    )
    steps = rng.standard_normal((21, width))
    steps *= (12 + width**0.5) / np.linalg.norm(steps, axis=1, keepdims=True)
    places = centres[rng.integers(5, size=21)] + steps
    four = places[-1] + 0.7 * rng.standard_normal((4, width))
    return np.vstack([rows, places[:-1], four]), labels


@pytest.mark.parametrize("n_pairs", [0, 600])
@pytest.mark.parametrize(("width", "seed"), [(12, 0), (30, 1), (100, 2)])
def test_strangers_are_unplaced_and_a_class_of_four_is_found(width, seed, n_pairs):
    rows, labels = blobs_with_strangers(width, seed)
    model = fit(rows, **pairs_of(labels, n_pairs))
    members, strangers, four = np.split(model.labels_, [600, 620])
    assert accuracy(labels, members) > 99
    assert np.mean(strangers == -1) >= 0.9
    assert (model.labels_ == four[0]).sum() == (four == four[0]).sum() == 4
    assert (model.confidence_[model.labels_ < 0] == 0).all()


def test_a_count_places_every_stranger():
    assert fit(blobs_with_strangers(12, 0)[0], 5).labels_.min() == 0


@pytest.mark.parametrize("shape", [(64,), (8, 8)], ids=["rows", "images"])
def test_noise_among_digits_joins_no_class(shape):
    noise = np.random.default_rng(0).integers(17, size=(40, 64))
    rows = np.vstack([DIGITS.data[:900], noise]).reshape(-1, *shape)
    found = fit(rows, **pairs_of(DIGITS.target[:900], 900)).labels_
    assert set(found[900:]) & set(found[:900]) <= {-1}
    # As patches, all noise looks alike, and it makes a tight cluster of its own.
    assert len(shape) == 2 or np.mean(found[900:] == -1) >= 0.9
    assert np.mean(found[:900] == -1) < 0.02


def overlapping(sizes, seed):
    """Classes so close that no single row tells whether it is a stranger."""
    centres = 0.55 * np.random.default_rng(0).standard_normal((len(sizes), 40))
    labels = np.arange(len(sizes)).repeat(sizes)
    scales = np.geomspace(1.5, 0.4, 40)
    noise = np.random.default_rng([1, seed]).standard_normal((len(labels), 40))
    return (centres[labels] + noise * 0.6) * scales, labels


@pytest.fixture(scope="module")
def seen():
    rows, labels = overlapping([100] * 12, 0)
    return fit(rows, **pairs_of(labels, 3000))


def test_a_new_class_is_set_aside_by_its_company(seen):
    rows, labels = overlapping([20] * 12 + [100], 1)
    found = seen.assign(rows)[0]
    assert np.mean(found[labels == 12] == -1) >= 0.8
    assert np.mean(found[labels < 12] >= 0) >= 0.95


@pytest.mark.parametrize(
    ("sizes", "times"),
    [([1000] * 12, 1), ([500] + [0] * 11, 1), ([20] * 12, 8), ([1] + [0] * 11, 1)],
    ids=["many", "one class", "bursts", "one row"],
)
def test_members_are_kept_however_densely_they_come(seen, sizes, times):
    rows = overlapping(sizes, 2)[0].repeat(times, axis=0)
    rows += np.random.default_rng(0).normal(0, 0.01, rows.shape)
    assert np.mean(seen.assign(rows)[0] >= 0) >= 0.93
