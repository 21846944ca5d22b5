"""Data frames and image layouts that would be misread are refused, with their cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray
from numpy.testing import assert_array_equal

from dlms_dist import DCA, DLMS, ConstrainedClustering, DictionaryLearning, PatchCodes, TraceRatio
from tests.cases import blobs, pairs_of

X, LABELS = blobs(60, 6)
PAIRS = pairs_of(LABELS, 80)
FRAME = pd.DataFrame(X, columns=list("abcdef"))
SHUFFLED = FRAME.sample(frac=1, random_state=0)
ORDER = SHUFFLED.index.to_numpy()


@pytest.mark.parametrize("kind", [ConstrainedClustering, DLMS, TraceRatio])
@pytest.mark.parametrize(
    "frame",
    [
        SHUFFLED,
        FRAME.set_axis(range(1, 61)),
        FRAME.set_axis(range(0, 120, 2)),
        xarray.DataArray(X, {"item": ORDER}, ("item", "feature")),
    ],
)
def test_pairs_on_a_frame_with_its_own_numbers_are_refused(kind, frame):
    with pytest.raises(ValueError, match="index"):
        kind().fit(frame, **PAIRS)


def test_an_index_is_no_obstacle_where_it_cannot_be_meant():
    expected = TraceRatio(2, random_state=0).fit(X, **PAIRS)
    for frame in (FRAME, FRAME.rename(index="row{}".format), pl.DataFrame(X)):
        model = TraceRatio(2, random_state=0).fit(frame, **PAIRS)
        np.testing.assert_allclose(model.components_, expected.components_, atol=1e-9)
    assert len(ConstrainedClustering(4).fit_predict(SHUFFLED)) == 60


def test_labels_in_another_order_than_the_frame_are_refused():
    labels = pd.Series(LABELS)
    with pytest.raises(ValueError, match="y has X's index in another order"):
        DCA().fit(SHUFFLED, labels)
    with pytest.raises(ValueError, match="known_labels has X's index in another order"):
        ConstrainedClustering(4).fit(SHUFFLED, known_labels=labels)
    assert_array_equal(DCA().fit(SHUFFLED, labels.loc[ORDER]).classes_, range(4))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", ORDER * 7),
        ("patientId", LABELS),
        ("image_id", ORDER * 7.0),
        ("Unnamed: 0", ORDER * 7),
        ("nr", ORDER + 1),
        ("sku", np.arange(60) ** 2),
    ],
)
def test_an_id_column_is_refused(make, name, values):
    model = DictionaryLearning()
    with pytest.raises(ValueError, match=f"column '{name}' looks like an id"):
        model.fit(make(FRAME.to_dict("list") | {name: values}))
    assert not hasattr(model, "n_features_in_")


def test_features_that_resemble_ids_are_kept():
    frame = FRAME.assign(grid=LABELS, price=ORDER**2, index=X[:, 0] + 1, lipid=ORDER % 7)
    assert DCA().fit(frame, LABELS).n_features_in_ == 10


@pytest.mark.parametrize("kind", [ConstrainedClustering, PatchCodes, DLMS])
@pytest.mark.parametrize("shape", [(3, 8, 12), (1, 8, 8), (6, 16, 16)])
def test_images_with_channels_first_are_refused(kind, shape):
    with pytest.raises(ValueError, match="channels first"):
        kind().fit(np.ones((20, *shape)))


@pytest.mark.parametrize("shape", [(3, 8, 3), (8, 8, 30), (3, 8)])
def test_other_small_shapes_are_kept(shape):
    images = np.random.default_rng(0).random((60, *shape))
    assert DCA().fit(images, LABELS).item_shape_ == shape
