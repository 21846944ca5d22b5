"""No command loses what was there: other folders, its own inputs, or an earlier result."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dlms_dist
from dlms_dist.api import saving
from dlms_dist.cli.main import main
from dlms_dist.io.writing import claim
from tests.commands import IMAGES, clusters, snapshot, table
from tests.pictures import kinds, write_folder


def leavings():
    return [path for path in Path().rglob(".dlms*") if path.name != ".dlms-links"]


@pytest.mark.parametrize("name", ["run::2", "run[1]*"])
def test_a_path_is_only_a_path(dlms, photos, name):
    for other in ("run", "run1"):
        Path(other).mkdir()
        Path(other, "clusters.csv").write_text("mine")
    before = snapshot("run"), snapshot("run1")
    for _ in range(2):
        dlms(f"cluster photos --clusters 3 --out {name} --overwrite")
    dlms(f"suggest {name} --out {name}.csv")
    dlms(f"encode {name} photos --out {name}.zarr")
    assert len(clusters(name)) == dlms_dist.open_store(f"{name}.zarr").shape[0] == len(IMAGES)
    assert (snapshot("run"), snapshot("run1")) == before
    assert not leavings()


def test_an_input_is_never_replaced(dlms, rows):
    dlms("cluster rows.npy --clusters 3 --out r")
    dlms("encode r rows.npy")
    os.symlink("pairs.csv", "link.csv")
    os.symlink("r", "alias")
    before = snapshot(".")
    for command in [
        "suggest r --pairs pairs.csv --out pairs.csv",
        "suggest r --pairs link.csv --out r/../pairs.csv",
        "suggest r --pairs pairs.csv --out link.csv",
        "suggest r --out r/clusters.csv",
        "suggest r/model.zarr --out alias/report.html",
        "assign r rows.npy --out r/clusters.csv",
        "cluster rows.npy --labels alias/clusters.csv --out r",
        "cluster rows.zarr --out rows.zarr",
        "cluster rows.zarr --out new --checkpoint new/model.zarr",
        "fit rows.zarr --checkpoint rows.zarr/state",
        "fit rows.zarr --out m --set checkpoint=m",
        "encode r codes.zarr/data --out codes.zarr",
        "encode r rows.npy --out r/model.zarr/codes",
    ]:
        dlms(f"{command} --overwrite", "which this command reads")
    assert snapshot(".") == before
    dlms("cluster rows.npy --clusters 3 --previous r --out r --overwrite")


@pytest.mark.parametrize(
    ("command", "target"),
    [
        ("cluster rows.npy --out out", "out"),
        ("fit rows.npy --out out", "out"),
        ("encode m rows.npy --out out", "out"),
        ("suggest rows.npy --out out.csv", "out.csv"),
        ("assign m rows.npy --out out.csv", "out.csv"),
    ],
)
def test_a_second_writer_is_refused_before_it_works(dlms, rows, command, target):
    with claim(target, is_file=target.endswith(".csv")):
        dlms(f"{command} --overwrite", "another job is writing there")
    assert not os.path.exists(target)


def test_a_late_failure_leaves_the_earlier_images_too(dlms, photos, monkeypatch):
    write_folder(Path("few"), kinds(3, 2, first=30))
    Path("labels.csv").write_text("item,label\nkind0/30.png,a\nkind1/30.png,b\nkind2/30.png,c\n")
    dlms("cluster photos --clusters 3 --out r")
    before = snapshot("r")
    dlms("cluster few --labels labels.csv --clusters 2 --out r --overwrite", "3 labels")
    assert snapshot("r") == before

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(saving, "write_report", interrupt)
        assert main(["cluster", "few", "--clusters", "2", "--out", "r", "--overwrite"]) == 130
    assert snapshot("r").items() >= before.items()
    dlms("suggest r --out before.csv")
    dlms("cluster few --clusters 2 --out r --overwrite")
    assert dlms_dist.open_store("r/images.zarr").shape[0] == len(clusters("r")) == 6
    dlms("suggest r --out after.csv")
    assert not leavings()


def test_overwrite_mends_any_damaged_part(dlms, photos):
    dlms("cluster photos --clusters 3 --out r")
    expected, pixels = clusters("r"), dlms_dist.open_store("r/images.zarr")[:]
    parts = ["data/c/0/0/0", "data/zarr.json", "index/zarr.json", "zarr.json"]
    for part in [*(f"images.zarr/{part}" for part in parts), "model.zarr/zarr.json"]:
        Path("r", part).write_text("{")
        dlms("cluster photos --clusters 3 --out r --overwrite")
        assert clusters("r") == expected
        np.testing.assert_array_equal(dlms_dist.open_store("r/images.zarr")[:], pixels)
    dlms("suggest r")


def test_a_result_that_was_killed_as_it_moved_in_is_completed(dlms, rows):
    dlms("cluster rows.npy --clusters 3 --out r")
    script = """
import os, signal
from dlms_dist.cli.main import main
rename = os.replace
def die(source, target):
    rename(source, target)
    if str(target).endswith("/r/job.zarr"):
        os.kill(os.getpid(), signal.SIGKILL)
os.replace = die
main("cluster rows.npy --clusters 2 --out r --overwrite".split())
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert not Path("r/clusters.csv").exists()
    dlms("suggest r")
    assert set(clusters("r").values()) == {"0", "1"}
    assert not leavings()


@pytest.mark.parametrize("forbidden", [["symlink"], ["symlink", "link"]])
def test_folders_where_links_are_not_allowed(dlms, photos, monkeypatch, forbidden):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    for name in forbidden:
        monkeypatch.setattr(os, name, refuse)
    command = "cluster photos --clusters 3 --out r --folders --overwrite"
    for _ in range(2):
        dlms(command)
    for name, number in clusters("r").items():
        copy = Path("r/clusters", number, name.replace("/", "_"))
        assert copy.read_bytes() == Path("photos", name).read_bytes()
    os.remove("photos/kind0/0.png")
    dlms(command, "kind0_0.png .* may be the only copy")


def test_items_that_belong_nowhere(dlms, photos, monkeypatch):
    fit = dlms_dist.ConstrainedClustering.fit
    Path("labels.csv").write_text("item,label\nkind0/0.png,a\n")

    def fit_and_leave_some_out(self, *arguments, **options):
        fit(self, *arguments, **options).labels_[:4] = -1
        return self

    with monkeypatch.context() as patch:
        patch.setattr(dlms_dist.ConstrainedClustering, "fit", fit_and_leave_some_out)
        out = dlms("cluster photos --labels labels.csv --clusters 3 --out one --folders")
    assert "Clusters: 3, of " in out
    assert "4 fit none" in out
    assert [row["label"] for row in table("one/clusters.csv") if row["cluster"] == "none"] == [
        ""
    ] * 4
    assert len(os.listdir("one/clusters/none")) == 4
    shutil.copy("one/clusters.csv", "corrected.csv")
    out = dlms("cluster photos --labels corrected.csv --clusters 3 --previous one --out two")
    assert f"Moved:    0 of {len(IMAGES) - 4} items" in out
    assert set(clusters("two").values()) == {"0", "1", "2"}


def test_a_model_file_cannot_make_a_command_write(dlms, rows):
    dlms("cluster rows.npy --clusters 3 --out r")
    shutil.copytree("r/model.zarr", "theirs.zarr")
    header = json.loads(Path("theirs.zarr/zarr.json").read_text())
    state = header["attributes"]["dlms"]["content"]["state"]
    state["checkpoint"] = os.path.abspath("elsewhere")
    del state["labels_"]
    Path("theirs.zarr/zarr.json").write_text(json.dumps(header))
    before = set(Path().rglob("*"))
    dlms("suggest theirs.zarr rows.npy", "never fitted")
    dlms("assign r rows.npy")
    assert set(Path().rglob("*")) == before
