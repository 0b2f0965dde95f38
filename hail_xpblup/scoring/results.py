"""The result of scoring: each field by sample and model, and the causes of missing values."""

import logging
from collections import Counter

import numpy as np
import pandas as pd

from ..runtime.defaults import MIN_COVERAGE
from .calibration import SampleAncestry
from .missing_calls import MIN_BATCH_SIZE, SUFFICIENT_CALL_RATE, ImputedScores
from .weights import AlignedWeights

logger = logging.getLogger(__name__)

_FIELD_NAMES = ("score", "z_score", "percentile", "lower", "upper", "risk", "call_rate")
# Of the model in a sample's calls, for every field beyond the score: the minimum that the defaults accept.
_MIN_CALIBRATED_COVERAGE = MIN_COVERAGE * SUFFICIENT_CALL_RATE - 1e-9
_LOW_CALL_RATE = "their call_rate is too low for min_coverage (--min-coverage)"
_NO_FREQUENCIES = (
    "they have missing calls, and the model's allele frequencies are absent or do not fit them. Impute "
    f"the genotypes, or score at least {MIN_BATCH_SIZE} samples together"
)
_LOW_COVERAGE = "their calls cover under two thirds of the model, or too few of its ancestry markers"
_OUTLIER = "they are far outside the ancestries of the training samples"


class Scores:
    """Scores and their diagnostics. Each DataFrame is samples by models, and each dict is by model."""

    def __init__(self, sample_ids: pd.Index) -> None:
        self.coverage: dict[str, float] = {}
        self.variants: dict[str, Counter] = {}
        self.ancestry_coordinates: dict[str, pd.DataFrame] = {}  # samples by components
        self._sample_ids = sample_ids
        self._results: dict[str, ImputedScores] = {}
        self._fields: dict[str, dict[str, np.ndarray]] = {field: {} for field in _FIELD_NAMES}
        self._outlier_counts: dict[str, int] = {}
        self._warnings: list[str] = []

    def add_model(
        self,
        name: str,
        result: ImputedScores,
        alignment: AlignedWeights,
        calibrated_fields: dict[str, np.ndarray],
        ancestry: SampleAncestry | None,
    ) -> None:
        """Add a model's fields, with NaN for each sample whose data cannot give them."""
        self._results[name], self.coverage[name], self.variants[name] = (
            result,
            result.coverage,
            alignment.counts,
        )
        is_missing = np.zeros(len(self._sample_ids), bool)

        def exclude_samples(is_excluded: np.ndarray, field_names: str, cause: str) -> int:
            if count := int(np.sum(is_excluded & ~is_missing)):
                self._warnings.append(
                    f"{count:,} of {len(is_missing):,} samples get no {field_names} from {name}: {cause}"
                )
            is_missing[is_excluded] = True
            return count

        exclude_samples(result.has_low_call_rate, "score", _LOW_CALL_RATE)
        exclude_samples(result.lacks_frequencies, "score", _NO_FREQUENCIES)
        self._fields["score"][name] = np.where(is_missing, np.nan, result.values)
        self._fields["call_rate"][name] = result.call_rates
        if not calibrated_fields:
            return
        field_names = ", ".join(calibrated_fields)
        is_sparse = alignment.variance_fraction.sum() * result.call_rates < _MIN_CALIBRATED_COVERAGE
        exclude_samples(
            is_sparse | ~ancestry.has_markers if ancestry else is_sparse, field_names, _LOW_COVERAGE
        )
        if ancestry:
            self._outlier_counts[name] = exclude_samples(ancestry.is_outlier, field_names, _OUTLIER)
            coordinates = np.where(ancestry.has_markers[:, None], ancestry.coordinates, np.nan)
            self.ancestry_coordinates[name] = pd.DataFrame(coordinates, self._sample_ids)
        for field, values in calibrated_fields.items():
            self._fields[field][name] = np.where(is_missing, np.nan, values)

    @property
    def values(self) -> pd.DataFrame:
        """The score of every sample, however few calls it has."""
        return pd.DataFrame({name: result.values for name, result in self._results.items()}, self._sample_ids)

    def get_fields(self) -> dict[str, pd.DataFrame]:
        """Return the output fields. A model that cannot give a field has no column in it."""
        return {field: pd.DataFrame(by_model, self._sample_ids) for field, by_model in self._fields.items()}

    def count_outliers(self) -> dict[str, int]:
        """Return the number of samples far outside the training ancestries, for each calibrated model."""
        return self._outlier_counts

    def report_missing_scores(self) -> None:
        """Warn of the number of samples that lack fields, for each model and cause."""
        for warning in self._warnings:
            logger.warning(warning)
