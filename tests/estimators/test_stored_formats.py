"""What an earlier release stored still opens. Never remake a sample: add one for a new version.

``version-1`` holds models, a checkpoint and an ingested store, all of generated images, and
``expected.npz`` with those images and what each model made of them when it was saved.
``clustering-version-1`` has the same for clusterings of 10,500 generated rows, and the checkpoints
of two small ones: one with the defaults, and one with its own embedding, stopped at iterate 1.
``version-2`` has a result of generated rows, with its review.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dlms_dist
from dlms_dist.io.catalogue import read_catalogue
from dlms_dist.progress import Iteration, listen
from tests.fits import assert_same_clusters, rounds_of
from tests.scores import accuracy

of_clusterings = pytest.mark.parametrize("stored", ["clustering-version-1"], indirect=True)


@pytest.fixture(params=["version-1"])
def stored(request, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "stored" / f"{request.param}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    with np.load("expected.npz") as expected:
        return dict(expected)


@pytest.mark.parametrize("name", ["dlms", "dictionary", "graph", "kmeans", "duca"])
def test_models_give_what_they_gave(stored, name):
    model = dlms_dist.load(f"{name}.zarr")
    found = model.transform(stored["X"])
    found = found.toarray() if hasattr(found, "toarray") else found
    assert_allclose(found, stored[name], atol=1e-2 * np.abs(stored[name]).max())
    if hasattr(model, "predict"):
        assert_array_equal(model.predict(stored["X"]), stored[f"{name}_labels"])


def test_a_checkpoint_resumes(stored):
    model = dlms_dist.DLMS(4, 6, 2, max_iter=2, tol=0, random_state=0, checkpoint="checkpoint.zarr")
    model.fit(stored["X"], must_link=stored["must_link"], cannot_link=stored["cannot_link"])
    assert_array_equal(model.objective_[:2], dlms_dist.load("dlms.zarr").objective_)
    assert model.objective_[2] < model.objective_[1]


@of_clusterings
@pytest.mark.parametrize("name", ["large", "centres"])
def test_clusterings_predict_and_assign_as_they_did(stored, name):
    dlms_dist.load(f"{name}.zarr").save("again.zarr")
    for model in map(dlms_dist.load, [f"{name}.zarr", "again.zarr"]):
        assert_array_equal(model.predict(stored["new"]), stored[f"{name}_predicted"])
        labels, confidence = model.assign(stored["new"])
        assert_array_equal(labels, stored[f"{name}_assigned"])
        assert_allclose(confidence, stored[f"{name}_confidence"], atol=0.01)
        with pytest.raises(ValueError, match=r"version 1.*refit"):
            model.recut(2)


def cluster(stored, **settings):
    model = dlms_dist.ConstrainedClustering(5, random_state=0, **settings)
    return model.fit(stored["X"], must_link=stored["must_link"], cannot_link=stored["cannot_link"])


@of_clusterings
def test_a_clusterings_checkpoint_of_another_embedding_is_computed_again(stored):
    for _ in range(2):
        assert_same_clusters(cluster(stored, checkpoint="default.zarr"), cluster(stored))


@of_clusterings
def test_a_clusterings_checkpoint_of_the_same_embedding_is_resumed(stored):
    settings = {"embedding": dlms_dist.DLMS(6, max_iter=3, tol=0), "checkpoint": "own.zarr"}
    with listen((events := []).append):
        rounds = rounds_of(lambda: cluster(stored, **settings))
    assert rounds.count("reduce-gradient") == 2
    assert Iteration("DLMS", 1, stored["objective"]) in events
    assert accuracy(stored["labels"], cluster(stored, **settings).labels_) == 100


def test_an_ingested_store_keeps_its_pixels_and_names(stored):
    assert list(read_catalogue("images.zarr").items) == [f"{row}.png" for row in stored["order"]]
    assert_array_equal(dlms_dist.open_store("images.zarr")[:], stored["X"][stored["order"]])


@pytest.mark.parametrize("stored", ["version-2"], indirect=True)
def test_a_reviewed_result_opens_whole(stored):
    result = dlms_dist.load("result")
    assert_array_equal(result.table["cluster"], stored["clusters"])
    assert_array_equal(result.model.predict(stored["X"]), stored["predicted"])
    assert set(result.table["label"].dropna()) == {"first"}
    assert len(result.model.answers_) == 3
    assert result.recut(2).model.n_clusters_ == 2
    again = dlms_dist.cluster_collection(stored["X"], previous=result)
    assert_array_equal(again.table["cluster"], stored["clusters"])
