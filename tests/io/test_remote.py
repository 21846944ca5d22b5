"""Stores on a web server of this module's own, which lists nothing and fails on demand."""

import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pytest
import s3fs
import zarr
from fsspec.implementations.http import HTTPFileSystem
from numpy.testing import assert_array_equal

from dlms_dist import open_store
from dlms_dist.io.answers import read_labels
from dlms_dist.io.arrays import ARRAY, KIND
from dlms_dist.io.items import RowNumbers
from dlms_dist.io.records import has_record, read_record, write_record
from tests.cases import stored

X = np.random.default_rng(0).integers(1, 255, (40, 6), np.uint8)


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked[self.path] += 1
        failure = self.server.failure(self.path, self.server.asked[self.path])
        if "?" in self.path:  # how S3 is asked for a listing
            self.send_error(403)
        elif failure == "cut short":
            self.send_response(200)
            self.send_header("Content-Length", "100")
            self.end_headers()
        elif failure is None:
            super().do_GET()
        elif failure != "dropped":
            self.send_error(failure)

    def send_error(self, code, *rest):
        super().send_error(self.server.absent if code == 404 else code)

    def list_directory(self, path):
        self.send_error(404)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "http", {"retry_wait": 0})
    HTTPFileSystem.clear_instance_cache()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.asked, server.failure, server.absent = Counter(), lambda path, count: None, 404
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("failure", [500, 503, 429, "dropped", "cut short"])
@pytest.mark.parametrize("options", [{}, {"zarr_format": 2}, {"shards": (20, 6)}])
def test_failed_requests_are_tried_again(server, tmp_path, failure, options):
    stored(X, (5, 6), tmp_path / "x", **options)
    server.failure = lambda path, count: failure if count % 3 else None
    assert_array_equal(open_store(f"{server.url}/x")[3:33], X[3:33])


def test_a_table_is_tried_again_too(server, tmp_path):
    (tmp_path / "labels.csv").write_text("item,label\n3,cat\n")
    server.failure = lambda path, count: 503 if count < 4 else None
    assert read_labels(f"{server.url}/labels.csv", RowNumbers(5)) == {3: "cat"}
    with pytest.raises(FileNotFoundError, match="no file at"):
        read_labels(f"{server.url}/typo.csv", RowNumbers(5))


def test_an_open_array_is_tried_again_too(server, tmp_path):
    stored(X, (5, 6), tmp_path / "x")
    array = zarr.open_array(f"{server.url}/x", mode="r")
    server.failure = lambda path, count: 503 if count == 1 else None
    assert_array_equal(open_store(array)[:], X)


@pytest.mark.parametrize("absent", ["error", "fill"])
@pytest.mark.parametrize(("status", "tries"), [(503, 4), (403, 1), (401, 1)])
def test_a_chunk_that_never_comes_is_named_and_not_filled(server, tmp_path, absent, status, tries):
    stored(X, (5, 6), tmp_path / "x")
    server.failure = lambda path, count: status if path == "/x/c/2/0" else None
    with pytest.raises(OSError, match=f"/x: c/2/0 .*{status}"):
        open_store(f"{server.url}/x", absent=absent)[:]
    assert server.asked["/x/c/2/0"] == tries


@pytest.fixture(params=["HTTP", "HTTP to S3", "S3 with only GetObject"])
def unlisted(request, server, tmp_path, monkeypatch):
    """A folder, and the URL at which it is served."""
    server.absent = 404 if request.param == "HTTP" else 403
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    s3fs.S3FileSystem.clear_instance_cache()
    yield tmp_path / "bucket", "s3://bucket" if request.param[0] == "S" else f"{server.url}/bucket"
    s3fs.S3FileSystem.clear_instance_cache()


def test_stores_open_without_listings(server, unlisted):
    folder, url = unlisted
    zarr.create_group(folder / "ours", attributes={KIND: "codes"})
    for name in ("ours", "theirs"):
        stored(X, (5, 6), folder / name, name=ARRAY)
    stored(X, (5, 6), folder / "old", zarr_format=2)
    for name in ("ours", "theirs/data", "old"):
        assert_array_equal(open_store(f"{url}/{name}")[:], X)
    write_record(folder / "model", "model", {"rows": X})
    assert_array_equal(read_record(f"{url}/model", "model")["rows"], X)
    assert not has_record(f"{url}/typo")
    with pytest.raises((OSError, ValueError), match=r"group .*list.*add the name of one"):
        open_store(f"{url}/theirs")
    message = "no Zarr store" if server.absent == 404 else "absent or forbidden"
    with pytest.raises(OSError, match=message):
        open_store(f"{url}/typo")
    (folder / "old/3.0").unlink()
    with pytest.raises(OSError, match=r"missing chunk 3\.0|3\.0 is absent or forbidden"):
        open_store(f"{url}/old")[:]


def test_a_failing_server_is_not_taken_for_an_empty_one(server):
    server.failure = lambda path, count: 503
    with pytest.raises(OSError, match="503"):
        has_record(f"{server.url}/x")
