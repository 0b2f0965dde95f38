"""Odds ratios of a score for a binary trait, from logistic regression with the covariates."""

import numpy as np
from scipy import special, stats

from .. import liability
from ..regression import Regression
from . import disclosure
from .accuracy import Interval

TOP_FRACTION = 0.05
_MAX_STANDARD_ERROR = 10  # of a log odds ratio; a larger one means that the score separates the cases
_MISSING: Interval = {"estimate": np.nan, "lower": np.nan, "upper": np.nan}


def estimate_odds_ratios(y: np.ndarray, score: np.ndarray, fixed: Regression) -> dict[str, Interval]:
    """Return the odds ratio per standard deviation, and that of the top 5% against all other samples.

    Both refer to the residual of `score` on the covariates of `fixed`, so the top 5% are not merely the samples of
    one ancestry. `y` is 0/1. An odds ratio is NaN if it is undefined or would describe too few cases or controls.
    """
    adjusted = fixed.compute_residuals(score)
    deviation = np.sqrt(adjusted @ adjusted / fixed.residual_df)
    is_top = adjusted > np.quantile(adjusted, 1 - TOP_FRACTION)
    subsets = [is_top, ~is_top]
    if fixed.basis.shape[1] == 1:  # without covariates, the top decile minus the top 5% gives a case count
        subsets.append(~is_top & (adjusted > np.quantile(adjusted, 0.9)))
    is_top_reportable = all(disclosure.is_reportable(np.flatnonzero(subset), y) for subset in subsets)
    return {
        "odds_ratio_per_sd": _fit_odds_ratio(y, adjusted / deviation, fixed) if deviation else _MISSING,
        "odds_ratio_top_5_percent": _fit_odds_ratio(y, is_top, fixed) if is_top_reportable else _MISSING,
    }


def _fit_odds_ratio(y: np.ndarray, exposure: np.ndarray, fixed: Regression) -> Interval:
    """Return the odds ratio per unit of `exposure`, with its 95% Wald interval."""
    x = np.column_stack([fixed.basis, exposure])
    coefficients = liability.fit_logistic_regression(x, y)
    probability = special.expit(x @ coefficients)
    weighted = x * np.sqrt(probability * (1 - probability))[:, None]
    # The last diagonal element of R is the root of the information that remains after the covariates.
    root_information = abs(np.linalg.qr(weighted, mode="r")[-1, -1])
    if root_information * _MAX_STANDARD_ERROR < 1:
        return _MISSING
    half_width = stats.norm.ppf(0.975) / root_information
    estimate, lower, upper = np.exp(coefficients[-1] + np.array([0, -half_width, half_width])).tolist()
    return {"estimate": estimate, "lower": lower, "upper": upper}
