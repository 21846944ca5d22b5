"""Denoise and inpaint a photograph with a dictionary of its own patches.

    python examples/restore.py [FOLDER]    # writes the pictures there, if it is given

``python -m benchmarks.restoring`` runs the same steps with SPAMS and with scikit-learn.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

from dlms_dist import DictionaryLearning, decode, sparse_encode

SIDE, N_ATOMS, SIGMA = 8, 256, 0.1
#: A patch takes atoms until what is left is about as large as its noise (Elad and Aharon, 2006).
BOUND = (1.15 * SIGMA * SIDE) ** 2


def pictures():
    """A grey photograph from 0 to 1, a noisy copy, and a mask that keeps half its pixels."""
    clean = load_sample_image("china.jpg").mean(axis=2)[100:356, 100:356].astype(np.float32) / 255
    rng = np.random.default_rng(0)
    noisy = clean + SIGMA * rng.standard_normal(clean.shape, np.float32)
    return clean, noisy, rng.random(clean.shape) < 0.5


def patches(picture):
    return extract_patches_2d(picture, (SIDE, SIDE)).reshape(-1, SIDE**2)


def learn(rows):
    model = DictionaryLearning(N_ATOMS, alpha=3 * SIGMA, n_batches=100, max_iter=0, random_state=0)
    return model.fit(rows).components_


def denoise(rows, atoms):
    return decode(sparse_encode(rows, atoms, method="ols", max_error=BOUND), atoms)


def inpaint(rows, atoms, known):
    return decode(sparse_encode(rows, atoms, method="ols", n_nonzero_coefs=6, mask=known), atoms)


def centred(picture, known):
    """Its patches, less the means of their known pixels; those means; and the patches' masks."""
    rows, masks = patches(picture), patches(known)
    means = rows.mean(axis=1, where=masks, keepdims=True)
    return (rows - means) * masks, means, masks


def assemble(rows, shape):
    return reconstruct_from_patches_2d(rows.reshape(-1, SIDE, SIDE), shape).clip(0, 1)


def psnr(picture, clean):
    return -10 * np.log10(np.mean(np.square(picture - clean)))


def main(folder=None):
    clean, noisy, known = pictures()
    rows, means, _ = centred(noisy, np.ones_like(known))
    atoms = learn(rows)
    found = {"noisy": noisy, "denoised": assemble(denoise(rows, atoms) + means, clean.shape)}
    rows, means, masks = centred(clean, known)
    filled = assemble(inpaint(rows, atoms, masks) + means, clean.shape)
    found |= {"holed": clean * known, "inpainted": np.where(known, clean, filled)}
    for name, picture in found.items():
        print(f"{name}: {psnr(picture, clean):.1f} dB")
        if folder:
            pixels = (255 * picture.clip(0, 1)).round().astype(np.uint8)
            Image.fromarray(pixels).save(Path(folder, f"{name}.png"))


if __name__ == "__main__":
    main(*sys.argv[1:])
