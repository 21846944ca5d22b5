"""Transformers between rows and their sparse codes."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dlms_dist.blocks.sources import Data
from dlms_dist.estimators.base import Estimator, choice, flag, take_in
from dlms_dist.estimators.coding import check_atoms, coder_for, decode, encode_data
from dlms_dist.estimators.rules import OPTIONS, resolve
from dlms_dist.kernels.coders import Rule, coding_squares

#: scikit-learn's two solvers of the one problem.
_LASSOS = ("lasso_lars", "lasso_cd")


class Codebook(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator, ABC):
    """A dictionary to code with, as scikit-learn's ``transform_...`` parameters say."""

    dictionary_: np.ndarray
    transform_algorithm: str | None
    transform_n_nonzero_coefs: int | None
    transform_max_error: float | None
    transform_alpha: float | None
    positive_code: bool
    sparse_output: bool

    @abstractmethod
    def _usual_rule(self) -> Rule:
        """How rows are coded where those parameters say nothing."""

    @property
    def components_(self) -> np.ndarray:
        """scikit-learn's name for ``dictionary_``."""
        return self.dictionary_

    @property
    def n_components_(self) -> int:
        """The number of atoms."""
        return len(self.dictionary_)

    _n_features_out = n_components_

    def transform(self, X: Any, *, mask: Any = None) -> Any:
        """Codes of shape (n, p), as CSR unless ``sparse_output`` is off; lazy for stored X.

        ``mask`` marks the known values, as in ``sparse_encode``.
        """
        is_sparse, codes = flag("sparse_output", self.sparse_output), self.encode(X, mask=mask)
        if is_sparse:
            return codes
        if isinstance(codes, csr_array):
            return codes.toarray()
        return codes.map_blocks(csr_array.toarray, meta=np.empty((0, 0), codes.dtype))

    def encode(self, X: Any, *, mask: Any = None, **options: Any) -> Any:
        """CSR codes, with any options of ``sparse_encode`` in place of the model's."""
        data = self._new_data(X)
        return encode_data(data, self.dictionary_, self._rule(**options), mask)

    def inverse_transform(self, X: Any) -> Any:
        """The flat rows, of shape (n, d), that the codes X stand for; lazy for stored codes."""
        check_is_fitted(self)
        return decode(X, self.dictionary_)

    decode = inverse_transform

    def score(
        self, X: Any, y: Any = None, *, must_link: Any = None, cannot_link: Any = None
    ) -> float:
        """The share of X's square that its codes reproduce. ``y`` and the pairs are ignored."""
        data = self._new_data(X)
        coder = coder_for(self.dictionary_, self._rule(), data.float_type)[0]
        error, total = data.blocks.sum("sparse-code", coding_squares, coder=coder)
        return float(1 - error / total) if total else 1.0

    def _rule(self, **options: Any) -> Rule:
        method, shape = self.transform_algorithm, self.dictionary_.shape
        given: dict[str, Any] = {
            "n_nonzero_coefs": self.transform_n_nonzero_coefs,
            "max_error": self.transform_max_error,
            "alpha": self.transform_alpha,
        }
        if method is not None:  # as in scikit-learn, other methods' settings are then ignored
            choice("transform_algorithm", method, *OPTIONS, *_LASSOS)
            method = "lasso" if method in _LASSOS else method
            given = {name: value for name, value in given.items() if name in OPTIONS[method]}
        rule = resolve(shape, self._usual_rule(), method, **given, positive=self.positive_code)
        is_changed = any(value is not None for value in options.values())
        return resolve(shape, rule, **options) if is_changed else rule


class SparseCoder(Codebook):
    """``sparse_encode`` as a transformer, with scikit-learn's names. It needs no fit.

    Parameters
    ----------
    dictionary : array of shape (p, d) or (p, h, w[, c])
    transform_algorithm, transform_n_nonzero_coefs, transform_max_error, transform_alpha
    positive_code, sparse_output
        As in ``DictionaryLearning``.
    """

    def __init__(
        self,
        dictionary: Any,
        *,
        transform_algorithm: str | None = None,
        transform_n_nonzero_coefs: int | None = None,
        transform_max_error: float | None = None,
        transform_alpha: float | None = None,
        positive_code: bool = False,
        sparse_output: bool = True,
    ) -> None:
        self.dictionary = dictionary
        self.transform_algorithm = transform_algorithm
        self.transform_n_nonzero_coefs = transform_n_nonzero_coefs
        self.transform_max_error = transform_max_error
        self.transform_alpha = transform_alpha
        self.positive_code = positive_code
        self.sparse_output = sparse_output

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check that X suits the dictionary. Nothing is learned."""
        self._new_data(X)
        return self

    @property
    def dictionary_(self) -> np.ndarray:  # type: ignore[override]
        """The atoms, as flat rows."""
        return check_atoms(self.dictionary)

    @property
    def n_features_in_(self) -> int:  # type: ignore[override]
        """Their width."""
        return self.dictionary_.shape[1]

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def _usual_rule(self) -> Rule:
        return Rule()

    def _new_data(self, X: Any) -> Data:
        return self._require_width(take_in(X))
