"""More rows than the driver clusters itself: the rest are labelled block by block."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_blobs

from dlms_dist import ConstrainedClustering, held_out_score, load
from dlms_dist.progress import listen
from dlms_dist.solvers.clustering import clustering
from tests.cases import on_threads, pairs_of, short_blocks, stored
from tests.scores import accuracy, draw_pairs

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
METHODS = ["graph", "kmeans"]
DIGITS = load_digits()
X, LABELS = make_blobs(1500, 10, centers=4, random_state=0, shuffle=False)
EVIDENCE = {
    "no pairs": {},
    "pairs": pairs_of(LABELS, 1500),
    "only must-links": {"must_link": pairs_of(LABELS, 1500)["must_link"]},
    "pairs in one block": {"must_link": [(0, 1), (2, 5)]},
    "pairs in two blocks": {"cannot_link": [(0, 1499)]},
    "known labels": {"known_labels": np.where(np.arange(1500) % 2, LABELS, -1)},
}


@pytest.fixture(autouse=True)
def small_core(monkeypatch):
    monkeypatch.setattr(clustering, "CORE_ROWS", 500)
    with short_blocks(256):
        yield


def fit(rows, count, evidence, **settings):
    events = []
    with listen(events.append):
        model = ConstrainedClustering(count, random_state=0, **settings).fit(rows, **evidence)
    assert max(event.total for event in events if event.name == "propagate-beliefs") > 1
    return model


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", EVIDENCE)
def test_every_row_is_labelled_wherever_the_pairs_lie(name, method):
    with on_threads():
        model = fit(X, 4, EVIDENCE[name], method=method)
        assert accuracy(LABELS, model.labels_) == 100
        assert_array_equal(model.predict(X), model.labels_)
    assert len(model.doubtful_pairs_) == 0


def test_auto_beyond_the_core():
    assert accuracy(LABELS, fit(X, "auto", EVIDENCE["pairs"]).labels_) == 100


@pytest.mark.parametrize("method", METHODS)
def test_known_labels_beyond_the_core_are_certain(method):
    known = LABELS.copy()
    known[::100] = (known[::100] + 1) % 4
    assert_array_equal(fit(X, 4, {"known_labels": known}, method=method).labels_, known)


@pytest.mark.parametrize("method", METHODS)
def test_identical_rows_beyond_the_core(method):
    model = fit(np.ones((1500, 3)), "auto", {}, method=method)
    assert_array_equal(model.labels_, 0)
    assert_allclose(model.confidence_, 1, rtol=1e-5)


def test_pairs_beyond_the_core_are_used_and_their_mistakes_listed(tmp_path):
    pairs = draw_pairs(DIGITS.target, 9000, 0, flip=0.02)
    model = fit(DIGITS.data, 10, pairs)
    found = accuracy(DIGITS.target, model.labels_)
    assert found > max(98, accuracy(DIGITS.target, model.predict(DIGITS.data)))
    wrong = {
        tuple(pair)
        for kind, links in pairs.items()
        for pair in links[np.equal(*DIGITS.target[links.T]) != (kind == "must_link")]
    }
    listed = set(map(tuple, model.doubtful_pairs_))
    assert len(listed & wrong) >= 0.85 * max(len(listed), len(wrong))
    model.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").assign(DIGITS.data), model.assign(DIGITS.data))


def test_the_held_out_score_beyond_the_core():
    result = held_out_score(fit(X, 4, EVIDENCE["pairs"]), X, **EVIDENCE["pairs"])
    assert (result.score, result.baseline) == (1, 1)


@pytest.mark.parametrize(
    ("rows", "count", "evidence", "settings"),
    [
        (DIGITS.images, 10, pairs_of(DIGITS.target, 1800), {"features": "patches"}),
        (DIGITS.data, 10, pairs_of(DIGITS.target, 1800), {"method": "kmeans"}),
        (X, 4, {}, {}),
        (X, 4, EVIDENCE["pairs in two blocks"], {}),
    ],
    ids=["patches", "kmeans", "no pairs", "blocks without pairs"],
)
def test_workers_and_threads_agree(rows, count, evidence, settings, client, tmp_path):
    path = tmp_path / "rows.zarr"
    stored(rows, (100, *rows.shape[1:]), path)

    def results():
        model = fit(path, count, evidence, **settings)
        asked = model.suggest_pairs(path, n_pairs=20, **evidence)
        return model.labels_, model.confidence_, model.doubts_, asked, *model.assign(path)

    with on_threads():
        expected = results()
    for found, wanted in zip(results(), expected, strict=True):
        assert_array_equal(found, wanted)
