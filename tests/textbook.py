"""A reference implementation of XP-BLUP: dense float64 matrices and a general-purpose optimizer.

`dosages` has shape (samples, variants) throughout, with NaN for a missing call.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize


def compute_allele_frequencies(dosages):
    """Return each variant's alternate allele frequency among the called samples."""
    return np.nanmean(dosages, axis=0) / 2


def compute_qc_mask(dosages):
    """Return a mask of the variants that pass the default MAF and call rate filters."""
    frequency = compute_allele_frequencies(dosages)
    return (np.minimum(frequency, 1 - frequency) >= 0.01) & (np.mean(~np.isnan(dosages), axis=0) >= 0.95)


def standardize_dosages(dosages, frequency):
    """Center and scale under Hardy-Weinberg equilibrium, and impute missing calls with the mean."""
    return np.nan_to_num((dosages - 2 * frequency) / np.sqrt(2 * frequency * (1 - frequency)))


def compute_v_and_p(variances, grms, x):
    """Return V and P = V⁻¹ − V⁻¹X(X'V⁻¹X)⁻¹X'V⁻¹. The last of `variances` is the residual's."""
    v = sum(variance * grm for variance, grm in zip(variances, [*grms, np.eye(len(x))], strict=True))
    v_inverse = np.linalg.inv(v)
    return v, v_inverse - v_inverse @ x @ np.linalg.solve(x.T @ v_inverse @ x, x.T @ v_inverse)


def compute_log_likelihood(variances, grms, y, x):
    """Return the restricted log-likelihood, without its constant."""
    v, p = compute_v_and_p(variances, grms, x)
    return -0.5 * (np.linalg.slogdet(v)[1] + np.linalg.slogdet(x.T @ np.linalg.solve(v, x))[1] + y @ p @ y)


def fit_reml(grms, y, x):
    """Return the variance components that maximize the restricted log-likelihood."""
    scale = y.var()
    result = optimize.minimize(
        lambda fractions: -compute_log_likelihood(fractions * scale, grms, y, x),
        np.full(len(grms) + 1, 0.3),
        method="L-BFGS-B",
        jac="3-point",
        bounds=[(0, None)] * len(grms) + [(1e-3, None)],
        options={"ftol": 1e-14, "gtol": 1e-7},
    )
    return result.x * scale


@dataclass
class Fit:
    variances: np.ndarray
    effects: np.ndarray  # per allele; NaN for a variant that failed QC
    frequencies: np.ndarray
    fixed_effects: np.ndarray

    def compute_scores(self, dosages):
        return np.nansum((dosages - 2 * self.frequencies) * self.effects, axis=1)


def fit_xpblup(dosages, y, covariates, classes, cohort=None):
    """Fit XP-BLUP with one class of all variants, and one for each variant mask in `classes`.

    Allele frequencies and QC come from the dosages `cohort`, by default `dosages`.
    """
    cohort = dosages if cohort is None else cohort
    passes_qc, frequency = compute_qc_mask(cohort), compute_allele_frequencies(cohort)
    masks = [passes_qc, *(passes_qc & mask for mask in classes)]
    class_genotypes = [standardize_dosages(dosages[:, mask], frequency[mask]) for mask in masks]
    grms = [z @ z.T / z.shape[1] for z in class_genotypes]
    x = np.column_stack([np.ones(len(y)), *covariates])
    variances = fit_reml(grms, y, x)
    v, p = compute_v_and_p(variances, grms, x)
    effects = np.where(passes_qc, 0.0, np.nan)
    for variance, z, mask in zip(variances, class_genotypes, masks, strict=False):
        effects[mask] += (
            variance / z.shape[1] * (z.T @ p @ y) / np.sqrt(2 * frequency[mask] * (1 - frequency[mask]))
        )
    vinv_x = np.linalg.solve(v, x)
    return Fit(variances, effects, frequency, np.linalg.solve(x.T @ vinv_x, vinv_x.T @ y))
