"""Estimate a cohort's weight in a GWAS that includes it, and subtract its contribution.

In a meta-analysis, z = θ·t + √(1 − θ²)·z′, where t is the cohort's z-score and z′ that of all other samples.
The weight θ is √(n/N) if all n samples are among the GWAS's N, with the same phenotype. See docs/overlap.md.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from . import overlap

MAX_WEIGHT = 0.9  # above it, the other samples are under a fifth of the GWAS
MAX_STANDARD_ERROR = 0.06

_WEIGHT_GRID = np.linspace(-1, 1, 4_001)
_OVERLAP_PRIOR = 0.2
_SAMPLE_SIZE_BINS = np.array([0.2, 0.4, 0.55, 0.7, 0.85])  # relative to the typical sample size
_INCLUDED_FRACTIONS = np.linspace(0, 1, 5)
_INCLUDED_FRACTION_PRIOR = np.array([0.25, 0.05, 0.05, 0.05, 0.6])

LogLikelihood = Callable[[np.ndarray], np.ndarray]


@dataclass
class WeightPosterior:
    """The probability that θ ≠ 0, and the mean and standard deviation of θ in that case."""

    probability: float
    estimate: float
    standard_error: float

    @property
    def is_removable(self) -> bool:
        is_precise = self.standard_error <= MAX_STANDARD_ERROR
        return self.probability > 0.5 and is_precise and abs(self.estimate) <= MAX_WEIGHT


@dataclass
class WeightRegression:
    """The estimate of θ by LD score regression, and the index of the best-fitting profile of θ over variants."""

    estimate: float
    standard_error: float
    profile_index: int

    def compute_log_likelihood(self, weights: np.ndarray) -> np.ndarray:
        """Return Student's log density with 8 degrees of freedom, as `standard_error` is itself estimated."""
        return -4.5 * np.log1p(((weights - self.estimate) / self.standard_error) ** 2 / 8)


def regress_weight(
    windows: overlap.LdWindows,
    cohort_z: np.ndarray,
    gwas_z: np.ndarray,
    profiles: list[np.ndarray],
    flank_ld_scores: dict[int, np.ndarray],
) -> WeightRegression:
    """Estimate θ as the intercept of the two studies' covariance in the LD scores of the windows' eigenvectors.

    Along an eigenvector with eigenvalue λ and LD score L, the covariance is λ(θ + γL), where γ is genetic.
    Each of `profiles` is a candidate for the variants' weights relative to θ. `flank_ld_scores` has the part of
    L that lies outside the window, for some windows by index. All arrays have the shape of the windows.
    """

    def rotate(z: np.ndarray) -> np.ndarray:
        return windows.rotate_to_eigenbasis(windows.remove_pc_loadings(z)[0])

    eigenvalues, target, auxiliary = windows.eigenvalues.clip(0), rotate(cohort_z), rotate(gwas_z)
    bins = np.digitize(eigenvalues, overlap.EIGENVALUE_BINS)
    in_bin = bins[..., None] == np.arange(
        1, len(overlap.EIGENVALUE_BINS) + 1
    )  # bin 0 is mostly rounding error

    def sum_by_bin(values: np.ndarray) -> np.ndarray:
        return np.einsum("wi,wib->wb", values, in_bin)

    def divide_by_bin(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
        return np.append(0, sum_by_bin(numerator).sum(0) / np.maximum(sum_by_bin(denominator).sum(0), 1e-12))

    # A window with an association has a large genetic covariance, and gets little weight.
    is_weak = (bins > 0) & (eigenvalues < 1)
    residuals = auxiliary - target * np.sum(is_weak * auxiliary * target) / np.sum(is_weak * target**2)
    inflation = np.maximum(np.mean(residuals**2, axis=1, keepdims=True), 1)
    window_weights = np.broadcast_to(np.maximum(inflation, np.median(inflation)) ** -2, target.shape)
    weights = window_weights * divide_by_bin(window_weights, window_weights * residuals**2)[bins]

    def compute_deviance(regressor: np.ndarray) -> float:
        slopes = divide_by_bin(weights * auxiliary * regressor, weights * regressor**2)
        return float(np.sum(weights * (auxiliary - slopes[bins] * regressor) ** 2))

    regressors = [rotate(profile * cohort_z) for profile in profiles]
    profile_index = int(np.argmin([compute_deviance(regressor) for regressor in regressors]))

    flanks, flank_weights = np.zeros((2, *target.shape))
    for index, values in flank_ld_scores.items():
        flanks[index], flank_weights[index] = values, weights[index] * eigenvalues[index]
    ld_scores = eigenvalues + divide_by_bin(flank_weights * flanks, flank_weights).clip(0)[bins]
    instruments = weights / (1 + ld_scores / 20) * np.array([np.ones_like(ld_scores), ld_scores])
    terms = np.array([regressors[profile_index] * target, eigenvalues * ld_scores, auxiliary * target])
    moments = np.array(
        [[overlap.compute_jackknife_sums(np.sum(a * b, axis=1)) for b in terms] for a in instruments]
    ).transpose(2, 0, 1)
    estimates = (np.linalg.pinv(moments[..., :2]) @ moments[..., 2:])[:, 0, 0]
    # The LD scores are the cohort's, not the GWAS's, and have sampling error.
    genetic = np.mean(moments[:, 0, 2] / moments[:, 0, 0]) - estimates.mean()
    systematic_error = abs(genetic) * (0.15 + windows.sampling_variance)
    error = np.hypot(estimates.std() * np.sqrt(len(estimates) - 1), systematic_error)
    return WeightRegression(float(estimates.mean()), max(float(error), 1e-3), profile_index)


def create_interval_likelihood(
    windows: overlap.LdWindows, cohort_z: np.ndarray, gwas_z: np.ndarray, bound: overlap.OverlapBound
) -> LogLikelihood:
    """Return a likelihood that is flat from the lower `bound` on θ to the slope of the GWAS in the cohort."""
    target, auxiliary = (windows.remove_pc_loadings(z)[0] for z in (cohort_z, gwas_z))
    lower, upper = sorted([bound.estimate, np.sum(target * auxiliary) / np.sum(target**2)])
    return lambda weights: -(((weights - weights.clip(lower, upper)) / bound.standard_error) ** 2) / 2


def compute_weight_posterior(log_likelihood: LogLikelihood, complete_weight: float) -> WeightPosterior:
    """Return the posterior of θ. `complete_weight` is √(n/N), or NaN if N is unknown.

    Half of the prior of a non-zero θ is close to ±`complete_weight`. The rest allows for partial overlap,
    another phenotype, and a misstated N.
    """
    magnitude = np.abs(_WEIGHT_GRID)
    components = [(0.05, np.ones_like(magnitude))]
    if complete_weight > 0:
        center = float(np.clip(complete_weight, 0.005, 1))
        components += [
            (0.5, np.exp(-(((magnitude / center - 1) / 0.04) ** 2) / 2)),
            (0.45, (magnitude <= center).astype(float)),
        ]
    prior = sum(weight * density / density.sum() for weight, density in components)
    log_weights = log_likelihood(_WEIGHT_GRID) + np.log(prior / np.sum(prior))
    log_bayes_factor = special.logsumexp(log_weights) - log_likelihood(np.zeros(1))[0]
    posterior = special.softmax(log_weights)
    mean = posterior @ _WEIGHT_GRID
    return WeightPosterior(
        float(special.expit(log_bayes_factor + special.logit(_OVERLAP_PRIOR))),
        float(mean),
        float(np.sqrt(posterior @ (_WEIGHT_GRID - mean) ** 2)),
    )


def estimate_included_fractions(
    gwas_z: np.ndarray, cohort_z: np.ndarray, weights: np.ndarray, relative_size: np.ndarray
) -> np.ndarray:
    """Return the probability, for each variant, that the cohort contributed to its statistic.

    A variant's sample size may be low because the cohort lacked it, or because another study did. Variants of
    similar `relative_size` are judged together: once the right multiple of `cohort_z` is subtracted, their
    covariance with it is the same genetic one as the typical variants'. NaN in `gwas_z` is ignored.
    """
    bins = np.digitize(relative_size, _SAMPLE_SIZE_BINS)
    is_usable, fractions = np.isfinite(gwas_z), np.ones(len(_SAMPLE_SIZE_BINS) + 1)
    limit = overlap.compute_hit_threshold(gwas_z[is_usable])

    def compute_products(rows: np.ndarray, fraction: float) -> np.ndarray:
        residuals = (gwas_z[rows] - fraction * weights[rows] * cohort_z[rows]) / np.sqrt(relative_size[rows])
        return residuals.clip(-limit, limit) * cohort_z[rows]

    typical = compute_products(np.flatnonzero(is_usable & (bins == len(_SAMPLE_SIZE_BINS))), 1)
    for index in range(len(_SAMPLE_SIZE_BINS) if len(typical) else 0):
        if len(rows := np.flatnonzero(is_usable & (bins == index))) >= 20:
            products = np.array([compute_products(rows, fraction) for fraction in _INCLUDED_FRACTIONS])
            # The factor allows for LD, and the last term for LD scores that differ between the groups.
            variance = 4 * products.var(axis=1).mean() / len(rows) + (0.3 * typical.mean()) ** 2
            log_likelihood = -((products.mean(axis=1) - typical.mean()) ** 2) / (2 * variance)
            fractions[index] = (
                special.softmax(log_likelihood + np.log(_INCLUDED_FRACTION_PRIOR)) @ _INCLUDED_FRACTIONS
            )
    return fractions[bins]


def impute_signs(
    abs_z: np.ndarray, sign: np.ndarray, cohort_z: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return signed z-scores. Where `sign` is 0, it is drawn from its distribution given the cohort's z.

    Any other choice would leave the difference z − θ·t dependent on t.
    """
    log_odds = 2 * weights * cohort_z * abs_z / np.maximum(1 - weights**2, 1e-3)
    return abs_z * np.where(sign != 0, sign, np.where(rng.logistic(size=abs_z.shape) < log_odds, 1, -1))


def subtract_cohort(gwas_z: np.ndarray, cohort_z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the z-scores of the GWAS's other samples, or NaN where they are too few."""
    remainder = np.where(np.abs(weights) <= MAX_WEIGHT, 1 - weights**2, np.nan)
    return (gwas_z - weights * cohort_z) / np.sqrt(remainder)
