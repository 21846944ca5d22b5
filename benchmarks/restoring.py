"""``examples/restore.py`` beside SPAMS and scikit-learn: ``python -m benchmarks.restoring``.

Each learns its own dictionary from 100 mini-batches of 512 patches. scikit-learn has no masks.
"""

from functools import partial

import numpy as np
import spams
from sklearn.decomposition import MiniBatchDictionaryLearning
from sklearn.linear_model import orthogonal_mp_gram

from benchmarks import timing
from examples import restore
from examples.restore import BOUND, N_ATOMS, SIGMA


def with_spams(threads):
    def learn(rows):
        options = {"batchsize": 512, "iter": 100, "verbose": False, "numThreads": threads}
        return spams.trainDL(rows.T, K=N_ATOMS, lambda1=3 * SIGMA, **options).T

    def denoise(rows, atoms):
        return spams.omp(rows.T, atoms.T, eps=BOUND, numThreads=threads).T @ atoms

    def inpaint(rows, atoms, known):
        return spams.ompMask(rows.T, atoms.T, known.T, L=6, eps=0.0, numThreads=threads).T @ atoms

    return learn, denoise, inpaint


def with_sklearn():
    def learn(rows):
        options = {"batch_size": 512, "max_iter": 1, "tol": 0, "max_no_improvement": None}
        model = MiniBatchDictionaryLearning(N_ATOMS, alpha=3 * SIGMA, random_state=0, **options)
        return model.fit(np.random.default_rng(0).permutation(rows)[:51_200]).components_

    def denoise(rows, atoms):
        squares = np.square(rows).sum(axis=1)
        codes = orthogonal_mp_gram(
            atoms @ atoms.T, atoms @ rows.T, tol=BOUND, norms_squared=squares
        )
        return codes.T @ atoms

    return learn, denoise, None


def main(options):
    clean, noisy, known = restore.pictures()
    rows, means, _ = restore.centred(noisy, np.ones_like(known))
    holed, fills, masks = restore.centred(clean, known)
    libraries = {
        "dlms-dist": (restore.learn, restore.denoise, restore.inpaint),
        "SPAMS": with_spams(options["threads"]),
        "scikit-learn": with_sklearn(),
    }
    timing.row("", "Learning, s", "Denoising, s", "dB", "Inpainting, s", "dB", header=True)
    for name, (learn, denoise, inpaint) in libraries.items():

        def run(*call, name=name):
            race = timing.race({name: partial(*call)}, **options, warm_up=name == "dlms-dist")
            return race.results[name], f"{race.time(name):.2f}"

        atoms, learning = run(learn, rows)
        found, seconds = run(denoise, rows, atoms)
        cells = [
            seconds,
            f"{restore.psnr(restore.assemble(found + means, clean.shape), clean):.2f}",
        ]
        if inpaint:
            found, seconds = run(inpaint, holed, atoms, masks)
            filled = np.where(known, clean, restore.assemble(found + fills, clean.shape))
            cells += [seconds, f"{restore.psnr(filled, clean):.2f}"]
        timing.row(name, learning, *cells)


if __name__ == "__main__":
    parser = timing.parser(__doc__)
    parser.set_defaults(rounds=1)
    main(timing.options(parser.parse_args()))
