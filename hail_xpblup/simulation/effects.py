"""The trait model of Coram et al. (2017), and simulated GWAS z-scores under it."""

from collections.abc import Iterable

import numpy as np

from ..stats.lmm.matrix_free import GenotypeOperator
from .scenarios import Scenario


def draw_effects(
    variant_count: int, scenario: Scenario, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the effects of the target and the auxiliary population, each with shape (variant_count,).

    They are standard normal or t-distributed at causal variants, and 0 elsewhere. The target's effects do not
    depend on δ or the effect correlation, so scenarios with the same seed give paired comparisons.
    """
    causal_count, shared_count, rho = scenario.n_causal, scenario.n_shared, scenario.effect_correlation
    order = rng.permutation(variant_count)
    target_draws, independent_draws = _draw_pairs(causal_count, scenario.degrees_of_freedom, rng)
    target, auxiliary = np.zeros((2, variant_count))
    target[order[:causal_count]] = target_draws
    auxiliary[order[:shared_count]] = (
        rho * target_draws[:shared_count] + np.sqrt(1 - rho**2) * independent_draws[:shared_count]
    )
    auxiliary[order[causal_count : 2 * causal_count - shared_count]] = independent_draws[shared_count:]
    return target, auxiliary


def draw_correlated_effects(
    count: int, correlation: float, degrees_of_freedom: float, rng: np.random.Generator
) -> np.ndarray:
    """Draw `count` bivariate t effects with `correlation`, with shape (2, count)."""
    first, independent = _draw_pairs(count, degrees_of_freedom, rng)
    return np.array([first, correlation * first + np.sqrt(1 - correlation**2) * independent])


def _draw_pairs(count: int, degrees_of_freedom: float | None, rng: np.random.Generator) -> np.ndarray:
    """Draw uncorrelated pairs, with shape (2, count): bivariate t, or normal if `degrees_of_freedom` is None."""
    draws = rng.standard_normal((2, count))
    if degrees_of_freedom is None:
        return draws
    # One divisor for both populations gives a bivariate t: a shared variant tends to be large in both.
    return draws / np.sqrt(rng.chisquare(degrees_of_freedom, count) / degrees_of_freedom)


def simulate_z_scores(
    regions: Iterable[GenotypeOperator],
    effects: Iterable[np.ndarray],
    sample_size: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw the z-scores of a GWAS of N = `sample_size` from N(√N·Rb, R) in each region, and concatenate them.

    R = Z'Z/n is a region's LD in a reference panel of n samples, and b its `effects`. Z'e/√n has covariance R, so
    R is neither formed nor factorized. Each region has its own e: a shared one would carry the panel's spurious
    LD between regions into a study of any size.
    """
    region_z_scores = []
    for genotypes, region_effects in zip(regions, effects, strict=True):
        n = genotypes.shape[0]
        trait = rng.standard_normal((n, 1)) / np.sqrt(n)
        if region_effects.any():
            trait += np.sqrt(sample_size) / n * genotypes.multiply(region_effects[:, None])
        region_z_scores.append(genotypes.multiply_transposed(trait)[:, 0])
    return np.concatenate(region_z_scores)
