"""``dlms recut``: a whole result with another number of clusters, and no fit."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import dlms_dist
from tests.commands import IMAGES, clusters, snapshot, table


@pytest.fixture
def nested():
    """Two families of three classes each in rows.npy, and each row's class."""
    rng, classes = np.random.default_rng(0), np.arange(240) % 6
    centres = 3 * rng.normal(size=(6, 24)) + 5 * rng.normal(size=(2, 24)).repeat(3, axis=0)
    np.save("rows.npy", centres[classes] + rng.normal(size=(240, 24)))
    return classes


def page(folder):
    return Path(folder, "report.html").read_text(encoding="utf-8")


def test_coarser_and_finer_without_a_fit(dlms, nested, monkeypatch):
    dlms("cluster rows.npy --clusters 6 --out six")
    before = snapshot("six")
    monkeypatch.setattr(dlms_dist.ConstrainedClustering, "fit", lambda *_, **__: pytest.fail())
    out = dlms("recut six --clusters 2 --out two")
    assert "Clusters: 2 (recut from 6), of 120 to 120 items" in out
    assert "Score" not in out
    assert "recut from 6" in page("two")
    assert adjusted_rand_score(nested // 3, list(clusters("two").values())) == 1
    dlms("recut two/model.zarr --clusters 6 --out again")
    assert adjusted_rand_score(nested, list(clusters("again").values())) == 1
    dlms("recut six --clusters 9 --out again --overwrite")
    assert len(set(clusters("again").values())) == 9
    assert snapshot("six") == before


def test_the_other_commands_take_the_new_result(dlms, photos):
    Path("photos/broken.jpg").write_text("cut short")
    dlms("cluster photos --pairs pairs.csv --clusters 3 --out three")
    dlms("recut three --clusters 2 --out two --folders")
    found = clusters("two")
    assert sorted(found) == sorted(IMAGES)
    assert len(set(found.values())) == 2
    links = Path("two/clusters").glob("*/*")
    assert {os.path.relpath(link.resolve(), "photos"): link.parent.name for link in links} == found
    assert table("two/skipped.csv") == table("three/skipped.csv")
    assert "<title>Clusters of photos</title>" in page("two")
    assert 'id="map"' in page("two")

    dlms("assign two photos --out placed")
    assert clusters("placed") == found
    dlms("suggest two --count 10 --out next.csv")
    asked, answered = (
        {frozenset((r["a"].removeprefix("./"), r["b"].removeprefix("./"))) for r in table(name)}
        for name in ("next.csv", "pairs.csv")
    )
    assert asked
    assert not asked & answered

    shutil.rmtree("three")
    dlms("suggest two photos")
    assert "Moved: " in dlms("cluster photos --clusters 2 --previous two --out next")
    assert set(clusters("next").values()) == set(found.values())


def test_the_new_clusters_are_named_by_their_own_labels(dlms, nested):
    Path("labels.csv").write_text("item,label\n0,cat\n6,cat\n4,dog\n")
    dlms("cluster rows.npy --labels labels.csv --clusters 6 --out six")
    assert "3 items labelled" in dlms("recut six --clusters 2 --out two")
    expected = [("cat", "dog")[family] for family in nested // 3]
    assert [row["label"] for row in table("two/clusters.csv")] == expected


@pytest.mark.parametrize("fate", ["gone", "changed"])
def test_only_the_map_needs_the_data(dlms, nested, fate):
    dlms("cluster rows.npy --clusters 6 --out six")
    dlms("recut six --clusters 2 --out with")
    np.save("rows.npy", np.load("rows.npy")[::-1])
    if fate == "gone":
        os.remove("rows.npy")
    out = dlms("recut six --clusters 2 --out without")
    assert re.search(r"The report has no map or pictures: .*rows\.npy", out)
    assert table("without/clusters.csv") == table("with/clusters.csv")
    assert 'id="map"' not in page("without")
    assert page("without").count("<article") == 2


def test_files_keep_their_names_when_their_store_is_gone(dlms, photos):
    dlms("cluster photos --clusters 3 --out three")
    dlms("recut three --clusters 2 --out with")
    shutil.rmtree("three/images.zarr")
    dlms("recut three --clusters 2 --out without --folders", "--folders needs the result's images")
    dlms("recut three --clusters 2 --out without")
    assert table("without/clusters.csv") == table("with/clusters.csv")


def test_unplaced_items_stay_so(dlms, nested):
    strangers = 12 * np.random.default_rng(1).normal(size=(5, 24))
    np.save("rows.npy", np.vstack([np.load("rows.npy"), strangers]))
    assert "; 5 fit none" in dlms("cluster rows.npy --out auto")
    assert "; 5 fit none" in dlms("recut auto --clusters 2 --out two")
    assert list(clusters("two").values())[240:] == ["none"] * 5
    assert "5 items</a> in no cluster" in page("two")


def test_mistakes_write_nothing(dlms, nested):
    dlms("cluster rows.npy --clusters 6 --out six")
    dlms("recut six --clusters 2 --out two")
    before = snapshot(".")
    dlms("recut six --clusters 241 --out more", "241")
    dlms("recut six --clusters 3 --out two", "exists.*--overwrite")
    dlms("recut six --clusters 3 --out six --overwrite", "which this command reads")
    dlms("recut six --clusters 3 --out links --folders", "an array has none")
    dlms("recut rows.npy --clusters 3 --out other", "no results of")
    assert snapshot(".") == before
