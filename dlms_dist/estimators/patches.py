"""Image features from a dictionary of small patches."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from dlms_dist.blocks.sources import Data
from dlms_dist.estimators.base import Estimator, give_back, size
from dlms_dist.kernels.dense import unit_rows
from dlms_dist.kernels.patches import CELLS, PIXELS, SIDE, palette, pooled_codes
from dlms_dist.kernels.pursuit import Coder
from dlms_dist.solvers.common.centred import draw_sample
from dlms_dist.solvers.dlms.patches import learn_patch_atoms

MAX_PATCH_ATOMS = 2048
MAX_CHANNELS = 16
#: About 8 ms of coding.
_TASK_PIXELS = 100_000
_SAMPLE_IMAGES = 256


def image_shape(item_shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape in which ``PatchCodes`` sees an item: a flat row is an image one pixel high."""
    return tuple(item_shape) if len(item_shape) > 1 else (1, *item_shape)


class PatchCodes(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Pooled sparse codes of 5 x 5 patches, for grey or colour images of shape (n, h, w[, c]).

    Each image is shrunk to about 1,024 pixels. The patch around every pixel is centred, evened in
    contrast, whitened and coded. The codes are split by sign and pooled over 4 x 4 cells, which
    gives 32 features for each atom. They ignore an image's brightness and contrast, and tolerate
    small shifts.

    Parameters
    ----------
    n_atoms : int, optional
        64 by default, and at most 2,048.
    n_nonzero_coefs : int, optional
        Atoms for each patch; 3 by default.
    colour : bool
        Whether to add each cell's mean colour, as 16 features for each channel. They take the
        place of the codes in an image that is nearly flat, and are 0 in any other.
    random_state : int, RandomState or Generator, optional

    Attributes
    ----------
    dictionary_ : ndarray of shape (n_atoms, 25 c)
        Unit atoms in the whitened space.
    whitening_ : ndarray of shape (25 c, 25 c)
    n_nonzero_coefs_ : int
    """

    def __init__(
        self,
        n_atoms: int | None = None,
        n_nonzero_coefs: int | None = None,
        *,
        colour: bool = False,
        random_state: Any = None,
    ) -> None:
        self.n_atoms = n_atoms
        self.n_nonzero_coefs = n_nonzero_coefs
        self.colour = colour
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, must_link: Any = None, cannot_link: Any = None) -> Self:
        """Learn the atoms from a sample of the images. ``y`` and the pairs are ignored."""
        with self._fitting(X) as data:
            shape = image_shape(data.item_shape)
            if len(shape) == 3 and shape[2] > MAX_CHANNELS:
                raise ValueError(
                    f"images must have shape (h, w[, c]) with at most {MAX_CHANNELS} channels, "
                    f"last; got {shape}"
                )
            p = size("n_atoms", self.n_atoms, 64, MAX_PATCH_ATOMS, f"{MAX_PATCH_ATOMS}, the limit")
            most = min(p, SIDE * SIDE - 1)
            T = size("n_nonzero_coefs", self.n_nonzero_coefs, 3, most, f"{most}, the limit here")
            rng = np.random.default_rng(self._seed())
            sample = draw_sample(data, _SAMPLE_IMAGES, rng)
            self.whitening_, self.dictionary_ = learn_patch_atoms(sample, shape, p, T, rng)
            if self.colour:
                self.palette_ = palette(sample, shape)
            self.n_nonzero_coefs_ = T
        return self

    def transform(self, X: Any) -> Any:
        """Unit-length float32 features of shape (n, 32 n_atoms [+ 16 c]); lazy for stored X."""
        features = self._features(self._new_data(X))
        return give_back(features, features.blocks, "patch-codes", features.width, np.float32)

    def atom_images(self) -> np.ndarray:
        """The pattern of pixels that each atom stands for, of shape (n_atoms, 5, 5[, c])."""
        patterns = unit_rows(np.linalg.solve(self.whitening_, self.dictionary_.T).T)
        images = patterns.reshape(len(patterns), -1, SIDE, SIDE).transpose(0, 2, 3, 1)
        return images[..., 0] if images.shape[-1] == 1 else images

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        channels = len(self.whitening_) // SIDE**2 if self.colour else 0
        return CELLS * CELLS * (2 * len(self.dictionary_) + channels)

    def _features(self, data: Data) -> Data:
        coder = Coder(self.dictionary_, self.n_nonzero_coefs_, np.dtype(np.float32))
        pixels = min(data.width, PIXELS)
        return data.divided(_TASK_PIXELS // pixels).derive(
            pooled_codes,
            self._n_features_out,
            np.float32,
            shape=image_shape(self.item_shape_),
            coder=coder.after(self.whitening_),
            palette=self.palette_ if self.colour else None,
        )
