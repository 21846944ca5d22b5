"""From embedded rows to all that a model keeps: the rounds, the strangers and the anchors."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.plan import require_memory
from dlms_dist.blocks.runners import Runner, Threads
from dlms_dist.kernels.dense import unit_rows
from dlms_dist.solvers.clustering.anchors import Anchors, make_anchors, make_tree
from dlms_dist.solvers.clustering.answers import Answer, as_pairs, packed
from dlms_dist.solvers.clustering.cells import make_cells, typical_rows
from dlms_dist.solvers.clustering.checkpoint import ClusteringCheckpoint
from dlms_dist.solvers.clustering.confidence import confidence
from dlms_dist.solvers.clustering.engine import Engine, Lesson
from dlms_dist.solvers.clustering.graph import cluster_sums, without_gaps
from dlms_dist.solvers.clustering.kmeans import around_centres
from dlms_dist.solvers.clustering.search import in_search_blocks
from dlms_dist.solvers.clustering.strangers import find_strangers
from dlms_dist.solvers.common.pairs import Pairs, together

#: The bytes that the client and its scheduler hold at most, for each row and each pair.
CLIENT_ROW_BYTES, CLIENT_PAIR_BYTES = 300, 400
#: The same for a task. Refinement sends every row's candidates to every worker.
TASK_ROW_BYTES, TASK_PAIR_BYTES = 160, 64


@dataclass(frozen=True)
class Found:
    """``cells`` are each row's leaf of the tree ``merges``, and ``clusters`` each leaf's cluster.

    Each leaf has a ``typical`` row, and a stranger's cell is -1.
    The clustered space is ``on_sphere((rows - centre) @ whitening)``.
    """

    centre: np.ndarray
    whitening: np.ndarray
    cells: np.ndarray
    clusters: np.ndarray
    typical: np.ndarray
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
    needed = TASK_ROW_BYTES * n_rows + TASK_PAIR_BYTES * n_pairs
    require_memory(needed, runner.task_memory, f"each task of {what}", advice)


class Job:
    """Clusters of ``embedded`` rows that each stand for so many ``copies``.

    Without ``count``, some may fit none. With ``kmeans``, they end around centres.
    """

    def __init__(
        self,
        embedded: Blocks,
        pairs: Pairs,
        suspects: np.ndarray,
        known: np.ndarray,
        copies: np.ndarray,
        count: int | None,
        *,
        kmeans: bool,
        seed: int,
    ) -> None:
        rows = in_search_blocks("metric-embed", embedded)
        self._engine = Engine(rows, pairs, suspects, known, count, seed)
        self._copies, self._kmeans = copies, kmeans

    def run(self, answers: Sequence[Answer], checkpoint: ClusteringCheckpoint | None) -> Found:
        """The same ``answers`` give the same clusters, whatever was run before."""
        engine, lesson, keep = self._engine, Lesson(), None
        if checkpoint:
            key = f"{engine.count} {hashlib.sha256(packed(answers).tobytes()).hexdigest()}"
            lesson, keep = checkpoint.lesson(key), partial(checkpoint.save_lesson, key)
        result = engine.solve(answers, lesson, keep)
        if self._kmeans:
            result = around_centres(result, engine.ends)
        space, labels, strangers = result.space, result.labels, np.zeros(len(result.labels), bool)
        if engine.count is None:
            must, vouched = as_pairs(answers, engine.pairs).must, engine.known >= 0
            vouched[must[together(labels, must)]] = True
            strangers = find_strangers(result, self._copies, vouched)
            labels = without_gaps(np.where(strangers, labels.max() + 1, labels))
        count, noise = int(labels[~strangers].max()) + 1, result.lesson.noise
        cells = make_cells(space.graph, engine.ends, space.tree, space.ranks, labels, noise)
        sums = cluster_sums("anchors-means", space.rows, cells).gather("anchors-means")[0]
        typical = typical_rows(space.rows, cells, unit_rows(sums))
        clusters = labels[typical]
        placed = slice(np.count_nonzero(clusters < count))
        sure = confidence(space, labels, result.votes, answers)
        return Found(
            engine.metric.centre,
            engine.metric.of_embedding(space.whitening),
            np.where(strangers, -1, cells),
            clusters[placed],
            typical[placed],
            make_tree(space, cells, clusters, count),
            make_anchors(space, cells, sums[placed], clusters[placed]),
            np.where(engine.known >= 0, 1, sure * ~strangers).astype(np.float32),
            result.doubts,
            noise,
        )
