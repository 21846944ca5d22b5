"""What the user knows, from pairs files and a labels file, in terms of a collection's rows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dlms_dist.io.answers import Answers, read_labels, read_pairs
from dlms_dist.io.examples import read_examples
from dlms_dist.io.locations import Location, absolute
from dlms_dist.io.sheets import Sheet
from dlms_dist.solvers.clustering.known import with_known
from dlms_dist.solvers.common.pairs import Pairs, check_pairs
from dlms_dist.workflows.collection import Source, skipped_note
from dlms_dist.workflows.result import Collection


@dataclass(frozen=True)
class Evidence:
    """``labels`` and ``private`` have a text for each row, or None where it is unknown."""

    pairs: Pairs
    labels: np.ndarray | None
    private: np.ndarray | None
    notes: list[str]

    @property
    def known_labels(self) -> np.ndarray | None:
        """The labels as numbers in the order of their first rows, and -1 for unknown."""
        if self.labels is None:
            return None
        numbers = {label: number for number, label in enumerate(self.label_names)}
        return np.array([numbers.get(label, -1) for label in self.labels])

    @property
    def label_names(self) -> list[str]:
        """The label that each number in ``known_labels`` stands for."""
        labels = () if self.labels is None else self.labels
        return [label for label in dict.fromkeys(labels) if label is not None]


@dataclass(frozen=True)
class Tables:
    """The user's files, read and checked against a source that is not open yet."""

    source: Source
    answers: Answers
    labels: dict[int, str] | None
    private: dict[int, str] | None

    def about(self, collection: Collection) -> Evidence:
        """The same by row, without what names a file that was skipped."""
        rows, notes = self.source.rows(collection), skipped_note(collection.skipped)
        notes += [*collection.notes, *self.answers.notes]
        links, same = rows[self.answers.links], self.answers.same
        usable = (links >= 0).all(axis=1)
        lost = np.flatnonzero(~usable)
        for index in lost[:5]:
            name = self.source.items.name(self.answers.links[index, np.argmin(links[index])])
            notes.append(
                f"{self.answers.where(index)}: left out a pair that names {name!r} "
                f"({collection.skipped[name]})."
            )
        if len(lost) > 5:
            notes.append(f"Left out {len(lost) - 5:,} more pairs that name skipped files.")
        pairs = check_pairs(links[usable & same], links[usable & ~same], collection.n_items)
        if unused := [item for item in self.labels or () if rows[item] < 0]:
            name = self.source.items.name(unused[0])
            notes.append(f"Left out {len(unused):,} labels of skipped files, such as {name!r}.")
        labels, private = (
            _by_row(column, rows, collection.n_items) for column in (self.labels, self.private)
        )
        return Evidence(pairs, labels, private, notes)


def read_tables(
    source: Source,
    pairs: Sequence[Location | Sheet] = (),
    labels: Location | Sheet | None = None,
    column: str | None = None,
    private: str | None = None,
    earlier: Mapping[int, int] | None = None,
    groups: Sequence[Location | Sheet] = (),
) -> Tables:
    """Read tables of pairs and groups, and the labels' ``column`` and their ``private`` one.

    ``earlier`` has each item's cluster in the result that the labels may be a correction of.
    """
    answers = read_pairs(pairs, source.items, groups)
    if labels and not isinstance(labels, Sheet) and os.path.isdir(folder := absolute(labels)):
        if column or private:
            raise ValueError(f"{folder} is a folder of examples, which has no columns to choose")
        found, notes = read_examples(folder, source.items, source.folder, source.names or ())
        return Tables(source, replace(answers, notes=[*answers.notes, *notes]), found, None)
    return Tables(
        source,
        answers,
        read_labels(labels, source.items, column, earlier=earlier) if labels else None,
        read_labels(labels, source.items, private) if labels and private else None,
    )


def _by_row(labels: dict[int, str] | None, rows: np.ndarray, n_rows: int) -> np.ndarray | None:
    if labels is None:
        return None
    values = np.full(n_rows + 1, None)  # the last takes those of skipped files
    values[rows[list(labels)]] = np.array(list(labels.values()), object)
    return values[:-1]


def keywords(pairs: Pairs) -> dict[str, Any]:
    """The pairs as estimators take them."""
    return {"must_link": pairs.must, "cannot_link": pairs.cannot}


def with_labels(pairs: Pairs, known: np.ndarray | None) -> Pairs:
    """``pairs`` and a few for each labelled row, not one for every two of them."""
    if known is None:
        return pairs
    implied = with_known(check_pairs(None, None, len(known)), known, np.random.default_rng(0))
    return combine(pairs, implied, len(known))


def combine(first: Pairs, second: Pairs, n_rows: int) -> Pairs:
    """Both sets of pairs. Where they disagree, the ``first`` stands."""
    extra = second.select(~np.isin(second.links @ [n_rows, 1], first.links @ [n_rows, 1]))
    must, cannot = np.vstack([first.must, extra.must]), np.vstack([first.cannot, extra.cannot])
    return check_pairs(must, cannot, n_rows)
