"""Where each item's encoded image is: a file, an object, a member of an archive or a cell."""

import io
import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple

import numpy as np
lazy from PIL import Image

from dlms_dist.io import files
from dlms_dist.io.containers import tars, zips
from dlms_dist.io.containers.parquet import ParquetColumns
from dlms_dist.io.containers.stored import StoredFile
from dlms_dist.io.locations import is_url
from dlms_dist.io.remote import fetch
lazy from dlms_dist.io.images import Crop

#: Objects that one task fetches at once, since it would otherwise spend its time waiting.
_REQUESTS_AT_ONCE = 8
#: A compressed shard is unpacked from its start by each of the tasks that share it.
_TASKS_A_STREAM = 4


class Original(NamedTuple):
    """An encoded image, byte for byte, and its file's ``name`` without any folder."""

    name: str
    content: bytes


@dataclass(frozen=True, eq=False)
class Originals:
    """Item ``i`` is in the file ``paths[i]``, from ``root``. An empty path is no image.

    Unless that file is the image, ``places[i]`` has the file's size and version, and then what the
    reader of its ``kind`` needs. ``boxes[i]`` is the left, top, right and bottom of the part that
    counts, or zeros for all of it. ``column`` is that of a Parquet file. ``members[i]`` is the
    image's own path in its container, where it has one.
    """

    root: str
    paths: Sequence[str]
    kind: Literal["files", "zip", "tar", "parquet"] = "files"
    places: np.ndarray | None = None
    boxes: np.ndarray | None = None
    column: str = ""
    members: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: np.ndarray) -> Originals:
        """Those of some items, small enough to send with a task. Row -1 has no image."""
        return replace(
            self,
            paths=[self.paths[row] if row >= 0 else "" for row in rows.tolist()],
            members=self.members and [self.members[row] for row in rows.tolist()],
            places=None if self.places is None else self.places[rows],
            boxes=None if self.boxes is None else self.boxes[rows],
        )

    def location(self, row: int) -> str:
        """The absolute path or URL of the file that holds an item."""
        path = self.paths[row]
        return path if is_url(path) else os.path.join(self.root, path)

    def folder_of(self, names: Sequence[str]) -> str | None:
        """The local folder of which the items called ``names`` are whole files, if there is one."""
        is_plain = self.kind == "files" and self.boxes is None and not is_url(self.root)
        return self.root if is_plain and self.paths == names else None

    @property
    def sizes(self) -> np.ndarray | None:
        """The bytes of each member of an archive."""
        return self.places[:, 2] if self.places is not None and self.kind != "parquet" else None

    @property
    def n_bytes(self) -> int:
        """Of the images whose sizes are known without a request or a read."""
        if (sizes := self.sizes) is not None:
            return int(sizes.sum())
        locations = map(self.location, range(len(self) if self.places is None else 0))
        return sum(map(os.path.getsize, filter(os.path.isfile, locations)))

    @property
    def in_streams(self) -> bool:
        """Whether reading the items in any order but the stored one would cost far more."""
        return self.places is not None and (
            self.kind == "parquet" or is_url(self.root) or self._is_compressed
        )

    @property
    def _is_compressed(self) -> bool:
        return self.kind == "tar" and any(map(tars.is_compressed, set(self.paths)))

    def stored_order(self) -> np.ndarray:
        """The items as they lie in their files, which is the quick order to read them in."""
        if self.places is None:
            return np.arange(len(self))
        numbers = {path: number for number, path in enumerate(dict.fromkeys(self.paths))}
        offsets = self.places[:, 2 if self.kind == "parquet" else 3]
        return np.lexsort((offsets, np.array([numbers[path] for path in self.paths])))

    def batches(self, step: int) -> list[np.ndarray]:
        """The items in their stored order, about ``step`` to a task."""
        order = self.stored_order()
        if not self._is_compressed:
            return [order[first : first + step] for first in range(0, len(order), step)]
        found = []
        for _, same_file in groupby(order.tolist(), self.paths.__getitem__):
            rows = np.array(list(same_file))
            found += np.array_split(rows, min(_TASKS_A_STREAM, math.ceil(len(rows) / step)))
        return found

    @property
    def is_there(self) -> bool:
        """Whether the first of the files still is, or at least its folder."""
        location = self.location(next((row for row, path in enumerate(self.paths) if path), 0))
        if self.places is None and not is_url(location):
            return os.path.isdir(os.path.dirname(location))
        with suppress(OSError):
            return files.exists(location)
        return False

    def images(self, *, missing_ok: bool = False) -> Iterator[tuple[int, Any]]:
        """Each item's number, and its image as ``io.images`` reads it, in the stored order.

        With ``missing_ok``, an image whose file is gone or has changed is an empty one.
        """
        order = self.stored_order()
        for row, file in zip(order.tolist(), self[order]._files(missing_ok), strict=True):
            box = () if self.boxes is None else tuple(self.boxes[row].tolist())
            yield row, Crop(file, box) if any(box) else file

    def read(self) -> Iterator[tuple[int, Original]]:
        """Each item's number and its whole file, whatever its box, in the stored order.

        Items that have no image are left out.
        """
        order = [row for row in self.stored_order().tolist() if self.paths[row]]
        for row, file in zip(order, self[np.array(order, np.int64)]._files(False), strict=True):
            if content := fetch(file) if isinstance(file, str) else file.getvalue():
                yield row, Original(self._name(row, content), content)

    def _name(self, row: int, content: bytes) -> str:
        """An image that was stored with no name is called after its place and its format."""
        holder = PurePosixPath(self.paths[row])
        if self.places is None:
            return holder.name
        name = PurePosixPath(self.members[row].replace("\\", "/") if self.members else "").name
        if name not in ("", ".."):
            return name
        name = f"{holder.stem}-{self.places[row, 2]}"
        with suppress(OSError, Image.DecompressionBombError):
            return f"{name}.{Image.open(io.BytesIO(content)).format}".lower()
        return name

    def _files(self, missing_ok: bool) -> Iterator[Any]:
        """Each item's local path, or its content as a file. The items are in the stored order."""
        passed = (OSError, ValueError) if missing_ok else ()

        def fetched(location: str) -> bytes:
            with suppress(*passed):
                return fetch(location)
            return b""

        if self.places is not None:
            for _, same_file in groupby(range(len(self)), self.paths.__getitem__):
                left = len(rows := list(same_file))
                with suppress(*passed):
                    for content in self._members(rows[0], self.places[rows]):
                        left -= 1
                        yield io.BytesIO(content)
                yield from (io.BytesIO() for _ in range(left))
        elif any(map(is_url, locations := list(map(self.location, range(len(self)))))):
            with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
                contents = pool.map(fetched, locations, buffersize=_REQUESTS_AT_ONCE)
                yield from map(io.BytesIO, contents)
        else:
            yield from locations

    def _members(self, first: int, places: np.ndarray) -> Iterator[bytes]:
        """The content at ``places`` in one file. Several boxes may share one image."""
        stored = StoredFile(self.location(first), *places[0, :2].tolist())
        cuts = np.flatnonzero([True, *np.diff(places, axis=0).any(axis=1), True])
        distinct = places[cuts[:-1], 2:]
        if self.kind == "parquet":
            contents = ParquetColumns(stored, (self.column,)).cells(distinct[:, 0])
        else:
            contents = (zips.read_zip if self.kind == "zip" else tars.read_tar)(stored, distinct)
        for content, (low, high) in zip(contents, pairwise(cuts), strict=True):
            yield from [content or b""] * (high - low)
