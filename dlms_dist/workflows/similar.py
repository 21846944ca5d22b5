"""The items that are most like a given one, and the groups of copies."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dlms_dist.blocks.sources import Data
from dlms_dist.estimators.base import take_in
from dlms_dist.io.arrays import open_store
from dlms_dist.solvers.clustering.copies import Copies
from dlms_dist.solvers.common.pairs import components
from dlms_dist.workflows.identity import ROWS
from dlms_dist.workflows.jobs import Job
from dlms_dist.workflows.keeping import write_store

#: What the store of a result's rows in the learned metric holds.
KIND = "metric"
#: Unit rows in half precision give cosines to three decimals.
_DTYPE = np.float16
_MARK = "dlms_model"


def in_metric(model: Any, data: Data) -> Data:
    """The fitted ``data`` in the space that was clustered, computed and kept on the workers."""
    units = take_in(model.transform(replace(data, lazy=True)).astype(_DTYPE))
    return units.holding(units.blocks.persist("embed"), units.width, _DTYPE)


def write_metric(location: str, model: Any, units: Data) -> None:
    """Store what ``in_metric`` gave."""
    write_store(location, KIND, units, {_MARK: _mark(model)})


def stored_metric(location: str, model: Any) -> Any:
    """The store that ``write_metric`` wrote for this model, unless it is gone or is another's."""
    with suppress(FileNotFoundError):
        store = open_store(location)
        if store.open().attrs.get(_MARK) == _mark(model):
            return store
    return None


def _mark(model: Any) -> str:
    """What tells one fit from another, and survives a recut."""
    return hashlib.sha256(model.whitening_.tobytes() + model.confidence_.tobytes()).hexdigest()


def nearest(units: Data, row: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The ``count`` other rows with the highest cosines to ``row``, and those cosines.

    The search is exact. Each block sends only its own best to the client.
    """
    query = units.blocks.take("read-item", np.array([row]))[0].astype(np.float32)
    cosines = units.blocks.map(_cosines, query=query)
    rows, found = cosines.map(_best, cosines.starts, count=count + 1).gather("search")
    order = np.lexsort((rows, -found))
    order = order[rows[order] != row][:count]
    return rows[order], np.minimum(found[order], 1)


def _cosines(rows: np.ndarray, *, query: np.ndarray) -> np.ndarray:
    # Not BLAS, which may round equal rows differently, by where they lie in a block.
    return np.einsum("ij,j->i", rows.astype(np.float32), query)


def _best(cosines: np.ndarray, start: int, *, count: int) -> tuple[np.ndarray, np.ndarray]:
    rows = np.arange(len(cosines))
    if count < len(cosines):
        rows = np.flatnonzero(cosines >= np.partition(cosines, -count)[-count])
        rows = rows[np.argsort(-cosines[rows], kind="stable")[:count]]
    return rows + start, cosines[rows]


def duplicates(job: Job, model: Any) -> tuple[np.ndarray, ...]:
    """The rows that have a copy, each one's group, and whether it has an exact one.

    A model's copies part the rows that an answer tells apart, however alike. Rows with equal
    digests are joined again. Groups are numbered from the largest.
    """
    if not (job.recorded and hasattr(model, "copies_")):
        raise ValueError("this result is of version 0.1.0, which kept no copies; cluster again")
    copies = model.copies_
    n, exact = len(copies), Copies.of(job.recorded.digests[ROWS])
    leaders = np.concatenate([kind.firsts[kind.groups] for kind in (Copies(copies), exact)])
    groups = components(np.column_stack([np.tile(np.arange(n), 2), leaders]), n)
    sizes = np.bincount(groups)
    rows = np.flatnonzero(sizes[groups] > 1)
    numbers = np.argsort(np.argsort(-sizes, kind="stable"))
    return rows, numbers[groups[rows]], np.bincount(exact.groups)[exact.groups[rows]] > 1
