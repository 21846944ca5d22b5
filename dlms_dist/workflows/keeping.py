"""The arrays that a result keeps, so that later questions need not compute them again."""

import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask

from dlms_dist.blocks.sources import Data
from dlms_dist.io import files, stores
from dlms_dist.io.writing import temporary_folder

#: A store up to this size is held in memory: 20,000 colour images, or 65,000 from DINOv2-small.
HELD_BYTES = 1 << 28


def write_store(location: str, kind: str, data: Data, attributes: Any = None) -> None:
    """Store rows through the client, a few blocks at a time: workers may not see ``location``."""
    step = max(1, stores.CHUNK_BYTES // (data.width * data.dtype.itemsize))
    shape, blocks = (data.n_rows, *data.item_shape), data.blocks
    stores.begin_store(location, kind, shape, data.dtype, min(step, data.n_rows), attributes)
    array, count, at_once = stores.writable(location), len(blocks.parts), data.runner.threads
    for first in range(0, count, at_once):
        numbers = range(first, min(first + at_once, count))
        for number, rows in zip(numbers, blocks.collect(f"keep-{kind}", numbers), strict=True):
            start = blocks.edges[number]
            array[start : start + len(rows)] = rows.reshape(-1, *data.item_shape)
    stores.finish_store(location, data.n_rows)


def private_store(stack: ExitStack) -> str:
    """A free place for a store, which lasts as long as ``stack``."""
    parent = dask.config.get("temporary-directory", None)
    return f"{stack.enter_context(temporary_folder(parent))}/images.zarr"


class HeldStore:
    """The ingested images of a result that has no folder.

    They are read from ``store``, which closing ``stack`` deletes. A small store moves into memory,
    and a large one stays there until this object or the process ends.
    """

    def __init__(self, store: str, stack: ExitStack) -> None:
        paths = [path for path in Path(store).rglob("*") if path.is_file()]
        self._files = {path.relative_to(store).as_posix(): path for path in paths}
        self._content: dict[str, bytes] = {}
        self._store = store
        if sum(map(os.path.getsize, paths)) <= HELD_BYTES:
            self._content = {name: path.read_bytes() for name, path in self._files.items()}
        else:
            weakref.finalize(self, stack.pop_all().close)

    @contextmanager
    def location(self) -> Iterator[str]:
        """Where workers can read it, within the ``with`` block."""
        with ExitStack() as stack:
            if self._content:
                self.copy_to(store := private_store(stack))
            yield store if self._content else self._store

    def copy_to(self, location: str) -> None:
        """Write it at a path or URL that is free."""
        for name, path in self._files.items():
            content = self._content[name] if self._content else path.read_bytes()
            files.write_bytes(f"{location}/{name}", content)
