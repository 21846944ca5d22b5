"""The CF conventions, by which xarray and netCDF pack values and mark those that are missing."""

import base64
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr


@dataclass(frozen=True)
class Packing:
    """A value is its ``stored`` number, read as a ``number``, times ``scale`` plus ``offset``.

    ``missing`` has the stored numbers that stand for no value, each with the name of its attribute.
    """

    stored: np.dtype
    number: np.dtype
    scale: float
    offset: float
    missing: tuple[tuple[str, float], ...]

    @classmethod
    def of(cls, array: zarr.Array) -> Packing:
        """From an array's attributes, as xarray reads them."""
        attributes: dict[str, Any] = dict(array.attrs)
        stored = number = np.dtype(array.dtype)
        if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes:
            attributes.setdefault("_FillValue", array.fill_value)
        if stored.kind in "iu" and "_Unsigned" in attributes:
            kind = "u" if str(attributes["_Unsigned"]).lower() == "true" else "i"
            number = np.dtype(stored.str.replace(stored.kind, kind))
        names = ("_FillValue", "missing_value") if stored.kind in "iuf" else ()
        missing = [(name, mark) for name in names for mark in _numbers(attributes, name)]
        (scale, *more), (offset, *others) = (
            _numbers(attributes, name) or [default]
            for name, default in (("scale_factor", 1), ("add_offset", 0))
        )
        if more or others or not np.isfinite([scale, offset]).all():
            raise ValueError("the array's scale_factor and add_offset must each be a finite number")
        # NaN is refused wherever it comes from, and would make no two packings equal.
        return cls(stored, number, scale, offset, tuple(m for m in missing if not np.isnan(m[1])))

    @property
    def dtype(self) -> np.dtype:
        """Of the values."""
        return np.dtype(np.float64) if self._is_scaled else self.number

    def first_missing(self, piece: np.ndarray) -> tuple[int, str] | None:
        """The first row of ``piece`` that has a missing value, and the mark that says so."""
        for name, mark in self.missing:
            if (found := piece == mark).any():
                return int(np.argmax(found) // found[0].size), f"{name} {mark}"
        return None

    def unpack(self, piece: np.ndarray) -> np.ndarray:
        """The values of these stored numbers."""
        numbers = piece if self.number == self.stored else piece.view(self.number)
        if not self._is_scaled:
            return numbers
        values = np.multiply(numbers, self.scale, dtype=np.float64)
        values += self.offset
        return values

    @property
    def _is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)


def _numbers(attributes: dict[str, Any], name: str) -> list[float]:
    value = attributes.get(name)
    try:
        return [] if value is None else list(map(_number, np.ravel(value).tolist()))
    except TypeError, ValueError, struct.error:
        raise ValueError(f"the array's attribute {name} is {value!r}, not a number") from None


def _number(value: Any) -> float:
    if isinstance(value, str) and value.endswith("="):  # xarray's form for a float, in Zarr v3
        return float(struct.unpack("<d", base64.b64decode(value))[0])
    return value if isinstance(value, int) else float(value)
