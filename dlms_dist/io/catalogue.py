"""What a store knows beside its array: each row's file, and how the rows were made."""

import hashlib
import math
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from dlms_dist.io.containers.originals import Originals
from dlms_dist.io.records import has_record, read_record, write_record
lazy from dlms_dist.io.images.samples import KINDS

#: Attribute of an ingested array: its ``Preprocessing``, as a dict.
PREPROCESSING = "dlms_preprocessing"
MAX_SIDE = 2048
#: Why a model whose ``scale`` is None takes no deep images.
NO_SCALE = (
    "the model has no scale for images of more than 8 bits, since version 0.1.0 scaled each by "
    "itself; fit it again from the folder, or after `dlms ingest --overwrite` of its store"
)

_KIND, _SHOWN = "catalogue", "shown"


@dataclass(frozen=True)
class Preprocessing:
    """How a file becomes a row. Ingest settles what is None, apart from ``features``.

    ``size`` is (height, width). ``revision`` tells the weights of the pretrained model
    ``features``: its commit, or a digest of its folder. ``scale`` gives the values that are black
    and white, for each kind of deep image that there was. It is None in what version 0.1 stored.
    """

    size: tuple[int, int] | None = None
    colour: bool | None = None
    features: str | None = None
    revision: str | None = None
    scale: dict[str, tuple[float, float]] | None = None

    @classmethod
    def of(
        cls,
        size: Any = None,
        colour: Any = None,
        features: Any = None,
        revision: Any = None,
        scale: Any = None,
    ) -> Preprocessing:
        """From users' options, or from a stored dict's items."""
        if size is not None:
            sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
            if len(sides) != 2 or not all(
                isinstance(side, Integral) and 1 <= int(side) <= MAX_SIDE for side in sides
            ):
                raise ValueError(
                    f"size must be one or two whole numbers from 1 to {MAX_SIDE}, got {size!r}"
                )
            size = (int(sides[0]), int(sides[1]))
        if colour not in (None, True, False):
            raise ValueError(f"colour must be True, False or None, got {colour!r}")
        if features == "auto":
            raise ValueError("--features auto is for `dlms cluster`; name a model, or leave it out")
        if features == "none":
            features = None
        elif features is not None:
            path = os.path.expanduser(features)
            features = os.fspath(features)
            if os.path.isdir(path):
                features, revision = os.path.abspath(path), revision or digest_model(path)
        return cls(size, colour, features, revision, None if scale is None else _checked(scale))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one decoded image."""
        assert self.size is not None
        return (*self.size, 3) if self.colour else self.size

    def __str__(self) -> str:
        pixels = f"{self.shape[0]} x {self.shape[1]} {'colour' if self.colour else 'grey'} pixels"
        ranges = [f"{kind}s from {a:g} to {b:g}" for kind, (a, b) in (self.scale or {}).items()]
        pixels += f" ({', '.join(ranges)})" if ranges else ""
        return f"{self.features} features of {pixels}" if self.features else pixels

    def require_alike(self, theirs: Preprocessing, store: str) -> None:
        """Refuse a ``store`` whose rows were not made as this model's were."""
        ours = self.scale or {}
        if replace(theirs, scale=self.scale) != self:
            step = "give the folder of images in its place"
        elif self.scale is None and theirs.scale:
            raise ValueError(f"{store} holds {theirs}, and {NO_SCALE}")
        elif ours and (theirs.scale is None or ours | theirs.scale != theirs.scale | ours):
            step = 'give the folder, or ingest it with scale=model.preprocessing_["scale"]'
        else:
            return
        fitted = "those of other weights" if str(self) == str(theirs) else self
        raise ValueError(f"{store} holds {theirs}, but the model was fitted on {fitted}; {step}")


def _checked(scale: Any) -> dict[str, tuple[float, float]]:
    with suppress(TypeError, ValueError):
        ranges = {kind: (float(a), float(b)) for kind, (a, b) in sorted(dict(scale).items())}
        if ranges.keys() <= set(KINDS) and all(0 < b - a < math.inf for a, b in ranges.values()):
            return ranges
    raise ValueError(
        f"scale must give a black and a greater white for {' or '.join(map(repr, KINDS))}, "
        f"such as {{'integer': (0, 4095)}}, got {scale!r}"
    )


def digest_model(folder: str) -> str:
    """Of the weights and settings in a model's folder, which training again would change."""
    digest = hashlib.sha256()
    for name in sorted(os.listdir(folder)):
        if name.endswith((".safetensors", ".bin", "config.json")):
            with open(os.path.join(folder, name), "rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@dataclass(frozen=True)
class Catalogue:
    """Row ``i`` came from the file ``items[i]``, a path relative to ``folder``.

    ``skipped`` gives the reason for each file that has no row. A row's key changes whenever its
    file does, its digest only with the file's content, and ``fingerprint`` whenever any file does.
    ``asked`` is what ``preprocessing`` was settled from. A store of codes has none of these.

    ``folder`` may be an archive or a table, in which the ``originals`` say where each image is.
    Where the items are ids and not paths, ``id_type`` is their NumPy type.
    """

    folder: str
    items: list[str]
    skipped: dict[str, str]
    preprocessing: Preprocessing | None = None
    asked: Preprocessing | None = None
    keys: np.ndarray | None = None
    fingerprint: str = ""
    digests: np.ndarray | None = None
    originals: Originals | None = None
    id_type: str | None = None

    def __repr__(self) -> str:
        return (
            f"<Catalogue of {len(self.items):,} images from {self.folder!r}, "
            f"{len(self.skipped):,} files skipped>"
        )

    def serves(self, fingerprint: str, asked: Preprocessing) -> bool:
        """Whether an ingest of those files with those options would give these rows."""
        return self.fingerprint == fingerprint and asked in (self.asked, self.preprocessing)

    @property
    def outdated(self) -> bool:
        """Whether its files were decoded by rules that have changed, so that rows must not mix."""
        return self.preprocessing is not None and self.preprocessing.scale is None


def write_catalogue(store: str, catalogue: Catalogue, name: str = "index") -> None:
    """Store a catalogue as a subgroup, which leaves the store with one array for readers."""
    recipes = {"preprocessing": catalogue.preprocessing, "asked": catalogue.asked}
    content: dict[str, Any] = {
        "folder": pack([catalogue.folder]),
        "items": pack(catalogue.items),
        "skipped": pack(list(catalogue.skipped)),
        "reasons": pack(list(catalogue.skipped.values())),
        "keys": catalogue.keys,
        "digests": catalogue.digests,
        "fingerprint": catalogue.fingerprint,
        "id_type": catalogue.id_type,
    }
    originals = catalogue.originals
    if originals and originals.folder_of(catalogue.items) != catalogue.folder:
        content["originals"] = _packed(originals)
    content |= {key: recipe and asdict(recipe) for key, recipe in recipes.items()}
    write_record(f"{store}/{name}", _KIND, content)


def read_catalogue(store: str, name: str = "index") -> Catalogue | None:
    """The catalogue of the store at a path or URL, if it has one."""
    if not has_record(f"{store}/{name}"):
        return None
    content = read_record(f"{store}/{name}", _KIND)
    folder, items = unpack(content["folder"])[0], unpack(content["items"])
    originals = Originals(folder, items) if folder else None
    if "originals" in content:
        originals = _unpacked(content["originals"])
    return Catalogue(
        folder=folder,
        items=items,
        skipped=dict(zip(unpack(content["skipped"]), unpack(content["reasons"]), strict=True)),
        preprocessing=content["preprocessing"] and Preprocessing.of(**content["preprocessing"]),
        asked=content["asked"] and Preprocessing.of(**content["asked"]),
        keys=content["keys"],
        fingerprint=content["fingerprint"],
        digests=content.get("digests"),
        originals=originals,
        id_type=content.get("id_type"),
    )


def write_shown(store: str, texts: list[str] | None, originals: Originals | None) -> None:
    """Keep, with a copy of rows that were in memory, the texts and pictures that show them."""
    if texts or originals:
        plain = texts and pack([text.replace("\0", " ") for text in texts])
        write_record(
            f"{store}/{_SHOWN}",
            _SHOWN,
            {"texts": plain, "originals": originals and _packed(originals)},
        )


def read_shown(store: str) -> tuple[list[str] | None, Originals | None]:
    """What ``write_shown`` was given, if anything."""
    if not has_record(f"{store}/{_SHOWN}"):
        return None, None
    content = read_record(f"{store}/{_SHOWN}", _SHOWN)
    texts = None if content["texts"] is None else unpack(content["texts"])
    return texts, content["originals"] and _unpacked(content["originals"])


def _packed(originals: Originals) -> dict[str, Any]:
    return vars(originals) | {
        "root": pack([originals.root]),
        "paths": pack(list(originals.paths)),
        "members": pack([name.replace("\0", " ") for name in originals.members or ()]),
    }


def _unpacked(saved: dict[str, Any]) -> Originals:
    (root,), paths, members = (unpack(saved[name]) for name in ("root", "paths", "members"))
    texts: dict[str, Any] = {"root": root, "paths": paths, "members": members or None}
    return Originals(**saved | texts)


def pack(texts: list[str]) -> np.ndarray:
    """UTF-8, each text ended by the one character that no file name holds."""
    return np.frombuffer("\0".join([*texts, ""]).encode(errors="surrogateescape"), np.uint8)


def unpack(packed: np.ndarray) -> list[str]:
    """The texts that ``pack`` was given."""
    return packed.tobytes().decode(errors="surrogateescape").split("\0")[:-1]
