"""Answers simulated from the labels, with no count: ``python -m benchmarks.questions [TABLE]``.

Accuracy is in percent, and an unplaced item is a cluster of its own.
"""

import argparse
from functools import lru_cache

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.metrics.cluster import contingency_matrix, pair_confusion_matrix
from sklearn.preprocessing import normalize

from benchmarks import datasets, peers, timing
from dlms_dist import ConstrainedClustering
from tests.scores import accuracy, answer, calibration_gap, draw_pairs, is_right

SETS = ["fashion_20000", "cifar100", "cifar100_coarse", "banking77", "sign_digits_64"]
BUDGETS = 100, 300, 1000

load = lru_cache(1)(datasets.load)


def fit(items, seed, **told):
    return ConstrainedClustering(random_state=seed).fit(items, **told)


def interviewed(items, labels, seed, budget, wrong=0.0):
    rng = np.random.default_rng(seed)

    def oracle(a, b):
        return (labels[a] == labels[b]) ^ (rng.random() < wrong)

    return fit(items, seed, oracle=oracle, max_questions=budget)


def truthfulness(model, labels):
    """The confidence's gap and area under the ROC curve; and the share of intervals that hold."""
    right, sure = is_right(labels, model.labels_), model.confidence_[model.labels_ >= 0]
    alone = np.where(model.labels_ < 0, -1 - np.arange(len(labels)), model.labels_)
    (_, extra), (missed, both) = pair_confusion_matrix(labels, alone)
    quality, truths = model.quality_, both / np.add(both, [extra, missed])
    estimates = zip((quality.precision, quality.recall), truths, strict=True)
    held = np.mean([estimate.low <= truth <= estimate.high for estimate, truth in estimates])
    return calibration_gap(right, sure), roc_auc_score(right, sure), held


def adaptive(name, seed):
    """The accuracies; then ``truthfulness`` at 300, and the intervals that hold at all budgets."""
    items, labels = load(name)
    last = interviewed(items, labels, seed, BUDGETS[-1])
    # A shorter interview would have asked the same first questions.
    models = [*(fit(items, seed, answers=last.answers_[:n]) for n in BUDGETS[:-1]), last]
    gaps, areas, held = zip(*(truthfulness(model, labels) for model in models), strict=True)
    return *(accuracy(labels, m.labels_) for m in models), gaps[1], areas[1], np.mean(held)


def at_random(name, seed):
    items, labels = load(name)
    models = (fit(items, seed, **draw_pairs(labels, budget, seed)) for budget in BUDGETS)
    return [accuracy(labels, model.labels_) for model in models]


def batches(name, seed):
    """``suggest_pairs`` in rounds of 100, up to the second budget."""
    items, labels = load(name)
    model, links, pairs, scores = fit(items, seed), np.empty((0, 2), int), {}, {}
    while len(links) < BUDGETS[1]:
        links = np.vstack([links, model.suggest_pairs(items, n_pairs=100, **pairs)])
        model = fit(items, seed, **(pairs := answer(labels, links)))
        scores[len(links)] = accuracy(labels, model.labels_)
    return [scores.get(budget, np.nan) for budget in BUDGETS]


def cobras(name, seed):
    rows, labels = datasets.principal_axes(name)
    return [
        accuracy(labels, found) for found in peers.cobras(normalize(rows), labels, BUDGETS, seed)
    ]


def labelled(name, seed):
    """As many labels as answers, and logistic regression on the same features."""
    rows, labels = datasets.principal_axes(name)
    rows, order = normalize(rows), np.random.default_rng(seed).permutation(len(rows))
    model = LogisticRegression(alpha=0.01, max_iter=500)
    found = (model.fit(rows[order[:n]], labels[order[:n]]).predict(rows) for n in BUDGETS)
    return [100 * np.mean(guesses == labels) for guesses in found]


def with_mistakes(name, seed):
    items, labels = load(name)
    return [accuracy(labels, interviewed(items, labels, seed, 300, wrong=0.05).labels_)]


def rare(name, seed):
    """Three classes are thinned to 0.5% of the rows, if they are larger. How many get a cluster."""
    (items, labels), rng = load(name), np.random.default_rng(seed)
    thinned = rng.choice(labels.max() + 1, 3, replace=False)
    others = np.flatnonzero(~np.isin(labels, thinned))
    few = [np.flatnonzero(labels == c)[: round(len(others) * 0.005 / 0.985)] for c in thinned]
    items, labels = (part[np.sort(np.concatenate([others, *few]))] for part in (items, labels))
    found = interviewed(items, labels, seed, 300).labels_
    counts = contingency_matrix(labels, found)
    scores = 2 * counts / (counts.sum(axis=0) + counts.sum(axis=1)[:, None])
    return [np.sum(scores[thinned][:, int(found.min() < 0) :].max(axis=1) > 0.5)]


def unseen(name, seed):
    """The percent that ``assign`` sets aside of a class that the fit lacked, and of members."""
    (items, labels), rng = load(name), np.random.default_rng(seed)
    is_stranger = labels == rng.integers(labels.max() + 1)
    is_new = is_stranger | (rng.random(len(labels)) < 0.2)
    aside = interviewed(items[~is_new], labels[~is_new], seed, 300).assign(items[is_new])[0] < 0
    return 100 * aside[is_stranger[is_new]].mean(), 100 * aside[~is_stranger[is_new]].mean()


CURVES = {
    "Adaptive questions": adaptive,
    "Batches of 100": batches,
    "Random pairs": at_random,
    "COBRAS": cobras,
    "Labels + logistic": labelled,
}
OTHERS = {"wrong": with_mistakes, "rare": rare, "unseen": unseen}


def curves(means, names, titles):
    timing.row("Set", *titles, "Gap", "Area", "Intervals that hold", header=True)
    for name in names:
        found = means(name, map(CURVES.get, titles))
        cells = (" / ".join(f"{s:.1f}" for s in scores[:3] if s >= 0) for scores in found)
        timing.row(name, *cells, *(f"{value:.3f}" for value in found[0][3:]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=["curves", *OTHERS], help="by default, all")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--only", nargs="+", default=[""], help="the curves that start so")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    with timing.single_threads() as pool:

        def means(name, functions):
            jobs = [[pool.submit(f, name, seed) for seed in range(args.seeds)] for f in functions]
            return [np.mean([job.result() for job in seeds], axis=0) for seeds in jobs]

        if "curves" in (tables := args.tables or ["curves", *OTHERS]):
            curves(means, args.sets, [t for t in CURVES if t.startswith(tuple(args.only))])
        if others := [table for table in tables if table in OTHERS]:
            timing.row("Set", *others, header=True)
            for name in args.sets:
                found = means(name, map(OTHERS.get, others))
                timing.row(name, *(" / ".join(f"{v:.1f}" for v in values) for values in found))


if __name__ == "__main__":
    main()
