"""The same made-up rows, or images, in each container, with a plain read by its own library."""

import io
import os
import sys
import tarfile
import zipfile
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import s3fs
from PIL import Image

from tests import containers, rigs

SHARDS = 8


@dataclass(frozen=True)
class Container:
    """``data`` and ``options`` are what a user passes. ``plain`` reads the same without us."""

    data: Any
    plain: Callable[[], Any]
    options: dict = field(default_factory=dict)


def make_rows(count, width):
    """Float32 rows of ten classes, their ids and their classes."""
    rng = np.random.default_rng(0)
    labels = rng.integers(rigs.N_CLASSES, size=count)
    rows = rng.standard_normal((count, width), np.float32)
    rows += rng.standard_normal((rigs.N_CLASSES, width), np.float32)[labels]
    return rows, [f"{row:08}" for row in range(count)], labels


def row_containers(folder, X, ids):
    """For each name, a function that writes it in ``folder``. A plain read gives rows and ids."""

    def tall(name, **options):
        columns = {"id": ids, "embedding": containers.lists(X)}
        return containers.write_parquet(folder / name, columns, **options)

    def wide_columns():
        return {"id": ids} | {f"f{place}": column for place, column in enumerate(X.T.copy())}

    def parquet(path):
        def plain():
            table = pq.read_table(path)
            vectors = table["embedding"].combine_chunks().flatten().to_numpy()
            return vectors.reshape(len(table), -1), table["id"].to_numpy()

        return Container(path, plain)

    def wide_parquet():
        path = containers.write_parquet(folder / "wide.parquet", wide_columns())
        return Container(path, lambda: _from_wide(pd.read_parquet(path)))

    def id_file():
        (folder / "ids.txt").write_text("\n".join(ids))
        return folder / "ids.txt"

    def shards():
        path, listed = containers.write_npy_shards(folder / "npy", X, SHARDS), id_file()

        def plain():
            files = sorted(path.iterdir(), key=lambda file: int(file.stem.partition("_")[2]))
            return np.concatenate(list(map(np.load, files))), listed.read_text().split()

        return Container(path, plain, {"ids": listed})

    def npz(save):
        save(path := folder / f"{save.__name__}.npz", rows=X, ids=ids)

        def plain():
            with np.load(path) as arrays:
                return arrays["rows"], arrays["ids"]

        return Container(path, plain)

    def frame(data, read):
        return Container(data, lambda: read(data))

    def with_dask():
        data = dd.read_parquet(tall("dask", files=SHARDS))
        return frame(data, lambda lazy: _from_tall(lazy.compute()))

    return {
        "Parquet file": lambda: parquet(tall("one.parquet")),
        "Parquet folder": lambda: parquet(tall("parts", files=SHARDS)),
        "Parquet, a column a value": wide_parquet,
        ".npy shards": shards,
        ".npz": lambda: npz(np.savez),
        ".npz, compressed": lambda: npz(np.savez_compressed),
        "pandas": lambda: frame(pd.DataFrame({"id": ids, "embedding": list(X)}), _from_tall),
        "pandas, a column a value": lambda: frame(pd.DataFrame(wide_columns()), _from_wide),
        "Polars": lambda: frame(
            pl.DataFrame({"id": ids, "embedding": X}),
            lambda data: (data["embedding"].to_numpy(writable=True), data["id"].to_numpy()),
        ),
        "Dask data frame": with_dask,
    }


def _from_tall(frame):
    return np.stack(frame["embedding"].to_numpy()), frame["id"].to_numpy()


def _from_wide(frame):
    return np.ascontiguousarray(frame.drop(columns="id")), frame["id"].to_numpy()


def image_containers(folder, files):
    """The same for ``{path: content}``. A plain read yields each path and its open file."""

    def unpacked():
        for name, content in files.items() if not (folder / "files").exists() else ():
            (folder / "files" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "files" / name).write_bytes(content)
        return folder / "files"

    def on_disk():
        top = unpacked()
        return Container(
            top, lambda: ((str(path.relative_to(top)), path) for path in top.glob("*/*"))
        )

    def manifest():
        top = unpacked()
        pd.DataFrame({"path": list(files)}).to_csv(path := top / "manifest.csv", index=False)
        return Container(path, lambda: ((name, top / name) for name in pd.read_csv(path)["path"]))

    def zipped():
        path = containers.write_zip(folder / "images.zip", files, zipfile.ZIP_STORED)

        def plain():
            with zipfile.ZipFile(path) as archive:
                yield from ((name, io.BytesIO(archive.read(name))) for name in archive.namelist())

        return Container(path, plain)

    def tars():
        path = containers.write_webdataset(folder / "tars", files, SHARDS)

        def plain():
            for shard in path.glob("*.tar"):
                with tarfile.open(shard) as archive:
                    for member in (member for member in archive if member.name in files):
                        yield member.name, io.BytesIO(archive.extractfile(member).read())

        return Container(path, plain)

    def parquet():
        columns = {"image": containers.image_column(files)}
        # Hugging Face's datasets have a hundred images in a row group.
        path = containers.write_parquet(folder / "images", columns, SHARDS, row_group_size=100)

        def plain():
            for cell in pq.read_table(path)["image"].to_pylist():
                yield cell["path"], io.BytesIO(cell["bytes"])

        return Container(path, plain)

    def in_s3():
        storage = s3fs.S3FileSystem(use_listings_cache=False)
        storage.mkdir(bucket := f"bucket-{os.urandom(4).hex()}")
        storage.pipe({f"{bucket}/{name}": content for name, content in files.items()}, batch_size=8)

        def plain():
            for path, content in storage.cat(storage.find(bucket)).items():
                yield path.partition("/")[2], io.BytesIO(content)

        return Container(f"s3://{bucket}", plain)

    return {
        "Folder": on_disk,
        "Manifest": manifest,
        "Zip": zipped,
        "Tar shards": tars,
        "Parquet column": parquet,
        "S3 prefix": in_s3,
    }


def make_images(count, side, kind, **options):
    """``{path: content}`` of noisy colour images in ten classes, and each one's class."""
    rng, files = np.random.default_rng(0), {}
    looks = [
        np.asarray(Image.fromarray(look).resize((side, side), Image.Resampling.BICUBIC))
        for look in rng.integers(32, 192, (rigs.N_CLASSES, 8, 8, 3), np.uint8)
    ]
    labels = rng.integers(rigs.N_CLASSES, size=count)
    for number, label in enumerate(labels):
        pixels = looks[label] + rng.integers(32, size=(side, side, 3), dtype=np.uint8)
        name = f"{number // 1000:04}/{number:07}.{kind.lower()}"
        files[name] = containers.encoded(pixels, kind, **options)
    return files, labels


@contextmanager
def local_s3(log):
    """A moto server on loopback, which this process and those that it starts take for S3."""
    port = rigs.free_port()
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
        AWS_ACCESS_KEY_ID="made-up",
        AWS_SECRET_ACCESS_KEY="made-up",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        NO_PROXY="127.0.0.1",
    )
    with rigs.children(log) as start:
        server = start(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port)
        rigs.wait_until(lambda: rigs.listening(*rigs.family(server)), "the S3 server")
        yield
