"""Products with the centred data X, each one read of the store. No centred copy is made."""

from functools import cached_property
from typing import Any

import numpy as np

from dlms_dist.blocks.matrix import Blocks
from dlms_dist.blocks.plan import Plan
from dlms_dist.blocks.sources import Data, as_data, local
from dlms_dist.kernels import dense
from dlms_dist.solvers.common.subspace import complete, inverse_root, orthonormal

SAMPLE_ROWS = 4096
#: The client holds the sample, so very wide rows make it shorter.
SAMPLE_ELEMENTS = 1 << 26
#: Each run costs a chunk or two, however many chunks the store has.
_RUNS = 128
#: Each piece of the sample gives a d x r sum, so beyond this width there are only two.
_WIDE = 1 << 15


def sample_rows(n_rows: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Short runs of rows, one in each equal stretch of the store, which may be sorted by class."""
    if size >= n_rows:
        return np.arange(n_rows)
    runs = min(_RUNS, size)
    lengths = np.diff(np.arange(runs + 1) * size // runs)
    gaps = np.diff(np.arange(runs + 1) * (n_rows - size) // runs)
    skipped = np.cumsum(gaps) - gaps + rng.integers(0, gaps + 1)
    return np.arange(size) + np.repeat(skipped, lengths)


def draw_sample(data: Data, size: int, rng: np.random.Generator, at_least: int = 1) -> np.ndarray:
    """Up to ``size`` rows on the client, placed by the seed and the number of rows alone."""
    size = max(at_least, min(size, SAMPLE_ELEMENTS // data.width))
    return data.blocks.take("sample-rows", sample_rows(data.n_rows, size, rng))


def check_magnitude(sample: np.ndarray, float_type: np.dtype) -> None:
    """Refuse values whose squares would round to zero, and pass for constant data."""
    limits = np.finfo(float_type)
    least = float(np.sqrt(limits.tiny / limits.eps))
    # The first row nearly always settles it.
    if all(np.abs(rows).max().item() < least for rows in (sample[:1], sample)) and sample.any():
        raise ValueError(f"X has values too small to square in {float_type}; rescale it")


def check_squares(total: float, float_type: np.dtype) -> None:
    """Refuse values whose squares, which add up to ``total``, overflowed."""
    if not np.isfinite(total):
        raise ValueError(f"X has values too large to square in {float_type}; rescale it")


def project_rows(data: Data, mean: np.ndarray, basis: np.ndarray) -> Blocks:
    """Lazily, ``(X - mean) @ basis`` for a known mean."""
    shift = mean.astype(data.float_type)
    shifted = data.blocks.map(dense.project, shift=shift, basis=_cast(basis, shift))
    return shifted.map(dense.subtract, offset=(mean - shift) @ basis)


class Centred:
    """The rows of ``data`` less their mean.

    ``mean`` and ``variance`` (the trace of C = X'X / n) are measured by the first ``project``.
    Until then the sample's mean stands in.
    """

    mean: np.ndarray
    variance: float

    def __init__(self, data: Data, rng: np.random.Generator, at_least: int = 1) -> None:
        self.data = data
        self.sample = draw_sample(data, SAMPLE_ROWS, rng, at_least)
        check_magnitude(self.sample, data.float_type)
        self.shift = self.sample.mean(axis=0, dtype=np.float64).astype(data.float_type)

    def project(self, basis: np.ndarray) -> tuple[Blocks, np.ndarray]:
        """W = X basis, kept on the workers, and W'W / n."""
        n, first = self.data.n_rows, not hasattr(self, "mean")
        shifted, (gram, sums, energy) = self.data.blocks.scan(
            "project", _project, shift=self.shift, basis=_cast(basis, self.shift), moments=first
        )
        check_squares(energy + np.trace(gram), self.shift.dtype)
        if first:
            self.mean = self.shift + sums / n
            self.variance = max(0.0, energy / n - (sums @ sums) / n**2)
        offset = (self.mean - self.shift) @ basis
        return shifted.map(dense.subtract, offset=offset), gram / n - np.outer(offset, offset)

    def back_project(self, weights: Blocks, name: str = "reduce-gradient") -> np.ndarray:
        """X' weights."""
        product, sums = self.data.blocks.sum(name, dense.back_project, weights, shift=self.shift)
        product -= np.outer(self.mean - self.shift, sums)
        return product

    def scatter_times(self, basis: np.ndarray) -> np.ndarray:
        """X'X basis."""
        product = self.data.blocks.sum(
            "reduce-scatter", _power, shift=self.shift, basis=_cast(basis, self.shift)
        )
        check_squares(product.sum(), self.shift.dtype)
        offset = self.mean - self.shift
        return product - np.outer(self.data.n_rows * offset, offset @ basis)

    def project_sample(self, basis: np.ndarray) -> np.ndarray:
        """The sample's rows of X basis, on the client."""
        return project_rows(self._sample, self.mean, basis).gather("project-sample")

    def principal_basis(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """An orthonormal basis close to the sample's ``size`` leading principal directions.

        It is smaller where the sample has lower rank, but is never empty.
        """
        if size >= self.data.width:
            return np.eye(self.data.width)
        rows = self._sample.blocks
        size = min(size, len(self.sample))
        if few := len(self.sample) <= min(3 * size, self.data.width / 4):
            mix = self._principal_scores(size)
        else:
            mix = rng.random((len(self.sample), size), np.float32) - 0.5

        def mixed(mix: np.ndarray) -> np.ndarray:
            weights = rows.split(_cast(mix, self.shift))
            return rows.sum("sample-pca", dense.back_project, weights, shift=self.shift)[0]

        for _ in range(0 if few else 2):
            # Normalising on the side of the rows costs the same however wide they are.
            scores = rows.map(dense.project, shift=self.shift, basis=_cast(mixed(mix), self.shift))
            mix = scores.gather("sample-pca")
            check_squares(mix.sum(dtype=np.float64), self.shift.dtype)
            mix = orthonormal(mix, rounds=1)
        return complete(orthonormal(mixed(mix)), 1, rng)

    def _principal_scores(self, size: int) -> np.ndarray:
        """Mixes of a few long rows that are their principal directions, without iterating."""
        gram = np.zeros((len(self.sample),) * 2)
        for _, _, tile in dense.tiles(self.sample, self.shift, len(self.sample), 2048):
            gram += tile @ tile.T
        check_squares(np.trace(gram), self.shift.dtype)
        return inverse_root((gram / (np.trace(gram) or 1)).astype(self.shift.dtype))[:, :size]

    @cached_property
    def _sample(self) -> Data:
        data = local(self.sample)
        if data.width <= _WIDE:
            return data
        n = len(self.sample)
        halves = Plan(tuple(sorted({0, n // 2, n})), n)
        return as_data(self.sample, runner=data.runner, plan=halves)


def _cast(basis: np.ndarray, like: np.ndarray) -> np.ndarray:
    return np.array(basis, dtype=like.dtype, order="C")  # a copy: tasks must not see it change


def _project(rows: np.ndarray, **options: Any) -> tuple[np.ndarray, tuple]:
    projected, sums, energy = dense.project_and_measure(rows, **options)
    return projected, (dense.gram(projected), sums, energy)


def _power(rows: np.ndarray, *, shift: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return dense.back_project(rows, dense.project(rows, shift=shift, basis=basis), shift=shift)[0]
