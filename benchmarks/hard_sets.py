"""Harder cases, made from the public sets: lighting and pose, many small classes, uneven sizes."""

import numpy as np
from scipy import ndimage

from benchmarks.datasets import load, read_npz


def _disturb(image, rng, light, pose):
    """``image`` under a random lamp with a cast shadow, and turned, sheared and shifted."""
    height, width = image.shape
    matrix = np.eye(2) + pose * rng.normal(size=(2, 2)) * [[0.5, 1], [1, 1]]
    centre = np.array(image.shape) / 2
    offset = centre - matrix @ centre + 0.3 * pose * width * rng.normal(size=2)
    moved = ndimage.affine_transform(image.astype(float), matrix, offset, order=1, mode="nearest")
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    angle = rng.uniform(0, 2 * np.pi)
    # Brightness stands in for relief, so that the shadow's edge follows the face.
    relief = np.gradient(ndimage.gaussian_filter(moved, width / 25) * width / 1000)
    facing = np.cos(angle) * (x + relief[1]) + np.sin(angle) * (y + relief[0])
    lamp = 1 - light + light / (1 + np.exp(-5 * (facing + rng.uniform(-0.4, 0.6))))
    lit = moved * lamp * rng.uniform(0.5, 1.3) + rng.normal(0, 2, image.shape)
    return np.clip(lit, 0, 255).astype(np.uint8)


def _small_faces():
    images, labels = load("orl")
    return images.reshape(-1, 56, 2, 46, 2).mean(axis=(2, 4)), labels


def lit_faces():
    """ORL's 40 people, each picture three times under strong light from a random side."""
    rng, (images, labels) = np.random.default_rng(0), _small_faces()
    lit = [_disturb(image, rng, 0.93, 0.03) for image in np.repeat(images, 3, axis=0)]
    return np.stack(lit), np.repeat(labels, 3)


def many_faces():
    """200 made-up people with seven pictures each: the top, middle and bottom of three of ORL's."""
    rng, (images, labels) = np.random.default_rng(0), _small_faces()
    people = images[np.argsort(labels, kind="stable")].reshape(40, 10, 56, 46)
    bands = ndimage.gaussian_filter1d(np.eye(3)[np.digitize(np.arange(56), [20, 36])], 3, axis=0)
    faces = []
    for _ in range(200):
        parents = people[rng.choice(40, 3, replace=False)]
        for shots in np.stack([rng.permutation(10)[:7] for _ in range(3)], axis=1):
            blend = np.einsum("pyx,yp->yx", parents[np.arange(3), shots], bands)
            faces.append(_disturb(blend, rng, 0.4, 0.02))
    return np.stack(faces), np.repeat(np.arange(200), 7)


def _uneven(name, sizes):
    rng, (images, labels) = np.random.default_rng(0), load(name)
    order = rng.permutation(labels.max() + 1)
    kept = [
        rng.permutation(np.flatnonzero(labels == label))[: round(size)]
        for label, size in zip(order, sizes, strict=True)
    ]
    rows = np.sort(np.concatenate(kept))
    return images[rows], labels[rows]


SETS = {
    "lit_faces": lit_faces,
    "many_faces": many_faces,
    "coil20_uneven": lambda: _uneven("coil20", np.linspace(72, 14, 20)),
    "usps_uneven": lambda: _uneven("usps", np.geomspace(700, 14, 10)),
    "cmu_identity": lambda: read_npz("cmu_faces", labels="identity"),
    "cmu_pose": lambda: read_npz("cmu_faces", labels="pose"),
}
