"""The level of the hierarchy at which its clusters are classes.

The graph proposes one, and must-links move it as far as they look drawn at random. A count, if it
is given, settles it.
"""

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.kernels import trees
from dlms_dist.solvers.clustering.hierarchy import Tree

#: Clusters e times as large must take in this share of the graph's weight,
RESOLUTION = 0.04
#: and this times the share that is still cut, since a noisy graph has more to gain by chance.
NOISE_RESOLUTION = 0.28
#: The smallest estimate of the class size over all levels is too low by about this factor.
CLASS_SIZE_BIAS = 1.3
#: With this many random must-links, they and the graph have an equal say in the level.
LEVEL_LINKS = 15
#: Merging by evidence starts from clusters that are this many nats smaller than the level's.
CAUTION = 1.0
#: A pair is not one of look-alikes if more rows than this lie nearer than the partner.
LOOK_ALIKES = 128
#: Pairs count as picked by eye if the first share are not look-alikes, and as random at the second.
RANDOM_SHARES = 0.08, 0.25

#: The pairs of each kind whose ranks are counted; the share's standard error is then 0.03.
_RANKED = 256
#: Levels that hold fewer of the must-links give no steady estimate of the class size.
_LEAST_RECALL = 0.25


class Levels:
    """The cuts of a ``tree`` of rows, by the mean logarithm of the size of a row's cluster."""

    def __init__(self, tree: Tree, must: np.ndarray) -> None:
        self._merges, self._n = tree.merges, tree.n_leaves
        self._history = trees.replay(tree.merges.leaves, self._n, must)
        sizes = self._history.sizes.astype(np.float64)
        joined = sizes.sum(axis=1)
        self._log_sizes = _running(joined * np.log(joined) - (sizes * np.log(sizes)).sum(axis=1))
        self._log_sizes /= self._n

    def of_graph(self) -> float:
        """The level that minimises ``cut + resolution * level``, at the resolution of its cut."""
        cut = 1 - _running(self._merges.weights) / self._n
        seen, merges, resolution = set(), -1, 2 * RESOLUTION
        while merges not in seen:
            seen.add(merges)
            merges = int(np.argmin(cut + resolution * self._log_sizes))
            resolution = RESOLUTION + NOISE_RESOLUTION * cut[merges]
        return float(self._log_sizes[merges])

    def of_links(self) -> tuple[float, float]:
        """The level with the best BCubed F by the must-links, and the size of a typical class."""
        _, sizes, ends, joins = self._history
        count = max(1, len(joins))
        recall = _running(np.bincount(joins, minlength=len(sizes) + 1)[:-1]) / count
        mates = 1 + _running((ends * sizes[:, ::-1].astype(np.float64)).sum(axis=1)) / (2 * count)
        # While clusters are pure, a must-link's cluster-mates over the recall is its class's size.
        steady = recall >= _LEAST_RECALL
        size = CLASS_SIZE_BIAS * np.min(mates[steady] / recall[steady], initial=self._n)
        return float(self._log_sizes[np.argmax(recall / (mates + size))]), float(size)

    def merges(self, level: float) -> int:
        """How many merges reach a level."""
        return min(int(np.searchsorted(self._log_sizes, level)), len(self._merges.heights))

    def height(self, level: float) -> float:
        """The log affinity at which a level is reached."""
        return float(np.append(0, self._merges.heights)[self.merges(max(level, 1e-9))])


def _running(steps: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(steps, dtype=np.float64))


def randomness(rows: Blocks, links: np.ndarray) -> float:
    """From 0 if ``links`` join look-alikes among the unit ``rows``, to 1 if they look random.

    Only random pairs say anything by their absence.
    """
    links = links[:: -(-len(links) // _RANKED) or 1]
    if not len(links):
        return 0.0
    named, places = np.unique(links, return_inverse=True)
    first, second = rows.take("metric-ranks", named)[places.T]
    bars = np.einsum("ij,ij->i", first, second)
    ranks = rows.sum("metric-ranks", _count_nearer, queries=first, bars=bars)
    share = np.count_nonzero(ranks > LOOK_ALIKES) / (len(links) + LEVEL_LINKS)
    return float(np.interp(share, RANDOM_SHARES, (0, 1)))


def _count_nearer(rows: np.ndarray, *, queries: np.ndarray, bars: np.ndarray) -> np.ndarray:
    return np.count_nonzero(rows @ queries.T > bars, axis=0)
