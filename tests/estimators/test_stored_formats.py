"""What an earlier release stored still opens. Never remake a sample: add one for a new version.

Each archive holds models, a checkpoint and an ingested store, all of generated images, and
``expected.npz`` with those images and what each model made of them when it was saved.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dlms_dist
from dlms_dist.io.catalogue import read_catalogue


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


def test_an_ingested_store_keeps_its_pixels_and_names(stored):
    assert list(read_catalogue("images.zarr").items) == [f"{row}.png" for row in stored["order"]]
    assert_array_equal(dlms_dist.open_store("images.zarr")[:], stored["X"][stored["order"]])
