"""Dictionary Learning in Optimal Metric Space."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.sources import Data
from dlms_dist.estimators.base import choice, give_back_codes, give_back_rows, number
from dlms_dist.estimators.projection import Projection
from dlms_dist.estimators.rules import (
    count_atoms,
    keep_rule,
    kept_rule,
    require_exact_update,
    resolve,
)
from dlms_dist.estimators.starts import given_atoms, is_warm, require_same_size
from dlms_dist.kernels.coders import Rule, coding_squares, encode
from dlms_dist.solvers.dlms.joint import Settings, State
from dlms_dist.solvers.dlms.objective import Objective


class DLMS(Projection):
    """A projection and a sparse dictionary, learned jointly from pairs (Yan, Deng and Liu, 2018).

    Minimises ``(||XP - YD||^2 / n + pair_weight * tr P'SwP) / tr P'SbP``, where Sw is the scatter
    of the must-links and Sb that of the cannot-links. ``docs/method.md`` has the details.

    Parameters
    ----------
    n_components : int, optional
        k, the width of the projection. By default 50, or fewer if the data are small.
    n_atoms : int, optional
        p, the size of the dictionary. By default 1.6 k, at most n.
    n_nonzero_coefs : int, optional
        T, the most atoms in a code. By default 5, at most k / 2.
    alpha, l2 : float, optional
    positive_code : bool
        With any of these, codes are the lasso's, as in ``sparse_encode``, and twice its mean
        penalty is added to ``||XP - YD||^2 / n``.
    dict_update : {"bcd", "ksvd"}
        ``"ksvd"`` is the paper's Algorithm 1, and takes one round of tasks for each atom. It
        does not take the lasso.
    pair_weight : float
        The must-links' weight against the reconstruction error.
    ridge : float
        Added to Sw in units of tr C / k. It stops the metric from fitting noise; large values
        move the projection toward PCA.
    shrinkage : float from 0 to 1
        How far the total scatter stands in for the cannot-links'. At 1, the default, the
        objective ignores cannot-links: random ones have nearly the total scatter, with more noise.
        They act in ``ConstrainedClustering``'s labels and in ``score``.
    ratio : float, optional
        A fixed lambda, which makes the objective the paper's (10).
    init : {"pca", "random"}
        ``"pca"`` starts from the best projection within a sample's leading principal directions.
    dict_init : array of shape (p, k), or (p, d) or (p, h, w[, c]), optional
        The atoms to start from. Atoms as wide as the rows are projected by the first P.
    warm_start : bool
        A second ``fit`` starts from the projection and the atoms of the first.
    step : float, optional
        The paper's fixed step (Algorithm 2), in units of 1 / tr C. By default each iteration
        finds the best projection along the gradient, and the objective never rises.
    max_iter : int
        The most iterations, of two reads each. At 0 the fit stops at the start.
    tol : float
        Stop when an iteration changes the objective by less than this share.
    checkpoint : path or URL, optional
        Where each iteration is saved. The same call resumes from it.
    random_state : int, RandomState or Generator, optional

    Attributes
    ----------
    components_ : ndarray of shape (k, d)
        P', with orthonormal rows.
    dictionary_ : ndarray of shape (p, k)
        D, with unit rows.
    mean_ : ndarray of shape (d,)
    objective_ : ndarray of shape (n_iter_ + 1,)
        The objective as measured at the start and after each iteration.
    n_iter_ : int
    method_ : {"omp", "lasso"}
    n_nonzero_coefs_ : int, or None for the lasso
    penalty_ : dict
        The lasso's ``alpha``, ``l2`` and ``positive``.
    stop_reason_ : {"tol", "max_iter", "stationary"}
        ``"stationary"`` means that one more iteration did not lower the objective at all.
    """

    def __init__(
        self,
        n_components: int | None = None,
        n_atoms: int | None = None,
        n_nonzero_coefs: int | None = None,
        *,
        alpha: float | None = None,
        l2: float | None = None,
        positive_code: bool = False,
        dict_update: str = "bcd",
        pair_weight: float = 10.0,
        ridge: float = 1.0,
        shrinkage: float = 1.0,
        ratio: float | None = None,
        init: str = "pca",
        dict_init: Any = None,
        warm_start: bool = False,
        step: float | None = None,
        max_iter: int = 20,
        tol: float = 0.01,
        checkpoint: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.n_atoms = n_atoms
        self.n_nonzero_coefs = n_nonzero_coefs
        self.alpha = alpha
        self.l2 = l2
        self.positive_code = positive_code
        self.dict_update = dict_update
        self.pair_weight = pair_weight
        self.ridge = ridge
        self.shrinkage = shrinkage
        self.ratio = ratio
        self.init = init
        self.dict_init = dict_init
        self.warm_start = warm_start
        self.step = step
        self.max_iter = max_iter
        self.tol = tol
        self.checkpoint = checkpoint
        self.random_state = random_state

    def encode(self, X: Any, **options: Any) -> Any:
        """Sparse codes of the projection, of shape (n, p), as CSR; lazy for stored X.

        ``options`` of ``sparse_encode``, other than a mask, take the place of the model's.
        """
        data = self._new_data(X)
        if options.pop("mask", None) is not None:
            raise ValueError("DLMS takes no mask: a projection needs every value of a row")
        rule = resolve(self.dictionary_.shape, kept_rule(self), **options)
        codes = self._project(data).map(encode, coder=rule.coder(self.dictionary_, data.float_type))
        return give_back_codes(data, codes, len(self.dictionary_))

    def decode(self, codes: Any) -> Any:
        """The flat rows, of shape (n, d), that ``codes`` stand for; lazy for stored codes."""
        check_is_fitted(self)
        return give_back_rows(codes, [self.dictionary_, self.components_], self.mean_, "codes")

    def _coding_error(self, rows: Blocks, data: Data) -> float:
        coder = kept_rule(self).coder(self.dictionary_, data.float_type)
        return rows.sum("sparse-code", coding_squares, coder=coder)[0]

    def _is_warm(self) -> bool:
        return is_warm(self)

    def _start(self, data: Data, k: int) -> tuple[np.ndarray | None, np.ndarray | None]:
        if self._is_warm():
            return np.ascontiguousarray(self.components_.T), self.dictionary_
        return None, given_atoms(self.dict_init, k, data.width)

    def _problem(self, data: Data, k: int) -> tuple[Objective, Settings]:
        asked, atoms = self.n_atoms, self._start(data, k)[1]
        if atoms is not None:
            asked = require_same_size("n_atoms", asked, len(atoms), self._is_warm())
        p = count_atoms(asked, self.n_nonzero_coefs, min(round(1.6 * k), data.n_rows))
        penalty = {"alpha": self.alpha, "l2": self.l2, "positive": self.positive_code}
        rule = resolve((p, k), Rule(), n_nonzero_coefs=self.n_nonzero_coefs, **penalty)
        keep_rule(self, rule)
        objective = Objective(
            pair_weight=number("pair_weight", self.pair_weight),
            ridge=number("ridge", self.ridge),
            shrinkage=number("shrinkage", self.shrinkage, 1),
            ratio=None if self.ratio is None else number("ratio", self.ratio),
        )
        return objective, Settings(
            n_components=k,
            n_atoms=p,
            rule=rule,
            dict_update=require_exact_update(rule, self.dict_update),
            init=choice("init", self.init, "pca", "random"),
            step=None if self.step is None else number("step", self.step, positive=True),
        )

    def _keep(self, state: State) -> None:
        super()._keep(state)
        assert state.dictionary is not None
        self.dictionary_ = state.dictionary
