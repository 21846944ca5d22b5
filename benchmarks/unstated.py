"""What the paper leaves open, one setting at a time: ``python -m benchmarks.unstated [TABLE]``.

``settings`` gives the accuracy of its method as written. ``uses`` tries a dictionary of whole items
with lasso codes in three places of the clustering, each beside what is there now.
"""

import argparse
from functools import cache

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from benchmarks import datasets, paper, peers, timing
from dlms_dist import DLMS, ConstrainedClustering, DictionaryLearning
from tests.scores import accuracy, balanced_pairs, draw_pairs

load = cache(datasets.load)

SETTINGS = {
    "As in the tables": {},
    "10n pairs": {"pairs": 10},
    "n pairs of each kind": {"pairs": "balanced"},
    "2 atoms a code": {"n_nonzero_coefs": 2},
    "10 atoms a code": {"n_nonzero_coefs": 10},
    "Unit rows": {"unit": True},
    "Step 0.1": {"step": 0.1},
    "Step 100": {"step": 100.0},
    "Start from PCA": {"init": "pca"},
    "Start from PCA, step 0.1": {"init": "pca", "step": 0.1},
    "The same, n of each kind": {"init": "pca", "step": 0.1, "pairs": "balanced"},
}


def as_written(name, seed, pairs=1, unit=False, **changes):
    """Accuracy on the codes and on unit codes: the k-means run of least inertia, and the best."""
    (images, labels), (_, k, p) = load(name), paper.SETS[name]
    rows, n = normalize(peers.flat(images)) if unit else images, len(labels)
    drawn = (
        balanced_pairs(labels, n, seed)
        if pairs == "balanced"
        else draw_pairs(labels, pairs * n, seed)
    )
    model = DLMS(k, p, random_state=seed, **paper.AS_WRITTEN | changes).fit(rows, **drawn)
    codes, scores = model.encode(rows).toarray(), []
    for points in (codes, normalize(codes)):
        runs = [
            KMeans(labels.max() + 1, random_state=run).fit(points)
            for run in range(peers.KMEANS_RUNS)
        ]
        found = [accuracy(labels, run.labels_) for run in runs]
        scores += [found[np.argmin([run.inertia_ for run in runs])], max(found)]
    return scores


def settings(pool, seeds):
    names = ("coil20", "eth80")
    timing.row("Setting", *(f"{name}: codes | unit codes" for name in names), header=True)
    jobs = {
        title: [
            [pool.submit(as_written, name, seed, **changes) for seed in seeds] for name in names
        ]
        for title, changes in SETTINGS.items()
    }
    for title, sets in jobs.items():
        means = np.reshape(
            [np.mean([job.result() for job in runs], axis=0) for runs in sets], (-1, 2)
        )
        timing.row(title, *("{:.1f} / {:.1f}".format(*pair) for pair in means))


def three_uses(name, seed):
    """Pairs of figures, in percent: with the learned metric alone, and with the codes."""
    (items, labels), rng = load(name), np.random.default_rng(seed)
    model = ConstrainedClustering(random_state=seed)
    units = model.fit_transform(items, **balanced_pairs(labels, 1000, seed))
    is_stranger = rng.random(labels.max() + 1)[labels] < 0.1
    is_new = is_stranger | (rng.random(len(labels)) < 0.2)
    old, new, is_member = units[~is_new], units[is_new], ~is_stranger[is_new]
    learner = DictionaryLearning(1024, alpha=0.1, max_iter=1, random_state=seed).fit(old)
    codes = learner.transform(new)

    cosines, overlaps = (
        new[is_member] @ old.T,
        (normalize(codes[is_member]) @ normalize(learner.transform(old)).T).toarray(),
    )
    is_same = labels[is_new][is_member, None] == labels[~is_new]
    tops = [np.argpartition(-likeness, 10, axis=1)[:, :10] for likeness in (cosines, overlaps)]
    index = [np.take_along_axis(is_same, top, 1).mean() for top in tops]
    right = np.take_along_axis(is_same, tops[0], 1).ravel()
    weights = [
        roc_auc_score(right, np.take_along_axis(x, tops[0], 1).ravel()) for x in (cosines, overlaps)
    ]
    gaps = NearestNeighbors(n_neighbors=3).fit(old).kneighbors(new)[0].mean(axis=1)
    errors = np.square(new - learner.inverse_transform(codes)).sum(axis=1)
    return 100 * np.array([index, weights, [roc_auc_score(~is_member, x) for x in (gaps, errors)]])


def uses(pool, seeds):
    titles = "Classmates among 10 neighbours", "Edge weights, AUC", "Strangers, AUC"
    timing.row("Metric / codes", *titles, header=True)
    for name in ("omniglot", "glyphs_1000", "cifar100", "banking77"):
        means = np.mean(list(pool.map(three_uses, [name] * len(seeds), seeds)), axis=0)
        timing.row(name, *("{:.1f} / {:.1f}".format(*pair) for pair in means))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (settings, uses)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=tables, help="by default, both")
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    with timing.single_threads() as processes:
        for table in args.tables or tables:
            tables[table](processes, range(args.seeds))
