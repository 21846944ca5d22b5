"""Orthonormal bases and least squares, against SciPy, at every rank and condition."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import orth, pinv

from dlms_dist.solvers.common.subspace import orthonormal
from dlms_dist.solvers.dlms.dictionary import least_squares_atoms

seeds = st.integers(0, 1000)


@given(st.integers(1, 12), st.integers(0, 12), st.floats(0, 5), st.integers(0, 4), seeds)
def test_orthonormal_spans_what_lies_outside_another_basis(width, rank, decades, taken, seed):
    rng, rank = np.random.default_rng(seed), min(rank, width)
    frame, mix = orth(rng.standard_normal((30, 20))), orth(rng.standard_normal((width, width)))
    against, wanted = frame[:, :taken], frame[:, taken : taken + rank]
    columns = wanted * np.logspace(0, -decades, rank) @ mix[:rank]
    columns += 0.1 * against @ rng.standard_normal((taken, width))
    basis = orthonormal(columns, against if taken else None)
    assert_allclose(basis.T @ basis, np.eye(rank), atol=1e-11)
    assert_allclose(basis @ basis.T, wanted @ wanted.T, atol=1e-6)


@given(st.integers(1, 30), st.integers(1, 12), seeds)
def test_least_squares_atoms_fit_as_the_pseudo_inverse_does(n, p, seed):
    rng = np.random.default_rng(seed)
    codes = rng.standard_normal((n, p)) * (rng.random((n, p)) < 0.3)
    rows = rng.standard_normal((n, 4))
    atoms = least_squares_atoms(codes.T @ codes, codes.T @ rows)
    assert_allclose(codes @ atoms, codes @ pinv(codes) @ rows, atol=1e-5)
    assert_allclose(atoms[~codes.any(axis=0)], 0, atol=1e-12)
