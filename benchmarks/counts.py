"""Default settings and no count, beside the peers: ``python -m benchmarks.counts [TABLE ...]``.

A cell is BCubed F in percent and, in brackets, the clusters found: means over draws of the pairs.
"""

import argparse
from functools import lru_cache, partial

import faiss
import numpy as np

from benchmarks import datasets, graph_peer, timing
from dlms_dist import ConstrainedClustering
from tests.scores import balanced_pairs, bcubed, corner_pairs, near_pairs

SETS = {
    "tuned": [
        "omniglot",
        "glyphs_1000",
        "cifar100",
        "cifar100_coarse",
        "banking77",
        "usps",
        "fashion_20000",
        "sign_digits_64",
        "glyphs_10000",
    ],
    "held_out": ["glyphs_tail", "cifar100_resnet", "fashion_resnet", "omniglot_alphabet"],
    "assign": ["usps", "fashion_20000"],
}
#: The peer's neighbours and least cosine. The labels choose, which flatters it: users could not.
SETTINGS = [(10, 0), (30, 0), (30, 0.5), (30, 0.6), (30, 0.7)]

load = lru_cache(1)(datasets.load)


def ours(name, pairs, seed):
    return ConstrainedClustering(random_state=seed).fit_predict(load(name)[0], **pairs)


def infomap(name, pairs, seed):
    rows, labels = datasets.principal_axes(name)
    cosines, nearest = graph_peer.neighbours(graph_peer.whitened(rows, pairs["must_link"]), 30)
    found = [graph_peer.communities(cosines[:, :k], nearest, floor) for k, floor in SETTINGS]
    return max(found, key=partial(bcubed, labels))


def kmeans(name, pairs, seed):
    """faiss's k-means on the whitened rows, given the true count."""
    rows, labels = datasets.principal_axes(name)
    units = graph_peer.whitened(rows, pairs["must_link"])
    options = {"spherical": True, "seed": seed, "min_points_per_centroid": 1}
    model = faiss.Kmeans(units.shape[1], int(labels.max()) + 1, **options)
    model.train(units)
    return model.assign(units)[1]


DRAWS = {
    "1000": lambda items, labels, seed: balanced_pairs(labels, 1000, seed),
    "none": lambda items, labels, seed: balanced_pairs(labels, 0, seed),
    "100": lambda items, labels, seed: balanced_pairs(labels, 100, seed),
    "near": lambda items, labels, seed: near_pairs(items, labels, 300, seed),
    "fifth": lambda items, labels, seed: corner_pairs(labels, 1000, seed),
}
COLUMNS = {draw: (ours, draw) for draw in DRAWS} | {
    "infomap": (infomap, "1000"),
    "infomap_none": (infomap, "none"),
    "kmeans": (kmeans, "1000"),
}


def clustered(name, column, seed):
    (method, draw), (items, labels) = COLUMNS[column], load(name)
    found = method(name, DRAWS[draw](items, labels, seed), seed)
    return bcubed(labels, found), len(np.unique(found[found >= 0]))


def assigned(name, column, seed):
    """The percent that ``assign`` keeps of a random fifth of the items, unseen in the fit."""
    items, labels = load(name)
    unseen, seen = np.split(np.random.default_rng(seed).permutation(len(items)), [len(items) // 5])
    pairs = DRAWS[column](items[seen], labels[seen], seed)
    model = ConstrainedClustering(random_state=seed).fit(items[seen], **pairs)
    return 100 * np.mean(model.assign(items[unseen])[0] >= 0), model.n_clusters_


def table(pool, measure, names, columns, draws):
    jobs = {
        (name, column): [pool.submit(measure, name, column, seed) for seed in range(draws)]
        for name in names
        for column in columns
    }
    timing.row("Set (classes)", *columns, header=True)
    for name in names:
        means = (np.mean([job.result() for job in jobs[name, c]], axis=0) for c in columns)
        cells = [f"{score:.1f} ({count:,.0f})" for score, count in means]
        timing.row(f"{name} ({load(name)[1].max() + 1:,})", *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=SETS, help="by default, all")
    parser.add_argument("--sets", nargs="+", help="in place of each table's own")
    parser.add_argument("--columns", nargs="+", choices=COLUMNS)
    parser.add_argument("--draws", type=int, default=3)
    args = parser.parse_args()
    with timing.single_threads() as pool:
        for title in args.tables or SETS:
            measure, columns, what = clustered, COLUMNS, "BCubed F"
            if title == "assign":
                measure, columns, what = assigned, DRAWS, "percent of unseen members kept"
            columns = [column for column in args.columns or columns if column in columns]
            print(f"\n{title}: {what} (clusters found), {args.draws} draw(s)\n")
            table(pool, measure, args.sets or SETS[title], columns, args.draws)


if __name__ == "__main__":
    main()
