"""Tables as people save them: CSV in any common dialect, or a sheet of an Excel workbook."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile, islice

from bs4.dammit import UnicodeDammit

from dlms_dist.io.locations import Location, absolute, explained, filesystem, redact
from dlms_dist.io.remote import fetch
from dlms_dist.io.workbooks import UNCALCULATED, read_sheets

#: About a hundred million pairs of row numbers.
MAX_BYTES = 2_000_000_000

type Row = tuple[int, list[str]]
#: Gives the rows from the top, each time. It is told how to recognise a line of the table.
type Reading = Callable[[Callable[[list[str]], bool]], Iterator[Row]]

#: How far down the header may be, in rows that are not blank.
_HEAD_ROWS = 100
_SEPARATORS = ",;\t| "
#: Not a file called #1.jpg, nor a spreadsheet's error such as #REF!.
_COMMENT = re.compile(r"#+(\s|$)")
_FILE_OR_NUMBER = re.compile(r"[-+.,\d]+|.*\.[A-Za-z]{3,4}")


@dataclass(frozen=True)
class Table:
    """``rows`` yields each line's number and cells, from below the ``header``, if there is one.

    ``places`` are the positions of the columns that were asked for.
    """

    name: str
    header: list[str] | None
    places: list[int]
    rows: Iterator[Row]

    def error(self, line: int, problem: object) -> ValueError:
        """An error that names the file and the line."""
        return ValueError(f"{self.name}, line {line}: {problem}")

    def is_aside(self, cells: list[str]) -> bool:
        """Whether a row is blank, a comment, or the header again, as in files joined end to end."""
        filled = _filled(cells)
        if not filled or _COMMENT.match(filled[0]):
            return True
        return list(map(heading, filled)) == list(map(heading, _filled(self.header or [])))

    def place(self, name: str) -> int | None:
        """The position of the column with this heading, if there is one."""
        headings = [heading(cell) for cell in self.header or ()]
        return headings.index(name) if name in headings else None

    def cell(self, line: int, cells: list[str], place: int) -> str:
        """The text at this position in a row, which may end before it."""
        if (text := _at(cells, place)) == UNCALCULATED:
            raise self.error(
                line,
                f"the formula in column {place + 1} has no saved value; "
                "recalculate the workbook in a spreadsheet program and save it",
            )
        return text


@dataclass(frozen=True)
class _Layout:
    """Where a table lies in a reading: its rows start at ``line``."""

    header: list[str] | None
    places: list[int]
    line: int


def heading(cell: str) -> str:
    """A column's name, without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", cell.casefold())


def read_table(
    path: Location,
    columns: Mapping[str, str],
    is_item: Callable[[str], bool],
    *,
    by_name: bool = False,
) -> Table:
    """Find the table in a file.

    ``columns`` maps each column's name to a pattern for its other names; all but the last hold
    items. Unless ``by_name``, a table of just those columns, in that order, needs no header, and
    may have an unknown one if its cells show the order.
    """
    name = redact(path)
    content = _content(name, absolute(path))
    is_workbook = content.startswith(b"PK\3\4")
    named, unnamed, problems = [], [], []
    for title, read in _sheets(name, content) if is_workbook else _dialects(name, content):
        try:
            if layout := _named(_head(read), columns):
                named.append(_table(title, read, layout, is_item))
            elif not by_name and (layout := _unnamed(title, list(_head(read)), columns, is_item)):
                unnamed.append(_table(title, read, layout, is_item))
        except ValueError as problem:  # which matters only if no other reading has the table
            problems.append(problem)
    found = named or unnamed
    if not found and problems:
        raise problems[0]
    if not found:
        raise ValueError(f"{name} has no table with the columns {', '.join(columns)}")
    if is_workbook and len(found) > 1:
        raise ValueError(
            f"{found[0].name} and {found[1].name} both have such a table; keep one to a file"
        )
    return found[0]


def _content(name: str, location: str) -> bytes:
    files, root = filesystem(location)
    with suppress(OSError), explained("fetch will try again, and say why it fails"):
        if (files.size(root) or 0) > MAX_BYTES:
            raise ValueError(f"{name} is larger than the limit of {MAX_BYTES // 10**9} GB")
    try:
        return fetch(location)
    except FileNotFoundError, IsADirectoryError:
        raise FileNotFoundError(f"no file at {name}") from None


def _head(read: Reading) -> Iterator[Row]:
    return islice((row for row in read(lambda _: False) if _filled(row[1])), _HEAD_ROWS)


def _table(title: str, read: Reading, layout: _Layout, is_item: Callable[[str], bool]) -> Table:
    def is_row(cells: list[str]) -> bool:
        return len(cells) > max(layout.places) and all(
            is_item(cells[place]) for place in layout.places[:-1]
        )

    rows = dropwhile(lambda row: row[0] < layout.line, read(is_row))
    return Table(title, layout.header, layout.places, rows)


def _named(head: Iterator[Row], columns: Mapping[str, str]) -> _Layout | None:
    for line, cells in head:
        places: list[int] = []
        for name, others in columns.items():
            matches = _matches(cells, name, others, places)
            places += matches if len(matches) == 1 else []
        if len(places) == len(columns):
            return _Layout(cells, places, line + 1)
    return None


def _matches(cells: list[str], name: str, others: str, taken: list[int]) -> list[int]:
    """The positions of the cells that say ``name`` or, failing that, one of the ``others``."""
    free = {place: heading(cell) for place, cell in enumerate(cells) if place not in taken}
    return [place for place, text in free.items() if text == heading(name)] or [
        place for place, text in free.items() if others and re.fullmatch(others, text)
    ]


def _unnamed(
    title: str, head: list[Row], columns: Mapping[str, str], is_item: Callable[[str], bool]
) -> _Layout | None:
    """A table that starts at the first row that starts with an item."""

    def starts(cells: list[str]) -> bool:
        first, *others = _filled(cells)
        # A misspelt item starts the table too, or its row would pass for a title.
        is_meant = first == UNCALCULATED or _FILE_OR_NUMBER.fullmatch(first)
        return bool(others and (is_meant or is_item(first)))

    index = next((index for index, (_, cells) in enumerate(head) if starts(cells)), None)
    if index is None:
        return None
    line, cells = head[index]
    filled = [place for place, cell in enumerate(cells) if cell.strip()]
    places = list(range(filled[0], filled[0] + len(columns)))
    above = [row for row in head[:index] if _at(row[1], places[-1]).strip()]
    if not above and _filled(cells) == [str(number) for number in range(len(columns))]:
        above, index, line = [head[index]], index + 1, line + 1  # what pandas calls its columns
    fits = len(cells) > places[-1] >= filled[-1]
    if not above:
        return _Layout(None, places, line) if fits else None
    header_line, header = above[-1]
    if not (fits and _shows_order(header, places, head[index:], columns, is_item)):
        raise ValueError(
            f"{title} has no table with the columns {', '.join(columns)}: line {header_line}, "
            f"{','.join(header)[:200]!r}, does not say which is which. "
            f"Give it a header with {','.join(columns)}, in the order of its columns"
        )
    return _Layout(header, places, line)


def _shows_order(
    header: list[str],
    places: list[int],
    rows: list[Row],
    columns: Mapping[str, str],
    is_item: Callable[[str], bool],
) -> bool:
    """Whether, under an unknown header, the items can only be in the first columns."""
    *first, last = (_matches(header, name, others, []) for name, others in columns.items())
    if set(last) & set(places[:-1]) or any(places[-1] in matches for matches in first):
        return False
    if not header[places[0]].strip():  # a data frame's index
        return True
    values = _filled([_at(cells, places[-1]) for _, cells in rows])
    return 2 * sum(map(is_item, values)) < len(values)


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _at(cells: list[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""


def _sheets(name: str, content: bytes) -> Iterator[tuple[str, Reading]]:
    sheets = read_sheets(name, content, MAX_BYTES)
    for title, rows in sheets.items():
        label = f"{name} (sheet {title!r})" if len(sheets) > 1 else name
        yield label, partial(_sheet_rows, rows)


def _sheet_rows(rows: Callable[[], Iterator[list[str]]], _: object) -> Iterator[Row]:
    return enumerate(rows(), start=1)


def _dialects(name: str, content: bytes) -> Iterator[tuple[str, Reading]]:
    """The file as each separator would read it."""
    # A byte-order mark decides; without one, the first of these that fits. Nothing is guessed.
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise ValueError(f"{name} is not text or an .xlsx workbook; save it as CSV (UTF-8)")
    for separator in _SEPARATORS:
        if separator in text:
            # NumPy starts its header with "# ", which would count as a column between spaces.
            body = text.removeprefix("# " * (separator == " "))
            yield name, partial(_csv_rows, name, body, separator)


def _csv_rows(
    name: str, text: str, separator: str, is_row: Callable[[list[str]], bool]
) -> Iterator[Row]:
    parse = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    reader, behind = parse(_lines(text)), _lines(text)
    line, passed = 1, 0
    try:
        for cells in reader:
            if reader.line_num > line:
                # A cell may hold line breaks, but a stray quote takes in the rows below it, up to
                # the end of the file or the next stray quote.
                lines = list(islice(behind, line - 1 - passed, reader.line_num - passed))
                passed = reader.line_num
                next(parse(lines, strict=True))
                if sum(is_row(next(parse([part.replace('"', "")]))) for part in lines) > 1:
                    raise csv.Error(f"a quoted cell takes in the rows to line {reader.line_num}")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{name}, line {line}: {error}; is a quote left open?") from None


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"[^\r\n]+(?:\r*\n|\r)?|\r?\n|\r", text))
