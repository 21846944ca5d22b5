"""What a review teaches the next fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dlms_dist.blocks.sources import Data
from dlms_dist.solvers.clustering.answers import Answer
from dlms_dist.workflows.arrangement import standing
from dlms_dist.workflows.groups import Groups
from dlms_dist.workflows.jobs import Job
from dlms_dist.workflows.journal import Action

#: How the note on a review starts.
REVIEWED = "Review:"


def as_answer(action: Action) -> Answer:
    """An action of that kind, as an ``Answer``."""
    return Answer(*action.rows.tolist(), *action.value)


def answers_in(job: Job) -> list[Answer]:
    """The answers that stand in a result's review."""
    actions = standing(entries, job.codec) if (entries := job.entries()) else []
    return [as_answer(a) for a in actions if a.kind == "answer" and not a.is_stranded]


class Lessons:
    """The standing ``actions``, beside the labels that ``groups`` start with."""

    def __init__(self, actions: Sequence[Action], groups: Groups) -> None:
        self._actions = [action for action in actions if not action.is_stranded]
        self._groups, self.ids = groups, frozenset(action.id for action in self._actions)
        self._stranded = len(actions) - len(self._actions)
        for action in self._actions:
            if action.kind != "answer":
                groups.apply(action)

    def teach(
        self, model: Any, data: Data, given: dict[str, Any], previous: np.ndarray | None
    ) -> None:
        """Fit ``model`` with the keywords ``given`` and the actions, and number its clusters."""
        asked = model.n_clusters
        model.set_params(n_clusters=self._count(asked)).fit(data, **given | self._keywords())
        model.set_params(n_clusters=asked)  # so that undoing a cut gives the choice back
        self._number(model, previous)

    def _keywords(self) -> dict[str, Any]:
        pins = self._groups.certain
        known = np.unique(np.append(pins, -1), return_inverse=True)[1][:-1] - 1
        answers = [as_answer(action) for action in self._actions if action.kind == "answer"]
        return {"known_labels": known} | ({"answers": answers} if answers else {})

    @property
    def note(self) -> str:
        """A line of the summary."""
        answers = sum(action.kind == "answer" for action in self._actions)
        used = f"{REVIEWED}   {answers:,} answers and {len(self._actions) - answers:,} corrections"
        if self._stranded:
            used += f"; {self._stranded:,} more are about items that are gone or changed"
        return used

    def _count(self, asked: int | str) -> int | str:
        """How many clusters to make: as ``asked``, or else as the user last chose by a cut."""
        pins = self._groups.certain
        least = len(np.unique(pins[pins >= 0]))
        if asked != "auto":
            if int(asked) < least:
                raise ValueError(
                    f"--clusters {asked} is too few for the {least:,} clusters that are labelled, "
                    "or were corrected in `dlms review`; merge some there, or ask for more"
                )
            return asked
        count = None
        for action in self._actions:
            if action.kind == "cut":
                count = action.value
            elif count is not None:
                count += action.gained
        most = least + int(np.count_nonzero(pins < 0))
        return asked if count is None else min(max(count, least, 1), most)

    def _number(self, model: Any, previous: np.ndarray | None) -> None:
        """Give each group's cluster its number and name, and the others their ``previous`` ones."""
        groups, labels = self._groups, model.labels_
        homes = groups.homes(labels).items()
        wanted = {cluster: groups.numbers[g] for cluster, g in homes if g in groups.numbers}
        numbers = np.full(labels.max() + 2, -1)  # the last is for rows in no cluster
        numbers[list(wanted)] = list(wanted.values())
        earlier = labels if previous is None else previous
        earlier = np.where(np.isin(earlier, list(wanted.values())), -1, earlier)
        model.renumber(np.where(numbers[labels] >= 0, numbers[labels], earlier))
        homes = groups.homes(model.labels_).items()
        model.cluster_names_ = {n: groups.names[g] for n, g in homes if g in groups.names}
