"""Sparse coding and dictionary learning beside SPAMS, scikit-learn and dictlearn.

The rows are real: Fashion-MNIST's centred 8 x 8 patches at k = 64, and otherwise its images'
leading principal components. Each peer gets the layout and the float type that suit it.
"""

from functools import cache, partial

import dictlearn
import numpy as np
import spams
from sklearn.decomposition import PCA
from sklearn.decomposition import sparse_encode as sklearn_encode

from benchmarks import datasets, timing
from dlms_dist import DictionaryLearning, sparse_encode

SHAPES = [(50, 80, 5), (64, 256, 8), (128, 1024, 16)]
TRAIN = 60_000


@cache
def rows_of(k):
    """70,000 rows of width k, in float32 and of about unit length."""
    images, rng = datasets.load("fashion")[0].astype(np.float32), np.random.default_rng(0)
    if k == 64:
        windows = np.lib.stride_tricks.sliding_window_view(images, (8, 8), axis=(1, 2))
        top, left = rng.integers(3, 18, size=(2, len(images)))
        rows = windows[np.arange(len(images)), top, left].reshape(-1, k)
        rows = rows - rows.mean(axis=1, keepdims=True)
    else:
        rows = PCA(k, svd_solver="covariance_eigh").fit_transform(images.reshape(len(images), -1))
    return np.ascontiguousarray(rows / np.sqrt(np.square(rows).sum(axis=1).mean()))


@cache
def atoms_for(k, p, T):
    model = DictionaryLearning(p, T, n_batches=50, max_iter=0, random_state=0).fit(
        rows_of(k)[:20_000]
    )
    return model.dictionary_.astype(np.float32)


def residual(rows, codes, atoms):
    """The share of the rows' square that the codes leave."""
    return np.square(rows - codes @ atoms, dtype=float).sum() / np.square(rows, dtype=float).sum()


def held_out_residual(atoms, T):
    """The same coder, SPAMS's, judges every dictionary on rows that none has seen."""
    rows, atoms = rows_of(atoms.shape[1])[TRAIN:], atoms.astype(np.float32)
    atoms = np.ascontiguousarray(atoms / np.linalg.norm(atoms, axis=1, keepdims=True))
    return residual(rows, spams_omp(rows, atoms, T, 1), atoms)


def spams_omp(rows, atoms, T, threads):
    return spams.omp(rows.T, atoms.T, L=T, eps=0.0, numThreads=threads).T


def report(work, peer, race, required, ours, theirs):
    seconds = (f"{race.time(name):.3g}" for name in ("ours", "peer"))
    ratio = timing.verdict(race.ratio("peer"), required)
    timing.row(work, peer, *seconds, ratio, f"{ours:.5f}", f"{theirs:.5f}")


def coding(method, shape, **options):
    (k, p, T), atoms, threads = shape, atoms_for(*shape), options["threads"]
    if method == "ols":
        rows, name, required = rows_of(k)[-(20_000 if p > 256 else 70_000) :], "spams.omp", 4
        peer = partial(spams_omp, rows, atoms, T, threads)
    else:
        rows, name, required = rows_of(k)[-(5_000 if p > 256 else 20_000) :], "scikit-learn", 80
        peer = partial(
            sklearn_encode, rows, atoms, algorithm="omp", n_nonzero_coefs=T, n_jobs=threads
        )
    ours = partial(sparse_encode, rows, atoms, n_nonzero_coefs=T, method=method)
    race = timing.race({"ours": ours, "peer": peer}, **options)
    quality = (residual(rows, codes, atoms) for codes in race.results.values())
    report(f'"{method}", {len(rows):,} rows, {shape}', name, race, required, *quality)


def learning(shape, batches, **options):
    """SPAMS runs for this many mini-batches of 512 rows, and we until we have matched it.

    Our time includes the pass over all rows that measures ``objective_``.
    """
    k, p, T = shape
    rows, threads = rows_of(k)[:TRAIN], options["threads"]

    def peer():
        fixed = {"mode": 3, "lambda1": T, "batchsize": 512, "verbose": False}
        return spams.trainDL(rows.T, K=p, iter=batches, numThreads=threads, **fixed).T

    def ours(n_batches):
        model = DictionaryLearning(p, T, n_batches=n_batches, max_iter=0, random_state=0)
        return model.fit(rows).dictionary_

    with timing.equal_threads(threads):
        target = held_out_residual(peer(), T)
        tries = (16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
        count = next((n for n in tries if held_out_residual(ours(n), T) <= target), tries[-1])
    race = timing.race({"ours": partial(ours, count), "peer": peer}, warm_up=False, **options)
    mine, theirs = (held_out_residual(atoms, T) for atoms in race.results.values())
    work = f"learning {shape}, `n_batches={count}`" + " (residual not reached)" * int(mine > target)
    report(work, f"spams.trainDL, {batches} batches", race, 2, mine, theirs)


def ksvd(shape, iterations=3, **options):
    """Both start from the same atoms. A shorter fit's time is subtracted, to leave iterations."""
    k, p, T = shape
    rows = rows_of(k)[: 10_000 if p > 256 else 20_000].astype(np.float64)  # dictlearn's only type
    fixed = {"n_nonzero_coefs": T, "tol": 0, "random_state": 0}

    def ours(count):
        model = DictionaryLearning(p, dict_update="ksvd", n_batches=16, max_iter=count, **fixed)
        return model.fit(rows).dictionary_

    def peer(count):
        settings = {"fit_algorithm": "ksvd", "dict_init": start, "max_iter": count}
        return dictlearn.DictionaryLearning(p, **settings, **fixed).fit(rows).components_

    start, fits = ours(0), {"ours": ours, "peer": peer}
    ours(1)
    jobs = {(name, n): partial(fits[name], n) for name in fits for n in (1, 1 + iterations)}
    timed = timing.race(jobs, warm_up=False, **options)
    seconds = {
        name: np.subtract(timed.seconds[name, 1 + iterations], timed.seconds[name, 1]) / iterations
        for name in fits
    }
    quality = (held_out_residual(timed.results[name, 1 + iterations], T) for name in fits)
    work = f"one K-SVD iteration, {len(rows):,} rows, {shape}"
    report(work, "dictlearn", timing.Race(seconds, {}), 5, *quality)


if __name__ == "__main__":
    parser = timing.parser(__doc__)
    parts = ["ols", "omp", "learning", "ksvd"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--shapes", nargs="+", type=int, choices=range(3), default=range(3))
    args = parser.parse_args()
    options, shapes = timing.options(args), [SHAPES[number] for number in args.shapes]
    titles = ["Work, (k, p, T)", "Peer", "Our seconds", "Theirs", "Faster by"]
    timing.row(*titles, "Our residual", "Theirs", header=True)
    for part in args.only:
        for shape in shapes:
            if part == "learning":
                for batches in (200, 1000):
                    learning(shape, batches, **options)
            elif part == "ksvd":
                ksvd(shape, **options)
            else:
                coding(part, shape, **options)
