"""Sparse codes for a given dictionary, and the way back from them."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from dlms_dist.blocks.gaps import with_gaps
from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.runners import serial_blas
from dlms_dist.blocks.sources import Data
from dlms_dist.estimators.base import give_back_codes, give_back_rows, take_in
from dlms_dist.estimators.rules import count_atoms, resolve
from dlms_dist.kernels.coders import PURSUITS, Rule, encode


def sparse_encode(
    X: Any,
    dictionary: Any,
    *,
    method: str | None = None,
    n_nonzero_coefs: int | None = None,
    max_error: float | None = None,
    mask: Any = None,
    alpha: float | None = None,
    l2: float | None = None,
    positive: bool = False,
) -> Any:
    """Codes Y with few non-zeros in each row, such that ``Y @ dictionary`` is close to X.

    Parameters
    ----------
    X : array, memmap, Dask array, Zarr array, path or URL of shape (n, d) or (n, h, w[, c])
    dictionary : array of shape (p, d) or (p, h, w[, c])
        The atoms D. Their lengths do not affect which ``"omp"`` and ``"ols"`` choose.
    method : {"omp", "ols", "lasso", "lars", "threshold"}, optional
        Orthogonal matching pursuit adds the atom most correlated with the residual. Orthogonal
        least squares adds the one that lowers the residual most. The lasso minimises
        ``||x - yD||^2 / 2 + alpha ||y||_1 + l2 ||y||^2 / 2`` for each row. ``"lars"`` takes
        ``n_nonzero_coefs`` steps of least-angle regression, and ``"threshold"`` moves ``X @ D.T``
        toward zero by ``alpha``. By default ``"lasso"`` if one of its options is given, and
        otherwise ``"omp"``.
    n_nonzero_coefs : int, optional
        The most atoms in a code. By default 5, at most d / 2; with ``max_error``, any number.
    max_error : float, optional
        For ``"omp"`` and ``"ols"``: a row takes atoms only until ``||x - yD||^2`` is at most this.
        A row with missing values must meet the bound times the share that is known.
    mask : array like X, in any of its forms, or "nan", optional
        For ``"omp"`` and ``"ols"``: True where X is known. Its other values are ignored, and may be
        NaN. ``"nan"`` says that the missing values are those that are NaN, or masked in a masked
        array.
    alpha : float, optional
        The weight of the l1 norm, in the units of X. By default 1.
    l2 : float, optional
        The weight of the elastic net's term. By default 0.
    positive : bool
        For ``"lasso"`` and ``"threshold"``: no value of a code is negative.

    Returns
    -------
    scipy.sparse.csr_array of shape (n, p), or a lazy Dask array of them for stored X.
    """
    atoms, data = check_atoms(dictionary), take_in(X)
    if atoms.shape[1] != data.width:
        raise ValueError(f"X has {data.width} features, but the dictionary has {atoms.shape[1]}")
    options = {"n_nonzero_coefs": n_nonzero_coefs, "max_error": max_error, "alpha": alpha}
    rule = resolve(atoms.shape, Rule(), method, **options, l2=l2, positive=positive)
    return encode_data(data, atoms, rule, mask)


def decode(codes: Any, dictionary: Any) -> Any:
    """The rows ``codes @ dictionary``, of shape (n, d); lazy for stored codes.

    Parameters
    ----------
    codes : sparse or dense array, Dask array of either, Zarr array, path or URL of shape (n, p)
    dictionary : array of shape (p, d) or (p, h, w[, c])
    """
    return give_back_rows(codes, [check_atoms(dictionary)], name="codes")


def check_atoms(dictionary: Any, name: str = "dictionary") -> np.ndarray:
    """Users' atoms as flat rows of float64."""
    atoms = check_array(dictionary, dtype=np.float64, allow_nd=True, input_name=name)
    count_atoms(len(atoms), None, 0)
    return atoms.reshape(len(atoms), -1)


def encode_data(data: Data, atoms: np.ndarray, rule: Rule, mask: Any = None) -> Any:
    """``sparse_encode``, once all but the mask has been checked."""
    rows = data.blocks if mask is None else _masked(data, mask, rule)
    coder, norms = coder_for(atoms, rule, data.float_type, mask is not None)
    return give_back_codes(data, rows.map(encode, coder=coder, norms=norms), len(atoms))


def coder_for(
    atoms: np.ndarray, rule: Rule, dtype: np.dtype, gaps: bool = False
) -> tuple[Any, np.ndarray | None]:
    """The coder, and the atoms' lengths if they had to be made unit for it."""
    norms = np.linalg.norm(atoms, axis=1) if rule.method in PURSUITS else np.ones(len(atoms))
    norms[norms == 0] = 1
    with serial_blas:
        coder = rule.coder(atoms / norms[:, None], dtype, gaps)
    unit = np.abs(norms - 1).max() <= np.finfo(dtype).eps
    return coder, None if unit else norms.astype(dtype)


def _masked(data: Data, mask: Any, rule: Rule) -> Blocks:
    if rule.method not in PURSUITS:
        raise ValueError(f"a mask needs method='omp' or 'ols', not {rule.method!r}")
    if isinstance(mask, str) and mask == "nan":
        return with_gaps(data, None)
    try:
        known = take_in(mask, data.plan)
    except ValueError as error:
        raise ValueError(f"mask must be 'nan', or an array like X. Read as one: {error}") from error
    ours, theirs = ((part.n_rows, *part.item_shape) for part in (data, known))
    is_flat = min(len(ours), len(theirs)) == 2
    if ours != theirs and not (is_flat and (known.n_rows, known.width) == (ours[0], data.width)):
        raise ValueError(f"mask has shape {theirs}, but X has {ours}")
    return with_gaps(data, known)
