"""A 2-D map of a few thousand rows.

This is t-SNE with the repulsion estimated from a few random rows at each step. scikit-learn's
takes longer on 400 rows than clustering them does.
"""

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils.extmath import randomized_svd

_NEIGHBOURS = 15
_STEPS = 240
#: Rows that every row is pushed away from in one step.
_REPELLERS = 96


def lay_out(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Places of shape (n, 2) within the unit square, close together where the rows are."""
    n = len(rows)
    rows = (rows - rows.mean(axis=0)).astype(np.float32)
    start = principal_scores(rows, 2)
    start = np.pad(start, ((0, 0), (0, 2 - start.shape[1])))
    if n > 3 and start.any():
        # The noise parts rows that are equal, which no force would.
        start = start / start[:, 0].std() + rng.normal(0, 0.01, (n, 2))
        start = _descend(start.astype(np.float32), _affinities(rows), rng)
    low, high = start.min(axis=0), start.max(axis=0)
    return np.divide(start - low, high - low, out=np.full_like(start, 0.5), where=high > low)


def principal_scores(rows: np.ndarray, count: int) -> np.ndarray:
    """The rows' coordinates along their ``count`` leading principal axes, or all that they have."""
    left, values, _ = randomized_svd(rows - rows.mean(axis=0), count, n_iter=3, random_state=0)
    return np.asarray(left * values, np.float32)


def _affinities(rows: np.ndarray) -> csr_array:
    """Symmetric weights between near neighbours, which sum to about 1 for each row."""
    n, k = len(rows), min(_NEIGHBOURS, len(rows) // 3)
    squares = np.square(rows).sum(axis=1)
    distances = rows @ (-2 * rows.T) + squares  # less each row's own square, which cancels
    np.fill_diagonal(distances, np.inf)
    nearest = np.argpartition(distances, k - 1, axis=1)[:, :k]
    near = np.take_along_axis(distances, nearest, axis=1)
    near -= near.min(axis=1, keepdims=True)
    weights = np.exp(-3 * near / (near.max(axis=1, keepdims=True) + np.float32(1e-30)))
    weights /= 2 * weights.sum(axis=1, keepdims=True)
    one_way = csr_array((weights.ravel(), nearest.ravel(), np.arange(n + 1) * k), shape=(n, n))
    return one_way + one_way.T


def _descend(start: np.ndarray, affinities: csr_array, rng: np.random.Generator) -> np.ndarray:
    n = len(start)
    places = start.view(np.complex64).ravel()
    firsts, others = affinities.indptr[:-1], affinities.indices.astype(np.intp)
    counts = np.diff(affinities.indptr)
    velocity = np.zeros_like(places)
    # Few rows are held loosely, or each small cluster would shrink to one dot.
    late_pull = float(np.interp(n, (400, 3000), (0.55, 1.3)))
    for step in range(_STEPS):
        links = np.repeat(places, counts) - places[others]
        pull = np.add.reduceat(links * (affinities.data / _spread(links)), firsts)
        early = step < _STEPS // 4  # a stronger pull at first lets groups pass through each other
        force = _push(places, rng.permutation(n)[:_REPELLERS]) - (6 if early else late_pull) * pull
        rate = 0.15 if early else 0.8 * (1 - step / _STEPS) + 0.05
        velocity = 0.8 * velocity + rate * force
        places = places + velocity
    return places.view(np.float32).reshape(n, 2)


def _spread(differences: np.ndarray) -> np.ndarray:
    return 1 + differences.real**2 + differences.imag**2


def _push(places: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    points = places.view(np.float32).reshape(-1, 2)
    others, squares = points[chosen], np.square(points).sum(axis=1)
    kernel = points @ (-2 * others.T)
    kernel += squares[:, None] + 1
    kernel += squares[chosen]
    np.reciprocal(kernel, out=kernel)
    kernel[chosen, np.arange(len(chosen))] = 0
    scale = len(points) / kernel.sum()
    np.square(kernel, out=kernel)
    push = points * kernel.sum(axis=1, keepdims=True) - kernel @ others
    return scale * push.view(np.complex64).ravel()
