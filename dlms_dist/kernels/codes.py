"""Products with sparse codes Y, and the dictionary updates built on them."""

from typing import Any

import numpy as np

from dlms_dist.kernels.jit import frozen, kernel
from dlms_dist.kernels.pursuit import Coder, Codes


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


@kernel
def sweep_atoms(dictionary: np.ndarray, gram: np.ndarray, cross: np.ndarray, unit: bool) -> None:
    """Replace each used atom in turn by the best one, given Y'Y, Y'Z and the other atoms."""
    atom = np.empty(dictionary.shape[1])
    for j in range(len(dictionary)):
        if gram[j, j] <= 0:
            continue
        for column in range(len(atom)):
            atom[column] = cross[j, column]
        for other in range(len(dictionary)):
            weight = gram[j, other]
            if other != j and weight != 0:
                for column in range(len(atom)):
                    atom[column] -= weight * dictionary[other, column]
        square = 0.0
        for column in range(len(atom)):
            square += atom[column] * atom[column]
        if square > 0:
            scale = 1 / (np.sqrt(square) if unit else gram[j, j])
            for column in range(len(atom)):
                dictionary[j, column] = atom[column] * scale


def atom_errors(
    rows: np.ndarray, codes: Codes, dictionary: np.ndarray, atom: int
) -> tuple[np.ndarray, np.ndarray]:
    """K-SVD's restricted residual: for the rows that use ``atom``, what the other atoms leave.

    Also returns the flat positions of that atom's values.
    """
    places = np.flatnonzero(codes.atoms.ravel() == atom)
    users, slots = np.divmod(places, codes.atoms.shape[1])
    others = Codes(codes.atoms[users], codes.values[users], codes.errors[users])
    others.values[np.arange(len(users)), slots] = 0
    return residual(rows[users], others, dictionary), places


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
