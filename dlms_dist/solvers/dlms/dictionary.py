"""Sparse coding of blocks, the dictionary updates, and the passes built from them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.sources import Data
from dlms_dist.kernels import dense
from dlms_dist.kernels.coders import Rule
from dlms_dist.kernels.codes import code_products, residual, sweep_atoms, to_csr
from dlms_dist.kernels.pursuit import Codes, Ragged
from dlms_dist.solvers.common.subspace import normaliser
from dlms_dist.solvers.dlms.ksvd import ksvd

#: The atoms that each row uses depend on the iteration before. Every so often they pass through
#: the client, which bounds the work that a lost worker makes the cluster repeat.
_CHAIN = 4


@dataclass(frozen=True)
class Coding:
    """Codes Y of rows Z: their blocks, Y'Y, Y'Z and the total squared residual.

    ``masses`` are the l1 norms of the columns of Y, where the ``rule`` has a penalty.

    The updates let an atom d leave unit length, and then rescale it and its column y, whose doubled
    penalty becomes ``2 alpha |y|_1 |d| + l2 |y|^2 |d|^2``. That is at most
    ``alpha |y|_1 + (alpha |y|_1 + l2 |y|^2) |d|^2``, with equality for a unit atom. So least
    squares with that ``ridge`` on the atoms lowers the ``cost``.
    """

    rule: Rule
    codes: Blocks
    gram: np.ndarray
    cross: np.ndarray
    error: float
    masses: np.ndarray

    @property
    def used(self) -> np.ndarray:
        """Which atoms some row uses."""
        return np.diag(self.gram) > 0

    @property
    def ridge(self) -> np.ndarray:
        """The weight of each atom's squared length in the bound on the doubled penalty."""
        return self.rule.alpha * self.masses + self.rule.l2 * np.diag(self.gram)

    @property
    def constant(self) -> float:
        """The rest of that bound."""
        return float(self.rule.alpha * self.masses.sum())

    @property
    def cost(self) -> float:
        """The total squared residual, plus twice the penalty."""
        return self.error + self.constant + float(self.ridge.sum())

    def supports(self, iteration: int = 1) -> Blocks | None:
        """The atoms that each row uses, for a pursuit to compare with. The lasso is exact."""
        if self.rule.method == "lasso":
            return None
        atoms = self.codes.map(_atoms)
        return atoms if iteration % _CHAIN else atoms.split(atoms.gather("gather-supports"))

    def saved_supports(self) -> np.ndarray | None:
        """``supports``, on the client."""
        supports = self.supports()
        return None if supports is None else supports.gather("gather-supports")


def code(
    rows: Blocks, rule: Rule, atoms: np.ndarray, dtype: np.dtype, previous: Blocks | None = None
) -> Coding:
    """Code every block. A row keeps its ``previous`` atoms where they do better."""
    aligned, coder = [previous] if previous else [], rule.coder(atoms, dtype)
    codes, totals = rows.scan("sparse-code", _code, *aligned, coder=coder)
    return Coding(rule, codes, *totals)


def update(
    method: str, rows: Blocks, coding: Coding, dictionary: np.ndarray, positive: bool = False
) -> tuple[Coding, np.ndarray]:
    """Codes and atoms of no higher cost. Atoms may lose unit length.

    K-SVD changes the codes' values, so the sums in the ``Coding`` it returns are those from before.
    """
    dictionary = np.array(dictionary, dtype=np.float64, order="C")
    if method == "bcd":
        sweep_atoms(dictionary, coding.gram + np.diag(coding.ridge), coding.cross, False, positive)
        return coding, dictionary
    codes = ksvd(rows, coding.codes, dictionary, np.flatnonzero(coding.used).tolist())
    return replace(coding, codes=codes), dictionary


def least_squares_atoms(gram: np.ndarray, cross: np.ndarray) -> np.ndarray:
    """(Y'Y)^+ Y'Z, from Y'Y and Y'Z. Unused atoms come out as zeros."""
    size = np.sqrt(np.diag(gram))
    scale = np.divide(1, size, out=np.zeros_like(size), where=size > 0)[:, None]
    # Scaled to a unit diagonal, so that a rarely used atom is not taken for rounding error. That
    # is anything below 1e-10, which is a hundred times the usual floor.
    root = scale * normaliser(gram * scale * scale.T + np.diag(size == 0), longest=100)[0]
    return root @ (root.T @ cross)


def reseed(
    dictionary: np.ndarray,
    used: np.ndarray,
    sample: Any,
    rule: Rule,
    dtype: np.dtype,
    positive: bool = False,
) -> np.ndarray:
    """Unit atoms, with the unused ones replaced by the residuals of the worst-coded sample rows.

    ``sample`` is a function that gives the rows, called only if they are needed.
    """
    used = used & dictionary.any(axis=1)
    atoms = dense.unit_rows(np.where(used[:, None], dictionary, 0))
    spare = np.flatnonzero(~used)
    if len(spare):
        rows = np.asarray(sample(), dtype)
        codes = rule.coder(atoms, dtype)(rows)
        floor = 1e-5 * np.einsum("ij,ij->i", rows, rows).max()
        worst = np.argsort(-codes.errors, kind="stable")[: len(spare)]
        worst = worst[codes.errors[worst] > floor]
        atoms[spare] = np.random.default_rng(0).standard_normal((len(spare), atoms.shape[1]))
        atoms[spare[: len(worst)]] = residual(rows, codes, atoms)[worst]
    return dense.unit_rows(positive_part(atoms) if positive else atoms)


def positive_part(atoms: np.ndarray) -> np.ndarray:
    """Atoms without their negative values, or the sizes of those if there are no others."""
    return np.where((atoms > 0).any(axis=1, keepdims=True), atoms.clip(0), np.abs(atoms))


def iterate(
    data: Data,
    sample: np.ndarray,
    atoms: np.ndarray,
    previous: Blocks | None,
    *,
    rule: Rule,
    method: str,
    positive: bool,
    first: int,
) -> Iterator[tuple[np.ndarray, Coding]]:
    """Yield ``(atoms, coding)`` for the given atoms and after each update."""
    rows, dtype = data.blocks, data.float_type
    if method == "ksvd":  # one round per atom, so the rows stay on the workers
        rows = rows.persist("read-store")
    coding = code(rows, rule, atoms, dtype, previous)
    while True:
        yield atoms, coding
        first += 1
        atoms = update(method, rows, coding, atoms, positive)[1]
        atoms = reseed(atoms, coding.used, lambda: sample, rule, dtype, positive)
        # K-SVD codes afresh while that helps: atoms fitted to old choices suit new rows less well.
        fresh = code(rows, rule, atoms, dtype) if method == "ksvd" else coding
        if fresh.cost >= coding.cost:
            fresh = code(rows, rule, atoms, dtype, coding.supports(first))
        coding = fresh


def _code(rows: np.ndarray, *previous: np.ndarray, coder: Any) -> tuple[Any, tuple]:
    codes, p = coder(rows, *previous), coder.n_atoms
    sums = (*code_products(rows, codes, n_atoms=p), codes.errors.sum(dtype=np.float64))
    masses = np.zeros(p)
    if isinstance(codes, Ragged):
        codes = to_csr(codes, p)
        masses += np.bincount(codes.indices, np.abs(codes.data), p)
    return codes, (*sums, masses)


def _atoms(codes: Codes) -> np.ndarray:
    return codes.atoms
