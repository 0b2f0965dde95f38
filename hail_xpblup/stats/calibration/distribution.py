"""The distribution of a score in new samples, and the error of the score, as functions of ancestry."""

from dataclasses import dataclass

import numpy as np
import scipy  # which imports `special` on first use

from ..lmm.design import MIN_GROUP_SIZE

_LOG_VARIANCE_PENALTY = 25.0  # a prior standard deviation of 0.2 for the log variance's slope in a coordinate
_VARIANCE_ITERATIONS = 20
_MAX_MIXTURE_COMPONENTS, _MIXTURE_ITERATIONS, _MIXTURE_BIN_WIDTH = 5, 200, 0.05
_MIN_MIXTURE_DEVIATION = 0.2


@dataclass
class VarianceModel:
    """A variance of `scale` × exp(coordinates @ `slopes`)."""

    scale: float
    slopes: np.ndarray

    def predict(self, coordinates: np.ndarray) -> np.ndarray:
        return self.scale * np.exp(np.clip(coordinates @ self.slopes, -3, 3))


@dataclass
class ScoreDistribution:
    """A score's mean and variance given ancestry, and a normal mixture for the standardized score."""

    mean_coefficients: np.ndarray  # the intercept, and a slope for each coordinate
    variance: VarianceModel
    mixture_weights: np.ndarray
    mixture_means: np.ndarray
    mixture_deviation: float  # of every component

    def predict_means(self, coordinates: np.ndarray) -> np.ndarray:
        return add_intercept(coordinates) @ self.mean_coefficients

    def compute_percentiles(self, z_scores: np.ndarray) -> np.ndarray:
        """Return the percentage of the population below each of `z_scores`."""
        standardized = (z_scores[:, None] - self.mixture_means) / self.mixture_deviation
        return np.clip(100 * scipy.special.ndtr(standardized) @ self.mixture_weights, 0, 100)


def add_intercept(columns: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(columns)), columns])


def estimate_held_out_scores(
    scores: np.ndarray,
    py: np.ndarray,
    residual_variance: float,
    relative_variances: np.ndarray,
    covariate_count: int,
    genetic_count: int,
) -> tuple[np.ndarray, float]:
    """Return approximate leave-one-out scores, and their error variance κ at a relative variance of 1.

    A training sample's score is its leave-one-out score plus that score's error variance, κ × `relative_variances`,
    times its element of `py`, the residual over `residual_variance`. κ is the mean of two estimates, which for REML
    are equal. One makes the held-out scores uncorrelated with the residuals, allowing for the score's `genetic_count`
    fixed effects. The other takes the fit's degrees of freedom from how far the residuals fall short of their variance.
    """
    weighted = relative_variances * py
    by_correlation = scores @ py + genetic_count
    by_residuals = len(py) - covariate_count - residual_variance * py @ py
    error_variance = max(float((by_correlation + by_residuals) / (2 * weighted @ py)), 0.0)
    return scores - error_variance * weighted, error_variance


def compute_positive_mean(estimate: float, standard_error: float) -> float:
    """Return the posterior mean of a variance under a flat prior, which is positive even if `estimate` is 0."""
    if not 0 < standard_error < np.inf:
        return estimate
    mills_ratio = np.sqrt(2 / np.pi) / scipy.special.erfcx(-estimate / standard_error / np.sqrt(2))
    return float(estimate + standard_error * mills_ratio)


def estimate_error_moments(
    error_variance: float, residual_variance: float, py: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """Return the mean and variance of the genetic value minus the score, in the population that `weights` represent.

    Given its own trait, a training sample's error has the mean `error_variance` × `py`. With equal weights the result
    is 0 and `error_variance`; where cases are over-sampled, the population has fewer of the large positive errors.
    """
    mean = np.average(py, weights=weights)
    # The ratio is 1 for equal weights, whose variance of `py` is 1/(`error_variance` + `residual_variance`).
    ratio = np.average((py - mean) ** 2, weights=weights) / py.var()
    variance = (
        error_variance * (residual_variance + ratio * error_variance) / (residual_variance + error_variance)
    )
    return float(error_variance * mean), float(variance)


def fit_variance_model(squares: np.ndarray, coordinates: np.ndarray, weights: np.ndarray) -> VarianceModel:
    """Fit the expectation of `squares` by a gamma regression with a ridge penalty. `weights` have a mean of 1."""
    design, scale = add_intercept(coordinates), float(np.average(squares, weights=weights))
    coefficients = np.zeros(design.shape[1])
    penalty = np.diag([0.0] + [_LOG_VARIANCE_PENALTY] * coordinates.shape[1])
    information = design.T * weights @ design / 2 + penalty
    for _ in range(_VARIANCE_ITERATIONS if scale else 0):
        residuals = squares / (scale * np.exp(design @ coefficients)) - 1
        step = np.linalg.solve(information, design.T @ (weights * residuals) / 2 - penalty @ coefficients)
        coefficients += step / max(np.abs(design @ step).max(), 1)
    return VarianceModel(scale * float(np.exp(coefficients[0])), coefficients[1:])


def fit_score_distribution(
    scores: np.ndarray, coordinates: np.ndarray, weights: np.ndarray
) -> ScoreDistribution:
    """Fit the distribution of held-out `scores` in the population to which `weights`, of mean 1, standardize them."""
    design = add_intercept(coordinates)
    coefficients = np.linalg.lstsq(design.T * weights @ design, design.T @ (weights * scores), rcond=1e-8)[0]
    residuals = scores - design @ coefficients
    variance = fit_variance_model(residuals**2, coordinates, weights)
    mixture = (np.ones(1), np.zeros(1), 1.0)
    if variance.scale:
        mixture = _select_mixture(residuals / np.sqrt(variance.predict(coordinates)), weights)
    return ScoreDistribution(coefficients, variance, *mixture)


def _select_mixture(z_scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the weights, means and common deviation of the normal mixture with the best BIC.

    A polygenic score gets the standard normal. One with a major locus gets a component for each genotype.
    """
    effective_count = weights.sum() ** 2 / (weights @ weights)
    bins, bin_indices = np.unique(np.rint(z_scores / _MIXTURE_BIN_WIDTH), return_inverse=True)
    values, masses = bins[:, None] * _MIXTURE_BIN_WIDTH, np.bincount(bin_indices, weights) / weights.sum()
    best = (np.ones(1), np.zeros(1), 1.0)
    best_criterion = effective_count * float(masses @ values[:, 0] ** 2)
    for count in range(2, _MAX_MIXTURE_COMPONENTS + 1):
        fractions, deviation = np.full(count, 1 / count), 0.5
        means = np.linspace(np.quantile(z_scores, 0.02), np.quantile(z_scores, 0.98), count)
        for _ in range(_MIXTURE_ITERATIONS):
            densities = fractions * np.exp(-0.5 * ((values - means) / deviation) ** 2) / deviation + 1e-300
            likelihoods = densities.sum(axis=1)
            assigned = densities * (masses / likelihoods)[:, None]
            fractions = assigned.sum(axis=0)
            means = values[:, 0] @ assigned / fractions
            deviation = max(float(np.sqrt(np.sum(assigned * (values - means) ** 2))), _MIN_MIXTURE_DEVIATION)
        criterion = -2 * effective_count * masses @ np.log(likelihoods) + 2 * (count - 1) * np.log(
            effective_count
        )
        if criterion < best_criterion and effective_count * fractions.min() >= MIN_GROUP_SIZE:
            best, best_criterion = (fractions, means, deviation), criterion
    return best
