"""Products of a few rows at a time with a fixed matrix, for kernels that use them while hot."""

import numpy as np
from llvmlite import binding

from dlms_dist.kernels.jit import kernel
from dlms_dist.kernels.simd import aligned, load_like, splat, store, zeros

#: Rows that are multiplied in one pass over the matrix: a multiple of six.
BATCH = 48
#: An eighth of what the processor's vector registers hold, so that six rows of sums fit in them.
_PANEL_BYTES = 256 if binding.get_host_cpu_features().get("avx512f") else 64


def pack(columns: np.ndarray, lanes: int) -> np.ndarray:
    """``columns``, a multiple of ``lanes`` in number, as contiguous panels of at most so many."""
    lanes = min(lanes, _PANEL_BYTES // columns.itemsize)
    panels = aligned((columns.shape[1] // lanes, len(columns), lanes), columns.dtype)
    panels.transpose(1, 0, 2)[:] = columns.reshape(len(columns), -1, lanes)
    return panels


@kernel
def multiply_panels(
    rows: np.ndarray, panels: np.ndarray, lanes: tuple[int, ...], out: np.ndarray
) -> None:
    """Each row's product with each column, six rows at a time.

    Unlike BLAS, it rounds every row alike, so that a row's result does not depend on its place.
    """
    zero, last = zeros(out, lanes), len(rows) - 1
    for panel in range(len(panels)):
        for i in range(0, len(rows), 6):
            p = q = r = s = t = u = zero
            for k in range(rows.shape[1]):
                column = load_like(panels, (panel * rows.shape[1] + k) * len(lanes), zero)
                p = p + splat(zero, rows[i, k]) * column
                q = q + splat(zero, rows[min(i + 1, last), k]) * column
                r = r + splat(zero, rows[min(i + 2, last), k]) * column
                s = s + splat(zero, rows[min(i + 3, last), k]) * column
                t = t + splat(zero, rows[min(i + 4, last), k]) * column
                u = u + splat(zero, rows[min(i + 5, last), k]) * column
            place, width = i * out.shape[1] + panel * len(lanes), out.shape[1]
            store(out, place, p)
            store(out, place + width, q)
            store(out, place + 2 * width, r)
            store(out, place + 3 * width, s)
            store(out, place + 4 * width, t)
            store(out, place + 5 * width, u)
