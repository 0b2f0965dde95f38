"""The argument `target`: train on everyone, and predict for some of the samples. docs/target.md has the method.

A pooled fit finds causal variants best, but only where the effects are shared. A fit of the target alone, with
the other samples' posterior as its prior, adapts to any difference. The result is a weighted mean of the two.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from ..errors import InputError
from ..genotypes.cohort import Cohort
from ..samples.alignment import Trait
from ..samples.quality_control import VariantSubset
from ..stats.evaluation.disclosure import suppress_small_count
from ..stats.lmm import design
from ..stats.mixture.informative_priors import GwasPosterior
from ..stats.regression import Regression
from .gwas_priors import GwasPriorInputs
from .result import BayesResult
from .variant_subsets import standardize_in_place

logger = logging.getLogger(__name__)

GROUP_NAME = "other_samples"
MIN_SAMPLE_COUNT = 50
# The pooled fit's weight rises linearly between these slopes of the trait in the other samples' score.
_SLOPE_RANGE, _MAX_POOLED_WEIGHT = (0.05, 0.85), 0.75
_SLOPE_GRID = np.linspace(0, 1.2, 121)  # a flat prior

# Sample indices in the cohort, their trait, and the prior from the other samples, if any → the fit.
FitFunction = Callable[[np.ndarray, Trait, GwasPriorInputs | None], BayesResult]


@dataclass
class SampleGroup:
    """Some samples of a fit, and their trait, which has only the fixed effects that they can estimate."""

    sample_indices: np.ndarray  # in the cohort
    trait: Trait
    columns: np.ndarray  # those fixed effects, among the whole trait's


@dataclass
class TargetSplit:
    """A trait's samples: all, the target, and the others without the target's close relatives."""

    pooled: SampleGroup
    target: SampleGroup
    others: SampleGroup
    is_target: np.ndarray  # over `pooled`


def split_samples(
    cohort: Cohort, sample_indices: np.ndarray, trait: Trait, is_target: np.ndarray
) -> TargetSplit | None:
    """Split `sample_indices` by the mask `is_target`. Return None if too few of them are outside the target."""
    if is_target.sum() < MIN_SAMPLE_COUNT:
        raise InputError(
            f"target has under {MIN_SAMPLE_COUNT} of the {len(is_target):,} samples that have {trait.name!r} and "
            "every covariate. Name more samples, or leave target out."
        )
    is_other = ~is_target
    if is_other.sum() >= MIN_SAMPLE_COUNT:
        # Relatives share environment, so a score trained on them would seem to carry over to the target.
        is_other[~is_target] = ~VariantSubset(cohort).find_relatives(
            sample_indices[is_target], sample_indices[~is_target]
        )
    if is_other.sum() < MIN_SAMPLE_COUNT:
        logger.warning(
            f"{trait.name}: under {MIN_SAMPLE_COUNT} samples are outside target and unrelated to it, so all "
            "samples are fitted as one group."
        )
        return None
    with_indicator = replace(
        trait, fixed=trait.fixed.with_columns(is_target[:, None].astype(float), "target")
    )
    return TargetSplit(
        _select_group(sample_indices, with_indicator, np.ones_like(is_target), "the cohort"),
        _select_group(sample_indices, trait, is_target, "target"),
        _select_group(sample_indices, trait, is_other, "the samples outside target"),
        is_target,
    )


def _select_group(
    sample_indices: np.ndarray, trait: Trait, mask: np.ndarray, description: str
) -> SampleGroup:
    """Return the samples in `mask`. A covariate such as an ancestry label is constant there, and is dropped."""
    matrix, y = trait.fixed.matrix[mask], trait.y[mask]
    columns = _find_independent_columns(matrix)
    fixed = design.DesignMatrix(
        matrix[:, columns],
        [trait.fixed.names[column] for column in columns],
        np.flatnonzero(np.isin(columns, trait.fixed.genetic_columns)).tolist(),
    )
    try:
        design.check_design_matrix(fixed, y)
        if np.isin(y, (0, 1)).all() and min(y.sum(), len(y) - y.sum()) < design.MIN_GROUP_SIZE:
            raise InputError(f"There are under {design.MIN_GROUP_SIZE} cases or controls. Leave target out.")
    except InputError as error:
        raise InputError(f"Cannot fit {trait.name!r} in {description}. {error}") from None
    covariates = None if trait.covariates is None else trait.covariates[mask]
    subset = replace(
        trait, sample_indices=trait.sample_indices[mask], y=y, fixed=fixed, covariates=covariates
    )
    return SampleGroup(sample_indices[mask], subset, columns)


def _find_independent_columns(matrix: np.ndarray) -> np.ndarray:
    """Return the intercept's index, 0, and those of the columns that the preceding ones do not determine."""
    columns, basis = [0], np.empty((len(matrix), 0))
    for index in np.flatnonzero(np.ptp(matrix, axis=0) > 0):
        centered = matrix[:, index] - matrix[:, index].mean()
        residual = centered - basis @ (basis.T @ centered)
        if np.linalg.norm(residual) > 1e-5 * np.linalg.norm(centered):
            columns.append(int(index))
            basis = np.column_stack([basis, residual / np.linalg.norm(residual)])
    return np.array(columns)


def fit_for_target(
    cohort: Cohort, split: TargetSplit, trait: Trait, fit: FitFunction
) -> tuple[BayesResult, dict[str, Any]]:
    """Return the result for the target samples, with all the fixed effects of `trait`, and the global `target`."""
    target, frequency = split.target, cohort.variants["allele_frequency"].to_numpy()
    deviation, all_variants = np.sqrt(2 * frequency * (1 - frequency)), np.arange(cohort.shape[1])
    z = standardize_in_place(cohort, all_variants, target.sample_indices)
    matrix, genetic_columns = trait.fixed.matrix[split.is_target], trait.fixed.genetic_columns

    def get_fixed_effects(result: BayesResult, group: SampleGroup) -> np.ndarray:
        return np.bincount(group.columns, result.solution.fit.fixed_effects, matrix.shape[1] + 1)[:-1]

    def compute_scores(result: BayesResult) -> np.ndarray:
        return z.multiply((sum(result.solution.effects) * deviation)[:, None])[:, 0]

    logger.info(f"{trait.name}: fitting the {len(split.others.sample_indices):,} samples outside target")
    others = fit(split.others.sample_indices, split.others.trait, None)
    slope, standard_error = _estimate_slope(compute_scores(others), target.trait)
    weight = compute_pooled_weight(slope, standard_error)
    prior = _build_prior(others, deviation)
    del others
    logger.info(f"{trait.name}: fitting the {len(target.sample_indices):,} samples of target")
    result = fit(target.sample_indices, target.trait, prior)
    solution, fixed_effects = result.solution, get_fixed_effects(result, target)
    effects, inclusion_probability = solution.effects, result.inclusion_probability
    residuals = solution.fit.py * solution.fit.variances[-1]
    if weight:
        logger.info(f"{trait.name}: fitting all samples together, for a weight of {weight:.2f}")
        pooled = fit(split.pooled.sample_indices, split.pooled.trait, None)
        effects = [a + weight * (b - a) for a, b in zip(effects, pooled.solution.effects, strict=True)]
        inclusion_probability += weight * (pooled.inclusion_probability - inclusion_probability)
        genetic_change = weight * (get_fixed_effects(pooled, split.pooled) - fixed_effects)[genetic_columns]
        fixed_effects[genetic_columns] += genetic_change
        residuals -= weight * (compute_scores(pooled) - compute_scores(result))
        residuals -= matrix[:, genetic_columns] @ genetic_change
        covariate_columns = np.setdiff1d(target.columns, genetic_columns)
        covariate_change = np.linalg.lstsq(matrix[:, covariate_columns], residuals, rcond=0)[0]
        fixed_effects[covariate_columns] += covariate_change
        residuals -= matrix[:, covariate_columns] @ covariate_change
        result.score_coefficients += weight * (pooled.score_coefficients - result.score_coefficients)

    names = [name if index in target.columns else None for index, name in enumerate(trait.fixed.names)]
    solution = replace(
        solution,
        effects=effects,
        fixed=design.DesignMatrix(matrix, names, genetic_columns),
        fit=replace(
            solution.fit,
            fixed_effects=fixed_effects,
            fixed_effect_errors=np.bincount(target.columns, solution.fit.fixed_effect_errors, len(names)),
            py=residuals / solution.fit.variances[-1],
        ),
    )
    other_count = int(np.sum(~split.is_target))
    metadata = {
        "n_target": len(target.sample_indices),
        "n_other": other_count,
        "n_relatives": suppress_small_count(other_count - len(split.others.sample_indices)),
        "slope": {"estimate": slope, "standard_error": standard_error},
        "pooled_weight": weight,
    }
    return replace(result, solution=solution, inclusion_probability=inclusion_probability), metadata


def compute_pooled_weight(slope: float, standard_error: float) -> float:
    """Return the posterior mean of the pooled fit's weight, to two decimals, given the estimate of the slope."""
    posterior = special.softmax(-(((_SLOPE_GRID - slope) / standard_error) ** 2) / 2)
    return round(float(posterior @ np.interp(_SLOPE_GRID, _SLOPE_RANGE, (0, _MAX_POOLED_WEIGHT))), 2)


def _estimate_slope(scores: np.ndarray, trait: Trait) -> tuple[float, float]:
    """Return the slope of `trait` in `scores` and its standard error. It is 1 if the effects carry over fully."""
    regression = Regression(trait.fixed.matrix)
    scores, y = regression.compute_residuals(scores), regression.compute_residuals(trait.y)
    sum_of_squares = max(scores @ scores, 1e-12 * y @ y)
    slope = scores @ y / sum_of_squares
    residual_variance = np.sum((y - slope * scores) ** 2) / (regression.residual_df - 1)
    return float(slope), float(np.sqrt(residual_variance / sum_of_squares))


def _build_prior(others: BayesResult, deviation: np.ndarray) -> GwasPriorInputs:
    """Return the other samples' posterior as the target's prior. `deviation` is each variant's standard deviation."""
    posterior = GwasPosterior(others.inclusion_probability, others.sparse_mean, others.sparse_second_moment)
    prior = posterior.to_informative_prior(np.arange(len(deviation)), np.zeros(len(deviation)))
    genetic_variance = float(others.solution.fit.variances[:-1].sum())
    return GwasPriorInputs([prior], [sum(others.solution.effects) * deviation], genetic_variance)
