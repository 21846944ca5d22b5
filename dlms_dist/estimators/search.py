"""Tuning parameters on folds of the pairs."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from dlms_dist.estimators.base import whole_number
from dlms_dist.estimators.folds import Keywords, split_pairs
from dlms_dist.solvers.common.pairs import check_pairs


def _delegated(name: str) -> Any:
    """A method that calls the best estimator's, and exists if that does."""

    def method(self: PairSearchCV, X: Any, **keywords: Any) -> Any:
        return getattr(self._best(), name)(X, **keywords)

    def exists(self: PairSearchCV) -> bool:
        return hasattr(getattr(self, "best_estimator_", self.estimator), name)

    method.__name__, method.__doc__ = name, f"``best_estimator_.{name}``."
    return available_if(exists)(method)


class PairSearchCV(MetaEstimatorMixin, BaseEstimator):
    """``GridSearchCV`` on folds of the pairs. Every fit sees all rows, so their numbers hold.

    Parameters
    ----------
    estimator : estimator that takes pairs, or a pipeline that ends in one
    param_grid : dict or list of dicts
        As in ``GridSearchCV``.
    scoring : callable, optional
        ``scoring(estimator, X, must_link=, cannot_link=)`` on held-out pairs; higher is better.
        By default the estimator's ``score``.
    cv : int
        The number of folds, as ``n_splits`` in ``split_pairs``.
    refit : bool
        Whether to fit ``best_estimator_`` with all the pairs.
    error_score : "raise" or float
        What a failed fit scores.
    random_state : int or Generator
        It deals the pairs into folds. If the estimator has no ``random_state``, every trial gets
        one and the same from this, so that they differ only in what is being tuned.

    Attributes
    ----------
    best_estimator_, best_params_, best_score_, best_index_, cv_results_, n_splits_
        As in ``GridSearchCV``.
    """

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Callable[..., float] | None = None,
        cv: int = 3,
        refit: bool = True,
        error_score: Any = "raise",
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.scoring = scoring
        self.cv = cv
        self.refit = refit
        self.error_score = error_score
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        must_link: Any = None,
        cannot_link: Any = None,
        **keywords: Any,
    ) -> Self:
        """Try each setting on each fold. ``y`` and other ``keywords`` go whole to every fit."""
        if not (self.scoring is None or callable(self.scoring)):
            raise ValueError(f"scoring must be a function or None, got {self.scoring!r}")
        if not len(pairs := check_pairs(must_link, cannot_link, 2**31)):
            raise ValueError("PairSearchCV needs pairs; without any, use GridSearchCV")
        given = {"must_link": pairs.must, "cannot_link": pairs.cannot}
        rng = np.random.default_rng(self.random_state)
        folds = list(
            split_pairs(**given, n_splits=whole_number("cv", self.cv, 2), random_state=rng)
        )
        seed = int(rng.integers(2**31))

        def learn(params: dict[str, Any], pairs: Keywords, is_trial: bool) -> Any:
            model = clone(self.estimator).set_params(**clone(params, safe=False))
            for name, value in model.get_params().items():
                match name.rpartition("__")[2]:
                    case "random_state" if value is None:
                        model.set_params(**{name: seed})
                    case "checkpoint" if is_trial:  # it would refuse the second trial
                        model.set_params(**{name: None})
            return model.fit(X, y, **_routed(model, pairs), **keywords)

        trial = _Trial(
            lambda params, fold: learn(params, folds[fold][0], True),
            lambda model, fold: self._score(model, X, folds[fold][1]),
        )
        # The "rows" that scikit-learn deals out are the numbers of the folds.
        numbers = np.arange(len(folds))[:, None]
        cv = list(zip(numbers, numbers, strict=True))
        search = GridSearchCV(
            trial, self.param_grid, cv=cv, refit=False, error_score=self.error_score, n_jobs=1
        ).fit(numbers)
        self.__dict__.pop("best_estimator_", None)
        for name in ("best_params_", "best_score_", "best_index_", "cv_results_", "n_splits_"):
            setattr(self, name, getattr(search, name))
        if self.refit:
            self.best_estimator_ = learn(search.best_params_, given, False)
        return self

    predict = _delegated("predict")
    transform = _delegated("transform")
    inverse_transform = _delegated("inverse_transform")

    def score(
        self, X: Any, y: Any = None, *, must_link: Any = None, cannot_link: Any = None
    ) -> float:
        """The best estimator's score on these pairs."""
        return self._score(self._best(), X, {"must_link": must_link, "cannot_link": cannot_link})

    def _best(self) -> Any:
        check_is_fitted(self, "best_estimator_", msg="%(name)s needs a fit with refit=True first")
        return self.best_estimator_

    def _score(self, model: Any, X: Any, pairs: Keywords) -> float:
        if self.scoring:
            return self.scoring(model, X, **pairs)
        while isinstance(model, Pipeline):
            X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
        return model.score(X, **pairs)


def _routed(model: Any, pairs: Keywords) -> Keywords:
    """``pairs`` under the names by which a pipeline hands them to each step that takes them."""
    if not isinstance(model, Pipeline) or get_config()["enable_metadata_routing"]:
        return pairs
    return {
        f"{name}__{kind}": links
        for name, step in model.steps
        if isinstance(step, Pipeline) or _takes_pairs(step)
        for kind, links in _routed(step, pairs).items()
    }


def _takes_pairs(step: Any) -> bool:
    return hasattr(step, "fit") and has_fit_parameter(step, "must_link")


class _Trial(BaseEstimator):
    """What ``GridSearchCV`` tunes in the estimator's place. Its X is the number of a fold."""

    def __init__(self, learn: Callable[..., Any], judge: Callable[..., float]) -> None:
        self.learn, self.judge = learn, judge

    def set_params(self, **params: Any) -> Self:
        self._params = params
        return self

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        self.model_ = self.learn(self._params, X.item())
        return self

    def score(self, X: np.ndarray, y: Any = None) -> float:
        return self.judge(self.model_, X.item())
