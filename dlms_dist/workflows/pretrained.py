"""Images as the features of a pretrained network. PyTorch is imported only to run one."""

import math
import os
import threading
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from dlms_dist.io.catalogue import Preprocessing, digest_model

#: Images in one forward pass. On a CPU more are no faster, and take more memory.
BATCH = 16

_loading = threading.Lock()


class _Network:
    def __init__(self, name: str, revision: str | None) -> None:
        import torch
        from transformers import AutoModel
        from transformers.utils import logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()  # a classifier's unused head is listed at length
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.processor = _processor(name, revision)
        model = AutoModel.from_pretrained(name, revision=revision, trust_remote_code=False)
        # A model of images and text, such as CLIP, has an image half.
        self.model = getattr(model, "vision_model", model).float().eval().to(self.device)
        # Passes that each take the whole GPU, or every core, would only slow each other down.
        whole = self.device == "cuda" or torch.get_num_threads() > 1
        self.turn: Any = threading.Lock() if whole else nullcontext()

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        import torch

        images = pixels if pixels.ndim == 4 else np.repeat(pixels[..., None], 3, axis=3)
        inputs = images.astype(np.float32)
        if getattr(self.processor, "do_rescale", True):
            inputs *= getattr(self.processor, "rescale_factor", 1 / 255)
        if getattr(self.processor, "do_normalize", True):
            inputs -= np.asarray(self.processor.image_mean, np.float32)
            inputs /= np.asarray(self.processor.image_std, np.float32)
        with self.turn, torch.inference_mode():
            batch = torch.from_numpy(inputs).permute(0, 3, 1, 2).to(self.device)
            hidden = self.model(pixel_values=batch).last_hidden_state
            return self._pool(hidden, pixels.shape[1:3]).cpu().numpy()

    def _pool(self, hidden: Any, size: tuple[int, ...]) -> Any:
        """The summary of the image, then at half the weight the mean of each of its quarters.

        The summary alone says what is shown. The quarters say how it lies, which pairs may need.
        """
        import torch
        from torch.nn.functional import adaptive_avg_pool2d, normalize

        grid, has_summary = hidden, False
        if hidden.ndim == 3:  # a transformer's tokens: any special ones, then the patches
            count, patch = hidden.shape[1], getattr(self.model.config, "patch_size", 1)
            rows, columns = size[0] // patch, size[1] // patch
            if rows * columns > count:  # it merges patches as it goes
                rows = columns = math.isqrt(count)
            grid = hidden[:, -rows * columns :].mT.unflatten(2, (rows, columns))
            has_summary = count > rows * columns
        summary = hidden[:, 0] if has_summary else grid.mean(dim=(2, 3))
        quarters = adaptive_avg_pool2d(grid, 2).flatten(1)
        return torch.hstack([normalize(summary), normalize(quarters) / 2])


def _processor(name: str, revision: str | None) -> Any:
    from transformers import AutoImageProcessor

    return AutoImageProcessor.from_pretrained(name, revision=revision, trust_remote_code=False)


_network = lru_cache(maxsize=1)(_Network)


def embed(pixels: np.ndarray, recipe: Preprocessing) -> np.ndarray:
    """Float32 features of a batch of uint8 images. The network is loaded once in each process."""
    with _loading:
        network = _network(recipe.features, recipe.revision)
    return network(pixels)


def count_features(recipe: Preprocessing) -> int:
    """The width of ``embed``'s rows."""
    return embed(np.zeros((1, *recipe.shape), np.uint8), recipe).shape[1]


def settle(asked: Preprocessing) -> Preprocessing:
    """``asked`` with the model's own input size, and the commit that its name stands for now."""
    if not (find_spec("torch") and find_spec("transformers")):
        raise ModuleNotFoundError(
            "pretrained features need PyTorch and Transformers: install the 'features' extra"
        )
    from transformers.utils import cached_file

    assert asked.features is not None
    if os.path.isdir(asked.features):
        if asked.revision != digest_model(asked.features):
            raise ValueError(
                f"the model in {asked.features} has changed since these features were made; "
                "restore it, or start again with --features"
            )
    elif asked.features.startswith((".", "~")) or os.path.isabs(asked.features):
        raise FileNotFoundError(f"no model folder at {asked.features}")
    try:
        # The hub's cache keeps each commit's files in a folder that is named for it.
        config = str(cached_file(asked.features, "config.json", revision=asked.revision))
        processor = _processor(asked.features, asked.revision)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot load the image model {asked.features!r}: {error}") from None
    # The whole image goes in, at the size of the model's crop: a crop could cut off the subject.
    cropped = getattr(processor, "do_center_crop", False)
    sides = dict(processor.crop_size if cropped else processor.size)
    edge = sides.get("shortest_edge") or 224
    return replace(
        asked,
        size=asked.size or (sides.get("height") or edge, sides.get("width") or edge),
        colour=asked.colour is not False,
        revision=asked.revision or os.path.basename(os.path.dirname(config)),
    )
