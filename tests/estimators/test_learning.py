"""Learning with the lasso, from a given start and from a stream; and scikit-learn's habits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

from dlms_dist import DLMS, DictionaryLearning, SparseCoder, load, sparse_encode
from dlms_dist.report import learned
from examples import restore
from tests import dense
from tests.cases import (
    blobs,
    in_blocks,
    on_threads,
    pairs_of,
    planted,
    short_blocks,
    stored,
    unit_atoms,
)

X, LABELS = blobs(150)
PAIRS = pairs_of(LABELS, 200)
PENALTIES = [{"alpha": 0.5}, {"alpha": 0.2, "l2": 0.3}, {"alpha": 0.5, "positive_code": True}]


def lasso_objective(rows, atoms, alpha, l2=0, positive_code=False):
    """The mean of the lasso's objective, at its minimum."""
    Y = sparse_encode(rows, atoms, alpha=alpha, l2=l2, positive=positive_code).toarray()
    penalty = alpha * np.abs(Y).sum() + l2 * np.square(Y).sum() / 2
    return (np.square(rows - Y @ atoms).sum() / 2 + penalty) / len(rows)


def recovered(atoms, model):
    return (np.abs(atoms @ model.dictionary_.T).max(axis=1) > 0.99).mean()


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("positive_dict", [False, True])
def test_the_lassos_objective_falls_and_is_that_of_the_codes(penalty, positive_dict):
    options = {"positive_dict": positive_dict, "n_batches": 1, "max_iter": 8, "tol": 0}
    model = DictionaryLearning(20, **penalty, **options, random_state=0).fit(in_blocks(X, 3))
    assert (np.diff(model.objective_) < 0).all() and model.stop_reason_ == "max_iter"
    assert_allclose(model.objective_[-1], lasso_objective(X, model.dictionary_, **penalty))
    assert_allclose(np.linalg.norm(model.dictionary_, axis=1), 1)
    assert (model.dictionary_ >= 0).all() == positive_dict
    assert (model.transform(X).data > 0).all() == ("positive_code" in penalty)


def test_the_lasso_learns_as_well_as_scikit_learn():
    rows = X - X.mean(axis=0)
    peer = decomposition.DictionaryLearning(10, alpha=0.5, max_iter=12, random_state=0).fit(rows)
    model = DictionaryLearning(10, alpha=0.5, random_state=0).fit(rows)
    assert model.objective_[-1] < 1.01 * lasso_objective(rows, peer.components_, 0.5)


def test_the_lasso_recovers_a_planted_dictionary():
    rows, atoms = planted(0)
    assert (
        recovered(atoms, DictionaryLearning(50, alpha=0.3, n_batches=80, random_state=0).fit(rows))
        >= 0.9
    )


def test_positive_atoms_find_the_parts_of_a_sum():
    rng, parts = np.random.default_rng(0), np.kron(np.eye(6), np.ones(4)) / 2
    rows = (rng.random((600, 6)) * (rng.random((600, 6)) < 0.3)) @ parts
    for options in ({"alpha": 0.05, "positive_code": True}, {"n_nonzero_coefs": 3}):
        # Signed codes can undo a mixed atom, so some starts end in a local minimum.
        starts = [DictionaryLearning(6, positive_dict=True, random_state=s) for s in range(8)]
        models = [start.set_params(**options).fit(rows) for start in starts]
        assert all((model.dictionary_ >= 0).all() for model in models)
        assert recovered(parts, max(models, key=lambda model: model.score(rows))) == 1


@pytest.mark.parametrize("penalty", PENALTIES)
def test_dlms_lowers_its_objective_with_the_lasso(penalty):
    weights = {"pair_weight": 1.0, "ridge": 0.1, "shrinkage": 0.5}
    options = {"init": "random", "max_iter": 6, "tol": 0, "random_state": 0}
    model = DLMS(5, 9, **penalty, **weights, **options).fit(in_blocks(X, 3), **PAIRS)
    assert (np.diff(model.objective_) < 0).all() and model.stop_reason_ == "max_iter"
    P, D, Y = model.components_.T, model.dictionary_, model.encode(X).toarray()
    oracle = dense.Model(X, 5, **PAIRS, **weights)
    (above, below), Z = oracle.terms(P, Y, D), oracle.X @ P
    above += 2 * lasso_objective(Z, D, **penalty) - np.square(Z - Y @ D).sum() / len(X)
    assert_allclose(model.objective_[-1], above / below)


def test_a_fit_starts_from_the_given_atoms():
    atoms = unit_atoms(7, 16)
    start = DictionaryLearning(dict_init=5 * atoms.reshape(7, 4, 4), n_batches=0, max_iter=0)
    assert_allclose(start.fit(X).dictionary_, atoms)
    assert (start.set_params(positive_dict=True).fit(X).dictionary_ >= 0).all()
    model = DLMS(4, dict_init=atoms, init="random", max_iter=0).fit(X)
    projected = atoms @ model.components_.T
    assert_allclose(model.dictionary_, projected / np.linalg.norm(projected, axis=1)[:, None])
    assert_allclose(
        model.set_params(dict_init=unit_atoms(6, 4)).fit(X).dictionary_, unit_atoms(6, 4)
    )


def test_two_warm_fits_are_one_long_one(tmp_path):
    model = DictionaryLearning(12, alpha=0.5, max_iter=3, tol=0, warm_start=True, random_state=0)
    whole = clone(model).set_params(max_iter=6).fit(X)
    model.fit(X).save(tmp_path / "m")
    model = load(tmp_path / "m").fit(X)
    assert_allclose(model.objective_, whole.objective_[3:])
    assert_allclose(model.dictionary_, whole.dictionary_)


def test_dlms_goes_on_from_where_it_was():
    model = DLMS(4, alpha=0.3, init="random", max_iter=2, tol=0, warm_start=True, random_state=0)
    before = model.fit(X, **PAIRS).objective_
    after = model.fit(X, **PAIRS).objective_
    assert_allclose(after[0], before[-1])
    assert after[-1] < after[0]


@pytest.mark.parametrize("kind", [DLMS, DictionaryLearning])
def test_a_warm_start_refuses_other_sizes_and_keeps_the_model(kind, tmp_path):
    model = kind(n_components=4, warm_start=True, max_iter=1, checkpoint=tmp_path / "c").fit(X)
    atoms = model.dictionary_.copy()
    with pytest.raises(ValueError, match="made with other settings"):
        model.fit(X)
    with pytest.raises(ValueError, match="X has 15 features"):
        model.set_params(checkpoint=None).fit(X[:, 1:])
    with pytest.raises(
        ValueError, match=r"=5, but the earlier fit, which this one continues, has 4"
    ):
        model.set_params(n_components=5).fit(X)
    assert_array_equal(model.dictionary_, atoms)


@pytest.mark.parametrize("options", [{"alpha": 0.3}, {"n_nonzero_coefs": 3}])
def test_a_stream_recovers_a_planted_dictionary(options):
    (rows, atoms), model = planted(0), DictionaryLearning(50, random_state=0, **options)
    for part in np.array_split(np.vstack([rows] * 60), 390):
        model.partial_fit(part)
    assert recovered(atoms, model) >= 0.9 and model.n_samples_seen_ == 120_000


def test_a_stream_goes_on_after_a_fit_and_after_loading(tmp_path):
    model = DictionaryLearning(12, alpha=0.5, random_state=0).fit(X)
    best = model.objective_[-1]
    model.partial_fit(X[:2]).save(tmp_path / "m")
    assert lasso_objective(X, model.dictionary_, 0.5) < 1.01 * best  # two rows undo little
    assert not hasattr(model, "objective_")
    with pytest.raises(ValueError, match="NaN in row 0"):
        model.partial_fit(np.full((3, 16), np.nan))
    assert_array_equal(
        load(tmp_path / "m").partial_fit(X).dictionary_, model.partial_fit(X).dictionary_
    )


def test_rows_beyond_the_sample_count_in_a_stream(monkeypatch):
    monkeypatch.setattr("dlms_dist.estimators.dictionary.draw_sample", lambda *_: rows[:10])
    rows = np.repeat([[1.0, 0.1], [1, -0.5]], [10, 990], axis=0)
    model = DictionaryLearning(1, 1, random_state=0).partial_fit(in_blocks(rows, 3, 400))
    assert abs(model.dictionary_[0] @ rows[-1]) / np.linalg.norm(rows[-1]) > 0.999
    assert model.n_samples_seen_ == 1000


def test_k_svd_codes_afresh_as_published():
    options = {"dict_update": "ksvd", "n_batches": 0, "tol": 0, "max_iter": 2}
    rows, atoms = planted(0)[0][:150], unit_atoms(20, 20, 1)  # each is used, so none is reseeded
    model = DictionaryLearning(20, 3, dict_init=atoms, **options).fit(rows)
    for _ in range(2):
        atoms = dense.ksvd(rows, dense.pursue(rows, atoms, 3), atoms)[1]
    assert_allclose(model.dictionary_, atoms, atol=1e-8)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("omp", {"transform_n_nonzero_coefs": 2, "transform_alpha": 9}),
        ("lars", {"transform_n_nonzero_coefs": 3}),
        ("lasso_lars", {}),
        ("lasso_cd", {"transform_alpha": 2, "transform_n_nonzero_coefs": 4}),
        ("threshold", {"transform_alpha": 0.1}),
    ],
)
def test_scikit_learns_names_mean_the_same(algorithm, options):
    rows = X - X.mean(axis=0)
    options = options | {"transform_algorithm": algorithm}
    model = DictionaryLearning(n_components=9, alpha=1, batch_size=20, fit_algorithm="cd")
    atoms = model.set_params(random_state=0).fit(rows).components_
    assert atoms.shape == (model.n_components_, 16) == (9, 16)
    expected = decomposition.SparseCoder(atoms, **options).transform(rows)
    codes = model.set_params(**options, sparse_output=False).transform(rows)
    assert_allclose(codes, expected, atol=1e-4)
    assert_allclose(model.transform(stored(rows, (40, 16))).compute(), codes)
    assert_allclose(model.inverse_transform(codes), np.dot(codes, atoms))
    assert_allclose(SparseCoder(atoms, **options).fit_transform(rows).toarray(), codes)


def test_encode_takes_options_in_place_of_the_models():
    model = DictionaryLearning(20, alpha=0.5, l2=0.1, max_iter=0, random_state=0).fit(X)
    joint = DLMS(6, 9, 2, max_iter=0, random_state=0).fit(X)
    known = X > 2
    for found, expected in (
        (model.encode(X, alpha=2), {"alpha": 2, "l2": 0.1}),
        (model.encode(X, positive=True), {"alpha": 0.5, "l2": 0.1, "positive": True}),
        (model.encode(X, max_error=3, mask=known), {"max_error": 3, "mask": known}),
    ):
        assert_array_equal(
            found.toarray(), sparse_encode(X, model.dictionary_, **expected).toarray()
        )
    for given, kept in (({"method": "ols"}, {"n_nonzero_coefs": 2}), ({"max_error": 0.1}, {})):
        expected = sparse_encode(joint.transform(X), joint.dictionary_, **given, **kept)
        assert_allclose(joint.encode(X, **given).toarray(), expected.toarray(), atol=1e-12)
    with pytest.raises(TypeError, match="alhpa is not an option"):
        model.encode(X, alhpa=1)
    with pytest.raises(ValueError, match="DLMS takes no mask"):
        joint.encode(X, mask=known)


def test_a_dictionary_is_not_drawn_as_a_projection():
    model = DictionaryLearning(5, max_iter=0).fit(X)
    assert learned.components(model) is None
    assert_array_equal(learned.atoms(model).vectors, model.dictionary_)


@pytest.mark.parametrize("kind", [DLMS, DictionaryLearning])
def test_scikit_learns_checks_with_the_lasso(kind):
    results = check_estimator(kind(alpha=0.1, max_iter=1), on_fail=None, on_skip=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [DLMS, DictionaryLearning])
@pytest.mark.parametrize("rows", [0 * X, X[:1], X[:, :1], 1e-3 * X])
def test_the_lasso_suits_awkward_data(kind, rows):
    model = kind(alpha=1, random_state=0).fit(rows)
    assert_allclose(np.linalg.norm(model.dictionary_, axis=1), 1)
    assert np.isfinite(model.decode(model.encode(rows))).all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DictionaryLearning(5, 2, alpha=1), "no method takes n_nonzero_coefs and alpha together"),
        (DLMS(5, 8, 2, alpha=1), "no method takes n_nonzero_coefs and alpha together"),
        (DLMS(alpha=1, dict_update="ksvd"), "'ksvd' cannot learn with the lasso"),
        (DictionaryLearning(positive_dict=True, dict_update="ksvd"), "with positive atoms"),
        (DictionaryLearning(5, n_components=6), "n_atoms=5 and n_components=6 disagree"),
        (DictionaryLearning(method="omp", fit_algorithm="cd"), "fit_algorithm selects the lasso"),
        (DictionaryLearning(method="lars"), "method must be one of 'omp', 'ols', 'lasso'"),
        (DictionaryLearning(5, dict_init=X[:6]), "n_atoms=5, but dict_init has 6"),
        (DictionaryLearning(dict_init=X.T), r"a row of 16 values for each atom, got shape"),
        (DLMS(4, dict_init=X[:, :5]), "a row of 4 or 16 values"),
        (DictionaryLearning(dict_init=0 * X), r"dict_init\[0\] is all zeros"),
        (DictionaryLearning(batch_size=0), "batch_size must be a whole number"),
        (DictionaryLearning(warm_start="yes"), "warm_start must be True or False"),
        (DictionaryLearning(transform_algorithm="cd"), "transform_algorithm must be one of"),
    ],
)
def test_impossible_settings_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X)


@pytest.mark.parametrize("model", [DLMS(4, alpha=0.3), DictionaryLearning(9, alpha=0.5, l2=0.1)])
def test_workers_learn_the_same_bits(model, tmp_path, client):
    stored(X, (10, 9), tmp_path)
    model.set_params(max_iter=2, tol=0, random_state=0)
    with short_blocks(64):
        found = clone(model).fit(tmp_path, **PAIRS)
        with on_threads():
            assert_array_equal(found.dictionary_, model.fit(tmp_path, **PAIRS).dictionary_)


def test_the_example_restores_its_picture(capsys):
    restore.main()
    found = dict(
        line.removesuffix(" dB").split(": ") for line in capsys.readouterr().out.splitlines()
    )
    assert float(found["denoised"]) > float(found["noisy"]) + 5
    assert float(found["inpainted"]) > 24
