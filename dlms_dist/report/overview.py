"""A result as a notebook shows it: its summary, and the surest members of its largest clusters."""

from typing import Any

import numpy as np

from dlms_dist.io.items import printable
from dlms_dist.io.locations import redact
from dlms_dist.report.html import picture_urls, render, short_texts
from dlms_dist.report.summary import summary
from dlms_dist.workflows.jobs import Job
from dlms_dist.workflows.result import Collection

#: These keep the view to one screen or two, and a saved notebook small.
CLUSTERS = 12
MEMBERS = 8
_SIDE = 64
_LONGEST_TEXT = 80


def overview(job: Job, model: Any, collection: Collection) -> str:
    """HTML with no script, in which users' names stay text."""
    labels, names = model.labels_, getattr(model, "cluster_names_", {})
    numbers, sizes = np.unique(labels[labels >= 0], return_counts=True)
    clusters = []
    for index in np.argsort(-sizes, kind="stable")[:CLUSTERS]:
        rows, number = np.flatnonzero(labels == numbers[index]), int(numbers[index])
        surest = rows[np.argsort(-model.confidence_[rows], kind="stable")[:MEMBERS]]
        clusters.append((number, names.get(number, ""), len(rows), surest.tolist()))
    shown = [row for *_, rows in clusters for row in rows]
    text = render(
        "overview.html",
        summary=redact("\n".join(summary(job, model))),
        clusters=clusters,
        more=len(numbers) - len(clusters),
        names=dict(zip(shown, collection.names(shown), strict=True)),
        pictures=picture_urls(collection, shown, _SIDE),
        texts=short_texts(collection, shown, _LONGEST_TEXT),
        side=_SIDE,
    )
    return printable(text)
