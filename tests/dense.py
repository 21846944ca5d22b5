"""Plain dense versions of the mathematics, in float64: the oracles of the other tests.

Nothing here imports the package. Every matrix is built at full size, straight from its definition.
"""

import numpy as np


def pursue(X, D, T, method="omp"):
    """Codes of shape (n, p), one row and one least-squares fit at a time. D has unit rows."""
    Y = np.zeros((len(X), len(D)))
    for x, y in zip(X, Y, strict=True):
        chosen = []
        while len(chosen) < T and np.linalg.norm(x - y @ D) > 1e-10 * np.linalg.norm(x):
            if method == "omp":
                merit = np.abs(D @ (x - y @ D))
            else:
                trials = (D[[*chosen, j]] for j in range(len(D)))
                merit = np.array([-np.linalg.norm(x - _fit(x, S) @ S) for S in trials])
            merit[chosen] = -np.inf
            chosen.append(int(np.argmax(merit)))
            y[chosen] = _fit(x, D[chosen])
    return Y


def _fit(x, atoms):
    return np.linalg.lstsq(atoms.T, x, rcond=None)[0]


def ksvd(Z, Y, D):
    """The dictionary step of the paper's Algorithm 1: new codes and new atoms."""
    Y, D = Y.copy(), D.copy()
    for j in range(len(D)):
        users = np.flatnonzero(Y[:, j])
        if len(users):
            restricted = (Z - Y @ D + np.outer(Y[:, j], D[j]))[users]
            left, sizes, right = np.linalg.svd(restricted, full_matrices=False)
            sign = np.sign(right[0] @ D[j])
            D[j], Y[users, j] = sign * right[0], sign * sizes[0] * left[:, 0]
    return Y, D


def bcd(Z, Y, D):
    """Each used atom in turn as the least-squares one, for fixed codes."""
    D = D.copy()
    for j in np.flatnonzero(Y.any(axis=0)):
        D[j] += Y[:, j] @ (Z - Y @ D) / (Y[:, j] @ Y[:, j])
    return D


def pair_scatter(X, links):
    """A'A / 2|A|."""
    A = X[links[:, 0]] - X[links[:, 1]]
    return A.T @ A / max(1, 2 * len(A))


class Model:
    """J, G and the steps in P, for k components."""

    def __init__(self, X, k, must_link, cannot_link, *, pair_weight, ridge, shrinkage):
        self.X = X - X.mean(axis=0)
        self.n, d = X.shape
        self.C = self.X.T @ self.X / self.n
        shrinkage = shrinkage if len(cannot_link) else 1
        Sw = pair_scatter(X, must_link) + ridge * np.trace(self.C) / k * np.eye(d)
        self.within = pair_weight * Sw
        self.between = (1 - shrinkage) * pair_scatter(X, cannot_link) + shrinkage * self.C

    def terms(self, P, Y, D):
        """J's numerator and denominator. Without Y, those of the trace ratio."""
        error = 0 if Y is None else np.sum((self.X @ P - Y @ D) ** 2) / self.n
        return error + np.trace(P.T @ self.within @ P), np.trace(P.T @ self.between @ P)

    def objective(self, P, Y=None, D=None, ratio=None):
        """J; for a fixed ratio, the paper's (10)."""
        above, below = self.terms(P, Y, D)
        return above / below if ratio is None else above - ratio * below

    def gradient(self, P, Y, D, ratio):
        """The paper's (11)."""
        coding = self.C @ P - self.X.T @ Y @ D / self.n
        return coding + self.within @ P - ratio * self.between @ P

    def fixed_step(self, P, Y, D, ratio, step):
        """The paper's Algorithm 2, with the step in units of 1 / tr C."""
        moved = P - step / np.trace(self.C) * self.gradient(P, Y, D, ratio)
        left, _, right = np.linalg.svd(moved, full_matrices=False)
        return left @ right

    def best_within(self, basis, k, Y=None):
        """The P in an orthonormal basis that minimises J for fixed codes, by bisection on J."""
        above = self.within
        if Y is not None:
            above = above + self.C - self.X.T @ Y @ np.linalg.pinv(Y) @ self.X / self.n
        above, below = (basis.T @ matrix @ basis for matrix in (above, self.between))
        low, high = 0.0, 1e6
        for _ in range(80):
            middle = (low + high) / 2
            values, vectors = np.linalg.eigh(above - middle * below)
            low, high = (middle, high) if values[:k].sum() > 0 else (low, middle)
        return basis @ vectors[:, :k]


def class_scatters(X, labels):
    """Kung's S, S_B and S_W, from his (22) and (23)."""
    mean, d = X.mean(axis=0), X.shape[1]
    between, within = np.zeros((d, d)), np.zeros((d, d))
    for label in np.unique(labels):
        members = X[labels == label]
        centroid = members.mean(axis=0)
        between += len(members) * np.outer(centroid - mean, centroid - mean)
        within += (members - centroid).T @ (members - centroid)
    return (X - mean).T @ (X - mean), between, within


def best_scores(scores, count):
    """The columns and values of each row's highest finite scores, and then -1 for a column."""
    scores = np.pad(scores, [(0, 0), (0, count)], constant_values=-np.inf)
    columns = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    values = np.take_along_axis(scores, columns, axis=1)
    return np.where(np.isfinite(values), columns, -1), values
