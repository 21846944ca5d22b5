"""One scale for a collection of 16-bit and floating-point images."""

import csv

import dask
import numpy as np
import pytest
import tifffile

from dlms_dist import ConstrainedClustering, ingest, load, open_store
from dlms_dist.cli.main import main
from dlms_dist.workflows.collection import find_source
from tests.pictures import pattern

GREY = pattern(0, shape=(60, 60)).astype(np.uint16)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set(scheduler="threads"):
        yield tmp_path


@pytest.fixture
def write(scratch):
    def save(folder, images, **options):
        (scratch / folder).mkdir(exist_ok=True)
        for name, values in images.items():
            tifffile.imwrite(scratch / folder / f"{name}.tif", values, **options)
        return folder

    return save


def rows(folder, **options):
    names = [name[:-4] for name in ingest(folder, f"{folder}.zarr", **options).items]
    return dict(zip(names, open_store(f"{folder}.zarr")[:].astype(float), strict=True))


def assert_dim_and_bright(found, place=np.s_[:]):
    assert found["bright"][place].mean() > 120
    assert found["bright"][place].mean() / found["dim"][place].mean() == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize(
    ("dtype", "value", "place"),
    [
        ("u2", 65535, np.s_[5, 5]),
        ("u2", 50000, np.s_[5:7, 5:7]),
        ("u2", 65535, np.s_[:40]),
        ("i2", -32768, np.s_[:40]),
        ("i2", 32767, np.s_[:40]),
        ("i4", 2**31 - 1, np.s_[:40]),
        *(("f4", value, np.s_[:40]) for value in (-9999, -3.4e38, 9.97e36, np.nan, np.inf)),
        ("f8", -1.7e308, np.s_[:40]),
        ("f4", 1e6, np.s_[5, 5]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_hot_pixels_and_markers_do_not_set_the_scale(write, dtype, value, place):
    images = {"dim": (GREY * 4).astype(dtype), "bright": (GREY * 16).astype(dtype)}
    for image in images.values():
        image[place] = value
    assert_dim_and_bright(rows(write("p", images)), np.s_[40:])


def test_a_declared_no_data_value_is_black(write):
    images = {"dim": GREY * 4, "bright": GREY * 16}
    images["bright"][:40] = 54321
    found = rows(write("p", images, extratags=[(42113, "s", 0, "54321")]))
    assert_dim_and_bright(found, np.s_[40:])
    assert not found["bright"][:40].any()


def test_small_cells_in_a_dark_field_set_the_scale(write):
    images = {name: GREY.repeat(4, 0).repeat(4, 1) // 4 for name in ("dim", "bright")}
    images["dim"][100:106, 100:106], images["bright"][100:106, 100:106] = 5000, 20000
    assert_dim_and_bright(rows(write("p", images), size=240), np.s_[100:106, 100:106])


def test_one_stray_file_does_not_set_the_scale(write):
    images = {str(level): GREY * level for level in range(5, 12)} | {"stray": GREY * 250}
    assert_dim_and_bright(rows(write("p", images | {"dim": GREY * 4, "bright": GREY * 16})))


def test_integers_and_floats_share_a_scale_only_in_the_same_units(write):
    assert_dim_and_bright(rows(write("p", {"dim": GREY * np.float32(4), "bright": GREY * 16})))
    found = rows(write("q", {"8": GREY.astype("u1"), "16": GREY * 257, "float": GREY / 255}))
    for row in found.values():
        np.testing.assert_array_equal(row, GREY)


@pytest.mark.parametrize("values", [GREY + 29000, GREY * 10.0 - 1000, GREY / 10 - 40, GREY * 1e-9])
def test_any_units_keep_their_contrast(write, values):
    row = rows(write("p", {"a": values}))["a"]
    assert np.corrcoef(row.ravel(), GREY.ravel())[0, 1] > 0.999
    assert row.std() > 55


@pytest.mark.filterwarnings("error")
def test_masks_and_blank_images(write):
    found = rows(write("p", {"mask": (GREY > 128) * np.uint16(65535), "nan": GREY * np.nan}))
    np.testing.assert_array_equal(found["mask"], (GREY > 128) * 255)
    assert not found["nan"].any()


@pytest.mark.parametrize("scale", [{"integer": (5, 5)}, {"uint16": (0, 9)}, (0, 9), 4095])
def test_a_scale_that_makes_no_sense_is_refused(write, scale):
    with pytest.raises(ValueError, match="scale must give"):
        ingest(write("p", {"a": GREY}), "store", scale=scale)


def cells(level, seeds):
    return {f"{level}-{seed}": pattern(0, seed).astype("u2") * level for seed in seeds}


def test_assign_and_the_pages_apply_the_stored_scale(write, capsys):
    write("p", cells(3, range(15)) | cells(12, range(15)))
    assert main(["cluster", "p", "--clusters", "2", "--method", "kmeans", "--out", "r"]) == 0
    scale = load("r/model.zarr").preprocessing_["scale"]
    stored = dict(zip(ingest("p", "p.zarr").items, open_store("p.zarr")[:], strict=True))
    collection = find_source("p.zarr").open("", overwrite=False)
    np.testing.assert_array_equal(collection.pictures([0], 99)[0], stored[collection.items[0]])

    write("dim", cells(3, range(15)))
    np.testing.assert_array_equal(rows("dim", scale=scale)["3-0"], stored["3-0.tif"])
    outputs = []
    for data in ("dim", "dim.zarr"):
        capsys.readouterr()
        assert main(["assign", "r", data]) == 0
        outputs.append(list(csv.reader(capsys.readouterr().out.splitlines())))
    assert outputs[0] == outputs[1]

    ingest("dim", "own.zarr")
    assert main(["assign", "r", "own.zarr"]) == 1
    assert "scale=" in capsys.readouterr().err


def test_a_model_refuses_a_store_with_another_scale(write):
    ingest(write("p", cells(12, range(20))), "p.zarr")
    ingest(write("dim", cells(3, range(2))), "dim.zarr")
    model = ConstrainedClustering(2, random_state=0).fit("p.zarr")
    with pytest.raises(ValueError, match="scale="):
        model.predict("dim.zarr")
