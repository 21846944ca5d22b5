"""Whether image files are to be clustered by their patches or by a pretrained network.

Patches suit aligned images and drawings, and cost a thousandth as much. A network suits other
photographs. A sample's looks say which these are, unless the answers clearly say otherwise.
"""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from dlms_dist.blocks.matrix import each
from dlms_dist.blocks.runners import Runner, Workers, active_runner, worker_room
from dlms_dist.blocks.sources import Data
from dlms_dist.deployment.check import check_workers
from dlms_dist.deployment.clients import NETWORK_BYTES
from dlms_dist.estimators.clustering import ConstrainedClustering
from dlms_dist.io.catalogue import Preprocessing
from dlms_dist.solvers.common.centred import draw_sample
from dlms_dist.solvers.common.pairs import Pairs, check_pairs
from dlms_dist.workflows import pretrained
from dlms_dist.workflows.collection import Source
from dlms_dist.workflows.evidence import Tables, keywords, with_labels
from dlms_dist.workflows.ingest import require_shared
from dlms_dist.workflows.jobs import Job
from dlms_dist.workflows.result import Collection
from dlms_dist.workflows.survey import survey

logger = logging.getLogger("dlms_dist")

NETWORK = "facebook/dinov2-small"
#: How each note on the choice starts.
NOTE = "Features: "

#: The sample has this many images at random, and those of this many answers of each kind.
SAMPLE = 200
#: Smaller images are too coarse for a network that learned from photographs. CIFAR's are not.
LEAST_PIXELS = 32 * 32
#: The mean correlation of aligned images. Faces, hands and turned objects have 0.38 to 0.52, and
#: loose photographs up to 0.29, even if they are all of one scene.
ALIGNED = 0.33
#: The share of a drawing that is plain ground. Writing has 0.5 to 0.8, and ORL's faces 0.07.
GROUND = 0.3
#: Features explain the answers if they rank a "same" pair above a "different" one this often.
EXPLAINED = 0.95
#: Fewer "same" pairs than this decide nothing.
LEAST_ANSWERS = 8

_LOOSE = "these are photographs that are not aligned"


def choose_features(
    tables: Tables, scratch: str, earlier: Sequence[str] = ()
) -> tuple[Source, list[str]]:
    """``tables.source`` as it is to be ingested, and a note on why.

    Samples are ingested in the folder ``scratch``, from the rows of ``earlier`` stores if they can.
    """
    source, runner = tables.source, active_runner()
    assert source.listing
    if not source.listing.names:
        return source, []
    sample, pairs = _sample(tables)
    try:
        if _is_small(sample, runner):
            return source, []
        pixels = sample.open(f"{scratch}/pixels.zarr", *earlier, overwrite=True)
    except ValueError:  # the whole ingest will name what is wrong, or find other images
        return source, []
    plain = replace(source, donor=f"{scratch}/pixels.zarr")
    looks, patches = _looks(pixels.data), ranking(pixels, _among(pairs, source, pixels))
    if looks and not _is_above(EXPLAINED - patches):
        return plain, [f"{NOTE}patches, since these are {looks}."]
    if _is_above(patches - EXPLAINED):
        return plain, [f"{NOTE}patches, since they explain the answers."]

    why = "patches explain the answers poorly" if looks else _LOOSE
    if step := _missing_step(runner):
        note = (
            f"{NOTE}patches, but {why}. A pretrained network {'may do' if looks else 'does far'} "
            f"better: {step}, and run this again with --features auto."
        )
        logger.warning("%s", note)
        return plain, [note]
    logger.warning("Loading %s, since %s; --features none keeps pixels.", NETWORK, why)
    chosen = replace(source, asked=_loaded(runner))
    if looks:
        chosen = replace(chosen, donor=f"{scratch}/network.zarr")
        rows = replace(sample, asked=chosen.asked).open(chosen.donor, *earlier, overwrite=True)
        network = ranking(rows, _among(pairs, source, rows))
        if len(network) != len(patches) or not _is_above(network - patches):
            return plain, [f"{NOTE}patches, since {NETWORK} did no better on a sample."]
        why = "it explains the answers better than patches"
    return chosen, [f"{NOTE}{NETWORK}, since {why}; --features none keeps pixels."]


def advice_on_pixels(data: Data) -> list[str]:
    """A note if an array or a store holds photographs. Only their files can go to a network."""
    shape = data.item_shape
    is_images = data.dtype == np.uint8 and len(shape) > 1 and shape[2:] in ((), (3,))
    if not is_images or shape[0] * shape[1] < LEAST_PIXELS or _looks(data):
        return []
    note = (
        f"{NOTE}patches, but these look like photographs that are not aligned. A pretrained "
        "network does far better: give the image files in place of their pixels."
    )
    logger.warning("%s", note)
    return [note]


def notes_of(job: Job) -> list[str]:
    """What was said of the features of ``job``, which holds for a job that keeps them."""
    return [note for note in job.notes if note.startswith(NOTE) and job.preprocessing]


def _is_small(sample: Source, runner: Runner) -> bool:
    """By the headers alone."""
    assert sample.listing
    require_shared(runner, *os.path.split(sample.listing.originals.location(0)))
    recipe = survey(sample.listing, sample.asked, runner, for_model=False).preprocessing
    assert recipe and recipe.size
    return recipe.size[0] * recipe.size[1] < LEAST_PIXELS


def _missing_step(runner: Runner) -> str:
    """What the user must do before the network can run, if anything."""
    if not pretrained.is_installed():
        return pretrained.INSTALL
    if isinstance(runner, Workers):
        check_workers(runner)
        if not all(runner.client.run(pretrained.is_installed, on_error="ignore").values()):
            return f"on every worker, {pretrained.INSTALL}"
        if runner.process_memory < worker_room(NETWORK_BYTES):
            return f"give each worker {NETWORK_BYTES / 1e9:g} GB (--memory-limit)"
    return ""


def _loaded(runner: Runner) -> Preprocessing:
    """The network's recipe, once a worker has shown that it loads."""
    try:
        asked = pretrained.settle(Preprocessing.of(features=NETWORK))
        each("load-model", pretrained.count_features, [asked], runner)
    except ValueError as error:
        raise ValueError(
            f"{str(error).rstrip('.')}. To do without it, pass --features none"
        ) from None
    return asked


def _sample(tables: Tables) -> tuple[Source, Pairs]:
    """Some of the images, and the answers about them, by their places in the whole source."""
    source, answers, rng = tables.source, tables.answers, np.random.default_rng(0)
    assert source.listing
    n, known = source.items.count, None
    if tables.labels:
        known = np.full(n, -1)
        known[list(tables.labels)] = np.unique(list(tables.labels.values()), return_inverse=True)[1]
    given = check_pairs(answers.links[answers.same], answers.links[~answers.same], n)
    pairs = with_labels(given, known)
    must, cannot = (rng.permutation(kind)[:SAMPLE] for kind in (pairs.must, pairs.cannot))
    pairs = check_pairs(must, cannot, n)
    count = len(source.listing.names)
    places = rng.choice(count, min(count, SAMPLE), replace=False)
    if len(pairs.must) >= LEAST_ANSWERS:
        places = np.append(places, pairs.links)
    return source.only(np.unique(places[places < count])), pairs


def _among(pairs: Pairs, source: Source, sample: Collection) -> Pairs:
    """The ``pairs`` of the source's items that lie in the ``sample``, by its rows."""
    rows = source.rows(sample)
    kinds = (rows[kind] for kind in (pairs.must, pairs.cannot))
    must, cannot = (kind[(kind >= 0).all(axis=1)] for kind in kinds)
    return check_pairs(must, cannot, sample.n_items)


def _looks(images: Data) -> str:
    """What the images are, if they are of a kind that patches suit."""
    pixels = draw_sample(images, SAMPLE, np.random.default_rng(0)).reshape(-1, *images.item_shape)
    n = len(pixels)
    if pixels.ndim == 3 and np.median([_ground(image) for image in pixels]) >= GROUND:
        return "drawings or shapes on a plain ground"
    greys = (Image.fromarray(image).convert("L") for image in pixels)
    shades = np.array([grey.resize((32, 32), Image.Resampling.BOX) for grey in greys], float)
    shades = shades.reshape(n, -1)
    shades -= shades.mean(axis=1, keepdims=True)
    shades /= np.maximum(np.linalg.norm(shades, axis=1, keepdims=True), 1)
    others = np.square(shades.sum(axis=0)).sum() - np.square(shades).sum()
    return "aligned images" * bool(others >= ALIGNED * n * (n - 1))


def _ground(image: np.ndarray) -> float:
    """The share of the pixels that are within two levels of the commonest."""
    commonest = np.bincount(image.ravel()).argmax()
    return float(np.mean(np.abs(image.astype(int) - commonest) <= 2))


def ranking(sample: Collection, pairs: Pairs) -> np.ndarray:
    """For each "same" pair, the share of "different" pairs that are further apart.

    Each half of the pairs is measured in the metric that the other half teaches. Where few are
    marked different, random pairs stand in. Too few answers give nothing.
    """
    if len(pairs.must) < LEAST_ANSWERS:
        return np.empty(0)
    rng, data = np.random.default_rng(0), replace(sample.data.cached(), lazy=False)
    folds, shares = pairs.folds(2, rng), []
    for fold in (0, 1):
        model = ConstrainedClustering(random_state=0)
        units = model.fit(data, **keywords(pairs.select(folds != fold))).transform(data)
        held = pairs.select(folds == fold)
        is_few = len(held.cannot) < LEAST_ANSWERS
        others = rng.integers(len(units), size=(SAMPLE, 2)) if is_few else held.cannot
        same, different = (np.vecdot(*units[links.T]) for links in (held.must, others))
        shares.append((same[:, None] > different).mean(axis=1))
    return np.concatenate(shares)


def _is_above(margins: np.ndarray) -> bool:
    """Whether their mean is above zero by two standard errors."""
    return len(margins) > 0 and margins.mean() > 2 * margins.std() / np.sqrt(len(margins))
