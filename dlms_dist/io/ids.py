"""Users' own names for their rows: whole numbers or texts, each used once."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from dlms_dist.io.catalogue import pack, unpack

#: Up to here a float holds every whole number, so one that pandas or a spreadsheet made is exact.
_EXACT = 2**53
#: Spreadsheets keep 15 digits, so a longer number with a decimal mark may have been rounded.
_WHOLE = re.compile(r"([-+]?\d+)|([-+]?\d{1,15})[.,](?:0{0,2}|0{4,})", re.ASCII)
#: How many ids are searched for one that is nearly what a table says.
_NEAR_IDS = 20_000


def as_ids(values: Any, name: str, where: Callable[[int], str] = "row {}".format) -> np.ndarray:
    """An array of integers or of ``str`` objects. ``name`` and ``where`` are for the errors."""
    try:
        is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
        column = values if is_arrow else pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise ValueError(f"{name} must be all whole numbers or all text: {error}") from None
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.null_count:
        raise ValueError(f"{name} has no id in {where(pc.index(column.is_null(), True).as_py())}")
    column = _plain(column, name)
    if pc.count_distinct(column).as_py() < len(column):
        first: dict[Any, int] = {}
        for row, value in enumerate(column.to_pylist()):
            if first.setdefault(value, row) != row:
                raise ValueError(
                    f"{name} has the id {value!r} twice: in {where(first[value])} and {where(row)}"
                )
    if not pa.types.is_integer(column.type):
        faulty = pc.match_substring_regex(column, r"^\s*$|\x00")
        if (row := pc.index(faulty, True).as_py()) >= 0:
            raise ValueError(f"{name} has a blank or unprintable id in {where(row)}")
    return np.asarray(column.to_numpy(zero_copy_only=False))


def _plain(column: Any, name: str) -> Any:
    """As integers or strings."""
    kind = column.type
    if pa.types.is_integer(kind):
        return column
    if isinstance(kind, pa.UuidType):
        return pa.array(map(str, column.to_pylist()), pa.large_string())
    if pa.types.is_floating(kind):  # as pandas leaves integers that once had a gap
        numbers = column.to_numpy(zero_copy_only=False)
        most = min(_EXACT, 2 ** np.finfo(numbers.dtype).nmant)
        if ((numbers == numbers.round()) & (np.abs(numbers) < most)).all():
            return pa.array(numbers.astype(np.int64))
    elif "string" in str(kind) or "binary" in str(kind) or pa.types.is_null(kind):
        try:
            return column.cast(pa.large_string())
        except pa.ArrowException:
            pass
    raise ValueError(f"{name} must be whole numbers or text to serve as ids, got {kind}")


def id_names(ids: np.ndarray) -> list[str]:
    """The ids as tables write them."""
    return ids.tolist() if ids.dtype == object else list(map(str, ids.tolist()))


def typed(names: Sequence[str], dtype: str) -> np.ndarray:
    """The ids that ``id_names`` was given, if they had this type."""
    return np.array(names if np.dtype(dtype) == object else list(map(int, names)), dtype)


def pack_ids(ids: np.ndarray) -> np.ndarray:
    """For a record, which holds only numbers. Texts have a second axis, to tell them apart."""
    return pack(ids.tolist())[:, None] if ids.dtype == object else ids


def unpack_ids(packed: np.ndarray) -> np.ndarray:
    """The ids that ``pack_ids`` was given."""
    return np.array(unpack(packed), object) if packed.ndim == 2 else packed


class Ids:
    """Items by their ids, as text. Unlike a path, an id must be spelt as it is: 007 is not 7.

    ``numeric`` ids are whole numbers, which a spreadsheet may also write as 7.0.
    """

    def __init__(self, names: Sequence[str], *, numeric: bool = False) -> None:
        self.count = len(names)
        self._names, self._numeric = names, numeric

    def find(self, cell: str) -> int:
        """The position of the id in ``cell``, or a ``LookupError``."""
        if (place := self._places.get(cell)) is not None:
            return place
        bare = cell.strip()
        for text in (cell, bare, bare.removeprefix("'"), bare.removeprefix("./")):
            if self._numeric and (whole := _WHOLE.fullmatch(text)):
                text = str(int(whole[1] or whole[2]))
            for form in (text, *(unicodedata.normalize(name, text) for name in ("NFC", "NFD"))):
                if form in self._places:
                    return self._places[form]
        raise LookupError(cell)

    def name(self, place: int) -> str:
        return self._names[place]

    def explain(self, cell: str) -> str:
        """Why ``find`` failed, and what may have been meant."""
        text = cell.strip()[:200]
        problem = f"no item has the id {text!r}"
        if text.isdecimal():
            for name in self._names:
                if name.lstrip("0") == text.lstrip("0"):
                    return f"{problem}; did you mean {name!r}? A spreadsheet drops leading zeros"
        names = () if self._numeric else self._names[:_NEAR_IDS]
        if close := difflib.get_close_matches(text, names, n=1, cutoff=0.8):
            return f"{problem}; did you mean {close[0]!r}?"
        return f"{problem}; the ids start {', '.join(map(repr, self._names[:3]))}"

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self._names)}
