"""``save`` and ``load``."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dlms_dist import DLMS, DictionaryLearning, TraceRatio, load
from dlms_dist.io.catalogue import PREPROCESSING
from tests.cases import blobs, stored

X = blobs()[0]


@pytest.fixture
def model():
    return TraceRatio(3, random_state=0).fit(X)


def edit(path, change):
    metadata = json.loads((path / "zarr.json").read_text())
    change(metadata["attributes"]["dlms"])
    (path / "zarr.json").write_text(json.dumps(metadata))


@pytest.mark.parametrize("kind", [DLMS, TraceRatio, DictionaryLearning])
def test_a_loaded_model_is_the_saved_one(kind, tmp_path):
    model = kind(6, random_state=0).fit(X.reshape(-1, 4, 4))
    model.save(tmp_path / "new" / "model.zarr")
    loaded = load(tmp_path / "new" / "model.zarr")
    assert type(loaded) is kind
    assert_equal(vars(loaded), vars(model))
    assert (loaded.transform(X) != model.transform(X)).sum() == 0


@pytest.mark.parametrize(
    "value",
    [
        {1: (2.5, None), "$array": [True, b"\xff"], "class": {}},
        [np.inf, -np.inf, np.nan, 2**70],
        np.array(["é", "two"]),
        np.array([None, "a", (1, 2)], object),
        np.array(["2020-01-01"], "M8[D]"),
        np.zeros((0, 3), np.float32),
        np.array(3, np.int8),
        np.array([True, False]),
        np.datetime64("2020-01-01"),
        np.dtype("f4"),
        np.float32,
    ],
    ids=repr,
)
def test_attached_values_come_back(model, value, tmp_path):
    model.extra_ = value
    model.save(tmp_path / "model")
    back = load(tmp_path / "model").extra_
    assert repr(back) == repr(value)


def test_scikit_learns_estimators_are_saved_inside_ours(model, tmp_path):
    model.features_ = make_pipeline(StandardScaler(), PCA(2)).fit(X)
    # Arrays load in C order, and a product in another order may be rounded otherwise.
    model.features_[-1].components_ = np.ascontiguousarray(model.features_[-1].components_)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model").features_
    for ours, theirs in zip(loaded, model.features_, strict=True):
        assert_equal(vars(ours), vars(theirs))
    assert_array_equal(loaded.transform(X), model.features_.transform(X))


def test_a_model_remembers_how_its_store_was_ingested(model, tmp_path):
    model.fit(stored(X, X.shape, attributes={PREPROCESSING: {"size": [4, 4]}})).save(tmp_path)
    assert load(tmp_path).preprocessing_ == {"size": [4, 4]}
    assert not hasattr(model.fit(X), "preprocessing_")


class Foreign(BaseEstimator):
    pass


@pytest.mark.parametrize("value", [Foreign(), print, np.ones(2, complex)])
def test_a_save_that_fails_leaves_the_earlier_model(model, value, tmp_path):
    model.save(tmp_path / "model")
    model.extra_ = value
    for name in ("model", "other"):
        with pytest.raises(ValueError, match="cannot save"):
            model.save(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert_array_equal(load(tmp_path / "model").components_, model.components_)


def test_save_replaces_a_model_and_nothing_else(model, tmp_path):
    DLMS(2).fit(X).save(tmp_path / "model")
    model.save(tmp_path / "model")
    assert type(load(tmp_path / "model")) is TraceRatio
    (tmp_path / "notes").write_text("mine")
    for target in (tmp_path, tmp_path / "notes"):
        with pytest.raises(ValueError, match="exists and is not a dlms model"):
            model.save(target)
    assert (tmp_path / "notes").read_text() == "mine"


def test_nothing_to_save_or_load(tmp_path):
    with pytest.raises(NotFittedError):
        DLMS().save(tmp_path / "model")
    with pytest.raises(FileNotFoundError, match="no model at"):
        load(tmp_path / "model")


def test_a_newer_format_is_refused(model, tmp_path):
    model.save(tmp_path / "model")
    edit(tmp_path / "model", lambda header: header.update(format_version=99))
    with pytest.raises(ValueError, match="format version 99, newer"):
        load(tmp_path / "model")


def test_a_parameter_added_since_the_save_takes_its_default(model, tmp_path):
    model.save(tmp_path / "model")
    edit(tmp_path / "model", lambda header: header["content"]["state"].pop("ridge"))
    assert clone(load(tmp_path / "model")).get_params() == model.get_params()


@pytest.mark.parametrize("name", ["collections.Counter", "load", "Later", "sklearn.absent.Later"])
def test_only_estimators_are_loaded(model, name, tmp_path):
    model.save(tmp_path / "model")
    edit(tmp_path / "model", lambda header: header["content"].update({"class": name}))
    with pytest.raises(ValueError, match="not a known estimator"):
        load(tmp_path / "model")


def test_a_lost_chunk_is_not_read_as_zeros(model, tmp_path):
    model.save(tmp_path / "model")
    next(path for path in tmp_path.glob("model/*/*/c/**/*") if path.is_file()).unlink()
    with pytest.raises(OSError, match="missing chunk"):
        load(tmp_path / "model")


def test_metadata_requests_come_back(tmp_path):
    links = np.array([[0, 1], [2, 3]])
    with config_context(enable_metadata_routing=True):
        model = TraceRatio(3, random_state=0).set_fit_request(must_link="same", cannot_link=False)
        model.fit(X).save(tmp_path)
        pipeline = make_pipeline(clone(load(tmp_path))).fit(X, same=links)
    assert_array_equal(pipeline[0].components_, model.fit(X, must_link=links).components_)


def test_a_loaded_model_names_no_place_to_write(model, tmp_path):
    def name_places(header):
        state = header["content"]["state"]
        state["checkpoint"] = state["extra_"]["state"]["memory"] = str(tmp_path / "elsewhere")

    model.extra_ = make_pipeline(StandardScaler(), PCA(2))
    model.save(tmp_path / "model")
    edit(tmp_path / "model", name_places)
    load(tmp_path / "model").fit(X).extra_.fit(X)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
