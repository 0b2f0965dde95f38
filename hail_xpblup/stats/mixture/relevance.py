"""Test, before sampling, whether a GWAS or a variant class is relevant to the target trait at all.

The sampler learns each of a GWAS's many rates, but never that all of them are zero at once. Their small
spurious fits would add up, and would overwhelm the signal of a trait with low heritability.
"""

from collections.abc import Sequence

import numpy as np
from scipy import fft, special

from .chain import InformativePrior

_ALTERNATIVE_VARIANCE = 9.0  # what relevance adds to the variance of a test's z-score


def compute_relevance_weight(
    chi2: np.ndarray, informative_priors: Sequence[InformativePrior], score_z: np.ndarray
) -> float:
    """Return the factor, from 0 to 1, that multiplies the prior odds of one GWAS's components and scores.

    `chi2` has the target cohort's association statistics, with shape (variants,), and `score_z` its z-scores
    for the GWAS's polygenic scores. The posterior probability of relevance is squared, because a GWAS whose
    relevance is uncertain adds little accuracy.
    """
    z = np.append(score_z, [max(_compute_enrichment_z(chi2, prior), 0) for prior in informative_priors])
    if not len(z):
        return 1.0
    log_bayes_factors = (
        z**2 * _ALTERNATIVE_VARIANCE / (1 + _ALTERNATIVE_VARIANCE) - np.log1p(_ALTERNATIVE_VARIANCE)
    ) / 2
    return float(special.expit(special.logsumexp(log_bayes_factors, b=1 / len(z))) ** 2)


def _compute_enrichment_z(chi2: np.ndarray, prior: InformativePrior) -> float:
    """Return the z-score of the prior-weighted sum of `chi2`, against all circular shifts, which preserve LD."""
    weights = np.bincount(prior.variant_indices, prior.odds_weight, len(chi2))
    sums = fft.irfft(fft.rfft(chi2 - chi2.mean()) * fft.rfft(weights - weights.mean()).conj(), len(chi2))
    return float(sums[0] / sums.std()) if np.ptp(weights) and sums.std() else 0.0
