"""A folder for each cluster, with a link to each of its files."""

import filecmp
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from dlms_dist.io.folders import LINKS_MARK, is_litter


def write_links(target: str, folder: str, names: Sequence[str], groups: Iterable[str]) -> None:
    """Make ``target/group/`` for each group, with a symbolic link to each of its files.

    Where those are not allowed, as on Windows or a camera's card, a hard link or else a copy
    stands in. The mark lists each one's original, since they look like the user's own files.
    """
    os.makedirs(target)
    stand_ins, made = {}, set()
    for name, group, link in _link_names(names, groups):
        if group not in made:
            os.mkdir(os.path.join(target, group))
            made.add(group)
        original, path = os.path.join(folder, name), os.path.join(target, group, link)
        try:
            os.symlink(original, path)
        except OSError, NotImplementedError:
            if os.path.exists(original):  # a store may outlive some of its files
                _stand_in(original, path)
                stand_ins[f"{group}/{link}"] = original
    Path(target, LINKS_MARK).write_text(json.dumps(stand_ins), encoding="ascii")


def _stand_in(original: str, path: str) -> None:
    try:
        os.link(os.path.realpath(original), path)
    except OSError, NotImplementedError:
        shutil.copyfile(original, path)


def _link_names(names: Sequence[str], groups: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    """Each file and its group, with a name that no other in the group has."""
    taken: Counter[tuple[str, str]] = Counter()
    for name, group in zip(names, groups, strict=True):
        # A file name holds 255 bytes, and some file systems ignore case.
        link = base = os.fsencode(name.replace("/", "_"))[-240:].decode(errors="ignore")
        while taken[group, link.casefold()]:
            taken[group, base.casefold()] += 1
            stem, suffix = os.path.splitext(base)
            link = f"{stem}~{taken[group, base.casefold()]}{suffix}"
        taken[group, link.casefold()] += 1
        yield name, group, link


def require_only_links(target: str) -> None:
    """Refuse to let ``target`` be replaced if anything would be lost with it."""
    mark = Path(target, LINKS_MARK)
    if not mark.is_file():
        raise FileExistsError(f"{target} was not made by dlms; move it away")
    stand_ins = json.loads(mark.read_bytes() or "{}")
    for parent, _, names in Path(target).walk():
        for path in (parent / name for name in names if not is_litter(name)):
            original = stand_ins.get(path.relative_to(target).as_posix())
            if not (path.is_symlink() or (original and _is_copy(path, original))):
                raise FileExistsError(
                    f"{path} is a file and not a link, and may be the only copy; "
                    f"move it out of {target}"
                )


def _is_copy(path: Path, original: str) -> bool:
    with suppress(OSError):
        return path.samefile(original) or filecmp.cmp(path, original, shallow=False)
    return False
