"""The commands' arguments as data, tables and models."""

import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dlms_dist
from dlms_dist.cli.running import asked_preprocessing
from dlms_dist.cli.running import data_options as data_options
from dlms_dist.io.catalogue import Preprocessing
from dlms_dist.io.locations import absolute, redact
from dlms_dist.io.records import has_record
from dlms_dist.io.writing import recover, require_apart
from dlms_dist.workflows.collection import Source, find_source, is_image_folder
from dlms_dist.workflows.evidence import Tables, read_tables
from dlms_dist.workflows.jobs import Job, is_result
from dlms_dist.workflows.outputs import IMAGES, MODEL, RESULT


def inputs_of(args: Namespace, *more: str) -> list[str]:
    """Every path that the command reads. Its checkpoint must not replace one of the others."""
    given = vars(args)
    paths = [*more, *given.get("pairs", ()), *map(given.get, ("data", "labels", "features"))]
    if model := given.get("source") or given.get("model"):
        paths += _parts(absolute(model))
    paths += data_options(args).paths
    inputs = [path for path in paths if path]
    if checkpoint := given.get("checkpoint"):
        require_apart([absolute(checkpoint)], inputs)
        inputs.append(checkpoint)
    return inputs


def _parts(path: str) -> list[str]:
    """A folder of results is read for its files, and others may be written beside them."""
    folder = result_of(path)
    return [f"{folder}/{name}" for name in (*RESULT, IMAGES)] if folder else [path]


def result_of(path: str) -> str | None:
    """The folder of results that ``path`` is, or is the model of."""
    folder = os.path.dirname(path) if os.path.basename(path) == MODEL else path
    return folder if is_result(folder) else None


def source_of(args: Namespace, data: str, job: Job | None = None) -> Source:
    """``data``, to be ingested as the options say or, if they say nothing, as for ``job``."""
    asked = asked_preprocessing(args)
    given = asked != Preprocessing()
    recipe = job.preprocessing if job and not given else asked
    options = replace(data_options(args), exclude=tuple(exclusions(args, data, job)))
    source = find_source(data, recipe, options=options)
    stored = source.catalogue and source.catalogue.preprocessing
    agrees = stored and all(
        value in (None, getattr(stored, name)) for name, value in vars(asked).items()
    )
    if given and not source.listing and not agrees:
        raise ValueError(
            "--size, --colour, --grey and --features are for a folder of images, and "
            f"{redact(source.location)} {f'holds {stored}' if stored else 'is an array'}"
        )
    return source


def exclusions(args: Namespace, data: str, job: Job | None = None) -> Sequence[str]:
    """What ``--exclude`` says or, if it says nothing, what ``job`` left out of a folder."""
    return args.exclude or (job.exclude if job and is_image_folder(absolute(data)) else ())


def tables_of(args: Namespace, source: Source, job: Job | None = None) -> Tables:
    """The pairs and labels files. A table that ``job`` wrote is read for what was edited."""
    private = getattr(args, "private", None)
    if not args.labels and (args.column or private):
        raise ValueError(f"--{'private' if private else 'column'} needs --labels FILE")
    earlier = job.given_clusters(source) if job and args.labels else None
    return read_tables(source, args.pairs, args.labels, args.column, private, earlier=earlier)


def load_model(path: str) -> Any:
    """The model at ``path``, or in the folder of results there."""
    recover(folder := absolute(path))
    return dlms_dist.load(f"{folder}/{MODEL}" if has_record(f"{folder}/{MODEL}") else path)
