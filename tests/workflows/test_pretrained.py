"""Pretrained features in place of pixels."""

import csv
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from dlms_dist import ingest, load, open_store
from dlms_dist.cli.main import main
from dlms_dist.workflows import pretrained
from tests.pictures import kinds, write_folder

REASON = "needs the extra 'features'"


@pytest.fixture(scope="module")
def transformers():
    pytest.importorskip("torch", reason=REASON).manual_seed(0)
    return pytest.importorskip("transformers", reason=REASON)


def tiny_network(transformers, folder, convolutional=False):
    if convolutional:
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    else:
        config = transformers.Dinov2Config(
            hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=32, patch_size=8
        )
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32},'
        ' "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}'
    )
    return folder


def test_the_core_never_imports_torch():
    code = "import sys, dlms_dist.cli.clustering, dlms_dist.cli.fitting; print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"torch", "transformers"} & set(run.stdout.split())


def test_without_the_extra_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"the .features. extra"):
        ingest(write_folder(tmp_path / "photos", kinds(1, 1)), tmp_path / "store", features="any")
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("convolutional", [False, True])
def test_rows_are_the_networks_output(tmp_path, transformers, convolutional):
    network = tiny_network(transformers, tmp_path / "network", convolutional)
    rng = np.random.default_rng(0)
    images = {f"{n}.png": rng.integers(256, size=(32, 32, 3), dtype=np.uint8) for n in range(40)}
    loads = pretrained._network.cache_info().misses
    folder = write_folder(tmp_path / "photos", images)
    catalogue = ingest(folder, tmp_path / "store", features=network)
    assert pretrained._network.cache_info().misses == loads + 1

    processor = transformers.AutoImageProcessor.from_pretrained(network)
    inputs = processor([Image.fromarray(images[n]) for n in catalogue.items], return_tensors="pt")
    hidden = transformers.AutoModel.from_pretrained(network)(**inputs)[0].detach().numpy()
    summary = hidden.mean(axis=(2, 3)) if convolutional else hidden[:, 0]
    grid = hidden if convolutional else hidden[:, 1:].transpose(0, 2, 1)
    quarters = grid.reshape(40, 16, 2, 2, 2, 2).mean(axis=(3, 5)).reshape(40, -1)
    unit = [part / np.linalg.norm(part, axis=1, keepdims=True) for part in (summary, quarters)]
    expected = np.hstack([unit[0], unit[1] / 2])
    # The store is float16, and OpenVINO computes in bfloat16 on a processor that has it.
    rounding = 2**-12 if convolutional else 2**-9
    np.testing.assert_allclose(open_store(tmp_path / "store")[:], expected, atol=rounding)


def test_the_model_remembers_the_network(tmp_path, transformers, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny_network(transformers, tmp_path / "network")
    write_folder(tmp_path / "photos", kinds(3, 12))
    assert main(["cluster", "photos", "--features", "network", "--clusters", "3"]) == 0
    assert load("dlms-result/model.zarr").preprocessing_["features"] == str(tmp_path / "network")
    capsys.readouterr()
    assert main(["assign", "dlms-result", "photos"]) == 0
    assigned = [row[:2] for row in csv.reader(capsys.readouterr().out.splitlines())]
    fitted = csv.reader((tmp_path / "dlms-result/clusters.csv").read_text().splitlines())
    assert sum(row[:2] in assigned for row in fitted) >= 33
    assert main(["ingest", "photos", "pixels.zarr"]) == 0
    assert main(["assign", "dlms-result", "pixels.zarr"]) == 1
    assert "but the model was fitted on" in capsys.readouterr().err
    tiny_network(transformers, tmp_path / "network")
    assert main(["assign", "dlms-result", "photos"]) == 1
    assert "has changed since" in capsys.readouterr().err


def test_dinov2_finds_crops_of_one_photograph_alike(tmp_path, transformers):
    name = "facebook/dinov2-small"
    try:
        transformers.AutoConfig.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    images = {
        f"{number}/{left}.png": photograph[:, left : left + 400]
        for number, photograph in enumerate(load_sample_images().images)
        for left in (0, 200)
    }
    catalogue = ingest(write_folder(tmp_path / "photos", images), tmp_path / "store", features=name)
    assert catalogue.preprocessing.shape == (224, 224, 3)
    assert len(catalogue.preprocessing.revision) == 40
    rows = open_store(tmp_path / "store")[:][np.argsort(catalogue.items)]
    likeness = rows @ rows.T
    assert min(likeness[0, 1], likeness[2, 3]) > likeness[:2, 2:].max() + 0.2
