"""Calibration of absolute risk: the mean predicted risk against the observed case fraction, by stratum."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special, stats

from . import disclosure

RISK_DECILES = "risk"  # the value of `by` for the deciles of the predicted risk


def assess_calibration(
    y: np.ndarray, risk: np.ndarray, strata: Mapping[str, Mapping[str, np.ndarray]], prevalence: float | None
) -> list[dict[str, Any]]:
    """Return a row for each of `strata`, which holds sample indices by partition and label, and each risk decile.

    With a `prevalence`, cases and controls are weighted to it, which removes the over-sampling of cases. A sample
    whose `risk` is NaN still counts as observed, because excluding a few would disclose their status.
    """
    log_odds_shift = 0.0 if prevalence is None else special.logit(prevalence) - special.logit(y.mean())
    weights = np.exp(log_odds_shift * y)
    rows = []
    for by, partition in {**strata, RISK_DECILES: _build_risk_deciles(y, risk)}.items():
        for label, sample_indices in partition.items():
            if not disclosure.is_nearly_complete(risk[sample_indices]):
                continue
            predicted_indices = sample_indices[~np.isnan(risk[sample_indices])]
            stratum_risk, stratum_y = risk[predicted_indices], y[sample_indices]
            rows.append(
                {
                    "by": by,
                    "stratum": label,
                    "n": len(sample_indices),
                    "n_cases": int(stratum_y.sum()),
                    "predicted": float(np.average(stratum_risk, weights=weights[predicted_indices])),
                    **_estimate_case_fraction(stratum_y, log_odds_shift),
                    "p_value": _test_case_count(stratum_y, stratum_risk, log_odds_shift),
                }
            )
    return rows


def _build_risk_deciles(y: np.ndarray, risk: np.ndarray) -> dict[str, np.ndarray]:
    """Return the reportable deciles of `risk`. Samples without one are spread evenly, unless they are reportable."""
    is_missing = np.isnan(risk)
    predicted_indices = np.flatnonzero(~is_missing)
    if not disclosure.is_reportable(predicted_indices, y):
        return {}
    if disclosure.is_reportable(np.flatnonzero(is_missing), y):
        bins = disclosure.build_reportable_bins(risk[predicted_indices], y[predicted_indices], 10)
        return disclosure.label_bins([predicted_indices[indices] for indices in bins])
    filled = risk.copy()
    filled[is_missing] = np.nanquantile(risk, np.linspace(0, 1, is_missing.sum() + 2)[1:-1])
    return disclosure.label_bins(disclosure.build_reportable_bins(filled, y, 10))


def _estimate_case_fraction(y: np.ndarray, log_odds_shift: float) -> dict[str, float]:
    """Return the mean of `y` and its 95% Wilson interval, each moved by `log_odds_shift`."""
    interval = stats.binomtest(int(y.sum()), len(y)).proportion_ci(method="wilson")
    fractions = special.expit(special.logit([y.mean(), interval.low, interval.high]) + log_odds_shift)
    return dict(zip(("observed", "lower", "upper"), fractions.tolist(), strict=True))


def _test_case_count(y: np.ndarray, risk: np.ndarray, log_odds_shift: float) -> float:
    """Return the two-sided p-value of the case count, if each sample is a case with its `risk` in the population."""
    sample_risk = special.expit(special.logit(np.clip(risk, 1e-12, 1 - 1e-12)) - log_odds_shift)
    standard_error = np.sqrt(np.mean(sample_risk * (1 - sample_risk)) / len(y))
    return float(2 * stats.norm.sf(abs(y.mean() - sample_risk.mean()) / standard_error))
