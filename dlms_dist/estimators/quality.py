"""A plain verdict on a clustering, from its audit or else from held-out pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dlms_dist.estimators.folds import HeldOut
from dlms_dist.solvers.clustering.answers import Answer
from dlms_dist.solvers.clustering.audit import Estimate, audited, precision_and_recall

#: From this share right, further answers mend one item at a time, which a correction does as well.
GOOD = 0.9
#: Below this share after so many answers, or as many given "same" pairs, the features are at fault.
POOR, MANY = 0.5, 500

_ADVICE = {
    "answers": "More answers would help most.",
    "features": "Other features would help more than further answers.",
    "nothing": "There is little left to gain.",
}


@dataclass(frozen=True)
class Quality:
    """How good the clusters probably are.

    Attributes
    ----------
    precision, recall : Estimate or None
        The share of the pairs within a cluster that are the same, and of the same pairs that are
        within a cluster: a ``value``, with the ``low`` and ``high`` ends of its 90% interval.
        They are None until the audit has eight answers, which takes 80 questions.
    advice : {"answers", "features", "nothing"}
        What would help most.
    sentence : str
        All of that in words.
    """

    precision: Estimate | None
    recall: Estimate | None
    advice: str
    sentence: str

    def __str__(self) -> str:
        return self.sentence


def assess(labels: np.ndarray, answers: Sequence[Answer], held: HeldOut | None = None) -> Quality:
    """The verdict on the clusters ``labels``."""
    precision, recall = precision_and_recall(labels, answers) or (None, None)
    if precision and recall:
        said = (
            f"About {_words(precision)} of the pairs within a cluster belong together, and "
            f"{_words(recall)} of those that belong together share a cluster, "
            f"by {len(audited(answers)):,} random checks."
        )
        is_good = min(precision.value, recall.value) >= GOOD
        advice = _advice(is_good, min(precision.high, recall.high) < POOR, len(answers))
    elif held:
        said = (
            f"The clusters agree with about {held.score:.0%} of the answers that were held out, "
            "where chance is 50%. That is a fair test only if your pairs were picked at random, "
            "and the confidence of single items is a guess."
        )
        # Chance is a half, and a fifth of the pairs were held out.
        low, high = (2 * (held.score + sign * held.error) - 1 for sign in (-1, 1))
        advice = _advice(low >= GOOD, high < POOR, 5 * held.n_must)
    else:
        said = "There are too few answers to know how good the clusters are, or how sure each item."
        advice = "answers"
    return Quality(precision, recall, advice, f"{said} {_ADVICE[advice]}")


def _advice(is_good: bool, is_poor: bool, n_answers: int) -> str:
    return "nothing" if is_good else "features" if is_poor and n_answers >= MANY else "answers"


def _words(share: Estimate) -> str:
    return f"{share.value:.0%} ({100 * share.low:.0f} to {share.high:.0%})"
