"""Orthonormal bases and small eigenproblems, on the driver and in float64."""

import numpy as np

#: A direction this much shorter than the longest is rounding error of the float32 products.
_NEGLIGIBLE = 1e-6


def orthonormal(columns: np.ndarray, against: np.ndarray | None = None) -> np.ndarray:
    """An orthonormal basis for the part of ``columns`` outside the orthonormal ``against``."""
    basis = np.asarray(columns, dtype=np.float64)
    for _ in range(2):  # the second round repairs what the first lost by squaring
        longest = np.einsum("ij,ij->j", basis, basis).max(initial=0)
        if against is not None:
            basis = basis - against @ (against.T @ basis)
        values, vectors = np.linalg.eigh(basis.T @ basis)
        keep = values > _NEGLIGIBLE**2 * values.max(initial=longest)
        basis = basis @ (vectors[:, keep] / np.sqrt(values[keep]))
        if against is None and keep.all() and values.min(initial=1) > 1e-3 * values.max(initial=0):
            break
    return basis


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
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors[:, ::-1]


def leading(matrix: np.ndarray) -> np.ndarray:
    """The eigenvector of a symmetric matrix's largest eigenvalue, without finding the others."""
    from scipy.linalg.lapack import dsyevr

    return dsyevr(matrix, range="I", il=len(matrix), iu=len(matrix))[1][:, 0]


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """W with W' matrix W = I, on the directions where the semi-definite ``matrix`` is not zero."""
    values, vectors = descending(matrix)
    keep = values > _NEGLIGIBLE**2 * values.max(initial=0)
    return vectors[:, keep] / np.sqrt(values[keep])


def effective_dimensions(scatter: np.ndarray) -> float:
    """How many axes of equal variance would be as spread out as ``scatter``."""
    return float(np.trace(scatter) ** 2 / max(float(np.vdot(scatter, scatter)), 1e-20))
