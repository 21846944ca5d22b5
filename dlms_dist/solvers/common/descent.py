"""Running an iteration until it stops, with checkpoints."""

import hashlib
import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from dlms_dist.blocks.plan import Plan
from dlms_dist.blocks.sources import Data
from dlms_dist.io.locations import Location, redact
from dlms_dist.io.records import read_record, record_exists, require_writable, write_record
from dlms_dist.progress import Iteration, emit
from dlms_dist.solvers.common.pairs import Pairs


@dataclass(frozen=True)
class Descent[S]:
    """The last iterate, the objective at the start and after each iteration, and why it stopped."""

    state: S
    history: list[float]
    stop_reason: str


class Checkpoint:
    """The latest iterate of one fit, at a path or URL."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._identity: dict[str, Any] = {}
        self._plan: Plan | None = None
        require_writable(location, "checkpoint")
        self.saved = read_record(location, "checkpoint") if record_exists(location) else None

    @property
    def plan(self) -> Plan | None:
        """The blocks that the fit began with."""
        if self.saved is None:
            return None
        return Plan(tuple(self.saved["edges"].tolist()), self.saved["step"])

    @property
    def sizes(self) -> tuple[int, int | None] | None:
        """The width of the rows that the fit began on, and its number of components."""
        if self.saved is None:
            return None
        identity = self.saved["identity"]
        return math.prod(identity["data"]["shape"][1:]), identity["settings"].get("n_components")

    def bind(self, data: Data, pairs: Pairs | None, settings: dict[str, Any]) -> None:
        """Say which fit this is, in one read of the data, and refuse another fit's checkpoint."""
        starts = data.blocks.place(data.blocks.edges[:-1])
        digests = data.blocks.map(_row_digests).sum("fingerprint", _digest, starts)
        links = b"" if pairs is None else pairs.links.tobytes() + str(len(pairs.must)).encode()
        self._plan = data.plan
        self._identity = {
            "data": {
                "shape": [data.n_rows, *data.item_shape],
                "dtype": data.dtype.str,
                "digest": int(digests),
            },
            "pairs": hashlib.sha256(links).hexdigest(),
            "settings": settings,
        }
        for part, ours in self._identity.items():
            if self.saved is not None and (theirs := self.saved["identity"][part]) != ours:
                names = [k for k in ours if theirs.get(k) != ours[k]] if part == "settings" else []
                detail = "".join(f" ({name}={theirs.get(name)!r})" for name in names)
                self.refuse(f"{part}{detail}")

    def refuse(self, what: str) -> NoReturn:
        """Raise the error for a checkpoint that was made with other ``what``."""
        raise ValueError(
            f"the checkpoint at {redact(self._location)} was made with other {what}; "
            "delete it or choose another path"
        )

    def save(self, state: dict[str, Any], history: list[float]) -> None:
        """Replace the checkpoint, atomically."""
        assert self._plan is not None
        plan = {"edges": np.array(self._plan.edges), "step": self._plan.step}
        content = {"identity": self._identity, "state": state, "history": history}
        write_record(self._location, "checkpoint", content | plan)


def descend[S](
    name: str,
    states: Iterator[S],
    *,
    objective: Callable[[S], float],
    record: Callable[[S], dict[str, Any]],
    max_iter: int,
    tol: float,
    monotone: bool,
    checkpoint: Checkpoint | None,
) -> Descent[S]:
    """Draw iterates until the objective changes by less than ``tol`` of itself.

    ``states`` begins with the checkpoint's iterate if there is one. A ``monotone`` iteration can
    rise only by rounding; the model is then left as it was, and the fit ends.
    """
    saved = checkpoint.saved if checkpoint else None
    if checkpoint and saved:  # a fit may be taken further, but cannot be wound back
        for count in range(1, len(saved["history"])):
            if reason := _stop_reason(saved["history"][:count], max_iter, tol):
                checkpoint.refuse(f"settings (it went on past where this {reason} stops)")
    state = next(states)
    history = list(saved["history"]) if saved else [objective(state)]
    for number, value in enumerate(history[:-1]):
        emit(Iteration(name, number, value))
    while True:
        if checkpoint and not (saved and history == saved["history"]):
            checkpoint.save(record(state), history)
        emit(Iteration(name, len(history) - 1, history[-1]))
        if reason := _stop_reason(history, max_iter, tol):
            return Descent(state, history, reason)
        following = next(states)
        if monotone and objective(following) >= history[-1]:
            return Descent(state, [*history, objective(state)], "stationary")
        state = following
        history.append(objective(state))


def _stop_reason(history: list[float], max_iter: int, tol: float) -> str | None:
    if len(history) > 1 and abs(history[-2] - history[-1]) < tol * abs(history[-2]):
        return "tol"
    return "max_iter" if len(history) > max_iter else None


def _row_digests(rows: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(row) for row in np.ascontiguousarray(rows)], np.int64)


def _digest(rows: np.ndarray, start: int) -> int:
    """A sum that depends on each row's bytes and number, and not on how rows are cut."""
    numbers = np.arange(start, start + len(rows))
    return int((rows * (numbers % 2_147_483_646 + 1) % 4_294_967_291).sum())
