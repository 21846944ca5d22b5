"""Users' options for sparse coding, checked and resolved into a ``Rule``."""

from dataclasses import asdict
from typing import Any

import numpy as np

from dlms_dist.estimators.base import choice, flag, number, size
from dlms_dist.kernels.coders import Rule
from dlms_dist.kernels.pursuit import MAX_ATOMS

#: What each method takes. Without a method, options select the first that takes them all.
OPTIONS = {
    "omp": ("n_nonzero_coefs", "max_error"),
    "ols": ("n_nonzero_coefs", "max_error"),
    "lasso": ("alpha", "l2", "positive"),
    "lars": ("n_nonzero_coefs",),
    "threshold": ("alpha", "positive"),
}


def count_atoms(n_atoms: Any, n_nonzero: Any, default: int) -> int:
    """p, validated, or a default with room for the atoms of a code."""
    asked = int(n_nonzero) if isinstance(n_nonzero, int | np.integer) else 1
    return size("n_atoms", n_atoms, max(default, asked), MAX_ATOMS, f"the limit of {MAX_ATOMS}")


def _count_nonzero(given: Any, default: int, p: int, width: int) -> int:
    limit = f"{p} atoms of width {width} allow (n_features = {width})"
    return size("n_nonzero_coefs", given, default, min(p, width), limit)


def resolve(shape: tuple[int, ...], usual: Rule, method: Any = None, **options: Any) -> Rule:
    """The rule for a dictionary of this ``shape``. What is not given is as in the ``usual`` one."""
    for name in options.keys() - {name for names in OPTIONS.values() for name in names}:
        raise TypeError(f"{name} is not an option of sparse coding")
    given = {name: value for name, value in options.items() if value is not None}
    if not flag("positive", given.get("positive", False)) and not usual.positive:
        given.pop("positive", None)
    if method is None:
        able = [name for name in (usual.method, *OPTIONS) if given.keys() <= set(OPTIONS[name])]
        if not able:
            raise ValueError(
                f"no method takes {' and '.join(given)} together: 'omp' and 'ols' take "
                "n_nonzero_coefs and max_error, and 'lasso' takes alpha, l2 and positive"
            )
        method = able[0]
    takes = OPTIONS[choice("method", method, *OPTIONS)]
    for name in given:
        if name not in takes and given[name] is not False:
            raise ValueError(f"method={method!r} takes {', '.join(takes)}, and not {name}")

    if "alpha" in takes:
        kept = asdict(usual) if "alpha" in OPTIONS[usual.method] else {"alpha": 1.0}
        values = {name: value for name, value in (kept | given).items() if name in takes}
        weights = {name: number(name, values.get(name, 0)) for name in ("alpha", "l2")}
        return Rule(method, **weights, positive=bool(values.get("positive")))  # type: ignore[arg-type]
    (p, width), bound = shape, given.get("max_error")
    default = width if bound is not None else usual.n_nonzero or min(5, width // 2)
    n_nonzero = _count_nonzero(given.get("n_nonzero_coefs"), default, p, width)
    return Rule(method, n_nonzero, None if bound is None else number("max_error", bound))


def require_exact_update(rule: Rule, dict_update: Any, positive_dict: bool = False) -> str:
    """``dict_update``, which must be able to lower the objective."""
    if choice("dict_update", dict_update, "bcd", "ksvd") == "ksvd" and (
        rule.method == "lasso" or positive_dict
    ):
        what = "positive atoms" if positive_dict else "the lasso"
        raise ValueError(f"dict_update='ksvd' cannot learn with {what}; use dict_update='bcd'")
    return dict_update


def keep_rule(model: Any, rule: Rule) -> None:
    """Note the rule that ``model`` learns with, as plain values that can be saved."""
    model.method_, model.n_nonzero_coefs_ = rule.method, rule.n_nonzero
    model.penalty_ = {name: getattr(rule, name) for name in OPTIONS["lasso"]}


def kept_rule(model: Any) -> Rule:
    """What ``keep_rule`` noted. Models of 0.1.0 have no penalty, and its DLMS no method."""
    method, penalty = getattr(model, "method_", "omp"), getattr(model, "penalty_", {})
    return Rule(method, model.n_nonzero_coefs_, **penalty)
