"""Ingest of 12-megapixel JPEGs against a plain Pillow loop, and reading a million pairs.

    python -m benchmarks.ingest [--images 64] [--repeats 3]

The photographs are scikit-learn's two sample images, enlarged, with a sensor's noise added so that
the files are as large as a camera's. Each side runs in turn, and memory in a process of its own.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

from dlms_dist import ingest, open_store
from dlms_dist.io.answers import read_pairs
from dlms_dist.io.items import FileNames, RowNumbers

_PEAK = """
import re, sys, dlms_dist
dlms_dist.ingest(*sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def make_photographs(folder, count):
    """``count`` JPEG files of 4,000 x 3,000 pixels."""
    folder.mkdir()
    rng, samples = np.random.default_rng(0), load_sample_images().images
    for number in range(count):
        path = folder / f"{number:05}.jpg"
        if number >= len(samples):
            shutil.copy(folder / f"{number % len(samples):05}.jpg", path)
            continue
        large = Image.fromarray(samples[number]).resize((4000, 3000), Image.Resampling.BICUBIC)
        noisy = np.asarray(large) + 4 * rng.standard_normal((3000, 4000, 1), np.float32)
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(path, quality=90)


def plain_loop(folder, names, size):
    """What a user would write."""
    return np.stack(
        [np.asarray(Image.open(folder / name).convert("RGB").resize(size)) for name in names]
    )


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def decoding(scratch, count, repeats):
    folder = scratch / "photographs"
    make_photographs(folder, count)
    ours, theirs = [], []
    for repeat in range(repeats):
        store = scratch / f"{repeat}.zarr"
        seconds, catalogue = timed(ingest, folder, store)
        ours.append(seconds)
        size = catalogue.preprocessing.size[::-1]
        seconds, pixels = timed(plain_loop, folder, catalogue.items, size)
        theirs.append(seconds)
    gap = np.abs(open_store(store)[:].astype(int) - pixels).mean()
    megabytes = sum(path.stat().st_size for path in folder.iterdir()) / count / 1e6
    ratio = statistics.median(slow / fast for slow, fast in zip(theirs, ours, strict=True))
    print(f"{count} JPEGs of 12 megapixels, {megabytes:.1f} MB each")
    print(f"  plain Pillow loop  {count / statistics.median(theirs):6.1f} images/s")
    print(f"  ingest             {count / statistics.median(ours):6.1f} images/s, {ratio:.2f}x")
    print(f"  mean difference    {gap:6.2f} of 255 levels")
    for times in (1, 8):
        linked = scratch / f"times-{times}"
        linked.mkdir()
        for number in range(count * times):
            (linked / f"{number}.jpg").symlink_to(folder / f"{number % count:05}.jpg")
        command = [sys.executable, "-c", _PEAK, linked, f"{linked}.zarr"]
        peak = int(subprocess.run(command, capture_output=True, check=True).stdout)
        print(f"  peak memory        {peak / 1e3:6.0f} MB for {count * times} images")


def pairs(scratch, count=1_000_000):
    links = np.random.default_rng(0).integers(count, size=(count, 2)).tolist()
    names = [f"roll-{row // 1000}/IMG_{row:07}.jpg" for row in range(count)]
    print(f"Reading {count:,} pairs")
    for label, items, spell in (
        ("row numbers", RowNumbers(count), str),
        ("file names", FileNames(names, "photos"), names.__getitem__),
    ):
        lines = (
            f"{spell(a)},{spell(b)},{'different' if (a - b) % 10 else 'same'}\n" for a, b in links
        )
        (scratch / "pairs.csv").write_text("a,b,relation\n" + "".join(lines))
        seconds, answers = timed(read_pairs, [scratch / "pairs.csv"], items)
        assert len(answers.links) == count
        print(f"  {label:18} {seconds:6.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        decoding(Path(temporary), args.images, args.repeats)
        pairs(Path(temporary))
