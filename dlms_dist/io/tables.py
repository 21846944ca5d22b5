"""Tables as people save them: CSV in any common dialect, or a sheet of an Excel workbook."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import fsspec
from bs4.dammit import UnicodeDammit

from dlms_dist.io.locations import Location, absolute, redact

#: About a hundred million pairs of row numbers.
MAX_BYTES = 2_000_000_000

Row = tuple[int, list[str]]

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
        filled = [cell.strip() for cell in cells if cell.strip()]
        if not filled or _COMMENT.match(filled[0]):
            return True
        return list(map(heading, filled)) == [heading(c) for c in self.header or () if c.strip()]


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

    ``columns`` maps each column's name to a pattern for its other names. Unless ``by_name``, a
    table whose header is absent or unknown may have just those columns, in that order, and starts
    at the first row that starts with an item.
    """
    name = redact(path)
    files, root = fsspec.url_to_fs(absolute(path))
    if not files.isfile(root):
        raise FileNotFoundError(f"no file at {name}")
    if files.size(root) > MAX_BYTES:
        raise ValueError(f"{name} is larger than the limit of {MAX_BYTES // 10**9} GB")
    content = files.cat_file(root)
    is_workbook = content.startswith(b"PK\3\4")
    readings = _sheets(name, content) if is_workbook else _dialects(name, content)
    named, unnamed = [], []
    for title, rows in readings:
        head = list(islice((row for row in rows if "".join(row[1]).strip()), _HEAD_ROWS))
        for index, (_, cells) in enumerate(head):
            if places := _named_places(cells, columns):
                named.append(Table(title, cells, places, chain(head[index + 1 :], rows)))
                break
        else:
            if not by_name and (table := _unnamed(title, head, rows, len(columns), is_item)):
                unnamed.append(table)
    found = named or unnamed
    if not found:
        raise ValueError(f"{name} has no table with the columns {', '.join(columns)}")
    if is_workbook and len(found) > 1:
        raise ValueError(
            f"{found[0].name} and {found[1].name} both have such a table; keep one to a file"
        )
    return found[0]


def _named_places(cells: list[str], columns: Mapping[str, str]) -> list[int] | None:
    headings = [heading(cell) for cell in cells]
    places: list[int] = []
    for name, others in columns.items():
        free = [place for place in range(len(cells)) if place not in places]
        matches = [place for place in free if headings[place] == heading(name)] or [
            place for place in free if others and re.fullmatch(others, headings[place])
        ]
        if len(matches) != 1:
            return None
        places += matches
    return places


def _unnamed(
    title: str, head: list[Row], rest: Iterator[Row], width: int, is_item: Callable[[str], bool]
) -> Table | None:
    header = None
    for index, (_, cells) in enumerate(head):
        filled = [place for place, cell in enumerate(cells) if cell.strip()]
        first = cells[filled[0]].strip()
        # A misspelt item starts the table too, or its row would pass for a title.
        if len(filled) > 1 and (_FILE_OR_NUMBER.fullmatch(first) or is_item(first)):
            places = list(range(filled[0], filled[0] + width))
            if len(cells) <= places[-1] or filled[-1] > places[-1]:
                return None
            return Table(title, header, places, chain(head[index:], rest))
        header = cells if len(filled) >= width else None
    return None


def _dialects(name: str, content: bytes) -> Iterator[tuple[str, Iterator[Row]]]:
    """The file as each separator would read it."""
    # A byte-order mark decides; without one, the first of these that fits. Nothing is guessed.
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise ValueError(f"{name} is not text or an .xlsx workbook; save it as CSV (UTF-8)")
    for separator in _SEPARATORS:
        if separator in text:
            # NumPy starts its header with "# ", which would count as a column between spaces.
            yield name, _csv_rows(name, text.removeprefix("# " * (separator == " ")), separator)


def _csv_rows(name: str, text: str, separator: str) -> Iterator[Row]:
    lines = (match[0] for match in re.finditer(r"[^\r\n]+(?:\r*\n|\r)?|\r?\n|\r", text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{name}, line {line}: {error}; is a quote left open?") from None


def _sheets(name: str, content: bytes) -> list[tuple[str, Iterator[Row]]]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_BYTES // 10**9} GB")
        with warnings.catch_warnings(action="ignore"):  # about styles that it does not know
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    except Exception as error:  # zip and XML each have their own ways to fail
        raise ValueError(f"cannot read {name} as an .xlsx workbook: {error}") from None
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    for sheet in sheets:
        sheet.reset_dimensions()  # some writers state too few rows
    return [
        (
            f"{name} (sheet {sheet.title!r})" if len(sheets) > 1 else name,
            enumerate(map(_texts, sheet.iter_rows(values_only=True)), start=1),
        )
        for sheet in sheets
    ]


def _texts(values: Sequence[object]) -> list[str]:
    return ["" if value is None else str(value) for value in values]
