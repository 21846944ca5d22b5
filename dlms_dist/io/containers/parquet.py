"""Some rows of some columns of a Parquet file, in memory that does not grow with its groups."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from dlms_dist.io.containers.pages import Spliced, find_pages
from dlms_dist.io.containers.shards import by_part, edges_of
from dlms_dist.io.containers.stored import StoredFile

#: What is decoded at once: a row group up to this size, or a part of a larger one.
_BATCH_BYTES = 1 << 22
#: Without a buffer, pyarrow reads a column's whole chunk before it decodes any of it.
_BUFFER_BYTES = 1 << 14


@dataclass(frozen=True)
class Footer:
    """What a file says of itself. ``leaves`` numbers the stored columns, by their dotted paths."""

    metadata: Any
    schema: Any
    edges: np.ndarray
    leaves: dict[str, int]

    def leaf(self, column: str) -> int:
        """The one stored column that a plain column, a list or a struct's field comes to."""
        if column in self.leaves:
            return self.leaves[column]
        return next(place for path, place in self.leaves.items() if path.startswith(f"{column}."))

    def chunk(self, group: int, column: str) -> Any:
        """A column's ``ColumnChunkMetaData`` in a row group."""
        return self.metadata.row_group(group).column(self.leaf(column))

    def n_bytes(self, group: int, column: str) -> int:
        """About what that chunk takes once it is decoded."""
        chunk = self.chunk(group, column)
        return max(chunk.total_uncompressed_size, 4 * chunk.num_values)

    def is_large(self, group: int, columns: Sequence[str]) -> bool:
        """Whether these columns of the group are too much to decode for the sake of a part."""
        return self.n_bytes(group, columns[0]) * len(columns) > _BATCH_BYTES


@contextmanager
def _opened(stored: StoredFile) -> Iterator[BinaryIO]:
    try:
        with stored.open() as file:
            yield file
    except MemoryError:
        raise
    except (pa.ArrowException, IndexError, KeyError) as error:
        raise ValueError(f"{stored.name} is not a whole, sound Parquet file: {error}") from None


@lru_cache(maxsize=4)
def read_footer(stored: StoredFile) -> Footer:
    """Kept, since a wide table's takes longer to parse than a piece of its rows to read."""
    with _opened(stored) as file:
        parquet = pq.ParquetFile(file)
    metadata = parquet.metadata
    counts = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    leaves = {column.path: place for place, column in enumerate(parquet.schema)}
    return Footer(metadata, parquet.schema_arrow, edges_of(counts), leaves)


@lru_cache(maxsize=64)
def _pages(stored: StoredFile, group: int, columns: tuple[str, ...]) -> list[np.ndarray]:
    footer = read_footer(stored)
    n_rows = footer.metadata.row_group(group).num_rows
    with _opened(stored) as file:
        try:
            return [find_pages(file, footer.chunk(group, name), n_rows) for name in columns]
        except ValueError as error:
            raise pa.ArrowInvalid(error) from None


@dataclass(frozen=True, eq=False)
class ParquetColumns:
    """``columns`` of a file. ``pages`` has those of each large group, or they are found on use."""

    file: StoredFile
    columns: tuple[str, ...]
    pages: Mapping[int, list[np.ndarray]] = field(default_factory=dict)

    def indexed(self) -> ParquetColumns:
        """With every group's pages, so that no worker has to look for them."""
        footer = read_footer(self.file)
        groups = range(len(footer.edges) - 1)
        large = [group for group in groups if footer.is_large(group, self.columns)]
        return replace(self, pages={g: _pages(self.file, g, self.columns) for g in large})

    def unindexed(self) -> ParquetColumns:
        """Reading each group from its start, which counts rows rightly even if they are ragged."""
        return replace(self, pages={g: [p[:1] for p in pages] for g, pages in self.pages.items()})

    def whole(self) -> Any:
        """All of the one column."""
        with _opened(self.file) as file:
            table = self._reader(file).read(list(self.columns), use_threads=False)
        return _inner(table, self.columns[0])

    def cells(self, rows: np.ndarray) -> Iterator[Any]:
        """The one column's values in these rising rows, as Python's objects."""
        for _, _, values in self.read(rows):
            yield from values.to_pylist()

    def read(self, rows: np.ndarray) -> Iterator[tuple[int, int, Any]]:
        """Arrow arrays of these rising rows, each after its column's place and its first row's."""
        footer = read_footer(self.file)
        with _opened(self.file) as file:
            plain, view = self._reader(file), Spliced(file)
            spliced = self._reader(view, buffer_size=_BUFFER_BYTES)
            for group, first, own in by_part(rows, footer.edges):
                if group not in self.pages and not footer.is_large(group, self.columns):
                    table = plain.read_row_group(group, list(self.columns), use_threads=False)
                    table = _take(table, own)
                    for place, name in enumerate(self.columns):
                        yield place, first, _inner(table, name)
                    continue
                pages = self.pages.get(group) or _pages(self.file, group, self.columns)
                for place, name in enumerate(self.columns):
                    for done, values in _stream(
                        footer, spliced, view, group, name, pages[place], own
                    ):
                        yield place, first + done, values

    def _reader(self, file: Any, buffer_size: int = 0) -> Any:
        return pq.ParquetFile(
            file,
            metadata=read_footer(self.file).metadata,
            buffer_size=buffer_size,
            pre_buffer=False,
            page_checksum_verification=True,
        )


def _stream(
    footer: Footer,
    reader: Any,
    view: Spliced,
    group: int,
    column: str,
    pages: np.ndarray,
    rows: np.ndarray,
) -> Iterator[tuple[int, Any]]:
    """Some ``rows`` of one chunk, a batch at a time, each after the count of those before it."""
    n_rows = int(footer.edges[group + 1] - footer.edges[group])
    most = max(1, _BATCH_BYTES * n_rows // footer.n_bytes(group, column))
    starts = np.searchsorted(pages[:, 0], rows, side="right") - 1
    done = 0
    for run in np.split(rows, np.flatnonzero(np.diff(starts) > 1) + 1):
        page, stop = pages[starts[done]], done + len(run)
        view.start_at(footer.chunk(group, column), page)
        # Batches of equal size end with the run, so that no more is decoded.
        row, span = int(page[0]), int(run[-1] + 1 - page[0])
        size = -(-span // -(-span // most))
        batches = reader.iter_batches(size, [group], [column], use_threads=False)
        while done < stop:
            if not (batch := next(batches, None)):
                raise pa.ArrowInvalid(f"the column {column!r} ends before its last row")
            inside = rows[done : min(stop, np.searchsorted(rows, row + len(batch)))]
            if len(inside):
                yield done, _inner(_take(batch, inside - row), column)
            row, done = row + len(batch), done + len(inside)


def _take(table: Any, rows: np.ndarray) -> Any:
    is_run = rows[-1] - rows[0] < len(rows)
    return table.slice(rows[0], len(rows)) if is_run else table.take(rows)


def _inner(table: Any, column: str) -> Any:
    """A column or, for a name such as image.bytes, that field of a struct."""
    is_own = table.schema.get_field_index(column) >= 0
    return (table if is_own else pa.table(table).flatten()).column(column)
