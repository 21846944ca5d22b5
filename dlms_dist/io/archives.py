"""Listing the images in a zip file, or in tar shards, as a folder's are listed."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from dlms_dist.io.containers import tars, zips
from dlms_dist.io.containers.originals import Originals
from dlms_dist.io.containers.stored import Each, StoredFile, stamp
from dlms_dist.io.folders import NOT_AN_IMAGE, Exclusions, Listing, is_document, is_image, sift
from dlms_dist.io.remote import METADATA

#: A member is unpacked in memory. The largest image that is decoded is about this size.
MAX_MEMBER_BYTES = 1 << 30
#: In one zip or tar file. Python takes about a kilobyte for each while it lists them.
MAX_MEMBERS = 5_000_000
#: Deflate packs no more than 1,032 bytes into one, so a zip that claims more is a bomb.
MAX_RATIO = 1100

#: What WebDataset keeps beside each image: its class, caption, features and so on.
_SIDECARS = (".cls", ".cls2", ".class", ".id", ".index", ".caption", ".xml", ".npy", ".npz", ".pth")

#: The archive, a member's name, what tells whether it has changed, and its place.
type _Member = tuple[StoredFile, str, Any, tuple[int, ...] | None]


def list_zip(location: str, excluded: Exclusions) -> Listing | None:
    """The images in a zip file, or None if it is a Zarr store."""
    stored = StoredFile.at(location)
    _require_few(stored, zips.count_members(stored))
    with zips.open_zip(stored) as archive:
        inside = [member for member in archive.infolist() if not member.is_dir()]
    names = [_plain(zips.member_name(member)) for member in inside]
    kept = sift(names, excluded)
    is_store = any(name.rpartition("/")[2] in METADATA for name in names)
    if is_store and not any(is_image(names[place]) for place in kept):
        return None
    members: list[_Member] = []
    for name, member in ((names[place], inside[place]) for place in kept):
        place = None if is_document(name) else zips.place_of(stored, member)
        members.append((stored, name, member.CRC, place))
    listing = _listing(location, "zip", members)
    if listing.n_bytes > max(MAX_MEMBER_BYTES, MAX_RATIO * stored.size):
        raise ValueError(
            f"{stored.name} would unpack to {listing.n_bytes:,} bytes, more than the limit of "
            f"{MAX_RATIO:,} times its size"
        )
    return listing


def list_tars(location: str, shards: Sequence[str], excluded: Exclusions, each: Each) -> Listing:
    """The images in the tar files ``shards``, which ``location`` is or holds."""
    members: list[_Member] = []
    for stored, names, places in each(_scan, shards):
        members += [(stored, names[at], stored.version, places[at]) for at in sift(names, excluded)]
    return _listing(location, "tar", members, shards)


def _scan(location: str) -> tuple[StoredFile, list[str], list[Any]]:
    stored, names, places = StoredFile.at(location), [], []
    for count, (name, place) in enumerate(tars.list_tar(stored), start=1):
        _require_few(stored, count)
        if not (is_document(name) or name.lower().endswith(_SIDECARS)):
            names.append(_plain(name))
            places.append(place)
    return stored, names, places


def _plain(name: str) -> str:
    return name.removeprefix("./")


def _require_few(stored: StoredFile, count: int) -> None:
    if count > MAX_MEMBERS:
        raise ValueError(
            f"{stored.name} has more than the limit of {MAX_MEMBERS:,} members; "
            "divide it into tar shards"
        )


def _listing(
    location: str, kind: Any, members: list[_Member], shards: Sequence[str] = ()
) -> Listing:
    root = os.path.dirname(location)
    holders: dict[str, StoredFile] = {}
    paths = {shard: shard[len(root) :].lstrip("/") for shard in (location, *shards)}
    skipped, names, stamps, files, places = {}, [], [], [], []
    for stored, name, mark, place in sorted(members, key=lambda member: member[1]):
        if name in holders:
            both = dict.fromkeys([holders[name].name, stored.name])
            raise ValueError(f"{name!r} occurs twice, in {' and '.join(both)}; rename one")
        holders[name] = stored
        if place is None:
            skipped[name] = NOT_AN_IMAGE
            continue
        if place[0] > MAX_MEMBER_BYTES:
            raise ValueError(
                f"{name!r} in {stored.name} has {place[0]:,} bytes, more than the limit of "
                f"{MAX_MEMBER_BYTES:,} for a member; leave it out with --exclude"
            )
        names.append(name)
        stamps.append(stamp(name, place[0], mark))
        files.append(paths[stored.location])
        places.append((stored.size, stored.version, *place))
    originals = Originals(root, files, kind, np.array(places, np.int64), members=names)
    n_bytes = sum(place[2] for place in places)
    return Listing(location, names, np.array(stamps, np.int64), n_bytes, skipped, originals)
