"""Estimate a cohort's weight in a GWAS from its genotypes, and subtract its contribution from the statistics."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..genotypes.cohort import Cohort
from ..runtime import resources
from ..samples.alignment import Trait
from ..stats import overlap, overlap_removal
from ..stats.regression import Regression
from .variant_subsets import (
    create_reader,
    select_common_variants,
    select_evenly_spaced,
    sort_by_position,
    standardize_in_place,
)

_BATCH_ENTRIES = 2**24
_MAX_UNCONFIRMED_ERROR, _MIN_CONFIRMING_Z = 0.04, 2.0
_FLANKED_WINDOW_COUNT = 96
_FLANK_STEPS = np.repeat([1, 4, 24], [32, 48, 48])  # between the variants sampled on each side of a window


@dataclass
class OverlapResult:
    """The model's global `overlap`. `reason` says why it was not checked. JSON has no NaN, hence zeros."""

    checked: bool = False
    reason: str = ""
    estimate: float = 0.0
    standard_error: float = 0.0
    detected: bool = False
    removed: bool = False


class CovarianceTest:
    """The covariance of a GWAS's z-scores with the cohort's, which needs signed z-scores at null variants.

    `statistics` has a row for each of the cohort's variants.
    """

    def __init__(
        self, cohort: Cohort, sample_indices: np.ndarray, trait: Trait, statistics: pd.DataFrame, seed: int
    ) -> None:
        self._cohort, self._sample_indices, self._trait, self._seed = cohort, sample_indices, trait, seed
        self._statistics = statistics
        self._abs_z, self._sign = statistics["z"].to_numpy(float), statistics["sign"].to_numpy(float)
        self._z = overlap.assign_signs(self._abs_z, self._sign, seed)
        self._common_rows = select_common_variants(cohort.variants, np.isfinite(self._z))
        sizes = statistics["n"].astype(float).where(lambda n: n > 0)
        known_sizes = sizes.iloc[self._common_rows].dropna()
        self._gwas_size = float(known_sizes.quantile(0.6)) if len(known_sizes) else np.nan
        self._relative_size = (sizes / self._gwas_size).fillna(1.0).to_numpy()
        self._profile = self._relative_size**-0.5  # each variant's weight, relative to θ

    def estimate_weight(self) -> OverlapResult:
        """Return the cohort's weight in the GWAS. `removed` is True if it is certain enough to subtract."""
        z, rows, is_signed = self._z, self._common_rows, np.isfinite(self._z)
        if not is_signed.any():
            quantity = "too few" if np.nansum(np.abs(self._sign)) else "no"
            return OverlapResult(reason=f"the GWAS has {quantity} signed effects")
        if not overlap.has_null_variants(z[rows] if len(rows) else z[is_signed]):
            return OverlapResult(reason="the GWAS has only its top hits")
        if len(rows) < overlap.MIN_VARIANTS:
            return OverlapResult(reason=f"under {overlap.MIN_VARIANTS} common variants have signed effects")
        if len(complete_rows := rows[self._relative_size[rows] > 0.9]) >= overlap.MIN_VARIANTS:
            rows = complete_rows  # the cohort may be absent from the others

        sample_count = len(self._sample_indices)
        subset = np.sort(
            np.random.default_rng(self._seed).permutation(sample_count)[: overlap.MAX_SAMPLE_COUNT]
        )
        rows = rows[overlap.select_windows(len(rows), len(subset))]
        reader = create_reader(self._cohort, rows.ravel(), self._sample_indices[subset])
        windows = overlap.LdWindows(reader, rows.shape, self._covariates[subset], self._seed)
        (subset_z,) = windows.compute_z_scores(self._trait.y[subset, None])
        bound = windows.estimate_overlap_bound(
            subset_z, z[rows], genomic_control=overlap.may_have_genomic_control(z[is_signed])
        )
        is_detected = bound.is_overlap(len(subset), self._gwas_size)
        scale = (sample_count / len(subset)) ** 0.5
        bound = replace(bound, estimate=bound.estimate * scale, standard_error=bound.standard_error * scale)

        cohort_z = self._compute_cohort_z(rows.ravel()).reshape(rows.shape)
        result = OverlapResult(True, "", bound.estimate, bound.standard_error, is_detected)
        log_likelihood: overlap_removal.LogLikelihood
        if windows.has_ld:
            regression = self._regress_weight(windows, rows, subset, cohort_z)
            log_likelihood = regression.compute_log_likelihood
            # The bound takes LD beyond its windows for overlap, so a precise regression overrules it.
            if regression.standard_error <= overlap_removal.MAX_STANDARD_ERROR:
                result = OverlapResult(True, "", regression.estimate, regression.standard_error)
            # An imprecise one has few independent segments, and very long LD adds genetics to its intercept.
            if regression.standard_error > _MAX_UNCONFIRMED_ERROR and bound.abs_z_score < _MIN_CONFIRMING_Z:
                return result
        elif is_detected:
            log_likelihood = overlap_removal.create_interval_likelihood(windows, cohort_z, z[rows], bound)
        else:
            return result
        complete_weight = np.sqrt(sample_count / self._gwas_size)
        posterior = overlap_removal.compute_weight_posterior(log_likelihood, complete_weight)
        if posterior.is_removable:
            return OverlapResult(True, "", posterior.estimate, posterior.standard_error, True, True)
        return replace(result, detected=result.detected or posterior.probability > 0.999)

    def subtract_cohort(self, weight: float) -> pd.DataFrame:
        """Return the statistics of the GWAS's other samples, given the cohort's typical `weight` in it."""
        rows = np.flatnonzero(np.isfinite(self._abs_z))
        cohort_z, size = self._compute_cohort_z(rows), self._relative_size[rows]
        # A variant with fewer samples than the cohort's own cannot include it.
        weights = np.where(weight**2 < 1.1 * size, (weight * self._profile[rows]).clip(-1, 1), 0)
        weights *= overlap_removal.estimate_included_fractions(
            np.where(np.isin(rows, self._common_rows), self._z[rows], np.nan), cohort_z, weights, size
        )
        rng = np.random.default_rng(self._seed)
        gwas_z = overlap_removal.impute_signs(self._abs_z[rows], self._sign[rows], cohort_z, weights, rng)
        z = overlap_removal.subtract_cohort(gwas_z, cohort_z, weights)
        statistics = self._statistics.iloc[rows]
        return statistics.assign(
            z=np.abs(z), sign=np.sign(z) * np.isfinite(self._z[rows]), n=statistics["n"] * (1 - weights**2)
        ).dropna(subset="z")

    @property
    def _covariates(self) -> np.ndarray:
        """The fixed effects without the genetic ones, for which a GWAS does not adjust."""
        return np.delete(self._trait.fixed.matrix, self._trait.fixed.genetic_columns, axis=1)

    def _regress_weight(
        self, windows: overlap.LdWindows, rows: np.ndarray, subset: np.ndarray, cohort_z: np.ndarray
    ) -> overlap_removal.WeightRegression:
        """Estimate θ from the windows of variants `rows`, and set the profile of the weights over variants."""
        # A meta-analysis weights by sample size or by inverse variance, which depends on the allele frequency.
        frequency = self._cohort.variants["allele_frequency"].to_numpy()
        ratio = 2 * frequency * (1 - frequency) / self._statistics["heterozygosity"].where(lambda h: h > 0)
        profiles = [self._profile, self._profile * np.sqrt(ratio.fillna(1.0).to_numpy(float))]
        flank_ld_scores = _compute_flank_ld_scores(self._cohort, self._sample_indices[subset], windows, rows)
        gwas_z, rng = self._z[rows], np.random.default_rng(self._seed)
        for _ in range(1 if self._sign[rows].all() else 3):  # stochastic EM for the unknown signs
            regression = overlap_removal.regress_weight(
                windows, cohort_z, gwas_z, [profile[rows] for profile in profiles], flank_ld_scores
            )
            weights = regression.estimate * profiles[regression.profile_index][rows]
            gwas_z = overlap_removal.impute_signs(self._abs_z[rows], self._sign[rows], cohort_z, weights, rng)
        self._profile = profiles[regression.profile_index]
        return regression

    def _compute_cohort_z(self, rows: np.ndarray) -> np.ndarray:
        """Return the z-scores of the cohort's own GWAS at the variants `rows`."""
        regression = Regression(self._covariates)
        residuals = regression.compute_residuals(self._trait.y)
        residuals *= np.sqrt(regression.residual_df / max(residuals @ residuals, 1e-300))
        vectors = np.column_stack([residuals, regression.basis])
        sorted_rows, inverse = np.unique(rows, return_inverse=True)
        z_scores = np.empty(len(sorted_rows))
        for span in resources.split_range(len(sorted_rows), _BATCH_ENTRIES // vectors.shape[1]):
            z = standardize_in_place(self._cohort, sorted_rows[span], self._sample_indices)
            products = z.multiply_transposed(vectors)
            squares = z.compute_sums_of_squares("variant") - np.sum(products[:, 1:] ** 2, axis=1)
            z_scores[span] = products[:, 0] / np.sqrt(
                np.where(squares > 1e-3 * len(vectors), squares, np.inf)
            )
        return z_scores[inverse]


def _compute_flank_ld_scores(
    cohort: Cohort, sample_indices: np.ndarray, windows: overlap.LdWindows, rows: np.ndarray
) -> dict[int, np.ndarray]:
    """Return the LD scores with the nearby variants that a window lacks, for evenly spaced windows by index."""
    order = sort_by_position(cohort.variants, np.arange(cohort.shape[1]))
    ranks = np.argsort(order)[rows]
    offsets, step_sizes = np.cumsum(_FLANK_STEPS), np.tile(_FLANK_STEPS, 2)
    neighbors, multiplicities = {}, {}
    for index in select_evenly_spaced(np.arange(len(rows)), _FLANKED_WINDOW_COUNT).tolist():
        first, last = ranks[index, [0, -1]]
        skipped = np.setdiff1d(np.arange(first, last), ranks[index])
        interior = select_evenly_spaced(skipped, rows.shape[1])
        candidates = np.concatenate([first - offsets, last + offsets, interior])
        counts = np.append(step_sizes, np.full(len(interior), len(skipped) / max(len(interior), 1)))
        is_valid = (candidates >= 0) & (candidates < len(order))
        neighbors[index], multiplicities[index] = order[candidates[is_valid]], counts[is_valid]
    neighbor_rows = np.unique(np.concatenate(list(neighbors.values())))
    read = create_reader(cohort, neighbor_rows, sample_indices)
    return {
        index: windows.compute_ld_scores(
            index, read(np.searchsorted(neighbor_rows, indices)), multiplicities[index]
        )
        for index, indices in neighbors.items()
    }
