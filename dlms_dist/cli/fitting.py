"""The commands ``fit`` and ``encode``."""

import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import dlms_dist
from dlms_dist.blocks.sources import Data
from dlms_dist.cli.inputs import inputs_of, load_model, source_of, tables_of
from dlms_dist.cli.running import data_options, running, say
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
_OPTIONS = ("n_components", "n_atoms", "n_nonzero_coefs", "max_iter", "checkpoint")


def fit(args: Namespace) -> None:
    """From data, and pairs or labels, to a saved model."""
    started, out = time.monotonic(), absolute(args.out)
    model = _estimator(args)
    with outputs.claim_model(out, inputs_of(args), args.overwrite) as output:
        source = source_of(args)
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
    model.fit(data, **keywords(with_labels(evidence.pairs, evidence.known_labels)))
    return [
        f"Objective {model.objective_[0]:.5g} to {model.objective_[-1]:.5g} in "
        f"{model.n_iter_} iterations; stopped on {model.stop_reason_}."
    ]


def _estimator(args: Namespace) -> Any:
    method = f"--method {args.method}"
    if args.method in ("dca", "duca") and not args.labels:
        raise ValueError(f"{method} needs --labels FILE")
    if args.method == "duca" and not args.private:
        raise ValueError(f"{method} needs --private COLUMN, the labels to hide")
    for option, methods in (
        ("pairs", ("dlms", "trace-ratio")),
        ("labels", ("dlms", "trace-ratio", "dca", "duca")),
        ("private", ("dca", "duca")),
    ):
        if getattr(args, option) and args.method not in methods:
            raise ValueError(f"{method} makes no use of --{option}")
    model = getattr(dlms_dist, _ESTIMATORS[args.method])(random_state=args.seed)
    given = {name: getattr(args, name) for name in _OPTIONS if getattr(args, name) is not None}
    settings = given | dict(args.set)
    for name in settings.keys() - model.get_params():
        raise ValueError(f"{method} has no {name}; it has {', '.join(model.get_params())}")
    args.checkpoint = settings.get("checkpoint")  # which --set may name too
    return model.set_params(**settings)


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
    with outputs.claim_codes(out, inputs_of(args), args.overwrite) as output:
        model = load_model(args.model)
        source = find_source_for(model, args.data, options=data_options(args))
        apply = model.transform if args.projection else getattr(model, "encode", model.transform)
        with running(args, source.n_bytes), scratch_store(source, output) as store:
            collection = source.open(store, overwrite=False)
            codes = apply(replace(collection.data, lazy=True))
            outputs.write_codes(output, codes, collection)
    for note in skipped_note(collection.skipped):
        say(note)
    size = "{:,} x {:,}".format(*codes.shape)
    say(f"Wrote {size} values to {out} in {time.monotonic() - started:.1f} s.")
