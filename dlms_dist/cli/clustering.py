"""The commands ``cluster``, ``recut``, ``suggest`` and ``assign``."""

import os
import sys
import time
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from dlms_dist.api.asking import ask, claim_questions, is_table
from dlms_dist.api.clustering import cluster_collection, new_model
from dlms_dist.api.place import placed_by
from dlms_dist.api.result import Result
from dlms_dist.api.saving import require_links
from dlms_dist.cli.inputs import data_options, inputs_of, load_model, result_of
from dlms_dist.cli.running import running, say
from dlms_dist.cli.summary import announce
from dlms_dist.io.locations import absolute, redact
from dlms_dist.workflows import outputs, rounds
from dlms_dist.workflows.choosing import choose_features
from dlms_dist.workflows.collection import find_source_for, scratch_store, skipped_note
from dlms_dist.workflows.jobs import is_result, read_job
from dlms_dist.workflows.outputs import ASSIGNMENT
from dlms_dist.workflows.request import Given, Wish, source_for

_ANSWERS = ("pairs", "groups", "labels", "column")
#: The options that ``cluster_collection`` takes under the same names.
_SAME = ("features", "size", "colour", "previous", "out", "overwrite", "folders", "method")


def cluster(args: Namespace) -> Result:
    """From data and pairs to a folder of results."""
    started = time.monotonic()
    with placed_by(partial(running, args)):
        result = cluster_collection(
            args.data,
            n_clusters=args.clusters,
            random_state=args.seed,
            **_picked(args, *_ANSWERS, *_SAME, "checkpoint"),
            **data_options(args).given,
        )
    announce(result, started)
    return result


def _picked(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names}


def load_result(path: str) -> Result:
    """The result that ``path`` is the folder of, or the model of."""
    job = read_job(result_of(absolute(path)) or path)
    return Result(job, _load_clusters(job.folder))


def recut(args: Namespace) -> None:
    """From a folder of results to another, with more clusters or fewer."""
    started = time.monotonic()
    result = load_result(args.source).recut(args.clusters)
    with placed_by(partial(running, args)):
        result.save(args.out, overwrite=args.overwrite, folders=args.folders)
    announce(result, started)


def suggest(args: Namespace) -> None:
    """From a result, or from data alone, to the next questions."""
    folder = result_of(absolute(args.source))
    out = absolute(args.out or f"{folder or '.'}/questions.html")
    wish = Wish.of(args.size, args.colour, args.features)
    if (folder or args.data) and not (args.clusters == "auto" and wish.is_silent):
        raise ValueError("--clusters and the options for images are settled in a fitted model")
    if folder:
        keywords = _picked(args, *_ANSWERS, "overwrite", "data") | data_options(args).given
        with placed_by(partial(running, args)):
            asked = load_result(folder).suggest(args.count, out=out, **keywords)
        count, notes = len(asked), asked.attrs["notes"]
    else:
        count, notes = _suggest_without_result(args, wish, out)
    if not count:
        say("Nothing to ask: the answers so far settle every pair that was considered.")
        return
    for note in notes:
        say(note)
    say(f"Wrote {count:,} pairs to {out}.")
    step = "Fill in the last column" if is_table(out) else "Open it in a browser, answer, save"
    say(f"{step}, and give that file to `dlms cluster --pairs` with the earlier ones.")


def _suggest_without_result(args: Namespace, wish: Wish, out: str) -> tuple[int, list[str]]:
    """For a model and its data, or for data that are clustered first."""
    given, options = Given.of(**_picked(args, *_ANSWERS)), data_options(args)
    inputs = inputs_of(args, *map(str, given.paths), *options.paths)
    with claim_questions(out, args.count, inputs, args.overwrite) as output:
        if args.data:
            model = _load_clusters(args.source)
            source = find_source_for(model, args.data, options=options)
        else:
            source = source_for(args.source, wish, options, None)
            model = new_model(source, args.clusters, args.seed)
        tables = given.read(source)
        with running(args, source.n_bytes), scratch_store(source, output) as store:
            notes: list[str] = []
            if source.listing and not args.data and wish.is_open(None):
                source, notes = choose_features(tables, os.path.dirname(store))
            collection = source.open(store, overwrite=False)
            evidence = tables.about(collection)
            if not args.data:
                model.fit(collection.data, **rounds.fit_keywords(evidence))
            links = rounds.suggest(model, collection, evidence, None, args.count)
            ask(output, collection, links)
    return len(links), evidence.notes + notes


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
        source = find_source_for(model, args.data, options=data_options(args))
        if args.folders:
            require_links(source.folder, out)
        with running(args, source.n_bytes):
            found = rounds.assign(model, source, output)
        labels, collection = found.clusters, found.collection
        if results:
            with results.writing() as draft:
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
