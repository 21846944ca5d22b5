"""Sparse coding of blocks, the two dictionary updates, and the learner built from them."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.sources import Data
from dlms_dist.kernels import dense
from dlms_dist.kernels.codes import (
    atom_errors,
    code_products,
    power_iterate,
    refit_atom,
    residual,
    sweep_atoms,
)
from dlms_dist.kernels.jit import frozen
from dlms_dist.kernels.pursuit import Coder, Codes
from dlms_dist.solvers.common.subspace import leading, normaliser

#: The atoms that each row uses depend on the iteration before. Every so often they pass through
#: the client, which bounds the work that a lost worker makes the cluster repeat.
_CHAIN = 4
#: Up to this many values, a round of tasks for each atom costs more than K-SVD's arithmetic.
KSVD_ON_DRIVER = 1 << 23


@dataclass(frozen=True)
class Coding:
    """Codes Y of rows Z: their blocks, Y'Y, Y'Z and the total squared residual."""

    codes: Blocks
    gram: np.ndarray
    cross: np.ndarray
    error: float

    def supports(self, iteration: int = 1) -> Blocks:
        """The atoms that each row uses, for the next coding to compare with."""
        atoms = self.codes.map(_atoms)
        return atoms if iteration % _CHAIN else atoms.split(atoms.gather("gather-supports"))


def code(rows: Blocks, coder: Coder, previous: Blocks | None = None) -> Coding:
    """Code every block. A row keeps its ``previous`` atoms where they do better."""
    codes, totals = rows.scan("sparse-code", _code, *([previous] if previous else []), coder=coder)
    return Coding(codes, *totals)


def update(
    method: str, rows: Blocks, coding: Coding, dictionary: np.ndarray
) -> tuple[Coding, np.ndarray]:
    """Codes and atoms whose product YD is no further from the rows. Atoms may lose unit length.

    K-SVD changes the codes' values, so the sums in the ``Coding`` it returns are those from before.
    """
    dictionary = np.array(dictionary, dtype=np.float64, order="C")
    if method == "bcd":
        sweep_atoms(dictionary, coding.gram, coding.cross, False)
        return coding, dictionary
    return replace(coding, codes=_ksvd(rows, coding, dictionary)), dictionary


def _ksvd(rows: Blocks, coding: Coding, dictionary: np.ndarray) -> Blocks:
    """The paper's Algorithm 1: each atom in turn becomes the rank-1 fit of its users' residual.

    A round refits the values of the atom before, and reduces the k x k scatter of the next.
    """
    used = np.flatnonzero(np.diag(coding.gram) > 0).tolist()
    if rows.n_rows * dictionary.shape[1] <= KSVD_ON_DRIVER:
        return _ksvd_on_driver(rows, coding.codes, dictionary, used)
    codes, done = coding.codes, None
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


def least_squares_atoms(gram: np.ndarray, cross: np.ndarray) -> np.ndarray:
    """(Y'Y)^+ Y'Z, from Y'Y and Y'Z. Unused atoms come out as zeros."""
    size = np.sqrt(np.diag(gram))
    scale = np.divide(1, size, out=np.zeros_like(size), where=size > 0)[:, None]
    # Scaled to a unit diagonal, so that a rarely used atom is not taken for rounding error. That
    # is anything below 1e-10, which is a hundred times the usual floor.
    root = scale * normaliser(gram * scale * scale.T + np.diag(size == 0), longest=100)[0]
    return root @ (root.T @ cross)


def reseed(
    dictionary: np.ndarray, used: np.ndarray, sample: Any, n_nonzero: int, dtype: np.dtype
) -> np.ndarray:
    """Unit atoms, with the unused ones replaced by the residuals of the worst-coded sample rows.

    ``sample`` is a function that gives the rows, called only if they are needed.
    """
    used = used & dictionary.any(axis=1)
    atoms = dense.unit_rows(np.where(used[:, None], dictionary, 0))
    spare = np.flatnonzero(~used)
    if len(spare):
        rows = np.asarray(sample(), dtype)
        codes = Coder(atoms, n_nonzero, dtype)(rows)
        floor = 1e-5 * np.einsum("ij,ij->i", rows, rows).max()
        worst = np.argsort(-codes.errors, kind="stable")[: len(spare)]
        worst = worst[codes.errors[worst] > floor]
        atoms[spare] = np.random.default_rng(0).standard_normal((len(spare), atoms.shape[1]))
        atoms[spare[: len(worst)]] = residual(rows, codes, atoms)[worst]
    return dense.unit_rows(atoms)


def learn_on_sample(
    sample: np.ndarray,
    n_atoms: int,
    n_nonzero: int,
    n_batches: int,
    rng: np.random.Generator,
    pursuit: str = "omp",
) -> np.ndarray:
    """A first dictionary, from mini-batches of float rows on the client."""
    atoms = rng.standard_normal((n_atoms, sample.shape[1]))
    seeds = rng.permutation(np.flatnonzero(sample.any(axis=1)))[:n_atoms]
    atoms[: len(seeds)] = sample[seeds]
    atoms = dense.unit_rows(atoms)
    size = min(len(sample), batch_rows(n_atoms, n_nonzero))
    gram, cross = np.zeros((n_atoms, n_atoms)), np.zeros_like(atoms)
    for number in range(1, n_batches + 1):
        batch = sample.take(rng.choice(len(sample), size, replace=False), axis=0)
        codes = Coder(atoms, n_nonzero, sample.dtype, pursuit)(batch)
        # Early batches were coded with poor atoms, so they are forgotten quickly.
        memory = (1 - 1 / number) ** 15
        for total, term in zip(
            (gram, cross), code_products(batch, codes, n_atoms=n_atoms), strict=True
        ):
            total *= memory
            total += term
        sweep_atoms(atoms, gram, cross, True)
    return atoms


def batch_rows(n_atoms: int, n_nonzero: int) -> int:
    """Rows in a mini-batch: enough to use each atom about sixteen times."""
    return max(512, 16 * n_atoms // n_nonzero)


def iterate(
    data: Data,
    sample: np.ndarray,
    atoms: np.ndarray,
    previous: Blocks | None,
    *,
    n_nonzero: int,
    method: str,
    pursuit: str,
    first: int,
) -> Any:
    """Yield ``(atoms, coding)`` for the given atoms and after each update, one read each."""
    rows = data.blocks
    if method == "ksvd":  # one round per atom, so the rows stay on the workers
        rows = rows.persist("read-store")
    while True:
        coding = code(rows, Coder(atoms, n_nonzero, data.float_type, pursuit), previous)
        yield atoms, coding
        first += 1
        previous = coding.supports(first)
        atoms = update(method, rows, coding, atoms)[1]
        atoms = reseed(atoms, np.diag(coding.gram) > 0, lambda: sample, n_nonzero, data.float_type)


def _code(rows: np.ndarray, previous: Any = None, *, coder: Coder) -> tuple[Codes, tuple]:
    codes = coder(rows, previous)
    products = code_products(rows, codes, n_atoms=coder.n_atoms)
    return codes, (*products, codes.errors.sum(dtype=np.float64))


def _atoms(codes: Codes) -> np.ndarray:
    return codes.atoms
