"""Clusters that no edge connects are joined if their rows are as alike as classmates."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from dlms_dist.solvers.clustering.islands import join_islands
from dlms_dist.solvers.common.pairs import check_pairs
from tests.graphs import graph_of, unit_blocks

RNG = np.random.default_rng(0)
#: Two classes of four tight islands each, and then forty looser classes of one.
CLUSTERS = np.repeat(np.arange(48), 20).astype(np.int32)
LABELS = np.where(CLUSTERS < 8, CLUSTERS // 4, CLUSTERS)
STYLES = 0.3 * RNG.normal(size=(48, 64))[CLUSTERS] + 0.05 * RNG.normal(size=(960, 64))
SPREAD = np.where(CLUSTERS[:, None] < 8, STYLES, 0.5 * RNG.normal(size=(960, 64)))
ROWS = RNG.normal(size=(48, 64))[LABELS] + SPREAD


def joined(n_blocks=3, must=None, cannot=None):
    pairs = check_pairs(must, cannot, len(ROWS))
    rows, graph = unit_blocks(ROWS, n_blocks), graph_of(ROWS, n_blocks, pairs)
    return join_islands(rows, graph, CLUSTERS, pairs, pairs.must, np.random.default_rng(0))


@pytest.mark.parametrize("n_blocks", [1, 5])
def test_islands_join_and_classes_stay_apart(n_blocks):
    assert adjusted_rand_score(LABELS, joined(n_blocks)) == 1


def test_cannot_links_keep_an_island_apart():
    found = joined(cannot=[(0, 20), (1, 40), (2, 60)])
    assert found[0] != found[20] == found[40] == found[60]


def test_so_do_many_must_links_that_never_leave_it():
    found = joined(must=[(row, row + 1) for row in range(19)])
    assert found[0] != found[20] == found[40] == found[60]
