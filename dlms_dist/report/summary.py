"""A result in a few lines of text."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dlms_dist.estimators.quality import Quality, assess
from dlms_dist.workflows.jobs import Job
from dlms_dist.workflows.lessons import answers_in


def verdict(job: Job, model: Any) -> Quality:
    """From the audit in the result's review, or else from its held-out pairs."""
    return assess(model.labels_, answers_in(job), job.held_out)


def summary(job: Job, model: Any) -> Iterator[str]:
    """What the commands print, and what a ``Result`` shows."""
    pairs, held, known, n_items = job.pairs, job.held_out, job.known_labels, len(model.labels_)
    sizes = np.unique(model.labels_[model.labels_ >= 0], return_counts=True)[1]
    rows = job.preprocessing if job.ingested else f"shape {tuple(model.item_shape_)}"
    yield f"Items:    {n_items:,}, of {rows}"
    labelled = "" if known is None else f"; {np.count_nonzero(known >= 0):,} items labelled"
    yield f"Pairs:    {len(pairs.must):,} same, {len(pairs.cannot):,} different{labelled}"
    chosen = " (chosen automatically; --clusters N sets it)" * (model.n_clusters == "auto")
    if job.recut_from is not None:
        chosen = f" (recut from {job.recut_from:,})"
    spread = f", of {sizes.min():,} to {sizes.max():,} items" if len(sizes) else ""
    strays = n_items - sizes.sum()
    yield f"Clusters: {len(sizes):,}{chosen}{spread}" + f"; {strays:,} fit none" * bool(strays)
    if held is not None:
        yield (
            f"Score:    {held.score:.1%} +/- {100 * held.error:.1f} on held-out pairs "
            f"({held.n_must:,} same, {held.n_cannot:,} different); "
            f"{held.baseline:.1%} +/- {100 * held.baseline_error:.1f} when clustered without pairs"
        )
    yield f"Verdict:  {verdict(job, model)}"
    if job.moved:
        yield "Moved:    {:,} of {:,} items since the previous round".format(*job.moved)
    if doubtful := len(model.doubtful_pairs_):
        yield f"Doubts:   {doubtful:,} answers may be wrong; the report lists the likeliest"
    yield from job.notes
