"""A folder of results, and the other files that jobs write."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd

from dlms_dist.blocks.plan import Plan
from dlms_dist.blocks.sources import as_data
from dlms_dist.io import files, stores
from dlms_dist.io.catalogue import Catalogue, write_catalogue
from dlms_dist.io.examples import NO_CLUSTER
from dlms_dist.io.items import as_cell, printable
from dlms_dist.io.links import require_only_links, write_links
from dlms_dist.io.locations import Location
from dlms_dist.io.records import record_exists, require_replaceable
from dlms_dist.io.writing import Output, claim, contents, require_apart, require_free, write_text
from dlms_dist.workflows.collection import Source
from dlms_dist.workflows.ingest import KIND, require_shared
from dlms_dist.workflows.result import Collection

CLUSTERS = "clusters.csv"
PARQUET = "clusters.parquet"
MODEL = "model.zarr"
JOB = "job.zarr"
REPORT = "report.html"
SKIPPED = "skipped.csv"
LINKS = "clusters"
IMAGES = "images.zarr"
INPUT = "input.zarr"
METRIC = "metric.zarr"
#: What ``dlms assign`` and ``dlms cluster`` write. The table marks the rest as whole.
ASSIGNMENT = (CLUSTERS, PARQUET, SKIPPED, LINKS)
RESULT = (*ASSIGNMENT, REPORT, MODEL, JOB, METRIC, INPUT)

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
            elif name in (METRIC, INPUT):
                stores.store_state(path, name.removesuffix(".zarr"))
            elif name != LINKS:
                _require_no_folder(path)
            elif contents(path):
                require_only_links(path)

    def image_stores(self, source: Source) -> list[str]:
        """Where to ingest images, and then the store, if any, that an earlier result needs."""
        own = f"{self.output.location}/{IMAGES}"
        if not source.listing or set(self.names).isdisjoint(contents(self.output.location)):
            return [own]
        self.require_room_for_images()
        return [f"{self.output.draft}/{IMAGES}", own]

    def require_room_for_images(self) -> None:
        """Refuse to put images in place of what is not ours to replace."""
        stores.store_state(f"{self.output.location}/{IMAGES}", KIND)

    @contextmanager
    def writing(self, *, new_images: bool = False) -> Iterator[str]:
        """A folder to write in. If that succeeds, its files move into place, and its images."""
        draft = self.output.draft
        self._discard()  # what a killed job left
        try:
            yield draft
            self.check(overwrite=True)
        except BaseException:
            self._discard()
            raise
        self.output.commit((*self.names, *[IMAGES] * new_images))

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

    @classmethod
    def of(cls, collection: Collection, model: Any) -> Assignment:
        """That of the items that ``model`` was fitted on."""
        names = getattr(model, "cluster_names_", {})
        return cls(collection, model.labels_, model.confidence_, names)

    def frame(self, rows: np.ndarray | None = None) -> pd.DataFrame:
        """The table of some ``rows``, or of all: files by name, and other items in their order."""
        found, chosen = self.collection, slice(None) if rows is None else rows
        clusters = self.clusters[chosen].astype(np.int64)
        columns = {"item": item_column(found, chosen), "cluster": clusters}
        table = pd.DataFrame(columns | {"confidence": self.confidence[chosen]}, index=rows)
        if self.names:
            table["label"] = table["cluster"].map(self.names).astype("str")
        if rows is None and found.skipped:
            table.attrs["skipped"] = {printable(name): why for name, why in found.skipped.items()}
        is_files = rows is None and found.items is not None and found.ids is None
        return table.sort_values("item") if is_files else table

    def lines(self) -> Iterator[str]:
        """The text of ``clusters.csv``, a part at a time."""
        return table_lines(self.frame(), by_id=self.collection.ids is not None)

    def write_table(self, path: Location) -> None:
        """Write ``clusters.csv``."""
        texts = [*(self.collection.items or ()), *self.names.values()]
        write_text(path, self.lines(), _encoding(texts))

    def write(self, folder: str, links: bool) -> None:
        """Write the tables, the files that were skipped and, if asked, folders of links."""
        found = self.collection
        self.write_table(f"{folder}/{CLUSTERS}")
        table = self.frame()
        table.attrs = {}
        files.write_bytes(f"{folder}/{PARQUET}", table.to_parquet(index=False))
        _write_skipped(f"{folder}/{SKIPPED}", found.skipped)
        if links:
            assert found.folder and found.items
            groups = map(_spell, self.clusters.tolist())
            write_links(f"{folder}/{LINKS}", found.folder, found.items, groups)


def item_column(collection: Collection, rows: np.ndarray | slice) -> Any:
    """What names these rows, in its own type."""
    if collection.items is None or collection.ids is not None:
        keys = collection.keys[rows]
        return pd.array(keys, "str") if keys.dtype == object else keys
    items = collection.items
    chosen = items[rows] if isinstance(rows, slice) else map(items.__getitem__, rows)
    return pd.array(list(map(printable, chosen)), "str")


def table_lines(table: pd.DataFrame, *, by_id: bool) -> Iterator[str]:
    """A table as CSV that no spreadsheet runs, a part at a time. Its items are ids or paths."""

    def cells(name: str, column: pd.Series) -> Iterable[str]:
        if name == "cluster":
            return map(_spell, column.tolist())
        if column.dtype.kind in "biuf":
            return map("{:.3f}".format if column.dtype.kind == "f" else str, column.tolist())
        guard = "'" if by_id or name == "label" else "./"
        return (as_cell(text, guard) for text in column.fillna("").tolist())

    yield ",".join(table.columns) + "\n"
    for first in range(0, len(table), _LINES_AT_ONCE):
        part = table.iloc[first : first + _LINES_AT_ONCE]
        rows = zip(*(cells(*column) for column in part.items()), strict=True)
        yield "".join(",".join(row) + "\n" for row in rows)


def write_lines(path: Location, lines: list[str]) -> None:
    """Write a small table."""
    write_text(path, lines, _encoding(lines))


def _write_skipped(path: str, skipped: Mapping[str, str]) -> None:
    if skipped:
        lines = [f"{as_cell(name)},{as_cell(reason)}\n" for name, reason in skipped.items()]
        write_lines(path, ["item,reason\n", *lines])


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
    first, second = (item_column(collection, rows) for rows in links.T)
    table = pd.DataFrame({"a": first, "b": second, "relation": ""})
    write_lines(path, list(table_lines(table, by_id=collection.ids is not None)))
