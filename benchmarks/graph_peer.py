"""The usual way to cluster with no count: RCA whitening, faiss neighbours, and Infomap."""

import faiss  # before infomap, which otherwise crashes: the two share SWIG's iterator type
import infomap
import numpy as np
from sklearn.covariance import shrunk_covariance
from sklearn.preprocessing import normalize

#: Up to this many rows, the search is exact.
EXACT_ROWS = 50_000


def whitened(rows, must_link, shrinkage=0.1):
    """Unit rows, after whitening what varies between the ends of the must-links."""
    if len(must_link):
        gaps = rows[must_link[:, 0]] - rows[must_link[:, 1]]
        variances, axes = np.linalg.eigh(shrunk_covariance(gaps.T @ gaps, shrinkage))
        rows = rows @ (axes / np.sqrt(variances)).astype(np.float32)
    return normalize(rows)


def neighbours(units, count):
    """The cosines and numbers of each row's nearest others."""
    kind = "Flat" if len(units) <= EXACT_ROWS else "IVF1024,Flat"
    index = faiss.index_factory(units.shape[1], kind, faiss.METRIC_INNER_PRODUCT)
    if not index.is_trained:
        index.train(units)
        index.nprobe = 16
    index.add(units)
    return [part[:, 1:] for part in index.search(units, count + 1)]


def communities(cosines, nearest, floor):
    """Each row's module over the edges with a cosine above ``floor``, or -1 if it has none."""
    rows, places = np.nonzero(cosines > floor)
    network = infomap.Network()
    network.add_links(np.column_stack([rows, nearest[rows, places], cosines[rows, places]]))
    modules = infomap.run(network, two_level=True).modules()
    return np.array([modules.get(row, -1) for row in range(len(nearest))])
