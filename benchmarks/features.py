"""Every feature at two sizes ten times apart, wherever the rows lie and however they are chunked.

    python -m benchmarks.features [--rows 100000] [--rounds 1] [--only TEXT]

Time that grows no faster than the input shows as a growth of at most 10x. The commands run in this
process, so their times leave out imports. Reading one row a chunk is timed on fewer rows.
"""

import contextlib
import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import zarr

from benchmarks import timing
from dlms_dist import DCA, DLMS, ConstrainedClustering, load, local_client
from dlms_dist.cli.main import main
from dlms_dist.io.answers import read_pairs
from dlms_dist.io.items import RowNumbers
from dlms_dist.solvers.common.pairs import check_pairs
from tests import rigs
from tests.scores import draw_pairs

WIDTH = 256
CHUNK_ROWS = 4096


class Case:
    """A store of ``n`` rows in ``folder``, with pairs, labels and fitted models, also as files."""

    def __init__(self, folder, n):
        self.folder, self.n = folder / str(n), n
        self.folder.mkdir()
        self.store = self.folder / "rows.zarr"
        self.labels = rigs.make_store(self.store, n, WIDTH, CHUNK_ROWS)
        self.rows, self.pairs = zarr.open_array(self.store)[:], draw_pairs(self.labels, n, 0)
        self.clusters = ConstrainedClustering(rigs.N_CLASSES, random_state=0)
        self.coder = DLMS(max_iter=1, random_state=0)
        for name, model in (("clusters", self.clusters), ("coder", self.coder)):
            model.fit(self.rows, **self.pairs).save(self.folder / name)
        write_pairs(self.folder / "pairs.csv", self.pairs)
        table = np.column_stack([np.arange(n), self.labels])
        np.savetxt(self.folder / "labels.csv", table, "%d", ",", header="item,label", comments="")

    def chunked(self, chunks):
        path = self.folder / "{}x{}.zarr".format(*chunks)
        if not path.exists():
            zarr.create_array(path, data=self.rows, chunks=chunks)
        return path


def write_pairs(path, pairs):
    with open(path, "w") as file:
        file.write("a,b,relation\n")
        for kind, word in (("must_link", "same"), ("cannot_link", "different")):
            file.writelines(f"{a},{b},{word}\n" for a, b in pairs[kind].tolist())


def computed(result):
    return result.compute() if hasattr(result, "compute") else result


def methods(case, X):
    return {
        "transform": lambda: computed(case.clusters.transform(X)),
        "encode": lambda: computed(case.coder.encode(X)),
        "predict": lambda: computed(case.clusters.predict(X)),
        "assign": lambda: case.clusters.assign(X),
        "suggest_pairs": lambda: case.clusters.suggest_pairs(X, n_pairs=100, **case.pairs),
        "DCA.fit": lambda: DCA(random_state=0).fit(X, case.labels),
    }


def commands(case, *where):
    def dlms(*words, out):
        arguments = [*words, "--out", at / out, "--overwrite", *where]
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            if main([str(word) for word in arguments]):
                raise RuntimeError(f"dlms {words[0]} failed; DLMS_TRACEBACK=1 shows why")

    at, X = case.folder, case.store
    pairs, labels = ("--pairs", at / "pairs.csv"), ("--labels", at / "labels.csv")
    return {
        "dlms encode": partial(dlms, "encode", at / "coder", X, out="codes.zarr"),
        "dlms assign": partial(dlms, "assign", at / "clusters", X, out="assigned.csv"),
        "dlms suggest": partial(dlms, "suggest", at / "clusters", X, *pairs, out="asked.csv"),
        "dlms fit --method dca": partial(dlms, "fit", X, "--method", "dca", *labels, out="dca"),
    }


def files(case):
    return {
        "save": lambda: case.clusters.save(case.folder / "clusters"),
        "load": lambda: load(case.folder / "clusters"),
    }


def pair_files(case):
    pairs, path = draw_pairs(case.labels, 10 * case.n, 1), case.folder / "many.csv"
    write_pairs(path, pairs)
    return {
        "read 10n pairs from CSV": lambda: read_pairs([path], RowNumbers(case.n)),
        "check 10n pairs in arrays": lambda: check_pairs(*pairs.values(), case.n),
    }


def compare(place, cases, jobs_of, *, only, options):
    """A line for each of the jobs that ``jobs_of`` makes of the small case and of the large one."""
    if only.lower() not in place.lower():
        return
    small, large = map(jobs_of, cases)
    for name in small:
        small[name]()
        race = timing.race({"small": small[name], "large": large[name]}, warm_up=False, **options)
        times = (f"{race.time(size):.3f}" for size in ("small", "large"))
        growth = race.ratio("large", "small")
        timing.row(name, place, f"{cases[1].n:,}", *times, f"{growth:.1f}x")


def run(folder, n, show):
    cases = [Case(folder, size) for size in (n // 10, n)]
    few = [Case(folder, size) for size in (n // 500, n // 50)]
    timing.row("Work", "Where", "n", "Seconds at n / 10", "Seconds at n", "Growth", header=True)
    show("NumPy", cases, lambda case: methods(case, case.rows))
    show("Zarr", cases, lambda case: methods(case, case.store) | commands(case, "--workers", 0))
    show("one chunk in all", cases, lambda case: methods(case, case.chunked((case.n, WIDTH))))
    show("chunked features", cases, lambda case: methods(case, case.chunked((CHUNK_ROWS, 16))))
    show("one row a chunk", few, lambda case: methods(case, case.chunked((1, WIDTH))))
    show("files", cases, lambda case: files(case) | pair_files(case))
    with local_client(2) as client:
        address = ("--scheduler", client.scheduler.address)
        show("NumPy, two workers", cases, lambda case: methods(case, case.rows))
        show("Zarr, two workers", cases, lambda c: methods(c, c.store) | commands(c, *address))


if __name__ == "__main__":
    parser = timing.parser(__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--only", default="", help="the lines whose Where holds this text")
    parser.set_defaults(rounds=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        show = partial(compare, only=args.only, options=timing.options(args))
        run(Path(temporary), args.rows, show)
