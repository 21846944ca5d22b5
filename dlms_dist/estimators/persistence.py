"""Estimators as records: class names, parameters and arrays, with no pickle."""

import inspect
import re
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRequest

import dlms_dist
from dlms_dist.estimators.migration import migrate_clustering
from dlms_dist.io.locations import Location, redact
from dlms_dist.io.records import read_record, write_record

#: Parameters that name a place to write: our checkpoint, and a pipeline's cache of pickles. They
#: belong to one run, and a URL may hold credentials, so they are neither saved nor loaded.
_PLACES = ("checkpoint", "memory")
_PUBLIC_MODULE = re.compile(r"sklearn(\.(?!tests?\b|conftest|ex(perimental|ternals))[a-z]\w*)+")


def save(estimator: BaseEstimator, path: Location) -> None:
    """Write ``estimator``, and any of ours or scikit-learn's inside it."""
    write_record(path, "model", _encode(estimator))


def load(path: Location) -> Any:
    """Read the estimator that ``save`` wrote at a path or URL."""
    return _decode(read_record(path, "model"))


def _class_name(estimator: BaseEstimator) -> str:
    kind = type(estimator)
    if kind.__name__ in dlms_dist.__all__ and getattr(dlms_dist, kind.__name__) is kind:
        return kind.__name__  # the public name, which outlasts any move between modules
    if kind.__module__.startswith("sklearn."):
        return f"{kind.__module__.partition('._')[0]}.{kind.__name__}"
    raise _unsavable(estimator)


def _find_class(name: str) -> type:
    module, _, attribute = name.rpartition(".")
    found = None
    if not module or _PUBLIC_MODULE.fullmatch(module):
        with suppress(ModuleNotFoundError):
            found = getattr(import_module(module or "dlms_dist"), attribute, None)
    if not (isinstance(found, type) and issubclass(found, BaseEstimator)):
        raise ValueError(f"the model file names {redact(name)!r}, which is not a known estimator")
    return found


def _unsavable(value: Any) -> ValueError:
    return ValueError(
        f"cannot save a {type(value).__qualname__}: a model file holds only arrays, plain values, "
        "and estimators from dlms_dist and scikit-learn"
    )


def _without_places(state: dict[str, Any]) -> dict[str, Any]:
    return {name: None if name in _PLACES else value for name, value in state.items()}


def _encode(value: Any) -> Any:
    if isinstance(value, BaseEstimator):
        state = _without_places(vars(value))
        return {"class": _class_name(value), "state": {k: _encode(v) for k, v in state.items()}}
    if isinstance(value, MetadataRequest):  # what ``set_fit_request`` and its kin keep
        asked = {name: getattr(part, "requests", None) for name, part in vars(value).items()}
        return {"requests": _encode({name: part for name, part in asked.items() if part})}
    if isinstance(value, dict):
        return {"dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": [_encode(item) for item in value]}
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biuf":
        if value.dtype.kind in "mM":
            return {"times": value.view(np.int64), "dtype": value.dtype.str}
        items = [_encode(item) for item in value.ravel().tolist()]
        return {"items": items, "dtype": value.dtype.str, "shape": list(value.shape)}
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {"scalar": _encode(np.asarray(value))}
    if isinstance(value, np.dtype):
        return {"numpy_dtype": value.str}
    if isinstance(value, type) and issubclass(value, np.number):
        return {"numpy_type": np.dtype(value).str}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, float | np.floating) and not np.isfinite(value):
        return {"float": str(value)}  # JSON has no NaN
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    if value is None or isinstance(value, np.ndarray | np.generic | str | int | float):
        return value
    raise _unsavable(value)


def _rebuild(kind: type, state: dict[str, Any]) -> Any:
    """Parameters that were added after the file was written take their defaults."""
    parameters = inspect.signature(kind).parameters.values()
    estimator: Any = object.__new__(kind)
    vars(estimator).update({p.name: p.default for p in parameters if p.default is not p.empty})
    for name, value in _without_places(state).items():
        is_request = isinstance(value, dict) and "requests" in value
        vars(estimator)[name] = _request(estimator, value) if is_request else _decode(value)
    if kind.__name__ == "ConstrainedClustering" and "labels_" in state:
        migrate_clustering(vars(estimator))
    return estimator


def _request(owner: Any, saved: dict[str, Any]) -> MetadataRequest:
    request = MetadataRequest(owner=owner)
    for method, aliases in _decode(saved["requests"]).items():
        for parameter, alias in aliases.items():
            getattr(request, method).add_request(param=parameter, alias=alias)
    return request


def _decode(value: Any) -> Any:
    match value:
        case list():
            return [_decode(item) for item in value]
        case {"class": name, "state": state}:
            return _rebuild(_find_class(name), state)
        case {"dict": items}:
            return dict(_decode(items))
        case {"tuple": items}:
            return tuple(_decode(items))
        case {"times": times, "dtype": dtype}:
            return times.view(dtype)
        case {"items": items, "dtype": dtype, "shape": shape}:
            return np.fromiter(_decode(items), dtype, len(items)).reshape(shape)
        case {"scalar": array}:
            return _decode(array)[()]
        case {"numpy_dtype": text}:
            return np.dtype(text)
        case {"numpy_type": text}:
            return np.dtype(text).type
        case {"bytes": text}:
            return bytes.fromhex(text)
        case {"float": text}:
            return float(text)
    return value
