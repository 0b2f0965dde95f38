"""The local false discovery rate (locfdr), from a maximum-likelihood mixture fitted to binned p-values.

A variant's χ² statistic is z², with z ~ N(μ, 1). The null has μ = 0. The parameters are the weights of a fixed
grid of μ, which makes the likelihood concave and the mixture nonparametric. A larger z² always favors a larger
μ, so the posterior probability of the null decreases monotonically.

The bins and the curve are evenly spaced in √(-log₁₀ p), which is cheap to compute and nearly linear in z.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri_exp

from ..errors import InputError

BIN_WIDTH = 0.01
BIN_COUNT = 2001  # the last bin holds all p ≤ 1e-400
CURVE_STEP = 0.04
MAX_NON_NULL_FRACTION = 0.2

_MIN_VARIANT_COUNT = 200
# The grid omits 0 < μ < 1: such effects are indistinguishable from the null, and would absorb its weight.
_MEAN_GRID = np.concatenate([[0.0], np.arange(1, 8, 0.25), np.arange(8, 45, 1.0)])


@dataclass(frozen=True)
class LocfdrFit:
    """The fitted mixture and its locfdr curve."""

    n_variants: int
    lambda_gc: float  # the median χ² over the null median
    correction: float  # the genomic control divisor of the χ² statistics
    null_share: float  # the sum of `null_weight`
    noncentrality: np.ndarray  # (components,): μ²
    weight: np.ndarray  # (components,)
    null_weight: np.ndarray  # (components,): the part of `weight` that counts as null
    log_locfdr: np.ndarray  # ln locfdr at √(-log₁₀ p) = 0, CURVE_STEP, 2 CURVE_STEP, …

    def __call__(self, neg_log10_p: np.ndarray) -> np.ndarray:
        """Return the locfdr of each p-value, by interpolating the curve."""
        knots = CURVE_STEP * np.arange(len(self.log_locfdr))
        return np.exp(np.interp(np.sqrt(neg_log10_p), knots, self.log_locfdr))


def bin_p_values(neg_log10_p: np.ndarray) -> np.ndarray:
    """Count the p-values in each of the `BIN_COUNT` bins of √(-log₁₀ p)."""
    bins = np.minimum(np.sqrt(neg_log10_p) / BIN_WIDTH, BIN_COUNT - 1)
    return np.bincount(bins.astype(int), minlength=BIN_COUNT)


def fit_locfdr(counts: np.ndarray, *, genomic_control: bool = False) -> LocfdrFit:
    """Fit the mixture to `counts`, the result of `bin_p_values`."""
    bin_starts = BIN_WIDTH * np.arange(BIN_COUNT)
    _check_null_is_estimable(counts, bin_starts)
    z_edges = _convert_to_abs_z(bin_starts)
    count_below = np.cumsum(counts) - counts
    null_median_z = _convert_to_abs_z(np.sqrt(np.log10(2)))
    lambda_gc = float(np.interp(counts.sum() / 2, count_below, z_edges) / null_median_z) ** 2
    correction = max(lambda_gc, 1.0) if genomic_control else 1.0
    z_edges = np.append(z_edges / np.sqrt(correction), np.inf)

    nonempty_bins = np.flatnonzero(counts)
    lower, upper = z_edges[nonempty_bins, None], z_edges[nonempty_bins + 1, None]
    mu = _MEAN_GRID[: np.searchsorted(_MEAN_GRID, lower.max() + 1) + 1]
    log_likelihood = np.logaddexp(
        _compute_log_normal_mass(lower - mu, upper - mu), _compute_log_normal_mass(lower + mu, upper + mu)
    )
    likelihood = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
    weight = _fit_mixture_weights(likelihood, counts[nonempty_bins])
    null_weight = _assign_null_weights(weight)

    z = _convert_to_abs_z(np.arange(0, bin_starts[-1] + CURVE_STEP / 2, CURVE_STEP))[:, None] / np.sqrt(
        correction
    )
    log_ratio = np.logaddexp(z * mu, -z * mu) - mu**2 / 2  # twice each component's density over the null's
    is_null = null_weight > 0
    log_null_density = logsumexp(log_ratio[:, is_null] + np.log(null_weight[is_null]), axis=1)
    log_locfdr = log_null_density - logsumexp(log_ratio + np.log(weight), axis=1)
    log_locfdr = np.minimum.accumulate(np.minimum(log_locfdr, 0))  # corrects only rounding errors
    null_fraction = float(null_weight.sum())
    return LocfdrFit(
        int(counts.sum()), lambda_gc, correction, null_fraction, mu**2, weight, null_weight, log_locfdr
    )


def _check_null_is_estimable(counts: np.ndarray, bin_starts: np.ndarray) -> None:
    """Raise `InputError` if the p-values are too few, or were filtered by significance."""
    total = counts.sum()
    hint = (
        "Pass the complete GWAS, or select the variants with p_threshold (--p-threshold) instead of locfdr."
    )
    # 10% of null p-values exceed 0.9, and still 2% of all p-values in a GWAS with λ = 25.
    if total and counts[bin_starts**2 < -np.log10(0.9)].sum() < 0.005 * total:
        raise InputError(
            f"Fewer than 0.5% of the {total:,} p-values exceed 0.9, so they appear to be top hits only, "
            f"and the null distribution cannot be estimated. {hint}"
        )
    if total < _MIN_VARIANT_COUNT:
        raise InputError(
            f"locfdr needs at least {_MIN_VARIANT_COUNT} p-values, and there are {total}. {hint}"
        )


def _convert_to_abs_z(sqrt_neg_log10_p: np.ndarray) -> np.ndarray:
    """Return |z| for two-sided p-values given as √(-log₁₀ p)."""
    return np.abs(ndtri_exp(-np.log(10) * sqrt_neg_log10_p**2 - np.log(2)))


def _compute_log_normal_mass(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return ln P(lower < N(0, 1) < upper), evaluated in the left tail to avoid cancellation."""
    is_reflected = lower > 0
    log_cdf_lower = log_ndtr(np.where(is_reflected, -upper, lower))
    log_cdf_upper = log_ndtr(np.where(is_reflected, -lower, upper))
    return log_cdf_upper + np.log(-np.expm1(log_cdf_lower - log_cdf_upper))


def _fit_mixture_weights(likelihood: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the weights w that maximize Σ counts · ln(likelihood @ w), by Newton's method with a log barrier.

    `likelihood` has shape (bins, components). EM would take thousands of steps, because adjacent components are
    nearly identical. The barrier is a pseudo-count for each component, decreased until it is negligible.
    Subtracting (total count) · Σw makes the weights sum to 1 at the optimum without a constraint.
    """
    component_count = likelihood.shape[1]
    weight = np.full(component_count, 1 / component_count)
    for barrier in np.geomspace(counts.sum() / component_count, 1e-5, 14):
        total_count = counts.sum() + component_count * barrier
        for _ in range(50):
            # The step is each weight's relative change, which keeps weights of 1e-12 well conditioned.
            posterior = likelihood * weight / (likelihood @ weight)[:, None]
            gradient = counts @ posterior + barrier - total_count * weight
            information = (posterior.T * counts) @ posterior + barrier * np.eye(component_count)
            step = np.linalg.solve(information, gradient)
            if gradient @ step < 0.01 * barrier:
                break
            step /= max(1.0, -step.min() / 0.95)  # keeps the weights positive
            for _ in range(40):  # backtracking line search
                increase = counts @ np.log1p(posterior @ step) + barrier * np.log1p(step).sum()
                if increase - total_count * weight @ step >= 0.1 * gradient @ step:
                    break
                step /= 2
            weight = weight * (1 + step)
    return weight / weight.sum()


def _assign_null_weights(weight: np.ndarray) -> np.ndarray:
    """Return the part of each weight that counts as null: μ = 0, and the weakest beyond `MAX_NON_NULL_FRACTION`.

    In a large GWAS of a polygenic trait most variants are in LD with some effect, and "non-null" would no longer
    be selective. The fitted mixture is unchanged, so strongly associated variants are unaffected.
    """
    weight_below = np.cumsum(weight) - weight
    null_weight = np.clip(1 - MAX_NON_NULL_FRACTION - weight_below, 0, weight)
    null_weight[0] = weight[0]
    return null_weight
