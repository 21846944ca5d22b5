"""A ``Result`` under review: what the server needs of it, and its update."""

import itertools
import os
import sys
import time
import webbrowser
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from sklearn.base import clone
lazy import pandas as pd

from dlms_dist.api.place import Placing, placed_by
from dlms_dist.api.result import Result
from dlms_dist.api.saving import write_result
from dlms_dist.blocks.sources import Data
from dlms_dist.estimators import persistence
from dlms_dist.io import files
from dlms_dist.io.writing import contents
from dlms_dist.review.server import Review
from dlms_dist.workflows import identity, journal, rounds
from dlms_dist.workflows.arrangement import Arrangement, standing
from dlms_dist.workflows.jobs import Job, read_job
from dlms_dist.workflows.outputs import (
    CLUSTERS,
    INPUT,
    LINKS,
    MODEL,
    PARQUET,
    RESULT,
    claim_folder,
    table_lines,
)
from dlms_dist.workflows.result import Collection

_FOLDER = "dlms-result"
#: The reviews that this process serves, by folder, so that a cell that is run again finds its own.
_reviews: WeakValueDictionary[str, Review] = WeakValueDictionary()


def review(result: Result, port: int, browser: bool) -> Review:
    """``Result.review``."""
    if not result.folder:
        result.save(next(name for name in _numbered(_FOLDER) if not os.path.lexists(name)))
        print(f"Saved in {result.folder}, where the review keeps what you do.", file=sys.stderr)
    served = _reviews.get(result.job.folder)
    if served and served.is_open and port in (0, served.port):
        served.adopt(Reviewed(result))
    else:
        served = _reviews[result.job.folder] = Review(Reviewed(result), port)
    if browser and "ipykernel" not in sys.modules:
        webbrowser.open(served.url)
    return served


def _numbered(stem: str, ending: str = "") -> Any:
    return (f"{stem}{f'-{number}' * (number > 1)}{ending}" for number in itertools.count(1))


class Reviewed:
    """A saved ``result`` as the review's ``Subject``. Updates run where ``placing`` says."""

    def __init__(self, result: Result, placing: Placing = nullcontext) -> None:
        self._result, self._placing = result, placing

    @property
    def job(self) -> Job:
        return self._result.job

    @property
    def model(self) -> Any:
        return self._result.model

    def reload(self) -> None:
        job, result = read_job(self.job.folder), self._result
        fresh = Result(job, persistence.load(f"{job.folder}/{MODEL}"))
        fresh._rows = None if job.array else result._rows
        result.__dict__ = vars(fresh)

    def open(self) -> tuple[Collection, str]:
        with ExitStack() as stack:
            return self._result._open_or_names(stack, check=False)

    def units(self) -> Data:
        with ExitStack() as stack:
            return self._result._in_metric(stack)

    def export(self, out: str, links: bool) -> str:
        return repr(self._result.export(out, links=links))

    def update(self) -> None:
        """Fit again with all that the review holds, and replace the result's files."""
        job, model, started = self.job, self.model, time.monotonic()
        replaced = tuple(name for name in RESULT if name != INPUT)
        with (
            claim_folder(job.folder, replaced, [], overwrite=True) as results,
            placed_by(self._placing),
            self._result.open() as collection,
        ):
            actions = standing(entries := job.entries(), job.codec)
            before = Arrangement(job, model, (a for a in actions if not a.is_stranded)).labels
            fresh = clone(model).set_params(checkpoint=None)
            if model.n_clusters != "auto" or job.recut_from is not None:
                undone = journal.undone_in(entries) & job.learned
                lost = sum(entry["gained"] for entry in entries if entry["id"] in undone)
                fresh.n_clusters = max(1, len(np.unique(before[before >= 0])) - lost)
            found = rounds.cluster(
                fresh, collection, job, previous=before, actions=actions, started=started
            )
            job = replace(job, recorded=job.recorded or identity.identify(collection))
            _keep_edits(job)
            links = LINKS in contents(job.folder)
            write_result(results, job.fitted(found, before), found, links=links)


def _keep_edits(job: Job) -> None:
    """Copy a ``clusters.csv`` that is not as it was written, since an update replaces it."""
    edited = written = None
    with suppress(FileNotFoundError):
        edited = files.read_bytes(f"{job.folder}/{CLUSTERS}")
        table = pd.read_parquet(f"{job.folder}/{PARQUET}")
        written = "".join(table_lines(table, by_id=job.ids is not None)).encode()
    if edited and edited.removeprefix(b"\xef\xbb\xbf") != written:
        paths = _numbered(f"{job.folder}/clusters-edited", ".csv")
        files.write_bytes(next(path for path in paths if not files.exists(path)), edited)
