"""One writer, a swap that is whole or undone, and nothing left behind: on disk and on moto."""

import itertools
import os
import signal
import subprocess
import sys
import time
from subprocess import PIPE

import numpy as np
import pytest

from dlms_dist import open_store
from dlms_dist.io import files, locks, stores
from dlms_dist.io.locations import absolute
from dlms_dist.io.records import read_record, write_record
from dlms_dist.io.writing import (
    claim,
    contents,
    recover,
    require_free,
    temporary_folder,
    write_text,
)
from tests.io.test_object_storage import bucket  # noqa: F401

NAMES = ("table", "gone", "folder")
OLD = {"table": b"old", "gone": b"old", "folder/old": b"old", "mine": b"mine"}
NEW = {"table": b"new", "folder/deep/new": b"new", "mine": b"mine"}


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path):
    if request.param == "disk":
        return str(tmp_path)
    request.getfixturevalue("bucket")
    return f"s3://bucket/{tmp_path.name}"


def fill(folder, tree):
    for name, content in tree.items():
        files.write_bytes(f"{folder}/{name}", content)


def held(folder):
    storage, path = files.filesystem(folder)
    storage.invalidate_cache()
    return {name.removeprefix(f"{path}/"): storage.cat_file(name) for name in storage.find(path)}


def replace_with_new(folder):
    with claim(folder) as output:
        fill(output.draft, NEW | {"mine": b"not listed"})
        output.commit(NAMES)


def write_store(location, rows, **options):
    with stores.replacing(location, "codes", **options) as draft:
        stores.begin_store(draft, "codes", (8, 2), "i8", 2)
        stores.write_rows(np.resize(rows, (8, 2)), range(8), location=draft)
        stores.finish_store(draft, len(rows))


def holder(statement):
    """Another process, once it has come to the end of the ``with`` ``statement``."""
    script = f"from dlms_dist.io.writing import *\nwith {statement}\n print(flush=True); input()"
    process = subprocess.Popen([sys.executable, "-c", script], stdin=PIPE, stdout=PIPE)
    assert process.stdout.readline()
    return process


@pytest.mark.parametrize("name", ["run[1]*", "run1::2"])
def test_no_character_is_special(root, name):
    write_store(f"{root}/run1", np.ones((8, 2)), resumable=True, overwrite=False)
    fill(f"{root}/run1", OLD)
    before = held(f"{root}/run1")
    for rows in (np.full((3, 2), 2), np.full((5, 2), 3)):
        write_store(f"{root}/{name}", rows, resumable=True, overwrite=True)
        np.testing.assert_array_equal(open_store(f"{root}/{name}")[:], rows)
        write_record(f"{root}/{name}/record", "model", {"rows": rows})
        np.testing.assert_array_equal(read_record(f"{root}/{name}/record", "model")["rows"], rows)
        write_text(f"{root}/{name}/table", ["text"])
    files.remove(f"{root}/{name}")
    assert files.names(root) == ["run1"]
    assert held(f"{root}/run1") == before


def test_a_chain_of_file_systems_is_refused():
    with pytest.raises(ValueError, match="one path or URL"):
        absolute("simplecache::s3://bucket/rows")


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError, SystemExit])
def test_a_swap_that_stops_at_any_step_leaves_the_old_or_the_new(root, monkeypatch, failure):
    """``SystemExit``, which nothing here handles, stands for a kill."""
    for step in itertools.count():
        fill(folder := f"{root}/{step}", OLD)
        calls, move = itertools.count(), files.move

        def fail_once(source, target, calls=calls, move=move, step=step):
            if next(calls) == step:
                raise failure
            move(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(files, "move", fail_once)
            try:
                replace_with_new(folder)
                break
            except failure:
                pass
        is_undone = failure is OSError and not root.startswith("s3")
        if failure is not KeyboardInterrupt and not is_undone:
            if "table" in contents(folder):  # the mark of a whole
                assert held(folder).items() >= OLD.items()
            recover(folder)
        assert held(folder) == (OLD if is_undone else NEW)
    assert step >= 2
    assert held(folder) == NEW


def test_a_store_lasts_until_the_new_one_is_whole(root):
    write_store(root, rows := np.ones((4, 2)), resumable=True, overwrite=False)
    fill(root, {"notes": b"mine"})
    before = held(root)
    with pytest.raises(FileExistsError, match="--overwrite"):
        write_store(root, 2 * rows, resumable=True, overwrite=False)
    with pytest.raises(ValueError, match="convert"):
        write_store(root, np.array([["convert", "me"]]), resumable=False, overwrite=True)
    assert held(root) == before
    write_store(root, 2 * rows, resumable=False, overwrite=True)
    np.testing.assert_array_equal(open_store(root)[:], 2 * rows)
    assert files.names(root) == ["data", "notes", "zarr.json"]


def test_a_stopped_writer_keeps_its_lock_and_a_killed_one_does_not(root, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.01)  # on its own machine, age plays no part
    fill(root, OLD)
    with holder(f"claim({root!r}) as it:\n files.write_bytes(it.draft + '/gone', b'')") as process:
        try:
            process.send_signal(signal.SIGSTOP)
            with pytest.raises(OSError, match="another job is writing"):
                replace_with_new(root)
        finally:
            process.kill()
    monkeypatch.undo()
    replace_with_new(root)
    assert held(root) == NEW


def test_the_lease_of_another_machine_lapses(bucket, monkeypatch):  # noqa: F811
    fill(folder := "s3://bucket/leased", OLD | {".dlms/lock-elsewhere": b""})
    with pytest.raises(OSError, match="another job is writing"):
        replace_with_new(folder)
    time.sleep(1)  # the service's clock counts whole seconds
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1)
    replace_with_new(folder)
    assert held(folder) == NEW


def test_a_writer_that_lost_its_lock_changes_nothing(root):
    fill(root, OLD)
    with claim(root) as output:
        files.remove(output.work)
        fill(output.draft, NEW)
        with pytest.raises(OSError, match="lost its lock"):
            output.commit(NAMES)
    assert held(root).items() >= OLD.items()


def test_a_killed_jobs_temporary_files_are_cleared_and_a_living_ones_stay(tmp_path):
    for statement in (
        f"temporary_folder({str(tmp_path)!r}) as it:\n files.write_bytes(it + '/x', b'')",
        f"claim({str(tmp_path / 'a')!r}, is_file=True) as it:\n os.mkdir(it.scratch)",
    ):
        with holder(statement) as process:
            try:
                write_text(tmp_path / "b", [])
                assert len(os.listdir(tmp_path)) == 2
            finally:
                process.kill()
        with temporary_folder(str(tmp_path)):
            pass
        assert os.listdir(tmp_path) == ["b"]


def test_text_goes_through_a_link_and_may_have_the_longest_name(tmp_path):
    os.symlink(real := tmp_path / ("x" * 255), tmp_path / "link")
    write_text(tmp_path / "link", ["a\r\n", "b"])
    assert real.read_bytes() == b"a\r\nb"
    assert (tmp_path / "link").is_symlink()


def test_an_empty_folder_marker_is_no_content(bucket):  # noqa: F811
    for name in ("model", "store", "result"):
        bucket.call_s3("put_object", Bucket="bucket", Key=f"marked/{name}/", Body=b"")
        require_free(f"s3://bucket/marked/{name}", overwrite=False)
    write_record("s3://bucket/marked/model", "model", {"a": 1})
    assert read_record("s3://bucket/marked/model", "model") == {"a": 1}
    write_store("s3://bucket/marked/store", np.ones((2, 2)), resumable=True, overwrite=False)
    assert open_store("s3://bucket/marked/store").shape == (2, 2)
