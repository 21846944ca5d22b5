import dask
import numpy as np
import pytest

from dlms_dist import DLMS, ConstrainedClustering, DictionaryLearning, TraceRatio
from dlms_dist.io.records import read_record
from dlms_dist.progress import Tasks, listen
from tests.fits import (
    Job,
    after_iteration,
    assert_same_bits,
    assert_same_clusters,
    interrupt,
    rounds_of,
)
from tests.scores import draw_pairs

rng = np.random.default_rng(0)
LABELS = rng.integers(4, size=300)
X = (rng.standard_normal((300, 60)) + rng.standard_normal((4, 60))[LABELS]).astype(np.float32)
PAIRS = draw_pairs(LABELS, 400, 1)

MODELS = {
    "default": (DLMS, {"n_components": 6}),
    "ksvd": (DLMS, {"n_components": 6, "dict_update": "ksvd", "init": "random"}),
    "fixed step": (DLMS, {"n_components": 6, "step": 0.5, "ratio": 1.0, "shrinkage": 0.5}),
    "trace ratio": (TraceRatio, {"n_components": 6, "init": "random"}),
    "dictionary": (DictionaryLearning, {"n_atoms": 12}),
    "lasso": (DLMS, {"n_components": 6, "alpha": 0.5}),
    "lasso dictionary": (DictionaryLearning, {"n_atoms": 12, "alpha": 1.0, "positive_dict": True}),
    "ksvd dictionary": (DictionaryLearning, {"n_atoms": 12, "dict_update": "ksvd"}),
}


def make(name="default", **settings):
    kind, own = MODELS[name]
    known = kind().get_params()
    chosen = {"max_iter": 5, "tol": 0, "random_state": 0} | own
    return kind(**{key: value for key, value in chosen.items() if key in known} | settings)


def stop_after(number, fit):
    with pytest.raises(KeyboardInterrupt), after_iteration(number, interrupt):
        fit()


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_that_is_stopped_after_every_iteration_ends_with_the_same_bits(name, tmp_path):
    expected, model = make(name).fit(X, **PAIRS), make(name, checkpoint=tmp_path / "c")
    assert expected.n_iter_ >= 3
    for number in range(expected.n_iter_):
        stop_after(number, lambda: model.fit(X, **PAIRS))
        assert not hasattr(model, "objective_")
        assert len(read_record(tmp_path / "c", "checkpoint")["history"]) == number + 1
    assert_same_bits(model.fit(X, **PAIRS), expected)
    assert_same_bits(model.fit(X, **PAIRS), expected)


def test_resuming_repeats_no_iteration(tmp_path):
    model = make(checkpoint=tmp_path / "c")
    stop_after(3, lambda: model.fit(X, **PAIRS))
    assert rounds_of(lambda: model.fit(X, **PAIRS)).count("reduce-gradient") == 2


def cluster(count="auto", rows=X, **evidence):
    model = ConstrainedClustering(
        count, checkpoint=evidence.pop("checkpoint", None), random_state=0
    )
    return model.fit(rows, **PAIRS | evidence)


@pytest.mark.parametrize("count", ["auto", 4])
@pytest.mark.parametrize(
    ("stop", "spared"),
    [
        ("copies-bursts", []),
        ("reduce-gradient", ["copies-bursts"]),
        ("hierarchy-link", ["copies-bursts", "reduce-gradient"]),
        ("anchors-link", ["copies-bursts", "reduce-gradient"]),
    ],
)
def test_a_clustering_resumes_from_each_stage_to_the_same_bits(stop, spared, count, tmp_path):
    def stop_there(event):
        if isinstance(event, Tasks) and event.name == stop:
            interrupt()

    with pytest.raises(KeyboardInterrupt), listen(stop_there):
        cluster(count, checkpoint=tmp_path / "c")
    models = []
    whole = rounds_of(lambda: models.append(cluster(count)))
    rest = rounds_of(lambda: models.append(cluster(count, checkpoint=tmp_path / "c")))
    assert set(spared) <= set(whole) - set(rest)
    if (stop, count) == ("anchors-link", "auto"):  # only the last round is run again
        assert rest.count("hierarchy-link") == 1 < whole.count("hierarchy-link")
    assert_same_clusters(*models)


def test_a_clusterings_checkpoint_serves_another_count_but_no_other_job(tmp_path):
    cluster(checkpoint=tmp_path / "c")
    assert_same_clusters(cluster(3, checkpoint=tmp_path / "c"), cluster(3))
    for cause, other in (
        ("data", {"rows": X[::-1]}),
        ("pairs", {"must_link": PAIRS["must_link"][1:]}),
        ("pairs", {"known_labels": LABELS}),
    ):
        with pytest.raises(ValueError, match=f"made with other {cause}"):
            cluster(checkpoint=tmp_path / "c", **other)
    with pytest.raises(ValueError, match="by ConstrainedClustering"):
        make(checkpoint=tmp_path / "c").fit(X, **PAIRS)


def test_a_fit_without_a_seed_resumes(tmp_path):
    model = make(checkpoint=tmp_path / "a", random_state=None)
    stop_after(1, lambda: model.fit(X, **PAIRS))
    expected = make(checkpoint=tmp_path / "b", random_state=None).fit(X, **PAIRS)
    assert_same_bits(model.fit(X, **PAIRS), expected)


def test_a_fit_keeps_its_blocks_when_it_resumes_with_other_memory(tmp_path):
    job, small = Job(tmp_path), {"dlms.memory": "8MB", "num_workers": 1}
    stop_after(1, lambda: job.fit(checkpoint=tmp_path / "c"))
    with dask.config.set(small):
        assert not np.array_equal(job.fit().components_, job.expected.components_)
        assert_same_bits(job.fit(checkpoint=tmp_path / "c"), job.expected)


def test_a_finished_fit_can_be_taken_further(tmp_path):
    make(max_iter=2, checkpoint=tmp_path / "c").fit(X, **PAIRS)
    assert_same_bits(make(checkpoint=tmp_path / "c").fit(X, **PAIRS), make().fit(X, **PAIRS))


def one_value_changed():
    other = X.copy()
    other[211, 7] = np.nextafter(other[211, 7], np.inf)
    return other


@pytest.mark.parametrize(
    ("data", "pairs", "settings", "cause"),
    [
        (one_value_changed(), {}, {}, "data"),
        (X[[1, 0, *range(2, 300)]], {}, {}, "data"),
        (np.vstack([X, X[:1]]), {}, {}, "data"),
        (X.view(np.int32), {}, {}, "data"),
        (X, {"must_link": PAIRS["must_link"][1:]}, {}, "pairs"),
        (X, {"must_link": PAIRS["cannot_link"], "cannot_link": PAIRS["must_link"]}, {}, "pairs"),
        (X, {}, {"n_components": 5}, r"settings \(n_components=6\)"),
        (X, {}, {"ridge": 3}, r"settings \(ridge="),
        (X, {}, {"random_state": 1}, "settings"),
        (X, {}, {"max_iter": 1}, "settings .* max_iter"),
        (X, {}, {"tol": 0.9}, "settings .* tol"),
    ],
)
def test_another_fit_is_refused_and_the_checkpoint_is_kept(data, pairs, settings, cause, tmp_path):
    make(max_iter=2, checkpoint=tmp_path / "c").fit(X, **PAIRS)
    before = (tmp_path / "c/zarr.json").read_bytes()
    with pytest.raises(ValueError, match=f"made with other {cause}"):
        make(checkpoint=tmp_path / "c", **settings).fit(data, **PAIRS | pairs)
    assert (tmp_path / "c/zarr.json").read_bytes() == before


@pytest.mark.parametrize(("one", "other"), [("default", "dictionary"), ("trace ratio", "default")])
def test_another_estimator_is_refused(one, other, tmp_path):
    make(one, max_iter=1, checkpoint=tmp_path / "c").fit(X)
    with pytest.raises(ValueError, match="made with other"):
        make(other, checkpoint=tmp_path / "c").fit(X)


def test_the_order_of_the_pairs_does_not_matter(tmp_path):
    expected = make(max_iter=1, checkpoint=tmp_path / "c").fit(X, **PAIRS)
    turned = {name: pairs[::-1, ::-1] for name, pairs in PAIRS.items()}
    assert_same_bits(make(max_iter=1, checkpoint=tmp_path / "c").fit(X, **turned), expected)


@pytest.mark.parametrize(
    ("place", "error", "message"),
    [
        ("notes.txt/c", OSError, "notes.txt"),
        ("notes.txt", ValueError, "not a dlms checkpoint"),
        (".", ValueError, "not a dlms checkpoint"),
    ],
)
def test_a_place_that_cannot_take_it_is_refused_before_any_work(place, error, message, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    events = []
    with listen(events.append), pytest.raises(error, match=message):
        make(checkpoint=tmp_path / place).fit(X)
    assert not events
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
