"""The formulas of docs/sizing.md, which the tests hold to counted tasks and bytes."""

import math
from typing import NamedTuple

from dlms_dist.blocks import exchange
from dlms_dist.solvers.dlms.joint import search_width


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
