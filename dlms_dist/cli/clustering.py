"""The commands ``cluster``, ``recut``, ``suggest`` and ``assign``."""

import os
import sys
import time
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

import dlms_dist
from dlms_dist.cli.inputs import exclusions, inputs_of, load_model, result_of, source_of, tables_of
from dlms_dist.cli.running import asked_preprocessing, running, say
from dlms_dist.cli.summary import announce
from dlms_dist.io.catalogue import Preprocessing
from dlms_dist.io.locations import absolute, is_url, redact
from dlms_dist.io.records import require_writable
from dlms_dist.report.page import write_report
from dlms_dist.report.questions import MAX_QUESTIONS, write_questions
from dlms_dist.workflows import outputs, rounds
from dlms_dist.workflows.collection import (
    Source,
    find_array,
    find_source_for,
    scratch_store,
    skipped_note,
)
from dlms_dist.workflows.identity import identify
from dlms_dist.workflows.jobs import Job, is_result, read_job, write_job
from dlms_dist.workflows.outputs import ASSIGNMENT, MODEL, REPORT, RESULT
from dlms_dist.workflows.result import Clustering, Collection


def cluster(args: Namespace) -> Clustering:
    """From data and pairs to a folder of results."""
    started, out = time.monotonic(), absolute(args.out)
    with outputs.claim_folder(out, RESULT, inputs_of(args), args.overwrite) as results:
        if args.checkpoint:
            require_writable(args.checkpoint, "checkpoint")
        job = read_job(args.previous) if args.previous else None
        source = source_of(args, args.data, job)
        _check_folders(args, source)
        tables, stores = tables_of(args, source, job), results.image_stores(source)
        model = _new_model(args, source, method=args.method, checkpoint=args.checkpoint)
        with running(args, source.n_bytes):
            collection = source.open(*stores, *_stores_of(job), overwrite=args.overwrite)
            evidence, items = tables.about(collection), identify(collection)
            previous = job.numbers(collection, items, evidence) if job else None
            found = rounds.cluster(model, collection, evidence, previous=previous, started=started)
            with results.writing(collection) as draft:
                write_job(draft, out, source, found, items, evidence)
                _write_result(draft, found, args.folders)
    announce(found, evidence.known_labels, out, started, previous)
    return found


def recut(args: Namespace) -> None:
    """From a folder of results to another, with more clusters or fewer."""
    started, out = time.monotonic(), absolute(args.out)
    job = read_job(result_of(absolute(args.source)) or args.source)
    inputs = inputs_of(args, job.array)
    with outputs.claim_folder(out, RESULT, inputs, args.overwrite) as results, ExitStack() as stack:
        model = _load_clusters(job.folder)
        before = model.n_clusters_
        rounds.recut(model, job, args.clusters)
        collection, notes = _reopen(args, job, stack)
        found = Clustering(collection, model, job.pairs, notes=notes, recut_from=before)
        with results.writing(collection) as draft:
            job.copy_to(draft, out)
            _write_result(draft, found, args.folders)
    announce(found, job.known_labels, out, started)


def _reopen(args: Namespace, job: Job, stack: ExitStack) -> tuple[Collection, list[str]]:
    """A result's items, and notes on them. Only the report and the links need their data."""

    def without_rows(cause: Exception) -> tuple[Collection, list[str]]:
        if args.folders:
            raise ValueError(f"--folders needs the result's images, but {cause}") from None
        return job.without_rows(), [f"The report has no map or pictures: {cause}."]

    try:
        source = find_array(job.array, job.absent)
    except (OSError, ValueError) as error:
        return without_rows(error)
    _check_folders(args, source)
    stack.enter_context(running(args, source.n_bytes))
    try:
        collection = source.open("", overwrite=False)
        job.require_same(collection)
    except (OSError, ValueError) as error:
        return without_rows(error)
    title = os.path.basename(collection.folder or collection.title)
    return replace(collection, title=title), skipped_note(collection.skipped)


def _write_result(draft: str, found: Clustering, links: bool) -> None:
    """Write all of a result but the record of its job."""
    model = found.model
    model.save(f"{draft}/{MODEL}")
    columns = (model.labels_, model.confidence_, model.cluster_names_)
    outputs.Assignment(found.collection, *columns).write(draft, links)
    write_report(f"{draft}/{REPORT}", found)


def _stores_of(job: Job | None) -> list[str]:
    return [job.array] if job and job.ingested else []


def suggest(args: Namespace) -> None:
    """From a result, or from data alone, to the next questions."""
    if args.count > MAX_QUESTIONS:
        raise ValueError(f"--count may be at most {MAX_QUESTIONS:,}, got {args.count:,}")
    first = absolute(args.source)
    folder = result_of(first)
    job = read_job(folder) if folder else None
    out = absolute(args.out or f"{job.folder if job else '.'}/questions.html")
    if not out.lower().endswith((".html", ".htm", ".csv")):
        raise ValueError(f"--out must end in .html or .csv, got {redact(out)}")
    is_table = out.lower().endswith(".csv")
    inputs = inputs_of(args, *[job.array] if job else [])
    with outputs.claim_file(out, inputs, args.overwrite) as output:
        model, source = _subject(args, first, job)
        tables = tables_of(args, source, job)
        with running(args, source.n_bytes), scratch_store(source, output) as store:
            collection = source.open(store, *_stores_of(job), overwrite=False)
            evidence = tables.about(collection)
            if not (job or args.data):
                model.fit(collection.data, **rounds.fit_keywords(evidence))
            links = rounds.suggest(model, collection, evidence, job, args.count)
            if not len(links):
                say("Nothing to ask: the answers so far settle every pair that was considered.")
                return
            (outputs.write_open_pairs if is_table else write_questions)(output, collection, links)
    for note in evidence.notes:
        say(note)
    say(f"Wrote {len(links):,} pairs to {out}.")
    step = "Fill in the last column" if is_table else "Open it in a browser, answer, save"
    say(f"{step}, and give that file to `dlms cluster --pairs` with the earlier ones.")


def _subject(args: Namespace, first: str, job: Job | None) -> tuple[Any, Source]:
    """The model and the data that ``suggest`` asks about."""
    if not (job or args.data):
        source = source_of(args, first)
        return _new_model(args, source), source
    if args.clusters != "auto" or asked_preprocessing(args) != Preprocessing():
        raise ValueError("--clusters and the options for images are settled in a fitted model")
    model = _load_clusters(first)
    absent = job.absent if job and args.absent == "error" else args.absent
    data = job.array if job and not args.data else args.data
    try:
        return model, find_source_for(model, data, absent, exclusions(args, data, job))
    except FileNotFoundError:
        if args.data:
            raise
        raise FileNotFoundError(
            f"the data of this result are no longer at {redact(data)}; "
            "give their place after it: dlms suggest RESULT DATA"
        ) from None


def assign(args: Namespace) -> None:
    """From a model and new items to their clusters."""
    out = args.out and absolute(args.out)
    with ExitStack() as stack:
        results = output = None
        if out and not out.lower().endswith(".csv"):
            if is_result(out):
                raise FileExistsError(f"{redact(out)} holds a clustering; choose another --out")
            folder = outputs.claim_folder(out, ASSIGNMENT, inputs_of(args), args.overwrite)
            results = stack.enter_context(folder)
            output = results.output
        elif args.folders:
            raise ValueError("--folders needs --out DIR")
        elif out:
            output = stack.enter_context(outputs.claim_file(out, inputs_of(args), args.overwrite))
        model = _load_clusters(args.model)
        source = find_source_for(model, args.data, args.absent, args.exclude)
        _check_folders(args, source)
        with running(args, source.n_bytes), scratch_store(source, output) as store:
            collection = source.open(store, overwrite=False)
            labels, confidence = model.assign(collection.data)
        names = getattr(model, "cluster_names_", {})
        found = outputs.Assignment(collection, labels, confidence, names)
        if results:
            with results.writing(collection) as draft:
                found.write(draft, args.folders)
        elif output:
            found.write_table(output)
        else:
            sys.stdout.writelines(found.lines())
    placed = np.count_nonzero(labels >= 0)
    summary = (
        f"Placed {placed:,} of {len(labels):,} items; {len(labels) - placed:,} fit no cluster."
    )
    for line in (summary, *skipped_note(collection.skipped), *[f"Wrote {out}."] * bool(out)):
        say(line, aside=not out)


def _load_clusters(path: str) -> Any:
    model = load_model(path)
    if not hasattr(model, "assign"):
        raise ValueError(
            f"{redact(path)} is a {type(model).__name__} model, which has no clusters; "
            "use one from `dlms cluster`"
        )
    if not hasattr(model, "labels_"):
        raise ValueError(f"{redact(path)} holds a model that was never fitted, or is damaged")
    return model


def _new_model(args: Namespace, source: Source, **options: Any) -> Any:
    if args.clusters != "auto" and args.clusters > source.items.count:
        raise ValueError(f"--clusters {args.clusters} is more than the {source.items.count} items")
    return dlms_dist.ConstrainedClustering(args.clusters, random_state=args.seed, **options)


def _check_folders(args: Namespace, source: Source) -> None:
    if not args.folders:
        return
    files = source.listing or source.catalogue
    if files is None:
        raise ValueError("--folders links to image files, and an array has none")
    if not os.path.isdir(files.folder):
        raise FileNotFoundError(f"--folders links to the images, and {files.folder} is gone")
    if is_url(args.out):
        raise ValueError("--folders needs an --out on a file system")
