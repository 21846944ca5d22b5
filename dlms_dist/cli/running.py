"""What the commands share: finding their input, a place to run, and a display of progress."""

import sys
import time
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from dlms_dist.deployment.clients import session
from dlms_dist.io.catalogue import Preprocessing
from dlms_dist.io.items import printable
from dlms_dist.io.locations import redact
from dlms_dist.io.options import DataOptions
from dlms_dist.progress import Event, Tasks, listen

#: Between lines of progress in a log, where there is no terminal to redraw.
_LOG_SECONDS = 15


def say(text: str, *, aside: bool = False) -> None:
    """Print a line of the summary or, ``aside``, one that is no part of the command's output."""
    print(printable(redact(text)), file=sys.stderr if aside else sys.stdout, flush=True)


def asked_preprocessing(args: Namespace) -> Preprocessing:
    """What the options for a folder of images ask for."""
    return Preprocessing.of(args.size, args.colour, args.features)


def data_options(args: Namespace) -> DataOptions:
    """What the command's options say about its data."""
    return DataOptions.of(**{f.name: getattr(args, f.name, None) for f in fields(DataOptions)})


@contextmanager
def running(args: Namespace, work_bytes: int) -> Iterator[None]:
    """Run what is inside where the options say, and show its progress on standard error."""
    options = {"tls": args.tls, "workers": args.workers, "memory_limit": args.memory_limit}
    with warnings.catch_warnings(), ExitStack() as stack:
        # Pillow warns of odd metadata, and of sizes below our own limit. Neither stops an image.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        client = stack.enter_context(session(args.scheduler, work_bytes=work_bytes, **options))
        if client:
            say(f"Dask dashboard: {client.dashboard_link}", aside=True)
        console = Console(stderr=True)
        display = stack.enter_context(_Bar(console)) if console.is_terminal else _Log()
        stack.enter_context(listen(display.show))
        yield


class _Bar(Progress):
    """One line, which follows the round that is running."""

    def __init__(self, console: Console) -> None:
        columns = (
            TimeElapsedColumn(),
            TextColumn("{task.description:<22}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[solver]}", markup=False),
        )
        super().__init__(*columns, console=console, transient=True, refresh_per_second=4)
        self._line = self.add_task("starting", total=None, solver="")

    def show(self, event: Event) -> None:
        if isinstance(event, Tasks):
            self.update(self._line, description=event.name, completed=event.done, total=event.total)
            self.tasks[0].finished_time = None  # or the clock would stop with the first round
        else:
            self.update(self._line, solver=_describe(event))


class _Log:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def show(self, event: Event) -> None:
        if time.monotonic() - self._last >= _LOG_SECONDS:
            self._last = time.monotonic()
            say(_describe(event), aside=True)


def _describe(event: Any) -> str:
    if isinstance(event, Tasks):
        return f"{event.name}: {event.done:,} of {event.total:,} tasks"
    return f"{event.name} iteration {event.number}: objective {event.objective:.5g}"
