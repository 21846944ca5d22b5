"""The lasso, error bounds, masks and decoding: against scikit-learn and by optimality."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from scipy.sparse import csr_array
from sklearn import decomposition
from sklearn.datasets import load_digits
from sklearn.linear_model import ElasticNet, orthogonal_mp

from dlms_dist import DLMS, SparseCoder, decode, sparse_encode
from dlms_dist.kernels import coders, pursuit
from tests import dense
from tests.cases import blobs, chunkings, on_threads, short_blocks, stored, unit_atoms

X, D = blobs(70)[0], unit_atoms(24, 16)
KNOWN = np.random.default_rng(0).random(X.shape) < 0.7


@st.composite
def problems(draw):
    """Rows, and atoms of unequal lengths."""
    n, d, p = draw(st.integers(1, 60)), draw(st.integers(3, 24)), draw(st.integers(2, 70))
    rng = np.random.default_rng([n, d, p])
    return rng.standard_normal((n, d)), unit_atoms(p, d) * rng.uniform(0.3, 3, (p, 1))


def violation(X, D, Y, alpha, l2=0, positive=False):
    """How far Y is from the lasso's optimality conditions."""
    pulls = (X - Y @ D) @ D.T - l2 * Y
    idle = (pulls if positive else np.abs(pulls)) - alpha
    return np.where(Y == 0, idle, np.abs(pulls - alpha * np.sign(Y))).max()


@given(problems(), st.floats(0.01, 3), st.sampled_from([0, 0.02, 2]), st.booleans())
def test_the_lasso_is_optimal(problem, alpha, l2, positive):
    codes = sparse_encode(*problem, alpha=alpha, l2=l2, positive=positive)
    assert codes.has_canonical_format and codes.data.all()
    assert not positive or (codes.data > 0).all()
    assert violation(*problem, codes.toarray(), alpha, l2, positive) < 1e-10


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("l2", [0, 0.5])
def test_the_elastic_net_agrees_with_scikit_learn(positive, l2):
    atoms = D * np.geomspace(0.2, 5, len(D))[:, None]
    options = {"positive": positive, "fit_intercept": False, "tol": 1e-14, "max_iter": 10**5}
    peer = ElasticNet((0.7 + l2) / 16, l1_ratio=0.7 / (0.7 + l2), **options).fit(atoms.T, X.T)
    codes = sparse_encode(X, atoms, method="lasso", alpha=0.7, l2=l2, positive=positive)
    assert_allclose(codes.toarray(), peer.coef_, atol=1e-7)


def test_positive_codes_without_a_penalty_are_non_negative_least_squares():
    expected = [nnls(D[:12].T, x)[0] for x in X]
    assert_allclose(sparse_encode(X, D[:12], alpha=0, positive=True).toarray(), expected, atol=1e-9)


def hard_atoms():
    rng, digits = np.random.default_rng(0), load_digits().data
    bumps = np.exp(-0.5 * ((np.arange(64) - np.linspace(0, 63, 200)[:, None]) / 4) ** 2)
    return {
        "alike": digits[:300],
        "repeated, opposed and zero": np.vstack([digits[:30], digits[:30], -digits[:9], [0] * 64]),
        "nearly repeated": np.repeat(digits[:40], 4, 0) + 1e-4 * rng.standard_normal((160, 64)),
        "bumps": 30 * bumps,
        "low rank": rng.standard_normal((150, 5)) @ digits[:5],
        "any length": digits[:200] * np.geomspace(1e-3, 1e3, 200)[:, None],
    }


@pytest.mark.parametrize("case", hard_atoms())
@pytest.mark.parametrize("alpha", [100, 1])
def test_the_lasso_copes_with_hard_dictionaries(case, alpha):
    rows, atoms = load_digits().data[-20:], hard_atoms()[case]
    exact, single = (
        sparse_encode(rows.astype(kind), atoms, alpha=alpha).toarray().astype(float)
        for kind in ("f8", "f4")
    )
    assert violation(rows, atoms, exact, alpha) < 1e-5 * alpha
    best, found = (
        np.square(rows - Y @ atoms).sum() / 2 + alpha * np.abs(Y).sum() for Y in (exact, single)
    )
    assert best <= found + 1e-9 * best and found < best * (1 + 1e-4)


def test_lasso_codes_may_be_long():
    rows, atoms = blobs(5, 150)[0], unit_atoms(400, 150)
    for l2, least in ((0, 140), (1, 300)):
        codes = sparse_encode(rows, atoms, alpha=0.01, l2=l2)
        assert np.diff(codes.indptr).min() > least
        assert violation(rows, atoms, codes.toarray(), 0.01, l2) < 1e-9


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_lasso_does_not_depend_on_units(scale):
    codes = sparse_encode((scale * X).astype("f4"), D, alpha=scale)
    assert codes.dtype == "f4"
    assert_allclose(codes.toarray() / scale, sparse_encode(X, D, alpha=1).toarray(), atol=2e-3)


@pytest.mark.parametrize("options", [{"alpha": 1}, {"max_error": 1}, {"method": "lars"}])
def test_rows_of_zeros_and_rows_too_large(options):
    assert sparse_encode(0 * X, D, **options).nnz == 0
    with np.errstate(all="ignore"), pytest.raises(ValueError, match="too large to square"):
        sparse_encode((1e25 * X).astype("f4"), D[:8], **options)


@pytest.mark.parametrize("positive", [False, True])
def test_thresholding_agrees_with_scikit_learn(positive):
    options = {"alpha": 2, "positive": positive}
    expected = decomposition.sparse_encode(X, 2 * D, algorithm="threshold", **options)
    assert_allclose(sparse_encode(X, 2 * D, method="threshold", **options).toarray(), expected)


def test_least_angle_regression_agrees_with_scikit_learn():
    atoms = D * np.linspace(0.8, 1.2, len(D))[:, None]
    expected = decomposition.sparse_encode(X, atoms, algorithm="lars", n_nonzero_coefs=4)
    model = SparseCoder(atoms, transform_algorithm="lars", transform_n_nonzero_coefs=4)
    assert_allclose(model.transform(X).toarray(), expected, atol=1e-9)
    assert_allclose(model.score(X), 1 - np.square(X - expected @ atoms).sum() / np.square(X).sum())


@given(problems(), st.floats(0.01, 0.9))
def test_an_error_bound_agrees_with_scikit_learn(problem, share):
    rows, atoms = problem[0], unit_atoms(problem[0].shape[1] + 9, problem[0].shape[1])
    bound = share * rows.shape[1]
    expected = orthogonal_mp(atoms.T, rows.T, tol=bound).T.reshape(len(rows), -1)
    expected[np.square(rows).sum(axis=1) <= bound] = 0  # scikit-learn always takes one atom
    assert_allclose(sparse_encode(rows, atoms, max_error=bound).toarray(), expected, atol=1e-8)


@pytest.mark.parametrize("method", ["omp", "ols"])
def test_a_row_stops_at_the_bound_or_the_most_atoms(method, monkeypatch):
    monkeypatch.setattr(coders, "_SLOTS", 100)
    steps = np.stack([dense.pursue(X[:25], D, T, method) for T in range(7)])
    is_met = np.square(X[:25] - steps @ D).sum(axis=2) <= 30
    stops = np.where(is_met.any(axis=0), is_met.argmax(axis=0), 6)
    assert len(set(stops)) > 2 and not is_met.any(axis=0).all()
    codes = sparse_encode(X[:25], D, method=method, max_error=30, n_nonzero_coefs=6)
    assert_allclose(codes.toarray(), steps[stops, np.arange(25)], atol=1e-9)


def test_a_large_gram_matrix_gives_the_same_codes():
    rows, atoms = X[:3], unit_atoms(400, 16)
    assert pursuit.Coder(atoms, 5, rows.dtype).gram.nbytes > pursuit._NEAR_BYTES
    codes = sparse_encode(rows, atoms, method="ols")
    assert_allclose(codes.toarray(), dense.pursue(rows, atoms, 5, "ols"), atol=1e-9)


@pytest.mark.parametrize("method", ["omp", "ols"])
def test_a_mask_codes_the_known_values_with_the_shortened_atoms(method):
    atoms = 3 * D
    codes = sparse_encode(X, atoms, method=method, n_nonzero_coefs=3, mask=KNOWN).toarray()
    for x, known, y in zip(X, KNOWN, codes, strict=True):
        lengths = np.linalg.norm(atoms[:, known], axis=1)
        expected = dense.pursue(x[None, known], atoms[:, known] / lengths[:, None], 3, method)[0]
        assert_allclose(y, expected / lengths, atol=1e-9)


def test_a_masked_row_meets_its_share_of_the_bound():
    codes = sparse_encode(X, D, max_error=20, mask=KNOWN).toarray()
    for x, known, y in zip(X, KNOWN, codes, strict=True):
        lengths = np.linalg.norm(D[:, known], axis=1)
        expected = orthogonal_mp(D[:, known].T / lengths, x[known], tol=20 * known.mean())
        assert_allclose(y, expected / lengths, atol=1e-8)


def test_rows_and_atoms_with_nothing_known_are_left_out():
    known = np.array([[0, 0, 0], [1, 1, 0]])
    codes = sparse_encode([[1, 2, 3], [4, 5, 6]], np.eye(3), n_nonzero_coefs=3, mask=known)
    assert_array_equal(codes.toarray(), [[0, 0, 0], [4, 5, 0]])


@given(chunkings((70, 4, 4), 3), chunkings((70, 16), 3), st.sampled_from([stored, da.from_array]))
def test_gaps_may_be_marked_in_any_way(chunks, mask_chunks, form):
    expected = sparse_encode(X, D, mask=KNOWN).toarray()
    holed = form(np.where(KNOWN, X, np.nan).reshape(-1, 4, 4), chunks)
    with short_blocks():
        for mask in ("nan", stored(KNOWN, mask_chunks), KNOWN.reshape(-1, 4, 4).astype(np.uint8)):
            assert_array_equal(sparse_encode(holed, D, mask=mask).compute().toarray(), expected)
    assert_array_equal(
        sparse_encode(np.ma.array(X, mask=~KNOWN), D, mask="nan").toarray(), expected
    )


def test_a_mask_does_not_excuse_bad_values_that_it_calls_known():
    rows = np.where(KNOWN, X, np.inf)
    rows[50, column := np.argmax(KNOWN[50])] = np.nan
    with short_blocks(), pytest.raises(ValueError, match=f"NaN in row 50, column {column}"):
        sparse_encode(rows, D, mask=KNOWN)
    with pytest.raises(ValueError, match="infinity in row 0"):
        sparse_encode(rows, D, mask="nan")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "omp", "alpha": 1}, "'omp' takes n_nonzero_coefs, max_error, and not alpha"),
        ({"method": "ols", "positive": True}, "and not positive"),
        ({"method": "lasso", "n_nonzero_coefs": 3}, "and not n_nonzero_coefs"),
        ({"alpha": 1, "max_error": 1}, "no method takes max_error and alpha together"),
        ({"alpha": -1}, "alpha must be a number at least 0"),
        ({"l2": np.inf}, "l2 must be a number"),
        ({"max_error": "1"}, "max_error must be a number"),
        ({"positive": "no"}, "positive must be True or False"),
        ({"alpha": 1, "mask": KNOWN}, "a mask needs method='omp' or 'ols'"),
        ({"mask": KNOWN[1:]}, r"mask has shape \(69, 16\), but X has \(70, 16\)"),
        ({"mask": KNOWN[0]}, "mask must be 'nan', or an array like X"),
        ({"mask": KNOWN / 2}, "mask must hold True and False, or 1 and 0, but has 0.5 in row 0"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sparse_encode(X, D, **options)


def test_decode_takes_codes_in_every_form(tmp_path, monkeypatch):
    monkeypatch.setattr("dlms_dist.blocks.expansion.PIECE_BYTES", 640)
    codes = sparse_encode(X, D, alpha=1)
    expected = np.einsum("ip,pd->id", full := codes.toarray(), D)
    for form in (codes, codes.tocoo(), full, full.tolist()):
        assert_allclose(decode(form, D), expected)
    stored(full, (30, 7), tmp_path)
    with short_blocks():
        for form in (tmp_path, da.from_array(full, 9), sparse_encode(da.from_array(X), D, alpha=1)):
            lazy = decode(form, D.reshape(-1, 4, 4))
            assert max(lazy.chunks[0]) <= 10
            assert_allclose(lazy.compute(), expected)
    assert decode(codes.astype("f4"), D).dtype == "f4"
    with pytest.raises(ValueError, match=r"codes must have shape \(n, 24\), got \(70, 16\)"):
        decode(csr_array(X), D)


def test_dlms_decodes_through_its_projection():
    model = DLMS(5, random_state=0).fit(X)
    codes = model.encode(X).toarray()
    expected = codes @ model.dictionary_ @ model.components_ + model.mean_
    source = stored(X, (20, 16))
    assert_allclose(model.decode(model.encode(source)).compute(), expected)
    projected = stored(model.transform(X), (20, 5))
    assert_allclose(
        model.inverse_transform(projected).compute(), model.inverse_transform(projected[:])
    )


@pytest.mark.parametrize(
    "options", [{"alpha": 0.5, "l2": 0.1}, {"max_error": 9, "method": "ols"}, {"mask": KNOWN}]
)
def test_workers_give_the_same_bits(options, tmp_path, client):
    stored(X, (10, 9), tmp_path)
    with short_blocks():
        codes = sparse_encode(tmp_path, D, **options)
        found, rows = codes.compute(), decode(codes, D).compute()
    with on_threads():
        expected = sparse_encode(X, D, **options)
    assert_array_equal(found.toarray(), expected.toarray())
    assert_allclose(rows, expected @ D)
    assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
