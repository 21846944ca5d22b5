"""Learning a dictionary of whitened patches."""

import numpy as np

from dlms_dist.kernels import patches
from dlms_dist.kernels.coders import Rule
from dlms_dist.solvers.dlms.online import first_atoms, learn_on_sample

_PATCHES = 40_000


def learn_patch_atoms(
    sample: np.ndarray,
    shape: tuple[int, ...],
    n_atoms: int,
    n_nonzero: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The ZCA whitening matrix and the atoms, from the patches of a sample of images."""
    planes = patches.shrink(sample, shape=shape)
    found = patches.extract(planes)
    textured = np.flatnonzero(np.einsum("ij,ij->i", found, found) > 0)
    if len(textured):
        found = found.take(rng.choice(textured, min(_PATCHES, len(textured)), replace=False), 0)
    values, vectors = np.linalg.eigh((found.T @ found).astype(np.float64) / len(found))
    # The ridge keeps the finest detail, which is mostly noise, from being raised the most.
    whitening = vectors / np.sqrt(values + (0.1 * values.mean() or 1)) @ vectors.T
    whitened = found @ whitening.astype(np.float32)
    atoms = first_atoms(whitened, n_atoms, rng)
    return whitening, learn_on_sample(whitened, atoms, Rule("omp", n_nonzero), 80, rng)
