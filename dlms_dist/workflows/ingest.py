"""A folder of image files into a Zarr store, one task to a chunk.

Rows are ordered by a digest of each file's content, so that names play no part in any result.
The plan is stored first, and each chunk leaves a receipt, so that a killed job resumes.
"""

import json
import math
import os
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import fsspec
import numpy as np
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync

from dlms_dist.blocks.matrix import each
from dlms_dist.blocks.runners import Runner, Workers, active_runner
from dlms_dist.deployment.check import check_workers
from dlms_dist.io import stores
from dlms_dist.io.arrays import ZarrSource, open_store, zarr_store
from dlms_dist.io.catalogue import (
    PREPROCESSING,
    Catalogue,
    Preprocessing,
    read_catalogue,
    write_catalogue,
)
from dlms_dist.io.folders import Listing, list_folder
from dlms_dist.io.images import Header, UnusableImageError, read_header, read_pixels
from dlms_dist.io.locations import Location, absolute, redact
from dlms_dist.workflows import pretrained

KIND = "images"
#: Four times what the patch features use, and enough for a thumbnail.
DEFAULT_PIXELS = 64 * 64

_PLAN = "plan"
#: A task's share of the files, or of a network's work: some seconds, which is all a kill can lose.
_TASK_FILE_BYTES = 1 << 28
_TASK_EMBEDDINGS = 256


def ingest(
    folder: Location,
    store: Location,
    *,
    size: int | tuple[int, int] | None = None,
    colour: bool | None = None,
    features: Location | None = None,
    overwrite: bool = False,
) -> Catalogue:
    """Decode every image under ``folder`` into a store that any estimator reads by its path.

    It runs on the active Dask client, if there is one. The same call resumes a job that was
    killed, and does nothing if the store is up to date.

    Parameters
    ----------
    folder : path
    store : path or URL
    size : int or (height, width), optional
        Each image is stretched to this. By default, the images' median proportions at no more than
        4,096 pixels, or the input size of ``features``.
    colour : bool, optional
        By default, colour if at least one file in twenty is.
    features : str or path, optional
        A Hugging Face model, by name or folder, whose embeddings are stored in place of pixels.
    overwrite : bool
        Replace a store made from other files or with other options.

    Returns
    -------
    Catalogue
        ``items[i]`` is the path of row ``i`` relative to ``folder``, and ``skipped`` gives the
        reason for each file that has no row.
    """
    asked = Preprocessing.of(size, colour, features)
    return ingest_listing(list_folder(folder), absolute(store), asked, overwrite=overwrite)


def ingest_listing(
    listing: Listing,
    store: str,
    asked: Preprocessing,
    *,
    overwrite: bool,
    donor: str | None = None,
) -> Catalogue:
    """``ingest``. The rows of unchanged files are copied from ``donor``, an earlier store."""
    if catalogue := up_to_date(store, listing, asked):
        stores.remove(f"{store}/{_PLAN}")
        return catalogue
    if stores.store_state(store, KIND) == "whole":
        if not overwrite:
            raise FileExistsError(
                f"{redact(store)} holds other images, or was made with other options; "
                "pass --overwrite (overwrite=True) to replace it"
            )
        donor = donor or store
    runner = active_runner()
    with stores.replacing(store, KIND, resumable=True) as draft:
        plan = read_catalogue(draft, _PLAN)
        if not (plan and plan.serves(listing.fingerprint, asked)):
            plan = _begin(listing, draft, asked, runner)
        catalogue = read_catalogue(draft)
        if catalogue is None:
            failures = _decode(plan, draft, None if donor == draft else donor, runner)
            catalogue = _close_gaps(plan, failures, draft, runner)
            write_catalogue(draft, catalogue)
        stores.finish_store(draft, len(catalogue.items))
        stores.remove(f"{draft}/{_PLAN}")
    return catalogue


def up_to_date(store: str, listing: Listing, asked: Preprocessing) -> Catalogue | None:
    """The catalogue of ``store``, if that is a whole ingest of these files with these options."""
    catalogue = read_catalogue(store) if stores.store_state(store, KIND) == "whole" else None
    return catalogue if catalogue and catalogue.serves(listing.fingerprint, asked) else None


def require_shared(runner: Runner, folder: str, sample: str) -> None:
    """Name the workers that cannot see a file in ``folder``: they would take all for missing."""
    if isinstance(runner, Workers):
        check_workers(runner)
        seen = runner.client.run(stores.exists, f"{folder}/{sample}", on_error="return")
        if blind := sorted(worker for worker, found in seen.items() if found is not True):
            raise OSError(
                f"{len(blind)} worker(s) cannot see {redact(folder)}: {', '.join(blind)}; "
                "use a path that every machine shares"
            )


def _begin(listing: Listing, store: str, asked: Preprocessing, runner: Runner) -> Catalogue:
    """Read every header, settle the preprocessing and the order, and start the store."""
    names, skipped = listing.names, dict(listing.skipped)
    _require_images(listing.folder, len(names), skipped)
    require_shared(runner, listing.folder, names[0])
    recipe = pretrained.settle(asked) if asked.features else asked
    step = min(2000, math.ceil(len(names) / 16))
    batches = [names[first : first + step] for first in range(0, len(names), step)]
    surveys = each("read-headers", partial(_survey, listing.folder), batches, runner)
    for _, reasons in surveys:
        skipped |= reasons
    digests, heights, widths, colours = np.concatenate([table for table, _ in surveys]).T
    order = np.argsort(digests, kind="stable")[np.count_nonzero(heights == 0) :]
    _require_images(listing.folder, len(order), skipped)

    if recipe.size is None:
        height, width = np.median(heights[order]), np.median(widths[order])
        scale = min(1, math.sqrt(DEFAULT_PIXELS / (height * width)))
        sides = np.clip(np.round([height * scale, width * scale]), 1, 1024).astype(int).tolist()
        recipe = replace(recipe, size=tuple(sides))
    if recipe.colour is None:
        recipe = replace(recipe, colour=bool(colours[order].mean() >= 0.05))

    n = len(order)
    rows = min(math.ceil(n / 16), _TASK_FILE_BYTES * len(names) // listing.n_bytes)
    if recipe.features:
        shape, dtype = each("load-model", pretrained.count_features, [recipe], runner), "float32"
        rows = min(rows, _TASK_EMBEDDINGS)
    else:
        shape, dtype = list(recipe.shape), "uint8"
    rows = min(rows, stores.CHUNK_BYTES // (math.prod(shape) * np.dtype(dtype).itemsize))
    plan = Catalogue(
        folder=listing.folder,
        items=[names[index] for index in order],
        skipped=skipped,
        preprocessing=recipe,
        asked=asked,
        keys=(listing.stamps ^ digests)[order],
        fingerprint=listing.fingerprint,
    )
    stores.remove(f"{store}/{_PLAN}/zarr.json")  # no old plan may outlive its chunks
    attributes = {PREPROCESSING: asdict(recipe)}
    stores.begin_store(store, KIND, (n, *shape), dtype, max(1, rows), attributes)
    write_catalogue(store, plan, _PLAN)
    return plan


def _require_images(folder: str, count: int, skipped: dict[str, str]) -> None:
    if not count:
        examples = "".join(f"; {name!r}: {why}" for name, why in list(skipped.items())[:3])
        raise ValueError(f"no usable images in {folder}{examples}")


def _survey(folder: str, names: list[str]) -> tuple[np.ndarray, dict[str, str]]:
    headers, reasons = [], {}
    for name in names:
        try:
            headers.append(read_header(os.path.join(folder, name)))
        except UnusableImageError as error:
            headers.append(Header(-1, 0, 0, False))  # sorts before every real digest
            reasons[name] = str(error)
    return np.array(headers, np.int64), reasons


def _decode(plan: Catalogue, store: str, donor: str | None, runner: Runner) -> dict[int, str]:
    """Write each chunk that has no receipt. Returns the reason for each row that failed."""
    require_shared(runner, store, "zarr.json")
    require_shared(runner, plan.folder, plan.items[0])
    files, root = fsspec.url_to_fs(f"{store}/{_PLAN}/receipts")
    files.invalidate_cache()
    paths = [path for path in files.find(root) if path.endswith(".json")]
    receipts = [json.loads(files.cat_file(path)) for path in paths]
    done = {first for first, _ in receipts}
    source, known = _known_rows(plan, donor)
    step = stores.writable(store).chunks[0]
    chunks = [
        (first, plan.items[first : first + step], known[first : first + step])
        for first in range(0, len(plan.items), step)
        if first not in done
    ]
    write = partial(_write_chunk, plan.folder, store, plan.preprocessing, source)
    receipts += each("decode-images", write, chunks, runner)
    return {row: reason for _, failures in receipts for row, reason in failures}


def _known_rows(plan: Catalogue, donor: str | None) -> tuple[ZarrSource | None, np.ndarray]:
    """The donor's array, and its row for each of the plan's, or -1."""
    earlier = donor and stores.store_state(donor, KIND) == "whole" and read_catalogue(donor)
    if not (donor and earlier and earlier.preprocessing == plan.preprocessing):
        return None, np.full(len(plan.items), -1)
    assert earlier.keys is not None and plan.keys is not None
    rows = {key: row for row, key in enumerate(earlier.keys.tolist())}
    return open_store(donor), np.array([rows.get(key, -1) for key in plan.keys.tolist()])


def _write_chunk(
    folder: str,
    store: str,
    recipe: Any,
    donor: ZarrSource | None,
    chunk: tuple[int, list[str], np.ndarray],
) -> tuple[int, list[tuple[int, str]]]:
    first, names, known = chunk
    array = stores.writable(store)
    rows = np.zeros((len(names), *array.shape[1:]), array.dtype)
    if donor and (known >= 0).any():
        rows[known >= 0] = donor[known[known >= 0]]
    failures = []
    fresh = np.flatnonzero(known < 0)
    for start in range(0, len(fresh), pretrained.BATCH):
        batch = fresh[start : start + pretrained.BATCH]
        pixels = np.zeros((len(batch), *recipe.shape), np.uint8)
        for slot, place in enumerate(batch.tolist()):
            try:
                pixels[slot] = read_pixels(os.path.join(folder, names[place]), recipe.shape)
            except UnusableImageError as error:
                failures.append((first + place, str(error)))
        rows[batch] = pretrained.embed(pixels, recipe) if recipe.features else pixels
    array[first : first + len(rows)] = rows
    receipt = default_buffer_prototype().buffer.from_bytes(json.dumps((first, failures)).encode())
    sync(zarr_store(store, read_only=False).set(f"{_PLAN}/receipts/{first}.json", receipt))
    return first, failures


def _close_gaps(plan: Catalogue, failures: dict[int, str], store: str, runner: Runner) -> Catalogue:
    """Move the last good rows into the places of those that failed. Doing it twice is harmless."""
    skipped = plan.skipped | {plan.items[row]: reason for row, reason in failures.items()}
    n = len(plan.items) - len(failures)
    _require_images(plan.folder, n, skipped)
    gaps = np.array(sorted(row for row in failures if row < n), np.int64)
    order = np.arange(n)
    order[gaps] = [row for row in range(n, len(plan.items)) if row not in failures]
    cuts = np.flatnonzero(np.diff(gaps // stores.writable(store).chunks[0])) + 1
    moves = [(rows, order[rows]) for rows in np.split(gaps, cuts) if len(rows)]
    each("close-gaps", partial(_move_rows, store), moves, runner)
    assert plan.keys is not None
    items = [plan.items[row] for row in order.tolist()]
    return replace(plan, items=items, keys=plan.keys[order], skipped=dict(sorted(skipped.items())))


def _move_rows(store: str, move: tuple[np.ndarray, np.ndarray]) -> None:
    array = stores.writable(store)
    array.oindex[move[0]] = array.oindex[move[1]]
