"""Applying and scoring a projection, and the fit that ``DLMS`` and ``TraceRatio`` share."""

from abc import ABC, abstractmethod
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
from scipy.stats import mannwhitneyu
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.sources import Data
from dlms_dist.estimators.base import (
    Estimator,
    give_back,
    give_back_rows,
    number,
    pairs_for,
    size,
    whole_number,
)
from dlms_dist.estimators.starts import digest, require_same_size
from dlms_dist.kernels import dense
from dlms_dist.solvers.common.centred import project_rows
from dlms_dist.solvers.common.descent import Checkpoint, descend
from dlms_dist.solvers.common.pairs import Differences, Pairs
from dlms_dist.solvers.dlms.joint import Settings, Solver, State
from dlms_dist.solvers.dlms.objective import Objective


class Embedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator, ABC):
    """A learned map from each row to a few values."""

    mean_: np.ndarray
    components_: np.ndarray

    def transform(self, X: Any) -> Any:
        """The projection ``(X - mean_) @ components_.T``, of shape (n, k); lazy for stored X."""
        data = self._new_data(X)
        return give_back(
            data, self._project(data), "project", self._n_features_out, data.float_type
        )

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _project(self, data: Data) -> Blocks:
        return project_rows(data, self.mean_, self.components_.T)

    def _pair_score(self, data: Data, pairs: Pairs) -> float:
        rows = self._project(data).persist("project")
        random = np.random.default_rng(0).integers(data.n_rows, size=(10_000, 2))
        row_bytes = self._n_features_out * data.float_type.itemsize
        near, far = (
            Differences(rows, links if len(links) else random, row_bytes).lengths(rows)
            for links in (pairs.must, pairs.cannot)
        )
        wins = mannwhitneyu(far, near, method="asymptotic").statistic
        return float(wins / (len(near) * len(far)))


class Projection(Embedding):
    """An orthonormal projection learned from pairs."""

    n_components: int | None
    max_iter: int
    tol: float
    checkpoint: Any

    @abstractmethod
    def _problem(self, data: Data, k: int) -> tuple[Objective, Settings]:
        """The validated parameters."""

    def fit(self, X: Any, y: Any = None, *, must_link: Any = None, cannot_link: Any = None) -> Self:
        """Fit the model, on the active Dask client if there is one.

        Parameters
        ----------
        X : array, memmap, Dask array, Zarr array, path or URL of shape (n, d) or (n, h, w[, c])
        y : ignored
        must_link, cannot_link : arrays of shape (m, 2), optional
            Row numbers of pairs that are the same, and that are different.
        """
        checkpoint = None if self.checkpoint is None else Checkpoint(self.checkpoint)
        with self._fitting(X, checkpoint, resumed=self._is_warm()) as data:
            self._solve(data, pairs_for(X, data, must_link, cannot_link), checkpoint)
        return self

    def inverse_transform(self, Z: Any) -> Any:
        """The flat rows, of shape (n, d), nearest to the data that have the projection ``Z``.

        They are lazy for stored ``Z``.
        """
        check_is_fitted(self)
        return give_back_rows(Z, [self.components_], self.mean_)

    def score(
        self, X: Any, y: Any = None, *, must_link: Any = None, cannot_link: Any = None
    ) -> float:
        """A figure from 0 to 1, higher for a better model, comparable across settings.

        With pairs, it is the chance that a must-link is shorter than a cannot-link after
        projection; random pairs stand in for a kind that is absent. Without pairs, it is the share
        of X's square about ``mean_`` that the model reproduces.
        """
        data = self._new_data(X)
        pairs = pairs_for(X, data, must_link, cannot_link)
        if not len(pairs):
            shift = self.mean_.astype(data.float_type)
            basis = np.ascontiguousarray(self.components_.T, shift.dtype)
            rows, (kept, total) = data.blocks.scan(
                "project", dense.project_with_squares, shift=shift, basis=basis
            )
            return float((kept - self._coding_error(rows, data)) / total) if total else 1.0
        return self._pair_score(data, pairs)

    def _coding_error(self, rows: Blocks, data: Data) -> float:
        return 0.0

    def _is_warm(self) -> bool:
        return False

    def _start(self, data: Data, k: int) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The P and the D to start from, where they are not to be found anew."""
        return None, None

    def _solve(self, data: Data, pairs: Pairs, checkpoint: Checkpoint | None) -> State:
        n, d = data.n_rows, data.width
        limit = f"X allows: it has n_samples = {n} and n_features = {d}"
        asked = self.n_components
        if self._is_warm():
            asked = require_same_size("n_components", asked, len(self.components_), True)
        k = size("n_components", asked, min(50, n - 1), min(n, d), limit)
        start = self._start(data, k)
        objective, settings = self._problem(data, k)
        if not len(pairs.cannot):
            objective = replace(objective, shrinkage=1.0)
        max_iter, tol = whole_number("max_iter", self.max_iter, 0), number("tol", self.tol)
        seed = self._seed()
        if max_iter or checkpoint or n <= 10 * 4096:  # the sample is then a good part of a read
            data = data.cached()
        if checkpoint:
            identity = asdict(objective) | settings.identity() | {"seed": seed}
            checkpoint.bind(
                data, pairs, identity | ({"start": at} if (at := digest(*start)) else {})
            )
        solver = Solver(data, pairs, objective, settings, seed)
        saved = checkpoint.saved if checkpoint else None
        result = descend(
            type(self).__name__,
            solver.iterate(solver.resume(saved["state"]), len(saved["history"]) - 1)
            if saved
            else solver.iterate(solver.start(*start), 0),
            objective=lambda state: state.objective,
            record=State.record,
            max_iter=max_iter,
            tol=tol,
            monotone=settings.step is None,
            checkpoint=checkpoint,
        )
        self.mean_ = solver.X.mean
        self._keep(result.state)
        self.objective_ = np.array(result.history)
        self.n_iter_ = len(result.history) - 1
        self.stop_reason_ = result.stop_reason
        return result.state

    def _keep(self, state: State) -> None:
        self.components_ = np.ascontiguousarray(state.frame.projection.T)
