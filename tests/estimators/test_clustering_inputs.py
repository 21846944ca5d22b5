"""``ConstrainedClustering`` on awkward, tiny and bad input."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs, make_moons
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from dlms_dist import DCA, ConstrainedClustering
from tests.cases import pairs_of, stored
from tests.scores import accuracy

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
METHODS = ["graph", "kmeans"]
X, LABELS = make_blobs(90, 12, centers=3, random_state=0)
PAIRS = pairs_of(LABELS, 120)


def fit(rows, count=3, method="graph", **evidence):
    model = ConstrainedClustering(count, method=method, random_state=0).fit(rows, **evidence)
    assert count in ("auto", model.n_clusters_)
    assert set(model.labels_) == set(range(model.n_clusters_))
    assert ((model.confidence_ > 0) & (model.confidence_ <= 1)).all()
    assert np.isfinite(np.asarray(model.transform(rows))).all()
    return model


def read_only(rows):
    rows = rows.copy()
    rows.flags.writeable = False
    return rows


AWKWARD = {
    "constant columns": np.hstack([X, np.zeros((90, 3)), np.full((90, 2), 7.0)]),
    "duplicate rows": X[np.unique(LABELS, return_index=True)[1]][LABELS],
    "all-zero rows": X * (LABELS > 0)[:, None],
    "fewer rows than columns": X @ np.random.default_rng(0).standard_normal((12, 300)),
    "uint8": (8 * (X - X.min())).astype(np.uint8),
    "float16": X.astype(np.float16),
    "bool": X > 0,
    "read-only": read_only(X),
    "column order": np.asfortranarray(X),
    "lists": X.tolist(),
    "tiny": (X * 1e-6).astype(np.float32),
    "huge": (X * 1e6).astype(np.float32),
    "offset": (X + 1e4).astype(np.float32),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_rows(name, method):
    model = fit(AWKWARD[name], method=method, **PAIRS)
    assert accuracy(LABELS, model.labels_) == 100
    assert_array_equal(model.predict(AWKWARD[name]), model.labels_)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kinds", [[], ["must_link"], ["cannot_link"]], ids=str)
@pytest.mark.parametrize("count", [3, "auto"])
def test_no_pairs_or_one_kind(kinds, method, count):
    model = fit(X, count, method, **{kind: PAIRS[kind] for kind in kinds})
    assert accuracy(LABELS, model.labels_) == 100


def test_the_order_and_repeats_of_pairs_mean_nothing():
    repeated = {kind: np.vstack([links[::-1, ::-1], links]) for kind, links in PAIRS.items()}
    assert_array_equal(fit(X, **repeated).confidence_, fit(X, **PAIRS).confidence_)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("n", "count"),
    [(n, count) for n in (1, 2, 3) for count in (*range(1, n + 1), "auto")] + [(20, 20), (20, 1)],
)
def test_tiny_data(n, count, method):
    model = fit(X[:n], count, method)
    assert set(model.predict(X)) <= set(model.labels_)
    assert len(model.suggest_pairs(X[:n], n_pairs=5)) == min(5, n * (n - 1) // 2)
    assert model.assign(X)[0].shape == (90,)


@pytest.mark.parametrize("method", METHODS)
def test_pairs_decide_among_a_few_rows(method):
    pairs = {"must_link": [(0, 1), (2, 3)], "cannot_link": [(0, 2), (1, 3)]}
    assert fit(np.eye(4), 2, method, **pairs).labels_.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [1, 3, "auto"])
@pytest.mark.parametrize("shape", [(30, 5), (30, 8, 8)], ids=str)
def test_identical_rows(shape, count, method):
    model = fit(np.ones(shape), count, method)
    assert count != "auto" or model.n_clusters_ == 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_pairs", [0, 200])
@pytest.mark.parametrize(
    "centres",
    [
        [[0], [10], [20], [30]],
        [[0, 0], [10, 0], [20, 0], [30, 0]],
        [[0, 0], [0, 9], [9, 0], [9, 9]],
    ],
    ids=["line", "line in a plane", "square"],
)
def test_rows_of_one_or_two_values(centres, n_pairs, method):
    rows, labels = make_blobs(200, centers=centres, random_state=0)
    assert accuracy(labels, fit(rows, 4, method, **pairs_of(labels, n_pairs)).labels_) >= 99


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("spread", [0.45, 0.7, 1.5])
def test_noisy_blobs_without_pairs_do_as_well_as_pca_with_kmeans(spread, method):
    ours, plain = [], []
    for seed in range(2):
        rng = np.random.default_rng(seed)
        labels = rng.integers(5, size=600)
        rows = spread * rng.standard_normal((5, 50))[labels] + rng.standard_normal((600, 50))
        peer = make_pipeline(PCA(20), KMeans(5, n_init=10, random_state=0))
        plain.append(accuracy(labels, peer.fit_predict(rows)))
        ours.append(accuracy(labels, fit(rows, 5, method).labels_))
    assert np.mean(ours) >= np.mean(plain) - 1  # six rows in 600 is the noise between seeds


@pytest.mark.parametrize("jitter", [0, 0.05])
@pytest.mark.parametrize("seed", range(3))
def test_bursts_of_copies_that_fill_each_others_neighbourhoods(seed, jitter):
    rows, labels = (
        part[:40].repeat(15, axis=0) for part in make_blobs(600, 10, centers=4, random_state=seed)
    )
    rows += jitter * np.random.default_rng(seed).standard_normal(rows.shape)
    assert accuracy(labels, fit(rows, 4).labels_) == 100


@pytest.mark.parametrize("count", [2, 3, 5, 12])
def test_many_copies_of_fewer_rows_than_a_row_has_landmarks(count):
    labels = np.random.default_rng(0).integers(count, size=4500)
    assert accuracy(labels, fit(np.eye(count)[labels], count).labels_) == 100


def test_faint_noise_stays_faint_without_pairs():
    rows, labels = make_moons(600, noise=0.06, random_state=0)
    rows = np.column_stack([rows, 2e-3 * np.random.default_rng(0).standard_normal((600, 10))])
    assert accuracy(labels, fit(rows, 2).labels_) == 100


@pytest.mark.parametrize("method", METHODS)
def test_the_pairs_silence_a_column_in_far_larger_units(method):
    rows, labels = make_blobs(600, 10, centers=4, random_state=0)
    rows = np.column_stack([rows, 1e4 * np.random.default_rng(0).standard_normal(600)])
    model = fit(rows, 4, method, **pairs_of(labels, 1200))
    assert accuracy(labels, model.labels_) == 100
    assert accuracy(labels, model.predict(rows)) == 100


def test_every_kind_of_store_gives_the_same_clusters(tmp_path):
    expected = fit(X, **PAIRS)
    np.save(tmp_path / "x.npy", X)
    stored(X, (7, 5), tmp_path / "x.zarr")
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for source in (mapped, da.from_array(X, (11, 4)), stored(X, (1, 12)), tmp_path / "x.zarr"):
        model = fit(source, **PAIRS)
        assert_array_equal(model.labels_, expected.labels_)
        np.testing.assert_allclose(model.confidence_, expected.confidence_, atol=1e-4)
    assert isinstance(model.predict(source), da.Array)
    assert_array_equal(model.predict(source).compute(), expected.labels_)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("shape", [(64,), (8, 8)], ids=str)
def test_a_value_that_is_not_finite_is_named_by_its_row(value, shape):
    rows = np.random.default_rng(0).random((3000, *shape))
    model = fit(rows[:40])
    rows[2917].flat[5] = value
    for call in (ConstrainedClustering(3).fit, model.transform, model.predict, model.assign):
        with pytest.raises(ValueError, match=r"row 2,?917"):
            call(rows)


@pytest.mark.parametrize(
    ("settings", "evidence", "message"),
    [
        ({}, {"must_link": [(0, 1), (2, 90)]}, r"must_link\[1\].*out of range"),
        ({}, {"cannot_link": [(-1, 1)]}, r"cannot_link\[0\].*out of range"),
        ({}, {"must_link": [(0, 1.5)]}, "whole numbers"),
        ({}, {"must_link": [(3, 4)], "cannot_link": [(4, 3)]}, r"\(3, 4\) is in both"),
        ({}, {"known_labels": [0, 1]}, "must be 90 whole numbers"),
        ({}, {"known_labels": LABELS - 2}, "-1 or more"),
        ({"n_clusters": 2}, {"known_labels": LABELS}, "3 labels, but n_clusters=2"),
        ({"n_clusters": 91}, {}, "n_clusters=91 is more than n_samples = 90"),
        ({"n_clusters": 0}, {}, "n_clusters must be"),
        ({"n_clusters": 2.5}, {}, "n_clusters must be"),
        ({"n_clusters": "many"}, {}, "n_clusters must be"),
        ({"method": "spectral"}, {}, "method must be"),
        ({"features": "edges"}, {}, "features must be"),
        ({"features": 3}, {}, "features must be"),
        ({"features": "patches"}, {}, "needs images"),
        ({"embedding": "pca"}, {}, "embedding must be"),
        ({"embedding": DCA()}, {}, "needs known_labels"),
    ],
)
def test_bad_arguments_are_named_and_leave_no_fit(settings, evidence, message):
    model = ConstrainedClustering(3).set_params(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(X, **evidence)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_bad_stores_are_named(tmp_path):
    path, model = tmp_path / "x.zarr", ConstrainedClustering(3)
    with pytest.raises(FileNotFoundError, match=r"x\.zarr"):
        model.fit(path)
    stored(X, (30, 12), path)
    (path / "c/1/0").write_bytes(b"not a chunk")
    with pytest.raises((OSError, ValueError), match="c/1/0"):
        model.fit(path)
    (path / "c/1/0").unlink()
    with pytest.raises((OSError, ValueError), match="c/1/0"):
        model.fit(path)


def test_a_wrong_width_is_refused():
    model = fit(X)
    for call in (model.transform, model.predict, model.assign, model.score, model.suggest_pairs):
        with pytest.raises(ValueError, match=r"11 features.*expecting 12"):
            call(X[:, 1:])


@pytest.mark.parametrize("seed", range(4))
def test_a_tiny_cluster_does_not_overrun_a_large_one(seed):
    rng, labels = np.random.default_rng(seed), np.repeat(range(4), [400, 100, 30, 15])
    rows = 1.5 * rng.standard_normal((4, 50))[labels] + rng.standard_normal((len(labels), 50))
    assert accuracy(labels, fit(rows, 4, "graph").labels_) == 100
