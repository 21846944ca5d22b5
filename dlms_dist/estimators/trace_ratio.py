"""The metric alone."""

from typing import Any

from dlms_dist.blocks.sources import Data
from dlms_dist.estimators.base import choice, number
from dlms_dist.estimators.projection import Projection
from dlms_dist.kernels.coders import Rule
from dlms_dist.solvers.dlms.joint import Settings
from dlms_dist.solvers.dlms.objective import Objective


class TraceRatio(Projection):
    """The projection that minimises ``tr P'SwP / tr P'SbP`` (Xiang, Nie and Zhang, 2008).

    This is ``DLMS`` without the dictionary, and the parameters and attributes mean the same.
    ``ridge=0, shrinkage=0`` is the published method, which fits noise when d exceeds the number of
    must-links.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        ridge: float = 1.0,
        shrinkage: float = 1.0,
        init: str = "pca",
        max_iter: int = 20,
        tol: float = 0.01,
        checkpoint: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.ridge = ridge
        self.shrinkage = shrinkage
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.checkpoint = checkpoint
        self.random_state = random_state

    def _problem(self, data: Data, k: int) -> tuple[Objective, Settings]:
        ridge, shrinkage = number("ridge", self.ridge), number("shrinkage", self.shrinkage, 1)
        init = choice("init", self.init, "pca", "random")
        return Objective(1.0, ridge, shrinkage), Settings(
            k, 0, Rule(n_nonzero=0), "bcd", init, None
        )
