"""XP-Bayes: the posterior of the variant effects, given a cohort, a trait and informative priors."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from ..errors import InputError
from ..genotypes.cohort import Cohort
from ..genotypes.standardized import StandardizedGenotypes
from ..runtime import progress, resources
from ..samples.alignment import Trait
from ..stats.lmm import matrix_free
from ..stats.mixture import posterior, summary
from ..stats.mixture.chain import InformativePrior
from ..stats.mixture.sampler import Sampler, approximate_held_out_scores
from ..stats.mixture.score_set import ScoreSet
from ..stats.mixture.target import Slab, TargetData
from ..stats.regression import project_out
from . import blup, execution_plan, gwas_priors
from .checkpoint import SamplerCheckpoint, TraitCheckpoint, compute_array_checksum
from .options import SamplerOptions, SolverOptions
from .result import BayesResult, Solution
from .workspace import Workspace

logger = logging.getLogger(__name__)

MAX_SAMPLES, MAX_VARIANTS, MAX_COMPONENT_GROUPS = 1_000_000, 20_000_000, 20
_DEFAULT_CHAIN_COUNT = 4
_MAX_COMPONENT_VARIANTS = 20_000  # from which the leading principal components are computed


def get_chain_count(options: SamplerOptions) -> int:
    """Return the validated `n_chains`, or the default, which is the same on every machine."""
    if options.n_chains is None:
        return _DEFAULT_CHAIN_COUNT
    if not isinstance(options.n_chains, int | np.integer) or not 2 <= options.n_chains <= 64:
        raise InputError(f"n_chains must be an integer from 2 to 64, not {options.n_chains!r}.")
    return int(options.n_chains)


def check_size(sample_count: int, variant_count: int, bits: int, group_count: int, chain_count: int) -> int:
    """Return the capacity of the active set. Raise if the fit exceeds XP-Bayes's limits or the available memory."""
    if sample_count > MAX_SAMPLES or variant_count > MAX_VARIANTS or group_count > MAX_COMPONENT_GROUPS:
        raise InputError(
            f"XP-Bayes takes at most {MAX_SAMPLES:,} samples, {MAX_VARIANTS:,} variants, and "
            f"{MAX_COMPONENT_GROUPS} GWAS and classes together; this fit has {sample_count:,}, {variant_count:,} "
            f"and {group_count}. Use fewer (see `thin`), or xpblup."
        )
    return execution_plan.choose_capacity((sample_count, variant_count), bits, group_count, chain_count)


def fit_mixture(
    cohort: Cohort,
    sample_indices: np.ndarray,
    trait: Trait,
    classes: dict[str, np.ndarray],
    external: gwas_priors.PriorInputs,
    solver_options: SolverOptions,
    chain_count: int,
    score_set: ScoreSet | None = None,
    checkpoint: TraitCheckpoint | None = None,
) -> BayesResult:
    """Sample the posterior of the variant effects, and summarize it.

    Each of `classes` is a component group, and the first has all variants. Each of `external.by_group` has
    a class of its name, which may be empty, and `score_set` has the class `score_set.GROUP_NAME`. The sampler
    resumes from `checkpoint`, and saves its state there.
    """
    shape, bits = (len(sample_indices), cohort.shape[1]), cohort.get_store().layout.bits
    capacity = check_size(*shape, bits, len(classes) - 1, chain_count)
    sampler_checkpoint = checkpoint.open_next_sampler() if checkpoint else None
    if saved_state := sampler_checkpoint.load_state() if sampler_checkpoint else None:
        capacity = int(saved_state["capacity"])
        execution_plan.require_sampler_memory(
            shape, bits, len(classes) - 1, chain_count, capacity, "Resume on a driver as large as the first."
        )
    plan = execution_plan.choose_sampler_plan(solver_options.engine, shape, capacity)
    logger.info(f"XP-Bayes with {chain_count} chains on the {plan.engine} engine ({plan.reason})")
    workspace = Workspace(cohort, sample_indices, plan, solver_options)
    z = workspace.standardize(classes["all"]).drop_other_samples()
    names, prior_inputs, fixed = list(classes), external.by_group, trait.fixed
    frequency = cohort.variants["allele_frequency"].to_numpy()
    heterozygosity = 2 * frequency * (1 - frequency)

    # One BLAS thread also keeps the rounding independent of the number of cores.
    with resources.limit_blas_threads():
        with progress.show_progress("Scores and association statistics"):
            target, trait_scale, score_deviations = _build_target(z, trait, names, external, score_set)
            prior = posterior.build_mixture_prior(
                target,
                z.to_reproducible(),
                z.to_reproducible().compute_sums_of_squares("variant"),
                heterozygosity,
                _list_informative_priors(classes, external),
                external.odds_weight,
                capacity,
            )
            components = _compute_leading_components(z, capacity, solver_options.seed)
        sampler = Sampler(
            target, prior, z, components, capacity, chain_count, solver_options.seed, resources.map_in_threads
        )
        _run_sampler(sampler, solver_options.max_iterations, sampler_checkpoint, saved_state)
        with progress.show_progress("Polygenic background"):
            estimates = posterior.pool_chains(sampler)
    effects = trait_scale * estimates.effects
    genetic_values = z.multiply(effects.sum(axis=1, keepdims=True))[:, 0]
    fit = summary.to_reml_fit(estimates, trait.y - genetic_values, fixed.matrix, trait_scale)
    fixed_scores = fixed.matrix[:, fixed.genetic_columns] @ fit.fixed_effects[fixed.genetic_columns]
    liability_fit = None
    if trait.prevalence is not None:
        held_out = approximate_held_out_scores(genetic_values, fit.py) + fixed_scores
        multiply_by_grm = partial(matrix_free.multiply_by_grm, z)
        liability_fit = blup.fit_liability(
            workspace, [multiply_by_grm], [classes["all"]], trait, fixed, held_out
        )
    per_allele = list(effects.T / np.sqrt(heterozygosity))
    solution = Solution(
        fit,
        fixed,
        per_allele,
        workspace.plan,
        blup.compute_ancestry_fraction(components, genetic_values + fixed_scores),
        liability_fit,
    )

    mixture = summary.summarize_architecture(estimates, names) | external.metadata
    if prior_inputs:
        mixture["studies"] = {}
    for name, inputs in prior_inputs.items():
        group_index = names.index(name)
        first_score = np.flatnonzero(target.score_groups == group_index)[:1]
        reliability = score_deviations[first_score] ** 2 / inputs.expected_sum_of_squares
        mixture["studies"][name] = {
            **inputs.metadata,
            **summary.summarize_gwas_agreement(estimates, group_index, first_score, reliability),
        }
    return BayesResult(
        solution,
        estimates.inclusion_probability,
        summary.summarize_convergence(estimates),
        mixture,
        estimates.sparse_mean,
        estimates.sparse_second_moment,
        estimates.score_coefficients[target.score_weights.shape[1] :],
    )


def _list_informative_priors(
    classes: dict[str, np.ndarray], external: gwas_priors.PriorInputs
) -> list[InformativePrior]:
    """Return a prior for each class but the first, and those of `external`. Omit any without variants."""
    names = list(classes)
    priors = [gwas_priors.build_class_prior(classes[name], names.index(name)) for name in names[1:]]
    priors += [
        replace(prior, group=names.index(name))
        for name, inputs in external.by_group.items()
        for prior in inputs.priors
    ]
    return [prior for prior in priors if len(prior.variant_indices)]


def _build_target(
    z: StandardizedGenotypes,
    trait: Trait,
    group_names: list[str],
    external: gwas_priors.PriorInputs,
    score_set: ScoreSet | None,
) -> tuple[TargetData, float, np.ndarray]:
    """Return the sampler's data, and the standard deviations by which it divided the trait and each score."""
    sample_count, variant_count = z.shape
    by_group = external.by_group
    weights = np.array([score for inputs in by_group.values() for score in inputs.scores], np.float32)
    weights = weights.reshape(-1, variant_count).T
    score_groups = np.array(
        [group_names.index(name) for name in by_group for _ in by_group[name].scores], int
    )
    basis = np.linalg.qr(trait.fixed.matrix)[0]
    y = project_out(basis, trait.y)
    trait_scale = float(_compute_standard_deviation(y, basis))
    scores = z.to_reproducible().multiply(weights) if weights.size else np.empty((sample_count, 0))
    if score_set:
        scores = np.hstack([scores, score_set.values])
        set_groups = np.full(score_set.values.shape[1], group_names.index(score_set.GROUP_NAME))
        score_groups = np.append(score_groups, set_groups)
    # A score that the covariates already explain gets a scale of infinity, and so no weight.
    deviations = _compute_standard_deviation(project_out(basis, scores), basis)
    scale = np.where(deviations > 1e-4 * scores.std(axis=0), deviations, np.inf)
    own_scale, set_scale = np.split(scale, [weights.shape[1]])
    weights /= own_scale
    slabs: dict[int, Slab] = {}
    for name, inputs in by_group.items():
        indices = np.flatnonzero(score_groups == group_names.index(name))
        slabs |= {int(indices[i]): slab for i, slab in inputs.build_score_slabs(scale[indices]).items()}
    target = TargetData(
        y / trait_scale,
        basis,
        scores / scale,
        weights,
        score_groups,
        len(group_names),
        slabs,
        external.estimate_heritability(),
    )
    if score_set:
        target.combine_set_weights = lambda coefficients: score_set.combine_weights(coefficients / set_scale)
    return target, trait_scale, deviations


def _compute_leading_components(z: StandardizedGenotypes, capacity: int, seed: int) -> np.ndarray:
    """Approximate the top principal components from evenly spaced variants, on the driver."""
    count = min(capacity, _MAX_COMPONENT_VARIANTS)
    subset = z.select_variants(np.arange(count) * z.shape[1] // count).to_local()
    return blup.compute_leading_components(partial(matrix_free.multiply_by_grm, subset), subset.shape, seed)


def _run_sampler(
    sampler: Sampler,
    max_iterations: int,
    checkpoint: SamplerCheckpoint | None,
    saved_state: dict[str, np.ndarray] | None,
) -> None:
    """Run `sampler` from `saved_state`, if any. Show its progress, and save its state to `checkpoint`."""
    target = sampler.target
    inputs = {"capacity": np.array(sampler.capacity)}
    if checkpoint:  # another processor may round the principal components or the GWAS's fit differently
        inputs["checksum"] = compute_array_checksum(
            [target.y, target.basis, target.scores, sampler.prior.variants.odds_weight]
        )
    if saved_state and np.array_equal(saved_state["checksum"], inputs["checksum"]):
        sampler.set_state(saved_state)
        logger.info(f"resuming after MCMC iteration {sampler.iteration_count}")
    elif saved_state:
        logger.warning(
            "the priors or covariates differ numerically from the checkpoint's, so sampling restarts"
        )
    if saved_state:
        saved_state.clear()  # frees its memory
    first_iteration = sampler.iteration_count

    def count_iterations() -> int:
        return sampler.estimate_final_iteration(max_iterations) - first_iteration

    def finish_iteration() -> None:
        advance(1, count_iterations())
        if checkpoint and (checkpoint.is_save_due() or sampler.is_converged()):
            checkpoint.save_state(sampler.get_state() | inputs)

    with progress.show_progress("Sampling", count_iterations()) as advance:
        sampler.run(max_iterations, finish_iteration)


def _compute_standard_deviation(residuals: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the standard deviation of each column of `residuals`, from which `basis` was projected out."""
    return np.sqrt((residuals**2).sum(axis=0) / (len(basis) - basis.shape[1]))
