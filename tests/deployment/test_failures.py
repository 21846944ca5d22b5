"""Fits on real worker processes that die, pause, differ or never come."""

import os
import signal
import threading
import time

import dask
import numpy as np
import psutil
import pytest
import zarr
from distributed import Client

from dlms_dist import DLMS
from dlms_dist.blocks.matrix import Blocks, each
from dlms_dist.blocks.runners import Threads, Workers
from dlms_dist.deployment.clients import local_client
from dlms_dist.io.records import read_record
from dlms_dist.progress import Tasks, listen
from tests import rigs
from tests.fits import Job, after_iteration, assert_same_bits


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Job(tmp_path_factory.mktemp("job"))


@pytest.fixture(scope="module")
def pair():
    with local_client(2, "1GB") as client:
        yield client


@pytest.fixture
def client(pair):
    pair.wait_for_workers(2, timeout=120)
    with pair.as_current():
        yield pair


@pytest.fixture
def empty(tmp_path):
    """A client of a scheduler process that has no workers, and that process."""
    port = rigs.free_port()
    with rigs.children(tmp_path / "log") as start:
        places = ["--host", "127.0.0.1", "--port", port, "--dashboard-address", "127.0.0.1:0"]
        scheduler = start(rigs.script("dask"), "scheduler", "--no-dashboard", *places)
        with Client(f"tcp://127.0.0.1:{port}", timeout=120) as client:
            yield client, scheduler


def unfinished(client):
    return client.run_on_scheduler(
        lambda dask_scheduler: sum(
            task.state in ("waiting", "queued", "processing", "no-worker")
            for task in dask_scheduler.tasks.values()
        )
    )


def test_without_workers_it_says_so_and_gives_up(empty, job, caplog):
    with (
        dask.config.set({"dlms.worker-timeout": "0.5s"}),
        pytest.raises(TimeoutError, match=r"no workers for 0\.5 s"),
    ):
        job.fit()
    assert "Waiting up to 0.5 s for a Dask worker" in caplog.text


def test_a_round_ends_when_its_workers_or_its_scheduler_are_gone(empty):
    client, scheduler = empty
    with dask.config.set({"dlms.worker-timeout": "0.2s"}), pytest.raises(TimeoutError):
        each("stranded", abs, range(3), Workers(client))
    rigs.wait_until(lambda: not unfinished(client), "the tasks to be cancelled")
    threading.Timer(0.8, rigs.kill, [scheduler]).start()
    for _ in range(2):
        with pytest.raises(ConnectionError, match="Dask scheduler"):
            each("stranded", abs, range(3), Workers(client))


def test_the_model_is_the_same_when_one_worker_dies_and_then_all(client, job):
    pids, killed = list(client.run(os.getpid).values()), []

    def kill(chosen):
        for pid in chosen:
            psutil.Process(pid).kill()
            killed.append(pid)

    def reported():
        nannies = client.cluster.workers.values()
        return [
            n.pid for n in nannies if n.process.status.name == "running" and n.pid not in killed
        ]

    def kill_all():
        # Dask's nanny gives up on a worker that is killed before it has reported in.
        rigs.wait_until(lambda: len(reported()) == 2, "the restart")
        kill(reported())

    with after_iteration(1, lambda: kill(pids[:1])), after_iteration(2, kill_all):
        assert_same_bits(job.fit(), job.expected)
    assert set(pids) <= set(killed)


def test_ctrl_c_cancels_the_tasks_and_leaves_the_checkpoint(client, job, tmp_path):
    def press_during_a_long_round():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        threading.Timer(1.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        each("long", time.sleep, [0.2] * 400, Workers(client))

    events = []
    with (
        pytest.raises(KeyboardInterrupt) as _held_as_a_notebook_would,
        listen(events.append),
        after_iteration(1, press_during_a_long_round),
    ):
        job.fit(checkpoint=tmp_path / "c")
    rigs.wait_until(lambda: not unfinished(client), "the tasks to be cancelled", 15)
    assert all(e.done < e.total == 400 for e in events if isinstance(e, Tasks) and e.name == "long")
    assert len(read_record(tmp_path / "c", "checkpoint")["history"]) == 2
    with dask.config.set(scheduler="threads"):
        assert_same_bits(job.fit(checkpoint=tmp_path / "c"), job.expected)


@pytest.mark.parametrize("where", ["threads", "workers"])
def test_no_task_is_still_writing_when_a_failure_is_reported(client, where, tmp_path):
    def work(fails):
        if fails:
            while not (tmp_path / "begun").exists():
                time.sleep(0.01)
            raise ValueError("one bad block")
        (tmp_path / "begun").touch()
        time.sleep(1.5)
        (tmp_path / "ended").touch()

    runner = Threads() if where == "threads" else Workers(client)
    with dask.config.set(num_workers=2), pytest.raises(ValueError, match="one bad block"):
        each("write", work, [True, False], runner)
    assert (tmp_path / "ended").exists()


def test_a_round_reports_progress_before_its_one_result_is_ready(client):
    events, blocks = [], Blocks((0.1,) * 30, tuple(range(31)), Workers(client))
    with listen(events.append):
        assert blocks.sum("slow", lambda seconds: time.sleep(seconds) or 1) == 30
    assert any(0 < event.done < event.total for event in events)
    assert events[-1].done == events[-1].total


def test_a_worker_with_another_version_is_named(client, job):
    def pretend(version):
        __import__("dlms_dist").__version__ = version

    odd, fine = client.nthreads()
    client.run(pretend, "0.0.1", workers=[odd])
    try:
        with pytest.raises(OSError, match=f"1 worker.* {odd}: has version 0.0.1$") as caught:
            job.fit()
        assert fine not in str(caught.value)
    finally:
        client.run(pretend, __import__("dlms_dist").__version__)


@pytest.mark.parametrize(
    ("theirs", "cause"),
    [
        (None, "no Zarr array at"),
        (np.ones((41, 4)), r"finds an array of shape \(41, 4\)"),
        (np.zeros((40, 4)), "finds other data"),
    ],
)
def test_a_worker_that_sees_another_disk_is_named(client, theirs, cause, tmp_path, monkeypatch):
    if not os.path.isdir("/proc/self/cwd"):
        pytest.skip("needs a path that differs between processes")
    for name, rows in (("ours", np.ones((40, 4))), ("theirs", theirs)):
        (tmp_path / name).mkdir()
        if rows is not None:
            zarr.create_array(tmp_path / name / "x", data=rows, fill_value=7)
    odd, fine = client.nthreads()
    home = os.getcwd()
    monkeypatch.chdir(tmp_path / "ours")
    client.run(os.chdir, tmp_path / "ours", workers=[fine])
    client.run(os.chdir, tmp_path / "theirs", workers=[odd])
    try:
        with pytest.raises(OSError, match=f"1 worker.* cannot read .*x: {odd}: {cause}"):
            DLMS().fit("/proc/self/cwd/x")
    finally:
        client.run(os.chdir, home)


def test_a_job_that_cannot_fit_is_refused_with_both_figures(client, tmp_path):
    zarr.create_array(tmp_path / "x", shape=(10**5, 10**4), chunks=(10**5, 10**4), dtype="u1")
    with pytest.raises(MemoryError, match=r"needs 1\.86 GiB and [\d.]+ MiB is available"):
        DLMS().fit(tmp_path / "x")


def test_a_task_that_keeps_killing_workers_is_named(client):
    client.cluster.scheduler.allowed_failures = 0
    try:
        with pytest.raises(OSError, match=r"a fatal task .* died.* more memory"):
            each("fatal", os._exit, [1], Workers(client))
    finally:
        client.cluster.scheduler.allowed_failures = 3
