"""The commands and their options."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from importlib import import_module
from typing import Any
lazy import ast

from dlms_dist import __version__
from dlms_dist.cli import ops

_IMAGES = "images in a folder, an S3 prefix, a zip, tar shards, Parquet or a manifest"
_DATA = f"{_IMAGES}; or rows in Parquet, .npy, .npz or Zarr"
_MODEL = "a saved model, or a folder of results"


def build_parser() -> ArgumentParser:
    """Each command sets ``run``, a function of the parsed arguments."""
    parser = ArgumentParser(
        prog="dlms", description="Cluster images from a few pairs marked same or different."
    )
    parser.add_argument("--version", action="version", version=f"dlms {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for add in (_cluster, _review, _export, _recut, _suggest, _assign, _similar):
        add(commands)
    for add in (_ingest, _fit, _encode, _demo):
        add(commands)
    ops.add_commands(commands)
    return parser


def _cluster(commands: Any) -> None:
    parser = _command(commands, "clustering", "cluster", "cluster a collection, and write a report")
    parser.add_argument("data", metavar="DATA", help=_DATA)
    _evidence(parser)
    _groups(parser)
    _clusters(parser)
    parser.add_argument(
        "--method", choices=["graph", "kmeans"], default="graph", help="(default: %(default)s)"
    )
    parser.add_argument(
        "--previous", metavar="DIR", help="earlier results: keep their numbers, reuse their images"
    )
    _out(parser, "DIR", "folder for the results (default: %(default)s)", default="dlms-result")
    _folders(parser)
    _fitting(parser)
    _images(parser, chooses=True)
    _columns(parser)
    _running(parser)


def _review(commands: Any) -> None:
    summary = "look through a result in a browser, answer questions and correct it"
    parser = _command(commands, "reviewing", "review", summary)
    parser.add_argument("source", metavar="RESULT", help="a folder of results")
    parser.add_argument(
        "--port", metavar="N", type=_whole(0), default=0, help="on 127.0.0.1 (default: a free one)"
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the link")
    _running(parser, reads_stores=False)


def _export(commands: Any) -> None:
    summary = "write a folder of files for each cluster, and the table"
    parser = _command(commands, "reviewing", "export", summary)
    parser.add_argument("source", metavar="RESULT", help="a folder of results")
    parser.add_argument(
        "out", metavar="DIR", help="a new folder, or a .csv or .parquet file for the table alone"
    )
    parser.add_argument("--links", action="store_true", help="link to the files; copy none")


def _recut(commands: Any) -> None:
    summary = "cut a result into more clusters or fewer, without a new fit"
    parser = _command(commands, "clustering", "recut", summary)
    parser.add_argument("source", metavar="RESULT", help="a folder of results")
    parser.add_argument("--clusters", metavar="N", type=_whole(1), required=True, help="how many")
    parser.add_argument("--out", metavar="DIR", required=True, help="folder for the new results")
    _overwrite(parser)
    _folders(parser)
    _running(parser, reads_stores=False)


def _suggest(commands: Any) -> None:
    parser = _command(commands, "clustering", "suggest", "write a page that asks the next pairs")
    parser.add_argument("source", metavar="RESULT|DATA", help=f"{_MODEL}; or {_DATA}")
    parser.add_argument(
        "data", metavar="DATA", nargs="?", help="a model's data, or a result's if moved"
    )
    parser.add_argument(
        "--count", metavar="N", type=_whole(1), default=100, help="pairs (default: %(default)s)"
    )
    _evidence(parser)
    _groups(parser)
    _clusters(parser)
    _out(
        parser,
        "FILE",
        "a page, or a .csv to fill in (default: questions.html, in RESULT if that is given)",
    )
    _seed(parser)
    _images(parser, chooses=True)
    _columns(parser)
    _running(parser)


def _assign(commands: Any) -> None:
    parser = _command(commands, "clustering", "assign", "put new items into saved clusters")
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    parser.add_argument("data", metavar="DATA", help=_DATA)
    _out(parser, "DIR", "folder for clusters.csv, or a .csv file (default: standard output)")
    _folders(parser)
    _exclude(parser)
    _columns(parser)
    _running(parser)


def _similar(commands: Any) -> None:
    nearest = _command(commands, "similar", "neighbours", "list the items most like one item")
    copies = _command(commands, "similar", "duplicates", "list the groups of exact and near copies")
    for parser in (nearest, copies):
        parser.add_argument("source", metavar="RESULT", help="a folder of results")
        _out(parser, "FILE", "a CSV file (default: standard output)")
    nearest.add_argument("item", metavar="ITEM", help="its id, path or row number")
    nearest.add_argument(
        "--count", metavar="N", type=_whole(1), default=10, help="items (default: %(default)s)"
    )
    _running(nearest, reads_stores=False)


def _ingest(commands: Any) -> None:
    parser = _command(commands, "ingesting", "ingest", "decode images into a Zarr store")
    parser.add_argument("folder", metavar="IMAGES", help=_IMAGES)
    parser.add_argument("store", metavar="STORE", help="a path or URL")
    _overwrite(parser)
    _images(parser)
    _columns(parser, has_rows=False)
    _running(parser, reads_stores=False)


def _fit(commands: Any) -> None:
    parser = _command(commands, "fitting", "fit", "fit a projection or a dictionary, and save it")
    parser.add_argument("data", metavar="DATA", help=_DATA)
    parser.add_argument(
        "--method",
        choices=["dlms", "trace-ratio", "dictionary", "dca", "duca"],
        help="(default: that of --start's model, or dlms)",
    )
    _evidence(parser)
    parser.add_argument("--private", metavar="COLUMN", help="the labels file's column to hide")
    for option, name, least, text in (
        ("--components", "n_components", 1, "width of the projection"),
        ("--atoms", "n_atoms", 1, "size of the dictionary"),
        ("--nonzero", "n_nonzero_coefs", 1, "most atoms in a code"),
        ("--max-iter", "max_iter", 0, "most iterations"),
    ):
        parser.add_argument(option, dest=name, metavar="N", type=_whole(least), help=text)
    _penalty(parser)
    parser.add_argument(
        "--positive-dict", action="store_const", const=True, help="atoms with no negative value"
    )
    parser.add_argument(
        "--start", metavar="MODEL", help="a saved model to go on from, or a .npy file of atoms"
    )
    parser.add_argument(
        "--partial", action="store_true", help="see DATA once, as the next part of a stream"
    )
    parser.add_argument(
        "--set",
        metavar="NAME=VALUE",
        type=_setting,
        action="append",
        default=[],
        help="any other parameter of the estimator, such as dict_update=ksvd",
    )
    _out(parser, "MODEL", "path or URL (default: %(default)s)", default="model.zarr")
    _fitting(parser)
    _images(parser)
    _columns(parser)
    _running(parser)


def _encode(commands: Any) -> None:
    parser = _command(commands, "fitting", "encode", "write a model's codes for every item")
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    parser.add_argument("data", metavar="DATA", help=_DATA)
    parser.add_argument(
        "--projection", action="store_true", help="a DLMS model's projection, not its sparse codes"
    )
    parser.add_argument(
        "--decode", action="store_true", help="write the rows that the codes stand for"
    )
    group = parser.add_argument_group("sparse coding (default: as the model does)")
    group.add_argument("--method", choices=["omp", "ols", "lasso", "lars", "threshold"])
    group.add_argument(
        "--nonzero",
        dest="n_nonzero_coefs",
        metavar="N",
        type=_whole(1),
        help="most atoms in a code",
    )
    group.add_argument(
        "--max-error", metavar="E", type=float, help="add atoms until the squared residual is E"
    )
    group.add_argument(
        "--mask", metavar="ARRAY|nan", help="true where DATA is known; or nan, if NaN marks gaps"
    )
    _penalty(group)
    _out(parser, "STORE", "path or URL (default: %(default)s)", default="codes.zarr")
    _exclude(parser)
    _columns(parser)
    _running(parser)


def _penalty(parser: Any) -> None:
    parser.add_argument("--alpha", metavar="A", type=float, help="the lasso's l1 weight")
    parser.add_argument("--l2", metavar="B", type=float, help="the elastic net's l2 weight")
    parser.add_argument(
        "--positive-code", action="store_const", const=True, help="codes with no negative value"
    )


def _demo(commands: Any) -> None:
    parser = _command(commands, "demo", "demo", "cluster handwritten digits on two local workers")
    _out(parser, "DIR", "keep the data and results here (default: a temporary folder)")
    _seed(parser)


def _command(commands: Any, module: str, name: str, summary: str) -> ArgumentParser:
    def run(args: Namespace) -> None:
        getattr(import_module(f"dlms_dist.cli.{module}"), name)(args)

    description = f"{summary[0].upper()}{summary[1:]}."
    parser: ArgumentParser = commands.add_parser(name, help=summary, description=description)
    parser.set_defaults(run=run)
    return parser


def _evidence(parser: ArgumentParser) -> None:
    _files(parser, "--pairs", "CSV, .xlsx or JSON files with the columns a,b,relation")
    parser.add_argument(
        "--labels",
        metavar="FILE",
        help="item,label for some of the items, or a folder with examples in a subfolder for each",
    )
    parser.add_argument("--column", metavar="NAME", help="the labels file's column to use")


def _groups(parser: ArgumentParser) -> None:
    _files(parser, "--groups", "files with a line of items that belong together, or item,group")


def _files(parser: ArgumentParser, option: str, text: str) -> None:
    parser.add_argument(option, metavar="FILE", nargs="+", action="extend", default=[], help=text)


def _clusters(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--clusters",
        metavar="N",
        type=lambda text: "auto" if text.lower() == "auto" else _whole(1)(text),
        default="auto",
        help="how many (default: auto, from the data and the pairs, which may leave items out)",
    )


def _out(parser: ArgumentParser, metavar: str, text: str, default: str | None = None) -> None:
    parser.add_argument("--out", metavar=metavar, default=default, help=text)
    _overwrite(parser)


def _overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results")


def _folders(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--folders", action="store_true", help="also write a folder of links for each cluster"
    )


def _seed(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", metavar="N", type=_whole(0), default=0, help="(default: 0)")


def _fitting(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint", metavar="PATH", help="save progress here; the same command resumes"
    )
    _seed(parser)


def _images(parser: ArgumentParser, chooses: bool = False) -> None:
    group = parser.add_argument_group("for a folder of images")
    group.add_argument(
        "--size", metavar="H[xW]", type=_size, help="(default: their proportions, at 4,096 pixels)"
    )
    mode = group.add_mutually_exclusive_group()
    for names, value in ((("--colour", "--color"), True), (("--grey", "--gray"), False)):
        text = "store three channels" if value else "store one (default: as the files are)"
        mode.add_argument(*names, dest="colour", action="store_const", const=value, help=text)
    default = "auto, a network for photographs if the extra is installed" if chooses else "none"
    group.add_argument(
        "--features",
        metavar="MODEL",
        help="a pretrained network, such as facebook/dinov2-small, or none for pixels "
        f"(default: {default})",
    )
    _exclude(group)


def _columns(parser: ArgumentParser, has_rows: bool = True) -> None:
    add = parser.add_argument_group(
        "for a table or an array (default: from its columns)"
    ).add_argument
    add("--id-column", metavar="NAME", help="what names the items, or 'none' for row numbers")
    add("--image-column", metavar="NAME", help="encoded images, or their paths")
    add("--images", metavar="FOLDER", help="the pictures that the ids or paths name; or an archive")
    if has_rows:
        text = "the column of vectors, or numeric columns such as 'f*'"
        add("--vectors", metavar="NAME", nargs="+", action="extend", help=text)
        add("--text-column", metavar="NAME", help="text to show for each item")
        add("--ids", metavar="FILE", help="the id of each row of a plain array, a line each")


def _exclude(parser: Any) -> None:
    parser.add_argument(
        "--exclude",
        metavar="PATTERN",
        action="append",
        default=[],
        help="leave out files and folders whose name or path fits, such as '*_mask.png'; "
        "may be repeated",
    )


def _running(parser: ArgumentParser, reads_stores: bool = True) -> None:
    group = parser.add_argument_group("where it runs (default: threads, or workers for a big job)")
    group.add_argument("--scheduler", metavar="ADDRESS", help="a Dask cluster's address")
    group.add_argument("--tls", metavar="FOLDER", help="its certificates (default: $DLMS_TLS)")
    group.add_argument(
        "--workers", metavar="N", type=_whole(0), help="start N local workers; 0 for threads"
    )
    group.add_argument("--memory-limit", metavar="SIZE", help="for each local worker, such as 4GB")
    if reads_stores:
        parser.add_argument(
            "--absent",
            choices=["error", "fill"],
            default="error",
            help="whether a chunk that a Zarr store lacks is an error or its fill value",
        )


def _whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise ArgumentTypeError(f"expected a whole number of at least {least}, got {text!r}")
        return int(text)

    return parse


def _size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)(?:[xX,](\d+))?", text)
    if not match:
        raise ArgumentTypeError(f"expected 64 or, as height by width, 64x48; got {text!r}")
    return int(match[1]), int(match[2] or match[1])


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    try:
        return name, ast.literal_eval(value)
    except ValueError, SyntaxError:
        return name, value
