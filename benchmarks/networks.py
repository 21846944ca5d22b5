"""The default network: how fast it ingests, what else could run it, and when it is chosen.

python -m benchmarks.networks speed [--images 96] [--threads 2]
python -m benchmarks.networks engines [--images 16]       # int8 needs the package nncf
python -m benchmarks.networks choice [SET ...]
python -m benchmarks.networks cifar [--seeds 3]
"""

import copy
import shutil
import tempfile
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from transformers import AutoImageProcessor, AutoModel
lazy import nncf
lazy import openvino

from benchmarks import datasets, timing
from dlms_dist import cluster_collection, ingest
from dlms_dist.workflows import compiled
from dlms_dist.workflows.choosing import NETWORK
from dlms_dist.workflows.pretrained import BATCH
from tests.pictures import write_folder
from tests.scores import balanced_pairs, bcubed, draw_pairs

SETS = ("orl", "coil20", "eth80", "sign_digits")


def photographs(folder, count):
    """JPEG files of 400 x 300 pixels, cut from scikit-learn's two photographs."""
    rng, samples = np.random.default_rng(0), load_sample_images().images
    corners = enumerate(rng.integers((127, 240), size=(count, 2)))
    crops = {f"{n}.jpg": samples[n % 2][y : y + 300, x : x + 400] for n, (y, x) in corners}
    return write_folder(folder, crops)


def speed(scratch, args):
    """``ingest`` beside the loop that a user would write, both with the network loaded."""
    folder, store = photographs(scratch / "photos", args.images), scratch / "rows.zarr"
    processor = AutoImageProcessor.from_pretrained(NETWORK)
    model = AutoModel.from_pretrained(NETWORK).eval()

    @torch.inference_mode()
    def plain(folder):
        for paths in batched(sorted(folder.iterdir()), BATCH, strict=False):
            inputs = processor([Image.open(p).convert("RGB") for p in paths], return_tensors="pt")
            model(**inputs).last_hidden_state[:, 0].numpy()

    def ours(folder):
        ingest(folder, store, features=NETWORK)
        shutil.rmtree(store)

    few, options = photographs(scratch / "few", 4), timing.options(args)
    torch.set_num_threads(args.threads)
    start = timing.race({"ours": partial(ours, few)}, **options | {"rounds": 1}, warm_up=False)
    plain(few)
    jobs = {"ours": partial(ours, folder), "plain": partial(plain, folder)}
    race = timing.race(jobs, **options, warm_up=False)
    timing.row("Images a second, ours / plain", "Faster by", "Our start, seconds", header=True)
    rates = " / ".join(f"{args.images / race.time(name):.1f}" for name in jobs)
    timing.row(rates, f"{race.ratio('plain'):.2f}x", f"{start.time('ours'):.1f}")


@torch.no_grad()
def engines(scratch, args):
    """The network alone, on one thread and on CIFAR-100's pictures."""
    images = datasets.read_npz("cifar100")[0][: args.images + 64]
    pixels = AutoImageProcessor.from_pretrained(NETWORK)(list(images), return_tensors="pt")
    timed, calibration = pixels["pixel_values"].split([args.images, 64])
    model = compiled.HiddenState(AutoModel.from_pretrained(NETWORK).eval())
    half = copy.deepcopy(model).bfloat16()
    torch.set_num_threads(1)

    def in_torch(module, dtype):
        return lambda x: torch.cat([module(part.to(dtype)) for part in x.split(BATCH)]).float()

    def in_openvino(int8):
        graph = compiled.convert(model, timed.shape[2:])
        if int8:
            examples = nncf.Dataset([image.numpy() for image in calibration.split(1)])
            graph = nncf.quantize(graph, examples, model_type=nncf.ModelType.TRANSFORMER)
        run = openvino.Core().compile_model(graph, "CPU", compiled.ONE_THREAD)
        return lambda x: torch.cat([torch.from_numpy(run(one.numpy())[0]) for one in x.split(1)])

    makers = {
        "PyTorch, float32": lambda: in_torch(model, torch.float32),
        "PyTorch, bfloat16": lambda: in_torch(half, torch.bfloat16),
        "OpenVINO": lambda: in_openvino(int8=False),
        "OpenVINO, int8": lambda: in_openvino(int8=True),
        "torch.compile, bfloat16": lambda: in_torch(
            torch.compile(half, options={"freezing": True}), torch.bfloat16
        ),
    }
    exact = None
    options = timing.options(args) | {"threads": 1, "warm_up": False}
    clock = options["clock"]
    timing.row("Engine", "Start, seconds", "ms an image", "Mean cosine to float32", header=True)
    for name, make in makers.items():
        started = clock()
        run = make()
        tokens = run(timed)[:, 0]
        first = clock() - started
        race = timing.race({name: partial(run, timed)}, **options)
        exact = tokens if exact is None else exact
        cosine, seconds = torch.cosine_similarity(tokens, exact).mean(), race.time(name)
        each = 1000 * seconds / args.images
        timing.row(name, f"{max(0, first - seconds):.0f}", f"{each:.0f}", f"{cosine:.4f}")


def as_folder(images, folder):
    """The file of each image. Names say nothing of the classes."""
    names = [f"{number:05}.png" for number in range(len(images))]
    write_folder(folder, dict(zip(names, images, strict=True)))
    return np.array(names)


def score(data, names, labels, pairs, **options):
    """The result with those pairs and no count, and its BCubed F."""
    kinds = (("must_link", True), ("cannot_link", False))
    answers = [(a, b, same) for kind, same in kinds for a, b in names[pairs[kind]].tolist()]
    result = cluster_collection(data, pairs=answers, **options)
    return result, bcubed(labels, result.table["cluster"].to_numpy())


def choice(scratch, args):
    """What a folder gets by default, with n pairs."""
    timing.row("Folder", "By default", "With patches", "Why", header=True)
    for name in args.sets or SETS:
        images, labels = datasets.load(name)
        names = as_folder(images, folder := scratch / name)
        run = partial(score, folder, names, labels, draw_pairs(labels, len(labels), 0))
        (result, default), (_, patches) = run(), run(features="none")
        timing.row(name, f"{default:.1f}", f"{patches:.1f}", *result.notes)


def cifar(scratch, args):
    """CIFAR-100's pictures with no option but the pairs, beside the set's own embeddings."""
    (images, labels), rows = datasets.read_npz("cifar100"), datasets.load("cifar100")[0]
    names, numbers = as_folder(images, folder := scratch / "cifar"), np.arange(len(rows))
    out = args.out or scratch / "result"
    timing.row("Seed of the pairs", "The folder", "`rows`", header=True)
    for seed in range(args.seeds):  # the first run's store of features serves the others
        pairs = balanced_pairs(labels, 1000, seed)
        _, ours = score(folder, names, labels, pairs, out=out, overwrite=True)
        timing.row(seed, f"{ours:.1f}", f"{score(rows, numbers, labels, pairs)[1]:.1f}")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (speed, engines, choice, cifar)}
    parser = timing.parser(__doc__.splitlines()[0])
    parser.add_argument("table", choices=tables)
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--images", type=int, default=96)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", help="keep the last result of the table cifar here")
    parser.set_defaults(rounds=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        tables[arguments.table](Path(temporary), arguments)
