"""Disclosure control: every result, and every difference of two, covers at least `MIN_GROUP_SIZE` samples."""

from collections.abc import Collection
from itertools import product

import numpy as np
import pandas as pd

from ..lmm.design import MIN_GROUP_SIZE

ALL_SAMPLES_LABEL, POOLED_GROUP_LABEL = "(all)", "(other)"
_MAX_MISSING_FRACTION = 0.05


def suppress_small_count(count: float | None) -> int | None:
    """Return `count`, or None if it is positive but under `MIN_GROUP_SIZE`."""
    return None if count is None or 0 < count < MIN_GROUP_SIZE else int(count)


def format_count(count: float | None) -> str:
    return f"under {MIN_GROUP_SIZE}" if suppress_small_count(count) is None else f"{count:,.0f}"


def is_reportable(
    sample_indices: np.ndarray, cases: np.ndarray | None, min_size: int = MIN_GROUP_SIZE
) -> bool:
    """Return True for at least `min_size` samples, with `MIN_GROUP_SIZE` cases and controls if `cases` is given."""
    if (
        cases is not None
        and not MIN_GROUP_SIZE <= cases[sample_indices].sum() <= len(sample_indices) - MIN_GROUP_SIZE
    ):
        return False
    return len(sample_indices) >= min_size


def build_reportable_groups(
    labels: pd.Series, cases: np.ndarray | None, min_size: int = MIN_GROUP_SIZE
) -> dict[str, np.ndarray]:
    """Return each group's sample indices, largest group first.

    Small groups and unlabelled samples are pooled under `POOLED_GROUP_LABEL`. A small pool could be derived
    from the total by subtraction, so it absorbs the smallest groups until it is reportable.
    """
    indices_by_label = pd.Series(labels.to_numpy()).groupby(labels.to_numpy()).indices
    groups = {
        str(name): sample_indices
        for name, sample_indices in sorted(indices_by_label.items(), key=lambda item: -len(item[1]))
        if name not in (ALL_SAMPLES_LABEL, POOLED_GROUP_LABEL)
        and is_reportable(sample_indices, cases, min_size)
    }
    while groups:
        pooled_indices = np.setdiff1d(np.arange(len(labels)), np.concatenate(list(groups.values())))
        if not len(pooled_indices):
            break
        if is_reportable(pooled_indices, cases, min_size):
            return {**groups, POOLED_GROUP_LABEL: pooled_indices}
        groups.popitem()
    return groups


def build_reportable_bins(score: np.ndarray, cases: np.ndarray | None, max_count: int) -> list[np.ndarray]:
    """Return the sample indices of up to `max_count` equal bins of `score`, ascending: 10 gives the deciles.

    Ties stay in one bin, and a bin that is not reportable is merged with the next.
    """
    bin_count = min(max_count, len(score) // MIN_GROUP_SIZE)
    edges = np.sort(score)[len(score) * np.arange(1, bin_count) // bin_count]
    bin_indices = np.searchsorted(edges, score, side="right")
    bins, pending = [], np.empty(0, int)
    for k in range(bin_count):
        pending = np.append(pending, np.flatnonzero(bin_indices == k))
        if is_reportable(pending, cases):
            bins.append(pending)
            pending = pending[:0]
    return [*bins[:-1], np.concatenate([*bins[-1:], pending])]


def label_bins(bins: list[np.ndarray], prefix: str = "") -> dict[str, np.ndarray]:
    """Return ascending `bins` by their range of percentiles, such as "0–20%". One bin alone is dropped."""
    edges = np.cumsum([0, *map(len, bins)]) * 100 / sum(map(len, bins))
    labels = [f"{prefix}{edges[k]:.0f}–{edges[k + 1]:.0f}%" for k in range(len(bins))]
    return dict(zip(labels, bins, strict=True)) if len(bins) > 1 else {}


def are_nearly_nested(groups: Collection[np.ndarray], bins: Collection[np.ndarray]) -> bool:
    """Return True if a union of some `bins` differs from a union of `groups` by under `MIN_GROUP_SIZE` samples.

    Both are partitions of the same samples. Subtracting the results of the two unions would describe the difference.
    """
    counts = np.array([[np.isin(group, indices).sum() for indices in bins] for group in groups])
    proper_subsets = np.array(list(product((0, 1), repeat=len(bins)))[1:-1])
    inside = counts @ proper_subsets.T
    outside = counts.sum(axis=1, keepdims=True) - inside
    return bool(np.minimum(inside, outside).sum(axis=0).min() < MIN_GROUP_SIZE)


def is_nearly_complete(values: np.ndarray) -> bool:
    """Return True if so few `values` are NaN that a summary of the others describes the whole stratum.

    A result counts the whole stratum, because the number of NaN values may be under `MIN_GROUP_SIZE`.
    """
    missing_count = np.isnan(values).sum()
    return missing_count <= min(_MAX_MISSING_FRACTION * len(values), len(values) - MIN_GROUP_SIZE)
