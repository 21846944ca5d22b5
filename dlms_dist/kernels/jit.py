"""The one way that kernels are compiled: serial, without the GIL, and cached on disk.

Numba notices a change to a kernel's own file only. After editing ``simd.py`` or ``panels.py``,
delete ``kernels/__pycache__``.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

# Reordering lets sums vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile ``function`` on first use."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder can be written to
        return numba.njit(**_OPTIONS)(function)


def frozen(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    """A contiguous read-only view. Numba would compile again for each other kind of array."""
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.setflags(write=False)
    return view
