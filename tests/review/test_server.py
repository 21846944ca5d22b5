"""The review's server: who may ask, what each action does, and that none is lost."""

import base64
import io
import socket
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from dlms_dist import Interview, cluster_collection, load
from tests.commands import IMAGES, snapshot, table
from tests.pictures import kinds, write_folder
from tests.reviews import Refused, Tab

RNG = np.random.default_rng(0)
LABELS = np.arange(600) % 6
ROWS = (4 * RNG.normal(size=(6, 12))[LABELS] + RNG.normal(size=(600, 12))).astype(np.float32)


@pytest.fixture
def review():
    with ExitStack() as stack:
        yield lambda result: Tab(stack.enter_context(closing(result.review(browser=False))).url)


@pytest.fixture
def result():
    return cluster_collection(ROWS, out="result")


@pytest.fixture
def tab(review, result):
    return review(result)


def clusters(folder="result"):
    return load(folder).table["cluster"].to_numpy()


def test_only_the_link_opens_it(tab):
    token = f"?token={tab.token}"
    for path in ("/", "/api/state", "/api/looks?use=tile&rows=0", "/nothing", "/?token=%C3%A9"):
        assert tab.raw(path)[0] == 403
    assert tab.raw("/api/update", "{}")[0] == 403
    assert tab.raw(f"/{token}")[0] == 200
    assert tab.raw(f"/{token}", Host="localhost:9000", Origin="http://localhost:9000")[0] == 200
    for host in ("example.test", "127.0.0.1.example.test:80"):
        assert tab.raw(f"/{token}", Host=host)[0] == 403
    for origin in ("http://example.test", "null", "http://127.0.0.1:1"):
        assert tab.raw(f"/api/update{token}", "{}", Origin=origin)[0] == 403
    assert tab.raw(f"/../job.zarr/zarr.json{token}")[0] == 404
    assert not tab.read("state")["task"]["number"]


@pytest.mark.parametrize(
    ("action", "body", "error"),
    [
        ("move", {"rows": [600], "to": 0}, "404: there is no such item"),
        ("move", {"rows": [-1], "to": 0}, "404: there is no such item"),
        ("move", {"rows": [1], "to": 99}, "404: there is no cluster 99"),
        ("aside", {"rows": []}, "400: choose some items"),
        ("merge", {"numbers": [1, 1]}, "400: choose two clusters"),
        ("name", {"number": 0, "text": "x" * 201}, "400: a name has at most"),
        ("cut", {"count": 0}, "400: the hierarchy has from 1"),
        ("answer", {"pair": [0, 0], "same": True}, "409: that question"),
        ("undo", {"id": 5}, "404: there is no such action"),
        ("erase", {}, "400: this request is not"),
    ],
)
def test_a_bad_request_changes_nothing(tab, action, body, error):
    before = snapshot("result")
    with pytest.raises(Refused, match=error):
        tab.write(action, **body)
    assert snapshot("result") == before


def test_every_member_can_be_seen_in_either_order(tab, result):
    lines = tab.read("clusters", order="doubt")["lines"]
    assert [line["sure"] for line in lines] == sorted(line["sure"] for line in lines)
    for order, sign in (("typical", -1), ("doubtful", 1)):
        pages = [tab.read("members", number=2, order=order, page=page) for page in (0, 1)]
        rows = [item["row"] for page in pages for item in page["items"]]
        assert sorted(rows) == np.flatnonzero(result.model.labels_ == 2).tolist()
        assert (np.diff(sign * result.model.confidence_[rows]) >= 0).all()
    near = [item["row"] for item in tab.read("neighbours", row=7)["items"]]
    assert near == result.neighbours(7, 12).index.tolist()
    first = tab.read("clusters", like="7,13")["lines"][0]
    assert first["number"] == result.model.labels_[7]


def test_the_questions_are_the_interviews_and_undo_asks_again(tab, result):
    interview = Interview(result.model)
    for _ in range(25):
        first, second, *_ = question = interview.question()
        assert tab.question() == [first, second]
        interview.answer(question, LABELS[first] == LABELS[second])
        tab.answer(LABELS)
    tab.write("undo", id=tab.state["last"]["id"])
    assert tab.question() == [first, second]
    tab.answer(LABELS, 70)
    assert "random checks" in tab.state["verdict"]["sentence"]
    tab.finish("update")
    assert len(load("result").model.answers_) == 94
    assert tab.state["verdict"]["sentence"] == load("result").quality.sentence
    assert tab.state["verdict"]["sentence"] in Path("result/report.html").read_text()


def test_corrections_show_at_once_and_outlast_every_fit(tab, result, dlms):
    before = result.model.labels_.copy()
    assert adjusted_rand_score(LABELS, before) == 1
    a, b, c, d = before[:4].tolist()
    tab.write("merge", numbers=[a, b])
    joined = int(clusters()[0])
    tab.write("name", number=joined, text="<b>both</b>")
    tab.write("move", rows=[2], to=d)
    tab.write("aside", rows=[8, 9])
    tab.write("move", rows=np.flatnonzero(LABELS == 4)[:10].tolist(), to=None)

    def check(folder):
        found = load(folder).table
        now = found["cluster"].to_numpy()
        assert set(now[LABELS < 2]) == {joined}
        assert set(found["label"][LABELS < 2]) == {"<b>both</b>"}
        assert now[[2, 3, 8, 9, 14]].tolist() == [d, d, -1, -1, c]
        assert set(now[LABELS == 4][:10]) == {6}
        assert set(now[LABELS == 5]) == {before[5]}

    check("result")
    tab.finish("update")
    assert not tab.state["unlearned"]
    check("result")
    assert table("result/clusters.csv")[0]["label"] == "<b>both</b>"
    np.save("rows.npy", ROWS)
    dlms("cluster rows.npy --previous result --out next")
    check("next")
    dlms("cluster rows.npy --out result --overwrite")
    assert load("result").table["label"][0] == "<b>both</b>"
    assert tab.read("state")["fit"] != tab.state["fit"]


def test_similar_items_follow_a_move_and_the_change_is_shown(review):
    tab = review(result := cluster_collection(ROWS, n_clusters=5, out="result"))
    largest = tab.read("clusters")["lines"][0]["number"]
    stays, leaves = np.unique(LABELS[result.model.labels_ == largest])
    tab.write("move", rows=np.flatnonzero(leaves == LABELS)[:3].tolist(), to=None)
    tab.finish("update")
    assert set(clusters()[leaves == LABELS]) == {5}
    assert set(clusters()[stays == LABELS]) == {largest}
    (flow,) = tab.read("changes")["lines"]
    assert (flow["words"], flow["size"]) == (f"From cluster {largest} to cluster 5", 97)
    assert {LABELS[i["row"]] for i in tab.read("changes", flow=flow["flow"])["items"]} == {leaves}


def test_a_split_parts_two_classes_and_a_cut_can_be_undone(tab):
    assert tab.write("cut", count=5)["clusters"] == 5
    cut = tab.state["last"]["id"]
    tab.write("split", number=tab.read("clusters")["lines"][0]["number"])
    assert adjusted_rand_score(LABELS, clusters()) == 1
    tab.finish("update")
    assert adjusted_rand_score(LABELS, clusters()) == 1
    tab.write("undo", id=tab.state["last"]["id"])
    tab.finish("update")
    assert tab.state["clusters"] == 5
    tab.write("undo", id=cut)
    tab.finish("update")
    assert tab.state["clusters"] == 6


def test_a_second_tab_and_a_second_server_see_it_all(tab, review):
    other, asked = Tab(tab.url), tab.question()
    tab.answer(LABELS)
    with pytest.raises(Refused, match="409: that question was answered in another tab"):
        other.write("answer", pair=asked, same=True)
    tab.write("merge", numbers=[0, 1])
    with pytest.raises(Refused, match="409: the clusters have changed"):
        other.write("move", rows=[0], to=1)
    Path("link").symlink_to("result")
    review(load("link")).write("name", number=2, text="two")
    assert tab.read("members", number=2)["name"] == "two"
    with pytest.raises(Refused, match="cluster 2 is called “two”"):
        tab.write("name", number=3, text="Two")


def test_a_line_cut_short_loses_nothing_else(tab):
    tab.write("name", number=0, text="first")
    with open("result/review.jsonl", "ab") as journal:
        journal.write(b'{"version":1,"kind":"na')
    tab.write("name", number=1, text="second")
    assert set(load("result").table["label"].dropna()) == {"first", "second"}


def test_actions_follow_their_files_to_new_rows_and_names(photos, review, dlms):
    tab = review(cluster_collection("photos", pairs="pairs.csv", out="result"))
    (item,) = tab.read("search", text="KIND1/12")["items"]
    url = tab.read("looks", use="full", rows=item["row"])["pictures"][str(item["row"])]
    picture = Image.open(io.BytesIO(base64.b64decode(url.split(",")[1])))
    assert np.array_equal(picture, IMAGES["kind1/12.png"])
    tab.write("name", number=item["cluster"], text="slanted")
    tab.write("aside", rows=[item["row"]])
    write_folder(Path("photos/added"), kinds(3, 4, first=100))
    Path("photos/kind1/12.png").rename("photos/renamed.png")
    dlms("cluster photos --previous result --out next")
    found = load("next").table.set_index("item")
    assert found["cluster"]["renamed.png"] == -1
    assert found["label"]["added/kind1/100.png"] == "slanted"


def test_copies_and_texts(review):
    rows = np.vstack([ROWS, ROWS[[5, 5]]])
    texts = [f"<i>{row}</i>" for row in range(602)]
    frame = pd.DataFrame({"id": np.arange(602) + 1000, "embedding": list(rows), "text": texts})
    frame.to_parquet("rows.parquet")
    tab = review(cluster_collection("rows.parquet", text_column="text", out="result"))
    (line,) = tab.read("copies")["lines"]
    assert [item["name"] for item in line["items"]] == ["1005", "1600", "1601"]
    looks = tab.read("looks", use="tile", rows="9,3")
    assert (looks["pictures"], looks["texts"]) == ({}, {"9": "<i>9</i>", "3": "<i>3</i>"})


def test_a_failed_update_says_why_and_keeps_the_result(review):
    np.save("rows.npy", ROWS)
    tab = review(cluster_collection("rows.npy", out="result"))
    tab.write("name", number=0, text="kept")
    Path("rows.npy").unlink()
    with pytest.raises(Refused, match="no longer at"):
        tab.finish("update")
    assert "kept" in set(load("result").table["label"])


def test_a_taken_port_is_named(result):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(OSError, match=f"cannot serve on port {port}"):
            result.review(port=port, browser=False)


def test_a_notebook_gets_one_review_of_an_unsaved_result():
    result = cluster_collection(ROWS)
    with closing(result.review(browser=False)) as served:
        assert f'<iframe src="{served.url}"' in served._repr_html_()
        assert result.review(browser=False) is served
        Tab(served.url).write("aside", rows=[0])
        assert result.table["cluster"][0] == -1
    assert Path(result.folder).name == "dlms-result"
