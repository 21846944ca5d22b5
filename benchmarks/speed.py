"""Whole jobs beside their peers and floors, interleaved: ``python -m benchmarks.speed``."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import dask.array
import numpy as np
import zarr
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

from benchmarks import datasets, graph_peer, peers, timing
from benchmarks.coding import spams_omp
from dlms_dist import DLMS, ConstrainedClustering, PatchCodes, local_client
from dlms_dist.kernels import patches
from dlms_dist.solvers.dlms.joint import search_width
from tests import rigs
from tests.scores import accuracy, balanced_pairs, bcubed, draw_pairs

ROWS, WIDTH, CHUNK, K = 200_000, 4096, 1000, 50


@cache
def labelled(name):
    images, labels = datasets.load(name)
    return images, labels, draw_pairs(labels, len(labels), 1)


def report(work, peer, race, required, labels=None, score=accuracy):
    seconds = (f"{race.time(name):.3g}" for name in ("ours", "peer"))
    quality = ["", ""]
    if labels is not None:
        quality = [f"{score(labels, race.results[name]):.1f}%" for name in ("ours", "peer")]
    timing.row(work, peer, *seconds, timing.verdict(race.ratio("peer"), required), *quality)


def cluster(X, count, pairs):
    return ConstrainedClustering(count, random_state=0).fit_predict(X, **pairs)


def pca_kmeans(X, count):
    return KMeans(count, n_init=10, random_state=0).fit_predict(PCA(K).fit_transform(X))


def patch_codes(folder, **options):
    images = labelled("fashion")[0][:3000]
    model = PatchCodes(random_state=0).fit(images)
    planes = patches.shrink(images.reshape(len(images), -1), shape=images.shape[1:])
    rows = patches.extract(planes) @ model.whitening_.astype(np.float32)
    atoms = model.dictionary_.astype(np.float32)
    peer = partial(spams_omp, rows, atoms, model.n_nonzero_coefs_, options["threads"])
    race = timing.race({"ours": partial(model.transform, images), "peer": peer}, **options)
    report("`PatchCodes.transform`, 3,000 images", "spams.omp, coding alone", race, 2)


def in_memory(folder, **options):
    images, labels, pairs = labelled("fashion")
    for dtype in ("float32", "uint8"):  # scikit-learn computes bytes in float64
        X = images.reshape(len(images), -1).astype(dtype)
        jobs = {"ours": partial(cluster, X, 10, pairs), "peer": partial(pca_kmeans, X, 10)}
        race = timing.race(jobs, **options)
        report(
            f"Fashion-MNIST rows in memory, {dtype}", "scikit-learn PCA + KMeans", race, 0.2, labels
        )


def on_workers(folder, **options):
    import dask_ml.cluster
    import dask_ml.decomposition

    images, labels, pairs = labelled("fashion")
    stores = {"rows": images.reshape(len(images), -1), "images": images}
    for name, X in stores.items():
        datasets.write_store(f"{folder}/{name}.zarr", X)

    def peer():
        X = dask.array.from_zarr(f"{folder}/rows.zarr").astype("float32")
        pca = dask_ml.decomposition.PCA(K, svd_solver="randomized", random_state=0)
        rows = pca.fit_transform(X).persist()
        return dask_ml.cluster.KMeans(10, random_state=0).fit(rows).labels_.compute()

    jobs = {name: partial(cluster, f"{folder}/{name}.zarr", 10, pairs) for name in stores}
    with local_client(2):
        race = timing.race(jobs | {"peer": peer}, **options | {"threads": 2}, warm_up=False)
    for name, required in (("rows", 3), ("images", 1)):
        own = timing.Race(*(part | {"ours": part[name]} for part in (race.seconds, race.results)))
        work = f"Fashion-MNIST {name} from Zarr, two workers"
        report(work, "dask-ml PCA + KMeans", own, required, labels)


def faces(folder, **options):
    images, labels, pairs = labelled("orl")

    def peer(features):
        return peers.spectral(peers.itml(peers.pca(features(images), K), **pairs), 40, 0)

    patched = PatchCodes(random_state=0).fit_transform
    for name, features in (("pixels", np.asarray), ("our patch features", patched)):
        jobs = {"ours": partial(cluster, images, 40, pairs), "peer": partial(peer, features)}
        # The peer is at its fastest on one thread. So short a job needs more rounds.
        for threads in sorted({1, options["threads"]}):
            race = timing.race(
                jobs, **options | {"threads": threads, "rounds": 5 * options["rounds"]}
            )
            work = f"ORL, all defaults, {threads} thread(s)"
            report(work, f"PCA + ITML + spectral, on {name}", race, 1, labels)


def many_clusters(folder, **options):
    X, labels = make_blobs(10_000, 256, centers=500, cluster_std=8, random_state=0)
    X, pairs = X.astype(np.float32), draw_pairs(labels, len(labels), 1)
    jobs = {"ours": partial(cluster, X, 500, pairs), "peer": partial(pca_kmeans, X, 500)}
    race = timing.race(jobs, warm_up=False, **options)
    report("500 blobs in 10,000 x 256", "scikit-learn PCA + KMeans", race, 0, labels)


def glyphs(folder, **options):
    rows, labels = datasets.principal_axes("glyphs_10000")
    pairs = balanced_pairs(labels, 1000, 0)

    def peer():
        units = graph_peer.whitened(rows, pairs["must_link"])
        return graph_peer.communities(*graph_peer.neighbours(units, 30), floor=0.6)

    jobs = {"ours": partial(cluster, rows, "auto", pairs), "peer": peer}
    cluster(rows[:6000], "auto", balanced_pairs(labels[:6000], 100, 0))  # compiles our kernels
    race = timing.race(jobs, warm_up=False, **options)
    work = "200,000 glyphs on 128 axes, no count (BCubed F)"
    report(work, "whitening + faiss + Infomap", race, 2, labels, bcubed)


def read_and_multiply(path, width, first, last):
    """The floor's unit of work: read rows, cast them, and multiply by a d x width matrix."""
    array, matrix = zarr.open_array(path, mode="r"), np.ones((WIDTH, width), np.float32)
    for start in range(first, last, CHUNK):
        array[start : start + CHUNK].astype(np.float32) @ matrix


def _floor(map_, path, width, reads):
    firsts = range(0, ROWS, 10 * CHUNK)
    for _ in range(reads):
        list(
            map_(partial(read_and_multiply, path, width), firsts, [f + 10 * CHUNK for f in firsts])
        )


def _solver_race(folder, map_, options):
    """The start, one iteration (a third of three more), and their floors."""
    path = Path(folder) / "wide.zarr"
    pairs = draw_pairs(rigs.make_store(path, ROWS, WIDTH, CHUNK), ROWS, 0)

    def fit(n_iter):
        model = DLMS(K, max_iter=n_iter, tol=0, random_state=0).fit(path, **pairs)
        assert model.n_iter_ == n_iter

    jobs = {"start": partial(fit, 0), "three more": partial(fit, 3)}
    jobs["one read"] = partial(_floor, map_, path, search_width(K), 1)
    jobs["two reads"] = partial(_floor, map_, path, K, 2)
    # Too little memory to cache the store, as for one that is really large.
    with dask.config.set({"dlms.memory": "2GB"}):
        seconds = timing.race(jobs, **options).seconds
    seconds["iteration"] = np.subtract(seconds["three more"], seconds["start"]) / 3
    return timing.Race(seconds, {})


def solver(folder, **options):
    with ThreadPoolExecutor(options["threads"]) as pool:

        def map_(*arguments):
            with threadpool_limits(1):
                return list(pool.map(*arguments))

        race = _solver_race(folder, map_, options)
    for work, floor in (("iteration", "two reads"), ("start", "one read")):
        times = race.ratio(work, floor)
        verdict = f"{times:.2f} times the floor" + " (misses 3)" * int(times > 3)
        seconds = (f"{race.time(name):.3g}" for name in (work, floor))
        timing.row(f"DLMS {work}, 200,000 x 4,096", f"floor: {floor}", *seconds, verdict, "", "")


def scaling(folder, **options):
    races = []
    for count in (1, 2):
        with local_client(count, memory_limit="1GB") as client:
            # Each worker keeps to one core, or Zarr's threads would lend it the other.
            for core, worker in enumerate(client.nthreads()):
                client.run(_pin, core, workers=[worker])

            def map_(*arguments, client=client):
                return client.gather(client.map(*arguments, pure=False))

            races.append(_solver_race(folder, map_, options))
    ours, floor = (races[0].time(name) / races[1].time(name) for name in ("iteration", "two reads"))
    verdict = f"{ours / floor:.0%} of it" + " (misses 85%)" * int(ours < 0.85 * floor)
    cells = ("the floor's speed-up", f"{ours:.2f}x", f"{floor:.2f}x", verdict, "", "")
    timing.row("An iteration, from one worker to two", *cells)


def _pin(core):
    import os

    cores = sorted(os.sched_getaffinity(0))
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {cores[core % len(cores)]})


def start_up(folder, **options):
    def run(*words, **settings):
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL, **settings)

    jobs = {
        "ours": partial(run, rigs.script("dlms"), "--help"),
        "peer": partial(run, sys.executable, "-c", "import numpy, zarr"),
    }
    report("`dlms --help`", "`import numpy, zarr`", timing.race(jobs, **options), 1)
    fit = (
        f"import os; os.environ['NUMBA_CACHE_DIR'] = {folder + '/kernels'!r}\n"
        "import dlms_dist, sklearn.datasets as sets\n"
        "dlms_dist.ConstrainedClustering(10).fit(sets.load_digits().images.astype('uint8'))"
    )
    job = {"fit": partial(run, sys.executable, "-c", fit)}
    first, later = timing.race(job, **options | {"rounds": 2, "warm_up": False}).seconds["fit"]
    cells = ("the next, with kernels cached", f"{first:.3g}", f"{later:.3g}", "", "", "")
    timing.row("An installation's first process that clusters the digits", *cells)


PARTS = {
    f.__name__: f
    for f in (
        patch_codes,
        in_memory,
        on_workers,
        faces,
        many_clusters,
        glyphs,
        solver,
        scaling,
        start_up,
    )
}

if __name__ == "__main__":
    parser = timing.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    keywords = timing.options(args)
    titles = ["Work", "Against", "Our seconds", "Theirs", "Faster by", "Our accuracy", "Theirs"]
    timing.row(*titles, header=True)
    with tempfile.TemporaryDirectory() as scratch:
        for part in args.only:
            PARTS[part](scratch, **keywords)
