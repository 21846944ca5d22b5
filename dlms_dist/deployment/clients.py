"""Dask clients: for a scheduler elsewhere, or for workers started on this machine."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT

from dlms_dist.blocks.plan import require_memory
from dlms_dist.blocks.runners import WORKER_BASE_BYTES, thread_memory
from dlms_dist.deployment import openssl
from dlms_dist.deployment.addresses import DASHBOARD_PORT, LOOPBACK, resolve
from dlms_dist.io.locations import Location

#: A smaller job is over on threads before worker processes would have paid for their start.
CLUSTER_BYTES = 2_000_000_000
#: A worker of this size has room for PyTorch and the default pretrained network.
NETWORK_BYTES = 2_000_000_000
CONNECT_SECONDS = 10
#: A terminal sends Ctrl-C to the workers too, and stopping them is their parent's job.
IGNORE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"

type Memory = int | float | str | None


def connect(address: str, tls: Location | None = None) -> Client:
    """Connect to a scheduler. Every estimator then runs on its workers.

    Parameters
    ----------
    address : str
        ``host[:port]`` or ``tls://host[:port]``; ``tcp://host[:port]`` for a cluster without TLS.
    tls : path, optional
        The folder that ``dlms certificates`` made. By default, the variable ``DLMS_TLS``.
    """
    address, security = resolve(address, tls)
    if address.startswith("tls"):
        openssl.dask_setup()
    try:
        return Client(address, security=security, timeout=CONNECT_SECONDS)
    except OSError as error:
        cause = error.__cause__ or error
        hint = "has the same certificates" if address.startswith("tls") else "does not use TLS"
        raise ConnectionError(
            f"cannot connect to a Dask scheduler at {address} ({cause}); "
            f"check that one runs there and that it {hint}"
        ) from None


def worker_sizes(n_workers: int | None, memory_limit: Memory) -> tuple[int, int, int]:
    """How many workers to start on this machine, and the threads and bytes of each."""
    if n_workers is not None and n_workers < 1:
        raise ValueError(f"the number of workers must be at least 1, got {n_workers}")
    budget = MEMORY_LIMIT * 3 // 4  # the rest is for the client and the page cache
    limit = None if memory_limit is None else _bytes(memory_limit)
    count = n_workers or max(1, min(CPU_COUNT, 16, budget // (limit or NETWORK_BYTES)))
    limit = limit or budget // count
    require_memory(
        1.5 * WORKER_BASE_BYTES, limit, "each worker", "raise its limit or start fewer workers"
    )
    threads = min(math.ceil(CPU_COUNT / count), max(1, limit >> 29))
    return count, threads, limit


def _bytes(size: int | float | str) -> int:
    try:
        return max(1, dask.utils.parse_bytes(size))
    except ValueError:
        raise ValueError(f"a memory limit looks like 500MB or 4GB, got {size!r}") from None


class _OwningClient(Client):
    """Dask's client closes only a cluster that it made itself."""

    def close(self, *args: Any, **kwargs: Any) -> None:
        cluster = self.cluster
        super().close(*args, **kwargs)
        if cluster is not None:
            cluster.close()


def local_client(n_workers: int | None = None, memory_limit: Memory = None) -> Client:
    """Start worker processes that listen on loopback only. Closing the client stops them.

    ``memory_limit`` is for each worker, in bytes or as text such as ``"4GB"``.
    """
    count, threads, limit = worker_sizes(n_workers, memory_limit)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Port .* is already in use")  # Dask takes a free one
        cluster = LocalCluster(
            n_workers=count,
            threads_per_worker=threads,
            memory_limit=limit,
            host=LOOPBACK,
            preload=[IGNORE_CTRL_C],
            dashboard_address=f"{LOOPBACK}:{DASHBOARD_PORT}",
            silence_logs=logging.ERROR,
        )
    return _OwningClient(cluster)


@contextmanager
def session(
    scheduler: str | None,
    *,
    tls: Location | None = None,
    workers: int | None = None,
    memory_limit: Memory = None,
    work_bytes: int = 0,
) -> Iterator[Client | None]:
    """The client for one job that reads ``work_bytes``, or ``None`` where threads do it best.

    ``workers=0`` asks for threads whatever the size; ``memory_limit`` then bounds their blocks.
    """
    if scheduler:
        if workers is not None or memory_limit is not None:
            raise ValueError(
                "a scheduler has its own workers, so their number and memory cannot be set here"
            )
        client = connect(scheduler, tls)
    elif tls:
        raise ValueError("certificates were given without a scheduler's address")
    elif workers == 0 or not (workers or memory_limit or work_bytes >= CLUSTER_BYTES):
        with thread_memory.set(_bytes(memory_limit) if memory_limit else None):
            yield None
        return
    else:
        client = local_client(workers, memory_limit)
    with client:
        yield client
