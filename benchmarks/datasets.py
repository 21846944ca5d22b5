"""The benchmark sets.

``DLMS_DATA`` names the folder with the ``.npz`` files and archives, and ``DLMS_FASHION`` the one
with Fashion-MNIST (Debian's ``dataset-fashion-mnist``). Labels only draw pairs and score.
"""

import gzip
import io
import os
import tarfile
from pathlib import Path

import numpy as np

DATA = Path(os.environ.get("DLMS_DATA", Path(__file__).parents[2] / "shared" / "data"))
FASHION = Path(os.environ.get("DLMS_FASHION", "/usr/share/datasets/fashion-mnist"))


def load(name):
    """``(images, labels)`` of "fashion", "sign_digits", or a ``.npz`` set such as "orl"."""
    if name == "fashion":
        images = _idx("images-idx3", 16).reshape(-1, 28, 28)
        return images, _idx("labels-idx1", 8).astype(int)
    if name == "sign_digits":
        return _sign_digits()
    with np.load(DATA / f"{name}.npz") as file:
        return file["images"], np.unique(file["labels"], return_inverse=True)[1]


def _idx(kind, header):
    parts = [(FASHION / f"{part}-{kind}-ubyte.gz").read_bytes() for part in ("train", "t10k")]
    return np.concatenate(
        [np.frombuffer(gzip.decompress(p), np.uint8, offset=header) for p in parts]
    )


def _sign_digits():
    from PIL import Image

    with tarfile.open(DATA / "sign_digits.tar.gz") as archive:
        files = [member for member in archive if member.name.lower().endswith(".jpg")]
        contents = [io.BytesIO(archive.extractfile(file).read()) for file in files]
    images = [np.asarray(Image.open(c).convert("RGB").resize((100, 100))) for c in contents]
    folders = [Path(file.name).parent.name for file in files]
    return np.stack(images), np.unique(folders, return_inverse=True)[1]
