"""Which pair to ask about next: the one whose answer is expected to set most rows right."""

from collections.abc import Callable, Iterator, Sequence
from heapq import merge
from itertools import batched

import numpy as np

from dlms_dist.solvers.clustering.answers import JOIN, PLACE, RECHECK, SPLIT, Answer
from dlms_dist.solvers.clustering.groups import WRONG, Groups

#: What a row split off and placed is worth beside one that is joined: it teaches the metric.
SPLIT_WORTH = 3.0
#: A split is worth the share of recent tries that placed a part, but at least this: a part that
#: fits nowhere is a new class. With less, many classes leave the questions to joins that all fail.
LEAST_PLACED = 0.3
#: The share of the questions that may doubt an earlier answer.
RECHECKS = 0.06

#: The regions, and the cells in each, that are tried for a new seed; and the groups for a join.
_REGIONS, _CANDIDATES, _SUBJECTS = 4, 32, 96

#: A question, and the rows that it is expected to set right.
type Offer = tuple[float, Answer]


def best_question(
    groups: Groups, is_open: Callable[[Answer], bool], *, rechecks: bool
) -> Answer | None:
    """The best that ``is_open`` and has not been asked, if any is worth asking."""
    answers = groups.answers
    asked = {frozenset(answer[:2]) for answer in answers}
    rechecks &= sum(answer.kind == RECHECK for answer in answers) < RECHECKS * len(answers)
    doubts = _doubted_joins(groups, asked) if rechecks else iter(())
    offers = merge(_splits(groups), _joins(groups, asked, rechecks), doubts, key=lambda o: -o[0])
    questions = (question for _, question in offers if frozenset(question[:2]) not in asked)
    return next(filter(is_open, questions), None)


def _splits(groups: Groups) -> Iterator[Offer]:
    """A cell in the thick of a region's doubt, beside a seed of its group."""
    regions, cells = groups.regions, groups.regions.cells
    owners, losses = regions.heard[:, 0], cells.sizes * groups.doubts
    is_free = np.ones(len(owners), bool)
    is_free[regions.places] = False
    for answer in groups.answers:  # where the user could not tell, the cells around fare no better
        if answer.same is None and answer.kind == SPLIT and answer.first not in regions.seeds:
            is_free[cells.of_rows[answer.first]] = False
    losses, totals = losses * is_free, np.bincount(owners, losses * is_free, len(regions.rows))
    tries = [bool(answer.same) for answer in groups.recent(PLACE)]
    placed = max(LEAST_PLACED, (sum(tries) + 1) / (len(tries) + 2))
    worth = SPLIT_WORTH * groups.surprise(SPLIT, same=False) * placed
    seeds = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
    for some in batched(seeds[: _REGIONS**3].tolist(), _REGIONS, strict=False):
        found = (_split(groups, np.flatnonzero((owners == seed) & (losses > 0))) for seed in some)
        yield from ((worth * gain, question) for gain, question in sorted(found, reverse=True))


def _split(groups: Groups, own: np.ndarray) -> Offer:
    """The one of a region's cells ``own`` that would bring most of its doubt nearer to a seed."""
    regions, cells = groups.regions, groups.regions.cells
    losses = cells.sizes[own] * groups.doubts[own]
    # Evenly along the running sum, so that a cell is tried in proportion to its loss.
    steps = (np.arange(_CANDIDATES) + 0.5) / _CANDIDATES * losses.sum()
    tried = np.unique(own[np.searchsorted(np.cumsum(losses)[:-1], steps)])
    gains = losses @ np.maximum(
        1 - regions.distances_from(tried, own) / regions.distances[own, :1], 0
    )
    cell = tried[gains.argmax()]
    rows = int(cells.typical[cell]), int(_speakers(groups, groups.of_cells[cell])[0])
    return float(gains.max()), Answer(*rows, None, SPLIT, 1 - float(groups.doubts[cell]))


def _joins(groups: Groups, asked: set[frozenset[int]], rechecks: bool) -> Iterator[Offer]:
    """Seeds of two groups that may be one class."""
    subjects = np.argsort(-groups.sizes / (1 + groups.refusals), kind="stable")[:_SUBJECTS]
    chances = groups.partners(subjects)
    values = groups.calibrated(subjects, chances)
    values *= np.minimum(groups.sizes[subjects, None], groups.sizes)
    values[groups.is_fresh[subjects]] *= SPLIT_WORTH  # a split pays only once its part is placed
    places = np.full(groups.count, -1)
    places[subjects] = np.arange(len(subjects))
    for a, b in _closed(groups, rechecks):
        if places[a] >= 0:
            values[places[a], b] = 0
    for _ in range(_SUBJECTS):
        at = np.unravel_index(values.argmax(), values.shape)
        if not values[at] > 0:
            return
        a, b = int(subjects[at[0]]), int(at[1])
        if pair := _fresh(_speakers(groups, a), _speakers(groups, b), asked):
            kind = RECHECK if (a, b) in groups.votes else PLACE if groups.is_fresh[a] else JOIN
            yield float(values[at]), Answer(*pair, None, kind, float(chances[at]))
        values[at] = 0


def _closed(groups: Groups, rechecks: bool) -> Iterator[tuple[int, int]]:
    """The pairs of groups that are not to be asked about again."""
    if not rechecks:
        yield from groups.votes
    seeds = groups.regions.seeds
    for answer in groups.answers:
        if answer.same is None and answer.first in seeds and answer.second in seeds:
            a, b = (groups.of_seeds[seeds[row]] for row in answer[:2])
            yield from ((a, b), (b, a))


def _doubted_joins(groups: Groups, asked: set[frozenset[int]]) -> Iterator[Offer]:
    """Other seeds of two sides that one unlikely "same" has joined."""
    regions = groups.regions
    sizes = np.bincount(regions.heard[:, 0], regions.cells.sizes, len(regions.rows)).tolist()
    doubted: list[tuple[float, int]] = []
    for join in groups.joins:
        chance = min(max(join.answer.chance, WRONG), 1 - WRONG) if join.answer.kind else 0.5
        odds = (1 - chance) / chance * (WRONG / (1 - WRONG)) ** join.votes
        smaller = sum(sizes[seed] for seed in join.sides[1])
        doubted.append((odds / (1 + odds) * smaller, len(doubted)))
    for value, index in sorted(doubted, reverse=True)[:_REGIONS]:
        first, second = (regions.rows[side] for side in groups.joins[index].sides)
        if pair := _fresh(first, second, asked):
            yield value, Answer(*pair, None, RECHECK, groups.joins[index].answer.chance)


def _speakers(groups: Groups, group: int) -> np.ndarray:
    """The rows of a group's seeds, the most typical first."""
    regions = groups.regions
    seeds = np.flatnonzero(groups.of_seeds == group)
    return regions.rows[seeds[np.argsort(regions.cells.offsets[regions.places[seeds]])]]


def _fresh(
    first: Sequence[int] | np.ndarray,
    second: Sequence[int] | np.ndarray,
    asked: set[frozenset[int]],
) -> tuple[int, int] | None:
    pairs = ((int(a), int(b)) for a in first[:4] for b in second[:4])
    return next((pair for pair in pairs if frozenset(pair) not in asked), None)
