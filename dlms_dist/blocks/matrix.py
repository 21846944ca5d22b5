"""``Blocks``: a matrix as row blocks, with a per-block map and a tree sum.

Each block is a nested Dask task, so chained maps fuse into one task and nothing is held between
them. Work happens only in ``sum``, ``scan``, ``persist``, ``gather`` and ``take``, each of which
is one self-contained graph. Task functions must not change their arguments.
"""

import math
import operator
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef
lazy import dask.array

from dlms_dist.blocks import pieces
from dlms_dist.blocks.plan import PIECE_BYTES
from dlms_dist.blocks.runners import Runner, Threads, literal, serial_blas
from dlms_dist.blocks.sending import Graph


def new_name(prefix: str) -> str:
    """A key prefix that no earlier run used: Dask would serve stale results for a repeated one."""
    return f"{prefix}-{uuid.uuid4().hex}"


def _same(value: Any) -> Any:
    return value


def _joined(*blocks: Any) -> Any:
    return pieces.join([pieces.whole(block) for block in blocks])


def _bound(function: Callable[..., Any], shared: dict[str, Any]) -> Callable[..., Any]:
    return partial(function, **shared)


@dataclass(frozen=True)
class Blocks:
    """Block ``i`` is ``parts[i]``, and belongs to rows ``edges[i]`` to ``edges[i + 1]``.

    A block is an array, a sparse matrix, a tuple of those, or a ``Stream``. Functions see a
    ``Stream`` piece by piece, so they must work row by row. In every method, ``aligned`` are other
    ``Blocks`` with the same edges and ``shared`` are keywords that travel once per round.
    """

    parts: tuple[Any, ...]
    edges: tuple[int, ...]
    runner: Runner
    graph: Graph = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        return self.edges[-1]

    def place(self, values: Sequence[Any], name: str = "place") -> Blocks:
        """One of the client's ``values`` beside each block."""
        placed = Blocks(tuple(map(literal, values)), self.edges, self.runner)
        return placed if isinstance(self.runner, Threads) else placed.persist(name)

    def split(self, array: np.ndarray, name: str = "place") -> Blocks:
        """An array of the client's, with one entry per row, cut like these blocks."""
        return self.place([array[start:stop] for start, stop in pairwise(self.edges)], name)

    def map(self, function: Callable[..., Any], *aligned: Blocks, **shared: Any) -> Blocks:
        """Lazily, ``function(block, *aligned, **shared)`` for each block."""
        return self._apply(pieces.map_block, function, aligned, shared)

    def stream(self, function: Callable[..., Any], row_bytes: int, **shared: Any) -> Blocks:
        """Like ``map``, for results too wide to hold a block of: they are made piece by piece."""
        constants, graph = self.share(shared)
        step = max(1, PIECE_BYTES // 2 // row_bytes)
        parts = [
            Task(None, pieces.MappedRows, part, Task(None, _bound, function, constants), step)
            for part in self.parts
        ]
        return replace(self, parts=tuple(parts), graph=graph)

    @property
    def starts(self) -> Blocks:
        """Beside each block, the number of its first row."""
        return Blocks(tuple(map(literal, self.edges[:-1])), self.edges, self.runner)

    def named(self, name: str) -> Blocks:
        """Lazily, the same blocks as tasks of their own, so that later ones share the work."""
        graph = dict(self.graph)
        keys = _name_parts(graph, name, self.parts)
        return replace(self, parts=tuple(map(TaskRef, keys)), graph=graph)

    def everywhere(self, name: str, function: Callable[[Any], Any]) -> Blocks:
        """Lazily, beside each block, ``function`` of all rows. For a few numbers a row."""
        graph = dict(self.graph)
        joined = Task(None, function, Task(None, _joined, *self.parts))
        (key,) = _name_parts(graph, name, [joined])
        return replace(self, parts=(TaskRef(key),) * len(self.parts), graph=graph)

    def coalesced(self, name: str, rows: int) -> Blocks:
        """Persisted, with neighbouring blocks joined into a power of two of about ``rows`` each."""
        count = len(self.parts)
        groups = min(count, 1 << max(0, math.ceil(math.log2(self.n_rows / rows))))
        cuts = (np.arange(groups + 1) * count // groups).tolist()
        source = self if groups == count else self.named(name)
        parts = [Task(None, _joined, *source.parts[low:high]) for low, high in pairwise(cuts)]
        edges = tuple(self.edges[cut] for cut in cuts)
        return Blocks(tuple(parts), edges, self.runner, source.graph).persist(name)

    def sum(self, name: str, function: Callable[..., Any], *aligned: Blocks, **shared: Any) -> Any:
        """The sum over blocks of arrays or tuples of them, in float64 and in a fixed order."""
        terms = self._apply(pieces.sum_block, function, aligned, shared)
        graph = dict(terms.graph)
        total = _tree(graph, _name_parts(graph, name, terms.parts), name)
        return self.runner.run(graph, name=name, fetch=[total], keep=[])[0][0]

    def scan(
        self, name: str, function: Callable[..., Any], *aligned: Blocks, **shared: Any
    ) -> tuple[Blocks, Any]:
        """``map`` and ``sum`` in one pass: ``function`` returns ``(rows, totals)``.

        The rows come back persisted.
        """
        both = self._apply(pieces.scan_block, function, aligned, shared)
        graph = dict(both.graph)
        keys = _name_parts(graph, name, both.parts)
        # The totals get tasks of their own, or summing them would move the rows between workers.
        terms = _name_parts(graph, "take-totals", [_item(TaskRef(key), 1) for key in keys])
        fetch = [_tree(graph, terms, name)]
        rows = _name_parts(graph, "keep-rows", [_item(TaskRef(key), 0) for key in keys])
        (total,), kept = self.runner.run(graph, name=name, fetch=fetch, keep=rows)
        return Blocks(tuple(kept), self.edges, self.runner), total

    def persist(self, name: str) -> Blocks:
        """Compute now, and keep the blocks where they are: in memory if they fit, else on disk."""
        graph = dict(self.graph)
        keys = _name_parts(graph, name, [Task(None, pieces.whole, part) for part in self.parts])
        kept = self.runner.run(graph, name=name, fetch=[], keep=keys)[1]
        return Blocks(tuple(kept), self.edges, self.runner)

    def collect(self, name: str, indices: Iterable[int] | None = None) -> list[Any]:
        """Bring all blocks, or those numbered ``indices``, to the client."""
        parts = self.parts if indices is None else [self.parts[index] for index in indices]
        return self._fetch(name, [Task(None, pieces.whole, part) for part in parts])

    def gather(self, name: str) -> Any:
        """Bring all rows to the client."""
        return pieces.join(self.collect(name))

    def take(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Bring the given rows, in rising order, to the client. Only their chunks are read."""
        rows = np.asarray(rows)
        if not len(rows):
            return self.take(name, np.zeros(1, int))[:0]
        if rows[0] < 0 or rows[-1] >= self.n_rows or (rows[1:] < rows[:-1]).any():
            raise ValueError(f"rows must be from 0 to {self.n_rows - 1}, in rising order")
        bounds = np.searchsorted(rows, self.edges)
        selections = [
            Task(None, pieces.select, part, literal(rows[low:high] - start))
            for part, start, (low, high) in zip(
                self.parts, self.edges, pairwise(bounds), strict=False
            )
            if high > low
        ]
        return np.concatenate(self._fetch(name, selections))

    def to_dask(self, name: str, meta: Any, tail: tuple[int, ...]) -> Any:
        """A lazy Dask array of shape ``(n_rows, *tail)`` whose blocks are like ``meta``."""
        name = new_name(name)
        graph = dict(self.graph)
        for index, part in enumerate(self.parts):
            key = (name, index, *(0 for _ in tail))
            graph[key] = Task(
                key, _serially, literal(Task(None, pieces.whole, part)), *_needs(part)
            )
        chunks = (tuple(np.diff(self.edges).tolist()), *((size,) for size in tail))
        return dask.array.Array(graph, name, chunks, meta=meta)

    def _fetch(self, name: str, parts: list[Any]) -> list[Any]:
        graph = dict(self.graph)
        return self.runner.run(graph, name=name, fetch=_name_parts(graph, name, parts), keep=[])[0]

    def share(self, shared: Any) -> tuple[Any, Graph]:
        """A reference to ``shared`` for any number of tasks, and this graph with its one copy."""
        if not shared or isinstance(self.runner, Threads):
            return literal(shared), dict(self.graph)
        key = new_name("broadcast")
        return TaskRef(key), self.graph | {key: Task(key, _same, literal(shared))}

    def _apply(
        self,
        how: Callable[..., Any],
        function: Callable[..., Any],
        aligned: Sequence[Blocks],
        shared: dict[str, Any],
    ) -> Blocks:
        constants, graph = self.share(shared)
        for other in aligned:
            if other.edges != self.edges:
                raise ValueError("aligned blocks must have the same edges")
            graph |= other.graph
        columns = zip(self.parts, *(other.parts for other in aligned), strict=True)
        parts = [Task(None, how, function, constants, *column) for column in columns]
        return replace(self, parts=tuple(parts), graph=graph)


def each(name: str, function: Callable[[Any], Any], items: Iterable[Any], runner: Runner) -> list:
    """``[function(item) for item in items]``, one task each."""
    parts = tuple(Task(None, function, literal(item)) for item in items)
    return Blocks(parts, tuple(range(len(parts) + 1)), runner).collect(name) if parts else []


def _needs(part: Any) -> list[Any]:
    keys = [part.key] if isinstance(part, TaskRef) else list(part.dependencies)
    return [literal(keys), *map(TaskRef, keys)]


def _serially(task: Task, keys: list[Any], *values: Any) -> Any:
    # The user's own scheduler runs this, and Dask's threaded one does not cap BLAS.
    with serial_blas:
        return task(dict(zip(keys, values, strict=True)))


def _item(part: Any, index: int) -> Task:
    return Task(None, operator.getitem, part, index)


def _name_parts(graph: Graph, name: str, parts: Sequence[Any]) -> list[Any]:
    """Make each part a task of its own in ``graph``, and return their keys."""
    name = new_name(name)
    keys = [(name, index) for index in range(len(parts))]
    for key, part in zip(keys, parts, strict=True):
        graph[key] = (
            part.substitute({}, key=key) if isinstance(part, Task) else Task(key, _same, part)
        )
    return keys


def _tree(graph: Graph, keys: list[Any], name: str) -> Any:
    """Add a sum of ``keys`` to ``graph``, four terms a task because a term may be d x k."""
    label = name if name.startswith("reduce-") else f"reduce-{name}"
    while True:
        groups = [keys[first : first + 4] for first in range(0, len(keys), 4)]
        sums = [Task(None, pieces.add, *map(TaskRef, group)) for group in groups]
        keys = _name_parts(graph, label, sums)
        if len(keys) == 1:
            return keys[0]
