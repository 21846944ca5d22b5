"""The check before a run: every worker has this version of the package and can read the data."""

from typing import Any

from dlms_dist import __version__
from dlms_dist.blocks.runners import Runner, Workers
from dlms_dist.io.locations import redact


def check_workers(runner: Runner, source: Any = None) -> None:
    """Raise an error that names each worker unfit for the job. ``source`` has an ``open()``."""
    if not isinstance(runner, Workers):
        return

    def version() -> str:  # nested, so that it is sent by value to a worker without the package
        try:
            return str(__import__("dlms_dist").__version__)
        except ImportError:
            return "none"

    runner.describe()
    # A worker that has just died is not at fault; its tasks will go to the others.
    versions = runner.client.run(version, on_error="ignore")
    faults = {name: f"has version {v}" for name, v in versions.items() if v != __version__}
    _refuse(faults, f"do not have dlms-dist {__version__}")
    if source is not None:
        problems = runner.client.run(_problem, source, on_error="ignore")
        _refuse(
            {name: text for name, text in problems.items() if text}, f"cannot read {source.name}"
        )


def _problem(source: Any) -> str:
    try:
        shape = source.open().shape
    except Exception as error:  # whatever a file system or an object store raises
        return redact(error)
    return "" if shape == source.shape else f"finds an array of shape {shape} there"


def _refuse(faults: dict[str, str], what: str) -> None:
    if faults:
        listed = "; ".join(f"{name}: {text}" for name, text in sorted(faults.items()))
        raise OSError(f"{len(faults)} worker(s) {what}: {listed}")
