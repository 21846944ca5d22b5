"""``Result``: the clusters of a collection, and what can be done with them."""

import copy
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

lazy import pandas as pd

from dlms_dist.api.asking import ask, claim_questions
from dlms_dist.api.place import place
from dlms_dist.api.saving import require_links, write_result
from dlms_dist.blocks.runners import active_runner
from dlms_dist.blocks.sources import Data
from dlms_dist.estimators.base import take_in, whole_number
from dlms_dist.estimators.folds import HeldOut
from dlms_dist.estimators.quality import Quality
from dlms_dist.io.locations import Location, absolute, redact
from dlms_dist.io.options import DataOptions
from dlms_dist.io.sheets import as_text
from dlms_dist.report.overview import overview
from dlms_dist.report.summary import summary, verdict
from dlms_dist.workflows import journal, rounds, similar
from dlms_dist.workflows.arrangement import as_reviewed
from dlms_dist.workflows.collection import Source, find_source, find_source_for, scratch_store
from dlms_dist.workflows.export import Exported, export
from dlms_dist.workflows.jobs import Job
from dlms_dist.workflows.keeping import HeldStore
from dlms_dist.workflows.outputs import METRIC, RESULT, Assignment, claim_folder, item_column
from dlms_dist.workflows.request import Given, inputs_among
from dlms_dist.workflows.result import Clustering, Collection
lazy from dlms_dist.api import reviewing

_NO_PICTURES = "The report has no map or pictures"


class Result:
    """What ``cluster_collection`` found. ``load`` gives one for a folder of results.

    Its methods run on the active Dask client if there is one. In a notebook it shows its summary
    and its largest clusters.

    Attributes
    ----------
    table : pandas.DataFrame
        ``item``, ``cluster`` (-1 for none), ``confidence`` and, if labels were given, ``label``.
        The index is the item's row in the model's arrays. It has the corrections from ``review``
        at once, and ``model`` has them after an update.
    model : ConstrainedClustering
    folder : str or None
        Where it is saved.
    quality : Quality
        How good the clusters probably are, and what would help most.
    score : HeldOut or None
        How well the clusters agree with answers that were held out.
    notes : list of str
        What the user should know, such as which files were skipped.
    job : Job
        What it was made from: where the data are, a digest of each item, and the answers.
    """

    def __init__(self, job: Job, model: Any, rows: HeldStore | Source | None = None) -> None:
        """``rows`` holds the data if the ``job`` has no lasting address for them."""
        self.job, self.model, self._rows = replace(job, clusters=model.labels_), model, rows
        self._metric = job.folder and f"{job.folder}/{METRIC}"
        self._units: Data | None = None
        self._tabled: tuple[int, pd.DataFrame] | None = None

    @property
    def table(self) -> pd.DataFrame:
        reviewed = journal.size(self.job.folder) if self.job.folder else 0
        if self._tabled is None or self._tabled[0] != reviewed:
            self._tabled = reviewed, Assignment.of(self._named, self._shown).frame()
        return self._tabled[1]

    @property
    def folder(self) -> str | None:
        return self.job.folder or None

    @property
    def score(self) -> HeldOut | None:
        return self.job.held_out

    @property
    def quality(self) -> Quality:
        return verdict(self.job, self._shown)

    @property
    def notes(self) -> list[str]:
        return list(self.job.notes)

    def __repr__(self) -> str:
        return "\n".join(summary(self.job, self._shown))

    def _repr_html_(self) -> str:
        with ExitStack() as stack:
            return overview(self.job, self._shown, self._open_or_names(stack, check=False)[0])

    def suggest(
        self,
        n_pairs: int = 100,
        *,
        pairs: Any = None,
        labels: Any = None,
        groups: Any = None,
        column: str | None = None,
        out: Location | None = None,
        overwrite: bool = False,
        data: Any = None,
        **options: Any,
    ) -> pd.DataFrame:
        """The pairs most worth asking about next: ``a``, ``b`` and an empty ``relation``.

        Fill that in, and give the table to ``cluster_collection`` with the earlier answers.

        Parameters
        ----------
        n_pairs : int
        pairs, labels, groups, column
            Answers that have not been clustered with yet, as in ``cluster_collection``.
        out : path or URL, optional
            Also write the answering page (``.html``), or a pairs file to fill in (``.csv``).
        overwrite : bool
        data, **options
            The result's data, if they have moved, as in ``cluster_collection``.
        """
        given, read_as = Given.of(pairs, groups, labels, column), DataOptions.of(**options)
        inputs = inputs_among([data, *given.paths, *read_as.paths, *self.job.paths])
        with ExitStack() as stack:
            claim = claim_questions(out, n_pairs, inputs, overwrite) if out else None
            output = stack.enter_context(claim) if claim else None
            source = self._source(stack, data, read_as)
            tables = given.read(source, self.job)
            stack.enter_context(place(source.n_bytes))
            store = stack.enter_context(scratch_store(source, output))
            collection = source.open(store, *self.job.stores, overwrite=False)
            evidence = tables.about(collection)
            links = rounds.suggest(self.model, collection, evidence, self.job, n_pairs)
            if output:
                ask(output, self._titled(collection), links)
        first, second = (item_column(self._named, rows) for rows in links.T)
        asked = pd.DataFrame({"a": first, "b": second, "relation": None})
        asked.attrs["notes"] = evidence.notes
        return asked

    def assign(self, data: Any, **options: Any) -> pd.DataFrame:
        """A table like ``table`` for new items, with -1 for one that fits no cluster.

        ``data`` and ``options`` are as in ``cluster_collection``. Files that could not be used are
        in the table's ``attrs["skipped"]``, with their reasons.
        """
        source = find_source_for(self.model, data, options=DataOptions.of(**options))
        with place(source.n_bytes):
            return rounds.assign(self.model, source).frame()

    def recut(self, n_clusters: int) -> Result:
        """Another result, with more clusters or fewer, from the hierarchy and without a fit."""
        model = copy.deepcopy(self.model)
        other = Result(rounds.recut(model, self.job, n_clusters), model, self._rows)
        other._metric, other._units = self._metric, self._units
        return other

    def neighbours(self, item: Any, n: int = 10) -> pd.DataFrame:
        """The ``n`` items most like ``item``, the nearest first, as rows of ``table``.

        ``similarity`` is the cosine in the learned metric.
        """
        whole_number("n", n, 1)
        try:
            row = self.job.items.find(as_text(item))
        except LookupError:
            raise ValueError(self.job.items.explain(as_text(item))) from None
        with ExitStack() as stack:
            rows, cosines = similar.nearest(self._in_metric(stack), row, n)
        found = Assignment.of(self._named, self._shown).frame(rows)
        found.insert(1, "similarity", cosines)
        return found

    def duplicates(self) -> pd.DataFrame:
        """The items that have copies, as rows of ``table``, the largest ``group`` first.

        ``exact`` says that another item has the very same row. The others are near copies, such
        as a picture that was saved again.
        """
        rows, groups, exact = similar.duplicates(self.job, self.model)
        found = Assignment.of(self._named, self._shown).frame(rows)
        found.insert(1, "group", groups)
        found.insert(2, "exact", exact)
        return found.sort_values(["group", "item"])

    def review(self, *, port: int = 0, browser: bool = True) -> Any:
        """Serve the pages of ``dlms review`` until this process ends, or they are ``close()``d.

        What is returned has their ``url``, and shows them in a notebook. Anywhere else, they open
        in a ``browser``. A result that has no folder is first saved in ``dlms-result``.
        """
        return reviewing.review(self, port, browser)

    def export(self, out: Location, *, links: bool = False) -> Exported:
        """Write a new folder with each cluster's files, or ``links`` to them, and the table.

        If ``out`` ends in ``.csv`` or ``.parquet``, write the table alone. Nothing is replaced.
        """
        return export(self.job, self.model, self.open, out, links=links)

    def save(self, out: Location, *, overwrite: bool = False, folders: bool = False) -> None:
        """Write a folder of results, as ``cluster_collection`` does with these options.

        Data that have a path, and images that another result holds, are not copied. Only the
        report's pictures and map, and the links, need them.
        """
        inputs = inputs_among([*self.job.paths, self._metric])
        with ExitStack() as stack:
            results = stack.enter_context(claim_folder(absolute(out), RESULT, inputs, overwrite))
            collection, cause = self._open_or_names(stack)
            if folders and cause:
                raise ValueError(f"--folders needs the result's images, but {cause}")
            if folders:
                require_links(collection.folder, out)
            lack = [f"{_NO_PICTURES}: {cause}."] * bool(cause)
            notes = [note for note in self.job.notes if not note.startswith(_NO_PICTURES)] + lack
            job = replace(self.job, notes=notes)
            found = Clustering(
                collection, self.model, job.pairs, job.held_out, notes, 0, job.recut_from
            )
            is_known = self._stored_metric() is not None or not cause
            units = self._in_metric(stack) if is_known else None
            self.job = write_result(
                results, job, found, links=folders, images=self._held, units=units
            )
        self._metric = f"{self.job.folder}/{METRIC}"
        if self.job.array:
            self._rows = None

    @contextmanager
    def open(self) -> Iterator[Collection]:
        """The items with their rows and pictures, after a check that none has changed."""
        with ExitStack() as stack:
            yield self._open(stack)

    @property
    def _shown(self) -> Any:
        return as_reviewed(self.job, self.model)

    @property
    def _held(self) -> HeldStore | None:
        return self._rows if isinstance(self._rows, HeldStore) else None

    @cached_property
    def _named(self) -> Collection:
        return self.job.without_rows()

    def _source(self, stack: ExitStack, data: Any = None, options: Any = None) -> Source:
        """The result's own data, or the same as ``data``."""
        job = self.job
        if data is not None:
            return find_source_for(self.model, data, options=options, earlier=job.description)
        if isinstance(self._rows, Source):
            return self._rows
        location = stack.enter_context(self._rows.location()) if self._rows else job.array
        step = "give them after it: dlms suggest RESULT DATA, or suggest(data=...)"
        if not location:
            raise FileNotFoundError(f"the data of this result were too large to keep; {step}")
        try:
            return find_source(location, options=options, earlier=job.reopening)
        except FileNotFoundError:
            raise FileNotFoundError(
                f"the data of this result are no longer at {redact(location)}"
                + f"; {step}" * (options is not None)
            ) from None

    def _open(self, stack: ExitStack, check: bool = True) -> Collection:
        source = self._source(stack)
        stack.enter_context(place(source.n_bytes))
        collection = source.open("", overwrite=False)
        if check or collection.n_items != len(self.model.labels_):
            self.job.require_same(collection)
        return self._titled(collection)

    def _titled(self, collection: Collection) -> Collection:
        """Called as the user's data are, and not as the store that was read."""
        title = os.path.basename(collection.folder or "") or self.job.title
        return replace(collection, title=title)

    def _open_or_names(self, stack: ExitStack, check: bool = True) -> tuple[Collection, str]:
        """The items, or only their names and why their data are out of reach."""
        try:
            return self._open(stack, check), ""
        except ConnectionError:
            raise
        except (OSError, ValueError) as error:
            return self._named, str(error)

    def _stored_metric(self) -> Any:
        return similar.stored_metric(self._metric, self.model) if self._metric else None

    def _in_metric(self, stack: ExitStack) -> Data:
        """The rows in the learned metric. They are read or computed once for each client."""
        store = self._stored_metric()
        if store is not None:
            stack.enter_context(place(store.shape[0] * store.shape[1] * store.dtype.itemsize))
        client = getattr(active_runner(), "client", None)
        if self._units is None or getattr(self._units.runner, "client", None) is not client:
            if store is None:
                self._units = similar.in_metric(self.model, self._open(stack).data)
            else:
                self._units = take_in(store).cached()
        return self._units
