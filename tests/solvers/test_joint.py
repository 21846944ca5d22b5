"""``DLMS`` and ``TraceRatio`` against the dense version, and what an iteration costs."""

from collections import Counter
from itertools import islice, pairwise

import dask
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose
from scipy.linalg import orth, subspace_angles
from sklearn.metrics import roc_auc_score
from zarr.storage import MemoryStore, WrapperStore

from dlms_dist import DLMS, DictionaryLearning, TraceRatio
from dlms_dist.kernels.coders import Rule
from dlms_dist.kernels.codes import to_csr
from dlms_dist.solvers.common.pairs import check_pairs
from dlms_dist.solvers.dlms.joint import Settings, Solver
from dlms_dist.solvers.dlms.objective import Objective
from tests import dense
from tests.cases import blobs, in_blocks, pairs_of, stored

X, LABELS = blobs(90, 30)
PAIRS = pairs_of(LABELS, 200)
K, ATOMS, T = 5, 8, 2
WEIGHTS = [
    {"pair_weight": 10.0, "ridge": 1.0, "shrinkage": 1.0},
    {"pair_weight": 2.0, "ridge": 0.1, "shrinkage": 0.4},
    {"pair_weight": 1.0, "ridge": 0.0, "shrinkage": 0.0},
]


def solver_for(weights, update="bcd", init="random", step=None, ratio=None):
    settings = Settings(K, ATOMS, Rule("omp", T), update, init, step)
    pairs = check_pairs(*PAIRS.values(), len(X))
    seed = DLMS(random_state=0)._seed()
    return Solver(in_blocks(X, 3), pairs, Objective(**weights, ratio=ratio), settings, seed)


def iterates(solver, count):
    """P, Y and D at the start and after each iteration."""
    return [
        (
            state.frame.projection,
            to_csr(state.coding.codes.gather("t"), ATOMS).toarray(),
            state.dictionary,
        )
        for state in islice(solver.iterate(solver.start(), 0), count + 1)
    ]


@pytest.mark.parametrize("weights", WEIGHTS)
def test_the_gradient_agrees_with_finite_differences(weights):
    solver, model = solver_for(weights), dense.Model(X, K, **PAIRS, **weights)
    state = solver.start()
    P, D = state.frame.projection, state.dictionary
    G = solver.gradient(P, state.frame.projected.persist("test"), state.coding, D, state.objective)
    Y = dense.pursue(model.X @ P, D, T)
    slopes = [
        (model.objective(P + nudge, Y, D) - model.objective(P - nudge, Y, D)) / 2e-6
        for nudge in 1e-6 * np.eye(P.size).reshape(-1, *P.shape)
    ]
    # By the quotient rule, J's derivative is 2 G over its denominator.
    assert_allclose(2 * G.ravel() / model.terms(P, Y, D)[1], slopes, atol=1e-6)


@pytest.mark.parametrize("ratio", [None, 0.7])
@pytest.mark.parametrize("weights", WEIGHTS[1:])
def test_the_fixed_step_is_the_papers_algorithm_3(weights, ratio):
    options = {"dict_update": "ksvd", "init": "random", "step": 0.5, "ratio": ratio, "tol": 0}
    start, end = (
        DLMS(K, ATOMS, T, max_iter=count, random_state=0, **options, **weights).fit(
            in_blocks(X, 3), **PAIRS
        )
        for count in (0, 3)
    )
    model, P, D = dense.Model(X, K, **PAIRS, **weights), start.components_.T, start.dictionary_
    for recorded in end.objective_[:-1]:
        Y = dense.pursue(model.X @ P, D, T)
        value = model.objective(P, Y, D, ratio)
        assert_allclose(recorded, value)
        Y, D = dense.ksvd(model.X @ P, Y, D)
        P = model.fixed_step(P, Y, D, ratio or value, 0.5)
    assert end.n_iter_ == 3
    assert_allclose(end.components_, P.T, atol=1e-9)
    assert_allclose(end.dictionary_, D, atol=1e-9)


@pytest.mark.parametrize("weights", WEIGHTS)
def test_the_found_step_is_the_best_in_its_span(weights):
    model, before = dense.Model(X, K, **PAIRS, **weights), []
    for (P, Y, D), (found, _, atoms) in pairwise(iterates(solver_for(weights), 3)):
        G = model.gradient(P, Y, dense.bcd(model.X @ P, Y, D), model.objective(P, Y, D))
        best = model.best_within(orth(np.hstack([P, G, *before])), K, Y)
        assert subspace_angles(found, best).max() < 1e-3
        fitted = np.linalg.pinv(Y) @ model.X @ found
        assert_allclose(atoms, fitted / np.linalg.norm(fitted, axis=1, keepdims=True), atol=1e-9)
        before = [P]


@pytest.mark.parametrize("init", ["pca", "random"])
@pytest.mark.parametrize("update", ["bcd", "ksvd"])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_each_recorded_objective_is_j_and_none_rises(weights, update, init):
    options = {"dict_update": update, "init": init, "max_iter": 5, "tol": 0, "random_state": 0}
    fitted = DLMS(K, ATOMS, T, **options, **weights).fit(X, **PAIRS)
    model = dense.Model(X, K, **PAIRS, **weights)
    steps = iterates(solver_for(weights, update, init), 5)
    assert_allclose(fitted.objective_, [model.objective(*step) for step in steps])
    assert (np.diff(fitted.objective_) < 0).all()
    P, Y, D = steps[-1]
    assert (np.count_nonzero(Y, axis=1) <= T).all()
    assert fitted.objective_[-1] <= model.objective(P, dense.pursue(model.X @ P, D, T), D) + 1e-12
    assert_allclose(fitted.components_, P.T, atol=1e-8)
    assert_allclose(fitted.components_ @ fitted.components_.T, np.eye(K), atol=1e-12)


@pytest.mark.parametrize("weights", WEIGHTS)
def test_trace_ratio_reaches_the_global_optimum(weights):
    weights = weights | {"pair_weight": 1}
    model = dense.Model(X, K, **PAIRS, **weights)
    fitted = TraceRatio(K, ridge=weights["ridge"], shrinkage=weights["shrinkage"], random_state=0)
    fitted.set_params(tol=1e-9, max_iter=300).fit(X, **PAIRS)
    best = model.objective(model.best_within(np.eye(30), K))
    assert_allclose(fitted.objective_[-1], best, rtol=1e-5)
    assert_allclose(fitted.objective_[-1], model.objective(fitted.components_.T))


def test_a_fit_says_why_it_stopped():
    stopped = DLMS(K, init="random", tol=0.01, random_state=0).fit(X, **PAIRS)
    falls = -np.diff(stopped.objective_) / stopped.objective_[:-1]
    assert stopped.stop_reason_ == "tol" and falls[-1] < 0.01 <= falls[:-1].min()
    assert DLMS(K, max_iter=0).fit(X).stop_reason_ == "max_iter"
    assert TraceRatio(2, tol=0, max_iter=99).fit(X[:, :3], **PAIRS).stop_reason_ == "stationary"


def test_results_and_scores_follow_their_definitions():
    model = DLMS(K, ATOMS, T, random_state=0).fit(X, **PAIRS)
    centred = X - X.mean(axis=0)
    Z = centred @ model.components_.T
    Y = dense.pursue(Z, model.dictionary_, T)
    assert_allclose(model.transform(X), Z, atol=1e-12)
    assert_allclose(model.encode(X).toarray(), Y, atol=1e-10)
    assert_allclose(model.transform(model.inverse_transform(Z)), Z, atol=1e-12)
    left = centred - Y @ model.dictionary_ @ model.components_
    assert_allclose(model.score(X), 1 - np.square(left).sum() / np.square(centred).sum())
    links = np.vstack(list(PAIRS.values()))
    different = LABELS[links[:, 0]] != LABELS[links[:, 1]]
    lengths = np.linalg.norm(Z[links[:, 0]] - Z[links[:, 1]], axis=1)
    assert_allclose(model.score(X, **PAIRS), roc_auc_score(different, lengths))


def counted_reads(estimator, memory):
    """How often a fit reads each chunk of a store of 4 MB."""
    reads = Counter()

    class Counting(WrapperStore):
        async def get(self, key, prototype, byte_range=None):
            reads[key] += key.startswith("c/")
            return await self._store.get(key, prototype, byte_range)

    rows, labels = blobs(2048, 256)
    stored(rows, (128, 256), store := MemoryStore())
    with dask.config.set({"dlms.memory": memory, "num_workers": 2}):
        array = zarr.open_array(Counting(store.with_read_only(True)), mode="r")
        estimator.set_params(tol=0, random_state=0).fit(array, **pairs_of(labels, 2048))
    assert estimator.n_iter_ == estimator.max_iter
    return max(reads.values())


@pytest.mark.parametrize(
    ("estimator", "per_iteration"),
    [
        (DLMS(4, shrinkage=0.5), 2),
        (DLMS(4, dict_update="ksvd", step=0.1), 2),
        (TraceRatio(4, init="random"), 2),
        (DictionaryLearning(8, 2), 1),
    ],
)
def test_reads_of_the_store(estimator, per_iteration):
    # The start reads the sample, which is all of so small a store, and then every row.
    assert counted_reads(estimator.set_params(max_iter=0), "8MB") == 2
    assert counted_reads(estimator.set_params(max_iter=2), "8MB") == 2 + 2 * per_iteration
    assert counted_reads(estimator, "1GB") == 1


def test_tasks_grow_about_linearly_with_the_blocks():
    def tasks_per_block(count):
        sizes = []

        def counting(graph, keys, **options):
            sizes.append(len(graph))
            return dask.get(graph, keys)

        rows, labels = blobs(16 * count, 6)
        with dask.config.set(scheduler=counting):
            model = DLMS(2, shrinkage=0.5, max_iter=1, random_state=0)
            model.fit(in_blocks(rows, count, step=16), **pairs_of(labels, len(rows)))
        return sum(sizes) / count

    # The square would give 16.
    assert tasks_per_block(256) < 1.6 * tasks_per_block(16)


def test_no_matrix_is_as_large_as_d_by_d_or_pairs_by_d():
    import tracemalloc

    rows = np.random.default_rng(0).integers(256, size=(300, 20_000), dtype=np.uint8)
    pairs = pairs_of(np.arange(300) % 2, 20_000)
    model = DLMS(4, shrinkage=0.5, max_iter=1, random_state=0).fit(rows[:, :50], **pairs)
    tracemalloc.start()
    with dask.config.set(scheduler="sync"):
        model.fit(rows, **pairs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # In float32 those would take 1,600 MB and 640 MB.
    assert peak < 50e6
