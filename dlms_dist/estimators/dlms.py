"""Dictionary Learning in Optimal Metric Space."""

from typing import Any

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.sources import Data
from dlms_dist.estimators.base import choice, give_back_codes, number
from dlms_dist.estimators.coding import dictionary_sizes
from dlms_dist.estimators.projection import Projection
from dlms_dist.kernels.codes import encode
from dlms_dist.kernels.pursuit import Coder
from dlms_dist.solvers.dlms.dictionary import code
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
    dict_update : {"bcd", "ksvd"}
        ``"ksvd"`` is the paper's Algorithm 1, and takes one round of tasks for each atom.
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
    n_nonzero_coefs_ : int
    stop_reason_ : {"tol", "max_iter", "stationary"}
        ``"stationary"`` means that one more iteration did not lower the objective at all.
    """

    def __init__(
        self,
        n_components: int | None = None,
        n_atoms: int | None = None,
        n_nonzero_coefs: int | None = None,
        *,
        dict_update: str = "bcd",
        pair_weight: float = 10.0,
        ridge: float = 1.0,
        shrinkage: float = 1.0,
        ratio: float | None = None,
        init: str = "pca",
        step: float | None = None,
        max_iter: int = 20,
        tol: float = 0.01,
        checkpoint: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.n_atoms = n_atoms
        self.n_nonzero_coefs = n_nonzero_coefs
        self.dict_update = dict_update
        self.pair_weight = pair_weight
        self.ridge = ridge
        self.shrinkage = shrinkage
        self.ratio = ratio
        self.init = init
        self.step = step
        self.max_iter = max_iter
        self.tol = tol
        self.checkpoint = checkpoint
        self.random_state = random_state

    def encode(self, X: Any) -> Any:
        """Sparse codes of the projection, of shape (n, p), as CSR; lazy for stored X."""
        data = self._new_data(X)
        codes = self._project(data).map(encode, coder=self._coder(data))
        return give_back_codes(data, codes, len(self.dictionary_))

    def _coder(self, data: Data) -> Coder:
        return Coder(self.dictionary_, self.n_nonzero_coefs_, data.float_type)

    def _coding_error(self, rows: Blocks, data: Data) -> float:
        return code(rows, self._coder(data)).error

    def _problem(self, data: Data, k: int) -> tuple[Objective, Settings]:
        p, self.n_nonzero_coefs_ = dictionary_sizes(
            self.n_atoms, self.n_nonzero_coefs, min(round(1.6 * k), data.n_rows), k
        )
        objective = Objective(
            pair_weight=number("pair_weight", self.pair_weight),
            ridge=number("ridge", self.ridge),
            shrinkage=number("shrinkage", self.shrinkage, 1),
            ratio=None if self.ratio is None else number("ratio", self.ratio),
        )
        return objective, Settings(
            n_components=k,
            n_atoms=p,
            n_nonzero=self.n_nonzero_coefs_,
            dict_update=choice("dict_update", self.dict_update, "bcd", "ksvd"),
            init=choice("init", self.init, "pca", "random"),
            step=None if self.step is None else number("step", self.step, positive=True),
        )

    def _keep(self, state: State) -> None:
        super()._keep(state)
        assert state.dictionary is not None
        self.dictionary_ = state.dictionary
