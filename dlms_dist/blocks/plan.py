"""How a matrix is cut into blocks (one task each) and pieces (one read each)."""

import math
from dataclasses import dataclass

import numpy as np
from dask.utils import format_bytes

#: A block's narrow results (a few hundred floats a row) stay near 16 MB.
BLOCK_ROWS = 1 << 14
#: About 200 ms of reading and multiplying, against 2 ms of scheduling.
BLOCK_ELEMENTS = 1 << 27
#: Below this, a second task costs more than it saves.
MIN_BLOCK_ELEMENTS = 1 << 20
#: Past this many blocks, and four for each thread, blocks grow with the data as far as memory
#: allows: one scheduler handles every task, however many workers there are.
MANY_BLOCKS = 256
#: What a task may come to hold for each row of its block: a few narrow inputs and results.
ROW_BYTES = 1 << 14
PIECE_BYTES = 1 << 24


@dataclass(frozen=True)
class Plan:
    """Block ``i`` holds rows ``edges[i]`` to ``edges[i + 1]``, read ``step`` rows at a time.

    One plan gives the same bits on any number of threads or workers.
    """

    edges: tuple[int, ...]
    step: int


def require_memory(needed: float, available: float, what: str, advice: str) -> None:
    """Refuse a job that cannot fit, with both figures."""
    if needed > available:
        raise MemoryError(
            f"{what} needs {format_bytes(int(needed))} and {format_bytes(int(available))} "
            f"is available; {advice}"
        )


def plan_blocks(
    n_rows: int,
    width: int,
    itemsize: int,
    *,
    task_memory: int,
    threads: int,
    chunk_rows: int = 1,
    block_elements: int | None = None,
) -> Plan:
    """Cut rows at chunk boundaries, unless the chunks are too tall for memory or for parallelism.

    Memory only caps the sizes and threads count only beyond eight, so a laptop and a small cluster
    make the same plan. ``block_elements`` caps blocks that are held whole and not read in pieces.
    """
    row_bytes = width * itemsize
    room = task_memory // 4  # a read holds the compressed chunks, the decoded ones and their copy
    require_memory(row_bytes * 4, task_memory, "reading one row", "give each thread more memory")
    rows = min(BLOCK_ROWS, (block_elements or BLOCK_ELEMENTS) // width)
    if block_elements is None:
        rows = max(rows, math.ceil(n_rows / max(MANY_BLOCKS, 4 * threads)))
    most_rows = max(1, min(rows, task_memory // ROW_BYTES))
    spread = min(max(8, threads), n_rows * width // MIN_BLOCK_ELEMENTS)
    count = max(1, math.ceil(n_rows / most_rows), spread)
    if count < 16:
        count = 1 << math.ceil(math.log2(count))  # shares evenly among 2, 4 or 8 threads

    # A chunk that is split is decoded once for each part.
    chunk_rows = min(chunk_rows, n_rows)
    parts = max(
        min(4, count * chunk_rows // n_rows),
        math.ceil(chunk_rows * row_bytes / room),
        math.ceil(chunk_rows / (4 * most_rows)),
    )
    unit = math.ceil(chunk_rows / parts)
    step = unit * max(1, min(PIECE_BYTES, room) // (unit * row_bytes))
    units = math.ceil(n_rows / unit)
    cuts = np.unique(np.linspace(0, units, min(count, units) + 1).round().astype(np.int64))
    return Plan(tuple(np.minimum(cuts * unit, n_rows).tolist()), step)
