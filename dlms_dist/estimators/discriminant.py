"""Discriminant component analysis (S. Y. Kung, "Compressive Privacy", 2017)."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.sources import Data
from dlms_dist.estimators.base import (
    choice,
    give_back_rows,
    number,
    pairs_for,
    require_aligned,
    size,
    whole_number,
)
from dlms_dist.estimators.labels import number_labels
from dlms_dist.estimators.projection import Embedding
from dlms_dist.solvers.common.centred import Centred, project_rows
from dlms_dist.solvers.discriminant.components import NO_SIGNAL, Problem, discriminants
from dlms_dist.solvers.discriminant.features import MAX_LANDMARKS, choose_landmarks, features


class Discriminant(Embedding):
    """What ``DCA`` and ``DUCA`` share."""

    n_components: int | None
    ridge: float | None
    kernel: str | None
    gamma: float | None
    degree: int
    n_landmarks: int | None

    @abstractmethod
    def _problem(self, with_private: bool) -> Problem:
        """The validated parameters, but for the ridge."""

    def inverse_transform(self, Z: Any) -> Any:
        """The least-squares guess, of shape (n, d), at the flat rows whose projection is ``Z``."""
        check_is_fitted(self)
        return give_back_rows(Z, [self.patterns_], self.mean_)

    def score(
        self, X: Any, y: Any = None, *, must_link: Any = None, cannot_link: Any = None
    ) -> float:
        """A figure from 0 to 1, higher for a better model.

        With ``y``, it is the projection's separability over the most that so many classes can
        have. With pairs alone, it is the chance that a must-link is shorter than a cannot-link.
        """
        require_aligned(X, y=y)
        data = self._new_data(X)
        pairs = pairs_for(X, data, must_link, cannot_link)
        if y is None and len(pairs):
            return self._pair_score(data, pairs)
        rows = self._project(data).persist("project")
        projected = data.holding(rows, self._n_features_out, data.float_type)
        model = DCA(ridge=0, random_state=0).fit(projected, y)
        return float(model.eigenvalues_.sum() / (len(model.classes_) - 1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _project(self, data: Data) -> Blocks:
        if self.kernel_ is None:
            return super()._project(data)
        return project_rows(features(data, self.kernel_), self.feature_mean_, self.components_.T)

    def _fit(self, X: Any, y: Any, private: Any = None) -> Self:
        require_aligned(X, y=y, private=private)
        with self._fitting(X) as data:
            classes, labels = number_labels(y, "y", data.n_rows)
            if private is not None:
                private = number_labels(private, "private", data.n_rows)[1]
            self._solve(data, labels, private)
            self.classes_: np.ndarray = classes[self.classes_]
        return self

    def _fit_labelled(self, data: Data, labels: np.ndarray, private: Any = None) -> Self:
        """Fit to the rows whose integer labels are known; -1 is unknown."""
        with self._fitting(data):
            self._solve(data, labels, private)
        return self

    def _solve(self, data: Data, labels: np.ndarray, private: np.ndarray | None) -> None:
        problem, seed = self._problem(private is not None), self._seed()
        known = np.flatnonzero((labels if private is None else np.minimum(labels, private)) >= 0)
        self.classes_, labels = np.unique(labels[known], return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y must have at least 2 classes, got {len(self.classes_)} class(es)")
        wanted = len(self.classes_) - 1 if problem.utility else 0
        if private is not None:
            others, private = np.unique(private[known], return_inverse=True)
            wanted += len(others) - 1 if problem.private < 0 else 0
        data = data.select(known)
        self.kernel_ = self._kernel(data, np.random.default_rng(seed))
        rows = data if self.kernel_ is None else features(data, self.kernel_).cached()
        limit = f"X allows: it has n_samples = {rows.n_rows} and n_features = {rows.width}"
        k = size("n_components", self.n_components, wanted, min(rows.n_rows, rows.width), limit)
        problem = replace(problem, ridge=self._ridge(rows, hiding=problem.private > 0))
        found = discriminants(rows, labels, private, problem, k, seed)
        if self.n_components is None and not problem.fisher:
            k = self._with_signal(found.values, problem)
        W = found.components[:, :k]
        self.components_ = np.ascontiguousarray(W.T)
        self.eigenvalues_, self.ridge_ = found.values[:k].copy(), found.ridge
        self.mean_, cross = found.mean, found.scattered[:, :k]
        inverse = np.linalg.pinv(W.T @ cross, rtol=1e-10, hermitian=True)
        if self.kernel_ is not None:
            self.feature_mean_ = found.mean
            original = Centred(data, np.random.default_rng(seed))
            original.project(np.empty((data.width, 0)))
            projected = project_rows(rows, found.mean, W)
            self.mean_, cross = original.mean, original.back_project(projected, "reduce-patterns")
        self.patterns_ = inverse @ cross.T

    def _ridge(self, rows: Data, hiding: bool) -> float:
        if self.ridge is not None:
            return number("ridge", self.ridge)
        # More rows need less of it. It also keeps a component from turning to avoid private signal.
        return min(1e-4 if hiding else 1e-3, 0.01 * rows.width / rows.n_rows)

    def _kernel(self, data: Data, rng: np.random.Generator) -> dict[str, Any] | None:
        if (
            self.kernel is None
            or choice("kernel", self.kernel, "linear", "rbf", "poly") == "linear"
        ):
            return None
        degree = whole_number("degree", self.degree, 1) if self.kernel == "poly" else 0
        gamma = None if self.gamma is None else number("gamma", self.gamma, positive=True)
        limit = f"the {data.n_rows} labelled rows or the limit of {MAX_LANDMARKS} allow"
        count = size("n_landmarks", self.n_landmarks, 1000, min(data.n_rows, MAX_LANDMARKS), limit)
        return choose_landmarks(data, count, gamma, degree, rng)

    @staticmethod
    def _with_signal(values: np.ndarray, problem: Problem) -> int:
        count = int((values > NO_SIGNAL).sum())
        if not count and problem.private > 0:
            raise ValueError(
                "no direction shows y without showing the private labels as much, as happens when "
                "they determine y; lower beta, or conditional, to allow some of them through"
            )
        return max(1, count)


class DCA(Discriminant):
    """The directions that best show the classes: ``eig(S_B, S + rho I)``.

    S is the total scatter, and S_B the scatter between the classes. ``docs/discriminant.md`` has
    the details.

    Parameters
    ----------
    n_components : int, optional
        By default those that carry any signal, at most L - 1 for L classes. Further ones are the
        leading principal directions among those in which the class means do not differ.
    ridge : float, optional
        rho, in units of the largest eigenvalue of the within-class scatter S_W. By default
        0.01 d / n, at most 0.001. Kung uses 0.02.
    fisher : bool
        Solve ``eig(S, S_W + rho I)``, the Fisher variant.
    kernel : {None, "rbf", "poly"}
        Work on Nystroem features of ``exp(-gamma |x - l|^2)`` or ``(1 + gamma x'l) ** degree``,
        for centred rows x and l.
    gamma : float, optional
        By default one over the mean square distance between rows.
    degree : int
    n_landmarks : int, optional
        How many rows the features are built on. By default 1,000. The model holds these rows.
    random_state : int, RandomState or Generator, optional

    Attributes
    ----------
    components_ : ndarray of shape (k, d), or (k, n_landmarks) with a kernel
        W', with ``W'(S + rho I)W = I``; in the Fisher variant, ``W'(S_W + rho I)W = I``.
    eigenvalues_ : ndarray of shape (k,)
        From the largest down. Except in the Fisher variant, they are signal-to-power ratios.
    patterns_ : ndarray of shape (k, d)
        What ``inverse_transform`` adds to ``mean_`` for each unit of each component.
    mean_ : ndarray of shape (d,)
    classes_ : ndarray of shape (L,)
    ridge_ : float
        rho itself.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        ridge: float | None = None,
        fisher: bool = False,
        kernel: str | None = None,
        gamma: float | None = None,
        degree: int = 2,
        n_landmarks: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.ridge = ridge
        self.fisher = fisher
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, must_link: Any = None, cannot_link: Any = None) -> Self:
        """Fit the model, on the active Dask client if there is one.

        Parameters
        ----------
        X : array, memmap, Dask array, Zarr array, path or URL of shape (n, d) or (n, h, w[, c])
        y : n labels of any type
            Rows whose label is None are left out.
        must_link, cannot_link : ignored
        """
        return self._fit(X, y)

    def _problem(self, with_private: bool) -> Problem:
        if with_private:
            raise ValueError("DCA takes no private labels; use DUCA to hide them")
        return Problem(fisher=bool(self.fisher))


class DUCA(Discriminant):
    """The directions that show one set of classes and hide a private set.

    They are ``eig(alpha S_BU - beta (S_BP + conditional S_BP|U), S + rho I)``. The hiding is
    something to measure, and no guarantee of privacy. Other parameters, and the attributes, are
    those of ``DCA``.

    Parameters
    ----------
    n_components : int, optional
        By default those with a positive eigenvalue. Further ones show more of the private classes.
    alpha, beta : float
        The weights of the scatters between the utility classes and between the private ones.
        ``alpha=0, beta=-1`` finds the directions that an intruder would use.
    conditional : float
        The weight of the scatter between private classes within each utility class, which is what
        a nearest-neighbour classifier reads. At 0 the method is Kung's. It is off unless beta > 0.
    ridge : float, optional
        As in ``DCA``, but by default at most 0.0001 while labels are being hidden.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        conditional: float = 10.0,
        ridge: float | None = None,
        kernel: str | None = None,
        gamma: float | None = None,
        degree: int = 2,
        n_landmarks: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.beta = beta
        self.conditional = conditional
        self.ridge = ridge
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        private: Any = None,
        must_link: Any = None,
        cannot_link: Any = None,
    ) -> Self:
        """As ``DCA.fit``, with n ``private`` labels to hide. Without them this is DCA."""
        return self._fit(X, y, private)

    def _problem(self, with_private: bool) -> Problem:
        alpha, beta = number("alpha", self.alpha), number("beta", self.beta, signed=True)
        conditional = number("conditional", self.conditional) * max(beta, 0)
        if not with_private:
            return Problem()
        if not alpha and beta >= 0:
            raise ValueError("with alpha=0, beta must be negative, or nothing is left to show")
        return Problem(alpha, beta, conditional)


def separability(X: Any, y: Any, *, random_state: Any = 0, **options: Any) -> float:
    """``tr((S + rho I)^-1 S_B)``: 0 where the class means coincide, up to L - 1 for L classes.

    ``X`` and ``y`` are as for ``DCA.fit``. The ``options`` are ``DCA``'s ``ridge``, ``kernel``,
    ``gamma``, ``degree`` and ``n_landmarks``, so that kernels can be compared.
    """
    model = DCA(None, fisher=False, random_state=random_state, **options)
    return float(model.fit(X, y).eigenvalues_.sum())
