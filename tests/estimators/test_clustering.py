"""What ``ConstrainedClustering`` finds, and how it takes part in scikit-learn."""

import pickle
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, make_blobs
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from dlms_dist import DCA, DLMS, DUCA, ConstrainedClustering, PatchCodes, TraceRatio, load
from dlms_dist.estimators import patches
from tests.cases import pairs_of
from tests.fits import after_iteration, interrupt
from tests.scores import accuracy

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
METHODS = ["graph", "kmeans"]
DIGITS = load_digits()
IMAGES, LABELS = DIGITS.images[:600], DIGITS.target[:600]
ROWS = IMAGES.reshape(600, -1)
PAIRS = pairs_of(LABELS, 1200)
BLOBS, KINDS = make_blobs(200, 12, centers=5, random_state=0)
SOME = pairs_of(KINDS, 300)


def fit(X, count, evidence, **settings):
    return ConstrainedClustering(count, random_state=0, **settings).fit(X, **evidence)


@cache
def on_digits(method="graph"):
    return fit(ROWS, 10, PAIRS, method=method)


def flipped(pairs, share):
    """The pairs with this share of the answers reversed, and the set of those."""
    links = np.vstack([pairs["must_link"], pairs["cannot_link"]])
    wrong = np.random.default_rng(1).random(len(links)) < share
    same = (np.arange(len(links)) < len(pairs["must_link"])) ^ wrong
    return {"must_link": links[same], "cannot_link": links[~same]}, set(map(tuple, links[wrong]))


@pytest.mark.parametrize("method", METHODS)
def test_scikit_learns_checks(method):
    results = check_estimator(ConstrainedClustering(2, method=method), on_fail=None, on_skip=None)
    assert len(results) > 30
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize(("method", "least"), [("graph", 97), ("kmeans", 93)])
def test_digits(method, least):
    model = on_digits(method)
    assert accuracy(LABELS, model.labels_) >= least
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()
    assert_allclose(np.linalg.norm(model.transform(ROWS), axis=1), 1, rtol=1e-5)
    assert np.mean(model.predict(ROWS) == model.labels_) > 0.95
    assert accuracy(DIGITS.target[600:], model.predict(DIGITS.data[600:])) > 80
    assert model.noise_ < 0.005


@pytest.mark.parametrize("n_pairs", [0, 20])
def test_digits_with_few_pairs_do_as_well_as_pca_with_kmeans(n_pairs):
    plain = make_pipeline(PCA(30), KMeans(10, n_init=10, random_state=0)).fit_predict(ROWS)
    ours = fit(IMAGES, 10, pairs_of(LABELS, n_pairs)).labels_
    assert accuracy(LABELS, ours) >= accuracy(LABELS, plain)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("axis", [0, 1])
def test_the_pairs_say_which_of_two_groupings_is_meant(axis, method):
    rng = np.random.default_rng(0)
    sides = rng.integers(2, size=(200, 2))
    rows = 8 * sides @ np.eye(2, 6) + rng.standard_normal((200, 6))
    model = fit(rows, 2, pairs_of(sides[:, axis], 100), method=method)
    assert accuracy(sides[:, axis], model.labels_) == 100


def test_sorted_rows_do_as_well_as_shuffled_rows():
    order = np.argsort(LABELS, kind="stable")
    model = fit(ROWS[order], 10, {kind: np.argsort(order)[links] for kind, links in PAIRS.items()})
    assert accuracy(LABELS[order], model.labels_) >= accuracy(LABELS, on_digits().labels_) - 1


def test_uneven_clusters():
    rows, labels = make_blobs([300, 60, 20, 10], 12, random_state=0)
    assert accuracy(labels, fit(rows, 4, pairs_of(labels, 400)).labels_) == 100


@pytest.mark.parametrize("method", METHODS)
def test_pickles_saves_and_takes_pairs_in_a_pipeline(method, tmp_path):
    scaled = StandardScaler().fit_transform(BLOBS)
    alone = fit(scaled, 5, SOME, method=method)
    pipeline = make_pipeline(StandardScaler(), clone(alone))
    routed = {f"constrainedclustering__{kind}": links for kind, links in SOME.items()}
    assert_array_equal(pipeline.fit_predict(BLOBS, **routed), alone.labels_)
    assert_array_equal(pickle.loads(pickle.dumps(pipeline)).predict(BLOBS), alone.predict(scaled))
    alone.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert vars(loaded).keys() == vars(alone).keys()
    for name in ("transform", "predict", "assign", "score", "suggest_pairs"):
        assert_array_equal(getattr(loaded, name)(scaled), getattr(alone, name)(scaled))
    assert len(loaded.get_feature_names_out()) == loaded.transform(scaled).shape[1]


def edges(images):
    return np.concatenate([images, np.diff(images, axis=1)], axis=1)


@pytest.mark.parametrize(
    ("features", "kinds"),
    [
        ("auto", str | PatchCodes),
        ("pixels", str),
        ("patches", PatchCodes),
        (PatchCodes(16), PatchCodes),
        (TraceRatio(30), TraceRatio),
        (PCA(30), PCA),
        (FunctionTransformer(edges), FunctionTransformer),
    ],
    ids=["auto", "pixels", "patches", "own patches", "ours", "flat rows", "images"],
)
def test_every_kind_of_features(features, kinds, tmp_path):
    model = fit(IMAGES[:300], 10, pairs_of(LABELS[:300], 900), features=features)
    assert isinstance(model.features_, kinds)
    assert not hasattr(features, "n_features_in_")
    assert accuracy(LABELS[:300], model.labels_) > 93
    assert_array_equal(model.predict(ROWS), model.predict(IMAGES))
    if kinds not in (PCA, FunctionTransformer):
        model.save(tmp_path / "model")
        assert_array_equal(load(tmp_path / "model").transform(IMAGES), model.transform(IMAGES))


@pytest.mark.parametrize(
    "embedding",
    ["passthrough", DLMS(6), DLMS(6, max_iter=0), TraceRatio(6), PCA(6), DCA(), DUCA()],
    ids=str,
)
def test_every_kind_of_embedding(embedding):
    known = np.where(np.arange(200) < 60, KINDS, -1)
    model = fit(BLOBS, 5, SOME | {"known_labels": known}, embedding=embedding)
    assert type(model.embedding_) is type(embedding)
    assert not hasattr(embedding, "components_")
    assert_array_equal(model.labels_, KINDS)
    assert_array_equal(model.predict(BLOBS), KINDS)


@pytest.mark.parametrize("method", METHODS)
def test_known_labels_are_kept_and_spread(method):
    known = np.where(np.arange(600) % 6 == 0, LABELS, -1)
    known[0] = 7  # certain, however unlikely
    model = fit(ROWS, 10, {"known_labels": known}, method=method)
    assert_array_equal(model.labels_[known >= 0], known[known >= 0])
    assert np.mean(model.labels_ == LABELS) > 0.85
    assert len(model.doubtful_pairs_) == 0


@pytest.mark.parametrize("count", [5, "auto"])
def test_known_labels_may_name_some_clusters_by_any_numbers(count):
    known = np.where(np.arange(200) < 40, np.array([3, 1000, -1, -1, -1])[KINDS], -1)
    model = fit(BLOBS, count, {"known_labels": known})
    assert accuracy(KINDS, model.labels_) == 100
    assert set(model.labels_) == set(range(5))
    assert (model.labels_[KINDS == 0] == 3).all()


def test_a_pair_that_contradicts_known_labels_is_doubted():
    pair = sorted(np.unique(KINDS, return_index=True)[1][:2].tolist())
    model = fit(BLOBS, 5, {"must_link": [pair], "known_labels": KINDS})
    assert_array_equal(model.labels_, KINDS)
    assert model.doubtful_pairs_.tolist() == [pair]


@pytest.mark.parametrize("method", METHODS)
def test_auto_counts_the_digits(method):
    assert 8 <= fit(ROWS, "auto", pairs_of(LABELS, 3000), method=method).n_clusters_ <= 12


@pytest.mark.parametrize("count", [3, 6])
def test_the_pairs_set_how_fine_auto_is(count):
    rows, labels = make_blobs(240, 12, centers=6, random_state=0)
    labels %= count
    model = fit(rows, "auto", pairs_of(labels, 1200))
    assert (model.n_clusters_, accuracy(labels, model.labels_)) == (count, 100)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [5, "auto"])
def test_a_contradictory_chain_merges_nothing_and_its_wrong_link_is_listed(count, method):
    (a, b), c = np.flatnonzero(KINDS == 0)[:2], np.flatnonzero(KINDS == 1)[-1]
    chain = {"must_link": [(a, b), (b, c)], "cannot_link": [(a, c)]}
    model = fit(BLOBS, count, {k: np.vstack([SOME[k], chain[k]]) for k in SOME}, method=method)
    assert accuracy(KINDS, model.labels_) == 100
    assert model.doubtful_pairs_.tolist() == [[b, c]]


@pytest.mark.parametrize("share", [0.02, 0.05])
def test_wrong_answers_are_survived_counted_and_listed(share):
    pairs, wrong = flipped(pairs_of(LABELS, 3000), share)
    model = fit(ROWS, 10, pairs)
    assert accuracy(LABELS, model.labels_) >= 97
    assert model.noise_ == pytest.approx(len(wrong) / 3000, rel=0.3)
    listed = set(map(tuple, model.doubtful_pairs_))
    assert len(listed & wrong) >= 0.85 * max(len(listed), len(wrong))
    assert (np.diff(model.doubts_) <= 0).all()


def test_score_is_the_mean_of_the_hit_rates():
    model, pairs = on_digits(), flipped(pairs_of(LABELS, 500, seed=1), 0.1)[0]
    found = model.predict(ROWS)
    must, cannot = (np.mean(found[links[:, 0]] == found[links[:, 1]]) for links in pairs.values())
    assert model.score(ROWS, **pairs) == pytest.approx((must + 1 - cannot) / 2)
    assert model.score(ROWS, must_link=pairs["must_link"]) == pytest.approx(must)


@pytest.mark.parametrize("method", METHODS)
def test_assign_places_members_and_turns_strangers_away(method):
    rows, labels = make_blobs(600, 30, centers=8, random_state=0)
    seen = (labels < 5) & (np.arange(600) < 300)
    model = fit(rows[seen], 5, pairs_of(labels[seen], 200), method=method)
    found, confidence = model.assign(rows[~seen])
    member = labels[~seen] < 5
    assert np.mean(found[member] >= 0) >= 0.9
    assert np.mean(found[~member] == -1) >= 0.7
    assert_array_equal(found[found >= 0], model.predict(rows[~seen])[found >= 0])
    assert_array_equal(confidence > 0, found >= 0)


def test_renumber_follows_the_earlier_clusters():
    model = fit(BLOBS, 5, SOME)
    previous = np.array([40, 7, 2, 9, -1])[KINDS]
    previous[:10] = 3  # a cluster that has since dissolved
    expected = np.array([40, 7, 2, 9, model.renumber(previous).labels_[KINDS == 4][0]])[KINDS]
    assert_array_equal(model.labels_, expected)
    assert len(set(expected)) == 5
    assert_array_equal(model.predict(BLOBS), expected)
    assert_array_equal(model.renumber(KINDS).predict(BLOBS), KINDS)
    with pytest.raises(ValueError, match="previous must be 200"):
        model.renumber(KINDS[1:])


def test_a_new_cluster_takes_a_number_that_was_not_in_use():
    model = fit(BLOBS, 5, SOME).renumber(np.array([0, 1, 2, 6, 6])[KINDS])
    assert set(model.labels_) == {0, 1, 2, 6, 7}


@pytest.mark.parametrize("count", [10, "auto"])
def test_images_resume_from_a_checkpoint_without_a_seed(count, tmp_path):
    images, pairs = IMAGES[:200], pairs_of(LABELS[:200], 400)
    embedding = DLMS(20, max_iter=3, tol=0)
    expected, model = (
        ConstrainedClustering(count, embedding=embedding, checkpoint=tmp_path / name)
        for name in "ab"
    )
    with pytest.raises(KeyboardInterrupt), after_iteration(1, interrupt):
        model.fit(images, **pairs)
    assert not hasattr(model, "labels_")
    assert_array_equal(
        model.fit(images, **pairs).confidence_, expected.fit(images, **pairs).confidence_
    )


def test_the_patches_of_a_few_images_are_coded_once(monkeypatch):
    coded, pooled_codes = [], patches.pooled_codes

    def counting(rows, **options):
        coded.append(len(rows))
        return pooled_codes(rows, **options)

    monkeypatch.setattr(patches, "pooled_codes", counting)
    ConstrainedClustering(10, features="patches", random_state=0).fit(IMAGES[:300])
    assert sum(coded) == 300
