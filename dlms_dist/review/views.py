"""What the page shows of a session, a page at a time and as JSON's values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dlms_dist.estimators.quality import Quality, assess
from dlms_dist.io.locations import redact
from dlms_dist.review.session import Session
from dlms_dist.workflows import similar

type Json = dict[str, Any]

#: How many items a page has, how many lines of them, and how many each line shows.
ITEMS, LINES, PREVIEW = 60, 20, 6


def overview(session: Session) -> Json:
    """The verdict, and the counts that every view shows."""
    fit, clusters, answers = session.fit, session.clusters, session.answers
    n_aside = int(clusters.groups.aside.sum())
    last = next((a for a in reversed(session.history) if a.id not in session.undone), None)
    return {
        "revision": session.revision,
        "layout": session.layout,
        "fit": fit.version,
        "title": fit.job.title,
        "verdict": _verdict(assess(clusters.labels, answers, fit.job.held_out)),
        "items": len(clusters.labels),
        "clusters": len(clusters.numbers),
        "most": fit.model.max_clusters_ if fit.has_hierarchy else 0,
        "unplaced": len(clusters.labels) - int(clusters.sizes.sum()) - n_aside,
        "aside": n_aside,
        "answers": len(answers),
        "unlearned": session.unlearned,
        "moved": fit.job.moved and fit.job.moved[0],
        "last": last and {"id": last.id, "words": last.words},
        "notes": [redact(note) for note in fit.job.notes],
    }


def list_clusters(
    session: Session, order: str = "size", text: str = "", like: str = "", page: str = "0"
) -> Json:
    """The clusters with ``text`` in their names. The order may be by likeness to some rows."""
    clusters = session.clusters
    numbers = clusters.numbers
    if text := text.strip().casefold():
        named = [number for number, name in clusters.names.items() if text in name.casefold()]
        numbers = numbers[np.isin(numbers, named) | (numbers.astype(str) == text)]
    keys = {"size": -clusters.sizes, "doubt": clusters.sureness, "number": 0 * clusters.sizes}
    key = -_likeness(session, session.fit.checked(like.split(","))) if like else keys[order]
    shown, paging = _page(numbers[np.argsort(key[numbers], kind="stable")], page, LINES)
    rows = np.flatnonzero(np.isin(clusters.labels, shown, kind="table"))
    lines = [
        _cluster(session, number)
        | {"items": _items(session, _surest(session, rows[clusters.labels[rows] == number]))}
        for number in shown.tolist()
    ]
    return paging | {"lines": lines}


def members(session: Session, number: str, order: str = "typical", page: str = "0") -> Json:
    """A cluster's items."""
    rows = session.clusters.members(int(number))
    sign = {"typical": -1, "doubtful": 1}[order]
    rows = rows[np.argsort(sign * session.clusters.confidence[rows], kind="stable")]
    return _listing(session, rows, page) | _cluster(session, int(number))


def unplaced(session: Session, page: str = "0") -> Json:
    """The items that fit no cluster."""
    clusters = session.clusters
    return _listing(session, np.flatnonzero((clusters.labels < 0) & ~clusters.groups.aside), page)


def aside(session: Session, page: str = "0") -> Json:
    """The items that the user set aside."""
    return _listing(session, np.flatnonzero(session.clusters.groups.aside), page)


def search(session: Session, text: str, page: str = "0") -> Json:
    """The items with ``text`` in their names."""
    text = text.strip().casefold()
    rows = [row for row, name in enumerate(session.fit.folded_names) if text in name]
    return _listing(session, np.array(rows, np.int64), page)


def copies(session: Session, group: str = "", page: str = "0") -> Json:
    """The groups of copies, the largest first, or the items of one ``group``."""
    rows, groups, exact = session.fit.copies
    if group:
        return _listing(session, rows[groups == int(group)], page)
    shown, paging = _page(np.unique(groups), page, LINES)
    lines = [
        {"group": number, "size": int(own.sum()), "exact": bool(exact[own].all())}
        | {"items": _items(session, rows[own][:PREVIEW])}
        for number in shown.tolist()
        for own in [groups == number]
    ]
    return paging | {"lines": lines}


def changes(session: Session, flow: str = "", page: str = "0") -> Json:
    """Where the last fit moved items from and to, the most first, or the items of one ``flow``."""
    after = session.fit.model.labels_
    before = after if session.fit.job.earlier is None else session.fit.job.earlier
    rows = np.flatnonzero((before != after) & ~session.clusters.groups.aside)
    width = int(after.max()) + 2
    keys = (before[rows] + np.int64(1)) * width + after[rows] + 1
    if flow:
        return _listing(session, rows[keys == int(flow)], page)
    flows, counts = np.unique(keys, return_counts=True)
    shown, paging = _page(flows[np.argsort(-counts, kind="stable")], page, LINES)
    lines = []
    for key in shown.tolist():
        own, ends = rows[keys == key], (session.clusters.title(n - 1) for n in divmod(key, width))
        line = {"flow": key, "words": "From {} to {}".format(*ends), "size": len(own)}
        lines.append(line | {"items": _items(session, own[:PREVIEW])})
    return paging | {"lines": lines}


def history(session: Session, page: str = "0") -> Json:
    """What was done, the latest first."""
    shown, paging = _page(session.history[::-1], page, ITEMS)
    lines = [
        {"id": a.id, "words": a.words, "time": a.time, "undone": a.id in session.undone}
        | {"stranded": a.is_stranded}
        for a in shown
    ]
    return paging | {"lines": lines}


def question(session: Session) -> Json:
    """The next pair, and the verdict as the answers so far would leave it."""
    interview, asked = session.interview(), session.question()
    last = next((a for a in reversed(session.standing) if a.kind == "answer"), None)
    return {
        "items": _items(session, asked[:2] if asked else []),
        "answers": len(interview.answers),
        "due": interview.is_due,
        "verdict": _verdict(interview.quality()),
        "last": last and {"id": last.id, "words": last.words},
    }


def neighbours(session: Session, row: str) -> Json:
    """The items most like one, in the learned metric."""
    fit = session.fit
    rows, cosines = similar.nearest(fit.units(), int(fit.checked([row])[0]), 2 * PREVIEW)
    found = zip(_items(session, rows), cosines.tolist(), strict=True)
    return {"items": [item | {"similarity": cosine} for item, cosine in found]}


VIEWS: dict[str, Any] = {"clusters": list_clusters} | {
    view.__name__: view
    for view in (members, unplaced, aside, search, copies, changes, history, question, neighbours)
}


def _verdict(quality: Quality) -> Json:
    return {"sentence": quality.sentence, "advice": quality.advice}


def _page(values: Any, page: str, length: int) -> tuple[Any, Json]:
    """One page of ``values``, or the last if there are too few, and where it stands."""
    pages = max(1, -(-len(values) // length))
    number = min(max(int(page), 0), pages - 1)
    paging = {"page": number, "pages": pages, "count": len(values)}
    return values[number * length : (number + 1) * length], paging


def _listing(session: Session, rows: np.ndarray, page: str) -> Json:
    shown, paging = _page(rows, page, ITEMS)
    return paging | {"items": _items(session, shown)}


def _cluster(session: Session, number: int) -> Json:
    clusters = session.clusters
    size, sureness = int(clusters.sizes[number]), float(clusters.sureness[number])
    return {"number": number, "name": clusters.names.get(number), "size": size, "sure": sureness}


def _surest(session: Session, rows: np.ndarray) -> np.ndarray:
    count = min(PREVIEW, len(rows))
    return rows[np.argpartition(-session.clusters.confidence[rows], range(count))[:count]]


def _items(session: Session, rows: Sequence[int] | np.ndarray) -> list[Json]:
    job, clusters, rows = session.fit.job, session.clusters, np.asarray(rows, np.int64)
    known = np.full(len(rows), -1) if job.known_labels is None else job.known_labels[rows]
    labels = dict(enumerate(job.label_names))
    return [
        {
            "row": row,
            "name": name,
            "label": labels.get(label),
            "cluster": (number := int(clusters.labels[row])),
            "place": clusters.title(number),
            "sure": float(clusters.confidence[row]),
            "aside": bool(clusters.groups.aside[row]),
            "moved": bool(clusters.groups.by_hand[row]),
        }
        for row, name, label in zip(
            rows.tolist(), session.fit.named.titles(rows), known.tolist(), strict=True
        )
    ]


def _likeness(session: Session, rows: np.ndarray) -> np.ndarray:
    """For each cluster, how near its nearest cell is to the cells of ``rows``."""
    fit, clusters = session.fit, session.clusters
    best = np.full(clusters.spare + 1, -np.inf)  # the last is for cells in no cluster
    if fit.has_hierarchy:
        typical = fit.model.hierarchy_["typical"]
        np.maximum.at(best, clusters.labels[typical], fit.likeness(rows, typical))
    return best[:-1]
