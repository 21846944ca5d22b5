"""What users say about their data beyond where it is: which columns, which ids, which pictures."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from dlms_dist.io.ids import as_ids, pack_ids, unpack_ids
from dlms_dist.io.locations import absolute, redact


@dataclass(frozen=True, eq=False)
class DataOptions:
    """Each field is also a command's option, with hyphens. What is not given is inferred.

    Parameters
    ----------
    id_column : str, optional
        The column that names the items, or "none" to go by row number.
    vectors : str or list of str
        The column of vectors, or the numeric columns, by names or shell patterns.
    text_column : str, optional
        A column to show beside each item.
    image_column : str, optional
        The column of encoded images, or of their paths.
    ids : path or array-like, optional
        The id of each row of a plain array.
    images : path or URL, optional
        The pictures that the ids, or a manifest's paths, name.
    exclude : str or list of str
        Shell patterns for the names, or the relative paths, of files and folders to leave out.
    absent : {"error", "fill"}
        What a chunk that a Zarr store lacks means.
    """

    id_column: str | None = None
    vectors: tuple[str, ...] = ()
    text_column: str | None = None
    image_column: str | None = None
    ids: Any = None
    images: str | None = None
    exclude: tuple[str, ...] = ()
    absent: Literal["error", "fill"] = "error"

    @classmethod
    def of(cls, **given: Any) -> DataOptions:
        """From users' keywords, as plain values. None stands for the default."""
        given = {name: value for name, value in given.items() if value is not None}
        for name in given.keys() & {"vectors", "exclude"}:
            many = isinstance(given[name], Iterable) and not isinstance(given[name], str)
            given[name] = tuple(map(str, given[name] if many else [given[name]]))
        for name in given.keys() & {"id_column", "text_column", "image_column"}:
            given[name] = str(given[name])  # pandas also numbers its columns
        if "images" in given:
            given["images"] = absolute(given["images"])
        if "ids" in given:
            is_path = isinstance(ids := given["ids"], str | os.PathLike)
            given["ids"] = absolute(ids) if is_path else as_ids(ids, "ids")
        return cls(**given)

    @classmethod
    def restore(cls, record: Mapping[str, Any]) -> DataOptions:
        """The options that gave this ``record``."""
        ids: Any = record.get("ids")
        return cls.of(**{**record, "ids": unpack_ids(ids) if hasattr(ids, "dtype") else ids})

    def record(self) -> dict[str, Any]:
        """As ``write_record`` stores it, without credentials."""
        paths = {name: redact(path) for name, path in self._paths().items()}
        ids = {"ids": pack_ids(self.ids)} if hasattr(self.ids, "dtype") else {}
        return vars(self) | paths | ids

    @property
    def paths(self) -> list[str]:
        """The files and folders that these options name, which a job must not write over."""
        return list(self._paths().values())

    def _paths(self) -> dict[str, str]:
        named = {"ids": self.ids, "images": self.images}
        return {name: path for name, path in named.items() if isinstance(path, str)}

    @property
    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        defaults = {field.name: field.default for field in fields(self)}
        return {
            name: value
            for name, value in vars(self).items()
            if hasattr(value, "dtype") or value != defaults[name]
        }

    def allow(self, *names: str, subject: str) -> None:
        """Refuse any option but these, which ``subject`` would ignore."""
        for name in sorted(self.given.keys() - {*names, "absent"}):
            raise ValueError(f"{spelt(name)} is not for {subject}")


def spelt(option: str) -> str:
    """An option as both the command and Python write it."""
    return f"--{option.replace('_', '-')} ({option}=)"
