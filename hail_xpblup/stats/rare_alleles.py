"""Allele frequencies that a model may store: none that counts fewer than `MIN_GROUP_SIZE` copies of an allele."""

import numpy as np

from .lmm.design import MIN_GROUP_SIZE


def mask_frequencies(frequency: np.ndarray, effect: np.ndarray, sample_count: int) -> np.ndarray:
    """Return `frequency` with every minor allele count under `MIN_GROUP_SIZE` raised to at least that.

    A score is centred by Σ 2·effect·frequency. If `MIN_GROUP_SIZE` or more variants are raised, they are raised
    further in proportion to their effects until that sum is as before, which discloses the sum alone.
    """
    floor = min(MIN_GROUP_SIZE / (2 * sample_count), 0.49)
    minor = np.minimum(frequency, 1 - frequency)
    rare = np.flatnonzero(minor < floor - 1e-12)
    is_alternate_minor = frequency[rare] < 0.5
    minor_effect = np.where(is_alternate_minor, effect[rare], -effect[rare])
    shift = minor_effect @ (floor - minor[rare])
    opposing = np.abs(minor_effect) * (minor_effect * shift < 0)
    raised = np.full(len(rare), floor)
    if len(rare) >= MIN_GROUP_SIZE and opposing.any():
        raised = np.minimum(floor + opposing * abs(shift) / (opposing @ opposing), 0.49)
    masked = frequency.copy()
    masked[rare] = np.where(is_alternate_minor, raised, 1 - raised)
    return masked
