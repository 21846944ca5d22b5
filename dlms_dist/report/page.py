"""``report.html``: one offline file, of bounded size, that shows a clustering."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dlms_dist import __version__
from dlms_dist.estimators.quality import assess
from dlms_dist.io.locations import Location, redact
from dlms_dist.report import charts, learned
from dlms_dist.report.html import data_url, picture_urls, short_texts, write_page
from dlms_dist.report.summary import verdict
from dlms_dist.report.survey import Survey
from dlms_dist.workflows.jobs import Job
from dlms_dist.workflows.result import Clustering, Collection

#: The most pairs shown as broken, and the most shown as likely mistakes.
LISTED_PAIRS = 48
#: Pixels in all small pictures together. Even pure noise then keeps the file under 20 MB.
_PIXELS = 9_000_000
#: Original files that take a moment to decode.
ORIGINAL_BYTES = 20_000_000
_MOST_NOTES = 50
_LONGEST_NAME = 160
_LONGEST_TEXT = 200
_MAP_SIZE = (760, 560)


@dataclass(frozen=True)
class Answer:
    """A pair as it was answered, and the chance that the answer is wrong if that is known."""

    rows: list[int]
    same: bool
    doubt: float | None = None


def write_report(path: Location, clustering: Clustering, job: Job | None = None) -> None:
    """Write the page, whole or not at all. ``job`` is that of the result that it is a part of."""
    collection, model, pairs = clustering.collection, clustering.model, clustering.pairs
    survey = Survey(model, collection.data if collection.has_rows else None)
    unplaced = survey.some_unplaced().tolist()
    n_broken, broken = _broken(clustering)
    mistakes = _mistakes(clustering)
    shown = {row for answer in broken + mistakes for row in answer.rows}.union(unplaced)
    for gallery in survey.galleries:
        shown.update(gallery.typical.tolist(), gallery.doubtful.tolist())
    named = sorted(shown.union(survey.rows.tolist()))
    objective = getattr(model.embedding_, "objective_", None)
    write_page(
        path,
        "report.html",
        version=__version__,
        title=redact(collection.title),
        notes=[redact(note) for note in clustering.notes[:_MOST_NOTES]],
        more_notes=len(clustering.notes[_MOST_NOTES:]),
        seconds=clustering.seconds,
        model=model,
        verdict=verdict(job, model) if job else assess(model.labels_, [], clustering.held_out),
        result=job and shlex.quote(redact(job.folder)),
        cluster_names=getattr(model, "cluster_names_", {}),
        survey=survey,
        with_gallery={gallery.cluster for gallery in survey.galleries},
        unplaced=unplaced,
        recut_from=clustering.recut_from,
        pairs=pairs,
        held_out=clustering.held_out,
        names=dict(zip(named, map(_shorten, collection.names(named)), strict=True)),
        numbered=collection.items is None,
        pictures=_pictures(collection, sorted(shown)),
        texts=short_texts(collection, sorted(shown), _LONGEST_TEXT),
        colour=charts.colour,
        map_size=_MAP_SIZE,
        map=list(_map(survey)) if collection.has_rows else [],
        n_broken=n_broken,
        broken=broken,
        mistakes=mistakes,
        objective=objective,
        curve=None if objective is None else charts.curve(objective),
        sheets=[(sheet, data_url(sheet.image(), "PNG")) for sheet in _sheets(clustering, survey)],
    )


def _pictures(collection: Collection, rows: list[int]) -> dict[int, str]:
    """From the stored pixels if decoding large originals again would be much of the job."""
    originals, shape = collection.originals, collection.data.item_shape
    is_needed = len(shape) < 2 or min(shape[:2]) < 32 or 5 * len(rows) <= collection.n_items
    if originals and not is_needed and originals[np.array(rows)].n_bytes > ORIGINAL_BYTES:
        collection = replace(collection, originals=None)
    return picture_urls(collection, rows, min(96, int((_PIXELS / len(rows)) ** 0.5)))


def _broken(clustering: Clustering) -> tuple[int, list[Answer]]:
    """How many answers the clusters go against, and those whose items are placed most surely."""
    links, same, model = clustering.pairs.links, clustering.pairs.same, clustering.model
    first, second = model.labels_[links].T
    broken = np.flatnonzero(((first == second) & (first >= 0)) != same)
    sureness = model.confidence_[links[broken]].min(axis=1)
    listed = broken[np.argsort(-sureness, kind="stable")[:LISTED_PAIRS]]
    return len(broken), [Answer(links[index].tolist(), bool(same[index])) for index in listed]


def _mistakes(clustering: Clustering) -> list[Answer]:
    model, must = clustering.model, clustering.pairs.must
    answers = []
    for pair, doubt in zip(model.doubtful_pairs_[:LISTED_PAIRS], model.doubts_, strict=False):
        same = (must[must[:, 0] == pair.min(), 1] == pair.max()).any()
        answers.append(Answer(pair.tolist(), bool(same), float(doubt)))
    return answers


def _map(survey: Survey) -> Iterator[dict[str, Any]]:
    """The sampled rows of each cluster, or of none, their places, and a place for its number."""
    places = (18 + survey.places * (np.array(_MAP_SIZE) - 36)).round(1)
    labels, middles = survey.labels[survey.rows], survey.middles()
    for cluster in np.unique(labels).tolist():
        own = labels == cluster
        yield {
            "cluster": cluster,
            "points": zip(survey.rows[own].tolist(), places[own].tolist(), strict=True),
            "label": places[middles[cluster]].tolist() if cluster in middles else None,
        }


def _sheets(clustering: Clustering, survey: Survey) -> list[learned.Sheet]:
    model, shape = clustering.model, clustering.collection.data.item_shape
    if learned.picture_shape(shape) and not learned.sees_pixels(model):
        sheets = [learned.patterns(survey.items, survey.space, shape), learned.patch_atoms(model)]
    else:
        sheets = [learned.components(model), learned.atoms(model)]
    return [sheet for sheet in sheets if sheet]


def _shorten(name: str) -> str:
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"
