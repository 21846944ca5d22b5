"""Products with wide rows, cast and centred one cache-sized tile at a time.

``shift`` is close to the mean, and has the float type to compute in. It is subtracted before the
product: subtracting afterwards would lose the digits of data that sit far from zero.
"""

from collections.abc import Iterator

import numpy as np

from dlms_dist.kernels.jit import frozen, kernel


@kernel
def _cast(rows: np.ndarray, first: int, shift: np.ndarray, out: np.ndarray) -> None:
    for i in range(out.shape[0]):
        row, target = rows[i, first:], out[i]
        for j in range(out.shape[1]):
            target[j] = out.dtype.type(row[j]) - shift[j]


@kernel
def _add_moments(tile: np.ndarray, columns: np.ndarray) -> float:
    energy = 0.0
    for i in range(tile.shape[0]):
        square = tile.dtype.type(0)
        for j in range(tile.shape[1]):
            columns[j] += tile[i, j]
            square += tile[i, j] * tile[i, j]
        energy += square
    return energy


def tiles(
    rows: np.ndarray, shift: np.ndarray, height: int, width: int
) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Tiles of ``rows - shift``, with their places. Each overwrites the one before."""
    n, d = rows.shape
    buffer = np.empty(min(n, height) * min(d, width), shift.dtype)
    for top in range(0, n, height):
        down = slice(top, top + height)
        # Bytes have a compiled path of their own; NumPy converts the rarer types.
        band = frozen(rows[down], None if rows.dtype == np.uint8 else shift.dtype)
        for left in range(0, d, width):
            across = slice(left, left + width)
            part = frozen(shift[across])
            tile = buffer[: len(band) * len(part)].reshape(len(band), len(part))
            _cast(band, left, part, tile)
            yield down, across, tile


def project(rows: np.ndarray, *, shift: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """``(rows - shift) @ basis``."""
    return project_and_measure(rows, shift=shift, basis=basis, moments=False)[0]


def project_and_measure(
    rows: np.ndarray, *, shift: np.ndarray, basis: np.ndarray, moments: bool = True
) -> tuple[np.ndarray, np.ndarray, float]:
    """``(rows - shift) @ basis``, and the column sums and total square of ``rows - shift``."""
    out = np.empty((len(rows), basis.shape[1]), shift.dtype)
    sums, energy = np.zeros(len(shift) if moments else 0), 0.0
    for down, across, tile in tiles(rows, shift, 256, 4096):
        if across.start == 0:
            np.matmul(tile, basis[across], out=out[down])
        else:
            out[down] += tile @ basis[across]
        if moments:
            columns = np.zeros(tile.shape[1], tile.dtype)
            energy += _add_moments(tile, columns)
            sums[across] += columns
    return out, sums, energy


def back_project(
    rows: np.ndarray, weights: np.ndarray, *, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """``(rows - shift).T @ weights``, and the column sums of ``weights``."""
    out = np.zeros((rows.shape[1], weights.shape[1]), shift.dtype)
    for down, across, tile in tiles(rows, shift, 512, 1024):
        out[across] += tile.T @ weights[down]
    return out, weights.sum(axis=0, dtype=np.float64)


def gram(rows: np.ndarray) -> np.ndarray:
    """``rows.T @ rows``."""
    return rows.T @ rows


def affine(rows: np.ndarray, *, matrix: np.ndarray, offset: np.ndarray | float = 0) -> np.ndarray:
    """``rows @ matrix - offset`` for narrow float rows, in their own type."""
    out = rows @ matrix.astype(rows.dtype, copy=False)
    out -= np.asarray(offset, rows.dtype)
    return out


def subtract(rows: np.ndarray, *, offset: np.ndarray) -> np.ndarray:
    """``rows - offset``, in the type of ``rows``."""
    return rows - offset.astype(rows.dtype, copy=False)


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """``rows`` scaled to unit length; rows of zeros stay as they are."""
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.where(norms > 0, norms, 1)[:, None]


def project_with_squares(
    rows: np.ndarray, *, shift: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, tuple[float, float]]:
    """``(rows - shift) @ basis``, and the total square after and before the product."""
    projected, _, total = project_and_measure(rows, shift=shift, basis=basis)
    return projected, (np.square(projected).sum(dtype=np.float64), total)
