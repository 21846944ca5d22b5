"""The command on folders of real images: accuracy, the report's share of the time, and strangers.

    python -m benchmarks.folders [--seeds 5] [--features facebook/dinov2-small]

With ``--features`` it also clusters the sign digits. Folder names serve only to draw pairs and to
score.
"""

import argparse
import contextlib
import csv
import io
import shutil
import tarfile
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.datasets import DATA
from dlms_dist.api import saving
from dlms_dist.cli.main import main
from tests.scores import accuracy, draw_pairs


def unpack(name, scratch, suffix):
    """The folder in an archive, its images' relative paths, and their classes."""
    with tarfile.open(DATA / f"{name}.tar.gz") as archive:
        archive.extractall(scratch, filter="data")
    folder = scratch / name
    paths = sorted(path for path in folder.glob("*/*") if path.suffix.lower() == suffix)
    names = np.array([path.relative_to(folder).as_posix() for path in paths])
    return folder, names, np.unique([path.parent.name for path in paths], return_inverse=True)[1]


def dlms(*arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        assert main([*map(str, arguments), "--overwrite"]) == 0


def read_clusters(out, names):
    with open(out / "clusters.csv", encoding="utf-8-sig") as file:
        found = {row["item"]: row["cluster"] for row in csv.DictReader(file)}
    return np.array([found[name] for name in names])


def cluster(data, names, labels, count, seed, out):
    """Each name's cluster, from ``count`` random pairs."""
    pairs = draw_pairs(labels, count, seed)
    with open(path := out.with_suffix(".csv"), "w", newline="") as file:
        for key, relation in (("must_link", "same"), ("cannot_link", "different")):
            csv.writer(file).writerows((a, b, relation) for a, b in names[pairs[key]])
    dlms("cluster", data, "--pairs", path, "--clusters", len(set(labels)), "--out", out)
    return read_clusters(out, names)


def faces(scratch, seeds):
    folder, names, labels = unpack("orl_folder", scratch, ".pgm")
    write, spent, scores, shares = saving.write_report, [], [], []

    def timed_report(*arguments):
        start = time.perf_counter()
        write(*arguments)
        spent.append(time.perf_counter() - start)

    for seed in seeds:
        start = time.perf_counter()
        with mock.patch.object(saving, "write_report", timed_report):
            found = cluster(folder, names, labels, len(names), seed, scratch / f"orl-{seed}")
        shares.append(100 * spent[-1] / (time.perf_counter() - start - spent[-1]))
        scores.append(accuracy(labels, found))
    show("ORL folder, 400 pairs: accuracy", scores)
    show("  time that the report adds, imports aside", shares)

    placed, refused = [], []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        people = rng.permutation(40)[:30]
        seen = np.concatenate([rng.permutation(np.flatnonzero(labels == p))[:7] for p in people])
        fitted = scratch / f"seen-{seed}"
        for name in names[seen]:
            (fitted / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / name, fitted / name)
        found = cluster(fitted, names[seen], labels[seen], len(seen), seed, scratch / "model")
        dlms("assign", scratch / "model", folder, "--out", scratch / "assigned")
        assigned = read_clusters(scratch / "assigned", names)
        # Each cluster stands for the person who has most of its fitted images.
        owner = {c: np.bincount(labels[seen][found == c]).argmax() for c in set(found)}
        known = np.isin(labels, people)
        others = np.setdiff1d(np.flatnonzero(known), seen)
        placed.append(100 * np.mean([owner.get(assigned[row]) == labels[row] for row in others]))
        refused.append(100 * np.mean(assigned[~known] == "none"))
    show("assign: other images of 30 people placed rightly", placed)
    show("assign: images of ten strangers given none", refused)


def signs(scratch, seeds, features):
    folder, names, labels = unpack("sign_digits", scratch, ".jpg")
    dlms("ingest", folder, store := scratch / "signs.zarr", "--features", features)
    for times in (1, 5):
        count, out = times * len(names), scratch / "signs"
        scores = [accuracy(labels, cluster(store, names, labels, count, s, out)) for s in seeds]
        show(f"Sign digits, {features}, {times}n pairs", scores)


def show(title, percents):
    print(f"{title:58} {np.mean(percents):5.1f}%  {np.round(percents, 1).tolist()}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--features")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        faces(Path(temporary), range(args.seeds))
        if args.features:
            signs(Path(temporary), range(args.seeds), args.features)
