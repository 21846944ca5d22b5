"""Each family of networks against its own library's pipeline, on tiny random weights."""

import json

import numpy as np
import pytest
from PIL import Image

from dlms_dist.workflows.families import FAMILIES, TIMM_FAMILIES

REASON = "needs the extra 'features'"
torch = pytest.importorskip("torch", reason=REASON)
transformers = pytest.importorskip("transformers", reason=REASON)
timm = pytest.importorskip("timm", reason=REASON)
weights_file = pytest.importorskip("safetensors.torch", reason=REASON)
network = pytest.importorskip("dlms_dist.workflows.network")

SIDE = 64
PIXELS = np.random.default_rng(0).integers(256, size=(3, SIDE, SIDE, 3), dtype=np.uint8)

TOKENS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TOKENS |= {"intermediate_size": 16}
VIT = TOKENS | {"image_size": SIDE, "patch_size": 16}
TEXT = TOKENS | {"vocab_size": 9, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
NAFLEX = TOKENS | {"num_patches": 16}
STAGES = {"hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4}
SWIN = {"image_size": SIDE, "embed_dim": 8, "depths": [1] * 3, "num_heads": [1] * 3}
SWIN |= {"window_size": 2}

#: Each family's tiny configuration, its image processor, and its count of special tokens.
CASES = {
    "beit": (VIT, "Beit", 1),
    "bit": (STAGES | {"embedding_size": 8, "num_groups": 2}, "Bit", 0),
    "clip": ({"vision_config": VIT, "text_config": TEXT}, "CLIP", 1),
    "clip_vision_model": (VIT, "CLIP", 1),
    "convnext": (STAGES, "ConvNext", 0),
    "convnextv2": (STAGES, "ConvNext", 0),
    "cvt": ({"embed_dim": [8] * 3, "num_heads": [1] * 3, "depth": [1, 2, 3]}, "ConvNext", 0),
    "data2vec-vision": (VIT, "Beit", 1),
    "deit": (VIT, "DeiT", 2),
    "dinov2": (VIT, "Bit", 1),
    "dinov2_with_registers": (VIT | {"num_register_tokens": 4}, "Bit", 5),
    "dinov3_convnext": (STAGES, "DINOv3ViT", 1),
    "dinov3_vit": (VIT | {"num_register_tokens": 4}, "DINOv3ViT", 5),
    "efficientnet": (
        {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
        "EfficientNet",
        0,
    ),
    "focalnet": ({"image_size": SIDE, "embed_dim": 8, "depths": [1] * 4}, "Bit", 0),
    "ijepa": (VIT, "ViT", 0),
    "levit": (
        {"image_size": SIDE, "hidden_sizes": [16] * 3, "depths": [1] * 3, "key_dim": [8] * 3},
        "Levit",
        0,
    ),
    "mobilenet_v1": ({"depth_multiplier": 0.05}, "MobileNetV1", 0),
    "mobilenet_v2": ({"depth_multiplier": 0.05, "finegrained_output": False}, "MobileNetV2", 0),
    "mobilevit": ({"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7}, "MobileViT", 0),
    "mobilevitv2": ({"width_multiplier": 0.1}, "MobileViT", 0),
    "poolformer": (STAGES, "PoolFormer", 0),
    "regnet": (STAGES | {"groups_width": 8}, "ConvNext", 0),
    "resnet": (STAGES, "ConvNext", 0),
    "segformer": (STAGES | {"num_attention_heads": [1] * 4}, "Segformer", 0),
    "siglip": ({"vision_config": VIT, "text_config": TEXT}, "Siglip", 0),
    "siglip_vision_model": (VIT, "Siglip", 0),
    "siglip2": ({"vision_config": NAFLEX, "text_config": TEXT}, "Siglip2", 0),
    "siglip2_vision_model": (NAFLEX, "Siglip2", 0),
    "swin": (SWIN, "ViT", 0),
    "swinv2": (SWIN, "ViT", 0),
    "vit": (VIT, "ViT", 1),
    "vit_mae": (VIT, "ViT", 1),
    "vit_msn": (VIT, "ViT", 1),
}

TIMM_VIT = {"img_size": SIDE, "embed_dim": 16, "depth": 1, "num_heads": 2}
TIMM_SWIN = {"img_size": SIDE, "embed_dim": 8, "depths": [1] * 3, "num_heads": [1] * 3}
TIMM_CASES = {
    "beit": ("beit_base_patch16_224", TIMM_VIT),
    "byobnet": ("test_byobnet", {}),
    "convnext": ("test_convnext", {}),
    "deit": ("deit_tiny_distilled_patch16_224", TIMM_VIT),
    "densenet": ("densenet121", {"growth_rate": 4, "block_config": [1] * 4}),
    "efficientnet": ("test_efficientnet", {}),
    "eva": ("vit_small_patch16_dinov3", TIMM_VIT),
    "mobilenetv3": ("mobilenetv3_small_050", {}),
    "nfnet": ("test_nfnet", {}),
    "regnet": ("regnetx_002", {}),
    "resnet": ("test_resnet", {}),
    "resnetv2": ("resnetv2_18", {"layers": [1] * 4, "width_factor": 0.125}),
    "swin_transformer": ("swin_tiny_patch4_window7_224", TIMM_SWIN | {"window_size": 2}),
    "swin_transformer_v2": ("swinv2_tiny_window8_256", TIMM_SWIN | {"window_size": 2}),
    "vision_transformer": ("vit_small_patch16_224", TIMM_VIT | {"reg_tokens": 2}),
}


def lively(model):
    """Weights under which every layer passes its input on, as the initial ones may not."""
    for weight in model.parameters():
        if weight.ndim > 1:
            torch.nn.init.kaiming_normal_(weight)
        else:
            torch.nn.init.uniform_(weight, 0.5, 1)
    return model.eval()


def build(family, folder, auto="AutoModel"):
    """Save a tiny network, with a processor under which images of ``SIDE`` lose nothing."""
    torch.manual_seed(0)
    options, name, _ = CASES[family]
    config = transformers.AutoConfig.for_model(family, **options)
    model = lively(getattr(transformers, auto).from_config(config))
    model.save_pretrained(folder)
    kind = getattr(transformers, f"{name}ImageProcessor")
    if name == "Siglip2":
        sizes = {"max_num_patches": 16}
    else:
        sizes = {"size": dict.fromkeys(dict(kind().size), SIDE), "crop_size": SIDE}
    if name in ("ConvNext", "PoolFormer"):
        sizes["crop_pct"] = 1.0
    if name == "Levit":  # it enlarges by a seventh before its crop
        sizes["size"] = {"shortest_edge": SIDE * 7 // 8}
    processor = kind(image_mean=[0.4, 0.5, 0.6], image_std=[0.2, 0.3, 0.4], **sizes)
    processor.save_pretrained(folder)
    return model, processor


def rows_of(folder, pixels=PIXELS):
    return network.Network(str(folder), None, pixels.shape[1:3])(pixels)


def pooled(token, grid):
    """The documented row, from a class token or None, and (n, rows, columns, channels)."""
    grid = grid.numpy()
    summary = grid.mean(axis=(1, 2)) if token is None else token.numpy()
    halves = [(slice(-(-side // 2)), slice(side // 2, None)) for side in grid.shape[1:3]]
    quarters = [grid[:, a, b].mean(axis=(1, 2)) for a in halves[0] for b in halves[1]]
    parts = summary, np.stack(quarters, axis=2).reshape(len(grid), -1)
    unit = [part / np.linalg.norm(part, axis=1, keepdims=True) for part in parts]
    return np.hstack([unit[0], unit[1] / 2])


def from_tokens(hidden, special, rows=None):
    rows = rows or round((hidden.shape[1] - special) ** 0.5)
    return pooled(hidden[:, 0] if special else None, hidden[:, special:].unflatten(1, (rows, -1)))


def assert_same_rows(found, expected):
    gap = np.abs(expected[0] - expected[1]).max()
    assert gap > 1e-4  # or any input would pass
    np.testing.assert_allclose(found, expected, atol=min(1e-4, gap / 50))


def test_every_accepted_family_is_tested():
    for table, cases in ((FAMILIES, CASES), (TIMM_FAMILIES, TIMM_CASES)):
        assert sorted(name for names in table.values() for name in names) == sorted(cases)


@pytest.mark.parametrize("family", CASES)
@torch.no_grad()
def test_transformers_families(tmp_path, family):
    model, processor = build(family, tmp_path)
    inputs = processor([Image.fromarray(image) for image in PIXELS], return_tensors="pt")
    model.config.mask_ratio = 0.0
    if hasattr(model, "get_image_features"):
        output = model.get_image_features(**inputs)
    else:
        output = model(**inputs)
    hidden = output.last_hidden_state
    if family == "vit_mae":  # it shuffled the patches
        places = torch.hstack([torch.zeros(3, 1, dtype=int), 1 + output.ids_restore])
        hidden = hidden.take_along_dim(places[..., None], dim=1)
    if hidden.ndim == 4:
        expected = pooled(None, hidden.permute(0, 2, 3, 1))
    else:
        expected = from_tokens(hidden, CASES[family][2])
    assert network.Blueprint(str(tmp_path), None).size == (SIDE, SIDE)
    assert_same_rows(rows_of(tmp_path), expected)


def build_timm(architecture, options, folder):
    torch.manual_seed(0)
    model = lively(timm.create_model(architecture, **options))
    model.pretrained_cfg |= {"input_size": (3, SIDE, SIDE), "crop_pct": 0.9, "std": (0.2, 0.3, 0.4)}
    config = {"architecture": architecture, "num_classes": 1000, "model_args": options}
    (folder / "config.json").write_text(
        json.dumps(config | {"pretrained_cfg": model.pretrained_cfg})
    )
    weights_file.save_file(model.state_dict(), folder / "model.safetensors")
    return model


@torch.no_grad()
def timms_own_rows(model, pixels):
    prepare = timm.data.create_transform(
        **timm.data.resolve_model_data_config(model) | {"crop_pct": 1}
    )
    hidden = model.forward_features(torch.stack([prepare(Image.fromarray(p)) for p in pixels]))
    if hidden.ndim == 3:
        return from_tokens(hidden, model.num_prefix_tokens)
    is_last = getattr(model, "output_fmt", "") == "NHWC"
    return pooled(None, hidden if is_last else hidden.permute(0, 2, 3, 1))


@pytest.mark.parametrize("family", TIMM_CASES)
def test_timm_families(tmp_path, family):
    model = build_timm(*TIMM_CASES[family], tmp_path)
    assert timm.models.is_model_in_modules(TIMM_CASES[family][0], [family])
    assert network.Blueprint(str(tmp_path), None).size == (SIDE, SIDE)
    assert_same_rows(rows_of(tmp_path), timms_own_rows(model, PIXELS))


def test_a_timm_model_from_the_hub():
    name = "timm/resnet18.a1_in1k"
    try:
        model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    pixels = np.stack([Image.fromarray(image).resize((224, 224)) for image in PIXELS])
    assert_same_rows(rows_of(name, pixels), timms_own_rows(model, pixels))


@pytest.mark.parametrize(("family", "special", "rows"), [("swin", 0, 4), ("dinov2", 1, 4)])
@torch.no_grad()
def test_images_that_are_not_square(tmp_path, family, special, rows):
    model, processor = build(family, tmp_path)
    wide = np.concatenate([PIXELS, PIXELS[::-1]], axis=2)
    inputs = processor(list(wide), do_resize=False, do_center_crop=False, return_tensors="pt")
    expected = from_tokens(model(**inputs).last_hidden_state, special, rows)
    assert_same_rows(rows_of(tmp_path, wide), expected)


def test_a_size_that_the_network_cannot_take_is_named(tmp_path):
    build("vit", tmp_path)
    with pytest.raises(ValueError, match=r"fails on 32 x 64 .* own size is 64 x 64"):
        rows_of(tmp_path, PIXELS[:, :32])


def test_other_families_are_refused_by_name(tmp_path):
    transformers.YolosConfig().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="yolos is not of a family"):
        rows_of(tmp_path)
    build_timm("test_mambaout", {}, tmp_path)
    with pytest.raises(ValueError, match="timm's test_mambaout is not of a family"):
        rows_of(tmp_path)


def rewrite(folder, change):
    path = folder / "model.safetensors"
    weights = {key: value.clone() for key, value in weights_file.load_file(path).items()}
    path.unlink()
    weights_file.save_file(change(weights), path, {"format": "pt"})


def without(*words):
    def change(weights):
        gone = {key for key in weights if any(word in key for word in words)}
        assert gone
        return {key: value for key, value in weights.items() if key not in gone}

    return change


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("vit", lambda weights: {f"other.{key}": value for key, value in weights.items()}),
        ("vit", without("cls_token")),
        ("vit", lambda weights: weights | {"layernorm.bias": torch.zeros(3)}),
        ("clip", without("vision_model.encoder.layers.0.self_attn.q_proj.bias")),
        ("siglip", without("post_layernorm.weight")),
        ("resnet", without("embedder.normalization.running_var")),
        ("timm", without("layer4.0.bn1.running_mean")),
        ("timm", without("conv1")),
    ],
)
def test_a_missing_weight_is_refused(tmp_path, family, change):
    build_timm("test_resnet", {}, tmp_path) if family == "timm" else build(family, tmp_path)
    rewrite(tmp_path, change)
    with pytest.raises(ValueError, match="lacks weights that its features need"):
        rows_of(tmp_path)


@pytest.mark.parametrize(
    ("family", "words"),
    [
        ("vit", ["pooler"]),
        ("dinov2", ["mask_token"]),
        ("clip", ["text", "projection", "post_layernorm", "logit_scale"]),
        ("siglip2", ["text", "head"]),
        ("resnet", ["num_batches_tracked"]),
    ],
)
def test_weights_that_play_no_part_may_be_missing(tmp_path, family, words):
    build(family, tmp_path)
    expected = rows_of(tmp_path)
    rewrite(tmp_path, without(*words))
    assert_same_rows(rows_of(tmp_path), expected)


@pytest.mark.parametrize("family", ["vit", "beit", "swin", "resnet", "convnext", "dinov2"])
def test_a_classifiers_checkpoint_serves(tmp_path, family):
    classifier, _ = build(family, tmp_path / "whole", "AutoModelForImageClassification")
    build(family, tmp_path / "base")
    classifier.base_model.save_pretrained(tmp_path / "base")
    assert_same_rows(rows_of(tmp_path / "whole"), rows_of(tmp_path / "base"))


def test_pickled_weights_are_not_loaded(tmp_path):
    model, _ = build("vit", tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(ValueError, match="safetensors"):
        rows_of(tmp_path)
