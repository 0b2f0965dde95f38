"""A quickly simulated admixed population with LD, typed causal variants, and a trait that depends on ancestry.

Each haplotype of an LD block is a copy of a founder. Its ancestral population, drawn for each block from the
sample's ancestry fractions, sets the founders' frequencies.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from hail_xpblup.genotypes.packed.encoding import PackedLayout, pack_calls
from hail_xpblup.genotypes.packed.local_store import LocalStore
from hail_xpblup.genotypes.sources.base import SampleIndex
from hail_xpblup.genotypes.sources.stored import StoredGenotypes

BLOCK_SIZE = 5
_FOUNDER_COUNT, _TABLE_SIZE = 12, 256
# African, European, Native American, and a population that has no part in the cohort.
_DRIFT = (0.06, 0.15, 0.2, 0.25)
_GROUP_FRACTIONS = {"African American": (8, 2, 0.1), "Hispanic": (1, 6, 4)}  # Dirichlet parameters
_HERITABILITY = 0.5
_AGE_EFFECT, _SEX_EFFECT, _ANCESTRY_EFFECT = 0.025, 0.2, 0.8  # per year; per unit of African ancestry


@dataclass
class Samples:
    """`table` has each sample's `group`, `african` fraction, `age`, `sex`, `genetic_value`, `y` and `expected_y`."""

    dosages: np.ndarray  # (variants, samples), with −1 for a missing call
    table: pd.DataFrame

    def to_genotypes(self) -> StoredGenotypes:
        indices = np.arange(len(self.dosages))
        blocks, blocks_per_contig = indices // BLOCK_SIZE, max(len(indices) // BLOCK_SIZE // 20, 1)
        variants = pd.DataFrame(
            {
                "contig": (1 + blocks // blocks_per_contig).astype(str).astype(object),
                "position": 1.0 + 1_000 * (indices % BLOCK_SIZE) + 1_000_000 * (blocks % blocks_per_contig),
                "ref": pd.Series(["A"] * len(indices), dtype=object),
                "alt": pd.Series(["G"] * len(indices), dtype=object),
                "rsid": pd.Series([f"rs{index + 1}" for index in indices], dtype=object),
            }
        )
        store = LocalStore(pack_calls(self.dosages), PackedLayout(len(self.table), 2))
        return StoredGenotypes(SampleIndex.from_ids(list(self.table.index)), None, variants, store)


class AdmixedPopulation:
    """60% African Americans and 40% Hispanics. With a `prevalence`, the trait is a thresholded liability."""

    def __init__(
        self, seed: int, block_count: int, causal_count: int, prevalence: float | None = None
    ) -> None:
        self._rng = rng = np.random.default_rng(seed)
        self._block_count = block_count
        cutoffs = rng.uniform(0.15, 0.85, (block_count, BLOCK_SIZE, 1))
        shared, own = (rng.normal(size=(block_count, size, _FOUNDER_COUNT)) for size in (1, BLOCK_SIZE))
        founders = special.ndtr(0.8 * shared + 0.6 * own) < cutoffs
        # For each block and variant, the alleles of `_TABLE_SIZE` haplotypes of each ancestral population.
        quantiles = (np.arange(_TABLE_SIZE) + 0.5) / _TABLE_SIZE
        tables = []
        for drift in _DRIFT:
            frequencies = rng.dirichlet([(1 / drift - 1) / _FOUNDER_COUNT] * _FOUNDER_COUNT, block_count)
            copied = np.sum(quantiles[:, None] > frequencies.cumsum(axis=1)[:, None, :-1], axis=2)
            tables.append(np.take_along_axis(founders, copied[:, None], axis=2))
        self._alleles = np.concatenate(tables, axis=2).astype(np.int8)

        self.causal_blocks = rng.choice(block_count, causal_count, replace=False)
        self._effects, self._threshold = rng.normal(size=causal_count), 0.0
        self._is_binary = prevalence is not None
        self._effects *= np.sqrt(_HERITABILITY) / self._draw_candidates(5_000)[1]["genetic_value"].std()
        if prevalence:
            self._threshold = self._draw_candidates(100_000)[1]["liability"].quantile(1 - prevalence)

    def draw_samples(
        self, count: int, case_fraction: float | None = None, *, is_foreign: bool = False
    ) -> Samples:
        """Draw `count` samples at random, or with `case_fraction` cases, or from the foreign population."""
        case_count = round(count * (case_fraction or 0))
        causal_haplotypes, table = self._draw_candidates(count, is_foreign=is_foreign)
        while case_fraction and table["y"].sum() < case_count:
            more_haplotypes, more = self._draw_candidates(4 * count)
            causal_haplotypes = np.dstack([causal_haplotypes, more_haplotypes[:, :, more["y"] == 1]])
            table = pd.concat([table, more[more["y"] == 1]], ignore_index=True)
        rows = np.arange(count)
        if case_fraction:
            cases, controls = (np.flatnonzero(table["y"] == status) for status in (1, 0))
            rows = self._rng.permutation(np.append(cases[:case_count], controls[: count - case_count]))
        table = table.iloc[rows].set_axis([f"s{index}" for index in range(count)])
        haplotypes = self._draw_haplotypes(table, self._block_count)
        haplotypes[self.causal_blocks] = causal_haplotypes[:, :, rows]
        dosages = [
            alleles.take(pair, axis=1).sum(axis=1, dtype=np.int8)
            for alleles, pair in zip(self._alleles, haplotypes, strict=True)
        ]
        return Samples(np.concatenate(dosages), table)

    def _draw_haplotypes(self, table: pd.DataFrame, block_count: int) -> np.ndarray:
        """Return columns of `_alleles`, with shape (blocks, 2, samples)."""
        shape = (block_count, 2, len(table))
        haplotypes, draws = (self._rng.integers(0, _TABLE_SIZE, shape, np.int16) for _ in range(2))
        for limit in table[["african", "european", "american"]].to_numpy().cumsum(axis=1).T:
            haplotypes += np.int16(_TABLE_SIZE) * (draws >= np.rint(_TABLE_SIZE * limit).astype(np.int16))
        return haplotypes

    def _draw_candidates(self, count: int, *, is_foreign: bool = False) -> tuple[np.ndarray, pd.DataFrame]:
        """Return the haplotypes of the causal blocks, and the table, of `count` samples of the population."""
        rng = self._rng
        group = rng.choice(list(_GROUP_FRACTIONS), count, p=[0.6, 0.4])
        first, second = (rng.dirichlet(each, count) for each in _GROUP_FRACTIONS.values())
        fractions = np.where((group == "Hispanic")[:, None], second, first) * (not is_foreign)
        table = pd.DataFrame(fractions, columns=["african", "european", "american"])
        table = table.assign(group=group, age=rng.uniform(30, 80, count), sex=rng.integers(0, 2, count) * 1.0)
        haplotypes = self._draw_haplotypes(table, len(self.causal_blocks))
        genetic_value = np.zeros(count)
        for block, pair, effect in zip(self.causal_blocks, haplotypes, self._effects, strict=True):
            genetic_value += effect * self._alleles[block, 0].take(pair).sum(axis=0)
        mean = (
            genetic_value
            + _AGE_EFFECT * table["age"]
            + _SEX_EFFECT * table["sex"]
            + _ANCESTRY_EFFECT * table["african"]
        )
        deviation = np.sqrt(1 - _HERITABILITY)
        liability = mean + rng.normal(0, deviation, count)
        return haplotypes, table.assign(
            genetic_value=genetic_value,
            liability=liability,
            y=(liability > self._threshold) * 1.0 if self._is_binary else liability,
            expected_y=special.ndtr((mean - self._threshold) / deviation) if self._is_binary else mean,
        )
