"""The commands ``cluster``, ``suggest`` and ``assign``."""

import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

import dlms_dist
from dlms_dist.cli.inputs import exclusions, inputs_of, load_model, result_of, source_of, tables_of
from dlms_dist.cli.running import asked_preprocessing, running, say
from dlms_dist.io.catalogue import Preprocessing
from dlms_dist.io.locations import absolute, is_url, redact
from dlms_dist.io.records import require_writable
from dlms_dist.io.writing import contents
from dlms_dist.report.page import write_report
from dlms_dist.report.questions import MAX_QUESTIONS, write_questions
from dlms_dist.workflows import outputs, rounds
from dlms_dist.workflows.collection import Source, find_source_for, scratch_store, skipped_note
from dlms_dist.workflows.identity import identify
from dlms_dist.workflows.jobs import Job, is_result, read_job, write_job
from dlms_dist.workflows.outputs import ASSIGNMENT, JOB, MODEL, REPORT, RESULT
from dlms_dist.workflows.result import Clustering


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
                model.save(f"{draft}/{MODEL}")
                write_job(draft, out, source, found, items, evidence)
                verdicts = (model.labels_, model.confidence_, model.cluster_names_)
                outputs.Assignment(collection, *verdicts).write(draft, args.folders)
                write_report(f"{draft}/{REPORT}", found)
    for line in _summary(found, evidence.labels, previous):
        say(line)
    held = set(contents(out)) - {JOB}
    written = ", ".join(name for name in RESULT if name in held)
    say(f"Wrote {written} to {out} in {time.monotonic() - started:.1f} s.")
    return found


def _stores_of(job: Job | None) -> list[str]:
    return [job.array] if job and job.ingested else []


def _summary(found: Clustering, labels: Any, previous: np.ndarray | None) -> Iterator[str]:
    collection, model, pairs, held = found.collection, found.model, found.pairs, found.held_out
    sizes = np.unique(model.labels_[model.labels_ >= 0], return_counts=True)[1]
    rows = collection.preprocessing or f"shape {collection.data.item_shape}"
    yield f"Items:    {collection.n_items:,}, of {rows}"
    labelled = "" if labels is None else f"; {np.count_nonzero(labels):,} items labelled"
    yield f"Pairs:    {len(pairs.must):,} same, {len(pairs.cannot):,} different{labelled}"
    chosen = " (chosen automatically; --clusters N sets it)" * (model.n_clusters == "auto")
    spread = f", of {sizes.min():,} to {sizes.max():,} items" if len(sizes) else ""
    strays = collection.n_items - sizes.sum()
    yield f"Clusters: {len(sizes):,}{chosen}{spread}" + f"; {strays:,} fit none" * bool(strays)
    if held is None:
        yield "Score:    too few pairs to hold some out; `dlms suggest` asks for more"
    else:
        yield (
            f"Score:    {held.score:.1%} +/- {100 * held.error:.1f} on held-out pairs "
            f"({held.n_must:,} same, {held.n_cannot:,} different); "
            f"{held.baseline:.1%} +/- {100 * held.baseline_error:.1f} when clustered without pairs"
        )
    if previous is not None and (known := previous >= 0).any():
        moved = np.count_nonzero(model.labels_[known] != previous[known])
        yield f"Moved:    {moved:,} of {known.sum():,} items since the previous round"
    if doubtful := len(model.doubtful_pairs_):
        yield f"Doubts:   {doubtful:,} answers may be wrong; the report lists the likeliest"
    yield from found.notes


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
