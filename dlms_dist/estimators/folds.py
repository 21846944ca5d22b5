"""Held-out pairs: folds for tuning, and a score for users who have no labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from dlms_dist.estimators.base import pairs_for, require_aligned, take_in, whole_number
from dlms_dist.solvers.clustering.answers import Answer, as_pairs, is_chained
from dlms_dist.solvers.clustering.known import number_known, with_known
from dlms_dist.solvers.clustering.open_pairs import Implied
from dlms_dist.solvers.common.pairs import Pairs, check_pairs, together

Keywords = dict[str, np.ndarray]

#: A score needs this many held-out pairs of each kind.
LEAST_HELD = 10

_FOLDS = 5
#: This many of each kind give a standard error below 0.006.
_MOST_HELD = 2000


@dataclass(frozen=True)
class HeldOut:
    """The score on held-out pairs and that of clustering without pairs, with standard errors."""

    score: float
    error: float
    baseline: float
    baseline_error: float
    n_must: int
    n_cannot: int


def split_pairs(
    must_link: Any = None, cannot_link: Any = None, *, n_splits: int = 3, random_state: Any = 0
) -> Iterator[tuple[Keywords, Keywords]]:
    """Folds of the pairs, as ``(train, test)`` keywords for ``fit`` and ``score``.

    Every fold uses all of X, so row numbers keep their meaning. scikit-learn's splitters renumber
    rows, which silently corrupts pairs. Pairs that must-links connect stay on one side.

    Examples
    --------
    >>> for train, test in split_pairs(same, different):  # doctest: +SKIP
    ...     print(model.fit(X, **train).score(X, **test))
    """
    pairs = check_pairs(must_link, cannot_link, 2**31)
    if whole_number("n_splits", n_splits, 2) > max(len(pairs.must), len(pairs.cannot)):
        raise ValueError(f"{len(pairs)} pairs are too few for n_splits={n_splits}")
    folds = pairs.folds(n_splits, np.random.default_rng(random_state))
    return (
        (_keywords(pairs.select(folds != fold)), _keywords(pairs.select(folds == fold)))
        for fold in range(n_splits)
    )


def hit_rates(labels: np.ndarray, pairs: Pairs) -> tuple[float, float]:
    """The mean of the hit rates on the kinds of pair that there are, and its standard error."""
    hits = [
        together(labels, links) == same
        for links, same in ((pairs.must, True), (pairs.cannot, False))
        if len(links)
    ]
    # Two hits and two misses are added, so that a few pairs, all right, do not claim certainty.
    rates = [((kind.sum() + 2) / (len(kind) + 4), len(kind) + 4) for kind in hits]
    variance = sum(rate * (1 - rate) / size for rate, size in rates)
    return float(np.mean([kind.mean() for kind in hits])), float(np.sqrt(variance) / len(hits))


def held_out_score(
    model: Any, X: Any, *, must_link: Any = None, cannot_link: Any = None, known_labels: Any = None
) -> HeldOut | None:
    """How well a fitted ``ConstrainedClustering`` can be expected to agree with new answers.

    A copy is fitted afresh, choices included, without a fifth of the pairs and known labels. Its
    clusters are scored on that fifth by the mean of the hit rates on must-links and cannot-links.
    So are those of a copy fitted without pairs. ``model`` is left as it is.
    Where the other pairs would imply their answers, all the pairs of some rows are held out.
    Returns None unless ten pairs of each kind can be held out.
    """
    data, rng = take_in(X), np.random.default_rng(model._seed())
    n = data.n_rows
    pairs = pairs_for(X, data, must_link, cannot_link)
    require_aligned(X, known_labels=known_labels)
    known = number_known(known_labels, n, "known_labels")[1]
    # Questions are the hard pairs, and lead to each other, so they are no fair test.
    held = ~is_chained(pairs, n)
    if len(pairs):
        held &= (
            pairs.folds(max(_FOLDS, min(len(pairs.must), len(pairs.cannot)) // _MOST_HELD), rng)
            == 0
        )
    labelled = rng.permutation(np.flatnonzero(known >= 0))
    hidden = labelled[: min(_MOST_HELD, round(len(labelled) / _FOLDS))]
    only_hidden = np.full_like(known, -1)
    only_hidden[hidden], known[hidden] = known[hidden], -1
    test, train = with_known(pairs.select(held), only_hidden, rng), pairs.select(~held)
    # An answer that follows from what the fit is given is no test.
    answers = model.answers_
    test = test.select(Implied(as_pairs(answers, train), known).are_open(test.links))
    if _is_scant(test):
        test, train = _by_rows(pairs, known, answers, rng)
    if _is_scant(test):
        return None

    data = data.cached()
    copy = clone(model).set_params(checkpoint=None, random_state=int(rng.integers(2**31)))
    if hasattr(copy.embedding, "checkpoint"):
        copy.embedding.checkpoint = None
    labels = copy.fit(data, known_labels=known, answers=answers, **_keywords(train)).labels_
    if hasattr(copy.embedding, "_fit_labelled"):
        copy.set_params(embedding=None)
    baseline = hit_rates(copy.fit(data).labels_, test)
    return HeldOut(*hit_rates(labels, test), *baseline, len(test.must), len(test.cannot))


def _is_scant(test: Pairs) -> bool:
    return min(len(test.must), len(test.cannot)) < LEAST_HELD


def _by_rows(
    pairs: Pairs, known: np.ndarray, answers: list[Answer], rng: np.random.Generator
) -> tuple[Pairs, Pairs]:
    """A test for pairs so dense that they imply each other, and the pairs that are left to fit.

    A third of the rows lose all their pairs, and each is tested by one of either kind.
    """
    n, links = len(known), pairs.links
    is_held = (rng.permutation(n) % 3 == 0) & (known < 0)
    is_held[as_pairs(answers, pairs.select(is_chained(pairs, n))).links] = False
    owners = np.where(is_held[links[:, 0]], *links.T)
    touching = rng.permutation(np.flatnonzero(is_held[owners]))
    firsts = np.unique(2 * owners[touching] + pairs.same[touching], return_index=True)[1]
    test = np.isin(np.arange(len(links)), touching[firsts])
    return pairs.select(test), pairs.select(~is_held[owners])


def _keywords(pairs: Pairs) -> Keywords:
    return {"must_link": pairs.must, "cannot_link": pairs.cannot}
