"""What a result was made from, and whether today's data still hold its items."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np

from dlms_dist.blocks.sources import local
from dlms_dist.estimators.base import take_in
from dlms_dist.estimators.folds import HeldOut
from dlms_dist.estimators.persistence import load
from dlms_dist.io.answers import read_clusters
from dlms_dist.io.arrays import open_store
from dlms_dist.io.catalogue import Preprocessing, pack, read_catalogue, unpack
from dlms_dist.io.ids import Ids, id_names, pack_ids, unpack_ids
from dlms_dist.io.items import FileNames, Items, RowNumbers, printable
from dlms_dist.io.locations import Location, absolute, redact
from dlms_dist.io.options import DataOptions
from dlms_dist.io.records import has_record, read_record, write_record
from dlms_dist.io.writing import recover
from dlms_dist.solvers.common.pairs import Pairs
from dlms_dist.workflows import identity, journal
from dlms_dist.workflows.collection import Description, Source, file_digests
from dlms_dist.workflows.evidence import Evidence
from dlms_dist.workflows.identity import Identity
from dlms_dist.workflows.outputs import CLUSTERS, IMAGES, INPUT, JOB, MODEL, RESULT
from dlms_dist.workflows.result import Clustering, Collection

_OWN_STORES = (IMAGES, INPUT)


@dataclass(frozen=True)
class Job:
    """What the result in ``folder`` was made from, and how it went.

    ``array`` is the store or file that was read. It is empty for data in memory, and so is the
    ``folder`` of a result that is not saved. ``ids`` are the items' names in their own type, unless
    those are paths. ``moved`` is how many items left their earlier clusters, and of how many.
    ``clusters`` stand in for the folder's table and model, if they are at hand.

    ``earlier`` has each row's cluster before this fit. ``learned`` are the ids of the review's
    actions that the fit knew. A result without a folder has ``carried`` in place of a journal.

    Results of version 0.1.0 have only a ``fingerprint`` in place of the ``recorded`` items.
    """

    folder: str
    array: str
    description: Description
    preprocessing: Preprocessing | None
    ingested: bool
    recorded: Identity | None
    fingerprint: str | None
    ids: np.ndarray | None
    pairs: Pairs
    known_labels: np.ndarray | None
    label_names: Sequence[str]
    held_out: HeldOut | None
    notes: Sequence[str]
    moved: tuple[int, int] | None = None
    recut_from: int | None = None
    clusters: np.ndarray | None = None
    earlier: np.ndarray | None = None
    learned: frozenset[int] = frozenset()
    carried: Sequence[journal.Entry] = ()

    @classmethod
    def of(
        cls,
        source: Source,
        found: Clustering,
        items: Identity,
        evidence: Evidence,
        previous: np.ndarray | None,
    ) -> Job:
        """The job that has just run. ``previous`` has each row's earlier cluster, or -1."""
        collection, recipe = found.collection, found.model.preprocessing_
        return cls(
            folder="",
            array=str(collection.data.source.store) if source.listing else source.location,
            description=source.description,
            preprocessing=Preprocessing.of(**recipe) if recipe else None,
            ingested=collection.preprocessing is not None,
            recorded=items,
            fingerprint=None,
            ids=collection.ids,
            pairs=evidence.pairs,
            known_labels=evidence.known_labels,
            label_names=evidence.label_names,
            held_out=None,
            notes=(),
        ).fitted(found, previous)

    def fitted(self, found: Clustering, previous: np.ndarray | None) -> Job:
        """The same data and answers, after a fit."""
        labels, moved = found.model.labels_, None
        if previous is not None and (placed := previous >= 0).any():
            moved = int(np.count_nonzero(labels[placed] != previous[placed])), int(placed.sum())
        outcome = {"held_out": found.held_out, "notes": found.notes, "learned": found.learned}
        return replace(self, moved=moved, earlier=previous, recut_from=None, **outcome)

    def entries(self) -> list[journal.Entry]:
        """What has been done to it in ``dlms review``, up to now."""
        return journal.read(self.folder) if self.folder else list(self.carried)

    @cached_property
    def codec(self) -> journal.Codec:
        """Reads and writes those entries."""
        return journal.Codec(self._items, by_id=self.ids is not None and not self.ingested)

    @property
    def title(self) -> str:
        """What the pages call the data."""
        return os.path.basename(redact(self.description.location)) or "data"

    @property
    def stores(self) -> list[str]:
        """Its store of ingested images, if it has one."""
        return [self.array] if self.array and self.ingested else []

    @property
    def paths(self) -> list[str]:
        """What a job that goes on from this one reads, and must not write over."""
        own = [f"{self.folder}/{name}" for name in (*RESULT, IMAGES) if self.folder]
        return [*own, *filter(None, [self.array]), *self.description.options.paths]

    @property
    def reopening(self) -> Description:
        """How ``array`` is read. A copy of data in memory is a plain array, with their ids."""
        if self.description.location or self.ingested:
            return self.description
        options = DataOptions.of(ids=self.ids, images=self.description.options.images)
        return Description(self.array, options)

    @cached_property
    def items(self) -> Items:
        """Finds the row that a name stands for."""
        return self._finder(self._items)

    def _finder(self, items: Identity) -> Items:
        if items.names is None:
            return RowNumbers(items.n_items)
        if self.ids is not None:
            return Ids(items.names, numeric=self.ids.dtype != object)
        return FileNames(items.names, self.description.location)

    def without_rows(self) -> Collection:
        """The items by name or number alone."""
        counted = local(np.zeros((self._items.n_items, 1), np.uint8))
        return Collection(counted, self.title, self._items.names, has_rows=False, ids=self.ids)

    def write(self, draft: str, out: str) -> Job:
        """Record, in the ``draft`` of the folder ``out``, the job that is returned."""
        own = {absolute(f"{at}/{name}"): name for at in (out, draft) for name in _OWN_STORES}
        items, names = self.recorded, self.recorded and self.recorded.names
        content = {
            # The folder's own store goes by its name, so that the folder may be moved.
            "array": np.frombuffer(os.fsencode(own.get(self.array, redact(self.array))), np.uint8),
            "description": self.description.record(),
            "preprocessing": self.preprocessing and asdict(self.preprocessing),
            "ingested": self.ingested,
            "names": pack(list(names)) if names and self.ids is None else None,
            "ids": None if self.ids is None else pack_ids(self.ids),
            "digests": items and dict(items.digests),
            "dtype": items and np.dtype(items.dtype).str,
            "fingerprint": self.fingerprint,
            "must": self.pairs.must,
            "cannot": self.pairs.cannot,
            "known_labels": self.known_labels,
            "label_names": self.label_names,
            "held_out": self.held_out and asdict(self.held_out),
            "notes": [printable(redact(note)) for note in self.notes],
            "moved": self.moved,
            "recut_from": self.recut_from,
            "earlier": self.earlier,
            "learned": np.array(sorted(self.learned), np.int64),
        }
        write_record(f"{draft}/{JOB}", "job", content)
        array = f"{out}/{own[self.array]}" if self.array in own else self.array
        return replace(self, folder=out, array=array)

    def given_clusters(self, source: Source) -> dict[int, int]:
        """The cluster that this result gave to each of ``source.items``, whatever was edited."""
        if source.names is not None and self._items.names is None and self.folder:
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
                f"{collection.title} does not hold the items that {self._name} was made "
                f"from: {cause}; run `dlms cluster` on it first"
            )

    def numbers(self, collection: Collection, now: Identity, evidence: Evidence) -> np.ndarray:
        """Each row's number in ``clusters.csv``, or -1 for an item that is new or had none.

        It refuses where an earlier name or row number would lead an answer to another item.
        """
        before = self._recall(collection)
        if self.ids is not None and collection.ids is not None and not self.ingested:
            # An id is the user's word that an item is the same, even with a new embedding.
            rows = identity.namesakes(before, now.names, now.n_items)
        else:
            if before.dtype not in (None, now.dtype):
                now = identity.identify(collection, before.dtype)
            self._require_answers_hold(collection, identity.changed_rows(before, now), evidence)
            rows = identity.earlier_rows(before, now)
        numbers = np.full(before.n_items + 1, -1)  # the last is for new items
        if self.clusters is not None and before.n_items == len(self.clusters) and before.digests:
            numbers[:-1] = self.clusters
        else:
            found = read_clusters(f"{self.folder}/{CLUSTERS}", self._finder(before))
            numbers[list(found)] = list(found.values())
        if (rows < 0).all() or not (numbers.max() >= 0 or before.digests):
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

    @property
    def _name(self) -> str:
        return redact(self.folder) or "the earlier result"

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(f"cannot go on from {self._name}: {cause}, or leave out --previous")

    @cached_property
    def _labels(self) -> np.ndarray:
        if self.clusters is not None:
            return self.clusters
        return np.asarray(load(f"{self.folder}/{MODEL}").labels_)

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


def read_job(location: Location) -> Job:
    """The record in a folder of results."""
    folder = absolute(location)
    if not is_result(folder):
        raise FileNotFoundError(f"no results of `dlms cluster` in {redact(folder)}")
    saved = read_record(f"{folder}/{JOB}", "job")
    array, recorded = os.fsdecode(saved["array"].tobytes()), None
    array = f"{folder}/{array}" if array in _OWN_STORES else array
    ids = None if saved.get("ids") is None else unpack_ids(saved["ids"])
    if digests := saved.get("digests"):
        names = None if saved["names"] is None else unpack(saved["names"])
        names = names if ids is None else id_names(ids)
        recorded = Identity(len(digests[identity.ROWS]), names, digests, np.dtype(saved["dtype"]))
    if "description" in saved:
        description = Description.restore(saved["description"])
    else:
        options = DataOptions.of(exclude=saved.get("exclude"), absent=saved["absent"])
        description = Description(array, options)
    return Job(
        folder=folder,
        array=array,
        description=description,
        preprocessing=saved["preprocessing"] and Preprocessing.of(**saved["preprocessing"]),
        ingested=saved["ingested"],
        recorded=recorded,
        fingerprint=saved.get("fingerprint"),
        ids=ids,
        pairs=Pairs(saved["must"], saved["cannot"]),
        known_labels=saved["known_labels"],
        label_names=saved.get("label_names", ()),
        held_out=HeldOut(**saved["held_out"]) if saved.get("held_out") else None,
        notes=saved.get("notes", ()),
        moved=tuple(saved["moved"]) if saved.get("moved") else None,
        recut_from=saved.get("recut_from"),
        earlier=saved.get("earlier"),
        learned=frozenset(map(int, saved.get("learned", ()))),
    )
