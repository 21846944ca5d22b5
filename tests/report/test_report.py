"""``report.html`` in Chromium: what it shows, and that it stays small and inert."""

import base64
import io
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness

import dlms_dist
from dlms_dist.estimators.base import take_in
from dlms_dist.io.containers.originals import Originals
from dlms_dist.report import survey
from dlms_dist.report.charts import curve
from dlms_dist.report.layout import lay_out
from dlms_dist.report.page import LISTED_PAIRS, write_report
from dlms_dist.solvers.common.pairs import check_pairs
from dlms_dist.workflows.result import Clustering, Collection
from tests.browser import chromium, opened


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


class Given:
    """A clustering with chosen labels, in the space of each item's first values."""

    n_clusters, features_, embedding_, noise_ = 0, "pixels", "passthrough", 0.0
    doubtful_pairs_, doubts_ = np.empty((0, 2), int), np.empty(0)

    def __init__(self, items, labels, confidence=None):
        self.item_shape_, self.labels_ = items.shape[1:], np.asarray(labels)
        self.confidence_ = np.ones(len(items)) if confidence is None else np.asarray(confidence)
        self.rows_seen = 0

    def transform(self, data):
        self.rows_seen += data.n_rows
        return data.blocks.gather("rows")[:, :8].astype(np.float32)


def report(folder, items, model, must=None, cannot=None, *, names=None, title="items", **more):
    pairs = check_pairs(must, cannot, len(items))
    clustering = Clustering(Collection(take_in(items), title, names), model, pairs, **more)
    write_report(folder / "report.html", clustering)
    return folder / "report.html"


def values(page, selector, name):
    return page.eval_on_selector_all(selector, f"all => all.map(one => one.{name})")


def rows_in(page, selector):
    texts = page.eval_on_selector_all(selector, "all => all.map(one => one.alt ?? one.textContent)")
    return [int(text.removeprefix("row ")) for text in texts]


def picture(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))))


@pytest.mark.parametrize("features", ["pixels", "patches", "flat"])
def test_a_real_clustering_has_every_part(browser, tmp_path, features):
    digits = load_digits(n_class=4)
    items, truth = (digits.data if features == "flat" else digits.images)[:300], digits.target[:300]
    links = np.random.default_rng(0).choice(300, (3, 200, 2), replace=True).reshape(-1, 2)
    links = np.unique(np.sort(links[links[:, 0] != links[:, 1]]), axis=0)
    same = truth[links[:, 0]] == truth[links[:, 1]]
    same[np.flatnonzero(~same)[::100]] = True
    pairs = {"must_link": links[same], "cannot_link": links[~same]}
    model = dlms_dist.ConstrainedClustering(
        4, features=features.replace("flat", "auto"), random_state=0
    ).fit(items, **pairs)
    held_out = dlms_dist.held_out_score(model, items, **pairs)
    with opened(
        browser, report(tmp_path, items, model, *pairs.values(), held_out=held_out)
    ) as page:
        for cluster in range(4):
            shown = rows_in(page, f"#cluster-{cluster} :is(img, .chip)")
            assert len(set(shown)) == 12
            assert set(model.labels_[shown]) == {cluster}
        assert page.locator("#map circle").count() == 300
        assert f"{held_out.score:.1%}" in page.inner_text("#score")
        assert f"{held_out.baseline:.1%}" in page.inner_text("#score")
        assert rows_in(page, "#mistakes bdi")[:2] == model.doubtful_pairs_[0].tolist()
        assert page.locator("#convergence circle").count() == len(model.embedding_.objective_)
        atoms = "Patch atoms" if features == "patches" else "Atoms"
        assert values(page, ".sheet img", "alt") == ["Components", atoms]
        assert all(values(page, "img", "naturalWidth"))


def test_galleries_hold_the_central_members_and_the_least_sure(browser, tmp_path):
    shades = np.r_[0:21, 235:256].astype(np.uint8)
    items = np.broadcast_to(shades[:, None, None], (42, 4, 4))
    confidence = np.ones(42)
    confidence[[10, 3, 19]] = 0.1, 0.3, 0.2  # row 10 is also the very centre of its cluster
    model = Given(items, np.repeat([7, 2], 21), confidence)
    with opened(browser, report(tmp_path, items, model)) as page:
        assert values(page, ".gallery", "id") == ["cluster-2", "cluster-7"]
        assert rows_in(page, "#cluster-7 .doubtful img") == [10, 19, 3, 0]
        assert rows_in(page, "#cluster-7 .typical img") == [9, 11, 8, 12, 7, 13, 6, 14]
        assert rows_in(page, "#cluster-2 .typical img")[0] == 31
        shown = [picture(url).mean() for url in values(page, ".gallery img", "src")]
        assert shown == shades[rows_in(page, ".gallery img")].tolist()
        page.locator("#map a[href='#cluster-7'] circle").last.click()
        assert page.url.endswith("#cluster-7")
        assert "too few answers to know" in page.inner_text("#verdict")


def test_broken_pairs_and_mistakes_are_listed_as_they_were_answered(browser, tmp_path):
    items = np.arange(12.0).reshape(6, 2)
    model = Given(items, [0, 0, 0, 1, 1, 1], [1, 1, 1, 0.5, 1, 1])
    model.doubtful_pairs_, model.doubts_ = np.array([[5, 4], [0, 3]]), np.array([0.9, 0.6])
    path = report(tmp_path, items, model, must=[[0, 1], [0, 3]], cannot=[[2, 3], [4, 5]])
    with opened(browser, path) as page:
        for section in ("#broken", "#mistakes"):
            assert sorted(rows_in(page, f"{section} bdi")[:2]) == [4, 5]
            assert rows_in(page, f"{section} bdi")[2:] == [0, 3]
            assert values(page, f"{section} b", "textContent") == ["different", "same"]
        assert values(page, ".doubt", "textContent") == ["90% likely wrong", "60% likely wrong"]


def test_unplaced_items_have_a_count_and_a_gallery_of_their_own(browser, tmp_path):
    items = np.random.default_rng(0).integers(256, size=(60, 4, 4), dtype=np.uint8)
    labels = np.repeat([0, -1, 1], [10, 30, 20])
    model = Given(items, labels, 1.0 * (labels >= 0))
    path = report(tmp_path, items, model, must=[[0, 1], [10, 11]], cannot=[[12, 13], [0, 14]])
    assert not re.search("cluster.-1", path.read_text(encoding="utf-8"), re.IGNORECASE)
    with opened(browser, path) as page:
        summary = page.inner_text("#summary")
        assert "2 clusters" in summary
        assert "from 10 to 20" in summary
        assert "30 items in no cluster" in summary
        assert values(page, ".gallery", "id") == ["cluster-0", "cluster-1"]
        shown = rows_in(page, "#unplaced img")
        assert len(set(shown)) == survey.UNPLACED_ROWS
        assert set(labels[shown]) == {-1}
        assert page.locator("#map a[href='#unplaced'] circle").count() == 30
        assert sorted(values(page, "#map text", "textContent")) == ["0", "1"]
        assert rows_in(page, "#broken bdi") == [10, 11]  # two unplaced items are not together
        assert values(page, "#broken .answer a", "hash") == ["#unplaced"] * 2


@pytest.mark.parametrize("n", [1, 5000])
def test_a_result_with_no_cluster_at_all(browser, tmp_path, n):
    items = np.random.default_rng(0).random((n, 3))
    with opened(browser, report(tmp_path, items, Given(items, [-1] * n, np.zeros(n)))) as page:
        assert "0 clusters" in page.inner_text("#summary")
        assert page.locator("#clusters").count() == 0
        assert page.locator("#unplaced .chip").count() == min(n, survey.UNPLACED_ROWS)


def test_users_text_stays_text_and_credentials_stay_out(browser, tmp_path):
    markup = "\"'></title></svg><script>throw 1</script><img src=x>{{ 7 * 7 }}"
    names = [f"{markup}.png", "=1+1,顔.png", os.fsdecode(b"\xe9.png"), "long/" * 900 + "end.png"]
    items = np.arange(64, dtype=np.uint8).reshape(4, 4, 4)
    model = Given(items, [0, 0, 1, 1])
    title, notes = "https://me:secret@store/x?token=secret", [markup, "https://me:secret@store/y"]
    path = report(tmp_path, items, model, [[0, 2]], names=names, title=title, notes=notes)
    assert "secret" not in path.read_text(encoding="utf-8")
    with opened(browser, path, viewport={"width": 380, "height": 700}) as page:
        assert page.locator("script").count() == 0
        assert {*names[:2], "\\udce9.png"} < set(values(page, ".gallery img", "alt"))
        assert values(page, "#broken bdi", "textContent")[0] == names[0]
        assert markup in page.inner_text("#notes")
        assert page.evaluate("document.documentElement.scrollWidth") == 380


@pytest.mark.parametrize("n_clusters", [1, 300, 50_000])
def test_a_million_items_cost_a_bounded_sample(tmp_path, n_clusters):
    n, rng = 1_000_000, np.random.default_rng(0)
    items = rng.integers(256, size=(n, 2, 4), dtype=np.uint8)
    labels = np.arange(n) * n_clusters // n
    labels[-1] = n_clusters  # a cluster of one, which no random sample would hold
    labels[1::10] = -1
    model = Given(items, labels, rng.random(n))
    path = report(tmp_path, items, model, must=rng.integers(n, size=(n, 2)))
    text = path.read_text(encoding="utf-8")
    assert model.rows_seen <= survey.SAMPLE_ROWS
    assert text.count("<img") <= survey.GALLERY_ROWS + survey.UNPLACED_ROWS + 2 * LISTED_PAIRS
    assert set(re.findall('href="#([^"]*)', text)) <= set(re.findall(' id="([^"]*)', text))
    assert text.count("<article") == min(n_clusters + 1, survey.GALLERY_ROWS // 2)
    assert text.count('Most typical</h4><span class="tile"><img') == text.count("<article")


def test_the_worst_pictures_and_names_stay_under_20_mb(tmp_path):
    n, rng = 3000, np.random.default_rng(0)
    items = rng.integers(2, size=(n, 72, 72, 3), dtype=np.uint8) * np.uint8(255)
    names = [f"{row}" + '"' * 1000 for row in range(n)]
    model = Given(items, np.arange(n) % 134 - 1)
    path = report(tmp_path, items, model, rng.integers(n, size=(n, 2)), names=names)
    assert path.stat().st_size < 20e6


@pytest.mark.parametrize(("limit", "shade"), [(10**6, 200), (10, 50)])
def test_large_originals_are_not_decoded_a_second_time(tmp_path, monkeypatch, limit, shade):
    monkeypatch.setattr("dlms_dist.report.page.ORIGINAL_BYTES", limit)
    Image.new("L", (300, 300), 200).save(tmp_path / "a.png")
    stored = np.full((1, 64, 64), 50, np.uint8)
    collection = Collection(
        take_in(stored), "", ["a.png"], originals=Originals(str(tmp_path), ["a.png"])
    )
    clustering = Clustering(collection, Given(stored, [0]), check_pairs(None, None, 1))
    write_report(tmp_path / "report.html", clustering)
    (url,) = re.findall('<img src="([^"]*)', (tmp_path / "report.html").read_text("utf-8"))
    assert picture(url).mean() == shade


def test_a_failure_leaves_the_earlier_report(tmp_path):
    items = np.zeros((1, 3))
    before = report(tmp_path, items, Given(items, [0])).read_bytes()
    with pytest.raises(ValueError, match="X has 2 rows, but the model was fitted on 1"):
        report(tmp_path, np.zeros((2, 3)), Given(items, [0]))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_the_pages_do_not_import_matplotlib():
    code = (
        "import sys, dlms_dist.report.page, dlms_dist.report.questions\n"
        "sys.exit('matplotlib' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_map_keeps_neighbours_together():
    rows = load_digits().data
    # The first two principal components score 0.83.
    assert trustworthiness(rows, lay_out(rows, np.random.default_rng(0))) > 0.98


@pytest.mark.parametrize(
    "rows", [np.ones((1, 3)), np.eye(2), np.eye(4), np.ones((50, 3)), np.arange(9.0)[:, None] // 3]
)
def test_the_map_of_few_or_equal_rows_stays_in_the_unit_square(rows):
    places = lay_out(rows, np.random.default_rng(0))
    assert places.shape == (len(rows), 2)
    assert (np.abs(places - 0.5) <= 0.5001).all()


@pytest.mark.parametrize(
    "objective", [[3.0, 2.0, 1.5], [1.00003, 1.00002], [0.0], [-5e8, -9e8], [2e-9, 2e-9, 2e-9]]
)
def test_the_curve_agrees_with_its_axis(objective):
    svg = ElementTree.fromstring(str(curve(objective)))
    levels = [text for text in svg.findall("{*}text") if text.get("text-anchor") == "end"]
    heights, numbers = np.array([(text.get("y"), text.text) for text in levels[::-1]], float).T
    drawn = [float(point.get("cy")) for point in svg.findall("{*}circle")]
    assert len(set(numbers)) == len(numbers) > 1
    assert np.interp(drawn, heights, numbers) == pytest.approx(objective, abs=np.ptp(numbers) / 500)
