"""A fitted ridge regression with several variant classes, and the quantities that follow without refitting.

With K = Σₖ σₖ²Aₖ, V = K + σₑ²I and P as in `reml`, a new sample's score is k'Py, where k is its row of K.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ...errors import ConvergenceError
from ..lmm import dense, reml
from ..regression import project_out

_MAX_FLOAT32_ITERATIONS = 15


@dataclass
class Ridge:
    """The projection P of a mixed model at fixed variances, which applies to any trait."""

    variances: np.ndarray  # (components,): the classes, then the residual
    basis: np.ndarray  # X: (samples, covariates), orthonormal
    p: np.ndarray  # P: (samples, samples), in float32 or float64
    gls_weights: np.ndarray  # W = V⁻¹X(X'V⁻¹X)⁻¹, so that the generalized least squares estimate is β̂ = W'y

    @classmethod
    def from_variances(cls, grms: Sequence[np.ndarray], variances: np.ndarray, basis: np.ndarray) -> "Ridge":
        """Build the model for the given variance components."""
        matrices = dense.DenseRelationships(grms)
        return cls._from_projection(matrices, variances, basis, matrices.compute_projection(variances, basis))

    @classmethod
    def _from_projection(
        cls, matrices: dense.DenseRelationships, variances: np.ndarray, basis: np.ndarray, p: np.ndarray
    ) -> "Ridge":
        kx = np.sum(
            [variance * matrices.multiply(k, basis) for k, variance in enumerate(variances[:-1])], axis=0
        )
        return cls(variances, basis, p, basis - p @ kx.astype(p.dtype))  # from PV = I − WX' and PX = 0

    @classmethod
    def fit_by_reml(
        cls, grms: Sequence[np.ndarray], y: np.ndarray, basis: np.ndarray
    ) -> tuple["Ridge", reml.RemlFit]:
        """Estimate the variance components of `y` by REML, and return the model and the REML result."""
        if dense.is_large_cohort(len(y)):
            with suppress(ConvergenceError, np.linalg.LinAlgError):
                return cls._fit_in_float32(grms, y, basis)
        fit = reml.fit_reml(dense.build_reml_stages(grms), y, basis)
        return cls.from_variances(grms, fit.variances, basis), fit

    @classmethod
    def _fit_in_float32(
        cls, grms: Sequence[np.ndarray], y: np.ndarray, basis: np.ndarray
    ) -> tuple["Ridge", reml.RemlFit]:
        """Take P from REML's last inverse, at variances within half a standard error of the estimates.

        That moves an estimate of the accuracy by up to about a tenth of its standard error, and saves an inversion.
        """
        matrices = dense.RetainingRelationships(grms)
        fit = reml.fit_reml(
            [dense.HutchinsonRelationships(grms), matrices],
            y,
            basis,
            initial_variances=dense.estimate_initial_variances(grms, y, basis),
            max_iterations=_MAX_FLOAT32_ITERATIONS,
        )
        if fit.at_bound[-1]:
            raise ConvergenceError("The residual variance is too small for float32.")
        trait_variance = np.sum(project_out(basis, y) ** 2) / (len(y) - basis.shape[1])  # REML's unit
        p = dense.convert_to_projection(matrices.last_inverse, basis)
        p /= np.float32(trait_variance)
        return cls._from_projection(matrices, matrices.last_variances * trait_variance, basis, p), fit

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        """Return P @ vectors, without a float64 copy of P."""
        return (self.p @ vectors.astype(self.p.dtype)).astype(np.float64)

    def predict_in_sample(self, y: np.ndarray) -> np.ndarray:
        """Return Hy, the training samples' scores without the fixed effects, where H = I − XX' − σₑ²P."""
        return project_out(self.basis, y) - self.variances[-1] * self.multiply(y)

    def compute_hat_matrix_sum_of_squares(self) -> float:
        """Return the squared Frobenius norm of H."""
        n, covariate_count = self.basis.shape
        residual_variance = self.variances[-1]
        return max(
            n
            - covariate_count
            - 2 * residual_variance * np.trace(self.p, dtype=np.float64)
            + residual_variance**2 * np.einsum("ij,ij->i", self.p, self.p).sum(dtype=np.float64),
            0.0,
        )

    def _invert_p_diagonal(self) -> np.ndarray:
        """Return 1/Pᵢᵢ, or 0 for the only sample in a level of a covariate, which informs no variant effect."""
        diagonal = np.diag(self.p).astype(np.float64)
        threshold = 1e-9 if self.p.dtype == np.float64 else 1e-4
        return 1 / np.where(diagonal > threshold * diagonal.max(), diagonal, np.inf)

    def predict_leave_one_out(self, y: np.ndarray) -> np.ndarray:
        """Return each sample's score from a fit to all other samples, at the same variances.

        Leaving out sample i subtracts P[:, i]·(Py)ᵢ/Pᵢᵢ from Py, and KP = I − σₑ²P − XW'.
        """
        errors = self.multiply(y) * self._invert_p_diagonal()
        fixed_part = (
            self.basis @ (self.gls_weights.T @ y) - np.sum(self.basis * self.gls_weights, axis=1) * errors
        )
        return y - errors - fixed_part

    def sum_reciprocal_weights(self) -> float:
        """Return Σ BᵢⱼBⱼᵢ over i ≠ j, where Bᵢⱼ = −Pᵢⱼ/Pᵢᵢ is the weight of yⱼ in sample i's leave-one-out score."""
        scale = self._invert_p_diagonal()
        return float(np.einsum("ij,ij,j->i", self.p, self.p, scale) @ scale - np.count_nonzero(scale))
