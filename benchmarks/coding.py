"""Sparse coding and dictionary learning beside SPAMS, scikit-learn and dictlearn.

The rows are real. The kernels were tuned at the first three shapes, and not at the others. Each
peer gets the layout and the float type that suit it.
"""

from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
import spams
from sklearn.decomposition import PCA
from sklearn.decomposition import sparse_encode as sklearn_encode
lazy import dictlearn

from benchmarks import datasets, timing
from dlms_dist import DictionaryLearning, sparse_encode

load = cache(datasets.load)


def principal(name, k):
    images = load(name)[0]
    flat = images.reshape(len(images), -1).astype(np.float32)
    return PCA(k, svd_solver="covariance_eigh").fit_transform(flat)


def patches(name, side, count=70_000):
    """Centred patches from within the images, away from the edges."""
    images, rng = load(name)[0], np.random.default_rng(0)
    windows = np.lib.stride_tricks.sliding_window_view(images, (side, side), axis=(1, 2))
    top, left = rng.integers(3, windows.shape[1] - 3, size=(2, count))
    rows = windows[np.arange(count) % len(images), top, left].reshape(count, -1).astype(np.float32)
    return rows - rows.mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class Shape:
    """Rows of k values, p atoms, and T atoms in a code or, under a penalty or a bound, about T."""

    k: int
    p: int
    T: int
    source: object

    def __str__(self):
        return f"({self.k}, {self.p}, {self.T})"

    @cached_property
    def rows(self):
        """Shuffled, in float32 and of about unit length."""
        rows = np.random.default_rng(0).permutation(self.source())
        assert rows.shape[1] == self.k and rows.dtype == np.float32
        return rows / np.sqrt(np.square(rows).sum(axis=1).mean())

    @property
    def train(self):
        return self.rows[: -len(self.held_out)]

    @property
    def held_out(self):
        return self.rows[-len(self.rows) // 7 :]

    def some(self, many, few):
        """The last rows: ``many``, or ``few`` for a large dictionary."""
        return self.rows[-(few if self.p > 256 else many) :]

    @cached_property
    def atoms(self):
        model = DictionaryLearning(self.p, self.T, n_batches=30, max_iter=0, random_state=0)
        return model.fit(self.train[:20_000]).dictionary_.astype(np.float32)

    @cache  # noqa: B019  (the shapes live as long as the process)
    def setting(self, name, method):
        """The value of the option ``name`` at which codes have T atoms on average."""
        low, high, rows = 1e-3, 1.0, self.held_out[:500]
        for _ in range(10):
            value = (low * high) ** 0.5
            count = sparse_encode(rows, self.atoms, method=method, **{name: value}).nnz
            low, high = (value, high) if count > self.T * len(rows) else (low, value)
        return value


SHAPES = [
    Shape(50, 80, 5, partial(principal, "fashion", 50)),
    Shape(64, 256, 8, partial(patches, "fashion", 8)),
    Shape(128, 1024, 16, partial(principal, "fashion", 128)),
    Shape(32, 128, 4, partial(principal, "omniglot", 32)),
    Shape(108, 200, 6, partial(patches, "cifar100", 6)),
    Shape(384, 512, 12, lambda: load("banking77")[0].astype(np.float32)),
]


def residual(rows, codes, atoms):
    """The share of the rows' square that the codes leave."""
    return np.square(rows - codes @ atoms, dtype=float).sum() / np.square(rows, dtype=float).sum()


def objective(rows, codes, atoms, alpha):
    """The mean of the lasso's objective."""
    error = np.square(rows - codes @ atoms, dtype=float).sum()
    return (error / 2 + alpha * np.abs(codes.data).sum(dtype=float)) / len(rows)


def spams_omp(rows, atoms, T, threads):
    return spams.omp(rows.T, atoms.T, L=T, eps=0.0, numThreads=threads).T


def spams_lasso(rows, atoms, alpha, threads):
    return spams.lasso(rows.T, atoms.T, lambda1=alpha, numThreads=threads).T


def held_out(shape, atoms, alpha=None):
    """The same coder, SPAMS's, judges every dictionary on rows that none has seen."""
    rows, atoms = shape.held_out, atoms.astype(np.float32)
    atoms = np.ascontiguousarray(atoms / np.linalg.norm(atoms, axis=1, keepdims=True))
    if alpha is None:
        return residual(rows, spams_omp(rows, atoms, shape.T, 1), atoms)
    return objective(rows, spams_lasso(rows, atoms, alpha, 1), atoms, alpha)


def report(work, peer, race, required, ours, theirs, slack=0.0):
    """A line of the table. Our quality, where lower is better, may exceed theirs by ``slack``."""
    seconds = (f"{race.time(name):.3g}" for name in ("ours", "peer"))
    ratio = timing.verdict(race.ratio("peer"), required)
    ratio += " (quality not reached)" * int(ours > theirs * (1 + slack))
    timing.row(work, peer, *seconds, ratio, f"{ours:.6g}", f"{theirs:.6g}")


def coding(work, name, required, rows, shape, peer, judge, options, **rule):
    ours = partial(sparse_encode, rows, shape.atoms, **rule)
    race = timing.race({"ours": ours, "peer": peer}, **options)
    quality = (judge(rows, codes, shape.atoms) for codes in race.results.values())
    report(f"{work} {shape}, {len(rows):,} rows", name, race, required, *quality, slack=1e-4)


def ols(shape, **options):
    rows, rule = shape.some(70_000, 20_000), {"method": "ols", "n_nonzero_coefs": shape.T}
    peer = partial(spams_omp, rows, shape.atoms, shape.T, options["threads"])
    coding('"ols"', "spams.omp", 5, rows, shape, peer, residual, options, **rule)


def omp(shape, **options):
    rows, rule = shape.some(5000, 1500), {"n_nonzero_coefs": shape.T}
    settings = {"algorithm": "omp", "n_jobs": options["threads"], **rule}
    peer = partial(sklearn_encode, rows, shape.atoms, **settings)
    coding('"omp"', "scikit-learn", 80, rows, shape, peer, residual, options, **rule)


def bound(shape, **options):
    """Both meet the bound, so the quality is the mean number of atoms that it takes."""
    rows, eps = shape.some(40_000, 8000), shape.setting("max_error", "ols")

    def peer():
        return spams.omp(rows.T, shape.atoms.T, eps=eps, numThreads=options["threads"]).T

    def length(rows, codes, atoms):
        errors = np.square(rows - codes @ atoms).sum(axis=1)
        assert errors.max() < 1.01 * eps
        return codes.nnz / len(rows)

    rule = {"method": "ols", "max_error": eps}
    coding("error bound", "spams.omp, eps", 4, rows, shape, peer, length, options, **rule)


def lasso(shape, **options):
    rows, alpha = shape.some(40_000, 8000), shape.setting("alpha", "lasso")
    peer = partial(spams_lasso, rows, shape.atoms, alpha, options["threads"])
    judge = partial(objective, alpha=alpha)
    coding("lasso", "spams.lasso", 2, rows, shape, peer, judge, options, alpha=alpha)


def learning(shape, alpha=None, batches=200, **options):
    """SPAMS runs for this many mini-batches of 512 rows, and we until we have matched it.

    Our time includes the pass over all rows that measures ``objective_``.
    """
    rows, judge = shape.train, partial(held_out, shape, alpha=alpha)
    rule = {"n_nonzero_coefs": shape.T} if alpha is None else {"alpha": alpha}

    def peer():
        fixed = {"batchsize": 512, "verbose": False, "numThreads": options["threads"]}
        mode = {"mode": 3, "lambda1": shape.T} if alpha is None else {"mode": 2, "lambda1": alpha}
        return spams.trainDL(rows.T, K=shape.p, iter=batches, **mode, **fixed).T

    def ours(n_batches):
        model = DictionaryLearning(shape.p, n_batches=n_batches, max_iter=0, random_state=0, **rule)
        return model.fit(rows).dictionary_

    with timing.equal_threads(options["threads"]):
        target = judge(peer())
        tries = (16, 24, 32, 48, 64, 96, 128, 192, 256)
        count = next((n for n in tries if judge(ours(n)) <= target), tries[-1])
    race = timing.race({"ours": partial(ours, count), "peer": peer}, warm_up=False, **options)
    work = f"{'l0' if alpha is None else 'l1'} learning {shape}, `n_batches={count}`"
    report(work, "spams.trainDL", race, 2, *map(judge, race.results.values()))


def l1_learning(shape, **options):
    learning(shape, shape.setting("alpha", "lasso"), **options)


def ksvd(shape, iterations=3, **options):
    """Both start from the same atoms, and take as many iterations."""
    rows = shape.train[: 10_000 if shape.p > 256 else 20_000].astype(float)  # dictlearn's only type
    fixed = {"n_nonzero_coefs": shape.T, "tol": 0, "random_state": 0}
    start = DictionaryLearning(shape.p, method="omp", n_batches=16, max_iter=0, **fixed)
    fixed |= {"dict_init": start.fit(rows).dictionary_, "max_iter": iterations}
    ours = DictionaryLearning(shape.p, dict_update="ksvd", n_batches=0, **fixed).fit(rows)
    peer = dictlearn.DictionaryLearning(shape.p, fit_algorithm="ksvd", **fixed)
    jobs = {"ours": partial(ours.fit, rows), "peer": partial(peer.fit, rows)}
    race = timing.race(jobs, warm_up=False, **options)
    quality = (held_out(shape, model.components_) for model in race.results.values())
    report(f"K-SVD {shape}, {len(rows):,} rows", "dictlearn", race, 8, *quality)


PARTS = {part.__name__: part for part in (ols, omp, bound, lasso, learning, l1_learning, ksvd)}

if __name__ == "__main__":
    parser = timing.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    numbers = range(len(SHAPES))
    parser.add_argument("--shapes", nargs="+", type=int, choices=numbers, default=numbers)
    args = parser.parse_args()
    keywords = timing.options(args)
    titles = ["Work, (k, p, T)", "Peer", "Our seconds", "Theirs", "Faster by"]
    timing.row(*titles, "Our quality", "Theirs", header=True)
    for part in args.only:
        for number in args.shapes:
            PARTS[part](SHAPES[number], **keywords)
