"""Run a fit: prepare the jobs, check all of them, and only then solve each and build its model."""

import logging
import traceback
from contextlib import ExitStack, nullcontext
from functools import partial
from importlib.metadata import version
from typing import TypeAlias

from ..genotypes.cohort import Cohort
from ..genotypes.opening import GenotypeInput
from ..model.table import Model
from ..runtime import lockstep, resources
from ..runtime.lazy_hail import hl
from . import bayes, execution_plan, provenance
from .checkpoint import TraitCheckpoint, open_checkpoint, read_saved_inputs
from .job_checks import CheckedJob, check_job, check_jobs
from .jobs import has_multiple_traits, prefix_trait_errors, prepare_jobs
from .ld_reference import open_ld_references
from .options import FitOptions, Phenotype, Phenotypes
from .trait_fit import cross_validate_job, fit_job

logger = logging.getLogger(__name__)

Models: TypeAlias = hl.Table | dict[str, hl.Table]  # a dict for several traits


def fit_models(y: Phenotypes, x: GenotypeInput, options: FitOptions) -> dict[str, Model]:
    """Return a model for each trait, by name.

    If a fit fails, the others still run. The first error is then raised, with their models as `models`.
    """
    if options.checkpoint is not None:
        read_saved_inputs(options.checkpoint)  # rejects another kind of directory before the long work
    with ExitStack() as stack:
        references = open_ld_references(options, stack)
        cohort, jobs = stack.enter_context(prepare_jobs(y, x, options))
        checked = check_jobs(cohort, jobs, options, references, stack)
        checksums = dict(zip(checked, provenance.compute_checksums(cohort, checked.values()), strict=True))
        checkpoints = _open_checkpoints(cohort, checked, checksums, options)
        models, errors = {}, []

        def fit_trait(name: str) -> None:
            try:
                with prefix_trait_errors(name):
                    models[name] = _fit_or_resume_job(
                        cohort, checked[name], options, checkpoints.get(name), checksums[name]
                    )
            except Exception as error:
                if len(checked) > 1:
                    logger.warning(f"{name}: the fit failed ({type(error).__name__})")
                traceback.clear_frames(error.__traceback__)  # the frames reference the failed fit's matrices
                errors.append(error)

        fits = [partial(fit_trait, name) for name in checked]
        for batch in resources.split_range(len(fits), _count_lockstep_traits(cohort, checked, options)):
            # Fits in lockstep restore their own thread limits out of order.
            with resources.limit_blas_threads() if len(fits[batch]) > 1 else nullcontext():
                lockstep.run_in_lockstep(fits[batch])
    models = {name: models[name] for name in checked if name in models}
    if errors:
        vars(errors[0])["models"] = models
        raise errors[0]
    return models


def _count_lockstep_traits(cohort: Cohort, checked: dict[str, CheckedJob], options: FitOptions) -> int:
    """Return the number of traits that share each pass over the genotypes."""
    if not options.sampler_options or len(checked) == 1:
        return 1
    return execution_plan.count_lockstep_traits(
        options.solver_options.engine,
        cohort.shape,
        cohort.get_store().layout.bits,
        max(each.job.count_classes(options.threshold_options) for each in checked.values()) - 1,
        bayes.get_chain_count(options.sampler_options),
    )


def _open_checkpoints(
    cohort: Cohort,
    checked: dict[str, CheckedJob],
    checksums: dict[str, provenance.Checksums],
    options: FitOptions,
) -> dict[str, TraitCheckpoint]:
    """Return each trait's checkpoint, or {} without `options.checkpoint`. A fit may resume on another engine."""
    if options.checkpoint is None:
        return {}
    common_inputs = {
        "engine": None,
        "package version": version("hail-xpblup"),
        "method": "xpbayes" if options.sampler_options else "xpblup",
        "n_chains": options.sampler_options and bayes.get_chain_count(options.sampler_options),
        "reference_genome": cohort.genotypes.build and cohort.genotypes.build.name,
    }
    inputs_by_trait = {
        name: provenance.describe_arguments(job, options)
        | {f"values of {key}": value for key, value in checksums[name].items()}
        | common_inputs
        for name, job in checked.items()
    }
    return open_checkpoint(options.checkpoint, inputs_by_trait)


def _fit_or_resume_job(
    cohort: Cohort,
    checked: CheckedJob,
    options: FitOptions,
    checkpoint: TraitCheckpoint | None,
    checksums: provenance.Checksums,
) -> Model:
    """Return the model in `checkpoint`, or else fit it and save it there."""
    if checkpoint and (model := checkpoint.load_model(cohort.genotypes.build)):
        logger.info(f"{checked.job.trait.name}: the finished model is in the checkpoint")
        return model
    model = fit_job(cohort, checked, options, checkpoint, checksums)
    if checkpoint:
        checkpoint.save_model(model)
    return model


def fit_tables(y: Phenotypes, x: GenotypeInput, options: FitOptions) -> Models:
    """Return the result of `fit_models` as Tables. An error's `models` are converted too."""
    try:
        tables = {name: model.to_table() for name, model in fit_models(y, x, options).items()}
    except Exception as error:
        vars(error)["models"] = {name: model.to_table() for name, model in get_finished_models(error).items()}
        raise
    return tables if has_multiple_traits(y) else tables[""]


def get_finished_models(error: Exception) -> dict[str, Model]:
    """Return the models that `fit_models` attached to `error`, by trait name."""
    return vars(error).get("models", {})


def cross_validate_table(y: Phenotype, x: GenotypeInput, options: FitOptions) -> hl.Table:
    """Cross-validate one trait's candidate thresholds, and return the Table of `cross_validate`."""
    with prepare_jobs(y, x, options) as (cohort, jobs):
        curve = cross_validate_job(cohort, check_job(cohort, jobs[""], options, {}, {}), options)
    fields = ("n_variants", "correlation", "standard_error")
    rows = [
        hl.Struct(threshold=threshold, **{name: curve[name][index] for name in fields})
        for index, threshold in enumerate(curve["thresholds"])
    ]
    ht = hl.Table.parallelize(hl.literal(rows), key="threshold")
    return ht.select_globals(**{name: curve[name] for name in ("best", "rule", "n_folds")})
