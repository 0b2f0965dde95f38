"""Samples with the same genome, found by locality-sensitive hashing in O(n log n) time."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

MISSING = -1
_MIN_VARIANTS = 100
_BAND_COUNT = 192
_SCREEN_VARIANTS = 128
_CALIBRATION_SAMPLES = 128
_BATCH_ENTRIES = 2**22
# The largest distance of duplicates, as a fraction of that between distinct samples. Full siblings are at
# 0.5. Inbred lines can be much closer than outbred relatives, so their limit is lower.
_MAX_OUTBRED_DISTANCE, _MAX_INBRED_DISTANCE = 0.2, 0.03


def label_genomes(calls: np.ndarray) -> np.ndarray | None:
    """Return a label for each sample, equal for duplicates; or None if the variants cannot identify samples.

    `calls` is common variants by samples, in int8: 0, 1, 2 or `MISSING`.
    """
    variant_count, sample_count = calls.shape
    if variant_count < _MIN_VARIANTS or sample_count < 3:
        return None
    rng = np.random.default_rng(0)
    by_sample = np.ascontiguousarray(calls[rng.permutation(variant_count)].T)
    subset = rng.permutation(sample_count)[:_CALIBRATION_SAMPLES]
    random_pairs = subset[np.array(np.triu_indices(len(subset), 1))]
    distances = _compute_distances(by_sample, random_pairs)
    median = np.median(distances)
    is_distinct = distances > 0.1 * median
    if is_distinct.mean() < 0.95:  # few haplotypes, as at one locus, where distinct samples match
        return None
    # A low quantile is the distance within a family or population, where the cohort has large ones.
    lowest_distance, distinct_distance = np.quantile(distances[is_distinct], [0.01, 0.05])
    if lowest_distance < 0.45 * median:  # with so much LD, distinct samples may match by chance
        return None

    pairs = _find_candidate_pairs(calls, rng)
    pairs = pairs[:, _compute_distances(by_sample[:, :_SCREEN_VARIANTS], pairs) < 0.5 * distinct_distance]
    # For two unrelated samples of one outbred population, the expected distance is their total heterozygosity.
    heterozygosity = np.sum(by_sample == 1, axis=1) / np.maximum(np.sum(by_sample != MISSING, axis=1), 1)
    max_distance = np.maximum(
        _MAX_OUTBRED_DISTANCE * np.minimum(heterozygosity[pairs].sum(axis=0), distinct_distance),
        _MAX_INBRED_DISTANCE * distinct_distance,
    )
    pairs = pairs[:, _compute_distances(by_sample, pairs) < max_distance]
    graph = sparse.coo_matrix((np.ones(pairs.shape[1]), tuple(pairs)), (sample_count, sample_count))
    return connected_components(graph, directed=False)[1]


def _find_candidate_pairs(calls: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return pairs of samples, as two rows, that have equal calls at all variants of some random band."""
    variant_count, sample_count = calls.shape
    # Unrelated samples agree at about 40% of common variants, so few buckets have two of them.
    band_size = int(np.log(sample_count) / np.log(1 / 0.4)) + 4
    encoded_pairs = []
    for _ in range(_BAND_COUNT):
        band = calls[rng.choice(variant_count, band_size, replace=False)]
        samples = rng.permutation(np.flatnonzero((band != MISSING).all(axis=0)))
        keys = (3 ** np.arange(band_size) @ band)[samples]
        order = np.argsort(keys)
        # Only neighbours in a bucket are paired, in random order, which bounds the work for a large bucket.
        starts = np.flatnonzero(np.diff(keys[order]) == 0)
        first, second = np.sort([samples[order[starts]], samples[order[starts + 1]]], axis=0)
        encoded_pairs.append(first * sample_count + second)
    return np.array(np.divmod(np.unique(np.concatenate(encoded_pairs)), sample_count))


def _compute_distances(by_sample: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return each pair's mean squared difference over the variants called in both; 4 if those are too few."""
    distances, step = np.empty(pairs.shape[1]), _BATCH_ENTRIES // by_sample.shape[1]
    for start in range(0, len(distances), step):
        first, second = by_sample[pairs[:, start : start + step]]
        is_called = (first | second) != MISSING
        called_count = is_called.sum(axis=1, dtype=np.int32)
        total = ((first - second) ** 2 * is_called).sum(axis=1, dtype=np.int32)
        is_comparable = 5 * called_count >= by_sample.shape[1]
        distances[start : start + step] = np.where(is_comparable, total / np.maximum(called_count, 1), 4)
    return distances
