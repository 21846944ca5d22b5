"""A list of ids or of paths as people keep it: a line each, a CSV file or a workbook."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from bs4.dammit import UnicodeDammit
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from dlms_dist.io.columns.frames import FrameTable
from dlms_dist.io.containers.stored import StoredFile
from dlms_dist.io.locations import redact
from dlms_dist.io.remote import fetch
from dlms_dist.io.tables import MAX_BYTES, Table, heading, read_table

SUFFIXES: tuple[str, ...] = (".csv", ".tsv", ".txt", ".xlsx")

#: Lines that show whether a file has several columns.
_HEAD_LINES = 100
_SEPARATOR = re.compile(r"[,;\t|]")


class ListTable(FrameTable):
    """Columns of text, from these ``lines`` of a file. ``key`` is the one that was asked for."""

    def __init__(self, name: str, columns: dict[str, Any], lines: Sequence[int], key: str) -> None:
        texts = {title: pa.array(cells, pa.large_string()) for title, cells in columns.items()}
        super().__init__(pa.table(texts), name)
        self.key, self._lines = key, lines

    def where(self, row: int) -> str:
        return f"line {self._lines[row]}"

    def ids(self, name: str) -> Any:
        """Whole numbers if each is written as one, and so would be written back the same."""
        column = self.column(name)
        if pc.all(pc.match_substring_regex(column, r"^(0|-?[1-9][0-9]*)$")).as_py():
            with suppress(pa.ArrowInvalid):  # beyond 64 bits
                return column.cast(pa.int64())
        return column


def read_list(
    location: str,
    key: str,
    others: str,
    advice: str,
    is_item: Callable[[str], bool] = lambda _: False,
) -> ListTable:
    """The table that has a column ``key``, or one of the ``others``; or just that column.

    ``advice`` ends the error if it has none. ``is_item`` tells its cells, by which an open quote
    is found.
    """
    name, is_plain = redact(location), location.lower().endswith(".txt")
    lines = [] if location.lower().endswith(".xlsx") else _lines(location)
    head = [re.sub(r'"[^"]*"', "", line) for line in lines[:_HEAD_LINES] if line.strip()]
    divided = [bool(_SEPARATOR.search(line)) for line in head]
    if any(divided) or not lines:
        try:
            table = read_table(location, {key: others}, is_item, by_name=True)
            if _SEPARATOR.search((table.header or [""])[table.places[0]]):
                # Read with the wrong separator, "file;path" passed for one of the others.
                table = read_table(location, {key: ""}, is_item, by_name=True)
        except ValueError as error:
            if not lines or (2 * sum(divided) > len(head) and not is_plain):
                raise ValueError(f"{error}; {advice}") from None
        else:
            if not lines or len(table.header or ()) > 1:
                return _columns(location, table, is_item)
    cells = {number: line.strip() for number, line in enumerate(lines, start=1) if line.strip()}
    if not is_plain:
        cells = {n: next(csv.reader([cell], delimiter="\t"))[0] for n, cell in cells.items()}
    for number, cell in list(cells.items())[:1]:
        if heading(cell) == heading(key) or (others and re.fullmatch(others, heading(cell))):
            del cells[number]
    return ListTable(name, {key: list(cells.values())}, list(cells), key)


def _lines(location: str) -> list[str]:
    if (stored := StoredFile.at(location)).size > MAX_BYTES:
        raise ValueError(f"{stored.name} is larger than the limit of {MAX_BYTES // 10**9} GB")
    text = UnicodeDammit(fetch(location), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return re.split(r"\r*\n|\r", text or "")


def _columns(location: str, table: Table, is_item: Callable[[str], bool]) -> ListTable:
    header = [cell.strip() for cell in table.header or ()]
    counts = Counter(map(heading, header))
    places = {title: at for at, title in enumerate(header) if counts[heading(title)] == 1 and title}
    key = header[table.places[0]]
    for other in [title for title in places if title != key and heading(title)][:1]:
        # Only with a second column does the reader ask ``is_item``, and allow cells of many lines.
        table = read_table(location, {key: "", other: ""}, is_item, by_name=True)
    rows = [(line, cells) for line, cells in table.rows if not table.is_aside(cells)]
    columns = {
        title: [table.cell(line, cells, place).strip() or None for line, cells in rows]
        for title, place in places.items()
    }
    return ListTable(table.name, columns, [line for line, _ in rows], key)
