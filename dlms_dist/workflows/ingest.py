"""Encoded images, in a folder, an archive or a table, into a Zarr store, one task to a chunk.

Rows are ordered by a digest of each file's content, so that names play no part in any result.
The plan is stored first, and each chunk leaves a receipt, so that a killed job resumes.
"""

import hashlib
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import batched, chain, islice, starmap
from typing import Any, NamedTuple

import numpy as np

from dlms_dist.blocks.matrix import each
from dlms_dist.blocks.runners import Runner, Workers, active_runner
from dlms_dist.deployment.check import check_workers
from dlms_dist.io import files, stores
from dlms_dist.io.arrays import ZarrSource, open_store
from dlms_dist.io.catalogue import (
    PREPROCESSING,
    Catalogue,
    Preprocessing,
    read_catalogue,
    write_catalogue,
)
from dlms_dist.io.containers.originals import Originals
from dlms_dist.io.folders import Listing
from dlms_dist.io.images import UnusableImageError, read_pixels
from dlms_dist.io.locations import Location, absolute, redact
from dlms_dist.io.options import DataOptions
from dlms_dist.workflows import pretrained, staging
from dlms_dist.workflows.finding import find_images
from dlms_dist.workflows.survey import require_images, survey

KIND = "images"

_PLAN = "plan"
_RECEIPTS = f"{_PLAN}/receipts"
_STAGED = f"{_PLAN}/staged"
#: Attribute of the array: a digest of the plan that it was begun for.
_PLAN_MARK = "dlms_plan"
#: A task's share of the files, or of a network's work: some seconds, which is all a kill can lose.
_TASK_FILE_BYTES = 1 << 28
_TASK_EMBEDDINGS = 256
_TASK_CHUNKS = 4


def ingest(
    folder: Any,
    store: Location,
    *,
    size: int | tuple[int, int] | None = None,
    colour: bool | None = None,
    features: Location | None = None,
    scale: Mapping[str, tuple[float, float]] | None = None,
    exclude: str | Iterable[str] = (),
    id_column: str | None = None,
    image_column: str | None = None,
    images: Location | None = None,
    overwrite: bool = False,
) -> Catalogue:
    """Decode every image in ``folder`` into a store that any estimator reads by its path.

    It runs on the active Dask client, if there is one. The same call resumes a job that was
    killed, and does nothing if the store is up to date.

    Parameters
    ----------
    folder : path, URL or data frame
        A folder or S3 prefix of images, a zip, tar shards, Parquet files with a column of images,
        or a manifest of paths with optional boxes.
    store : path or URL
    size : int or (height, width), optional
        Each image is stretched to this. By default, the images' median proportions at no more than
        4,096 pixels, or the input size of ``features``.
    colour : bool, optional
        By default, colour if at least one file in twenty is.
    features : str or path, optional
        A Hugging Face or timm model, by name or folder, whose embeddings replace the pixels.
    scale : dict, optional
        The values that are black and white in images of more than 8 bits, such as
        ``{"integer": (0, 4095), "float": (0, 1)}``. By default they are measured on the collection.
        For a store that a fitted model is to read, give its ``preprocessing_["scale"]``.
    exclude : str or list of str
        Shell patterns for the names, or the relative paths, of files and folders to leave out.
    id_column, image_column : str, optional
        A table's column of ids, and that of its images or their paths.
    images : path or URL, optional
        Where a manifest's paths start. By default, in its own folder.
    overwrite : bool
        Replace a store made from other files or with other options.

    Returns
    -------
    Catalogue
        ``items[i]`` is the id of row ``i``, or its path in ``folder``, and ``skipped`` gives the
        reason for each file that has no row.
    """
    asked = Preprocessing.of(size, colour, features, scale=scale)
    options = DataOptions.of(
        exclude=exclude, id_column=id_column, image_column=image_column, images=images
    )
    listing = find_images(folder, options)
    return ingest_listing(listing, absolute(store), asked, overwrite=overwrite)


def ingest_listing(
    listing: Listing,
    store: str,
    asked: Preprocessing,
    *,
    overwrite: bool,
    donor: str | None = None,
    for_model: bool = False,
) -> Catalogue:
    """``ingest``. The rows of unchanged files are copied from ``donor``, an earlier store.

    ``for_model`` is as in ``survey``.
    """
    if catalogue := up_to_date(store, listing, asked, or_outdated=not overwrite):
        return catalogue
    runner = active_runner()
    with stores.replacing(store, KIND, resumable=True, overwrite=overwrite) as draft:
        plan = _unfinished(draft, listing, asked) or _begin(
            listing, draft, asked, runner, for_model
        )
        catalogue = _readable(draft)
        if catalogue is None:
            failures = _decode(plan, draft, donor or store, runner)
            catalogue = _close_gaps(plan, failures, draft, runner)
            write_catalogue(draft, catalogue)
        stores.finish_store(draft, len(catalogue.items))
        files.remove(f"{draft}/{_PLAN}")
    return catalogue


def up_to_date(
    store: str, listing: Listing, asked: Preprocessing, *, or_outdated: bool = False
) -> Catalogue | None:
    """The catalogue of ``store``, if that is a sound ingest of these files with these options."""
    catalogue = _finished(store)
    if not (catalogue and catalogue.serves(listing.fingerprint, asked)):
        return None
    if catalogue.outdated and not or_outdated:
        return None
    source, n = open_store(store), len(catalogue.items)
    step = source.open().chunks[0] * _TASK_CHUNKS
    spans = [range(first, min(first + step, n)) for first in range(0, n, step)]
    sound = each("check-store", partial(_is_sound, source), spans, active_runner())
    return catalogue if all(sound) else None


def _is_sound(source: ZarrSource, rows: range) -> bool:
    with suppress(OSError, ValueError):
        source[rows.start : rows.stop]
        return True
    return False


def _readable(store: str, name: str = "index") -> Catalogue | None:
    """A catalogue that is damaged counts as none, since the files can give another."""
    with suppress(OSError, ValueError):
        return read_catalogue(store, name)
    return None


def _finished(store: str) -> Catalogue | None:
    return _readable(store) if stores.store_state(store, KIND) == "whole" else None


def _unfinished(store: str, listing: Listing, asked: Preprocessing) -> Catalogue | None:
    """The plan of a killed job that this one may go on with."""
    plan = _readable(store, _PLAN)
    return plan if plan and plan.serves(listing.fingerprint, asked) and not plan.outdated else None


def require_shared(runner: Runner, folder: str, sample: str) -> None:
    """Name the workers that cannot see a file in ``folder``: they would take all for missing."""
    if isinstance(runner, Workers):
        check_workers(runner)
        seen = runner.client.run(files.exists, f"{folder}/{sample}", on_error="return")
        if blind := sorted(worker for worker, found in seen.items() if found is not True):
            raise OSError(
                f"{len(blind)} worker(s) cannot see {redact(folder)}: {', '.join(blind)}; "
                "use a path that every machine shares"
            )


def _begin(
    listing: Listing, store: str, asked: Preprocessing, runner: Runner, for_model: bool
) -> Catalogue:
    """Make the plan, and start the store."""
    require_images(listing.folder, len(listing.names), listing.skipped)
    require_shared(runner, *os.path.split(listing.originals.location(0)))
    plan = survey(listing, asked, runner, for_model=for_model)
    n, recipe = len(plan.items), plan.preprocessing
    assert recipe is not None
    # Rounded, so that the same images get the same chunks whatever their container adds.
    by_bytes = _TASK_FILE_BYTES * len(listing.names) // max(1, listing.n_bytes)
    rows = min(math.ceil(n / 16), 1 << max(0, by_bytes.bit_length() - 1))
    if recipe.features:
        shape = each("load-model", pretrained.count_features, [recipe], runner)
        rows, dtype = min(rows, _TASK_EMBEDDINGS), pretrained.DTYPE
    else:
        shape, dtype = list(recipe.shape), "uint8"
    rows = min(rows, stores.CHUNK_BYTES // (math.prod(shape) * np.dtype(dtype).itemsize))
    files.remove(f"{store}/{_PLAN}/zarr.json")  # no old plan may outlive its chunks
    attributes = {PREPROCESSING: asdict(recipe), _PLAN_MARK: _mark(plan)}
    stores.begin_store(store, KIND, (n, *shape), dtype, max(1, rows), attributes)
    write_catalogue(store, plan, _PLAN)
    return plan


def _mark(plan: Catalogue) -> str:
    recipe = plan.preprocessing and asdict(plan.preprocessing)
    return hashlib.sha256(
        json.dumps([plan.fingerprint, recipe], sort_keys=True).encode()
    ).hexdigest()


def _decode(plan: Catalogue, store: str, donor: str, runner: Runner) -> dict[int, str]:
    """Write each chunk that has no receipt. Returns the reason for each row that failed."""
    require_shared(runner, store, "zarr.json")
    originals, recipe = plan.originals, plan.preprocessing
    assert originals is not None and recipe is not None
    require_shared(runner, *os.path.split(originals.location(0)))
    receipts = staging.read_receipts(f"{store}/{_RECEIPTS}")
    source, known = _known_rows(plan, donor)
    step, n = stores.writable(store).chunks[0], len(plan.items)
    is_due = ~np.isin(np.arange(n) // step * step, [first for first, _ in receipts])
    writer = _Writer(store, _mark(plan), recipe, source, runner.process_memory)
    staged = np.full((n, 2), -1)
    if originals.in_streams:
        for rows, failures in _stage(writer, originals, is_due & (known < 0), step, runner):
            staged[rows] = np.column_stack([np.full(len(rows), rows[0]), np.arange(len(rows))])
            receipts.append((None, failures))
    spans = (rows for rows in np.split(np.arange(n), range(step, n, step)) if is_due[rows[0]])
    chunks = [_Chunk(int(rows[0]), originals[rows], known[rows], staged[rows]) for rows in spans]
    receipts += each("decode-images", writer.write, chunks, runner)
    return {row: reason for _, failures in receipts for row, reason in failures}


def _stage(
    writer: _Writer, originals: Originals, is_due: np.ndarray, step: int, runner: Runner
) -> list[_Staged]:
    """Decode, as they lie, the images that are due and that no killed job has staged."""
    done = staging.read_receipts(f"{writer.store}/{_STAGED}")
    due = np.setdiff1d(np.flatnonzero(is_due), [row for rows, _ in done for row in rows])
    batches = [(due[places], originals[due[places]]) for places in originals[due].batches(step)]
    return done + list(chain.from_iterable(each("stage-images", writer.stage, batches, runner)))


def _known_rows(plan: Catalogue, donor: str) -> tuple[ZarrSource | None, np.ndarray]:
    """The donor's array, and its row for each of the plan's, or -1."""
    earlier = _finished(donor)
    if not (earlier and earlier.preprocessing == plan.preprocessing):
        return None, np.full(len(plan.items), -1)
    assert earlier.keys is not None and plan.keys is not None
    rows = {key: row for row, key in enumerate(earlier.keys.tolist())}
    return open_store(donor), np.array([rows.get(key, -1) for key in plan.keys.tolist()])


class _Chunk(NamedTuple):
    """Its first row, and for each row the image, the donor's row and its staged place, or -1."""

    first: int
    originals: Originals
    known: np.ndarray
    staged: np.ndarray


type _Failures = list[tuple[int, str]]
#: The rows in a staged file, which is named for the first, and those of them that failed.
type _Staged = tuple[list[int], _Failures]


@dataclass(frozen=True)
class _Writer:
    """Writes chunks of ``store``. The images that one process decodes at once fit in ``room``."""

    store: str
    mark: str
    recipe: Preprocessing
    donor: ZarrSource | None
    room: int

    def write(self, chunk: _Chunk) -> tuple[int, _Failures]:
        """From a chunk to its receipt."""
        array, known = stores.writable(self.store), chunk.known
        rows = np.zeros((len(known), *array.shape[1:]), array.dtype)
        is_fresh = np.ones(len(rows), bool)
        # What a damaged donor or staged file cannot give is decoded.
        if self.donor and (known >= 0).any():
            with suppress(OSError, ValueError):
                rows[known >= 0] = self.donor[known[known >= 0]]
                is_fresh = known < 0
        if len(waiting := np.flatnonzero(chunk.staged[:, 0] >= 0)):
            found = staging.get_rows(f"{self.store}/{_STAGED}", chunk.staged[waiting], rows[0])
            for place, row in zip(waiting, found, strict=True):
                if row is not None:
                    rows[place], is_fresh[place] = row, False
        fresh = np.flatnonzero(is_fresh)
        images = ((fresh[at], image) for at, image in chunk.originals[fresh].images())
        failures = [(chunk.first + int(at), reason) for at, reason in self._fill(rows, images)]
        self._require_ours()
        array[chunk.first : chunk.first + len(rows)] = rows
        staging.write_receipt(f"{self.store}/{_RECEIPTS}", chunk.first, (chunk.first, failures))
        return chunk.first, failures

    def stage(self, batch: tuple[np.ndarray, Originals]) -> list[_Staged]:
        """From some rows and their images, in the stored order, to files of a chunk's size."""
        array, folder, receipts = stores.writable(self.store), f"{self.store}/{_STAGED}", []
        images = (image for _, image in batch[1].images())
        for numbers in map(list, batched(batch[0].tolist(), array.chunks[0], strict=False)):
            rows = np.zeros((len(numbers), *array.shape[1:]), array.dtype)
            failures = self._fill(rows, enumerate(islice(images, len(rows))))
            receipts.append((numbers, [(numbers[at], reason) for at, reason in failures]))
            self._require_ours()
            staging.put_rows(folder, numbers[0], rows)
            staging.write_receipt(folder, numbers[0], receipts[-1])
        return receipts

    def _fill(self, rows: np.ndarray, images: Iterator[tuple[int, Any]]) -> _Failures:
        """Decode each image into its place in ``rows``. Only one is held in its encoded form."""
        recipe, failures = self.recipe, []

        def decoded(place: int, image: Any) -> tuple[int, np.ndarray]:
            try:
                return place, read_pixels(image, recipe.shape, recipe.scale, self.room)
            except UnusableImageError as error:
                failures.append((place, str(error)))
                return place, np.zeros(recipe.shape, np.uint8)

        for batch in batched(starmap(decoded, images), pretrained.BATCH, strict=False):
            pixels = np.stack([image for _, image in batch])
            places = [place for place, _ in batch]
            rows[places] = pretrained.embed(pixels, recipe) if recipe.features else pixels
        return failures

    def _require_ours(self) -> None:
        """On a shared cluster, this task may have outlived a job that was killed."""
        if stores.writable(self.store).attrs.get(_PLAN_MARK) != self.mark:
            raise OSError(f"another ingest has taken over {redact(self.store)}")


def _close_gaps(plan: Catalogue, failures: dict[int, str], store: str, runner: Runner) -> Catalogue:
    """Move the last good rows into the places of those that failed. Doing it twice is harmless."""
    skipped = plan.skipped | {plan.items[row]: reason for row, reason in failures.items()}
    n = len(plan.items) - len(failures)
    require_images(plan.folder, n, skipped)
    gaps = np.array(sorted(row for row in failures if row < n), np.int64)
    order = np.arange(n)
    order[gaps] = [row for row in range(n, len(plan.items)) if row not in failures]
    cuts = np.flatnonzero(np.diff(gaps // stores.writable(store).chunks[0])) + 1
    moves = [(rows, order[rows]) for rows in np.split(gaps, cuts) if len(rows)]
    each("close-gaps", partial(_move_rows, store), moves, runner)
    assert plan.keys is not None and plan.digests is not None and plan.originals is not None
    return replace(
        plan,
        items=[plan.items[row] for row in order.tolist()],
        keys=plan.keys[order],
        digests=plan.digests[order],
        originals=plan.originals[order],
        skipped=dict(sorted(skipped.items())),
    )


def _move_rows(store: str, move: tuple[np.ndarray, np.ndarray]) -> None:
    array = stores.writable(store)
    array.oindex[move[0]] = array.oindex[move[1]]
