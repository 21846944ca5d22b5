"""The check before a run: every worker has this version of the package and can read the data."""

import zlib
from typing import Any

import numpy as np

from dlms_dist import __version__
from dlms_dist.blocks.runners import Runner, Workers
from dlms_dist.io.locations import redact


def check_workers(runner: Runner, source: Any = None) -> None:
    """Raise an error that names each worker unfit for the job. ``source`` has an ``open()``."""
    if not isinstance(runner, Workers):
        return

    def version() -> str:  # nested, so that it is sent by value to a worker without the package
        try:
            return f"has version {__import__('dlms_dist').__version__}"
        except ImportError:
            return "it is not installed"

    runner.describe()
    ours = version()
    if (theirs := runner.client.run_on_scheduler(version)) != ours:  # it unpickles the graphs
        raise OSError(f"the Dask scheduler does not have dlms-dist {__version__}: {theirs}")
    # A worker that has just died is not at fault; its tasks will go to the others.
    versions = runner.client.run(version, on_error="ignore")
    faults = {name: text for name, text in versions.items() if text != ours}
    _refuse(faults, f"do not have dlms-dist {__version__}")
    if source is not None:
        problems = runner.client.run(_problem, source, _digest(source), on_error="ignore")
        _refuse(
            {name: text for name, text in problems.items() if text}, f"cannot read {source.name}"
        )


def _digest(source: Any) -> int:
    """Of the last row, which a partial or outdated copy is least likely to have."""
    return zlib.crc32(np.ascontiguousarray(source[source.shape[0] - 1 : source.shape[0]]).data)


def _problem(source: Any, digest: int) -> str:
    try:
        if (shape := source.open().shape) != source.shape:
            return f"finds an array of shape {shape} there"
        return "" if _digest(source) == digest else "finds other data there"
    except Exception as error:  # whatever a file system or an object store raises
        return redact(error)


def _refuse(faults: dict[str, str], what: str) -> None:
    if faults:
        names: dict[str, list[str]] = {}
        for name, text in sorted(faults.items()):
            names.setdefault(text, []).append(name)
        listed = "; ".join(f"{', '.join(group)}: {text}" for text, group in names.items())
        raise OSError(f"{len(faults)} worker(s) {what}: {listed}")
