"""Taking a result away: a folder of files for each cluster, and the table."""

import errno
import os
import shutil
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from pathvalidate import sanitize_filename

from dlms_dist.blocks.matrix import each
from dlms_dist.blocks.runners import Threads
from dlms_dist.io import files
from dlms_dist.io.containers.originals import Originals
from dlms_dist.io.examples import NO_CLUSTER
from dlms_dist.io.items import printable
from dlms_dist.io.locations import Location, absolute, explained, is_url, redact
from dlms_dist.io.writing import Output, claim, contents
from dlms_dist.workflows.arrangement import as_reviewed
from dlms_dist.workflows.jobs import Job
from dlms_dist.workflows.outputs import CLUSTERS, PARQUET, Assignment, table_lines, write_lines
from dlms_dist.workflows.result import Collection

#: A name holds 255 bytes, of which these leave room for an ending and a number.
_NAME_BYTES = 200
_LONGEST_ENDING = 12
_FILES_A_TASK = 256
#: No picture is shrunk to fit a square of this side.
_ANY_SIDE = 1 << 16
#: How the formats that archives and tables hold begin.
_ENDINGS = {b"\xff\xd8": ".jpg", b"\x89PNG": ".png", b"GIF8": ".gif", b"RIFF": ".webp"}


@dataclass(frozen=True)
class Exported:
    """What was written at ``location``, and the names of the items whose files are ``missing``."""

    location: str
    n_items: int
    n_folders: int = 0
    missing: tuple[str, ...] = ()

    def __repr__(self) -> str:
        where = redact(self.location)
        if not self.n_folders:
            return f"Wrote the table of {self.n_items:,} items to {where}."
        count = self.n_items - len(self.missing)
        text = f"Wrote {count:,} files in {self.n_folders:,} folders, and the table, to {where}."
        if self.missing:
            text += f" {len(self.missing):,} items have no file, such as {self.missing[0]!r}."
        return text


def export(
    job: Job,
    model: Any,
    opened: Callable[[], AbstractContextManager[Collection]],
    out: Location,
    *,
    links: bool,
) -> Exported:
    """Write the clusters as they were reviewed, whole or not at all. ``opened`` has the files."""
    target = absolute(out)
    is_table = target.lower().endswith((".csv", ".parquet"))
    if links and is_table:
        raise ValueError(f"--links is for a folder, and {redact(target)} is a table")
    if is_url(target) and not is_table:
        raise ValueError(f"the folders need a file system; {redact(target)} is a URL")
    _require_new(target, is_table)
    found = Assignment.of(job.without_rows(), as_reviewed(job, model))
    table, by_id = found.frame(), job.ids is not None
    with ExitStack() as stack:
        output = stack.enter_context(claim(target, is_file=True))
        draft = f"{output.draft}/{os.path.basename(output.location)}"
        if is_table:
            _write_table(draft, table, by_id)
            _publish(output, draft, is_table)
            return Exported(target, len(table))
        try:
            collection = stack.enter_context(opened())
        except (FileNotFoundError, ValueError) as error:
            raise type(error)(
                f"{error}. For the table alone, give a name that ends in .csv"
            ) from None
        os.makedirs(draft)
        exported = Exported(target, len(table))
        if collection.originals or len(collection.data.item_shape) > 1:
            _require_apart(target, collection.originals)
            paths = _write_files(draft, collection, _folders(found), links)
            table["file"] = pd.array(paths, "str")[table.index]
            missing = collection.names(np.flatnonzero([not path for path in paths]))
            exported = Exported(target, len(table), len(os.listdir(draft)), tuple(missing))
        for name in (CLUSTERS, PARQUET):
            _write_table(f"{draft}/{name}", table, by_id)
        _publish(output, draft, is_table)
    return exported


def _require_new(target: str, is_table: bool) -> None:
    is_empty_folder = os.path.isdir(target) and not is_table
    if contents(target) or (os.path.lexists(target) and not is_empty_folder):
        raise FileExistsError(f"{redact(target)} exists, and export replaces nothing; name another")


def _require_apart(target: str, originals: Originals | None) -> None:
    """Copies among the originals would be taken for new items."""
    root = originals and originals.kind == "files" and originals.root
    if root and not is_url(root) and Path(target).resolve().is_relative_to(Path(root).resolve()):
        raise ValueError(f"{target} is inside {root}, among the originals; choose another place")


def _publish(output: Output, draft: str, is_table: bool) -> None:
    _require_new(output.location, is_table)
    if os.path.isdir(output.location):  # it is empty, and may be a mount or a shell's own folder
        for name in os.listdir(draft):
            shutil.move(f"{draft}/{name}", f"{output.location}/{name}")
    else:
        files.move(draft, output.location)


def _write_table(path: str, table: pd.DataFrame, by_id: bool) -> None:
    table.attrs = {}
    if path.lower().endswith(".csv"):
        write_lines(path, list(table_lines(table, by_id=by_id)))
    else:
        files.write_bytes(path, table.to_parquet(index=False))


def safe_name(name: str) -> str:
    """``name`` as that of one visible file, on Windows, macOS and Linux alike."""
    text = sanitize_filename(printable(name).lstrip(". "), "_", max_len=_NAME_BYTES)
    return str(text).rstrip(". ") or "_"


class _Names:
    """Hands out paths of which no two are one file, even where case and accents are ignored."""

    def __init__(self) -> None:
        self._taken: Counter[str] = Counter()

    def take(self, stem: str, ending: str = "") -> str:
        path = wanted = stem + ending
        while self._taken[_folded(path)]:
            self._taken[_folded(wanted)] += 1
            path = f"{stem}~{self._taken[_folded(wanted)]}{ending}"
        self._taken[_folded(path)] += 1
        return path


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _folders(found: Assignment) -> list[str]:
    """Each item's folder. A name gives way to a number, so that a number means one thing."""
    names = _Names()
    numbers = np.unique(found.clusters).tolist()
    folders = {
        n: names.take(NO_CLUSTER if n < 0 else str(n)) for n in numbers if n not in found.names
    }
    for table in (CLUSTERS, PARQUET):
        names.take(table)
    folders |= {n: names.take(safe_name(found.names[n])) for n in numbers if n not in folders}
    return [folders[number] for number in found.clusters.tolist()]


def _paths(collection: Collection, folders: list[str], ending: str | None) -> list[str]:
    """Where each item goes: under its file's own name, or else its id or row number."""
    originals, names, paths = collection.originals, _Names(), [""] * len(folders)
    own = collection.names(np.arange(len(folders)))
    if originals and originals.kind == "files" and ending is None:
        own = list(originals.paths)
    for row in sorted(range(len(own)), key=own.__getitem__):
        stem, suffix = os.path.splitext(base := own[row].replace("\\", "/").rpartition("/")[2])
        if not (suffix[1:].isalnum() and len(suffix) <= _LONGEST_ENDING):
            stem, suffix = base, ""
        paths[row] = names.take(f"{folders[row]}/{safe_name(stem)}", ending or suffix)
    return paths


def _write_files(draft: str, collection: Collection, folders: list[str], links: bool) -> list[str]:
    """Each item's path in ``draft``, which is empty if it has no file."""
    originals = collection.originals
    is_whole = originals is not None and originals.boxes is None
    if links and not (originals and is_whole and originals.folder_of(originals.paths)):
        raise ValueError("--links needs items that are whole files on this file system")
    if originals and not originals.is_there:
        raise FileNotFoundError(f"the files of this result are no longer in {originals.root}")
    if originals and not links and (free := shutil.disk_usage(draft).free) < originals.n_bytes:
        need = f"the copies need {originals.n_bytes / 1e9:,.1f} GB and {free / 1e9:,.1f} are free"
        raise OSError(errno.ENOSPC, f"{need}; choose another place, or pass --links")
    paths = np.array(_paths(collection, folders, None if is_whole else ".png"), object)
    for folder in set(folders):
        os.mkdir(f"{draft}/{folder}")

    def write(rows: np.ndarray) -> None:
        if originals and is_whole:
            paths[rows] = list(_copies(draft, originals[rows], paths[rows], links))
        else:  # part of a file, or pixels that never were one
            for row, picture in zip(rows, collection.pictures(rows, _ANY_SIDE) or (), strict=True):
                picture.save(f"{draft}/{paths[row]}")

    batches = (originals or Originals("", paths.tolist())).batches(_FILES_A_TASK)
    with explained("cannot write the folders"):
        each("export", write, batches, Threads())
    return paths.tolist()


def _copies(draft: str, originals: Originals, paths: np.ndarray, links: bool) -> Iterator[str]:
    """Write each of ``originals``, which are in their stored order, and give its path or ""."""
    for (_, file), path in zip(originals.images(missing_ok=True), paths, strict=True):
        if isinstance(file, str):
            if is_there := os.path.isfile(file):
                (os.symlink if links else shutil.copy2)(file, f"{draft}/{path}")
        elif is_there := bool(content := file.getvalue()):
            if "." not in os.path.basename(path):
                ending = next((e for start, e in _ENDINGS.items() if content.startswith(start)), "")
                path += ending * (not os.path.exists(f"{draft}/{path}{ending}"))
            with open(f"{draft}/{path}", "xb") as copy:
                copy.write(content)
        yield path if is_there else ""
