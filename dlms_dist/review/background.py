"""The one slow task that a review may run beside its pages."""

import threading
import time
from collections.abc import Callable
from typing import Any

from dlms_dist.io.locations import redact
from dlms_dist.progress import Event, Tasks, listen


class Background:
    """``status`` tells of the running task or the last: a ``number``, its progress, its outcome."""

    def __init__(self) -> None:
        self._status: dict[str, Any] = {"number": 0, "running": False}
        self._lock, self._started = threading.Lock(), 0.0

    @property
    def status(self) -> dict[str, Any]:
        return self._status | {"seconds": round(time.monotonic() - self._started)}

    def start(self, kind: str, work: Callable[[], str]) -> None:
        """Run ``work``, which gives a sentence on what it did."""
        with self._lock:
            if self._status["running"]:
                raise ValueError(f"wait for the {self._status['kind']} that is running")
            self._status = {"number": self._status["number"] + 1, "running": True, "kind": kind}
            self._started = time.monotonic()
        # A daemon: its outputs appear whole or not at all, so it need not outlive the server.
        threading.Thread(target=self._run, args=[work], name=f"dlms-{kind}", daemon=True).start()

    def _run(self, work: Callable[[], str]) -> None:
        try:
            with listen(self._show):
                outcome = {"outcome": work()}
        except Exception as error:
            outcome = {"error": redact(str(error)) or repr(error)}
        self._status = self._status | outcome | {"running": False}

    def _show(self, event: Event) -> None:
        if isinstance(event, Tasks):
            progress = {"stage": event.name, "done": event.done, "total": event.total}
            self._status = self._status | progress
