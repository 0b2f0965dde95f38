"""Estimate from training data the accuracy of a score, for all variants and for marker panels."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import numpy as np

from ..arguments import check_choice
from ..errors import InputError
from ..genotypes.opening import GenotypeInput, as_genotypes, open_source
from ..genotypes.packed import encoding
from ..genotypes.preparation import pack_cohort
from ..genotypes.sources.base import Genotypes
from ..runtime import progress, resources
from ..runtime.conversion import convert_to_expression
from ..runtime.defaults import MIN_COVERAGE
from ..runtime.lazy_hail import hl
from ..samples import alignment
from ..scoring.scores import compute_scores
from ..stats.expected_accuracy import panels
from ..stats.expected_accuracy.estimator import (
    ESTIMATORS,
    KNOWN_EFFECTS,
    AccuracyEstimator,
    GeneticValues,
    estimate_memory_bytes,
)
from ..stats.lmm import dense
from ..stats.regression import Regression
from ..variants import classes as variant_classes
from ..variants.classes import describe_membership, parse_class_rules
from . import execution_plan, marker_panels
from .job_checks import check_job
from .jobs import prepare_jobs
from .metadata import describe_samples
from .options import FitOptions, Phenotype, VariantSelection

logger = logging.getLogger(__name__)

_MIN_NEW_SAMPLES = 50


def estimate_accuracy(
    y: Phenotype,
    x: GenotypeInput,
    options: FitOptions,
    *,
    panel: VariantSelection | Mapping[str, VariantSelection] | None,
    densities: Sequence[int] | None,
    keep_share: float,
    estimators: list[str],
    add_classes: bool,
    new_genotypes: GenotypeInput | None,
    effects: hl.Table | None,
) -> hl.Table:
    """Return the Table of `xp.expected_accuracy`, whose docstring describes the arguments."""
    engine, seed = options.solver_options.engine, options.solver_options.seed
    x, panel_rules = open_source(x), marker_panels.parse_panel_rules(panel)
    new_samples = None if new_genotypes is None else as_genotypes(new_genotypes)
    if new_samples is not None and len(new_samples.sample_index) < _MIN_NEW_SAMPLES:
        raise InputError(
            f"new_genotypes has {len(new_samples.sample_index)} samples. Give at least {_MIN_NEW_SAMPLES}."
        )
    genotypes = as_genotypes(x)
    sample_count = len(alignment.align_trait(y, options.covariates, genotypes).y)
    _check_size(
        sample_count,
        0,
        1 + (options.sumstats is not None) + len(parse_class_rules(options.classes)),
        estimators,
    )

    with prepare_jobs(y, x, options) as (cohort, jobs), ExitStack() as stack:
        (job,) = jobs.values()
        sample_count, variant_count = len(job.trait.y), cohort.shape[1]
        _check_size(sample_count, variant_count, 1 + len(job.studies) + len(job.listed_classes), estimators)
        checked = check_job(cohort, job, options, {}, {})
        trait, memberships = checked.job.trait, checked.memberships
        for name, membership in memberships.items():
            logger.info(variant_classes.summarize_membership(name, membership))
        if sample_count < cohort.shape[0]:
            cohort = stack.enter_context(cohort.select_samples(job.sample_indices))
        class_indices = [membership.variant_indices for membership in memberships.values()]
        selected_panels = marker_panels.select_panels(
            cohort, panel_rules, densities, class_indices if add_classes else []
        )

        markers = marker_panels.CohortMarkers(
            cohort, execution_plan.choose_grm_engine(engine, sample_count, variant_count)
        )
        fixed = trait.fixed
        scorer = true_values = None
        if new_samples is not None:
            if new_samples.min_imputation_r2 is None:  # as in scoring, the default drops no variant
                new_samples = new_samples.filter_imputation_r2(0)
            new_cohort = stack.enter_context(
                pack_cohort(new_samples, encoding.VariantThresholds(0, 0), None, [], engine)
            )
            scorer = marker_panels.create_scorer(cohort, new_cohort)
        if effects is not None:
            training = genotypes.select_samples(trait.sample_indices)
            true_values = _compute_genetic_values(
                effects, training, new_samples, trait.y, fixed.matrix, options.threshold_options.chain_file
            )

        with progress.show_progress("Panels", 1 + len(selected_panels)) as advance:
            accuracy_estimator = AccuracyEstimator(
                markers,
                trait.y,
                fixed.matrix,
                classes=class_indices,
                estimators=estimators,
                test_scorer=scorer,
                true_values=true_values,
                seed=seed,
            )
            results = {"all": accuracy_estimator.full_panel}
            for name, indices in selected_panels.items():
                advance(1)
                results[name] = accuracy_estimator.evaluate_panel(indices, estimators)
                cohort.retain_grms([np.arange(variant_count), *class_indices])

    table, summary = panels.summarize_panels(results, accuracy_estimator.heritability, keep_share)
    accuracy, standard_error = accuracy_estimator.full_panel.accuracy[estimators[0]]
    if accuracy <= 2 * (standard_error or 0):
        logger.warning("even with all variants the accuracy may be zero, so do not choose a panel by it")
    sample_metadata = describe_samples(trait, options.solver_options)
    metadata = {
        **summary,
        "estimators": estimators,
        "trait": trait.name,
        "method": "xpblup" if any(0 < len(indices) < variant_count for indices in class_indices) else "gblup",
        "people": {
            **sample_metadata["people"],
            "n_new": 0 if new_samples is None else len(new_samples.sample_index),
        },
        "sample_qc": sample_metadata["sample_qc"],
        "variants": {"n_used": variant_count, "dropped": Counter(cohort.dropped)},
        "classes": {name: describe_membership(membership) for name, membership in memberships.items()},
        "seed": seed,
    }
    key = {"n_variants": hl.tint32, "panel": hl.tstr, "estimator": hl.tstr}
    row_type = hl.tstruct(**key, **{name: hl.tfloat64 for name in table[0] if name not in key})
    return hl.Table.parallelize(table, row_type, key=list(key)).select_globals(
        **convert_to_expression(metadata)
    )


def parse_estimators(estimator: str | Sequence[str], has_new: bool, has_effects: bool) -> list[str]:
    """Validate the argument `estimator`, and return the names of the estimators to run."""
    names = [estimator] if isinstance(estimator, str) else list(dict.fromkeys(estimator))
    for name in names or [""]:
        check_choice("estimator", name, ESTIMATORS)
    if has_new and "leave_one_out" in names:
        raise InputError("leave_one_out applies to the training population only. Use another estimator.")
    return [*names, KNOWN_EFFECTS] if has_effects else names


def _check_size(sample_count: int, variant_count: int, class_count: int, estimators: Sequence[str]) -> None:
    """Raise if the estimators exceed the sample limit or the available memory."""
    hint = "Take fewer samples: the accuracy with all samples is at least that of a subset."
    if sample_count > dense.MAX_SAMPLE_COUNT:
        raise InputError(
            f"Expected accuracy takes at most {dense.MAX_SAMPLE_COUNT:,} samples, not {sample_count:,}. {hint}"
        )
    required_bytes = estimate_memory_bytes(sample_count, variant_count, class_count, estimators)
    resources.require_memory(required_bytes, f"Expected accuracy for {sample_count:,} samples", hint)


def _compute_genetic_values(
    effects: hl.Table,
    training: Genotypes,
    new_samples: Genotypes | None,
    y: np.ndarray,
    fixed: np.ndarray,
    chain_file: str | None,
) -> GeneticValues:
    """Return the genetic values and residual variance that result if `effects` are the true effects."""

    def score_samples(genotypes: Genotypes) -> np.ndarray:
        result = compute_scores(genotypes, {"effects": effects}, MIN_COVERAGE, chain_file, score_only=True)
        return result.values["effects"].to_numpy()

    training_values, regression = score_samples(training), Regression(fixed)
    residual_variance = (
        np.sum(regression.compute_residuals(y - training_values) ** 2) / regression.residual_df
    )
    return GeneticValues(
        training_values, None if new_samples is None else score_samples(new_samples), residual_variance
    )
