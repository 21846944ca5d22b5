"""The plan, and the formulas of docs/sizing.md against counts."""

from collections import Counter

import dask.callbacks
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlms_dist import DLMS
from dlms_dist.blocks.plan import ROW_BYTES, Plan, plan_blocks
from dlms_dist.blocks.sources import as_data
from dlms_dist.io.arrays import ZarrSource
from dlms_dist.progress import Iteration, listen
from tests import rigs
from tests.costs import iteration


@pytest.mark.parametrize(("blocks", "packet"), [(8, 1 << 23), (16, 12_000), (62, 1 << 23)])
def test_the_formulas_predict_an_iteration(blocks, packet, tmp_path, monkeypatch):
    n, d, k, m = blocks * 80, 96, 6, blocks * 100
    rigs.make_store(tmp_path / "x", n, d, 40)
    must = np.random.default_rng(0).integers(n, size=(m, 2))
    counts, marks, read = Counter(), [], ZarrSource.__getitem__

    def counted_read(self, rows):
        counts["read"] += (piece := read(self, rows)).nbytes
        return piece

    def count(key, result, *_):
        counts["tasks"] += 1
        if key[0].startswith("exchange-pairs"):
            counts["exchanged"] += sum(part.nbytes for table in result for part in table)
        if key[0].startswith("reduce-gradient"):
            counts["reduced"] += result[0].nbytes

    monkeypatch.setattr(ZarrSource, "__getitem__", counted_read)
    monkeypatch.setattr("dlms_dist.blocks.exchange._PACKET_BYTES", packet)
    monkeypatch.setattr("dlms_dist.blocks.sources.Data.cached", lambda data: data)
    with (
        dask.config.set(scheduler="sync"),
        dask.callbacks.Callback(posttask=count),
        listen(lambda event: isinstance(event, Iteration) and marks.append(counts.copy())),
    ):
        data = as_data(tmp_path / "x", plan=Plan(tuple(range(0, n + 1, 80)), 40))
        DLMS(k, init="random", max_iter=2, tol=0, random_state=0).fit(data, must_link=must)
    assert marks[2] - marks[1] == pytest.approx(iteration(n, d, k, m, blocks)._asdict(), rel=0.05)


@given(
    n=st.integers(1, 10**9),
    width=st.integers(1, 1 << 18),
    chunk=st.integers(1, 5000),
    memory=st.integers(10**8, 10**10),
    threads=st.integers(1, 1000),
)
def test_a_plan_covers_the_rows_within_memory(n, width, chunk, memory, threads):
    plan = plan_blocks(n, width, 1, task_memory=memory, threads=threads, chunk_rows=chunk)
    rows = np.diff(plan.edges)
    assert (plan.edges[0], plan.edges[-1]) == (0, n)
    assert rows.min() > 0
    assert rows.max() <= memory // ROW_BYTES + chunk
    assert plan.step * width <= memory // 4 + width


def test_blocks_grow_once_there_are_enough_for_the_cluster():
    def count(n, **options):
        return len(plan_blocks(n, 4096, 1, task_memory=8 << 30, **options).edges) - 1

    assert count(10**6, threads=2) == 62
    assert count(10**8, threads=100) == 400
    assert count(10**8, threads=1000) == 4000
    assert count(10**8, threads=100, block_elements=1 << 25) > 10**8 / 8192
