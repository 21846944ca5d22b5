"""The families of networks whose output is understood. Each is tested against its library."""

from enum import Enum, auto
from typing import Any

lazy from timm.models import is_model_in_modules


class Layout(Enum):
    """How a network's last hidden state lies over the image."""

    #: (n, channels, rows, columns)
    MAPS = auto()
    #: (n, rows, columns, channels)
    MAPS_LAST = auto()
    #: (n, tokens, channels): any class and register tokens, then one for each patch.
    PATCHES = auto()
    #: As ``PATCHES``, after the rows and the columns were halved several times.
    MERGED = auto()


TIMM = "timm_wrapper"

#: By Transformers' ``model_type``.
FAMILIES = {
    Layout.MAPS: (
        *("bit", "convnext", "convnextv2", "cvt", "efficientnet", "mobilenet_v1", "mobilenet_v2"),
        *("mobilevit", "mobilevitv2", "poolformer", "regnet", "resnet", "segformer"),
    ),
    Layout.PATCHES: (
        *("beit", "clip", "clip_vision_model", "data2vec-vision", "deit", "dinov2"),
        *("dinov2_with_registers", "dinov3_vit", "ijepa", "siglip", "siglip_vision_model"),
        *("siglip2", "siglip2_vision_model", "vit", "vit_mae", "vit_msn"),
    ),
    Layout.MERGED: ("dinov3_convnext", "focalnet", "levit", "swin", "swinv2"),
}

#: By the module of ``timm.models`` that defines the architecture.
TIMM_FAMILIES = {
    Layout.MAPS: (
        *("byobnet", "convnext", "densenet", "efficientnet", "mobilenetv3", "nfnet", "regnet"),
        *("resnet", "resnetv2"),
    ),
    Layout.MAPS_LAST: ("swin_transformer", "swin_transformer_v2"),
    Layout.PATCHES: ("beit", "deit", "eva", "vision_transformer"),
}

#: The families that OpenVINO runs on a processor, since they were measured to lose nothing by it.
COMPILED = ("dinov2", "dinov2_with_registers")


def layout_of(config: Any) -> Layout:
    """The layout of the network with this Transformers ``config``. Other families are refused."""
    if config.model_type == TIMM:
        family, known = f"timm's {config.architecture}", TIMM_FAMILIES
        found = [key for key in known if is_model_in_modules(config.architecture, known[key])]
    else:
        family, known = config.model_type, FAMILIES
        found = [key for key in known if family in known[key]]
    if not found:
        names = ", ".join(sorted(name for names in known.values() for name in names))
        raise ValueError(f"{family} is not of a family whose features are understood: {names}")
    return found[0]
