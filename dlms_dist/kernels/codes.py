"""Products with sparse codes Y, and the dictionary updates built on them."""

from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from dlms_dist.kernels.jit import frozen, kernel
from dlms_dist.kernels.pursuit import MAX_ATOMS, Codes, Ragged
from dlms_dist.kernels.simd import LANES, count_below

#: BLAS accounts for the atoms outside a group of this many, which is nearly all of the work.
_SWEEP_ATOMS = 32


def _spans(codes: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """``Codes``, ``Ragged`` or CSR as where each row starts, and flat atoms and values."""
    if isinstance(codes, Codes):
        atoms, values = codes.atoms.ravel(), codes.values.ravel()
        starts = np.arange(0, len(atoms) + 1, codes.atoms.shape[1])
    elif isinstance(codes, Ragged):
        starts, atoms, values = codes[:3]
    else:
        starts, atoms, values = codes.indptr, codes.indices, codes.data
    return frozen(starts, np.int64).view(np.uint64), frozen(atoms, np.int16), frozen(values)


@kernel
def _accumulate(
    starts: np.ndarray,
    atoms: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    gram: np.ndarray,
    cross: np.ndarray,
) -> None:
    for i in range(len(rows)):
        for t in range(starts[i], starts[i + 1]):
            j, value = atoms[t], np.float64(values[t])
            if j < 0:
                break
            for s in range(starts[i], starts[i + 1]):
                if atoms[s] >= 0:
                    gram[j, atoms[s]] += value * values[s]
            for column in range(rows.shape[1]):
                cross[j, column] += value * rows[i, column]


def code_products(rows: np.ndarray, codes: Any, *, n_atoms: int) -> tuple[np.ndarray, np.ndarray]:
    """Y'Y and Y'Z, for the rows Z."""
    gram, cross = np.zeros((n_atoms, n_atoms)), np.zeros((n_atoms, rows.shape[1]))
    starts, atoms, values = _spans(codes)
    _accumulate(starts, atoms, values, frozen(rows, values.dtype), gram, cross)
    return gram, cross


@kernel
def _subtract(
    starts: np.ndarray,
    atoms: np.ndarray,
    values: np.ndarray,
    dictionary: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(out)):
        for t in range(starts[i], starts[i + 1]):
            j, value = atoms[t], values[t]
            if j >= 0:
                for column in range(out.shape[1]):
                    out[i, column] -= value * dictionary[j, column]


def residual(rows: np.ndarray, codes: Any, dictionary: np.ndarray) -> np.ndarray:
    """Z - YD."""
    starts, atoms, values = _spans(codes)
    out = np.array(rows, dtype=values.dtype, order="C")
    _subtract(starts, atoms, values, frozen(dictionary, out.dtype), out)
    return out


def sweep_atoms(
    dictionary: np.ndarray, gram: np.ndarray, cross: np.ndarray, unit: bool, positive: bool = False
) -> None:
    """Replace each used atom in turn by the best one, given Y'Y, Y'Z and the other atoms.

    It is the best among the ``unit`` or the ``positive`` ones, if asked.
    """
    least = 0.0 if positive else -np.inf
    for first in range(0, len(dictionary), _SWEEP_ATOMS):
        group = slice(first, first + _SWEEP_ATOMS)
        pulls = cross[group] - gram[group] @ dictionary
        _sweep_group(dictionary[group], frozen(gram[group, group]), pulls, unit, least)


@kernel
def _sweep_group(
    atoms: np.ndarray, gram: np.ndarray, pulls: np.ndarray, unit: bool, least: float
) -> None:
    """``pulls`` is Y'(Z - YD) for these atoms, and is kept so as each one moves."""
    move = np.empty(atoms.shape[1])
    for j in range(len(atoms)):
        if gram[j, j] <= 0:
            continue
        square = 0.0
        for column in range(len(move)):
            move[column] = max(least, pulls[j, column] + gram[j, j] * atoms[j, column])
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


def to_csr(codes: Codes | Ragged, n_atoms: int) -> Any:
    """The codes as a SciPy CSR array with sorted columns."""
    starts, atoms, values = _spans(codes)
    used = int(starts[-1])  # or fewer, if slots are unused
    index = np.int32 if used < 2**31 else np.int64
    pointers, columns = np.zeros(len(starts), index), np.empty(used, index)
    data = np.empty(used, values.dtype)
    _compress(starts.view(np.int64), atoms, values, pointers, columns, data)
    return csr_array(
        (data[: pointers[-1]], columns[: pointers[-1]], pointers), shape=(len(starts) - 1, n_atoms)
    )


@kernel
def _compress(
    starts: np.ndarray,
    atoms: np.ndarray,
    values: np.ndarray,
    pointers: np.ndarray,
    columns: np.ndarray,
    data: np.ndarray,
) -> None:
    u, done = np.uint64, 0
    for i in range(len(starts) - 1):
        start, used = starts[i], 0
        for a in range(start, starts[i + 1], LANES):
            used += count_below(atoms, a, starts[i + 1] - a, MAX_ATOMS)
        for t in range(start, start + used):
            place = done  # counting the smaller atoms sorts without a branch
            for a in range(start, start + used, LANES):
                place += count_below(atoms, a, start + used - a, atoms[u(t)])
            columns[u(place)], data[u(place)] = atoms[u(t)], values[u(t)]
        done += used
        pointers[i + 1] = done
