"""Finding the files of a collection."""

import fnmatch
import hashlib
import logging
import os
import re
import unicodedata
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from dlms_dist.io.containers.originals import Originals
from dlms_dist.io.containers.stored import natural_order, stamp, version_of
from dlms_dist.io.locations import Location, absolute, explained, filesystem, is_url, redact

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
#: Content decides what is decoded. Names only tell a folder of images from one of shards.
_IMAGES = re.compile(r"(?is).*\.(jpe?g|jfif|png|hei[cf]|avif|tiff?|webp|gif|bmp|p[bgpn]m)")
NOT_AN_IMAGE = "not an image"


@dataclass(frozen=True)
class Listing:
    """What may be images in ``folder``, which may also be an archive or a table, by ``names``.

    An image's stamp changes with its name, size, time or permissions. Where the names are ids and
    not paths, ``id_type`` is their NumPy type. ``exclude`` has the patterns that were left out.
    """

    folder: str
    names: list[str]
    stamps: np.ndarray
    n_bytes: int
    skipped: dict[str, str]
    originals: Originals
    id_type: str | None = None
    exclude: tuple[str, ...] = ()

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(os.fsencode(self.folder) + self.stamps.tobytes())
        if (originals := self.originals).folder_of(self.names) != self.folder:
            digest.update(ascii((originals.root, originals.paths, originals.column)).encode())
            digest.update(b"" if originals.places is None else originals.places.tobytes())
            digest.update(ascii(self.id_type).encode())
        return digest.hexdigest()

    def only(self, places: np.ndarray) -> Listing:
        """Some of the images, by their positions."""
        return replace(
            self,
            names=[self.names[place] for place in places],
            stamps=self.stamps[places],
            n_bytes=self.n_bytes * len(places) // len(self.names),
            originals=self.originals[np.asarray(places)],
        )


def is_image(name: str) -> bool:
    """Whether a file is named as an image is."""
    return bool(_IMAGES.fullmatch(name))


def is_document(name: str) -> bool:
    """Whether a file is named as a table, a text or a script is."""
    return name.lower().endswith(_DOCUMENTS)


def shards_in(listing: Listing, suffixes: tuple[str, ...]) -> list[str]:
    """The files that end so, in the order of their numbers. Spark's _temporary has none."""
    names = (name for name in listing.names if name.lower().endswith(suffixes))
    kept = (name for name in names if not re.search(r"(^|/)_", name))
    return [f"{listing.folder}/{name}" for name in sorted(kept, key=natural_order)]


def is_store(folder: str) -> bool:
    """Whether a local folder is a Zarr array or group."""
    marks = _NOT_IMAGES - {LINKS_MARK}
    return any(os.path.exists(os.path.join(folder, mark)) for mark in marks)


def is_litter(name: str) -> bool:
    """Whether a file or folder of this name is hidden, or was left by a system."""
    return name.lower().startswith(_LITTER_STARTS) or name.lower() in _LITTER


class Exclusions:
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

    def warn_of_unused(self, where: str) -> None:
        """A pattern that left nothing out is probably misspelt."""
        for pattern in sorted(set(self.patterns) - self.used):
            logger.warning("No name or relative path in %s fits the excluded %r", where, pattern)


def sift(paths: Sequence[str], excluded: Exclusions) -> list[int]:
    """The positions of those of an archive's or a bucket's paths that a walk would come to."""
    parts = [path.rpartition("/") for path in paths]
    stores = {folder for folder, _, name in parts if name in _NOT_IMAGES}

    def is_kept(path: str) -> bool:
        folder, _, name = path.rpartition("/")
        if folder and not is_entered(folder):
            return False
        return path not in excluded and (name in (".", "..") or not is_litter(name))

    @cache
    def is_entered(folder: str) -> bool:
        return folder not in stores and is_kept(folder)

    return [place for place, path in enumerate(paths) if is_kept(path)]


def list_folder(location: Location, exclude: str | Iterable[str] | Exclusions = ()) -> Listing:
    """A folder or a prefix in object storage, without hidden files, litter or ``exclude``."""
    excluded = exclude if isinstance(exclude, Exclusions) else Exclusions(exclude)
    folder = absolute(location)
    files, n_bytes, skipped = (_list_objects if is_url(folder) else _walk)(folder, excluded)
    if excluded is not exclude:
        excluded.warn_of_unused(redact(folder))
    files.sort()
    names, stamps = [name for name, _ in files], np.array([mark for _, mark in files], np.int64)
    originals = Originals(folder, names)
    return Listing(folder, names, stamps, n_bytes, skipped, originals, exclude=excluded.patterns)


type _Found = tuple[list[tuple[str, int]], int, dict[str, str]]


def _list_objects(url: str, excluded: Exclusions) -> _Found:
    storage, root = filesystem(url, use_listings_cache=False)
    with explained(f"cannot list {url}"):
        objects = storage.find(root, detail=True)
    # The console's marker for a folder ends in a slash.
    inside = {
        path.removeprefix(f"{root}/"): details
        for path, details in objects.items()
        if path.startswith(f"{root}/") and not path.endswith("/")
    }
    if not inside:
        raise FileNotFoundError(f"no Zarr store or other files at {redact(url)}")
    paths = list(inside)
    kept = [paths[place] for place in sift(paths, excluded)]
    names = [name for name in kept if not is_document(name)]
    files = [(name, stamp(name, inside[name]["size"], version_of(inside[name]))) for name in names]
    skipped = dict.fromkeys(filter(is_document, kept), NOT_AN_IMAGE)
    return files, sum(inside[name]["size"] for name in names), skipped


def _walk(folder: str, excluded: Exclusions) -> _Found:
    """Links are followed."""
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
            elif not entry.is_file() or is_document(name):
                skipped[name] = NOT_AN_IMAGE
            else:
                mark = stamp(name, status.st_size, status.st_mtime_ns, status.st_mode)
                files.append((name, mark))
                n_bytes += status.st_size
    return files, n_bytes, skipped
