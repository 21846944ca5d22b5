"""A scheduler and workers that follow the rule in ``addresses``, with dashboards on loopback."""

import asyncio
import signal
from collections.abc import Callable
from typing import Any

from distributed import Nanny, Scheduler

from dlms_dist.deployment import openssl
from dlms_dist.deployment.addresses import DASHBOARD_PORT, LOOPBACK, own_host, resolve
from dlms_dist.deployment.clients import IGNORE_CTRL_C, Memory, worker_sizes
from dlms_dist.io.locations import Location

#: Dask waits five minutes for a silent worker, and fails a task that was running on more than
#: three that died, which a few pre-empted machines can cause.
SCHEDULER_OPTIONS: dict[str, Any] = {"worker_ttl": "60s", "allowed_failures": 10}
#: How long a worker waits for its scheduler to appear.
WORKER_WAIT_SECONDS = 120
#: Only Windows has the last, which is Ctrl-Break.
_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGBREAK")]


def run_scheduler(
    address: str, tls: Location | None = None, dashboard: str = f"{LOOPBACK}:{DASHBOARD_PORT}"
) -> None:
    """Run a scheduler that listens at ``address``, until it is interrupted."""
    address, security = resolve(address, tls)
    if not dashboard.rpartition(":")[0]:  # to Dask, a port alone means every interface
        dashboard = f"{LOOPBACK}:{dashboard.lstrip(':')}"
    options: dict[str, Any] = {
        "host": address,
        "security": security,
        "dashboard_address": dashboard,
    }
    _run(lambda: [Scheduler(dashboard=True, **options, **SCHEDULER_OPTIONS)])


def run_workers(
    scheduler: str,
    tls: Location | None = None,
    n_workers: int | None = None,
    memory_limit: Memory = None,
) -> None:
    """Run workers until they are interrupted or lose their scheduler.

    They listen on the one interface that leads to the scheduler. One that dies is restarted.
    """
    scheduler, security = resolve(scheduler, tls)
    count, threads, limit = worker_sizes(n_workers, memory_limit)
    options: dict[str, Any] = {
        "host": own_host(scheduler),  # without it, Dask's worker listens on every interface
        "security": security,
        "nthreads": threads,
        "memory_limit": limit,
        "death_timeout": WORKER_WAIT_SECONDS,
        "preload": [IGNORE_CTRL_C, openssl.__name__],
        "dashboard": False,
        "dashboard_address": f"{LOOPBACK}:0",  # a worker serves plain HTTP even without a dashboard
    }
    _run(lambda: [Nanny(scheduler, **options) for _ in range(count)])


def _run(make: Callable[[], list[Any]]) -> None:
    openssl.dask_setup()
    # Dask needs this kind of loop, which is not the default on Windows.
    asyncio.run(_serve(make), loop_factory=asyncio.SelectorEventLoop)


async def _serve(make: Callable[[], list[Any]]) -> None:
    async def live(server: Any) -> None:
        await server
        await server.finished()

    servers = make()
    lives = asyncio.gather(*map(live, servers))
    loop = asyncio.get_running_loop()
    for number in _STOP_SIGNALS:  # Windows has no `loop.add_signal_handler`
        signal.signal(number, lambda *_: lives.done() or loop.call_soon_threadsafe(lives.cancel))
    try:
        await lives
    except asyncio.CancelledError:
        pass
    finally:
        await asyncio.gather(*(server.close() for server in servers))
