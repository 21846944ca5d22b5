"""Paths and URLs: one spelling for every machine, and one that is safe to show."""

import os
import re

Location = str | os.PathLike[str]


def is_url(location: str) -> bool:
    """Whether ``location`` names a protocol, such as ``s3://``."""
    return "://" in location


def absolute(location: Location) -> str:
    """A path or URL that means the same whatever a worker's working directory is."""
    text = os.fspath(location).removeprefix("file://")
    return text.rstrip("/") if is_url(text) else os.path.abspath(os.path.expanduser(text))


def redact(text: object) -> str:
    """``text`` without the credentials and query strings of any URL in it."""
    bare = re.sub(r"(?<=://)[^\s'\"]*@", "", str(text))
    return re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1", bare)
