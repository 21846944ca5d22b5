"""Held-out pairs stay held out."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs

from dlms_dist import DCA, ConstrainedClustering, held_out_score, split_pairs
from dlms_dist.estimators import folds
from dlms_dist.solvers.clustering.metric import Metric
from tests.cases import pairs_of

X, LABELS = make_blobs(200, 12, centers=4, random_state=0)
PAIRS = pairs_of(LABELS, 400)


def as_set(*links):
    return {tuple(sorted(pair)) for part in links for pair in np.asarray(part).tolist()}


def scored(rows, count, settings=None, **evidence):
    model = ConstrainedClustering(count, random_state=0, **settings or {}).fit(rows, **evidence)
    return held_out_score(model, rows, **evidence)


def test_folds_share_out_each_kind_evenly_and_keep_repeats_together():
    repeated = {kind: np.vstack([links, links[:, ::-1]]) for kind, links in PAIRS.items()}
    splits = list(split_pairs(**repeated, n_splits=4))
    for kind, links in PAIRS.items():
        sizes = [len(test[kind]) for _, test in splits]
        assert (len(sizes), sum(sizes)) == (4, len(links))
        assert np.ptp(sizes) <= 1
        assert as_set(*(test[kind] for _, test in splits)) == as_set(links)
        for train, test in splits:
            assert as_set(train[kind]) == as_set(links) - as_set(test[kind])


def test_folds_follow_the_seed_and_serve_fit_and_score():
    (train, test), again, other = (next(split_pairs(**PAIRS, random_state=s)) for s in (0, 0, 1))
    assert as_set(*test.values()) == as_set(*again[1].values()) != as_set(*other[1].values())
    assert ConstrainedClustering(4, random_state=0).fit(X, **train).score(X, **test) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"must_link": [(0, 1), (1, 2)]}, "too few"),
        (PAIRS | {"n_splits": 1}, "n_splits must be"),
        ({"must_link": [(0, 1)], "cannot_link": [(1, 0)]}, "in both"),
    ],
)
def test_impossible_folds_are_refused_at_once(arguments, message):
    with pytest.raises(ValueError, match=message):
        split_pairs(**arguments)


@pytest.mark.parametrize("n_known", [0, 80])
def test_no_fit_is_given_a_pair_that_is_scored(n_known, monkeypatch):
    evidence = PAIRS | {"known_labels": np.where(np.arange(200) < n_known, LABELS, -1)}
    model = ConstrainedClustering(4, random_state=0).fit(X, **evidence)
    fit, hit_rates, fits, tests = ConstrainedClustering.fit, folds.hit_rates, [], []
    monkeypatch.setattr(
        ConstrainedClustering, "fit", lambda *a, **given: fits.append(given) or fit(*a, **given)
    )
    monkeypatch.setattr(folds, "hit_rates", lambda *a: tests.append(a[1]) or hit_rates(*a))
    result = held_out_score(model, X, **evidence)
    (guided, plain), held = fits, tests[0].links
    assert plain == {}
    assert len(held) == result.n_must + result.n_cannot >= 70
    assert as_set(held) == as_set(tests[1].links)
    assert not as_set(held) & as_set(guided["must_link"], guided["cannot_link"])
    assert (guided["known_labels"][held] < 0).any(axis=1).all()


def test_the_level_is_chosen_on_must_links_that_the_metric_did_not_see(monkeypatch):
    whitening, seen = Metric.whitening, []
    monkeypatch.setattr(Metric, "whitening", lambda *a: seen.append(len(a[1])) or whitening(*a))
    ConstrainedClustering(random_state=0).fit(X, **PAIRS)
    assert any(0 < count < 0.8 * len(PAIRS["must_link"]) for count in seen)
    assert seen[-1] == len(PAIRS["must_link"])


def test_pairs_that_can_only_be_memorised_score_chance():
    rng = np.random.default_rng(0)
    rows, links = rng.standard_normal((1200, 20)), rng.permutation(1200).reshape(2, -1, 2)
    pairs = {"must_link": links[0], "cannot_link": links[1]}  # no row is in two
    model = ConstrainedClustering(2, random_state=0).fit(rows, **pairs)
    assert np.mean(np.equal(*model.labels_[links[0].T])) > 0.8
    result = held_out_score(model, rows, **pairs)
    assert abs(result.score - 0.5) < 3 * result.error < 0.15


def test_the_score_shows_what_the_pairs_add():
    rng = np.random.default_rng(0)
    sides = rng.integers(2, size=(300, 2))
    rows = sides @ (np.eye(2, 6) * [[40], [8]]) + rng.standard_normal((300, 6))
    rows[:, 0] = 12 * rng.standard_normal(300)
    rows[:, 2] = 40 * sides[:, 0]
    result = scored(rows, 2, **pairs_of(sides[:, 1], 500))
    assert result.score > 0.97
    assert 0 < result.error < result.baseline_error
    assert abs(result.baseline - 0.5) < 3 * result.baseline_error


def test_known_labels_alone_give_a_score():
    known = np.where(np.arange(200) < 120, LABELS, -1)
    assert scored(X, 4, {"embedding": DCA()}, known_labels=known).score == 1


@pytest.mark.parametrize("sizes", [(0, 0), (50, 0), (0, 50), (1, 50)], ids=str)
def test_there_is_no_score_without_both_kinds(sizes):
    pairs = {kind: PAIRS[kind][:size] for kind, size in zip(PAIRS, sizes, strict=True)}
    assert scored(X, 4, **pairs) is None


def test_the_model_and_its_checkpoint_are_left_alone(tmp_path):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    model = ConstrainedClustering(4, checkpoint=tmp_path / "c", random_state=0).fit(X, **PAIRS)
    before, saved, known = model.transform(X), files(), LABELS.astype(np.int32)
    assert held_out_score(model, X, **PAIRS) == held_out_score(model, X, **PAIRS)
    held_out_score(model, X, known_labels=known)
    assert_array_equal(known, LABELS)
    assert_array_equal(model.transform(X), before)
    assert files() == saved != {}
