"""The command ``ingest``, which starts sooner for needing no estimator."""

import time
from argparse import Namespace

from dlms_dist.cli.running import asked_preprocessing, data_options, running, say
from dlms_dist.io.locations import absolute
from dlms_dist.workflows.finding import find_images
from dlms_dist.workflows.ingest import ingest_listing


def ingest(args: Namespace) -> None:
    """From encoded images to a store."""
    started, store = time.monotonic(), absolute(args.store)
    asked, listing = asked_preprocessing(args), find_images(args.folder, data_options(args))
    with running(args, listing.n_bytes):
        catalogue = ingest_listing(listing, store, asked, overwrite=args.overwrite)
    for name, reason in catalogue.skipped.items():
        say(f"Skipped {name!r}: {reason}")
    say(
        f"{store} holds {len(catalogue.items):,} images as {catalogue.preprocessing} "
        f"({len(catalogue.skipped):,} skipped; {time.monotonic() - started:.1f} s)."
    )
