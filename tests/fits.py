"""One small fit of several blocks and iterations, for the tests that disturb it."""

from contextlib import contextmanager

import dask
import numpy as np

from dlms_dist import DLMS
from dlms_dist.progress import Iteration, Tasks, listen
from tests import rigs
from tests.scores import draw_pairs


class Job:
    """A store in ``folder``, its pairs, and the model that an undisturbed fit on threads gives."""

    def __init__(self, folder):
        self.store = folder / "rows.zarr"
        self.pairs = draw_pairs(rigs.make_store(self.store, 8400, 512, 700), 8400, 1)
        with dask.config.set(scheduler="threads"):
            self.expected = self.fit()

    def fit(self, X=None, **settings):
        model = DLMS(**{"n_components": 8, "max_iter": 3, "tol": 0, "random_state": 0} | settings)
        return model.fit(self.store if X is None else X, **self.pairs)


def assert_same_bits(model, expected):
    names = [name for name in vars(expected) if name.endswith("_")]
    assert "objective_" in names
    for name in names:
        np.testing.assert_array_equal(getattr(model, name), getattr(expected, name), name)


def assert_same_clusters(model, expected):
    for name in ("labels_", "confidence_", "whitening_", "doubts_", "anchors_", "hierarchy_"):
        np.testing.assert_equal(getattr(model, name), getattr(expected, name), name)


@contextmanager
def after_iteration(number, action):
    """Call ``action`` once iterate ``number`` is measured and saved. It must come to that."""
    reached = []

    def listener(event):
        if isinstance(event, Iteration) and event.number == number and not reached:
            reached.append(True)
            action()

    with listen(listener):
        yield
    assert reached


def rounds_of(fit):
    """The names of the rounds that ``fit`` runs."""
    with listen((events := []).append):
        fit()
    return [e.name for e in events if isinstance(e, Tasks) and e.done == e.total]


def interrupt():
    raise KeyboardInterrupt
