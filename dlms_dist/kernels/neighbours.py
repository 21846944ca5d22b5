"""Nearest neighbours by cosine, among all rows or within the cells of an inverted file."""

from typing import NamedTuple

import numpy as np

from dlms_dist.kernels.jit import frozen, kernel
from dlms_dist.kernels.panels import BATCH, multiply_panels, pack
from dlms_dist.kernels.simd import (
    LANES,
    aligned,
    at_least,
    load_like,
    lowest_bit,
    ones,
    padded,
    splat,
    store,
    where_greater,
    zeros,
)

#: Below any cosine. It stands where there is no neighbour, whose number is -1.
FAR = -3.0
#: The search for the best scores takes this many at a time.
_WIDE = 2 * LANES
_LANES = (0,) * _WIDE
_PANEL = 4 * LANES


class Neighbours(NamedTuple):
    """For each row, its neighbours' numbers and cosines, by falling cosine and rising number."""

    numbers: np.ndarray
    cosines: np.ndarray


class Index(NamedTuple):
    """Rows packed for searching. Cell c fills ``sizes[c]`` of the slots from ``starts[c]`` on."""

    panels: np.ndarray
    numbers: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray


def on_sphere(rows: np.ndarray) -> np.ndarray:
    """``rows`` with a column of ones, at unit length and in float32."""
    out = np.ones((len(rows), rows.shape[1] + 1), np.float32)
    out[:, :-1] = rows
    out /= np.sqrt(np.einsum("ij,ij->i", out, out))[:, None]
    return out


def whiten(rows: np.ndarray, *, matrix: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """``on_sphere((rows - centre) @ matrix)``."""
    real = np.result_type(rows.dtype, np.float32)
    return on_sphere((rows - centre.astype(real)) @ matrix.astype(real))


def make_index(rows: np.ndarray, numbers: np.ndarray, cells: np.ndarray, n_cells: int) -> Index:
    """The ``rows`` that have these ``numbers``, each in its cell."""
    sizes = np.bincount(cells, minlength=n_cells)
    starts = np.append(0, np.cumsum(-(-sizes // _PANEL) * _PANEL))
    order = np.argsort(cells, kind="stable")
    slots = np.empty(len(rows), np.int64)
    slots[order] = np.arange(len(rows)) + (starts[:-1] - np.cumsum(sizes) + sizes)[cells[order]]
    filled = np.zeros((max(starts[-1], _PANEL), rows.shape[1]), np.float32)
    named = np.full(len(filled), -1, np.int32)
    filled[slots], named[slots] = rows, numbers
    return Index(pack(filled.T, _PANEL), named, starts, sizes)


def search(
    index: Index,
    rows: np.ndarray,
    numbers: np.ndarray,
    probes: np.ndarray,
    count: int,
    least: float = FAR,
) -> Neighbours:
    """Each row's ``count`` nearest within the cells ``probes[row]``, leaving out its own number."""
    best = _none(len(rows), count)
    queries, ranks = np.nonzero(index.sizes[probes] > 0)
    # A row's own cell comes first, and sets a bar that few rows of the others pass.
    visits = probes[queries, ranks] + len(index.sizes) * (ranks > 0)
    order = np.argsort(visits.astype(np.min_scalar_type(2 * len(index.sizes))), kind="stable")
    bounds = np.append(0, np.cumsum(np.bincount(visits, minlength=2 * len(index.sizes))))
    scores = aligned((BATCH, padded(int(index.sizes.max()), _PANEL)))
    given = frozen(rows, np.float32), frozen(numbers, np.int32), queries[order], bounds
    _search(
        *map(frozen, index), (0,) * index.panels.shape[2], *given, np.float32(least), scores, *best
    )
    return best


def nearest(
    rows: np.ndarray, *, among: np.ndarray, count: int, numbers: np.ndarray | None = None
) -> Neighbours:
    """Each row's ``count`` nearest of ``among``. Rows among them give their ``numbers``."""
    index = make_index(among, np.arange(len(among)), np.zeros(len(among), np.int32), 1)
    own = np.full(len(rows), -1) if numbers is None else numbers
    return search(index, rows, own, np.zeros((len(rows), 1), np.int32), count)


def best_of(owners: np.ndarray, found: Neighbours, n_rows: int) -> Neighbours:
    """The nearest of all that several searches found. ``owners`` has each search's row."""
    best = _none(n_rows, found.numbers.shape[1])
    _best_of(frozen(owners, np.int32), *map(frozen, found), *best)
    return best


def _none(n_rows: int, count: int) -> Neighbours:
    shape = n_rows, count
    return Neighbours(np.full(shape, -1, np.int32), np.full(shape, FAR, np.float32))


@kernel
def _insert(numbers: np.ndarray, cosines: np.ndarray, i: int, number: int, cosine: float) -> None:
    place = last = numbers.shape[1]
    while place > 0 and (
        cosines[i, place - 1] < cosine
        or (cosines[i, place - 1] == cosine and numbers[i, place - 1] > number)
    ):
        if place < last:
            cosines[i, place], numbers[i, place] = cosines[i, place - 1], numbers[i, place - 1]
        place -= 1
    if place < last:
        cosines[i, place], numbers[i, place] = cosine, number


@kernel
def _best_of(
    owners: np.ndarray,
    numbers: np.ndarray,
    cosines: np.ndarray,
    best_numbers: np.ndarray,
    best_cosines: np.ndarray,
) -> None:
    for i in range(len(owners)):
        for j in range(numbers.shape[1]):
            _insert(best_numbers, best_cosines, np.int64(owners[i]), numbers[i, j], cosines[i, j])


@kernel
def _search(
    panels: np.ndarray,
    numbers: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    lanes: tuple[int, ...],
    rows: np.ndarray,
    own: np.ndarray,
    queries: np.ndarray,
    bounds: np.ndarray,
    least: float,
    scores: np.ndarray,
    found: np.ndarray,
    cosines: np.ndarray,
) -> None:
    stride, count, u = scores.shape[1], found.shape[1], np.uint64
    batch, tops = np.empty((BATCH, rows.shape[1]), np.float32), np.empty(_WIDE, np.float32)
    like = zeros(scores, _LANES)
    for visit in range(len(bounds) - 1):
        cell = visit % len(sizes)
        start, width = starts[cell], starts[cell + 1] - starts[cell]
        members = panels[start // len(lanes) : (start + width) // len(lanes)]
        for first in range(bounds[visit], bounds[visit + 1], BATCH):
            height = min(BATCH, bounds[visit + 1] - first)
            for row in range(height):
                source, target = rows[queries[first + row]], batch[row]
                for column in range(len(target)):
                    target[column] = source[column]
            multiply_panels(batch[:height], members, lanes, scores)
            for row in range(height):
                i = queries[first + row]
                for spare in range(sizes[cell], width):
                    scores[row, spare] = 2 * FAR
                bar = max(least, cosines[i, count - 1])
                if bar == FAR:
                    top = load_like(scores, row * stride, like)
                    for a in range(_WIDE, width, _WIDE):
                        part = load_like(scores, row * stride + a, like)
                        top = where_greater(part, top, part, top)
                    store(tops, 0, top)
                    # The lanes' maxima are different rows, one of which may be this one.
                    for lane in range(_WIDE):
                        above = ones(at_least(top, splat(top, tops[lane])))
                        bar = max(bar, tops[lane] if above > count else bar)
                for a in range(0, width, _WIDE):
                    bits = at_least(load_like(scores, row * stride + a, like), splat(like, bar))
                    while bits:
                        slot = a + np.int64(lowest_bit(bits))
                        bits &= bits - u(1)
                        if numbers[start + slot] != own[i]:
                            _insert(found, cosines, i, numbers[start + slot], scores[row, slot])
                            bar = max(bar, cosines[i, count - 1])
