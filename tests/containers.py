"""The same rows, or the same images, in each container, written by that container's own library."""

import io
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from dlms_dist.io.options import DataOptions
from dlms_dist.workflows.collection import find_source


def found(data, **options):
    return find_source(data, options=DataOptions.of(**options))


def opened(data, store="", **options):
    return found(data, **options).open(str(store), overwrite=False)


def rows_of(collection):
    return collection.data.blocks.gather("rows").reshape(-1, *collection.data.item_shape)


def lists(X):
    return pa.ListArray.from_arrays(np.arange(0, X.size + 1, X.shape[1], dtype="i4"), X.ravel())


def write_parquet(path, columns, files=None, **options):
    """One file, or a folder of that many, numbered so that text would sort them wrongly."""
    table = pa.table(columns)
    if files is None:
        pq.write_table(table, path, **options)
        return path
    path.mkdir(parents=True)
    for number, rows in enumerate(np.array_split(np.arange(len(table)), files), start=9):
        pq.write_table(table.take(rows), path / f"part-{number}.parquet", **options)
    (path / "_SUCCESS").touch()
    return path


def write_npy_shards(folder, X, files):
    folder.mkdir()
    for number, part in enumerate(np.array_split(X, files), start=9):
        np.save(folder / f"emb_{number}.npy", part)
    return folder


def encoded(pixels, kind="PNG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def write_zip(path, contents, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return path


def write_tar(path, contents):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w:" + path.name.partition(".tar")[2].lstrip(".")) as archive:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def write_webdataset(folder, contents, files, suffix=".tar"):
    """Each image has a class beside it, and each shard its table of notes."""
    for number in range(files):
        members = {}
        for name in list(contents)[number::files]:
            members |= {name: contents[name], f"{name.rpartition('.')[0]}.cls": b"0"}
        write_tar(folder / f"{number:05}{suffix}", members)
        write_parquet(folder / f"{number:05}.parquet", {"url": ["x"]})
    return folder


def image_column(contents):
    """As Hugging Face's datasets keep it."""
    return pa.array([{"bytes": content, "path": name} for name, content in contents.items()])
