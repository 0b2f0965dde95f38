"""Cross-validation folds that keep close relatives together."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ...errors import InputError

_MIN_RELATEDNESS = 0.177  # twice the kinship that separates second- from third-degree relatives
# A sample's nearest neighbor of this rank is assumed to have the same ancestry but to be unrelated.
_UNRELATED_NEIGHBOR_RANK = 30


def find_families(grm: np.ndarray) -> np.ndarray:
    """Return each sample's family label: its connected component in the graph of close relatives.

    Shared ancestry raises a GRM's entries as kinship does, so they are not compared with a threshold.
    The squared distance between two samples, Aᵢᵢ + Aⱼⱼ − 2Aᵢⱼ, is instead compared with that between
    unrelated samples of their ancestry: for relatives it is smaller by their coefficient of relationship.
    """
    sample_count, diagonal = len(grm), np.diag(grm)
    bands = [slice(start, start + 256) for start in range(0, sample_count, 256)]
    rank = min(_UNRELATED_NEIGHBOR_RANK, sample_count // 4)

    def compute_distances(rows: slice) -> np.ndarray:
        return diagonal[rows, None] + diagonal - 2 * grm[rows]

    unrelated_distance = np.concatenate(
        [np.partition(compute_distances(rows), rank, axis=1)[:, rank] for rows in bands]
    )
    is_related = [
        compute_distances(rows)
        < (1 - _MIN_RELATEDNESS) * np.minimum(unrelated_distance[rows, None], unrelated_distance)
        for rows in bands
    ]
    return connected_components(sparse.vstack(list(map(sparse.csr_matrix, is_related))), directed=False)[1]


def assign_family_folds(family: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Return each sample's fold index, assigning families in order of decreasing size to the smallest fold."""
    family_sizes = np.bincount(family)
    if family_sizes.max() > len(family) / 2 or len(family_sizes) < fold_count:
        raise InputError(
            f"{fold_count} folds cannot keep close relatives together: the {len(family):,} samples form "
            f"{len(family_sizes):,} families, the largest of {family_sizes.max():,}. "
            "Use fewer folds, or a fixed threshold."
        )
    order = np.random.default_rng(seed).permutation(len(family_sizes))
    fold_of_family, fold_sizes = np.empty(len(family_sizes), int), np.zeros(fold_count, int)
    for label in order[np.argsort(-family_sizes[order], kind="stable")]:
        fold_of_family[label] = fold_sizes.argmin()
        fold_sizes[fold_of_family[label]] += family_sizes[label]
    return fold_of_family[family]


def assign_random_folds(sample_count: int, seed: int) -> np.ndarray:
    """Return each sample's fold index, for 10 random folds of equal size."""
    return np.random.default_rng(seed).permutation(sample_count) % 10
