"""Kung's discriminant components: eig(A, S + rho I), where A weighs between-class scatters.

A = M diag(weights) M' has low rank, with one column of M for each class. The problem is solved
exactly within a small basis that contains M. Whatever S carries out of that basis is the error,
and gives the basis its next directions, as in block conjugate gradients. A round is one product
with S, so the same search serves a formed S and one that is only ever multiplied by.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh, null_space

from dlms_dist.blocks.sources import Data
from dlms_dist.kernels.dense import unit_rows
from dlms_dist.solvers.common.subspace import complete, descending, extend, orthonormal, signs
from dlms_dist.solvers.discriminant.scatter import Formed, Scatter, measure_scatter

MAX_ROUNDS = 300
#: Signal-to-power ratios lie between 0 and 1. Below this, one is rounding error.
NO_SIGNAL = 1e-6


@dataclass(frozen=True)
class Problem:
    """A = utility S_BU - private S_BP - conditional S_BP|U, or with ``fisher`` eig(S, S_W + rho I).

    S_BP|U is the scatter between private classes within each utility class. rho is ``ridge`` times
    the largest eigenvalue of S_W.
    """

    utility: float = 1.0
    private: float = 0.0
    conditional: float = 0.0
    fisher: bool = False
    ridge: float = 0.0


@dataclass(frozen=True)
class Discriminants:
    """The components W as columns, with S W and rho."""

    mean: np.ndarray
    components: np.ndarray
    values: np.ndarray
    scattered: np.ndarray
    ridge: float


@dataclass(frozen=True)
class _Within:
    """The answer in a basis's coordinates, and the vectors whose error decides the next basis.

    ``solved`` come from systems in S + rho I, and have unit length in it. ``principal`` are
    eigenvectors of S, within a subspace or after a change of low rank.
    """

    components: np.ndarray
    values: np.ndarray
    ridge: float
    solved: np.ndarray
    principal: np.ndarray


def discriminants(
    data: Data, labels: np.ndarray, private: np.ndarray | None, problem: Problem, k: int, seed: int
) -> Discriminants:
    """The k leading components. Both kinds of label number their classes from 0, without gaps."""
    rng = np.random.default_rng(seed)
    if private is None:
        owners, cells = np.arange(labels.max() + 1)[:, None], labels
    else:
        base = int(private.max()) + 1
        keys, cells = np.unique(labels * base + private, return_inverse=True)
        owners = np.stack(np.divmod(keys, base), axis=1)
    S = measure_scatter(data, cells, rng)
    terms = _factors(S.sums, np.bincount(cells), owners, problem)
    M = np.hstack([factor for factor, _ in terms])
    weights = np.concatenate([np.full(factor.shape[1], weight) for factor, weight in terms])
    return _search(S, M, weights, terms[0][0].shape[1], problem, k, rng)


def _factors(
    sums: np.ndarray, counts: np.ndarray, owners: np.ndarray, problem: Problem
) -> list[tuple[np.ndarray, float]]:
    """For each term of A, its weight and the F with F F' = its scatter, as in Kung's (23).

    A cell is the rows that share both labels, and ``owners`` are those labels.
    """

    def centroids(owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.bincount(owner, counts)
        totals = np.zeros((len(sizes), sums.shape[1]))
        np.add.at(totals, owner, sums)
        return totals.T / sizes, np.sqrt(sizes)

    means, roots = centroids(owners[:, 0])
    terms = [(means * roots, problem.utility)]
    if problem.private:
        terms.append((np.multiply(*centroids(owners[:, 1])), -problem.private))
    if problem.conditional:
        apart = sums.T / counts - means[:, owners[:, 0]]
        terms.append((apart * np.sqrt(counts), -problem.conditional))
    return terms


def _search(
    S: Scatter,
    M: np.ndarray,
    weights: np.ndarray,
    n_classes: int,
    problem: Problem,
    k: int,
    rng: np.random.Generator,
) -> Discriminants:
    d, width = len(M), M.shape[1] + k + 8
    if d <= (max(256, 6 * width) if isinstance(S, Formed) else width):
        basis = np.eye(d)
    else:
        basis = orthonormal(M)
        basis = complete(extend(basis, S.principal(k + 8, rng)), basis.shape[1] + k, rng)
    product, inverse, newest = S.times(basis), None, 0
    for rounds in range(1, MAX_ROUNDS + 1):
        inside, means = basis.T @ product, basis.T @ M
        found = _solve(inside, means, weights, n_classes, problem, k, S.eps)
        if basis.shape[1] == d:
            break
        inverse = inverse or S.inverse(found.ridge)
        new = orthonormal(_corrections(S, basis, product, found, inverse), basis)
        if not new.shape[1]:
            break
        if rounds == MAX_ROUNDS:
            message = f"the components had not settled after {rounds} rounds; raise ridge"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            break
        if basis.shape[1] > 5 * width:
            last = np.eye(len(inside))[:, -newest:]
            best = (unit_rows(part.T).T for part in (found.solved, found.principal))
            kept = extend(orthonormal(means), *best, last)
            basis, product = basis @ kept, product @ kept
        basis, product = np.hstack([basis, new]), np.hstack([product, S.times(new)])
        newest = new.shape[1]
    chosen = found.components * signs(basis @ found.components)
    return Discriminants(S.mean, basis @ chosen, found.values, product @ chosen, found.ridge)


def _corrections(
    S: Scatter,
    basis: np.ndarray,
    product: np.ndarray,
    found: _Within,
    inverse: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """A unit direction for each vector whose error is above both the tolerance and rounding."""
    noise = (3 * S.noise * np.linalg.norm(product)) ** 2
    errors = _outside(product @ found.solved, basis)
    steps = inverse(errors)
    allowed = S.tolerance**2 + noise * _squares(found.solved) / found.ridge
    steps = steps[:, (steps * errors).sum(axis=0) > allowed]
    # A principal direction that is a little off still meets every constraint exactly.
    images = product @ found.principal
    errors = _outside(images, basis)
    allowed = S.tolerance * _squares(images) + noise * _squares(found.principal)
    return unit_rows(np.hstack([steps, errors[:, _squares(errors) > allowed]]).T).T


def _outside(columns: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return columns - basis @ (basis.T @ columns)


def _squares(columns: np.ndarray) -> np.ndarray:
    return np.square(columns).sum(axis=0)


def _solve(
    S: np.ndarray,
    M: np.ndarray,
    weights: np.ndarray,
    n_classes: int,
    problem: Problem,
    k: int,
    eps: float,
) -> _Within:
    """The whole problem for small matrices. The first ``n_classes`` columns of M give S_BU."""
    S, size = (S + S.T) / 2, len(S)
    within = S - M[:, :n_classes] @ M[:, :n_classes].T
    spread, widest = eigh(within, subset_by_index=[size - 1, size - 1])
    # The floor keeps S + rho I positive definite in spite of rounding.
    ridge = max(problem.ridge * spread[0], 30 * eps * float(np.linalg.norm(S))) or 1.0
    regular = S + ridge * np.eye(size)
    if problem.fisher:
        values, W = eigh(S, within + ridge * np.eye(size), subset_by_index=[size - k, size - 1])
        values, W = values[::-1], W[:, ::-1]
        solved = W[:, values > 1] / np.sqrt(values[values > 1])
        return _Within(W, values, ridge, solved, np.hstack([widest, W[:, values <= 1]]))

    signal = orthonormal(M if M.shape[1] <= size else np.asarray(np.linalg.qr(M.T, mode="r")).T)
    V = np.linalg.qr(np.linalg.solve(regular, signal)).Q
    values, rotation = eigh((V.T @ M * weights) @ (M.T @ V), V.T @ regular @ V)
    values, V = values[::-1], V @ rotation[:, ::-1]
    # Directions in which no class mean varies have the value 0. They go before the others of that
    # value, in which the private signal merely cancels the useful one.
    good = int((values > NO_SIGNAL).sum())
    rest, variances = np.empty((size, 0)), np.empty(0)
    if k > good:
        silent = null_space(signal.T)
        variances, rotation = descending(silent.T @ regular @ silent)
        variances, rest = variances[: k - good], silent @ rotation[:, : k - good]
    W = np.hstack([V[:, :good], rest / np.sqrt(variances), V[:, good:]])
    values = np.insert(values, good, np.zeros(len(variances)))
    return _Within(W[:, :k], values[:k], ridge, V, np.hstack([widest, rest]))
