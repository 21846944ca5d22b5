"""Where a call's heavy work runs: on the active client, unless a command has its own options."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

#: From the bytes that a job reads, to the context in which it runs.
type Placing = Callable[[int], AbstractContextManager[Any]]

_placing: ContextVar[Placing] = ContextVar("dlms_placing", default=nullcontext)


@contextmanager
def placed_by(placing: Placing) -> Iterator[None]:
    """Have ``placing`` say where the work inside runs, once its inputs have been checked."""
    with _placing.set(placing):
        yield


@contextmanager
def place(n_bytes: int) -> Iterator[None]:
    """Run a job that reads this many bytes. Its parts run in the same place."""
    with _placing.get()(n_bytes), placed_by(nullcontext):
        yield
