"""Users' class labels, of any type, as class numbers."""

from typing import Any

import numpy as np


def number_labels(labels: Any, name: str, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each row's place among them: -1 where its label is None."""
    if labels is None:
        raise ValueError(f"this method requires {name} to be passed, but the target {name} is None")
    kinds = set(map(type, labels)) if isinstance(labels, list | tuple) else set()
    if len(kinds) > 1 or tuple in kinds:
        # NumPy would turn 1 and NaN into "1" and "nan", and tuples into columns.
        values = np.fromiter(labels, object, len(labels))
    else:
        values = np.asarray(labels)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} must have one label for each of the {n_rows} rows of X, "
            f"got shape {values.shape}"
        )
    values = values.ravel()
    if values.dtype == object:
        found = dict.fromkeys(values.tolist())
        found.pop(None, None)
        ordered = sorted(found, key=lambda label: (type(label).__name__, label))
        places = {label: place for place, label in enumerate(ordered)} | {None: -1}
        classes = np.fromiter(ordered, object, len(ordered))
        numbers = np.fromiter(map(places.__getitem__, values), np.int64, n_rows)
    else:
        classes, numbers = np.unique(values, return_inverse=True)
    for place, label in enumerate(classes):
        if fault := _fault(label):
            raise ValueError(
                f"Input {name} contains {fault} in row {np.argmax(numbers == place)}; "
                "mark an unknown label with None"
            )
    return classes, numbers


def _fault(label: Any) -> str:
    if isinstance(label, float | np.floating):
        return "NaN" if np.isnan(label) else "infinity" if np.isinf(label) else ""
    same = label == label  # not true of NaT, nor of pandas's NA
    return "" if same is True or same is np.True_ else str(label)
