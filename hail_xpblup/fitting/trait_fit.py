"""The last stage of a fit: select one trait's classes, run its solver, and build its model."""

import logging
from functools import partial
from typing import Any

import numpy as np

from ..genotypes.cohort import Cohort
from ..model.table import Model, mask_rare_alleles
from ..variants import classes as variant_classes
from . import bayes, blup, gwas_priors, provenance
from .calibration import calibrate_model
from .checkpoint import TraitCheckpoint
from .job_checks import CheckedJob
from .metadata import describe_fit
from .options import FitOptions
from .result import BayesResult
from .threshold_selection import cross_validate_thresholds, list_candidates, split_into_tiers

logger = logging.getLogger(__name__)


def cross_validate_job(cohort: Cohort, checked: CheckedJob, options: FitOptions) -> dict[str, Any]:
    """Cross-validate the thresholds of the job's one GWAS, with its listed classes in every model."""
    job, memberships = checked.job, checked.memberships
    ((name, rule),) = job.studies.items()
    listed_indices = [memberships[other].variant_indices for other in job.listed_classes]
    other_classes = [indices for indices in listed_indices if 0 < len(indices) < cohort.shape[1]]
    return cross_validate_thresholds(
        cohort,
        job.sample_indices,
        job.trait,
        rule,
        memberships[name],
        other_classes,
        options.threshold_options,
        options.solver_options,
    )


def fit_job(
    cohort: Cohort,
    checked: CheckedJob,
    options: FitOptions,
    checkpoint: TraitCheckpoint | None = None,
    checksums: provenance.Checksums | None = None,
) -> Model:
    """Select a job's classes, run REML or the sampler, and return the model. `checksums` saves computing them."""
    job, trait, variants = checked.job, checked.job.trait, cohort.variants
    memberships, extra_metadata = dict(checked.memberships), dict(checked.metadata)
    if list_candidates(options.threshold_options):
        curve = extra_metadata["cross_validation"] = cross_validate_job(cohort, checked, options)
        for name, rule in job.studies.items():  # matched again for its counts, which cover the whole GWAS
            memberships[name] = rule.with_threshold(curve["best"]).match_variants(
                variants, cohort.genotypes.build
            )
    requested_classes: dict[str, np.ndarray] = {}
    for name, membership in memberships.items():
        if options.sampler_options and name in job.studies:  # XP-Bayes uses all of a GWAS's variants
            title = f"{membership.file_name} ({name})" if membership.file_name else name
            logger.info(f"{title}: {membership.listed_counts['matched']:,} variants of the GWAS are used")
        else:
            logger.info(variant_classes.summarize_membership(name, membership))
        requested_classes.update(
            split_into_tiers(options.threshold_options, name, membership, cohort)
            if name in job.studies
            else {name: membership.variant_indices}
        )

    bayes_result = None
    if options.sampler_options:
        classes = checked.stages.add_groups({"all": np.arange(len(variants)), **requested_classes})
        bayes_result, stage_metadata = _sample_posterior(cohort, checked, classes, options, checkpoint)
        extra_metadata |= stage_metadata
        solution = bayes_result.solution
        variants = variants.assign(inclusion_probability=bayes_result.inclusion_probability)
    else:
        classes = _select_distinct_classes(requested_classes, len(variants))
        solution = blup.fit_blup(
            cohort, job.sample_indices, trait, list(classes.values()), options.solver_options
        )

    effects = dict(zip(classes, solution.effects, strict=True))
    if checked.fixed_terms:
        coefficients = solution.fit.fixed_effects[solution.fixed.genetic_columns]
        variants, effects = checked.fixed_terms.fold_into(variants, effects, coefficients)
    variants = mask_rare_alleles(variants.assign(effect=sum(effects.values())), cohort.shape[0])
    metadata = (
        describe_fit(trait, cohort, classes, memberships, solution, options.solver_options, bayes_result)
        | extra_metadata
    )
    metadata["provenance"] |= {
        "arguments": provenance.describe_arguments(checked, options),
        "checksums": checksums or provenance.compute_checksums(cohort, [checked])[0],
    }
    described_samples = checked.stages.get_described_samples(job)
    variants, metadata["calibration"] = calibrate_model(cohort, *described_samples, solution, variants)
    return Model(variants, effects, cohort.genotypes.build, metadata)


def _sample_posterior(
    cohort: Cohort,
    checked: CheckedJob,
    classes: dict[str, np.ndarray],
    options: FitOptions,
    checkpoint: TraitCheckpoint | None,
) -> tuple[BayesResult, dict[str, Any]]:
    """Fit the GWAS and then the cohort. Return XP-Bayes's result, and the further globals of its stages."""
    assert options.sampler_options
    job, annotations = checked.job, checked.annotations
    prior_inputs = gwas_priors.build_prior_inputs(
        {name: (checked.memberships[name].statistics, checked.references[name]) for name in job.studies},
        cohort,
        options.solver_options.seed,
        annotated_trait=gwas_priors.AnnotatedTrait(annotations, job.sample_indices, job.trait)
        if annotations
        else None,
    )
    fit_mixture = partial(
        bayes.fit_mixture,
        cohort,
        classes=classes,
        solver_options=options.solver_options,
        chain_count=bayes.get_chain_count(options.sampler_options),
        checkpoint=checkpoint,
    )
    return checked.stages.run(cohort, job, prior_inputs, fit_mixture)


def _select_distinct_classes(
    requested_classes: dict[str, np.ndarray], variant_count: int
) -> dict[str, np.ndarray]:
    """Return the class `all`, and each requested class that is neither empty nor a duplicate."""
    classes = {"all": np.arange(variant_count)}
    for name, indices in requested_classes.items():
        duplicate = next((other for other in classes if np.array_equal(classes[other], indices)), None)
        if len(indices) and not duplicate:
            classes[name] = indices
        else:
            reason = f"has the same variants as {duplicate}" if duplicate else "is empty"
            logger.warning(f"{name} {reason}, and is left out of the model")
    if requested_classes and len(classes) == 1:
        logger.info("this is the one-class model, GBLUP")
    return classes
