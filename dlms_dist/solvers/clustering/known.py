"""Labels that are known for some rows: as a few pairs for each, and as cluster numbers."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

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


def given_doubts(pairs: Pairs, given: Pairs, doubts: np.ndarray, n_rows: int) -> np.ndarray:
    """From the doubts about ``with_known``'s pairs, those about the ``given`` ones."""
    keys, wanted = (some.links @ [n_rows, 1] for some in (pairs, given))
    order = np.argsort(keys)
    places = order[np.searchsorted(keys, wanted, sorter=order)]
    return np.where(pairs.same[places] == given.same, doubts[places], 1 - doubts[places])


def matching_numbers(
    labels: np.ndarray, count: int, earlier: np.ndarray, values: np.ndarray, compact: bool = False
) -> np.ndarray:
    """A number for each cluster: the one of ``values`` whose rows it shares most, or a new one.

    ``earlier`` is each row's place in ``values``, or -1. New numbers go to the largest clusters
    first. They lie beyond ``values`` or, if ``compact``, fill the gaps.
    """
    table = np.zeros((count, len(values)))
    np.add.at(table, (labels[earlier >= 0], earlier[earlier >= 0]), 1)
    clusters, places = linear_sum_assignment(table, maximize=True)
    shared = table[clusters, places] > 0
    numbers = np.full(count, -1, np.int64)
    numbers[clusters[shared]] = values[places[shared]]
    first = np.full(count, len(labels))
    np.minimum.at(first, labels, np.arange(len(labels)))
    order = np.lexsort((first, -np.bincount(labels, minlength=count)))
    order = order[numbers[order] < 0]
    spare = np.arange(count) + (0 if compact else values.max(initial=-1) + 1)
    numbers[order] = np.setdiff1d(spare, numbers)[: len(order)]
    return numbers
