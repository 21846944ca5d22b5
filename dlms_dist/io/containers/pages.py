"""Starting to read in the middle of a Parquet row group.

pandas writes a million rows to a group, and pyarrow reads a group only from its start, so each
block would decode all the rows before its own. But a column is a chain of pages that decode alone.
We note where they begin, and show pyarrow a file in which the earlier ones are left out.

A header is a ``PageHeader`` of the format's parquet.thrift, in Thrift's compact protocol.
"""

import io
from typing import Any, BinaryIO

import numpy as np

#: The field of a data page's own header, and that of its encoding in there, by type of page.
_DATA_PAGES = {0: (5, 2), 3: (8, 4)}
_DICTIONARY_ENCODINGS = (2, 8)
_TRUE, _FALSE, _INTEGERS, _BINARY, _STRUCT = 1, 2, (4, 5, 6), 8, 12


def chunk_span(chunk: Any) -> tuple[int, int]:
    """The first byte of a column's chunk, from its ``ColumnChunkMetaData``, and its end."""
    start = chunk.dictionary_page_offset if chunk.has_dictionary_page else 0
    start = min(start or chunk.data_page_offset, chunk.data_page_offset)
    return start, start + chunk.total_compressed_size


def find_pages(file: BinaryIO, chunk: Any, n_rows: int) -> np.ndarray:
    """Each place to start from: its row, its byte, and how many bytes of dictionary it needs.

    Rows are counted as though each had as many values. Whoever reads them must check that.
    """
    start, end = chunk_span(chunk)
    width, uneven = divmod(chunk.num_values, n_rows)
    pages, position, values = [], start, 0
    while position < end and values < chunk.num_values and not uneven:
        file.seek(position)
        header = _read_struct(file)
        if header[3] < 0:
            raise ValueError("a page has a negative size")
        if header[1] in _DATA_PAGES:
            own, encoding = _DATA_PAGES[header[1]]
            pages.append((values, position, header[own][encoding] in _DICTIONARY_ENCODINGS))
            values += header[own][1]
        position = file.tell() + header[3]
    if not pages:
        return np.array([[0, start, 0]], np.int64)
    before, places, is_coded = np.array(pages, np.int64).T
    dictionary = np.maximum.accumulate(is_coded[::-1])[::-1] * (places[0] - start)
    return np.column_stack([before // width, places, dictionary])[before % width == 0]


def _read_struct(file: BinaryIO) -> dict[int, Any]:
    """The integers and structs among its fields, by their numbers."""
    fields: dict[int, Any] = {}
    number = 0
    while byte := file.read(1)[0]:
        step, kind = divmod(byte, 16)
        number = number + step if step else _read_integer(file)
        if kind in _INTEGERS:
            fields[number] = _read_integer(file)
        elif kind == _STRUCT:
            fields[number] = _read_struct(file)
        elif kind == _BINARY:
            file.seek(_read_unsigned(file), io.SEEK_CUR)
        elif kind not in (_TRUE, _FALSE):
            raise ValueError("a page has a damaged header")
    return fields


def _read_unsigned(file: BinaryIO) -> int:
    value = shift = 0
    while (byte := file.read(1)[0]) > 127:
        value |= (byte - 128) << shift
        shift += 7
    return value | byte << shift


def _read_integer(file: BinaryIO) -> int:
    half, is_negative = divmod(_read_unsigned(file), 2)
    return ~half if is_negative else half


class Spliced(io.RawIOBase):
    """A file in which one column's chunk goes on, after its dictionary, with a later page."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._position = file, 0
        self._cut = self._gap = self._end = 0

    def start_at(self, chunk: Any, page: np.ndarray) -> None:
        """Leave out what lies before this ``page`` of ``find_pages``."""
        start, self._end = chunk_span(chunk)
        self._cut = start + int(page[2])
        self._gap = int(page[1]) - self._cut

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._file.seek(self._position)
        self._position = self._file.seek(offset, whence)
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        low, high = self._position, min(self._position + size, self._end - self._gap)
        spans = (low, min(high, self._cut)), (max(low, self._cut) + self._gap, high + self._gap)
        parts = []
        for start, stop in spans:
            if start < stop:
                self._file.seek(start)
                parts.append(self._file.read(stop - start))
        content = b"".join(parts)
        self._position += len(content)
        return content
