"""Other methods, each through its own library, for the accuracy benchmarks.

metric-learn needs scikit-learn below 1.8, so these run in an environment of their own:

    pip install . 'scikit-learn<1.8' metric-learn dictlearn spams-bin \\
        active-semi-supervised-clustering

``rows`` are (n, k) floats, usually from ``pca``. ``pairs`` are ``must_link`` and ``cannot_link``
keywords, as ``scores.draw_pairs`` gives them. No method sees a label.
"""

import warnings
from contextlib import suppress

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from sklearn.random_projection import GaussianRandomProjection

from tests.scores import accuracy, answer

#: The paper's number of k-means runs, of which the one with the least inertia counts.
KMEANS_RUNS = 50
#: Atoms in a code. The paper gives no figure.
N_NONZERO = 5

warnings.filterwarnings("ignore", "'force_all_finite' was renamed")  # metric-learn's


def flat(items):
    """Images or features as float32 rows."""
    return np.asarray(items, np.float32).reshape(len(items), -1)


def pca(items, k, seed=0):
    """The k leading principal components."""
    return _scaled(PCA(k, random_state=seed).fit_transform(flat(items)))


def random_projection(items, k, seed):
    """k Gaussian directions."""
    return _scaled(GaussianRandomProjection(k, random_state=seed).fit_transform(flat(items)))


def _scaled(rows):
    """Centred, with a mean squared length of 1: several peers have absolute thresholds."""
    rows = rows - rows.mean(axis=0, dtype=np.float64)
    return rows / np.sqrt(np.square(rows).sum(axis=1).mean())


def kmeans(rows, n_clusters, seed):
    """Labels by k-means."""
    return KMeans(n_clusters, n_init=KMEANS_RUNS, random_state=seed).fit_predict(rows)


def spectral(rows, n_clusters, seed, n_neighbors=10):
    """Labels by spectral clustering of the nearest neighbours by cosine."""
    model = SpectralClustering(
        n_clusters,
        affinity="nearest_neighbors",
        n_neighbors=n_neighbors,
        assign_labels="cluster_qr",
        random_state=seed,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Graph is not fully connected")
        return model.fit_predict(normalize(rows))


def better_clustering(rows, labels, seed):
    """The most accurate of k-means and spectral clustering with 6 and with 10 neighbours.

    The labels choose here, which flatters the peer: its users could not.
    """
    c = labels.max() + 1
    found = [kmeans(rows, c, seed), spectral(rows, c, seed, 6), spectral(rows, c, seed, 10)]
    return max(found, key=lambda clusters: accuracy(labels, clusters))


def ksvd_codes(rows, n_atoms, seed, iterations=20):
    """Codes from exact K-SVD (Aharon, Elad and Bruckstein, 2006), by dictlearn."""
    from dictlearn import DictionaryLearning

    model = DictionaryLearning(
        n_atoms,
        fit_algorithm="ksvd",
        n_nonzero_coefs=N_NONZERO,
        max_iter=iterations,
        random_state=seed,
    )
    return model.fit(_scaled(rows)).transform(_scaled(rows))


def online_codes(rows, n_atoms, seed, penalty=0.15):
    """Lasso codes from online dictionary learning (Mairal and others, 2009), by SPAMS."""
    import spams

    columns = np.asfortranarray(rows.T / np.linalg.norm(rows, axis=1))
    start = columns[:, np.random.default_rng(seed).choice(len(rows), n_atoms, replace=False)]
    options = {"lambda1": penalty, "numThreads": 1}
    atoms = spams.trainDL(
        columns, D=np.asfortranarray(start), iter=200, batchsize=256, verbose=False, **options
    )
    return spams.lasso(columns, D=atoms, **options).T.toarray()


def constrained_kmeans(rows, n_clusters, seed, *, must_link, cannot_link):
    """Labels by pairwise-constrained k-means (Basu, Banerjee and Mooney, 2004).

    It starts from the must-links' groups, so it runs once, and again only if a cluster empties.
    """
    library = _active_library()
    np.random.seed(seed)  # the library draws from NumPy's global state
    for _ in range(20):
        with suppress(library.exceptions.EmptyClustersException):
            model = library.PCKMeans(n_clusters, max_iter=20)
            return model.fit(rows, ml=must_link.tolist(), cl=cannot_link.tolist()).labels_
    raise RuntimeError("PCKMeans emptied a cluster in each of 20 runs")


def rca(rows, *, must_link, cannot_link):
    """``rows`` in the metric of relevant component analysis (Bar-Hillel and others, 2003).

    RCA inverts the scatter of the must-links, so it gets only as many leading columns as half
    that scatter's rank. It has no use for cannot-links.
    """
    from metric_learn import RCA

    graph = coo_array((np.ones(len(must_link)), must_link.T), shape=(len(rows),) * 2)
    n_groups, groups = connected_components(graph, directed=False)
    linked = np.bincount(groups)[groups] > 1
    chunks = np.full(len(rows), -1)
    chunks[linked] = np.unique(groups[linked], return_inverse=True)[1]
    rows = rows[:, : max(1, (len(rows) - n_groups) // 2)]
    return RCA().fit(rows, chunks).transform(rows)


def itml(rows, *, must_link, cannot_link, sweeps=50):
    """``rows`` in the metric of information-theoretic metric learning (Davis and others, 2007)."""
    from metric_learn import ITML

    rows = rows / rows.std(axis=0)  # the inverse covariance as prior, which beat the identity
    links = np.concatenate([must_link, cannot_link])
    signs = np.where(np.arange(len(links)) < len(must_link), 1, -1)
    # The authors' bounds. The library would take them from all n x n distances, and unsquared.
    first, second = np.random.default_rng(0).integers(len(rows), size=(2, 20_000))
    squares = np.square(rows[first] - rows[second]).sum(axis=1)[first != second]
    bounds = np.percentile(squares, (5, 95))
    return ITML(max_iter=sweeps).fit(rows[links], signs, bounds=bounds).transform(rows)


def active_clustering(rows, labels, n_pairs, seed, method="MinMax"):
    """Labels by active-semi-supervised-clustering, after it has asked about ``n_pairs`` pairs.

    ``method`` is its ``"MinMax"`` or ``"ExploreConsolidate"``; ``labels`` only answer. Its
    pairwise-constrained k-means then gets every pair that the answers imply. MinMax fills an
    n x n matrix in Python loops, so it suits a few thousand rows at most. Both fail once every row
    is placed, so they get no more than n - 2 answers.
    """
    active = _active_library().active.pairwise_constraints
    n_clusters = labels.max() + 1
    np.random.seed(seed)
    oracle = active.ExampleOracle(labels, max_queries_cnt=min(n_pairs, len(rows) - 2))
    asker = getattr(active, method)(n_clusters=n_clusters).fit(rows, oracle=oracle)
    links = np.concatenate([np.reshape(kind, (-1, 2)) for kind in asker.pairwise_constraints_])
    links = links[links[:, 0] < links[:, 1]].astype(int)
    return constrained_kmeans(rows, n_clusters, seed, **answer(labels, links))


def _active_library():
    with np.errstate():  # importing it makes every NumPy warning an error
        import active_semi_clustering.active.pairwise_constraints
    return active_semi_clustering
