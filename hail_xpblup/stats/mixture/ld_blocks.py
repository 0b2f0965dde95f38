"""Partition a chromosome into blocks with little LD between them, in one or several reference panels."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from ...compiled import compile_kernel

MAX_BLOCK_SIZE = 4_096  # variants
_LD_WINDOW_SIZE = 256  # markers within which LD is measured
# Denser variants are thinned to markers about this many base pairs apart, by a stride up to the maximum.
_MARKER_SPACING, _MAX_STRIDE = 1_500, 8

# Returns the genotypes at some variant indices as (variants, samples), centered and of unit norm, so that row
# products are correlations. The row of a variant that the reference lacks is 0.
ReferenceReader = Callable[[np.ndarray], np.ndarray]


def find_ld_blocks(
    readers: Sequence[ReferenceReader], variant_indices: np.ndarray, positions: np.ndarray
) -> list[np.ndarray]:
    """Split one chromosome's `variant_indices`, at the ascending `positions`, to minimize the r² between blocks."""
    mean_gap = np.diff(positions).clip(max=100_000).sum() / len(positions)
    stride = int(np.clip(_MARKER_SPACING / max(mean_gap, 1), 1, _MAX_STRIDE))
    markers = variant_indices[::stride]
    cost_differences = np.zeros(len(markers) + 1)
    for read_reference in readers:
        for start in range(0, len(markers), _LD_WINDOW_SIZE):
            genotypes = read_reference(markers[start : start + 2 * _LD_WINDOW_SIZE])
            correlations, r2_threshold = (
                genotypes[:_LD_WINDOW_SIZE] @ genotypes.T,
                0.05 + 10 / genotypes.shape[1],
            )
            _add_boundary_costs(correlations, r2_threshold, cost_differences[start:])
    boundaries = stride * _find_optimal_boundaries(np.cumsum(cost_differences), MAX_BLOCK_SIZE // stride)
    return [variant_indices[start:stop] for start, stop in pairwise(boundaries)]


@compile_kernel
def _add_boundary_costs(correlations: np.ndarray, r2_threshold: float, cost_differences: np.ndarray) -> None:
    """Add each pair's r² in excess of `r2_threshold` to the cost of every boundary between the two variants.

    The threshold discards sampling noise. The costs are the cumulative sum of `cost_differences`.
    """
    for j in range(len(correlations)):
        for k in range(j + 1, min(j + _LD_WINDOW_SIZE, correlations.shape[1])):
            excess = correlations[j, k] ** 2 - r2_threshold
            if excess > 0:
                cost_differences[j + 1] += excess
                cost_differences[k + 1] -= excess


@compile_kernel
def _find_optimal_boundaries(cost: np.ndarray, max_size: int) -> np.ndarray:
    """Return the block boundaries of minimum total `cost`, including both ends, by dynamic programming.

    A penalty on block size keeps blocks near 100 markers where there is no LD.
    """
    min_cost, previous = np.zeros(len(cost)), np.zeros(len(cost), np.int64)
    for stop in range(1, len(cost)):
        min_cost[stop] = np.inf
        for start in range(max(stop - max_size, 0), stop):
            total = min_cost[start] + cost[stop] + 0.1 + 1e-5 * (stop - start) ** 2
            if total < min_cost[stop]:
                min_cost[stop], previous[stop] = total, start
    boundaries = [len(cost) - 1]
    while boundaries[-1]:
        boundaries.append(previous[boundaries[-1]])
    return np.array(boundaries[::-1])
