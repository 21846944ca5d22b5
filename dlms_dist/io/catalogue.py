"""What a store knows beside its array: each row's file, and how the rows were made."""

import hashlib
import os
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any

import numpy as np

from dlms_dist.io.records import read_record, write_record
from dlms_dist.io.stores import exists

#: Attribute of an ingested array: its ``Preprocessing``, as a dict.
PREPROCESSING = "dlms_preprocessing"
MAX_SIDE = 2048

_KIND = "catalogue"


@dataclass(frozen=True)
class Preprocessing:
    """How a file becomes a row. Ingest settles what is None, apart from ``features``.

    ``size`` is (height, width). ``revision`` tells the weights of the pretrained model
    ``features``: its commit, or a digest of its folder.
    """

    size: tuple[int, int] | None = None
    colour: bool | None = None
    features: str | None = None
    revision: str | None = None

    @classmethod
    def of(
        cls, size: Any = None, colour: Any = None, features: Any = None, revision: Any = None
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
        if features is not None:
            path = os.path.expanduser(features)
            features = os.fspath(features)
            if os.path.isdir(path):
                features, revision = os.path.abspath(path), revision or digest_model(path)
        return cls(size, colour, features, revision)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one decoded image."""
        assert self.size is not None
        return (*self.size, 3) if self.colour else self.size

    def __str__(self) -> str:
        pixels = f"{self.shape[0]} x {self.shape[1]} {'colour' if self.colour else 'grey'} pixels"
        return f"{self.features} features of {pixels}" if self.features else pixels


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
    file does, and ``fingerprint`` whenever any file does. ``asked`` is what ``preprocessing`` was
    settled from. A store of codes has neither.
    """

    folder: str
    items: list[str]
    skipped: dict[str, str]
    preprocessing: Preprocessing | None = None
    asked: Preprocessing | None = None
    keys: np.ndarray | None = None
    fingerprint: str = ""

    def __repr__(self) -> str:
        return (
            f"<Catalogue of {len(self.items):,} images from {self.folder!r}, "
            f"{len(self.skipped):,} files skipped>"
        )

    def serves(self, fingerprint: str, asked: Preprocessing) -> bool:
        """Whether an ingest of those files with those options would give these rows."""
        return self.fingerprint == fingerprint and asked in (self.asked, self.preprocessing)


def write_catalogue(store: str, catalogue: Catalogue, name: str = "index") -> None:
    """Store a catalogue as a subgroup, which leaves the store with one array for readers."""
    recipes = {"preprocessing": catalogue.preprocessing, "asked": catalogue.asked}
    content: dict[str, Any] = {
        "folder": _pack([catalogue.folder]),
        "items": _pack(catalogue.items),
        "skipped": _pack(list(catalogue.skipped)),
        "reasons": _pack(list(catalogue.skipped.values())),
        "keys": catalogue.keys,
        "fingerprint": catalogue.fingerprint,
    }
    content |= {key: recipe and asdict(recipe) for key, recipe in recipes.items()}
    write_record(f"{store}/{name}", _KIND, content)


def read_catalogue(store: str, name: str = "index") -> Catalogue | None:
    """The catalogue of the store at a path or URL, if it has one."""
    if not exists(f"{store}/{name}/zarr.json"):
        return None
    content = read_record(f"{store}/{name}", _KIND)
    return Catalogue(
        folder=_unpack(content["folder"])[0],
        items=_unpack(content["items"]),
        skipped=dict(zip(_unpack(content["skipped"]), _unpack(content["reasons"]), strict=True)),
        preprocessing=content["preprocessing"] and Preprocessing.of(**content["preprocessing"]),
        asked=content["asked"] and Preprocessing.of(**content["asked"]),
        keys=content["keys"],
        fingerprint=content["fingerprint"],
    )


def _pack(texts: list[str]) -> np.ndarray:
    """UTF-8, each text ended by the one character that no file name holds."""
    return np.frombuffer("\0".join([*texts, ""]).encode(errors="surrogateescape"), np.uint8)


def _unpack(packed: np.ndarray) -> list[str]:
    return packed.tobytes().decode(errors="surrogateescape").split("\0")[:-1]
