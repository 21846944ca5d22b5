"""``cluster_collection``: from data and answers, as people keep them, to a result."""

import os
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from dlms_dist.api.place import place
from dlms_dist.api.result import Result
from dlms_dist.api.saving import require_links, write_result
from dlms_dist.estimators.base import choice, whole_number
from dlms_dist.estimators.clustering import ConstrainedClustering
from dlms_dist.io.locations import Location, absolute
from dlms_dist.io.options import DataOptions
from dlms_dist.io.records import require_writable
from dlms_dist.workflows import choosing, journal, rounds
from dlms_dist.workflows.arrangement import standing
from dlms_dist.workflows.collection import Source
from dlms_dist.workflows.identity import identify
from dlms_dist.workflows.jobs import Job, read_job
from dlms_dist.workflows.keeping import HeldStore, private_store
from dlms_dist.workflows.outputs import RESULT, claim_folder
from dlms_dist.workflows.request import Given, Wish, inputs_among, source_for


def cluster_collection(
    data: Any,
    *,
    pairs: Any = None,
    labels: Any = None,
    groups: Any = None,
    column: str | None = None,
    n_clusters: int | str = "auto",
    features: Location | None = None,
    size: int | tuple[int, int] | None = None,
    colour: bool | None = None,
    previous: Result | Location | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    folders: bool = False,
    method: str = "graph",
    checkpoint: Location | None = None,
    random_state: Any = 0,
    **options: Any,
) -> Result:
    """Cluster a collection, guided by answers about some of its items. ``dlms cluster`` runs this.

    It runs on the active Dask client if there is one, and otherwise on threads. Answers name an
    item by its id or its path or, where there are neither, by its row number.

    Parameters
    ----------
    data : path, URL, array or data frame
        Images or embeddings, in any form that ``docs/files.md`` lists.
    pairs : file, data frame or list, optional
        Rows of ``(a, b, relation)``, where the relation is "same" or "different", or True or
        False. It may also be a list of such tables.
    labels : file, folder, data frame, dict, Series or list, optional
        Rows of ``(item, label)``; a folder with a subfolder of examples for each label; or, for
        rows, a label for each, with None or -1 for unknown. They are taken as certain.
    groups : file, data frame or list, optional
        Lists of items that belong together, or rows of ``(item, group)`` under that header.
    column : str, optional
        The column of ``labels`` to use.
    n_clusters : int or "auto"
        With ``"auto"``, an item that belongs nowhere gets -1.
    features : str or path, optional
        For image files: a Hugging Face or timm model, by name or folder, or "none" for pixels.
        By default, as in ``previous``, or else "auto": a pretrained network for photographs if
        the extra ``features`` is installed, and pixels for aligned images. ``notes`` say which.
    size : int or (height, width), optional
    colour : bool, optional
        As in ``ingest``. Either keeps pixels, unless ``features`` names a model.
    previous : Result or path, optional
        An earlier result, whose cluster numbers are kept and whose ingested images are reused.
        What was done in its review counts, and so does what was done in that of ``out``.
    out : path or URL, optional
        The folder for the result. Without it, no file is left behind.
    overwrite : bool
        Replace an earlier result in ``out``.
    folders : bool
        Also write, in ``out``, a folder of links for each cluster.
    method, checkpoint, random_state
        As in ``ConstrainedClustering``.
    **options
        How ``data`` are read: ``id_column``, ``vectors``, ``text_column``, ``image_column``,
        ``ids``, ``images``, ``exclude`` and ``absent``, as the command's options of those names.

    Returns
    -------
    Result

    Examples
    --------
    >>> result = cluster_collection("photos/", pairs="pairs.csv")  # doctest: +SKIP
    >>> result.table  # doctest: +SKIP
    """
    started, read_as = time.monotonic(), DataOptions.of(**options)
    given, wish = Given.of(pairs, groups, labels, column), Wish.of(size, colour, features)
    inputs = inputs_among([data, wish.asked.features, *given.paths, *read_as.paths], checkpoint)
    with ExitStack() as stack:
        results = None
        if out is not None:
            results = stack.enter_context(claim_folder(absolute(out), RESULT, inputs, overwrite))
        if checkpoint:
            require_writable(checkpoint, "checkpoint")
        earlier = _earlier(previous, stack)
        entries = journal.joined(
            journal.read(results.output.location) if results else (),
            earlier.entries() if earlier else (),
        )
        source = source_for(data, wish, read_as, earlier)
        if folders:
            require_links(source.folder, out)
        tables = given.read(source, earlier)
        model = new_model(source, n_clusters, random_state, method=method, checkpoint=checkpoint)
        private = stack.enter_context(ExitStack())
        if results:
            stores = results.image_stores(source)
        else:
            stores = [private_store(private) if source.listing else ""]
        stack.enter_context(place(source.n_bytes))
        stores += earlier.stores if earlier else ()
        notes = choosing.notes_of(earlier) if earlier and wish.is_silent else []
        if source.listing and wish.is_open(earlier):
            scratch = results.output.scratch if results else os.path.dirname(private_store(stack))
            source, notes = choosing.choose_features(tables, scratch, stores)
        collection = source.open(*stores, overwrite=overwrite)
        if not source.listing and wish.is_open(earlier):
            notes = choosing.advice_on_pixels(collection.data)
        evidence, items = tables.about(collection), identify(collection)
        evidence = replace(evidence, notes=evidence.notes + notes)
        numbers = earlier.numbers(collection, items, evidence) if earlier else None
        by_id = collection.ids is not None and not collection.preprocessing
        actions = standing(entries, journal.Codec(items, by_id=by_id))
        found = rounds.cluster(
            model, collection, evidence, previous=numbers, actions=actions, started=started
        )
        job = replace(Job.of(source, found, items, evidence, numbers), carried=entries)

        held = None
        if source.listing and isinstance(previous, Result) and job.array in earlier.stores:
            held = previous._held
        elif source.listing and not results and job.array == stores[0]:
            held = HeldStore(job.array, private)
        if results:
            job, held = write_result(results, job, found, links=folders, images=held), None
        elif held:
            job = replace(job, array="")
    return Result(job, model, held or (None if job.array else source))


def _earlier(previous: Result | Location | None, stack: ExitStack) -> Any:
    """The job of the result ``previous``, with its images in reach while ``stack`` lasts."""
    if not isinstance(previous, Result):
        return read_job(previous) if previous else None
    if previous._held:
        return replace(previous.job, array=stack.enter_context(previous._held.location()))
    return previous.job


def new_model(source: Source, n_clusters: int | str, seed: Any, **options: Any) -> Any:
    """An unfitted model. Its settings are checked now, before any image is decoded."""
    if isinstance(n_clusters, int) and n_clusters > source.items.count:
        raise ValueError(f"--clusters {n_clusters} is more than the {source.items.count} items")
    if n_clusters != "auto":
        whole_number("n_clusters", n_clusters, 1)
    choice("method", options.get("method", "graph"), "graph", "kmeans")
    return ConstrainedClustering(n_clusters, random_state=seed, **options)
