"""Dictionary Learning in Optimal Metric Space, distributed with Dask.

Names are imported on first use, so that workers and ``dlms --help`` stay light.
"""

lazy from dlms_dist.api.clustering import cluster_collection
lazy from dlms_dist.api.loading import load
lazy from dlms_dist.api.result import Result
lazy from dlms_dist.deployment.clients import connect, local_client
lazy from dlms_dist.estimators.clustering import ConstrainedClustering
lazy from dlms_dist.estimators.coding import decode, sparse_encode
lazy from dlms_dist.estimators.dictionary import DictionaryLearning
lazy from dlms_dist.estimators.discriminant import DCA, DUCA, separability
lazy from dlms_dist.estimators.dlms import DLMS
lazy from dlms_dist.estimators.folds import held_out_score, split_pairs
lazy from dlms_dist.estimators.interview import Interview
lazy from dlms_dist.estimators.patches import PatchCodes
lazy from dlms_dist.estimators.search import PairSearchCV
lazy from dlms_dist.estimators.sparse_coder import SparseCoder
lazy from dlms_dist.estimators.trace_ratio import TraceRatio
lazy from dlms_dist.io.arrays import open_store
lazy from dlms_dist.solvers.clustering.answers import Answer
lazy from dlms_dist.workflows.ingest import ingest

__version__ = "0.1.0"

__all__ = [
    "DCA",
    "DLMS",
    "DUCA",
    "Answer",
    "ConstrainedClustering",
    "DictionaryLearning",
    "Interview",
    "PairSearchCV",
    "PatchCodes",
    "Result",
    "SparseCoder",
    "TraceRatio",
    "cluster_collection",
    "connect",
    "decode",
    "held_out_score",
    "ingest",
    "load",
    "local_client",
    "open_store",
    "separability",
    "sparse_encode",
    "split_pairs",
]
