"""Copies and bursts count once."""

import io
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import adjusted_rand_score

from dlms_dist import ConstrainedClustering
from tests.cases import pairs_of

N = 200
DIGITS = load_digits()
LABELS = DIGITS.target[:N]
IMAGES = np.stack(
    [Image.fromarray(np.uint8(15 * image)).resize((24, 24)) for image in DIGITS.images[:N]]
)
PAIRS = pairs_of(LABELS, 1000)


def fit(X, count="auto", **evidence):
    return ConstrainedClustering(count, random_state=0).fit(X, **evidence)


@cache
def alone():
    return fit(IMAGES, **PAIRS)


def with_noise(image, rng):
    return np.clip(image + rng.normal(0, 4, image.shape), 0, 255).astype(np.uint8)


def saved_again(image, rng):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(60, 96)))
    return np.asarray(Image.open(file))


@pytest.mark.parametrize(
    ("copy", "times"),
    [(lambda image, _: image, 3), (with_noise, 12), (saved_again, 12)],
    ids=["exact", "noise", "JPEG"],
)
def test_copies_change_neither_the_count_nor_the_clusters(copy, times):
    rng = np.random.default_rng(0)
    sources = np.append(np.arange(N), rng.permutation(np.arange(N).repeat(times - 1)))
    images = np.vstack([IMAGES, [copy(IMAGES[source], rng) for source in sources[N:]]])
    # Each answer is about any one of an image's copies.
    places = np.argsort(sources, kind="stable").reshape(N, times)
    pairs = {kind: places[at, rng.integers(times, size=at.shape)] for kind, at in PAIRS.items()}
    model = fit(images, **pairs)
    assert model.n_clusters_ == alone().n_clusters_
    assert_array_equal(model.labels_, alone().labels_[sources])


def test_a_burst_of_one_image_makes_no_cluster_of_its_own():
    rng = np.random.default_rng(0)
    images = np.vstack([IMAGES, [with_noise(IMAGES[5], rng) for _ in range(12)]])
    labels = fit(images, **PAIRS).labels_
    assert adjusted_rand_score(labels, alone().labels_[np.append(range(N), [5] * 12)]) == 1


def test_labels_and_answers_tell_copies_apart():
    rows, labels = make_blobs(90, 12, centers=3, random_state=0)
    rows, known = np.vstack([rows, rows[:2]]), np.append(labels, (labels[:2] + 1) % 3)
    assert_array_equal(fit(rows, 3, known_labels=known).labels_, known)
    model = fit(rows, 3, cannot_link=[(0, 90)])
    assert model.labels_[0] != model.labels_[90] or model.doubtful_pairs_.tolist() == [[0, 90]]
