"""Clustering accuracy with default settings: ``python -m benchmarks.accuracy [TABLE ...]``."""

import argparse
from functools import cache

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from benchmarks import datasets
from benchmarks.hard_sets import SETS
from benchmarks.timing import row, single_threads
from dlms_dist import DLMS, ConstrainedClustering, PatchCodes, TraceRatio
from tests.scores import accuracy, draw_pairs

SMALL = ["orl", "coil20", "eth80", "usps"]


@cache
def load(name):
    """A public or a hard set, also as ``NAME:flat``, ``NAME:sorted`` or ``NAME:shuffled``."""
    name, _, form = name.partition(":")
    images, labels = SETS[name]() if name in SETS else datasets.load(name)
    if form == "flat":
        return images.reshape(len(images), -1), labels
    if form:
        order = np.random.default_rng(0).permutation(len(labels))
        order = order[np.argsort(labels[order], kind="stable")] if form == "sorted" else order
        return images[order], labels[order]
    return images, labels


def problem(name, share, seed, flip=0.0):
    """The items, their labels, ``share`` times n pairs, and the default estimator."""
    images, labels = load(name)
    pairs = draw_pairs(labels, round(share * len(labels)), seed, flip)
    return images, labels, pairs, ConstrainedClustering(labels.max() + 1, random_state=seed)


def default(name, seed, share=1, flip=0.0, **settings):
    images, labels, pairs, model = problem(name, share, seed, flip)
    return accuracy(labels, model.set_params(**settings).fit_predict(images, **pairs))


def chosen_count(name, seed, share):
    images, _, pairs, model = problem(name, share, seed)
    return model.set_params(n_clusters="auto").fit(images, **pairs).n_clusters_


def pca_kmeans(name, seed):
    images, labels = load(name)
    rows = PCA(50, random_state=seed).fit_transform(images.reshape(len(images), -1).astype("f"))
    return accuracy(
        labels, KMeans(labels.max() + 1, n_init=10, random_state=seed).fit_predict(rows)
    )


def without_last_pairs(name, seed):
    """The learned metric, clustered again with no pairs."""
    images, labels, pairs, model = problem(name, 1, seed)
    rows = model.fit(images, **pairs).transform(images)
    return accuracy(labels, model.set_params(embedding="passthrough").fit_predict(rows))


def through_dictionary(name, seed, rebuilt):
    """Cluster the whole-image codes, or the denoised projection that they rebuild."""
    images, labels, pairs, model = problem(name, 1, seed)
    features = PatchCodes(random_state=seed).fit_transform(images)
    joint = DLMS(120, n_nonzero_coefs=10, ridge=10, random_state=seed).fit(features, **pairs)
    codes = joint.encode(features).toarray()
    rows = codes @ joint.dictionary_ if rebuilt else codes
    return accuracy(labels, model.set_params(embedding="passthrough").fit_predict(rows, **pairs))


def _run(job):
    function, name, seed, options = job
    return function(name, seed, **options)


class Tables:
    """Each method prints one table: the mean and standard deviation over seeds."""

    def __init__(self, pool, seeds, sets):
        self._pool, self._seeds, self._sets = pool, seeds, sets

    def _table(self, names, rows):
        names = self._sets or names
        row("", *names, header=True)
        for title, (function, options) in rows.items():
            jobs = [
                (function, name, seed, options) for name in names for seed in range(self._seeds)
            ]
            scores = np.reshape(list(self._pool.map(_run, jobs)), (len(names), -1))
            row(title, *(f"{found.mean():.1f} ± {found.std():.1f}" for found in scores))
        print()

    def main(self):
        rows = {"n pairs": (default, {}), "5n pairs": (default, {"share": 5})}
        self._table([*SMALL, "fashion", "fashion:flat"], rows)

    def hard(self):
        rows = {"PCA + k-means": (pca_kmeans, {}), "no pairs": (default, {"share": 0})}
        rows |= {"n pairs": (default, {}), "5n pairs": (default, {"share": 5})}
        self._table([*SETS, "sign_digits"], rows)

    def order(self):
        names = [
            f"{name}:{form}" for name in ("eth80", "fashion") for form in ("sorted", "shuffled")
        ]
        self._table(names, {"n pairs": (default, {})})

    def wrong(self):
        rows = {"no pairs": (default, {"share": 0})}
        for flip in (0, 0.02, 0.05, 0.1):
            rows[f"5n pairs, {flip:.0%} flipped"] = (default, {"share": 5, "flip": flip})
        self._table(SMALL, rows)

    def auto(self):
        rows = {f"{share}n pairs": (chosen_count, {"share": share}) for share in (0, 1, 5)}
        self._table([*SMALL, "many_faces"], rows)

    def ablation(self):
        rows = {
            "defaults": (default, {}),
            "pixels for patches": (default, {"features": "pixels"}),
            "no whole-image dictionary": (default, {"embedding": TraceRatio(120, ridge=10)}),
            "clustering its codes": (through_dictionary, {"rebuilt": False}),
            "clustering its reconstruction": (through_dictionary, {"rebuilt": True}),
            "k-means for the graph": (default, {"method": "kmeans"}),
            "no pairs in the last step": (without_last_pairs, {}),
        }
        self._table([*SMALL, "sign_digits"], rows)


def main():
    tables = [name for name in vars(Tables) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=tables, help=f"of {', '.join(tables)}")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--sets", nargs="+", help="in place of each table's own")
    args = parser.parse_args()
    with single_threads() as pool:
        for table in args.tables:
            print(f"{table}, {args.seeds} seeds\n")
            getattr(Tables(pool, args.seeds, args.sets), table)()


if __name__ == "__main__":
    main()
