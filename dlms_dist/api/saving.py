"""Writing a folder of results."""

import os
from dataclasses import replace

from dlms_dist.blocks.sources import Data
from dlms_dist.io import files
from dlms_dist.io.locations import Location, absolute, is_url
from dlms_dist.report.page import write_report
from dlms_dist.workflows import journal, similar
from dlms_dist.workflows.arrangement import as_reviewed
from dlms_dist.workflows.jobs import Job
from dlms_dist.workflows.keeping import HeldStore, write_store
from dlms_dist.workflows.outputs import (
    IMAGES,
    INPUT,
    METRIC,
    MODEL,
    REPORT,
    Assignment,
    ResultFolder,
)
from dlms_dist.workflows.result import Clustering

#: Data that have no path are copied into a result up to this size, so that it can be reopened.
COPIED_BYTES = 2_000_000_000


def write_result(
    results: ResultFolder,
    job: Job,
    found: Clustering,
    *,
    links: bool,
    images: HeldStore | None = None,
    units: Data | None = None,
) -> Job:
    """Write a whole result, and give its job as that folder now holds it.

    ``images`` are copied into it. ``units`` are the rows in the learned metric, if they are known.
    """
    collection, model, data = found.collection, found.model, found.collection.data
    n_bytes = data.n_rows * data.width * data.dtype.itemsize
    own = f"{results.output.draft}/{IMAGES}"
    with results.writing(new_images=bool(images) or job.array == absolute(own)) as draft:
        if images:
            results.require_room_for_images()
            files.remove(own)
            images.copy_to(own)
            job = replace(job, array=absolute(own))
        elif not job.array and collection.has_rows and n_bytes <= COPIED_BYTES:
            write_store(f"{draft}/{INPUT}", INPUT.removesuffix(".zarr"), data)
            job = replace(job, array=absolute(f"{draft}/{INPUT}"))
        journal.carry(results.output.location, job.entries())
        job = job.write(draft, results.output.location)
        model.save(f"{draft}/{MODEL}")
        shown = as_reviewed(job, model)
        Assignment.of(collection, shown).write(draft, links)
        write_report(f"{draft}/{REPORT}", replace(found, model=shown), job)
        if units or collection.has_rows:
            units = units or similar.in_metric(model, data)
            similar.write_metric(f"{draft}/{METRIC}", model, units)
    return job


def require_links(folder: str | None, out: Location | None) -> None:
    """Refuse to make folders of links, in ``out``, to items that are no files in ``folder``."""
    if out is None:
        raise ValueError("--folders needs --out DIR")
    if folder is None:
        raise ValueError("--folders links to the files of a folder, and an array has none")
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"--folders links to the images, and {folder} is gone")
    if is_url(os.fspath(out)):
        raise ValueError("--folders needs an --out on a file system")
