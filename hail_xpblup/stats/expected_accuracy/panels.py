"""Marker panels: evenly spaced selections, scoring in a test cohort, and the smallest sufficient panel."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .estimator import Estimate, PanelAccuracy, Scorer
from .markers import Markers

EVEN_PANEL_PREFIX = "even_"  # an evenly spaced panel is named by this prefix and its size
_MAX_HALVINGS, _MIN_PANEL_SIZE = 8, 50


def select_evenly_spaced(variant_count: int, panel_size: int) -> np.ndarray:
    """Return the index of the middle variant of each of `panel_size` equal intervals."""
    return (2 * np.arange(panel_size) + 1) * variant_count // (2 * panel_size)


def list_default_panel_sizes(variant_count: int) -> list[int]:
    """Return the default panel sizes: a half of `variant_count`, a quarter, and so on."""
    return [variant_count >> k for k in range(1, _MAX_HALVINGS + 1) if variant_count >> k >= _MIN_PANEL_SIZE]


def build_test_scorer(
    test_markers: Markers, training_indices: np.ndarray, test_indices: np.ndarray, factors: np.ndarray
) -> Scorer:
    """Return a function that applies effects from the training cohort to `test_markers`.

    The effect of training variant `training_indices[i]`, times `factors[i]`, applies to test variant `test_indices[i]`.
    """
    order = np.argsort(test_indices)

    def score_test_samples(variant_indices: np.ndarray, effects: np.ndarray) -> np.ndarray:
        matches = order[np.isin(training_indices[order], variant_indices)]
        if not len(matches):
            return np.zeros((test_markers.shape[0], effects.shape[1]))
        weights = (
            effects[np.searchsorted(variant_indices, training_indices[matches])] * factors[matches, None]
        )
        return test_markers.multiply(test_indices[matches], weights)

    return score_test_samples


def summarize_panels(
    results: Mapping[str, PanelAccuracy], heritability: Estimate, min_relative_accuracy: float
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Return the result table's rows, one per panel and estimator, and its globals.

    The first entry of `results` must be the full panel.
    """
    full_accuracy = next(iter(results.values())).accuracy
    rows: list[dict[str, Any]] = [
        {
            "n_variants": result.variant_count,
            "panel": panel,
            "estimator": estimator,
            "accuracy": accuracy,
            "standard_error": standard_error,
            "relative_accuracy": (
                accuracy / full_accuracy[estimator].value if full_accuracy[estimator].value > 0 else None
            ),
            "ld_loss": result.ld_loss,
            "panel_ceiling": result.heritability.value**0.5,
        }
        for panel, result in results.items()
        for estimator, (accuracy, standard_error) in result.accuracy.items()
    ]
    sufficient_rows = [
        row
        for row in rows
        if row["estimator"] == rows[0]["estimator"]
        and (row["relative_accuracy"] or 0) >= min_relative_accuracy
    ]
    smallest = min(sufficient_rows, key=lambda row: row["n_variants"], default=rows[0])
    # The delta-method error of √h² diverges at h² = 0, so use half the width of √(h² ± standard error).
    lower, upper = np.sqrt(
        np.clip(heritability.value + (heritability.standard_error or 0) * np.array([-1, 1]), 0, 1)
    )
    return rows, {
        "ceiling": {"estimate": heritability.value**0.5, "standard_error": float(upper - lower) / 2},
        "heritability": {"estimate": heritability.value, "standard_error": heritability.standard_error},
        "smallest_panel": {name: smallest[name] for name in ("panel", "n_variants", "accuracy")},
        "keep_share": float(min_relative_accuracy),
    }
