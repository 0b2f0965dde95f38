"""Missing-value codes and impossible values in a phenotype or a numeric covariate.

A tail may be as long as it likes. What counts is an empty gap that is wide compared with the spread of the
values before it, so skewed, zero-inflated and count traits pass.
"""

import numpy as np

_LONG_CODES = (-9, -99, -999, -9999, -99999, 999, 9999, 99999, 999.9, 888, 8888, 777, 7777)
_SHORT_CODES = (-1, -2, -3, -7, -8, 9, 77, 88, 98, 99)  # these are also ordinary values
_MIN_GAP = 1.25  # in spreads; for 500 normal values, a gap that ends about 8 standard deviations out
_MIN_WIDE_GAP = 3.0
_MIN_CONTINUOUS_LEVELS = 10


def find_missing_code(values: np.ndarray) -> float | None:
    """Return a conventional missing-value code that `values` repeat and that does not fit the others."""
    levels, counts = np.unique(values, return_counts=True)
    is_code = np.isin(levels, _LONG_CODES + _SHORT_CODES)
    for index in np.flatnonzero((is_code | (levels == 0)) & (counts > 1)):
        code = float(levels[index])
        # Other codes further out, as 9999 is beyond 999, must not hide this one.
        is_excluded = (levels == code) | (is_code & (levels * np.sign(code) > abs(code)))
        other_levels, others = levels[~is_excluded], np.repeat(levels[~is_excluded], counts[~is_excluded])
        if len(other_levels) < 2:
            continue
        is_continuous = len(other_levels) >= _MIN_CONTINUOUS_LEVELS
        is_integer = (other_levels == other_levels.round()).all()
        gap = max(code - others[-1], others[0] - code)
        outer_end, quartile = (others[-1], 0.25) if code > others[-1] else (others[0], 0.75)
        spread = abs(outer_end - np.quantile(others, quartile)) if is_continuous else np.ptp(others)
        neighbours = np.argsort(np.abs(other_levels - code))[:_MIN_CONTINUOUS_LEVELS]
        if code == 0:
            is_misfit = is_continuous and gap > _MIN_WIDE_GAP * spread
        elif code < 0 <= others[0]:
            is_misfit = gap > 1 or not is_integer
        elif code in _LONG_CODES:
            is_spike = is_continuous and counts[index] >= 5 * counts[~is_excluded][neighbours].max()
            is_misfit = is_spike or gap > 0.5 * spread
        else:
            is_misfit = gap > _MIN_GAP * spread
        if is_misfit:
            return code
    return None


def find_outliers(values: np.ndarray) -> np.ndarray:
    """Return a mask of the few values beyond a gap: at most 0.5% in each tail, or 3."""
    return _find_separated(values, _MIN_GAP, max(3, len(values) // 200))


def find_separated_group(values: np.ndarray) -> np.ndarray:
    """Return a mask of up to a third of the values beyond a very wide gap, as a second unit leaves."""
    return _find_separated(values, _MIN_WIDE_GAP, len(values) // 3)


def distorts_slope(covariate: np.ndarray, y: np.ndarray, is_outlier: np.ndarray) -> bool:
    """Whether the outliers move the slope of `y` on `covariate` by over 3 of its standard errors without them."""
    covariance = np.cov(covariate[~is_outlier], y[~is_outlier])
    if not covariance[0, 0]:
        return False
    slope = covariance[0, 1] / covariance[0, 0]
    variance = (covariance[1, 1] / covariance[0, 0] - slope**2) / np.sum(~is_outlier)
    full_covariance = np.cov(covariate, y)
    return bool((full_covariance[0, 1] / full_covariance[0, 0] - slope) ** 2 > 9 * variance)


def _find_separated(values: np.ndarray, min_gap: float, max_count: int) -> np.ndarray:
    """Return a mask of up to `max_count` values per tail beyond a gap of over `min_gap` times the spread."""
    is_separated = np.zeros(len(values), bool)
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < 3:
        return is_separated
    # Where most values are equal, the others are the whole distribution, and not its tail.
    max_count = min(max_count, int(len(values) - counts.max()) // 3)
    for signed in (values, -values):
        ordered = np.sort(signed)
        ends = np.arange(len(values) - 1 - max_count, len(values) - 1)  # the last index before each gap
        spread, gap = ordered[ends] - ordered[ends // 4], ordered[ends + 1] - ordered[ends]
        level_count = np.searchsorted(np.unique(signed), ordered[ends], side="right")
        required_gap = np.where(level_count < _MIN_CONTINUOUS_LEVELS, _MIN_WIDE_GAP, min_gap)
        # With few levels the quartile may be the last of them, and then the step to it is the spread.
        spread = np.where(spread > 0, spread, ordered[ends] - ordered[0])
        is_gap = (spread > 0) & (gap > required_gap * spread)
        if is_gap.any():
            is_separated |= signed > ordered[ends[is_gap][0]]
    return is_separated
