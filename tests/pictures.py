"""Folders of image files for the tests."""

import numpy as np
from PIL import Image


def pattern(kind, seed=0, shape=(24, 20)):
    """A grey image of stripes, whose direction and spacing tell its ``kind``."""
    rng = np.random.default_rng([kind, seed])
    y, x = np.indices(shape)
    angle, period = kind * np.pi / 4.3, 5 + kind % 3 * 2
    wave = np.sin(2 * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / period + rng.normal(0, 0.3))
    return (128 + 80 * wave + rng.normal(0, 12, shape)).clip(0, 255).astype(np.uint8)


def write_folder(folder, images):
    """Save ``{relative path: pixels}``."""
    for name, pixels in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name)
    return folder


def kinds(count, each, first=0):
    """``each`` images of ``count`` kinds, in a folder for each kind."""
    return {
        f"kind{kind}/{seed}.png": pattern(kind, seed)
        for kind in range(count)
        for seed in range(first, first + each)
    }
