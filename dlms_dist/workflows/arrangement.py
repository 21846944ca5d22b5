"""A model's clusters as the user's actions leave them, before a fit has learned from those."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np

from dlms_dist.solvers.clustering.known import matching_numbers, number_known
from dlms_dist.workflows import journal
from dlms_dist.workflows.groups import Groups, commonest, present
from dlms_dist.workflows.jobs import Job
from dlms_dist.workflows.journal import Action, Mark


class Arrangement:
    """The clusters of ``model``, the fit of ``job``, after ``actions``."""

    def __init__(self, job: Job, model: Any, actions: Iterable[Action]) -> None:
        self._model, self._learned = model, job.learned
        self._labels = np.array(model.labels_, np.int64)
        self.groups = Groups(len(self._labels), job.known_labels, job.label_names)
        for action in actions:
            self.apply(action)

    @property
    def labels(self) -> np.ndarray:
        """Each row's cluster, or -1."""
        return np.where(self.groups.aside, -1, self._labels)

    @property
    def spare(self) -> int:
        """A cluster number above all that are or were in use."""
        highest = max(self._labels.max(), self._model.labels_.max())
        return int(max(highest, max(self.groups.numbers.values(), default=-1))) + 1

    def corrected(self) -> Any:
        """A copy of the model with these ``labels_``, ``confidence_`` and ``cluster_names_``."""
        model, groups = copy.copy(self._model), self.groups
        model.labels_ = labels = self.labels
        model.confidence_ = np.where(groups.by_hand, 1, model.confidence_) * (labels >= 0)
        homes = groups.homes(labels).items()
        if groups.names or not groups.keys:  # or else its names are all that is left of its labels
            model.cluster_names_ = {n: groups.names[g] for n, g in homes if g in groups.names}
        return model

    def apply(self, action: Action) -> None:
        """Take in the next action. One that the fit knew is in its clusters already."""
        if action.kind == "answer":
            return
        if action.id not in self._learned:
            self._rearrange(action)
        self.groups.apply(action)

    def _rearrange(self, action: Action) -> None:
        labels = self._labels
        if action.kind == "cut":
            self._cut(action.value)
        elif action.kind == "split":
            labels[present(action.rows)] = self._unused(action.marks[0].number)
        elif action.kind == "move":
            labels[present(action.rows)] = self._number(action.marks[0])
        elif action.kind == "merge":
            numbers = list(map(self._number, action.marks))
            labels[np.isin(labels, numbers[1:])] = numbers[0]

    def _number(self, mark: Mark) -> int:
        """The marked cluster's number now, which is another if a fit has changed it since."""
        group, rows = self.groups.find(mark), present(mark.anchors)
        if group >= 0 and len(pinned := np.flatnonzero(self.groups.pins == group)):
            rows = pinned
        number = commonest(self._labels[rows])
        return number if number >= 0 else self._unused(mark.number)

    def _unused(self, number: int) -> int:
        return self.spare if (self._labels == number).any() else number

    def _cut(self, count: int) -> None:
        """Another level of the hierarchy, for all but the members of the user's own groups."""
        cut = copy.copy(self._model).recut(min(count, self._model.max_clusters_))
        stays = np.isin(self._labels, list(self.groups.homes(self._labels)))
        values, earlier = number_known(self._labels, len(stays), "labels")
        numbers = matching_numbers(cut.labels_, cut.labels_.max() + 1, earlier, values)
        self._labels = np.where(stays, self._labels, np.append(numbers, -1)[cut.labels_])


def standing(entries: list[journal.Entry], codec: journal.Codec) -> list[Action]:
    """The actions that are not undone."""
    undone = journal.undone_in(entries)
    return [codec.action(e) for e in journal.actions_in(entries) if e["id"] not in undone]


def as_reviewed(job: Job, model: Any) -> Any:
    """``model`` or, if its result has been reviewed, ``Arrangement.corrected``."""
    if not (entries := job.entries()):
        return model
    actions = (action for action in standing(entries, job.codec) if not action.is_stranded)
    return Arrangement(job, model, actions).corrected()
