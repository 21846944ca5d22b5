"""Which pairs to ask about next.

Most questions set a doubtful item beside a sure member of its likeliest cluster, where either
answer teaches something. The rest test the clusters themselves, which the model is sure of even
when it has joined two classes or split one.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dlms_dist.kernels.classes import class_sums
from dlms_dist.kernels.dense import unit_rows
from dlms_dist.kernels.neighbours import nearest
from dlms_dist.solvers.clustering.graph import intersect
from dlms_dist.solvers.common.pairs import Pairs

_POOL = 4000
#: The clusters that an item is asked about are among this many nearest.
_LIKELY = 8


class Implied:
    """What chains of answers imply: must-links make groups, and cannot-links part whole groups."""

    def __init__(self, pairs: Pairs, known: np.ndarray) -> None:
        n_rows = len(known)
        links = coo_array((np.ones(len(pairs.must)), tuple(pairs.must.T)), (n_rows, n_rows))
        self.group = connected_components(links, directed=False)[1]
        self._size = np.int64(n_rows)
        low, high = np.sort(self.group[pairs.cannot], axis=1).T
        self._apart = np.append(np.sort(low * self._size + high), np.iinfo(np.int64).max)
        self._labelled = np.zeros(n_rows, bool)
        self._labelled[self.group[known >= 0]] = True
        self._asked: set[int] = set()

    def ask(self, first: int, second: int) -> bool:
        """Whether the answer is open. If so, no other pair from the same two groups is."""
        low, high = sorted((self.group[first], self.group[second]))
        key = int(low * self._size + high)
        if low == high or key in self._asked or self._apart[self._apart.searchsorted(key)] == key:
            return False
        if self._labelled[low] and self._labelled[high]:
            return False
        self._asked.add(key)
        return True


def candidate_rows(confidence: np.ndarray, n_pairs: int, rng: np.random.Generator) -> np.ndarray:
    """The sorted rows to choose among: the most doubtful, and a sample of all."""
    n = len(confidence)
    size = _POOL // 2 + n_pairs // 4
    if n <= 2 * size + n_pairs:
        return np.arange(n)
    doubtful = np.argpartition(confidence, n_pairs + size // 2)[: n_pairs + size // 2]
    return np.union1d(doubtful, rng.choice(n, size, replace=False))


def choose_questions(
    rows: np.ndarray,
    units: np.ndarray,
    labels: np.ndarray,
    confidence: np.ndarray,
    pairs: Pairs,
    known: np.ndarray,
    n_pairs: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Up to ``n_pairs`` open pairs among ``rows``, whose unit rows are ``units``.

    ``labels`` and ``confidence`` are those of all rows.
    """
    implied = Implied(pairs, known)
    asker = _Asker(rows, units, labels, confidence, pairs, implied, rng)
    items, clusters, rest = asker.about_items(), asker.about_clusters(n_pairs), asker.any_open()
    found: list[tuple[int, int]] = []
    while len(found) < n_pairs:
        structural = len(found) % 10 in (0, 4, 7)
        sources = (clusters, items, rest) if structural else (items, clusters, rest)
        pair = next((pair for source in sources for pair in source), None)
        if pair is None:
            break
        found.append(pair)
    return np.sort(np.array(found, np.int64).reshape(-1, 2), axis=1)


def _centres(units: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    return unit_rows(class_sums(units, labels, count))


class _Asker:
    """Streams of open pairs, the best first. Rows are numbered by their place in ``rows``."""

    def __init__(
        self,
        rows: np.ndarray,
        units: np.ndarray,
        labels: np.ndarray,
        confidence: np.ndarray,
        pairs: Pairs,
        implied: Implied,
        rng: np.random.Generator,
    ) -> None:
        self.rows, self.units, self.implied, self.rng = rows, units, implied, rng
        # Only the clusters that these rows are in matter, however many there are in all.
        present, self.labels = np.unique(labels[rows], return_inverse=True)
        self.confidence, self.count, self.pairs = confidence[rows], len(present), pairs
        self.all_labels = np.where(np.isin(labels, present), np.searchsorted(present, labels), -1)
        self.sizes = np.bincount(implied.group)[implied.group[rows]]
        by_label = np.argsort(self.labels, kind="stable")
        clusters = np.split(by_label, np.cumsum(np.bincount(self.labels))[:-1])
        self.members = [self._sure(members) for members in clusters]

    def about_items(self) -> Iterator[tuple[int, int]]:
        """A doubtful row, and a sure member of the likeliest cluster not yet ruled out for it."""
        centres = _centres(self.units, self.labels, self.count)
        likely, odds = nearest(self.units, among=centres, count=min(self.count, _LIKELY))
        likely[:, -1] = np.where(
            (likely == self.labels[:, None]).any(1), likely[:, -1], self.labels
        )
        odds[likely == self.labels[:, None]] = 2
        place = np.full(len(self.all_labels), -1)
        place[self.rows] = np.arange(len(self.rows))
        for own, other in (self.pairs.cannot.T, self.pairs.cannot.T[::-1]):
            here = place[own] >= 0
            rows = place[own[here]]
            np.subtract.at(odds, rows, 4 * (likely[rows] == self.all_labels[other[here], None]))
        need = (1.001 - self.confidence) ** 2 * np.where(self.sizes > 1, 0.3, 1)
        # Drawing in proportion to doubt, where taking the top would not, spreads the questions.
        order = np.argsort(self.rng.exponential(size=len(need)) / need)
        for choices in np.take_along_axis(likely, np.argsort(-odds, axis=1), axis=1).T[:3]:
            for row in order:
                if len(members := self.members[choices[row]]):
                    yield from self._first_open(row, self.rng.choice(members, 3))

    def about_clusters(self, n_pairs: int) -> Iterator[tuple[int, int]]:
        """Typical rows of two parts of one cluster, or of two nearby clusters, untested first."""
        size = min(len(self.rows) // 3, 500, max(3 * self.count, n_pairs))
        if size < 2:
            return
        centres = self.units[self.rng.choice(len(self.rows), size, replace=False)]
        for _ in range(4):  # steps of k-means
            cells = nearest(self.units, among=centres, count=1).numbers[:, 0]
            centres = _centres(self.units, cells, size)
        cells = intersect(cells, self.labels)
        if cells.max() >= _POOL:  # clusters this many and small are tested by their items
            return
        weight = np.bincount(cells).astype(float)
        centres = _centres(self.units, cells, len(weight))
        fit = np.einsum("ij,ij->i", self.units, centres[cells]) + self.confidence
        order = np.lexsort((-fit, cells))
        typical = order[np.searchsorted(cells[order], np.arange(len(weight)))]
        owner = self.labels[typical]
        linked = np.bincount(cells, self.sizes > 1)
        cosines = centres @ centres.T
        same = owner[:, None] == owner
        share = weight / np.bincount(owner, weight)[owner]
        apart = 1 - cosines @ np.diag(share) @ (owner[:, None] == np.arange(self.count))
        need = np.sqrt(weight) * apart[np.arange(len(owner)), owner] / (1 + linked)
        for cell in np.argsort(-need * self.rng.uniform(0.5, 1, len(need))):
            inside = self.rng.random() < 0.6
            odds = weight * (same[cell] if inside else ~same[cell])
            odds *= (1.01 - cosines[cell]) ** (2 if inside else -8)
            odds[cell] = 0
            others = np.argsort(-odds * self.rng.uniform(0.3, 1, len(odds)))[:3]
            yield from self._first_open(typical[cell], typical[others])

    def any_open(self) -> Iterator[tuple[int, int]]:
        """Every open pair, for when the better ones run out."""
        leaders = self.rng.permutation(
            np.unique(self.implied.group[self.rows], return_index=True)[1]
        )
        for gap in range(1, len(leaders) // 2 + 1):
            for row, other in zip(leaders, np.roll(leaders, gap), strict=True):
                yield from self._first_open(row, [other])

    def _sure(self, members: np.ndarray) -> np.ndarray:
        order = np.argsort(-self.confidence[members], kind="stable")
        return members[order[: 1 + int(0.3 * len(members))]]

    def _first_open(self, row: int, others: Iterable[int]) -> Iterator[tuple[int, int]]:
        for other in others:
            if self.implied.ask(self.rows[row], self.rows[other]):
                yield self.rows[row], self.rows[other]
                return
