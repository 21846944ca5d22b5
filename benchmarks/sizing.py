"""The formulas of docs/sizing.md, and what they project for a large cluster.

    python -m benchmarks.sizing

tests/test_sizing.py checks them against counted tasks and bytes.
"""

import math
from typing import NamedTuple

import numpy as np

from dlms_dist.blocks import exchange
from dlms_dist.blocks.plan import plan_blocks
from dlms_dist.blocks.runners import worker_room
from dlms_dist.solvers.joint import search_width


class Cost(NamedTuple):
    """Of one ``DLMS`` iteration with default settings, on uint8 rows."""

    tasks: float
    read: float
    exchanged: float
    reduced: float


def iteration(n: int, d: int, k: int, must_links: int, blocks: int) -> Cost:
    stages = 1 if blocks <= 8 else math.ceil(math.log(blocks, 4))
    width = max(3 * k, search_width(k))
    batches = math.ceil(8 * width * must_links / blocks / exchange._PACKET_BYTES)
    return Cost(
        tasks=blocks * (31 / 3 + batches * (2 * stages + 7 / 3)),
        read=2 * n * d,
        exchanged=stages * must_links * (20 * k + 24),
        reduced=blocks * 32 / 3 * d * k,
    )


def main() -> None:
    d, k = 4096, 50
    for n, workers, threads, memory in ((10**6, 2, 1, 500e6), (10**8, 100, 1, 4e9)):
        room = worker_room(int(memory)) // threads
        plan = plan_blocks(n, d, 1, task_memory=room, threads=workers * threads, chunk_rows=1000)
        rows = np.diff(plan.edges)
        cost = iteration(n, d, k, n // 10, len(rows))
        print(
            f"{n:,} rows on {workers} workers: {len(rows)} blocks of up to {rows.max():,} rows, "
            f"{cost.tasks:,.0f} tasks; GB read {cost.read / 1e9:.1f}, "
            f"exchanged {cost.exchanged / 1e9:.2f}, reduced {cost.reduced / 1e9:.2f}"
        )
    print(
        f"blocks of 16,384 rows would take {iteration(n, d, k, n // 10, n >> 14).tasks:,.0f} tasks"
    )


if __name__ == "__main__":
    main()
