"""Answers about typical rows, and the groups of rows that they make."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import index
from typing import Any, NamedTuple

import numpy as np

from dlms_dist.solvers.common.pairs import Pairs, components

#: What a question was for: to see if part of a group is something else, to find that part's class,
#: to see if two groups are one, to doubt an answer, or to score the clusters.
KINDS = "", "split", "place", "join", "recheck", "audit"
_, SPLIT, PLACE, JOIN, RECHECK, AUDIT = KINDS

#: Some ten hours of answering. Any more pairs are evidence in the graph, whatever their shape.
MAX_ANSWERS = 20_000

#: Pairs are a chain of questions if this share of them touch rows that are in far more than most.
_HUB_SHARE = 0.3


class Answer(NamedTuple):
    """Whether two rows are of the same class: True, False, or None for not known.

    An interview notes the ``kind`` of question. Its ``chance`` is the one that the clusters gave to
    "same" or, in an audit, how much likelier it was to be drawn than a random pair.
    """

    first: int
    second: int
    same: bool | None = None
    kind: str = ""
    chance: float = 0.0


class Join(NamedTuple):
    """An ``answer`` that joined two ``sides``, lists of seeds, between which are net ``votes``."""

    answer: Answer
    sides: tuple[list[int], list[int]]
    votes: int


def check_answers(answers: Iterable[Any] | None, n_rows: int) -> list[Answer]:
    """Validate users' answers."""
    checked = []
    for given in () if answers is None else answers:
        try:
            first, second, same, kind, chance = Answer(*given)
            first, second, chance = index(first), index(second), float(chance)
        except TypeError:
            raise ValueError(f"an answer must be (row, row, same), got {given!r}") from None
        if not (0 <= first < n_rows and 0 <= second < n_rows and first != second):
            raise ValueError(f"{given!r} must name two of the rows 0 to {n_rows - 1}")
        if same is not None and not isinstance(same, bool | np.bool_):
            raise ValueError(
                f"the answer for ({first}, {second}) must be True, False or None, got {same!r}"
            )
        if kind not in KINDS or not (chance > 0 if kind == AUDIT else 0 <= chance <= 1):
            raise ValueError(f"{given!r} has a kind or a chance that no interview gave it")
        checked.append(Answer(first, second, None if same is None else bool(same), kind, chance))
    if len(checked) > MAX_ANSWERS:
        raise ValueError(f"the limit is {MAX_ANSWERS:,} answers; give more as must_link and so on")
    return checked


def evidence(answers: Sequence[Answer]) -> list[Answer]:
    """Those that a fit may learn from. The audit must stay unseen."""
    return [answer for answer in answers if answer.same is not None and answer.kind != AUDIT]


def ends_of(answers: Sequence[Answer]) -> np.ndarray:
    """Their rows, of shape (m, 2)."""
    return np.array([answer[:2] for answer in answers], np.int64).reshape(-1, 2)


def as_pairs(answers: Sequence[Answer], beside: Pairs) -> Pairs:
    """Those that a fit may learn from, after the pairs ``beside`` them. Two may disagree."""
    used = evidence(answers)
    links, same = np.sort(ends_of(used)), np.array([answer.same for answer in used], bool)
    return Pairs(np.vstack([beside.must, links[same]]), np.vstack([beside.cannot, links[~same]]))


def packed(answers: Sequence[Answer]) -> np.ndarray:
    """As numbers of shape (m, 5), to store."""
    table = [
        (a, b, -1 if same is None else same, KINDS.index(k), c) for a, b, same, k, c in answers
    ]
    return np.array(table, float).reshape(-1, 5)


def unpacked(table: np.ndarray) -> list[Answer]:
    """The answers that were ``packed``."""
    return [
        Answer(int(a), int(b), None if same < 0 else bool(same), KINDS[int(kind)], chance)
        for a, b, same, kind, chance in table.tolist()
    ]


def as_answers(pairs: Pairs) -> list[Answer]:
    """The pairs, one by one."""
    return list(map(Answer, *pairs.links.T.tolist(), pairs.same.tolist(), strict=True))


def is_chained(pairs: Pairs, n_rows: int) -> np.ndarray:
    """Which pairs set many rows beside a few, as questions do and random pairs do not."""
    links = pairs.links
    if not 0 < len(links) <= MAX_ANSWERS:
        return np.zeros(len(links), bool)
    degrees = np.bincount(links.ravel(), minlength=n_rows)
    hubs = degrees >= 3 * np.median(degrees[degrees > 0]) + 2
    if not hubs[links].any(axis=1).sum() > _HUB_SHARE * len(links):
        return np.zeros(len(links), bool)
    parts = components(links, n_rows)
    return np.isin(parts[links[:, 0]], parts[hubs])


class Grouping:
    """Seeds in groups, by the ``answers`` between their ``ends``, which come surest first.

    Two groups join if more answers between them say "same" than "different". Seeds that ``start``
    alike are one group from the first, and two of the ``certain`` starts never join.

    Attributes
    ----------
    groups : ndarray of shape (m,)
        Each seed's group, numbered from 0.
    votes : dict
        For two groups with answers between them, "same" less "different".
    joins : list of Join
    """

    def __init__(
        self, start: np.ndarray, certain: np.ndarray, answers: Sequence[Answer], ends: np.ndarray
    ) -> None:
        self._start, self._roots = start, {}
        self._votes: dict[int, Counter[int]] = defaultdict(Counter)
        self._members: dict[int, list[int]] = {}
        self._certain, self.joins = set(start[certain].tolist()), list[Join]()
        starts = start[ends].tolist()
        for answer, (a, b) in zip(answers, starts, strict=True):
            for own, other in ((a, b), (b, a)):
                self._votes[own][other] += 1 if answer.same else -1
                self._roots[own], self._members[own] = own, [own]
        count = -1
        while count < len(self.joins):
            count = len(self.joins)
            for answer, (a, b) in zip(answers, starts, strict=True):
                if answer.same:
                    self._join(answer, self._roots[a], self._roots[b])
        roots = np.arange(len(start))
        roots[list(self._roots)] = list(self._roots.values())
        self.groups = np.unique(roots[start], return_inverse=True)[1]
        numbers = self.groups.tolist()
        self.votes = {
            (numbers[a], numbers[b]): votes
            for a, row in self._votes.items()
            for b, votes in row.items()
            if a != b
        }

    def _join(self, answer: Answer, a: int, b: int) -> None:
        votes, members = self._votes, self._members
        if a == b or votes[a][b] <= 0 or {a, b} <= self._certain:
            return
        if (len(members[a]), a in self._certain) < (len(members[b]), b in self._certain):
            a, b = b, a
        self.joins.append(Join(answer, (members[a], members[b]), votes[a][b]))
        for other, count in votes.pop(b).items():
            if other != b:
                del votes[other][b]
                if other != a:
                    votes[a][other] += count
                    votes[other][a] += count
        self._roots |= dict.fromkeys(members[b], a)
        members[a] = members[a] + members.pop(b)
        if b in self._certain:
            self._certain.add(a)
