"""XP-BLUP and GBLUP: variance components by REML, and variant effects as their BLUPs."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from ..errors import ConvergenceError
from ..genotypes.cohort import Cohort
from ..runtime import progress
from ..samples.alignment import Trait
from ..stats import liability, pca
from ..stats.lmm import dense, design, folds, matrix_free, reml
from .options import SolverOptions
from .result import LiabilityFit, Solution
from .workspace import Workspace, plan_workspace

logger = logging.getLogger(__name__)

N_ANCESTRY_COMPONENTS = 10
_MAX_FLOAT32_ITERATIONS = 15  # beyond this, rounding error is what prevents convergence


def fit_blup(
    cohort: Cohort,
    sample_indices: np.ndarray,
    trait: Trait,
    classes: list[np.ndarray],
    solver_options: SolverOptions,
) -> Solution:
    """Estimate a variance for each of `classes`, and the variant effects.

    `sample_indices` are the trait's samples in `cohort`. The first class has all variants.
    """
    with plan_workspace(cohort, sample_indices, trait, classes, solver_options) as workspace:
        solver = _fit_exact if workspace.plan.solver == "exact" else _fit_matrix_free
        fixed = trait.fixed
        fit, matrices = solver(workspace, trait, classes)
        products = [partial(matrices.multiply, k) for k in range(len(classes))]

        # ûₖ = σₖ²/|Cₖ| · Zₖ'Py, and every Zₖ is a subset of the columns of one Z.
        with progress.show_progress("Variant effects"):
            z_py = workspace.standardize(classes[0], np.float64).multiply_transposed(fit.py[:, None])
        residual = trait.y - fixed.matrix @ fit.fixed_effects
        fixed_scores = fixed.matrix[:, fixed.genetic_columns] @ fit.fixed_effects[fixed.genetic_columns]
        scores = residual - fit.variances[-1] * fit.py + fixed_scores
        ancestry_fraction = compute_ancestry_fraction(
            compute_leading_components(products[0], (len(scores), len(z_py)), solver_options.seed), scores
        )
        liability_fit = None
        if trait.prevalence is not None:
            held_out = matrices.predict_held_out(
                fit.variances, residual, folds.assign_random_folds(len(scores), solver_options.seed)
            )
            liability_fit = fit_liability(workspace, products, classes, trait, fixed, held_out + fixed_scores)

    frequency = cohort.variants["allele_frequency"].to_numpy()
    per_allele = z_py[:, 0] / np.sqrt(2 * frequency * (1 - frequency))
    effects = [np.zeros(len(per_allele)) for _ in classes]
    for effect, variant_indices, variance in zip(effects, classes, fit.variances[:-1], strict=True):
        effect[variant_indices] = variance / len(variant_indices) * per_allele[variant_indices]
    return Solution(fit, fixed, effects, workspace.plan, ancestry_fraction, liability_fit)


_RemlResult = tuple[reml.RemlFit, dense.DenseRelationships | matrix_free.MatrixFreeRelationships]


def _fit_exact(workspace: Workspace, trait: Trait, classes: list[np.ndarray]) -> _RemlResult:
    """Run REML in float32 on quantized GRMs with a final correction, or in float64 if that fails."""
    max_iterations = workspace.solver_options.max_iterations
    if dense.is_large_cohort(len(workspace.sample_indices)) or any(map(workspace.is_grm_quantized, classes)):
        with suppress(ConvergenceError, np.linalg.LinAlgError):
            return _fit_float32(workspace, trait, classes, min(max_iterations, _MAX_FLOAT32_ITERATIONS))
        logger.info("starting again at a higher precision")
    grms = [workspace.get_grm(variant_indices, allow_quantized=False) for variant_indices in classes]
    stages = dense.build_reml_stages(grms)
    return _run_reml(stages, trait, max_iterations), stages[0]


def _fit_float32(
    workspace: Workspace, trait: Trait, classes: list[np.ndarray], max_iterations: int
) -> _RemlResult:
    """Run REML in float32, and correct its last step with full-precision products."""
    grms = [workspace.get_grm(variant_indices) for variant_indices in classes]

    def multiply_exactly(k: int, vectors: np.ndarray) -> np.ndarray:
        if workspace.is_grm_quantized(classes[k]):
            return workspace.multiply(classes[k], vectors)
        return dense.DenseRelationships(grms).multiply(k, vectors)

    stages = dense.build_float32_stages(grms)
    initial_variances = dense.estimate_initial_variances(grms, trait.y, trait.fixed.matrix)
    return _run_reml(
        stages, trait, max_iterations, initial_variances=initial_variances, exact_product=multiply_exactly
    ), stages[0]


def _fit_matrix_free(workspace: Workspace, trait: Trait, classes: list[np.ndarray]) -> _RemlResult:
    """Run REML with products by the genotypes, without forming a GRM."""
    class_genotypes = [workspace.standardize(variant_indices) for variant_indices in classes]
    with progress.show_progress("Preconditioner and probes"):
        stages = matrix_free.build_reml_stages(class_genotypes, workspace.solver_options.seed)
    return _run_reml(stages, trait, workspace.solver_options.max_iterations), stages[0]


def _run_reml(
    stages: Sequence[reml.Relationships],
    trait: Trait,
    max_iterations: int,
    *,
    initial_variances: np.ndarray | None = None,
    exact_product: reml.GrmProduct | None = None,
) -> reml.RemlFit:
    """Call `reml.fit_reml` for `trait`, and show its progress."""
    with progress.show_progress("REML") as advance:
        on_iteration = partial(advance, 1)
        return reml.fit_reml(
            stages,
            trait.y,
            trait.fixed.matrix,
            max_iterations=max_iterations,
            on_iteration=on_iteration,
            initial_variances=initial_variances,
            exact_product=exact_product,
        )


def compute_leading_components(multiply_by_grm: Callable, shape: tuple[int, int], seed: int) -> np.ndarray:
    """Approximate the top principal components of genotypes whose `shape` is (samples, variants)."""
    count = min(N_ANCESTRY_COMPONENTS, shape[1])
    return pca.compute_components(multiply_by_grm, shape[0], count, max_passes=3, seed=seed)


def compute_ancestry_fraction(components: np.ndarray, scores: np.ndarray) -> float:
    """Return the fraction of the variance of `scores` that the orthonormal `components` explain."""
    scores = scores - scores.mean()
    explained = np.sum((scores @ components) ** 2)
    # With every genetic variance at zero, the scores are rounding errors.
    return float(explained / (scores @ scores)) if scores.any() else 0.0


def fit_liability(
    workspace: Workspace,
    grm_products: Sequence[Callable],
    classes: list[np.ndarray],
    trait: Trait,
    fixed: design.DesignMatrix,
    held_out_scores: np.ndarray,
) -> LiabilityFit:
    """Estimate a binary trait's liability-scale heritability, and the risk as a function of the score."""
    assert trait.prevalence is not None
    heritability = liability.estimate_liability_heritability(
        grm_products,
        [
            workspace.standardize(variant_indices, np.float64).compute_sums_of_squares("sample")
            / len(variant_indices)
            for variant_indices in classes
        ],
        trait.y,
        fixed.matrix,
        trait.prevalence,
        workspace.solver_options.seed,
    )
    risk = liability.fit_risk_curve(held_out_scores, trait.y, trait.prevalence)
    return LiabilityFit(trait.prevalence, float(trait.y.mean()), heritability, risk)
