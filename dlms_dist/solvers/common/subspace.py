"""Orthonormal bases and small eigenproblems, on the client and in float64."""

import numpy as np
lazy from scipy.linalg.lapack import dpotrf, dsyevr, dtrtri, ssyevd

#: A direction this much shorter than the longest is rounding error of the float32 products.
_NEGLIGIBLE = 1e-6


def orthonormal(
    columns: np.ndarray, against: np.ndarray | None = None, rounds: int = 2
) -> np.ndarray:
    """An orthonormal basis for the part of ``columns`` outside the orthonormal ``against``.

    The second of the ``rounds`` repairs what the first lost by squaring.
    """
    basis = np.asarray(columns, dtype=np.float64)
    for _ in range(rounds):
        longest = 0.0
        if against is not None:
            longest = np.einsum("ij,ij->j", basis, basis).max(initial=0)
            basis = basis - against @ (against.T @ basis)
        mix, condition = normaliser(basis.T @ basis, longest)
        basis = basis @ mix
        if against is None and condition < 1e4:
            break
    return basis


def normaliser(gram: np.ndarray, longest: float = 0) -> tuple[np.ndarray, float]:
    """Some W with W' gram W = I, and a bound on the condition of the semi-definite ``gram``.

    It leaves out directions whose square is negligible beside the largest, or beside ``longest``.
    """
    factor, failed = dpotrf(gram) if len(gram) else (gram, True)
    if not failed:  # Cholesky's factor takes a tenth of the time of the eigenvectors
        inverse = dtrtri(factor)[0]
        sizes, most = np.abs(inverse), max(longest, np.abs(gram).sum(axis=0).max())
        condition = most * min(np.vdot(sizes, sizes), sizes.sum(0).max() * sizes.sum(1).max())
        if condition < _NEGLIGIBLE**-2:
            return inverse, float(condition)
    return inverse_root(gram, longest), np.inf


def extend(basis: np.ndarray, *candidates: np.ndarray) -> np.ndarray:
    """``basis``, followed by the new directions in each of ``candidates``."""
    for columns in candidates:
        basis = np.hstack([basis, orthonormal(columns, basis)])
    return basis


def complete(basis: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """``basis``, with random directions added until it has ``size`` columns."""
    while basis.shape[1] < size:
        basis = extend(basis, rng.standard_normal((len(basis), size - basis.shape[1])))
    return basis


def polar(matrix: np.ndarray) -> np.ndarray:
    """The nearest matrix with orthonormal columns: the paper's (13) and (14)."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def signs(columns: np.ndarray) -> np.ndarray:
    """For each column, the sign that makes its first large entry positive."""
    size = np.abs(columns)
    # Not the largest: symmetric data has ties there, which rounding would settle either way.
    first = np.argmax(size >= 0.9 * size.max(axis=0), axis=0)
    return np.where(columns[first, np.arange(columns.shape[1])] < 0, -1.0, 1.0)


def descending(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues of a symmetric matrix from the largest down, and their eigenvectors."""
    if matrix.dtype == np.float32:  # NumPy would work in float64, for twice as long
        values, vectors, _ = ssyevd(matrix, lower=True)
    else:
        values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors[:, ::-1]


def leading(matrix: np.ndarray) -> np.ndarray:
    """The eigenvector of a symmetric matrix's largest eigenvalue, without finding the others."""
    return dsyevr(matrix, range="I", il=len(matrix), iu=len(matrix))[1][:, 0]


def inverse_root(matrix: np.ndarray, longest: float = 0) -> np.ndarray:
    """W with W' matrix W = I, on the directions where the semi-definite ``matrix`` is not zero."""
    values, vectors = descending(matrix)
    keep = values > _NEGLIGIBLE**2 * values.max(initial=longest)
    return vectors[:, keep] / np.sqrt(values[keep])


def effective_dimensions(scatter: np.ndarray) -> float:
    """How many axes of equal variance would be as spread out as ``scatter``."""
    return float(np.trace(scatter) ** 2 / max(float(np.vdot(scatter, scatter)), 1e-20))
