"""The `pcs` argument: the principal components that a fit adds to a trait's covariates."""

import logging
from dataclasses import replace
from functools import partial
from numbers import Integral

import numpy as np

from ..errors import InputError
from ..genotypes.cohort import Cohort, StandardizedGenotypes
from ..genotypes.packed.spark_store import SparkStore
from ..runtime import progress
from ..runtime.spark import should_read_on_spark
from ..samples.alignment import Trait
from ..samples.quality_control import VariantSubset
from ..stats import pca
from ..stats.calibration import ancestry
from ..stats.lmm import design, matrix_free
from .options import SolverOptions
from .workspace import choose_plan, open_workspace

logger = logging.getLogger(__name__)

MAX_COUNT = 100
_MIN_PASSES = 8
_MAX_ENTRIES_READ = 2e10  # over all passes beyond `_MIN_PASSES`


def check_pcs(pcs: object, sample_count: int) -> None:
    """Raise InputError unless `pcs` is "auto" or an integer in range for `sample_count`."""
    if pcs == "auto":
        return
    if not isinstance(pcs, Integral):
        raise InputError(f'pcs must be "auto" or an integer, not {pcs!r}.')
    maximum = min(MAX_COUNT, sample_count // 2)
    if not 0 <= int(pcs) <= maximum:
        raise InputError(
            f"pcs={pcs} is out of range: it must be from 0 to {maximum} for {sample_count:,} samples."
        )


def add_components(
    trait: Trait,
    cohort: Cohort,
    sample_indices: np.ndarray,
    subset: VariantSubset,
    solver_options: SolverOptions,
    reml_class_count: int,
) -> Trait:
    """Return `trait` with the components that `solver_options.pcs` specifies among its fixed effects.

    `reml_class_count` is the number of classes of the REML fit that follows, or 0 if the fit needs no GRM.
    """
    if solver_options.pcs == 0:
        return trait
    check_pcs(solver_options.pcs, len(sample_indices))
    with progress.show_progress("Principal components"):
        if solver_options.pcs == "auto":
            components = subset.find_structure(sample_indices, trait.fixed.matrix)
        else:
            components = _compute_top_components(
                trait, cohort, sample_indices, solver_options, reml_class_count
            )
    count = components.shape[1]
    if solver_options.pcs == "auto":
        logger.info(
            f"{trait.name}: added {count} principal component{'s' * (count > 1)} for population structure"
            if count
            else f"{trait.name}: no population structure beyond the covariates, so no principal components"
        )
    fixed = trait.fixed.with_columns(components, "pc")
    for index in np.flatnonzero(ancestry.flag_small_components(components)):
        fixed.names[len(trait.fixed.names) + index] = (
            None  # its effect would disclose those samples' phenotypes
        )
    design.check_design_matrix(fixed, trait.y)
    return replace(trait, fixed=fixed, component_count=count)


def compute_from_genotypes(z: StandardizedGenotypes, count: int) -> np.ndarray:
    """Return the top `count` components without forming the GRM. A large `z` gets few passes."""
    max_passes = int(np.clip(_MAX_ENTRIES_READ / (z.shape[0] * z.shape[1]), _MIN_PASSES, pca.MAX_PASSES))
    multiply = partial(matrix_free.multiply_by_grm, z)
    return pca.compute_components(multiply, z.shape[0], count, max_passes=max_passes)


def _compute_top_components(
    trait: Trait,
    cohort: Cohort,
    sample_indices: np.ndarray,
    solver_options: SolverOptions,
    reml_class_count: int,
) -> np.ndarray:
    """Return the top components of all variants, from their GRM if the exact solver will reuse it."""
    count, variant_indices = int(solver_options.pcs), np.arange(cohort.shape[1])
    if count >= len(variant_indices):
        raise InputError(
            f"{count} principal components need more than {len(variant_indices)} variants. Lower pcs."
        )
    if not reml_class_count:
        is_on_spark = should_read_on_spark(solver_options.engine) and isinstance(
            cohort.get_store(), SparkStore
        )
        z = cohort.standardize(
            variant_indices, sample_indices, "spark" if is_on_spark else "local", np.float32
        )
        return compute_from_genotypes(z.to_reproducible() if is_on_spark else z, count)
    plan = choose_plan(cohort, sample_indices, trait, [variant_indices], solver_options, reml_class_count)
    with open_workspace(cohort, sample_indices, plan, solver_options) as workspace:
        if plan.solver != "exact":
            return compute_from_genotypes(workspace.standardize(variant_indices), count)
        exact_product = (
            partial(workspace.multiply, variant_indices)
            if workspace.is_grm_quantized(variant_indices)
            else None
        )
        return pca.compute_grm_components(workspace.get_grm(variant_indices), count, exact_product)
