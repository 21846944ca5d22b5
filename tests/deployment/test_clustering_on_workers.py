"""The clustering engine on worker processes gives the bits that it gives on threads."""

import os

import psutil
import pytest

from dlms_dist import ConstrainedClustering
from dlms_dist.progress import Tasks, listen
from dlms_dist.solvers.clustering import hierarchy, search
from tests import rigs
from tests.cases import blobs, on_threads, short_blocks, stored
from tests.fits import assert_same_clusters
from tests.scores import balanced_pairs

ROWS, LABELS = blobs(3000, 32, 60)


@pytest.fixture
def fit(tmp_path, monkeypatch):
    """A fit with every part of a large one: blocks, cells, and a hierarchy in parts."""
    monkeypatch.setattr(search, "EXACT_ROWS", 100)
    monkeypatch.setattr(search, "BLOCK_ROWS", (750, 750))
    monkeypatch.setattr(hierarchy, "largest_block", lambda runner: 1000)
    stored(ROWS, (250, 32), tmp_path / "rows.zarr")
    model, pairs = ConstrainedClustering, balanced_pairs(LABELS, 300, 0)
    with short_blocks(750):
        yield lambda: model(random_state=0).fit(tmp_path / "rows.zarr", **pairs)


def test_workers_that_die_change_no_bit(client, fit):
    with on_threads():
        expected = fit()
    waiting = ["neighbours-index", "refine-sweep"]

    def kill_a_worker(event):
        if waiting and isinstance(event, Tasks) and event.name == waiting[0]:
            del waiting[0]
            rigs.wait_until(lambda: len(client.nthreads()) == 2, "the restart")
            psutil.Process(min(client.run(os.getpid).values())).kill()

    with listen(kill_a_worker):
        assert_same_clusters(fit(), expected)
    assert not waiting
