"""Glyphs from Zarr on two 1 GB workers, by stage: ``python -m benchmarks.stages [CASE ...]``.

There is no count, and there are 1,000 pairs of each kind. Each case has a new client process, which
also holds the scheduler. A stage's figures include what the client did before each of its rounds.
The stores are kept beside the glyphs. Linux only.
"""

import argparse
import time
from collections import Counter, defaultdict, deque
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from benchmarks import datasets, timing
from dlms_dist import ConstrainedClustering, local_client
from dlms_dist.progress import Tasks, listen
from tests import rigs
from tests.scores import balanced_pairs, bcubed

CASES = {100_000: "glyphs_10000", 200_000: "glyphs_10000", 1_000_000: "glyphs_20000"}
#: The first words of the rounds' names. Any other round belongs to the embedding.
STAGES = ("copies", "neighbours", "hierarchy", "merge", "refine", "metric", "anchors")


def store(case):
    """The path of a store of a set's first rows, written if it is not there, and their labels."""
    images, labels = (part[:case] for part in datasets.load(CASES[case]))
    if not (path := datasets.GLYPHS / f"glyphs_{case}_rows.zarr").exists():
        datasets.write_store(draft := path.with_suffix(".part"), images)
        draft.rename(path)
    return path, labels


def _receipts():
    """A function for ``client.run``: the bytes fetched from other workers since its last call."""

    def read(dask_worker):
        # Dask's own log forgets all but its latest entries.
        log, dask_worker.transfer_incoming_log = dask_worker.transfer_incoming_log, deque()
        return sum(transfer["total"] for transfer in log)

    return read


class Ledger:
    """A progress listener that charges each stage with what was used up to its rounds' ends."""

    def __init__(self, client, path):
        self._client, self._path, self._stage = client, str(path), "embedding"
        self.stages, self.pids = defaultdict(Counter), set()
        self._since = time.perf_counter()
        self.charge()
        self.stages.clear()

    def __call__(self, event):
        if isinstance(event, Tasks) and event.done == event.total:
            word = event.name.partition("-")[0]
            self._stage = word if word in STAGES else "embedding"
            self.charge()
            self.stages[self._stage]["rounds"] += 1

    def charge(self):
        used, client = self.stages[self._stage], rigs.meters()(self._path)
        used["seconds"] += time.perf_counter() - self._since
        workers = self._client.run(rigs.meters(), self._path).values()
        self.pids |= {worker["pid"] for worker in workers}
        used["MB moved"] += sum(self._client.run(_receipts()).values()) / 1e6
        for who, processes in (("worker", workers), ("client", [client])):
            used[f"{who} CPU s"] += sum(process["cpu"] for process in processes)
            peaks = [process["peak"] / 1e6 for process in processes]
            used[f"{who} peak MB"] = max(used[f"{who} peak MB"], *peaks)
        rigs.meters()(self._path)  # the job is not charged for this reading
        self._since = time.perf_counter()


def measure(case, save):
    path, labels = store(case)
    model, pairs = ConstrainedClustering(random_state=0), balanced_pairs(labels, 1000, 0)
    with local_client(2, "1GB") as client:
        with listen(ledger := Ledger(client, path)):
            model.fit(path, **pairs)
        ledger.charge()
    if save:
        model.save(f"{save}/{case}.zarr")
    titles = ["rounds", "seconds", "worker CPU s", "client CPU s", "MB moved"]
    titles += ["worker peak MB", "client peak MB"]
    whole = {
        title: (max if "peak" in title else sum)(used[title] for used in ledger.stages.values())
        for title in titles
    }
    timing.row(f"{len(labels):,} rows", *titles, header=True)
    for stage, used in (ledger.stages | {"all": whole}).items():
        timing.row(stage, *(f"{round(used[title], 1):,}" for title in titles))
    percent = 100 * whole["client CPU s"] / (whole["client CPU s"] + whole["worker CPU s"])
    print(
        f"\nF {bcubed(labels, model.labels_):.1f}, with {model.n_clusters_:,} clusters for "
        f"{len(np.unique(labels)):,} classes; {len(ledger.pids) - 2} restarts; the client took "
        f"{whole['client peak MB']:,.0f} MB and {percent:.0f}% of the processor time\n",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=int, choices=CASES, help="rows; by default, all")
    parser.add_argument("--save", metavar="FOLDER", help="keep the models here")
    args = parser.parse_args()
    for rows in args.cases or CASES:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(measure, rows, args.save).result()
