"""Finding the files of a collection."""

import fnmatch
import hashlib
import logging
import os
import re
import unicodedata
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dlms_dist.io.locations import Location, absolute, is_url, redact

logger = logging.getLogger("dlms_dist")

LINKS_MARK = ".dlms-links"
#: A folder that holds one of these is a Zarr store or our own links, not more images.
_NOT_IMAGES = {"zarr.json", ".zgroup", ".zarray", LINKS_MARK}
_LITTER = {
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "icon\r",
    "__macosx",
    "__pycache__",
    # File servers' thumbnails, snapshots and bins: Synology, QNAP, NetApp, Samba and Windows.
    "@eadir",
    "@__thumb",
    "@transcode",
    "#snapshot",
    "@sharesnap",
    "@recently-snapshot",
    "~snapshot",
    "~snapshots",
    "#recycle",
    "@recycle",
    "@recycle.bin",
    "$recycle.bin",
    "recycler",
    "network trash folder",
    "system volume information",
    "lost+found",
}
#: Hidden files, Office's locks, and the snapshots that Samba names for their time.
_LITTER_STARTS = (".", "~$", "@gmt-")
#: These change from one round to the next, and must not make the images look changed.
_DOCUMENTS = (".csv", ".tsv", ".xlsx", ".txt", ".md", ".html", ".json", ".ipynb", ".py", ".log")


@dataclass(frozen=True)
class Listing:
    """The files under ``folder`` that may be images, sorted by their relative ``names``.

    A file's stamp changes with its name, size, time or permissions. ``exclude`` has the patterns
    that were left out.
    """

    folder: str
    names: list[str]
    stamps: np.ndarray
    n_bytes: int
    skipped: dict[str, str]
    exclude: tuple[str, ...] = ()

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(os.fsencode(self.folder) + self.stamps.tobytes()).hexdigest()


def is_store(folder: str) -> bool:
    """Whether a local folder is a Zarr array or group."""
    marks = _NOT_IMAGES - {LINKS_MARK}
    return any(os.path.exists(os.path.join(folder, mark)) for mark in marks)


def is_litter(name: str) -> bool:
    """Whether a file or folder of this name is hidden, or was left by a system."""
    return name.lower().startswith(_LITTER_STARTS) or name.lower() in _LITTER


class _Exclusions:
    """Shell patterns, each for a name at any depth or for a path from the top of the folder."""

    def __init__(self, patterns: str | Iterable[str]) -> None:
        self.patterns = (patterns,) if isinstance(patterns, str) else tuple(patterns)
        self.used: set[str] = set()
        self._expressions = {}
        for pattern in self.patterns:
            plain = unicodedata.normalize("NFC", pattern).replace("\\", "/").rstrip("/")
            plain = plain[1:] if plain.startswith("./") else plain
            # A name such as "scan[1]" also stands for itself.
            either = f"{fnmatch.translate(plain)}|{re.escape(plain)}"
            self._expressions[pattern] = re.compile(either, re.IGNORECASE)

    def __contains__(self, path: str) -> bool:
        if not self.patterns:
            return False
        path = unicodedata.normalize("NFC", path)
        forms = (path.rpartition("/")[2], path, f"/{path}")
        fits = [p for p, known in self._expressions.items() if any(map(known.fullmatch, forms))]
        self.used.update(fits)
        return bool(fits)


def list_folder(location: Location, exclude: str | Iterable[str] = ()) -> Listing:
    """Walk a folder and its links, without hidden files, systems' litter, or ``exclude``."""
    excluded = _Exclusions(exclude)
    folder = absolute(location)
    if is_url(folder):
        raise ValueError(f"images must be in a folder on a file system, not at {redact(folder)}")
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"no folder at {folder}")
    files: list[tuple[str, int]] = []
    skipped: dict[str, str] = {}
    n_bytes, seen, waiting = 0, set(), deque([""])
    while waiting:
        prefix = waiting.popleft()
        path = os.path.realpath(os.path.join(folder, prefix))
        if path in seen:  # a link to a folder that has been walked
            continue
        seen.add(path)
        try:
            entries = sorted(os.scandir(path), key=lambda entry: entry.name)
        except OSError as error:
            skipped[prefix or "."] = str(error.strerror)
            continue
        if prefix and any(entry.name in _NOT_IMAGES for entry in entries):
            continue
        for entry in entries:
            name = prefix + entry.name
            if name in excluded or is_litter(entry.name):
                continue
            try:
                status = entry.stat()
            except OSError as error:
                skipped[name] = "broken link" if entry.is_symlink() else str(error.strerror)
                continue
            if entry.is_dir():
                waiting.append(name + "/")
            elif not entry.is_file() or name.lower().endswith(_DOCUMENTS):
                skipped[name] = "not an image"
            else:
                facts = (name, status.st_size, status.st_mtime_ns, status.st_mode)
                stamp = hashlib.blake2b(ascii(facts).encode(), digest_size=7).digest()
                files.append((name, int.from_bytes(stamp)))
                n_bytes += status.st_size
    for pattern in sorted(set(excluded.patterns) - excluded.used):
        logger.warning("No name or relative path in %s fits the excluded %r", folder, pattern)
    files.sort()
    stamps = np.array([stamp for _, stamp in files], np.int64)
    return Listing(folder, [name for name, _ in files], stamps, n_bytes, skipped, excluded.patterns)
