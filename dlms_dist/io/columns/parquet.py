"""A Parquet file, or a folder of them, as one table."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
lazy import pyarrow as pa

from dlms_dist.io.columns.table import (
    ItemTable,
    as_numbers,
    first_length,
    number_type,
    transposed,
    vector_type,
)
from dlms_dist.io.containers.parquet import ParquetColumns, read_footer
from dlms_dist.io.containers.shards import Shards, by_part, edges_of
from dlms_dist.io.containers.stored import Each, StoredFile
from dlms_dist.io.locations import redact

#: What pandas and Dask call an index that has no name.
_UNNAMED = ("__index_level_0__", "__null_dask_index__")
#: Rows in which the length of a file's vectors is looked for.
_HEAD_ROWS = 16


class ParquetTable(ItemTable):
    """The ``shards`` that ``location`` is or holds. ``each`` runs what visits every file."""

    def __init__(self, location: str, shards: Sequence[str], each: Each) -> None:
        name = redact(location)
        described = [found for found in each(_describe, shards) if found[1]]
        if not described:
            raise ValueError(f"{name} has no rows")
        self.location, self.name, self._each = location, name, each
        self.files, counts, self._schemas = zip(*described, strict=True)
        self.edges = edges_of(counts)
        schema = self._schemas[0]
        if len(set(schema.names)) < len(schema):
            raise ValueError(f"{self.files[0].name} has two columns of the same name")
        self.types = dict(zip(schema.names, schema.types, strict=True))
        index = (schema.pandas_metadata or {}).get("index_columns", ())
        # Each of several files may have counted its own rows.
        is_own = len(self.files) == 1 and _UNNAMED[1] not in index
        if len(index) == 1 and isinstance(index[0], str) and (is_own or index[0] not in _UNNAMED):
            self.index = index[0]
        for column in set(_UNNAMED) - {self.index}:
            self.types.pop(column, None)

    def column(self, name: str) -> Any:
        parts = self._each(ParquetColumns.whole, self.parts([name]))
        parts = [_undictionaried(part) for part in parts]
        for file, part in zip(self.files, parts, strict=True):
            if pa.types.is_integer(part.type) != pa.types.is_integer(parts[0].type):
                raise ValueError(
                    f"{name!r} is {part.type} in {file.name}, and {parts[0].type} in "
                    f"{self.files[0].name}"
                )
        tables = [pa.table({name: part}) for part in parts]
        return pa.concat_tables(tables, promote_options="permissive").column(0)

    def cells(self, name: str, rows: np.ndarray) -> list[Any]:
        parts = self.parts([name])
        return [cell for at, _, own in by_part(rows, self.edges) for cell in parts[at].cells(own)]

    def rows(self, columns: Sequence[str], id_column: str | None) -> Shards:
        shards = self._each(partial(ParquetRows.of, id_column=id_column), self.parts(columns))
        return Shards.of(self.name, shards)

    def where(self, row: int) -> str:
        at, _, own = next(by_part(np.array([row]), self.edges))
        return f"row {own[0]}" + f" of {self.files[at].name}" * (len(self.files) > 1)

    def parts(self, columns: Sequence[str]) -> list[ParquetColumns]:
        """These columns, or fields such as image.bytes, of each file."""
        for file, schema in zip(self.files, self._schemas, strict=True):
            held = set(schema.names)
            for name in columns:
                if name not in held and name.rpartition(".")[0] not in held:
                    raise ValueError(f"{file.name} has no column {name!r}, as the others have")
        return [ParquetColumns(file, tuple(columns)) for file in self.files]


def _describe(location: str) -> tuple[StoredFile, int, Any]:
    footer = read_footer(file := StoredFile.at(location))
    return file, int(footer.edges[-1]), footer.schema


def _undictionaried(column: Any) -> Any:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


@dataclass(frozen=True)
class ParquetRows:
    """A ``Shard``: one column of vectors or, unless ``is_list``, many of numbers."""

    source: ParquetColumns
    shape: tuple[int, int]
    dtype: np.dtype
    is_list: bool
    id_column: str | None
    costly = True

    @classmethod
    def of(cls, source: ParquetColumns, id_column: str | None) -> ParquetRows:
        """From the footer, the pages' headers and the first rows."""
        footer, columns = read_footer(source.file), source.columns
        n_rows, kinds = int(footer.edges[-1]), [footer.schema.field(c).type for c in columns]
        if len(columns) == 1 and (dtype := vector_type(kinds[0])):
            source = source.indexed()
            head = source.unindexed().read(np.arange(min(n_rows, _HEAD_ROWS)))
            width = next(filter(None, [first_length(values) for *_, values in head]), 0)
            if not width:
                raise ValueError(f"{columns[0]!r} has no vector in row 0 of {source.file.name}")
            return cls(source, (n_rows, width), dtype, True, id_column)
        for name, kind in zip(columns, kinds, strict=True):
            if not number_type(kind):
                raise ValueError(f"{name!r} must hold numbers, and is {kind} in {source.file.name}")
        dtype = np.result_type(*{number_type(kind) for kind in kinds})
        return cls(source.indexed(), (n_rows, len(columns)), dtype, False, id_column)

    @property
    def file(self) -> StoredFile:
        return self.source.file

    def where(self, row: int) -> str:
        place = f"row {row} of {self.file.name}"
        if self.id_column is not None:
            with suppress(OSError, ValueError):
                (name,) = ParquetColumns(self.file, (self.id_column,)).cells(np.array([row]))
                return f"{place} (id {name!r})"
        return place

    def read(self, rows: np.ndarray) -> np.ndarray:
        try:
            return self._read(rows)
        except ValueError:
            # Past a ragged row, the pages' rows were miscounted. The first fault is the true one.
            careful = replace(self, source=self.source.unindexed())
            for _ in careful._parts(np.arange(rows[-1] + 1)):
                pass
            raise

    def _read(self, rows: np.ndarray) -> np.ndarray:
        shape = (len(rows), self.shape[1])
        found = np.empty(shape if self.is_list else shape[::-1], self.dtype)
        for column, first, numbers in self._parts(rows):
            (found if self.is_list else found[column])[first : first + len(numbers)] = numbers
        return found if self.is_list else transposed(found)

    def _parts(self, rows: np.ndarray) -> Any:
        width = self.shape[1] if self.is_list else None
        for column, first, values in self.source.read(rows):
            name, where = self.source.columns[column], partial(self._among, rows[first:])
            yield column, first, as_numbers(values, width, name, where)

    def _among(self, rows: np.ndarray, place: int) -> str:
        return self.where(int(rows[place]))
