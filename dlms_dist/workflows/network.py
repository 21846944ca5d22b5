"""A pretrained network, run on images as its own library prepares them, but never cropped."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import adaptive_avg_pool2d, normalize
from transformers import AutoConfig, AutoImageProcessor, AutoModel
from transformers.utils import logging
lazy from timm.data import create_transform

from dlms_dist.workflows.families import TIMM, Layout, layout_of


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Silence Transformers, which lists an unused head at length, and name the model in errors."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # the hub, the files and the weights each have errors of their own
        raise ValueError(f"cannot load the image model {name!r}: {error}") from None
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def device() -> str:
    """Where this process runs networks."""
    return "cuda" if torch.cuda.is_available() else "cpu"


class Blueprint:
    """What is known of a network without its weights."""

    def __init__(self, name: str, revision: str | None) -> None:
        self.name = name
        self.source: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
        with _loading(name):
            self.config = AutoConfig.from_pretrained(name, **self.source)
            self.layout = layout_of(self.config)
            self.processor = AutoImageProcessor.from_pretrained(name, **self.source)
        self.family = self.config.model_type.removesuffix("_vision_model")

    @property
    def size(self) -> tuple[int, int]:
        """The height and width that it was trained on."""
        processor = self.processor
        if self.family == TIMM:
            return tuple(processor.data_config["input_size"][1:])
        if hasattr(processor, "max_num_patches"):
            side = processor.patch_size * math.isqrt(processor.max_num_patches)
            return side, side
        # The whole image goes in, at the size of the crop, which could cut off the subject.
        cropped = getattr(processor, "do_center_crop", False)
        sides = dict(processor.crop_size if cropped else processor.size)
        edge = sides.get("shortest_edge") or 224
        return sides.get("height") or edge, sides.get("width") or edge

    def inputs(self, pixels: np.ndarray) -> dict[str, Any]:
        """The network's arguments for uint8 images of shape (n, h, w[, 3]), at that size."""
        images, size = (
            [Image.fromarray(image).convert("RGB") for image in pixels],
            pixels.shape[1:3],
        )
        if self.family == TIMM:
            whole = {"input_size": (3, *size), "crop_pct": 1.0, "crop_mode": "squash"}
            prepare = create_transform(**self.processor.data_config | whole)
            return {"pixel_values": torch.stack([prepare(image) for image in images])}
        options: dict[str, Any] = {"do_resize": False, "do_center_crop": False}
        if hasattr(self.processor, "max_num_patches"):  # or it would pad to its usual number
            options["max_num_patches"] = math.prod(size) // self.processor.patch_size**2
        return dict(self.processor(images, return_tensors="pt", **options))


class Network:
    """Gives rows of features for a batch of images. ``size`` is that of a trial run."""

    def __init__(self, name: str, revision: str | None, size: tuple[int, int]) -> None:
        self._blueprint = blueprint = Blueprint(name, revision)
        self._device = device()
        if blueprint.family == "vit_mae":
            blueprint.config.mask_ratio = 0.0
        with _loading(name):
            model, report = AutoModel.from_pretrained(
                name,
                config=blueprint.config,
                dtype=torch.float32,
                use_safetensors=True,  # other files of weights are pickles
                ignore_mismatched_sizes=True,  # they are judged below, with the missing ones
                output_loading_info=True,
                **blueprint.source,
            )
        # A model of images and text, such as CLIP, has an image half.
        self._model = getattr(model, "vision_model", model).eval().to(self._device)
        # Passes that each take the whole GPU, or every core, would only slow each other down.
        whole = self._device == "cuda" or torch.get_num_threads() > 1
        self._turn: Any = threading.Lock() if whole else nullcontext()
        missing = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
        self.width = self._try_out(model, sorted(missing), size)

    def _try_out(self, model: Any, missing: list[str], size: tuple[int, int]) -> int:
        """The width of a row. The ``missing`` weights are random, so none may bear on the rows."""
        name, trial = self._blueprint.name, np.full((1, *size, 3), 100, np.uint8)
        weights = model.state_dict()
        rows = self._checked(trial)
        for key in missing:
            if weights[key].is_floating_point():
                weights[key].fill_(math.nan)
        # A weight that plays no part, such as a pooler's, can be spoilt without effect.
        if missing and not np.allclose(self._checked(trial), rows, atol=1e-4):
            raise ValueError(
                f"the checkpoint of {name!r} lacks weights that its features need, or has them in "
                f"other shapes ({len(missing):,} are missing, such as {missing[0]}); "
                "they may have been saved under other names"
            )
        if not np.isfinite(rows).all():
            raise ValueError(f"the image model {name!r} gives features that are not numbers")
        return rows.shape[1]

    def _checked(self, trial: np.ndarray) -> np.ndarray:
        try:
            return self(trial)
        except (ValueError, RuntimeError, AssertionError) as error:
            given, own = (
                "{} x {}".format(*size) for size in (trial.shape[1:], self._blueprint.size)
            )
            raise ValueError(
                f"the image model {self._blueprint.name!r} fails on {given} colour pixels "
                f"(its own size is {own}): {error}"
            ) from None

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """The summary of each image, then at half the weight the mean of each of its quarters.

        The summary alone says what is shown. The quarters say how it lies, which pairs may need.
        """
        inputs, size = self._blueprint.inputs(pixels), pixels.shape[1:3]
        if self._blueprint.family == "vit_mae":  # it sorts the patches by this, or shuffles them
            count = math.prod(self._patches(size))
            inputs["noise"] = torch.arange(count).expand(len(pixels), count)
        with torch.inference_mode():
            token, grid = self._split(self._hidden(inputs), size)
            summary = grid.mean(dim=(2, 3)) if token is None else token
            quarters = adaptive_avg_pool2d(grid, 2).flatten(1)
            return torch.hstack([normalize(summary), normalize(quarters) / 2]).cpu().numpy()

    def _hidden(self, inputs: dict[str, Any]) -> Any:
        """The last hidden state."""
        with self._turn:
            inputs = {key: value.to(self._device) for key, value in inputs.items()}
            return self._model(**inputs).last_hidden_state

    def _split(self, hidden: Any, size: tuple[int, ...]) -> tuple[Any, Any]:
        """The class token if there is one, and the rest as (n, channels, rows, columns)."""
        count = hidden.shape[1]
        match self._blueprint.layout:
            case Layout.MAPS:
                return None, hidden
            case Layout.MAPS_LAST:
                return None, hidden.permute(0, 3, 1, 2)
            case Layout.PATCHES:
                rows, columns = self._patches(size)
            case Layout.MERGED:
                rows, columns = size
                while rows * columns > count:
                    rows, columns = math.ceil(rows / 2), math.ceil(columns / 2)
                if count - rows * columns > 1:
                    raise ValueError("the sides must be multiples of the network's stride")
        grid = hidden[:, -rows * columns :].mT.unflatten(2, (rows, columns))
        return hidden[:, 0] if count > rows * columns else None, grid

    def _patches(self, size: tuple[int, ...]) -> tuple[int, int]:
        is_timm = self._blueprint.family == TIMM
        patch = (self._model.timm_model.patch_embed if is_timm else self._model.config).patch_size
        rows, columns = np.floor_divide(size, patch).tolist()
        return rows, columns
