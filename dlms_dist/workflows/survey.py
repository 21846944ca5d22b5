"""What is settled before an ingest: the images, their order, and how they become rows."""

import io
import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from dlms_dist.blocks.matrix import each
from dlms_dist.blocks.plan import require_memory
from dlms_dist.blocks.runners import Runner
from dlms_dist.io.catalogue import NO_SCALE, Catalogue, Preprocessing
from dlms_dist.io.containers.originals import Originals
from dlms_dist.io.folders import Listing
from dlms_dist.io.images import Crop, Header, UnusableImageError, read_extent, read_header
from dlms_dist.io.images.samples import KINDS
from dlms_dist.io.images.scale import Extent, Scale, settle_scale
from dlms_dist.io.locations import redact
from dlms_dist.workflows import pretrained

#: Four times what the patch features use, and enough for a thumbnail.
DEFAULT_PIXELS = 64 * 64
#: The scale is measured on this many deep images of each kind, which are so decoded twice.
SCALE_IMAGES = 512


def survey(listing: Listing, asked: Preprocessing, runner: Runner, *, for_model: bool) -> Catalogue:
    """The plan of an ingest, from every header and from the pixels of some deep images.

    ``for_model`` says that ``asked`` is how a fitted model's own rows were made.
    """
    recipe = pretrained.settle(asked) if asked.features else asked
    skipped = dict(listing.skipped)
    _require_room_to_unpack(listing, runner)
    batches = _batches(listing.originals)
    table = np.empty((len(listing.names), len(Header._fields)), np.int64)
    read = each("read-headers", _headers, map(listing.originals.__getitem__, batches), runner)
    for rows, (part, reasons) in zip(batches, read, strict=True):
        table[rows] = part
        skipped |= {listing.names[rows[place]]: reason for place, reason in reasons.items()}
    order = np.argsort(table[:, 0], kind="stable")[np.count_nonzero(table[:, 0] < 0) :]
    require_images(listing.folder, len(order), skipped)
    table, names = table[order], [listing.names[index] for index in order]
    originals = listing.originals[order]
    digests, heights, widths, colours, kinds, *_ = table.T
    if for_model and asked.scale is None and (deep := np.flatnonzero(kinds >= 0)).size:
        raise ValueError(
            f"cannot use {names[deep[0]]!r}: {NO_SCALE}. If it was fitted on 8-bit images, "
            "leave the others out with --exclude"
        )

    size = recipe.size or _usual_size(np.median(heights), np.median(widths))
    colour = bool(colours.mean() >= 0.05) if recipe.colour is None else recipe.colour
    _require_room(names, table, max(size), runner)
    scale = _settle_scale(originals, kinds, recipe.scale or {}, runner)
    return Catalogue(
        folder=listing.folder,
        items=names,
        skipped=skipped,
        preprocessing=replace(recipe, size=size, colour=colour, scale=scale),
        asked=asked,
        keys=listing.stamps[order] ^ digests,
        fingerprint=listing.fingerprint,
        digests=digests.copy(),
        originals=originals,
        id_type=listing.id_type,
    )


def require_images(folder: str, count: int, skipped: dict[str, str]) -> None:
    """Refuse a folder that has none, with the first reasons."""
    if not count:
        examples = "".join(f"; {name!r}: {why}" for name, why in list(skipped.items())[:3])
        raise ValueError(f"no usable images in {redact(folder)}{examples}")


def _batches(originals: Originals) -> list[np.ndarray]:
    return originals.batches(min(2000, math.ceil(len(originals) / 16)))


def _headers(originals: Originals) -> tuple[np.ndarray, dict[int, str]]:
    headers, reasons = [Header(-1, 0, 0, False)] * len(originals), {}  # which sorts first
    for row, image in originals.images():
        try:
            headers[row] = header = read_header(image)
        except UnusableImageError as error:
            reasons[row] = str(error)
            continue
        if isinstance(file := image.file if isinstance(image, Crop) else image, io.BytesIO):
            headers[row] = header._replace(fixed=header.fixed + file.seek(0, io.SEEK_END))
    return np.array(headers, np.int64), reasons


def _require_room_to_unpack(listing: Listing, runner: Runner) -> None:
    """An archive's member is in memory before its header can say anything."""
    if (sizes := listing.originals.sizes) is not None:
        require_memory(
            2 * sizes.max(),
            runner.task_memory,
            f"unpacking {listing.names[sizes.argmax()]!r}",
            "give each thread more memory (--memory-limit), or leave it out with --exclude",
        )


def _usual_size(height: float, width: float) -> tuple[int, int]:
    shrink = min(1, math.sqrt(DEFAULT_PIXELS / (height * width)))
    rows, columns = (min(max(1, round(side * shrink)), 1024) for side in (height, width))
    return rows, columns


def _require_room(names: list[str], table: np.ndarray, side: int, runner: Runner) -> None:
    """Refuse images that would kill a worker. Skipping them would tie the result to the machine."""
    needs = np.fromiter((Header(*row.tolist()).need(side) for row in table), np.int64, len(table))
    room, row = runner.process_memory, int(needs.argmax())
    largest, others = Header(*table[row].tolist()), np.count_nonzero(needs > room) - 1
    require_memory(
        needs[row],
        room,
        f"decoding {names[row]!r} ({largest.width:,} x {largest.height:,} pixels)",
        f"{others:,} other images are too large as well; " * bool(others)
        + "give each worker more memory (--memory-limit), or leave it out with --exclude",
    )


def _settle_scale(
    originals: Originals, kinds: np.ndarray, known: Scale, runner: Runner
) -> dict[str, Extent]:
    """The rows are in the order of their digests, so the first of a kind are a fair sample."""
    extents = {}
    for number, kind in enumerate(KINDS):
        sample = originals[np.flatnonzero(kinds == number)[:SCALE_IMAGES]]
        if len(sample) and kind not in known:
            measure = partial(_extents, runner.process_memory)
            parts = each(
                "measure-scale", measure, map(sample.__getitem__, _batches(sample)), runner
            )
            extents[kind] = [extent for part in parts for extent in part if extent]
    return settle_scale(known, extents)


def _extents(room: int, originals: Originals) -> list[Extent | None]:
    found = []
    for _, image in originals.images():
        with suppress(UnusableImageError):  # it is reported when its row is due
            found.append(read_extent(image, room))
    return found
