"""A test for sample overlap that needs neither the signs of a GWAS nor its null variants.

Without overlap, the cohort's z-score at a variant is some true signal plus noise of variance 1 that is
independent of the GWAS. No function of the GWAS can then predict it with an error variance below 1, whatever
the shared genetics. With overlap θ, θ times the GWAS's z predicts it with an error variance of 1 − θ².
See docs/overlap.md.
"""

from itertools import product

import numpy as np
from scipy import linalg, special

from .overlap import GenotypeReader

MAX_VARIANTS = 4_096
MAX_ENTRIES = 200_000_000  # variants × samples
_CHUNK_ENTRIES = 8_000_000
_LD_SAMPLE_COUNT = 512
_MAX_LD_R2 = 0.1
_MIN_E_VALUE = 2_000  # by Markov's inequality, a false positive rate of at most 1 / 2,000
_ERROR_VARIANCES = (0.75, 0.6, 0.45, 0.3, 0.2, 0.1, 0.04, 0.01, 0.001)  # the alternatives, as 1 − θ²
_GENOMIC_CONTROL_LAMBDAS = (1, 1.1, 1.3)
_OUTLIER_FRACTION = 0.1  # bounds the evidence that one discordant variant can cancel


def compute_t_statistics(
    read: GenotypeReader, variant_count: int, y: np.ndarray, covariates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each variant's t statistic for `y`, and its covariate-adjusted genotypes in a few samples.

    The t statistic is NaN if the covariates determine the variant.
    """
    basis = linalg.orth(covariates / np.maximum(np.linalg.norm(covariates, axis=0), 1e-300))
    residuals = y - basis @ (basis.T @ y)
    residuals = (residuals / max(np.linalg.norm(residuals), 1e-300)).astype(np.float32)
    basis = basis.astype(np.float32)
    ld_samples = np.linspace(0, len(y) - 1, min(len(y), _LD_SAMPLE_COUNT)).astype(int)
    chunk_count = min(variant_count, 1 + variant_count * len(y) // _CHUNK_ENTRIES)
    correlations, ld_genotypes = [], []
    for indices in np.array_split(np.arange(variant_count), chunk_count):
        genotypes = read(indices)
        loadings = genotypes @ basis
        squares = np.einsum("ij,ij->i", genotypes, genotypes) - np.sum(loadings**2, axis=1)
        correlations.append(
            genotypes @ residuals / np.sqrt(np.where(squares > 1e-3 * len(y), squares, np.nan))
        )
        ld_genotypes.append(genotypes[:, ld_samples] - loadings @ basis[ld_samples].T)
    r = np.concatenate(correlations, dtype=float)
    t = r * np.sqrt((len(y) - basis.shape[1] - 1) / np.maximum(1 - r**2, 1e-6))
    return t, np.concatenate(ld_genotypes)


def prune_by_ld(genotypes: np.ndarray) -> np.ndarray:
    """Return the indices of a greedy selection of rows whose pairwise r² is at most `_MAX_LD_R2`."""
    unit_rows = genotypes / np.maximum(np.linalg.norm(genotypes, axis=1, keepdims=True), 1e-9)
    is_linked = np.square(unit_rows @ unit_rows.T) > _MAX_LD_R2
    is_kept = np.ones(len(genotypes), bool)
    for index in range(len(genotypes)):
        if is_kept[index]:
            is_kept[index + 1 :] &= ~is_linked[index, index + 1 :]
    return np.flatnonzero(is_kept)


def detect_overlap(
    cohort_t: np.ndarray,
    gwas_abs_z: np.ndarray,
    gwas_sign: np.ndarray,
    control_t: np.ndarray,
    degrees_of_freedom: int,
) -> float:
    """Return the best-supported θ if there is significant evidence of overlap, else 0.

    The first three arrays describe variants in linkage equilibrium; `gwas_sign` is 0 where it is unknown.
    `control_t` holds the cohort's t statistics at variants that were selected without regard to the GWAS.
    """
    is_signed = gwas_sign != 0
    cohort_t = np.where(is_signed, gwas_sign * cohort_t, cohort_t)
    # The GWAS's z is either a t statistic or the normal quantile of its p-value.
    tail = np.maximum(special.stdtr(degrees_of_freedom, -np.abs(cohort_t)), 1e-300)
    cohort_statistics = (cohort_t, -np.sign(cohort_t) * special.ndtri(tail))
    directions = (1, -1) if is_signed.any() else (1,)
    observed = np.array([direction * z for direction, z in product(directions, cohort_statistics)])

    log_e_values, thetas = [], []
    for error_variance, gc_lambda in product(_ERROR_VARIANCES, _GENOMIC_CONTROL_LAMBDAS):
        theta = np.sqrt(1 - error_variance)
        predicted = theta * np.sqrt(gc_lambda) * gwas_abs_z
        log_e_values += list(_compute_log_e_values(observed, predicted, is_signed, error_variance, control_t))
        thetas += list(theta * np.repeat(directions, len(cohort_statistics)))
    if special.logsumexp(log_e_values) < np.log(_MIN_E_VALUE * len(log_e_values)):
        return 0.0
    return float(thetas[np.argmax(log_e_values)])


def _compute_log_e_values(
    observed: np.ndarray,
    predicted: np.ndarray,
    is_signed: np.ndarray,
    error_variance: float,
    control_t: np.ndarray,
) -> np.ndarray:
    """Return the log e-value of each row of `observed`, for the alternative N(`predicted`, `error_variance`).

    A variant's e-value is a Gaussian kernel around `predicted` (and around its negative, if not `is_signed`),
    divided by the largest expectation that any true signal plus unit noise can give that kernel.
    """

    def evaluate_kernel(z: np.ndarray, variance: float) -> np.ndarray:
        near, mirrored = (np.exp(-((z - mean) ** 2) / (2 * variance)) for mean in (predicted, -predicted))
        return (near + ~is_signed * mirrored) / np.sqrt(variance)

    variance = error_variance / (1 - error_variance)  # maximises the expected log e-value
    mode = predicted
    for _ in range(30):  # fixed-point iteration for the mode of the mirrored kernel, convolved with the noise
        mode = np.where(is_signed, predicted, predicted * np.tanh(predicted * mode / (1 + variance)))
    # Outliers, few cases or relatives can make the noise more concentrated than a standard normal.
    concentration = np.mean(np.exp(-(control_t**2) / (2 * variance))) * np.sqrt(1 + 1 / variance)
    null_maximum = evaluate_kernel(mode, 1 + variance) * max(concentration, 1)

    def compute_log_ratios(z: np.ndarray) -> np.ndarray:
        return np.log(
            _OUTLIER_FRACTION + (1 - _OUTLIER_FRACTION) * evaluate_kernel(z, variance) / null_maximum
        )

    # Skip the variants that are expected to count against the alternative even if it is true.
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)
    is_informative = weights @ compute_log_ratios(predicted + np.sqrt(error_variance) * nodes[:, None]) > 0
    return compute_log_ratios(observed) @ is_informative
