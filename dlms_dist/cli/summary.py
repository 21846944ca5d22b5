"""What ``cluster`` and ``recut`` print about their result."""

import shlex
import time

from dlms_dist.api.result import Result
from dlms_dist.cli.running import say
from dlms_dist.io.writing import contents
from dlms_dist.workflows.outputs import CLUSTERS, LINKS, MODEL, PARQUET, REPORT, SKIPPED

#: The files that a user came for. The others serve later commands.
_FOR_USERS = (CLUSTERS, PARQUET, SKIPPED, LINKS, REPORT, MODEL)


def announce(result: Result, started: float) -> None:
    """Print the summary of a saved result. ``started`` is by ``time.monotonic``."""
    say(repr(result))
    held = contents(result.job.folder)
    written = ", ".join(name for name in _FOR_USERS if name in held)
    say(f"Wrote {written} to {result.folder} in {time.monotonic() - started:.1f} s.")
    say(f"Next: dlms review {shlex.quote(result.job.folder)}")
