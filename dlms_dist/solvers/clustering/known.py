"""Labels that are known for some rows: as a few pairs for each, and as cluster numbers."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from dlms_dist.solvers.common.pairs import Pairs, check_pairs


def number_known(labels: Any, n_rows: int, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels, and each row's place among them or -1."""
    places = np.full(n_rows, -1, np.int32)
    given = places if labels is None else np.asarray(labels)
    if given.shape != (n_rows,) or given.dtype.kind not in "iuf":
        raise ValueError(
            f"{name} must be {n_rows} whole numbers, one for each row and -1 where unknown; "
            f"got shape {given.shape} and dtype {given.dtype}"
        )
    if (bad := ~np.isfinite(given) | (given != np.round(given)) | (given < -1)).any():
        row = bad.argmax()
        raise ValueError(f"{name}[{row}] = {given[row]} is not a whole number of -1 or more")
    values, places[given >= 0] = np.unique(given[given >= 0], return_inverse=True)
    return values.astype(np.int64), places


def with_known(pairs: Pairs, known: np.ndarray, rng: np.random.Generator) -> Pairs:
    """``pairs``, and two random rings through each label's rows, and two through all of them.

    Where a given pair contradicts the labels, the labels win.
    """
    labelled = np.flatnonzero(known >= 0)
    if not len(labelled):
        return pairs
    links = [pairs.links]
    for _ in range(2):
        mixed = rng.permutation(labelled)
        grouped = mixed[np.argsort(known[mixed], kind="stable")]
        links += [np.stack([ring, np.roll(ring, 1)], axis=1) for ring in (mixed, grouped)]
    every = np.concatenate(links)
    first, second = known[every.T]
    answer = first == second
    unlabelled = np.flatnonzero((first < 0) | (second < 0))
    answer[unlabelled] = pairs.same[unlabelled]
    return check_pairs(every[answer], every[~answer], len(known))


def best_matches(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """For each of the ``count`` labels of ``first``, a different one of ``second``, or -1.

    The matches have as many rows in common as can be. A label of -1 is none.
    """
    both, width = (first >= 0) & (second >= 0), second.max(initial=-1) + 1
    shared = sparse.csr_array((np.ones(both.sum()), (first[both], second[both])), (count, width))
    shared.data += 1  # every label gets a match, if only its own spare one, which is worth 1
    table = sparse.hstack([shared, sparse.eye_array(count)], format="csr")
    matches = min_weight_full_bipartite_matching(table, maximize=True)[1]
    return np.where(matches < width, matches, -1)


def with_labels_in_place(labels: np.ndarray, known: np.ndarray, count: int | None) -> np.ndarray:
    """``labels``, with the rows of each known label moved into a cluster of that label's own.

    A label that matches no cluster takes a new one or, within a ``count``, the smallest free one.
    """
    if known.max() < 0:
        return labels
    clusters = best_matches(known, labels, known.max() + 1)
    total = count or labels.max() + 1 + np.count_nonzero(clusters < 0)
    free = np.argsort(np.bincount(labels, minlength=total), kind="stable")
    clusters[clusters < 0] = free[~np.isin(free, clusters)][: np.count_nonzero(clusters < 0)]
    return np.where(known >= 0, clusters[known], labels).astype(np.int32)


def fill(labels: np.ndarray, before: np.ndarray, free: np.ndarray, count: int) -> np.ndarray:
    """``labels`` with none of ``count`` clusters empty. Only ``free`` rows move.

    A cluster that has emptied gets back the rows that it had ``before``, or else a spare row.
    """
    while (back := (np.bincount(labels, minlength=before.max() + 1) == 0)[before]).any() and count:
        labels = np.where(back, before, labels)
    empty = np.flatnonzero(np.bincount(labels, minlength=count)[:count] == 0)
    if len(empty):
        order = np.argsort(free, kind="stable")
        spare, labels = free.copy(), labels.copy()
        spare[order[np.unique(labels[order], return_index=True)[1]]] = False
        labels[np.flatnonzero(spare)[: len(empty)]] = empty
    return labels


def matching_numbers(
    labels: np.ndarray, count: int, earlier: np.ndarray, values: np.ndarray, compact: bool = False
) -> np.ndarray:
    """A number for each cluster: the one of ``values`` whose rows it shares most, or a new one.

    ``earlier`` is each row's place in ``values``, or -1. New numbers go to the largest clusters
    first. They lie beyond ``values`` or, if ``compact``, fill the gaps.
    """
    numbers = np.append(values, -1)[best_matches(labels, earlier, count)].astype(np.int64)
    placed, first = np.flatnonzero(labels >= 0), np.full(count, len(labels))
    np.minimum.at(first, labels[placed], placed)
    order = np.lexsort((first, -np.bincount(labels[placed], minlength=count)))
    order = order[numbers[order] < 0]
    spare = np.arange(count) + (0 if compact else values.max(initial=-1) + 1)
    numbers[order] = np.setdiff1d(spare, numbers)[: len(order)]
    return numbers
