"""Where a fit starts: from the user's atoms, or from the fit before."""

import hashlib
from typing import Any

import numpy as np

from dlms_dist.estimators.base import flag
from dlms_dist.estimators.coding import check_atoms
from dlms_dist.kernels.dense import unit_rows


def is_warm(model: Any) -> bool:
    """Whether ``model`` is to go on from an earlier fit."""
    return flag("warm_start", model.warm_start) and hasattr(model, "dictionary_")


def given_atoms(dict_init: Any, *widths: int) -> np.ndarray | None:
    """The parameter ``dict_init`` as unit rows, which must have one of these ``widths``."""
    if dict_init is None:
        return None
    atoms = check_atoms(dict_init, "dict_init")
    if atoms.shape[1] not in widths:
        raise ValueError(
            f"dict_init must have a row of {' or '.join(map(str, sorted(set(widths))))} values "
            f"for each atom, got shape {atoms.shape}"
        )
    if len(empty := np.flatnonzero(~atoms.any(axis=1))):
        raise ValueError(f"dict_init[{empty[0]}] is all zeros, so it cannot be made unit")
    return unit_rows(atoms)


def require_same_size(name: str, asked: Any, found: int, resumed: bool) -> int:
    """The size ``found`` at the start, which must be the one ``asked`` for, if any."""
    if asked not in (None, found):
        where = "the earlier fit, which this one continues," if resumed else "dict_init"
        raise ValueError(f"{name}={asked}, but {where} has {found}")
    return found


def digest(*arrays: np.ndarray | None) -> str | None:
    """What tells one start from another in a checkpoint, or None for the default start."""
    parts = [array.tobytes() for array in arrays if array is not None]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16] if parts else None
