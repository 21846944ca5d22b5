"""``dlms export``: named folders of real files, and nothing else touched."""

import shutil
import zipfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from dlms_dist import cluster_collection
from tests.commands import IMAGES, snapshot, table
from tests.reviews import Tab


def named(names, data="photos"):
    result = cluster_collection(data, pairs="pairs.csv", n_clusters=3, out="result")
    with closing(result.review(browser=False)) as served:
        tab = Tab(served.url)
        for number, text in enumerate(names):
            tab.write("name", number=number, text=text)
    return result


def contents(folder):
    return sorted(data for path, data in snapshot(folder).items() if path.suffix == ".png")


@pytest.mark.parametrize("names", [["../x", "CON"], ["a/b", "a:b", "ab"], ["2", "clusters.csv"]])
def test_any_names_give_one_safe_folder_for_each_cluster(photos, dlms, names):
    named(names)
    before, outside = snapshot("photos"), set(Path().iterdir())
    assert "49 files in 3 folders" in dlms("export result sorted")
    folders = [path for path in Path("sorted").iterdir() if path.is_dir()]
    assert len({path.name.casefold() for path in folders} - {"con"}) == 3
    assert set(Path().iterdir()) == outside | {Path("sorted")}
    assert contents("sorted") == contents("photos")
    assert snapshot("photos") == before
    assert not any(path.is_symlink() for path in Path("sorted").rglob("*"))
    assert {row["label"] for row in table("sorted/clusters.csv")} - {""} == set(names)


def test_files_of_one_name_do_not_clash(photos, dlms):
    result = named([])
    with closing(result.review(browser=False)) as served:
        Tab(served.url).write("merge", numbers=[0, 1, 2])
    dlms("export result sorted --links")
    links = list(Path("sorted/0").iterdir())
    assert {link.resolve() for link in links} == {Path("photos", n).resolve() for n in IMAGES}


def test_nothing_is_replaced(photos, dlms):
    named(["=cats"])
    dlms("export result table.parquet")
    dlms("export result table.csv")
    assert "=cats" in set(pd.read_parquet("table.parquet")["label"])
    assert "'=cats" in {row["label"] for row in table("table.csv")}
    before = snapshot(".")
    for out in ("table.csv", "photos", "result"):
        dlms(f"export result {out}", error="replaces nothing")
    assert snapshot(".") == before


def test_the_files_of_an_archive_come_out_whole(photos, dlms):
    shutil.make_archive("photos", "zip", "photos")
    assert zipfile.is_zipfile("photos.zip")
    named(["cats"], "photos.zip")
    dlms("export result sorted")
    assert contents("sorted") == contents("photos")
    assert contents("sorted/cats")
