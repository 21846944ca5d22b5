"""The example notebook, the live view and the plots."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError

import dlms_dist
from dlms_dist import DLMS, DictionaryLearning, PatchCodes, TraceRatio
from dlms_dist.report import notebook, plots

EXAMPLE = Path(__file__).parents[2] / "examples" / "digits.ipynb"
IMAGES = load_digits(n_class=3).images[:150]


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture
def frames(monkeypatch):
    """Each state of the view's one output."""
    shown = []

    class Output:
        def __init__(self, html, display_id):
            self.update(html)

        def update(self, html):
            shown.append(html.data)

    monkeypatch.setattr(notebook, "display", Output)
    return shown


def test_the_example_notebook_runs(tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    document = nbformat.read(EXAMPLE, as_version=4)
    nbclient.execute(document, cwd=str(tmp_path), timeout=600)
    outputs = [output for cell in document.cells for output in cell.get("outputs", [])]
    shown = [output.get("data", {}) for output in outputs]
    assert sum("image/png" in data for data in shown) == 4
    views = [data["text/html"] for data in shown if "<progress" in data.get("text/html", "")]
    assert len(views) == 2
    for view in views:
        assert "Finished" in view
        assert "<polyline" in view
        assert re.search(r'href="http://127\.0\.0\.1:\d+/status"', view)
    printed = "".join(output.get("text", "") for output in outputs)
    before, after = map(float, re.findall(r"Rand index: ([\d.]+)", printed))
    assert min(before, after) > 0.8  # k-means on the pixels gets 0.67
    assert not list(tmp_path.iterdir())


def test_the_view_draws_each_iteration_as_it_comes(frames, monkeypatch):
    monkeypatch.setattr(notebook, "_REDRAW_SECONDS", 0)
    with notebook.watch() as view:
        TraceRatio(4, init="random", max_iter=5, tol=0, random_state=0).fit(IMAGES)
        frames.clear()
        model = DLMS(4, init="random", max_iter=3, tol=0, random_state=0).fit(IMAGES)
    assert view.objective == model.objective_.tolist()
    assert {frame.count("<circle") for frame in frames if "DLMS:" in frame} == {1, 2, 3, 4}
    assert any("<code>reduce-gradient</code>" in frame for frame in frames)
    assert "Finished" in frames[-1]
    assert "dashboard" not in frames[-1]


def test_the_view_says_when_a_fit_fails_and_then_stops_listening(frames):
    with pytest.raises(ValueError, match="NaN"), notebook.watch():
        DLMS().fit(np.full((9, 4), np.nan))
    DLMS(2).fit(IMAGES)
    assert "Stopped" in frames[-1]


def first_tile(figure):
    """The top left of an 8 x 8 picture's sheet, from -1 to 1."""
    return figure.axes[0].images[0].get_array()[:64:8, :64:8, 0] / 127.5 - 1


def test_plots_show_the_models_own_numbers():
    model = DLMS(6, 10, random_state=0).fit(IMAGES)
    alone = DictionaryLearning(10, random_state=0).fit(IMAGES)
    for figure, vector in (
        (plots.plot_components(model), model.components_[0]),
        (plots.plot_atoms(model), model.dictionary_[0] @ model.components_),
        (plots.plot_atoms(alone), alone.dictionary_[0]),
    ):
        expected = vector.reshape(8, 8) / np.abs(vector).max()
        np.testing.assert_allclose(first_tile(figure), expected, atol=0.01)
    (line,) = plots.plot_convergence(model).axes[0].lines
    np.testing.assert_array_equal(line.get_ydata(), model.objective_)


def test_colour_patch_atoms_are_drawn_in_colour():
    images = np.random.default_rng(0).random((20, 8, 8, 3))
    axes = plots.plot_atoms(PatchCodes(8, random_state=0).fit(images)).axes[0]
    assert axes.get_title() == "Patch atoms"
    assert np.ptp(axes.images[0].get_array()[..., :3], axis=2).any()


def test_cluster_plots_have_a_row_and_a_colour_for_each_cluster():
    model = dlms_dist.ConstrainedClustering(3, random_state=0).fit(IMAGES)
    assert len(plots.plot_clusters(model, IMAGES, max_clusters=2).axes[0].images) == 2 * 12
    colours = plots.plot_map(model, IMAGES).axes[0].collections[0].get_facecolors()
    assert len(np.unique(colours, axis=0)) == 3
    assert len(np.unique(np.c_[colours, model.labels_], axis=0)) == 3
    with pytest.raises(ValueError, match="flat rows"):
        plots.plot_clusters(model, IMAGES.reshape(150, -1))


@pytest.mark.parametrize(("count", "lines"), [(5, 4), (150, 1)])
def test_plots_keep_unplaced_items_apart(count, lines):
    model = dlms_dist.ConstrainedClustering(3, random_state=0).fit(IMAGES)
    model.labels_[:count], model.confidence_[:count] = -1, 0
    titles = [t.get_text() for t in plots.plot_clusters(model, IMAGES).axes[0].get_yticklabels()]
    assert titles[lines - 1 :] == [f"no cluster ({count} items)"]
    figure = plots.plot_map(model, IMAGES)
    assert [text.get_text() for text in figure.legends[0].texts] == titles[-1:]
    assert "-1" not in [text.get_text() for text in figure.axes[0].texts]
    assert len(np.unique(figure.axes[0].collections[0].get_facecolors(), axis=0)) == lines


def test_plots_name_what_is_missing():
    with pytest.raises(NotFittedError):
        plots.plot_atoms(DLMS())
    with pytest.raises(ValueError, match="this TraceRatio has no atoms"):
        plots.plot_atoms(TraceRatio(2).fit(IMAGES))
