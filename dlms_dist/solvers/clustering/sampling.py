"""How the pairs seem to have been drawn, and which must-links look like mistakes.

Only pairs that were drawn at random say anything by their absence. People pick look-alikes, or
stay in one corner of a collection.
"""

from collections.abc import Callable

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.solvers.common.pairs import Differences, Pairs

#: The share of wrong answers that the first round allows for. Later rounds measure it.
FIRST_NOISE = 0.03
#: Slips are as likely at any length, while true must-links thin out with it. The long ones are
#: suspect if they thin out by less than this, and are no more than this share of the cannot-links.
FLAT_TAIL, MOST_SLIPS = 1.6, 0.15
#: The numbers of must-links between which that is tested. Fewer show no shape, and a metric cannot
#: learn more than this one by one.
SCREENED = 16, 1024

#: The pairs of each kind whose ranks are counted, and the cannot-links whose lengths are.
_RANKED, _MEASURED = 256, 20_000
#: Must-links are grouped by these quantiles of the lengths of the cannot-links.
_BINS = 0, 1 / 64, 1 / 16, 1 / 4, 1


class Sampling:
    """What the unit ``rows``, in a metric that no pair has shaped, tell of the ``pairs``.

    ``spans`` say, for each kind, among how many of a row's nearest its partners lie. The must-links
    that are ``suspects`` are never believed.
    """

    def __init__(self, rows: Blocks, pairs: Pairs, suspects: np.ndarray, seed: int) -> None:
        ranks = _ranks(rows, pairs.must), _ranks(rows, pairs.cannot)
        self.spans = float(np.quantile(ranks[0], 0.9)), float(np.quantile(ranks[1], 0.9))
        self._usual_rank = float(np.median(ranks[0]))
        self._must = pairs.must
        bins, odds = _odds(rows, pairs)
        self.most_noise = float(odds[-1])
        draws = np.random.default_rng(seed).random(len(bins)) * odds[bins]
        self._draws = np.where(suspects, -1, draws)

    def believed(self, noise: float) -> np.ndarray:
        """The must-links, less as many of each length as this share of wrong answers explains.

        With many classes, a few wrong answers are most of the must-links. A fit measures about
        half of the noise, since it follows some wrong answers.
        """
        return self._must[self._draws >= min(self.most_noise, 2 * noise)]

    def randomness(self, clusters: np.ndarray, must: np.ndarray) -> float:
        """From 0 to 1, how far ``must`` reach across and among ``clusters``, as random ones do."""
        sizes, n = np.bincount(clusters), len(clusters)
        reach = self._usual_rank / np.exp(sizes @ np.log(sizes) / n)
        hit = np.bincount(clusters[must[:, 0]], minlength=len(sizes)) > 0
        cover = sizes @ hit / (sizes @ -np.expm1(-len(must) * sizes / n) + 1e-9)
        return float(np.minimum([2 * reach, cover / 0.8], 1).prod() ** 2)


def find_suspects(features: Callable[[np.ndarray], Blocks], pairs: Pairs, n: int) -> np.ndarray:
    """Which must-links look like slips, by the ``features`` of some of the ``n`` rows.

    A metric that learned from a few of those would make them short, and they would pass for true.
    """
    none = np.zeros(len(pairs.must), bool)
    if not (SCREENED[0] <= len(none) <= SCREENED[1] and len(pairs.cannot) >= len(none) / 2):
        return none
    step = -(-len(pairs.cannot) // SCREENED[1])
    some = Pairs(pairs.must, pairs.cannot[::step])
    rows = np.unique(some.links)
    bins, odds = _odds(features(rows), some.among(rows, n))
    is_flat = odds[-2] < FLAT_TAIL * odds[-1] and odds[-1] < MOST_SLIPS * step
    return bins >= len(odds) - 2 if is_flat else none


def _odds(rows: Blocks, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Each must-link's bin by its length, and each bin's must-links for each cannot-link."""
    if not len(pairs.must) or not len(pairs.cannot):
        return np.zeros(len(pairs.must), int), np.zeros(len(_BINS) - 1)
    kinds = pairs.must, pairs.cannot[:: -(-len(pairs.cannot) // _MEASURED)]
    must, cannot = (Differences(rows, kind, 1024).lengths(rows) for kind in kinds)
    bins = np.searchsorted(np.quantile(cannot, _BINS[1:-1]), must)
    odds = np.bincount(bins, minlength=len(_BINS) - 1) / (np.diff(_BINS) * len(pairs.cannot))
    return bins, odds


def _ranks(rows: Blocks, links: np.ndarray) -> np.ndarray:
    links = links[:: -(-len(links) // _RANKED) or 1]
    if not len(links):
        return np.zeros(1)
    named, places = np.unique(links, return_inverse=True)
    first, second = rows.take("metric-ranks", named)[places.T]
    bars = np.einsum("ij,ij->i", first, second)
    return 1 + rows.sum("metric-ranks", _count_nearer, queries=first, bars=bars)


def _count_nearer(rows: np.ndarray, *, queries: np.ndarray, bars: np.ndarray) -> np.ndarray:
    return np.count_nonzero(rows @ queries.T > bars, axis=0)
