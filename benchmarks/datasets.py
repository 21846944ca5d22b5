"""The benchmark sets.

``DLMS_DATA`` names the folder with the ``.npz`` files and archives, and ``DLMS_FASHION`` the one
with Fashion-MNIST (Debian's ``dataset-fashion-mnist``). Labels only draw pairs and score.

``DLMS_GLYPHS`` names a writable folder, which holds the glyph sets and whatever is computed once
and kept. A glyph is a Han character in one of 24 typefaces, centred, slightly turned, scaled and
shifted, as 32 x 32 bytes. Each file has ``images`` in random order, and ``labels`` for their
characters. The size of class ``i`` is proportional to ``1 / (i + 10)``.

    glyphs_1000.npz    15,000 images of 1,000 characters
    glyphs_10000.npz   200,000 of 10,000
    glyphs_20000.npz   1,000,000 of 20,000
    glyphs_tail.npz    30,000 of 2,000, from another seed
"""

import gzip
import io
import os
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
lazy from PIL import Image
lazy from sklearn.decomposition import PCA

lazy from dlms_dist import PatchCodes, ingest, open_store
lazy from dlms_dist.io.arrays import create_array, zarr_store

DATA = Path(os.environ.get("DLMS_DATA", Path(__file__).parents[2] / "shared" / "data"))
FASHION = Path(os.environ.get("DLMS_FASHION", "/usr/share/datasets/fashion-mnist"))
GLYPHS = Path(os.environ.get("DLMS_GLYPHS", DATA))


def load(name):
    """``(items, labels)`` of one of ``_NAMED``, or of a ``.npz`` set such as "orl"."""
    return _NAMED[name]() if name in _NAMED else read_npz(name)


def write_store(path, items):
    """Write ``items`` as a Zarr array of 5,000 a chunk."""
    store = zarr_store(str(path), read_only=False)
    create_array(store, data=items, chunks=(5000, *items.shape[1:]), overwrite=True)


def read_npz(name, items="images", labels="labels"):
    with np.load((GLYPHS if name.startswith("glyphs") else DATA) / f"{name}.npz") as file:
        return file[items], np.unique(file[labels], return_inverse=True)[1]


def _fashion(count=None):
    images = _idx("images-idx3", 16).reshape(-1, 28, 28)
    return images[:count], _idx("labels-idx1", 8).astype(int)[:count]


def _idx(kind, header):
    parts = [(FASHION / f"{part}-{kind}-ubyte.gz").read_bytes() for part in ("train", "t10k")]
    return np.concatenate(
        [np.frombuffer(gzip.decompress(p), np.uint8, offset=header) for p in parts]
    )


def _sign_digits(side):
    with tarfile.open(DATA / "sign_digits.tar.gz") as archive:
        files = [member for member in archive if member.name.lower().endswith(".jpg")]
        contents = [io.BytesIO(archive.extractfile(file).read()) for file in files]
    images = [np.asarray(Image.open(c).convert("RGB").resize((side, side))) for c in contents]
    folders = [Path(file.name).parent.name for file in files]
    return np.stack(images), np.unique(folders, return_inverse=True)[1]


def principal_axes(name):
    """A set's rows, or its images' patch codes, on 128 principal axes; and its labels."""
    return _kept(f"{name}_axes", partial(load, name), _axes)


def _kept(name, source, convert):
    """The set that ``source`` returns, as the rows that ``convert`` makes of it the first time."""
    items, labels = source()
    if not (path := GLYPHS / f"{name}.npy").exists():
        np.save(draft := path.with_suffix(f".{os.getpid()}.npy"), convert(items))
        draft.rename(path)
    return np.load(path), labels


def _resnet(images):
    with tempfile.TemporaryDirectory() as scratch:
        folder, store = Path(scratch, "images"), Path(scratch, "rows.zarr")
        folder.mkdir()
        for number, image in enumerate(images):
            Image.fromarray(image).save(folder / f"{number}.png")
        names = ingest(folder, store, features="timm/resnet18.a1_in1k").items
        return open_store(store)[:][np.argsort([int(Path(name).stem) for name in names])]


def _axes(items):
    rows = PatchCodes(random_state=0).fit_transform(items) if items.ndim > 2 else items
    return PCA(128, random_state=0).fit_transform(rows).astype(np.float32)


_NAMED = {
    "fashion": _fashion,
    "fashion_20000": partial(_fashion, 20_000),
    "sign_digits": partial(_sign_digits, 100),
    "sign_digits_64": partial(_sign_digits, 64),
    "banking77": partial(read_npz, "banking77", "rows"),
    "cifar100": partial(read_npz, "cifar100", "rows"),
    "cifar100_coarse": partial(read_npz, "cifar100", "rows", "coarse"),
    "omniglot_alphabet": partial(read_npz, "omniglot", labels="alphabet"),
    "cifar100_resnet": partial(_kept, "cifar100_resnet", partial(read_npz, "cifar100"), _resnet),
    "fashion_resnet": partial(_kept, "fashion_resnet", partial(_fashion, 5000), _resnet),
}
