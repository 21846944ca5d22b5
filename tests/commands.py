"""Inputs for the ``dlms`` command, and readers of what it writes."""

import csv
import sys
from pathlib import Path

import numpy as np

from tests.pictures import kinds, pattern

DLMS = [sys.executable, "-m", "dlms_dist.cli"]
ODD = ["=1+1.png", "<b>&'x'.png", 'a,"b";c.png', "猫 Ёж.png"]
IMAGES = kinds(3, 15) | {name: pattern(0, 50 + n) for n, name in enumerate(ODD)}


def kind_of(name):
    return int(name[4]) if name.startswith("kind") else 0


def write_pairs(path, items, labels, count, seed=0):
    links = np.random.default_rng(seed).integers(len(items), size=(count, 2))
    rows = [(items[a], items[b], "same" if labels[a] == labels[b] else "no") for a, b in links]
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("a", "b", "relation"), *rows])


def table(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def clusters(folder):
    rows = table(f"{folder}/clusters.csv")
    return {row["item"].removeprefix("./"): row["cluster"] for row in rows}


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
