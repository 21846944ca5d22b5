"""Running ``dlms`` in the test's own folder, on a folder of images or on an array."""

import re

import dask
import numpy as np
import pytest
import zarr

from dlms_dist.cli.main import main
from tests.commands import IMAGES, kind_of, write_pairs
from tests.pictures import write_folder


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set(scheduler="threads"):
        yield


@pytest.fixture
def dlms(capsys):
    """Run a command that must succeed or, given ``error``, fail with one line that matches it."""

    def run(command, error=None):
        status = main(command.split())
        out, err = capsys.readouterr()
        assert status == (1 if error else 0), err
        if error:
            assert re.fullmatch(f"dlms: error: .*{error}.*\n", err), err
        return out

    return run


@pytest.fixture
def photos(tmp_path):
    write_folder(tmp_path / "photos", IMAGES)
    write_pairs("pairs.csv", list(IMAGES), [kind_of(name) for name in IMAGES], 150)


@pytest.fixture
def rows():
    """Rows of three classes in rows.npy and rows.zarr, with pairs.csv."""
    rng, labels = np.random.default_rng(0), np.arange(240) % 3
    X = (4 * rng.normal(size=(3, 12))[labels] + rng.normal(size=(240, 12))).astype(np.float32)
    np.save("rows.npy", X)
    zarr.create_array("rows.zarr", data=X, chunks=(50, 5))
    write_pairs("pairs.csv", range(240), labels, 240)
    return X, labels
