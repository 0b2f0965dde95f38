"""The target cohort's prior, and the posterior that pools its chains."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ..lmm.matrix_free import GenotypeOperator
from . import active_set
from .background import (
    BackgroundEstimate,
    build_variance_prior,
    estimate_background_variance,
    solve_background_effects,
)
from .chain import InformativePrior, MixturePrior, build_variance_grid
from .relevance import compute_relevance_weight
from .sampler import Sampler
from .target import TargetChain, TargetData

# Where the GWAS have a heritability below the typical one, the sparse components' prior odds of having any effects
# fall in proportion. Otherwise a small cohort would replace the GWAS's scores by false positives.
_TYPICAL_HERITABILITY, _MIN_SPARSE_WEIGHT = 0.25, 0.2
# Haseman–Elston regression is also efficient if the background's variance along the eigenvectors of the
# relationship matrix, as a fraction of the trait's, has a variance under this.
_MAX_BACKGROUND_DISPERSION = 0.05


@dataclass
class Posterior:
    """The pooled result of all chains."""

    # Effects are per standard deviation of the genotype and of the trait.
    effects: np.ndarray  # (variants, component groups): posterior means
    inclusion_probability: np.ndarray  # (variants,)
    sparse_mean: np.ndarray  # (variants,): of the sparse effects alone
    sparse_second_moment: np.ndarray  # (variants,)
    background_variance: np.ndarray  # (variants,): the prior variance of each background effect
    score_coefficients: np.ndarray  # (scores,)
    prior: MixturePrior
    chains: list[TargetChain]
    score_error: float  # the Monte Carlo fraction of the score's variance

    @property
    def iteration_count(self) -> int:
        """Iterations per chain, after burn-in."""
        return self.chains[0].iteration_count

    def stack_draws(self, field_name: str) -> np.ndarray:
        """Return a field of `Draw` with shape (chains, iterations, ...)."""
        return _stack_draws(self.chains, field_name)


def _stack_draws(chains: Sequence[TargetChain], field_name: str) -> np.ndarray:
    return np.array([[getattr(draw, field_name) for draw in chain.draws] for chain in chains])


def compute_sparse_weight(gwas_heritability: float) -> float:
    """Return the factor, at most 1, of the prior odds of the cohort's sparse effects. It is 1 if the argument is 0."""
    if not gwas_heritability:
        return 1.0
    return float(np.clip(gwas_heritability / _TYPICAL_HERITABILITY, _MIN_SPARSE_WEIGHT, 1))


def build_mixture_prior(
    target: TargetData,
    genotypes: GenotypeOperator,
    sum_of_squares: np.ndarray,
    heterozygosity: np.ndarray,
    informative_priors: Sequence[InformativePrior],
    default_odds_weight: np.ndarray | None,
    capacity: int,
) -> MixturePrior:
    """Build the target cohort's prior. `sum_of_squares` and `heterozygosity` have shape (variants,).

    The component variances start at the smallest effect that is detectable in n samples. The sum of all smaller
    effects is approximately normal, and the background represents it.
    """
    n, relevance_weights = len(target.y), np.ones(target.group_count)
    chi2 = genotypes.multiply_transposed(target.y[:, None])[:, 0] ** 2 / np.maximum(sum_of_squares, 1e-9)
    score_z = target.y @ target.adjusted_scores / np.sqrt(n)
    for group in range(1, target.group_count):
        group_priors = [prior for prior in informative_priors if prior.group == group]
        relevance_weights[group] = compute_relevance_weight(
            chi2, group_priors, score_z[target.score_groups == group]
        )
    sparse_weights, weight = np.ones(target.group_count), compute_sparse_weight(target.gwas_heritability)
    sparse_weights[target.gwas_groups] = weight
    sparse_weights[0] = weight ** relevance_weights[target.gwas_groups].max(initial=0)
    odds_weight = np.ones(len(sum_of_squares)) if default_odds_weight is None else default_odds_weight
    return MixturePrior(
        sum_of_squares,
        component_variances=build_variance_grid(2 / n, 0.08),
        initial_variance=0.05,
        log_heterozygosity=np.log(heterozygosity),
        background_probability=active_set.compute_background_probability(odds_weight, n, capacity),
        informative_priors=informative_priors,
        informative_variances=build_variance_grid(0.5 / n, 0.02, 6.0),
        relevance_weights=relevance_weights,
        default_odds_weight=default_odds_weight,
        sparse_weights=sparse_weights,
    )


def pool_chains(sampler: Sampler) -> Posterior:
    """Average the chains of `sampler`, which has run, and add the background's effects at every variant."""
    chains, target, prior = sampler.chains, sampler.target, sampler.prior

    def average_moment(name: str) -> np.ndarray:
        # Each chain is normalized alone, since its weights are highest where it had effects during burn-in.
        total = sum(getattr(chain.sums, name).T / chain.sums.weight for chain in chains)
        return np.asarray(total, np.float64).T / len(chains)

    effects = average_moment("mean")
    sparse_mean = effects.sum(axis=1)
    coefficients = np.mean([chain.coefficient_sum / chain.iteration_count for chain in chains], axis=0)
    for group in np.unique(target.score_groups):
        effects[:, group] += target.combine_weights(coefficients * (target.score_groups == group))

    background_variance = _compute_background_variance(sampler)
    effects[:, 0] += solve_background_effects(
        sampler.genotypes,
        target.basis,
        target.y - sampler.genotypes.multiply(effects.sum(axis=1, keepdims=True))[:, 0],
        background_variance / _stack_draws(chains, "variances")[..., -1].mean(),
    )
    return Posterior(
        effects,
        np.minimum(average_moment("inclusion_probability"), 1),
        sparse_mean,
        average_moment("second_moment"),
        background_variance,
        coefficients,
        prior,
        chains,
        sampler.score_error,
    )


def _compute_background_variance(sampler: Sampler) -> np.ndarray:
    """Return the prior variance of each variant's background effect, and adjust the draws of `sampler` to it.

    The chains' own estimate is replaced in three cases. With an active set, they took a part of the background for
    noise. With few samples for the number of independent variants, their background variance mixes slowly.
    And they lack the prior from the GWAS's heritability, which matters where that variance is small.
    """
    chains, variants = sampler.chains, sampler.prior.variants
    sampled_variance = _stack_draws(chains, "background_variance").mean()
    odds = variants.background_odds.astype(np.float64)
    weights = variants.odds_weight[:, 0].astype(np.float64) if sampler.has_active_set else odds / (1 + odds)
    weights /= weights.sum()
    log_prior = build_variance_prior(
        sampler.target.gwas_heritability,
        sampler.prior.relevance_weights[sampler.target.gwas_groups].max(initial=0),
    )

    def estimate_variance(basis: np.ndarray) -> BackgroundEstimate:
        return estimate_background_variance(
            sampler.genotypes,
            variants.sum_of_squares,
            basis,
            sampler.polygenic_residuals,
            weights,
            sampler.seed,
            log_prior,
        )

    basis = sampler.target.basis
    estimate = estimate_variance(basis) if len(basis) < len(weights) else None
    if sampler.has_active_set and not (estimate and estimate.is_efficient):
        # The few large eigenvalues of population structure would dominate the estimate.
        estimate = estimate_variance(linalg.orth(np.hstack([basis, sampler.pc_basis]), rcond=1e-6))
    if not estimate or not (
        estimate.is_efficient
        or (sampler.has_active_set and estimate.variance > sampled_variance)
        or (
            sampler.target.gwas_heritability
            and estimate.eigenvalue_variance * sampled_variance**2 < _MAX_BACKGROUND_DISPERSION
        )
    ):
        return weights * _stack_draws(chains, "background_sum_of_squares").mean()
    increase = min(
        estimate.variance - sampled_variance, 0.9 * _stack_draws(chains, "variances")[..., -1].min()
    )
    for draw in (draw for chain in chains for draw in chain.draws):
        change = max(increase, -draw.background_variance)
        draw.variances[0] = max(draw.variances[0] + change, 0)
        draw.variances[-1] -= change
        draw.genetic_variance = max(draw.genetic_variance + change, 0)
        draw.background_variance += change
    return weights * (sampled_variance + increase) / estimate.mean_eigenvalue
