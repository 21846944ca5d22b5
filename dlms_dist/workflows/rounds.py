"""One round of clustering, and what the next round or the next questions need from it."""

import hashlib
import os
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

import dlms_dist
from dlms_dist.io.answers import read_labels
from dlms_dist.io.arrays import ZarrSource
from dlms_dist.io.catalogue import Preprocessing
from dlms_dist.io.locations import absolute, redact
from dlms_dist.io.records import read_record, write_record
from dlms_dist.io.stores import exists
from dlms_dist.solvers.common.pairs import Pairs
from dlms_dist.workflows import outputs
from dlms_dist.workflows.collection import Source, remember_preprocessing
from dlms_dist.workflows.evidence import Evidence, combine, keywords, with_labels
from dlms_dist.workflows.result import Clustering, Collection


@dataclass(frozen=True)
class Job:
    """What the result in ``folder`` was made from. ``array`` is the store or file that was read."""

    folder: str
    array: str
    absent: Any
    preprocessing: Preprocessing | None
    ingested: bool
    fingerprint: str
    pairs: Pairs
    known_labels: np.ndarray | None

    def clusters(self, source: Source) -> dict[int, int]:
        """The cluster that this result gave to each of ``source.items`` that it had."""
        path = f"{self.folder}/{outputs.CLUSTERS}"
        found = read_labels(path, source.items, "cluster", strangers=True)
        clusters = {item: int(label) for item, label in found.items() if label.isdecimal()}
        if not clusters:
            raise ValueError(f"{redact(path)} gives a cluster number to none of these items")
        return clusters


def is_result(folder: str) -> bool:
    """Whether ``dlms cluster`` wrote its results here."""
    return exists(f"{folder}/{outputs.JOB}")


def read_job(location: str) -> Job:
    """The record in a folder of results."""
    folder = absolute(location)
    if not is_result(folder):
        raise FileNotFoundError(f"no results of `dlms cluster` in {redact(folder)}")
    saved = read_record(f"{folder}/{outputs.JOB}", "job")
    array = os.fsdecode(saved["array"].tobytes())
    return Job(
        folder=folder,
        array=f"{folder}/{array}" if array == outputs.IMAGES else array,
        absent=saved["absent"],
        preprocessing=saved["preprocessing"] and Preprocessing.of(**saved["preprocessing"]),
        ingested=saved["ingested"],
        fingerprint=saved["fingerprint"],
        pairs=Pairs(saved["must"], saved["cannot"]),
        known_labels=saved["known_labels"],
    )


def write_job(
    draft: str, out: str, source: Source, clustering: Clustering, evidence: Evidence
) -> None:
    """Record, in the ``draft`` of the folder ``out``, what ``read_job`` gives back."""
    read = clustering.collection.data.source
    array = str(read.store) if source.listing else source.location
    # The folder's own store goes by its name, so that the folder may be moved.
    array = outputs.IMAGES if array == f"{out}/{outputs.IMAGES}" else redact(array)
    content = {
        "array": np.frombuffer(os.fsencode(array), np.uint8),
        "absent": "fill" if isinstance(read, ZarrSource) and not read.strict else "error",
        "preprocessing": clustering.model.preprocessing_,
        "ingested": clustering.collection.preprocessing is not None,
        "fingerprint": fingerprint(clustering.collection),
        "must": evidence.pairs.must,
        "cannot": evidence.pairs.cannot,
        "known_labels": evidence.known_labels,
    }
    write_record(f"{draft}/{outputs.JOB}", "job", content)


def fingerprint(collection: Collection) -> str:
    """Differs between collections whose rows are other items: by their names, or a few rows."""
    n = collection.n_items
    digest = hashlib.sha256(str(n).encode())
    if collection.items is None:
        rows = np.unique([0, n // 2, n - 1])
        digest.update(collection.data.blocks.take("fingerprint", rows).tobytes())
    else:
        digest.update("\0".join(collection.items).encode(errors="surrogateescape"))
    return digest.hexdigest()


def cluster(
    model: Any,
    collection: Collection,
    evidence: Evidence,
    *,
    previous: np.ndarray | None = None,
    started: float,
) -> Clustering:
    """Fit ``model`` on all the evidence, and score it on pairs that it is not shown.

    ``previous`` has each row's earlier cluster, or -1. ``started`` is by ``time.monotonic``.
    """
    given = keywords(evidence.pairs) | {"known_labels": evidence.known_labels}
    model.fit(collection.data, **given)
    held_out = dlms_dist.held_out_score(model, collection.data, **given)
    if previous is not None:
        model.renumber(previous)
    remember_preprocessing(model, collection)
    model.cluster_names_ = _names(model.labels_, evidence.labels)
    seconds = time.monotonic() - started
    return Clustering(collection, model, evidence.pairs, held_out, evidence.notes, seconds)


def _names(clusters: np.ndarray, labels: np.ndarray | None) -> dict[int, str]:
    """The commonest of the user's labels in each cluster that has any."""
    if labels is None:
        return {}
    counts = Counter(zip(clusters.tolist(), labels, strict=True)).most_common()
    return {number: label for (number, label), _ in reversed(counts) if label is not None}


def suggest(
    model: Any, collection: Collection, evidence: Evidence, job: Job | None, count: int
) -> np.ndarray:
    """The next pairs to ask about. ``model`` is fitted now, unless it was before, as by ``job``."""
    pairs, known = evidence.pairs, evidence.known_labels
    if not hasattr(model, "labels_"):
        model.fit(collection.data, known_labels=known, **keywords(pairs))
    elif job:
        if job.fingerprint != fingerprint(collection):
            raise ValueError(
                f"{collection.title} does not hold the items that {redact(job.folder)} was made "
                "from; run `dlms cluster` on it first"
            )
        pairs = combine(pairs, job.pairs, collection.n_items)
        if known is None:
            known = job.known_labels
        elif job.known_labels is not None:  # the two number their labels differently
            pairs = with_labels(pairs, job.known_labels)
    return model.suggest_pairs(
        collection.data, n_pairs=count, known_labels=known, **keywords(pairs)
    )
