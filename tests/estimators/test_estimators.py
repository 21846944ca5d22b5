"""What ``DLMS``, ``TraceRatio`` and ``DictionaryLearning`` promise whatever the input."""

import pickle
import sys
from functools import cache

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from dlms_dist import DLMS, DictionaryLearning, TraceRatio
from tests.cases import blobs, chunkings, in_blocks, on_threads, pairs_of, short_blocks, stored

X, LABELS = blobs(120, 24)
PAIRS = pairs_of(LABELS, 200)
CLASSES = [DLMS, TraceRatio, DictionaryLearning]
MODELS = {
    "dlms": DLMS(4, shrinkage=0.5),
    "paper": DLMS(4, dict_update="ksvd", init="random", step=0.1),
    "trace ratio": TraceRatio(4),
    "dictionary": DictionaryLearning(10, 3),
}


def fit(name, rows, **pairs):
    model = clone(MODELS[name]).set_params(max_iter=2, tol=0, random_state=0)
    return model.fit(rows, **(pairs or PAIRS))


@cache
def reference(name):
    with on_threads():
        return fit(name, X)


def learned(model):
    arrays = (getattr(model, name, []) for name in ("components_", "dictionary_"))
    return np.concatenate([np.ravel(array) for array in arrays])


def in_memory(result):
    result = result.compute() if isinstance(result, da.Array) else result
    return result.toarray() if issparse(result) else result


@pytest.mark.parametrize("kind", CLASSES)
def test_scikit_learns_checks(kind):
    results = check_estimator(kind(max_iter=2), on_fail=None, on_skip=None)
    assert len(results) > 30
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize("name", MODELS)
def test_pickles_and_takes_pairs_in_a_pipeline(name):
    scaled = StandardScaler().fit_transform(X)
    alone = fit(name, scaled)
    pipeline = make_pipeline(StandardScaler(), clone(alone))
    step = pipeline.steps[-1][0]
    result = pipeline.fit_transform(X, **{f"{step}__{key}": links for key, links in PAIRS.items()})
    assert_allclose(in_memory(result), in_memory(alone.transform(scaled)))
    assert_allclose(in_memory(pickle.loads(pickle.dumps(pipeline)).transform(X)), in_memory(result))
    assert len(pipeline.get_feature_names_out()) == result.shape[1]


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=6)
@given(chunkings((120, 4, 6), 5), st.sampled_from([stored, da.from_array]))
def test_the_model_does_not_depend_on_the_form_or_chunking(name, chunks, form):
    source = form(X.reshape(120, 4, 6), chunks)
    with short_blocks():
        model = fit(name, source)
        result = model.transform(source)
    assert_allclose(learned(model), learned(reference(name)), atol=1e-8)
    assert_allclose(model.objective_, reference(name).objective_)
    assert isinstance(result, da.Array)
    assert_allclose(in_memory(result), in_memory(reference(name).transform(X)), atol=1e-7)


def test_a_sampled_fit_does_not_depend_on_the_chunking():
    rows, labels = blobs(9000, 24)
    whole, cut = (
        fit("dlms", x, **pairs_of(labels, 3000)) for x in (rows, in_blocks(rows, 11, 300))
    )
    assert_allclose(learned(cut), learned(whole), atol=1e-8)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-8), ("f4", 2e-3)])
def test_units_do_not_matter(name, scale, dtype, tolerance):
    model = fit(name, (scale * X).astype(dtype))
    assert_allclose(learned(model), learned(reference(name)), atol=tolerance)


@pytest.mark.parametrize("name", ["dlms", "paper", "trace ratio"])
def test_an_offset_does_not_matter(name):
    shifted = (X + 1e4).astype(np.float32)
    exact = shifted.astype(float) - 1e4
    model, expected = fit(name, shifted), fit(name, exact)
    assert_allclose(model.objective_, expected.objective_, rtol=1e-4)
    assert_allclose(model.transform(shifted), expected.transform(exact), atol=2e-3)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("dtype", ["u1", "f2", ">f4", "i8"])
def test_small_types_and_read_only_arrays(name, dtype):
    whole = np.round(12 * (X + 5))
    rows = np.asfortranarray(whole.astype(dtype))
    rows.flags.writeable = False
    model = fit(name, rows)
    assert_allclose(model.objective_, fit(name, whole).objective_, rtol=1e-3)
    assert model.transform(rows).dtype == ("f8" if dtype == "i8" else "f4")


AWKWARD = {
    "constant columns": np.hstack([X, np.full((120, 30), 7.0)]),
    "duplicate rows": X[np.arange(120) % 3],
    "zero rows": X * (np.arange(120) % 2)[:, None],
    "all zero": 0 * X,
    "all alike": 0 * X + 0.1,
    "n < d": blobs(12, 300)[0],
    "one row": X[:1],
    "two rows": X[:2],
    "one column": X[:, :1],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", CLASSES)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("case", AWKWARD)
def test_the_defaults_suit_awkward_data(kind, dtype, case):
    rows = AWKWARD[case].astype(dtype)
    model = kind(random_state=0).fit(rows, **pairs_of(LABELS[: len(rows)], 50))
    assert np.isfinite(in_memory(model.transform(rows))).all()
    assert (np.diff(model.objective_) <= 0).all() and model.objective_[-1] >= 0
    assert -1e-5 <= model.score(rows) <= 1 + 1e-5
    if hasattr(model, "mean_"):
        gram = model.components_ @ model.components_.T
        assert_allclose(gram, np.eye(len(gram)), atol=1e-9)
    if hasattr(model, "dictionary_"):
        assert_allclose(np.linalg.norm(model.dictionary_, axis=1), 1)


@pytest.mark.parametrize("name", ["dlms", "trace ratio"])
@pytest.mark.parametrize("kinds", [(), ("must_link",), ("cannot_link",)])
def test_either_kind_of_pair_may_be_absent(name, kinds):
    present = {kind: PAIRS[kind] for kind in kinds}
    absent = fit(name, X, **(dict.fromkeys(PAIRS) | present))
    empty = fit(name, X, **({kind: [] for kind in PAIRS} | present))
    assert_array_equal(learned(absent), learned(empty))
    assert absent.score(X, **PAIRS) > 0.7 and 0.5 < absent.score(X, **present) <= 1


def test_the_order_and_repeats_of_pairs_mean_nothing():
    messy = {
        kind: np.vstack([links[::-1, ::-1], links[:9]]).astype(float).tolist()
        for kind, links in PAIRS.items()
    }
    messy["must_link"].append([3, 3])
    assert_array_equal(learned(fit("dlms", X, **messy)), learned(reference("dlms")))


@pytest.mark.parametrize("kind", CLASSES)
@pytest.mark.parametrize("form", [np.asarray, da.from_array, lambda rows: stored(rows, (25, 7))])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_value_is_located(kind, form, value, word):
    rows = X.copy()
    rows[101, 9] = value
    message = f"{word} in row 101, column 9"
    with short_blocks(), pytest.raises(ValueError, match=message):
        kind().fit(form(rows))
    with short_blocks(), pytest.raises(ValueError, match=message):
        in_memory(kind(max_iter=0).fit(X).transform(form(rows)))


@pytest.mark.parametrize("kind", CLASSES)
@pytest.mark.parametrize(("scale", "word"), [(1e25, "large"), (1e-25, "small")])
def test_values_whose_squares_leave_float32_are_refused(kind, scale, word):
    with np.errstate(all="ignore"), pytest.raises(ValueError, match=f"too {word} to square"):
        kind().fit((scale * X).astype(np.float32))


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ({"must_link": [[0, 1], [2, 120]]}, r"must_link\[1\] = \(2, 120\) is out of range"),
        ({"cannot_link": [[-1, 1]]}, r"cannot_link\[0\] = \(-1, 1\) is out of range"),
        ({"must_link": [[0, 1.5]]}, r"\(0.0, 1.5\) is not a pair of whole numbers"),
        ({"must_link": [[0, np.nan]]}, "not a pair of whole numbers"),
        ({"must_link": [["a", "b"]]}, "whole row numbers"),
        ({"must_link": [[True, False]]}, "whole row numbers"),
        ({"must_link": [0, 1]}, r"shape \(m, 2\)"),
        ({"must_link": [[0, 1], [2]]}, "unequal length"),
        ({"must_link": [[4, 7]], "cannot_link": [[7, 4]]}, r"\(4, 7\) is in both"),
        ({"cannot_link": [[5, 5]]}, r"\(5, 5\): a row cannot differ from itself"),
    ],
)
def test_a_bad_pair_is_named(pairs, message):
    with pytest.raises(ValueError, match=message):
        DLMS().fit(X, **pairs)


@pytest.mark.parametrize(
    "pairs",
    [{(0, 4), (1, 5)}, zip([0, 1], [4, 5], strict=True), np.array([[0, 4], [1, 5]], object)],
)
def test_pairs_may_be_any_collection(pairs):
    expected = fit("dlms", X, must_link=[[0, 4], [1, 5]])
    assert_array_equal(learned(fit("dlms", X, must_link=pairs)), learned(expected))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DLMS(25), "n_components=25 is more than X allows"),
        (TraceRatio(0), "n_components must be a whole number of at least 1"),
        (DLMS(2.5), "n_components must be a whole number"),
        (DLMS(4, 3, 4), "n_nonzero_coefs=4 is more than 3 atoms"),
        (DLMS(4, 20, 5), "n_nonzero_coefs=5 is more than 20 atoms of width 4"),
        (DictionaryLearning(10**6), "n_atoms=1000000 is more than the limit"),
        (DLMS(shrinkage=1.5), "shrinkage must be a number at least 0 and at most 1"),
        (DLMS(step=0), "step must be a number above 0"),
        (DLMS(ridge=np.nan), "ridge must be a number"),
        (DLMS(init="PCA"), "init must be one of"),
        (DictionaryLearning(max_iter=-1), "max_iter must be a whole number"),
    ],
)
def test_impossible_settings_are_named_and_leave_nothing_fitted(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X)
    with pytest.raises(NotFittedError):
        model.transform(X)


def test_a_failed_fit_leaves_the_earlier_model():
    model = fit("dlms", X)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((9, 9), np.nan))
    assert_array_equal(model.transform(X), reference("dlms").transform(X))


@pytest.mark.parametrize("name", MODELS)
def test_new_data_must_have_the_fitted_shape(name):
    model = fit(name, X.reshape(-1, 4, 6))
    assert model.transform(X).shape == model.transform(X.reshape(-1, 4, 6, 1)).shape
    with pytest.raises(ValueError, match=r"X has 23 features, but \w+ is expecting 24"):
        model.transform(stored(X[:, 1:], (50, 23)))
    with pytest.raises(ValueError, match=r"images of shape \(6, 4\)"):
        model.transform(X.reshape(-1, 6, 4))


def test_inverse_transform_names_a_wrong_width():
    with pytest.raises(ValueError, match=r"Z must have shape \(n, 4\), got \(120, 24\)"):
        reference("dlms").inverse_transform(X)


# From here on the module's client is active.


@pytest.mark.parametrize("name", MODELS)
def test_workers_give_the_same_bits_as_threads(name, tmp_path, client):
    stored(X, (10, 9), tmp_path)
    with short_blocks(32 if name == "dlms" else 64):
        model = fit(name, tmp_path)
        result = in_memory(model.transform(tmp_path))
        with on_threads():
            expected = fit(name, tmp_path)
            assert_array_equal(result, in_memory(expected.transform(tmp_path)))
    assert_array_equal(learned(model), learned(expected))
    assert_allclose(learned(model), learned(reference(name)), atol=1e-8)
    assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert not any(client.run(lambda: "sklearn" in sys.modules).values())


@pytest.mark.parametrize("form", [np.asarray, lambda rows: da.from_array(rows, (50, 9)).persist()])
def test_workers_take_arrays_too(form, client):
    with short_blocks(64):
        model = fit("dlms", form(X))
        codes, score = in_memory(model.encode(form(X))), model.score(form(X), **PAIRS)
    with on_threads():
        assert_allclose(codes, in_memory(reference("dlms").encode(X)), atol=1e-7)
        assert_allclose(score, reference("dlms").score(X, **PAIRS))


def test_workers_locate_a_bad_value(client):
    rows = X.copy()
    rows[101, 9] = np.nan
    with short_blocks(), pytest.raises(ValueError, match="NaN in row 101, column 9"):
        DLMS().fit(rows)


def test_k_svd_reduces_each_atom_across_workers(client, monkeypatch):
    expected = learned(reference("paper"))
    monkeypatch.setattr("dlms_dist.solvers.dlms.ksvd.KSVD_ON_DRIVER", 0)
    assert_allclose(learned(fit("paper", in_blocks(X, 2))), expected, atol=1e-8)
