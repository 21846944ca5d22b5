"""``suggest`` and ``--previous`` know the items of a result, also of one that 0.1.0 wrote."""

import os
import shutil
import tarfile
from contextlib import closing
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
import zarr

import dlms_dist
from tests.commands import IMAGES, clusters, table
from tests.pictures import kinds, pattern, write_folder
from tests.reviews import Refused, Tab


def turn_numbers(folder):
    """Give a result numbers that no fresh fit would choose, and return them."""
    lines = [(row["item"], int(row["cluster"]) + 7) for row in table(f"{folder}/clusters.csv")]
    text = "".join('"{}",{}\n'.format(item.replace('"', '""'), n) for item, n in lines)
    Path(folder, "clusters.csv").write_text(f"item,cluster\n{text}", encoding="utf-8")
    return clusters(folder)


def swap(first, second):
    for source, target in ((first, "spare"), (second, first), ("spare", second)):
        os.rename(source, target)


def test_one_changed_value_is_noticed(dlms, rows):
    dlms("cluster rows.npy --clusters 3 --out one")
    rows[0][77, 5] += 0.001
    np.save("rows.npy", rows[0])
    dlms("suggest one", "does not hold the items .* row 77 has changed")
    dlms("cluster rows.npy --previous one --out two", "row 77 has changed")
    assert not Path("two").exists()


def test_the_same_values_serve_in_any_form_and_new_rows_may_follow(dlms, rows, client):
    X, labels = rows
    dlms(f"cluster rows.npy --clusters 3 --out one --scheduler {client.scheduler.address}")
    prefixes = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert "digest-rows" in prefixes
    dlms("suggest one rows.zarr")
    before = turn_numbers("one")
    zarr.create_array("more.zarr", data=np.vstack([X, X[:30] + 0.01]).astype("f8"), chunks=(7, 12))
    dlms("cluster more.zarr --clusters 3 --previous one --out two")
    assert list(clusters("two").values()) == [before[str(n)] for n in (*labels, *labels[:30])]
    dlms("suggest one more.zarr --overwrite", "it has 270, and they were 240")
    np.save("first.npy", np.vstack([X[1:2], X]))
    dlms("cluster first.npy --previous one --out three", "put new rows at the end")


def test_numbers_follow_the_pictures_and_answers_do_not_follow_names(dlms, photos):
    dlms("cluster photos --pairs pairs.csv --clusters 3 --out one")
    before = turn_numbers("one")
    for seed in range(15):
        swap(f"photos/kind0/{seed}.png", f"photos/kind1/{seed}.png")
    again = "cluster photos --clusters 3 --previous one --out two"
    dlms(f"{again} --pairs pairs.csv", "files that the answers name, 'kind.* have changed")
    dlms(f"{again} --labels one/clusters.csv", "files that the answers name")
    dlms("suggest one photos", "does not hold the items")
    assert "Moved:    0 of" in dlms(again)
    assert clusters("two")["kind0/3.png"] == before["kind1/3.png"] != before["kind0/3.png"]


def test_files_may_be_moved_added_edited_and_decoded_anew(dlms, photos):
    dlms("cluster photos --clusters 3 --out one")
    before = turn_numbers("one")
    shutil.copytree("photos", "moved", copy_function=shutil.copyfile)
    dlms("suggest one moved")
    write_folder(Path("moved"), {"kind2/0.png": pattern(0, 99), "new.png": pattern(1, 99)})
    out = dlms("cluster moved --size 18 --clusters 3 --previous one --out two")
    assert f"Moved:    0 of {len(IMAGES) - 1} items" in out
    changes = {"kind2/0.png": before["kind0/0.png"], "new.png": before["kind1/0.png"]}
    assert clusters("two") == before | changes
    write_folder(Path("others"), {name: p[::-1] for name, p in IMAGES.items()})
    dlms("cluster others --previous one --out three", "holds none of its items")


def test_a_result_is_read_from_a_server_without_listings(dlms, photos):
    class Handler(SimpleHTTPRequestHandler):
        def list_directory(self, path):
            self.send_error(403)

        def log_message(self, *_):
            pass

    dlms("cluster photos --clusters 3 --out one")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/one"
        try:
            assert "Wrote 5 pairs" in dlms(f"suggest {url} --count 5 --out next.csv")
            assert dlms(f"assign {url} photos") == dlms("assign one photos")
            dlms(f"cluster photos --clusters 3 --previous {url} --out two")
        finally:
            server.shutdown()
    assert clusters("two") == clusters("one")


def test_exclusions_carry_over(dlms, photos):
    dlms("cluster photos --exclude kind2 --clusters 2 --out one")
    dlms("suggest one photos")
    dlms("cluster photos --clusters 2 --previous one --out two")
    assert len(clusters("one")) == len(IMAGES) - 15
    assert clusters("two") == clusters("one")
    dlms("assign one one/images.zarr --exclude kind2", "is for a folder of images")


@pytest.fixture
def released():
    """Generated images and rows, and what ``cluster`` and ``assign`` of 0.1.0 made of each."""
    with tarfile.open(Path(__file__).parents[1] / "stored" / "results-0.1.0.tar.gz") as archive:
        archive.extractall(filter="data")


@pytest.mark.parametrize(("kind", "data"), [("photos", "photos"), ("rows", "rows.npy")])
def test_a_result_of_the_first_release_serves(dlms, released, kind, data):
    result = f"of-{kind}"
    found = sorted(map(int, clusters(result).values()))
    assert sorted(dlms_dist.load(f"{result}/model.zarr").labels_) == found

    dlms(f"assign {result} {data} --out assigned.csv")
    for ours, theirs in zip(table("assigned.csv"), table(f"{kind}-assigned.csv"), strict=True):
        assert float(ours.pop("confidence")) == pytest.approx(float(theirs.pop("confidence")), 0.01)
        assert ours == theirs

    dlms(f"suggest {result} {data} --count 10 --out next.csv")
    asked, answered = (
        {frozenset((r["a"], r["b"])) for r in table(f"{n}.csv")} for n in ("next", kind)
    )
    assert len(asked) == 10
    assert not asked & answered

    before = turn_numbers(result)
    if kind == "photos":
        dlms(f"suggest {result}")
        write_folder(Path("photos"), kinds(3, 1, first=20))
    else:
        X = np.load(data)
        np.save(data, np.vstack([X, X[:3]]))
    dlms(f"cluster {data} --pairs {kind}.csv --clusters 3 --previous {result} --out two")
    assert len(clusters("two")) == len(before) + 3
    assert clusters("two").items() > before.items()


def test_a_result_of_the_first_release_notices_other_items(dlms, released):
    np.save("rows.npy", np.load("rows.npy")[::-1])
    dlms("suggest of-rows rows.npy", "does not hold the items")
    dlms("cluster rows.npy --previous of-rows", "rows have changed")
    for seed in range(6):
        swap(f"photos/kind0/{seed}.png", f"photos/kind1/{seed}.png")
    dlms("cluster photos --pairs photos.csv --previous of-photos", "files that the answers name")
    shutil.rmtree("of-photos/images.zarr")  # which leaves only their names to go by
    assert "Moved: " in dlms("cluster photos --clusters 3 --previous of-photos")


def test_a_result_of_the_first_release_cannot_be_recut(dlms, released):
    dlms("recut of-rows --clusters 2 --out two", "hierarchy")
    assert not Path("two").exists()


def test_a_model_of_the_first_release_refuses_deep_images(dlms, released):
    write_folder(Path("deep"), {"a.png": pattern(0), "b.png": pattern(0).astype("u2") * 16})
    dlms("assign of-photos deep", "cannot use 'b.png': the model has no scale.*fit it again")
    dlms("assign of-photos deep --exclude b.png")
    recipe = dlms_dist.load("of-photos/model.zarr").preprocessing_
    dlms_dist.ingest("deep", "deep.zarr", size=recipe["size"], colour=recipe["colour"])
    dlms("assign of-photos deep.zarr", "the model has no scale")
    dlms("cluster deep --clusters 1 --out again")
    dlms("assign again deep")


def test_a_result_of_the_first_release_can_be_reviewed(released):
    with closing(dlms_dist.load("of-photos").review(browser=False)) as served:
        tab = Tab(served.url)
        first = tab.read("clusters")["lines"][0]
        tab.write("name", number=first["number"], text="old")
        with pytest.raises(Refused, match="choose Update"):
            tab.question()
        tab.finish("update")
        assert tab.read("members", number=first["number"])["name"] == "old"
        assert len(tab.question()) == 2
