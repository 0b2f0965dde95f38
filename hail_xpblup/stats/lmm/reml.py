"""Average-information REML for the linear mixed model y = Xβ + Σₖ gₖ + e, with V = Σₖ σₖ²Aₖ + σₑ²I.

Aₖ is the genetic relationship matrix (GRM) of variant class k. The residual is the last variance component
throughout, with A = I. With P = V⁻¹ − V⁻¹X(X'V⁻¹X)⁻¹X'V⁻¹:

    log-likelihood         ℓ = −½ (log|V| + log|X'V⁻¹X| + y'Py)
    gradient        ∂ℓ/∂σₖ² = −½ (tr(PAₖ) − y'PAₖPy)
    average information Hₖₗ = ½ y'PAₖPAₗPy

Variable names spell out products: `py` is Py, `apy` has the columns AₖPy, `papy` has PAₖPy, and `vinv_x` is V⁻¹X.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy  # which imports `optimize` on first use: `score` reaches this module, but does not need that
from scipy import linalg

from ...errors import ConvergenceError

GrmProduct = Callable[[int, np.ndarray], np.ndarray]  # (k, vectors) → Aₖ @ vectors
# The largest relative error in Py or Aₖ that one first-order correction removes: its square remains.
_MAX_CORRECTABLE_ERROR = 3e-3
_MAX_STEP_HALVINGS = 20


@dataclass
class Inverse:
    """The quantities that REML needs from V⁻¹, at one set of variances."""

    solution: np.ndarray  # V⁻¹ @ columns, for the argument of `Relationships.invert`
    traces: (
        np.ndarray
    )  # tr(V⁻¹Aₖ): (probes, components) for the Hutchinson estimator, or (1, components) if exact
    log_determinant: float | None  # log|V|, or None if the solver cannot compute it
    solve: Callable[[np.ndarray], np.ndarray]  # vectors → V⁻¹ @ vectors
    rounding_error: float = 1e-9  # of the log-likelihood, per sample


class Relationships(Protocol):
    """The matrices Aₖ, dense or matrix-free."""

    class_count: int
    tolerance: float  # REML stops after a step shorter than this many standard errors
    residual_floor: float  # the minimum σₑ², as a fraction of the trait's variance, that keeps V invertible

    def multiply(self, k: int, vectors: np.ndarray) -> np.ndarray:
        """Return Aₖ @ vectors, with shape (samples, columns)."""
        ...

    def invert(self, variances: np.ndarray, columns: np.ndarray) -> Inverse:
        """Factorize V at `variances`, and solve for `columns`, of shape (samples, columns)."""
        ...


@dataclass
class RemlFit:
    """Estimates of the variance components and the fixed effects, in the trait's units."""

    variances: np.ndarray  # (components,): the classes, then the residual
    covariance: np.ndarray  # of `variances`: H⁻¹
    at_bound: np.ndarray  # (components,): True where a variance ended at its lower bound
    monte_carlo_errors: np.ndarray  # of `variances`; zero if the traces are exact
    fixed_effects: np.ndarray  # β̂: (covariates,)
    fixed_effect_errors: np.ndarray  # standard errors of β̂
    py: np.ndarray  # V⁻¹(y − Xβ̂): (samples,). Every BLUP is linear in it.
    log_likelihood: float | None
    iteration_count: int
    last_step: float  # in standard errors

    @property
    def standard_errors(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))

    def estimate_variance_fraction(self, components: Sequence[int]) -> tuple[float, float]:
        """Return the fraction of the total variance in `components`, and its delta-method standard error."""
        is_selected = np.isin(np.arange(len(self.variances)), components)
        total = self.variances.sum()
        fraction = self.variances[is_selected].sum() / total
        gradient = (is_selected - fraction) / total
        return float(fraction), float(np.sqrt(max(gradient @ self.covariance @ gradient, 0.0)))


def compute_average_information(apy: np.ndarray, papy: np.ndarray) -> np.ndarray:
    """Return H from the columns AₖPy and PAₖPy, both of shape (samples, components)."""
    information = 0.25 * (apy.T @ papy + papy.T @ apy)
    # Two classes with nearly the same variants make H singular. With this ridge, their standard errors are huge.
    return information + np.diag(1e-10 * np.diag(information) + 1e-20)


def solve_newton_step(information: np.ndarray, gradient: np.ndarray, min_step: np.ndarray) -> np.ndarray:
    """Return the step that maximizes the quadratic approximation of ℓ, subject to step ≥ `min_step`."""
    factor = linalg.cholesky(information)
    unconstrained_step = linalg.cho_solve((factor, False), gradient)
    return (
        min_step
        + scipy.optimize.nnls(factor, factor @ (unconstrained_step - min_step), maxiter=100 * len(min_step))[
            0
        ]
    )


class _Iterate:
    """The log-likelihood, its derivatives, β̂ and Py at one set of variances."""

    def __init__(self, matrices: Relationships, y: np.ndarray, x: np.ndarray, variances: np.ndarray) -> None:
        self.variances = variances
        inverse = matrices.invert(variances, np.column_stack([y, x]))
        vinv_y, vinv_x = inverse.solution[:, 0], inverse.solution[:, 1:]
        self.solve, self.vinv_x, self.rounding_error = inverse.solve, vinv_x, inverse.rounding_error * len(y)
        self.beta_covariance = np.linalg.inv(x.T @ vinv_x)
        self.beta = self.beta_covariance @ (x.T @ vinv_y)
        self.py = vinv_y - vinv_x @ self.beta

        columns = np.column_stack([self.py, vinv_x])
        products = [*(matrices.multiply(k, columns) for k in range(matrices.class_count)), columns]
        self.apy = apy = np.column_stack([product[:, 0] for product in products])
        # tr(PAₖ) = tr(V⁻¹Aₖ) − tr((X'V⁻¹X)⁻¹ X'V⁻¹AₖV⁻¹X)
        fixed_effect_traces = [
            np.sum(self.beta_covariance * (vinv_x.T @ product[:, 1:])) for product in products
        ]
        self.gradients = -0.5 * (inverse.traces - fixed_effect_traces - self.py @ apy)  # (probes, components)

        vinv_apy = inverse.solve(apy)
        self.beta_jacobian = -self.beta_covariance @ (x.T @ vinv_apy)  # ∂β̂/∂σₖ²
        papy = vinv_apy + vinv_x @ self.beta_jacobian
        self.py_jacobian = -papy  # ∂Py/∂σₖ²
        self.information = compute_average_information(apy, papy)

        self.log_likelihood = None
        if inverse.log_determinant is not None:
            log_det_xvinvx = -np.linalg.slogdet(self.beta_covariance)[1]
            self.log_likelihood = float(-0.5 * (inverse.log_determinant + log_det_xvinvx + y @ self.py))

    def correct_rounding(self, exact_product: GrmProduct, y: np.ndarray, x: np.ndarray) -> None:
        """Correct Py, β̂, ℓ and the gradient, to first order, for rounding errors in the Aₖ and in V⁻¹.

        The traces need no correction, because the errors in the Aₖ have mean zero and are off the diagonal.
        """
        py = self.py[:, None]
        apy = np.column_stack([*(exact_product(k, py) for k in range(len(self.variances) - 1)), py])
        # One step of iterative refinement on V·Py + Xβ̂ = y and X'Py = 0.
        vinv_residual = self.solve((y - x @ self.beta - apy @ self.variances)[:, None])[:, 0]
        beta_change = self.beta_covariance @ (x.T @ (vinv_residual + self.py))
        py_change = vinv_residual - self.vinv_x @ beta_change

        off_diagonal_norms = np.linalg.norm(apy - py * (self.py @ apy) / (self.py @ self.py), axis=0)
        error_norms = np.linalg.norm(apy - self.apy, axis=0)
        is_inaccurate = error_norms[:-1] > _MAX_CORRECTABLE_ERROR * off_diagonal_norms[:-1]
        if is_inaccurate.any() or np.linalg.norm(py_change) > _MAX_CORRECTABLE_ERROR * np.linalg.norm(py):
            raise ConvergenceError(
                f"The relative rounding error of the GRMs exceeds {_MAX_CORRECTABLE_ERROR:g}, the maximum that "
                "REML can correct. Use full-precision GRMs."
            )
        self.gradients += 0.5 * (self.py @ (apy - self.apy) + 2 * py_change @ apy)
        self.py, self.beta = self.py + py_change, self.beta + beta_change
        if self.log_likelihood is not None:
            self.log_likelihood -= 0.5 * float(y @ py_change)

    def compute_step(self, lower_bounds: np.ndarray) -> np.ndarray:
        """Return the Newton step that keeps the variances at or above `lower_bounds`."""
        return solve_newton_step(self.information, self.gradients.mean(axis=0), lower_bounds - self.variances)

    def compute_step_norm(self, step: np.ndarray) -> float:
        """Return √(step'·H·step): the length of `step` in standard errors."""
        return float(np.sqrt(step @ self.information @ step))


def fit_reml(
    stages: Sequence[Relationships],
    y: np.ndarray,
    x: np.ndarray,
    *,
    initial_variances: np.ndarray | None = None,
    exact_product: GrmProduct | None = None,
    max_iterations: int = 100,
    on_iteration: Callable[[], None] = lambda: None,
) -> RemlFit:
    """Estimate the variance components and the fixed effects by average-information REML.

    `y` has shape (samples,). `x` has shape (samples, covariates) and full rank, and includes the intercept.
    `stages` are the same GRMs at increasing precision and cost; each starts from the previous one's estimate,
    and the first from `initial_variances`. If the last stage is also inexact, `exact_product` multiplies by the
    full-precision GRMs, and is called once per class.
    """
    # An orthonormal X and a residual y of unit variance make every tolerance independent of the input's units.
    q, r = np.linalg.qr(x)
    ols_coefficients = q.T @ y
    residual_df = len(y) - x.shape[1]
    scale = np.sqrt(np.sum((y - q @ ols_coefficients) ** 2) / residual_df)
    y = (y - q @ ols_coefficients) / scale

    class_count = stages[0].class_count
    variances = (
        np.append(np.full(class_count, 0.5 / class_count), 0.5)
        if initial_variances is None
        else initial_variances / scale**2
    )
    iteration_count = 0
    for matrices in stages:
        lower_bounds = np.append(np.zeros(class_count), matrices.residual_floor)
        iterate = _Iterate(matrices, y, q, np.maximum(variances, lower_bounds))
        while True:
            iteration_count += 1
            on_iteration()
            step = iterate.compute_step(lower_bounds)
            # In a large cohort each step is a few percent of the previous one, so a step of 0.1% leaves under 10⁻⁴.
            is_negligible = exact_product is not None and np.all(np.abs(step) <= 1e-3 * iterate.variances)
            has_converged = is_negligible or iterate.compute_step_norm(step) < matrices.tolerance
            if has_converged and exact_product is not None and matrices is stages[-1]:
                iterate.correct_rounding(exact_product, y, q)
                step = iterate.compute_step(lower_bounds)
            del iterate.solve  # frees an n × n matrix before the next iterate allocates one
            if has_converged:
                break
            if iteration_count >= max_iterations:
                raise ConvergenceError(
                    f"REML did not converge in {max_iterations} iterations: its last step was "
                    f"{iterate.compute_step_norm(step):.2g} standard errors. Check for phenotype outliers and for "
                    "classes with nearly the same variants, or increase max_iterations."
                )
            if iteration_count <= 2:
                # From a poor start Newton's method overshoots to zero, where a variance at most doubles per step.
                step = iterate.compute_step(np.maximum(lower_bounds, 0.1 * iterate.variances))
            iterate = _apply_step_halving(matrices, y, q, iterate, step)
        at_bound = iterate.variances + step < lower_bounds + 1e-12
        variances = np.where(at_bound, lower_bounds, iterate.variances + step)

    covariance = np.linalg.inv(iterate.information)
    probe_count = len(iterate.gradients)
    q_to_x = scale * np.linalg.inv(r)  # maps coefficients of `q` to those of `x`, in the trait's units
    log_likelihood = iterate.log_likelihood
    if log_likelihood is not None:
        log_likelihood -= float(residual_df * np.log(scale) + np.log(np.abs(np.diag(r))).sum())
    # The last step is short, so β̂ and Py are updated to first order, without another inversion.
    return RemlFit(
        variances=variances * scale**2,
        covariance=covariance * scale**4,
        at_bound=at_bound,
        monte_carlo_errors=(iterate.gradients @ covariance).std(axis=0) / np.sqrt(probe_count) * scale**2,
        fixed_effects=q_to_x @ (ols_coefficients / scale + iterate.beta + iterate.beta_jacobian @ step),
        fixed_effect_errors=np.sqrt(np.diag(q_to_x @ iterate.beta_covariance @ q_to_x.T)),
        py=(iterate.py + iterate.py_jacobian @ step) / scale,
        log_likelihood=log_likelihood,
        iteration_count=iteration_count,
        last_step=iterate.compute_step_norm(step),
    )


def _apply_step_halving(
    matrices: Relationships, y: np.ndarray, x: np.ndarray, current: _Iterate, step: np.ndarray
) -> _Iterate:
    """Return the iterate at `current` + `step`, halving `step` until the log-likelihood does not decrease."""
    allowed_decrease = matrices.tolerance**2 + current.rounding_error
    for halving_count in range(_MAX_STEP_HALVINGS):
        try:
            candidate = _Iterate(matrices, y, x, np.maximum(current.variances + step / 2**halving_count, 0.0))
        except np.linalg.LinAlgError:  # V is not positive definite at these variances
            continue
        if candidate.log_likelihood is None or current.log_likelihood is None:
            return candidate
        if candidate.log_likelihood >= current.log_likelihood - allowed_decrease:
            return candidate
        del candidate
    raise ConvergenceError(
        f"REML did not converge: the log-likelihood did not increase in {_MAX_STEP_HALVINGS} step halvings. "
        "Check for duplicate samples and phenotype outliers."
    )
