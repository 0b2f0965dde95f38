"""The class that a GWAS defines: its threshold, fixed or cross-validated, and its tiers."""

import logging
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from ..arguments import check_choice
from ..errors import InputError
from ..genotypes.cohort import Cohort
from ..runtime import progress, resources
from ..runtime.lazy_hail import hl
from ..samples.alignment import Trait
from ..stats.lmm import cross_validation, folds
from ..variants.classes import ClassMembership, GwasClass, create_gwas_class
from . import execution_plan
from .options import SolverOptions, ThresholdOptions
from .workspace import plan_workspace

logger = logging.getLogger(__name__)

P_THRESHOLDS = (1e-12, 5e-8, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
LOCFDRS = (1e-4, 1e-3, 0.01, 0.05, 0.1, 0.2, 0.5)
TIER_BY = ("p_value", "variance")


def list_candidates(options: ThresholdOptions) -> list[float] | None:
    """Return the thresholds to cross-validate, strictest first, or None for a single threshold."""
    argument, defaults = (
        (options.p_threshold, P_THRESHOLDS) if options.locfdr is None else (options.locfdr, LOCFDRS)
    )
    if argument is None or isinstance(argument, Real):
        return None
    if isinstance(argument, str) and argument != "cv":
        raise InputError(f"A threshold must be a number, a list of numbers or 'cv', not {argument!r}.")
    values = defaults if isinstance(argument, str) else argument
    thresholds = sorted(set(map(float, values)))  # type: ignore[arg-type]
    if not thresholds or thresholds[0] <= 0 or options.n_folds < 2:
        raise InputError("Cross-validation needs thresholds above 0, and at least 2 folds.")
    return thresholds


def create_gwas_rule(
    options: ThresholdOptions, sumstats: hl.Table, build: hl.ReferenceGenome | None
) -> GwasClass:
    """Return the class rule at the loosest threshold, whose variants include those of all the others."""
    check_choice("tier_by", options.tier_by, TIER_BY)
    if not 1 <= options.tiers <= 10:
        raise InputError(f"tiers must be from 1 to 10, not {options.tiers}.")
    candidates = list_candidates(options)
    limits: list[Any] = [
        threshold if threshold is None or not candidates else candidates[-1]
        for threshold in (options.p_threshold, options.locfdr)
    ]
    return create_gwas_class(
        sumstats, build, limits[0], limits[1], options.genomic_control, options.chain_file
    )


def split_into_tiers(
    options: ThresholdOptions, name: str, membership: ClassMembership, cohort: Cohort
) -> dict[str, np.ndarray]:
    """Return nested tiers by name: the class, its top third by `tier_by`, the top third of that, and so on."""
    assert membership.evidence is not None
    importance = membership.evidence["neg_log10_p"].to_numpy()
    if options.tiers > 1 and options.tier_by == "variance":
        frequency = cohort.variants["allele_frequency"].to_numpy()[membership.variant_indices]
        importance = 2 * membership.evidence["beta"].to_numpy() ** 2 * frequency * (1 - frequency)
        if len(importance) and np.isnan(importance).all():
            raise InputError(
                "tier_by='variance' needs effect sizes, and the statistics have none. Use 'p_value'."
            )
    importance = np.nan_to_num(importance)
    tiers = {name: membership.variant_indices}
    for tier in range(1, options.tiers if len(importance) else 0):
        tiers[f"{name}_tier{tier + 1}"] = membership.variant_indices[
            importance >= np.quantile(importance, 1 - 3.0**-tier)
        ]
    return tiers


def check_cross_validation(sample_count: int, solver_options: SolverOptions) -> None:
    """Raise InputError unless the exact solver, which cross-validation needs, can be used."""
    if solver_options.solver == "matrix-free" or sample_count > execution_plan.MAX_CROSS_VALIDATION_SAMPLES:
        raise InputError(
            f"Cross-validation needs the exact solver, and at most "
            f"{execution_plan.MAX_CROSS_VALIDATION_SAMPLES:,} samples. Choose the threshold on a subset of them."
        )


def cross_validate_thresholds(
    cohort: Cohort,
    sample_indices: np.ndarray,
    trait: Trait,
    rule: GwasClass,
    loosest: ClassMembership,
    other_classes: list[np.ndarray],
    threshold_options: ThresholdOptions,
    solver_options: SolverOptions,
) -> dict[str, Any]:
    """Return the held-out accuracy at each candidate threshold, as the global `cross_validation`.

    `loosest` is the membership of `rule` at its loosest threshold. Every model includes `other_classes`.
    """
    thresholds = list_candidates(threshold_options)
    assert thresholds is not None
    check_cross_validation(len(sample_indices), solver_options)
    candidates = [rule.filter_by_threshold(loosest, threshold) for threshold in thresholds]
    base_classes = [np.arange(cohort.shape[1]), *other_classes]
    cached_count = cohort.has_grm(base_classes[0], in_memory=True)
    required_bytes = 4 * len(sample_indices) ** 2 * (len(base_classes) + 3 - cached_count)
    resources.require_memory(
        required_bytes, "Cross-validation", "Choose the threshold on a subset of the samples."
    )

    # Keyed by the size of C1, because nested classes of equal size are identical.
    results: dict[int, tuple[float, float]] = {}
    with plan_workspace(
        cohort, sample_indices, trait, base_classes, replace(solver_options, solver="exact")
    ) as workspace:
        grms = [workspace.get_grm(variant_indices) for variant_indices in base_classes]
        x = trait.fixed.matrix
        fold = folds.assign_family_folds(
            folds.find_families(grms[0]), threshold_options.n_folds, solver_options.seed
        )
        variances = None
        with progress.show_progress("Cross-validation", len(thresholds)) as advance:
            for variant_indices in candidates:
                if len(variant_indices) not in results:
                    workspace.cohort.retain_grms(base_classes)
                    model_grms = grms + (
                        [workspace.get_grm(variant_indices)]
                        if 0 < len(variant_indices) < cohort.shape[1]
                        else []
                    )
                    initial_variances = (
                        variances if variances is not None and len(variances) == len(model_grms) + 1 else None
                    )
                    predictions, variances = cross_validation.predict_held_out(
                        model_grms, trait.y, x, fold, initial_variances
                    )
                    results[len(variant_indices)] = cross_validation.compute_partial_correlation(
                        predictions, trait.y, x
                    )
                advance(1)

    correlations, errors = (
        list(column) for column in zip(*(results[len(candidate)] for candidate in candidates), strict=True)
    )
    best = thresholds[int(np.argmax(correlations))]
    logger.info(
        f"cross-validation chose {rule.measure} < {best:g}, with a correlation of {max(correlations):.3f}"
    )
    return {
        "rule": "locfdr" if rule.measure == "locfdr" else "p_threshold",
        "n_folds": threshold_options.n_folds,
        "thresholds": thresholds,
        "n_variants": [len(variant_indices) for variant_indices in candidates],
        "correlation": correlations,
        "standard_error": errors,
        "best": best,
    }
