"""The stage after either solver: the loadings and the global `calibration`. docs/calibration.md gives the method."""

from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from ..genotypes.cohort import Cohort
from ..genotypes.standardized import StandardizedGenotypes, compute_standardized_values
from ..model.table import MARKER_COLUMN, get_loading_columns
from ..runtime import progress
from ..samples.alignment import Trait
from ..scoring import packed
from ..stats import population_structure
from ..stats.calibration import ancestry, distribution, risk
from ..stats.calibration.parameters import LOADING_UNIT, Calibration, compute_effect_sums
from ..stats.lmm import dense
from ..stats.lmm.design import MIN_GROUP_SIZE
from .result import Solution

_MAX_MARKERS = 10_000
_MIN_MARKER_MAF = 0.05
_NON_AUTOSOMAL = r"(?i)(chr)?(X|Y|XY|MT?|2[3-6])"  # haploid calls would count as distance from training


@dataclass
class _CohortAncestry:
    """The ancestry components of a cohort, which all its traits share."""

    marker_indices: np.ndarray
    loadings: np.ndarray  # (variants, components)
    # One row for each sample:
    coordinates: np.ndarray  # as if the sample had not contributed to the loadings
    distances: np.ndarray  # from the mean genotype
    mean_squares: np.ndarray  # of the standardized genotypes


_ANCESTRY_BY_COHORT: WeakKeyDictionary[Cohort, _CohortAncestry] = WeakKeyDictionary()


def calibrate_model(
    cohort: Cohort, sample_indices: np.ndarray, trait: Trait, solution: Solution, variants: pd.DataFrame
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return `variants` with the ancestry columns, and the global `calibration`.

    `variants` has the model's final effects and frequencies, and starts with the variants of `cohort`.
    """
    with progress.show_progress("Calibration"):
        if cohort not in _ANCESTRY_BY_COHORT:
            _ANCESTRY_BY_COHORT[cohort] = _compute_ancestry(cohort)
        cohort_ancestry = _ANCESTRY_BY_COHORT[cohort]
        calibration = _fit_calibration(cohort_ancestry, sample_indices, trait, solution, variants)
    loadings = np.rint(cohort_ancestry.loadings / LOADING_UNIT).astype(np.int16)
    loadings = np.pad(loadings, ((0, len(variants) - len(loadings)), (0, 0)))
    columns = dict(zip(get_loading_columns(loadings.shape[1]), loadings.T, strict=True))
    is_marker = np.isin(np.arange(len(variants)), cohort_ancestry.marker_indices)
    return variants.assign(**{MARKER_COLUMN: is_marker}, **columns), calibration.to_dict()


def _fit_calibration(
    cohort_ancestry: _CohortAncestry,
    sample_indices: np.ndarray,
    trait: Trait,
    solution: Solution,
    variants: pd.DataFrame,
) -> Calibration:
    """Fit the score's distribution, its error and the risk to approximate leave-one-out scores."""
    coordinates, weights = cohort_ancestry.coordinates[sample_indices], np.ones(len(sample_indices))
    space = ancestry.fit_ancestry_space(
        coordinates,
        cohort_ancestry.distances[sample_indices],
        cohort_ancestry.loadings[cohort_ancestry.marker_indices],
        len(cohort_ancestry.coordinates),
    )
    squares = cohort_ancestry.mean_squares[sample_indices] - 2 * space.compute_explained_distances(
        coordinates
    )
    genotype_variance = distribution.fit_variance_model(np.maximum(squares, 0.05), coordinates, weights)

    fit, genetic_columns = solution.fit, solution.fixed.genetic_columns
    covariate_effects = np.where(
        np.isin(np.arange(len(fit.fixed_effects)), genetic_columns), 0, fit.fixed_effects
    )
    scores = trait.y - solution.fixed.matrix @ covariate_effects - fit.variances[-1] * fit.py
    held_out, error_variance = distribution.estimate_held_out_scores(
        scores,
        fit.py,
        fit.variances[-1],
        genotype_variance.predict(coordinates),
        len(fit.fixed_effects) - len(genetic_columns),
        len(genetic_columns),
    )
    held_out *= variants["effect"].any()  # without effects, they are rounding errors
    genetic_variance_error = float(np.sqrt(max(fit.covariance[:-1, :-1].sum(), 0)))

    risk_model, status_weights = None, weights
    if trait.prevalence is not None:
        assert trait.covariates is not None
        predictors = np.column_stack([held_out, coordinates])
        risk_model, weights = risk.fit_risk_model(predictors, trait.covariates, trait.y, trait.prevalence)
        status_weights = risk.compute_sampling_weights(trait.y, trait.y.mean(), trait.prevalence)
    error_mean, error_variance = distribution.estimate_error_moments(
        distribution.compute_positive_mean(error_variance, genetic_variance_error),
        fit.variances[-1],
        fit.py,
        status_weights,
    )
    return Calibration(
        effect_sums=compute_effect_sums(
            variants["effect"].to_numpy(), variants["allele_frequency"].to_numpy()
        ),
        ancestry=space,
        score=distribution.fit_score_distribution(held_out, coordinates, weights),
        genotype_variance=genotype_variance,
        error_mean=error_mean,
        error_variance=error_variance,
        risk=risk_model,
    )


def _compute_ancestry(cohort: Cohort) -> _CohortAncestry:
    """Find the components among the markers, and regress every variant on them in one pass."""
    (sample_count, variant_count), variants = cohort.shape, cohort.variants
    frequency, store = variants["allele_frequency"].to_numpy(), cohort.get_store()
    dtype = np.float32 if dense.is_large_cohort(sample_count) else np.float64

    def standardize(indices: np.ndarray) -> StandardizedGenotypes:
        values = compute_standardized_values(frequency[indices]).astype(dtype)
        return StandardizedGenotypes(store.select_variants(indices), values, np.arange(sample_count))

    maf = np.minimum(frequency, 1 - frequency)
    is_masked = 2 * sample_count * maf < MIN_GROUP_SIZE - 1e-9
    marker_indices = _select_markers(variants, (maf >= _MIN_MARKER_MAF) & ~is_masked)
    markers = standardize(marker_indices).to_local()
    halves = [
        replace(
            markers,
            store=markers.store.select_variants(np.arange(len(marker_indices))[span]),
            values=markers.values[span],
        )
        for span in population_structure.split_genome(variants["contig"].to_numpy()[marker_indices])
    ]
    components = ancestry.find_components(markers, halves)

    loadings, coordinates = np.zeros((variant_count, components.shape[1])), components
    if components.size:
        loadings = standardize(np.arange(variant_count)).multiply_transposed(components) / sample_count
        loadings = np.where(is_masked[:, None], 0, LOADING_UNIT * np.rint(loadings / LOADING_UNIT))
        # A sample's own genotypes are in the loadings, which draws its projection outward by this much.
        own_part = components * len(marker_indices) / sample_count
        projections = markers.multiply(loadings[marker_indices]) - own_part
        coordinates = ancestry.solve_coordinates(projections, loadings[marker_indices], sample_count)

    distance_terms = ancestry.build_distance_terms(frequency[marker_indices])
    spaced_indices = _space_evenly(np.arange(variant_count))
    return _CohortAncestry(
        marker_indices=marker_indices,
        loadings=loadings,
        coordinates=coordinates,
        distances=packed.compute_mean_terms(markers.store, distance_terms),
        mean_squares=standardize(spaced_indices).compute_sums_of_squares("sample") / len(spaced_indices),
    )


def _select_markers(variants: pd.DataFrame, is_common: np.ndarray) -> np.ndarray:
    """Return the indices of evenly spaced variants, which are common and autosomal if there are any such."""
    contigs = pd.Series(variants["contig"].unique())
    is_autosomal = ~variants["contig"].isin(contigs[contigs.str.fullmatch(_NON_AUTOSOMAL)]).to_numpy()
    candidates = (is_common & is_autosomal, is_common, np.ones(len(variants), bool))
    return _space_evenly(np.flatnonzero(next(filter(np.any, candidates))))


def _space_evenly(indices: np.ndarray) -> np.ndarray:
    count = min(len(indices), _MAX_MARKERS)
    return indices[np.arange(count) * len(indices) // count]
