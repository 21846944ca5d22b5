"""``DCA``, ``DUCA`` and ``separability``, against SciPy on dense scatter matrices."""

import pickle
import sys
import tracemalloc
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import eigh, null_space, subspace_angles
from sklearn.base import clone
from sklearn.datasets import make_circles
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from dlms_dist import DCA, DUCA, ConstrainedClustering, load, separability
from dlms_dist.blocks.runners import serial_blas
from dlms_dist.blocks.sources import as_data
from dlms_dist.progress import Tasks, listen
from dlms_dist.workflows.hiding import measure
from tests.cases import blobs, chunkings, in_blocks, on_threads, pairs_of, short_blocks, stored
from tests.dense import class_scatters

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def faces(n=240, d=30, seed=0):
    """Rows that show a pose, a person, and that person's own way of holding that pose."""
    rng, (X, pose) = np.random.default_rng(seed), blobs(n, d, 3, seed)
    person = rng.integers(5, size=n)
    X += rng.standard_normal((5, d))[person] + rng.standard_normal((3, 5, d))[pose, person]
    return X, pose, person


X, POSE, PERSON = faces()


@pytest.fixture(autouse=True)
def serial_oracles():
    """On matrices this small, BLAS threads only spin."""
    with serial_blas:
        yield


@pytest.fixture(params=["formed", "streamed", "sampled"])
def path(request, monkeypatch):
    """S as a matrix; S as products; and those with a sample that is not all of the rows."""
    if request.param != "formed":
        monkeypatch.setattr("dlms_dist.solvers.discriminant.scatter.MAX_FORMED", 0)
    if request.param == "sampled":
        monkeypatch.setattr("dlms_dist.solvers.common.centred.SAMPLE_ROWS", 40)


def regular(S, within, ridge=0.001):
    return S + ridge * np.linalg.eigvalsh(within)[-1] * np.eye(len(S))


def assert_solves(model, A, B, count=None):
    values, vectors = (part[..., ::-1] for part in eigh(A, B))
    W, count = model.components_.T, count or len(model.components_)
    assert_allclose(model.eigenvalues_, values[: W.shape[1]], rtol=1e-5, atol=1e-6)
    assert subspace_angles(W[:, :count], vectors[:, :count]).max() < 1e-4
    assert_allclose(W.T @ B @ W, np.eye(W.shape[1]), atol=1e-5)


@given(st.integers(8, 80), st.integers(1, 60), st.integers(2, 7), st.booleans(), st.data())
def test_dca_agrees_with_scipy_at_any_shape_and_chunking(n, d, classes, formed, source):
    rows, labels = blobs(n, d, classes)
    array = source.draw(st.sampled_from([stored, da.from_array]))
    array = array(rows, source.draw(chunkings(rows.shape, 4)))
    limit = mock.patch("dlms_dist.solvers.discriminant.scatter.MAX_FORMED", 4096 * formed)
    with short_blocks(16), limit:
        model = DCA(random_state=0).fit(array, labels)
    S, between, within = class_scatters(rows, labels)
    assert len(model.components_) == min(d, classes - 1)
    assert_solves(model, between, regular(S, within, min(0.001, 0.01 * d / n)))


@pytest.mark.parametrize("shape", [(600, 300), (60, 300)])
def test_the_identities_of_kungs_page(path, shape):
    rows, labels = blobs(*shape)
    S, between, within = class_scatters(rows, labels)
    B = regular(S, within, 0.02)
    model = DCA(6, ridge=0.02, random_state=0).fit(in_blocks(rows, 3, 100), labels)
    assert_solves(model, between, B, count=3)  # (31), with its constraint
    W, ratios = model.components_.T, model.eigenvalues_
    assert_allclose(np.linalg.solve(B, between) @ W, W * ratios, atol=1e-6)  # (32)
    assert_allclose(np.diag(W.T @ between @ W) / np.diag(W.T @ B @ W), ratios, atol=1e-6)  # (33)
    assert (ratios[:3] > 0).all() and (ratios[3:] == 0).all()
    total, signal, noise = class_scatters(model.transform(rows), labels)
    assert_allclose(total + model.ridge_ * W.T @ W, np.eye(6), atol=1e-9)
    assert_allclose(np.diag(ratios) + noise, total, atol=1e-9)  # S = S_B + S_W
    expected = np.trace(np.linalg.solve(B, between))
    assert_allclose([separability(rows, labels, ridge=0.02), np.trace(signal)], expected, rtol=1e-6)


def test_later_components_are_the_principal_directions_of_what_remains(path):
    rows, labels = blobs(400, 300)
    rows[:, :3] *= [9, 7, 5]
    S, between, _ = class_scatters(rows, labels)
    silent = null_space(between, rcond=1e-10)
    expected = silent @ np.linalg.eigh(silent.T @ S @ silent)[1][:, :-4:-1]
    W = DCA(6, random_state=0).fit(rows, labels).components_[3:]
    assert_allclose(np.abs(W @ expected) / np.linalg.norm(W, axis=1), np.eye(3), atol=2e-3)


@pytest.mark.parametrize("shape", [(90, 10), (600, 300), (60, 300)])
def test_the_fisher_variant_agrees_with_scipy(path, shape):
    rows, labels = blobs(*shape)
    S, _, within = class_scatters(rows, labels)
    model = DCA(5, fisher=True, ridge=0.001, random_state=0).fit(rows, labels)
    assert_solves(model, S, regular(within, within), count=3)


@pytest.mark.parametrize("fisher", [False, True])
def test_without_a_ridge_the_subspace_is_that_of_lda(path, fisher):
    expected = LinearDiscriminantAnalysis().fit(X, POSE).scalings_
    model = DCA(ridge=0, fisher=fisher, random_state=0).fit(X, POSE)
    assert subspace_angles(model.components_.T, expected).max() < 1e-5


@pytest.mark.parametrize("shape", [(240, 12), (600, 300), (90, 300)])
@pytest.mark.parametrize(
    ("alpha", "beta", "conditional", "count"), [(1, 1, 0, 2), (2, 0.5, 3, 2), (0, -1, 10, 4)]
)
def test_duca_agrees_with_scipy(path, shape, alpha, beta, conditional, count):
    rows, pose, person = faces(*shape)
    S, utility, within = class_scatters(rows, pose)
    inside = sum(class_scatters(rows[pose == c], person[pose == c])[1] for c in range(3))
    A = alpha * utility - beta * class_scatters(rows, person)[1]
    A -= max(beta, 0) * conditional * inside
    model = DUCA(alpha=alpha, beta=beta, conditional=conditional, ridge=0.001, random_state=0)
    model.fit(rows, pose, private=person)
    assert len(model.components_) == (eigh(A, regular(S, within))[0] > 1e-6).sum() <= count
    assert_solves(model, A, regular(S, within))


def test_duca_orders_every_component_by_signed_value():
    S, utility, within = class_scatters(X, POSE)
    model = DUCA(30, conditional=0).fit(X, POSE, private=PERSON)
    assert_solves(model, utility - class_scatters(X, PERSON)[1], regular(S, within, 0.0001))
    assert np.sign(model.eigenvalues_).tolist() == [1] * 2 + [0] * 24 + [-1] * 4


def test_duca_without_private_labels_is_dca():
    ours, plain = (kind(4, random_state=0).fit(X, POSE) for kind in (DUCA, DCA))
    assert_array_equal(ours.components_, plain.components_)


def test_duca_leaves_out_a_private_label_that_y_determines():
    cell = 5 * POSE + PERSON
    model = DUCA().fit(X, cell, private=POSE)
    assert len(model.components_) == 12
    assert separability(model.transform(X), POSE) < 0.01 * separability(X, POSE)


def test_duca_says_when_the_private_labels_determine_y():
    with pytest.raises(ValueError, match="lower beta"):
        DUCA().fit(X, PERSON < 2, private=PERSON)
    assert DUCA(beta=0.5).fit(X, PERSON < 2, private=PERSON).score(X, PERSON < 2) > 0.5


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_with_every_row_a_landmark_the_kernel_form_is_exact(kernel):
    rows, labels = blobs(50, 12)
    centred = rows - rows.mean(axis=0)
    K = rbf_kernel(centred, gamma=0.1)
    K = K if kernel == "rbf" else polynomial_kernel(centred, gamma=0.1, degree=2)
    exact = np.linalg.cholesky(K)
    model = DCA(kernel=kernel, gamma=0.1).fit(in_blocks(rows, 3), labels)
    S, between, within = class_scatters(exact, labels)
    values, vectors = eigh(between, regular(S, within))
    assert_allclose(model.eigenvalues_, values[:-4:-1])
    expected = (exact - exact.mean(axis=0)) @ vectors[:, :-4:-1]
    assert_allclose(np.abs(model.transform(rows)), np.abs(expected), atol=1e-7)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_kernel_separates_rings(kernel, dtype):
    rows, ring = make_circles(600, noise=0.05, factor=0.5, random_state=0)
    rows = (1e-6 * (rows + 100)).astype(dtype)
    assert separability(rows, ring) < 0.01 < 0.9 < separability(rows, ring, kernel=kernel)
    model = DCA(kernel=kernel, n_landmarks=50, random_state=0)
    pipeline = make_pipeline(model, KNeighborsClassifier()).fit(rows[:400], ring[:400])
    assert pipeline.score(rows[400:], ring[400:]) > 0.99


@pytest.mark.parametrize("model", [DCA(4), DCA(fisher=True), DUCA(), DUCA(kernel="rbf")], ids=str)
def test_inverse_transform_is_the_least_squares_guess(path, model):
    model = clone(model)._fit(X, POSE, PERSON if isinstance(model, DUCA) else None)
    Z = model.transform(X)
    assert_allclose(model.inverse_transform(Z), LinearRegression().fit(Z, X).predict(Z), atol=1e-8)
    assert isinstance(model.inverse_transform(model.transform(da.from_array(X))), da.Array)


@pytest.mark.parametrize(
    "names",
    [
        ["left", "right", "up"],
        [-1, 0.5, 7],
        [1, "1", (1, 2)],
        [(0, 0), (0, 1), (1, 1)],
        [b"a", b"b", b"c"],
        np.array(["2020", "2021", "2022"], "M8[Y]"),
    ],
    ids=str,
)
def test_labels_of_any_type(names, tmp_path):
    model = DCA().fit(X, [names[c] for c in POSE])
    assert_allclose(model.components_, DCA().fit(X, POSE).components_, atol=1e-10)
    model.save(tmp_path / "model")
    assert set(load(tmp_path / "model").classes_) == set(names)


@pytest.mark.parametrize("labels", [[0] * 19 + [1], [0] * 9 + [1] * 9 + [2, 3], range(20)], ids=str)
def test_classes_of_one_member(path, labels):
    S, between, within = class_scatters(X[:20], np.array(labels))
    model = DCA().fit(X[:20], labels)
    assert model.ridge_ == pytest.approx(0.001 * np.linalg.eigvalsh(within)[-1], 1e-5, 1e-9)
    expected = np.trace(np.linalg.pinv(regular(S, within), rtol=1e-12) @ between)
    assert_allclose(model.eigenvalues_.sum(), expected, rtol=1e-6)


@pytest.mark.parametrize("kernel", [None, "rbf"])
def test_unlabelled_rows_are_left_out(path, kernel):
    known = (np.arange(240) % 4 > 0) & (np.arange(240) > 100)
    model = DUCA(kernel=kernel, random_state=0)
    expected = clone(model).fit(X[known], POSE[known], private=PERSON[known]).transform(X)
    with short_blocks():
        data = as_data(stored(X, (20, 30)))
    model.fit(data, POSE, private=np.where(known, PERSON, None))
    assert_allclose(model.transform(X), expected, atol=1e-8)
    model._fit_labelled(data, np.where(known, 7 * POSE, -1), PERSON)
    assert_allclose(model._project(data).gather("test"), expected, atol=1e-8)
    assert model.classes_.tolist() == [0, 7, 14]


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1, 1e4)])
def test_float32_in_any_units(path, scale, offset):
    rows = (scale * X + offset).astype(np.float32)
    model, expected = (DUCA().fit(x, POSE, private=PERSON) for x in (rows, X))
    assert_allclose(model.eigenvalues_, expected.eigenvalues_, atol=1e-3)
    assert_allclose(model.transform(rows), expected.transform(X), atol=1e-3)


@pytest.mark.parametrize("model", [DCA(3), DCA(3, ridge=0), DCA(fisher=True, ridge=0)], ids=str)
@pytest.mark.parametrize("dtype", ["u1", "f2", "f8"])
@pytest.mark.parametrize("case", ["constant columns", "duplicates", "all alike", "n < d"])
def test_awkward_data(path, model, dtype, case):
    rows = {
        "constant columns": np.hstack([X, np.ones((240, 300))]),
        "duplicates": X[POSE],
        "all alike": np.ones((240, 300)),
        "n < d": blobs(9, 300, 3)[0],
    }[case]
    rows, labels = np.abs(9 * rows).astype(dtype), POSE[: len(rows)]
    Z = clone(model).set_params(random_state=0).fit(rows, labels).transform(rows)
    assert np.isfinite(Z).all()
    if case != "all alike":
        assert KNeighborsClassifier(1).fit(Z[:6, :2], labels[:6]).score(Z[:, :2], labels) > 0.7


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (DCA(), None, "requires y"),
        (DCA(), POSE[1:], r"each of the 240 rows of X, got shape \(239,\)"),
        (DCA(), 0 * POSE, "at least 2 classes, got 1"),
        (DCA(), [None] * 240, "at least 2 classes, got 0"),
        (DCA(), ["a"] * 100 + [np.nan] + ["b"] * 139, "NaN in row 100"),
        (DCA(), np.array(["2020", "2021", "NaT"], "M8[Y]")[POSE], "NaT in row 2"),
        (DCA(31), POSE, "n_components=31 is more than X allows"),
        (DCA(ridge=-1), POSE, "ridge must be a number at least 0"),
        (DCA(kernel="gauss"), POSE, "kernel must be one of"),
        (DCA(kernel="rbf", n_landmarks=241), POSE, "n_landmarks=241 is more than"),
        (DUCA(beta=np.inf), POSE, "beta must be a finite number"),
    ],
)
def test_bad_input_is_named(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    assert not hasattr(model, "classes_")


def test_a_bad_value_is_located_among_all_rows(path):
    rows = X.copy()
    rows[201, 3] = np.nan
    with pytest.raises(ValueError, match="NaN in row 201, column 3"):
        DCA().fit(in_blocks(rows, 4), np.where(np.arange(240) % 2, POSE, None))


@pytest.mark.parametrize("model", [DCA(), DCA(fisher=True), DUCA(), DCA(kernel="rbf")], ids=str)
def test_scikit_learns_checks(model):
    results = check_estimator(model, on_fail=None, on_skip=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


def test_saves_and_pickles(tmp_path):
    model = DUCA(kernel="rbf", n_landmarks=40)
    Z = make_pipeline(model).fit_transform(X, POSE, duca__private=PERSON)
    model.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.transform(X), Z)


def test_scores():
    model = DCA().fit(X[:160], POSE[:160])
    S, between, _ = class_scatters(model.transform(X[160:]), POSE[160:])
    assert_allclose(model.score(X[160:], POSE[160:]), np.trace(np.linalg.solve(S, between)) / 2)
    assert model.score(X, **pairs_of(POSE, 200)) > 0.95 > model.score(X, **pairs_of(PERSON, 200))


@pytest.mark.parametrize("embedding", [DCA(), DUCA(kernel="rbf")], ids=str)
def test_as_the_embedding_it_clusters_by_the_labelled_grouping(embedding):
    rows, _, person = faces(600)
    model = ConstrainedClustering(5, embedding=embedding, random_state=0)
    model.fit(rows, known_labels=np.where(np.arange(600) < 200, person, -1))
    assert adjusted_rand_score(person[200:], model.labels_[200:]) > 0.9


def passes(rows, labels):
    """How many products with all rows a fit takes."""
    events = []
    with listen(events.append):
        DCA(random_state=0).fit(rows, labels)
    rounds = (e for e in events if isinstance(e, Tasks) and e.name == "reduce-scatter")
    return sum(event.done == event.total for event in rounds)


def test_narrow_rows_take_one_pass():
    assert passes(*blobs(2000, 300)) == 1


def test_wide_rows_take_a_few_passes_and_no_square_matrix():
    rng, labels = np.random.default_rng(0), np.arange(200) % 4
    rows = rng.integers(200, size=(200, 20_000)) + rng.integers(50, size=(4, 20_000))[labels]
    rows = rows.astype(np.uint8)
    passes(rows[:, :600], labels)
    tracemalloc.start()
    with dask.config.set(scheduler="sync"):
        count = passes(rows, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count <= 8 and peak < 60e6  # d x d in float32 is 1,600 MB


def test_measure_shows_what_each_term_hides():
    rng = np.random.default_rng(0)
    pose, person = rng.integers(3, size=1600), rng.integers(5, size=1600)
    # Each person's quirks average to nothing over the poses, so S_BP does not see them.
    quirks = rng.standard_normal((3, 5, 20))
    centres = 3 * rng.standard_normal((3, 1, 20)) + rng.standard_normal((5, 20))
    rows = (centres + quirks - quirks.mean(axis=0))[pose, person]
    rows[:, :8] += 0.01 * rng.standard_normal((1600, 8))
    rows[:, 8:] += rng.standard_normal((1600, 12))
    names = np.array(["left", "right", "up", None])[np.where(np.arange(1600) < 100, 3, pose)]
    model = DUCA()
    ours, kungs = (measure(each, rows, names, person) for each in (model, DUCA(conditional=0)))
    assert 370 <= ours.n_held_out <= 375
    assert ours.private.chance == pytest.approx(np.bincount(person[100:]).max() / 1500)
    assert min(ours.utility.after.linear, ours.private.before.linear) > 0.97
    assert ours.private.after.best < 0.28 and kungs.private.after.nearest > 0.35
    whole = DUCA().fit(rows[100:], pose[100:], private=person[100:])
    assert_allclose(model.components_, whole.components_, atol=1e-9)
    assert model.classes_.tolist() == ["left", "right", "up"]


def test_measure_fits_nothing_to_the_held_out_rows():
    noise = np.random.default_rng(0).standard_normal((400, 1000))
    result = measure(DCA(), noise, np.arange(400) % 2)
    assert result.private is None and result.utility.after.best < 0.65


def test_measure_with_few_or_odd_labels():
    model = DCA()
    assert measure(model, X[:3], [0, 1, 2]) is None and len(model.components_) == 2
    assert measure(DUCA(), X, POSE, np.zeros(240)).private.after.best == 1
    with pytest.raises(ValueError, match="use DUCA"):
        measure(DCA(), X, POSE, PERSON)


# From here on the module's client is active.


@pytest.mark.parametrize(("d", "kernel"), [(30, "rbf"), (600, None)])
def test_workers_give_the_same_bits_as_threads(d, kernel, tmp_path, client):
    rows, pose, person = faces(120, d)
    stored(rows.astype(np.float32), (20, 25), tmp_path)
    model, labels = DUCA(kernel=kernel, random_state=0), [None, *pose[1:]]
    with short_blocks(64):
        result = model.fit(tmp_path, labels, private=person).transform(tmp_path).compute()
        with on_threads():
            expected = model.fit(tmp_path, labels, private=person).transform(tmp_path).compute()
    assert_array_equal(result, expected)
    assert not any(client.run(lambda: "sklearn" in sys.modules).values())
