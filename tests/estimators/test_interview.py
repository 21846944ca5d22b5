"""Questions one at a time: what they ask, what they gain, and that no answer is lost."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import roc_auc_score
from sklearn.metrics.cluster import pair_confusion_matrix

from dlms_dist import Answer, ConstrainedClustering, Interview, load
from dlms_dist.estimators.quality import assess
from tests.cases import pairs_of
from tests.scores import accuracy, calibration_gap, is_right

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
DIGITS = load_digits()
ROWS, LABELS = DIGITS.data[:900], DIGITS.target[:900]
#: Twelve blobs in three classes, which only answers can tell.
BLOBS, PARTS = make_blobs(480, 16, centers=12, random_state=0)
KINDS = PARTS % 3


class Oracle:
    """Answers from ``labels``, wrongly in the calls ``wrong``, and fails in the call ``fails``."""

    def __init__(self, labels, wrong=(), fails=None):
        self.labels, self.wrong, self.fails, self.asked = labels, wrong, fails, []

    def __call__(self, a, b):
        if len(self.asked) == self.fails:
            raise KeyboardInterrupt
        self.asked.append((a, b))
        return (self.labels[a] == self.labels[b]) ^ (len(self.asked) - 1 in self.wrong)


def model(count="auto", **settings):
    return ConstrainedClustering(count, random_state=0, **settings)


@cache
def on_digits(budget=120):
    return model().fit(ROWS, oracle=Oracle(LABELS), max_questions=budget)


def test_questions_beat_three_times_as_many_random_pairs():
    random = model().fit(ROWS, **pairs_of(LABELS, 360))
    assert len(on_digits().answers_) == 120
    assert accuracy(LABELS, on_digits().labels_) > max(94, accuracy(LABELS, random.labels_))


@pytest.mark.parametrize("count", ["auto", 3])
@pytest.mark.parametrize("method", ["graph", "kmeans"])
def test_an_answer_joins_whole_regions(count, method):
    fitted = model(count, method=method).fit(BLOBS, oracle=Oracle(KINDS), max_questions=45)
    assert fitted.n_clusters_ == 3
    assert accuracy(KINDS, fitted.labels_) > 99


def test_a_rare_class_is_found():
    rows, labels = make_blobs([900, 600, 490, 10], 16, cluster_std=2.5, random_state=1)
    found = model().fit(rows, oracle=Oracle(labels), max_questions=60).labels_
    assert len(set(found[labels == 3])) == 1
    assert set(labels[found == found[labels == 3][0]]) == {3}


def test_only_checks_ask_what_is_implied():
    pairs, known = pairs_of(LABELS, 200), np.where(np.arange(900) < 30, LABELS, -1)
    fitted = model().fit(
        ROWS, oracle=Oracle(LABELS), max_questions=100, known_labels=known, **pairs
    )
    groups = np.where(known >= 0, -1 - known, np.arange(900))
    for a, b in pairs["must_link"]:
        groups[groups == groups[[a, b]].max()] = groups[[a, b]].min()
    apart, checks = pairs["cannot_link"].tolist(), 0
    for a, b, same, kind, _ in fitted.answers_:
        checks += kind in ("audit", "recheck")
        if kind not in ("audit", "recheck"):
            assert groups[a] != groups[b]
            assert max(groups[a], groups[b]) >= 0
            assert {groups[a], groups[b]} not in [set(groups[pair]) for pair in apart]
        if kind != "audit" and same:
            groups[groups == groups[[a, b]].max()] = groups[[a, b]].min()
        elif kind != "audit":
            apart.append([a, b])
    assert 10 <= checks <= 17
    assert len({frozenset(answer[:2]) for answer in fitted.answers_}) == 100


@pytest.mark.parametrize("same", [True, False])
def test_an_answer_against_the_evidence_is_asked_again(same):
    rows, labels = (ROWS, LABELS) if same else (BLOBS, KINDS)
    asked = model().fit(rows, oracle=Oracle(labels), max_questions=19).answers_
    joins = [n for n, a in enumerate(asked) if a.same == same and a.kind in ("join", "split")]
    fitted = model().fit(rows, oracle=Oracle(labels, joins[:1]), max_questions=150)
    a, b = asked[joins[0]][:2]
    assert (fitted.labels_[a] == fitted.labels_[b]) == same or fitted.labels_[a] not in np.delete(
        fitted.labels_, a
    )
    assert accuracy(labels, fitted.labels_) > (94 if same else 99)


def test_not_knowing_is_an_answer_that_teaches_nothing():
    fitted = model().fit(BLOBS, oracle=lambda a, b: None, max_questions=30)
    assert len({frozenset(answer[:2]) for answer in fitted.answers_}) == 30
    assert_array_equal(fitted.labels_, model().fit(BLOBS).labels_)


def test_a_tiny_collection_runs_out_of_questions():
    oracle = Oracle(labels := np.array([0, 1, 1, 0, 2]))
    fitted = model().fit(np.random.default_rng(0).random((5, 3)), oracle=oracle)
    assert len(oracle.asked) <= 10
    assert accuracy(labels, fitted.labels_) == 100


@pytest.mark.parametrize("fails", [7, 45])
@pytest.mark.parametrize("saved", [False, True], ids=["model", "checkpoint"])
def test_an_interrupt_loses_no_answer_and_changes_no_question(fails, saved, tmp_path):
    cut = model(checkpoint=tmp_path / "c" if saved else None)
    with pytest.raises(KeyboardInterrupt):
        cut.fit(ROWS, oracle=Oracle(LABELS, fails=fails), max_questions=60)
    assert cut.answers_ == on_digits(60).answers_[:fails]
    assert not hasattr(cut, "labels_")
    rest = (
        {"max_questions": 60} if saved else {"answers": cut.answers_, "max_questions": 60 - fails}
    )
    again = model(checkpoint=cut.checkpoint).fit(ROWS, oracle=(oracle := Oracle(LABELS)), **rest)
    assert len(oracle.asked) == 60 - fails
    assert again.answers_ == on_digits(60).answers_
    assert_array_equal(again.confidence_, on_digits(60).confidence_)


def test_an_interview_is_saved_resumed_and_undone(tmp_path):
    on_digits(60).save(tmp_path / "model")
    interview, asked = Interview(on_digits(60)), []
    for _ in range(25):
        assert interview.is_due == (len(interview.answers) >= 82)
        asked.append(question := interview.question())
        interview.answer(question, Oracle(LABELS)(*question[:2]))
    resumed = Interview(load(tmp_path / "model"), interview.answers)
    assert resumed.question() == interview.question()
    assert resumed.quality() == interview.quality()
    for question in asked[::-1]:
        assert interview.undo()[:2] == question[:2]
        assert interview.question() == question
    assert interview.undo() == on_digits(60).answers_[-1]
    assert interview.question()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"oracle": lambda a, b: "no"}, "must be True, False or None, got 'no'"),
        ({"oracle": 3}, "oracle must be a function"),
        ({"max_questions": -1}, "max_questions must be"),
        ({"max_questions": 10**6}, "more than 20,000"),
        ({"answers": [(0, 480, True)]}, "rows 0 to 479"),
        ({"answers": [(0.5, 1, True)]}, r"must be \(row, row, same\)"),
        ({"answers": [Answer(0, 1, True, "audit")]}, "no interview gave"),
    ],
)
def test_bad_requests_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        model().fit(BLOBS, **options)


def test_no_fit_learns_from_the_audit():
    turned = [a._replace(same=a.same ^ (a.kind == "audit")) for a in on_digits().answers_]
    other = model().fit(ROWS, answers=turned)
    assert_array_equal(other.labels_, on_digits().labels_)
    assert other.quality_.precision.high < 0.5 < on_digits().quality_.precision.low
    assert other.confidence_.mean() < on_digits().confidence_.mean() - 0.1


def test_the_intervals_hold_the_truth():
    rows, labels = make_blobs(600, 8, centers=8, cluster_std=3.5, random_state=0)
    fitted, held = model().fit(rows), []
    found = np.where(fitted.labels_ < 0, -1 - np.arange(600), fitted.labels_)
    (_, extra), (missed, right) = pair_confusion_matrix(labels, found)
    for seed in range(40):
        fitted.evidence_["seed"], answers = seed, []
        while len(answers) < 250:  # nine that are not known, and then the audit's
            answers += [Answer(0, 1)] * 9
            question = Interview(fitted, answers).question()
            answers.append(question._replace(same=Oracle(labels)(*question[:2])))
        quality = assess(fitted.labels_, answers)
        estimates, truths = (
            (quality.precision, quality.recall),
            right / np.add(right, [extra, missed]),
        )
        held.append([e.low <= t <= e.high for e, t in zip(estimates, truths, strict=True)])
        assert quality.precision.high - quality.precision.low < 0.65
    assert (np.mean(held, axis=0) >= 0.85).all()


def test_confidence_is_calibrated_and_ranks():
    rows, labels = make_blobs(1500, 8, centers=8, cluster_std=5, random_state=0)
    gaps = []
    for seed in range(3):  # a single audit is some fifteen pairs within clusters
        fitted = ConstrainedClustering(random_state=seed).fit(rows, oracle=Oracle(labels))
        right, sure = is_right(labels, fitted.labels_), fitted.confidence_[fitted.labels_ >= 0]
        assert 0.5 < right.mean() < 0.95
        assert roc_auc_score(right, sure) > 0.7
        gaps.append(calibration_gap(right, sure))
    assert np.mean(gaps) < 0.1


def test_noise_gets_a_low_confidence_and_no_verdict():
    fitted = model().fit(np.random.default_rng(0).integers(256, size=(600, 16, 16), dtype="uint8"))
    assert fitted.n_clusters_ == 1 or fitted.confidence_[fitted.labels_ >= 0].mean() < 0.5
    assert fitted.quality_.precision is None
    assert "too few answers to know" in fitted.quality_.sentence


def test_clusters_that_leave_no_doubt_still_get_a_verdict():
    rows, labels = make_blobs(90, 16, centers=3, cluster_std=0.05, random_state=0)
    fitted = model().fit(rows, oracle=Oracle(labels))
    assert fitted.quality_.advice == "nothing"


def test_parts_that_fit_nowhere_do_not_end_the_search_for_more():
    rows, labels = make_blobs(1200, 12, centers=60, cluster_std=3, random_state=0)
    kinds = [a.kind for a in model().fit(rows, oracle=Oracle(labels), max_questions=300).answers_]
    assert kinds[150:].count("split") > 15
