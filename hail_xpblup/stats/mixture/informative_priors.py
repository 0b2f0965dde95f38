"""The posterior of a GWAS's effects as a prior for the target cohort, and its approximations without LD."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from ...compiled import compile_kernel
from .chain import InformativePrior, build_variance_grid

_MIN_INCLUSION_PROBABILITY = 0.01  # below it, a variant contributes through the polygenic scores only
_WINDOW_SIZES = (150_000, 30_000)  # base pairs on each side within which variants may tag one effect
_MAX_NEIGHBORS = 1_000  # variants on each side
_LOG_TAG_COUNT = np.log(10)  # most associated variants only tag a causal one, about ten for each
_ENRICHMENT_WINDOW_SIZE = 200_000  # base pairs
_MAX_LOG_ODDS = 600.0  # whose exponential does not overflow
_CHUNK_SIZE = 2**18  # variants


@dataclass
class GwasPosterior:
    """The posterior of a GWAS's effects, on the z-score scale. Each array has shape (variants,)."""

    inclusion_probability: np.ndarray
    mean: np.ndarray
    second_moment: np.ndarray

    def to_informative_prior(
        self, variant_indices: np.ndarray, log_heterozygosity_ratio: np.ndarray
    ) -> InformativePrior:
        """Build an informative prior from the variants with the highest inclusion probabilities.

        `variant_indices` gives each variant's index in the target cohort.
        """
        threshold = max(_MIN_INCLUSION_PROBABILITY, min(2 * np.median(self.inclusion_probability), 0.3))
        is_selected = self.inclusion_probability > threshold
        probability = self.inclusion_probability[is_selected]
        return InformativePrior(
            variant_indices[is_selected],
            probability / (1.2 - probability),
            self.mean[is_selected] / probability,
            self.second_moment[is_selected] / probability,
            log_heterozygosity_ratio[is_selected],
        )


@dataclass
class MarginalModel:
    """A normal mixture fitted to one study's z-scores, without LD. Each array has shape (variants,)."""

    genomic_position: np.ndarray  # ascending, in base pairs, with a large offset between chromosomes
    log_odds: np.ndarray  # of association
    # The moments of the effect, given that it is not zero.
    mean: np.ndarray
    second_moment: np.ndarray

    @classmethod
    def from_z_scores(
        cls, abs_z: np.ndarray, sign: np.ndarray, genomic_position: np.ndarray
    ) -> "MarginalModel":
        """Fit the mixture to `abs_z`. `sign` is 0 where unknown."""
        chi2 = abs_z**2
        variances = build_variance_grid(4.0, max(chi2.max(), 16.0))
        proportions, shrinkage = _fit_mixture_proportions(chi2, variances), variances / (1 + variances)
        log_prior = np.log(proportions[1:] / proportions[0]) + np.log1p(-shrinkage) / 2
        log_odds, mean, second_moment = np.empty((3, len(chi2)))
        for start in range(0, len(chi2), _CHUNK_SIZE):
            rows = slice(start, start + _CHUNK_SIZE)
            component_log_odds = log_prior + np.outer(chi2[rows], shrinkage / 2)
            log_odds[rows] = special.logsumexp(component_log_odds, axis=1)
            responsibility = np.exp(component_log_odds - log_odds[rows, None])
            mean[rows] = sign[rows] * abs_z[rows] * (responsibility @ shrinkage)
            second_moment[rows] = responsibility @ shrinkage + chi2[rows] * (responsibility @ shrinkage**2)
        return cls(genomic_position, log_odds, mean, second_moment)

    def iterate_posteriors(self, weights: np.ndarray) -> Iterator[GwasPosterior]:
        """Yield approximate posteriors, given each variant's relative prior odds `weights`.

        There is one for each of `_WINDOW_SIZES`, assuming at most one causal variant per window, and a last one
        that treats the variants as independent.
        """
        log_odds = self.log_odds + np.log(weights)
        for window_size in (*_WINDOW_SIZES, None):
            p = (
                _compute_single_causal_probability(
                    log_odds - _LOG_TAG_COUNT, self.genomic_position, window_size
                )
                if window_size
                else 0.2 * special.expit(log_odds)
            )
            yield GwasPosterior(p, p * self.mean, p * self.second_moment)

    def compute_expected_counts(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each variant's posterior and prior probability of being the causal one of its fixed window.

        Both have the same sum in a window, so that they compare only nearby variants: a region of long LD has
        larger z-scores, which is no evidence on its annotations.
        """
        is_start = np.diff(self.genomic_position // _ENRICHMENT_WINDOW_SIZE, prepend=-1) != 0
        starts, window = np.flatnonzero(is_start), np.cumsum(is_start) - 1
        log_odds = self.log_odds - _LOG_TAG_COUNT
        offset = np.maximum.reduceat(log_odds, starts).clip(0)
        odds = weights * np.exp(log_odds - offset[window])
        totals = np.add.reduceat(odds, starts)
        normalizer = np.exp(-offset) + totals
        return odds / normalizer[window], weights * (totals / normalizer / np.add.reduceat(weights, starts))[
            window
        ]


def _fit_mixture_proportions(chi2: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Estimate the proportions of the null and of each effect variance, by EM on binned |z|."""
    binned_z, counts = np.unique(np.round(np.sqrt(chi2), 1), return_counts=True)
    z_variances = 1 + np.append(0, variances)
    density = special.softmax(-(binned_z[:, None] ** 2 / z_variances + np.log(z_variances)) / 2, axis=1)
    proportions = np.full(len(z_variances), 1 / len(z_variances))
    for _ in range(200):
        expected_counts = proportions * ((counts / (density @ proportions)) @ density)
        proportions = (expected_counts + 0.01) / (counts.sum() + 0.01 * len(z_variances))
    return proportions


@compile_kernel
def _compute_single_causal_probability(
    log_odds: np.ndarray, genomic_position: np.ndarray, window_size: float
) -> np.ndarray:
    """Return each variant's probability of being causal, if at most one within `window_size` of it is."""
    starts = np.searchsorted(genomic_position, genomic_position - window_size)
    stops = np.searchsorted(genomic_position, genomic_position + window_size, side="right")
    probability, odds = np.empty(len(genomic_position)), np.exp(np.minimum(log_odds, _MAX_LOG_ODDS))
    for j in range(len(genomic_position)):
        window = slice(max(starts[j], j - _MAX_NEIGHBORS), min(stops[j], j + _MAX_NEIGHBORS + 1))
        total = _sum_values(odds[window])
        if total < np.exp(_MAX_LOG_ODDS - 1):
            probability[j] = odds[j] / (1 + total)
        else:
            probability[j] = 1 / np.exp(log_odds[window] - log_odds[j]).sum()
    return probability


@compile_kernel(fastmath=True)
def _sum_values(values: np.ndarray) -> float:
    """Return the sum of `values`, in a vectorized loop."""
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total
