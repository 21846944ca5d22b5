"""Nearest neighbours by cosine, and products with the sparse weights made from them."""

from typing import Any

import numpy as np

from dlms_dist.kernels.jit import frozen, kernel
from dlms_dist.kernels.panels import BATCH, multiply_panels, pack
from dlms_dist.kernels.simd import (
    LANES,
    aligned,
    at_least,
    load,
    load_like,
    lowest_bit,
    ones,
    padded,
    splat,
    store,
    where_greater,
    zeros,
)

_FAR = -3.0  # below any cosine
#: The search for the best scores takes this many at a time.
_WIDE = 2 * LANES
_LANES = (0,) * _WIDE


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


def nearest(
    rows: np.ndarray, *, anchors: np.ndarray, count: int, first: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, its ``count`` anchors of highest product, best first, and those products.

    If the rows are themselves anchors, ``first`` is the first one's number; no row gets itself.
    """
    columns = np.zeros((anchors.shape[1], padded(len(anchors), 4 * LANES)), np.float32)
    columns[:, : len(anchors)] = anchors.T
    panels, scores = pack(columns, 4 * LANES), aligned((BATCH, columns.shape[1]))
    found = np.zeros((len(rows), count), np.int32)
    products = np.full((len(rows), count), _FAR, np.float32)
    fixed = frozen(panels), (0,) * panels.shape[2], len(anchors), -1 if first is None else first
    _nearest(frozen(rows, np.float32), *fixed, scores, found, products)
    return found, products


@kernel
def _nearest(
    rows: np.ndarray,
    panels: np.ndarray,
    lanes: tuple[int, ...],
    size: int,
    first: int,
    scores: np.ndarray,
    found: np.ndarray,
    products: np.ndarray,
) -> None:
    width, count, u = scores.shape[1], found.shape[1], np.uint64
    tops, hits = np.empty(_WIDE, scores.dtype), np.empty(width, np.uint32)
    for i in range(len(rows)):
        row = i % BATCH
        if row == 0:
            multiply_panels(rows[i : i + BATCH], panels, lanes, scores)
        for spare in range(size, width):
            scores[row, spare] = _FAR
        if first >= 0:
            scores[row, first + i] = _FAR
        top = load_like(scores, row * width, zeros(scores, _LANES))
        for a in range(_WIDE, width, _WIDE):
            part = load_like(scores, row * width + a, top)
            top = where_greater(part, top, part, top)
        store(tops, 0, top)
        # The lanes' maxima are different scores, so the count-th of them bounds the search.
        low = np.float32(_FAR)
        for lane in range(_WIDE):
            above = ones(at_least(top, splat(top, tops[lane])))
            low = max(low, tops[lane] if above >= count else np.float32(_FAR))
        n_hits = 0
        for a in range(0, width, _WIDE):
            bits = at_least(load_like(scores, row * width + a, top), splat(top, low))
            while bits:
                hits[n_hits] = u(a) + lowest_bit(bits)
                bits, n_hits = bits & (bits - u(1)), n_hits + 1
        for hit in range(n_hits):
            score, place = scores[row, hits[hit]], count - 1
            if score > products[i, place]:
                while place > 0 and products[i, place - 1] < score:
                    products[i, place] = products[i, place - 1]
                    found[i, place] = found[i, place - 1]
                    place -= 1
                products[i, place], found[i, place] = score, hits[hit]


def ties(found: np.ndarray, products: np.ndarray, size: int) -> Any:
    """Sparse weights, summing to 1 in each row, on all the neighbours but the last.

    The last sets the scale, so dense and sparse regions are treated alike.
    """
    from scipy.sparse import csr_array

    count = max(1, found.shape[1] - 1)
    gaps = products[:, :1] - products
    weights = np.exp(-3 * gaps[:, :count] / np.maximum(gaps[:, -1:], 1e-6))
    weights /= weights.sum(axis=1, keepdims=True)
    pointers = np.arange(len(found) + 1, dtype=np.int32) * count
    return csr_array((weights.ravel(), found[:, :count].ravel(), pointers), (len(found), size))


def multiply(matrix: Any, dense: np.ndarray) -> np.ndarray:
    """A float32 CSR ``matrix`` times ``dense``; fastest when that has whole vectors in a row."""
    width = dense.shape[1]
    if width % LANES:
        return np.ascontiguousarray(multiply(matrix, widen(dense))[:, :width])
    out = aligned((matrix.shape[0], width))
    _multiply(*_parts(matrix), frozen(dense, np.float32), out, 0.0, 0.0)
    return out


def recur(matrix: Any, current: np.ndarray, before: np.ndarray, scale: float, shift: float) -> None:
    """Chebyshev's step: ``before`` becomes ``scale (matrix - shift I) current - before``."""
    _multiply(*_parts(matrix), frozen(current), before, scale, shift)


def _parts(matrix: Any) -> tuple[np.ndarray, ...]:
    structure = frozen(matrix.indptr, np.int32), frozen(matrix.indices, np.int32)
    return *structure, frozen(matrix.data, np.float32)


def widen(dense: np.ndarray) -> np.ndarray:
    """``dense`` in float32, with columns of zeros up to whole vectors."""
    out = aligned((*dense.shape[:-1], padded(dense.shape[-1])))
    out[..., : dense.shape[-1]], out[..., dense.shape[-1] :] = dense, 0
    return out


@kernel
def _multiply(
    pointers: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    dense: np.ndarray,
    out: np.ndarray,
    scale: float,
    shift: float,
) -> None:
    width = out.shape[1]
    for i in range(len(out)):
        for a in range(0, width, LANES):
            total = splat(out, 0)
            for entry in range(np.uint64(pointers[i]), np.uint64(pointers[i + 1])):
                total = total + splat(out, values[entry]) * load(dense, columns[entry] * width + a)
            if scale:
                total = total - splat(out, shift) * load(dense, i * width + a)
                total = total * splat(out, scale) - load(out, i * width + a)
            store(out, i * width + a, total)
