"""Imputing missing calls in scores, and flagging samples with too few calls. docs/scoring.md gives the rules."""

from dataclasses import dataclass

import numpy as np

from ..genotypes.sources.base import ScoreSums, ScoreTerms
from .weights import AlignedWeights

MIN_BATCH_SIZE = 50  # samples that it takes to estimate allele frequencies, as in PLINK 2
_MIN_SAMPLES_FOR_FAILED_VARIANT = 10  # in a smaller batch, all calls of a variant may be missing by chance
SUFFICIENT_CALL_RATE = 0.9  # for a score, even if the model's coverage is close to min_coverage
# In standard deviations of the score. A sample's bias is the shift times its missing rate.
_MAX_MEAN_SHIFT, _MAX_SAMPLE_BIAS, _MAX_PLAUSIBLE_SCORE = 0.25, 0.1, 5.0
_MAX_FST = 0.025  # between the model's population and the batch


@dataclass
class ImputedScores:
    """One model's results. The arrays have one value for each sample."""

    values: np.ndarray
    call_rates: np.ndarray
    coverage: float  # the mean over samples
    has_low_call_rate: np.ndarray
    lacks_frequencies: np.ndarray  # for its missing calls
    uses_batch_frequencies: bool


def get_fill_values(models: list[AlignedWeights], sample_count: int) -> np.ndarray | None:
    """Return None, which stands for the batch's means, or else 1 at each variant without a frequency."""
    if sample_count >= MIN_BATCH_SIZE:
        return None
    return np.column_stack([model.lacks_frequency for model in models]).astype(float)


def impute_scores(
    sums: ScoreSums,
    index: int,
    model: AlignedWeights,
    min_coverage: float,
    *,
    is_fitted: bool,
    is_calibrated: bool,
) -> ImputedScores:
    """Complete the scores of column `index` of `sums`. `model` has the variants of `sums`.

    If `is_calibrated`, the batch is not used: `calibration.impute_by_ancestry` completes the scores.
    """
    values, sample_count = sums.called[:, index], len(sums.called)
    matched_fraction = model.variance_fraction.sum()
    # Rounding removes the error of subtracting two sums, so that complete samples have exactly 1.
    missing_rates = np.clip(sums.missing_fraction[:, index] / (matched_fraction or 1), 0, 1).round(10)
    call_rates = 1 - missing_rates
    min_call_rate = min(min_coverage / (matched_fraction or 1), max(SUFFICIENT_CALL_RATE, min_coverage))
    has_low_call_rate = (call_rates < min_call_rate - 1e-9) | (call_rates == 0)

    lacks_frequencies, uses_batch_frequencies = np.zeros(sample_count, bool), False
    if sample_count < MIN_BATCH_SIZE:
        is_failed = (sums.call_rate == 0) & (sample_count >= _MIN_SAMPLES_FOR_FAILED_VARIANT)
        lacks_frequencies = sums.missing_value[:, index] - model.lacks_frequency[is_failed].sum() > 1e-6
        if not is_fitted and not model.lacks_frequency.any():
            excess = np.abs(values) - _MAX_PLAUSIBLE_SCORE * model.standard_deviation
            lacks_frequencies = (
                excess * missing_rates > _MAX_SAMPLE_BIAS * model.standard_deviation * call_rates
            )
    elif not is_calibrated and (model.used & (sums.call_rate < 1)).any():
        uses_batch_frequencies = bool(model.lacks_frequency.any()) or _differs_from_batch(sums, values, model)
        if uses_batch_frequencies:
            values = values + sums.missing_value[:, index]
    return ImputedScores(
        values=values,
        call_rates=call_rates,
        coverage=min(float(sums.call_rate @ model.variance_fraction), 1.0),
        has_low_call_rate=has_low_call_rate,
        lacks_frequencies=lacks_frequencies & ~has_low_call_rate,
        uses_batch_frequencies=uses_batch_frequencies,
    )


def _differs_from_batch(sums: ScoreSums, values: np.ndarray, model: AlignedWeights) -> bool:
    """Whether the model's frequencies differ from the batch's, in the mean score or variant by variant.

    The terms are centred at the model's frequencies, so their means in the batch are the differences.
    """
    sample_count = len(values)
    deviation = max(model.standard_deviation * np.sqrt(model.variance_fraction.sum()), values.std())
    if abs(values.mean()) > deviation * (_MAX_MEAN_SHIFT + 3 / np.sqrt(sample_count)):
        return True
    rows = np.flatnonzero((sums.call_rate > 0) & (sums.call_rate < 1))
    terms = ScoreTerms(*model.terms[:, rows, None])
    differences = terms.compute_means(sums.mean_dosage[rows], sums.mean_second[rows])
    # A squared difference over the term's variance has the expectation 4 Fst + 1 / (number of calls).
    limits = 4 * (_MAX_FST + 1 / (sample_count * sums.call_rate[rows]))
    return bool(np.sum(differences**2) > model.standard_deviation**2 * model.variance_fraction[rows] @ limits)
