"""Label Studio's exports, and the addresses by which they name files."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

#: The columns that it adds to the user's, as ``heading`` spells them. Its ``id`` is the task's.
OWN_COLUMNS = frozenset(
    ("id", "annotationid", "annotator", "createdat", "updatedat", "leadtime", "agreement")
)
#: Only its exports have these.
MARKS = frozenset(("annotationid", "leadtime"))

_SERVER = r"(?:https?://[^?]*?|/[^?]*?)?"
_LOCAL = re.compile(_SERVER + r"/data/local-files/?\?d=(.+)")
_UPLOADED = re.compile(_SERVER + r"/(?:data/|storage-data/uploaded/?\?filepath=)upload/\d+/(.+)")
_UPLOAD_PREFIX = re.compile("^[0-9a-f]{8}-")


def local_path(address: str) -> str | None:
    """The path of a file that it served from local storage, if ``address`` is of one."""
    return unquote(match[1]) if (match := _LOCAL.fullmatch(address)) else None


def upload_names(address: str) -> tuple[str, str] | None:
    """An uploaded file's name on the server, and without the random start that it got there."""
    if not (match := _UPLOADED.fullmatch(address)):
        return None
    name = unquote(match[1])
    return name, _UPLOAD_PREFIX.sub("", name)


def as_uploaded(name: str) -> str:
    """A file's name as an upload stores it, by the rule of Django's ``get_valid_filename``."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


def is_export(records: list[Any]) -> bool:
    """Whether JSON's ``records`` are its tasks. Its short form, JSON-MIN, is a plain table."""
    return all(isinstance(task, dict) and isinstance(task.get("data"), dict) for task in records)


def flatten(task: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The task's rows in a CSV export: one for each annotation that was not skipped."""
    for annotation in task.get("annotations") or task.get("completions") or ():
        if not annotation.get("was_cancelled"):
            row = {**task["data"], "annotation_id": annotation.get("id")}
            results: dict[str, list[Any]] = {}
            for result in annotation.get("result") or ():
                results.setdefault(result.get("from_name", "label"), []).append(result.get("value"))
            yield row | results


def choice(cell: str) -> str:
    """The one answer in a cell, which may be written out as JSON."""
    value: Any = cell
    if cell.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            value = json.loads(cell)
    while not isinstance(value, str):
        match value:
            case []:
                value = ""
            case [inner] | {"choices": inner} | {"text": [inner]}:
                value = inner
            case {"taxonomy": [[*path]]}:
                value = "/".join(map(str, path))
            case _:
                raise ValueError(
                    f"{cell[:200]!r} is not one choice for the whole item; "
                    "export a project whose Choices allow a single answer"
                )
    return value
