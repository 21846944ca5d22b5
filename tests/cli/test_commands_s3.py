"""The command with everything at s3:// URLs, on a moto server of this module's own.

It runs on threads: workers started elsewhere would not have that server's address.
"""

from pathlib import Path

import dask

import dlms_dist
from dlms_dist.cli.main import main
from tests.io.test_object_storage import SECRET, bucket  # noqa: F401
from tests.pictures import kinds, write_folder


def test_everything_in_object_storage(bucket, tmp_path, monkeypatch, capsys):  # noqa: F811
    def dlms(command):
        with dask.config.set(scheduler="threads"):
            return main(command.split())

    def clusters(text):
        return [line.rpartition(",")[0] for line in text.splitlines()]

    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "photos", kinds(3, 12))
    bucket.pipe("bucket/pairs.csv", b"kind0/0.png,kind0/1.png,same\n")
    assert dlms("ingest photos s3://bucket/images.zarr") == 0
    job = "cluster s3://bucket/images.zarr --pairs s3://bucket/pairs.csv --clusters 3"
    assert dlms(f"{job} --out s3://bucket/result --checkpoint s3://bucket/state") == 0
    assert dlms(f"{job} --out s3://bucket/result") == 1
    assert dlms(f"{job} --out s3://bucket/result --overwrite") == 0
    assert dlms(f"{job} --previous s3://bucket/result --out local") == 0
    assert dlms("assign s3://bucket/result photos --out s3://bucket/placed.csv") == 0
    assert dlms("suggest s3://bucket/result --count 5") == 0
    assert dlms("encode s3://bucket/result s3://bucket/images.zarr --out s3://bucket/codes") == 0

    bucket.invalidate_cache()
    expected = clusters(Path("local/clusters.csv").read_text())
    assert len(expected) == 37
    assert clusters(bucket.read_text("bucket/result/clusters.csv")) == expected
    assert clusters(bucket.read_text("bucket/placed.csv")) == expected
    assert dlms_dist.open_store("s3://bucket/codes").shape[0] == 36
    assert SECRET not in "".join(capsys.readouterr())
    assert not any(SECRET.encode() in bucket.cat(path) for path in bucket.find("bucket"))
