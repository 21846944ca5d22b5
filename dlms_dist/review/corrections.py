"""From what the page asks for to the action that the journal keeps."""

import unicodedata
from typing import Any

import numpy as np
lazy from sklearn.cluster import KMeans

from dlms_dist.review.session import Session, StaleError
from dlms_dist.solvers.clustering.answers import check_answers
from dlms_dist.workflows.journal import Action, Mark, new_id

#: The members that stand for a cluster in a fit: enough to hold its parts together.
ANCHORS = 12
#: A cluster of fewer cells than this is split by its rows, and any other by its cells' centres.
_FEW_CELLS = 8
#: What a move leaves behind is known by this share of it, the least like what was moved.
_FARTHEST = 0.25
LONGEST_NAME = 200


def answer(session: Session, pair: list[int], same: bool | None) -> Action:
    """The answer to the present question, which is about ``pair``."""
    question = session.question()
    if question is None or list(question[:2]) != pair:
        raise StaleError("that question was answered in another tab")
    check_answers([question._replace(same=same)], session.fit.named.n_items)
    word = {True: "Same", False: "Different", None: "Skipped"}[same]
    words = "{}: {} and {}".format(word, *session.fit.named.names(pair))
    return Action("answer", words, np.array(pair), value=[same, question.kind, question.chance])


def move(session: Session, rows: list[int], to: int | None) -> Action:
    """Put items into the cluster ``to``, or into a new one."""
    moved, clusters = _checked(session, rows), session.clusters
    target = Mark(str(new_id()), clusters.spare) if to is None else _mark(session, to, moved)
    numbers, counts = np.unique(clusters.labels[moved], return_counts=True)
    origins = [(int(n), c) for n, c in zip(numbers, counts, strict=True) if n not in (-1, to)]
    left = [
        _mark(session, number, _near(session, number, moved))
        for number, count in origins
        if count < clusters.sizes[number]
    ]
    words = f"Moved {_items(session, moved)} to {clusters.title(target.number)}"
    gained = (to is None) - len(origins) + len(left)
    return Action("move", words, moved, (target, *left), gained=gained)


def aside(session: Session, rows: list[int]) -> Action:
    """Keep items out of every cluster."""
    chosen = _checked(session, rows)
    return Action("aside", f"Set {_items(session, chosen)} aside", chosen)


def restore(session: Session, rows: list[int]) -> Action:
    """Let items that were set aside be in a cluster again."""
    chosen = _checked(session, rows)
    return Action("restore", f"Put {_items(session, chosen)} back", chosen)


def merge(session: Session, numbers: list[int]) -> Action:
    """Make one cluster of several. A named one keeps its number, or else the largest."""
    clusters, marks = session.clusters, [_mark(session, number) for number in set(numbers)]
    if len(marks) < 2:
        raise ValueError("choose two clusters or more to merge")
    marks.sort(key=lambda mark: (mark.number not in clusters.names, -clusters.sizes[mark.number]))
    kept, *others = (clusters.title(mark.number) for mark in marks)
    words = f"Merged {others[0] if len(others) == 1 else f'{len(others)} clusters'} into {kept}"
    return Action("merge", words, marks=tuple(marks), gained=-len(others))


def split(session: Session, number: int) -> Action:
    """Cut a cluster in two by 2-means in the learned metric. The smaller half is the new one."""
    fit, clusters = session.fit, session.clusters
    rows = clusters.members(number)
    cells = fit.model.hierarchy_["cells"][rows] if fit.has_hierarchy else np.full(len(rows), -1)
    used, places, weights = np.unique(cells, return_inverse=True, return_counts=True)
    if len(used) >= _FEW_CELLS:
        points, weights = fit.model.anchors_["points"][used], weights * (used >= 0)
    else:
        points = fit.units().blocks.take("read-items", rows).astype(np.float32)
        places, weights = np.arange(len(rows)), np.ones(len(rows), int)
    if (points == points[0]).all():
        raise ValueError(f"the items of {clusters.title(number)} are all alike; move some by hand")
    halves = KMeans(2, n_init=5, random_state=0).fit_predict(points, sample_weight=weights)[places]
    new = min((rows[halves == half] for half in (0, 1)), key=len)
    marks = Mark(str(new_id()), clusters.spare, _surest(session, new)), _mark(session, number, new)
    words = f"Split {_items(session, new)} off {clusters.title(number)} as cluster {clusters.spare}"
    return Action("split", words, new, marks, gained=1)


def name(session: Session, number: int, text: str) -> Action:
    """Name a cluster or, with a blank, take its name away."""
    clusters, mark = session.clusters, _mark(session, number)
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    if len(text) > LONGEST_NAME or any(unicodedata.category(c) in ("Cc", "Cs") for c in text):
        raise ValueError(f"a name has at most {LONGEST_NAME} letters, and no control characters")
    for other, theirs in clusters.names.items():
        if other != number and theirs.casefold() == text.casefold():
            raise ValueError(f"cluster {other} is called “{theirs}”; merge them if they are one")
    words = f"Named cluster {number} “{text}”" if text else f"Unnamed cluster {number}"
    return Action("name", words, marks=(mark,), value=text)


def cut(session: Session, count: int) -> Action:
    """Go to the level of the hierarchy that has ``count`` clusters."""
    if not session.fit.has_hierarchy:
        raise ValueError("this result is of version 0.1.0; choose Update, which fits it again")
    most = session.fit.model.max_clusters_
    if not 1 <= count <= most:
        raise ValueError(f"the hierarchy has from 1 to {most:,} clusters")
    # These rows tie it to this collection.
    rows = np.unique(np.linspace(0, session.fit.named.n_items - 1, ANCHORS).astype(np.int64))
    return Action("cut", f"Cut the hierarchy into {count:,} clusters", rows, value=count)


CORRECTIONS: dict[str, Any] = {
    make.__name__: make for make in (move, aside, restore, merge, split, name, cut)
}


def _checked(session: Session, rows: list[int]) -> np.ndarray:
    if not len(chosen := np.unique(session.fit.checked(rows))):
        raise ValueError("choose some items first")
    return chosen


def _items(session: Session, rows: np.ndarray) -> str:
    return f"{len(rows):,} items" if len(rows) > 1 else session.fit.named.titles(rows)[0]


def _mark(session: Session, number: int, without: Any = ()) -> Mark:
    """A cluster, as it will be ``without`` some rows."""
    clusters = session.clusters
    rows, groups = np.setdiff1d(clusters.members(number), without), clusters.groups
    group = groups.homes(clusters.labels).get(number)
    key = str(new_id()) if group is None else groups.keys[group]
    is_free = np.isin(groups.pins[rows], [-1, -1 if group is None else group])
    return Mark(key, number, _surest(session, rows[is_free]))


def _near(session: Session, number: int, moved: np.ndarray) -> np.ndarray:
    """The rows that leave a cluster, and those of its members that should be free to follow."""
    fit, members = session.fit, session.clusters.members(number)
    rest = np.setdiff1d(members, moved)
    likeness = fit.likeness(np.intersect1d(members, moved), rest)
    return np.append(moved, rest[likeness > np.quantile(likeness, _FARTHEST)])


def _surest(session: Session, rows: np.ndarray) -> np.ndarray:
    """A few from all over the surer half of ``rows``."""
    order = np.argsort(-session.clusters.confidence[rows], kind="stable")
    surer = rows[order[: (len(rows) + 1) // 2]]
    return np.sort(np.random.default_rng(0).permutation(surer)[:ANCHORS])
