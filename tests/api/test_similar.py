"""Neighbours and duplicates, from Python and as commands."""

import io
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

from dlms_dist import ConstrainedClustering, cluster_collection, load
from dlms_dist.blocks.plan import Plan
from dlms_dist.blocks.sources import as_data
from dlms_dist.workflows.similar import nearest
from tests.commands import kind_of


@given(st.integers(1, 60), st.sets(st.integers(1, 59)), st.integers(1, 70), st.integers(0, 99))
def test_the_search_is_exact_in_any_blocks(n, cuts, count, seed):
    rng = np.random.default_rng(seed)
    points = rng.integers(-2, 3, size=(n, 3)) / 4  # with many ties, which go by row number
    plan, row = Plan((0, *sorted(cut for cut in cuts if cut < n), n), 7), seed % n
    rows, cosines = nearest(as_data(points.astype(np.float16), plan=plan), row, count)
    expected = sorted(set(range(n)) - {row}, key=lambda r: (-points[r] @ points[row], r))[:count]
    assert rows.tolist() == expected
    np.testing.assert_array_equal(cosines, points[expected] @ points[row])


def test_neighbours_are_in_the_learned_metric_and_computed_once(rows, monkeypatch):
    result = cluster_collection(rows[0], pairs="pairs.csv")
    search = NearestNeighbors(metric="cosine").fit(result.model.transform(rows[0]))
    distances, expected = search.kneighbors(n_neighbors=20)
    result.neighbours(0)
    monkeypatch.setattr(ConstrainedClustering, "transform", lambda *_: pytest.fail("again"))
    for item in (3, 239):
        found = result.neighbours(item, 8)
        assert set(found["item"]) <= set(expected[item])
        np.testing.assert_allclose(found["similarity"], 1 - distances[item, :8], atol=2e-3)
        np.testing.assert_array_equal(found["cluster"], result.model.labels_[found["item"]])
    with pytest.raises(ValueError, match="'240' is out of range"):
        result.neighbours(240)


def test_the_command_needs_neither_the_images_nor_their_features(dlms, photos, client):
    dlms("cluster photos --pairs pairs.csv --out result")
    expected = load("result").neighbours("kind1/3.png", 5)
    assert set(expected["item"].map(kind_of)) == {1}
    shutil.rmtree("photos")
    shutil.rmtree("result/images.zarr")
    dlms("recut result --clusters 2 --out two")
    for command in ("neighbours result", f"neighbours --scheduler {client.scheduler.address} two"):
        found = pd.read_csv(io.StringIO(dlms(f"{command} kind1\\3 --count 5")))
        assert list(found["item"]) == list(expected["item"])
    prefixes = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert "search" in prefixes
    dlms("neighbours result kind1/3.pgn", "did you mean 'kind1/3.png'")
    dlms("neighbours result kind1/3.png --out result/clusters.csv --overwrite", "command reads")


def test_a_result_outlasts_the_client_that_made_it(photos, client):
    with Client(client.scheduler.address):
        result = cluster_collection("photos", n_clusters=3)
        assert result._repr_html_()
        there = result.neighbours("kind2/5.png", 14)
        assert result._units.runner.client
    assert set(there["item"].map(kind_of)) == {2}
    pd.testing.assert_frame_equal(result.neighbours("kind2/5.png", 14), there)


def test_a_result_never_searches_the_one_that_replaced_it(rows):
    first = cluster_collection("rows.npy", out="result")
    expected = load("result").neighbours(5)
    cluster_collection(rows[0][::-1], out="result", overwrite=True)
    pd.testing.assert_frame_equal(first.neighbours(5), expected)


def test_exact_and_near_copies(dlms):
    rng = np.random.default_rng(0)
    X = 3 * rng.normal(size=(4, 30))[np.arange(200) % 4] + rng.normal(size=(200, 30))
    X[[50, 90]], X[120] = X[7], X[7] + 0.01 * rng.normal(size=30)
    X[30], X[199] = X[31] + 0.01 * rng.normal(size=30), X[198]
    np.save("rows.npy", X)
    # Rows that an answer tells apart are copies all the same.
    found = cluster_collection("rows.npy", pairs=[(198, 199, False)], out="result").duplicates()
    assert list(found["item"]) == [7, 50, 90, 120, 30, 31, 198, 199]
    assert list(found["group"]) == [0, 0, 0, 0, 1, 1, 2, 2]
    assert list(found["exact"]) == [True, True, True, False, False, False, True, True]
    os.remove("rows.npy")
    assert "8 items are in 3 groups" in dlms("duplicates result --out copies.csv")
    assert dlms("duplicates result") == Path("copies.csv").read_text()
    columns = ["item", "group", "exact"]
    assert pd.read_csv("copies.csv")[columns].values.tolist() == found[columns].values.tolist()


def test_no_copies(rows):
    found = cluster_collection(rows[0]).duplicates()
    assert (len(found), list(found)) == (0, ["item", "group", "exact", "cluster", "confidence"])
