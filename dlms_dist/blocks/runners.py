"""Where graphs run: on this machine's threads, or on the active ``distributed`` client."""

import os
import pickle
import sys
import tempfile
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import cached_property, lru_cache
from typing import Any

import dask
import dask.callbacks
import dask.sizeof
import dask.threaded
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, Task
from threadpoolctl import ThreadpoolController
lazy import distributed
lazy from distributed.system import MEMORY_LIMIT

from dlms_dist.blocks import watching
from dlms_dist.blocks.sending import Graph, renamed, send
from dlms_dist.progress import Tasks, emit

#: What a worker process holds before any data: Python, NumPy, SciPy, Numba, Zarr and Dask.
WORKER_BASE_BYTES = 220_000_000
#: How often a round is sent again because a paused worker holds its last tasks.
RESENDS = 3

#: Bytes for the threads of the current job to share, in place of Dask's setting ``dlms.memory``.
thread_memory: ContextVar[int | None] = ContextVar("thread_memory", default=None)


def worker_room(limit: int) -> int:
    """Bytes that the tasks of a worker may use. Dask kills it at 95% of its ``limit``."""
    return max(int(0.85 * limit) - WORKER_BASE_BYTES, limit // 8)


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
    def process_memory(self) -> int:
        """Bytes that all the tasks of one process may use together."""
        return self.task_memory * self.threads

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
        limit = thread_memory.get() or dask.config.get("dlms.memory", None)
        total = dask.utils.parse_bytes(limit) if limit else MEMORY_LIMIT // 2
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
        # Leaving the pool waits for its tasks: after a failure, none goes on writing.
        with serial_blas, dask.threaded.ContextAwareThreadPoolExecutor(self.threads) as pool:
            if get is dask.threaded.get:
                options["pool"] = pool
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

    def __init__(self, client: distributed.Client) -> None:
        self.client = client
        self._demand: distributed.Future | None = None

    def describe(self) -> dict[str, Any]:
        """The scheduler's record of each worker, waiting a limited time for the first."""
        if workers := watching.present_workers(self.client):
            return workers
        # An adaptive cluster starts a worker only for a task, and keeps one that holds a result.
        self._demand = self.client.submit(int, key=f"await-worker-{uuid.uuid4().hex}")
        try:
            return watching.await_workers(self.client)
        except BaseException:
            self._demand.release()
            raise

    @cached_property
    def _workers(self) -> list[dict[str, Any]]:
        return list(self.describe().values())

    @property
    def threads(self) -> int:
        return sum(worker["nthreads"] for worker in self._workers)

    @property
    def task_memory(self) -> int:
        return min(_room(worker) // worker["nthreads"] for worker in self._workers)

    @property
    def process_memory(self) -> int:
        return min(map(_room, self._workers))

    def run(
        self, graph: Graph, *, name: str, fetch: list[Any], keep: list[Any]
    ) -> tuple[list[Any], list[Any]]:
        keys = [*fetch, *keep]
        for _ in range(RESENDS):
            try:
                return self._attempt(graph, name, keys, len(fetch), movable=True)
            except watching.Stranded:
                # Dask takes no task back from a paused worker, but gives it no new one either.
                graph, keys = renamed(graph, keys)
        return self._attempt(graph, name, keys, len(fetch), movable=False)

    def _attempt(
        self, graph: Graph, name: str, keys: list[Any], n_fetched: int, *, movable: bool
    ) -> tuple[list[Any], list[Any]]:
        watching.require_scheduler(self.client)
        futures = send(self.client, graph, keys)
        try:
            values = watching.await_round(
                self.client, graph, name, futures, n_fetched=n_fetched, movable=movable
            )
        except distributed.comm.CommClosedError:
            raise ConnectionError(watching.LOST) from None
        except BaseException as error:
            watching.require_scheduler(self.client)
            self.client.cancel(futures)
            watching.await_cancelled(self.client, graph)
            if isinstance(error, distributed.client.FutureCancelledError):
                raise ConnectionError(f"the Dask scheduler dropped the {name} tasks") from None
            if isinstance(error, distributed.KilledWorker):
                raise OSError(
                    f"a {name} task was running on {error.allowed_failures + 1} workers that died, "
                    f"the last at {error.last_worker.address}; they may need more memory"
                ) from None
            raise
        return values, futures[n_fetched:]

    def span(self, name: str) -> AbstractContextManager[Any]:
        return distributed.span(name)


def _room(worker: dict[str, Any]) -> int:
    return worker_room(worker["memory_limit"] or MEMORY_LIMIT)


def active_runner() -> Runner:
    """The active ``distributed`` client if there is one, and otherwise threads."""
    get = dask.base.get_scheduler()
    client = getattr(get, "__self__", None)
    if not isinstance(client, distributed.Client):
        return Threads(get)
    try:
        distributed.get_worker()
    except ValueError:
        return Workers(client)
    return Threads(dask.get)  # a task that waited on its own cluster could deadlock it
