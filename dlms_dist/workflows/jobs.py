"""What a result was made from, and whether today's data still hold its items."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

import dlms_dist
from dlms_dist.estimators.base import take_in
from dlms_dist.io.answers import read_clusters
from dlms_dist.io.arrays import ZarrSource, open_store
from dlms_dist.io.catalogue import Preprocessing, pack, read_catalogue, unpack
from dlms_dist.io.items import FileNames, RowNumbers
from dlms_dist.io.locations import absolute, redact
from dlms_dist.io.records import has_record, read_record, write_record
from dlms_dist.io.writing import recover
from dlms_dist.solvers.common.pairs import Pairs
from dlms_dist.workflows import identity
from dlms_dist.workflows.collection import Source, file_digests
from dlms_dist.workflows.evidence import Evidence
from dlms_dist.workflows.identity import Identity
from dlms_dist.workflows.outputs import CLUSTERS, IMAGES, JOB, MODEL
from dlms_dist.workflows.result import Clustering, Collection


@dataclass(frozen=True)
class Job:
    """What the result in ``folder`` was made from. ``array`` is the store or file that was read.

    Results of version 0.1.0 have only a ``fingerprint`` in place of the ``recorded`` items.
    """

    folder: str
    array: str
    absent: Any
    preprocessing: Preprocessing | None
    exclude: Sequence[str]
    ingested: bool
    recorded: Identity | None
    fingerprint: str | None
    pairs: Pairs
    known_labels: np.ndarray | None
    label_names: Sequence[str]

    def without_rows(self) -> Collection:
        """The items by name or number alone."""
        counted = take_in(np.zeros((self._items.n_items, 1), np.uint8))
        return Collection(counted, os.path.basename(self.array), self._items.names, has_rows=False)

    def copy_to(self, draft: str, out: str) -> None:
        """Write this record in the ``draft`` of the folder ``out``. The data are not copied."""
        saved = read_record(f"{self.folder}/{JOB}", "job")
        write_record(f"{draft}/{JOB}", "job", saved | {"array": _address(self.array, draft, out)})

    def given_clusters(self, source: Source) -> dict[int, int]:
        """The cluster that this result gave to each of ``source.items``, whatever was edited."""
        if source.names is not None and self._items.names is None:
            return read_clusters(f"{self.folder}/{CLUSTERS}", source.items)
        rows = identity.namesakes(self._items, source.names, source.items.count)
        clusters = np.append(self._labels, -1)[rows].tolist()
        return {item: cluster for item, cluster in enumerate(clusters) if cluster >= 0}

    def require_same(self, collection: Collection) -> None:
        """Refuse a collection unless each of its rows is the item that it was."""
        before, cause = self._recall(collection), None
        now = identity.identify(collection, before.dtype)
        if now.n_items != before.n_items:
            cause = f"it has {now.n_items:,}, and they were {before.n_items:,}"
        elif now.names != before.names or not self._fits_fingerprint(collection):
            cause = "their names or their content have changed"
        elif len(changed := identity.changed_rows(before, now)):
            cause = _changes(collection, changed)
        if cause:
            raise ValueError(
                f"{collection.title} does not hold the items that {redact(self.folder)} was made "
                f"from: {cause}; run `dlms cluster` on it first"
            )

    def numbers(self, collection: Collection, now: Identity, evidence: Evidence) -> np.ndarray:
        """Each row's number in ``clusters.csv``, or -1 for an item that is new or had none.

        It refuses where an earlier name or row number would lead an answer to another item.
        """
        before = self._recall(collection)
        if before.dtype not in (None, now.dtype):
            now = identity.identify(collection, before.dtype)
        self._require_answers_hold(collection, identity.changed_rows(before, now), evidence)
        items = FileNames(before.names, "") if before.names else RowNumbers(before.n_items)
        found = read_clusters(f"{self.folder}/{CLUSTERS}", items)
        numbers = np.full(before.n_items + 1, -1)  # the last is for new items
        numbers[list(found)] = list(found.values())
        rows = identity.earlier_rows(before, now)
        if (rows < 0).all() or not (found or before.digests):
            raise self._refusal(f"{collection.title} holds none of its items")
        return numbers[rows]

    def _require_answers_hold(
        self, collection: Collection, changed: np.ndarray, evidence: Evidence
    ) -> None:
        if collection.items is None:
            # Row numbers are all that names these items, in any file of answers.
            if len(changed) or not self._fits_fingerprint(collection):
                cause = _changes(collection, changed) if len(changed) else "rows have changed"
                raise self._refusal(f"in {collection.title}, {cause}; put new rows at the end")
            return
        is_named = np.isin(changed, evidence.pairs.links)
        if evidence.known_labels is not None:
            is_named |= evidence.known_labels[changed] >= 0
        if is_named.any():
            raise self._refusal(
                f"of the files that the answers name, {_changes(collection, changed[is_named])}; "
                "delete the answers about them"
            )

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"cannot go on from {redact(self.folder)}: {cause}, or leave out --previous"
        )

    @cached_property
    def _labels(self) -> np.ndarray:
        return np.asarray(dlms_dist.load(f"{self.folder}/{MODEL}").labels_)

    @cached_property
    def _items(self) -> Identity:
        """The recorded items or, for 0.1.0, what its store of images still tells of them."""
        if self.recorded:
            return self.recorded
        n_items, catalogue = len(self._labels), None
        with suppress(OSError, ValueError):
            catalogue = read_catalogue(self.array)
        if catalogue and _fingerprint(n_items, _joined(catalogue.items)) == self.fingerprint:
            return Identity(n_items, catalogue.items, file_digests(catalogue))
        return Identity(n_items, None, {})

    def _recall(self, collection: Collection) -> Identity:
        """``_items``, with all else that can be learned of those of 0.1.0."""
        items = self._items
        if self.recorded:
            return items
        if items.names:
            with suppress(OSError, ValueError):
                data = take_in(open_store(self.array))
                rows = {identity.ROWS: identity.digest_rows(data, data.dtype)}
                return replace(items, digests={**rows, **items.digests}, dtype=data.dtype)
        elif self.ingested and collection.items:  # only the names in clusters.csv are left
            return Identity(collection.n_items, collection.items, {})
        return items

    def _fits_fingerprint(self, collection: Collection) -> bool:
        """What 0.1.0 kept: a digest of the files' names, or of three rows."""
        if self.recorded:
            return True
        n = self._items.n_items
        if collection.items is not None:
            return _fingerprint(n, _joined(collection.items)) == self.fingerprint
        if collection.n_items < n:
            return False
        rows = collection.data.blocks.take("fingerprint", np.unique([0, n // 2, n - 1]))
        return _fingerprint(n, rows.tobytes()) == self.fingerprint


def _fingerprint(n_items: int, content: bytes) -> str:
    return hashlib.sha256(str(n_items).encode() + content).hexdigest()


def _joined(names: Sequence[str]) -> bytes:
    return "\0".join(names).encode(errors="surrogateescape")


def _changes(collection: Collection, rows: np.ndarray) -> str:
    first = collection.names(rows[:1])[0]
    name = f"row {first}" if collection.items is None else repr(first)
    return (
        f"{name} and {len(rows) - 1:,} more have changed"
        if rows[1:].size
        else f"{name} has changed"
    )


def is_result(folder: str) -> bool:
    """Whether ``dlms cluster`` wrote its results here."""
    recover(folder)
    return has_record(f"{folder}/{JOB}")


def read_job(location: str) -> Job:
    """The record in a folder of results."""
    folder = absolute(location)
    if not is_result(folder):
        raise FileNotFoundError(f"no results of `dlms cluster` in {redact(folder)}")
    saved = read_record(f"{folder}/{JOB}", "job")
    array, recorded = os.fsdecode(saved["array"].tobytes()), None
    if digests := saved.get("digests"):
        names = None if saved["names"] is None else unpack(saved["names"])
        recorded = Identity(len(digests[identity.ROWS]), names, digests, np.dtype(saved["dtype"]))
    return Job(
        folder=folder,
        array=f"{folder}/{array}" if array == IMAGES else array,
        absent=saved["absent"],
        preprocessing=saved["preprocessing"] and Preprocessing.of(**saved["preprocessing"]),
        exclude=saved.get("exclude", ()),
        ingested=saved["ingested"],
        recorded=recorded,
        fingerprint=saved.get("fingerprint"),
        pairs=Pairs(saved["must"], saved["cannot"]),
        known_labels=saved["known_labels"],
        label_names=saved.get("label_names", ()),
    )


def write_job(
    draft: str, out: str, source: Source, found: Clustering, items: Identity, evidence: Evidence
) -> None:
    """Record, in the ``draft`` of the folder ``out``, what ``read_job`` gives back."""
    read = found.collection.data.source
    array = str(read.store) if source.listing else source.location
    content = {
        "array": _address(array, draft, out),
        "absent": "fill" if isinstance(read, ZarrSource) and not read.strict else "error",
        "preprocessing": found.model.preprocessing_,
        "exclude": source.listing.exclude if source.listing else (),
        "ingested": found.collection.preprocessing is not None,
        "names": None if items.names is None else pack(list(items.names)),
        "digests": dict(items.digests),
        "dtype": np.dtype(items.dtype).str,
        "must": evidence.pairs.must,
        "cannot": evidence.pairs.cannot,
        "known_labels": evidence.known_labels,
        "label_names": evidence.label_names,
    }
    write_record(f"{draft}/{JOB}", "job", content)


def _address(array: str, draft: str, out: str) -> np.ndarray:
    """The folder's own store goes by its name, so that the folder may be moved."""
    is_own = any(array == absolute(f"{folder}/{IMAGES}") for folder in (out, draft))
    return np.frombuffer(os.fsencode(IMAGES if is_own else redact(array)), np.uint8)
