"""The dictionary alone."""

from copy import deepcopy
from typing import Any, Self

import numpy as np

from dlms_dist.blocks.plan import require_memory
from dlms_dist.blocks.sources import Data
from dlms_dist.estimators.base import choice, flag, number, whole_number
from dlms_dist.estimators.rules import (
    count_atoms,
    keep_rule,
    kept_rule,
    require_exact_update,
    resolve,
)
from dlms_dist.estimators.sparse_coder import Codebook
from dlms_dist.estimators.starts import digest, given_atoms, is_warm, require_same_size
from dlms_dist.kernels.coders import Rule
from dlms_dist.solvers.common.centred import check_magnitude, draw_sample
from dlms_dist.solvers.common.descent import Checkpoint, descend
from dlms_dist.solvers.dlms import dictionary as solver
from dlms_dist.solvers.dlms import online

#: What describes the passes of a ``fit``, and no longer holds after a ``partial_fit``.
_OF_PASSES = ("objective_", "n_iter_", "stop_reason_")


class DictionaryLearning(Codebook):
    """Unit atoms D that minimise ``||X - YD||^2 / n`` for sparse Y. X is not centred.

    Codes have at most ``n_nonzero_coefs`` atoms, or else pay the lasso's penalty. The fit starts
    with mini-batches of a sample. Each iteration then codes every block in parallel and updates
    the atoms. ``docs/dictionary.md`` compares the parameters with scikit-learn's.

    Parameters
    ----------
    n_atoms, n_components : int, optional
        p, by either name. By default 2 d, at most 256 and n.
    n_nonzero_coefs : int, optional
        The most atoms in a code. By default 5, at most d / 2.
    alpha, l2 : float, optional
    positive_code : bool
        The lasso's ``alpha``, ``l2`` and ``positive``, as in ``sparse_encode``.
    positive_dict : bool
        No value of an atom is negative.
    dict_update : {"bcd", "ksvd"}
        ``"bcd"`` updates all atoms from one reduction. ``"ksvd"`` is exact K-SVD, with one
        d x d reduction for each atom; it takes neither the lasso nor ``positive_dict``.
    method : {"omp", "ols", "lasso"}, optional
        How rows are coded. By default ``"lasso"`` if one of its options is given. Otherwise it is
        ``"ols"``, which reaches a lower error, but with ``"ksvd"`` the paper's ``"omp"``.
    fit_algorithm : {"lars", "cd"}, optional
        scikit-learn's names for ``method="lasso"``.
    dict_init : array of shape (p, d) or (p, h, w[, c]), optional
        The atoms to start from, which are made unit. By default, rows of X.
    warm_start : bool
        A second ``fit`` starts from the atoms of the first.
    n_batches : int, optional
        Mini-batches before the first pass. By default enough to see each row four times,
        from 16 to 256; none on a warm start.
    batch_size : int, optional
        Their rows. By default enough to use each atom about sixteen times, and at least 512.
    max_iter : int
        The most passes over all rows. At 0 the fit stops after the mini-batches.
    tol : float
        Stop when a pass lowers the objective by less than this share.
    transform_algorithm : a method of ``sparse_encode``, "lasso_lars" or "lasso_cd", optional
    transform_n_nonzero_coefs, transform_max_error, transform_alpha : optional
        How ``transform`` and ``score`` code, if not as the fit does. They need no new fit.
    sparse_output : bool
        Whether ``transform`` gives CSR arrays or dense ones.
    checkpoint : path or URL, optional
        Where each iteration is saved. The same call resumes from it.
    random_state : int, RandomState or Generator, optional

    Attributes
    ----------
    dictionary_, components_ : ndarray of shape (p, d)
    objective_ : ndarray of shape (n_iter_ + 1,)
        The mean squared error, or the mean of the lasso's objective, at the start and after each
        iteration. It never rises.
    usage_ : ndarray of shape (p,)
        The sum of the squares of each atom's values in the codes. In ``partial_fit``, earlier rows
        weigh less.
    n_samples_seen_ : int
    method_ : {"omp", "ols", "lasso"}
    n_iter_, n_nonzero_coefs_, penalty_, stop_reason_
        As in ``DLMS``.
    """

    def __init__(
        self,
        n_atoms: int | None = None,
        n_nonzero_coefs: int | None = None,
        *,
        n_components: int | None = None,
        alpha: float | None = None,
        l2: float | None = None,
        positive_code: bool = False,
        positive_dict: bool = False,
        dict_update: str = "bcd",
        method: str | None = None,
        fit_algorithm: str | None = None,
        dict_init: Any = None,
        warm_start: bool = False,
        n_batches: int | None = None,
        batch_size: int | None = None,
        max_iter: int = 30,
        tol: float = 0.005,
        transform_algorithm: str | None = None,
        transform_n_nonzero_coefs: int | None = None,
        transform_max_error: float | None = None,
        transform_alpha: float | None = None,
        sparse_output: bool = True,
        checkpoint: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_atoms = n_atoms
        self.n_nonzero_coefs = n_nonzero_coefs
        self.n_components = n_components
        self.alpha = alpha
        self.l2 = l2
        self.positive_code = positive_code
        self.positive_dict = positive_dict
        self.dict_update = dict_update
        self.method = method
        self.fit_algorithm = fit_algorithm
        self.dict_init = dict_init
        self.warm_start = warm_start
        self.n_batches = n_batches
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.tol = tol
        self.transform_algorithm = transform_algorithm
        self.transform_n_nonzero_coefs = transform_n_nonzero_coefs
        self.transform_max_error = transform_max_error
        self.transform_alpha = transform_alpha
        self.sparse_output = sparse_output
        self.checkpoint = checkpoint
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, must_link: Any = None, cannot_link: Any = None) -> Self:
        """Learn the dictionary. ``y`` and the pairs are ignored."""
        checkpoint = None if self.checkpoint is None else Checkpoint(self.checkpoint)
        with self._fitting(X, checkpoint, resumed=is_warm(self)) as data:
            self._solve(data, checkpoint)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Improve the dictionary with more rows, of any number, after a ``fit`` or without one."""
        if self.checkpoint is not None:
            raise ValueError("partial_fit takes no checkpoint; save the model between calls")
        resumed = hasattr(self, "dictionary_")
        with self._fitting(X, resumed=resumed) as data:
            start, p, rule, batch = self._problem(data, resumed)
            seen = getattr(self, "n_samples_seen_", 0)
            rng = np.random.default_rng([self._seed(), seen])
            sample, positive = _sample(data, p, rule, rng), self.positive_dict
            atoms = online.first_atoms(sample, p, rng, positive) if start is None else start
            memory = online.Memory.of(atoms, getattr(self, "usage_", 0), seen)
            if hasattr(self, "_sums"):
                memory.gram, memory.cross = deepcopy(self._sums)
            atoms = online.learn_more(
                data, sample, atoms, memory, rule, rng, batch=batch, positive=positive
            )
            self._keep(atoms, rule, memory.gram, memory.seen, _OF_PASSES)
            self._sums: tuple[np.ndarray, np.ndarray] = (memory.gram, memory.cross)
        return self

    def _usual_rule(self) -> Rule:
        return kept_rule(self)

    def _problem(
        self, data: Data, resumed: bool, most: int = 256
    ) -> tuple[np.ndarray | None, int, Rule, int]:
        """The atoms to start from if there are any, their number, the rule and a batch's rows."""
        d, positive = data.width, flag("positive_dict", self.positive_dict)
        asked = self.n_components if self.n_atoms is None else self.n_atoms
        if self.n_components not in (None, asked):
            raise ValueError(f"n_atoms={asked} and n_components={self.n_components} disagree")
        start = self.dictionary_ if resumed else given_atoms(self.dict_init, d)
        if start is not None:
            asked = require_same_size("n_atoms", asked, len(start), resumed)
            if positive and (start < 0).any():
                start = given_atoms(solver.positive_part(start), d)
        p = count_atoms(asked, self.n_nonzero_coefs, min(2 * d, most))

        method = self.method
        if self.fit_algorithm is not None:
            choice("fit_algorithm", self.fit_algorithm, "lars", "cd")
            if (method := method or "lasso") != "lasso":
                raise ValueError(f"fit_algorithm selects the lasso, but method={method!r}")
        rule = resolve(
            (p, d),
            Rule("omp" if self.dict_update == "ksvd" else "ols"),
            None if method is None else choice("method", method, "omp", "ols", "lasso"),
            n_nonzero_coefs=self.n_nonzero_coefs,
            alpha=self.alpha,
            l2=self.l2,
            positive=self.positive_code,
        )
        update = require_exact_update(rule, self.dict_update, positive)
        require_memory(
            5 * 8 * max(p * (p + d), d * d * (update == "ksvd")),
            data.runner.task_memory,
            f"each task of learning {p} atoms of {d:,} values by {update}",
            "lower n_atoms, or learn them in a projection with DLMS",
        )
        if self.batch_size is None:
            return start, p, rule, online.batch_rows(p, rule)
        return start, p, rule, whole_number("batch_size", self.batch_size, 1)

    def _solve(self, data: Data, checkpoint: Checkpoint | None) -> None:
        n, warm, positive = data.n_rows, is_warm(self), self.positive_dict
        start, p, rule, batch = self._problem(data, warm, min(256, n))
        max_iter, tol = whole_number("max_iter", self.max_iter, 0), number("tol", self.tol)
        batches = 0 if warm else int(np.clip(4 * n // batch, 16, 256))
        if self.n_batches is not None:
            batches = whole_number("n_batches", self.n_batches, 0)
        seed, data = self._seed(), data.cached()
        if checkpoint:
            settings = {"n_atoms": p, "dict_update": self.dict_update, "n_batches": batches}
            rare = {
                "start": digest(start),
                "batch_size": self.batch_size,
                "positive_dict": positive,
            }
            settings |= {name: value for name, value in rare.items() if value} | rule.identity()
            checkpoint.bind(data, None, settings | {"method": rule.method, "seed": seed})
        rng = np.random.default_rng(seed)
        sample, first, supports = _sample(data, p, rule, rng), 0, None
        if checkpoint and (saved := checkpoint.saved):
            atoms, first = saved["state"]["dictionary"], len(saved["history"]) - 1
            if saved["state"]["supports"] is not None:
                supports = data.blocks.split(saved["state"]["supports"])
        else:
            atoms = online.first_atoms(sample, p, rng, positive) if start is None else start
            atoms = online.learn_on_sample(
                sample, atoms, rule, batches, rng, batch=batch, positive=positive
            )
        options = {"rule": rule, "method": self.dict_update, "positive": positive, "first": first}
        scale = 2 * n if rule.method == "lasso" else n
        result = descend(
            type(self).__name__,
            solver.iterate(data, sample, atoms, supports, **options),  # type: ignore[arg-type]
            objective=lambda state: state[1].cost / scale,
            record=lambda state: {"dictionary": state[0], "supports": state[1].saved_supports()},
            max_iter=max_iter,
            tol=tol,
            monotone=True,
            checkpoint=checkpoint,
        )
        self._keep(result.state[0], rule, result.state[1].gram, n, ("_sums",))
        self.objective_ = np.array(result.history)
        self.n_iter_ = len(result.history) - 1
        self.stop_reason_ = result.stop_reason

    def _keep(
        self, atoms: np.ndarray, rule: Rule, gram: np.ndarray, seen: int, stale: tuple[str, ...]
    ) -> None:
        self.dictionary_, self.usage_, self.n_samples_seen_ = atoms, np.diag(gram).copy(), seen
        keep_rule(self, rule)
        self._rule()  # a mistake in how to transform is best found now
        for name in stale:
            self.__dict__.pop(name, None)


def _sample(data: Data, n_atoms: int, rule: Rule, rng: np.random.Generator) -> np.ndarray:
    size = online.SAMPLE_BATCHES * online.batch_rows(n_atoms, rule)
    sample = draw_sample(data, size, rng).astype(data.float_type, copy=False)
    check_magnitude(sample, data.float_type)
    return sample
