"""Tables 2 and 3 and Figure 3 of Yan, Deng and Liu (AAAI 2018), on ORL, COIL-20 and ETH-80.

    python -m benchmarks.paper                      # every row, after `make peers`
    python -m benchmarks.paper --rows defaults      # only the rows whose names contain a word

It prints Markdown. The row "DLMS as written" also draws the figure.
"""

import argparse
import sys
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import normalized_mutual_info_score

import dlms_dist
from benchmarks import datasets, peers
from tests.scores import accuracy, draw_pairs

#: Each set's title, and the paper's k and p.
SETS = {"orl": ("ORL", 50, 80), "coil20": ("COIL-20", 50, 60), "eth80": ("ETH-80", 40, 50)}
#: The paper gives none of these. Of seven settings tried on ORL and ETH-80, these settled soonest.
UNSTATED = {"step": 10.0, "ratio": 10.0, "pair_weight": 10.0, "max_iter": 20, "tol": 0.0}
AS_WRITTEN = UNSTATED | {"n_nonzero_coefs": peers.N_NONZERO, "dict_update": "ksvd"}
AS_WRITTEN |= {"init": "random", "ridge": 0, "shrinkage": 0}
#: The paper's ACC and NMI, in the order of SETS.
PUBLISHED = {
    "Rand+KSVD": ((30.00, 53.33, 42.38), (54.36, 62.43, 30.43)),
    "Rand+ODL": ((44.75, 53.89, 43.14), (64.57, 62.99, 36.69)),
    "Rand+SSC": ((28.75, 36.67, 42.07), (54.33, 45.32, 35.47)),
    "Rand+Kmeans": ((26.50, 35.63, 37.04), (50.94, 45.18, 35.05)),
    "PCA+KSVD": ((63.25, 60.56, 46.04), (77.56, 70.89, 37.94)),
    "PCA+ODL": ((58.00, 60.69, 44.36), (77.93, 68.64, 39.10)),
    "PCA+SSC": ((70.00, 66.39, 47.87), (85.28, 74.92, 44.15)),
    "PCA+Kmeans": ((69.75, 64.10, 41.62), (86.25, 78.97, 46.86)),
    "ML+KSVD": ((43.75, 52.08, 19.21), (67.76, 63.16, 16.04)),
    "DLMS as written": ((71.75, 67.01, 49.06), (84.97, 72.83, 42.89)),
}
FIGURE = Path(__file__).parents[1] / "docs" / "images" / "convergence.png"


@dataclass
class Trial:
    """One set with one seed's pairs, and the projections that several rows share."""

    images: np.ndarray
    labels: np.ndarray
    k: int
    p: int
    seed: int
    pairs: dict
    curves: list = field(default_factory=list)

    @property
    def n_clusters(self):
        return int(self.labels.max()) + 1

    @cached_property
    def random(self):
        return peers.random_projection(self.images, self.k, self.seed)

    @cached_property
    def pca(self):
        return peers.pca(self.images, self.k, self.seed)

    @cached_property
    def patches(self):
        features = dlms_dist.PatchCodes(random_state=self.seed).fit_transform(self.images)
        return peers.pca(features, self.k, self.seed)

    @property
    def metric(self):
        model = dlms_dist.TraceRatio(self.k, ridge=0, shrinkage=0, random_state=self.seed)
        return model.fit_transform(self.images, **self.pairs)

    def kmeans(self, rows):
        return peers.kmeans(rows, self.n_clusters, self.seed)

    def ksvd(self, rows):
        return self.kmeans(peers.ksvd_codes(rows, self.p, self.seed))

    def online(self, rows):
        return self.kmeans(peers.online_codes(rows, self.p, self.seed))

    def constrained(self, rows):
        return peers.constrained_kmeans(rows, self.n_clusters, self.seed, **self.pairs)

    def learned(self, metric, rows):
        return peers.better_clustering(metric(rows, **self.pairs), self.labels, self.seed)

    def as_written(self):
        model = dlms_dist.DLMS(self.k, self.p, random_state=self.seed, **AS_WRITTEN)
        model.fit(self.images, **self.pairs)
        self.curves.append(model.objective_)
        return self.kmeans(model.encode(self.images).toarray())

    def defaults(self):
        model = dlms_dist.ConstrainedClustering(self.n_clusters, random_state=self.seed)
        return model.fit_predict(self.images, **self.pairs)


ROWS = {
    "Rand+KSVD": lambda t: t.ksvd(t.random),
    "Rand+ODL": lambda t: t.online(t.random),
    "Rand+SSC": lambda t: t.constrained(t.random),
    "Rand+Kmeans": lambda t: t.kmeans(t.random),
    "PCA+KSVD": lambda t: t.ksvd(t.pca),
    "PCA+ODL": lambda t: t.online(t.pca),
    "PCA+SSC": lambda t: t.constrained(t.pca),
    "PCA+Kmeans": lambda t: t.kmeans(t.pca),
    "ML+KSVD": lambda t: t.ksvd(t.metric),
    "DLMS as written": Trial.as_written,
    "PCA+RCA, pixels": lambda t: t.learned(peers.rca, t.pca),
    "PCA+ITML, pixels": lambda t: t.learned(peers.itml, t.pca),
    "PCA+RCA, patches": lambda t: t.learned(peers.rca, t.patches),
    "PCA+ITML, patches": lambda t: t.learned(peers.itml, t.patches),
    "Our defaults": Trial.defaults,
}


def run(name, rows, seeds, pairs_per_item):
    """Each row's (ACC, NMI) for each seed, the objective's curves, and a line about the pairs."""
    images, labels = datasets.load(name)
    title, k, p = SETS[name]
    count = round(pairs_per_item * len(labels))
    scores, curves, must = {row: [] for row in rows}, [], []
    for seed in range(seeds):
        pairs = draw_pairs(labels, count, seed)
        must.append(len(pairs["must_link"]))
        trial = Trial(images, labels, k, p, seed, pairs, curves)
        for row in rows:
            clusters = ROWS[row](trial)
            nmi = 100 * normalized_mutual_info_score(labels, clusters)
            scores[row].append((accuracy(labels, clusters), nmi))
        print(f"{title}, seed {seed}: {time.process_time():.0f} s of CPU so far", file=sys.stderr)
    about = f"{title}: k = {k}, p = {p}, {count:,} pairs, {min(must)} to {max(must)} of them same"
    return scores, curves, about


def table(scores, measure):
    """Markdown for ``scores[set][row]``; ``measure`` is 0 for ACC and 1 for NMI."""
    heads = [f"{SETS[name][0]} | paper" for name in scores]
    lines = [f"| Method | {' | '.join(heads)} |", "|---|" + "--:|--:|" * len(heads)]
    for row in next(iter(scores.values())):
        cells = []
        for name, rows in scores.items():
            values = np.array(rows[row])[:, measure]
            paper = PUBLISHED[row][measure][list(SETS).index(name)] if row in PUBLISHED else None
            cells += [f"{values.mean():.1f} ± {values.std():.1f}", f"{paper:.2f}" if paper else ""]
        lines.append(f"| {row} | {' | '.join(cells)} |")
    return "\n".join(lines)


def draw(curves, path):
    """Figure 3: the paper's (10) at each iteration, a line for each seed."""
    figure = Figure(figsize=(3.3 * len(curves), 2.9), layout="constrained")
    panels = figure.subplots(1, len(curves), squeeze=False)[0]
    for axes, (name, lines) in zip(panels, curves.items(), strict=True):
        for line in lines:
            axes.plot(line / 1e6, linewidth=1.3)
        axes.set(title=SETS[name][0], xlabel="iteration", xticks=range(0, len(lines[0]), 5))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("objective (millions)")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="+", default=[""], help="run rows with one of these words")
    parser.add_argument("--skip", nargs="+", default=[], help="leave out rows with one of these")
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=list(SETS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--pairs", type=float, default=1.0, help="random pairs for each image")
    parser.add_argument("--figure", type=Path, default=FIGURE)
    options = parser.parse_args()

    def matches(row, words):
        return any(word.lower() in row.lower() for word in words)

    rows = [row for row in ROWS if matches(row, options.rows) and not matches(row, options.skip)]
    if not rows:
        parser.error(f"no row is left; the rows are: {'; '.join(ROWS)}")
    scores, curves, abouts = {}, {}, {}
    for name in options.sets:
        scores[name], curves[name], abouts[name] = run(name, rows, options.seeds, options.pairs)
    print(f"Mean ± standard deviation of {options.seeds} seeds.", "; ".join(abouts.values()) + ".")
    for measure, title in enumerate(("Table 2: accuracy (%)", "Table 3: NMI (%)")):
        print(f"\n### {title}\n\n{table(scores, measure)}")
    if all(curves.values()):
        draw(curves, options.figure)


if __name__ == "__main__":
    main()
