"""A live view of a fit in Jupyter."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from IPython.display import HTML, display

from dlms_dist.blocks.runners import Workers, active_runner
from dlms_dist.progress import Event, Iteration, Tasks, listen
from dlms_dist.report.charts import curve
from dlms_dist.report.html import render

#: Rounds can take a millisecond, and Jupyter drops messages that come too fast.
_REDRAW_SECONDS = 0.25


class View:
    """A progress bar, the convergence curve and the dashboard's link, in one output.

    ``objective`` is the curve so far of the latest solver to start, whose name is ``solver``.
    """

    def __init__(self) -> None:
        runner = active_runner()
        self.dashboard = runner.client.dashboard_link if isinstance(runner, Workers) else None
        self.solver = ""
        self.objective: list[float] = []
        self._tasks: Tasks | None = None
        self._started = self._drawn = time.monotonic()
        self._output = display(self._html(None), display_id=True)

    def __call__(self, event: Event) -> None:
        if isinstance(event, Iteration):
            self.solver = event.name
            self.objective[event.number :] = [event.objective]
        elif isinstance(event, Tasks):
            self._tasks = event
        if time.monotonic() - self._drawn >= _REDRAW_SECONDS:
            self.draw()

    def draw(self, outcome: str | None = None) -> None:
        """Show the present state. ``outcome`` says how the work ended, if it has."""
        self._drawn = time.monotonic()
        if self._output:  # there is none outside IPython
            self._output.update(self._html(outcome))

    def _html(self, outcome: str | None) -> HTML:
        text = render(
            "progress.html",
            view=self,
            tasks=self._tasks,
            outcome=outcome,
            seconds=self._drawn - self._started,
            curve=curve(self.objective) if self.objective else None,
        )
        return HTML(text)


@contextmanager
def watch() -> Iterator[View]:
    """Show the progress of whatever this package runs inside the ``with`` block."""
    view, outcome = View(), "Stopped"
    try:
        with listen(view):
            yield view
        outcome = "Finished"
    finally:
        view.draw(outcome)
