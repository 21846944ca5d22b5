"""Memory is planned from the headers."""

import subprocess
import sys
import threading

import dask
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image

from dlms_dist import ingest, open_store
from dlms_dist.io.images import read_header, reading
from tests.pictures import kinds, write_folder

_GROWTH = """
import re, sys
from dlms_dist.io.images import read_pixels

def kilobytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

read_pixels(sys.argv[1], (64, 64, 3))  # the decoder's own code is no part of an image's need
before = kilobytes("VmRSS")
read_pixels(sys.argv[2], (64, 64, 3))
print(1024 * (kilobytes("VmHWM") - before))
"""


def _pillow(format, mode="RGB", **options):
    return lambda path, pixels: Image.fromarray(pixels).convert(mode).save(path, format, **options)


SAVERS = {
    "png": _pillow("PNG", "RGBA", compress_level=1),
    "grey png": _pillow("PNG", "L", compress_level=1),
    "deep png": lambda path, pixels: path.write_bytes(
        imagecodecs.png_encode(pixels.astype("u2"), level=1)
    ),
    "deep pgm": _pillow("PPM", "I"),
    "progressive jpeg": _pillow("JPEG", progressive=True),
    "webp": _pillow("WEBP", method=0),
    "avif": _pillow("AVIF", speed=10),
    "heif": lambda path, pixels: pillow_heif.from_pillow(Image.fromarray(pixels)).save(
        path, enc_params={"preset": "ultrafast"}
    ),
    "cmyk tiff": _pillow("TIFF", "CMYK", compression="packbits", strip_size=1 << 30),
    "tiff of one strip": lambda path, pixels: tifffile.imwrite(
        path, pixels.astype("u2"), compression="zstd", predictor=True, rowsperstrip=len(pixels)
    ),
}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", SAVERS)
def test_decoding_takes_no_more_than_was_planned(tmp_path, name):
    paths = [tmp_path / "small", tmp_path / "large"]
    for path, side in zip(paths, (64, 3000), strict=True):
        SAVERS[name](path, np.full((side, side, 3), (9, 99, 199), np.uint8))
    command = [sys.executable, "-c", _GROWTH, *paths]
    growth = int(subprocess.run(command, capture_output=True, check=True).stdout)
    planned = read_header(paths[1]).need(64)
    assert planned / 4 < growth < planned


def test_an_image_that_cannot_fit_is_named_before_any_is_decoded(tmp_path):
    folder = write_folder(tmp_path / "photos", kinds(1, 3))
    Image.new("RGB", (4000, 3000)).save(folder / "map.png", compress_level=1)
    with dask.config.set({"scheduler": "threads", "dlms.memory": "50MB"}):
        with pytest.raises(MemoryError, match=r"'map.png' \(4,000 x 3,000 .*--exclude"):
            ingest(folder, tmp_path / "store")
        assert len(ingest(folder, tmp_path / "store", exclude="map.png").items) == 3


def test_images_that_fit_only_alone_take_turns(tmp_path, monkeypatch):
    folder = write_folder(tmp_path / "photos", {"0.png": np.full((3000, 3000), 7, np.uint8)})
    for number in (1, 2, 3):
        (folder / f"{number}.png").symlink_to("0.png")
    alone, flatten = threading.Lock(), reading.flatten

    def watched(*arguments):
        assert alone.acquire(blocking=False)
        try:
            return flatten(*arguments)
        finally:
            alone.release()

    monkeypatch.setattr(reading, "flatten", watched)
    with dask.config.set({"scheduler": "threads", "num_workers": 4, "dlms.memory": "50MB"}):
        assert not ingest(folder, tmp_path / "store").skipped
    np.testing.assert_array_equal(open_store(tmp_path / "store")[:], np.full((4, 64, 64), 7))
