"""Addresses, TLS, the commands that serve, and what listens where."""

import asyncio
import signal
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from dask.system import CPU_COUNT
from distributed import Client
from distributed.comm import connect as open_comm

from dlms_dist.blocks.runners import Threads, Workers, active_runner
from dlms_dist.deployment import clients, openssl
from dlms_dist.deployment.addresses import resolve
from dlms_dist.deployment.clients import connect, session, worker_sizes
from dlms_dist.deployment.tls import make_certificates, security
from tests import rigs

DLMS = rigs.script("dlms")


@pytest.fixture(autouse=True)
def no_certificates_from_outside(monkeypatch):
    monkeypatch.delenv("DLMS_TLS", raising=False)


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("tls") / "new")


@pytest.fixture(scope="module")
def served(tls, tmp_path_factory):
    """The address of a ``dlms scheduler`` with one ``dlms worker``, and their processes."""
    address = f"127.0.0.1:{rigs.free_port()}"
    with rigs.children(tmp_path_factory.mktemp("served") / "log") as start:
        processes = [
            start(DLMS, "scheduler", address, "--tls", tls),
            start(DLMS, "worker", address, "--tls", tls, "--workers", 1, "--memory-limit", "500MB"),
        ]
        with Client(f"tls://{address}", security=security(tls), timeout=120) as client:
            client.wait_for_workers(1, timeout=120)
        yield address, processes


def heavy_modules(client):
    def loaded():
        import sys

        return {"sklearn", "matplotlib", "torch", "bokeh", "pandas", "rich"} & sys.modules.keys()

    return set().union(*client.run(loaded).values())


@pytest.mark.parametrize(
    ("typed", "plain", "certified"),
    [
        ("localhost", "tcp://localhost:8786", "tls://localhost:8786"),
        (" 127.0.0.1:9/ ", "tcp://127.0.0.1:9", "tls://127.0.0.1:9"),
        ("[::1]:9", "tcp://[::1]:9", "tls://[::1]:9"),
        ("TLS://localhost:9", None, "tls://localhost:9"),
        ("head.invalid:9", None, "tls://head.invalid:9"),
        ("0.0.0.0", None, "tls://0.0.0.0:8786"),
        ("tcp://head.invalid", "tcp://head.invalid:8786", "tcp://head.invalid:8786"),
    ],
)
def test_only_loopback_and_a_written_tcp_go_unencrypted(typed, plain, certified, tls, monkeypatch):
    if plain:
        assert resolve(typed, None)[0] == plain
    else:
        with pytest.raises(ValueError, match="dlms certificates"):
            resolve(typed, None)
    monkeypatch.setenv("DLMS_TLS", str(tls))
    address, found = resolve(typed, None)
    assert address == certified
    assert bool(found.require_encryption) == address.startswith("tls")


@pytest.mark.parametrize("typed", ["", ":8786", "localhost:x", "http://localhost:8787/status"])
def test_what_is_not_an_address_is_refused(typed):
    with pytest.raises(ValueError, match="looks like tls://HOST:8786"):
        resolve(typed, None)


def test_certificates_are_never_ignored_or_replaced(tls, tmp_path):
    with pytest.raises(ValueError, match="unencrypted"):
        resolve("tcp://localhost", tls)
    with pytest.raises(FileNotFoundError, match=r"has no ca\.crt"):
        resolve("localhost", tmp_path)
    with pytest.raises(FileExistsError, match="already holds"):
        make_certificates(tls)
    assert all(path.stat().st_mode & 0o077 == 0 for path in (tls, *tls.iterdir()))


def test_a_client_with_the_certificates_is_served_by_a_light_worker(served, tls):
    with session(served[0], tls=tls) as client:
        assert isinstance(active_runner(), Workers)
        assert client.submit(abs, -2).result() == 2
        assert all(address.startswith("tls://") for address in client.nthreads())
        assert not heavy_modules(client)


def test_a_client_without_them_is_turned_away(served, tmp_path, monkeypatch):
    monkeypatch.setattr(clients, "CONNECT_SECONDS", 0.5)
    with pytest.raises(ConnectionError, match="does not use TLS"):
        connect(served[0])
    with pytest.raises(ConnectionError, match="same certificates"):
        connect(served[0], make_certificates(tmp_path))
    assert isinstance(active_runner(), Threads)


@pytest.mark.parametrize("certificate", ["none", "another", "ours"])
def test_the_scheduler_checks_the_client_too(served, tls, certificate, tmp_path):
    context = ssl.create_default_context(cafile=tls / "ca.crt")
    context.check_hostname = False
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if certificate != "none":
        folder = tls if certificate == "ours" else make_certificates(tmp_path)
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key")

    async def greet():
        await (await open_comm(f"tls://{served[0]}", timeout=20, ssl_context=context)).close()

    if certificate == "ours":
        asyncio.run(greet())
    else:
        with pytest.raises(OSError):
            asyncio.run(greet())


def test_clients_that_vanish_do_not_cut_off_the_others(served, tls):
    context = security(tls).get_connection_args("client")["ssl_context"]
    host, port = served[0].split(":")
    with connect(served[0], tls) as client:
        workers, held = client.nthreads(), client.submit(abs, -1)
        for number in range(20):
            context.wrap_socket(socket.create_connection((host, port))).close()
            assert client.submit(max, held, number).result() == max(1, number)
        assert client.nthreads() == workers
        used = client.run(lambda: __import__("ssl").SSLContext.sslsocket_class.__module__)
        assert set(used.values()) == {openssl.__name__}


def test_a_broken_tls_connection_leaves_a_healthy_one_alone(tls, monkeypatch):
    monkeypatch.setattr(ssl.SSLContext, "sslsocket_class", ssl.SSLSocket)
    openssl.dask_setup()
    calling = security(tls).get_connection_args("client")["ssl_context"]
    listening = security(tls).get_listen_args("scheduler")["ssl_context"]

    def connection():
        near, far = socket.socketpair()
        with ThreadPoolExecutor() as pool:
            accepted = pool.submit(listening.wrap_socket, far, server_side=True)
            return calling.wrap_socket(near), accepted.result()

    (gone, broken), (peer, healthy) = connection(), connection()
    with broken, peer, healthy:
        gone.close()
        healthy.setblocking(False)
        with pytest.raises(BrokenPipeError):
            broken.send(b"anyone?")
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_commands_stop_where_loops_take_no_signal_handlers(number, tmp_path):
    as_on_windows = (
        "import asyncio, sys; from dlms_dist.cli.main import main; "
        "asyncio.SelectorEventLoop.add_signal_handler = "
        "asyncio.AbstractEventLoop.add_signal_handler; sys.exit(main(sys.argv[1:]))"
    )
    dlms, address = [sys.executable, "-c", as_on_windows], f"127.0.0.1:{rigs.free_port()}"
    with rigs.children(tmp_path / "log") as start:
        scheduler = start(*dlms, "scheduler", address, "--dashboard", 0)
        worker = start(*dlms, "worker", address, "--workers", 1)
        with Client(address, timeout=120) as client:
            client.wait_for_workers(1, timeout=120)
        members = rigs.family(worker)
        for process in (worker, scheduler):
            process.send_signal(number)
            assert process.wait(60) == 0
    rigs.wait_until(lambda: not any(map(rigs.alive, members)), "the workers to end")


@pytest.mark.parametrize("file", ["memory/memory.limit_in_bytes", "memory.max"])
def test_a_container_has_its_own_memory_under_either_version_of_cgroups(file):
    script = f"""
import builtins, io
real = open
limit = {{"/sys/fs/cgroup/{file}": "2000000000"}}
builtins.open = lambda p, *a, **k: io.StringIO(limit[p]) if p in limit else real(p, *a, **k)
from dlms_dist.blocks.runners import Threads
from dlms_dist.deployment.clients import worker_sizes
print(round(Threads().process_memory, -3), worker_sizes(1, None)[2])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["1000000000", "1500000000"]


def test_the_commands_listen_on_loopback_only_and_stop_when_asked(served):
    scheduler, worker = served[1]
    members = rigs.family(scheduler) + rigs.family(worker)
    places = rigs.listening(*members)
    assert len(places) >= 5  # the scheduler, its dashboard, the nanny, the worker and its HTTP
    assert {host for host, _ in places} == {"127.0.0.1"}
    for process in (worker, scheduler):
        process.terminate()
        assert process.wait(60) == 0
    rigs.wait_until(lambda: not any(map(rigs.alive, members)), "the workers to end")


def test_a_large_job_gets_workers_on_loopback_that_end_with_it(monkeypatch):
    monkeypatch.setattr(clients, "CPU_COUNT", 1)
    me = psutil.Process()
    before = rigs.listening(me)
    with session(None, work_bytes=10**10) as client:
        (worker,) = map(psutil.Process, client.run(lambda: __import__("os").getpid()).values())
        worker.send_signal(signal.SIGINT)  # Ctrl-C is the client's to act on
        assert client.submit(lambda: __import__("os").getpid()).result() == worker.pid
        places = rigs.listening(me, worker) - before
        assert len(places) >= 5
        assert {host for host, _ in places} == {"127.0.0.1"}
    assert not rigs.alive(worker)
    assert not rigs.listening(me) & places
    assert isinstance(active_runner(), Threads)


def test_a_small_job_stays_on_threads_and_limits_no_other():
    usual = Threads().task_memory
    with session(None, work_bytes=10**8) as client:
        assert client is None
    with session(None, workers=0, memory_limit="64MB", work_bytes=10**12) as client:
        assert client is None
        assert Threads().task_memory == 64_000_000 // CPU_COUNT
        with ThreadPoolExecutor() as others:
            assert others.submit(lambda: Threads().task_memory).result() == usual
    assert Threads().task_memory == usual


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"workers": -1}, ValueError, "at least 1"),
        ({"memory_limit": "lots"}, ValueError, "looks like 500MB"),
        ({"memory_limit": "100MB"}, MemoryError, "needs 314.71 MiB and 95.37 MiB is available"),
        ({"tls": "folder"}, ValueError, "without a scheduler"),
        ({"scheduler": "localhost", "workers": 2}, ValueError, "its own workers"),
    ],
)
def test_sizes_that_cannot_work_are_refused(options, error, message, monkeypatch):
    monkeypatch.setattr(clients, "connect", None)
    with pytest.raises(error, match=message), session(**{"scheduler": None} | options):
        pass


@pytest.mark.parametrize(
    ("cores", "memory", "expected"), [(2, 24, (2, 1)), (64, 256, (16, 4)), (16, 4, (1, 6))]
)
def test_default_workers_fit_the_machine(cores, memory, expected, monkeypatch):
    monkeypatch.setattr(clients, "CPU_COUNT", cores)
    monkeypatch.setattr(clients, "MEMORY_LIMIT", memory << 30)
    count, threads, limit = worker_sizes(None, None)
    assert (count, threads) == expected
    assert count * limit < memory << 30
