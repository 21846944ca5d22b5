"""The steps before clustering, features and embedding, for our estimators and for others'."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.utils import get_tags

from dlms_dist.blocks.sources import Data
from dlms_dist.estimators.base import Estimator
from dlms_dist.estimators.patches import PatchCodes
from dlms_dist.solvers.centred import draw_sample

#: Another library's transformer is fitted on the driver, on at most this many rows.
_FOREIGN_ROWS = 20_000


def fresh(step: Any, name: str, seed: int) -> Any:
    """An unfitted copy of ``step``, which takes ``seed`` unless it has its own."""
    if not (hasattr(step, "fit") and hasattr(step, "transform")):
        raise ValueError(f"{name} must be a known word or have fit and transform, got {step!r}")
    copy = clone(step, safe=False)
    if getattr(copy, "random_state", 0) is None:
        copy.random_state = seed
    return copy


def fit_unsupervised(step: Any, data: Data, seed: int) -> Any:
    """``step``, fitted without pairs."""
    if isinstance(step, Estimator):
        return step.fit(data)  # type: ignore[attr-defined]
    sample = draw_sample(data, _FOREIGN_ROWS, np.random.default_rng(seed))
    step.fit(sample.reshape(-1, *_input_shape(step, data)))
    return step


def apply(step: Any, data: Data) -> Data:
    """Lazily, what a fitted ``step`` makes of the rows. A word stands for no step."""
    if isinstance(step, str):
        return data
    if isinstance(step, PatchCodes):
        return step._features(data)
    if hasattr(step, "_project"):
        return data.holding(step._project(data), step._n_features_out, data.float_type)
    options = {"step": step, "shape": _input_shape(step, data)}
    probe = _transform(data.blocks.take("sample-rows", np.arange(1)), **options)
    return data.derive(_transform, probe.shape[1], probe.dtype, **options)


def _input_shape(step: Any, data: Data) -> tuple[int, ...]:
    """Images keep their shape, except for scikit-learn estimators that need flat rows."""
    if hasattr(step, "__sklearn_tags__"):
        tags = get_tags(step)
        if not (tags.input_tags.three_d_array or tags.no_validation):
            return (data.width,)
    return data.item_shape


def _transform(rows: np.ndarray, *, step: Any, shape: tuple[int, ...]) -> np.ndarray:
    out = step.transform(rows.reshape(-1, *shape))
    out = np.asarray(out.toarray() if issparse(out) else out).reshape(len(rows), -1)
    if not np.isfinite(out).all():
        raise ValueError(f"{type(step).__name__} gave NaN or infinity")
    return out.astype(np.result_type(out.dtype, np.float32), copy=False)
