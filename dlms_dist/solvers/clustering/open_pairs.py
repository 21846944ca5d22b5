"""The pairs whose answers do not follow from those so far."""

from collections.abc import Iterator

import numpy as np

from dlms_dist.solvers.common.pairs import Pairs, components


class Implied:
    """What chains of answers imply: must-links make groups, and cannot-links part whole groups."""

    def __init__(self, pairs: Pairs, known: np.ndarray) -> None:
        n_rows, labelled = len(known), np.flatnonzero(known >= 0)
        _, firsts, places = np.unique(known[labelled], return_index=True, return_inverse=True)
        must = np.vstack([pairs.must, np.column_stack([labelled, labelled[firsts][places]])])
        self.group = components(must, n_rows)
        self._size = np.int64(n_rows)
        low, high = np.sort(self.group[pairs.cannot], axis=1).T
        self._apart = np.append(np.sort(low * self._size + high), np.iinfo(np.int64).max)
        self.labelled = np.zeros(n_rows, bool)
        self.labelled[self.group[known >= 0]] = True
        self._asked: set[frozenset[int]] = set()

    def are_open(self, links: np.ndarray) -> np.ndarray:
        """Which of ``links`` have an answer that does not follow."""
        low, high = np.sort(self.group[links], axis=-1).T
        keys = low * self._size + high
        is_apart = self._apart[self._apart.searchsorted(keys)] == keys
        return (low != high) & ~is_apart & ~(self.labelled[low] & self.labelled[high])

    def is_open(self, first: int, second: int) -> bool:
        """Whether the answer neither follows, nor would from one that was asked for."""
        is_asked = frozenset(self.group[[first, second]].tolist()) in self._asked
        return not is_asked and bool(self.are_open(np.array([first, second])))

    def ask(self, first: int, second: int) -> bool:
        """Whether the answer is open. If so, no other pair from the same two groups is."""
        if is_open := self.is_open(first, second):
            self._asked.add(frozenset(self.group[[first, second]].tolist()))
        return is_open

    def after(self, answers: Pairs, first: int, second: int) -> bool:
        """Whether an answer would still be open after a few more ``answers``."""
        links = self.group[np.vstack([answers.links, [(first, second)]])]
        groups, links = np.unique(links, return_inverse=True)
        apart = np.column_stack(np.divmod(self._apart[:-1], self._size))
        apart = np.searchsorted(groups, apart[np.isin(apart, groups).all(axis=1)])
        must, cannot = np.split(links[:-1], [len(answers.must)])
        known = np.where(self.labelled[groups], groups, -1)
        return bool(Implied(Pairs(must, np.vstack([cannot, apart])), known).are_open(links[-1]))

    def any_open(self, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
        """Every open pair of groups in a random order, for when the better questions run out."""
        leaders = rng.permutation(np.unique(self.group, return_index=True)[1])
        free = leaders[~self.labelled[self.group[leaders]]]
        for gap in range(len(leaders)):
            for place, row in enumerate(free):
                if self.ask(row, other := leaders[(place + gap) % len(leaders)]):
                    yield int(row), int(other)
