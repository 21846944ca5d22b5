"""The level of the hierarchy at which its clusters are classes.

The graph proposes one, and must-links move it as far as they look drawn at random. A count, if it
is given, settles it.
"""

import numpy as np

from dlms_dist.kernels import trees
from dlms_dist.solvers.clustering.hierarchy import Tree

#: Clusters e times as large must take in this share of the graph's weight,
RESOLUTION = 0.035
#: and this times the share that is still cut, since a noisy graph has more to gain by chance.
NOISE_RESOLUTION = 0.33
#: With this many random must-links, they and the graph have an equal say in the level.
LEVEL_LINKS = 50

#: A cluster that is this many times smaller than the mean may be only a few outliers.
_SPECK = 10
#: However far below it the next merge is, a level's threshold falls by at most this many nats.
_MOST_GAP = 4.0
#: Levels that hold fewer of the must-links give no steady estimate of the class size.
_LEAST_RECALL = 0.25


class Levels:
    """The cuts of a ``tree`` of rows, by the mean logarithm of the size of a row's cluster."""

    def __init__(self, tree: Tree, must: np.ndarray) -> None:
        self._tree, self._merges, self._n = tree, tree.merges, tree.n_leaves
        self._history = trees.replay(tree.merges.leaves, self._n, must)
        sizes = self._history.sizes.astype(np.float64)
        joined = sizes.sum(axis=1)
        self._log_sizes = _running(joined * np.log(joined) - (sizes * np.log(sizes)).sum(axis=1))
        self._log_sizes /= self._n

    def of_graph(self, dimensions: float) -> float:
        """The level that minimises ``cut + resolution * level``, at the resolution of its cut."""
        cut = 1 - _running(self._merges.weights) / self._n
        # In few dimensions borders are thin, so any cut is cheap, even through one class.
        least = RESOLUTION * min(1, dimensions / 8) ** 2
        # One cluster of nearly all pairs cuts nothing, and must not win by that alone.
        shares = _running(2 * np.prod(self._history.sizes / self._n, axis=1))
        cut = np.where(shares > 0.9, np.maximum(cut, cut[shares <= 0.9][-1]), cut)
        # A graph that gains less even among its smallest clusters would keep none at all.
        first, second = np.maximum(np.interp((1, 2), self._log_sizes, cut), 1e-3)
        rate = min(np.log(first / second), NOISE_RESOLUTION)
        seen, merges, resolution = set(), -1, 2 * least
        while merges not in seen:
            seen.add(merges)
            merges = int(np.argmin(cut + resolution * self._log_sizes))
            resolution = least + rate * cut[merges]
        return float(self._log_sizes[merges])

    def of_links(self) -> tuple[float, float]:
        """The level with the best BCubed F by the must-links, and the size of a typical class."""
        _, sizes, ends, joins = self._history
        count = max(1, len(joins))
        recall = _running(np.bincount(joins, minlength=len(sizes) + 1)[:-1]) / count
        mates = 1 + _running((ends * sizes[:, ::-1].astype(np.float64)).sum(axis=1)) / (2 * count)
        # While clusters are pure, a must-link's cluster-mates over the recall is its class's size.
        steady = recall >= _LEAST_RECALL
        size = np.min(mates[steady] / recall[steady], initial=self._n)
        return float(self._log_sizes[np.argmax(recall / (mates + size))]), float(size)

    def merges(self, level: float) -> int:
        """How many merges reach a level."""
        return min(int(np.searchsorted(self._log_sizes, level)), len(self._merges.heights))

    def cut(self, level: float) -> np.ndarray:
        """Each leaf's cluster at a level."""
        return self._tree.cut(self.merges(level))

    def of_count(self, count: int) -> float:
        """The coarsest level with ``count`` clusters, not counting specks."""
        sizes, least = self._history.sizes, self._n / count / _SPECK
        gained = (sizes.sum(axis=1) > least).astype(int) - (sizes > least).sum(axis=1)
        enough = np.flatnonzero(self._n * (least < 1) + _running(gained) >= count)
        return float(self._log_sizes[enough[-1]] if len(enough) else np.log(self._n / count))

    def height(self, level: float) -> float:
        """The log affinity between the merge that reaches a level and the next."""
        heights, at = np.append(0, self._merges.heights), self.merges(max(level, 1e-9))
        gap = heights[at] - heights[at + 1] if at + 1 < len(heights) else np.inf
        return float(heights[at] - min(gap / 2, _MOST_GAP))


def _running(steps: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(steps, dtype=np.float64))
