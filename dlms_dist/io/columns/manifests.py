"""The images that a table holds in a column, or names by their paths with boxes to crop."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from dlms_dist.io.columns.parquet import ParquetTable
from dlms_dist.io.columns.roles import BOX_NAME, listed
from dlms_dist.io.columns.table import ItemTable, is_binary, is_text
from dlms_dist.io.containers.originals import Originals
from dlms_dist.io.containers.parquet import read_footer
from dlms_dist.io.containers.stored import StoredFile, stamp
from dlms_dist.io.folders import Listing, is_image
from dlms_dist.io.ids import as_ids, id_names
from dlms_dist.io.items import FileNames
from dlms_dist.io.locations import is_url
from dlms_dist.io.tables import heading

#: The corners of a box, and then a corner and the sides, as ``heading`` spells them.
_CORNERS = ("left top right bottom", "xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1")
_SIDES = ("x y w h", "x y width height", "left top width height", "xmin ymin width height")
#: 1,234 may be a thousand or one.
_NUMBER = re.compile(r"(?!-?[1-9]\d{0,2},\d{3}$)[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_REQUESTS_AT_ONCE = 32
_ABSENT = "no such file"


def encoded_originals(table: ItemTable, column: str) -> Originals:
    """The images in a column of bytes, or of structs with the field ``bytes``."""
    kind, members = table.types[column], None
    if isinstance(kind, pa.StructType) and kind.get_field_index("bytes") >= 0:
        if isinstance(table, ParquetTable) and "path" in kind.names:
            members = [path or "" for path in table.column(f"{column}.path").to_pylist()]
        column = f"{column}.bytes"
    elif not is_binary(kind):
        raise ValueError(f"{column!r} of {table.name} holds {kind}, and not images or their paths")
    if not isinstance(table, ParquetTable):
        raise ValueError(f"workers read encoded images from files; save {table.name} as Parquet")
    table.parts([column])
    root, counts = os.path.dirname(table.location), np.diff(table.edges)
    paths = np.array([file.location[len(root) :].lstrip("/") for file in table.files], object)
    files = np.array([(file.size, file.version) for file in table.files], np.int64)
    rows = np.arange(table.edges[-1]) - table.edges[:-1].repeat(counts)
    places = np.column_stack([files.repeat(counts, axis=0), rows])
    holders = paths.repeat(counts).tolist()
    return Originals(root, holders, "parquet", places, column=column, members=members)


def list_encoded(table: ItemTable, column: str, ids: np.ndarray | None) -> Listing:
    """Without ``ids``, images go by the paths that are stored with them, or else by row."""
    originals, names = encoded_originals(table, column), None
    assert isinstance(table, ParquetTable) and originals.places is not None
    if ids is None and originals.members:
        with suppress(ValueError):
            names = id_names(as_ids(originals.members, column))
    if names is None:
        ids = np.arange(len(originals)) if ids is None else ids
        names = id_names(ids)
    n_bytes = sum(
        footer.n_bytes(group, originals.column)
        for footer in map(read_footer, table.files)
        for group in range(len(footer.edges) - 1)
    )
    stamps = np.array(
        list(map(stamp, names, originals.places[:, 1].tolist(), strict=True)), np.int64
    )
    return Listing(table.location, names, stamps, n_bytes, {}, originals, _type_of(ids))


def list_manifest(
    table: ItemTable, column: str, ids: np.ndarray | None, location: str, images: Listing | None
) -> Listing:
    """The images at the paths in ``column``: among ``images``, or from the table's folder."""
    paths, boxes = read_paths(table, column), read_boxes(table)
    for row in (row for row, path in enumerate(paths) if not path):
        raise ValueError(f"{table.name} has no path in {table.where(row)}")
    names = paths if ids is None else id_names(ids)
    if ids is None:
        if boxes is not None:  # as a URL names a part of an image
            names = [
                f"{path}#xywh={x},{y},{right - x},{bottom - y}" if right else path
                for path, (x, y, right, bottom) in zip(paths, boxes.tolist(), strict=True)
            ]
        as_ids(names, table.name, table.where)
    found, rows = locate(paths, location, images)
    kept = np.flatnonzero(rows >= 0)
    if not len(kept):
        raise FileNotFoundError(
            f"none of the paths in {table.name} is found from {found.folder}, such as "
            f"{paths[0]!r}; say where they start with --images"
        )
    skipped = {names[row]: _ABSENT for row in np.flatnonzero(rows < 0).tolist()}
    names, rows = [names[row] for row in kept.tolist()], rows[kept]
    boxes = None if boxes is None else boxes[kept]
    parts = [None] * len(rows) if boxes is None else boxes.tolist()
    stamps = np.array(
        list(map(stamp, names, found.stamps[rows].tolist(), parts, strict=True)), np.int64
    )
    n_bytes = found.n_bytes * len(rows) // len(found.names)
    originals = replace(found.originals[rows], boxes=boxes)
    return Listing(
        location or found.folder, names, stamps, n_bytes, skipped, originals, _type_of(ids)
    )


def _type_of(ids: np.ndarray | None) -> str | None:
    return None if ids is None else ids.dtype.str


def read_paths(table: ItemTable, column: str) -> list[str]:
    """With forward slashes. A missing one is empty."""
    paths = ((path or "").strip().replace("\\", "/") for path in table.column(column).to_pylist())
    return [path.removeprefix("./") for path in paths]


def is_paths(table: ItemTable, column: str) -> bool:
    """Whether a column of images names them, and does not hold them."""
    return is_text(table.types[column])


def locate(
    paths: Sequence[str], location: str, images: Listing | None
) -> tuple[Listing, np.ndarray]:
    """Some files, and which of them each path in a table at ``location`` is, or -1."""
    if images:
        return images, match_names(paths, images)
    root = os.path.dirname(location) if location else os.getcwd()
    distinct = Originals(root, [path for path in dict.fromkeys(paths) if path])
    addresses = list(map(distinct.location, range(len(distinct))))
    for url in filter(is_url, distinct.paths):
        if not url.lower().startswith("s3://"):
            raise ValueError(
                f"images must be files or in S3, and not at {url}; download them first"
            )
    if any(map(is_url, addresses)):
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            files = list(pool.map(_file_at, addresses, buffersize=4 * _REQUESTS_AT_ONCE))
    else:
        files = list(map(_file_at, addresses))
    there = {path: file for path, file in zip(distinct.paths, files, strict=True) if file}
    names = list(there)
    stamps = np.array([stamp(file.size, file.version) for file in there.values()], np.int64)
    n_bytes = sum(file.size for file in there.values())
    places = {name: place for place, name in enumerate(names)}
    rows = np.array([places.get(path, -1) for path in paths], np.int64)
    return Listing(root, names, stamps, n_bytes, {}, Originals(root, names)), rows


def _file_at(location: str) -> StoredFile | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return StoredFile.at(location)
    return None


def match_names(names: Sequence[str], images: Listing, *, numeric: bool = False) -> np.ndarray:
    """The one image that each name fits, as a table's cell would, or -1.

    A ``numeric`` name also fits a file that has its number with zeros in front.
    """
    # Of cat.jpg and cat.xml, only the first can be meant.
    places = [at for at, name in enumerate(images.names) if is_image(name)]
    places = places or list(range(len(images.names)))
    known = [images.names[at] for at in places]
    if numeric:
        known = [re.sub(r"(^|/)0+(?=\d+(\.\w+)?$)", r"\1", name) for name in known]
    files, rows = FileNames(known, images.folder), np.full(len(names), -1)
    for row, name in enumerate(names):
        with suppress(LookupError):
            rows[row] = places[files.find(name)] if name else -1
    return rows


def read_boxes(table: ItemTable) -> np.ndarray | None:
    """Each row's left, top, right and bottom, in whole pixels; zeros where the four are blank."""
    titles = {heading(name): name for name in table.types}
    layouts = [form for form in (*_CORNERS, *_SIDES) if set(form.split()) <= titles.keys()]
    if not layouts:
        _refuse_other_boxes(table, titles)
        return None
    columns = [titles[name] for name in layouts[0].split()]
    boxes = np.column_stack([_numbers(table, name) for name in columns])
    if layouts[0] in _SIDES:
        boxes[:, 2:] += boxes[:, :2]
    blank = np.isnan(boxes).all(axis=1)
    if blank.all():
        return None
    if np.nanmax(boxes) <= 1.5:
        raise ValueError(f"{table.name} has boxes in fractions of the image; give them in pixels")
    low, high = np.floor(boxes[:, :2].clip(0)), np.ceil(boxes[:, 2:].clip(max=2**31))
    for row in np.flatnonzero(~blank & ~(np.maximum(boxes[:, :2], 0) < boxes[:, 2:]).all(axis=1)):
        raise ValueError(
            f"{table.name}, {table.where(int(row))}: the box in {listed(columns)} is empty or "
            "incomplete; leave all four blank for the whole image"
        )
    return np.nan_to_num(np.hstack([low, high])).clip(max=2**31).astype(np.int64)


def _refuse_other_boxes(table: ItemTable, titles: dict[str, str]) -> None:
    """Passing over them would cluster whole images in silence."""
    parts = {name for form in (*_CORNERS, *_SIDES) for name in form.split()}
    parts -= {"width", "height", "w", "h"}  # which may be the image's own
    found = [name for title, name in titles.items() if title in parts or BOX_NAME.match(title)]
    if len(found) > 2 or any(BOX_NAME.match(heading(name)) for name in found):
        raise ValueError(
            f"{table.name} seems to have boxes in {listed(found)}, but not in a form that tells "
            "corners from sides; give four columns, left,top,right,bottom or x,y,width,height"
        )


def _numbers(table: ItemTable, name: str) -> np.ndarray:
    column = table.column(name)
    if is_text(column.type):
        for row, cell in enumerate(column.to_pylist()):
            if cell and not _NUMBER.fullmatch(cell):
                raise ValueError(f"{table.name}, {table.where(row)}: {name} is {cell!r}, no number")
        column = pc.replace_substring(column.cast(pa.large_string()), ",", ".")
    return np.asarray(column.cast(pa.float64()).to_numpy(zero_copy_only=False))
