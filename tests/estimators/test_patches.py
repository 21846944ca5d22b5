"""``PatchCodes`` against a plain NumPy pipeline, and what it promises about images."""

import pickle
from functools import cache

import dask.array as da
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from dlms_dist import PatchCodes, load, sparse_encode
from dlms_dist.kernels import patches
from dlms_dist.progress import listen
from tests.cases import short_blocks, stored

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
DIGITS = load_digits()
IMAGES = DIGITS.images[:200]


@cache
def fitted():
    return PatchCodes(random_state=0).fit(IMAGES)


def noise(*shape):
    return np.random.default_rng(0).random(shape)


def planes_of(image):
    planes = np.atleast_3d(image).transpose(2, 0, 1)
    return (planes - planes.min()) / np.ptp(planes)


def plain_patches(planes):
    edged = np.pad(planes, ((0, 0), (2, 2), (2, 2)), mode="edge")
    found = sliding_window_view(edged, (len(planes), 5, 5)).reshape(planes[0].size, -1)
    found = found - found.mean(axis=1, keepdims=True)
    energy = np.square(found).sum(axis=1, keepdims=True)
    return found / np.sqrt(energy + 0.1 * energy.mean())


def plain_features(model, image):
    planes = planes_of(image)
    whitened = plain_patches(planes) @ model.whitening_
    options = {"n_nonzero_coefs": model.n_nonzero_coefs_, "method": "omp"}
    codes = sparse_encode(whitened, model.dictionary_, **options).toarray()
    signed = np.stack([codes, -codes], axis=-1).clip(0).reshape(*planes.shape[1:], -1)
    down, across = (
        [np.interp(np.arange(side) + 0.5, (np.arange(4) + 0.5) * side / 4, at) for at in np.eye(4)]
        for side in planes.shape[1:]
    )
    pooled = np.sqrt(np.einsum("iy,jx,yxf->ijf", down, across, signed)).ravel()
    return pooled / np.linalg.norm(pooled)


@pytest.mark.parametrize("shape", [(9, 14), (12, 7, 3), (1, 30), (3, 2), (32, 32, 1)], ids=str)
def test_features_are_those_of_the_plain_pipeline(shape):
    images = noise(11, *shape)
    found = patches.extract(patches.shrink(images.reshape(11, -1), shape=shape))
    assert_allclose(found, np.vstack([plain_patches(planes_of(i)) for i in images]), atol=1e-5)
    if min(shape[:2]) > 5:  # narrower images have patches of low rank, on which atoms tie
        model = PatchCodes(12, 2, random_state=0).fit(images)
        expected = [plain_features(model, image) for image in images]
        assert_allclose(model.transform(images), expected, atol=2e-3)


@pytest.mark.parametrize("shape", [(64, 64), (112, 92), (40, 150, 3), (33, 33)], ids=str)
def test_shrinking_is_pillows_lanczos(shape):
    image = noise(*shape)
    found = patches.shrink(image.reshape(1, -1), shape=shape)[0]
    assert found[0].size == pytest.approx(1024, rel=0.05)
    for ours, plane in zip(found, planes_of(image).astype(np.float32), strict=True):
        theirs = Image.fromarray(plane).resize(ours.shape[::-1], Image.Resampling.LANCZOS)
        assert_allclose(ours, theirs, atol=1e-5)


def test_scikit_learns_checks():
    results = check_estimator(PatchCodes(4, 1), on_fail=None, on_skip=None)
    assert len(results) > 30
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


def test_tells_digits_apart_in_a_pipeline_and_is_saved(tmp_path):
    pipeline = make_pipeline(PatchCodes(random_state=0), KNeighborsClassifier(1))
    pipeline = pickle.loads(pickle.dumps(pipeline.fit(DIGITS.images[::3], DIGITS.target[::3])))
    assert pipeline.score(DIGITS.images[1::3], DIGITS.target[1::3]) > 0.96
    pipeline[0].save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").transform(IMAGES), pipeline[0].transform(IMAGES))


@pytest.mark.parametrize(
    "changed",
    [IMAGES * 1e-6, IMAGES * 1e6, IMAGES + 1e9, IMAGES.astype(np.uint8), IMAGES.astype(np.float16)],
    ids=["tiny", "huge", "offset", "uint8", "float16"],
)
def test_brightness_contrast_and_type_do_not_matter(changed):
    assert_allclose(fitted().transform(changed), fitted().transform(IMAGES), atol=1e-4)


def test_an_image_has_the_same_features_in_any_company_and_store():
    expected = fitted().transform(IMAGES)
    assert_allclose(fitted().transform(IMAGES[77:78]), expected[77:78], atol=1e-5)
    with short_blocks():
        lazy = fitted().transform(stored(IMAGES, (9, 3, 8)))
    assert isinstance(lazy, da.Array)
    assert lazy.numblocks[0] > 1
    assert_allclose(lazy.compute(), expected, atol=1e-5)


def test_blank_images_have_no_features():
    blank = np.full((3, 8, 8), 5.0)
    assert not fitted().transform(blank).any()
    assert np.isfinite(PatchCodes(random_state=0).fit(blank).transform(IMAGES)).all()


@pytest.mark.parametrize("channels", [(), (3,)], ids=["grey", "colour"])
def test_atoms_of_upright_stripes_are_upright_stripes(channels):
    images = np.repeat(noise(30, 1, 16, *channels), 16, axis=1)
    atoms = PatchCodes(4, 1, random_state=0).fit(images).atom_images()
    assert atoms.shape == (4, 5, 5, *channels)
    assert atoms.std(axis=1).max() < 1e-3 < atoms.std(axis=2).mean()


@pytest.mark.parametrize(
    ("model", "images", "message"),
    [
        (PatchCodes(5000), IMAGES, "n_atoms=5000 is more than"),
        (PatchCodes(4, 5), IMAGES, "n_nonzero_coefs=5 is more than 4"),
        (PatchCodes(), noise(4, 3, 32, 32), "with channels last"),
        (PatchCodes(), noise(4, 20, 20, 17), "at most 16 channels"),
    ],
)
def test_impossible_sizes_are_named(model, images, message):
    with pytest.raises(ValueError, match=message):
        model.fit(images)


def test_images_of_another_shape_are_refused():
    with pytest.raises(ValueError, match=r"shape \(4, 16\)"):
        fitted().transform(IMAGES.reshape(-1, 4, 16))


def test_a_few_thousand_small_images_are_shared_among_threads():
    images, events = noise(3000, 8, 8), []
    with listen(events.append):
        whole = fitted().transform(np.tile(images, (2, 1, 1)))
    assert max(event.total for event in events) == 3
    assert_array_equal(whole[3000:], fitted().transform(images))
