"""What a user asks of a job, from Python or from the command line: its data and its answers."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd

from dlms_dist.io.catalogue import Preprocessing
from dlms_dist.io.locations import Location, absolute, redact
from dlms_dist.io.options import DataOptions
from dlms_dist.io.sheets import Sheet, as_text, from_frame, from_rows, is_frame, is_path, is_row
from dlms_dist.io.writing import require_apart
from dlms_dist.workflows.collection import Source, find_source
from dlms_dist.workflows.evidence import Tables, read_tables
from dlms_dist.workflows.jobs import Job


@dataclass(frozen=True)
class Wish:
    """What a user says of how images become rows. ``word`` is "auto" or "none", for features."""

    asked: Preprocessing
    word: str | None = None

    @classmethod
    def of(cls, size: Any, colour: bool | None, features: Location | None) -> Wish:
        """From users' keywords."""
        word = str(features) if features in ("auto", "none") else None
        if word == "auto" and (size, colour) != (None, None):
            raise ValueError(
                "--size, --colour and --grey keep pixels, so leave out --features auto"
            )
        return cls(Preprocessing.of(size, colour, None if word else features), word)

    @property
    def is_silent(self) -> bool:
        return self == Wish(Preprocessing())

    def is_open(self, job: Job | None) -> bool:
        """Whether the features are yet to be chosen, in a job that goes on from ``job``."""
        return self.word == "auto" or (self.is_silent and not (job and job.preprocessing))


def source_for(data: Any, wish: Wish, options: DataOptions, job: Job | None) -> Source:
    """``data``, to be ingested as in the ``wish`` or, if that says nothing, as for ``job``."""
    asked = wish.asked
    recipe = job.preprocessing if job and wish.is_silent else asked
    source = find_source(data, recipe, options=options, earlier=job.description if job else None)
    stored = source.catalogue and source.catalogue.preprocessing
    agrees = stored and all(
        value in (None, getattr(stored, name)) for name, value in vars(asked).items()
    )
    has_network = wish.word == "none" and stored and stored.features
    if has_network or not (asked == Preprocessing() or source.listing or agrees):
        raise ValueError(
            "--size, --colour, --grey and --features are for a folder of images, and "
            f"{redact(source.location) or 'data'} {f'holds {stored}' if stored else 'is an array'}"
        )
    return source


def inputs_among(values: Iterable[Any], checkpoint: Location | None = None) -> list[Location]:
    """The paths that a job reads. Its ``checkpoint`` must not replace one of the others."""
    inputs = [value for value in values if is_path(value) and value]
    if checkpoint:
        require_apart([absolute(checkpoint)], inputs)
        inputs.append(checkpoint)
    return inputs


@dataclass(frozen=True)
class Given:
    """A user's answers, not yet read. ``cluster_collection`` lists the forms that they take."""

    pairs: Sequence[Location | Sheet]
    groups: Sequence[Location | Sheet]
    labels: Any
    column: str | None

    @classmethod
    def of(
        cls, pairs: Any = None, groups: Any = None, labels: Any = None, column: str | None = None
    ) -> Given:
        """From users' keywords."""
        if column and labels is None:
            raise ValueError("--column needs --labels FILE")
        return cls(
            _tables("pairs", pairs, "(a, b, relation)"),
            _tables("groups", groups, "lists of items"),
            labels,
            column,
        )

    @property
    def paths(self) -> list[Location]:
        """Those of the answers that are in files."""
        return inputs_among([*self.pairs, *self.groups, self.labels])

    def read(self, source: Source, job: Job | None = None, private: str | None = None) -> Tables:
        """Check them against ``source``. A table that ``job`` wrote is read for what was edited."""
        if private and self.labels is None:
            raise ValueError("--private needs --labels FILE")
        labels = None if self.labels is None else _labels(self.labels, source)
        earlier = job.given_clusters(source) if job and labels else None
        return read_tables(source, self.pairs, labels, self.column, private, earlier, self.groups)


def _tables(name: str, given: Any, form: str) -> list[Location | Sheet]:
    """One table, or a list of them."""
    if given is None:
        return []
    if is_path(given):
        return [given]
    if is_frame(given):
        return [from_frame(name, given)]
    if isinstance(given, Mapping):
        raise TypeError(f"{name} must be a file, a data frame or a list of {form}, not a mapping")
    if is_row(given) and not isinstance(given, np.ndarray):
        given = list(given)
        if all(map(_is_table, given)):
            parts = (_tables(f"{name}[{number}]", part, form) for number, part in enumerate(given))
            return [table for part in parts for table in part]
    return [from_rows(name, given, form)]


def _is_table(value: Any) -> bool:
    is_nested = isinstance(value, list | np.ndarray) and all(map(is_row, value[:1]))
    return is_path(value) or is_frame(value) or is_nested


def _labels(given: Any, source: Source) -> Location | Sheet:
    if is_path(given):
        return given
    if is_frame(given):
        return from_frame("labels", given)
    if isinstance(given, Mapping) or (isinstance(given, pd.Series) and _names_items(given, source)):
        return Sheet("labels", None, [(item, _known(label)) for item, label in given.items()])
    if not is_row(given):
        raise TypeError(f"labels must be a file, a data frame, a dict or a list, got {given!r}")
    values = list(given)
    if any(map(is_row, values[:1])):
        return from_rows("labels", values, "(item, label)")
    if source.listing or source.catalogue or len(values) != source.items.count:
        raise ValueError(
            f"labels has {len(values):,} values that name no item; give {{item: label}}"
            + f", or one for each of the {source.items.count:,} rows"
            * (not (source.listing or source.catalogue))
        )
    rows = [(source.items.name(row), _known(label)) for row, label in enumerate(values)]
    return Sheet("labels", None, rows)


def _names_items(labels: pd.Series, source: Source) -> bool:
    """Whether its index holds items. Otherwise it is a column beside the data."""
    index = labels.index
    if index.name or index.dtype.kind not in "iu" or source.names is None:
        return True
    if index.equals(pd.RangeIndex(source.items.count)):
        return False
    raise ValueError(
        f"the index of labels starts {index[:3].tolist()}, which could be ids or rows. For ids, "
        "pass labels.to_dict(); for a label in each row, pass labels.to_numpy()"
    )


def _known(label: Any) -> str:
    """As in scikit-learn, the number -1 is an unknown label."""
    text = as_text(label)
    return "" if text == "-1" and not isinstance(label, str | os.PathLike) else text
