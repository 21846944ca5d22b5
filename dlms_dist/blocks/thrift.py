"""Two corrections to how a ``distributed`` worker handles memory. Both run on the worker."""

from typing import Any


def drop_recipe(result: Any) -> Any:
    """Return the current task's ``result``, and have the worker forget the task's arguments.

    A worker keeps them, unmeasured and unspillable, for as long as it holds anything derived from
    the result: for a broadcast, one d x k matrix a round. The scheduler sends them again if needed.
    """
    from distributed import get_worker

    worker = get_worker()
    if task := worker.state.tasks.get(worker.get_current_task()):
        task.run_spec = None
    return result


def spill_in_time(base_bytes: int, dask_worker: Any) -> None:
    """Count what the process holds before any data against the level at which results spill.

    Dask does not, so a small worker spills only when a timer finds it nearly full, often too late.
    """
    manager = dask_worker.memory_manager
    limit, target = manager.memory_limit, manager.memory_target_fraction
    if limit and target and hasattr(manager.data, "fast"):
        manager.data.fast.n = max(int(limit * target) - base_bytes, limit // 10)
