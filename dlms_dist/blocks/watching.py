"""Waiting for a ``distributed`` cluster, with an end: Dask alone could wait for ever."""

import asyncio
import concurrent.futures
import logging
import sys
import time
from contextlib import suppress
from typing import Any

import dask
from dask.utils import format_bytes
lazy import distributed

from dlms_dist.blocks.sending import Graph
from dlms_dist.progress import Tasks, emit

logger = logging.getLogger("dlms_dist")

LOST = "lost the connection to the Dask scheduler"
#: A worker that has paused to spill is back within this time.
SPILL_SECONDS = 10


class Stranded(Exception):
    """A round waits only for tasks that a paused worker holds, and other workers could run them."""


def patience() -> float:
    """Seconds to wait for a worker that can work (Dask setting ``dlms.worker-timeout``)."""
    return float(dask.utils.parse_timedelta(dask.config.get("dlms.worker-timeout", "120s")))


def require_scheduler(client: distributed.Client) -> None:
    if client.status != "running":
        raise ConnectionError(LOST) from None


def present_workers(client: distributed.Client) -> dict[str, Any]:
    """The scheduler's record of each worker, by address."""
    require_scheduler(client)
    return dict(client.scheduler_info().get("workers", {}))


def await_workers(client: distributed.Client) -> dict[str, Any]:
    """``present_workers``, after waiting a limited time for the first."""
    deadline = time.monotonic() + patience()
    if not (workers := present_workers(client)):
        logger.warning("Waiting up to %g s for a Dask worker", patience())
    while not workers:
        if time.monotonic() > deadline:
            raise TimeoutError(f"the Dask scheduler had no workers for {patience():g} s")
        time.sleep(0.2)
        workers = present_workers(client)
    return workers


def await_round(
    client: distributed.Client,
    graph: Graph,
    name: str,
    futures: list[distributed.Future],
    *,
    n_fetched: int,
    movable: bool,
) -> list[Any]:
    """The values of the first ``n_fetched`` futures, once all are done.

    It raises ``Stranded`` only for a ``movable`` round: one that the caller would send again.
    """

    async def finish() -> Any:
        await distributed.wait(futures)
        return await client.gather(futures[:n_fetched], asynchronous=True)

    groups = {key[0] if isinstance(key, tuple) else key for key in graph}
    loop: Any = client.loop
    job = asyncio.run_coroutine_threadsafe(finish(), loop.asyncio_loop)
    left, moved, pause = len(graph), time.monotonic(), 0.5
    try:
        while True:
            ended = concurrent.futures.wait([job], timeout=pause).done
            pause = min(5, 1.1 * pause)  # the scheduler logs each question
            for future in futures:
                if future.status in ("error", "cancelled"):
                    future.result()
            if ended:
                values = job.result()
                emit(Tasks(name, len(graph), len(graph)))
                return list(values)
            require_scheduler(client)
            before, left = left, client.run_on_scheduler(_unfinished, groups)
            if left != before or not _held_up(client, graph, name, moved, movable):
                moved = time.monotonic()
            emit(Tasks(name, max(0, len(graph) - max(1, left)), len(graph)))
    finally:
        job.cancel()


def await_cancelled(client: distributed.Client, graph: Graph) -> None:
    """Let the tasks of a cancelled ``graph`` that have begun end, since they may still write."""
    deadline = time.monotonic() + patience()
    with suppress(OSError):  # a worker that cannot be asked is not waited for
        while time.monotonic() < deadline and any(
            graph.keys() & running.keys() for running in client.call_stack().values()
        ):
            time.sleep(0.1)


def _unfinished(groups: set[str], dask_scheduler: Any) -> int:
    """On the scheduler: how many tasks of ``groups`` are still to do."""
    known = [
        dask_scheduler.task_groups[name] for name in groups & dask_scheduler.task_groups.keys()
    ]
    states = ("waiting", "queued", "no-worker", "processing")
    # Nothing is known of a graph that is still on its way.
    return sum(group.states[state] for group in known for state in states) if known else sys.maxsize


def _held_up(
    client: distributed.Client, graph: Graph, name: str, since: float, movable: bool
) -> bool:
    """Whether the round waits for paused workers alone. It raises once that has lasted too long."""
    workers = await_workers(client)
    halted = {  # a paused worker still finishes the tasks that it has begun
        address: worker
        for address, worker in workers.items()
        if worker["status"] == "paused" and not worker["metrics"]["task_counts"].get("executing")
    }
    if not halted:
        return False
    if len(halted) < len(workers):
        assigned = {address: keys for address, keys in client.processing().items() if keys}
        ours = {address for address, keys in assigned.items() if not graph.keys().isdisjoint(keys)}
        # With none of its own tasks assigned, the round may be waiting for any of the others.
        awaited = ours or assigned.keys()
        if not awaited or awaited - halted.keys():
            return False
    waited = time.monotonic() - since
    spare = any(worker["status"] == "running" for worker in workers.values())
    if movable and spare and waited > min(SPILL_SECONDS, patience()):
        raise Stranded
    if waited > patience():
        listed = "; ".join(
            f"{address} holds {format_bytes(worker['metrics']['memory'])} "
            f"of {format_bytes(worker['memory_limit'])}"
            for address, worker in halted.items()
        )
        raise MemoryError(
            f"no {name} task finished for {patience():g} s, and these workers have "
            f"paused for lack of memory: {listed}"
        )
    return True
