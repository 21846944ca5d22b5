"""The sheets of an Excel workbook, as rows of text."""

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

lazy import openpyxl

#: Stands for a formula whose value the workbook does not hold. No real cell has a NUL.
UNCALCULATED = "\0formula"

#: Programs that cannot calculate ask for it to be done on opening, and may save 0 as each value.
_CALCULATE_ON_OPENING = re.compile(rb'fullCalcOnLoad="(1|true)"')


def read_sheets(
    name: str, content: bytes, max_bytes: int
) -> dict[str, Callable[[], Iterator[list[str]]]]:
    """For the title of each visible sheet, a function that gives its rows from the top."""

    @cache
    def book(*, values: bool) -> Any:
        with warnings.catch_warnings(action="ignore"):  # about styles that it does not know
            opened = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=values)
        for sheet in opened.worksheets:
            sheet.reset_dimensions()  # some writers state too few rows
        return opened

    def saved_rows(title: str) -> Iterator[Any]:
        yield from book(values=True)[title].iter_rows()

    def rows(title: str) -> Iterator[list[str]]:
        # openpyxl gives formulas or their values, so a sheet is read twice if it has formulas.
        saved = enumerate(saved_rows(title))
        for number, cells in enumerate(book(values=False)[title].iter_rows()):
            values = [cell.value for cell in cells]
            if formulas := [place for place, cell in enumerate(cells) if cell.data_type == "f"]:
                results = next(row for other, row in saved if other == number)
                for place in formulas:
                    values[place] = _result(results[place], is_stale)
            yield ["" if value is None else str(value) for value in values]

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > max_bytes:
                raise ValueError(f"it unpacks to more than {max_bytes // 10**9} GB")
            is_stale = bool(_CALCULATE_ON_OPENING.search(archive.read("xl/workbook.xml")))
        sheets = book(values=False).worksheets
    except Exception as error:  # zip and XML each have their own ways to fail
        raise ValueError(f"cannot read {name} as an .xlsx workbook: {error}") from None
    return {s.title: partial(rows, s.title) for s in sheets if s.sheet_state == "visible"}


def _result(cell: Any, is_stale: bool) -> object:
    if cell.value is None:
        return "" if cell.data_type == "str" else UNCALCULATED  # "str": it gave an empty text
    return UNCALCULATED if is_stale and str(cell.value) == "0" else cell.value
