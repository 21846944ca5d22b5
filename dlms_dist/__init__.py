"""Dictionary Learning in Optimal Metric Space, distributed with Dask.

Names are imported on first use, so that workers and ``dlms --help`` stay light.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "ConstrainedClustering": "estimators.clustering",
    "DCA": "estimators.discriminant",
    "DLMS": "estimators.dlms",
    "DUCA": "estimators.discriminant",
    "DictionaryLearning": "estimators.dictionary",
    "PatchCodes": "estimators.patches",
    "TraceRatio": "estimators.trace_ratio",
    "connect": "deployment.clients",
    "held_out_score": "estimators.folds",
    "ingest": "workflows.ingest",
    "load": "estimators.persistence",
    "local_client": "deployment.clients",
    "open_store": "io.arrays",
    "separability": "estimators.discriminant",
    "sparse_encode": "estimators.coding",
    "split_pairs": "estimators.folds",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
