"""Rows that move between blocks, against picking them out of one array."""

import math

import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dlms_dist.blocks.shuffle import shuffle
from tests.cases import in_blocks


def check(senders, receivers):
    """Send a table with one destination for each row, and a table with three."""
    rng, n = np.random.default_rng([senders, receivers]), 3 * senders
    rows, homes = np.arange(n)[:, None] * [1.0, -1], rng.integers(receivers, size=(n, 3))
    like = in_blocks(rows, senders).blocks.persist("test")
    packets = like.map(lambda own, to: ((to[:, 0], own), (to, own[:, 0])), like.split(homes))
    with dask.config.set(scheduler="sync"):
        received = shuffle("test", packets, tuple(range(receivers + 1))).collect("test")
    assert len(received) == receivers
    for block, ((_, single), (_, several)) in enumerate(received):
        assert_array_equal(single, rows[homes[:, 0] == block])
        assert_array_equal(several, np.flatnonzero((homes == block).any(axis=1)))


def test_rows_arrive_once_and_in_order_among_any_number_of_blocks():
    for count in range(1, 71):
        check(count, count)


@given(st.integers(1, 70), st.integers(1, 70))
def test_senders_and_receivers_may_differ_in_number(senders, receivers):
    check(senders, receivers)


@pytest.mark.parametrize("count", [9, 64, 70, 1000])
def test_no_task_hears_every_block_and_tasks_grow_as_n_log_n(count):
    moved = shuffle("test", in_blocks(np.ones((count, 1)), count).blocks.map(tuple))
    tasks = [*moved.graph.values(), *moved.parts]
    assert max(len(task.dependencies) for task in tasks) <= 4
    assert len(tasks) <= count * (1 + 2 * math.ceil(math.log(count, 4)))


def test_blocks_are_joined_and_seen_whole_everywhere():
    rows = np.arange(100.0)[:, None]
    blocks = in_blocks(rows, 13).blocks.coalesced("test", 30)
    assert len(blocks.parts) == 4
    assert_array_equal(list(map(len, blocks.collect("test"))), np.diff(blocks.edges))
    shares = blocks.named("test").map(np.divide, blocks.everywhere("test", np.sum))
    assert_array_equal(shares.gather("test"), rows / rows.sum())
