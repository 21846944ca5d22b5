"""``cluster_collection`` and its result, against the command and the estimator."""

import gc
import os
import shutil
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from sklearn.metrics import adjusted_rand_score

from dlms_dist import ConstrainedClustering, Result, cluster_collection, load
from dlms_dist.api import saving
from dlms_dist.workflows import ingest, keeping
from tests.commands import IMAGES, clusters, kind_of, snapshot
from tests.pictures import kinds, write_folder


@pytest.fixture
def temporary(tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    with dask.config.set({"temporary-directory": str(folder)}):
        yield folder


def by_item(table):
    return dict(zip(table["item"], table["cluster"], strict=True))


def test_the_call_is_the_estimator_and_the_command(dlms, rows):
    pairs = pd.read_csv("pairs.csv")
    result = cluster_collection(rows[0], pairs=pairs, n_clusters=5, random_state=3)
    links, same = pairs[["a", "b"]].to_numpy(), (pairs["relation"] == "same").to_numpy()
    model = ConstrainedClustering(5, random_state=3)
    model.fit(rows[0], must_link=links[same], cannot_link=links[~same])
    columns = {"item": np.arange(240), "cluster": model.labels_, "confidence": model.confidence_}
    pd.testing.assert_frame_equal(result.table, pd.DataFrame(columns).astype({"cluster": int}))

    printed = dlms("cluster rows.npy --pairs pairs.csv --clusters 5 --seed 3 --out result")
    loaded = load("result")
    assert isinstance(loaded, Result)
    assert isinstance(load("result/model.zarr"), ConstrainedClustering)
    pd.testing.assert_frame_equal(loaded.table, result.table)
    pd.testing.assert_frame_equal(pd.read_parquet("result/clusters.parquet"), result.table)
    assert loaded.score == result.score
    assert printed.startswith(repr(result))
    assert repr(loaded) == repr(result)


def test_without_out_no_file_is_left_and_the_result_still_works(photos, temporary, monkeypatch):
    Path("photos/broken.jpg").write_text("cut short")
    before, few = snapshot("."), pd.read_csv("pairs.csv").head(25)
    result = cluster_collection("photos", pairs=few, n_clusters=3)
    assert not list(temporary.iterdir())
    table = result.table
    assert list(table["item"]) == sorted(IMAGES)
    assert adjusted_rand_score(table["item"].map(kind_of), table["cluster"]) == 1
    np.testing.assert_array_equal(result.model.labels_[table.index], table["cluster"])
    assert "broken.jpg" in result.notes[0]

    with monkeypatch.context() as patch:
        patch.setattr(ingest, "survey", lambda *_, **__: pytest.fail("ingested again"))
        asked = result.suggest(12)
        asked["relation"] = asked["a"].map(kind_of) == asked["b"].map(kind_of)
        turned = result.model.renumber((result.model.labels_ + 1) % 3)
        earlier = Result(result.job, turned, result._rows)
        again = cluster_collection("photos", pairs=[few, asked], previous=earlier)
        assert len(again.job.pairs) == len(result.job.pairs) + 12
        assert by_item(again.table) == by_item(earlier.table) != by_item(table)
        assert len(again.neighbours("kind1/3.png")) == 10
        assert snapshot(".") == before
        assert not list(temporary.iterdir())
        again.save("saved", folders=True)
    assert again.folder == os.path.abspath("saved")
    del result, earlier, again
    shutil.move("saved", "moved")
    assert len(load("moved").suggest(5)) == 5
    assert len(list(Path("moved/clusters").glob("*/*"))) == len(IMAGES)


def test_a_large_store_lasts_as_long_as_its_result(photos, temporary, monkeypatch):
    monkeypatch.setattr(keeping, "HELD_BYTES", 0)
    finer = cluster_collection("photos", n_clusters=3).recut(4)
    gc.collect()
    assert len(finer.suggest(3)) == 3
    cluster_collection("photos", n_clusters=2, previous=finer, out="next")
    del finer
    gc.collect()
    assert not list(temporary.iterdir())
    assert len(load("next").suggest(3)) == 3


def test_a_failed_call_leaves_nothing(photos, temporary, monkeypatch):
    monkeypatch.setattr(ConstrainedClustering, "fit", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cluster_collection("photos")
    assert not list(temporary.iterdir())


def test_assign_and_recut_agree_with_the_commands(dlms, photos):
    result = cluster_collection("photos", pairs="pairs.csv", n_clusters=3, out="result")
    write_folder(Path("new"), kinds(3, 2, first=40))
    dlms("assign result new --out placed")
    pd.testing.assert_frame_equal(
        result.assign("new").reset_index(drop=True), pd.read_parquet("placed/clusters.parquet")
    )
    coarser = result.recut(2)
    assert (result.table["cluster"].nunique(), coarser.folder, coarser.score) == (3, None, None)
    dlms("recut result --clusters 2 --out two")
    assert by_item(coarser.table.astype(str)) == clusters("two")
    before = snapshot("result")
    for other in (result, coarser):
        with pytest.raises(ValueError, match="which this command reads"):
            other.save("result", overwrite=True)
    assert snapshot("result") == before


def test_data_in_memory_are_kept_with_a_saved_result(dlms, rows, monkeypatch):
    cluster_collection(rows[0], pairs="pairs.csv", out="result")
    assert "Wrote 7 pairs" in dlms("suggest result --count 7")
    monkeypatch.setattr(saving, "COPIED_BYTES", 1000)
    cluster_collection(rows[0], out="result", overwrite=True)
    assert not Path("result/input.zarr").exists()
    with pytest.raises(FileNotFoundError, match=r"too large to keep.*data="):
        load("result").suggest()
    assert len(load("result").suggest(4, data=rows[0])) == 4


def test_an_array_that_changes_under_a_result_is_noticed(rows):
    result = cluster_collection(rows[0])
    rows[0][17] += 1
    with pytest.raises(ValueError, match="row 17 has changed"):
        result.suggest()


def test_it_shows_itself_and_names_stay_text(photos):
    labels = {"kind0/1.png": "<script>x</script>", "kind1/1.png": "two"}
    result = cluster_collection("photos", labels=labels, n_clusters=3, out="result")
    page = BeautifulSoup(result._repr_html_(), "html.parser")
    assert not page.find("script")
    assert "<script>x</script>" in page.text
    for line in page.find_all("tr")[1:]:
        shown = [image["title"] for image in line.find_all("img")]
        number = int(line.td.text.split()[0])
        assert [by_item(result.table)[name] for name in shown] == [number] * 8
    assert list(result.table["label"].isna()) == list(result.table["item"].map(kind_of) == 2)
    shutil.rmtree("result/images.zarr")
    assert "kind2/" in load("result")._repr_html_()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"n_clusters": 0}, "n_clusters must be a whole number"),
        ({"method": "other"}, "method must be one of"),
        ({"folders": True}, "needs --out"),
        ({"must_link": []}, "must_link"),
        ({"column": "x"}, "needs --labels"),
        ({"pairs": [("kind0/1.png", "kind0/2.png")]}, "pairs, row 0: expected .* a, b, relation"),
        ({"pairs": [("kind0/1.png", "kind0/2.pgn", True)]}, "row 0: .*did you mean 'kind0/2.png'"),
        ({"pairs": {"same": []}}, "not a mapping"),
        ({"labels": ["cat"] * len(IMAGES)}, "name no item"),
    ],
)
def test_mistakes_are_refused_before_any_image_is_decoded(photos, monkeypatch, options, error):
    monkeypatch.setattr(ingest, "survey", lambda *_, **__: pytest.fail("decoded"))
    with pytest.raises((ValueError, TypeError), match=error):
        cluster_collection("photos", **options)
