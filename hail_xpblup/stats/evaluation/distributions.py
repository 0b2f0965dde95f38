"""Summaries of a score's distribution, by stratum, of which none is one sample's value."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..lmm.design import MIN_GROUP_SIZE
from . import disclosure

PERCENTILES = {"p5": 5, "p25": 25, "median": 50, "p75": 75, "p95": 95}
_MAX_BIN_COUNT = 200


def summarize_distributions(
    values: np.ndarray, strata: Mapping[str, Mapping[str, np.ndarray]]
) -> list[dict[str, Any]]:
    """Return a row for each of `strata`, which holds sample indices by partition and label. NaN values are ignored."""
    rows = []
    for by, partition in strata.items():
        for label, sample_indices in partition.items():
            if disclosure.is_nearly_complete(stratum_values := values[sample_indices]):
                stratum_values = np.sort(stratum_values[~np.isnan(stratum_values)])
                moments = {"mean": float(stratum_values.mean()), "sd": float(stratum_values.std(ddof=1))}
                percentiles = _estimate_percentiles(stratum_values)
                rows.append({"by": by, "stratum": label, "n": len(sample_indices), **moments, **percentiles})
    return rows


def _estimate_percentiles(sorted_values: np.ndarray) -> dict[str, float]:
    """Interpolate `PERCENTILES` between the means of bins of at least `MIN_GROUP_SIZE` samples.

    An order statistic would be one sample's value. A percentile outside the outer bins' midpoints is NaN.
    """
    bins = np.array_split(sorted_values, min(len(sorted_values) // MIN_GROUP_SIZE, _MAX_BIN_COUNT))
    sizes = np.array([len(values) for values in bins])
    midpoints = 100 * (np.cumsum(sizes) - sizes / 2) / len(sorted_values)
    estimates = np.interp(list(PERCENTILES.values()), midpoints, [values.mean() for values in bins])
    nominal_margin = 50 / len(bins)  # the midpoint of the first bin, if all had one size
    return {
        name: float(estimate) if nominal_margin <= percentile <= 100 - nominal_margin else np.nan
        for (name, percentile), estimate in zip(PERCENTILES.items(), estimates, strict=True)
    }
