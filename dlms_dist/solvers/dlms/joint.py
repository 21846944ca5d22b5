"""The paper's Algorithm 3: the projection P and the dictionary D, learned in turn.

P is held as ``basis @ rotation``, where the workers keep X basis. The read that searches a span
for the next P therefore also gives Z = XP, and an iteration needs one more read, for the gradient.
Without a dictionary, the same iteration solves the trace ratio problem, the paper's (6).
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.plan import require_memory
from dlms_dist.blocks.runners import Threads
from dlms_dist.blocks.sources import Data
from dlms_dist.kernels import dense
from dlms_dist.kernels.coders import Rule
from dlms_dist.kernels.codes import code_products, residual
from dlms_dist.solvers.common.centred import Centred
from dlms_dist.solvers.common.pairs import Differences, Pairs
from dlms_dist.solvers.common.subspace import complete, extend, polar, signs
from dlms_dist.solvers.dlms import dictionary as atoms
from dlms_dist.solvers.dlms.objective import Objective, Scatters
from dlms_dist.solvers.dlms.online import first_atoms, learn_on_sample


@dataclass(frozen=True)
class Settings:
    """Sizes and choices, with every default resolved. ``n_atoms`` is 0 for the metric alone."""

    n_components: int
    n_atoms: int
    rule: Rule
    dict_update: str
    init: str
    step: float | None

    def identity(self) -> dict[str, Any]:
        """What a checkpoint must share."""
        fields = asdict(self)
        del fields["rule"]
        return fields | self.rule.identity()


@dataclass(frozen=True)
class Span:
    """An orthonormal basis, the blocks of X basis, and the scatters within it."""

    basis: np.ndarray
    rows: Blocks
    scatters: Scatters


@dataclass(frozen=True)
class Frame:
    """The ``projection`` P, and the ``rotation`` that gives it within a span."""

    span: Span
    rotation: np.ndarray
    projection: np.ndarray

    @classmethod
    def signed(cls, span: Span, rotation: np.ndarray) -> Frame:
        """The frame of ``rotation``, with the signs of P fixed."""
        P = span.basis @ rotation
        flips = signs(P)
        return cls(span, rotation * flips, P * flips)

    @property
    def projected(self) -> Blocks:
        """Z = XP, without a read of the store."""
        return self.span.rows.map(dense.affine, matrix=self.rotation)


@dataclass(frozen=True)
class State:
    """One iterate and its measured objective. ``before`` is the P of the iterate before."""

    frame: Frame
    dictionary: np.ndarray | None
    coding: atoms.Coding | None
    before: np.ndarray | None
    objective: float

    def record(self) -> dict[str, Any]:
        """What ``Solver.resume`` needs to rebuild this state bit for bit."""
        supports = self.coding.saved_supports() if self.coding else None
        fields = {"basis": self.frame.span.basis, "rotation": self.frame.rotation}
        return fields | {"before": self.before, "dictionary": self.dictionary, "supports": supports}


def search_width(k: int) -> int:
    """How many principal directions the start chooses k from."""
    return max(2 * k, min(4 * k, 150))


class Solver:
    """The start and the iteration, for one data set and its pairs."""

    def __init__(
        self, data: Data, pairs: Pairs, objective: Objective, settings: Settings, seed: int
    ) -> None:
        self.objective, self.settings = objective, settings
        width = min(data.width, max(search_width(settings.n_components), 3 * settings.n_components))
        _require_memory(data, settings, width)
        self._rng = np.random.default_rng(seed)
        self.X = Centred(data, self._rng, at_least=width)
        row_bytes = width * data.float_type.itemsize
        self._must = Differences(data.blocks, pairs.must, row_bytes)
        cannot = pairs.cannot if objective.shrinkage < 1 else pairs.cannot[:0]
        self._cannot = Differences(data.blocks, cannot, row_bytes)

    def start(
        self, projection: np.ndarray | None = None, dictionary: np.ndarray | None = None
    ) -> State:
        """The first iterate, in one read: the one given, or else a new one.

        A ``dictionary`` alone is where the new one's atoms start. It may be as wide as the rows.
        """
        k, p, rng = self.settings.n_components, self.settings.n_atoms, self._rng
        if projection is not None:
            return self.measure(Frame(self.span(projection), np.eye(k), projection), dictionary)
        if self.settings.init == "random":
            span = self.span(complete(np.empty((self.X.data.width, 0)), k, rng))
            rotation = np.eye(k)
        else:
            span = self.span(complete(self.X.principal_basis(search_width(k), rng), k, rng))
            rotation = self.objective.best_rotation(span.scatters, 0.0, k)
        frame = Frame.signed(span, rotation)
        if not p:
            return self.measure(frame, None)
        sample = self.X.project_sample(frame.projection)
        if dictionary is None:
            dictionary = first_atoms(sample, p, rng)
            dictionary = learn_on_sample(sample, dictionary, self.settings.rule, 16, rng)
        elif dictionary.shape[1] != k:
            dictionary = dense.unit_rows(dictionary @ frame.projection)
        state = self.measure(frame, dictionary)
        if self.settings.init == "random":
            return state
        return self.measure(*self._best_in(span, state.coding), self._supports(state, 1))

    def resume(self, record: dict[str, Any]) -> State:
        """The state that ``State.record`` described."""
        span, supports = self.span(record["basis"]), record["supports"]
        kept = None if supports is None or self.settings.step else span.rows.split(supports)
        frame = Frame(span, record["rotation"], span.basis @ record["rotation"])
        return self.measure(frame, record["dictionary"], kept, record["before"])

    def iterate(self, state: State, number: int) -> Iterator[State]:
        """Yield ``state``, which is iterate ``number``, and those after it, two reads each."""
        while True:
            yield state
            number += 1
            P, Z = state.frame.projection, state.frame.projected.persist("rotate")
            coding, dictionary = state.coding, state.dictionary
            if coding is not None and dictionary is not None:
                coding, dictionary = atoms.update(self.settings.dict_update, Z, coding, dictionary)
            G = self.gradient(P, Z, coding, dictionary, state.objective)
            if self.settings.step is None:
                span = self.span(extend(P, G, *([] if state.before is None else [state.before])))
                frame, dictionary = self._best_in(span, coding)
                supports = self._supports(state, number)
            else:  # Algorithm 2; the step is in units of 1 / tr C, so the data's units cancel
                span = self.span(polar(P - self.settings.step / (self.X.variance or 1) * G))
                frame, supports = Frame(span, np.eye(P.shape[1]), span.basis), None
                if coding is not None and dictionary is not None:
                    dictionary = self._reseed(dictionary, coding, span.basis)
            state = self.measure(frame, dictionary, supports, P)

    def span(self, basis: np.ndarray) -> Span:
        """Read the store once, and measure the scatters within ``basis``."""
        rows, total = self.X.project(basis)
        must, cannot = (kind.scatter(rows, len(total)) for kind in (self._must, self._cannot))
        return Span(basis, rows, Scatters(total, must, cannot, self.X.variance))

    def measure(
        self,
        frame: Frame,
        dictionary: np.ndarray | None,
        supports: Blocks | None = None,
        before: np.ndarray | None = None,
    ) -> State:
        """Code every block of Z, and evaluate the objective."""
        coding, error = None, 0.0
        if dictionary is not None:
            rule, dtype = self.settings.rule, self.X.data.float_type
            coding = atoms.code(frame.projected, rule, dictionary, dtype, supports)
            error = coding.cost / self.X.data.n_rows
        value = self.objective.value(frame.span.scatters, frame.rotation, error)
        return State(frame, dictionary, coding, before, value)

    def gradient(
        self,
        P: np.ndarray,
        Z: Blocks,
        coding: atoms.Coding | None,
        dictionary: np.ndarray | None,
        value: float,
    ) -> np.ndarray:
        """The paper's (11): G = CP - X'YD / n + gamma SwP - lambda SbP.

        X'XP, X'YD, A'AP = X'(LZ) and B'BP each have the form X'M with M as narrow as Z, so the
        four are added row by row and reduced across workers as one product.
        """
        weights, n = self.objective, self.X.data.n_rows
        ratio = value if weights.ratio is None else weights.ratio
        M = Z.map(
            _row_terms,
            *([coding.codes] if coding else []),
            dictionary=dictionary,
            spread=ratio * weights.shrinkage,
            n=n,
        )
        M = self._must.add_pull(M, Z, weights.pair_weight)
        M = self._cannot.add_pull(M, Z, -ratio * (1 - weights.shrinkage))
        ridge = weights.pair_weight * weights.ridge * self.X.variance / P.shape[1]
        return self.X.back_project(M) + ridge * P

    def _best_in(self, span: Span, coding: atoms.Coding | None) -> tuple[Frame, np.ndarray | None]:
        """For fixed codes, the best P in the span and its least-squares dictionary."""
        errors: Any = 0.0
        n, k = self.X.data.n_rows, self.settings.n_components
        if coding is not None:
            gram, cross = span.rows.sum(
                "code-products", code_products, coding.codes, n_atoms=self.settings.n_atoms
            )
            fitted = atoms.least_squares_atoms(gram + np.diag(coding.ridge), cross)
            errors = span.scatters.total - cross.T @ fitted / n
            errors[np.diag_indices_from(errors)] += coding.constant / (n * k)  # tr P'P is k
        rotation = self.objective.best_rotation(span.scatters, errors, k)
        frame = Frame.signed(span, rotation)
        if coding is None:
            return frame, None
        return frame, self._reseed(fitted @ frame.rotation, coding, frame.projection)

    def _reseed(self, dictionary: np.ndarray, coding: atoms.Coding, P: np.ndarray) -> np.ndarray:
        used, sample = coding.used, partial(self.X.project_sample, P)
        return atoms.reseed(dictionary, used, sample, self.settings.rule, self.X.shift.dtype)

    def _supports(self, state: State, number: int) -> Blocks | None:
        # The paper's fixed step codes every row afresh.
        return state.coding.supports(number) if state.coding and not self.settings.step else None


def _row_terms(
    Z: np.ndarray, codes: Any = None, *, dictionary: Any, spread: float, n: int
) -> np.ndarray:
    terms = Z * Z.dtype.type(-spread / n)
    return terms if codes is None else terms + residual(Z, codes, dictionary) / Z.dtype.type(n)


def _require_memory(data: Data, settings: Settings, width: int) -> None:
    d, k, p = data.width, settings.n_components, settings.n_atoms
    what = f"fitting {k} components and {p} atoms to rows of {d:,} values"
    size, client = data.float_type.itemsize, Threads()
    rows = int(np.diff(data.blocks.edges).max())
    task = size * width * (d + 2 * rows) + 5 * 8 * max(d * k, p * p)
    advice = "lower n_components or n_atoms, shrink the images, or"
    require_memory(task, data.runner.task_memory, f"each task of {what}", f"{advice} add memory")
    require_memory(
        8 * (5 * d * width + 6 * p * p),
        client.task_memory * client.threads,
        f"the client of {what}",
        f"{advice} use a larger machine",
    )
