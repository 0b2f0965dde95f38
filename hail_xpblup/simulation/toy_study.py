"""A small two-population study that takes seconds to simulate, for the demo and the tests.

In each LD block, every sample's two haplotypes are drawn from a few founder haplotypes. The populations have the
same founders at different frequencies, so both their allele frequencies and their LD differ.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

_BLOCK_SIZE, _FOUNDER_COUNT = 20, 12
_REFERENCE_SAMPLE_COUNT = 500


@dataclass
class ToyStudy:
    dosages: np.ndarray  # (variants, target samples)
    trait: np.ndarray  # (target samples,)
    auxiliary_z: np.ndarray  # (variants,)
    reference_dosages: (
        np.ndarray
    )  # (variants, reference samples): from the auxiliary population, but not in its GWAS

    @property
    def auxiliary_p_values(self) -> np.ndarray:
        return stats.chi2.sf(self.auxiliary_z**2, 1)


def simulate_toy_study(
    seed: int,
    *,
    n_target: int = 3_000,
    n_auxiliary: int = 8_000,
    n_blocks: int = 600,
    n_causal: int = 60,
    heritability: float = 0.5,
    effect_correlation: float = 0.7,
) -> ToyStudy:
    """Simulate a target cohort with a trait, an auxiliary GWAS of that trait, and an LD reference for the GWAS."""
    rng = np.random.default_rng(seed)
    founders = (
        rng.random((n_blocks, _BLOCK_SIZE, _FOUNDER_COUNT))
        < rng.uniform(0.2, 0.8, (n_blocks, _BLOCK_SIZE, 1))
    ).astype(np.int8)
    causal_indices = rng.choice(n_blocks * _BLOCK_SIZE, n_causal, replace=False)
    effects = rng.multivariate_normal([0, 0], [[1, effect_correlation], [effect_correlation, 1]], n_causal)

    def simulate_population(
        n: int, concentration: float, causal_effects: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the dosages and trait of `n` samples, with founder frequencies from Dirichlet(`concentration`)."""
        blocks = []
        for haplotypes in founders:
            frequencies = rng.dirichlet([concentration] * _FOUNDER_COUNT)
            blocks.append(
                haplotypes[:, rng.choice(_FOUNDER_COUNT, (2, n), p=frequencies)].sum(axis=1, dtype=np.int8)
            )
        dosages = np.concatenate(blocks)
        genetic_values = stats.zscore(causal_effects @ dosages[causal_indices])
        return dosages, np.sqrt(heritability) * genetic_values + np.sqrt(
            1 - heritability
        ) * rng.standard_normal(n)

    target_dosages, target_trait = simulate_population(n_target, 3.0, effects[:, 0])
    auxiliary_dosages, auxiliary_trait = simulate_population(
        n_auxiliary + _REFERENCE_SAMPLE_COUNT, 1.0, effects[:, 1]
    )
    gwas_dosages, gwas_trait = auxiliary_dosages[:, :n_auxiliary], stats.zscore(auxiliary_trait[:n_auxiliary])
    correlations = np.array([row @ gwas_trait / n_auxiliary / max(row.std(), 1e-9) for row in gwas_dosages])
    return ToyStudy(
        target_dosages, target_trait, np.sqrt(n_auxiliary) * correlations, auxiliary_dosages[:, n_auxiliary:]
    )
