"""The commands that set up a cluster: ``certificates``, ``scheduler`` and ``worker``."""

from argparse import Namespace
from typing import Any

lazy from dlms_dist.deployment.serve import run_scheduler, run_workers
lazy from dlms_dist.deployment.tls import VALID_DAYS, make_certificates

_TLS = "the folder that `dlms certificates` made (default: $DLMS_TLS)"


def add_commands(subparsers: Any) -> None:
    """Add the three commands to the ``dlms`` parser."""

    def add(name: str, run: Any, summary: str) -> Any:
        parser = subparsers.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        parser.set_defaults(run=run)
        return parser

    parser = add("certificates", _certificates, "make the certificates for a new cluster")
    parser.add_argument("folder", metavar="FOLDER", help="where to write them")

    parser = add("scheduler", _scheduler, "run a cluster's scheduler")
    parser.add_argument(
        "address",
        metavar="ADDRESS",
        nargs="?",
        default="127.0.0.1",
        help="HOST[:PORT] to listen at; beyond loopback it needs --tls (default: 127.0.0.1:8786)",
    )
    parser.add_argument("--tls", metavar="FOLDER", help=_TLS)
    parser.add_argument(
        "--dashboard",
        metavar="[HOST:]PORT",
        default="127.0.0.1:8787",
        help="the dashboard has no password and no TLS (default: %(default)s)",
    )

    parser = add("worker", _worker, "lend this machine to a cluster")
    parser.add_argument("address", metavar="ADDRESS", help="the scheduler's HOST[:PORT]")
    parser.add_argument("--tls", metavar="FOLDER", help=_TLS)
    parser.add_argument(
        "--workers", metavar="N", type=int, help="processes to start (default: one for each core)"
    )
    parser.add_argument(
        "--memory-limit",
        metavar="SIZE",
        help="for each process, such as 4GB (default: they share three quarters of the machine)",
    )


def _certificates(args: Namespace) -> None:
    folder = make_certificates(args.folder)
    print(f"Wrote certificates, valid for {VALID_DAYS} days, to {folder}")
    print("Copy the folder to each machine. Whoever holds it can run code on the cluster.")


def _scheduler(args: Namespace) -> None:
    run_scheduler(args.address, args.tls, args.dashboard)


def _worker(args: Namespace) -> None:
    run_workers(args.address, args.tls, args.workers, args.memory_limit)
