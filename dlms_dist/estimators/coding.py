"""Sparse codes for a given dictionary."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from dlms_dist.blocks.runners import serial_blas
from dlms_dist.estimators.base import choice, give_back_codes, size, take_in
from dlms_dist.kernels.codes import encode
from dlms_dist.kernels.pursuit import MAX_ATOMS, Coder


def dictionary_sizes(n_atoms: Any, n_nonzero: Any, default: int, width: int) -> tuple[int, int]:
    """p and T for atoms of this ``width``, validated or with defaults that fit each other."""
    asked = int(n_nonzero) if isinstance(n_nonzero, int | np.integer) else 1
    p = size("n_atoms", n_atoms, max(default, asked), MAX_ATOMS, f"the limit of {MAX_ATOMS}")
    limit = f"{p} atoms of width {width} allow (n_features = {width})"
    return p, size("n_nonzero_coefs", n_nonzero, min(5, width // 2), min(p, width), limit)


def sparse_encode(
    X: Any, dictionary: Any, *, n_nonzero_coefs: int | None = None, method: str = "omp"
) -> Any:
    """Codes Y with few non-zeros in each row, such that ``Y @ dictionary`` is close to X.

    Parameters
    ----------
    X : array, memmap, Dask array, Zarr array, path or URL of shape (n, d) or (n, h, w[, c])
    dictionary : array of shape (p, d)
        The atoms. Their lengths do not affect which are chosen.
    n_nonzero_coefs : int, optional
        The most atoms in a code. By default 5, at most d / 2.
    method : {"omp", "ols"}
        Orthogonal matching pursuit adds the atom most correlated with the residual. Orthogonal
        least squares adds the one that lowers the residual most.

    Returns
    -------
    scipy.sparse.csr_array of shape (n, p), or a lazy Dask array of them for stored X.
    """
    choice("method", method, "omp", "ols")
    atoms = check_array(dictionary, dtype=np.float64, input_name="dictionary")
    data = take_in(X)
    if atoms.shape[1] != data.width:
        raise ValueError(f"X has {data.width} features, but the dictionary has {atoms.shape[1]}")
    p, n_nonzero = dictionary_sizes(len(atoms), n_nonzero_coefs, len(atoms), data.width)
    norms = np.linalg.norm(atoms, axis=1)
    norms[norms == 0] = 1
    with serial_blas:
        coder = Coder(atoms / norms[:, None], n_nonzero, data.float_type, method)
    unit = np.allclose(norms, 1, rtol=np.finfo(coder.dtype).eps, atol=0)
    codes = data.blocks.map(encode, coder=coder, norms=None if unit else norms.astype(coder.dtype))
    return give_back_codes(data, codes, p)
