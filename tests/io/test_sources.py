"""Every form of input gives the same rows, and a damaged store gives an error."""

import json
import os
import pickle
import shutil
import zipfile

import dask.array as da
import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from zarr.codecs import ShardingCodec, TransposeCodec
from zarr.storage import LocalStore, LoggingStore, MemoryStore, WrapperStore, ZipStore

from dlms_dist import open_store
from dlms_dist.blocks.sources import as_data
from dlms_dist.io.arrays import COMPLETE, create_array
from tests.cases import chunkings, short_blocks, stored

X = np.random.default_rng(0).integers(1, 255, (50, 4, 6)).astype(np.float32)


def read(source):
    with short_blocks(8):
        return as_data(source).blocks.gather("test")


@st.composite
def arrays(draw):
    item = draw(st.lists(st.integers(1, 4), min_size=1, max_size=3))
    shape = (draw(st.integers(1, 40)), *item)
    dtype = draw(st.sampled_from(["u1", "i2", "i8", "?", "f2", "f4", "f8"]))
    return np.random.default_rng(shape).integers(0, 100, shape).astype(dtype)


@given(arrays(), st.sampled_from(["v2", "v3", "sharded", "dask"]), st.data())
def test_any_shape_and_chunking_gives_the_same_rows(array, form, source):
    chunks = source.draw(chunkings(array.shape, 3))
    if form == "dask":
        given = da.from_array(array, chunks)
    elif form == "sharded":
        given = stored(array, chunks, shards=tuple(2 * size for size in chunks))
    else:
        given = stored(array, chunks, zarr_format=int(form[1]))
    flat = array.reshape(len(array), -1)
    with short_blocks(8):
        data = as_data(given)
    assert (data.item_shape, data.dtype, data.lazy) == (array.shape[1:], array.dtype, True)
    assert_array_equal(data.blocks.gather("test"), flat)
    assert_array_equal(data.cached().blocks.take("test", np.arange(0, len(flat), 3)), flat[::3])


def zipped(folder, mode="r"):
    with ZipStore(folder / "x.zip", mode="w") as store:
        stored(X, (7, 4, 3), store)
    return ZipStore(folder / "x.zip", mode=mode)


def on_disk(folder, **options):
    stored(X, (7, 4, 3), folder / "x.zarr", **options)
    return folder / "x.zarr"


def in_group(folder):
    stored(X, (7, 4, 3), folder / "x.zarr", name="inner/images")
    return folder / "x.zarr" / "inner"


def saved(folder, array=X):
    np.save(folder / "x.npy", array)
    return folder / "x.npy"


def changed_copy(folder):
    mapped = np.load(saved(folder, 0 * X), mmap_mode="c")
    mapped[:] = X
    return mapped


def filtered(folder):
    lazy = da.from_array(np.concatenate([X[:10], -X[:20], X[10:]]), (10, 2, 6))
    return lazy[lazy[:, 0, 0] > 0]


FORMS = {
    "path": on_disk,
    "v2 path": lambda folder: str(on_disk(folder, zarr_format=2)),
    "v2 in F order": lambda folder: on_disk(folder, zarr_format=2, order="F"),
    "file URL": lambda folder: f"file://{on_disk(folder)}",
    "relative path": lambda folder: os.path.relpath(on_disk(folder)),
    "shards": lambda folder: on_disk(folder, shards=(21, 4, 6)),
    "open to write": lambda folder: zarr.open_array(on_disk(folder), mode="r+"),
    "group of one": in_group,
    "member of a group": lambda folder: zarr.open_group(in_group(folder).parent)["inner/images"],
    "zip path": lambda folder: zipped(folder).path,
    "open zip": lambda folder: zarr.open_array(zipped(folder), mode="r"),
    "zipped folder": lambda f: shutil.make_archive(f / "y", "zip", f, on_disk(f).name),
    "wrapped zip": lambda folder: zarr.open_array(WrapperStore(zipped(folder, "a"))),
    "memory": lambda folder: stored(X, (7, 4, 3), MemoryStore()),
    "wrapped": lambda folder: stored(X, (7, 4, 3), WrapperStore(LocalStore(folder))),
    "logged": lambda f: zarr.open_array(LoggingStore(LocalStore(on_disk(f)), log_level="ERROR")),
    "npy": saved,
    "npy in F order": lambda folder: saved(folder, np.asfortranarray(X)),
    "memmap": lambda folder: np.load(saved(folder), mmap_mode="r"),
    "memmap view": lambda folder: np.load(saved(folder, np.vstack([-X, X])), mmap_mode="r")[50:],
    "copy-on-write memmap": changed_copy,
    "unknown chunk sizes": filtered,
    "persisted dask": lambda folder: (da.from_array(X, (9, 3, 5)) + 0).persist(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same(form, tmp_path):
    assert_array_equal(read(FORMS[form](tmp_path)), X.reshape(50, -1))


def test_a_rewritten_zip_is_read_afresh(tmp_path):
    read(path := zipped(tmp_path).path)
    with ZipStore(path, mode="w") as store:
        stored(2 * X, (5, 4, 6), store)
    assert_array_equal(read(path), 2 * X.reshape(50, -1))


def test_a_zip_is_indexed_once_however_many_pieces_are_read(tmp_path, monkeypatch):
    path, opened, original = zipped(tmp_path).path, [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda *a, **k: opened.append(a) or original(*a, **k))
    read(path)
    assert len(opened) == 1


@pytest.mark.parametrize("wrap", [lambda store: store, WrapperStore])
def test_a_zip_still_being_written_is_refused_and_left_whole(tmp_path, wrap):
    with ZipStore(tmp_path / "x.zip", mode="w") as store:
        array = stored(X, (7, 4, 3), wrap(store))
        with pytest.raises(OSError, match=r"x\.zip is not a whole zip file"):
            read(pickle.loads(pickle.dumps(open_store(array))))
    assert_array_equal(read(tmp_path / "x.zip"), X.reshape(50, -1))


def test_a_missing_store_is_named_and_not_created(tmp_path):
    for name in ("typo.zarr", "typo.zip", "typo.npy"):
        with pytest.raises(FileNotFoundError, match=name):
            read(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "chunk", "rows"),
    [
        ({}, "c/2/0/1", "14 to 20"),
        ({"zarr_format": 2}, "7.0.0", "49 to 49"),
        ({"shards": (21, 4, 6)}, "c/1/0/0", "21 to 41"),
    ],
)
@pytest.mark.parametrize("damage", ["missing", "empty", "corrupt"])
def test_a_damaged_chunk_is_named(tmp_path, options, chunk, rows, damage):
    path = on_disk(tmp_path, **options)
    if damage == "missing":
        (path / chunk).unlink()
    else:
        (path / chunk).write_bytes((path / chunk).read_bytes()[: 20 * (damage == "corrupt")])
    with pytest.raises(OSError, match=rf"chunk {chunk} \(rows {rows}\)") as error:
        read(path)
    assert ("corrupt" if damage == "corrupt" else "missing") in str(error.value)


def test_one_flipped_bit_in_a_store_of_ours_is_caught(tmp_path):
    create_array(LocalStore(tmp_path), data=X, chunks=(10, 4, 6))
    raw = bytearray((tmp_path / "c/3/0/0").read_bytes())
    raw[len(raw) // 2] ^= 1
    (tmp_path / "c/3/0/0").write_bytes(raw)
    with pytest.raises(OSError, match=r"c/3/0/0 \(rows 30 to 39\) is corrupt"):
        read(tmp_path)


def test_absent_chunks_mean_the_fill_value_only_on_request(tmp_path):
    array = np.where(np.arange(50)[:, None] < 10, 0, X[:, 0])
    zarr.create_array(tmp_path, data=array, chunks=(10, 6))
    with pytest.raises(OSError, match="absent='fill'"):
        read(tmp_path)
    assert_array_equal(read(open_store(tmp_path, absent="fill")), array)


@pytest.fixture(params=["Batched", "Fused"])
def pipeline(request):
    path = f"zarr.core.codec_pipeline.{request.param}CodecPipeline"
    with zarr.config.set({"codec_pipeline.path": path}):
        yield


LAYOUTS = {
    "plain": {"chunks": (5, 2, 3)},
    "shards": {"chunks": (5, 2, 3), "shards": (20, 4, 6)},
    "nested shards": {
        "chunks": (10, 4, 6),
        "shards": (20, 4, 6),
        "serializer": ShardingCodec(chunk_shape=(5, 2, 3)),
    },
    "transposed shards": {
        "chunks": (20, 4, 6),
        "filters": [TransposeCodec(order=(0, 2, 1))],
        "serializer": ShardingCodec(chunk_shape=(5, 1, 2)),
    },
}


@pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed` codec")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "fill"), [("u1", 0), ("?", False), ("i2", -7), ("f4", np.nan)])
def test_an_absent_chunk_is_told_from_one_of_fill_values(tmp_path, pipeline, layout, dtype, fill):
    array = X.astype(dtype)
    array[25:30, 2:, :3] = fill
    for written in (True, False):
        options = LAYOUTS[layout] | {"fill_value": fill, "config": {"write_empty_chunks": written}}
        zarr.create_array(tmp_path / str(written), data=array, **options)
    assert_array_equal(open_store(tmp_path / "True")[:], array)
    assert_array_equal(open_store(tmp_path / "False", absent="fill")[:], array)
    assert_array_equal(open_store(tmp_path / "False")[:25], array[:25])
    for rows in (slice(None), np.array([3, 25, 27])):
        with pytest.raises(OSError, match=r"missing chunk .*c/\d.* \(rows 25 to 2\d\)"):
            open_store(tmp_path / "False")[rows]


def by_xarray(path, values, zarr_format, encoding):
    data = xarray.Dataset({"x": (("item", "y", "z"), values)})
    data.to_zarr(path, encoding={"x": encoding}, zarr_format=zarr_format, consolidated=False)
    return path


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"dtype": "i2", "scale_factor": 0.01, "add_offset": 100.0, "_FillValue": -32768},
        {"dtype": "i1", "_Unsigned": "true", "_FillValue": -1},
        {"dtype": "i2", "missing_value": -9},
        {"_FillValue": -9999.9},
    ],
)
def test_xarrays_stores_give_its_values_and_no_missing_one(tmp_path, zarr_format, encoding):
    path = by_xarray(tmp_path / "whole", X, zarr_format, encoding)
    expected = xarray.open_zarr(path, consolidated=False).x.to_numpy()
    assert_array_equal(found := read(path), expected.reshape(50, -1))
    assert as_data(path).dtype == found.dtype
    holed = X.copy()
    holed[31, 1, 2] = np.nan
    mark = next((name for name in ("_FillValue", "missing_value") if name in encoding), None)
    with pytest.raises(ValueError, match=f"row 31, marked by its {mark}" if mark else "row 31"):
        read(by_xarray(tmp_path / "holed", holed, zarr_format, encoding))


@pytest.mark.parametrize("value", ["big", [1, 2], {"red": 1}])
def test_a_scale_that_is_no_number_is_refused(tmp_path, value):
    with pytest.raises(ValueError, match="scale_factor"):
        read(on_disk(tmp_path, attributes={"scale_factor": value}))


@pytest.mark.filterwarnings("ignore:The Pickle codec is deprecated")
def test_a_pickled_array_is_refused_even_where_zarr_allows_it(tmp_path):
    header = on_disk(tmp_path, zarr_format=2) / ".zarray"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"filters": [{"id": "pickle"}]}))
    with (
        zarr.config.set({"array.allow_unsafe_pickle_decode": True}),
        pytest.raises(ValueError, match="pickle"),
    ):
        read(header.parent)


def test_a_half_written_store_is_refused(tmp_path):
    with pytest.raises(ValueError, match="half-written"):
        read(on_disk(tmp_path, attributes={COMPLETE: False}))


def test_a_group_of_several_arrays_lists_them(tmp_path):
    for name in ("images", "labels"):
        stored(X, X.shape, tmp_path, name=name)
    with pytest.raises(ValueError, match=r"\['images', 'labels'\]"):
        read(tmp_path)


def test_a_store_rewritten_during_a_job_is_refused(tmp_path):
    data = as_data(on_disk(tmp_path))
    stored(X[:, :2], (7, 2, 6), tmp_path / "x.zarr", overwrite=True)
    with pytest.raises(OSError, match="changed"):
        data.blocks.gather("test")


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones(5), "shape"),
        (np.ones((2, 2, 2, 2, 2)), "shape"),
        (np.ones((0, 3)), "empty"),
        (np.ones((3, 3), complex), "real numbers"),
    ],
)
def test_impossible_layouts_are_refused(array, message):
    with pytest.raises(ValueError, match=message):
        as_data(da.from_array(array))


def test_masked_values_are_not_read_as_data():
    masked = np.ma.masked_array(X, np.zeros(X.shape, bool))
    assert_array_equal(read(masked), X.reshape(50, -1))
    masked[31, 1, 2] = np.ma.masked
    with pytest.raises(ValueError, match="masked value in row 31, column 8"):
        read(masked)


# From here on the module's client is active.


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same_on_workers(form, tmp_path, client):
    assert_array_equal(read(FORMS[form](tmp_path)), X.reshape(50, -1))


def test_workers_name_a_missing_chunk(tmp_path, client):
    path = on_disk(tmp_path)
    (path / "c/2/0/1").unlink()
    with pytest.raises(OSError, match=r"missing chunk c/2/0/1 \(rows 14 to 20\)"):
        read(path)
