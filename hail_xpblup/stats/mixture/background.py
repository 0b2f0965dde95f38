"""The variance and the posterior mean of the polygenic background, over all variants."""

from typing import NamedTuple

import numpy as np
from scipy import special

from ..lmm.matrix_free import GenotypeOperator, solve_conjugate_gradients
from ..regression import project_out

_RESIDUAL_TOLERANCE = 0.01
_PROBE_COUNT = 4
_COLUMNS_PER_PASS = 16
_VARIANCE_FRACTIONS = np.linspace(0.001, 0.95, 500) ** 2  # the grid of a flat prior on the standard deviation
_MAX_GWAS_PRIOR_WEIGHT = 0.9  # the rest of the prior stays flat
_BACKGROUND_FRACTION = 0.25  # the prior median of the background's variance, over a GWAS's heritability


class BackgroundEstimate(NamedTuple):
    """The result of `estimate_background_variance`. K is the relationship matrix of the background."""

    variance: float  # of the background's genetic values
    mean_eigenvalue: float  # of K: that variance over the effects' sum of squares
    eigenvalue_variance: float  # of K scaled to a mean eigenvalue of 1

    @property
    def is_efficient(self) -> bool:
        """Whether K's eigenvalues vary so little that the estimate is as good as the likelihood's."""
        return self.eigenvalue_variance < 1


def build_variance_prior(gwas_heritability: float, relevance_weight: float) -> np.ndarray:
    """Return the log prior of the background's fraction of the variance, on `_VARIANCE_FRACTIONS`.

    Its square root is flat if `gwas_heritability` or `relevance_weight` is 0, and otherwise mostly half-Cauchy.
    A flat prior expects a variance as large as its standard error, which would swamp a low heritability.
    """
    if not gwas_heritability:
        return np.zeros(len(_VARIANCE_FRACTIONS))
    density = 1 / (_BACKGROUND_FRACTION * gwas_heritability + _VARIANCE_FRACTIONS)
    weight = _MAX_GWAS_PRIOR_WEIGHT * relevance_weight
    return np.log(weight * density / density.mean() + 1 - weight)


def estimate_background_variance(
    genotypes: GenotypeOperator,
    sum_of_squares: np.ndarray,
    basis: np.ndarray,
    residuals: np.ndarray,
    weights: np.ndarray,
    seed: int,
    log_prior: np.ndarray | float = 0.0,
) -> BackgroundEstimate:
    """Estimate the background's variance by Haseman–Elston regression, adjusted for `basis`, as a posterior mean.

    Each column of `residuals` is the trait minus a draw of all other effects. `weights`, which have the sum 1,
    divide the variance among the variants. They and `sum_of_squares` (zⱼ'zⱼ) have shape (variants,).
    `log_prior` comes from `build_variance_prior`.
    """
    residual_df, residuals = len(basis) - basis.shape[1], project_out(basis, residuals)
    vectors = np.hstack([basis, residuals])
    quadratic_forms = np.concatenate(
        [
            weights @ genotypes.multiply_transposed(vectors[:, start : start + _COLUMNS_PER_PASS]) ** 2
            for start in range(0, vectors.shape[1], _COLUMNS_PER_PASS)
        ]
    )
    basis_forms, residual_forms = np.split(quadratic_forms, [basis.shape[1]])
    mean_eigenvalue = max((weights @ sum_of_squares - basis_forms.sum()) / residual_df, 1e-9)

    probes = project_out(basis, np.random.default_rng([seed, 3]).standard_normal((len(basis), _PROBE_COUNT)))
    products = project_out(
        basis, genotypes.multiply(weights[:, None] * genotypes.multiply_transposed(probes))
    )
    information = max(np.sum((products / mean_eigenvalue - probes) ** 2) / _PROBE_COUNT, 1e-9)
    total_variance = np.sum(residuals**2, axis=0).mean() / residual_df
    fraction = (residual_forms.mean() / mean_eigenvalue / total_variance - residual_df) / information
    probabilities = special.softmax(log_prior - (_VARIANCE_FRACTIONS - fraction) ** 2 * information / 4)
    return BackgroundEstimate(
        float(total_variance * probabilities @ _VARIANCE_FRACTIONS),
        mean_eigenvalue,
        information / residual_df,
    )


def solve_background_effects(
    genotypes: GenotypeOperator, basis: np.ndarray, residual: np.ndarray, variance_ratio: np.ndarray
) -> np.ndarray:
    """Return the ridge regression of `residual`, of shape (samples,), on `genotypes`, adjusted for `basis`.

    `variance_ratio`, of shape (variants,), is each effect's prior variance over the residual variance. The result
    is linear in `residual`. So if that is the trait minus the posterior mean of all other effects, it is the
    background's posterior mean, without the Monte Carlo error of averaging its many small draws.
    """

    def compute_effects(dual: np.ndarray) -> np.ndarray:
        return variance_ratio[:, None] * genotypes.multiply_transposed(dual)

    dual = solve_conjugate_gradients(
        lambda vectors: vectors + project_out(basis, genotypes.multiply(compute_effects(vectors))),
        np.copy,
        project_out(basis, residual[:, None]),
        _RESIDUAL_TOLERANCE,
    )
    return compute_effects(dual)[:, 0]
