"""Products with sparse codes Y, and the dictionary updates built on them."""

from typing import Any

import numpy as np

from dlms_dist.kernels.jit import frozen, kernel
from dlms_dist.kernels.pursuit import Coder, Codes

#: BLAS accounts for the atoms outside a group of this many, which is nearly all of the work.
_SWEEP_ATOMS = 32


@kernel
def _accumulate(
    atoms: np.ndarray, values: np.ndarray, rows: np.ndarray, gram: np.ndarray, cross: np.ndarray
) -> None:
    for i in range(len(atoms)):
        for t in range(atoms.shape[1]):
            j, value = atoms[i, t], np.float64(values[i, t])
            if j < 0:
                break
            for s in range(atoms.shape[1]):
                if atoms[i, s] >= 0:
                    gram[j, atoms[i, s]] += value * values[i, s]
            for column in range(rows.shape[1]):
                cross[j, column] += value * rows[i, column]


def code_products(rows: np.ndarray, codes: Codes, *, n_atoms: int) -> tuple[np.ndarray, np.ndarray]:
    """Y'Y and Y'Z, for the rows Z."""
    gram, cross = np.zeros((n_atoms, n_atoms)), np.zeros((n_atoms, rows.shape[1]))
    _accumulate(
        frozen(codes.atoms), frozen(codes.values), frozen(rows, codes.values.dtype), gram, cross
    )
    return gram, cross


@kernel
def _subtract(
    atoms: np.ndarray, values: np.ndarray, dictionary: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(atoms)):
        for t in range(atoms.shape[1]):
            j, value = atoms[i, t], values[i, t]
            if j >= 0:
                for column in range(out.shape[1]):
                    out[i, column] -= value * dictionary[j, column]


def residual(rows: np.ndarray, codes: Codes, dictionary: np.ndarray) -> np.ndarray:
    """Z - YD."""
    out = np.array(rows, dtype=codes.values.dtype, order="C")
    _subtract(frozen(codes.atoms), frozen(codes.values), frozen(dictionary, out.dtype), out)
    return out


def sweep_atoms(dictionary: np.ndarray, gram: np.ndarray, cross: np.ndarray, unit: bool) -> None:
    """Replace each used atom in turn by the best one, given Y'Y, Y'Z and the other atoms."""
    for first in range(0, len(dictionary), _SWEEP_ATOMS):
        group = slice(first, first + _SWEEP_ATOMS)
        pulls = cross[group] - gram[group] @ dictionary
        _sweep_group(dictionary[group], frozen(gram[group, group]), pulls, unit)


@kernel
def _sweep_group(atoms: np.ndarray, gram: np.ndarray, pulls: np.ndarray, unit: bool) -> None:
    """``pulls`` is Y'(Z - YD) for these atoms, and is kept so as each one moves."""
    move = np.empty(atoms.shape[1])
    for j in range(len(atoms)):
        if gram[j, j] <= 0:
            continue
        square = 0.0
        for column in range(len(move)):
            move[column] = pulls[j, column] + gram[j, j] * atoms[j, column]
            square += move[column] * move[column]
        if square > 0:
            scale = 1 / (np.sqrt(square) if unit else gram[j, j])
            for column in range(len(move)):
                new = move[column] * scale
                move[column] = new - atoms[j, column]
                atoms[j, column] = new
            for later in range(j + 1, len(atoms)):
                weight = gram[j, later]
                for column in range(len(move)):
                    pulls[later, column] -= weight * move[column]


@kernel
def atom_errors(
    residuals: np.ndarray, users: np.ndarray, values: np.ndarray, atom: np.ndarray
) -> np.ndarray:
    """K-SVD's restricted residual: for the rows that use ``atom``, what the other atoms leave."""
    errors = np.empty((len(users), len(atom)), residuals.dtype)
    for user in range(len(users)):
        i, value = users[user], values[user]
        for column in range(len(atom)):
            errors[user, column] = residuals[i, column] + value * atom[column]
    return errors


@kernel
def refit_atom(
    residuals: np.ndarray, users: np.ndarray, errors: np.ndarray, atom: np.ndarray
) -> np.ndarray:
    """The users' values for a new unit ``atom``. Their ``residuals`` are brought up to date."""
    values = np.empty(len(users), errors.dtype)
    for user in range(len(users)):
        i, value = users[user], errors.dtype.type(0)
        for column in range(len(atom)):
            value += errors[user, column] * atom[column]
        for column in range(len(atom)):
            residuals[i, column] = errors[user, column] - value * atom[column]
        values[user] = value
    return values


@kernel
def power_iterate(matrix: np.ndarray, vector: np.ndarray, tolerance: float) -> bool:
    """Turn the unit ``vector`` toward a scatter's leading eigenvector; say if it surely arrived."""
    image, total = np.empty_like(vector), 0.0
    for i in range(len(vector)):
        for j in range(len(vector)):
            total += matrix[i, j] * matrix[i, j]
    for _ in range(80):
        square, change = 0.0, 0.0
        for i in range(len(vector)):
            product = 0.0
            for j in range(len(vector)):
                product += matrix[i, j] * vector[j]
            image[i] = product
            square += product * product
        for i in range(len(vector)):
            entry = image[i] / np.sqrt(square)
            change += (entry - vector[i]) ** 2
            vector[i] = entry
        if change <= tolerance**2:
            return 2 * square > total  # then no other eigenvalue can be as large
    return False


def to_csr(codes: Codes, n_atoms: int) -> Any:
    """The codes as a SciPy CSR array with sorted columns."""
    from scipy.sparse import csr_array

    index = np.int32 if codes.atoms.size < 2**31 else np.int64
    pointers = np.zeros(len(codes.atoms) + 1, index)
    columns, data = np.empty(codes.atoms.size, index), np.empty_like(codes.values).ravel()
    _compress(frozen(codes.atoms), frozen(codes.values), pointers, columns, data)
    used = pointers[-1]
    return csr_array((data[:used], columns[:used], pointers), shape=(len(codes.atoms), n_atoms))


@kernel
def _compress(
    atoms: np.ndarray, values: np.ndarray, pointers: np.ndarray, columns: np.ndarray, data: Any
) -> None:
    for i in range(len(atoms)):
        used = 0
        for t in range(atoms.shape[1]):
            used += atoms[i, t] >= 0
        for t in range(used):
            place = pointers[i]  # counting the smaller atoms sorts without a branch
            for s in range(used):
                place += atoms[i, s] < atoms[i, t]
            columns[place] = atoms[i, t]
            data[place] = values[i, t]
        pointers[i + 1] = pointers[i] + used


def encode(rows: np.ndarray, *, coder: Coder, norms: np.ndarray | None = None) -> Any:
    """CSR codes of ``rows``, for atoms that had these ``norms`` before they were made unit."""
    codes = to_csr(coder(rows), coder.n_atoms)
    if norms is not None:
        codes.data /= norms[codes.indices]
    return codes


def coding_squares(rows: np.ndarray, *, coder: Coder) -> tuple[float, float]:
    """The total square of the residual, and of the rows."""
    return coder(rows).errors.sum(dtype=np.float64), np.square(rows, dtype=np.float64).sum()
