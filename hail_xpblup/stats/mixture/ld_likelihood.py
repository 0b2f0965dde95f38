"""The likelihood of one LD block's effects b, given GWAS z-scores and an LD reference.

Within a block, z = Rb + e. If R were the GWAS's in-sample LD, e would have covariance R. It never is, and a
sampler that assumes so diverges. So R is shrunk where the reference's LD is mostly sampling noise, and the
covariance is η(R + Λ). The diagonal Λ holds the mismatch λ between the z-scores and R, and the noise of variants
that the GWAS measured in fewer samples or not at all. η allows for the sampling error of R.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from ..lmm.dense import symmetrize_lower_triangle

_MISMATCH_GRID = np.geomspace(0.005, 100, 28)
_SIGNAL_GRID = np.append(0, np.geomspace(0.003, 300, 11))
_MISMATCH_WINDOW_SIZE = 400  # the most variants that share one λ
_OUTLIER_THRESHOLD = 5.0  # standard deviations between a z-score and its prediction from its neighbors
_MAX_NOISE_VARIANCE = 100.0  # in Λ; it removes a z-score from the likelihood
_RARE_ALLELE_NOISE = 1.5
_TAPER_LENGTHS = np.geomspace(0.05, 20, 27)  # relative to the block's length


class BlockLikelihood(NamedTuple):
    """The log-likelihood b'c − b'Ab/2 of one LD block, with diagnostics."""

    precision: np.ndarray  # A: (variants, variants)
    score: np.ndarray  # c: (variants,)
    noise: np.ndarray  # (variants,): the part of each z-score that the others do not predict; 0 if unobserved
    signal: float  # an estimate of b'Rb
    mismatch: float  # the mean λ
    outlier_count: int


def compute_block_likelihood(
    genotypes: np.ndarray, z: np.ndarray, sample_fraction: np.ndarray, reference_size: float
) -> BlockLikelihood:
    """Compute the likelihood of one LD block's effects, allowing for LD mismatch and outlying z-scores.

    `genotypes` has shape (variants, samples), from a `ReferenceReader` with `reference_size` effective samples.
    `sample_fraction` is each variant's sample size over the GWAS's typical one, at most 1, and 0 where `z` is
    unobserved. At least one z-score must be observed.
    """
    correlation = genotypes @ genotypes.T
    taper_correlations(correlation, reference_size)
    observed = np.flatnonzero(sample_fraction)
    # The fourth moment is about 1/count for a rare allele. The reference's few carriers miss some of its haplotypes.
    rare_allele_noise = _RARE_ALLELE_NOISE * np.square(np.square(genotypes)).sum(axis=1)
    full_z, noise_variance = np.zeros(len(z), np.float32), np.full(len(z), _MAX_NOISE_VARIANCE, np.float32)
    mismatch_sum, outlier_count = 0.0, 0
    for window in np.array_split(observed, -(-len(observed) // _MISMATCH_WINDOW_SIZE)):
        fraction = sample_fraction[window]
        imputed_z, mismatch, is_outlier = _check_z_scores(
            correlation[np.ix_(window, window)], z[window], fraction
        )
        # A variant measured in a subset of the samples has attenuated signal, and independent noise.
        full_z[window] = imputed_z / np.sqrt(fraction)
        window_noise = (1 + mismatch) / fraction - 1 + rare_allele_noise[window]
        noise_variance[window] = np.where(is_outlier, _MAX_NOISE_VARIANCE, window_noise)
        mismatch_sum += mismatch * len(window)
        outlier_count += int(is_outlier.sum())

    # The reference's sampling error in R is multiplied by the block's signal.
    chi2, ld_scores = full_z[observed] ** 2, np.einsum("ij,ij->i", correlation, correlation)[observed]
    excess_chi2 = sample_fraction[observed] * chi2 - 1
    # The cap keeps a list of top hits from standing for all the unobserved variants.
    signal = excess_chi2.sum() * min(len(z) / (sample_fraction[observed] @ ld_scores), 1)
    inflation = np.float32(1 + max(signal, excess_chi2.max() - 2 * np.log(len(z)), 0) / reference_size)

    # With P = (R + Λ)⁻¹, RPR = R − Λ + ΛPΛ and RPz = z − ΛPz, so one inverse gives both A and c.
    diagonal = np.diag_indices(len(z))
    precision = correlation.copy()
    precision[diagonal] += noise_variance
    factor, _ = linalg.cho_factor(precision.T, overwrite_a=True, check_finite=False)
    precision = symmetrize_lower_triangle(linalg.lapack.spotri(factor, overwrite_c=True)[0].T)
    noise = noise_variance * (precision @ full_z)
    precision *= noise_variance
    precision *= noise_variance[:, None]
    precision += correlation
    precision[diagonal] -= noise_variance
    precision /= inflation
    return BlockLikelihood(
        precision,
        (full_z - noise) / inflation,
        noise * (sample_fraction > 0),
        float(signal),
        mismatch_sum / len(observed),
        outlier_count,
    )


def taper_correlations(correlation: np.ndarray, reference_size: float) -> None:
    """Multiply `correlation` in place by a Gaussian function of the lag, which keeps it positive semi-definite.

    The function's length minimizes the estimated squared error: distant pairs have the same sampling variance
    as near ones, 1/`reference_size`, and less LD.
    """
    size = len(correlation)
    lags = np.unique(np.linspace(1, max(size - 1, 1), 50).astype(int))
    noise = (size - lags) / reference_size
    signal = np.array([np.square(correlation.diagonal(lag)).sum() for lag in lags]) - noise
    tapers = np.exp(-((lags / size / _TAPER_LENGTHS[:, None]) ** 2))
    length = size * _TAPER_LENGTHS[np.argmin((1 - tapers) ** 2 @ signal + tapers**2 @ noise)]
    taper = np.exp(-np.minimum((np.arange(1 - size, size) / length) ** 2, 20)).astype(np.float32)
    correlation *= np.lib.stride_tricks.sliding_window_view(taper, size)[::-1]


def _check_z_scores(
    correlation: np.ndarray, z: np.ndarray, sample_fraction: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return `z` with its outliers imputed from the others, the mismatch λ, and a mask of the outliers.

    One wrong sign or allele would otherwise inflate the mismatch of the whole window.
    """
    weight = np.sqrt(sample_fraction).astype(np.float32)
    covariance = weight[:, None] * correlation * weight + np.diag(1 - weight**2)
    eigenvalues, eigenvectors = linalg.eigh(covariance, driver="evd", check_finite=False)
    eigenvalues, eigenvectors = np.maximum(eigenvalues, 0).astype(np.float64), eigenvectors.astype(np.float64)
    squared_eigenvectors = eigenvectors**2
    imputed_z, is_outlier = z.astype(np.float64), np.zeros(len(z), bool)
    for _ in range(1 + len(z) // 10):
        rotated_z = imputed_z @ eigenvectors
        mismatch, variances = _fit_mismatch(eigenvalues, rotated_z)
        # The conditional residual of each z-score, given the others, is score / conditional_precision.
        score, conditional_precision = (
            eigenvectors @ (rotated_z / variances),
            squared_eigenvectors @ (1 / variances),
        )
        j = np.argmax(score**2 / conditional_precision)
        if score[j] ** 2 < _OUTLIER_THRESHOLD**2 * conditional_precision[j]:
            break
        imputed_z[j] -= score[j] / conditional_precision[j]
        is_outlier[j] = True
    return imputed_z, mismatch, is_outlier


def _fit_mismatch(eigenvalues: np.ndarray, rotated_z: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the maximum-likelihood λ on a grid, and the fitted variances of `rotated_z`.

    Along an eigenvector of R with eigenvalue e, z has variance s·e² + e + λ, where s is the signal.
    """
    variances = (_SIGNAL_GRID[:, None, None] * eigenvalues**2 + eigenvalues + _MISMATCH_GRID[:, None]).astype(
        np.float32
    )
    deviance = (np.log(variances) + (rotated_z**2).astype(np.float32) / variances).sum(axis=2)
    signal_index, mismatch_index = np.unravel_index(np.argmin(deviance), deviance.shape)
    return float(_MISMATCH_GRID[mismatch_index]), variances[signal_index, mismatch_index].astype(np.float64)
