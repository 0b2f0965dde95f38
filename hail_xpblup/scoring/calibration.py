"""Applying a fitted model's calibration to each sample. docs/calibration.md gives the method.

No result here depends on the other samples of the batch.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..genotypes.sources.base import ScoreSums
from ..model.table import MARKER_COLUMN, get_loading_columns
from ..stats.calibration import ancestry
from ..stats.calibration.parameters import LOADING_UNIT, Calibration
from ..variants.matching import VariantMatch
from .missing_calls import ImputedScores
from .weights import ModelWeights, orient_terms

# Up to this missing rate, ancestry moves the imputed part of a score by about 0.02 standard deviations.
_MAX_IGNORED_MISSING_RATE = 0.02
_MIN_MARKER_FRACTION = 0.2
_MAJOR_VARIANT_COUNT = 1_000  # of largest variance, whose missing calls are imputed one by one
_LD_WINDOW_SIZE = 1_000_000
_INTERVAL_QUANTILE = 1.96


@dataclass
class SampleAncestry:
    """One row for each sample."""

    coordinates: np.ndarray  # 0 without enough markers
    distances: np.ndarray  # from the mean genotype of the training samples
    has_markers: np.ndarray
    is_outlier: np.ndarray  # far outside the training ancestries
    missing_means: np.ndarray  # the expected sum of the terms of its missing calls


class AlignedCalibration:
    """A model's calibration and loadings, aligned to the genotyped variants.

    `rows` are the variants of the ancestry pass. For each, `weights` has the three `ScoreTerms`, the fraction and the
    fill value of that pass, in a column for the distance and one for each component.
    """

    def __init__(self, model: ModelWeights, match: VariantMatch) -> None:
        assert model.calibration and model.load_ancestry
        calibration, frame, columns = model.calibration, model.frame, model.load_ancestry()
        self.calibration: Calibration = calibration
        component_count, source = len(calibration.ancestry.component_variances), match.source
        model_rows = frame["model_row"].to_numpy()
        all_loadings = (
            columns[get_loading_columns(component_count)].to_numpy(float)[model_rows] * LOADING_UNIT
        )
        frequency, fractions = (frame[name].to_numpy() for name in ("allele_frequency", "variance_fraction"))
        deviations = np.sqrt(2 * frequency * (1 - frequency))
        shifts = all_loadings * (frame["effect"].to_numpy() * deviations)[:, None]
        self._total_shift = shifts.sum(axis=0)  # of the score, per unit of each coordinate
        self._matched_shift = match.copy_weight @ shifts[source]
        self._matched_fraction = float(match.copy_weight @ fractions[source])
        self._window_coverage = _compute_window_coverage(frame, match)

        is_marker = columns[MARKER_COLUMN].to_numpy(bool)[model_rows][source]
        first_major = max(len(fractions) - _MAJOR_VARIANT_COUNT, 0)
        is_read = is_marker | (
            fractions[source] >= max(np.partition(fractions, first_major)[first_major], 1e-12)
        )
        is_read[0] = True  # a pass needs a variant
        # The missing calls of the other variants are imputed in proportion to their variance.
        other_weights = match.copy_weight * ~is_read
        self._other_shift = other_weights @ shifts[source] / (other_weights @ fractions[source] or 1)

        source, copy_weight, is_marker = source[is_read], match.copy_weight[is_read], is_marker[is_read]
        marker_weights, loadings = copy_weight * is_marker, all_loadings[source]
        self._marker_count = max(float(marker_weights.sum()), 1.0)
        self._marker_fraction = marker_weights.sum() / max(columns[MARKER_COLUMN].sum(), 1)
        self._marker_loadings = all_loadings[np.unique(source[is_marker])]
        standardized = np.array([-2 * frequency[source], np.ones(len(source)), np.zeros(len(source))])
        terms = np.dstack(
            [
                ancestry.build_distance_terms(frequency[source]),
                (standardized / deviations[source])[:, :, None] * loadings,
            ]
        )
        excess_shifts = (shifts[source] - np.outer(fractions[source], self._other_shift)) * copy_weight[
            :, None
        ]
        self.rows = match.target[is_read]
        self.weights = np.stack(
            [
                *orient_terms(terms * marker_weights[:, None], match.swapped[is_read, None]),
                np.column_stack([marker_weights, np.zeros_like(loadings)]),
                np.column_stack([np.zeros(len(source)), excess_shifts]),
            ],
            axis=1,
        )

    def project_samples(self, sums: ScoreSums, columns: slice, call_rates: np.ndarray) -> SampleAncestry:
        """Return the samples' ancestry from this model's `columns` of the ancestry pass."""
        space = self.calibration.ancestry
        marker_call_rates = np.maximum(1 - sums.missing_fraction[:, columns][:, 0] / self._marker_count, 1e-9)
        marker_fractions = np.maximum(self._marker_fraction * marker_call_rates, 1e-9)
        has_markers = marker_fractions >= _MIN_MARKER_FRACTION
        called = sums.called[:, columns] * (has_markers / marker_call_rates)[:, None]
        coordinates = ancestry.solve_coordinates(called[:, 1:], self._marker_loadings, space.n_samples)
        distances = called[:, 0] / self._marker_count
        missing_shifts = sums.missing_value[:, columns][:, 1:] + np.outer(
            self._matched_fraction * (1 - call_rates), self._other_shift
        )
        return SampleAncestry(
            coordinates=coordinates,
            distances=distances,
            has_markers=has_markers,
            is_outlier=has_markers & space.flag_outliers(coordinates, distances, marker_fractions),
            missing_means=np.sum(missing_shifts * coordinates, axis=1),
        )

    def compute_fields(
        self, scores: ImputedScores, samples: SampleAncestry, covariate_terms: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        """Return `z_score`, `percentile`, `lower`, `upper` and, with `covariate_terms`, `risk`.

        `scores` has the sums over the samples' calls, without imputation.
        """
        calibration, coordinates = self.calibration, samples.coordinates
        coverage = np.maximum(self._matched_fraction * scores.call_rates, 1e-9)
        means = calibration.score.predict_means(coordinates)
        called_means = (
            coordinates @ self._matched_shift
            - samples.missing_means
            + coverage * (means - coordinates @ self._total_shift)
        )
        # The variance of each variant is lost with it, but a covariance from LD with either of its two variants.
        variances = calibration.score.variance.predict(coordinates)
        ld_fraction = max(1 - calibration.effect_sums[1] / (calibration.score.variance.scale or 1), 0)
        pair_coverage = self._window_coverage * scores.call_rates**2
        called_fractions = np.maximum((1 - ld_fraction) * coverage + ld_fraction * pair_coverage, 1e-9)
        residuals = scores.values - called_means
        z_scores = residuals / np.sqrt(np.where(variances > 0, variances * called_fractions, np.nan))

        # The mean and variance of the score that complete genotypes would give.
        complete_scores = means + residuals * coverage / called_fractions
        lost_variances = variances * np.maximum(1 - coverage**2 / called_fractions, 0)
        distances = calibration.ancestry.compute_explained_distances(coordinates)
        distances += calibration.ancestry.compute_residual_distances(coordinates, samples.distances)
        genotype_variances = calibration.genotype_variance.predict(coordinates) + 2 * distances
        margins = _INTERVAL_QUANTILE * np.sqrt(
            calibration.error_variance * genotype_variances + lost_variances
        )
        fields = {
            "z_score": z_scores,
            "percentile": calibration.score.compute_percentiles(z_scores),
            "lower": complete_scores + calibration.error_mean - margins,
            "upper": complete_scores + calibration.error_mean + margins,
        }
        if calibration.risk and covariate_terms is not None:
            predictors = np.column_stack([complete_scores, coordinates])
            fields["risk"] = calibration.risk.predict(predictors, covariate_terms, lost_variances)
        return fields


def flag_imputed(scores: ImputedScores) -> np.ndarray:
    """Return whether each sample has a score, and so many missing calls that their imputation needs its ancestry."""
    return (1 - scores.call_rates > _MAX_IGNORED_MISSING_RATE) & ~scores.has_low_call_rate


def impute_by_ancestry(scores: ImputedScores, samples: SampleAncestry) -> np.ndarray:
    """Return the scores with each missing call at its mean in the sample's ancestry.

    The model does not know that mean for an outlier, whose calls are scaled up to the whole score instead.
    """
    imputed = np.where(
        samples.is_outlier,
        scores.values / np.maximum(scores.call_rates, 1e-9),
        scores.values + samples.missing_means,
    )
    return np.where(flag_imputed(scores), imputed, scores.values)


def _compute_window_coverage(frame: pd.DataFrame, match: VariantMatch) -> float:
    """Return the fraction of the pairs of nearby variants, weighted by variance, of which both are matched."""
    fractions = frame["variance_fraction"].to_numpy()
    matched = np.bincount(match.source, match.copy_weight, len(frame)) * fractions
    if matched.sum() > 1 - 1e-9:
        return 1.0
    positions = frame["position"].fillna(0).to_numpy() // _LD_WINDOW_SIZE
    windows = pd.factorize(pd.factorize(frame["contig"])[0] * 2.0**20 + positions)[0]
    return float(
        np.sum(np.bincount(windows, matched) ** 2 / np.maximum(np.bincount(windows, fractions), 1e-300))
    )
