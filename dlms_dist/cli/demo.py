"""The command ``demo``: the main job on scikit-learn's handwritten digits."""

import os
import shlex
from argparse import Namespace
from contextlib import nullcontext

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics.cluster import contingency_matrix

from dlms_dist.cli.clustering import cluster
from dlms_dist.cli.parser import build_parser
from dlms_dist.cli.running import say
from dlms_dist.io import stores
from dlms_dist.io.locations import absolute
from dlms_dist.io.writing import claim, require_free, temporary_folder, write_text


def demo(args: Namespace) -> None:
    """Write the digits and some pairs, run ``dlms cluster``, and score it by the true labels."""
    digits = load_digits()
    images, labels, n = digits.images.astype(np.float32), digits.target, len(digits.target)
    place = nullcontext(absolute(args.out)) if args.out else temporary_folder()
    with place as folder, claim(folder):
        store, pairs, out = (
            os.path.join(folder, name) for name in ("digits.zarr", "pairs.csv", "result")
        )
        for path in (store, pairs, out):
            require_free(path, args.overwrite)
        with stores.replacing(store, "digits", resumable=False, overwrite=args.overwrite) as draft:
            stores.begin_store(draft, "digits", images.shape, images.dtype, 256)
            stores.finish_store(draft, stores.write_rows(images, range(n), location=draft))
        rng = np.random.default_rng(args.seed)
        first = rng.integers(n, size=n)
        second = (first + rng.integers(1, n, size=n)) % n
        relations = np.where(labels[first] == labels[second], "same", "different")
        lines = (f"{a},{b},{word}\n" for a, b, word in zip(first, second, relations, strict=True))
        write_text(pairs, ["a,b,relation\n", *lines])
        say(f"Wrote {n:,} handwritten digits, and as many random pairs answered from their labels.")

        command = ["cluster", store, "--pairs", pairs, "--clusters", "10", "--out", out]
        command += ["--workers", "2", "--seed", str(args.seed), *["--overwrite"] * args.overwrite]
        say(f"\n$ dlms {shlex.join(command)}")
        found = cluster(build_parser().parse_args(command))
    plain = KMeans(10, n_init=10, random_state=args.seed).fit_predict(digits.data)
    say("\nAccuracy against the true labels:")
    say(f"  dlms cluster   {_accuracy(labels, found.model.labels_):.1%}")
    say(f"  plain k-means  {_accuracy(labels, plain):.1%}")
    if not args.out:
        say("The files were temporary. `dlms demo --out DIR` keeps them, and the report.")


def _accuracy(labels: np.ndarray, clusters: np.ndarray) -> float:
    table = contingency_matrix(labels, clusters)
    return float(table[linear_sum_assignment(table, maximize=True)].sum() / len(labels))
