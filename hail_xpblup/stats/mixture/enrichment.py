"""Learn how annotations change the prior odds that a variant is causal.

The expected number of effects at variant j is proportional to exp(Σₖ θₖ aₖⱼ). Each data source contributes a
normal approximation of its likelihood of θ, from its posterior numbers of effects. θ has a sparse prior whose
proportions are learned, so that null annotations cost little.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import fft, special

from ...compiled import compile_kernel
from ..annotation_matrix import AnnotationMatrix

# The prior of θₖ is a mixture of these variances. A continuous annotation's unit is two standard deviations.
_PRIOR_VARIANCES = np.array([1e-8, 0.4**2, 1.5**2])
# The Dirichlet prior of the mixture's proportions expects about four enriched annotations, however many there are.
_NULL_COUNT_PER_ANNOTATION, _NON_NULL_COUNTS = 0.25, (0.3, 0.7)
_MAX_LOG_ODDS_RATIO = 8.0  # of any variant, against the mean
_SEGMENT_SIZE = 512  # variants in one periodogram
# Every frequency of a real transform but the first and the last stands for two.
_FREQUENCY_WEIGHTS = np.array([1, *[2] * (_SEGMENT_SIZE // 2 - 1), 1]) / _SEGMENT_SIZE
_MAX_SEGMENT_COUNT = 128  # from which the annotations' spectra are estimated
_CORRELATION_SAMPLE_SIZE = 4_000  # variants
_MIN_INFORMATION_FRACTION = 0.02
_STEP_SIZE, _MAX_STEP = 0.7, 1.5  # the normal approximation holds only near the current θ


@dataclass
class Evidence:
    """A log-likelihood θ'`score` − θ'`precision`θ/2."""

    score: np.ndarray  # (annotations,)
    precision: np.ndarray  # (annotations, annotations)

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(self.score + other.score, self.precision + other.precision)


class EnrichmentModel:
    """The estimate of θ, and the prior weight that it gives each variant of the cohort."""

    def __init__(self, annotations: AnnotationMatrix) -> None:
        self.annotations = annotations
        annotation_count, variant_count = annotations.codes.shape
        deviations, self._spectra = (
            np.empty(annotation_count),
            np.empty((annotation_count, _SEGMENT_SIZE // 2 + 1)),
        )
        for k, row in enumerate(annotations.codes):
            deviations[k] = row.std(dtype=np.float32)
            segments = _split_into_segments(row - row.mean(dtype=np.float32))
            spectrum = _compute_spectrum(segments[:: 1 + len(segments) // _MAX_SEGMENT_COUNT])
            self._spectra[k] = spectrum / max(spectrum @ _FREQUENCY_WEIGHTS, 1e-12)
        self._units_per_code = np.where(annotations.is_boolean, 1.0, 0.5 / np.maximum(deviations, 1e-3))
        self.coefficients, self.standard_errors = np.zeros((2, annotation_count))
        self._prior_counts = np.array([_NULL_COUNT_PER_ANNOTATION * annotation_count, *_NON_NULL_COUNTS])
        self._proportions = self._prior_counts / self._prior_counts.sum()
        self.weights = np.ones(variant_count, np.float32)  # of mean 1

    def summarize_evidence(
        self, variant_indices: np.ndarray, posterior_counts: np.ndarray, prior_counts: np.ndarray
    ) -> Evidence:
        """Approximate one source's likelihood, from the expected numbers of effects at `variant_indices`.

        `prior_counts` must be those of the current `weights`, with the same sum as `posterior_counts`. If the
        causal variants were known, the information would be their number times the annotations' covariance. LD
        leaves a fraction of it: the gradient's variance over all shifts of the annotation along the genome.
        """
        codes, total = self.annotations.codes, float(prior_counts.sum(dtype=np.float64))
        if not total:
            return Evidence(np.zeros(len(codes)), np.zeros((len(codes), len(codes))))
        residuals = (posterior_counts - prior_counts).astype(np.float32)
        gradient, first_moment, second_moment = _sum_moments(
            codes, variant_indices, residuals, prior_counts.astype(np.float32)
        )
        gradient -= residuals.sum(dtype=np.float64) * first_moment / total
        information = (second_moment - first_moment**2 / total).clip(0)
        fraction = (
            self._spectra @ (_FREQUENCY_WEIGHTS * _compute_spectrum(_split_into_segments(residuals))) / total
        )
        scale = self._units_per_code * np.sqrt(information * np.maximum(fraction, _MIN_INFORMATION_FRACTION))

        # The correlations are those of a systematic sample of the variants, in proportion to `prior_counts`.
        quantiles = (np.arange(_CORRELATION_SAMPLE_SIZE) + 0.5) / _CORRELATION_SAMPLE_SIZE
        rows = np.searchsorted(np.cumsum(prior_counts, dtype=np.float64), quantiles * total)
        sample = codes.take(variant_indices[rows], axis=1).astype(np.float32)
        sample -= sample.mean(axis=1, keepdims=True)
        sample /= np.linalg.norm(sample, axis=1, keepdims=True).clip(1e-6)
        precision = scale[:, None] * (sample @ sample.T) * scale
        np.fill_diagonal(precision, scale**2)
        return Evidence(self._units_per_code * gradient + precision @ self.coefficients, precision)

    def update(self, evidence: Evidence) -> None:
        """Move θ towards its variational posterior mean given `evidence`, and recompute `weights`."""
        means = self.coefficients.copy()
        for _ in range(3):
            probabilities = _update_posterior_means(
                evidence.score, evidence.precision, self._proportions, means, self.standard_errors
            )
            self._proportions = (probabilities + self._prior_counts) / (len(means) + self._prior_counts.sum())
        self.coefficients += _STEP_SIZE * np.clip(means - self.coefficients, -_MAX_STEP, _MAX_STEP)
        log_odds = _sum_codes(
            self.annotations.codes, (self.coefficients * self._units_per_code).astype(np.float32)
        )
        log_odds = np.clip(log_odds - log_odds.mean(), -_MAX_LOG_ODDS_RATIO, _MAX_LOG_ODDS_RATIO)
        self.weights = special.softmax(log_odds) * np.float32(len(log_odds))

    def describe_annotations(self) -> list[dict[str, Any]]:
        """Return each annotation's entry of the model's global `mixture.annotations`.

        `log_odds_ratio` is θ. A Boolean annotation also has the `fraction` of variants that it covers, and its
        `enrichment`: its fraction of the causal variants over `fraction`, which overlapping annotations add to.
        """
        codes, indices = self.annotations.codes, np.arange(len(self.weights))
        sums = _sum_moments(codes, indices, self.weights, np.ones_like(self.weights))
        causal_fractions, fractions, _ = sums / len(indices)
        return [
            {
                "name": name,
                "log_odds_ratio": {
                    "estimate": float(self.coefficients[k]),
                    "standard_error": float(self.standard_errors[k]),
                },
                "fraction": float(fractions[k]) if is_boolean else None,
                "enrichment": float(causal_fractions[k] / fractions[k])
                if is_boolean and fractions[k]
                else None,
            }
            for k, (name, is_boolean) in enumerate(
                zip(self.annotations.names, self.annotations.is_boolean, strict=True)
            )
        ]


def _split_into_segments(values: np.ndarray) -> np.ndarray:
    """Return `values`, padded with zeros, with shape (segments, `_SEGMENT_SIZE`)."""
    return np.pad(values, (0, -len(values) % _SEGMENT_SIZE)).reshape(-1, _SEGMENT_SIZE)


def _compute_spectrum(segments: np.ndarray) -> np.ndarray:
    """Return the summed periodograms of `segments`. Its product with `_FREQUENCY_WEIGHTS` is their sum of squares."""
    return np.square(np.abs(fft.rfft(segments))).sum(axis=0, dtype=np.float64)


@compile_kernel(fastmath=True)
def _sum_moments(
    codes: np.ndarray, variant_indices: np.ndarray, residuals: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return Σ residual × code, Σ weight × code and Σ weight × code² over `variant_indices`: (3, annotations)."""
    sums = np.empty((3, len(codes)))
    for k in range(len(codes)):
        row, gradient, first_moment, second_moment = codes[k], 0.0, 0.0, 0.0
        for i in range(len(variant_indices)):
            code = np.float64(row[np.uint64(variant_indices[i])])
            gradient += residuals[i] * code
            first_moment += weights[i] * code
            second_moment += weights[i] * code * code
        sums[0, k], sums[1, k], sums[2, k] = gradient, first_moment, second_moment
    return sums


@compile_kernel(fastmath=True)
def _sum_codes(codes: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return `coefficients` @ `codes`, without a floating-point copy of `codes`."""
    total = np.zeros(codes.shape[1], np.float32)
    for k in range(len(codes)):
        row, coefficient = codes[k], coefficients[k]
        for j in range(len(total)):
            total[j] += coefficient * np.float32(row[j])
    return total


@compile_kernel
def _update_posterior_means(
    score: np.ndarray,
    precision: np.ndarray,
    proportions: np.ndarray,
    means: np.ndarray,
    deviations: np.ndarray,
) -> np.ndarray:
    """Run one pass of coordinate ascent on `means` and `deviations`; return each prior variance's expected count."""
    counts = np.zeros(len(proportions))
    for k in range(len(means)):
        residual = score[k] - (precision[k] * means).sum() + precision[k, k] * means[k]
        variances = _PRIOR_VARIANCES / (1 + precision[k, k] * _PRIOR_VARIANCES)
        log_odds = np.log(proportions) + (np.log(variances / _PRIOR_VARIANCES) + residual**2 * variances) / 2
        probabilities = np.exp(log_odds - log_odds.max())
        probabilities /= probabilities.sum()
        means[k] = residual * (probabilities * variances).sum()
        deviations[k] = np.sqrt((probabilities * (variances + (residual * variances - means[k]) ** 2)).sum())
        counts += probabilities
    return counts
