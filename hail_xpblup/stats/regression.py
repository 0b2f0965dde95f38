"""Ordinary least squares on one set of covariates, for many outcomes."""

import numpy as np


def project_out(basis: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return the residuals of `vectors` on the orthonormal `basis`, which has shape (samples, covariates)."""
    return vectors - basis @ (basis.T @ vectors)


class Regression:
    """Least squares on `design_matrix`, of shape (samples, covariates), whose first column is the intercept.

    The columns may be collinear: within a group, for example, the covariate that defines the group is constant.
    """

    def __init__(self, design_matrix: np.ndarray) -> None:
        n = len(design_matrix)
        columns = design_matrix[:, np.ptp(design_matrix, axis=0) > 0]
        columns = columns - columns.mean(axis=0)
        columns = np.column_stack([np.full(n, n**-0.5), columns / np.linalg.norm(columns, axis=0)])
        u, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
        self.basis = u[:, singular_values > 1e-8]  # orthonormal
        self.residual_df = n - self.basis.shape[1]
        # 1/(1 − leverage), or 0 for the only sample in a level of a covariate, whose residual is 0.
        one_minus_leverage = 1 - np.sum(self.basis**2, axis=1)
        self.leverage_correction = (one_minus_leverage > 1e-8) / np.maximum(one_minus_leverage, 1e-8)

    def compute_fitted_values(self, values: np.ndarray) -> np.ndarray:
        return self.basis @ (self.basis.T @ values)

    def compute_residuals(self, values: np.ndarray) -> np.ndarray:
        """Return the residuals of `values`, with shape (samples,).

        They are exactly zero if the covariates determine `values`, so that rounding error is not taken for signal.
        """
        centered = values - values.mean()
        result = project_out(self.basis, centered)
        return result if np.linalg.norm(result) > 1e-7 * np.linalg.norm(centered) else np.zeros(len(values))
