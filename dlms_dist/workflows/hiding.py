"""How well classifiers read each set of labels from held-out rows, before and after a projection.

The figures are measurements of these classifiers, and no guarantee of privacy.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NearestNeighbors

from dlms_dist.blocks.sources import local
from dlms_dist.estimators.base import take_in
from dlms_dist.estimators.discriminant import DCA, Discriminant
from dlms_dist.estimators.labels import number_labels
from dlms_dist.solvers.common.centred import SAMPLE_ELEMENTS

#: The classifiers see at most this many rows. A quarter are held out: an error near one point.
MOST_ROWS = 8000


@dataclass(frozen=True)
class Accuracy:
    """Shares of the held-out rows that each classifier gets right.

    ``linear`` and ``nearest`` learn from rows that the projection was fitted on. ``unseen`` takes
    the nearest of the other held-out rows, so it finds what a projection hides only on its own.
    """

    linear: float
    nearest: float
    unseen: float

    @property
    def best(self) -> float:
        return max(self.linear, self.nearest, self.unseen)


@dataclass(frozen=True)
class Reading:
    """One set of labels. ``chance`` is the share of its commonest class."""

    before: Accuracy
    after: Accuracy
    chance: float


@dataclass(frozen=True)
class Hiding:
    """Both sets of labels, as read from ``n_held_out`` rows."""

    utility: Reading
    private: Reading | None
    n_held_out: int


def measure(
    estimator: Discriminant, X: Any, labels: Any, private: Any = None, random_state: Any = 0
) -> Hiding | None:
    """Fit ``estimator`` to all labelled rows, and measure a copy fitted without some of them.

    ``labels`` and ``private`` are n values each, with None for unknown. The result is None if
    the classes are too small to hold two rows out.
    """
    data, rng = take_in(X).cached(), np.random.default_rng(random_state)
    estimator._fit(data, labels, private)
    given = {"y": labels} | ({} if private is None else {"private": private})
    sets = np.array([number_labels(values, name, data.n_rows)[1] for name, values in given.items()])
    known = np.flatnonzero((sets >= 0).all(axis=0))
    rows = rng.permutation(known)[: min(MOST_ROWS, max(200, SAMPLE_ELEMENTS // data.width))]
    held_out = _every_fourth(sets[:, rows])
    if held_out.sum() < 2:
        return None
    remaining = sets.copy()
    remaining[:, rows[held_out]] = -1
    copy = clone(estimator)._fit_labelled(data, *remaining)
    order = np.argsort(rows)
    rows, held_out = rows[order], held_out[order]
    before = data.blocks.take("sample-rows", rows)
    after = copy._project(local(before)).gather("project")
    before = before - before.mean(axis=0, dtype=np.float64).astype(data.float_type)
    readings = [
        Reading(
            accuracy(before, truth, held_out),
            accuracy(after, truth, held_out),
            chance=float(np.bincount(sets_row[known]).max() / len(known)),
        )
        for sets_row, truth in zip(sets, sets[:, rows], strict=True)
    ]
    return Hiding(readings[0], None if private is None else readings[1], int(held_out.sum()))


def accuracy(rows: np.ndarray, labels: np.ndarray, held_out: np.ndarray) -> Accuracy:
    """Try each classifier on the rows of the mask ``held_out``."""
    train, known, test, truth = rows[~held_out], labels[~held_out], rows[held_out], labels[held_out]
    nearest = NearestNeighbors(n_neighbors=1).fit(train).kneighbors(test, return_distance=False)
    unseen = NearestNeighbors(n_neighbors=1).fit(test).kneighbors(return_distance=False)
    guesses = _linear(train, known, test), known[nearest[:, 0]], truth[unseen[:, 0]]
    return Accuracy(*(float(np.mean(guess == truth)) for guess in guesses))


def _linear(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Linear discriminant analysis, after DCA has made the rows narrow."""
    if np.ptp(labels) == 0:
        return np.full(len(test), labels[0])
    narrow = DCA(random_state=0).fit(local(train), labels)
    train, test = (narrow.transform(local(rows)).astype(np.float64) for rows in (train, test))
    # Each row twice, a little apart, because a class may have no spread of its own.
    jitter = 1e-3 * (train.std() or 1) * np.random.default_rng(0).standard_normal(train.shape)
    model = LinearDiscriminantAnalysis(solver="lsqr")
    return model.fit(np.vstack([train + jitter, train - jitter]), np.tile(labels, 2)).predict(test)


def _every_fourth(sets: np.ndarray) -> np.ndarray:
    """A mask of rows, even over both sets' classes, that leaves each utility class its first."""
    order = np.lexsort(sets[::-1])
    held_out = np.zeros(len(order), bool)
    held_out[order[1::4]] = True
    held_out[order[np.diff(sets[0, order], prepend=-1) > 0]] = False
    return held_out
