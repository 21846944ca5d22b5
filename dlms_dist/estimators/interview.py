"""Questions about a fitted clustering: one at a time, or in a batch."""

import copy
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dlms_dist.blocks.runners import serial_blas
from dlms_dist.blocks.sources import Data
from dlms_dist.estimators.quality import Quality, assess
from dlms_dist.kernels.neighbours import nearest
from dlms_dist.solvers.clustering.answers import (
    MAX_ANSWERS,
    RECHECK,
    SPLIT,
    Answer,
    as_answers,
    as_pairs,
    check_answers,
    evidence,
    is_chained,
    unpacked,
)
from dlms_dist.solvers.clustering.audit import AUDIT_EVERY, FULL_AUDIT, audit_question, audited
from dlms_dist.solvers.clustering.cells import Cells, best_in_each
from dlms_dist.solvers.clustering.copies import Copies
from dlms_dist.solvers.clustering.groups import Groups
from dlms_dist.solvers.clustering.open_pairs import Implied
from dlms_dist.solvers.clustering.questions import best_question
from dlms_dist.solvers.clustering.regions import Regions
from dlms_dist.solvers.common.pairs import Pairs

#: The model learns again after this many answers, and then whenever they have grown by this factor.
RELEARNING = 20, 1.6

#: The tries for an audit's pair that is new. Only a tiny collection needs more.
_TRIES = 20
#: A batch has this many chosen pairs at most, and then random ones: none sees the others' answers.
_MOST_CHOSEN = 1000


def last_relearning(n_answers: int) -> int:
    """The number of answers at which a fit was last due."""
    count, last = RELEARNING[0], 0
    while count <= n_answers:
        count, last = round(count * RELEARNING[1]), count
    return last


class Interview:
    """The questions that a fitted ``ConstrainedClustering`` would ask, each after the last answer.

    It needs no data, and holds nothing but its ``answers``: the same model and answers give the
    same questions. When ``is_due``, fit again with ``answers=`` and start another with that model.

    Parameters
    ----------
    model : ConstrainedClustering
    answers : list of Answer, optional
        All the answers so far. By default, the model's own.

    Examples
    --------
    >>> interview = Interview(model)  # doctest: +SKIP
    >>> question = interview.question()  # doctest: +SKIP
    >>> interview.answer(question, same=True)  # doctest: +SKIP
    """

    def __init__(self, model: Any, answers: Iterable[Any] | None = None) -> None:
        check_is_fitted(model)
        if "typical" not in (model.hierarchy_ or ()):
            raise ValueError("this model is of format version 1, which has no hierarchy; refit it")
        n, given = len(model.labels_), model.evidence_
        self._learned = unpacked(given["answers"])
        self._cells, self._seed, self._labels = _cells(model), given["seed"], model.labels_
        self._pairs, self._known = Pairs(given["must"], given["cannot"]), np.full(n, -1, np.int32)
        self._known[given["labelled"]] = given["labels"]
        self._chains = as_answers(self._pairs.select(is_chained(self._pairs, n)))
        self._implied = Implied(self._pairs, self._known)
        self._answers = model.answers_ if answers is None else check_answers(answers, n)
        self._start: tuple[int, Regions] | None = None
        self._replay()

    @property
    def answers(self) -> list[Answer]:
        """All that were given, in order. ``fit`` and ``Interview`` take them, to go on."""
        return self._answers[:]

    @property
    def is_due(self) -> bool:
        """Whether enough answers have come since the fit for another to pay."""
        return last_relearning(len(self._answers)) > len(self._learned)

    def question(self) -> Answer | None:
        """The next pair to ask about, as ``first`` and ``second``, or None if none is left."""
        number = len(self._answers)
        if number >= MAX_ANSWERS:
            return None
        rng, answers = np.random.default_rng([self._seed, number]), self._chains + self._answers
        asked = {frozenset(answer[:2]) for answer in answers}
        with serial_blas:
            groups = Groups(self._regions, answers)
            draws = (audit_question(groups, rng) for _ in range(_TRIES))
            audits = (a for a in draws if a.first != a.second and frozenset(a[:2]) not in asked)
            if (number + 1) % AUDIT_EVERY == 0 and (drawn := next(audits, None)):
                return drawn
            best = best_question(groups, self._is_open, rechecks=True)
            # Clusters that leave no doubt still need a verdict.
            return best or (next(audits, None) if len(audited(answers)) < FULL_AUDIT else None)

    def answer(self, question: Answer, same: bool | None) -> None:
        """Say whether the rows of a ``question`` are of one class, or None for not known."""
        (given,) = check_answers([question._replace(same=same)], len(self._known))
        self._answers.append(given)
        self._plant([given])

    def undo(self) -> Answer:
        """Take back the last answer, and give it."""
        if not self._answers:
            raise IndexError("there is no answer to undo")
        last = self._answers.pop()
        self._replay()
        return last

    def quality(self) -> Quality:
        """The verdict on the clusters as the answers so far would leave them."""
        labels = self._labels
        if self._answers != self._learned:
            groups = Groups(self._regions, self._chains + self._answers)
            labels = np.append(groups.of_cells, -1)[self._cells.of_rows]
        return assess(labels, self._answers)

    def _is_open(self, question: Answer) -> bool:
        """Whether neither the model's pairs and labels imply its answer, nor the later answers."""
        none = Pairs(self._pairs.must[:0], self._pairs.cannot[:0])
        later = as_pairs(self._answers, none)
        return question.kind == RECHECK or self._implied.after(later, *question[:2])

    def _replay(self) -> None:
        """The regions of the answers that the model has learned, and then of the others in turn."""
        pairs = enumerate(zip(self._learned, self._answers, strict=False))
        shared = next(
            (n for n, (a, b) in pairs if a != b), min(map(len, (self._learned, self._answers)))
        )
        if not self._start or self._start[0] != shared:
            with serial_blas:
                learned = self._chains + self._answers[:shared]
                self._start = shared, Regions(self._cells, self._known, learned)
        self._regions = copy.copy(self._start[1])
        self._plant(self._answers[shared:])

    def _plant(self, answers: Sequence[Answer]) -> None:
        with serial_blas:
            for answer in evidence(answers):
                self._regions.add(answer.first)
                self._regions.add(answer.second)


def batch(model: Any, data: Data, pairs: Pairs, known: np.ndarray, n_pairs: int) -> np.ndarray:
    """An interview's first questions, if none were answered. It has no audit."""
    answers = as_answers(pairs.select(is_chained(pairs, len(known)))) + model.answers_
    implied, found = Implied(as_pairs(model.answers_, pairs), known), list[tuple[int, int]]()
    with serial_blas:
        regions = Regions(_cells(model, data), known, answers)
        while len(found) < min(n_pairs, _MOST_CHOSEN):
            groups = Groups(regions, answers)
            question = best_question(groups, lambda q: implied.is_open(*q[:2]), rechecks=False)
            if question is None or not implied.ask(*question[:2]):
                break
            found.append(question[:2])
            answers.append(question)
            if question.kind == SPLIT:  # it stays in its group until an answer says otherwise
                answers[-1] = question._replace(same=True, kind="")
                # No question can follow a "different", so the next likeliest is asked at once.
                near = regions.rows[regions.heard[regions.cells.of_rows[question.first]]].tolist()
                seconds = (
                    (question.first, row) for row in near if implied.ask(question.first, row)
                )
                found += islice(seconds, int(len(found) < n_pairs))
                regions.add(question.first)
    found += islice(implied.any_open(np.random.default_rng([0, len(pairs)])), n_pairs - len(found))
    return np.sort(np.array(found, np.int64).reshape(-1, 2), axis=1)


def _cells(model: Any, data: Data | None = None) -> Cells:
    """A model's cells. Format version 1 has none, so the ``data`` are shared among anchors."""
    points = model.anchors_["points"]
    if "typical" in (model.hierarchy_ or ()):
        typical, of_rows = model.hierarchy_["typical"], model.hierarchy_["cells"]
    else:
        found = model._units(data).map(nearest, among=points, count=1).gather("embed")
        used, of_rows = np.unique(found.numbers[:, 0], return_inverse=True)
        points, typical = points[used], best_in_each(found.cosines[:, 0], of_rows, len(used))
    # Clusters go by their first cells, so that their numbers play no part.
    return Cells(points, Copies.of(model.labels_[typical]).groups, typical, of_rows)
