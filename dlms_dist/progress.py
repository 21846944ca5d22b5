"""Progress events, which travel from any layer up to whoever listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Tasks:
    """``done`` of the ``total`` results of the round called ``name`` are ready."""

    name: str
    done: int
    total: int


@dataclass(frozen=True)
class Iteration:
    """The solver called ``name`` measured its objective; ``number`` 0 is the start."""

    name: str
    number: int
    objective: float


Event = Tasks | Iteration
Listener = Callable[[Event], None]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("dlms_listeners", default=())


@contextmanager
def listen(listener: Listener) -> Iterator[None]:
    """Call ``listener`` with each event that this thread raises inside the ``with`` block."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


def emit(event: Event) -> None:
    """Tell every listener."""
    for listener in _listeners.get():
        listener(event)
