"""Absolute risk: a logistic model of the score, ancestry and covariates, corrected for the sampling of cases."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy  # which imports `special` on first use

from ..liability import fit_logistic_regression
from ..lmm.design import MIN_GROUP_SIZE
from .distribution import add_intercept

_PENALTY = 0.25  # a prior standard deviation of 2 for a log odds ratio per standard deviation
_QUADRATURE_ORDER = 24


@dataclass
class CovariateEffect:
    """A covariate's term in the log odds: one coefficient times a number, or the coefficient of a level."""

    name: str
    levels: list[str]  # of `MIN_GROUP_SIZE` samples or more; none for a number
    coefficients: np.ndarray
    limits: np.ndarray  # of a number's plausible values; none for levels

    def compute_terms(self, values: pd.Series) -> np.ndarray:
        """Return the term of each of `values`, or NaN for a missing value or an unknown level."""
        if not self.levels:
            return self.coefficients[0] * values.to_numpy(float)
        # Levels that are numeric codes may have been read as numbers.
        levels = (
            pd.to_numeric(pd.Series(self.levels), errors="coerce")
            if values.dtype.kind in "fi"
            else self.levels
        )
        by_level = {
            level: value for level, value in zip(levels, self.coefficients, strict=True) if pd.notna(level)
        }
        return values.map(by_level).to_numpy(float)


@dataclass
class RiskModel:
    """The log odds in the population. The predictors are the score and the ancestry coordinates."""

    coefficients: np.ndarray  # the intercept, and a slope for each predictor
    covariates: list[CovariateEffect]
    marginal_coefficients: np.ndarray  # the same as `coefficients`, in a model without covariates
    means: np.ndarray  # of the predictors and then the covariates' terms, in the population
    covariance: np.ndarray

    def predict(self, predictors: np.ndarray, terms: np.ndarray, score_variances: np.ndarray) -> np.ndarray:
        """Return each sample's risk, averaged over the NaN among its covariates' `terms`.

        It is also averaged over a normal error of the score, with `score_variances`.
        """
        values, is_missing = np.column_stack([predictors, terms]), np.isnan(terms)
        log_odds = add_intercept(predictors) @ self.marginal_coefficients
        variances = self.marginal_coefficients[1] ** 2 * score_variances
        patterns, pattern_indices = np.unique(add_intercept(is_missing), axis=0, return_inverse=True)
        for index, pattern in enumerate(patterns[:, 1:].astype(bool)):
            if pattern.all():
                continue
            rows = pattern_indices.ravel() == index
            intercept, slopes, variance = self._marginalize(
                np.append(np.zeros(predictors.shape[1], bool), pattern)
            )
            log_odds[rows] = intercept + np.nan_to_num(values[rows]) @ slopes
            variances[rows] = variance + slopes[0] ** 2 * score_variances[rows]
        nodes, weights = scipy.special.roots_hermitenorm(_QUADRATURE_ORDER)
        return (
            scipy.special.expit(log_odds[:, None] + np.sqrt(variances)[:, None] * nodes)
            @ weights
            / weights.sum()
        )

    def _marginalize(self, is_missing: np.ndarray) -> tuple[float, np.ndarray, float]:
        """Return the intercept, slopes and variance of the log odds, with the missing terms normal given the rest."""
        is_known, cross_covariance = ~is_missing, self.covariance @ is_missing
        deviations = np.sqrt(np.diag(self.covariance))[is_known] + 1e-12
        correlation = self.covariance[np.ix_(is_known, is_known)] / np.outer(deviations, deviations)
        regression = np.zeros(len(is_missing))
        regression[is_known] = (
            np.linalg.lstsq(correlation, cross_covariance[is_known] / deviations, rcond=1e-6)[0] / deviations
        )
        slopes = np.append(self.coefficients[1:], np.ones(len(self.covariates))) * is_known + regression
        remainder = is_missing - regression
        return self.coefficients[0] + remainder @ self.means, slopes, max(remainder @ cross_covariance, 0.0)


def fit_risk_model(
    predictors: np.ndarray, covariates: pd.DataFrame, y: np.ndarray, prevalence: float
) -> tuple[RiskModel, np.ndarray]:
    """Return the model, and weights of mean 1 that make the samples represent the population.

    The first column of `predictors` is a held-out score. Sampling that depends only on the 0/1 trait `y` changes only
    the intercept of a logistic model (Prentice and Pyke 1979). A weight is the inverse sampling probability, averaged
    over `y` given the sample's other values, so that cases of a rare disease still contribute.
    """
    encoded = [_encode_covariate(str(name), values) for name, values in covariates.items()]
    encoded = [(effect, columns) for effect, columns in encoded if columns.shape[1]]
    features = np.column_stack([predictors, *(columns for _, columns in encoded)])
    coefficients = _fit_log_odds(features, y)
    case_fraction, probability = y.mean(), scipy.special.expit(add_intercept(features) @ coefficients)
    weights = compute_sampling_weights(probability, case_fraction, prevalence)

    sizes = [1 + predictors.shape[1], *(columns.shape[1] for _, columns in encoded)]
    coefficients, *blocks = np.split(coefficients, np.cumsum(sizes)[:-1])
    effects = [
        replace(effect, coefficients=np.append(0.0, block) if effect.levels else block)
        for (effect, _), block in zip(encoded, blocks, strict=True)
    ]
    terms = [columns @ block for (_, columns), block in zip(encoded, blocks, strict=True)]
    values = np.column_stack([predictors, *terms])
    covariance = np.atleast_2d(np.cov(values.T, aweights=weights))
    marginal_coefficients = _fit_log_odds(predictors, y)
    for each in (coefficients, marginal_coefficients):
        each[0] += scipy.special.logit(prevalence) - scipy.special.logit(case_fraction)
    model = RiskModel(
        coefficients=coefficients,
        covariates=effects,
        marginal_coefficients=marginal_coefficients,
        means=np.average(values, axis=0, weights=weights),
        covariance=np.where(_flag_small_cells(values), 0.0, covariance),
    )
    return model, weights / weights.mean()


def compute_sampling_weights(
    case_probability: np.ndarray, case_fraction: float, prevalence: float
) -> np.ndarray:
    """Return the expected inverse of each sample's relative probability of being sampled."""
    control_weight = (1 - prevalence) / (1 - case_fraction)
    return control_weight + case_probability * (prevalence / case_fraction - control_weight)


def _fit_log_odds(features: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return an intercept and slopes. The first slope, the score's, is 0 if its estimate is negative."""
    means = features.mean(axis=0)
    design = add_intercept(features - means)
    penalty = np.append(0.0, np.full(features.shape[1], _PENALTY))
    coefficients = fit_logistic_regression(design, y, penalty)
    if coefficients[1] < 0:
        design[:, 1] = 0
        coefficients = fit_logistic_regression(design, y, penalty)
    coefficients[0] -= coefficients[1:] @ means
    return coefficients


def _encode_covariate(name: str, values: pd.Series) -> tuple[CovariateEffect, np.ndarray]:
    """Return a covariate's effect without coefficients, and its columns, of which none sets a small group apart."""
    counts, empty = (
        values.value_counts().sort_index().sort_values(ascending=False, kind="stable"),
        np.empty(0),
    )
    if values.dtype.kind != "f":
        levels = [str(level) for level in counts.index[counts >= MIN_GROUP_SIZE]]
        # The first level is the reference, and rare levels are pooled with it.
        columns = values.to_numpy(object)[:, None] == np.array(levels[1:], object)
        return CovariateEffect(name, levels, empty, empty), columns.astype(float)
    ordered = np.sort(values.to_numpy())
    low, high = ordered[:MIN_GROUP_SIZE].mean(), ordered[-MIN_GROUP_SIZE:].mean()
    effect = CovariateEffect(name, [], empty, np.array([low - (high - low) / 2, high + (high - low) / 2]))
    column_count = int(len(values) - counts.iloc[0] >= MIN_GROUP_SIZE)
    return effect, values.to_numpy()[:, None][:, :column_count]


def _flag_small_cells(values: np.ndarray) -> np.ndarray:
    """Return the pairs of two-valued columns whose covariance would disclose a count under `MIN_GROUP_SIZE`."""
    is_high, is_low = values == values.max(axis=0), values == values.min(axis=0)
    is_binary = (is_high != is_low).all(axis=0)
    sides = [(side & is_binary).astype(float) for side in (is_high, is_low)]
    counts = np.array([first.T @ second for first in sides for second in sides])
    return ((counts > 0) & (counts < MIN_GROUP_SIZE)).any(axis=0)
