"""The checkpoint of a clustering: its copies, embedding, rounds and answers."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from dlms_dist.blocks.plan import Plan
from dlms_dist.blocks.sources import Data
from dlms_dist.solvers.clustering.answers import Answer, packed, unpacked
from dlms_dist.solvers.clustering.engine import Lesson
from dlms_dist.solvers.common.descent import Checkpoint, identify, plan_of, plan_record
from dlms_dist.solvers.common.pairs import Pairs

_PART = "clustering"


class ClusteringCheckpoint(Checkpoint):
    """To the embedding, it is a ``Checkpoint`` like any other.

    A record of an embedding alone, as format version 1 wrote, is kept whole beside the clustering's
    part. Its iterate is resumed if it is of the same rows, pairs and settings.
    """

    def _own(self, record: dict[str, Any]) -> dict[str, Any] | None:
        self._part = record.get(_PART, {})
        self._alone = {key: value for key, value in record.items() if key != _PART}
        return self._part.get("embedding")

    @property
    def plan(self) -> Plan | None:
        return plan_of(self._part or self._alone)

    def begin(
        self, data: Data, digests: np.ndarray, pairs: Pairs, known: np.ndarray, settings: Any
    ) -> None:
        """Say which job this is, and refuse another job's checkpoint."""
        answers = pairs.links.tobytes() + str(len(pairs.must)).encode() + known.tobytes()
        identity = {
            "data": hashlib.sha256(digests.tobytes() + str(data.item_shape).encode()).hexdigest(),
            "pairs": hashlib.sha256(answers).hexdigest(),
            "settings": settings,
        }
        self.require_same(identity, self._part.get("identity"))
        self._part |= {"identity": identity} | plan_record(data.plan)

    def bind(self, data: Data, pairs: Pairs | None, settings: dict[str, Any]) -> None:
        self._plan, self._identity = data.plan, {"settings": settings}
        self.require_same(self._identity, self.saved and self.saved["identity"])
        theirs = self._alone.get("identity", {})
        is_open = self.saved is None and theirs.get("settings") == settings
        if is_open and theirs == identify(data, pairs, settings):
            self.saved = self._alone

    @property
    def copies(self) -> np.ndarray | None:
        """Each row's group of copies, if they have been found."""
        return self._part.get("copies")

    def save_copies(self, groups: np.ndarray) -> None:
        self._update(copies=groups)

    def lesson(self, key: str) -> Lesson:
        """What the rounds so far have learned, if they were for the count and answers ``key``."""
        saved = self._part.get("rounds")
        return Lesson(**saved["lesson"]) if saved and saved.get("key") == key else Lesson()

    def save_lesson(self, key: str, lesson: Lesson) -> None:
        self._update(rounds={"key": key, "lesson": asdict(lesson)})

    @property
    def answers(self) -> list[Answer]:
        """What an oracle has said so far."""
        return unpacked(self._part["answers"]) if "answers" in self._part else []

    def save_answers(self, answers: Sequence[Answer]) -> None:
        self._update(answers=packed(answers))

    def _write(self, content: dict[str, Any]) -> None:
        self._update(embedding=content, rounds=None)

    def _update(self, **stages: Any) -> None:
        self._part |= stages
        super()._write(self._alone | {_PART: self._part})
