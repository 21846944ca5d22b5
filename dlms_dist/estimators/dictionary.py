"""The dictionary alone."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from dlms_dist.blocks.plan import require_memory
from dlms_dist.blocks.sources import Data
from dlms_dist.estimators.base import Estimator, choice, number, whole_number
from dlms_dist.estimators.coding import dictionary_sizes, sparse_encode
from dlms_dist.kernels.codes import coding_squares
from dlms_dist.kernels.pursuit import Coder
from dlms_dist.solvers.common.centred import check_magnitude, draw_sample
from dlms_dist.solvers.common.descent import Checkpoint, descend
from dlms_dist.solvers.dlms import dictionary as solver


class DictionaryLearning(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Unit atoms D that minimise ``||X - YD||^2 / n`` for sparse Y. X is not centred.

    The fit starts with mini-batches of a sample. Each iteration then codes every block in
    parallel and updates the atoms.

    Parameters
    ----------
    n_atoms : int, optional
        p. By default 2 d, at most 256 and n.
    n_nonzero_coefs : int, optional
        The most atoms in a code. By default 5, at most d / 2.
    dict_update : {"bcd", "ksvd"}
        ``"bcd"`` updates all atoms from one reduction. ``"ksvd"`` is exact K-SVD, with one
        d x d reduction for each atom.
    method : {"omp", "ols"}, optional
        How rows are coded, as in ``sparse_encode``. By default ``"ols"``, which reaches a lower
        error, but with ``"ksvd"`` the paper's ``"omp"``.
    n_batches : int, optional
        Mini-batches before the first pass. By default enough to see each row four times,
        from 16 to 256.
    max_iter : int
        The most passes over all rows. At 0 the fit stops after the mini-batches.
    tol : float
        Stop when a pass lowers the error by less than this share.
    checkpoint : path or URL, optional
        Where each iteration is saved. The same call resumes from it.
    random_state : int, RandomState or Generator, optional

    Attributes
    ----------
    dictionary_ : ndarray of shape (p, d)
    objective_ : ndarray of shape (n_iter_ + 1,)
        The mean squared error at the start and after each iteration. It never rises.
    method_ : {"omp", "ols"}
    n_iter_, n_nonzero_coefs_, stop_reason_
        As in ``DLMS``.
    """

    def __init__(
        self,
        n_atoms: int | None = None,
        n_nonzero_coefs: int | None = None,
        *,
        dict_update: str = "bcd",
        method: str | None = None,
        n_batches: int | None = None,
        max_iter: int = 30,
        tol: float = 0.005,
        checkpoint: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_atoms = n_atoms
        self.n_nonzero_coefs = n_nonzero_coefs
        self.dict_update = dict_update
        self.method = method
        self.n_batches = n_batches
        self.max_iter = max_iter
        self.tol = tol
        self.checkpoint = checkpoint
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, must_link: Any = None, cannot_link: Any = None) -> Self:
        """Learn the dictionary. ``y`` and the pairs are ignored."""
        checkpoint = None if self.checkpoint is None else Checkpoint(self.checkpoint)
        with self._fitting(X, checkpoint) as data:
            self._solve(data, checkpoint)
        return self

    def transform(self, X: Any) -> Any:
        """Sparse codes of shape (n, p), as CSR; lazy for stored X."""
        data = self._new_data(X)
        return sparse_encode(
            data, self.dictionary_, n_nonzero_coefs=self.n_nonzero_coefs_, method=self.method_
        )

    def score(
        self, X: Any, y: Any = None, *, must_link: Any = None, cannot_link: Any = None
    ) -> float:
        """The share of X's square that its codes reproduce. ``y`` and the pairs are ignored."""
        data = self._new_data(X)
        coder = Coder(self.dictionary_, self.n_nonzero_coefs_, data.float_type, self.method_)
        error, total = data.blocks.sum("sparse-code", coding_squares, coder=coder)
        return float(1 - error / total) if total else 1.0

    @property
    def _n_features_out(self) -> int:
        return len(self.dictionary_)

    def _solve(self, data: Data, checkpoint: Checkpoint | None) -> None:
        n, d = data.n_rows, data.width
        p, T = dictionary_sizes(self.n_atoms, self.n_nonzero_coefs, min(2 * d, 256, n), d)
        method = choice("dict_update", self.dict_update, "bcd", "ksvd")
        usual = "omp" if method == "ksvd" else "ols"
        pursuit = usual if self.method is None else choice("method", self.method, "omp", "ols")
        max_iter, tol = whole_number("max_iter", self.max_iter, 0), number("tol", self.tol)
        require_memory(
            5 * 8 * max(p * (p + d), d * d * (method == "ksvd")),
            data.runner.task_memory,
            f"each task of learning {p} atoms of {d:,} values by {method}",
            "lower n_atoms, or learn them in a projection with DLMS",
        )
        batch = solver.batch_rows(p, T)
        batches = int(np.clip(4 * n // batch, 16, 256))
        if self.n_batches is not None:
            batches = whole_number("n_batches", self.n_batches, 0)
        seed, data = self._seed(), data.cached()
        if checkpoint:
            settings = {"n_atoms": p, "n_nonzero": T, "dict_update": method, "seed": seed}
            checkpoint.bind(data, None, settings | {"method": pursuit, "n_batches": batches})
        rng = np.random.default_rng(seed)
        sample = draw_sample(data, 128 * batch, rng).astype(data.float_type, copy=False)
        check_magnitude(sample, data.float_type)
        if checkpoint and (saved := checkpoint.saved):
            atoms, first = saved["state"]["dictionary"], len(saved["history"]) - 1
            supports = data.blocks.split(saved["state"]["supports"])
        else:
            atoms = solver.learn_on_sample(sample, p, T, batches, rng, pursuit)
            first, supports = 0, None
        result = descend(
            type(self).__name__,
            solver.iterate(
                data,
                sample,
                atoms,
                supports,
                n_nonzero=T,
                method=method,
                pursuit=pursuit,
                first=first,
            ),
            objective=lambda state: state[1].error / n,
            record=lambda state: {
                "dictionary": state[0],
                "supports": state[1].supports().gather("gather-supports"),
            },
            max_iter=max_iter,
            tol=tol,
            monotone=True,
            checkpoint=checkpoint,
        )
        self.dictionary_ = result.state[0]
        self.n_nonzero_coefs_, self.method_ = T, pursuit
        self.objective_ = np.array(result.history)
        self.n_iter_ = len(result.history) - 1
        self.stop_reason_ = result.stop_reason
