"""The groups that a user has made certain, by labels and by corrections.

A group is a set of rows that must share a cluster, and that no other group's rows may join. It is
what a correction tells a fit, and what a name belongs to.
"""

from collections.abc import Sequence

import numpy as np

from dlms_dist.workflows.journal import Action, Mark


def present(rows: np.ndarray) -> np.ndarray:
    """Those whose items are in the collection."""
    return rows[rows >= 0]


def commonest(values: np.ndarray) -> int:
    """Of those that are not -1, or -1."""
    found, counts = np.unique(present(values), return_counts=True)
    return int(found[counts.argmax()]) if len(found) else -1


class Groups:
    """At first, those of the labels ``known``, which are called ``label_names``.

    Attributes
    ----------
    pins : ndarray of shape (n,)
        Each row's group, or -1.
    by_hand : ndarray of shape (n,)
        Whether the user placed it. The other pinned rows are labelled, or are anchors.
    aside : ndarray of shape (n,)
        Whether it is to be in no cluster, whatever its pin.
    keys : list of str
        What marks call each group.
    names, numbers : dict
        The name and the cluster number of each group that has one.
    """

    def __init__(self, n_rows: int, known: np.ndarray | None, label_names: Sequence[str]) -> None:
        self.pins = np.full(n_rows, -1, np.int32) if known is None else known.astype(np.int32)
        self.by_hand, self.aside, self._loose = np.zeros((3, n_rows), bool)
        self.names, self.numbers = dict(enumerate(label_names)), dict[int, int]()
        count = self.pins.max() + 1
        self.keys = [f"label {self.names.get(group, group)}" for group in range(count)]
        self._known = {key: group for group, key in enumerate(self.keys)}

    def find(self, mark: Mark) -> int:
        """The group that a mark stands for, or -1 if it is a new one."""
        if mark.group in self._known:
            return self._known[mark.group]
        # Its cluster may have been labelled since.
        return commonest(self.pins[present(mark.anchors)])

    def apply(self, action: Action) -> list[int]:
        """Take in an action, and give the group of each of its marks."""
        rows, kind = present(action.rows), action.kind
        if kind == "split":
            self.pins[rows], had_pins = -1, rows[(self.pins[rows] >= 0) & ~self._loose[rows]]
        groups = list(map(self._group, action.marks))
        if kind in ("aside", "restore"):
            self.aside[rows] = kind == "aside"
        elif kind == "move":
            # Anchors were a guess at what a cluster is, and the move has shown what it is not.
            self.pins[self._loose & np.isin(self.pins, groups[1:])] = -1
            self.pins[rows], self.by_hand[rows] = groups[0], True
            self.aside[rows] = self._loose[rows] = False
        elif kind == "split":
            self.pins[had_pins] = groups[0]
        for mark, group in zip(action.marks, groups, strict=True):
            anchors = present(mark.anchors)
            free = anchors[self.pins[anchors] < 0]
            self.pins[free], self._loose[free] = group, True
            if kind in ("merge", "split"):
                self._loose[anchors] = False
        if kind == "merge":
            self._join(groups[0], groups[1:])
        elif kind == "name":
            self._name(groups[0], action.value)
        return groups

    def _group(self, mark: Mark) -> int:
        if (group := self.find(mark)) < 0:
            group = len(self.keys)
            self.keys.append(mark.group)
        self._known[mark.group], self.numbers[group] = group, mark.number
        return group

    def _join(self, group: int, others: list[int]) -> None:
        others = [other for other in others if other != group]
        self.pins[np.isin(self.pins, others)] = group
        self._known |= {key: group for key, own in self._known.items() if own in others}
        for other in others:
            if name := self.names.pop(other, None):
                self.names.setdefault(group, name)

    def _name(self, group: int, name: str) -> None:
        self.names.pop(group, None)
        if name:
            self._join(group, [other for other, theirs in self.names.items() if theirs == name])
            self.names[group] = name

    @property
    def certain(self) -> np.ndarray:
        """``pins``, without the rows that are set aside."""
        return np.where(self.aside, -1, self.pins)

    def homes(self, labels: np.ndarray) -> dict[int, int]:
        """For each of the clusters ``labels`` that is a group's, that group.

        A group's cluster is the one with most of its rows.
        """
        pins, width = self.certain, len(self.keys)
        rows = np.flatnonzero((pins >= 0) & (labels >= 0))
        keys, counts = np.unique(labels[rows] * np.int64(width) + pins[rows], return_counts=True)
        homes, housed = {}, set()
        for key in keys[np.argsort(-counts, kind="stable")].tolist():
            cluster, group = divmod(key, width)
            if cluster not in homes and group not in housed:
                homes[cluster] = group
                housed.add(group)
        return homes
