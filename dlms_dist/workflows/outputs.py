"""A folder of results, and the other files that jobs write."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from dlms_dist.blocks.plan import Plan
from dlms_dist.blocks.sources import as_data
from dlms_dist.io import files, stores
from dlms_dist.io.answers import NO_CLUSTER
from dlms_dist.io.catalogue import Catalogue, write_catalogue
from dlms_dist.io.items import as_cell
from dlms_dist.io.links import require_only_links, write_links
from dlms_dist.io.locations import Location, absolute
from dlms_dist.io.records import record_exists, require_replaceable
from dlms_dist.io.writing import Output, claim, contents, require_apart, require_free, write_text
from dlms_dist.workflows.collection import Source
from dlms_dist.workflows.ingest import KIND, require_shared
from dlms_dist.workflows.result import Collection

CLUSTERS = "clusters.csv"
MODEL = "model.zarr"
JOB = "job.zarr"
REPORT = "report.html"
SKIPPED = "skipped.csv"
LINKS = "clusters"
IMAGES = "images.zarr"
#: What ``dlms assign`` and ``dlms cluster`` write. The table marks the rest as whole.
ASSIGNMENT = (CLUSTERS, SKIPPED, LINKS)
RESULT = (*ASSIGNMENT, REPORT, MODEL, JOB)

_CODES = "codes"
_LINES_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class ResultFolder:
    """A job's files, called ``names``, which replace those of an earlier job only at the end."""

    output: Output
    names: tuple[str, ...]

    def check(self, overwrite: bool) -> None:
        """Fail now where writing the results would fail after the job."""
        for name in self.names:
            path = f"{self.output.location}/{name}"
            require_free(path, overwrite)
            if name in (MODEL, JOB):
                require_replaceable(path, name.removesuffix(".zarr"))
            elif name != LINKS:
                _require_no_folder(path)
            elif contents(path):
                require_only_links(path)

    def image_stores(self, source: Source) -> list[str]:
        """Where to ingest images, and then the store, if any, that an earlier result needs."""
        own = f"{self.output.location}/{IMAGES}"
        if not source.listing or set(self.names).isdisjoint(contents(self.output.location)):
            return [own]
        stores.store_state(own, KIND)  # which refuses what is not ours to replace
        return [f"{self.output.draft}/{IMAGES}", own]

    @contextmanager
    def writing(self, collection: Collection) -> Iterator[str]:
        """A folder to write in. If that succeeds, its files move into place, with new images."""
        draft = self.output.draft
        self._discard()  # what a killed job left
        try:
            yield draft
            self.check(overwrite=True)
        except BaseException:
            self._discard()
            raise
        is_drafted = getattr(collection.data.source, "store", None) == absolute(f"{draft}/{IMAGES}")
        self.output.commit((*self.names, *[IMAGES] * is_drafted))

    def _discard(self) -> None:
        """Only the draft's images are of use to another job."""
        for name in set(self.names).intersection(files.names(self.output.draft)):
            files.remove(f"{self.output.draft}/{name}")


@contextmanager
def claim_folder(
    location: str, names: tuple[str, ...], inputs: Sequence[Location], overwrite: bool
) -> Iterator[ResultFolder]:
    """Be the one writer of a folder of results."""
    if os.path.isfile(location):
        raise FileExistsError(f"{location} is a file, and the results need a folder")
    require_apart([f"{location}/{name}" for name in names], inputs)
    with claim(location, resumable=JOB in names) as output:
        results = ResultFolder(output, names)
        results.check(overwrite)
        yield results


@contextmanager
def claim_file(location: str, inputs: Sequence[Location], overwrite: bool) -> Iterator[Output]:
    """Be the one writer of a table or a page."""
    require_apart([location], inputs)
    _require_no_folder(location)
    with claim(location, is_file=True) as output:
        require_free(location, overwrite)
        yield output


@contextmanager
def claim_model(location: str, inputs: Sequence[Location], overwrite: bool) -> Iterator[Output]:
    """Be the one writer of a model."""
    require_apart([location], inputs)
    require_replaceable(location, "model")
    with claim(location) as output:
        require_free(location, overwrite or not record_exists(location))
        yield output


def claim_codes(
    location: str, inputs: Sequence[Location], overwrite: bool
) -> AbstractContextManager[Output]:
    """Be the one writer of a store of codes."""
    require_apart([location], inputs)
    return stores.claim_store(location, _CODES, resumable=False, overwrite=overwrite)


def _require_no_folder(path: str) -> None:
    if os.path.isdir(path) or contents(path) not in ([], [os.path.basename(path)]):
        raise FileExistsError(f"{path} is a folder; move it away")


@dataclass(frozen=True)
class Assignment:
    """Each item's cluster, or -1, and the label of each cluster in which the user gave some."""

    collection: Collection
    clusters: np.ndarray
    confidence: np.ndarray
    names: Mapping[int, str]

    def lines(self) -> Iterator[str]:
        """The text of ``clusters.csv``, a part at a time, in the order of the items' names."""
        items, numbers = self.collection.items, range(len(self.clusters))
        order = numbers if items is None else sorted(numbers, key=items.__getitem__)
        ends = {number: "," + as_cell(name, "'") for number, name in self.names.items()}
        blank = "," * bool(ends)
        yield "item,cluster,confidence" + ",label" * bool(ends) + "\n"
        for first in range(0, len(order), _LINES_AT_ONCE):
            rows = order[first : first + _LINES_AT_ONCE]
            cells = rows if items is None else [as_cell(items[row]) for row in rows]
            columns = (cells, self.clusters[rows].tolist(), self.confidence[rows].tolist())
            yield "".join(
                f"{cell},{_spell(number)},{share:.3f}{ends.get(number, blank)}\n"
                for cell, number, share in zip(*columns, strict=True)
            )

    def write_table(self, path: Location) -> None:
        """Write ``clusters.csv``."""
        texts = chain(self.collection.items or (), self.names.values())
        write_text(path, self.lines(), _encoding(texts))

    def write(self, folder: str, links: bool) -> None:
        """Write the table, the files that were skipped and, if asked, folders of links."""
        found = self.collection
        self.write_table(f"{folder}/{CLUSTERS}")
        _write_skipped(f"{folder}/{SKIPPED}", found.skipped)
        if links:
            assert found.folder and found.items
            groups = map(_spell, self.clusters.tolist())
            write_links(f"{folder}/{LINKS}", found.folder, found.items, groups)


def _write_skipped(path: str, skipped: Mapping[str, str]) -> None:
    if skipped:
        lines = [f"{as_cell(name)},{as_cell(reason)}\n" for name, reason in skipped.items()]
        write_text(path, ["item,reason\n", *lines], _encoding(skipped))


def _spell(cluster: int) -> str:
    return NO_CLUSTER if cluster < 0 else str(cluster)


def _encoding(names: Iterable[str]) -> str:
    # Excel garbles other letters without the byte-order mark, and scripts trip over it.
    return "utf-8" if all(map(str.isascii, names)) else "utf-8-sig"


def write_codes(output: Output, codes: Any, collection: Collection) -> None:
    """Stream a lazy array, dense or sparse, from the workers into a dense store."""
    n_rows, width = codes.shape
    if hasattr(codes._meta, "toarray"):
        dense = np.empty((0, 0), codes.dtype)
        codes = codes.map_blocks(type(codes._meta).toarray, meta=dense)
    # Blocks are cut anew at the store's chunks, since two tasks must never share a chunk.
    tallest = max(codes.chunks[0])
    step = max(1, min(tallest, stores.CHUNK_BYTES // (width * codes.dtype.itemsize)))
    edges = (*range(0, n_rows, tallest // step * step), n_rows)
    blocks = as_data(codes, plan=Plan(edges, step)).blocks
    numbers = blocks.place(list(map(range, edges[:-1], edges[1:], strict=True)))
    with stores.replacing(output, _CODES, resumable=False, overwrite=True) as draft:
        stores.begin_store(draft, _CODES, codes.shape, codes.dtype, step)
        require_shared(blocks.runner, draft, "zarr.json")
        written = blocks.sum("write-codes", stores.write_rows, numbers, location=draft)
        if collection.items and collection.folder:
            items, skipped = list(collection.items), dict(collection.skipped)
            write_catalogue(draft, Catalogue(collection.folder, items, skipped))
        stores.finish_store(draft, int(written))


def write_open_pairs(path: Location, collection: Collection, links: np.ndarray) -> None:
    """Write a pairs file whose last column is for the user to fill in."""
    first, second = (collection.names(column) for column in links.T)
    lines = [f"{as_cell(a)},{as_cell(b)},\n" for a, b in zip(first, second, strict=True)]
    write_text(path, ["a,b,relation\n", *lines], _encoding(lines))
