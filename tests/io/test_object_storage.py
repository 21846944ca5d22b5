"""Stores, models and checkpoints at s3:// URLs, on a moto server of this module's own."""

import logging
import os
import traceback

import numpy as np
import pytest
import zarr

import dlms_dist
from dlms_dist.deployment.clients import local_client
from tests import rigs
from tests.fits import Job, after_iteration, assert_same_bits, interrupt

s3fs = pytest.importorskip("s3fs")
moto = pytest.importorskip("moto.server")

KEY, SECRET = "made-up-key-id", "made/up+secret"


@pytest.fixture(scope="module")
def bucket():
    port = rigs.free_port()
    server = moto.ThreadedMotoServer("127.0.0.1", port, verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.upper().startswith(("AWS_", "FSSPEC_")) or name.upper().endswith("_PROXY"):
                patch.delenv(name)
        for name, value in {
            "ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "EC2_METADATA_DISABLED": "true",
            "ACCESS_KEY_ID": KEY,
            "SECRET_ACCESS_KEY": SECRET,
            "DEFAULT_REGION": "us-east-1",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():
            patch.setenv(f"AWS_{name}", value)
        server.start()
        s3fs.S3FileSystem.clear_instance_cache()
        files = s3fs.S3FileSystem(endpoint_url=os.environ["AWS_ENDPOINT_URL"])
        files.mkdir("bucket")
        yield files
        files.rm("bucket", recursive=True)  # moto's servers in one process share their buckets
        s3fs.S3FileSystem.clear_instance_cache()
        server.stop()


@pytest.fixture(scope="module")
def job(bucket, tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("job"))
    bucket.put(str(job.store), "bucket/rows.zarr", recursive=True)
    return job


def assert_no_credentials(text):
    assert KEY not in text
    assert SECRET not in text


def test_a_cluster_fits_resumes_and_saves_there_and_leaks_no_credentials(bucket, job, caplog):
    caplog.set_level(logging.INFO)
    urls = {"X": "s3://bucket/rows.zarr", "checkpoint": "s3://bucket/out/checkpoint"}
    with local_client(1, "1GB") as client:
        with pytest.raises(KeyboardInterrupt), after_iteration(1, interrupt):
            job.fit(**urls)
        job.fit(**urls).save("s3://bucket/out/model.zarr")
        logs = str(client.get_worker_logs()) + str(client.get_scheduler_logs())
    model = dlms_dist.load("s3://bucket/out/model.zarr")
    assert_same_bits(model, job.expected)
    bucket.invalidate_cache()
    assert len(bucket.ls("bucket/out/checkpoint")) == 2
    saved = b"".join(bucket.cat(bucket.find("bucket/out")).values())
    assert_no_credentials(saved.decode("latin-1") + logs + caplog.text)


def test_an_open_array_is_read_through_its_own_store(job):
    options = {"key": KEY, "secret": SECRET, "endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
    array = zarr.open_array("s3://bucket/rows.zarr", mode="r", storage_options=options)
    assert_no_credentials(repr(source := dlms_dist.open_store(array)) + source.name)
    projected = job.expected.transform(array).compute()
    np.testing.assert_array_equal(projected, job.expected.transform(job.store).compute())


def test_a_lost_object_is_not_read_as_zeros(bucket, job):
    bucket.put(str(job.store), "bucket/torn.zarr", recursive=True)
    bucket.rm("bucket/torn.zarr/c/3/0")
    with pytest.raises(OSError, match="missing chunk c/3/0"):
        job.fit("s3://bucket/torn.zarr")


def test_a_model_replaces_only_a_model(bucket, job):
    with pytest.raises(ValueError, match="not a dlms model"):
        job.expected.save("s3://bucket/rows.zarr")
    with pytest.raises(FileNotFoundError, match="no model at s3://bucket/rows"):
        dlms_dist.load("s3://bucket/rows")
    with pytest.raises(OSError, match=r"cannot save the checkpoint at s3://typo/c: .*bucket"):
        job.fit(checkpoint="s3://typo/c")


@pytest.mark.parametrize("use", ["X", "checkpoint"])
def test_credentials_in_a_url_are_refused_without_being_shown(job, use):
    url = f"s3://{KEY}:{SECRET}@bucket/rows.zarr"
    with pytest.raises(ValueError, match="AWS_SECRET_ACCESS_KEY") as caught:
        job.fit(**{use: url})
    assert_no_credentials("".join(traceback.format_exception(caught.value)))
