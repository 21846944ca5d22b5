"""The commands ``fit`` and ``encode``."""

import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import dlms_dist
from dlms_dist.blocks.sources import Data
from dlms_dist.cli.inputs import inputs_of, load_model, source_of, tables_of
from dlms_dist.cli.running import asked_preprocessing, data_options, running, say
from dlms_dist.io.catalogue import Preprocessing
from dlms_dist.io.locations import absolute
from dlms_dist.workflows import outputs
from dlms_dist.workflows.collection import (
    find_source_for,
    remember_preprocessing,
    scratch_store,
    skipped_note,
)
from dlms_dist.workflows.evidence import Evidence, keywords, with_labels
from dlms_dist.workflows.hiding import measure

_ESTIMATORS = {
    "dlms": "DLMS",
    "trace-ratio": "TraceRatio",
    "dictionary": "DictionaryLearning",
    "dca": "DCA",
    "duca": "DUCA",
}
_SIZES = ("n_components", "n_atoms", "n_nonzero_coefs", "max_iter")
_OPTIONS = (*_SIZES, "alpha", "l2", "positive_code", "positive_dict", "checkpoint")
_CODING = ("method", "n_nonzero_coefs", "max_error", "mask", "alpha", "l2")


def fit(args: Namespace) -> None:
    """From data, and pairs or labels, to a saved model."""
    started, out = time.monotonic(), absolute(args.out)
    model = _estimator(args)
    with outputs.claim_model(out, inputs_of(args, args.start), args.overwrite) as output:
        if not hasattr(model, "dictionary_"):
            source = source_of(args)
        elif asked_preprocessing(args) == Preprocessing():
            source = find_source_for(model, args.data, options=data_options(args))
        else:
            raise ValueError("--start's model says how images become rows; give no option for that")
        tables = tables_of(args, source)
        with running(args, source.n_bytes), scratch_store(source, output) as store:
            collection = source.open(store, overwrite=False)
            evidence = tables.about(collection)
            lines = _fit(model, collection.data, evidence, args)
        remember_preprocessing(model, collection)
        model.save(output)
    say(f"Fitted {type(model).__name__} on {collection.n_items:,} items.")
    for line in (*lines, *evidence.notes, f"Wrote {out} in {time.monotonic() - started:.1f} s."):
        say(line)


def _fit(model: Any, data: Data, evidence: Evidence, args: Namespace) -> list[str]:
    """Fit ``model``, and say how it went."""
    if args.method in ("dca", "duca"):
        found = measure(model, data, evidence.labels, evidence.private, random_state=args.seed)
        return list(_hiding(found, args))
    if args.partial:
        return [f"It has now seen {model.partial_fit(data).n_samples_seen_:,} items."]
    model.fit(data, **keywords(with_labels(evidence.pairs, evidence.known_labels)))
    if args.start:
        model.set_params(warm_start=False)  # so that ``fit`` on the saved model means a new fit
    return [
        f"Objective {model.objective_[0]:.5g} to {model.objective_[-1]:.5g} in "
        f"{model.n_iter_} iterations; stopped on {model.stop_reason_}."
    ]


def _start(args: Namespace) -> Any:
    """A new estimator of the kind that ``args.method`` is made to name, or the saved one."""
    if not args.start or args.start.lower().endswith(".npy"):
        args.method = args.method or "dlms"
        return getattr(dlms_dist, _ESTIMATORS[args.method])()
    model = load_model(args.start)
    kind = type(model).__name__
    found = next((method for method, name in _ESTIMATORS.items() if name == kind), None)
    if found not in ("dlms", "dictionary"):
        raise ValueError(f"--start needs a DLMS or a DictionaryLearning, and was given a {kind}")
    if args.method not in (None, found):
        raise ValueError(f"--start's model is a {kind}, which needs --method {found}")
    args.method = found
    return model.set_params(warm_start=not args.partial)


def _estimator(args: Namespace) -> Any:
    model = _start(args)
    method = f"--method {args.method}"
    if args.method in ("dca", "duca") and not args.labels:
        raise ValueError(f"{method} needs --labels FILE")
    if args.method == "duca" and not args.private:
        raise ValueError(f"{method} needs --private COLUMN, the labels to hide")
    for option, methods in (
        ("pairs", ("dlms", "trace-ratio")),
        ("labels", ("dlms", "trace-ratio", "dca", "duca")),
        ("private", ("dca", "duca")),
        ("start", ("dlms", "dictionary")),
        ("partial", ("dictionary",)),
    ):
        if getattr(args, option) and args.method not in methods:
            raise ValueError(f"{method} makes no use of --{option}")
    settings = {"random_state": args.seed} | _given(args, _OPTIONS) | dict(args.set)
    if args.start and not hasattr(model, "dictionary_"):
        settings["dict_init"] = np.load(args.start)
    for name in settings.keys() - model.get_params():
        raise ValueError(f"{method} has no {name}; it has {', '.join(model.get_params())}")
    args.checkpoint = settings.get("checkpoint")  # which --set may name too
    return model.set_params(**settings)


def _given(args: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _hiding(found: Any, args: Namespace) -> Iterator[str]:
    if found is None:
        yield "The classes are too small to hold items out, so accuracy was not measured."
        return
    yield f"Accuracy of the strongest classifier on {found.n_held_out:,} held-out items:"
    rows = {args.column or "label": found.utility, f"{args.private} (private)": found.private}
    width = max(len(name) for name, reading in rows.items() if reading)
    yield f"  {'':{width}}  before   after  chance"
    for name, reading in rows.items():
        if reading:
            shares = (reading.before.best, reading.after.best, reading.chance)
            yield f"  {name:{width}}" + "".join(f"{share:8.1%}" for share in shares)
    if found.private:
        yield "This is measured hiding, not a guarantee of privacy."


def encode(args: Namespace) -> None:
    """From a model and data to a store of codes."""
    started, out = time.monotonic(), absolute(args.out)
    inputs = inputs_of(args, *{args.mask} - {"nan"})
    with outputs.claim_codes(out, inputs, args.overwrite) as output:
        model = load_model(args.model)
        source = find_source_for(model, args.data, options=data_options(args))
        forth, back = _coding(model, args)
        with running(args, source.n_bytes), scratch_store(source, output) as store:
            collection = source.open(store, overwrite=False)
            codes = back(forth(replace(collection.data, lazy=True)))
            outputs.write_codes(output, codes, collection)
    for note in skipped_note(collection.skipped):
        say(note)
    size = "{:,} x {:,}".format(*codes.shape)
    say(f"Wrote {size} values to {out} in {time.monotonic() - started:.1f} s.")


def _coding(model: Any, args: Namespace) -> tuple[Callable[[Data], Any], Callable[[Any], Any]]:
    """What makes the codes, and what then makes the output of them."""
    options = _given(args, _CODING) | ({"positive": True} if args.positive_code else {})
    if hasattr(model, "encode") and not args.projection:
        forth, back = partial(model.encode, **options), model.decode
    elif options:
        what = "--projection" if hasattr(model, "encode") else f"a {type(model).__name__}"
        raise ValueError(f"{what} gives no sparse codes, so it takes no option for them")
    else:
        forth, back = model.transform, getattr(model, "inverse_transform", None)
    if args.decode and back is None:
        raise ValueError(f"a {type(model).__name__} has no way back to the rows for --decode")
    return forth, back if args.decode else lambda codes: codes
