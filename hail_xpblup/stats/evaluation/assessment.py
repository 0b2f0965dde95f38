"""The accuracy of every score in every reportable group, as JSON-compatible rows."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from ..regression import Regression
from . import accuracy, calibration, disclosure, distributions, odds_ratios

COMPARED_METRICS = ("r2", "liability_r2", "auc", "correlation")


def evaluate_scores(
    y: np.ndarray,
    scores: Mapping[str, np.ndarray],
    covariates: np.ndarray,
    groups: Mapping[str, np.ndarray],
    *,
    is_binary: bool,
    prevalence: float | None,
) -> dict[str, list[dict[str, Any]]]:
    """Return the rows of `accuracy`, `comparisons` and `deciles`, regressing on `covariates` within each group."""
    rows, comparisons = [], []
    for group, sample_indices in {disclosure.ALL_SAMPLES_LABEL: np.arange(len(y)), **groups}.items():
        fixed = Regression(covariates[sample_indices])
        counts = {
            "n": len(sample_indices),
            **({"n_cases": int(y[sample_indices].sum())} if is_binary else {}),
        }
        statistics_by_model = {
            model: accuracy.compute_accuracy_statistics(
                y[sample_indices], score[sample_indices], fixed, is_binary=is_binary, prevalence=prevalence
            )
            for model, score in scores.items()
        }
        for model, statistics in statistics_by_model.items():
            intervals = {metric: statistic.interval for metric, statistic in statistics.items()}
            if is_binary:
                intervals |= odds_ratios.estimate_odds_ratios(
                    y[sample_indices], scores[model][sample_indices], fixed
                )
            rows.append({"group": group, "model": model, **counts, **intervals})
        for model, versus in combinations(statistics_by_model, 2):
            for metric in (metric for metric in COMPARED_METRICS if metric in statistics_by_model[model]):
                difference = accuracy.compare_statistics(
                    statistics_by_model[model][metric], statistics_by_model[versus][metric], fixed.residual_df
                )
                comparisons.append(
                    {"group": group, "model": model, "versus": versus, "metric": metric, **difference}
                )
    return {
        "accuracy": rows,
        "comparisons": comparisons,
        "deciles": _summarize_deciles(y, scores, covariates, is_binary),
    }


def build_strata(
    groups: Mapping[str, np.ndarray], components: np.ndarray, cases: np.ndarray | None
) -> dict[str, dict[str, np.ndarray]]:
    """Return the sample indices by partition and label: all samples, `groups`, and the quintiles of ancestry.

    Those are the reportable quintiles of the first of `components`, which has shape (samples, components).
    """
    quintiles = {}
    if components.shape[1]:
        quintiles = disclosure.label_bins(
            disclosure.build_reportable_bins(components[:, 0], cases, 5), "PC1 "
        )
    if groups and quintiles and disclosure.are_nearly_nested(groups.values(), quintiles.values()):
        quintiles = {}
    all_samples = {disclosure.ALL_SAMPLES_LABEL: np.arange(len(components))}
    return {"all": all_samples, "group": dict(groups), "ancestry": quintiles}


def summarize_by_stratum(
    cases: np.ndarray | None,
    fields: Mapping[str, Mapping[str, np.ndarray]],
    groups: Mapping[str, np.ndarray],
    components: np.ndarray,
    prevalence: float | None,
) -> dict[str, list[dict[str, Any]]]:
    """Return the rows of `calibration` and `distributions`. `fields` has "score", "z_score" and "risk", by model."""
    strata = build_strata(groups, components, None)
    distribution_rows = [
        {"model": model, "field": field, **row}
        for field in ("score", "z_score")
        for model, values in fields[field].items()
        for row in distributions.summarize_distributions(values, strata)
    ]
    calibration_rows = []
    if cases is not None:
        strata = build_strata(groups, components, cases)
        for model, risk in fields["risk"].items():
            rows = calibration.assess_calibration(cases, risk, strata, prevalence)
            calibration_rows += [{"model": model, **row} for row in rows]
    return {"calibration": calibration_rows, "distributions": distribution_rows}


def _summarize_deciles(
    y: np.ndarray, scores: Mapping[str, np.ndarray], covariates: np.ndarray, is_binary: bool
) -> list[dict[str, Any]]:
    """Return the covariate-adjusted mean of `y` in each reportable decile of each score."""
    fixed = Regression(covariates)
    adjusted = y.mean() + fixed.compute_residuals(y)
    rows = []
    for model, score in scores.items():
        cumulative_count = 0
        for sample_indices in disclosure.build_reportable_bins(
            fixed.compute_residuals(score), y if is_binary else None, 10
        ):
            percentiles = {
                "from_percentile": 100 * cumulative_count / len(y),
                "to_percentile": 100 * (cumulative_count + len(sample_indices)) / len(y),
            }
            rows.append(
                {
                    "model": model,
                    **percentiles,
                    "n": len(sample_indices),
                    **accuracy.estimate_mean(adjusted[sample_indices]),
                }
            )
            cumulative_count += len(sample_indices)
    return rows
