"""A folder of examples as labels: each subfolder is named for the class of the files in it."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from dlms_dist.io.folders import LINKS_MARK, list_folder
from dlms_dist.io.items import Items, printable

#: In ``clusters.csv``, and among the folders of links, the cluster of an item that fits none.
NO_CLUSTER = "none"


def read_examples(
    folder: str, items: Items, home: str | None, names: Sequence[str]
) -> tuple[dict[int, str], list[str]]:
    """The label of each item that has an example, and notes on the examples that were left out.

    If the items are the files ``names`` in the folder ``home``, an example is one of them, a link
    to one, or a copy under any name. Otherwise it goes by its name.
    """
    listing = list_folder(folder)
    is_ours = os.path.exists(os.path.join(folder, LINKS_MARK))
    originals = _Originals(home, names) if home and os.path.isdir(home) else None
    labels: dict[int, str] = {}
    shown: dict[int, str] = {}
    loose, strangers = [], []
    for name in listing.names:
        label, _, inner = printable(name).partition("/")
        if not inner:
            loose.append(name)
            continue
        if is_ours and label == NO_CLUSTER:
            continue
        path = os.path.join(folder, name)
        found = originals.of(path) if originals else _namesake(items, name)
        if not found:
            strangers.append(name)
        for item in found:
            if labels.setdefault(item, label) != label:
                raise ValueError(
                    f"{folder}: {shown[item]!r} and {name!r} are both {items.name(item)!r}, "
                    "under two labels; delete one"
                )
            shown.setdefault(item, name)
    if not labels:
        raise ValueError(
            f"none of the examples in {folder} is in the collection, such as {strangers[0]!r}; "
            "copy them into it"
            if strangers
            else f"{folder} has no subfolders of examples, each named for a label"
        )
    causes = {"are in no subfolder": loose, "are not in the collection": strangers}
    return labels, [
        f"{folder}: left out {len(left):,} examples that {cause}, such as {left[0]!r}."
        for cause, left in causes.items()
        if left
    ]


def _namesake(items: Items, name: str) -> list[int]:
    for path in (name, name.partition("/")[2], os.path.splitext(os.path.basename(name))[0]):
        with suppress(LookupError):
            return [items.find(printable(path))]
    return []


class _Originals:
    """Finds the files of a collection that an example is."""

    def __init__(self, home: str, names: Sequence[str]) -> None:
        self._paths = [os.path.join(home, name) for name in names]
        self._contents: dict[int, dict[bytes, list[int]]] = {}

    def of(self, example: str) -> list[int]:
        """The file itself, or else each copy of it."""
        status = os.stat(example)
        inodes, sizes = self._index
        if itself := inodes.get((status.st_dev, status.st_ino)):
            return itself
        if status.st_size not in self._contents:  # only files of an example's size are read
            contents = self._contents[status.st_size] = {}
            for item in sizes.get(status.st_size, ()):
                with suppress(PermissionError):
                    contents.setdefault(_digest(self._paths[item]), []).append(item)
        return self._contents[status.st_size].get(_digest(example), [])

    @cached_property
    def _index(self) -> tuple[dict[tuple[int, int], list[int]], dict[int, list[int]]]:
        inodes: dict[tuple[int, int], list[int]] = {}
        sizes: dict[int, list[int]] = {}
        for item, path in enumerate(self._paths):
            if os.path.isfile(path):
                status = os.stat(path)
                inodes.setdefault((status.st_dev, status.st_ino), []).append(item)
                sizes.setdefault(status.st_size, []).append(item)
        return inodes, sizes


def _digest(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
