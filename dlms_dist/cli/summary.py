"""What ``cluster`` and ``recut`` print about their result."""

import time
from collections.abc import Iterator

import numpy as np

from dlms_dist.cli.running import say
from dlms_dist.io.writing import contents
from dlms_dist.workflows.outputs import JOB, RESULT
from dlms_dist.workflows.result import Clustering


def announce(
    found: Clustering,
    known: np.ndarray | None,
    out: str,
    started: float,
    previous: np.ndarray | None = None,
) -> None:
    """Print the summary of the result in ``out``. ``known`` is as ``known_labels``."""
    for line in _summary(found, known, previous):
        say(line)
    held = set(contents(out)) - {JOB}
    written = ", ".join(name for name in RESULT if name in held)
    say(f"Wrote {written} to {out} in {time.monotonic() - started:.1f} s.")


def _summary(
    found: Clustering, known: np.ndarray | None, previous: np.ndarray | None
) -> Iterator[str]:
    collection, model, pairs, held = found.collection, found.model, found.pairs, found.held_out
    sizes = np.unique(model.labels_[model.labels_ >= 0], return_counts=True)[1]
    rows = collection.preprocessing or f"shape {collection.data.item_shape}"
    yield f"Items:    {collection.n_items:,}" + f", of {rows}" * collection.has_rows
    labelled = "" if known is None else f"; {np.count_nonzero(known >= 0):,} items labelled"
    yield f"Pairs:    {len(pairs.must):,} same, {len(pairs.cannot):,} different{labelled}"
    chosen = " (chosen automatically; --clusters N sets it)" * (model.n_clusters == "auto")
    if found.recut_from is not None:
        chosen = f" (recut from {found.recut_from:,})"
    spread = f", of {sizes.min():,} to {sizes.max():,} items" if len(sizes) else ""
    strays = collection.n_items - sizes.sum()
    yield f"Clusters: {len(sizes):,}{chosen}{spread}" + f"; {strays:,} fit none" * bool(strays)
    if held is not None:
        yield (
            f"Score:    {held.score:.1%} +/- {100 * held.error:.1f} on held-out pairs "
            f"({held.n_must:,} same, {held.n_cannot:,} different); "
            f"{held.baseline:.1%} +/- {100 * held.baseline_error:.1f} when clustered without pairs"
        )
    elif found.recut_from is None:
        yield "Score:    too few pairs to hold some out; `dlms suggest` asks for more"
    if previous is not None and (placed := previous >= 0).any():
        moved = np.count_nonzero(model.labels_[placed] != previous[placed])
        yield f"Moved:    {moved:,} of {placed.sum():,} items since the previous round"
    if doubtful := len(model.doubtful_pairs_):
        yield f"Doubts:   {doubtful:,} answers may be wrong; the report lists the likeliest"
    yield from found.notes
