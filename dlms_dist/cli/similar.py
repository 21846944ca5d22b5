"""The commands ``neighbours`` and ``duplicates``, which print a table."""

import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

lazy import pandas as pd

from dlms_dist.api.place import placed_by
from dlms_dist.api.result import Result
from dlms_dist.cli.clustering import load_result
from dlms_dist.cli.running import running, say
from dlms_dist.io.locations import absolute
from dlms_dist.workflows.outputs import claim_file, table_lines, write_lines


def neighbours(args: Namespace) -> None:
    """From a result and one of its items to those most like it."""
    with placed_by(partial(running, args)):
        _print(args, lambda result: result.neighbours(args.item, args.count))


def duplicates(args: Namespace) -> None:
    """From a result to its groups of copies."""
    found = _print(args, Result.duplicates)
    groups, exact = found["group"].nunique(), found["exact"].sum()
    say(
        f"{len(found):,} items are in {groups:,} groups of copies; {exact:,} have an exact copy.",
        aside=not args.out,
    )


def _print(args: Namespace, query: Callable[[Result], pd.DataFrame]) -> pd.DataFrame:
    result = load_result(args.source)
    with ExitStack() as stack:
        claim = args.out and claim_file(absolute(args.out), result.job.paths, args.overwrite)
        output = claim and stack.enter_context(claim)
        found = query(result)
        lines = table_lines(found, by_id=result.job.ids is not None)
        if output:
            write_lines(output, list(lines))
            say(f"Wrote {output.location}.")
        else:
            sys.stdout.writelines(lines)
    return found
