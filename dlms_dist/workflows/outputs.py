"""A folder of results, and the other files that jobs write."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from tempfile import TemporaryDirectory
from typing import Any

import fsspec
import numpy as np

from dlms_dist.blocks.plan import Plan
from dlms_dist.blocks.sources import as_data
from dlms_dist.io import stores
from dlms_dist.io.answers import NO_CLUSTER
from dlms_dist.io.catalogue import Catalogue, write_catalogue
from dlms_dist.io.folders import require_only_links, write_links
from dlms_dist.io.items import as_cell
from dlms_dist.io.locations import explained, is_url, redact
from dlms_dist.io.records import require_writable
from dlms_dist.workflows.ingest import require_shared
from dlms_dist.workflows.result import Collection

CLUSTERS = "clusters.csv"
MODEL = "model.zarr"
JOB = "job.zarr"
REPORT = "report.html"
SKIPPED = "skipped.csv"
LINKS = "clusters"
IMAGES = "images.zarr"

_CODES = "codes"
_LINES_AT_ONCE = 1 << 16


def require_free(location: str, overwrite: bool) -> None:
    """Refuse to replace an earlier result unless told to."""
    if not overwrite and stores.exists(location):
        raise FileExistsError(
            f"{redact(location)} exists; choose another --out, or pass --overwrite to replace it"
        )


@dataclass(frozen=True)
class ResultFolder:
    """A job's files, called ``names``, which replace those of an earlier job only at the end."""

    location: str
    names: tuple[str, ...]

    def check(self, overwrite: bool) -> None:
        """Fail now where writing the results would fail after the job."""
        if os.path.isfile(self.location):
            raise FileExistsError(f"{self.location} is a file, and the results need a folder")
        for name in self.names:
            path = f"{self.location}/{name}"
            require_free(path, overwrite)
            if name in (MODEL, JOB):
                require_writable(path, name.removesuffix(".zarr"))
            elif name == LINKS and os.path.lexists(path):
                require_only_links(path)
            elif os.path.isdir(path):
                raise FileExistsError(f"{path} is a folder; move it away")

    @contextmanager
    def writing(self) -> Iterator[str]:
        """A local folder to write in. If that succeeds, its files move into place."""
        parent = None if is_url(self.location) else self.location
        if parent:
            os.makedirs(parent, exist_ok=True)
        with TemporaryDirectory(prefix=".dlms-", dir=parent) as draft:
            yield draft
            self.check(overwrite=True)
            with explained(f"cannot write to {self.location}"):
                # clusters.csv is first to go and last to come, so it marks a whole result.
                for name in self.names:
                    if not parent:
                        stores.remove(f"{self.location}/{name}")
                    elif os.path.lexists(path := os.path.join(parent, name)):
                        os.rename(path, os.path.join(draft, f"{name}.old"))
                files, root = fsspec.url_to_fs(self.location)
                for name in reversed(self.names):
                    if not os.path.exists(path := os.path.join(draft, name)):
                        continue
                    if parent:
                        os.rename(path, os.path.join(parent, name))
                    else:
                        files.put(path, f"{root}/{name}", recursive=True)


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

    def write_table(self, path: str) -> None:
        """Write ``clusters.csv``."""
        texts = chain(self.collection.items or (), self.names.values())
        stores.write_text(path, self.lines(), _encoding(texts))

    def write(self, folder: str, links: bool) -> None:
        """Write the table, the files that were skipped and, if asked, folders of links."""
        files = self.collection
        self.write_table(f"{folder}/{CLUSTERS}")
        _write_skipped(f"{folder}/{SKIPPED}", files.skipped)
        if links:
            assert files.folder and files.items
            groups = map(_spell, self.clusters.tolist())
            write_links(f"{folder}/{LINKS}", files.folder, files.items, groups)


def _write_skipped(path: str, skipped: Mapping[str, str]) -> None:
    if skipped:
        lines = [f"{as_cell(name)},{as_cell(reason)}\n" for name, reason in skipped.items()]
        stores.write_text(path, ["item,reason\n", *lines], _encoding(skipped))


def _spell(cluster: int) -> str:
    return NO_CLUSTER if cluster < 0 else str(cluster)


def _encoding(names: Iterable[str]) -> str:
    # Excel garbles other letters without the byte-order mark, and scripts trip over it.
    return "utf-8" if all(map(str.isascii, names)) else "utf-8-sig"


def check_codes_target(location: str, overwrite: bool) -> None:
    """Refuse a place that ``write_codes`` must not write to."""
    if stores.store_state(location, _CODES) == "whole":
        require_free(location, overwrite)


def write_codes(location: str, codes: Any, collection: Collection) -> None:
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
    numbers = blocks.place(list(map(range, edges[:-1], edges[1:])))
    with stores.replacing(location, _CODES, resumable=False) as draft:
        stores.begin_store(draft, _CODES, codes.shape, codes.dtype, step)
        require_shared(blocks.runner, draft, "zarr.json")
        written = blocks.sum("write-codes", stores.write_rows, numbers, location=draft)
        if collection.items and collection.folder:
            items, skipped = list(collection.items), dict(collection.skipped)
            write_catalogue(draft, Catalogue(collection.folder, items, skipped))
        stores.finish_store(draft, int(written))


def write_open_pairs(path: str, collection: Collection, links: np.ndarray) -> None:
    """Write a pairs file whose last column is for the user to fill in."""
    first, second = (collection.names(column) for column in links.T)
    lines = [f"{as_cell(a)},{as_cell(b)},\n" for a, b in zip(first, second, strict=True)]
    stores.write_text(path, ["a,b,relation\n", *lines], _encoding(lines))
