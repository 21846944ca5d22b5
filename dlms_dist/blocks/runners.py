"""Where graphs run: on this machine's threads, or on the active ``distributed`` client."""

import asyncio
import concurrent.futures
import logging
import os
import pickle
import sys
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, cached_property, lru_cache
from typing import Any

import dask
import dask.callbacks
import dask.sizeof
import dask.threaded
import psutil
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, Task
from threadpoolctl import ThreadpoolController

from dlms_dist.blocks.plan import megabytes
from dlms_dist.blocks.thrift import drop_recipe
from dlms_dist.progress import Tasks, emit

Graph = dict[Any, Any]

logger = logging.getLogger("dlms_dist")

#: What a worker process holds before any data: Python, NumPy, SciPy, Numba, Zarr and Dask.
WORKER_BASE_BYTES = 220_000_000

_LOST = "lost the connection to the Dask scheduler"


def worker_room(limit: int) -> int:
    """Bytes that the tasks of a worker may use. Dask kills it at 95% of its ``limit``."""
    return max(int(0.85 * limit) - WORKER_BASE_BYTES, limit // 8)


def patience() -> float:
    """Seconds to wait for a worker that can work (Dask setting ``dlms.worker-timeout``)."""
    return float(dask.utils.parse_timedelta(dask.config.get("dlms.worker-timeout", "120s")))


class _SerialBlas:
    """Holds BLAS at one thread while any caller is inside: parallelism comes from the blocks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth = 0
        self._limits: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if self._depth == 0:
                self._limits = _controller(len(sys.modules)).limit(limits=1, user_api="blas")
                self._hand_over()
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                self._limits.restore_original_limits()
                self._hand_over()

    def _hand_over(self) -> None:
        # threadpoolctl ignores other threads until the one that set a limit leaves a `with`.
        with _controller(len(sys.modules)).limit(limits=None):
            pass


@lru_cache(1)
def _controller(n_modules: int) -> ThreadpoolController:
    # Finding the libraries takes milliseconds, so do it again only after an import.
    return ThreadpoolController()


serial_blas = _SerialBlas()


class Runner(ABC):
    """Runs graphs, and says how much memory it has."""

    @property
    @abstractmethod
    def threads(self) -> int:
        """Tasks that can run at once."""

    @property
    @abstractmethod
    def task_memory(self) -> int:
        """Bytes that one task may use."""

    @property
    def cache_memory(self) -> int:
        """Bytes that may be kept between rounds without spilling."""
        return self.task_memory * self.threads // 4

    @abstractmethod
    def run(
        self, graph: Graph, *, name: str, fetch: list[Any], keep: list[Any]
    ) -> tuple[list[Any], list[Any]]:
        """The values of the keys ``fetch``, and nodes that stand for those of ``keep``."""

    def span(self, name: str) -> AbstractContextManager[Any]:
        """Group the rounds inside on the dashboard."""
        return nullcontext()


class Threads(Runner):
    """Dask's threaded scheduler, or the local one that Dask's settings name."""

    def __init__(self, get: Callable[..., Any] | None = None) -> None:
        self._get = get or dask.threaded.get

    @property
    def threads(self) -> int:
        if self._get is dask.get:
            return 1
        return int(dask.config.get("num_workers", None) or CPU_COUNT)

    @property
    def task_memory(self) -> int:
        limit = dask.config.get("dlms.memory", None)
        total = dask.utils.parse_bytes(limit) if limit else machine_memory() // 2
        return total // self.threads

    def run(
        self, graph: Graph, *, name: str, fetch: list[Any], keep: list[Any]
    ) -> tuple[list[Any], list[Any]]:
        keys = [*fetch, *keep]
        if keep and self._get in (dask.threaded.get, dask.get):
            share = self.cache_memory // len(keep)
            graph = graph | {key: Task(key, _hold, graph[key], share) for key in keep}
        tasks = {key for key, node in graph.items() if not isinstance(node, DataNode)}
        done = 0

        def count(key: Any, *_: Any) -> None:
            nonlocal done
            done += key in tasks
            emit(Tasks(name, done, len(tasks)))

        options: dict[str, Any] = {}
        get = self._get
        if get is dask.threaded.get and (self.threads == 1 or _is_chain(graph, tasks)):
            get = dask.get
        if get in (dask.threaded.get, dask.get):
            others = list(dask.callbacks.Callback.active)
            options["callbacks"] = [(None, None, None, count, None), *others]
        with serial_blas:
            values = list(get(graph, keys, **options))
        kept = [
            Task(None, _Spilled.read, value) if isinstance(value, _Spilled) else literal(value)
            for value in values[len(fetch) :]
        ]
        return values[: len(fetch)], kept


def _is_chain(graph: Graph, tasks: set[Any]) -> bool:
    """Whether there is a lone task, or one and its successor: threads would only add delay."""
    if len(tasks) == 2:
        return any(tasks & graph[key].dependencies for key in tasks)
    return len(tasks) < 2


def literal(value: Any) -> DataNode:
    """``value`` as a task's argument, which Dask will not look into."""
    return DataNode("literal", value)


@cache
def machine_memory() -> int:
    """Bytes that this machine or its container has."""
    total = int(psutil.virtual_memory().total)
    try:  # a container's limit
        with open("/sys/fs/cgroup/memory.max") as file:
            return min(total, int(file.read()))
    except OSError, ValueError:
        return total


class _Spilled:
    """A block in a private temporary file, which lasts as long as this object."""

    def __init__(self, value: Any) -> None:
        handle, self._path = tempfile.mkstemp(
            prefix="dlms-", dir=dask.config.get("temporary-directory", None)
        )
        with os.fdopen(handle, "wb") as file:
            pickle.dump(value, file, protocol=5)

    def read(self) -> Any:
        with open(self._path, "rb") as file:
            return pickle.load(file)

    def __del__(self, remove: Callable[[str], None] = os.remove) -> None:
        remove(self._path)


def _hold(value: Any, share: int) -> Any:
    return _Spilled(value) if dask.sizeof.sizeof(value) > share else value


class Workers(Runner):
    """A ``distributed`` client. Nothing is scattered, so any lost result can be made again."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def describe(self) -> dict[str, Any]:
        """The scheduler's record of each worker, waiting a limited time for the first."""
        deadline = time.monotonic() + patience()
        announced = False
        while True:
            self._require_scheduler()
            if workers := self.client.scheduler_info(n_workers=-1).get("workers"):
                return dict(workers)
            if time.monotonic() > deadline:
                raise TimeoutError(f"the Dask scheduler had no workers for {patience():g} s")
            if not announced:
                logger.warning("Waiting up to %g s for a Dask worker", patience())
                announced = True
            time.sleep(0.2)

    @cached_property
    def _workers(self) -> list[dict[str, Any]]:
        return list(self.describe().values())

    @property
    def threads(self) -> int:
        return sum(worker["nthreads"] for worker in self._workers)

    @property
    def task_memory(self) -> int:
        return min(
            worker_room(worker["memory_limit"] or machine_memory()) // worker["nthreads"]
            for worker in self._workers
        )

    def run(
        self, graph: Graph, *, name: str, fetch: list[Any], keep: list[Any]
    ) -> tuple[list[Any], list[Any]]:
        import distributed

        self._require_scheduler()
        graph = graph | {
            key: Task(key, drop_recipe, node)
            for key, node in graph.items()
            if isinstance(node, Task) and not node.dependencies
        }
        # The pairs travel in the graph on purpose: scattered data would die with its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            futures = self.client.get(graph, [*fetch, *keep], sync=False)
        try:
            return self._wait(graph, name, futures, len(fetch)), futures[len(fetch) :]
        except distributed.comm.CommClosedError:
            raise ConnectionError(_LOST) from None
        except BaseException as error:
            self._require_scheduler()
            self.client.cancel(futures)
            if isinstance(error, distributed.client.FutureCancelledError):
                raise ConnectionError(f"the Dask scheduler dropped the {name} tasks") from None
            if isinstance(error, distributed.KilledWorker):
                raise OSError(
                    f"a {name} task was running on {error.allowed_failures + 1} workers that died, "
                    f"the last at {error.last_worker.address}; they may need more memory"
                ) from None
            raise

    def _wait(self, graph: Graph, name: str, futures: list[Any], n_fetched: int) -> list[Any]:
        """The first futures' values, once all are done. Dask alone could wait for ever."""
        import distributed

        async def finish() -> Any:
            await distributed.wait(futures)
            return await self.client.gather(futures[:n_fetched], asynchronous=True)

        groups = {key[0] if isinstance(key, tuple) else key for key in graph}
        job = asyncio.run_coroutine_threadsafe(finish(), self.client.loop.asyncio_loop)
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
                self._require_scheduler()
                now, n_workers, paused = self.client.run_on_scheduler(_standing, groups)
                if now != left or not paused:
                    left, moved = now, time.monotonic()
                elif time.monotonic() - moved > patience():
                    raise MemoryError(
                        f"no {name} task finished for {patience():g} s, and these workers have "
                        f"paused for lack of memory: {'; '.join(paused)}"
                    )
                if not n_workers:
                    self.describe()
                emit(Tasks(name, max(0, len(graph) - max(1, left)), len(graph)))
        finally:
            job.cancel()

    def _require_scheduler(self) -> None:
        if self.client.status != "running":
            raise ConnectionError(_LOST) from None

    @contextmanager
    def span(self, name: str) -> Iterator[None]:
        import distributed

        with distributed.span(name):
            yield


def _standing(groups: set[str], dask_scheduler: Any) -> tuple[int, int, list[str]]:
    """On the scheduler: the unfinished tasks of ``groups``, the workers, and those that paused."""
    known = [
        dask_scheduler.task_groups[name] for name in groups & dask_scheduler.task_groups.keys()
    ]
    states = ("waiting", "queued", "no-worker", "processing")
    workers = dask_scheduler.workers.values()
    paused = [
        f"{worker.address} holds {megabytes(worker.memory.process)} "
        f"of {megabytes(worker.memory_limit)}"
        for worker in workers
        if worker.status.name == "paused"
    ]
    left = sum(group.states[state] for group in known for state in states)
    # Nothing is known of a graph that is still on its way.
    return left if known else sys.maxsize, len(workers), paused


def active_runner() -> Runner:
    """The active ``distributed`` client if there is one, and otherwise threads."""
    get = dask.base.get_scheduler()
    client = getattr(get, "__self__", None)
    if not hasattr(client, "scheduler_info"):
        return Threads(get)
    from distributed.worker import thread_state

    # A task that waited on its own cluster could deadlock it.
    return Threads(dask.get) if hasattr(thread_state, "key") else Workers(client)
