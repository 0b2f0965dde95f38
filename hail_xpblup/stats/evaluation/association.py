"""Linear association tests from sufficient statistics, and distance-based clumping."""

from bisect import bisect, insort
from collections import defaultdict

import numpy as np
from scipy import stats


def compute_linear_tests(
    xy: np.ndarray, xx: np.ndarray, yy: float, residual_df: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each variant's effect, t² statistic and p-value in a single-variant linear regression.

    `xy` and `xx`, of shape (variants,), and `yy` are sums of products of the genotypes x and the trait y, both
    adjusted for the covariates. `residual_df` is the sample count minus the number of covariates. A variant with
    an `xx` of 0 gets an effect of 0.
    """
    effect = np.divide(xy, xx, out=np.zeros(len(xy)), where=xx > 0)
    explained_sum_of_squares = effect * xy
    t2 = (residual_df - 1) * explained_sum_of_squares / np.maximum(yy - explained_sum_of_squares, 1e-15 * yy)
    return effect, t2, stats.f.sf(t2, 1, residual_df - 1)


def select_index_variants(
    contigs: np.ndarray, positions: np.ndarray, test_statistics: np.ndarray, min_distance: int
) -> np.ndarray:
    """Return the sorted indices of the index variants, selected greedily by decreasing `test_statistics`.

    A variant is selected if it is at least `min_distance` base pairs from every variant selected before it.
    """
    positions_by_contig: dict[str, list[float]] = defaultdict(list)
    selected_indices = []
    for i in np.argsort(-test_statistics, kind="stable"):
        selected_positions = positions_by_contig[contigs[i]]
        insertion_index = bisect(selected_positions, positions[i])
        neighbors = selected_positions[max(insertion_index - 1, 0) : insertion_index + 1]
        if all(abs(positions[i] - neighbor) >= min_distance for neighbor in neighbors):
            insort(selected_positions, positions[i])
            selected_indices.append(i)
    return np.sort(np.array(selected_indices, int))
