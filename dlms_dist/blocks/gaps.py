"""Rows with missing values, which travel through the blocks as NaN."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.task_spec import Task

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.pieces import SourceRows
from dlms_dist.blocks.sources import Data


@dataclass(frozen=True)
class _RowsWithGaps(SourceRows):
    """Values are missing where they are masked, and where ``known`` is false or else NaN."""

    known: SourceRows | None = None

    def _checked(self, piece: Any, numbers: Any) -> np.ndarray:
        flat = np.asarray(piece).reshape(len(numbers), -1)
        if self.known is None:
            missing = np.isnan(flat)
        else:
            known = self.known[np.asarray(numbers) - self.start]
            missing = known == 0
            if known.dtype != bool and len(wrong := np.argwhere(~missing & (known != 1))):
                row, column = wrong[0]
                raise ValueError(
                    f"mask must hold True and False, or 1 and 0, but has {known[row, column]} in "
                    f"row {self.origin + numbers[row]}, column {column}"
                )
        if np.ma.is_masked(piece):
            missing |= piece.mask.reshape(flat.shape)
        super()._checked(np.where(missing, flat.dtype.type(0), flat), numbers)
        return np.where(missing, np.float32(np.nan), flat)


def with_gaps(data: Data, known: Data | None) -> Blocks:
    """Newly opened ``data``, with NaN for each missing value. ``known`` has the same plan."""
    blocks, aligned = data.blocks, [known.blocks.parts] if known else []
    parts = [Task(None, _allow_gaps, *row) for row in zip(blocks.parts, *aligned, strict=True)]
    graph = blocks.graph | (known.blocks.graph if known else {})
    return replace(blocks, parts=tuple(parts), graph=graph)


def _allow_gaps(rows: SourceRows, known: SourceRows | None = None) -> _RowsWithGaps:
    return _RowsWithGaps(**vars(rows), known=known)
