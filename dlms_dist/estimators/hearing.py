"""A fit that puts its questions to an oracle, and loses none of the answers."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from dlms_dist.estimators.interview import Interview, last_relearning
from dlms_dist.solvers.clustering.answers import Answer, packed
from dlms_dist.solvers.clustering.checkpoint import ClusteringCheckpoint
from dlms_dist.solvers.common.pairs import Pairs

#: The checkpoint is written after each answer, unless they come faster than this many seconds.
_SAVING = 0.5


def record_evidence(
    pairs: Pairs, known: np.ndarray, answers: Sequence[Answer], seed: int
) -> dict[str, Any]:
    """What a fit was told, as a model keeps it for ``Interview``."""
    labelled = np.flatnonzero(known >= 0)
    told = {"must": pairs.must, "cannot": pairs.cannot, "answers": packed(answers), "seed": seed}
    return told | {"labelled": labelled, "labels": known[labelled]}


class Hearing:
    """Up to ``budget`` questions for the ``oracle``, if there is one."""

    def __init__(
        self,
        oracle: Callable[[int, int], bool | None] | None,
        budget: int,
        checkpoint: ClusteringCheckpoint | None,
    ) -> None:
        self._oracle, self._budget, self._checkpoint = oracle, budget, checkpoint
        self._answers: list[Answer] | None = None

    @contextmanager
    def keeping(self, model: Any) -> Iterator[None]:
        """If the fit inside fails, leave on ``model`` the answers that it had got."""
        try:
            yield
        except BaseException:
            if self._answers:
                model.unlearned_answers_ = packed(self._answers)
                self._save()
            raise
        vars(model).pop("unlearned_answers_", None)

    def run(self, model: Any, given: list[Answer], learn: Callable[[list[Answer]], None]) -> None:
        """Ask after the answers ``given``, and have ``model`` ``learn`` now and then, and at last.

        It learns at fixed numbers of answers, so a run that is resumed asks what this one would.
        """
        if self._oracle is None:
            return learn(given)
        saved = self._checkpoint.answers if self._checkpoint else []
        if saved[: len(given)] != given[: len(saved)]:
            raise ValueError("the checkpoint holds other answers; leave out answers=, or delete it")
        self._answers = answers = max(saved, given[:], key=len)
        interview, last_saved = None, time.monotonic()
        while len(answers) < len(given) + self._budget:
            if interview is None or interview.is_due:
                learn(answers[: last_relearning(len(answers))])
                interview = Interview(model, answers)
            if not (question := interview.question()):
                break
            interview.answer(question, self._oracle(question.first, question.second))
            answers.append(interview.answers[-1])
            if time.monotonic() > last_saved + _SAVING:
                last_saved = self._save()
        self._save()
        return learn(answers)

    def _save(self) -> float:
        if self._checkpoint and self._answers:
            self._checkpoint.save_answers(self._answers)
        return time.monotonic()
