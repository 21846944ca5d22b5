"""A file that a job reads in parts, over and over, and that must not change meanwhile."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

from dlms_dist.io.locations import explained, filesystem, is_url, redact

#: ``[function(item) for item in items]``, wherever the job runs.
type Each = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]

#: What object storage sends in about the time that one more request would take.
READ_AHEAD = 1 << 20


def stamp(*facts: object) -> int:
    """56 bits that change when any of these plain values does."""
    return int.from_bytes(hashlib.blake2b(ascii(facts).encode(), digest_size=7).digest())


def natural_order(name: str) -> tuple[list[Any], str]:
    """A key by which part-2 comes before part-10."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(text) if place % 2 else text for place, text in enumerate(pieces)], name


def version_of(details: dict[str, Any]) -> int:
    """From what fsspec tells of an object, in a listing or by itself."""
    marks = (details.get(key) for key in ("ETag", "etag", "LastModified", "mtime"))
    return stamp(str(next(filter(None, marks), None)))


@dataclass(frozen=True)
class StoredFile:
    """The file at an absolute path or URL, as it was when the job first saw it."""

    location: str
    size: int
    version: int

    @classmethod
    def at(cls, location: str) -> StoredFile:
        """The file as it is now."""
        with explained(f"cannot read {location}"):
            if not is_url(location):
                status = os.stat(location)
                return cls(location, status.st_size, stamp(status.st_mtime_ns))
            files, root = filesystem(location, use_listings_cache=False)
            details = files.info(root)
        return cls(location, details["size"], version_of(details))

    @property
    def name(self) -> str:
        """The address without credentials."""
        return redact(self.location)

    def require_unchanged(self) -> None:
        """Refuse a file in which the places that were noted may now hold something else."""
        if StoredFile.at(self.location) != self:
            raise OSError(f"{self.name} has changed since it was first read; run the job again")

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """For reading on this machine."""
        self.require_unchanged()
        with explained(f"cannot read {self.location}"):
            if is_url(self.location):
                files, root = filesystem(self.location, use_listings_cache=False)
                file = files.open(root, "rb", block_size=READ_AHEAD, size=self.size)
            else:
                file = open(self.location, "rb")  # noqa: SIM115
            with file:
                yield file
