"""What the estimators share: taking in data, giving back results, and saving."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from dlms_dist.blocks.expansion import expand
from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.plan import Plan
from dlms_dist.blocks.runners import serial_blas
from dlms_dist.blocks.sources import Data, as_data, is_stored
from dlms_dist.deployment.check import check_workers
from dlms_dist.estimators import frames
from dlms_dist.io.arrays import ZarrSource
from dlms_dist.io.catalogue import PREPROCESSING, Preprocessing
from dlms_dist.io.locations import Location
from dlms_dist.solvers.common.descent import Checkpoint
from dlms_dist.solvers.common.pairs import Pairs, check_pairs
lazy from dlms_dist.estimators import persistence


def take_in(X: Any, plan: Plan | None = None) -> Data:
    """Users' ``X`` as blocks, on workers that have been checked."""
    if isinstance(X, Data):
        return X
    data = as_data(_as_array(X), plan=plan)
    check_workers(data.runner, data.source)
    return data


def _as_array(X: Any) -> Any:
    if is_stored(X) or isinstance(X, np.memmap | np.ma.MaskedArray):
        return X
    # The blocks look for NaN and masked values as they are read, and name the row.
    return check_array(X, allow_nd=True, ensure_all_finite=False, input_name="X")


def pairs_for(X: Any, data: Data, must_link: Any, cannot_link: Any) -> Pairs:
    """Users' pairs of the rows of ``X``, which was taken in as ``data``."""
    if must_link is not None or cannot_link is not None:
        _refuse_row_folds()
    index = frames.row_index(X)
    if index is None or index.dtype.kind not in "iuf" or (index == np.arange(len(index))).all():
        return check_pairs(must_link, cannot_link, data.n_rows)
    if len(pairs := check_pairs(must_link, cannot_link, 2**31)):
        raise ValueError(
            f"X's index starts {index[:3].tolist()} and is not 0 to {len(index) - 1} in order, so "
            "the pairs could name its labels or its positions. For positions, pass "
            "X.reset_index(drop=True); for labels, first convert them with X.index.get_indexer"
        )
    return pairs


def _refuse_row_folds() -> None:
    """Refuse pairs that one of scikit-learn's tools passes along with a fold of the rows.

    Nothing in the arguments need show that the rows were renumbered, so the callers are examined.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if not frame.f_globals.get("__name__", "").startswith("sklearn.model_selection"):
            continue
        held = dict(frame.f_locals)
        names = [str(key) for value in held.values() if isinstance(value, dict) for key in value]
        folds = [held[name] for name in ("train", "test") if name in held]
        if any(name.endswith(("must_link", "cannot_link")) for name in names) and not all(
            np.array_equal(rows, np.arange(len(rows))) for rows in folds
        ):
            raise ValueError(
                "GridSearchCV, cross_val_score and their kin renumber the rows in each fold, so "
                "the pairs would name the wrong ones. Use dlms_dist.PairSearchCV or split_pairs"
            )


def require_aligned(X: Any, **labels: Any) -> None:
    """Refuse labels that have X's index in another order, since they are taken by position."""
    ours = frames.row_index(X)
    for name, values in labels.items():
        theirs = frames.row_index(values)
        if ours is None or theirs is None or ours.equals(theirs):
            continue
        if len(ours) == len(theirs) and ours.isin(theirs).all():
            raise ValueError(
                f"{name} has X's index in another order. Pass {name}.loc[X.index] to match rows "
                f"by index, or {name}.to_numpy() to match them by position"
            )


def _require_channels_last(shape: tuple[int, ...]) -> None:
    if len(shape) == 3 and shape[2] > 4 and (shape[0] <= 4 or shape[0] < shape[1] == shape[2]):
        raise ValueError(
            f"X's items have shape {shape}, which looks like channels first, but images must be "
            "(n, h, w, c), with channels last. Use np.moveaxis(X, 1, -1), or flatten X to (n, d)"
        )


def _preprocessing(X: Any, data: Data) -> Any:
    """How the rows were made, if the user's ``X`` is an ingested store."""
    if isinstance(X, Data) or not isinstance(data.source, ZarrSource):
        return None
    return data.source.open().attrs.get(PREPROCESSING)


def give_back(data: Data, blocks: Blocks, name: str, width: int | None, dtype: Any) -> Any:
    """Dense results, a row or (without ``width``) a value each: lazy if ``data`` is."""
    tail = () if width is None else (width,)
    meta = np.empty((0,) * (1 + len(tail)), dtype)
    return blocks.to_dask(name, meta, tail) if data.lazy else blocks.gather(name)


def give_back_codes(data: Data, blocks: Blocks, n_atoms: int) -> Any:
    """Sparse codes: a CSR array, or a Dask array of them if ``data`` is lazy."""
    if not data.lazy:
        return blocks.gather("sparse-code")
    return blocks.to_dask("sparse-code", csr_array((0, 0), dtype=data.float_type), (n_atoms,))


def give_back_rows(
    codes: Any, factors: Sequence[np.ndarray], offset: np.ndarray | float = 0, name: str = "Z"
) -> Any:
    """Dense or sparse ``codes`` times each of ``factors``, plus ``offset``; lazy if stored."""
    if issparse(getattr(codes, "_meta", None)):
        codes = codes.copy().compute_chunk_sizes() if np.isnan(codes.shape).any() else codes
    elif is_stored(codes):
        data = take_in(codes)
        codes = data.blocks.to_dask("read-store", np.empty((0, 0), data.dtype), (data.width,))
    else:
        options = {"accept_sparse": "csr", "ensure_2d": False, "ensure_min_samples": 0}
        codes = check_array(codes, **options, allow_nd=True, input_name=name)
    if codes.shape[-1] != len(factors[0]):
        raise ValueError(f"{name} must have shape (n, {len(factors[0])}), got {codes.shape}")
    return expand(codes, factors, offset)


def size(name: str, given: Any, default: int, most: int, limit: str) -> int:
    """A size: ``default``, shrunk to fit, or the ``given`` one, which must not exceed ``most``."""
    if given is None:
        return max(1, min(default, most))
    if whole_number(name, given, 1) > most:
        raise ValueError(f"{name}={given} is more than {limit}")
    return int(given)


def whole_number(name: str, value: Any, least: int) -> int:
    """``value``, which must be an integer of at least ``least``."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}")
    return int(value)


def number(
    name: str, value: Any, most: float = np.inf, *, positive: bool = False, signed: bool = False
) -> float:
    """``value``, which must be finite and, unless it is ``signed``, lie between 0 and ``most``."""
    real = float(value) if isinstance(value, Real) else np.nan
    if signed:
        if not np.isfinite(real):
            raise ValueError(f"{name} must be a finite number, got {value!r}")
        return real
    if not (np.isfinite(real) and 0 <= real <= most) or (positive and real == 0):
        rule = ("above 0" if positive else "at least 0") + (
            f" and at most {most}" * (most < np.inf)
        )
        raise ValueError(f"{name} must be a number {rule}, got {value!r}")
    return real


def flag(name: str, value: Any) -> bool:
    """``value``, which must be True or False."""
    if not isinstance(value, bool | np.bool):
        raise ValueError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(name: str, value: Any, *options: str) -> str:
    """``value``, which must be one of ``options``."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")
    return value


class Estimator(BaseEstimator):
    """Base of every estimator here."""

    random_state: Any

    def save(self, path: Location) -> None:
        """Write the fitted model to a Zarr group, for ``dlms_dist.load`` to read.

        It appears whole or not at all. An earlier model at ``path`` is replaced, and anything
        else there is refused.
        """
        check_is_fitted(self)
        persistence.save(self, path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        if tags.transformer_tags:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @contextmanager
    def _fitting(
        self, X: Any, checkpoint: Checkpoint | None = None, resumed: bool = False
    ) -> Iterator[Data]:
        """The data for a fit. If the fit fails, the estimator is left as it was.

        A fit that is ``resumed`` from the one before needs data like that one's.
        """
        before = dict(vars(self))
        rows = _as_array(X)
        data = take_in(rows, checkpoint.plan if checkpoint else None)
        _require_channels_last(data.item_shape)
        try:
            validate_data(self, X, skip_check_array=True, ensure_2d=False, reset=not resumed)
            if resumed:
                self._require_alike(X, data)
            else:
                if hasattr(X, "columns"):
                    frames.refuse_ids(rows, getattr(self, "feature_names_in_", range(data.width)))
                self.n_features_in_ = data.width
                self.item_shape_ = data.item_shape
                self._note_preprocessing(X, data)
            with serial_blas, data.runner.span(f"{type(self).__name__}.fit"):
                yield data
        except BaseException:
            self.__dict__ = before
            raise

    def _note_preprocessing(self, X: Any, data: Data) -> None:
        """Keep how an ingested store's rows were made, so that new files can be made alike."""
        self.__dict__.pop("preprocessing_", None)
        if recipe := _preprocessing(X, data):
            self.preprocessing_ = recipe

    def _new_data(self, X: Any) -> Data:
        """Data for a fitted model: items of the shape that it was fitted on, or their flat rows."""
        check_is_fitted(self)
        validate_data(self, X, skip_check_array=True, ensure_2d=False, reset=False)
        return self._require_alike(X, take_in(X))

    def _require_width(self, data: Data) -> Data:
        if data.width != self.n_features_in_:
            raise ValueError(
                f"X has {data.width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return data

    def _require_alike(self, X: Any, data: Data) -> Data:
        self._require_width(data)
        shapes, name = (self.item_shape_, data.item_shape), type(self).__name__
        ours, theirs = ([side for side in shape if side > 1] for shape in shapes)
        if min(len(ours), len(theirs)) > 1 and ours != theirs:
            raise ValueError(
                f"X has images of shape {data.item_shape}, but {name} was fitted on "
                f"{tuple(self.item_shape_)}"
            )
        if (fitted := getattr(self, "preprocessing_", None)) and (new := _preprocessing(X, data)):
            Preprocessing.of(**fitted).require_alike(Preprocessing.of(**new), "the store")
        return data

    def _seed(self) -> int:
        # A fit that may be resumed must draw the same sample again.
        if self.random_state is None and getattr(self, "checkpoint", None) is not None:
            return 0
        if isinstance(self.random_state, np.random.Generator):
            return int(self.random_state.integers(2**31 - 1))
        return int(check_random_state(self.random_state).randint(2**31 - 1))
