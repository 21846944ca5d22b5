"""The commands' arguments as data, tables and models."""

from argparse import Namespace
from typing import Any

import dlms_dist
from dlms_dist.cli.running import asked_preprocessing
from dlms_dist.io.catalogue import Preprocessing
from dlms_dist.io.locations import absolute, redact
from dlms_dist.io.stores import exists
from dlms_dist.workflows.collection import Source, find_source
from dlms_dist.workflows.evidence import Tables, read_tables
from dlms_dist.workflows.outputs import MODEL


def source_of(args: Namespace, data: str, inherited: Preprocessing | None = None) -> Source:
    """``data``, to be ingested as the options say or, if they say nothing, as ``inherited``."""
    asked = asked_preprocessing(args)
    given = asked != Preprocessing()
    source = find_source(data, asked if given else inherited, args.absent)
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


def tables_of(args: Namespace, source: Source) -> Tables:
    """The pairs and labels files."""
    private = getattr(args, "private", None)
    if not args.labels and (args.column or private):
        raise ValueError(f"--{'private' if private else 'column'} needs --labels FILE")
    return read_tables(source, args.pairs, args.labels, args.column, private)


def load_model(path: str) -> Any:
    """The model at ``path``, or in the folder of results there."""
    inside = f"{absolute(path)}/{MODEL}"
    return dlms_dist.load(inside if exists(inside) else path)
