"""Nystroem features, on which the linear method becomes its kernel form."""

from typing import Any

import numpy as np

from dlms_dist.blocks.plan import require_memory
from dlms_dist.blocks.sources import Data
from dlms_dist.kernels.classes import similarities
from dlms_dist.solvers.common.centred import check_magnitude, check_squares, draw_sample
from dlms_dist.solvers.common.subspace import inverse_root

MAX_LANDMARKS = 8192


def choose_landmarks(
    data: Data, count: int, gamma: float | None, degree: int, rng: np.random.Generator
) -> dict[str, Any]:
    """What ``features`` needs. By default gamma is one over the rows' mean square distance."""
    require_memory(
        2 * data.float_type.itemsize * count * (count + data.width),
        data.runner.task_memory,
        f"each task of comparing rows of {data.width:,} values with {count:,} landmarks",
        "lower n_landmarks, or add memory",
    )
    rows = draw_sample(data, count, rng, at_least=count)
    check_magnitude(rows, data.float_type)
    centre = rows.mean(axis=0, dtype=np.float64).astype(data.float_type)
    landmarks = np.subtract(rows, centre, dtype=centre.dtype)
    distance = 2 * float(np.square(landmarks).sum(axis=1).mean())
    check_squares(distance, data.float_type)
    kernel: dict[str, Any] = {"gamma": gamma or 1 / (distance or 1), "degree": degree}
    gram = similarities(rows, centre=centre, landmarks=landmarks, **kernel).astype(np.float64)
    # Without this, the directions that are only rounding error would be scaled up the most.
    gram.flat[:: count + 1] += np.finfo(centre.dtype).eps * np.trace(gram)
    root = inverse_root(gram).astype(centre.dtype)
    return kernel | {"centre": centre, "landmarks": landmarks, "root": root}


def features(data: Data, kernel: dict[str, Any]) -> Data:
    """Lazily, rows whose inner products approximate the kernel."""
    shared = {
        name: value.astype(data.float_type) if isinstance(value, np.ndarray) else value
        for name, value in kernel.items()
    }
    return data.derive(_features, kernel["root"].shape[1], data.float_type, **shared)


def _features(rows: np.ndarray, *, root: np.ndarray, **kernel: Any) -> np.ndarray:
    # A slice at a time, because each is cast to floats at the data's full width.
    step = max(64, (1 << 20) // rows.shape[1])
    parts = (rows[first : first + step] for first in range(0, len(rows), step))
    return np.concatenate([similarities(part, **kernel) for part in parts]) @ root
