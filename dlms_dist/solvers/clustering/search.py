"""Each row's nearest neighbours among all rows, by an inverted file on the workers.

k-means cuts the rows into cells, and each block of the index holds a run of nearby cells. A row
travels to the blocks that have its nearest cells, and their findings travel back.
"""

import math
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import leaves_list, ward

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.runners import Runner
from dlms_dist.blocks.shuffle import Packet, shuffle
from dlms_dist.kernels import neighbours as kernels
from dlms_dist.kernels.classes import class_sums
from dlms_dist.kernels.dense import unit_rows
from dlms_dist.kernels.neighbours import FAR, Index, Neighbours

#: Up to here there is one cell, so the search is exact. It then costs no more than finding cells.
EXACT_ROWS = 5000
#: The cells that a row searches, of twice the root of the number of rows.
PROBES = 12

#: Ordering the cells takes the square of their number.
_MOST_CELLS = 8192
#: k-means takes this many steps, on this many rows for each cell.
_STEPS, _TRAINING_ROWS = 3, 24
#: Smaller blocks cost more to schedule than they save, and larger ones crowd any worker.
BLOCK_ROWS = 1 << 12, 1 << 15
#: The widest row's bytes, and the blocks of such rows that a task may hold: its inputs and copies.
_ROW_BYTES, _BLOCKS_HELD = 1 << 10, 16


def largest_block(runner: Runner) -> int:
    """The rows, or clusters, that one task takes."""
    return int(np.clip(runner.task_memory // (_BLOCKS_HELD * _ROW_BYTES), *BLOCK_ROWS))


def in_search_blocks(name: str, rows: Blocks) -> Blocks:
    """Narrow ``rows``, persisted in a few large blocks, since each may send to every other."""
    share = rows.n_rows // max(8, rows.runner.threads)
    return rows.coalesced(name, int(np.clip(share, BLOCK_ROWS[0], largest_block(rows.runner))))


def find_neighbours(
    name: str,
    rows: Blocks,
    count: int,
    rng: np.random.Generator,
    probes: int | None = None,
    least: float = FAR,
) -> tuple[Blocks, np.ndarray]:
    """The ``Neighbours`` of persisted unit ``rows``, and each row's cell.

    None has a cosine below ``least``. Cells with close numbers lie close together.
    """
    centres = _train_cells(name, rows, rng)
    n_cells, n_blocks = len(centres), len(rows.parts)
    probes = min(probes or PROBES, n_cells)
    visits = rows.map(_nearest_cells, centres=centres, probes=probes).persist(f"{name}-cells")
    cells = visits.map(_first).gather(f"{name}-cells")
    sizes = np.bincount(cells, minlength=n_cells)
    homes = ((np.cumsum(sizes) - (sizes + 1) // 2) * n_blocks // (rows.n_rows + 1)).astype(np.int32)

    def sent(probes: int, batch: slice) -> Blocks:
        packets = rows.map(_pack, visits, rows.starts, homes=homes, probes=probes, batch=batch)
        return shuffle(f"{name}-send", packets)

    index = sent(1, slice(None)).map(_index, n_cells=n_cells).persist(f"{name}-index")
    # A row's cells tend to share blocks, so it visits about half as many blocks as it could.
    load = np.diff(rows.edges).max() * min(probes, n_blocks) / 2 * centres[0].nbytes
    n_batches, found = math.ceil(load / (largest_block(rows.runner) * _ROW_BYTES)), []
    for first in range(n_batches):
        visitors = sent(probes, slice(first, None, n_batches))
        replies = index.map(_search, visitors, count=count, least=least, edges=np.array(rows.edges))
        found.append(shuffle(f"{name}-search", replies).map(_best).persist(f"{name}-search"))
    return found[0].map(_interleave, *found[1:]).persist(f"{name}-search"), cells


def _train_cells(name: str, rows: Blocks, rng: np.random.Generator) -> np.ndarray:
    n = rows.n_rows
    count = 1 if n <= EXACT_ROWS else min(_MOST_CELLS, round(2 * math.sqrt(n)))
    centres = rows.take(f"{name}-cells", np.sort(rng.choice(n, count, replace=False)))
    if count == 1:
        return centres
    stride = max(1, n // (_TRAINING_ROWS * count))
    for step in range(_STEPS):
        some = slice(step % stride, None, stride)
        sums = rows.sum(f"{name}-cells", _cell_sums, centres=centres, some=some)
        centres = unit_rows(sums[sums.any(axis=1)]).astype(np.float32)
    return centres[leaves_list(ward(centres))] if len(centres) > 1 else centres


def _cell_sums(rows: np.ndarray, *, centres: np.ndarray, some: slice) -> np.ndarray:
    cells = _nearest_cells(rows[some], centres=centres, probes=1)
    return class_sums(rows[some], cells[:, 0], len(centres))


def _nearest_cells(rows: np.ndarray, *, centres: np.ndarray, probes: int) -> np.ndarray:
    return kernels.nearest(rows, among=centres, count=probes).numbers


def _first(visits: np.ndarray) -> np.ndarray:
    return visits[:, 0].copy()


def _pack(
    rows: np.ndarray, visits: np.ndarray, start: int, *, homes: Any, probes: int, batch: slice
) -> Packet:
    numbers = np.arange(start, start + len(rows), dtype=np.int32)[batch]
    cells = visits[batch, :probes].copy()
    return ((homes[cells], numbers, cells, np.ascontiguousarray(rows[batch])),)


def _index(packet: Packet, *, n_cells: int) -> Index:
    ((_, numbers, cells, rows),) = packet
    return kernels.make_index(rows, numbers, cells[:, 0], n_cells)


def _search(index: Index, packet: Packet, *, count: int, least: float, edges: np.ndarray) -> Packet:
    ((_, numbers, cells, rows),) = packet
    senders = np.searchsorted(edges, numbers, side="right") - 1
    return ((senders, numbers, *kernels.search(index, rows, numbers, cells, count, least)),)


def _best(packet: Packet) -> Neighbours:
    ((_, numbers, *found),) = packet
    rows, owners = np.unique(numbers, return_inverse=True)
    return kernels.best_of(owners, Neighbours(*found), len(rows))


def _interleave(*batches: Neighbours) -> Neighbours:
    places = np.concatenate([np.arange(len(batch.numbers)) for batch in batches])
    order = np.argsort(places, kind="stable")
    return Neighbours(*(np.concatenate(column)[order] for column in zip(*batches, strict=True)))
