"""The accuracy of ridge regression when the true effects are known (Rabier and Grusea 2021).

Let g be the training samples' genetic values, and h'y the score of a test sample with genetic value g*:

    A₁ = cov(g*, h'g)     A₂ = σₑ² E‖h‖²     A₃ = var(h'g)     A₄ = var(g*) + σₑ²
    ρ = A₁ / √((A₂ + A₃) A₄)

With one variant class h = V⁻¹Mm, as in the paper. The derivation does not use that form, so it holds for several.
"""

import numpy as np

from ..regression import project_out
from .ridge import Ridge


def estimate_from_moments(
    genetic_values: np.ndarray,
    noise_free_scores: np.ndarray,
    mean_squared_norm: float,
    residual_variance: float,
) -> float:
    """Return the accuracy ρ in a set of test samples, from their g*, their h'g, their mean ‖h‖², and σₑ²."""
    (genetic_variance, a1), (_, a3) = np.cov(genetic_values, noise_free_scores, ddof=0)
    return _compute_rho(a1, residual_variance * mean_squared_norm, a3, genetic_variance + residual_variance)


def estimate_from_training(ridge: Ridge, genetic_values: np.ndarray, residual_variance: float) -> float:
    """Return the published estimate of the accuracy ρ, which uses the training samples as the test samples."""
    mean_squared_norm = ridge.compute_hat_matrix_sum_of_squares() / len(genetic_values)
    adjusted_values, scores = (
        project_out(ridge.basis, genetic_values),
        ridge.predict_in_sample(genetic_values),
    )
    return estimate_from_moments(adjusted_values, scores, mean_squared_norm, residual_variance)


def estimate_from_svd(
    genotypes: np.ndarray, penalty: float, genetic_values: np.ndarray, residual_variance: float
) -> float:
    """Return `estimate_from_training` for one class in the paper's form, from the SVD M = UDW'.

    M is `genotypes`, centered and of shape (samples, variants), and λ is `penalty`.
    """
    n = len(genetic_values)
    u, d, _ = np.linalg.svd(genotypes, full_matrices=False)
    shrinkage, squared_projections = d**2 / (d**2 + penalty), (u.T @ genetic_values) ** 2
    a1, a3 = shrinkage @ squared_projections / n, shrinkage**2 @ squared_projections / n
    a2, a4 = residual_variance * np.sum(shrinkage**2) / n, genetic_values.var() + residual_variance
    return _compute_rho(a1, a2, a3, a4)


def _compute_rho(a1: float, a2: float, a3: float, a4: float) -> float:
    return float(a1 / np.sqrt((a2 + a3) * a4)) if a2 + a3 > 0 else 0.0
