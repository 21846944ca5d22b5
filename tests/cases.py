"""Small data sets, pairs and stores, and the strategies that draw shapes and chunkings."""

from unittest import mock

import dask
import numpy as np
import zarr
from hypothesis import strategies as st

from dlms_dist.blocks.plan import Plan
from dlms_dist.blocks.sources import as_data


def blobs(n=120, d=16, classes=4, seed=0):
    """Rows around class centres, with noise of unequal size in each column, and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % classes
    noise = rng.standard_normal((n, d)) * np.geomspace(1.5, 0.3, d)
    return rng.standard_normal((classes, d))[labels] + noise + 3, labels


def pairs_of(labels, count, seed=0):
    """Up to ``count`` distinct random pairs, as keywords for ``fit``."""
    links = np.random.default_rng(seed).integers(len(labels), size=(count, 2))
    links = np.unique(np.sort(links[links[:, 0] != links[:, 1]], axis=1), axis=0)
    same = labels[links[:, 0]] == labels[links[:, 1]]
    return {"must_link": links[same], "cannot_link": links[~same]}


def unit_atoms(p, d, seed=0):
    atoms = np.random.default_rng(seed).standard_normal((p, d))
    return atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


def planted(seed):
    """The K-SVD paper's experiment: 50 atoms of 20 values, three to a row, at 30 dB."""
    rng, D = np.random.default_rng(seed), unit_atoms(50, 20, seed)
    chosen = rng.random((2000, 50)).argsort(axis=1)[:, :3]
    X = np.einsum("it,itd->id", rng.standard_normal((2000, 3)), D[chosen])
    return X + 0.03 * X.std() * rng.standard_normal(X.shape), D


def stored(X, chunks, store=None, **options):
    """X as a Zarr array with every chunk written, in memory unless ``store`` is given."""
    config = {"write_empty_chunks": True}
    return zarr.create_array(
        {} if store is None else store, data=X, chunks=chunks, config=config, **options
    )


def in_blocks(X, count, step=7):
    """X in ``count`` blocks, each read ``step`` rows at a time."""
    edges = np.linspace(0, len(X), count + 1).astype(int)
    return as_data(X, plan=Plan(tuple(edges.tolist()), step))


def short_blocks(rows=32):
    """A context in which small inputs are planned as several blocks, as large ones are."""
    return mock.patch("dlms_dist.blocks.plan.BLOCK_ROWS", rows)


def on_threads():
    """A context that steps around any active client."""
    return dask.config.set(scheduler="threads")


def chunkings(shape, pieces=6):
    """Chunk shapes that cut each axis into at most ``pieces``."""
    return st.tuples(*(st.integers(-(-size // pieces), size) for size in shape))


@st.composite
def plans(draw, n_rows, most=9):
    """Any blocks over ``n_rows`` rows, read in pieces of any height."""
    cuts = draw(st.sets(st.integers(1, n_rows), max_size=most - 1))
    return Plan(tuple(sorted({0, n_rows} | cuts)), draw(st.integers(1, n_rows)))
