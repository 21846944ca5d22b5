"""Tuning with pairs: ``PairSearchCV``, and the refusal of scikit-learn's folds of rows."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dlms_dist import ConstrainedClustering, PairSearchCV, TraceRatio, split_pairs
from tests.cases import blobs, pairs_of, stored

X, LABELS = blobs(120, 12)
PAIRS = pairs_of(LABELS, 240)
MODEL, GRID = TraceRatio(max_iter=0, random_state=0), {"n_components": [1, 3], "ridge": [0.1, 99]}


def test_the_search_is_the_loop_over_folds_of_pairs():
    search = PairSearchCV(MODEL, GRID).fit(stored(X, (50, 12)), **PAIRS)
    results = search.cv_results_
    expected = np.array(
        [
            [
                clone(MODEL).set_params(**params).fit(X, **a).score(X, **b)
                for a, b in split_pairs(**PAIRS)
            ]
            for params in results["params"]
        ]
    )
    assert expected.shape == (4, search.n_splits_) and len(set(expected.ravel())) > 8
    assert_allclose(results["split2_test_score"], expected[:, 2])
    assert_allclose(results["mean_test_score"], expected.mean(axis=1))
    assert search.best_params_ == results["params"][expected.mean(axis=1).argmax()]
    assert results["param_ridge"].tolist() == [0.1, 99, 0.1, 99]
    best = clone(MODEL).set_params(**search.best_params_).fit(X, **PAIRS)
    assert_allclose(search.transform(X), best.transform(X), atol=1e-9)
    assert_allclose(search.score(X, **PAIRS), best.score(X, **PAIRS))
    assert not hasattr(search, "predict") and not hasattr(MODEL, "components_")


def test_it_finds_the_number_of_clusters():
    rows, labels = 9 * np.eye(12)[LABELS] + X, LABELS
    search = PairSearchCV(ConstrainedClustering(), {"n_clusters": [2, 4, 12]}, cv=2)
    assert search.fit(rows, **PAIRS).best_params_ == {"n_clusters": 4}
    assert len(set(zip(search.predict(rows), labels, strict=True))) == 4


@pytest.mark.parametrize("routing", [False, True])
def test_a_pipeline_is_given_the_pairs(routing):
    expected = PairSearchCV(MODEL, GRID).fit(StandardScaler().fit_transform(X), **PAIRS)
    with sklearn.config_context(enable_metadata_routing=routing):
        last = clone(MODEL).set_fit_request(must_link=True, cannot_link=True) if routing else MODEL
        grid = {f"traceratio__{name}": values for name, values in GRID.items()}
        search = PairSearchCV(make_pipeline(StandardScaler(), last), grid).fit(X, **PAIRS)
    assert_allclose(search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])


def test_trials_share_a_seed_and_leave_the_checkpoint_alone(tmp_path):
    model = TraceRatio(2, init="random", max_iter=0, checkpoint=tmp_path / "c")
    search = PairSearchCV(model, {"tol": [0.1, 0.2]}, refit=False).fit(X, **PAIRS)
    assert_array_equal(*search.cv_results_["mean_test_score"])
    assert not (tmp_path / "c").exists()
    with pytest.raises(NotFittedError, match="refit=True"):
        search.transform(X)


def test_a_score_of_ones_own_and_failed_fits():
    def narrow(model, X, must_link, cannot_link):
        return -len(model.components_)

    search = PairSearchCV(MODEL, {"n_components": [3, 2, 99]}, scoring=narrow)
    with pytest.raises(ValueError, match="n_components=99 is more than"):
        search.fit(X, **PAIRS)
    with pytest.warns(Warning):
        search.set_params(error_score=np.nan).fit(X, **PAIRS)
    assert (search.best_params_, search.best_score_) == ({"n_components": 2}, -2)


@pytest.mark.parametrize(
    ("search", "pairs", "message"),
    [
        (PairSearchCV(MODEL, GRID), {}, "needs pairs"),
        (PairSearchCV(MODEL, {"rigde": [1]}), PAIRS, "Invalid parameter 'rigde'"),
        (PairSearchCV(MODEL, GRID, scoring="accuracy"), PAIRS, "scoring must be a function"),
        (PairSearchCV(MODEL, GRID, cv=1), PAIRS, "cv must be a whole number of at least 2"),
    ],
)
def test_mistakes_are_named(search, pairs, message):
    with pytest.raises(ValueError, match=message):
        search.fit(X, **pairs)


@pytest.mark.parametrize(
    "links",
    [PAIRS["must_link"], [[0, 4], [1, 5]], np.tile([0, 4], (len(X), 1))],
    ids=["out of range", "in range", "as many as rows"],
)
def test_folds_of_rows_are_refused(links):
    pairs, pipeline = {"must_link": links}, make_pipeline(StandardScaler(), MODEL)
    for job in (
        lambda: GridSearchCV(MODEL, {"ridge": [1]}).fit(X, **pairs),
        lambda: GridSearchCV(pipeline, {}).fit(X, traceratio__must_link=links),
        lambda: cross_val_score(MODEL, X, params=pairs),
        lambda: cross_val_predict(ConstrainedClustering(), X, params=pairs),
    ):
        with pytest.raises(ValueError, match=r"renumber the rows .* Use dlms_dist\.PairSearchCV"):
            job()


class Supervised(BaseEstimator):
    """It draws its own pairs from the labels of the rows that it is given."""

    def fit(self, X, y):
        self.model_ = clone(MODEL).fit(X, **pairs_of(y, 50))
        return self

    def score(self, X, y):
        return self.model_.score(X, **pairs_of(y, 50))


def test_searches_that_keep_pairs_right_are_allowed():
    assert min(cross_val_score(Supervised(), X, LABELS, cv=2, error_score="raise")) > 0.5
    GridSearchCV(MODEL, {"ridge": [1]}, cv=2, error_score="raise").fit(X)
    whole = [(np.arange(len(X)),) * 2]
    GridSearchCV(MODEL, {"ridge": [1]}, cv=whole, error_score="raise").fit(X, **PAIRS)
