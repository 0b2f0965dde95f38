"""Binary traits under the liability-threshold model."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy  # which imports `special` and `optimize` on first use

from .regression import project_out

_PROBE_COUNT = 100
_RIDGE_PENALTY = 1e-6

MatrixProduct = Callable[[np.ndarray], np.ndarray]  # vectors → matrix @ vectors, both (samples, columns)


def recode_binary_trait(y: np.ndarray) -> np.ndarray | None:
    """Recode a 0/1 or PLINK 1/2 trait as 0 (control) and 1 (case), keeping NaN. Returns None for any other trait."""
    y = np.asarray(y, float)
    levels = np.unique(y[~np.isnan(y)]).tolist()
    return y - levels[0] if levels in ([0, 1], [1, 2]) else None


def compute_liability_threshold(prevalence: float) -> tuple[float, float]:
    """Return the liability above which a sample is a case, and the standard normal density at that point."""
    liability = -scipy.special.ndtri(prevalence)
    return float(liability), float(_compute_normal_density(liability))


def _compute_normal_density(x: np.ndarray) -> np.ndarray:
    return np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)


def fit_logistic_regression(
    x: np.ndarray, y: np.ndarray, penalty: np.ndarray | float = _RIDGE_PENALTY
) -> np.ndarray:
    """Return the logistic regression coefficients of the 0/1 trait `y` on `x`, of shape (samples, covariates).

    A ridge `penalty`, for columns scaled to a mean square of 1, keeps them finite if a covariate separates the cases
    from the controls.
    """
    scale = np.sqrt((x**2).mean(axis=0) + 1e-12)
    x = x / scale

    def compute_loss(beta: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = x @ beta
        loss = np.sum(np.logaddexp(0, log_odds) - y * log_odds) + penalty * beta @ beta / 2
        return loss, x.T @ (scipy.special.expit(log_odds) - y) + penalty * beta

    def compute_hessian(beta: np.ndarray) -> np.ndarray:
        probability = scipy.special.expit(x @ beta)
        return x.T * (probability * (1 - probability)) @ x + penalty * np.eye(len(beta))

    initial_beta, tolerance = np.zeros(x.shape[1]), 1e-8 * len(y)
    result = scipy.optimize.minimize(
        compute_loss, initial_beta, jac=True, hess=compute_hessian, method="trust-exact", tol=tolerance
    )
    return result.x / scale


def fit_risk_curve(held_out_scores: np.ndarray, y: np.ndarray, prevalence: float) -> tuple[float, float]:
    """Return the intercept a and slope b for which the risk in the population is expit(a + b × score).

    Each of `held_out_scores` must have been computed without that sample's `y`.
    """
    case_fraction = y.mean()
    intercept, slope = fit_logistic_regression(np.column_stack([np.ones(len(y)), held_out_scores]), y)
    if slope <= 0:  # the scores carry no signal
        intercept, slope = scipy.special.logit(case_fraction), 0.0
    # Case-control ascertainment changes only the intercept of a logistic model.
    return float(intercept + scipy.special.logit(prevalence) - scipy.special.logit(case_fraction)), float(
        slope
    )


def estimate_liability_heritability(
    grm_products: Sequence[MatrixProduct],
    grm_diagonals: Sequence[np.ndarray],
    y: np.ndarray,
    x: np.ndarray,
    prevalence: float,
    seed: int,
) -> tuple[float, float]:
    """Estimate the liability-scale heritability and its standard error by PCGC (Golan, Lander and Rosset 2014).

    REML is biased downward when cases are oversampled. PCGC regresses the products of two samples' standardized
    residuals zᵢzⱼ on sᵢsⱼAₖᵢⱼ, where s is the slope of a sample's residual in its liability, given the
    ascertainment. Each GRM Aₖ is given by its product with vectors and its diagonal. `y` is 0/1 with shape
    (samples,), and `x` has shape (samples, covariates).
    """
    n, case_fraction = len(y), y.mean()
    basis = np.linalg.qr(x)[0]
    sample_risk = np.clip(scipy.special.expit(basis @ fit_logistic_regression(basis, y)), 1e-6, 1 - 1e-6)
    # The probability that a control is sampled, relative to a case.
    control_rate = prevalence * (1 - case_fraction) / (case_fraction * (1 - prevalence))
    population_risk = control_rate * sample_risk / (1 - sample_risk + control_rate * sample_risk)
    thresholds, residual_sd = -scipy.special.ndtri(population_risk), np.sqrt(sample_risk * (1 - sample_risk))
    sampling_rate = population_risk + control_rate * (1 - population_risk)
    s = (_compute_normal_density(thresholds) * control_rate / sampling_rate**2 / residual_sd)[:, None]
    z = (y - sample_risk) / residual_sd

    def build_adjusted_product(multiply_by_grm: MatrixProduct, diagonal: np.ndarray) -> MatrixProduct:
        """Return the product with Bₖ: Aₖ with the covariates projected out, scaled by s, with a zero diagonal."""
        grm_basis = multiply_by_grm(basis)
        adjusted_diagonal = (diagonal - ((grm_basis + project_out(basis, grm_basis)) * basis).sum(axis=1))[
            :, None
        ] * s**2

        def multiply(vectors: np.ndarray) -> np.ndarray:
            return (
                s * project_out(basis, multiply_by_grm(project_out(basis, s * vectors)))
                - adjusted_diagonal * vectors
            )

        return multiply

    adjusted_products = [
        build_adjusted_product(*pair) for pair in zip(grm_products, grm_diagonals, strict=True)
    ]
    # tr(BₖBₗ) comes from the Hutchinson estimator, or is exact for a small cohort.
    random_probes = np.random.default_rng(seed).choice([-1, 1], (n, _PROBE_COUNT)) / np.sqrt(_PROBE_COUNT)
    probes = np.eye(n) if n <= 10 * _PROBE_COUNT else random_probes
    products = np.array([multiply(np.column_stack([z, basis, probes])) for multiply in adjusted_products])
    first_probe = 1 + basis.shape[1]
    bz, b_basis, b_probes = products[:, :, 0].T, products[:, :, 1:first_probe], products[:, :, first_probe:]
    inverse_gram = np.linalg.pinv(np.einsum("kip,lip->kl", b_probes, b_probes))
    # Fitting the covariates leaves the residuals slightly anticorrelated; the second term corrects for that.
    variances = inverse_gram @ (z @ bz + np.einsum("kip,ip->k", b_basis, basis))

    u = bz @ inverse_gram.sum(axis=1, keepdims=True)  # the total genetic variance is z'u
    vu = u + sum(
        max(variance, 0) * multiply(u)
        for variance, multiply in zip(variances, adjusted_products, strict=True)
    )
    standard_error = np.sqrt(2 * max(float(np.sum(u * vu)), float(np.sum(u * u))))

    # The covariates add to the liability's variance, through the thresholds.
    weights = np.where(y == 1, prevalence / case_fraction, (1 - prevalence) / (1 - case_fraction))
    liability_variance = 1 + float(np.cov(thresholds, aweights=weights))
    return float(variances.sum() / liability_variance), float(standard_error / liability_variance)
