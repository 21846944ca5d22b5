"""Users' data, in any of its forms, as ``Blocks``."""

import math
import os
import sys
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import dask
import numpy as np
from dask.task_spec import Task, TaskRef

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.pieces import ChosenRows, KeptRows, SourceRows, with_cuts
from dlms_dist.blocks.plan import PIECE_BYTES, Plan, plan_blocks, require_memory
from dlms_dist.blocks.runners import Runner, Threads, active_runner, literal
from dlms_dist.io.locations import absolute, is_url
lazy from dlms_dist.io.arrays import ZarrSource, by_address, open_store
lazy from dlms_dist.io.containers.shards import Shards


@dataclass(frozen=True)
class Data:
    """n items of shape ``item_shape``, flattened to rows of their stored ``dtype``.

    ``plan`` is how the source was cut, from which the edges of ``blocks`` follow.
    ``lazy`` says whether results should be Dask arrays. ``costly`` says that a pass over the rows
    reads or computes them. ``source`` is the address that workers must be able to open, if any.
    """

    blocks: Blocks
    item_shape: tuple[int, ...]
    dtype: np.dtype
    plan: Plan
    lazy: bool = False
    costly: bool = False
    source: Any = None

    @property
    def n_rows(self) -> int:
        return self.blocks.n_rows

    @property
    def width(self) -> int:
        return math.prod(self.item_shape)

    @property
    def runner(self) -> Runner:
        return self.blocks.runner

    @property
    def float_type(self) -> np.dtype:
        """What blocks compute in: float32, unless that would lose digits of the data."""
        return np.dtype(np.float32 if np.can_cast(self.dtype, np.float32) else np.float64)

    def cached(self) -> Data:
        """The same data, read once and kept if it fits, for a job of several passes."""
        size = self.n_rows * self.width * self.dtype.itemsize
        largest = max(np.diff(self.blocks.edges)) * self.width * self.dtype.itemsize
        if not self.costly or size > self.runner.cache_memory or largest > 4 * PIECE_BYTES:
            return self
        kept = _wrap(with_cuts, self.blocks).persist("read-store")
        return replace(self, blocks=_wrap(KeptRows, kept), costly=False)

    def derive(
        self, function: Callable[..., np.ndarray], width: int, dtype: Any, **shared: Any
    ) -> Data:
        """Lazily, ``function(rows, **shared)``, which gives ``width`` values for each row."""
        blocks = self.blocks.stream(function, width * np.dtype(dtype).itemsize, **shared)
        return replace(self, blocks=blocks, item_shape=(width,), dtype=np.dtype(dtype), costly=True)

    def select(self, rows: np.ndarray) -> Data:
        """Lazily, the rows with these numbers, which are distinct and in rising order."""
        if len(rows) == self.n_rows:
            return self
        blocks = self._chosen(rows, np.searchsorted(rows, self.blocks.edges))
        return replace(self, blocks=blocks, plan=Plan(blocks.edges, self.plan.step))

    def divided(self, least_rows: int) -> Data:
        """The same rows in up to eight blocks, for work that is costly even when rows are few."""
        edges = self.blocks.edges
        parts = min(8, self.n_rows // least_rows) // (len(edges) - 1)
        if parts < 2:
            return self
        cuts = [np.linspace(*span, parts + 1).astype(int) for span in pairwise(edges)]
        return replace(self, blocks=self._chosen(np.arange(self.n_rows), np.concatenate(cuts)))

    def _chosen(self, rows: np.ndarray, cuts: np.ndarray) -> Blocks:
        """``rows``, cut at these places in it. Each new block must lie within an old one."""
        old, edges, parts = self.blocks, tuple(np.unique(cuts).tolist()), []
        for low, high in pairwise(edges):
            index = bisect(old.edges, rows[low]) - 1
            own = literal(rows[low:high] - old.edges[index])
            parts.append(Task(None, ChosenRows, old.parts[index], own, self.plan.step))
        return replace(old, parts=tuple(parts), edges=edges)

    def holding(self, blocks: Blocks, width: int, dtype: Any) -> Data:
        """Persisted ``blocks`` that were computed from these rows."""
        return Data(blocks, (width,), np.dtype(dtype), self.plan, self.lazy)


def _wrap(function: Callable[[Any], Any], blocks: Blocks) -> Blocks:
    return replace(blocks, parts=tuple(Task(None, function, part) for part in blocks.parts))


def is_stored(X: Any) -> bool:
    """Whether ``X`` is an address, a Zarr array or a Dask array, and not rows in memory."""
    kinds = (
        ("zarr", "Array"),
        ("dask.array", "Array"),
        ("dlms_dist.io.arrays", "ZarrSource"),
        ("dlms_dist.io.containers.shards", "Shards"),
        ("dlms_dist.blocks.frames", "FrameRows"),
    )
    return isinstance(X, str | os.PathLike | Data) or any(
        isinstance(X, getattr(sys.modules[module], name))
        for module, name in kinds
        if module in sys.modules  # neither is imported just to find that X is something else
    )


def local(array: np.ndarray) -> Data:
    """An array of the client's, on the client's threads whatever client is active."""
    return as_data(array, runner=local_runner())


def local_runner() -> Runner:
    """The client's threads, whatever client is active."""
    runner = active_runner()
    return runner if isinstance(runner, Threads) else Threads()


def as_data(X: Any, *, runner: Runner | None = None, plan: Plan | None = None) -> Data:
    """Plan the blocks of a NumPy, Dask or Zarr array, or of a ``.npy`` or Zarr path or URL."""
    if isinstance(X, Data):
        return X
    lazy = is_stored(X)
    source = _open(X) if lazy or isinstance(X, np.memmap) else X
    if hasattr(source, "__dask_graph__") and np.isnan(source.shape).any():
        source = source.copy().compute_chunk_sizes()
    _check_layout(source.shape, source.dtype)
    runner = runner or active_runner()
    n_rows, width = source.shape[0], math.prod(source.shape[1:])
    if plan and plan.edges[-1] != n_rows:  # another job's, which its checkpoint will refuse
        plan = None
    sizes = (n_rows, width, source.dtype.itemsize)
    limits = {"task_memory": runner.task_memory, "threads": runner.threads}

    if hasattr(source, "dask_array"):
        source, plan = source.dask_array, plan or plan_blocks(*sizes, **limits)
    if hasattr(source, "__dask_graph__"):
        plan = plan or plan_blocks(
            *sizes,
            chunk_rows=max(source.chunks[0]),
            block_elements=2 * PIECE_BYTES // source.dtype.itemsize,
            **limits,
        )
        blocks = _dask_blocks(source, plan, runner)
        return Data(blocks, source.shape[1:], source.dtype, plan, lazy, costly=True)

    chunks = getattr(source, "chunks", (1,))
    require_memory(
        2 * math.prod(chunks) * source.dtype.itemsize,
        runner.task_memory,
        f"decoding one chunk of shape {chunks}",
        "store smaller chunks or give each thread more memory",
    )
    plan = plan or plan_blocks(*sizes, chunk_rows=chunks[0], **limits)
    shell = Blocks((), plan.edges, runner)
    if isinstance(source, np.ndarray):
        blocks = _in_blocks(shell.split(source, "place-rows"), plan)
        return Data(blocks, source.shape[1:], source.dtype, plan, lazy)
    address, graph = shell.share(source)
    parts = [Task(None, SourceRows, address, *span, plan.step) for span in pairwise(plan.edges)]
    blocks = Blocks(tuple(parts), plan.edges, runner, graph)
    costly = getattr(source, "costly", hasattr(source, "chunks"))
    return Data(blocks, source.shape[1:], source.dtype, plan, lazy, costly, source)


def _open(X: Any) -> Any:
    if hasattr(X, "__dask_graph__") or hasattr(X, "dask_array") or isinstance(X, Shards):
        return X
    if isinstance(X, str | os.PathLike) and os.fspath(X).lower().endswith(".npy"):
        if is_url(path := absolute(X)):
            raise ValueError("a .npy file must be on a file system; use Zarr for object storage")
        X = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(X, np.ndarray):
        return by_address(X)
    return X if isinstance(X, ZarrSource) else open_store(X)


def _check_layout(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if not 2 <= len(shape) <= 4:
        raise ValueError(
            f"X must have shape (n, d) or (n, h, w[, c]), got {shape}. "
            "Reshape your data so that each row is one sample"
        )
    if 0 in shape:
        raise ValueError(f"X is empty: its shape is {shape}")
    if dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, got dtype {dtype}")


def _in_blocks(arrays: Blocks, plan: Plan) -> Blocks:
    parts = [
        Task(None, SourceRows, part, 0, stop - start, plan.step, start)
        for part, (start, stop) in zip(arrays.parts, pairwise(plan.edges), strict=True)
    ]
    return replace(arrays, parts=tuple(parts))


def _dask_blocks(array: Any, plan: Plan, runner: Runner) -> Blocks:
    whole_rows = array.rechunk(
        (tuple(np.diff(plan.edges).tolist()), *array.shape[1:]), method="tasks"
    )
    (whole_rows,) = dask.optimize(whole_rows)
    parts = tuple(TaskRef(key) for key in dask.core.flatten(whole_rows.__dask_keys__()))
    # Optimising drops a persisted array's futures, and a lazy result must keep them alive.
    futures = {key: node for key, node in array.__dask_graph__().items() if hasattr(node, "client")}
    graph = dict(whole_rows.__dask_graph__()) | futures
    return _in_blocks(Blocks(parts, plan.edges, runner, graph), plan)
