"""Prediction accuracy of a score beyond the covariates, with 95% jackknife confidence intervals.

Every statistic is computed as an array: first for all the samples, then without each in turn. Leaving a
sample out of a regression lowers a sum of products of residuals by aᵢbᵢ/(1 − hᵢ), where hᵢ is its leverage,
so nothing is fitted twice. Two scores' arrays pair up, which gives the interval of a difference.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from .. import liability
from ..regression import Regression

Interval = dict[str, float]


@dataclass
class Statistic:
    values: np.ndarray  # the full-sample estimate, then the leave-one-out estimates
    interval: Interval


def compute_accuracy_statistics(
    y: np.ndarray, score: np.ndarray, fixed: Regression, *, is_binary: bool, prevalence: float | None
) -> dict[str, Statistic]:
    """Return the accuracy metrics of `score` by name, adjusted for the covariates of `fixed`.

    A score that the covariates determine has an R² of 0 and a correlation of NaN.
    """
    intercept_only = Regression(np.ones((len(y), 1)))
    total, score_total, raw_product = (
        _compute_jackknife_sums(intercept_only, *pair) for pair in ((y, y), (score, score), (y, score))
    )
    yy, ss, ys = (_compute_jackknife_sums(fixed, *pair) for pair in ((y, y), (score, score), (y, score)))
    with np.errstate(divide="ignore", invalid="ignore"):
        incremental_r2, covariate_r2 = np.where(ss > 0, ys**2 / ss / total, 0), 1 - yy / total
        statistics = {
            "r2": _build_r2_statistic(incremental_r2, np.sign(ys), fixed.residual_df),
            "correlation": _build_correlation_statistic(ys / np.sqrt(yy * ss), fixed.residual_df),
            "unadjusted_correlation": _build_correlation_statistic(
                raw_product / np.sqrt(total * score_total), intercept_only.residual_df
            ),
            "calibration_slope": _build_statistic(ys / ss, fixed.residual_df),
        }
    if is_binary:
        statistics["auc"] = _compute_auc(y == 1, fixed.compute_residuals(score), fixed)
        statistics["unadjusted_auc"] = _compute_auc(y == 1, score, intercept_only)
    if prevalence is not None:
        case_fraction = np.append(y.mean(), (y.sum() - y) / (len(y) - 1))
        with_score, without_score = (
            convert_to_liability_r2(r2, prevalence, case_fraction)
            for r2 in (covariate_r2 + incremental_r2, covariate_r2)
        )
        statistics["liability_r2"] = _build_r2_statistic(
            with_score - without_score, np.sign(ys), fixed.residual_df
        )
    return statistics


def compare_statistics(first: Statistic, second: Statistic, residual_df: int) -> Interval:
    """Return the interval and two-sided p-value of `first` − `second`, measured in the same samples."""
    values = first.values - second.values
    error = _compute_jackknife_error(values)
    p_value = (
        1.0 if abs(values[0]) < 1e-12 else 2 * stats.t.sf(abs(values[0]) / max(error, 1e-300), residual_df)
    )
    return {**_build_statistic(values, residual_df).interval, "p_value": float(p_value)}


def estimate_mean(values: np.ndarray) -> Interval:
    """Return the mean of `values` with its confidence interval."""
    leave_one_out = (values.sum() - values) / (len(values) - 1)
    return _build_statistic(np.append(values.mean(), leave_one_out), len(values)).interval


def convert_to_liability_r2(observed: np.ndarray, prevalence: float, case_fraction: np.ndarray) -> np.ndarray:
    """Convert R² on the observed 0/1 scale to the liability scale, for any `case_fraction`.

    See Lee et al. 2012, Genet Epidemiol 36:214.
    """
    threshold, density = liability.compute_liability_threshold(prevalence)
    c = (prevalence * (1 - prevalence) / density) ** 2 / (case_fraction * (1 - case_fraction))
    shift = (
        density / prevalence * (case_fraction - prevalence) / (1 - prevalence)
    )  # the sample's mean liability
    theta = shift * (shift - threshold)
    return np.minimum(c * observed / np.maximum(1 + c * theta * observed, 1e-12), 1)


def _compute_jackknife_sums(fit: Regression, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the sum of products of the residuals of `a` and `b`, then its leave-one-out values."""
    products = fit.compute_residuals(a) * fit.compute_residuals(b)
    return products.sum() - np.append(0, products * fit.leverage_correction)


def _compute_jackknife_error(values: np.ndarray) -> float:
    """Return the standard error of `values[0]` from the leave-one-out `values[1:]`."""
    return float(np.sqrt((len(values) - 2) * np.var(values[1:])))


def _build_statistic(
    values: np.ndarray,
    residual_df: int,
    transform: Callable = np.asarray,
    inverse_transform: Callable = float,
) -> Statistic:
    """Attach an interval that is symmetric on the scale of `transform`. The score uses one degree of freedom."""
    scaled = transform(values)
    half_width = stats.t.ppf(0.975, residual_df - 1) * _compute_jackknife_error(scaled)
    lower, upper = (
        float(inverse_transform(scaled[0] - half_width)),
        float(inverse_transform(scaled[0] + half_width)),
    )
    return Statistic(values, {"estimate": float(values[0]), "lower": lower, "upper": upper})


def _build_correlation_statistic(values: np.ndarray, residual_df: int) -> Statistic:
    """Attach an interval on the scale of Fisher's z."""
    return _build_statistic(
        values, residual_df, lambda r: np.arctanh(np.clip(r, 1e-12 - 1, 1 - 1e-12)), np.tanh
    )


def _build_r2_statistic(values: np.ndarray, signs: np.ndarray, residual_df: int) -> Statistic:
    """Attach an interval from the signed root of R², which unlike R² is close to normal near 0."""
    root = _build_correlation_statistic(signs * np.sqrt(np.maximum(values, 0)), residual_df).interval
    lower, upper = sorted((root["lower"] ** 2, root["upper"] ** 2))
    spans_zero = root["lower"] <= 0 <= root["upper"]
    return Statistic(
        values, {"estimate": float(values[0]), "lower": 0.0 if spans_zero else lower, "upper": upper}
    )


def _compute_auc(is_case: np.ndarray, score: np.ndarray, fit: Regression) -> Statistic:
    """Return the probability that a case outscores a control. `score` is a residual of `fit` plus a constant."""
    cases, controls = score[is_case], score[~is_case]
    # The fraction of each sample's case-control pairs that are concordant.
    ranks, concordance = stats.rankdata(score), np.empty(len(score))
    concordance[is_case] = (ranks[is_case] - stats.rankdata(cases)) / len(controls)
    concordance[~is_case] = 1 - (ranks[~is_case] - stats.rankdata(controls)) / len(cases)
    auc = concordance[is_case].mean()
    leave_one_out = auc + (auc - concordance) / (np.where(is_case, len(cases), len(controls)) - 1)

    # Leaving a sample out also moves the regression, and so the case-control mean difference.
    # Ignoring that gives too wide an interval where the covariates predict the trait.
    if deviation := np.sqrt(cases.var() + controls.var()):
        contrast = np.where(is_case, 1 / len(cases), -1 / len(controls))
        mean_difference_change = (
            fit.compute_fitted_values(contrast) * fit.compute_residuals(score) * fit.leverage_correction
        )
        leave_one_out += stats.norm.pdf(special.ndtri(auc)) / deviation * mean_difference_change
    values = np.append(auc, leave_one_out)
    return _build_statistic(
        values, fit.residual_df, lambda a: special.logit(np.clip(a, 1e-9, 1 - 1e-9)), special.expit
    )
