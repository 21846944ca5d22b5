"""What the cluster benchmarks and tests stand on: made-up stores, child processes and meters."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

lazy from dlms_dist.io.arrays import COMPLETE, create_array, zarr_store

N_CLASSES = 10


def make_store(path: Path, n_rows: int, width: int, chunk_rows: int) -> np.ndarray:
    """Write noisy uint8 rows of ten classes, unless they are there, and return their classes."""
    rng = np.random.default_rng(0)
    labels = rng.integers(N_CLASSES, size=n_rows)
    if path.exists():
        return labels
    # Each class varies along 20 shared directions, which are stronger than the class itself.
    styles = 200
    factors = np.hstack(
        [
            np.repeat(np.eye(N_CLASSES), styles, axis=0) * 10,
            rng.standard_normal((N_CLASSES * styles, 20)) * 5,
        ]
    ).astype(np.float32)
    looks = factors @ rng.standard_normal((factors.shape[1], width), np.float32)
    looks = np.clip(looks + 96, 0, 192).astype(np.uint8)
    draft = path.with_suffix(".part")
    array = create_array(
        zarr_store(str(draft), read_only=False),
        shape=(n_rows, width),
        chunks=(chunk_rows, width),
        dtype="uint8",
        attributes={COMPLETE: True},
        overwrite=True,
    )
    for first in range(0, n_rows, chunk_rows):
        classes = labels[first : first + chunk_rows]
        rows = looks[classes * styles + rng.integers(styles, size=len(classes))]
        noise = np.frombuffer(rng.bytes(rows.size), np.uint8).reshape(rows.shape) >> 2
        array[first : first + len(rows)] = rows + noise
    draft.rename(path)
    return labels


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition: Callable[[], Any], what: str, seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:g} s for {what}")
        time.sleep(0.05)


def script(name: str) -> str:
    """A command that is installed beside this Python."""
    return str(Path(sys.executable).with_name(name))


def family(process: subprocess.Popen) -> list[psutil.Process]:
    """The process and its descendants, or nothing once it has ended."""
    with suppress(psutil.NoSuchProcess):
        if process.poll() is None:
            return [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
    return []


def alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill(process: subprocess.Popen) -> None:
    """End a process and its descendants with no warning, as a power cut would."""
    for member in family(process):
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


@contextmanager
def children(log: Path) -> Iterator[Callable[..., subprocess.Popen]]:
    """A function that starts a command, which writes to ``log`` and is killed on leaving."""
    started: list[subprocess.Popen] = []

    def start(*command: object, **options: Any) -> subprocess.Popen:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        started.append(subprocess.Popen(list(map(str, command)), **streams | options))
        return started[-1]

    with log.open("a") as output:
        try:
            yield start
        finally:
            for process in reversed(started):
                kill(process)


def listening(*processes: psutil.Process) -> set[tuple[str, int]]:
    """Where these processes accept TCP connections."""
    return {
        tuple(connection.laddr)
        for process in processes
        for connection in process.net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN
    }


def store_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


def meters() -> Callable[[str], dict[str, float]]:
    """A function for ``client.run``: what this process has used since it was last called.

    It counts the bytes of the files opened under ``folder``, and is sent by value.
    """

    def read(folder: str) -> dict[str, float]:
        state = vars(sys).setdefault("dlms_meters", {})
        if not state:

            def count(event: str, args: tuple) -> None:
                if event == "open" and str(args[0]).startswith(state["folder"]):
                    state["opened"].append(str(args[0]))

            state.update(folder=folder, opened=[], cpu=0.0)
            sys.addaudithook(count)
        opened, before = state["opened"], state["cpu"]
        state.update(folder=folder, opened=[], cpu=time.process_time())
        status = Path("/proc/self/status").read_text()
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # restarts the peak
        return {
            "pid": os.getpid(),
            "read": sum(os.path.getsize(path) for path in opened if os.path.isfile(path)),
            "cpu": state["cpu"] - before,
            "peak": int(status.partition("VmHWM:")[2].split()[0]) * 1024,
        }

    return read
