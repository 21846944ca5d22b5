"""Other methods, each through its own library, for the accuracy benchmarks.

They need the ``benchmarks`` extra. Those in ``old_peers.py`` also need ``make peers``.

``rows`` are (n, k) floats, usually from ``pca``. ``pairs`` are ``must_link`` and ``cannot_link``
keywords, as ``scores.draw_pairs`` gives them. No method sees a label.
"""

import atexit
import pickle
import subprocess
import warnings
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from sklearn.random_projection import GaussianRandomProjection
from threadpoolctl import ThreadpoolController
lazy import spams
lazy from cobras_ts.cobras_kmeans import COBRAS_kmeans
lazy from dictlearn import DictionaryLearning

from tests.scores import accuracy

#: The paper's number of k-means runs, of which the one with the least inertia counts.
KMEANS_RUNS = 50
#: Atoms in a code. The paper gives no figure.
N_NONZERO = 5
#: What ``make peers`` sets up.
OLD_PYTHON = Path(__file__).parents[1] / ".venv-peers" / "bin" / "python"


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
    columns = np.asfortranarray(rows.T / np.linalg.norm(rows, axis=1))
    start = columns[:, np.random.default_rng(seed).choice(len(rows), n_atoms, replace=False)]
    options = {"lambda1": penalty, "numThreads": 1}
    atoms = spams.trainDL(
        columns, D=np.asfortranarray(start), iter=200, batchsize=256, verbose=False, **options
    )
    return spams.lasso(columns, D=atoms, **options).T.toarray()


def cobras(rows, labels, budgets, seed):
    """The labels of COBRAS (Van Craenendonck and others, 2018) after each number of answers.

    It needs ``pip install --no-deps cobras_ts``. ``labels`` only answer its questions.
    """
    np.int = int  # an alias that it uses, and NumPy has dropped
    np.random.seed(seed)
    querier = SimpleNamespace(  # its own queriers import plotting libraries
        query_points=lambda a, b: labels[a] == labels[b],
        update_clustering=lambda clustering: None,
        continue_cluster_process=lambda: True,
    )
    stages = COBRAS_kmeans(rows, querier, max(budgets)).cluster()[1]
    return [np.array(stages[min(budget, len(stages)) - 1]) for budget in budgets]


@cache
def _old_environment():
    """The one process that runs ``old_peers.py``, so that no timed call pays for its imports."""
    if not OLD_PYTHON.exists():
        raise FileNotFoundError(f"this peer runs in {OLD_PYTHON.parents[1]}; run `make peers`")
    command = [OLD_PYTHON, "-I", Path(__file__).with_name("old_peers.py")]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(process.communicate)
    return process, ThreadpoolController().select(user_api="blas")


def _call_old(name, *args, **options):
    """A function of ``old_peers.py``, at this process's number of BLAS threads."""
    process, blas = _old_environment()
    threads = min((library["num_threads"] for library in blas.info()), default=None)
    pickle.dump((name, args, options, threads), process.stdin)
    process.stdin.flush()
    if not process.stdout.peek(1):
        raise ChildProcessError(f"{name} failed, with the error above")
    return pickle.load(process.stdout)


constrained_kmeans = partial(_call_old, "constrained_kmeans")
itml = partial(_call_old, "itml")
rca = partial(_call_old, "rca")
