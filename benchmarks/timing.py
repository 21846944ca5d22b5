"""Timing rivals in one run: interleaved, at equal threads, and compared by the median ratio."""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from statistics import median

import dask
from threadpoolctl import threadpool_info, threadpool_limits


@dataclass(frozen=True)
class Race:
    """For each named job, its seconds in each round and its last result."""

    seconds: dict
    results: dict

    def time(self, name):
        return median(self.seconds[name])

    def ratio(self, peer, ours="ours"):
        """How many times as fast we are. Each round's ratio shares that moment's noise."""
        return median(a / b for a, b in zip(self.seconds[peer], self.seconds[ours], strict=True))


def race(jobs, *, rounds=5, threads=1, clock=time.perf_counter, warm_up=True):
    """Time ``jobs``, a dict of functions, in turn. The order reverses from round to round."""
    seconds, results = {name: [] for name in jobs}, {}
    with equal_threads(threads):
        for job in jobs.values() if warm_up else ():
            job()
        for number in range(rounds):
            for name in list(jobs)[:: -1 if number % 2 else 1]:
                start = clock()
                results[name] = jobs[name]()
                seconds[name].append(clock() - start)
    return Race(seconds, results)


@contextmanager
def equal_threads(threads):
    """Dask, BLAS and OpenMP at this many threads. Import the peers first."""
    with dask.config.set(num_workers=threads), threadpool_limits(threads):
        yield


def single_threads():
    """A pool of two processes with one thread each, for many jobs that are not timed."""
    return ProcessPoolExecutor(2, get_context("spawn"), _keep_to_one_thread)


def _keep_to_one_thread():
    os.environ["OMP_NUM_THREADS"] = "1"  # for libraries that load later
    threadpool_limits(1)
    dask.config.set(num_workers=1)


def parser(description):
    """The options that ``options`` turns into keywords for ``race``."""
    found = argparse.ArgumentParser(description=description)
    found.add_argument("--threads", type=int, default=1)
    found.add_argument("--rounds", type=int, default=5)
    found.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    return found


def options(args):
    """Keywords for ``race``. It also prints the conditions."""
    kernels = {
        f"{library['prefix']} ({library.get('architecture')})"
        for library in threadpool_info()
        if library["user_api"] == "blas"
    }
    print(
        f"{args.threads} thread(s), median of {args.rounds} rounds of "
        f"{'CPU' if args.cpu else 'wall'} time; BLAS: {', '.join(sorted(kernels))}\n"
    )
    clock = time.process_time if args.cpu else time.perf_counter
    return {"rounds": args.rounds, "threads": args.threads, "clock": clock}


def row(*cells, header=False):
    """Print a line of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    if header:
        print("|---" * len(cells) + "|")


def verdict(ratio, required):
    return f"{ratio:.2f}x" + ("" if ratio >= required else f" (misses {required}x)")
