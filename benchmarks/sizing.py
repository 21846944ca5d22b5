"""What the formulas of docs/sizing.md project for a large cluster.

python -m benchmarks.sizing
"""

import numpy as np

from dlms_dist.blocks.plan import plan_blocks
from dlms_dist.blocks.runners import worker_room
from tests.costs import iteration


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
