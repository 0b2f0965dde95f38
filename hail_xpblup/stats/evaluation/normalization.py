"""Adjust polygenic scores so that their mean and variance do not depend on ancestry."""

import numpy as np

from ..regression import Regression


def normalize_by_ancestry(
    score: np.ndarray, principal_components: np.ndarray, is_reference: np.ndarray
) -> np.ndarray:
    """Return (score − mean) / √variance, with the mean and the log variance linear in `principal_components`.

    Both regressions are fitted to the samples where `is_reference`, among which the components must not determine
    the score. `score` and `is_reference` have shape (samples,), and `principal_components` (samples, components).
    """
    centered = principal_components - principal_components[is_reference].mean(axis=0)
    x = np.column_stack([np.ones(len(score)), centered / centered[is_reference].std(axis=0)])
    residuals = score - x @ np.linalg.lstsq(x[is_reference], score[is_reference], rcond=None)[0]
    squared_residuals = residuals[is_reference] ** 2 * Regression(x[is_reference]).leverage_correction
    log_variance = x @ _fit_log_variance(x[is_reference], squared_residuals)
    # Extrapolating an exponential far outside the reference would give extreme variances.
    log_variance = np.clip(log_variance, log_variance[is_reference].min(), log_variance[is_reference].max())
    return residuals / np.exp(log_variance / 2)


def _fit_log_variance(x: np.ndarray, squared_residuals: np.ndarray) -> np.ndarray:
    """Return the coefficients of a gamma regression with a log link. The first column of `x` is the intercept."""
    from sklearn.linear_model import GammaRegressor  # slow to import

    # A component that isolates one sample makes its residual 0, and its fitted log variance unbounded below.
    squared_residuals = np.maximum(squared_residuals, 1e-4 * squared_residuals.mean())
    # The small ridge penalty handles components that are collinear among the reference samples.
    model = GammaRegressor(alpha=1e-8, solver="newton-cholesky", tol=1e-8).fit(x[:, 1:], squared_residuals)
    return np.append(model.intercept_, model.coef_)
