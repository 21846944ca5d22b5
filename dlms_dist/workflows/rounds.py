"""One round of clustering, another cut of it, and the questions for the next."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import dlms_dist
from dlms_dist.io.writing import Output
from dlms_dist.workflows.collection import Source, remember_preprocessing, scratch_store
from dlms_dist.workflows.evidence import Evidence, combine, keywords, with_labels
from dlms_dist.workflows.groups import Groups
from dlms_dist.workflows.jobs import Job
from dlms_dist.workflows.journal import Action
from dlms_dist.workflows.lessons import REVIEWED, Lessons
from dlms_dist.workflows.outputs import Assignment
from dlms_dist.workflows.result import Clustering, Collection


def cluster(
    model: Any,
    collection: Collection,
    evidence: Evidence | Job,
    *,
    previous: np.ndarray | None = None,
    actions: Sequence[Action] = (),
    started: float,
) -> Clustering:
    """Fit ``model`` on all the evidence, and score it on pairs that it is not shown.

    ``previous`` has each row's earlier cluster, or -1. ``started`` is by ``time.monotonic``.
    ``actions`` are a review's, which count above the evidence.
    """
    given = fit_keywords(evidence)
    notes = [note for note in evidence.notes if not note.startswith(REVIEWED)]
    learned = frozenset[int]()
    if actions:
        groups = Groups(collection.n_items, evidence.known_labels, evidence.label_names)
        lessons = Lessons(actions, groups)
        lessons.teach(model, collection.data, given, previous)
        notes, learned = [lessons.note, *notes], lessons.ids
    else:
        model.fit(collection.data, **given)
        if previous is not None:
            model.renumber(previous)
        model.cluster_names_ = _names(model.labels_, evidence.known_labels, evidence.label_names)
    # An audit is the better test, and costs no further fit.
    is_audited = model.quality_.precision is not None
    held_out = None if is_audited else dlms_dist.held_out_score(model, collection.data, **given)
    remember_preprocessing(model, collection)
    seconds = time.monotonic() - started
    return Clustering(collection, model, evidence.pairs, held_out, notes, seconds, None, learned)


def recut(model: Any, job: Job, n_clusters: int) -> Job:
    """Cut the fitted ``model`` of ``job`` into that many clusters, and give the job of those."""
    before = model.n_clusters_
    model.recut(n_clusters)
    model.cluster_names_ = _names(model.labels_, job.known_labels, job.label_names)
    job = replace(job, folder="", carried=job.entries(), earlier=None)
    return replace(job, held_out=None, moved=None, recut_from=before)


def assign(model: Any, source: Source, output: Output | None = None) -> Assignment:
    """The clusters of new items. Images are ingested beside the ``output``, if there is one."""
    with scratch_store(source, output) as store:
        collection = source.open(store, overwrite=False)
        labels, confidence = model.assign(collection.data)
    return Assignment(collection, labels, confidence, getattr(model, "cluster_names_", {}))


def fit_keywords(evidence: Evidence | Job) -> dict[str, Any]:
    """The evidence as ``ConstrainedClustering.fit`` takes it."""
    return keywords(evidence.pairs) | {"known_labels": evidence.known_labels}


def _names(clusters: np.ndarray, known: np.ndarray | None, names: Sequence[str]) -> dict[int, str]:
    """The commonest of the user's labels in each cluster that has any."""
    if known is None:
        return {}
    counts = Counter(zip(clusters.tolist(), known.tolist(), strict=True)).most_common()
    return {n: names[label] for (n, label), _ in reversed(counts) if n >= 0 and label >= 0}


def suggest(
    model: Any, collection: Collection, evidence: Evidence, job: Job | None, count: int
) -> np.ndarray:
    """The next pairs to ask a fitted ``model`` about, beside what ``job`` was told."""
    pairs, known = evidence.pairs, evidence.known_labels
    if job:
        job.require_same(collection)
        pairs = combine(pairs, job.pairs, collection.n_items)
        if known is None:
            known = job.known_labels
        elif job.known_labels is not None:  # the two number their labels differently
            pairs = with_labels(pairs, job.known_labels)
    return model.suggest_pairs(
        collection.data, n_pairs=count, known_labels=known, **keywords(pairs)
    )
