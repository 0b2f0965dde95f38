"""The active set: the variants whose genotypes the sampler holds on the driver at one time.

A chain's active set has its non-null variants, and each null variant j with a probability aⱼ. Given that set, the
posterior is the usual one over its variants, with the weight of null multiplied by aⱼ. Alternating between drawing
the set and sampling within it is therefore exact. Screening, a pass over all variants, only chooses the aⱼ.

The background would need too many such draws. In the sampler it is confined to a fixed subset of the variants.
"""

import numpy as np

MAX_CAPACITY = 400_000  # variants
MIN_CAPACITY = 10_000
# The fractions of the capacity for the background's subset, and for null variants drawn for each reason.
_BACKGROUND_FRACTION = 0.5
_PRIOR_FRACTION, _MARGINAL_FRACTION, _CONDITIONAL_FRACTION = 0.05, 0.1, 0.3
_MAX_BACKGROUND_EFFECTS, _MAX_BACKGROUND_PROBABILITY = 40_000, 0.9


def compute_background_probability(odds_weight: np.ndarray, sample_count: int, capacity: int) -> np.ndarray:
    """Return each variant's prior probability of a background effect, if it has no sparse one.

    The background's variance is divided among the variants in proportion to `odds_weight`. With twice as many
    effects as samples, it acts like an infinitesimal model at far less cost. Beyond `capacity` variants, the
    probability is zero outside an evenly spaced subset.
    """
    weights = odds_weight.astype(np.float64)
    if capacity < len(weights):
        selection_probability = _scale_to_sum(weights, _BACKGROUND_FRACTION * capacity)
        is_selected = np.diff(np.floor(np.cumsum(selection_probability) + 0.5), prepend=0) > 0
        weights = is_selected * weights / np.maximum(selection_probability, 1e-30)
    odds = min(2 * sample_count, _MAX_BACKGROUND_EFFECTS) * weights / weights.sum()
    return np.minimum(odds / (1 + odds), _MAX_BACKGROUND_PROBABILITY)


def compute_active_probability(
    capacity: int, odds_weight: np.ndarray, marginal: np.ndarray, conditional: np.ndarray
) -> np.ndarray:
    """Return each null variant's probability of being active for a sparse effect. Arrays have shape (variants,).

    `odds_weight` scales the prior odds of an effect. `conditional` is the inclusion probability given the other
    effects. `marginal` is that given no effects, which stays high for the LD partners of an effect.
    """
    probability = (
        _scale_to_sum(odds_weight, _PRIOR_FRACTION * capacity)
        + _scale_to_sum(marginal, _MARGINAL_FRACTION * capacity)
        + _scale_to_sum(conditional, _CONDITIONAL_FRACTION * capacity)
    )
    return np.clip(probability, 1e-4, 1).astype(np.float32)


def _scale_to_sum(weights: np.ndarray, total: float) -> np.ndarray:
    """Return min(c · `weights`, 1), with the c that gives the sum `total`."""
    descending = np.sort(np.maximum(weights, 1e-30))[::-1].astype(np.float64)
    saturated_counts = np.arange(min(int(total), len(weights)))
    tail_sums = np.cumsum(descending[::-1])[::-1][saturated_counts]
    # Each candidate assumes a number of weights at 1, and gives a sum of at most `total`.
    return np.minimum(((total - saturated_counts) / tail_sums).max() * weights, 1)
