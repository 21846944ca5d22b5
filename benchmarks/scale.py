"""Stores far larger than memory, on two 500 MB workers that Dask's own commands start.

    python -m benchmarks.scale [--stores FOLDER] [CASE ...]

The stores take 9 GB, and are kept for the next run. Each case has a new cluster and a new client
process. The exit status is 1 if a target is missed. Linux only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from distributed import Client
lazy from sklearn.metrics import adjusted_rand_score

import dlms_dist
from tests import rigs
from tests.scores import draw_pairs
lazy from dlms_dist.cli.main import main as dlms

CLIENT_BYTES = 1e9


@dataclass(frozen=True)
class Case:
    job: str
    n_rows: int = 1_000_000
    width: int = 4096
    chunk_rows: int = 1000
    most_reads: float = np.inf

    def store(self, folder: Path) -> tuple[Path, np.ndarray]:
        path = folder / f"{self.n_rows}x{self.width}.zarr"
        return path, rigs.make_store(path, self.n_rows, self.width, self.chunk_rows)


CASES = {
    "start": Case("start", most_reads=1.25),
    "fit": Case("fit", most_reads=6.5),
    "tenth": Case("two-iterations", n_rows=100_000),
    "whole": Case("two-iterations"),
    "wide": Case("fit", n_rows=65_536, width=65_536, chunk_rows=64, most_reads=6.5),
    "cluster": Case("cluster", n_rows=100_000),
    "command": Case("command", n_rows=100_000),
}


def run_job(case: Case, folder: Path, address: str, scratch: Path) -> dict[str, Any]:
    """The client's part, in a process of its own so that its peak memory is the job's."""
    path, labels = case.store(folder)
    pairs = draw_pairs(labels, case.n_rows, 1)
    if case.job == "command":
        with (scratch / "pairs.csv").open("w") as file:
            file.write("a,b,relation\n")
            for name, relation in (("must_link", "same"), ("cannot_link", "different")):
                np.savetxt(file, pairs[name], f"%d,%d,{relation}")
        began = time.perf_counter()
        flags = f"--clusters {rigs.N_CLASSES} --scheduler {address}".split()
        files = ["--pairs", str(scratch / "pairs.csv"), "--out", str(scratch / "out")]
        if status := dlms(["cluster", str(path), *flags, *files]):
            sys.exit(status)
        result = {"seconds": time.perf_counter() - began}
        found = np.loadtxt(scratch / "out/clusters.csv", int, delimiter=",", skiprows=1, usecols=1)
    else:
        options = {"start": {"max_iter": 0}, "two-iterations": {"max_iter": 2, "tol": 0}}
        model = (
            dlms_dist.ConstrainedClustering(rigs.N_CLASSES, random_state=0)
            if case.job == "cluster"
            else dlms_dist.DLMS(random_state=0, **options.get(case.job, {}))
        )
        with dlms_dist.connect(address):
            began = time.perf_counter()
            model.fit(path, **pairs)
            result = {"seconds": time.perf_counter() - began}
        found = getattr(model, "labels_", None)
        result["iterations"] = getattr(model, "n_iter_", None)
    result |= rigs.meters()(str(path))
    if found is not None:
        result["rand"] = adjusted_rand_score(labels, found)
    return result


def measure(name: str, folder: Path, scratch: Path) -> dict[str, Any]:
    path, _ = CASES[name].store(folder)
    dask, port = rigs.script("dask"), rigs.free_port()
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with rigs.children(folder / f"{name}.log") as start:
        scheduler = start(dask, "scheduler", "--port", port, *local)
        sizes = ["--nworkers", 2, "--nthreads", 1, "--memory-limit", "500MB"]
        start(dask, "worker", address, *sizes, *local, "--local-directory", scratch)
        with Client(address, timeout=120) as observer:
            observer.wait_for_workers(2)
            before = observer.run(rigs.meters(), str(path))
            job = [sys.executable, "-m", "benchmarks.scale", name, "--stores", folder]
            if start(*job, "--client-of", address, scratch).wait():
                raise subprocess.SubprocessError(f"{name} failed: see {folder / name}.log")
            after = observer.run(rigs.meters(), str(path))
            tasks = observer.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
            scheduling = sum(psutil.Process(scheduler.pid).cpu_times()[:2])
    client, workers = json.loads((scratch / "result.json").read_text()), after.values()
    return {
        "seconds": client["seconds"],
        "worker CPU s": sum(worker["cpu"] for worker in workers),
        "client CPU s": client["cpu"],
        "scheduler CPU s": scheduling,
        "iterations": client.get("iterations"),
        "reads": sum(worker["read"] for worker in workers) / rigs.store_bytes(path),
        "tasks": tasks,
        "restarts": len({w["pid"] for w in before.values()} - {w["pid"] for w in workers}),
        "worker peak MB": max(worker["peak"] for worker in workers) / 1e6,
        "client peak MB": client["peak"] / 1e6,
        "adjusted Rand": client.get("rand"),
    }


def misses(results: dict[str, dict[str, Any]]) -> list[str]:
    found = []
    for name, result in results.items():
        limits = {
            "restarts": 0,
            "client peak MB": CLIENT_BYTES / 1e6,
            "reads": CASES[name].most_reads,
        }
        found += [
            f"{name}: {key} above {most}" for key, most in limits.items() if result[key] > most
        ]
    if {"tenth", "whole"} <= results.keys():
        ratio = results["whole"]["seconds"] / results["tenth"]["seconds"]
        print(f"ten times the rows took {ratio:.1f} times as long")
        found += ["ten times the rows took over eleven times as long"] * (ratio > 11)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--stores", type=Path, default=Path(tempfile.gettempdir(), "stores"))
    parser.add_argument("--client-of", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    folder = Path(os.path.abspath(args.stores))
    if args.client_of:
        address, scratch = args.client_of[0], Path(args.client_of[1])
        result = run_job(CASES[args.cases[0]], folder, address, scratch)
        (scratch / "result.json").write_text(json.dumps(result))
        return 0
    folder.mkdir(parents=True, exist_ok=True)
    results = {}
    for name in args.cases or CASES:
        (folder / f"{name}.log").unlink(missing_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            results[name] = measure(name, folder, Path(scratch))
        shown = {key: value for key, value in results[name].items() if value is not None}
        print(f"{name}: " + ", ".join(f"{k} {round(v, 2):g}" for k, v in shown.items()), flush=True)
    found = misses(results)
    print("\n".join(f"MISSED {miss}" for miss in found) or "every target met")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
