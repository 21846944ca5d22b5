"""One writer at a time in a folder, by a lock that a killed process does not leave stuck.

On a file system the kernel holds the lock. Object storage has none, so there each writer stores a
lease of its own, keeps renewing it, and withdraws if it finds another that is still alive.
"""

import os
import random
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

lazy import filelock

from dlms_dist.io import files
from dlms_dist.io.locations import filesystem, is_url

#: A lease that has not been renewed for this long is taken for a dead writer's.
LEASE_SECONDS = 60
#: The name of the lock file, and the start of each lease's.
LOCK = "lock"

_BUSY = "another job is writing there; wait for it to end, or stop it"


class BusyError(OSError):
    """Another job is writing there."""


def locked(folder: str, patience: float) -> AbstractContextManager[Callable[[], bool]]:
    """Hold the lock of ``folder``, or raise ``BusyError`` after ``patience`` seconds.

    It gives a function that says whether the lock is still held.
    """
    if is_url(folder):
        return _leased(folder, patience)
    return _file_lock(os.path.join(folder, LOCK), patience)


@contextmanager
def _file_lock(path: str, patience: float) -> Iterator[Callable[[], bool]]:
    lock = filelock.FileLock(path, timeout=patience, thread_local=False)
    deadline = time.monotonic() + patience
    while not lock.is_locked:
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise BusyError(_BUSY) from None
        except FileNotFoundError, FileExistsError:
            # The writer before may have just removed the folder, which it left empty.
            if time.monotonic() > deadline:
                raise
    try:
        yield lambda: os.path.exists(path)
    finally:
        # Deleted while it is held, so that no one can lock a file that is about to go.
        with suppress(OSError):
            os.remove(path)
        lock.release()


@contextmanager
def _leased(folder: str, patience: float) -> Iterator[Callable[[], bool]]:
    name, stop = f"{LOCK}-{uuid.uuid4().hex}", threading.Event()
    lease = f"{folder}/{name}"

    def renew() -> None:
        while not stop.wait(LEASE_SECONDS / 6):
            with suppress(Exception):  # the network may be back for the next one
                if not files.exists(lease):
                    return
                files.write_bytes(lease, b"")

    renewer = threading.Thread(target=renew, daemon=True)
    with _file_lock(_witness(name), 0):
        try:
            _contend(folder, name, time.monotonic() + patience)
            renewer.start()
            yield lambda: files.exists(lease)
        finally:
            stop.set()
            if renewer.is_alive():
                renewer.join()
            with suppress(Exception):  # it lapses anyway
                files.remove(lease)


def _contend(folder: str, name: str, deadline: float) -> None:
    """Of two writers that store a lease and then look, at least one sees the other."""
    while True:
        files.write_bytes(f"{folder}/{name}", b"")
        rivals = [other for other in files.names(folder) if other.startswith(LOCK)]
        rivals.remove(name)
        if not any(_is_alive(folder, rival, name) for rival in rivals):
            break
        if time.monotonic() > deadline:
            raise BusyError(
                f"{_BUSY} (one killed on another machine counts for {LEASE_SECONDS} seconds more)"
            )
        files.remove(f"{folder}/{name}")
        time.sleep(random.uniform(0, 0.5))  # both may have withdrawn
    for rival in rivals:
        files.remove(f"{folder}/{rival}")


def _is_alive(folder: str, rival: str, ours: str) -> bool:
    if os.path.exists(_witness(rival)):
        try:
            with suppress(PermissionError), _file_lock(_witness(rival), 0):
                return False
        except BusyError:
            return True
    storage, root = filesystem(folder)
    try:
        # Both times are the service's, so the machines' clocks need not agree.
        age = storage.modified(f"{root}/{ours}") - storage.modified(f"{root}/{rival}")
    except FileNotFoundError:
        return False
    return bool(age.total_seconds() < LEASE_SECONDS)


def _witness(lease: str) -> str:
    """A file that a lease's writer keeps locked, so that its own machine knows at once."""
    return os.path.join(tempfile.gettempdir(), f"dlms-{lease}")
