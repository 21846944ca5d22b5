"""Running an iteration until it stops, with checkpoints."""

import hashlib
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
        self.saved = self._own(
            read_record(location, "checkpoint") if record_exists(location) else {}
        )

    def _own(self, record: dict[str, Any]) -> dict[str, Any] | None:
        """This fit's part of the stored ``record``."""
        if "clustering" in record:
            self.refuse("steps, by ConstrainedClustering")
        return record or None

    @property
    def plan(self) -> Plan | None:
        """The blocks that the fit began with."""
        return plan_of(self.saved)

    def bind(self, data: Data, pairs: Pairs | None, settings: dict[str, Any]) -> None:
        """Say which fit this is, in one read of the data, and refuse another fit's checkpoint."""
        self._plan, self._identity = data.plan, identify(data, pairs, settings)
        self.require_same(self._identity, self.saved and self.saved["identity"])

    def require_same(self, identity: dict[str, Any], saved: dict[str, Any] | None) -> None:
        """Refuse a ``saved`` identity that differs, and say in what."""
        for part, ours in identity.items():
            if saved and (theirs := saved[part]) != ours:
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
        content = {"identity": self._identity, "state": state, "history": history}
        self._write(content | plan_record(self._plan))

    def _write(self, content: dict[str, Any]) -> None:
        write_record(self._location, "checkpoint", content)


def identify(data: Data, pairs: Pairs | None, settings: dict[str, Any]) -> dict[str, Any]:
    """What tells one fit from another, in one read of the data."""
    digest = data.blocks.map(_row_digests).sum("fingerprint", _digest, data.blocks.starts)
    links = b"" if pairs is None else pairs.links.tobytes() + str(len(pairs.must)).encode()
    shape = [data.n_rows, *data.item_shape]
    return {
        "data": {"shape": shape, "dtype": data.dtype.str, "digest": int(digest)},
        "pairs": hashlib.sha256(links).hexdigest(),
        "settings": settings,
    }


def plan_record(plan: Plan) -> dict[str, Any]:
    """A plan as a checkpoint stores it."""
    return {"edges": np.array(plan.edges), "step": plan.step}


def plan_of(record: dict[str, Any] | None) -> Plan | None:
    """The plan in a checkpoint's ``record``."""
    return Plan(tuple(record["edges"].tolist()), record["step"]) if record else None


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
