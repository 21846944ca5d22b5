"""Matplotlib figures of fitted models. Each function returns its figure."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from dlms_dist.estimators.base import take_in
from dlms_dist.report import learned
from dlms_dist.report.charts import colour
from dlms_dist.report.survey import TYPICAL, Survey
from dlms_dist.workflows.result import Collection


def plot_convergence(model: Any) -> Figure:
    """The objective at the start and after each iteration, of a solver or a clustering's."""
    check_is_fitted(model)
    solver = getattr(model, "embedding_", model)
    if not hasattr(solver, "objective_"):
        raise ValueError(f"this {type(model).__name__} has no objective to plot")
    figure, axes = plt.subplots(figsize=(5, 3), layout="constrained")
    axes.plot(solver.objective_, marker="o", markersize=4)
    axes.set(xlabel="iteration", ylabel="objective", title=type(solver).__name__)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def plot_components(model: Any) -> Figure:
    """The first 64 components: pictures if the model sees images' pixels, else coloured rows."""
    check_is_fitted(model)
    return _draw(learned.components(model), model, "components")


def plot_atoms(model: Any) -> Figure:
    """The first 64 atoms: of the patches if the model has those, else of whole items."""
    check_is_fitted(model)
    return _draw(learned.patch_atoms(model) or learned.atoms(model), model, "atoms")


def plot_clusters(model: Any, X: Any, *, max_clusters: int = 20) -> Figure:
    """The most typical and most doubtful images of the largest clusters. X is the fitted data.

    A last line has a random few of the images that fit no cluster, if there are any.
    """
    check_is_fitted(model)
    data = take_in(X)
    if len(data.item_shape) == 1:
        raise ValueError("X has flat rows: give it the shape (n, h, w[, c]), or use plot_map")
    survey = Survey(model, data)
    largest = sorted(survey.galleries, key=lambda gallery: -gallery.size)
    galleries = sorted(largest[:max_clusters], key=lambda gallery: gallery.cluster)
    cells = [
        (row, first + column, line)
        for line, gallery in enumerate(galleries)
        for first, rows in ((0, gallery.typical), (TYPICAL + 0.5, gallery.doubtful))
        for column, row in enumerate(rows)
    ]
    titles = [f"{gallery.cluster} ({gallery.size:,} items)" for gallery in galleries]
    if len(unplaced := survey.some_unplaced(TYPICAL)):
        cells += [(row, column, len(titles)) for column, row in enumerate(unplaced)]
        titles.append(f"no cluster ({len(survey.unplaced):,} items)")
    pictures = Collection(data, "").pictures([cell[0] for cell in cells], 96) or []
    figure, axes = plt.subplots(figsize=(8, 0.4 + 0.55 * len(titles)), layout="constrained")
    for picture, (_, x, y) in zip(pictures, cells, strict=True):
        across, down = 0.47 * np.array(picture.size) / max(picture.size)
        axes.imshow(picture.convert("RGB"), extent=(x - across, x + across, y + down, y - down))
    axes.set(xlim=(-0.5, 1.5 * TYPICAL), ylim=(len(titles) - 0.5, -0.5), frame_on=False)
    axes.set_xticks([TYPICAL / 2 - 0.5, 1.25 * TYPICAL], ["most typical", "most doubtful"])
    axes.set_yticks(range(len(titles)), titles)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    return figure


def plot_map(model: Any, X: Any) -> Figure:
    """Up to 3,000 items on a 2-D map, coloured by cluster, pale for none. X is the fitted data."""
    check_is_fitted(model)
    survey = Survey(model, take_in(X))
    figure, axes = plt.subplots(figsize=(6, 5), layout="constrained")
    colours = [colour(cluster) for cluster in survey.labels[survey.rows].tolist()]
    x, y = survey.places.T
    axes.scatter(x, y, c=colours, s=10, alpha=0.8, linewidths=0)
    backing = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.7, "linewidth": 0}
    for cluster, index in survey.middles().items():
        axes.text(x[index], y[index], str(cluster), ha="center", va="center", bbox=backing)
    axes.set(xticks=[], yticks=[])
    if count := len(survey.unplaced):
        key = Patch(color=colour(-1), label=f"no cluster ({count:,} items)")
        figure.legend(handles=[key], loc="outside lower right", frameon=False)
    return figure


def _draw(sheet: learned.Sheet | None, model: Any, what: str) -> Figure:
    if sheet is None:
        raise ValueError(f"this {type(model).__name__} has no {what} to plot")
    image = sheet.image()
    width = min(8, image.width / 100 + 1)
    size = (width, 0.4 + width * image.height / image.width)
    figure, axes = plt.subplots(figsize=size, layout="constrained")
    axes.imshow(image)
    shown = len(sheet.vectors)
    axes.set_title(sheet.title + f" (the first {shown} of {sheet.count})" * (shown < sheet.count))
    axes.set_axis_off()
    return figure
