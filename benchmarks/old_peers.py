"""The peers that need scikit-learn below 1.8: metric-learn, and a library that imports it.

``peers.py`` runs this file in the environment that ``make peers`` sets up, on Python 3.14, and
sends it calls. It imports nothing of this project.
"""

import pickle
import sys
import warnings
from contextlib import redirect_stdout, suppress

import numpy as np
from metric_learn import ITML, RCA
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from threadpoolctl import ThreadpoolController

with np.errstate():  # importing it makes every NumPy warning an error
    from active_semi_clustering import PCKMeans
    from active_semi_clustering.exceptions import EmptyClustersException


def constrained_kmeans(rows, n_clusters, seed, *, must_link, cannot_link):
    """Labels by pairwise-constrained k-means (Basu, Banerjee and Mooney, 2004).

    It starts from the must-links' groups, so it runs once, and again only if a cluster empties.
    """
    np.random.seed(seed)  # the library draws from NumPy's global state
    for _ in range(20):
        with suppress(EmptyClustersException):
            model = PCKMeans(n_clusters, max_iter=20)
            return model.fit(rows, ml=must_link.tolist(), cl=cannot_link.tolist()).labels_
    raise RuntimeError("PCKMeans emptied a cluster in each of 20 runs")


def rca(rows, *, must_link, cannot_link):
    """``rows`` in the metric of relevant component analysis (Bar-Hillel and others, 2003).

    RCA inverts the scatter of the must-links, so it gets only as many leading columns as half
    that scatter's rank. It has no use for cannot-links.
    """
    graph = coo_array((np.ones(len(must_link)), must_link.T), shape=(len(rows),) * 2)
    n_groups, groups = connected_components(graph, directed=False)
    linked = np.bincount(groups)[groups] > 1
    chunks = np.full(len(rows), -1)
    chunks[linked] = np.unique(groups[linked], return_inverse=True)[1]
    rows = rows[:, : max(1, (len(rows) - n_groups) // 2)]
    return RCA().fit(rows, chunks).transform(rows)


def itml(rows, *, must_link, cannot_link, sweeps=50):
    """``rows`` in the metric of information-theoretic metric learning (Davis and others, 2007)."""
    rows = rows / rows.std(axis=0)  # the inverse covariance as prior, which beat the identity
    links = np.concatenate([must_link, cannot_link])
    signs = np.where(np.arange(len(links)) < len(must_link), 1, -1)
    # The authors' bounds. The library would take them from all n x n distances, and unsquared.
    first, second = np.random.default_rng(0).integers(len(rows), size=(2, 20_000))
    squares = np.square(rows[first] - rows[second]).sum(axis=1)[first != second]
    bounds = np.percentile(squares, (5, 95))
    return ITML(max_iter=sweeps).fit(rows[links], signs, bounds=bounds).transform(rows)


def serve(calls, results):
    """Answer each call that arrives, until the caller ends."""
    warnings.filterwarnings("ignore", "'force_all_finite' was renamed")  # metric-learn's
    pools = ThreadpoolController()
    while calls.peek(1):
        name, args, options, threads = pickle.load(calls)
        with pools.limit(limits=threads), redirect_stdout(sys.stderr):
            pickle.dump(globals()[name](*args, **options), results)
        results.flush()


if __name__ == "__main__":
    serve(sys.stdin.buffer, sys.stdout.buffer)
