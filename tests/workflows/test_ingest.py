"""Image files into stores."""

import os
import shutil
import zlib
from dataclasses import replace

import dask
import numpy as np
import pytest
import zarr
from PIL import Image

from dlms_dist import ingest, open_store
from dlms_dist.cli.main import main
from dlms_dist.io import stores
from dlms_dist.io.catalogue import read_catalogue, write_catalogue
from dlms_dist.io.images import read_pixels
from dlms_dist.workflows import ingest as workflow
from dlms_dist.workflows.collection import find_source
from tests.pictures import kinds, pattern, write_folder


@pytest.fixture(autouse=True)
def threads():
    with dask.config.set(scheduler="threads"):
        yield


@pytest.fixture
def decoded(monkeypatch):
    """The name of each file as it is decoded."""
    names = []

    def read(path, *rest):
        names.append(os.path.basename(path))
        return read_pixels(path, *rest)

    monkeypatch.setattr(workflow, "read_pixels", read)
    return names


def assert_holds(store, catalogue, images):
    assert sorted(catalogue.items) == sorted(images)
    np.testing.assert_array_equal(open_store(store)[:], [images[name] for name in catalogue.items])


def cut_short(path):
    Image.fromarray(pattern(0, len(path.name))).save(path, "PNG")
    path.write_bytes(path.read_bytes()[: -100 - zlib.crc32(path.name.encode()) % 200])


def test_litter_is_ignored_and_unusable_files_are_listed(tmp_path):
    images = kinds(3, 20)
    litter = ["._a.png", ".ipynb_checkpoints/a.png", "__MACOSX/a.png", "kind0/@eaDir/a.png"]
    copies = [
        "#snapshot",
        "@Recycle",
        "@Recently-Snapshot",
        "~snapshot",
        "@GMT-2026.01.02-03.04.05",
    ]
    litter += [f"{name}/monday/a.png" for name in copies]
    folder = write_folder(tmp_path / "photos", images | dict.fromkeys(litter, pattern(5)))
    for name in ("Thumbs.db", "empty.jpg", "notes.txt"):
        (folder / name).touch()
    (folder / "text.png").write_text("not an image")
    (folder / "gone.png").symlink_to("nowhere")
    (folder / "kind0" / "loop").symlink_to(folder)
    frames = [Image.fromarray(pattern(kind)) for kind in range(2)]
    frames[0].save(folder / "pages.tiff", save_all=True, append_images=frames[1:])
    damaged = [f"cut{'x' * number}.png" for number in range(9)]
    for name in damaged:
        cut_short(folder / name)
    store = folder / "inside.zarr"
    catalogue = ingest(folder, store)
    assert_holds(store, catalogue, images)
    reasons = {name: reason[:7] for name, reason in catalogue.skipped.items()}
    assert reasons == dict.fromkeys(damaged, "damaged") | {
        "empty.jpg": "empty f",
        "gone.png": "broken ",
        "notes.txt": "not an ",
        "pages.tiff": "several",
        "text.png": "not a J",
    }
    assert ingest(folder, store).items == catalogue.items


@pytest.mark.parametrize(
    ("exclude", "gone"),
    [
        ("thumbs", "ac"),
        ("thumbs/", "ac"),
        ("./thumbs", "a"),
        ("thumbs/*", "a"),
        ("**/thumbs/**", "ac"),
        ("x\\thumbs", "c"),
        ("*_MASK.png", "b"),
        (["scan[1]", "x/*.png"], "bcd"),
        ("caf\u00e9", "e"),
    ],
)
def test_exclude(tmp_path, exclude, gone, caplog):
    names = {"a": "thumbs/a.png", "b": "x/b_mask.png", "c": "x/thumbs/c.png", "d": "scan[1]/d.png"}
    names |= {"e": "cafe\u0301/e.png", "f": "thumbs.png"}
    folder = write_folder(tmp_path / "photos", dict.fromkeys(names.values(), pattern(0)))
    catalogue = ingest(folder, tmp_path / "store", exclude=exclude)
    assert set(catalogue.items) == {name for key, name in names.items() if key not in gone}
    assert not catalogue.skipped and not caplog.text


def test_the_command_excludes_and_names_a_pattern_that_fits_nothing(tmp_path, caplog):
    folder, store = write_folder(tmp_path / "photos", kinds(2, 1)), str(tmp_path / "store")
    assert main(["ingest", str(folder), store, "--exclude", "kind1", "--exclude", "knid0"]) == 0
    assert read_catalogue(store).items == ["kind0/0.png"]
    assert "'knid0'" in caplog.text


def test_size_and_colour(tmp_path):
    sizes = [(300, 150), (400, 100), (400, 100), (10, 10), (900, 90)]
    images = {f"{n}.png": pattern(n, shape=size) for n, size in enumerate(sizes)}
    folder = write_folder(tmp_path / "photos", images)

    def shape(**options):
        ingest(folder, tmp_path / "store", overwrite=True, **options)
        return open_store(tmp_path / "store").shape[1:]

    assert shape() == (128, 32)
    assert shape(size=(6, 9), colour=True) == (6, 9, 3)
    write_folder(folder, {"red.png": np.full((400, 100, 3), (200, 0, 0), np.uint8)})
    assert shape(size=5) == (5, 5, 3)
    assert shape(size=5, colour=False) == (5, 5)
    with pytest.raises(ValueError, match="size must be"):
        shape(size=0)


def test_names_play_no_part_in_the_rows(tmp_path):
    images = kinds(3, 10)
    renamed = {f"{99 - n}.png": pixels for n, pixels in enumerate(images.values())}
    for name, files in (("a", images), ("b", renamed)):
        ingest(write_folder(tmp_path / name, files), tmp_path / f"{name}.zarr")
    np.testing.assert_array_equal(*(open_store(tmp_path / f"{n}.zarr")[:] for n in "ab"))


@pytest.mark.parametrize("stage", ["read_pixels", "_move_rows", "finish_store"])
def test_an_interrupted_ingest_is_refused_and_resumes(tmp_path, monkeypatch, decoded, stage):
    images, store = kinds(4, 12), tmp_path / "store"
    folder = write_folder(tmp_path / "photos", images)
    for name in ("cut.png", "cut2.png", "cut03.png"):
        cut_short(folder / name)
    module = stores if stage == "finish_store" else workflow
    real = getattr(module, stage)

    def interrupt(*arguments):
        if stage == "_move_rows":
            real(*arguments)
        if len(decoded) >= 30:
            raise KeyboardInterrupt
        return real(*arguments)

    with monkeypatch.context() as patch, dask.config.set(scheduler="sync"):
        patch.setattr(module, stage, interrupt)
        with pytest.raises(KeyboardInterrupt):
            ingest(folder, store)
    with pytest.raises(ValueError, match="half-written"):
        open_store(store)
    catalogue = ingest(folder, store)
    assert_holds(store, catalogue, images)
    assert len(catalogue.skipped) == 3
    assert len(decoded) <= 51 + 4  # at most one chunk is decoded again


def test_a_file_that_goes_missing_stops_the_job(tmp_path, monkeypatch):
    folder = write_folder(tmp_path / "photos", images := kinds(1, 3))
    with monkeypatch.context() as patch:
        patch.setattr(workflow, "read_pixels", lambda path, *rest: read_pixels(path + "x", *rest))
        with pytest.raises(OSError, match=r"cannot read .*No such file"):
            ingest(folder, tmp_path / "store")
    assert_holds(tmp_path / "store", ingest(folder, tmp_path / "store"), images)


def test_a_changed_folder_needs_overwrite_and_only_new_files_are_decoded(tmp_path, decoded):
    images, store = kinds(2, 10), tmp_path / "store"
    ingest(folder := write_folder(tmp_path / "photos", images), store)
    decoded.clear()
    changes = {"new.png": pattern(3), "kind0/0.png": pattern(4)}
    write_folder(folder, changes)
    with pytest.raises(FileExistsError, match="--overwrite"):
        ingest(folder, store)
    assert_holds(store, ingest(folder, store, overwrite=True), images | changes)
    assert sorted(decoded) == ["0.png", "new.png"]
    assert sorted(os.listdir(tmp_path)) == ["photos", "store"]


@pytest.mark.parametrize("part", ["data/c/0/0/0", "index/zarr.json"])
def test_overwrite_mends_a_damaged_store(tmp_path, decoded, part):
    images, store = kinds(2, 16), tmp_path / "store"
    ingest(folder := write_folder(tmp_path / "photos", images), store)
    decoded.clear()
    (store / part).write_bytes(b"rubbish")
    with pytest.raises(FileExistsError, match="--overwrite"):
        ingest(folder, store)
    assert_holds(store, ingest(folder, store, overwrite=True), images)
    assert len(decoded) == (2 if part.startswith("data") else 32)


def test_rows_from_before_the_scale_are_kept_but_never_lent(tmp_path, decoded):
    images, store = kinds(2, 2), tmp_path / "store"
    made = ingest(folder := write_folder(tmp_path / "photos", images), store)
    old = replace(made, preprocessing=replace(made.preprocessing, scale=None), digests=None)
    shutil.rmtree(store / "index")
    write_catalogue(str(store), old)
    decoded.clear()
    assert ingest(folder, store).outdated and not decoded
    assert not ingest(folder, store, overwrite=True).outdated
    assert len(decoded) == 4


def test_a_task_of_an_earlier_job_writes_nothing(tmp_path, monkeypatch):
    folder, store, late = write_folder(tmp_path / "photos", kinds(1, 2)), tmp_path / "store", []

    def killed(writer, chunk):
        late.append((writer, chunk))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, dask.config.set(scheduler="sync"):
        patch.setattr(workflow._Writer, "write", killed)
        with pytest.raises(KeyboardInterrupt):
            ingest(folder, store)
    images = {f"{kind}.png": pattern(kind) for kind in (2, 3)}
    catalogue = ingest(write_folder(tmp_path / "others", images), store)
    with pytest.raises(OSError, match="another ingest"):
        late[0][0].write(late[0][1])
    assert_holds(store, catalogue, images)


def test_nothing_else_is_replaced(tmp_path):
    folder = write_folder(tmp_path / "photos", kinds(1, 2))
    zarr.create_array(tmp_path / "theirs.zarr", data=np.ones((2, 2)))
    for target in (folder, tmp_path / "theirs.zarr", folder / "kind0" / "0.png"):
        with pytest.raises(FileExistsError, match="is not a dlms store"):
            ingest(folder, target, overwrite=True)
    ingest(folder, tmp_path / "store")
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match="no usable images"):
        ingest(tmp_path / "empty", tmp_path / "store", overwrite=True)
    assert open_store(tmp_path / "store").shape == (2, 24, 20)


def test_a_flipped_bit_is_caught(tmp_path):
    ingest(write_folder(tmp_path / "photos", kinds(1, 2)), tmp_path / "store")
    chunk = tmp_path / "store/data/c/0/0/0"
    content = bytearray(chunk.read_bytes())
    content[100] ^= 1
    chunk.write_bytes(content)
    with pytest.raises(OSError, match="corrupt"):
        open_store(tmp_path / "store")[:]


def test_pictures_come_from_the_files_and_then_from_the_store(tmp_path):
    images = kinds(2, 2)
    catalogue = ingest(write_folder(tmp_path / "photos", images), tmp_path / "store", size=(12, 10))
    collection = find_source(tmp_path / "store").open("", overwrite=False)
    (tmp_path / "photos" / catalogue.items[0]).unlink()
    pictures = collection.pictures([3, 0, 3], 100)
    np.testing.assert_array_equal(pictures[0], images[catalogue.items[3]])
    np.testing.assert_array_equal(pictures[1], open_store(tmp_path / "store")[:][0])
    assert pictures[2].size == (20, 24)


def test_on_workers(tmp_path, client):
    images = kinds(2, 20)
    with dask.config.set(scheduler=client):
        catalogue = ingest(write_folder(tmp_path / "photos", images), tmp_path / "store")
    assert_holds(tmp_path / "store", catalogue, images)
    prefixes = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert "decode-images" in prefixes
