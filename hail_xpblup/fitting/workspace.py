"""A trait's samples in a cohort, with the GRMs and standardized genotypes that a solver needs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ..genotypes.cohort import Cohort, StandardizedGenotypes
from ..samples.alignment import Trait
from ..stats.lmm import dense, matrix_free
from . import execution_plan
from .options import SolverOptions

logger = logging.getLogger(__name__)


@dataclass
class Workspace:
    """A trait's samples in a cohort, and the plan for computing their relationships."""

    cohort: Cohort
    sample_indices: np.ndarray
    plan: execution_plan.ExecutionPlan
    solver_options: SolverOptions

    def get_grm(self, variant_indices: np.ndarray, *, allow_quantized: bool = True) -> np.ndarray:
        """Return the GRM of `variant_indices` for the trait's samples."""
        grm = self.cohort.get_grm(variant_indices, self.plan.engine, allow_quantized=allow_quantized)
        return (
            grm if len(self.sample_indices) == len(grm) else dense.extract_submatrix(grm, self.sample_indices)
        )

    def is_grm_quantized(self, variant_indices: np.ndarray) -> bool:
        return self.cohort.is_grm_quantized(variant_indices, self.plan.engine)

    def standardize(self, variant_indices: np.ndarray, dtype: type = np.float32) -> StandardizedGenotypes:
        return self.cohort.standardize(variant_indices, self.sample_indices, self.plan.engine, dtype)

    def multiply(self, variant_indices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Multiply `vectors` by the full-precision GRM, in two passes over the genotypes."""
        return matrix_free.multiply_by_grm(self.standardize(variant_indices), vectors)


def _should_share_grm(cohort: Cohort, sample_count: int) -> bool:
    """Return True if a trait should use a submatrix of the cohort's GRM, which is wasteful for few samples."""
    return 2 * sample_count > cohort.shape[0] or cohort.has_grm(np.arange(cohort.shape[1]), in_memory=True)


def choose_plan(
    cohort: Cohort,
    sample_indices: np.ndarray,
    trait: Trait,
    classes: list[np.ndarray],
    solver_options: SolverOptions,
    class_count: int,
) -> execution_plan.ExecutionPlan:
    """Plan a fit of `class_count` classes, which include `classes`. Raise if memory is insufficient."""
    (cohort_size, variant_count), sample_count = cohort.shape, len(sample_indices)
    cached_count = sum(cohort.has_grm(variant_indices, in_memory=True) for variant_indices in classes)
    extra_count = class_count - cached_count if _should_share_grm(cohort, sample_count) else 0
    return execution_plan.choose_execution_plan(
        solver_options.engine,
        solver_options.solver,
        (sample_count, variant_count),
        bits=cohort.get_store().layout.bits,
        class_count=class_count,
        fixed_effect_count=trait.fixed.matrix.shape[1],
        cached_grm_bytes=4 * cohort_size**2 * (cached_count if sample_count == cohort_size else -extra_count),
    )


@contextmanager
def open_workspace(
    cohort: Cohort,
    sample_indices: np.ndarray,
    plan: execution_plan.ExecutionPlan,
    solver_options: SolverOptions,
) -> Iterator[Workspace]:
    """Yield a workspace on `cohort`, or on a temporary subset of it if the trait has few samples."""
    if _should_share_grm(cohort, len(sample_indices)):
        yield Workspace(cohort, sample_indices, plan, solver_options)
        return
    with cohort.select_samples(sample_indices) as trait_cohort:
        yield Workspace(trait_cohort, np.arange(len(sample_indices)), plan, solver_options)


@contextmanager
def plan_workspace(
    cohort: Cohort,
    sample_indices: np.ndarray,
    trait: Trait,
    classes: list[np.ndarray],
    solver_options: SolverOptions,
) -> Iterator[Workspace]:
    """Release the GRMs that `classes` do not need, then choose and log a plan, and yield its workspace."""
    cohort.retain_grms(classes)
    plan = choose_plan(cohort, sample_indices, trait, classes, solver_options, len(classes))
    logger.info(str(plan))
    with open_workspace(cohort, sample_indices, plan, solver_options) as workspace:
        yield workspace
