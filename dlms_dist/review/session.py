"""A result under review: its journal, and the clusters and questions that follow from that."""

import threading
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from dlms_dist.blocks.sources import Data
from dlms_dist.estimators.interview import Interview
from dlms_dist.io.records import record_version
from dlms_dist.solvers.clustering.answers import Answer
from dlms_dist.workflows import journal, similar
from dlms_dist.workflows.arrangement import Arrangement
from dlms_dist.workflows.jobs import Job
from dlms_dist.workflows.journal import Action
from dlms_dist.workflows.lessons import as_answer
from dlms_dist.workflows.outputs import JOB
from dlms_dist.workflows.result import Collection


class Subject(Protocol):
    """A saved result, and the slow things that can be done with it."""

    @property
    def job(self) -> Job: ...

    @property
    def model(self) -> Any: ...

    def reload(self) -> None:
        """Read the result's folder again."""

    def open(self) -> tuple[Collection, str]:
        """The items, or only their names and why their data are out of reach."""

    def units(self) -> Data:
        """The rows in the learned metric."""

    def update(self) -> None:
        """Fit again with what the journal holds, and replace the result's files."""

    def export(self, out: str, links: bool) -> str:
        """Write named folders or a table, and say what was written."""


class StaleError(Exception):
    """A request is about clusters or a question that another tab, or a fit, has changed."""


class Once[T]:
    """A slow value, made by the first thread that wants it while the others wait."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make, self._lock, self._made = make, threading.Lock(), list[T]()

    def __call__(self) -> T:
        with self._lock:
            if not self._made:
                self._made.append(self._make())
            return self._made[0]


class Fit:
    """One version of the result's files, and what is read from them only when it is wanted."""

    def __init__(self, subject: Subject) -> None:
        self.job, self.model = subject.job, subject.model
        self.version = record_version(f"{self.job.folder}/{JOB}")
        self.named = self.job.without_rows()
        self.opened, self.units = Once(subject.open), Once(subject.units)

    @cached_property
    def folded_names(self) -> list[str]:
        """The items' names, to search."""
        return [name.casefold() for name in self.named.items or map(str, range(self.named.n_items))]

    @cached_property
    def copies(self) -> tuple[np.ndarray, ...]:
        """As ``similar.duplicates`` gives them."""
        return similar.duplicates(self.job, self.model)

    def checked(self, rows: Iterable[int | str]) -> np.ndarray:
        """Row numbers from a request."""
        found = np.array([int(row) for row in rows], np.int64)
        if ((found < 0) | (found >= self.named.n_items)).any():
            raise LookupError("there is no such item")
        return found

    def likeness(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """How near each of the ``others`` is to ``rows``, by the centres of their cells."""
        if not self.has_hierarchy:
            return np.zeros(len(others))
        points, cells = self.model.anchors_["points"], self.model.hierarchy_["cells"]
        query = points[cells[rows][cells[rows] >= 0]].sum(axis=0)
        return np.append(points @ query, 0)[cells[others]]

    @property
    def has_hierarchy(self) -> bool:
        """Format version 1 has none, and questions, splits and cuts need it."""
        return self.model.hierarchy_ is not None


class Clusters:
    """The clusters as the actions leave them. ``sizes`` and ``sureness`` go by number."""

    def __init__(self, arrangement: Arrangement) -> None:
        model = arrangement.corrected()
        self.labels, self.confidence = model.labels_, model.confidence_
        self.names: dict[int, str] = getattr(model, "cluster_names_", {})
        self.groups, self.spare = arrangement.groups, arrangement.spare
        self.sizes = np.bincount(self.labels + 1, minlength=self.spare + 1)[1:]
        total = np.bincount(self.labels + 1, self.confidence, self.spare + 1)[1:]
        self.sureness, self.numbers = total / np.maximum(self.sizes, 1), np.flatnonzero(self.sizes)

    def members(self, number: int) -> np.ndarray:
        """The rows of a cluster, rising."""
        if not (0 <= number < self.spare and self.sizes[number]):
            raise LookupError(f"there is no cluster {number}")
        return np.flatnonzero(self.labels == number)

    def title(self, number: int) -> str:
        """What sentences call a cluster."""
        if number < 0:
            return "no cluster"
        return f"“{self.names[number]}”" if number in self.names else f"cluster {number}"


class Session:
    """The state of a review. The journal is the truth, and all else here follows from it.

    Hold ``lock`` to use it, and call ``refresh`` first: another server or a new fit may have
    written to the folder.
    """

    def __init__(self, subject: Subject) -> None:
        self.lock = threading.RLock()
        self.adopt(subject)

    def adopt(self, subject: Subject) -> None:
        """Start again, with this view of the same folder."""
        with self.lock:
            self.subject, self.fit = subject, Fit(subject)
            self._actions: dict[int, Action] = {}
            self._interview: Interview | None = None
            self._asked: tuple[list[Answer], Answer | None] | None = None
            self._corrections: list[int] | None = None
            self._read()

    def refresh(self) -> None:
        """Take in what others have written."""
        version = record_version(f"{self.folder}/{JOB}")
        if version and version != self.fit.version:  # it has none while its files are swapped
            self.subject.reload()
            self.adopt(self.subject)
        elif journal.size(self.folder) != self._size:
            self._read()

    @property
    def folder(self) -> str:
        return self.fit.job.folder

    @property
    def revision(self) -> str:
        """What changes whenever a page would."""
        return f"{self.fit.version}-{self._size}"

    @property
    def layout(self) -> str:
        """What changes whenever a row or a cluster's number may come to mean another."""
        recut = (a.id for a in self.standing if a.kind in ("cut", "split", "merge") or a.gained)
        return f"{self.fit.version}-{hash(tuple(recut))}"

    @property
    def history(self) -> list[Action]:
        """Every action, undone or not, the first first."""
        return list(self._actions.values())

    @property
    def unlearned(self) -> int:
        """How many actions the fit has yet to learn, or to forget."""
        return len({action.id for action in self.standing} ^ self.fit.job.learned)

    @property
    def answers(self) -> list[Answer]:
        return [as_answer(action) for action in self.standing if action.kind == "answer"]

    def record(self, action: Action) -> None:
        """Put an action on the disk, and only then into effect."""
        self._append(self.fit.job.codec.entry(action))
        self._actions[action.id] = action
        self._follow()

    def reverse(self, action_id: int, *, undo: bool) -> Action:
        """Undo an action, or do it again."""
        if action_id not in self._actions:
            raise LookupError("there is no such action")
        self._append(journal.reversal(action_id, undo=undo))
        (self.undone.add if undo else self.undone.discard)(action_id)
        self._follow()
        return self._actions[action_id]

    def interview(self) -> Interview:
        """The fit's questions, after the answers that stand."""
        if not self.fit.has_hierarchy:
            raise ValueError("this result is of version 0.1.0; choose Update, which fits it again")
        answers = self.answers
        if self._interview is None:
            self._interview = Interview(self.fit.model, answers)
        while (heard := self._interview.answers) != answers[: len(heard)]:
            if heard[:-1] == answers:
                self._interview.undo()
            else:
                self._interview = Interview(self.fit.model, answers)
        for answer in answers[len(heard) :]:
            self._interview.answer(answer, answer.same)
        return self._interview

    def question(self) -> Answer | None:
        """The interview's next, which is worked out once."""
        if self._asked is None or self._asked[0] != self.answers:
            self._asked = self.answers, self.interview().question()
        return self._asked[1]

    def _append(self, entry: journal.Entry) -> None:
        # If another process wrote meanwhile, the sizes now differ, and ``refresh`` reads it all.
        self._size += journal.append(self.folder, [entry])

    def _read(self) -> None:
        self._size, entries = journal.size(self.folder), journal.read(self.folder)
        known, codec = self._actions, self.fit.job.codec
        self._actions = {
            entry["id"]: known.get(entry["id"]) or codec.action(entry)
            for entry in journal.actions_in(entries)
        }
        self.undone = journal.undone_in(entries)
        self._follow()

    def _follow(self) -> None:
        """Bring ``standing`` and ``clusters`` up to date, by as few steps as will do."""
        self.standing = [a for a in self.history if not (a.id in self.undone or a.is_stranded)]
        corrections = [action for action in self.standing if action.kind != "answer"]
        ids, before = [action.id for action in corrections], self._corrections
        if ids == before:
            return
        if ids and ids[:-1] == before:
            self._arrangement.apply(corrections[-1])
        else:
            self._arrangement: Arrangement = Arrangement(self.fit.job, self.fit.model, corrections)
        self._corrections, self.clusters = ids, Clusters(self._arrangement)
