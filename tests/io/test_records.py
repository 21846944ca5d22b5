import json
import os
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from zarr.storage import LocalStore

from dlms_dist.io.locations import absolute, redact
from dlms_dist.io.records import read_record, record_exists, require_writable, write_record

OLD = {"name": "old", "rows": np.arange(12.0).reshape(3, 4)}
NEW = {"name": "new", "rows": np.random.default_rng(0).random((300, 40))}


def assert_holds(path, content):
    np.testing.assert_equal(read_record(path, "model"), content)


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@contextmanager
def no_file_above(size):
    """The kernel refuses the write part of the way through, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", ["model.zarr", "a b/run [1]/m*.zarr", "12::30/m"])
def test_a_save_replaces_the_one_before_and_leaves_nothing_else(name, tmp_path):
    require_writable(tmp_path / name, "model")
    assert not files(tmp_path)
    for content in (OLD, NEW):
        write_record(tmp_path / name, "model", content)
        assert_holds(tmp_path / name, content)
        assert len(list((tmp_path / name).iterdir())) == 2
    assert list((tmp_path / name).parent.iterdir()) == [tmp_path / name]


@pytest.mark.parametrize("earlier", [True, False])
@pytest.mark.parametrize("content", [NEW, OLD | {"name": "x" * 9000}], ids=["arrays", "header"])
def test_a_save_that_runs_out_of_room_changes_nothing(content, earlier, tmp_path):
    if earlier:
        write_record(tmp_path / "m", "model", OLD)
    before = files(tmp_path)
    with pytest.raises(OSError, match=r"cannot save the model at .*m: "), no_file_above(4096):
        write_record(tmp_path / "m", "model", content)
    assert files(tmp_path) == before


def test_a_reader_finds_a_whole_record_after_each_write_of_a_save(tmp_path, monkeypatch):
    write_record(tmp_path / "m", "model", OLD)
    put, copies = LocalStore.set, []

    async def put_and_copy(self, key, value):
        await put(self, key, value)
        copies.append(tmp_path / str(len(copies)))
        shutil.copytree(tmp_path / "m", copies[-1], ignore=shutil.ignore_patterns("*.partial"))

    monkeypatch.setattr(LocalStore, "set", put_and_copy)
    write_record(tmp_path / "m", "model", NEW)
    assert len(copies) >= 2
    for copy in copies:
        assert_holds(copy, OLD)
    assert_holds(tmp_path / "m", NEW)


def test_saves_at_once_take_turns(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda content: write_record(tmp_path, "model", content), [OLD, NEW] * 4))
    assert_holds(tmp_path, {"old": OLD, "new": NEW}[read_record(tmp_path, "model")["name"]])
    assert len(os.listdir(tmp_path)) == 2


@pytest.mark.parametrize("moved", [False, True])
def test_ctrl_c_as_the_header_moves_leaves_the_old_or_the_new(tmp_path, monkeypatch, moved):
    write_record(tmp_path, "model", OLD)

    def interrupt(source, target):
        if moved:
            os.replace(source, target)
        raise KeyboardInterrupt

    monkeypatch.setattr("dlms_dist.io.files.move", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_record(tmp_path, "model", NEW)
    assert_holds(tmp_path, NEW if moved else OLD)
    assert len(os.listdir(tmp_path)) == 2


def test_a_damaged_header_is_named_and_can_be_saved_over(tmp_path):
    write_record(tmp_path, "model", OLD)
    (tmp_path / "zarr.json").write_text('{"attri')
    with pytest.raises(ValueError, match="is damaged"):
        read_record(tmp_path, "model")
    write_record(tmp_path, "model", NEW)
    assert_holds(tmp_path, NEW)


def test_what_a_killed_save_left_is_ignored_and_later_removed(tmp_path):
    stale = tmp_path / f"arrays-{'0' * 32}"
    stale.mkdir()
    (tmp_path / f"zarr.{'0' * 32}.partial").write_text("{")
    assert not record_exists(tmp_path)
    write_record(tmp_path, "model", NEW)
    assert_holds(tmp_path, NEW)
    assert not stale.exists()


def test_other_kinds_newer_formats_and_lost_chunks_are_refused(tmp_path):
    write_record(tmp_path, "model", NEW)
    with pytest.raises(ValueError, match="not a dlms checkpoint"):
        write_record(tmp_path, "checkpoint", OLD)
    os.remove(next(tmp_path.glob("arrays-*/0/c/0/0")))
    with pytest.raises(OSError, match="missing chunk"):
        read_record(tmp_path, "model")
    header = json.loads((tmp_path / "zarr.json").read_text())
    header["attributes"]["dlms"]["format_version"] += 1
    (tmp_path / "zarr.json").write_text(json.dumps(header))
    with pytest.raises(ValueError, match="upgrade dlms-dist"):
        read_record(tmp_path, "model")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:secret@host/a.zarr", "https://host/a.zarr"),
        ("s3://KEY:sec/ret+@@bucket/a", "s3://bucket/a"),
        ("https://token@host/a?signature=secret failed", "https://host/a failed"),
        ("s3://bucket/faces@2x.zarr", "s3://bucket/faces@2x.zarr"),
    ],
)
def test_redact(text, shown):
    assert redact(text) == shown


def test_a_url_has_one_spelling():
    assert absolute("S3://bucket/Faces@2x.zarr/") == "s3://bucket/Faces@2x.zarr"
