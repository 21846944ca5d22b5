"""Opening what was saved: a folder of results, or one model."""

from typing import Any

from dlms_dist.estimators import persistence
from dlms_dist.io.locations import Location, absolute
from dlms_dist.workflows.jobs import is_result, read_job
from dlms_dist.workflows.outputs import MODEL
lazy from dlms_dist.api.result import Result


def load(path: Location) -> Any:
    """Read the ``Result`` in a folder of results, or the estimator that ``save`` wrote.

    ``path`` may be a URL. A result's data are not read until they are needed.
    """
    if not is_result(folder := absolute(path)):
        return persistence.load(path)
    return Result(read_job(folder), persistence.load(f"{folder}/{MODEL}"))
