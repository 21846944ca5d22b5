"""Suggested pairs against random ones, with answers simulated from the labels."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import dask
import numpy as np
from matplotlib.figure import Figure

from benchmarks import peers
from benchmarks.accuracy import IMAGES, default, load, problem
from benchmarks.timing import row
from tests.scores import accuracy, answer

#: The peer works through every implied pair in Python loops, so it gets small jobs only.
PEER_ROWS = 1000


def ask(name, seed, totals):
    """Accuracy after each round, from no pairs until the answers reach each of ``totals``."""
    images, labels, pairs, model = problem(name, 0, seed)
    model.fit(images)
    links, scores = np.empty((0, 2), int), []
    for total in totals:
        links = np.vstack([links, model.suggest_pairs(images, n_pairs=total - len(links), **pairs)])
        pairs = answer(labels, links)
        scores.append(accuracy(labels, model.fit_predict(images, **pairs)))
    return scores


def at_random(name, seed, totals):
    return [default(name, seed, total / len(load(name)[1])) for total in totals]


def by_peer(name, seed, totals):
    images, labels = load(name)
    rows = peers.pca(images, 50)
    return [
        accuracy(labels, peers.active_clustering(rows, labels, total, seed)) for total in totals
    ]


def _run(job):
    with dask.config.set(num_workers=1):
        return job[0](*job[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["eth80", "sign_digits", "fashion"])
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()
    figure = Figure(figsize=(3.6 * len(args.sets), 3.4), layout="constrained")
    row("Set", "Pairs from", "100", "300", "n", header=True)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name, axes in zip(
            args.sets, figure.subplots(1, len(args.sets), squeeze=False)[0], strict=True
        ):
            n = len(load(name)[1])
            tenths = [round(n * part / 10) for part in range(1, 11)]
            spots = [100, 300, *(total for total in (1000, 7000, 21_000) if total < n), n]
            runs = {
                "suggestions, 100 a round": (ask, [100, 200, 300]),
                "suggestions, ten rounds": (ask, tenths),
                "random": (at_random, spots),
            }
            if n <= PEER_ROWS and not args.no_peer:
                runs["active-semi-supervised-clustering"] = (by_peer, [100, 300])
            for title, (function, totals) in runs.items():
                jobs = [(function, name, seed, totals) for seed in range(args.seeds)]
                scores = dict(zip(totals, np.mean(list(pool.map(_run, jobs)), axis=0), strict=True))
                row(
                    name,
                    title,
                    *(f"{scores[at]:.1f}" if at in scores else "" for at in (100, 300, n)),
                )
                axes.semilogx(totals, list(scores.values()), ".-", label=title)
            axes.minorticks_off()
            axes.set(title=name, xlabel="pairs answered", ylabel="accuracy, %")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(IMAGES / "pair_loop.png", dpi=100)


if __name__ == "__main__":
    main()
