"""``sparse_encode`` and ``DictionaryLearning``, against scikit-learn and the dense versions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.linear_model import orthogonal_mp_gram

from dlms_dist import DictionaryLearning, sparse_encode
from dlms_dist.kernels.coders import Rule
from dlms_dist.kernels.codes import to_csr
from dlms_dist.kernels.pursuit import Coder
from dlms_dist.solvers.dlms import dictionary as solver
from dlms_dist.solvers.dlms import ksvd
from tests import dense
from tests.cases import blobs, in_blocks, planted, short_blocks, stored, unit_atoms


@st.composite
def problems(draw):
    n, d, p = draw(st.integers(1, 20)), draw(st.integers(3, 20)), draw(st.integers(2, 40))
    X = np.random.default_rng([n, d, p]).standard_normal((n, d))
    return X, unit_atoms(p, d), draw(st.integers(1, min(p, d - 1, 5)))


@given(problems())
def test_omp_agrees_with_scikit_learn(problem):
    X, D, T = problem
    expected = orthogonal_mp_gram(D @ D.T, D @ X.T, n_nonzero_coefs=T).T.reshape(len(X), -1)
    assert_allclose(sparse_encode(X, D, n_nonzero_coefs=T).toarray(), expected, atol=1e-9)


@given(problems())
def test_ols_agrees_with_the_dense_version(problem):
    X, D, T = problem
    codes = sparse_encode(X, D, n_nonzero_coefs=T, method="ols")
    assert_allclose(codes.toarray(), dense.pursue(X, D, T, "ols"), atol=1e-9)


@pytest.mark.parametrize("method", ["omp", "ols"])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_float32_codes_do_not_depend_on_units(method, scale):
    X, D = blobs(30)[0], unit_atoms(24, 16)
    codes = sparse_encode((scale * X).astype(np.float32), D, n_nonzero_coefs=3, method=method)
    assert codes.dtype == np.float32
    assert_allclose(codes.toarray() / scale, dense.pursue(X, D, 3, method), atol=1e-4)


@pytest.mark.parametrize("method", ["omp", "ols"])
def test_codes_stop_when_nothing_is_left(method):
    D = unit_atoms(6, 8)
    atoms = np.vstack([D, D, np.zeros((1, 8))])
    X = np.vstack([np.zeros(8), 3 * D[2], np.ones(8)])
    codes = sparse_encode(X, atoms, n_nonzero_coefs=8, method=method)
    assert np.diff(codes.indptr).tolist() == [0, 1, 6]
    assert_allclose(codes @ atoms, X @ np.linalg.pinv(D) @ D, atol=1e-10)


def test_the_atoms_lengths_only_scale_the_codes():
    X, D, lengths = blobs()[0], unit_atoms(24, 16), np.geomspace(1e-3, 1e3, 24)
    scaled = sparse_encode(X, D * lengths[:, None]).toarray()
    assert_allclose(scaled * lengths, sparse_encode(X, D).toarray(), atol=1e-10)


def test_stored_rows_give_lazy_sparse_blocks():
    X, D = blobs()[0], unit_atoms(24, 16)
    with short_blocks():
        lazy = sparse_encode(stored(X.reshape(-1, 4, 4), (25, 3, 4)), D)
    expected = sparse_encode(X, D)
    assert isinstance(expected, csr_array) and expected.has_canonical_format
    assert lazy.npartitions > 1 and isinstance(lazy.blocks[0].compute(), csr_array)
    assert_allclose(lazy.compute().toarray(), expected.toarray(), atol=1e-12)


@pytest.mark.parametrize(
    ("atoms", "options", "message"),
    [
        (np.ones((5, 15)), {}, "16 features, but the dictionary has 15"),
        (np.full((5, 16), np.nan), {}, "dictionary contains NaN"),
        (np.ones((5, 16)), {"n_nonzero_coefs": 6}, "n_nonzero_coefs=6 is more than 5 atoms"),
        (np.ones((5, 16)), {"n_nonzero_coefs": 0}, "n_nonzero_coefs must be a whole number"),
        (np.ones((5, 16)), {"method": "OMP"}, "method must be one of 'omp', 'ols'"),
    ],
)
def test_sparse_encode_names_what_is_wrong(atoms, options, message):
    with pytest.raises(ValueError, match=message):
        sparse_encode(blobs()[0], atoms, **options)


@pytest.mark.parametrize(("count", "on_driver"), [(1, 0), (5, 0), (1, 10**6), (5, 10**6)])
@pytest.mark.parametrize(("n", "d"), [(90, 10), (30, 70)])
def test_the_updates_agree_with_the_dense_versions(count, on_driver, n, d, monkeypatch):
    monkeypatch.setattr(ksvd, "KSVD_ON_DRIVER", on_driver)
    Z, D = blobs(n, d)[0] - 3, np.vstack([unit_atoms(40, d), np.zeros(d)])
    rows = in_blocks(Z, count).blocks.persist("test")
    coding, Y = solver.code(rows, Rule("omp", 3), D, Z.dtype), dense.pursue(Z, D, 3)
    assert_allclose(coding.error, np.square(Z - Y @ D).sum())
    assert_allclose(solver.update("bcd", rows, coding, D)[1], dense.bcd(Z, Y, D), atol=1e-10)
    coding, atoms = solver.update("ksvd", rows, coding, D)
    codes = to_csr(coding.codes.gather("test"), len(D)).toarray()
    for ours, expected in zip((codes, atoms), dense.ksvd(Z, Y, D), strict=True):
        assert_allclose(ours, expected, atol=1e-9)


@pytest.mark.parametrize("sizes", [[1, 9, 1], [0, 9, 1], [8.9, 9, 8.8]])
def test_k_svd_does_not_stop_at_a_lesser_singular_vector(sizes):
    assert_allclose(np.abs(ksvd._rank_one(np.diag(sizes) * 1.0, np.eye(3)[0])), [0, 1, 0])


def test_a_row_keeps_its_old_atoms_only_where_they_are_better():
    X, D = blobs(60)[0], unit_atoms(40, 16)
    better, fresh = Coder(D, 4, X.dtype, "ols")(X), Coder(D, 4, X.dtype)(X)
    kept = Coder(D, 4, X.dtype)(X, better.atoms)
    assert (better.errors < fresh.errors - 1e-6).any() and (fresh.errors < better.errors).any()
    assert_allclose(kept.errors, np.minimum(better.errors, fresh.errors))
    assert_allclose(kept.errors, np.square(X - to_csr(kept, 40) @ D).sum(axis=1))


@pytest.mark.parametrize("update", ["bcd", "ksvd"])
def test_a_planted_dictionary_is_recovered(update):
    X, D = planted(0)
    model = DictionaryLearning(50, 3, dict_update=update, random_state=0).fit(X)
    assert (np.abs(D @ model.dictionary_.T).max(axis=1) > 0.99).mean() >= 0.9
    assert_allclose(np.linalg.norm(model.dictionary_, axis=1), 1)


@pytest.mark.parametrize(("update", "method"), [("bcd", "ols"), ("ksvd", "omp")])
def test_the_error_falls_and_is_that_of_the_codes(update, method):
    X = blobs(150)[0]
    options = {"dict_update": update, "tol": 0, "random_state": 0}
    start = DictionaryLearning(20, 3, max_iter=0, **options).fit(X)
    Y = dense.pursue(X, start.dictionary_, 3, method)
    assert_allclose(start.transform(X).toarray(), Y, atol=1e-9)
    error = np.square(X - Y @ start.dictionary_).sum()
    assert_allclose(start.objective_, [error / 150])
    assert_allclose(start.score(X), 1 - error / np.square(X).sum())
    model = DictionaryLearning(20, 3, max_iter=6, **options).fit(in_blocks(X, 3))
    assert (np.diff(model.objective_) < 0).all()
    assert (model.n_iter_, model.stop_reason_) == (6, "max_iter")


def test_unused_atoms_are_reseeded_from_badly_coded_rows():
    atoms, rows = np.eye(4)[[0, 0, 1]], np.array([[1.0, 0, 0, 0], [1, 0, 0, 5], [0, 2, 0, 0]])
    new = solver.reseed(
        atoms, np.array([True, False, True]), lambda: rows, Rule("omp", 1), rows.dtype
    )
    assert_array_equal(new, np.eye(4)[[0, 3, 1]])
