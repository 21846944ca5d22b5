"""Tables as people have them: CSV in any common dialect, a workbook's sheet, or a ``Sheet``."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import dropwhile, islice

from bs4.dammit import UnicodeDammit

from dlms_dist.io import label_studio
from dlms_dist.io.items import Items
from dlms_dist.io.locations import Location, absolute, explained, filesystem, redact
from dlms_dist.io.remote import fetch
from dlms_dist.io.sheets import Sheet, as_text, from_json, from_parquet
from dlms_dist.io.workbooks import UNCALCULATED, read_sheets

#: About a hundred million pairs of row numbers.
MAX_BYTES = 2_000_000_000
#: Headings of a column of items.
ITEM_NAMES = "(item|image|img|file|filename|photo|picture|path|name|row|index|id)"

type Row = tuple[int, list[str]]
#: Gives the rows from the top, each time. It is told how to recognise a line of the table.
type Reading = Callable[[Callable[[list[str]], bool]], Iterator[Row]]

#: How far down the header may be, in rows that are not blank.
_HEAD_ROWS = 100
_WORKBOOK = b"PK\3\4"
_SEPARATORS = ",;\t| "
#: Not a file called #1.jpg, nor a spreadsheet's error such as #REF!.
_COMMENT = re.compile(r"#+(\s|$)")
#: Beside another column that names items, one with these headings only counts the rows.
_COUNTERS = ("id", "index", "row")
_FILE_OR_NUMBER = re.compile(r"[-+.,\d]+|.*\.[A-Za-z]{3,4}")


@dataclass(frozen=True)
class Table:
    """``rows`` yields each line's number and cells, from below the ``header``, if there is one.

    ``places`` are the positions of the columns that were asked for. ``unit`` is what a line is
    called in this table.
    """

    name: str
    header: list[str] | None
    places: list[int]
    rows: Iterator[Row]
    unit: str = "line"

    def error(self, line: int, problem: object) -> ValueError:
        """An error that names the file and the line."""
        return ValueError(f"{self.name}, {self.unit} {line}: {problem}")

    def find(self, line: int, items: Items, cell: str) -> int:
        """The item that a cell on this line names."""
        try:
            return items.find(cell)
        except LookupError:
            problem = items.explain(cell) if cell.strip() else "an item is missing"
            raise self.error(line, problem) from None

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


def is_file_or_number(cell: str) -> bool:
    """Whether a cell is meant for an item, even if there is none by that name."""
    return cell == UNCALCULATED or bool(_FILE_OR_NUMBER.fullmatch(cell.strip()))


def read_table(
    given: Location | Sheet,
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
    name, content = _load(given)
    if isinstance(content, Sheet):
        return _from_sheet(content, columns, is_item, by_name)
    is_workbook = content.startswith(_WORKBOOK)
    named, unnamed, problems = [], [], []
    for title, read in _sheets(name, content) if is_workbook else _dialects(name, content):
        try:
            if layout := _named(title, read, columns, is_item, by_name):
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


def read_lines(given: Location | Sheet, is_item: Callable[[str], bool]) -> Table:
    """All of a file that has no columns, in the reading in which most cells are items."""
    name, content = _load(given)
    if isinstance(content, Sheet):
        return Table(name, content.header, [], _cells(content), content.unit)

    def found(reading: tuple[str, Reading]) -> int:
        with suppress(ValueError):
            return sum(is_item(cell) for _, cells in _head(reading[1]) for cell in cells)
        return -1

    if content.startswith(_WORKBOOK):
        readings = list(_sheets(name, content))
        if len(filled := [sheet[0] for sheet in readings if found(sheet)]) > 1:
            raise ValueError(f"{filled[0]} and {filled[1]} both name items; keep one to a file")
    else:
        readings = list(_dialects(name, content, always=True))
    title, read = max(readings, key=found)
    return Table(title, None, [], read(lambda cells: any(map(is_item, cells))))


def _load(given: Location | Sheet) -> tuple[str, Sheet | bytes]:
    """The table's name, and its bytes if they are text in cells."""
    if isinstance(given, Sheet):
        return given.name, given
    name = redact(given)
    content = _content(name, absolute(given))
    if content.startswith(b"PAR1"):
        return name, from_parquet(name, content)
    return name, from_json(name, content) if name.lower().endswith(".json") else content


def _cells(sheet: Sheet) -> Iterator[Row]:
    return enumerate(([as_text(value) for value in row] for row in sheet.rows), sheet.first)


def _from_sheet(
    sheet: Sheet, columns: Mapping[str, str], is_item: Callable[[str], bool], by_name: bool
) -> Table:
    places = list(range(len(columns)))
    if sheet.header is None:
        for line, cells in _cells(sheet):
            if by_name or len(cells) != len(columns):
                raise ValueError(
                    f"{sheet.name}, {sheet.unit} {line}: expected the columns "
                    f"{', '.join(columns)}{' by name' * by_name}, got {', '.join(cells)!r:.200}"
                )
        return Table(sheet.name, None, places, _cells(sheet), sheet.unit)
    head = list(islice(_cells(sheet), _HEAD_ROWS))
    if found := _places(sheet.name, sheet.header, head, columns, is_item, by_name):
        places = found
    elif (
        by_name
        or len(sheet.header) != len(columns)
        or not _shows_order(sheet.header, places, head, columns, is_item)
    ):
        raise ValueError(
            f"{sheet.name} needs the columns {', '.join(columns)}, "
            f"and has {', '.join(sheet.header)[:200]}"
        )
    return _plain(Table(sheet.name, sheet.header, places, _cells(sheet), sheet.unit))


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
    return _plain(Table(title, layout.header, layout.places, rows))


def _is_export(header: list[str] | None) -> bool:
    return not label_studio.MARKS.isdisjoint(map(heading, header or ()))


def _plain(table: Table) -> Table:
    """The table, with the answers in an export of Label Studio's as plain words."""

    def rows() -> Iterator[Row]:
        place = table.places[-1]
        for line, cells in table.rows:
            try:
                answer = label_studio.choice(_at(cells, place))
            except ValueError as problem:
                raise table.error(line, problem) from None
            yield line, [answer if index == place else cell for index, cell in enumerate(cells)]

    return replace(table, rows=rows()) if _is_export(table.header) else table


def _named(
    title: str,
    read: Reading,
    columns: Mapping[str, str],
    is_item: Callable[[str], bool],
    by_name: bool,
) -> _Layout | None:
    for index, (line, cells) in enumerate(_head(read), start=1):
        below = islice(_head(read), index, None)
        if places := _places(title, cells, below, columns, is_item, by_name):
            return _Layout(cells, places, line + 1)
    return None


def _places(
    title: str,
    header: list[str],
    below: Iterable[Row],
    columns: Mapping[str, str],
    is_item: Callable[[str], bool],
    by_name: bool,
) -> list[int] | None:
    """Where the ``columns`` are, if ``header`` is one. The rows ``below`` settle any doubt."""
    sample = cache(lambda: [cells for _, cells in below])

    def holds_items(place: int) -> bool:
        values = _filled([_at(cells, place) for cells in sample()])
        return 2 * sum(map(is_item, values)) > len(values)

    is_export = _is_export(header) and len(header) > len(columns)
    taken = [
        place
        for place, cell in enumerate(header)
        if is_export and (heading(cell) in label_studio.OWN_COLUMNS or not cell.strip())
    ]
    places: list[int] = []
    for index, (name, others) in enumerate(columns.items(), start=1):
        matches = _matches(header, name, others, taken + places)
        free = [place for place in range(len(header)) if place not in taken + places]
        if index < len(columns) and is_export and not matches:  # the user named its columns
            matches = list(filter(holds_items, free))[: 1 if len(columns) > 2 else None]
        elif index < len(columns) and len(matches) > 1:
            matches = list(filter(holds_items, matches)) or matches
            matches = [p for p in matches if heading(header[p]) not in _COUNTERS] or matches
        elif is_export and not matches and not by_name:
            matches = _matches(header, "choice", "choices", taken + places) or free
            if len(matches) > 1:
                names = ", ".join(header[place] for place in matches)
                raise ValueError(
                    f"{title}: any of {names} could be the {name}; rename it {name!r}"
                    + ", or give its name with --column" * (name == "label")
                )
        if len(matches) != 1:
            return None
        places += matches
    return places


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
        return bool(others and (is_file_or_number(first) or is_item(first)))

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


def _dialects(name: str, content: bytes, always: bool = False) -> Iterator[tuple[str, Reading]]:
    """The file as each separator in it would read it or, ``always``, each that there is."""
    # A byte-order mark decides; without one, the first of these that fits. Nothing is guessed.
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise ValueError(f"{name} is not text or an .xlsx workbook; save it as CSV (UTF-8)")
    for separator in _SEPARATORS:
        if always or separator in text:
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
