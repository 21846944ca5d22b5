"""From embedded rows to all that a model keeps: the rounds, the strangers and the anchors."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.plan import require_memory
from dlms_dist.blocks.runners import Runner, Threads
from dlms_dist.solvers.clustering.anchors import Anchors, make_anchors, make_cells, make_tree
from dlms_dist.solvers.clustering.checkpoint import ClusteringCheckpoint
from dlms_dist.solvers.clustering.engine import Engine, Lesson
from dlms_dist.solvers.clustering.graph import without_gaps
from dlms_dist.solvers.clustering.kmeans import around_centres
from dlms_dist.solvers.clustering.search import in_search_blocks
from dlms_dist.solvers.clustering.strangers import find_strangers
from dlms_dist.solvers.common.pairs import Pairs, together

#: The bytes that the client and its scheduler hold at most for each row and each pair, and that one
#: task holds for each row of all blocks.
CLIENT_ROW_BYTES, CLIENT_PAIR_BYTES, TASK_ROW_BYTES = 300, 400, 80


@dataclass(frozen=True)
class Found:
    """``cells`` are each row's leaf of the tree ``merges``, and ``clusters`` each leaf's cluster.

    A stranger's cell is -1. The clustered space is ``on_sphere((rows - centre) @ whitening)``.
    """

    centre: np.ndarray
    whitening: np.ndarray
    cells: np.ndarray
    clusters: np.ndarray
    merges: np.ndarray
    anchors: Anchors
    confidence: np.ndarray
    doubts: np.ndarray
    noise: float


def require_room(runner: Runner, n_rows: int, n_pairs: int) -> None:
    """Refuse a job whose few numbers for each row and pair do not fit."""
    what, client = f"clustering {n_rows:,} rows with {n_pairs:,} pairs", Threads()
    needed = CLIENT_ROW_BYTES * n_rows + CLIENT_PAIR_BYTES * n_pairs
    available = client.task_memory * client.threads
    require_memory(needed, available, f"the client of {what}", "use a larger machine")
    advice = "give each thread more memory"
    require_memory(TASK_ROW_BYTES * n_rows, runner.task_memory, f"each task of {what}", advice)


def cluster(
    embedded: Blocks,
    pairs: Pairs,
    known: np.ndarray,
    copies: np.ndarray,
    count: int | None,
    *,
    kmeans: bool,
    seed: int,
    checkpoint: ClusteringCheckpoint | None,
) -> Found:
    """Cluster rows that each stand for so many ``copies``. Without ``count``, some may fit none."""
    engine = Engine(in_search_blocks("metric-embed", embedded), pairs, known, count, seed)
    del embedded  # the workers need not keep it
    lesson = checkpoint.lesson(count) if checkpoint else Lesson()
    result = engine.solve(lesson, partial(checkpoint.save_lesson, count) if checkpoint else None)
    if kmeans:
        result = around_centres(result, engine.ends, known)
    labels, strangers = result.labels, np.zeros(len(known), bool)
    if count is None:
        vouched = known >= 0
        vouched[pairs.must[together(labels, pairs.must)]] = True
        strangers = find_strangers(result, copies, vouched)
        labels = without_gaps(np.where(strangers, labels.max() + 1, labels))
    count = int(labels[~strangers].max()) + 1
    cells = make_cells(result, engine.ends, labels)
    clusters = np.zeros(cells.max() + 1, np.int32)
    clusters[cells] = labels
    merges, clusters = make_tree(result, cells, clusters, count), clusters[clusters < count]
    return Found(
        engine.metric.centre,
        engine.metric.of_embedding(result.whitening),
        np.where(strangers, -1, cells),
        clusters,
        merges,
        make_anchors(result, cells, clusters),
        np.where(strangers, 0, result.confidence).astype(np.float32),
        result.doubts,
        result.lesson.noise,
    )
