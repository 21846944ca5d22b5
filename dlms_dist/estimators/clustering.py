"""Clusters from pairs."""

from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.metrics import silhouette_score
from sklearn.utils.validation import check_is_fitted

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.sources import Data
from dlms_dist.estimators import steps
from dlms_dist.estimators.base import Estimator, choice, give_back, size, whole_number
from dlms_dist.estimators.choosing import Choice, choose_features
from dlms_dist.estimators.dlms import DLMS
from dlms_dist.estimators.folds import hit_rates
from dlms_dist.estimators.projection import Projection
from dlms_dist.kernels.neighbours import on_sphere, whiten
from dlms_dist.solvers.clustering import extension, questions
from dlms_dist.solvers.clustering.clustering import cluster_core, core_size, label_all
from dlms_dist.solvers.clustering.known import (
    given_doubts,
    matching_numbers,
    number_known,
    with_known,
)
from dlms_dist.solvers.clustering.propagation import Answers, estimate_noise
from dlms_dist.solvers.clustering.reach import reach
from dlms_dist.solvers.clustering.selection import informative_rows
from dlms_dist.solvers.clustering.voters import AnchorVoters, CentreVoters, Voters
from dlms_dist.solvers.common.centred import project_rows, sample_rows
from dlms_dist.solvers.common.descent import Checkpoint
from dlms_dist.solvers.common.pairs import Pairs, check_pairs

MAX_CLUSTERS = 2000
MAX_SUGGESTIONS = 100_000


class ConstrainedClustering(
    ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, Estimator
):
    """Clusters of images or rows, guided by pairs that are marked the same or different.

    The rows become features, ``DLMS`` projects those, and the projection is whitened by what
    varies within clusters. The features and the whitening are chosen on held-out must-links.
    Pairs count as evidence, so some may be wrong. ``docs/clustering.md`` has the details.

    Parameters
    ----------
    n_clusters : int or "auto"
        At most 2,000. With ``"auto"`` the pairs set how fine the clusters are.
    features : {"auto", "pixels", "patches"} or a transformer
        ``"auto"`` chooses between ``PatchCodes`` and pixels for images, and leaves (n, d) rows as
        they are. Another library's transformer is fitted on a sample of up to 20,000 rows.
    embedding : estimator or "passthrough", optional
        By default a ``DLMS``, fitted on the core: all rows up to 10,000, and otherwise 8,000 to
        32,000 that hold many pairs. One that is given is fitted on all rows.
        ``DCA`` and ``DUCA`` need ``known_labels``.
    method : {"graph", "kmeans"}
        Cut a neighbour graph, or run pairwise-constrained k-means.
    checkpoint : path or URL, optional
        Where the embedding saves each iteration. The same call resumes from it.
    random_state : int, RandomState or Generator, optional

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
        Clusters are numbered from the largest, except that a known label below ``n_clusters_``
        is its cluster's number.
    confidence_ : ndarray of shape (n,)
        The model's belief in each label, from 0 to 1.
    n_clusters_ : int
    features_ : "pixels" or the fitted transformer
    embedding_ : the fitted estimator or "passthrough"
    recipe_ : dict
        The settings of the whitening that were chosen.
    noise_ : float
        The estimated share of wrong answers.
    doubtful_pairs_ : ndarray of shape (q, 2)
        The pairs with at least a one-in-five chance of being wrong, likeliest first.
    doubts_ : ndarray of shape (q,)
        Those chances.
    """

    labels_: np.ndarray
    numbers_: np.ndarray

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        features: Any = "auto",
        embedding: Any = None,
        method: str = "graph",
        checkpoint: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.features = features
        self.embedding = embedding
        self.method = method
        self.checkpoint = checkpoint
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        must_link: Any = None,
        cannot_link: Any = None,
        known_labels: Any = None,
    ) -> Self:
        """Cluster X, on the active Dask client if there is one.

        Parameters
        ----------
        X : array, memmap, Dask array, Zarr array, path or URL of shape (n, d) or (n, h, w[, c])
        y : ignored
        must_link, cannot_link : arrays of shape (m, 2), optional
            Row numbers of pairs that are the same, and that are different.
        known_labels : array of shape (n,), optional
            Whole numbers, with -1 where the label is unknown. They are taken as certain.
        """
        method = choice("method", self.method, "graph", "kmeans")
        if isinstance(self.features, str):
            choice("features", self.features, "auto", "pixels", "patches")
        if isinstance(self.embedding, str):
            choice("embedding", self.embedding, "passthrough")
        checkpoint = None if self.checkpoint is None else Checkpoint(self.checkpoint)
        with self._fitting(X, checkpoint) as data:
            given = check_pairs(must_link, cannot_link, data.n_rows)
            values, known = number_known(known_labels, data.n_rows, "known_labels")
            count = self._count(data.n_rows, len(values))
            seed, data = self._seed(), data.cached()
            rng = np.random.default_rng(seed)
            pairs = with_known(given, known, rng)
            if core_size(data.n_rows, data.width, count or 0) < data.n_rows:
                extension.require_room(data.blocks, pairs, count or 1, count or 1)
            begun = checkpoint.sizes if checkpoint else None
            if begun and self.embedding is not None:
                begun = begun[0], None
            chosen = choose_features(self.features, data, pairs, known, count, seed, begun)
            self.features_, recipe, guess = chosen.features, chosen.recipe, chosen.guess
            width = getattr(self.features_, "_n_features_out", data.width)
            rows = informative_rows(
                data.n_rows, pairs, known, core_size(data.n_rows, width, guess), rng
            )
            answers = Answers(pairs, known).among(rows)
            points = self._embed_core(data, Answers(pairs, known), rows, chosen, seed, checkpoint)
            core = cluster_core(points, answers, recipe, count, guess, method, rng)
            self.recipe_, self.whitening_ = asdict(recipe), core.whitening
            self.n_clusters_, self.reach_ = core.beliefs.count, reach(core, rng)
            verdicts = label_all(core, answers, lambda: self._units(data), pairs, known)
            self._keep(verdicts, pairs, given, known, values)
        return self

    def transform(self, X: Any) -> Any:
        """X in the space that is clustered, as unit float32 rows; lazy for stored X."""
        data = self._new_data(X)
        return give_back(data, self._units(data), "embed", self._n_features_out, np.float32)

    def predict(self, X: Any) -> Any:
        """The nearest cluster for each row, without pairs; lazy for stored X."""
        data = self._new_data(X)
        return give_back(data, self._predict(data), "predict", None, np.int64)

    def assign(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each new row's cluster, or -1 if it fits none, and the confidence in that cluster."""
        options = {"voters": self._voters(), "numbers": self.numbers_, "reach": self.reach_}
        labels, confidence = (
            self._units(self._new_data(X)).map(extension.judge, **options).gather("assign")
        )
        return labels, confidence

    def score(
        self, X: Any, y: Any = None, *, must_link: Any = None, cannot_link: Any = None
    ) -> float:
        """The mean of the hit rates of ``predict`` on must-links and on cannot-links.

        Chance is 0.5. Use pairs that the fit did not see, as from ``split_pairs``. Without pairs,
        this is the cosine silhouette of up to 2,000 rows.
        """
        data = self._new_data(X)
        pairs = check_pairs(must_link, cannot_link, data.n_rows)
        if len(pairs):
            rows = np.unique(pairs.links)
            labels = self._predict(data.select(rows)).gather("predict")
            return hit_rates(labels, pairs.among(rows, data.n_rows))[0]
        rows = sample_rows(data.n_rows, 2000, np.random.default_rng(0))
        units = self._units(data.select(rows)).gather("embed")
        labels = extension.predict(units, voters=self._voters(), numbers=self.numbers_)
        if not 1 < len(np.unique(labels)) < len(labels):
            return 0.0
        return float(silhouette_score(units, labels, metric="cosine"))

    def suggest_pairs(
        self,
        X: Any,
        *,
        n_pairs: int = 100,
        must_link: Any = None,
        cannot_link: Any = None,
        known_labels: Any = None,
    ) -> np.ndarray:
        """The pairs most worth asking about next, of shape (n_pairs, 2), the best first.

        X is the data that the model was fitted on, and the rest are the answers so far. No
        suggestion has an answer that those give or imply, so a tiny X may yield fewer.
        """
        data = self._new_data(X)
        if whole_number("n_pairs", n_pairs, 0) > MAX_SUGGESTIONS:
            raise ValueError(f"n_pairs={n_pairs} is more than the limit of {MAX_SUGGESTIONS:,}")
        if data.n_rows != len(self.labels_):
            raise ValueError(
                f"X has {data.n_rows} rows, but the model was fitted on {len(self.labels_)}; "
                "suggestions are for the fitted data"
            )
        pairs = check_pairs(must_link, cannot_link, data.n_rows)
        rng = np.random.default_rng([self._seed(), len(pairs)])
        known = number_known(known_labels, data.n_rows, "known_labels")[1]
        labels = np.argsort(self.numbers_)[np.searchsorted(np.sort(self.numbers_), self.labels_)]
        rows = questions.candidate_rows(self.confidence_, n_pairs, rng)
        units = self._units(data.select(rows)).gather("embed")
        return questions.choose_questions(
            rows,
            units,
            labels,
            self.confidence_,
            with_known(pairs, known, rng),
            known,
            n_pairs,
            rng,
        )

    def renumber(self, previous: Any) -> Self:
        """Give each cluster the number of the earlier cluster that it overlaps most.

        ``previous`` has an earlier number for each fitted row, or -1. A cluster without a match
        takes a number that was not in use. ``predict`` and ``assign`` follow.
        """
        check_is_fitted(self)
        values, earlier = number_known(previous, len(self.labels_), "previous")
        old, labels = np.unique(np.append(self.labels_, self.numbers_), return_inverse=True)
        new = matching_numbers(labels[: len(earlier)], len(old), earlier, values)
        self.labels_, self.numbers_ = np.split(new[labels], [len(earlier)])
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.whitening_.shape[1] + 1

    def _count(self, n_rows: int, n_known: int) -> int | None:
        if n_known > MAX_CLUSTERS:
            raise ValueError(f"known_labels has {n_known} labels; the limit is {MAX_CLUSTERS}")
        if isinstance(self.n_clusters, str):
            choice("n_clusters", self.n_clusters, "auto")
            return None if n_rows > 1 else 1
        limit = f"the limit of {MAX_CLUSTERS}" if n_rows > MAX_CLUSTERS else f"n_samples = {n_rows}"
        given = whole_number("n_clusters", self.n_clusters, 1)
        count = size("n_clusters", given, 0, min(n_rows, MAX_CLUSTERS), limit)
        if n_known > count:
            raise ValueError(f"known_labels has {n_known} labels, but n_clusters={count}")
        return count

    def _embed_core(
        self,
        data: Data,
        answers: Answers,
        rows: np.ndarray,
        chosen: Choice,
        seed: int,
        checkpoint: Checkpoint | None,
    ) -> np.ndarray:
        """Fit ``embedding_``, and give the core's ``rows`` in it, centred."""
        principal, basis = chosen.principal, None
        if self.embedding is None:
            data = steps.compact(data, rows)
        if principal is None or isinstance(self.features_, str):
            features = steps.apply(self.features_, data)
        else:
            features = data.replaced(principal.rows)
        if self.embedding is None:
            # The rarer must-links are, the more of them are slips, which must not remove the
            # very directions that part two clusters.
            ridge = 10 + (len(answers.pairs) / max(1, len(answers.pairs.must))) ** 2 / 5
            if principal and principal.width >= 1.15 * chosen.n_components:  # room to choose in
                basis = principal.basis
            self.embedding_ = DLMS(chosen.n_components, ridge=ridge, random_state=seed)
            answers, rows = answers.among(rows), np.arange(len(rows))
        else:
            self.embedding_ = steps.fresh(self.embedding, "embedding", seed)
        embedded = steps.embed(self.embedding_, features, answers, seed, checkpoint, basis)
        points = embedded.take("gather-core", rows)
        self.centre_ = points.mean(axis=0, dtype=np.float64)
        return points - self.centre_.astype(np.result_type(points.dtype, np.float32))

    def _keep(
        self,
        verdicts: extension.Verdicts,
        pairs: Pairs,
        given: Pairs,
        known: np.ndarray,
        values: np.ndarray,
    ) -> None:
        self.voters_, self.confidence_ = asdict(verdicts.voters), verdicts.confidence
        usable = values < self.n_clusters_
        wanted = np.where(np.append(usable, False)[known], known, -1)
        self.numbers_ = matching_numbers(
            verdicts.labels, self.n_clusters_, wanted, values[usable], compact=True
        )
        self.labels_ = self.numbers_[verdicts.labels]
        links, doubts = pairs.links, verdicts.doubts
        if pairs is not given:  # only the user's own answers can be mistakes
            links, doubts = given.links, given_doubts(pairs, given, doubts, len(known))
        order = np.flatnonzero(doubts >= 0.2)
        order = order[np.argsort(-doubts[order], kind="stable")]
        self.noise_ = estimate_noise(doubts)
        self.doubtful_pairs_, self.doubts_ = links[order], doubts[order]

    def _voters(self) -> Voters:
        check_is_fitted(self)
        return (AnchorVoters if "votes" in self.voters_ else CentreVoters)(**self.voters_)

    def _units(self, data: Data) -> Blocks:
        if data.item_shape != tuple(self.item_shape_):
            data = replace(data, item_shape=tuple(self.item_shape_))
        features = steps.apply(self.features_, data)
        if isinstance(step := self.embedding_, Projection):
            # One product, as narrow as the whitening, in place of two.
            mean = step.mean_ + self.centre_ @ step.components_
            return project_rows(features, mean, step.components_.T @ self.whitening_).map(on_sphere)
        embedded = steps.apply(step, features).blocks
        return embedded.map(whiten, matrix=self.whitening_, centre=self.centre_)

    def _predict(self, data: Data) -> Blocks:
        return self._units(data).map(
            extension.predict, voters=self._voters(), numbers=self.numbers_
        )
