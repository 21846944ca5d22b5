"""Lists of items that belong together. Two groups may still be of one class."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby, islice

from dlms_dist.io.items import Items, is_item
from dlms_dist.io.locations import Location
from dlms_dist.io.sheets import Sheet
from dlms_dist.io.tables import (
    ITEM_NAMES,
    Row,
    Table,
    is_file_or_number,
    read_lines,
    read_table,
)

#: Each member is paired with this many after it, in a ring: all pairs in a group of up to seven,
#: and few enough in a large one that it does not drown the other answers.
PARTNERS = 3

#: A line, and an item that it names.
type Member = tuple[int, int]


def read_groups(given: Location | Sheet, items: Items) -> tuple[Table, list[list[Member]]]:
    """The groups, from the columns ``item,group``, a line each, or runs of lines between blanks."""
    known = partial(is_item, items)
    table = read_lines(given, known)
    rows = list(table.rows)
    if table.header or any(_is_header(table, cells) for _, cells in islice(rows, 100)):
        table = read_table(given, {"item": ITEM_NAMES, "group": "groups|group(id|name)"}, known)
        return table, _by_column(table, items)
    lines = [_members(table, items, row) for row in _below_title(table, rows, items)]
    filled = [members for members in lines if members is not None]
    if isinstance(given, Sheet) or any(len(members) > 1 for members in filled):
        return table, filled
    runs = groupby(filled, bool)
    return table, [[member for (member,) in run] for is_filled, run in runs if is_filled]


def group_pairs(group: list[Member]) -> Iterator[tuple[int, int, int]]:
    """Pairs of items that stand for the group, each with a line that it is on."""
    members = list({item: line for line, item in group}.items())
    for place, (item, line) in enumerate(members):
        for step in range(1, min(PARTNERS, len(members) // 2) + 1):
            if 2 * step < len(members) or place < step:  # opposite members would meet twice
                yield item, members[(place + step) % len(members)][0], line


def _is_header(table: Table, cells: list[str]) -> bool:
    titles = Table(table.name, cells, [], iter(()))
    filled = [cell for cell in cells if cell.strip()]
    has_group = any(titles.place(name) is not None for name in ("group", "groupid", "groupname"))
    return has_group and len(filled) > 1


def _by_column(table: Table, items: Items) -> list[list[Member]]:
    groups: dict[str, list[Member]] = {}
    for line, cells in table.rows:
        name, group = (table.cell(line, cells, place) for place in table.places)
        if is_item(items, name) or not table.is_aside(cells):
            member = line, table.find(line, items, name)
            groups.setdefault(" ".join(group.casefold().split()), []).append(member)
    return [members for group, members in groups.items() if group]


def _below_title(table: Table, rows: list[Row], items: Items) -> list[Row]:
    """Without the first lines, while they name nothing that could be an item."""
    if table.unit != "line":
        return rows
    for index, (_, cells) in enumerate(rows):
        if any(is_item(items, cell) or is_file_or_number(cell) for cell in cells):
            return rows[index:]
    return rows


def _members(table: Table, items: Items, row: Row) -> list[Member] | None:
    """None for a comment."""
    line, cells = row
    filled = [cell for place in range(len(cells)) if (cell := table.cell(*row, place)).strip()]
    if filled and table.is_aside(cells) and not is_item(items, filled[0]):
        return None
    return [(line, table.find(line, items, cell)) for cell in filled]
