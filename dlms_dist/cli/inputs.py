"""The commands' arguments as data, tables and models."""

import os
from argparse import Namespace
from typing import Any

import dlms_dist
from dlms_dist.cli.running import asked_preprocessing
from dlms_dist.cli.running import data_options as data_options
from dlms_dist.io.locations import Location, absolute
from dlms_dist.io.records import has_record
from dlms_dist.io.writing import recover
from dlms_dist.workflows.collection import Source
from dlms_dist.workflows.evidence import Tables
from dlms_dist.workflows.jobs import is_result
from dlms_dist.workflows.outputs import IMAGES, MODEL, RESULT
from dlms_dist.workflows.request import Given, Wish, inputs_among, source_for


def inputs_of(args: Namespace, *more: str) -> list[Location]:
    """Every path that the command reads. Its checkpoint must not replace one of the others."""
    given = vars(args)
    paths = [*more, *given.get("pairs", ()), *map(given.get, ("data", "labels", "features"))]
    if model := given.get("source") or given.get("model"):
        paths += _parts(absolute(model))
    return inputs_among([*paths, *data_options(args).paths], given.get("checkpoint"))


def _parts(path: str) -> list[str]:
    """A folder of results is read for its files, and others may be written beside them."""
    folder = result_of(path)
    return [f"{folder}/{name}" for name in (*RESULT, IMAGES)] if folder else [path]


def result_of(path: str) -> str | None:
    """The folder of results that ``path`` is, or is the model of."""
    folder = os.path.dirname(path) if os.path.basename(path) == MODEL else path
    return folder if is_result(folder) else None


def source_of(args: Namespace) -> Source:
    """The command's data, to be read and ingested as the options say."""
    return source_for(args.data, Wish(asked_preprocessing(args)), data_options(args), None)


def tables_of(args: Namespace, source: Source) -> Tables:
    """The pairs and labels files."""
    return Given.of(args.pairs, None, args.labels, args.column).read(source, None, args.private)


def load_model(path: str) -> Any:
    """The model at ``path``, or in the folder of results there."""
    recover(folder := absolute(path))
    return dlms_dist.load(f"{folder}/{MODEL}" if has_record(f"{folder}/{MODEL}") else path)
