"""The choice between patches and a network, and the network under OpenVINO."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_sample_images

from dlms_dist import cluster_collection
from dlms_dist.workflows import choosing, pretrained
from tests.cli.conftest import dlms, scratch
from tests.pictures import pattern, write_folder
from tests.workflows.test_pretrained import tiny_network, transformers

__all__ = ["dlms", "scratch", "transformers"]


@cache
def crops():
    rng, samples = np.random.default_rng(0), load_sample_images().images
    corners = enumerate(rng.integers((300, 500), size=(60, 2)))
    return {f"{n}.png": samples[n % 2][y : y + 128 : 2, x : x + 128 : 2] for n, (y, x) in corners}


@pytest.fixture
def photographs():
    return write_folder(Path("photos"), crops())


@pytest.fixture
def network(transformers, tmp_path, monkeypatch):
    monkeypatch.setattr(choosing, "NETWORK", str(tiny_network(transformers, tmp_path / "network")))
    return choosing.NETWORK


def test_photographs_get_the_network_and_keep_it(photographs, network):
    first = cluster_collection(photographs, out="first")
    assert first.job.preprocessing.features == network
    assert f"{network}, since these are photographs" in first.notes[-1]
    with first.open() as collection:
        assert collection.data.source.dtype == np.float16
    assert cluster_collection(photographs, previous=first).notes == first.notes


@pytest.mark.parametrize("option", [{"features": "none"}, {"size": 40}, {"colour": False}])
def test_options_for_pixels_keep_pixels(photographs, monkeypatch, option):
    monkeypatch.setattr(pretrained, "settle", pytest.fail)
    assert cluster_collection(photographs, **option).job.preprocessing.features is None


def test_aligned_images_load_no_network(monkeypatch):
    monkeypatch.setattr(pretrained, "settle", pytest.fail)
    images = {
        f"{n}.png": pattern(0, n, (40, 40)) // 2 + pattern(n % 2 + 1, n, (40, 40)) // 4
        for n in range(40)
    }
    pairs = [(f"{n}.png", f"{n + gap}.png", gap == 2) for n in range(30) for gap in (1, 2)]
    result = cluster_collection(write_folder(Path("aligned"), images), pairs=pairs)
    assert result.notes == ["Features: patches, since these are aligned images."]


def test_without_the_extra_it_goes_on_and_says_how_to_do_better(photographs, monkeypatch, caplog):
    monkeypatch.setattr(pretrained, "find_spec", lambda name: None)
    result = cluster_collection(photographs)
    assert result.job.preprocessing.features is None
    assert "pip install" in result.notes[-1]
    assert result.notes[-1] in caplog.text


def test_a_network_that_will_not_load_is_an_error(photographs, network, dlms):
    Path(network, "model.safetensors").write_bytes(b"cut short")
    dlms("cluster photos --out result", error="cannot load the image model .* --features none")
    assert not Path("result/clusters.csv").exists()


def test_openvino_gives_pytorchs_rows_whatever_the_batch(network):
    from dlms_dist.workflows.compiled import CompiledNetwork, Network

    pixels = np.stack(list(crops().values()))[:6, :32, :32]
    compiled, plain = (kind(network, None, (32, 32)) for kind in (CompiledNetwork, Network))
    assert np.allclose(compiled(pixels), plain(pixels), atol=0.02)
    assert np.allclose(compiled(pixels)[2], compiled(pixels[2:3])[0], atol=1e-6)
