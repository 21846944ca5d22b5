"""Paths and URLs: one spelling for every machine, and one that is safe to show."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy import fsspec

Location = str | os.PathLike[str]

#: A password may hold a slash, and a path such as ``bucket/faces@2x`` is no password.
_CREDENTIALS = r"(?<=://)[^\s/:'\"]*(:[^\s'\"]*)?@"


def is_url(location: str) -> bool:
    """Whether ``location`` names a protocol, such as ``s3://``."""
    return "://" in location


def absolute(location: Location) -> str:
    """A path or URL that means the same whatever a worker's working directory is."""
    text = os.fspath(location).removeprefix("file://")
    if not is_url(text):
        return os.path.abspath(os.path.expanduser(text))
    protocol, _, rest = text.partition("://")
    if "::" in protocol:
        raise ValueError(f"{redact(text)} chains file systems with '::'; give one path or URL")
    # S3's client would take them for part of the bucket's name, and quote them in its errors.
    if protocol.lower() in ("s3", "s3a") and re.search(_CREDENTIALS, text):
        raise ValueError(
            f"{redact(text)} was given with credentials in it; set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY on each machine"
        )
    return f"{protocol.lower()}://{rest.rstrip('/')}"


def filesystem(location: str, **options: Any) -> tuple[Any, str]:
    """The fsspec file system of an absolute path or URL, and the path within it.

    Call only its methods for one file, and ``ls`` and ``find``: the others expand ``*?[``.
    """
    if not is_url(location):
        return fsspec.filesystem("file"), location
    # fsspec would read "::" as a chain of file systems. No name holds the stand-in.
    files, root = fsspec.url_to_fs(location.replace("::", "\0"), **options)
    return files, root.replace("\0", "::")


def redact(text: object) -> str:
    """``text`` without the credentials and query strings of any URL in it."""
    bare = re.sub(_CREDENTIALS, "", str(text))
    return re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1", bare)


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Turn a failure of storage into an ``OSError`` that begins with ``failure``, redacted."""
    try:
        yield
    except Exception as error:
        home = type(error).__module__.partition(".")[0]
        if not (isinstance(error, OSError) or home in ("botocore", "aiohttp")):
            raise
        kinds = (kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        kind = next((kind for kind in kinds if issubclass(kind, OSError)), OSError)
        cause = getattr(error, "strerror", None) or error
        raise kind(f"{redact(failure)}: {redact(cause)}") from None
