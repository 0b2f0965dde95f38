"""k-fold cross-validation predictions from one factorization of V. The notation is that of `reml`.

Leaving out the samples F is equivalent to giving each a fixed effect, which turns P into

    P₋ = P − P[:, F] P[F, F]⁻¹ P[F, :]

So each fold's gradient and information follow from the full data's P, and one Newton step from the full data's
variances gives the fold's estimate. Without that step, the held-out phenotypes would leak through the variances.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from ..regression import project_out
from . import dense, reml

_FLOAT32_RESIDUAL_FLOOR = dense.DenseRelationships([], np.float32).residual_floor


def predict_held_out(
    grms: Sequence[np.ndarray],
    y: np.ndarray,
    x: np.ndarray,
    folds: np.ndarray,
    initial_variances: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's genetic value predicted from the other folds, and the full data's variances.

    `y` and the labels `folds` have shape (samples,), and `x` (samples, covariates). The computation is in
    float32, which is accurate enough to choose among thresholds and takes half the time.
    """
    matrices = dense.DenseRelationships(grms, np.float32)
    variances = reml.fit_reml([matrices], y, x, initial_variances=initial_variances).variances
    total_variance = variances.sum()
    fractions, basis = variances / total_variance, np.linalg.qr(x)[0]
    y = project_out(basis, y) / np.sqrt(total_variance)
    p = matrices.compute_projection(fractions, basis)
    fold_indices = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    # A level of a covariate may lie entirely in one fold, which makes P[F, F] singular without a ridge.
    blocks = [p[np.ix_(indices, indices)].astype(float) for indices in fold_indices]
    block_inverses = [
        linalg.inv(block + 1e-5 * np.mean(np.diag(block)) * np.eye(len(block))) for block in blocks
    ]

    def multiply_by_fold_projections(vectors: np.ndarray) -> np.ndarray:
        """Multiply column i of `vectors`, of shape (samples, folds), by the P₋ of fold i."""
        product, weights = p @ vectors.astype(np.float32), np.zeros(vectors.shape, np.float32)
        for i, indices in enumerate(fold_indices):
            weights[indices, i] = block_inverses[i] @ product[indices, i]
        return (product - p @ weights).astype(float)

    def multiply_by_grms(vectors: np.ndarray) -> np.ndarray:
        """Return Aₖ @ vectors for every component, with shape (components, samples, folds)."""
        return np.array([*(grm @ vectors.astype(np.float32) for grm in grms), vectors])

    py = multiply_by_fold_projections(np.tile(y[:, None], len(fold_indices)))
    apy = multiply_by_grms(py)
    papy = np.array([multiply_by_fold_projections(vectors) for vectors in apy])
    traces = _compute_fold_traces(p, grms, fractions, fold_indices, block_inverses, basis.shape[1])

    lower_bounds = np.append(np.zeros(len(grms)), _FLOAT32_RESIDUAL_FLOOR)
    steps = np.empty((len(fractions), len(fold_indices)))
    for i in range(len(fold_indices)):
        gradient = -0.5 * (traces[:, i] - apy[:, :, i] @ py[:, i])
        information = reml.compute_average_information(apy[:, :, i].T, papy[:, :, i].T)
        steps[:, i] = reml.solve_newton_step(information, gradient, lower_bounds - fractions)
    py -= np.einsum("kni,ki->ni", papy, steps)
    genetic_values = np.einsum("kni,ki->ni", multiply_by_grms(py)[:-1], (fractions[:, None] + steps)[:-1])

    predictions = np.empty(len(y))
    for i, indices in enumerate(fold_indices):
        predictions[indices] = genetic_values[indices, i]
    return predictions * np.sqrt(total_variance), variances


def _compute_fold_traces(
    p: np.ndarray,
    grms: Sequence[np.ndarray],
    variances: np.ndarray,
    fold_indices: list[np.ndarray],
    block_inverses: list[np.ndarray],
    covariate_count: int,
) -> np.ndarray:
    """Return tr(P₋Aₖ) = tr(PAₖ) − tr(P[F, F]⁻¹ (PAₖP)[F, F]), with shape (components, folds)."""
    # Σₖ σₖ² tr(P₋Aₖ) is the fold's residual degrees of freedom, so one trace follows without a GRM product.
    derived_class = int(np.argmax(variances[:-1])) if variances[:-1].max() > 0.01 else None
    traces = np.zeros((len(variances), len(fold_indices)))
    for k, grm in enumerate([*grms, None]):
        if k == derived_class:
            continue
        full_trace = (
            np.trace(p, dtype=float) if grm is None else np.einsum("ij,ij->i", p, grm).sum(dtype=float)
        )
        for i, indices in enumerate(fold_indices):
            rows = p[indices]
            traces[k, i] = full_trace - np.sum(
                block_inverses[i] * ((rows if grm is None else rows @ grm) @ rows.T)
            )
    if derived_class is not None:
        residual_df = len(p) - covariate_count - np.array([len(indices) for indices in fold_indices])
        traces[derived_class] = (residual_df - variances @ traces) / variances[derived_class]
    return traces


def compute_partial_correlation(predictions: np.ndarray, y: np.ndarray, x: np.ndarray) -> tuple[float, float]:
    """Return the partial correlation of `predictions` and `y` given the covariates `x`, and its standard error."""
    basis = np.linalg.qr(x)[0]
    predictions, y = project_out(basis, predictions), project_out(basis, y)
    r = float(predictions @ y / max(np.linalg.norm(predictions) * np.linalg.norm(y), np.finfo(float).tiny))
    return r, (1 - r**2) / float(np.sqrt(len(y) - x.shape[1]))
