"""The paper's Algorithm 1: each atom in turn becomes the rank-1 fit of its users' residual."""

from itertools import pairwise
from typing import Any

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.kernels import dense
from dlms_dist.kernels.codes import atom_errors, power_iterate, refit_atom, residual
from dlms_dist.kernels.jit import frozen
from dlms_dist.kernels.pursuit import Codes
from dlms_dist.solvers.common.subspace import leading

#: Up to this many values, a round of tasks for each atom costs more than K-SVD's arithmetic.
KSVD_ON_DRIVER = 1 << 23


def ksvd(rows: Blocks, codes: Blocks, dictionary: np.ndarray, used: list[int]) -> Blocks:
    """Update the ``used`` atoms in place, and return the codes with their new values.

    A round refits the values of the atom before, and reduces the k x k scatter of the next.
    """
    if rows.n_rows * dictionary.shape[1] <= KSVD_ON_DRIVER:
        return _ksvd_on_driver(rows, codes, dictionary, used)
    done = None
    for atom in [*used, None]:
        codes, scatter = rows.scan(
            "ksvd-atom", _ksvd_round, codes, dictionary=dictionary.copy(), done=done, atom=atom
        )
        if atom is not None:
            dictionary[atom] = _rank_one(scatter, dictionary[atom])
        done = atom
    return codes


def _ksvd_on_driver(rows: Blocks, coded: Blocks, dictionary: np.ndarray, used: list[int]) -> Blocks:
    """With every row at hand, one residual Z - YD is kept up to date from atom to atom."""
    codes = coded.gather("ksvd-atom")
    codes = codes._replace(values=codes.values.copy())
    residuals, values = residual(rows.gather("ksvd-atom"), codes, dictionary), codes.values.ravel()
    order = np.argsort(codes.atoms, axis=None, kind="stable")
    starts = np.searchsorted(codes.atoms.ravel()[order], np.arange(len(dictionary) + 1))
    for j in used:
        places = order[starts[j] : starts[j + 1]]
        users = places // codes.atoms.shape[1]
        errors = atom_errors(residuals, users, values[places], dictionary[j].astype(values.dtype))
        dictionary[j] = _rank_one(dense.gram(errors), dictionary[j])
        values[places] = refit_atom(residuals, users, errors, dictionary[j].astype(values.dtype))
    cuts = (slice(*span) for span in pairwise(rows.edges))
    return rows.place([Codes(*(part[cut] for part in codes)) for cut in cuts])


def _rank_one(scatter: np.ndarray, atom: np.ndarray) -> np.ndarray:
    """The first singular vector of the errors with this scatter, on the side of the old atom."""
    best, tolerance = atom.copy(), max(1e-13, float(np.finfo(scatter.dtype).eps))
    if not power_iterate(frozen(scatter, np.float64), best, tolerance):
        best = leading(scatter) if scatter.any() else atom
    return best if best @ atom >= 0 else -best


def _ksvd_round(
    rows: np.ndarray, codes: Codes, *, dictionary: np.ndarray, done: int | None, atom: int | None
) -> tuple[Codes, Any]:
    if done is not None:
        errors, places = _restricted(rows, codes, dictionary, done)
        codes = codes._replace(values=codes.values.copy())
        codes.values.ravel()[places] = errors @ dictionary[done].astype(errors.dtype)
    if atom is None:
        return codes, 0.0
    return codes, dense.gram(_restricted(rows, codes, dictionary, atom)[0])


def _restricted(
    rows: np.ndarray, codes: Codes, dictionary: np.ndarray, atom: int
) -> tuple[np.ndarray, np.ndarray]:
    """``atom_errors`` from the codes alone, and the flat positions of that atom's values."""
    places = np.flatnonzero(codes.atoms == atom)
    users, values = places // codes.atoms.shape[1], codes.values.ravel()[places]
    left = residual(rows[users], Codes(*(part[users] for part in codes)), dictionary)
    errors = atom_errors(left, np.arange(len(users)), values, dictionary[atom].astype(left.dtype))
    return errors, places
