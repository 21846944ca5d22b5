"""The steps before clustering, features and embedding, for our estimators and for others'."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.utils import get_tags

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.sources import Data
from dlms_dist.estimators.base import Estimator
from dlms_dist.estimators.dlms import DLMS
from dlms_dist.estimators.patches import MAX_CHANNELS, PatchCodes
from dlms_dist.estimators.projection import Projection
from dlms_dist.solvers.clustering.metric import embedding_width
from dlms_dist.solvers.common.centred import draw_sample
from dlms_dist.solvers.common.descent import Checkpoint
from dlms_dist.solvers.common.pairs import Pairs

#: Another library's transformer is fitted on the client, on at most this many rows.
_FOREIGN_ROWS = 20_000

MAX_EMBEDDING = 4096
#: The default embedding stays close to principal axes, so that a few wrong must-links cannot remove
#: the very directions that part two classes.
RIDGE = 10


def fresh(step: Any, name: str, seed: int) -> Any:
    """An unfitted copy of ``step``, which takes ``seed`` unless it has its own."""
    if isinstance(step, str):
        return step
    if not (hasattr(step, "fit") and hasattr(step, "transform")):
        raise ValueError(f"{name} must be a known word or have fit and transform, got {step!r}")
    copy = clone(step, safe=False)
    if getattr(copy, "random_state", 0) is None:
        copy.random_state = seed
    return copy


def unfitted_features(features: Any, data: Data, seed: int) -> Any:
    """The step that the parameter ``features`` stands for, or "pixels" for none."""
    shape = data.item_shape
    if not isinstance(features, str):
        return fresh(features, "features", seed)
    if features == "patches" and len(shape) < 2:
        raise ValueError(f"features='patches' needs images (n, h, w[, c]), not rows of {shape[0]}")
    images = len(shape) > 1 and min(shape[:2]) >= 8 and max(shape[2:], default=1) <= MAX_CHANNELS
    if features == "patches" or (features == "auto" and images):
        return PatchCodes(colour=True, random_state=seed)
    return "pixels"


def unfitted_embedding(embedding: Any, features: Data, seed: int) -> Any:
    """The step that the parameter ``embedding`` stands for."""
    if embedding is not None:
        return fresh(embedding, "embedding", seed)
    width = embedding_width(features.n_rows, features.width)
    return DLMS(width, ridge=RIDGE, max_iter=1, random_state=seed)


def fit_unsupervised(step: Any, data: Data, seed: int) -> Any:
    """``step``, fitted without pairs."""
    if isinstance(step, str):
        return step
    if isinstance(step, Estimator):
        return step.fit(data)  # type: ignore[attr-defined]
    sample = draw_sample(data, _FOREIGN_ROWS, np.random.default_rng(seed))
    step.fit(sample.reshape(-1, *_input_shape(step, data)))
    return step


def embed(
    step: Any,
    features: Data,
    pairs: Pairs,
    known: np.ndarray,
    seed: int,
    checkpoint: Checkpoint | None,
) -> Blocks:
    """Fit the embedding ``step`` with whatever it can use, and give the embedded rows."""
    if isinstance(step, Projection):
        with step._fitting(features):
            return step._solve(features, pairs, checkpoint).frame.projected
    if checkpoint:
        raise ValueError("checkpoint needs an embedding that is a DLMS or a TraceRatio")
    if hasattr(step, "_fit_labelled"):
        if known.max() < 1:
            raise ValueError(f"embedding={type(step).__name__} needs known_labels of two kinds")
        step._fit_labelled(features, known)
    else:
        fit_unsupervised(step, features, seed)
    embedded = apply(step, features)
    if embedded.width > MAX_EMBEDDING:
        raise ValueError(
            f"the embedding has {embedded.width} columns, and the limit is {MAX_EMBEDDING}; "
            "use the default embedding"
        )
    return embedded.blocks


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
