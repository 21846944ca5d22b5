"""Each source beside a plain read with its own library, which we may exceed by half.

    python -m benchmarks.sources [--rows 100000] [--images 1000] [--only TEXT]

For embeddings, both sides end with the ids and one new matrix of rows; we also look for repeated
ids, gaps and NaN. For images, the plain side decodes and resizes each with Pillow, in one loop,
and ours is a whole ingest and a read of its store. The files are in the page cache. The exit
status is 1 if a target is missed.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from benchmarks import containers, timing
from dlms_dist.io.options import DataOptions
from dlms_dist.workflows.collection import find_source

MOST = 1.5
WIDTH = 384
#: Each kind of image: its side, its format, the side that is stored, and how many to ``--images``.
IMAGES = {"JPEG of 256": (256, "JPEG", 64, 1), "PNG of 32": (32, "PNG", 32, 4)}
#: The stand-in for S3 takes milliseconds for each request, so it is given fewer images.
S3_IMAGES = 200


def read(container, scratch):
    """The rows and what names them, as a job gets them."""
    source = find_source(container.data, options=DataOptions.of(**container.options))
    store = f"{tempfile.mkdtemp(dir=scratch)}/images.zarr"
    collection = source.open(store, overwrite=False)
    return collection.data.blocks.gather("rows"), collection.keys


def decode(container, side):
    names, rows = [], []
    for name, file in container.plain():
        names.append(name)
        rows.append(np.asarray(Image.open(file).convert("RGB").resize((side, side))))
    return np.stack(rows).reshape(len(rows), -1), names


def compare(name, container, plain, scratch, options, levels=0):
    """Print a line, and say whether it meets the target. Rows may differ by some grey levels."""
    race = timing.race({"ours": lambda: read(container, scratch), "plain": plain}, **options)
    (ours, our_ids), (theirs, their_ids) = race.results["ours"], race.results["plain"]
    assert sorted(our_ids) == sorted(their_ids)
    ours, theirs = ours[np.argsort(our_ids)], theirs[np.argsort(their_ids)]
    assert np.abs(ours.astype(np.float32) - theirs).mean() <= levels
    ratio = race.ratio("ours", "plain")
    seconds = f"{race.time('ours'):.3f} / {race.time('plain'):.3f}"
    timing.row(name, f"{len(ours):,}", seconds, f"{ratio:.2f}" + ", a miss" * (ratio > MOST))
    return ratio <= MOST


def run(scratch, args, options):
    timing.row("Source", "Items", "Seconds, ours / plain", "Ratio", header=True)
    X, ids, _ = containers.make_rows(args.rows, WIDTH)
    for name, write in containers.row_containers(scratch, X, ids).items():
        if args.only in name:
            container = write()
            yield compare(name, container, container.plain, scratch, options)
    for images, (side, kind, stored, times) in IMAGES.items():
        (folder := scratch / kind).mkdir()
        forms = [
            n for n in containers.image_containers(folder, {}) if args.only in f"{n}, {images}"
        ]
        files, _ = containers.make_images(times * args.images * bool(forms), side, kind)
        for name in forms:
            some = dict(list(files.items())[:S3_IMAGES]) if "S3" in name else files
            container = containers.image_containers(folder, some)[name]()
            plain = partial(decode, container, stored)
            yield compare(f"{name}, {images}", container, plain, scratch, options, levels=2)


if __name__ == "__main__":
    parser = timing.parser(__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--only", default="", help="the lines whose name holds this text")
    parser.set_defaults(rounds=3)
    args = parser.parse_args()
    pa.set_cpu_count(args.threads)
    with tempfile.TemporaryDirectory() as temporary, containers.local_s3(Path(temporary, "s3.log")):
        sys.exit(not all(list(run(Path(temporary), args, timing.options(args)))))
