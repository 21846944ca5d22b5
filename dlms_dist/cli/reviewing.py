"""The commands ``review`` and ``export``."""

import shlex
import threading
import webbrowser
from argparse import Namespace
from contextlib import closing, suppress
from functools import partial

from dlms_dist.cli.clustering import load_result
from dlms_dist.cli.running import running, say
lazy from dlms_dist.api.reviewing import Reviewed
lazy from dlms_dist.review.server import Review


def review(args: Namespace) -> None:
    """Serve a result until the user stops it."""
    subject = Reviewed(load_result(args.source), partial(running, args))
    with closing(Review(subject, args.port)) as served, suppress(KeyboardInterrupt):
        print(served.url, flush=True)  # not ``say``, which would take the token out
        say("Each action is saved in the result as you go. Ctrl-C stops the server.", aside=True)
        if not args.no_browser:
            threading.Thread(target=webbrowser.open, args=[served.url], daemon=True).start()
        served.wait()
    say(f"Stopped. For the folders: dlms export {shlex.quote(args.source)} sorted", aside=True)


def export(args: Namespace) -> None:
    """From a result to a folder for each cluster, or to its table."""
    say(repr(load_result(args.source).export(args.out, links=args.links)))
