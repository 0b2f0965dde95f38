"""The second stage of a fit: match each job's input to the cohort and validate it, before any solver runs."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from ..genotypes.cohort import Cohort
from ..stats.annotation_matrix import AnnotationMatrix
from ..stats.lmm import design
from ..variants.classes import ClassMembership, ClassRule
from .annotations import read_annotations
from .bayes_stages import BayesStages, plan_stages
from .corrected_gwas import exclude_cohort
from .fixed_effects import FixedTerms
from .jobs import TraitJob, prefix_trait_errors
from .ld_reference import LdReference
from .options import FitOptions
from .sample_overlap import warn_unchecked_classes
from .threshold_selection import split_into_tiers


@dataclass
class CheckedJob:
    """A job whose input is matched to the cohort and has passed every check."""

    job: TraitJob  # its trait has all fixed effects
    fixed_terms: FixedTerms | None
    memberships: dict[str, ClassMembership]  # what each rule selects at its loosest threshold
    metadata: dict[str, Any]  # further globals of the model
    references: dict[str, LdReference | None]  # by GWAS
    input_statistics: dict[str, pd.DataFrame]  # by GWAS, before any overlap is subtracted
    stages: BayesStages = field(default_factory=BayesStages)
    annotations: AnnotationMatrix | None = None


def check_jobs(
    cohort: Cohort,
    jobs: Mapping[str, TraitJob],
    options: FitOptions,
    references: Mapping[str, LdReference],
    stack: ExitStack,
) -> dict[str, CheckedJob]:
    """Check all `jobs`, and read the input that they share once. The result is valid until `stack` closes."""
    membership_cache: dict[ClassRule, ClassMembership] = {}
    checked = {}
    for name, job in jobs.items():
        with prefix_trait_errors(name):
            checked[name] = check_job(cohort, job, options, references, membership_cache)
    warn_unchecked_classes(dict.fromkeys(name for job in jobs.values() for name in job.listed_classes))
    source = options.sampler_options.annotations if options.sampler_options else None
    annotations = (
        None if source is None else read_annotations(source, cohort.variants, cohort.genotypes.build)
    )
    stages = plan_stages(cohort, {name: each.job for name, each in checked.items()}, options, stack)
    return {
        name: replace(each, annotations=annotations, stages=stages[name]) for name, each in checked.items()
    }


def check_job(
    cohort: Cohort,
    job: TraitJob,
    options: FitOptions,
    references: Mapping[str, LdReference],
    membership_cache: dict[ClassRule, ClassMembership],
) -> CheckedJob:
    """Match a job's classes, fixed effects and LD references to `cohort`. Raise if any is unusable."""
    variants, build = cohort.variants, cohort.genotypes.build
    checked_trait = None if options.allow_overlap else job.trait
    if terms := job.fixed.compute_terms(
        cohort, job.sample_indices, options.solver_options.engine, checked_trait
    ):
        fixed_effects = job.trait.fixed.with_genetic_columns(terms.values, terms.names)
        design.check_design_matrix(fixed_effects, job.trait.y)
        job = replace(job, trait=replace(job.trait, fixed=fixed_effects))
    rules: dict[str, ClassRule] = {**job.studies, **job.listed_classes}
    for rule in rules.values():
        if rule not in membership_cache:
            membership_cache[rule] = rule.match_variants(variants, build)
    memberships = {name: membership_cache[rule] for name, rule in rules.items()}

    metadata: dict[str, Any] = {}
    study_references = {name: references.get(name) or references.get(job.trait.name) for name in job.studies}
    job = replace(job, studies=dict(job.studies))
    input_statistics = {name: memberships[name].statistics for name in job.studies}
    for name, study in job.studies.items():
        # Raises if the GWAS lacks the statistics that the tiers need.
        split_into_tiers(options.threshold_options, name, memberships[name], cohort)
        job.studies[name], memberships[name], metadata.setdefault("overlap", {})[name] = exclude_cohort(
            cohort, job.sample_indices, job.trait, name, study, memberships[name], options
        )
        statistics = memberships[name].statistics
        assert statistics is not None
        if (reference := study_references[name]) and statistics["sign"].any():
            reference.check_variants(cohort)
        if len(job.studies) == 1 and (locfdr_fit := job.studies[name].get_locfdr_fit()):
            metadata["locfdr_fit"] = locfdr_fit
    return CheckedJob(job, terms, memberships, metadata, study_references, input_statistics)
