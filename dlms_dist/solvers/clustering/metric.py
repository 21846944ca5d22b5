"""The metric: a linear map that shrinks what varies within classes, and keeps what parts them."""

import numpy as np
from scipy.linalg import eigh

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.kernels import dense
from dlms_dist.solvers.clustering.graph import cluster_sums
from dlms_dist.solvers.common.pairs import Differences
from dlms_dist.solvers.common.subspace import descending, effective_dimensions

#: The default embedding's width. More axes help when must-links are many, and hurt when few.
AXES = 256
#: It falls to half of that to keep within this many values, since time and memory grow with it.
_EMBEDDED_VALUES = 1 << 26
#: Before any evidence, an axis varies within classes as this power of its variance. The power falls
#: to the second figure as evidence grows.
FIRST_POWER, LAST_POWER = 0.85, 0.4
#: The prior weighs as much as this many must-links.
PRIOR_LINKS = 25
#: The prior's least share of the scatter within classes.
SHRINKAGE = 0.2
#: The clusters' share of the measured scatter, however many must-links there are.
CLUSTER_SHARE = 0.5
#: The weight that an axis keeps even if it parts no classes. Strangers show on such axes.
LEAST_WEIGHT = 0.2
#: A spectrum is flat if its quartiles differ by the first figure, in nats beyond chance, and not at
#: all from the second. Those of images and embeddings differ by more.
FLAT = 0.15, 0.3
#: The faintest axes are dropped, up to this share of the variance, to speed up the search.
DROPPED = 0.01


def embedding_width(n_rows: int, width: int) -> int:
    """The axes to keep. Whitening few rows in many axes would part them all alike."""
    axes = min(AXES, max(AXES // 2, _EMBEDDED_VALUES // n_rows))
    return max(1, min(axes, int(4 * n_rows**0.5), max(8, n_rows // 3), width, n_rows - 1))


class Metric:
    """The scatters of embedded ``rows``, from which whitenings are learned.

    ``rows`` are kept about their mean and on their principal axes, at unit total variance.
    """

    def __init__(self, rows: Blocks) -> None:
        n = rows.n_rows
        self.centre = rows.sum("metric-scatter", _total) / n
        variances, axes = descending(rows.sum("metric-scatter", _gram, centre=self.centre) / n)
        is_single = rows.take("metric-scatter", np.arange(0)).dtype != np.float64
        least = variances[0] * (1e-6 if is_single else 1e-11)  # any less is rounding
        kept = max(1, np.count_nonzero(variances > least))
        total = variances[:kept].sum() or 1.0
        self._variances = np.maximum(variances[:kept] / total, 1e-30)
        self._flatness, self._floor = _noise_floor(self._variances, n)
        self._axes = axes[:, :kept] / np.sqrt(total)
        self.rows = rows.map(_turn, centre=self.centre, axes=self._axes).persist("metric-axes")

    def of_links(self, must: np.ndarray) -> np.ndarray:
        """The scatter within classes, as the must-links measure it."""
        width = len(self._variances)
        return Differences(self.rows, must, 4 * width).scatter(self.rows, width)

    def of_clusters(self, labels: np.ndarray) -> np.ndarray:
        """The scatter within the clusters ``labels``."""
        between = cluster_sums("metric-clusters", self.rows, labels).sum(
            "metric-clusters", _between
        )
        scatter = len(labels) * np.diag(self._variances) - between
        return scatter / max(1, len(labels) - labels.max() - 1)

    def of_embedding(self, whitening: np.ndarray) -> np.ndarray:
        """The same map, for the embedded rows less ``centre``."""
        return self._axes @ whitening

    def whitening(self, must: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        """The map from ``rows``, given ``must``-links and any clusters, the ``labels``."""
        within, trust = self.of_links(must), len(must) / (len(must) + PRIOR_LINKS)
        if labels is not None and self._flatness < 1:  # white noise has no shape to learn
            clusters = self.of_clusters(labels)
            within, trust = clusters + (1 - CLUSTER_SHARE) * trust * (within - clusters), 1.0
        power = np.interp(trust, (0, 1), (FIRST_POWER, LAST_POWER))
        prior = self._variances ** (power * (1 - self._flatness))
        # Between copies there is only rounding error, which has no shape to learn.
        if trust == 0 or np.trace(within) < 1e-6:
            signal = np.maximum(1 - self._floor / self._variances, 0) + LEAST_WEIGHT / 2
            return self._scaled(np.diag(prior**-0.5 * signal**self._flatness))
        # The geometric mean, so that one column in far larger units does not set the scale.
        ratios = np.maximum(np.diag(within), 1e-4 * self._variances) / prior
        prior, share = prior * np.exp(np.log(ratios).mean()), (1 - SHRINKAGE) * trust
        spreads, axes = eigh(
            np.diag(self._variances), share * within + np.diag((1 - share) * prior)
        )
        between = np.maximum(1 - 1 / np.maximum(spreads, 1e-30), 0)
        return self._scaled(axes * (between + LEAST_WEIGHT) ** (trust**2))

    def _scaled(self, whitening: np.ndarray) -> np.ndarray:
        variances = self._variances @ whitening**2
        order = np.argsort(variances, kind="stable")
        # However far apart the classes are, what varies within them must not count as faint.
        shares = np.minimum(variances, np.median(variances) / DROPPED)[order]
        kept = order[np.cumsum(shares) >= DROPPED * shares.sum()][::-1]
        # Cosines alone would lose the distance from the mean, which matters in few dimensions.
        # ``on_sphere`` adds an axis that keeps it; the scale sets how much that axis weighs.
        whitening, total = whitening[:, kept], variances[kept].sum()
        return whitening * self.dimensions(whitening) / (3 * np.sqrt(max(total, 1e-12)))

    def dimensions(self, whitening: np.ndarray) -> float:
        """How many equal axes the whitened rows are worth."""
        variances = self._variances @ whitening**2
        return effective_dimensions(np.diag(variances / variances.sum()))


def _noise_floor(variances: np.ndarray, n_rows: int) -> tuple[float, float]:
    """From 0 to 1, how far the falling ``variances`` end in white noise, and its highest.

    Over white noise, classes are what stands out, and whitening would sink them into it. Chance
    alone spreads a flat spectrum, by the Marchenko-Pastur law.
    """
    width = len(variances)
    chance = np.sqrt(width / n_rows)
    excess = np.log(variances[width // 4] / variances[3 * width // 4]) - 1.7 * chance
    return float(np.interp(excess, FLAT, (1, 0))), np.median(variances) * (1 + chance) ** 2


def _total(rows: np.ndarray) -> np.ndarray:
    return rows.sum(axis=0, dtype=np.float64)


def _gram(rows: np.ndarray, *, centre: np.ndarray) -> np.ndarray:
    return dense.gram(rows - centre.astype(np.result_type(rows.dtype, np.float32)))


def _turn(rows: np.ndarray, *, centre: np.ndarray, axes: np.ndarray) -> np.ndarray:
    real = np.result_type(rows.dtype, np.float32)
    return ((rows - centre.astype(real)) @ axes.astype(real)).astype(np.float32, copy=False)


def _between(clusters: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    sums, sizes = clusters
    return dense.gram(sums / np.sqrt(sizes, dtype=np.float64))
