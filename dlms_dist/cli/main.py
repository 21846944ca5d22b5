"""The ``dlms`` command. Only the parser is imported before a job starts, so help is instant."""

import os
import signal
import sys
from collections.abc import Sequence

from dlms_dist.cli.parser import build_parser
lazy from dlms_dist.io.locations import redact

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    args = build_parser().parse_args(arguments)
    # A job scheduler's request to stop then cancels the cluster's tasks, as Ctrl-C does.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        args.run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        resumes = getattr(args, "checkpoint", None) or args.command == "ingest"
        print("dlms: interrupted" + "; the same command resumes" * bool(resumes), file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:  # as into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if os.environ.get("DLMS_TRACEBACK"):
            raise
        print(f"dlms: error: {_one_line(error)}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, handler)
    return 0


def _one_line(error: Exception) -> str:
    text = " ".join(redact(error).split())
    if text and isinstance(error, ValueError | OSError | MemoryError | ImportError):
        return text
    return f"{type(error).__name__}: {text} (DLMS_TRACEBACK=1 shows where)"
