"""Images as the features of a pretrained network. PyTorch is imported only to run one."""

import os
import threading
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec

import numpy as np
lazy from transformers.utils import cached_file

from dlms_dist.io.catalogue import Preprocessing, digest_model
from dlms_dist.workflows.families import COMPILED
lazy from dlms_dist.workflows.compiled import CompiledNetwork
lazy from dlms_dist.workflows.network import Blueprint, Network, device

#: Images in one forward pass. On a CPU more are no faster, and take more memory.
BATCH = 16
#: What the features are stored as. They are of unit length, so this loses less than bfloat16 has.
DTYPE = "float16"
#: How to get what running a network needs.
INSTALL = "install the 'features' extra: pip install '.[features]', in a clone of dlms-dist"

_loading = threading.Lock()


@lru_cache(maxsize=1)
def _network(name: str, revision: str | None, size: tuple[int, int]) -> Network:
    is_compiled = device() == "cpu" and Blueprint(name, revision).family in COMPILED
    return (CompiledNetwork if is_compiled else Network)(name, revision, size)


def _loaded(recipe: Preprocessing) -> Network:
    with _loading:
        return _network(recipe.features, recipe.revision, recipe.size)


def embed(pixels: np.ndarray, recipe: Preprocessing) -> np.ndarray:
    """Float32 features of a batch of uint8 images. The network is loaded once in each process."""
    return _loaded(recipe)(pixels)


def count_features(recipe: Preprocessing) -> int:
    """The width of ``embed``'s rows. A network that cannot give true ones is refused."""
    return _loaded(recipe).width


def is_installed() -> bool:
    """Whether this process has the libraries that run networks."""
    return all(map(find_spec, ("torch", "transformers", "timm", "openvino")))


def settle(asked: Preprocessing) -> Preprocessing:
    """``asked`` with the model's own input size, and the commit that its name stands for now."""
    if not is_installed():
        raise ModuleNotFoundError(
            f"pretrained features need PyTorch, Transformers, timm and OpenVINO; {INSTALL}"
        )
    name = asked.features
    assert name is not None
    if os.path.isdir(name):
        if asked.revision != digest_model(name):
            raise ValueError(
                f"the model in {name} has changed since these features were made; "
                "restore it, or start again with --features"
            )
    elif name.startswith((".", "~")) or os.path.isabs(name):
        raise FileNotFoundError(f"no model folder at {name}")
    with _loading:
        blueprint = Blueprint(name, asked.revision)
    # The hub's cache keeps each commit's files in a folder that is named for it.
    config = str(cached_file(name, "config.json", revision=asked.revision))
    return replace(
        asked,
        size=asked.size or blueprint.size,
        colour=asked.colour is not False,
        revision=asked.revision or os.path.basename(os.path.dirname(config)),
    )
