"""Clusters from pairs."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.metrics import silhouette_score
from sklearn.utils.validation import check_is_fitted

from dlms_dist.blocks.digests import digest_rows
from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.sources import Data
from dlms_dist.estimators import steps
from dlms_dist.estimators.base import (
    Estimator,
    choice,
    give_back,
    pairs_for,
    require_aligned,
    size,
    whole_number,
)
from dlms_dist.estimators.folds import hit_rates
from dlms_dist.estimators.hearing import Hearing, record_evidence
from dlms_dist.estimators.interview import batch
from dlms_dist.estimators.projection import Projection
from dlms_dist.estimators.quality import Quality, assess
from dlms_dist.kernels import trees
from dlms_dist.kernels.neighbours import on_sphere, whiten
from dlms_dist.solvers.clustering import anchors, job, newcomers
from dlms_dist.solvers.clustering.anchors import Anchors
from dlms_dist.solvers.clustering.answers import (
    MAX_ANSWERS,
    Answer,
    as_answers,
    as_pairs,
    check_answers,
    is_chained,
    unpacked,
)
from dlms_dist.solvers.clustering.checkpoint import ClusteringCheckpoint
from dlms_dist.solvers.clustering.copies import Copies, find_copies
from dlms_dist.solvers.clustering.known import matching_numbers, number_known, with_known
from dlms_dist.solvers.clustering.sampling import find_suspects
from dlms_dist.solvers.common.centred import project_rows, sample_rows
from dlms_dist.solvers.common.pairs import Pairs, together

MAX_CLUSTERS = 1_000_000
MAX_SUGGESTIONS = 100_000
#: A pair is listed as doubtful from this chance of being wrong.
_DOUBTFUL = 0.2


class ConstrainedClustering(
    ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, Estimator
):
    """Clusters of images or rows, guided by pairs that are marked the same or different.

    The rows become features, ``DLMS`` projects those, and the projection is whitened by what
    varies within classes. The clusters come from a hierarchy over the rows' neighbour graph.
    Pairs count as evidence, so some may be wrong. ``docs/clustering.md`` has the details.

    Parameters
    ----------
    n_clusters : int or "auto"
        At most 1,000,000. With ``"auto"`` the graph and the pairs set how fine the clusters are,
        and a row that belongs to none gets -1.
    features : {"auto", "pixels", "patches"} or a transformer
        ``"auto"`` is ``PatchCodes`` for images, and leaves (n, d) rows as they are. Another
        library's transformer is fitted on a sample of up to 20,000 rows.
    embedding : estimator or "passthrough", optional
        By default a ``DLMS``. ``DCA`` and ``DUCA`` need ``known_labels``.
    method : {"graph", "kmeans"}
        ``"kmeans"`` goes on from the graph's clusters with pairwise-constrained k-means.
    checkpoint : path or URL, optional
        Where each stage is saved; by default the embedding's own. The same call resumes from it.
    random_state : int, RandomState or Generator, optional

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
        Clusters are numbered from the largest, except that a known label below ``n_clusters_``
        is its cluster's number.
    confidence_ : ndarray of shape (n,)
        The chance that a row is of its cluster's commonest class, and 0 for -1. It is a guess from
        the graph until ``quality_`` has an audit.
    answers_ : list of Answer
        Those given as ``answers``, and the oracle's.
    quality_ : Quality
        How good the clusters probably are, and what would help most.
    n_clusters_ : int
    max_clusters_ : int
        The most that ``recut`` can give.
    copies_ : ndarray of shape (n,)
        Each row's group of exact or near copies, numbered in the order of their first rows.
    features_ : "pixels" or the fitted transformer
    embedding_ : the fitted estimator or "passthrough"
    noise_ : float
        The estimated share of wrong answers.
    doubtful_pairs_ : ndarray of shape (q, 2)
        The pairs that the clusters break, or that have at least a one-in-five chance of being
        wrong, likeliest first.
    doubts_ : ndarray of shape (q,)
        Those chances.
    """

    labels_: np.ndarray
    numbers_: np.ndarray
    anchors_: dict[str, Any]
    hierarchy_: dict[str, np.ndarray] | None
    max_clusters_: int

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
        answers: Any = (),
        oracle: Callable[[int, int], bool | None] | None = None,
        max_questions: int = 300,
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
        answers : list of Answer or of (a, b, same), optional
            Earlier answers to its own questions, such as ``answers_``.
        oracle : function, optional
            Called with two row numbers, for True (same), False or None (not known). If it raises
            an error, the answers so far are in ``answers_`` and in the checkpoint.
        max_questions : int
            The most calls of ``oracle``, counting those of a run that is resumed.
        """
        method = choice("method", self.method, "graph", "kmeans")
        if isinstance(self.features, str):
            choice("features", self.features, "auto", "pixels", "patches")
        if isinstance(self.embedding, str):
            choice("embedding", self.embedding, "passthrough")
        place = self.checkpoint or getattr(self.embedding, "checkpoint", None)
        checkpoint = None if place is None else ClusteringCheckpoint(place)
        if oracle is not None and not callable(oracle):
            raise ValueError(f"oracle must be a function of two row numbers, got {oracle!r}")
        if whole_number("max_questions", max_questions, 0) > MAX_ANSWERS:
            raise ValueError(f"max_questions={max_questions} is more than {MAX_ANSWERS:,}")
        hearing = Hearing(oracle, max_questions, checkpoint)
        with hearing.keeping(self), self._fitting(X, checkpoint) as data:
            given = pairs_for(X, data, must_link, cannot_link)
            require_aligned(X, known_labels=known_labels)
            values, known = number_known(known_labels, data.n_rows, "known_labels")
            answers, count = check_answers(answers, data.n_rows), self._count(known)
            seed = 0 if place and self.random_state is None else self._seed()
            job.require_room(data.runner, data.n_rows, len(given) + 4 * int((known >= 0).sum()))
            self.features_ = steps.unfitted_features(self.features, data, seed)
            data = data.cached()
            copies = self._copies(data, given, known, count, seed, checkpoint)
            data, labels, pairs = (
                data.select(copies.firsts),
                copies.labels(known),
                copies.pairs(given),
            )
            features = steps.apply(steps.fit_unsupervised(self.features_, data, seed), data)
            self.embedding_ = steps.unfitted_embedding(self.embedding, features, seed)
            chained = is_chained(pairs, len(labels))
            loose, chains = pairs.select(~chained), as_answers(pairs.select(chained))
            features = features.cached()
            suspects = find_suspects(partial(self._some, data, features), loose, len(labels))
            is_taught = np.ones(len(pairs), bool)
            is_taught[np.flatnonzero(~chained & pairs.same)[suspects]] = False
            taught = with_known(pairs.select(is_taught), labels, np.random.default_rng(seed))
            work = job.Job(
                steps.embed(self.embedding_, features, taught, labels, seed, checkpoint),
                loose,
                suspects,
                labels,
                np.bincount(copies.groups),
                count,
                kmeans=method == "kmeans",
                seed=seed,
            )

            def learn(answers: list[Answer]) -> None:
                found = work.run(chains + copies.answers(answers), checkpoint)
                self._keep(found, copies, known, values)
                self._keep_doubts(as_pairs(answers, given), copies, loose, found.doubts)
                self.evidence_ = record_evidence(given, known, answers, seed)

            hearing.run(self, answers, learn)
        return self

    @property
    def answers_(self) -> list[Answer]:
        if "unlearned_answers_" in vars(self):  # those of a fit that was cut short
            return unpacked(vars(self)["unlearned_answers_"])
        return unpacked(self.evidence_["answers"])

    @property
    def quality_(self) -> Quality:
        return assess(self.labels_, self.answers_)

    def __sklearn_is_fitted__(self) -> bool:
        return "labels_" in vars(self)

    def transform(self, X: Any) -> Any:
        """X in the space that is clustered, as unit float32 rows; lazy for stored X."""
        data = self._new_data(X)
        return give_back(data, self._units(data), "embed", self._n_features_out, np.float32)

    def predict(self, X: Any) -> Any:
        """The nearest cluster for each row, without pairs; lazy for stored X."""
        data = self._new_data(X)
        return give_back(data, self._predict(data), "predict", None, np.int64)

    def assign(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each new row's cluster, or -1 if it fits none, and the confidence in that cluster.

        Rows of an unseen class are told by their likeness to each other, so give all at once.
        """
        data = self._new_data(X).cached()
        copies = find_copies(data, digest_rows(data, data.dtype), np.random.default_rng(0))
        units = self._units(data.select(copies.firsts))
        labels, confidence = newcomers.assign(units, **self._anchors())
        return labels[copies.groups], confidence[copies.groups]

    def score(
        self, X: Any, y: Any = None, *, must_link: Any = None, cannot_link: Any = None
    ) -> float:
        """The mean of the hit rates of ``predict`` on must-links and on cannot-links.

        Chance is 0.5. Use pairs that the fit did not see, as from ``split_pairs``. Without pairs,
        this is the cosine silhouette of up to 2,000 rows.
        """
        data = self._new_data(X)
        pairs = pairs_for(X, data, must_link, cannot_link)
        if len(pairs):
            rows = np.unique(pairs.links)
            labels = self._predict(data.select(rows)).gather("predict")
            return hit_rates(labels, pairs.among(rows, data.n_rows))[0]
        rows = sample_rows(data.n_rows, 2000, np.random.default_rng(0))
        units = self._units(data.select(rows)).gather("embed")
        labels = anchors.predict(units, **self._anchors())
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
        pairs = pairs_for(X, data, must_link, cannot_link)
        known = number_known(known_labels, data.n_rows, "known_labels")[1]
        require_aligned(X, known_labels=known_labels)
        return batch(self, data, pairs, known, n_pairs)

    def renumber(self, previous: Any) -> Self:
        """Give each cluster the number of the earlier cluster that it overlaps most.

        ``previous`` has an earlier number for each fitted row, or -1. A cluster without a match
        takes a number that was not in use. ``predict`` and ``assign`` follow.
        """
        check_is_fitted(self)
        values, earlier = number_known(previous, len(self.labels_), "previous")
        order = np.argsort(self.numbers_)
        places = order[np.searchsorted(self.numbers_, self.labels_, sorter=order)]
        self._number(np.where(self.labels_ < 0, -1, places), earlier, values)
        return self

    def recut(self, n_clusters: int) -> Self:
        """Change to coarser or finer clusters, from the stored hierarchy and without a refit.

        ``labels_``, ``predict`` and ``assign`` follow. A cluster keeps the number that it overlaps
        most, and an unplaced row stays so. ``confidence_`` and the doubts remain the fit's.
        """
        check_is_fitted(self)
        if self.hierarchy_ is None:
            raise ValueError("this model is of format version 1, which has no hierarchy; refit it")
        most = self.max_clusters_
        wanted = whole_number("n_clusters", n_clusters, 1)
        count = size("n_clusters", wanted, 0, most, f"the {most:,} that the hierarchy holds")
        clusters = trees.cut(self.hierarchy_["merges"][: most - count], most)
        values, earlier = number_known(self.labels_, len(self.labels_), "labels_")
        self.anchors_ = asdict(Anchors(**self.anchors_).in_clusters(clusters))
        self.n_clusters_ = count
        self._number(
            np.append(clusters, -1)[self.hierarchy_["cells"]], earlier, values, compact=True
        )
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.whitening_.shape[1] + 1

    def _count(self, known: np.ndarray) -> int | None:
        n_rows, n_known = len(known), known.max() + 1
        if isinstance(self.n_clusters, str):
            choice("n_clusters", self.n_clusters, "auto")
            return None
        most = min(n_rows, MAX_CLUSTERS)
        limit = f"n_samples = {n_rows}" if most == n_rows else f"the limit of {most:,}"
        count = size("n_clusters", whole_number("n_clusters", self.n_clusters, 1), 0, most, limit)
        if not n_known <= count <= n_known + np.count_nonzero(known < 0):
            raise ValueError(
                f"known_labels has {n_known} labels and leaves {np.count_nonzero(known < 0)} rows "
                f"unknown, but n_clusters={count}"
                if n_known < count
                else f"known_labels has {n_known} labels, but n_clusters={count}"
            )
        return count

    def _copies(
        self,
        data: Data,
        pairs: Pairs,
        known: np.ndarray,
        count: int | None,
        seed: int,
        checkpoint: ClusteringCheckpoint | None,
    ) -> Copies:
        """The groups that count once, unless they are too few to make ``count`` clusters of."""
        digests = digest_rows(data, data.dtype)
        if checkpoint:
            settings = {"features": repr(self.features_), "seed": seed}
            checkpoint.begin(data, digests, pairs, known, settings)
        if checkpoint and checkpoint.copies is not None:
            copies = Copies(checkpoint.copies)
        else:
            copies = find_copies(data, digests, np.random.default_rng(seed))
            if checkpoint:
                checkpoint.save_copies(copies.groups)
        copies = (copies.without_classes(count) if count else copies).respecting(pairs, known)
        if known.max() + 1 + np.count_nonzero(copies.labels(known) < 0) < (count or 0):
            return Copies(np.arange(data.n_rows, dtype=np.int32))
        return copies

    def _some(self, data: Data, features: Data, rows: np.ndarray) -> Blocks:
        """Some rows of the ``features`` of ``data``, without a pass that computes them all."""
        some = (
            steps.apply(self.features_, data.select(rows))
            if features.costly
            else features.select(rows)
        )
        return some.blocks.map(np.asarray, dtype=some.float_type).persist("metric-screen")

    def _keep(
        self, found: job.Found, copies: Copies, known: np.ndarray, values: np.ndarray
    ) -> None:
        self.centre_, self.whitening_, self.noise_ = found.centre, found.whitening, found.noise
        self.anchors_, self.confidence_ = asdict(found.anchors), found.confidence[copies.groups]
        cells, self.copies_ = found.cells[copies.groups], copies.groups
        self.hierarchy_ = {"cells": cells, "merges": found.merges}
        self.hierarchy_["typical"] = copies.firsts[found.typical]
        self.n_clusters_, self.max_clusters_ = int(found.clusters.max()) + 1, len(found.clusters)
        self._number(np.append(found.clusters, -1)[cells], known, values, compact=True)

    def _number(
        self, labels: np.ndarray, earlier: np.ndarray, values: np.ndarray, compact: bool = False
    ) -> None:
        """Number the clusters ``labels`` by the ``values`` that their rows had ``earlier``."""
        if compact:
            earlier = np.where(np.append(values < self.n_clusters_, False)[earlier], earlier, -1)
        self.numbers_ = matching_numbers(labels, self.n_clusters_, earlier, values, compact)
        self.labels_ = np.append(self.numbers_, -1)[labels]

    def _keep_doubts(self, given: Pairs, copies: Copies, used: Pairs, doubts: np.ndarray) -> None:
        """List the user's doubtful pairs, from the ``doubts`` about those that were ``used``."""
        broken = together(self.labels_, given.links) != given.same
        n, grouped = (
            len(self.labels_),
            Pairs(copies.groups[given.must], copies.groups[given.cannot]),
        )
        keys, wanted = (np.sort(some.links) @ [2 * n, 2] + some.same for some in (used, grouped))
        order = np.argsort(keys)
        places = np.append(order, -1)[np.searchsorted(keys, wanted, sorter=order)]
        is_used = np.append(keys, -1)[places] == wanted
        doubts = np.where(is_used, np.append(doubts, 0)[places], broken)
        listed = np.flatnonzero(broken | (doubts >= _DOUBTFUL))
        listed = listed[np.argsort(-doubts[listed], kind="stable")]
        self.doubtful_pairs_, self.doubts_ = given.links[listed], doubts[listed]

    def _anchors(self) -> dict[str, Any]:
        return {"anchors": Anchors(**self.anchors_), "numbers": self.numbers_}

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
        return self._units(data).map(anchors.predict, **self._anchors())
