"""The first stage of a fit: align each trait, read the cohort, apply sample QC and add principal components."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, XpblupError
from ..genotypes.cohort import Cohort
from ..genotypes.opening import GenotypeInput, as_genotypes, open_source
from ..genotypes.preparation import pack_cohort
from ..genotypes.sources.base import Genotypes
from ..runtime import progress
from ..samples import alignment, quality_control
from ..variants import classes as variant_classes
from ..variants.classes import ClassRule, check_class_name, parse_class_rules
from . import bayes, execution_plan, principal_components
from .fixed_effects import FixedGenetics
from .options import DEFAULT_VARIANT_THRESHOLDS, FitOptions, Phenotype, Phenotypes, ThresholdOptions
from .threshold_selection import (
    check_cross_validation,
    create_gwas_rule,
    list_candidates,
)

logger = logging.getLogger(__name__)


@dataclass
class TraitJob:
    """One trait, with its class rules and fixed genetic effects."""

    trait: alignment.Trait
    studies: dict[str, variant_classes.GwasClass]
    listed_classes: dict[str, ClassRule]
    fixed: FixedGenetics
    sample_indices: np.ndarray  # in the cohort

    def count_classes(self, threshold_options: ThresholdOptions) -> int:
        """Return the maximum number of classes in the model, including `all` and the tiers."""
        return 1 + len(self.studies) * threshold_options.tiers + len(self.listed_classes)


def has_multiple_traits(y: Phenotypes) -> bool:
    return isinstance(y, Mapping | pd.DataFrame)


@contextmanager
def prefix_trait_errors(name: str) -> Iterator[None]:
    """Prefix the trait's `name` to the message of an error that lacks it."""
    try:
        yield
    except XpblupError as error:
        if name and repr(name) not in str(error):
            error.args = (f"Trait {name!r}: {error}",)
        raise


@contextmanager
def prepare_jobs(
    y: Phenotypes, x: GenotypeInput, options: FitOptions
) -> Iterator[tuple[Cohort, dict[str, TraitJob]]]:
    """Yield the cohort, and each trait's job after sample QC, with its principal components."""
    x = open_source(x)
    genotypes = as_genotypes(x)
    phenotypes = {str(name): value for name, value in y.items()} if has_multiple_traits(y) else {"": y}
    if not phenotypes:
        raise InputError("y names no trait.")
    gwas_rules: dict[int, variant_classes.GwasClass] = {}  # by the id of the Table, which traits may share
    jobs = {}
    for name, value in phenotypes.items():
        with prefix_trait_errors(name):
            jobs[name] = _create_job(name, value, set(phenotypes), genotypes, options, gwas_rules)
    with ExitStack() as stack:
        if not isinstance(x, Cohort):
            cohort = stack.enter_context(_pack_cohort(genotypes, jobs.values(), options))
        elif options.thin is not None or options.variant_thresholds not in (
            x.thresholds,
            DEFAULT_VARIANT_THRESHOLDS,
        ):
            raise InputError(
                "A cohort's variants are fixed. Give min_maf, min_call_rate and thin to prepare."
            )
        else:
            cohort = x
        subset = _apply_sample_qc(cohort, jobs)
        has_uncalled_samples = any(job.trait.dropped["low_call_rate"] for job in jobs.values())
        if cohort is not x and has_uncalled_samples and cohort.dropped.get("low_call_rate"):
            logger.info(
                "reading the genotypes again, as samples with few calls lowered the variants' call rates"
            )
            cohort.close()
            cohort = stack.enter_context(_pack_cohort(genotypes, jobs.values(), options))
            subset = quality_control.VariantSubset(cohort)
        for name, job in jobs.items():
            if exclusion_counts := progress.format_counts(job.trait.dropped):
                logger.info(
                    f"{job.trait.name}: {len(job.sample_indices):,} samples used; left out: {exclusion_counts}"
                )
            class_count = 0 if options.sampler_options else job.count_classes(options.threshold_options)
            with prefix_trait_errors(name):
                job.trait = principal_components.add_components(
                    job.trait, cohort, job.sample_indices, subset, options.solver_options, class_count
                )
        del subset  # it may hold a copy of genotypes from Spark
        yield cohort, jobs


def _pack_cohort(genotypes: Genotypes, jobs: Collection[TraitJob], options: FitOptions) -> Cohort:
    """Read the samples of `jobs` into a cohort, and set each job's `sample_indices` in it."""
    sample_indices = np.unique(np.concatenate([job.trait.sample_indices for job in jobs]))
    engine, solver = options.solver_options.engine, options.solver_options.solver
    protected_rules: list[ClassRule] = []
    for job in jobs:
        job.sample_indices = np.searchsorted(sample_indices, job.trait.sample_indices)
        protected_rules += [
            *job.studies.values(),
            *job.listed_classes.values(),
            *job.fixed.get_protected_rules(),
        ]
        # Rejects what cannot fit before the genotypes are read.
        class_count = job.count_classes(options.threshold_options)
        if options.sampler_options:
            bayes.check_size(
                len(job.sample_indices), 0, 2, class_count - 1, bayes.get_chain_count(options.sampler_options)
            )
        else:
            execution_plan.choose_execution_plan(
                engine,
                solver,
                (len(job.sample_indices), 0),
                bits=2,
                class_count=class_count,
                fixed_effect_count=0,
            )
    samples = genotypes.select_samples(sample_indices)
    return pack_cohort(
        samples, options.variant_thresholds, options.thin, list(dict.fromkeys(protected_rules)), engine
    )


def _apply_sample_qc(cohort: Cohort, jobs: Mapping[str, TraitJob]) -> quality_control.VariantSubset:
    """Exclude low-call-rate and duplicate samples from each job. Return the variants that the QC used."""
    with progress.show_progress("Sample QC"):
        subset = quality_control.VariantSubset(cohort)
        checks = subset.check_samples()
    if checks.genome_labels is None:
        logger.warning("the variants are too few, or in too much LD, to check for duplicate genomes")
    for name, job in jobs.items():
        exclusions = checks.find_exclusions(job.sample_indices)
        with prefix_trait_errors(name):
            trait = alignment.exclude_samples(job.trait, exclusions)
        job.sample_indices = job.sample_indices[np.isin(job.trait.sample_indices, trait.sample_indices)]
        job.trait = replace(trait, duplicates_checked=checks.genome_labels is not None)
    return subset


def _create_job(
    name: str,
    y: Phenotype,
    names: set[str],
    genotypes: Genotypes,
    options: FitOptions,
    gwas_rules: dict[int, variant_classes.GwasClass],
) -> TraitJob:
    """Align the trait `name` to `genotypes`, and validate its options. `gwas_rules` is a cache."""

    def select_for_trait(value: Any) -> Any:
        """Return this trait's entry if `value` is a dict keyed by trait name, and otherwise `value`."""
        if not isinstance(value, Mapping) or names.isdisjoint(value):
            return value
        if set(value) != names:
            raise InputError(
                f"A dict by trait must name every trait and nothing else: {', '.join(sorted(names))}."
            )
        return value[name]

    trait = alignment.align_trait(
        y, options.covariates, genotypes, name=name, prevalence=select_for_trait(options.prevalence)
    )
    principal_components.check_pcs(options.solver_options.pcs, len(trait.y))

    sumstats, threshold_options = select_for_trait(options.sumstats), options.threshold_options
    tables = sumstats if isinstance(sumstats, Mapping) else {} if sumstats is None else {"c1": sumstats}
    if not tables and (
        threshold_options.p_threshold is not None
        or threshold_options.locfdr is not None
        or threshold_options.tiers != 1
    ):
        raise InputError("p_threshold, locfdr and tiers apply to sumstats. Give those too.")
    if len(tables) > 1 and list_candidates(threshold_options):
        raise InputError("Cross-validation takes one GWAS at a time. Give the others as classes.")
    listed_classes = parse_class_rules(select_for_trait(options.classes))
    for study in tables:
        check_class_name(study)
        if any(other == study or other.startswith(f"{study}_tier") for other in listed_classes):
            raise InputError(f"sumstats defines the class {study}. Give your own class another name.")
    if list_candidates(threshold_options):
        check_cross_validation(len(trait.y), options.solver_options)
    for table in tables.values():
        if id(table) not in gwas_rules:
            gwas_rules[id(table)] = create_gwas_rule(threshold_options, table, genotypes.build)
    studies = {study: gwas_rules[id(table)] for study, table in tables.items()}
    scores = options.fixed_scores
    per_trait = isinstance(scores, Mapping) and all(isinstance(value, Mapping) for value in scores.values())
    genetics = FixedGenetics(
        select_for_trait(options.fixed_variants),
        select_for_trait(scores) if per_trait else scores,
        genotypes.build,
        threshold_options.chain_file,
    )
    return TraitJob(trait, studies, listed_classes, genetics, trait.sample_indices)
