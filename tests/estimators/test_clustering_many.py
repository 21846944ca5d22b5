"""Many clusters, many rows, strangers, and the stored hierarchy."""

import copy
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from dlms_dist import ConstrainedClustering, load
from dlms_dist.progress import Tasks, listen
from dlms_dist.solvers.clustering import hierarchy
from tests.cases import in_blocks, pairs_of
from tests.scores import answer, balanced_pairs, bcubed, draw_pairs


def fit(X, count="auto", method="graph", **evidence):
    return ConstrainedClustering(count, method=method, random_state=0).fit(X, **evidence)


def classes(sizes, seed=0, noise=0.45):
    """Rows of classes that have these sizes, and the classes. Every seed has the same centres."""
    centres = np.random.default_rng(0).standard_normal((1000 + len(sizes), 32))[: len(sizes)]
    rng = np.random.default_rng([1, seed])
    labels = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    return np.float32(centres[labels] + rng.normal(0, noise, (len(labels), 32))), labels


#: 300 classes of 6 to 200 rows.
SIZES = 2000 // np.arange(10, 310)
ROWS, LABELS = classes(SIZES)
PAIRS = balanced_pairs(LABELS, 500, 0)


@cache
def long_tail():
    return fit(ROWS, **PAIRS)


@pytest.mark.parametrize("part_nodes", [1 << 15, 250])
@pytest.mark.parametrize("pairs", [PAIRS, {}], ids=["pairs", "none"])
def test_hundreds_of_uneven_classes_are_counted(pairs, part_nodes, monkeypatch):
    monkeypatch.setattr(hierarchy, "largest_block", lambda runner: part_nodes)
    model = fit(ROWS, **pairs)
    assert model.n_clusters_ == pytest.approx(300, rel=0.05)
    assert bcubed(LABELS, model.labels_) > 97


@pytest.mark.parametrize("method", ["graph", "kmeans"])
def test_a_count_in_the_thousands_places_every_row(method):
    rows, labels = classes([4] * 2500, noise=0.3)
    model = fit(rows, 2500, method)
    assert set(model.labels_) == set(range(2500))
    assert bcubed(labels, model.labels_) > 97


def test_assign_accepts_members_of_a_large_fit_and_turns_strangers_away():
    model = long_tail()
    assert model.max_clusters_ < len(ROWS) > 4096
    rows, labels = classes([*SIZES, *[10] * 50], seed=1)
    found, member = model.assign(rows)[0], labels < 300
    assert np.mean(found[member] >= 0) > 0.95
    assert np.mean(found[~member] == -1) > 0.9
    assert bcubed(np.append(LABELS, labels[member]), np.append(model.labels_, found[member])) > 95


def test_recuts_are_nested_and_lead_back_to_the_fit(tmp_path):
    long_tail().save(tmp_path / "model")
    model, fitted = load(tmp_path / "model"), long_tail().labels_
    finer = model.recut(model.max_clusters_).labels_
    for count in (1000, long_tail().n_clusters_, 100, 2, 1):
        labels = model.recut(count).labels_
        assert set(labels[fitted >= 0]) == set(range(count))
        assert_array_equal(labels < 0, fitted < 0)
        assert len(set(zip(finer, labels, strict=True))) == len(set(finer))
        assert np.mean(model.predict(ROWS) == labels) > 0.9
        finer = labels
    assert adjusted_rand_score(fitted, model.recut(long_tail().n_clusters_).labels_) == 1


@pytest.mark.parametrize("count", [0, 2.5, "auto", 10**6])
def test_an_impossible_recut_changes_nothing(count):
    model = copy.copy(long_tail())
    with pytest.raises(ValueError, match="n_clusters"):
        model.recut(count)
    assert_array_equal(model.labels_, long_tail().labels_)


@given(st.integers(0, 1000), st.sampled_from(["auto", 4, 7]), st.sampled_from(["graph", "kmeans"]))
def test_whatever_the_answers_labels_hold_and_every_broken_pair_is_listed(seed, count, method):
    rng = np.random.default_rng(seed)
    rows, labels = make_blobs(60, 6, centers=3, random_state=seed)
    rows[:10] = rows[10:20]
    links = np.vstack(list(pairs_of(labels, 80, seed).values()))
    pairs = answer(labels, links, rng, flip=0.3)
    known = np.where(rng.random(60) < 0.3, rng.integers(4, size=60), -1)
    model = fit(rows, count, method, known_labels=known, **pairs)
    found, given = model.labels_[known >= 0], known[known >= 0]
    assert found.min() >= 0
    assert_array_equal(found[:, None] == found, given[:, None] == given)
    listed = set(map(tuple, model.doubtful_pairs_))
    for kind, same in (("must_link", True), ("cannot_link", False)):
        for a, b in pairs[kind]:
            assert (model.labels_[a] == model.labels_[b] >= 0) == same or (a, b) in listed


def test_tasks_grow_about_as_the_blocks_do(monkeypatch):
    monkeypatch.setattr("dlms_dist.solvers.clustering.search.BLOCK_ROWS", (1, 1))
    # Only the rows' blocks are small: the visits and the hierarchy's parts keep their sizes.
    monkeypatch.setattr("dlms_dist.solvers.clustering.search._ROW_BYTES", 1 << 25)
    monkeypatch.setattr(hierarchy, "largest_block", lambda runner: 1 << 15)
    monkeypatch.setattr("dlms_dist.solvers.clustering.search.EXACT_ROWS", 100)
    rows, labels = classes([20] * 32)
    totals = []
    for count in (9, 36):
        with listen((events := []).append):
            fit(in_blocks(rows, count, 100), **balanced_pairs(labels, 200, 0))
        totals.append(sum(e.total for e in events if isinstance(e, Tasks) and e.done == e.total))
    assert 3 < totals[1] / totals[0] < 5.5


@pytest.mark.parametrize("seed", range(2))
def test_a_few_slips_among_many_small_classes_do_not_teach_the_metric(seed):
    rng, labels = np.random.default_rng(seed), np.arange(400) % 40
    scales = np.arange(1, 201) ** -0.5
    rows = scales * (rng.normal(size=(40, 200))[labels] + 1.0 * rng.normal(size=(400, 200)))
    pairs = draw_pairs(labels, 2000, seed, flip=0.04)
    model = ConstrainedClustering(40, random_state=0).fit(rows, **pairs)
    assert bcubed(labels, model.labels_) > 95
    assert model.noise_ > 0.025
