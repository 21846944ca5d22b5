"""The next questions, as a table or as the answering page."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from dlms_dist.estimators.base import whole_number
from dlms_dist.io.locations import Location, absolute, redact
from dlms_dist.io.writing import Output
from dlms_dist.report.questions import MAX_QUESTIONS, write_questions
from dlms_dist.workflows.outputs import claim_file, write_open_pairs
from dlms_dist.workflows.result import Collection


@contextmanager
def claim_questions(
    out: Location, count: int, inputs: Sequence[Location], overwrite: bool
) -> Iterator[Output]:
    """Be the one writer of a page or a table of ``count`` questions."""
    if whole_number("n_pairs", count, 1) > MAX_QUESTIONS:
        raise ValueError(f"--count may be at most {MAX_QUESTIONS:,}, got {count:,}")
    if not absolute(out).lower().endswith((".html", ".htm", ".csv")):
        raise ValueError(f"--out must end in .html or .csv, got {redact(out)}")
    with claim_file(absolute(out), inputs, overwrite) as output:
        yield output


def is_table(out: Location) -> bool:
    """Whether the questions go into a pairs file, and not a page."""
    return os.fspath(out).lower().endswith(".csv")


def ask(output: Output, collection: Collection, links: np.ndarray) -> None:
    """Write the questions about the pairs of rows ``links``, if there are any."""
    if len(links):
        (write_open_pairs if is_table(output) else write_questions)(output, collection, links)
