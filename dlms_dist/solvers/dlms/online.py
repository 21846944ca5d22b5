"""Learning from mini-batches, with running sums that forget (Mairal and others, 2009)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dlms_dist.blocks.sources import Data
from dlms_dist.kernels import dense
from dlms_dist.kernels.coders import Rule
from dlms_dist.kernels.codes import code_products, sweep_atoms
from dlms_dist.solvers.dlms.dictionary import code, positive_part, reseed

#: A row weighs as its place in the stream to this power. Where batches are drawn from one sample,
#: early ones differ only in having been coded with poor atoms, so they are forgotten quickly.
_FORGET_SAMPLE = 15
#: Rows that will not come again are remembered for longer: a stream may be sorted by class.
_FORGET_STREAM = 2
#: The lasso's codes have any number of atoms. Batches are sized as if for this many.
_LASSO_ATOMS = 16
#: The client holds a sample of this many batches.
SAMPLE_BATCHES = 128


@dataclass
class Memory:
    """Y'Y and Y'Z of the rows ``seen`` so far, the later ones weighing more."""

    gram: np.ndarray
    cross: np.ndarray
    seen: int

    @classmethod
    def of(cls, atoms: np.ndarray, usage: np.ndarray | float = 0, seen: int = 0) -> Self:
        """Sums for which ``atoms`` are the best, and whose Y'Y has the diagonal ``usage``."""
        usage = np.zeros(len(atoms)) + usage
        return cls(np.diag(usage), usage[:, None] * atoms, seen)

    def add(self, gram: np.ndarray, cross: np.ndarray, n_rows: int, forget: int) -> None:
        """Count the sums of ``n_rows`` more rows."""
        self.seen += n_rows
        for total, term in ((self.gram, gram), (self.cross, cross)):
            total *= (1 - n_rows / self.seen) ** forget
            total += term

    def step(
        self, atoms: np.ndarray, batch: np.ndarray, rule: Rule, positive: bool, forget: int
    ) -> None:
        """Code a ``batch`` of float rows, and update the ``atoms`` in place."""
        codes = rule.coder(atoms, batch.dtype)(batch)
        self.add(*code_products(batch, codes, n_atoms=len(atoms)), len(batch), forget)
        sweep_atoms(atoms, self.gram, self.cross, True, positive)


def batch_rows(n_atoms: int, rule: Rule) -> int:
    """Rows in a mini-batch: enough to use each atom about sixteen times."""
    return max(512, 16 * n_atoms // (rule.n_nonzero or _LASSO_ATOMS))


def first_atoms(
    sample: np.ndarray, n_atoms: int, rng: np.random.Generator, positive: bool = False
) -> np.ndarray:
    """Unit atoms: rows of the sample, and random ones if those are too few."""
    atoms = rng.standard_normal((n_atoms, sample.shape[1]))
    seeds = rng.permutation(np.flatnonzero(sample.any(axis=1)))[:n_atoms]
    atoms[: len(seeds)] = sample[seeds]
    return dense.unit_rows(positive_part(atoms) if positive else atoms)


def learn_on_sample(
    sample: np.ndarray,
    atoms: np.ndarray,
    rule: Rule,
    n_batches: int,
    rng: np.random.Generator,
    *,
    batch: int | None = None,
    positive: bool = False,
) -> np.ndarray:
    """Better ``atoms``, from mini-batches of float rows on the client."""
    atoms, memory = np.array(atoms, np.float64, order="C"), Memory.of(atoms)
    size = min(len(sample), batch or batch_rows(len(atoms), rule))
    for _ in range(n_batches):
        rows = sample.take(rng.choice(len(sample), size, replace=False), axis=0)
        memory.step(atoms, rows, rule, positive, _FORGET_SAMPLE)
    return atoms


def learn_more(
    data: Data,
    sample: np.ndarray,
    atoms: np.ndarray,
    memory: Memory,
    rule: Rule,
    rng: np.random.Generator,
    *,
    batch: int,
    positive: bool,
) -> np.ndarray:
    """Better ``atoms``, from the next rows of a stream, which are added to ``memory``.

    Each mini-batch of the sample is a step. If the sample is not all the rows, those are one more.
    """
    atoms = np.array(atoms, np.float64, order="C")
    for rows in np.array_split(rng.permutation(len(sample)), -(-len(sample) // batch)):
        memory.step(atoms, sample.take(rows, axis=0), rule, positive, _FORGET_STREAM)
    if len(sample) < data.n_rows:
        coding = code(data.blocks, rule, atoms, data.float_type)
        share = 1 - len(sample) / data.n_rows  # the sample has been counted
        rest = data.n_rows - len(sample)
        memory.add(share * coding.gram, share * coding.cross, rest, _FORGET_STREAM)
        sweep_atoms(atoms, memory.gram, memory.cross, True, positive)
    # Until a batch's worth of rows has passed, an unused atom may just not have been needed.
    used = (np.diag(memory.gram) > 0) | (memory.seen < batch_rows(len(atoms), rule))
    return reseed(atoms, used, lambda: sample, rule, data.float_type, positive)
