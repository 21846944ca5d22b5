"""How every output is written: by one writer, in a draft that replaces the old only when whole.

A writer claims a folder or a file, and with it a hidden work folder, which holds the lock and the
draft. To replace several entries it first lists them in a journal, from which the next claim
completes the swap if this one is killed. That claim also clears whatever else was left.
"""

import json
import os
import re
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dlms_dist.io import files
from dlms_dist.io.locations import Location, absolute, explained, filesystem, is_url, redact
from dlms_dist.io.locks import LOCK, locked

#: The work folder within a folder. That of a file lies beside it, with a suffix.
WORK = ".dlms"
#: Seconds that one short write, such as a save, waits for another to end.
BRIEF = 10

_DRAFT = "draft"
_JOURNAL = "journal.json"
_FILE_WORK = re.compile(re.escape(WORK) + r"\.[0-9a-f]{8,32}")


@dataclass(frozen=True)
class Output(os.PathLike[str]):
    """The right to write ``location``, which is ``folder`` or a file in it.

    Pass it in place of the path to whatever writes there, which would otherwise be refused.
    The new entries of ``folder`` are written in ``draft``.
    """

    location: str
    folder: str
    work: str
    draft: str
    is_held: Callable[[], bool]

    def __fspath__(self) -> str:
        return self.location

    @property
    def scratch(self) -> str:
        """For what is needed only while the job runs."""
        return f"{self.work}/scratch"

    def require_held(self) -> None:
        """Stop a writer that was silent for so long that another has taken its place."""
        if not self.is_held():
            raise OSError(f"this job has lost its lock on {redact(self.location)}; run it again")

    def commit_file(self, name: str) -> None:
        """Replace one file with the draft's, in one step."""
        files.flush(self.draft)
        self.require_held()
        files.move(f"{self.draft}/{name}", f"{self.folder}/{name}")

    def commit(self, names: Sequence[str]) -> None:
        """Replace these entries with the draft's. One that the draft lacks is removed.

        The first is first to go and last to come, so readers can take it for the mark of a whole.
        """
        with explained(f"cannot write to {self.location}"):
            files.flush(self.draft)
            self.require_held()
            new = files.names(self.draft)
            journal = [os.path.basename(self.draft), {name: name in new for name in names}]
            try:
                files.write_bytes(self._journal, json.dumps(journal).encode())
                self._complete()
            except KeyboardInterrupt:
                self._complete()
                raise

    @property
    def _journal(self) -> str:
        return f"{self.work}/{_JOURNAL}"

    def _complete(self) -> None:
        """Carry out the journal, from wherever an earlier attempt stopped."""
        try:
            draft, plan = json.loads(files.read_bytes(self._journal))
        except FileNotFoundError:
            return
        except ValueError:  # cut short, so nothing had been touched
            draft, plan = _DRAFT, {}
        if any(
            name in ("", ".", "..") or name != os.path.basename(name) for name in (draft, *plan)
        ):
            raise ValueError(f"{redact(self._journal)} was not written by dlms; delete it")
        writer = replace(self, draft=f"{self.work}/{draft}")
        (writer._swap_objects if is_url(self.folder) else writer._swap_files)(plan)
        files.remove(self._journal)

    def _swap_objects(self, plan: dict[str, bool]) -> None:
        for name in plan:
            files.remove(f"{self.folder}/{name}")
        for name in filter(plan.get, reversed(plan)):
            files.move(f"{self.draft}/{name}", f"{self.folder}/{name}")

    def _swap_files(self, plan: dict[str, bool]) -> None:
        old = f"{self.work}/old"
        os.makedirs(old, exist_ok=True)
        due = [name for name in plan if not plan[name] or os.path.lexists(f"{self.draft}/{name}")]
        moves = [(f"{self.folder}/{name}", f"{old}/{name}") for name in due]
        moves += [(f"{self.draft}/{name}", f"{self.folder}/{name}") for name in reversed(due)]
        is_fresh, done = not os.listdir(old) and len(due) == len(plan), []
        try:
            for source, target in moves:
                if os.path.lexists(source):
                    files.move(source, target)
                    done.append((target, source))
        except OSError:  # as on Windows, where a spreadsheet keeps its file from being renamed
            if is_fresh:
                for move in reversed(done):
                    files.move(*move)
                files.remove(self._journal)
            raise


def _clear(work: str, *, keep_draft: bool = False) -> None:
    """Empty a work folder whose lock is held."""
    held = files.names(work)
    if _JOURNAL not in held:  # or the draft is the only whole copy
        for name in held:
            if not (name.startswith(LOCK) or (keep_draft and name == _DRAFT)):
                files.remove(f"{work}/{name}")
        if not is_url(work):
            _prune([f"{work}/{_DRAFT}"])


@contextmanager
def claim(
    location: Location, *, is_file: bool = False, resumable: bool = False, patience: float = 0.5
) -> Iterator[Output]:
    """Be the one writer of a folder or a file, or raise ``BusyError`` after ``patience`` seconds.

    A ``resumable`` draft outlasts a job that is stopped, and the next job finds it. It does not
    outlast a ``ValueError``, since the same command would only fail again.
    """
    if isinstance(location, Output):
        yield location
        return
    target = absolute(location)
    folder, work = _real(target), WORK
    if is_file:
        folder, name = os.path.split(folder)
        work += f".{zlib.crc32(os.fsencode(name.casefold())):08x}"
        _sweep(folder)
    with _holding(target, folder, f"{folder}/{work}", resumable, patience) as output:
        yield output


@contextmanager
def _holding(
    target: str, folder: str, work: str, resumable: bool, patience: float
) -> Iterator[Output]:
    with ExitStack() as stack:
        with explained(f"cannot write to {target}"):
            if not is_url(work):
                above = [path for path in Path(work).parents if not path.exists()]
                stack.callback(_prune, [work, *above])
            # A killed job's last tasks may still be writing in the draft that it had.
            draft = f"{work}/{_DRAFT}" + f"-{uuid.uuid4().hex[:8]}" * (not resumable)
            output = Output(
                target, folder, work, draft, stack.enter_context(locked(work, patience))
            )
            output._complete()
            _clear(work, keep_draft=resumable)
        keep_draft = False
        try:
            yield output
        except BaseException as error:
            keep_draft = resumable and not isinstance(error, ValueError)
            raise
        finally:
            with suppress(OSError), explained("the next claim clears it"):
                output.require_held()
                _clear(work, keep_draft=keep_draft)


def recover(folder: str) -> None:
    """Before ``folder`` is read, complete a swap that a kill cut short. Otherwise write nothing."""
    is_pending = False
    with suppress(OSError):  # a reader may not be allowed to look
        is_pending = files.exists(f"{folder}/{WORK}/{_JOURNAL}")
    if is_pending:
        with claim(folder, patience=BRIEF):
            pass


@contextmanager
def temporary_folder(parent: str | None = None) -> Iterator[str]:
    """A private folder for one job. If the job is killed, the next one in ``parent`` removes it."""
    parent = absolute(parent or tempfile.gettempdir())
    _sweep(parent)
    work = f"{parent}/{WORK}.{uuid.uuid4().hex}"
    with _holding(parent, parent, work, resumable=False, patience=BRIEF) as output:
        os.mkdir(output.scratch, 0o700)
        yield output.scratch


def _sweep(folder: str) -> None:
    """Clear the work folders of files, and the temporary ones, that no living job holds."""
    if is_url(folder):
        return
    with suppress(OSError):
        for name in filter(_FILE_WORK.fullmatch, os.listdir(folder)):
            work = f"{folder}/{name}"
            # An empty one may be a job's that is about to lock it.
            with suppress(OSError):
                if not os.path.islink(work) and os.listdir(work):
                    with locked(work, 0):
                        _clear(work)
                    _prune([work])


def _prune(folders: Iterable[Location]) -> None:
    """Remove those that are empty."""
    for folder in folders:
        with suppress(OSError):
            os.rmdir(folder)


def write_text(location: Location, parts: Iterable[str], encoding: str = "utf-8") -> None:
    """Write a text file at a path or URL. It appears whole or not at all."""
    with (
        claim(location, is_file=True, patience=BRIEF) as output,
        explained(f"cannot write {output.location}"),
    ):
        name = os.path.basename(_real(output.location))
        storage, path = filesystem(f"{output.draft}/{name}")
        if not is_url(output.draft):
            os.makedirs(output.draft, exist_ok=True)
        with storage.open(path, "wt", encoding=encoding, newline="") as file:
            file.writelines(parts)
        output.commit_file(name)


def contents(location: str) -> list[str]:
    """``files.names``, without the work folder."""
    return [name for name in files.names(location) if name != WORK]


def require_free(location: str, overwrite: bool) -> None:
    """Refuse to replace an earlier result unless told to. An empty folder is none."""
    if not overwrite and contents(location):
        raise FileExistsError(
            f"{redact(location)} exists; choose another --out, or pass --overwrite to replace it"
        )


def require_apart(targets: Iterable[str], inputs: Iterable[Location]) -> None:
    """Refuse to write over an input, over a folder that holds one, or into a store that is one."""
    sources = [absolute(source) for source in inputs]
    for target in targets:
        for source in sources:
            is_store = is_url(source) or any(
                os.path.exists(f"{source}/{mark}") for mark in ("zarr.json", ".zgroup", ".zarray")
            )
            if _within(source, target) or (is_store and _within(target, source)):
                raise ValueError(
                    f"writing {redact(target)} would change {redact(source)}, which this command "
                    "reads; choose another place, or copy that input elsewhere"
                )


def _within(inner: str, outer: str) -> bool:
    """Whether ``inner`` is ``outer`` or lies in it, by any spelling or link."""
    if is_url(inner) or is_url(outer):
        (first, path), (second, root) = filesystem(inner), filesystem(outer)
        return type(first) is type(second) and f"{path}/".startswith(f"{root}/")
    if not os.path.exists(outer):
        return Path(_real(inner)).is_relative_to(_real(outer))
    places = [place for path in map(Path, (inner, _real(inner))) for place in (path, *path.parents)]
    return any(place.exists() and place.samefile(outer) for place in places)


def _real(location: str) -> str:
    return location if is_url(location) else os.path.realpath(location)
