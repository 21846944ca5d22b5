"""Clusters that others set up: they grow on demand, pause, and must be left as they were found."""

import copy
import gc
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask
import distributed
import numpy as np
import pytest
from distributed import Client, LocalCluster

from dlms_dist.blocks.matrix import Blocks, each
from dlms_dist.blocks.runners import Threads, Workers, active_runner
from tests import rigs
from tests.fits import Job, assert_same_bits

LOCAL = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Job(tmp_path_factory.mktemp("job"))


@pytest.fixture
def impatient():
    with dask.config.set({"dlms.worker-timeout": "1.5s"}):
        yield


@pytest.fixture
def pause(client):
    """A function that makes workers pause, as they do when their memory is nearly full."""

    def pause_above(fraction, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = fraction

    def statuses():
        return {name: each["status"] for name, each in client.scheduler_info()["workers"].items()}

    def pause(*workers):
        client.run(pause_above, 0.001, workers=list(workers))
        rigs.wait_until(lambda: all(statuses()[name] == "paused" for name in workers), "a pause")

    yield pause
    client.run(pause_above, 0.8)
    rigs.wait_until(lambda: set(statuses().values()) == {"running"}, "the workers to resume")


def test_an_adaptive_cluster_grows_from_nothing_and_shrinks_again(job):
    with LocalCluster(0, **LOCAL) as cluster, Client(cluster) as client:
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        model = job.fit()
        gc.collect()
        rigs.wait_until(lambda: not client.nthreads(), "the worker to be retired")
    assert_same_bits(model, job.expected)


def test_a_lost_result_is_made_again_by_workers_in_the_clients_process(monkeypatch):
    monkeypatch.setattr("distributed.comm.inproc.get_ip", lambda: "127.0.0.1")
    places = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    with LocalCluster(1, processes=False, **places) as cluster, Client(cluster) as own:
        placed = Blocks((0, 1), (0, 1, 2), Workers(own)).place([np.arange(2), np.arange(3)])
        (worker,) = cluster.workers.values()
        cluster.sync(worker.close)
        cluster.scale(2)
        assert placed.gather("again").tolist() == [0, 1, 0, 1, 2]


def test_a_task_never_waits_on_its_own_cluster(client):
    def inside():
        distributed.get_client()
        return active_runner()

    assert isinstance(client.submit(inside).result(), Threads)


def test_a_long_task_outlasts_a_paused_worker_beside_it(client, pause, impatient):
    pause(min(client.nthreads()))
    assert each("long", time.sleep, [4], Workers(client)) == [None]


def test_a_long_task_outlasts_the_pause_of_its_own_worker(client, pause, impatient):
    def begun():
        return any(client.run(lambda dask_worker: dask_worker.state.executing_count).values())

    with ThreadPoolExecutor() as pool:
        result = pool.submit(each, "long", time.sleep, [5], Workers(client))
        rigs.wait_until(begun, "the task")
        pause(*client.nthreads())
        assert result.result() == [None]


def test_tasks_that_a_paused_worker_holds_go_to_the_others(client, pause, impatient):
    def slow(value, offset):
        distributed.Event("go").wait()
        return value + offset

    blocks = Blocks(tuple(range(4)), tuple(range(5)), Workers(client))
    with ThreadPoolExecutor() as pool:
        total = pool.submit(blocks.sum, "held", slow, offset=10)
        rigs.wait_until(lambda: sum(map(len, client.processing().values())) == 4, "the tasks")
        assigned = client.processing()
        pause(max(assigned, key=lambda name: len(assigned[name])))
        distributed.Event("go").set()
        assert total.result() == 46


def test_workers_that_all_stay_paused_are_named(client, pause, impatient):
    pause(*client.nthreads())
    with pytest.raises(MemoryError, match=r"tcp://\S+ holds [\d.]+ MiB of 0\.93 GiB; tcp://"):
        each("stuck", abs, range(9), Workers(client))


def test_workers_do_not_hoard_the_broadcasts_of_earlier_rounds(client):
    def resident():
        return __import__("psutil").Process().memory_info().rss

    blocks, kept = Blocks((0, 1), (0, 1, 2), Workers(client)), []
    blocks.sum("load-modules", abs)
    before = sum(client.run(resident).values())
    for _ in range(10):
        kept.append(blocks.map(lambda _, P: P.sum(), P=np.ones(2_500_000)).persist("project"))
    assert sum(client.run(resident).values()) - before < 100e6  # of 200 MB that were sent


def test_a_fit_leaves_the_workers_as_it_found_them(client, job):
    def settings(dask_worker):
        return dask_worker.data.fast.n, sorted(dask_worker.plugins), dask.config.config

    before = client.run(settings)
    job.fit()
    gc.collect()
    assert client.run(settings) == before
    rigs.wait_until(lambda: not any(client.has_what().values()), "the results to be released")


def test_a_large_graph_is_sent_quietly_and_other_threads_notice_nothing(client, monkeypatch):
    def elsewhere():
        seen.append(copy.deepcopy(dask.config.config))
        warnings.warn("Sending large graph of another thread", stacklevel=1)

    def get(*args, **options):
        (thread := threading.Thread(target=elsewhere)).start()
        thread.join()
        return Client.get(client, *args, **options)

    seen, settings = [], copy.deepcopy(dask.config.config)
    monkeypatch.setattr(client, "get", get)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        assert each("large", len, [np.ones(2_000_000)], Workers(client)) == [2_000_000]
        warnings.warn("Sending large graph of the caller", stacklevel=1)
    assert seen == [settings]
    assert [str(each.message).split(" of ")[1] for each in caught] == [
        "another thread",
        "the caller",
    ]
