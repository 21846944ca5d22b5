"""Failure drills on a TLS cluster whose every member has a network namespace of its own.

    sudo python -m benchmarks.drills [DRILL ...]

Needs Linux, root and iproute2. The namespaces are joined to each other and to nothing else, and
are removed at the end. A drill passes if its model has the very bits of a fit in one process.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import numpy as np

from dlms_dist import DLMS, connect, load
from dlms_dist.deployment.tls import make_certificates
from dlms_dist.progress import Event, Iteration, listen
from tests import rigs
from tests.scores import draw_pairs

HOSTS = ("scheduler", "client", "first", "second", "third", "spare")
WORKERS = HOSTS[2:5]
IP = {host: f"10.77.0.{number}" for number, host in enumerate(HOSTS, 1)}
ADDRESS = f"{IP['scheduler']}:8786"
ITERATIONS = 6
LIMIT_SECONDS = 400


class Failed(Exception):
    """A drill did not end as it must."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failed(otherwise)


def namespace(host: str) -> str:
    return f"dlms-{os.getpid()}-{host}"


def ip(host: str, command: str) -> None:
    subprocess.run(["ip", "-n", namespace(host), *command.split()], check=True)


@contextmanager
def network() -> Iterator[None]:
    """The hosts, each with one link to a switch."""
    with ExitStack() as stack:
        for host in ("switch", *HOSTS):
            subprocess.run(["ip", "netns", "add", namespace(host)], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", namespace(host)])
        ip("switch", "link add name hub up type bridge")
        for host in HOSTS:
            ip(
                "switch",
                f"link add name to-{host} type veth peer name eth0 netns {namespace(host)}",
            )
            ip("switch", f"link set to-{host} master hub up")
            ip(host, f"address add {IP[host]}/24 dev eth0")
            ip(host, "link set eth0 up")
            ip(host, "link set lo up")
        yield


class Cluster:
    """The processes of one drill. ``folder`` is the storage that every host shares."""

    def __init__(self, folder: Path, name: str, start: Callable[..., subprocess.Popen]) -> None:
        self.folder, self.out, self._start = folder, folder / name, start
        self.processes: dict[str, subprocess.Popen] = {}
        self.out.mkdir()

    def on(self, host: str, *command: object) -> subprocess.Popen:
        self.processes[host] = self._start("ip", "netns", "exec", namespace(host), *command)
        return self.processes[host]

    def serve(self, *hosts: str) -> None:
        dlms, tls = rigs.script("dlms"), ("--tls", self.folder / "tls")
        for host in hosts:
            if host == "scheduler":
                self.on(host, dlms, "scheduler", "0.0.0.0", *tls)
            else:
                self.on(
                    host, dlms, "worker", ADDRESS, *tls, "--workers", 1, "--memory-limit", "1GB"
                )

    def kill(self, *hosts: str) -> None:
        for host in hosts:
            rigs.kill(self.processes[host])

    def link(self, host: str, connected: bool) -> None:
        """Cut a link at the switch, so that packets vanish and neither end is told."""
        ip("switch", f"link set to-{host} {'master hub' if connected else 'nomaster'}")

    def client(self, part: str = "fit") -> subprocess.Popen:
        (self.out / "events").write_text("")
        return self.on(
            "client", sys.executable, "-m", "benchmarks.drills", "--part", part, self.out
        )

    def events(self) -> list[str]:
        return (self.out / "events").read_text().splitlines()

    def reach(self, iteration: int) -> None:
        """Wait until the fit is inside a round of the iteration after this one."""
        line, client = f"iteration {iteration}", self.processes["client"]
        rigs.wait_until(
            lambda: line in self.events()[:-1] or client.poll() is not None, line, LIMIT_SECONDS
        )
        time.sleep(0.1)
        expect(client.poll() is None, "the fit ended before it could be disturbed")

    def finish(self) -> None:
        expect(self.processes["client"].wait(LIMIT_SECONDS) == 0, "the fit failed")
        with np.load(self.out / "model.npz") as found, np.load(self.folder / "model.npz") as alone:
            for name in alone:
                expect(np.array_equal(found[name], alone[name]), f"{name} differs")

    def resume(self) -> None:
        """Run the same fit again. It must do only the iterations that are left."""
        expect(self.processes["client"].wait(LIMIT_SECONDS) != 0, "the first fit was not stopped")
        self.client()
        self.finish()
        left = self.events().count("round reduce-gradient")
        expect(0 < left <= ITERATIONS - 2, f"the second fit ran {left} iterations")


def undisturbed(cluster: Cluster) -> None:
    cluster.finish()
    expect(cluster.client("strangers").wait(LIMIT_SECONDS) == 0, "a stranger was let in")
    for host in ("scheduler", *WORKERS):
        command = ["ip", "netns", "exec", namespace(host), "ss", "-Hltn"]
        sockets = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        places = [line.split()[3] for line in sockets.splitlines()]
        outside = [place for place in places if not place.startswith("127.0.0.1:")]
        # The scheduler's TLS port, or those of a worker and its nanny; all HTTP is on loopback.
        expect(len(outside) == 1 + (host in WORKERS), f"{host} listens at {places}")


def kill_a_worker(cluster: Cluster) -> None:
    cluster.kill("first")
    cluster.finish()


def kill_every_worker(cluster: Cluster) -> None:
    cluster.kill(*WORKERS)
    time.sleep(3)
    cluster.serve("first", "spare")
    cluster.finish()


def add_a_worker(cluster: Cluster) -> None:
    client = cluster.processes["client"]
    client.send_signal(signal.SIGSTOP)  # or the fit could be over before the worker has started
    cluster.serve("spare")
    log = cluster.folder / f"{cluster.out.name}.log"
    rigs.wait_until(lambda: f"stream, tls://{IP['spare']}" in log.read_text(), "the new worker")
    client.send_signal(signal.SIGCONT)
    cluster.finish()
    expect(f"worked {IP['spare']}" in cluster.events(), "the new worker was given no task")


def cut_a_link_briefly(cluster: Cluster) -> None:
    cluster.link("first", False)
    time.sleep(5)
    cluster.link("first", True)
    cluster.finish()


def cut_a_link_for_good(cluster: Cluster) -> None:
    cluster.link("first", False)
    cluster.finish()


def cut_off_the_client(cluster: Cluster) -> None:
    cluster.link("client", False)
    cluster.processes["client"].wait(LIMIT_SECONDS)
    cluster.link("client", True)
    cluster.resume()


def press_ctrl_c(cluster: Cluster) -> None:
    cluster.processes["client"].send_signal(signal.SIGINT)
    cluster.resume()


def kill_the_client(cluster: Cluster) -> None:
    cluster.kill("client")
    cluster.resume()


def kill_the_scheduler(cluster: Cluster) -> None:
    cluster.kill("scheduler")
    cluster.processes["client"].wait(LIMIT_SECONDS)
    cluster.kill(*WORKERS)
    cluster.serve("scheduler", *WORKERS)
    cluster.resume()


def fill_the_disk(cluster: Cluster) -> None:
    cluster.finish()
    expect(cluster.client("full-disk").wait(LIMIT_SECONDS) == 0, "the earlier model was harmed")


DRILLS = {
    drill.__name__.replace("_", "-"): drill
    for drill in (
        undisturbed,
        kill_a_worker,
        kill_every_worker,
        add_a_worker,
        cut_a_link_briefly,
        cut_a_link_for_good,
        cut_off_the_client,
        press_ctrl_c,
        kill_the_client,
        kill_the_scheduler,
        fill_the_disk,
    )
}


def fit(folder: Path, out: Path, on_cluster: bool) -> None:
    """The job: in this process alone, or as the cluster's client with a checkpoint."""

    def note(event: Event) -> None:
        if isinstance(event, Iteration):
            print("iteration", event.number, file=events)
        elif event.done == event.total:
            print("round", event.name, file=events)

    labels = rigs.make_store(folder / "rows.zarr", 64_000, 1024, 1000)
    model = DLMS(20, init="random", max_iter=ITERATIONS, tol=0, shrinkage=0.5, random_state=0)
    model.checkpoint = out / "checkpoint" if on_cluster else None
    with (
        (out / "events").open("a", buffering=1) as events,
        connect(ADDRESS, folder / "tls") if on_cluster else nullcontext() as client,
        listen(note),
    ):
        if client:
            client.wait_for_workers(len(WORKERS), timeout=120)
        model.fit(folder / "rows.zarr", **draw_pairs(labels, len(labels), 1))
        counts = client.run(lambda dask_worker: dask_worker.state.executed_count) if client else {}
        for address in filter(counts.get, counts):
            print("worked", address.split("/")[-1].split(":")[0], file=events)
    np.savez(out / "model.npz", P=model.components_, D=model.dictionary_, J=model.objective_)


def strangers(out: Path) -> None:
    """Clients with no certificate, and with another cluster's."""
    for address, tls in ((f"tcp://{ADDRESS}", None), (ADDRESS, make_certificates(out / "tls"))):
        try:
            connect(address, tls).close()
        except ConnectionError as error:
            print(error)
        else:
            raise Failed(f"connected to {address}")


def full_disk(out: Path) -> None:
    """Save over a model on a disk with too little room, of every amount in turn."""
    disk = out / "disk"
    disk.mkdir()
    # `ip netns exec` gave this process mounts of its own, which end with it.
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], check=True)
    rows = np.random.default_rng(0).random((100, 500))
    earlier, later = (DLMS(k, max_iter=0, random_state=0).fit(rows) for k in (10, 20))
    earlier.save(disk / "model")
    stats = os.statvfs(disk)
    for pages in range(stats.f_bavail):
        (disk / "filler").write_bytes(bytes((stats.f_bavail - pages) * stats.f_frsize))
        try:
            later.save(disk / "model")
            break
        except OSError as error:
            expect("No space left" in str(error), str(error))
        expect(np.array_equal(load(disk / "model").components_, earlier.components_), "changed")
    expect(pages > 10, "the disk was never full")
    expect(np.array_equal(load(disk / "model").components_, later.components_), "not saved")


def run(name: str, folder: Path) -> bool:
    began, log = time.perf_counter(), folder / f"{name}.log"
    with network(), rigs.children(log) as start:
        try:
            cluster = Cluster(folder, name, start)
            cluster.serve("scheduler", *WORKERS)
            rigs.wait_until(lambda: "Scheduler at" in log.read_text(), "the scheduler")
            cluster.client()
            cluster.reach(2)
            DRILLS[name](cluster)
        except (Failed, TimeoutError, subprocess.TimeoutExpired) as error:
            print(f"{name}: FAILED: {error}\n{log.read_text()[-6000:]}", flush=True)
            return False
    print(f"{name}: passed in {time.perf_counter() - began:.0f} s", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drills", nargs="*", metavar="DRILL", help=", ".join(DRILLS))
    parser.add_argument("--part", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if args.part:
        part, out = args.part[0], Path(args.part[1])
        parts = {"strangers": strangers, "full-disk": full_disk}
        parts.get(part, lambda out: fit(out.parent, out, on_cluster=True))(out)
        return 0
    if unknown := set(args.drills) - DRILLS.keys():
        parser.error(f"no drill is called {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        make_certificates(folder / "tls")
        fit(folder, folder, on_cluster=False)
        passed = [run(name, folder) for name in args.drills or DRILLS]
    print(f"{sum(passed)} passed, {len(passed) - sum(passed)} failed")
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
