"""Close relatives between two sets of samples, whatever their ancestry."""

from collections.abc import Callable

import numpy as np

_MAX_RELATIVE_DISTANCE = 0.82  # between those of second-degree (0.75) and third-degree (0.875) relatives
_MIN_UNRELATED_RANK = 30
_BATCH_ENTRIES = 2**26

# sample indices → their centered float32 genotypes, (samples, variants)
SampleReader = Callable[[np.ndarray], np.ndarray]


def find_relatives(
    read: SampleReader, sample_indices: np.ndarray, candidate_indices: np.ndarray
) -> np.ndarray:
    """Return a mask of the `candidate_indices` that are close relatives of any of `sample_indices`.

    As in `folds.find_families`, a relative's squared distance from a sample is compared with that of a near but
    unrelated candidate, and is smaller by their coefficient of relationship.
    """
    candidate_count = len(candidate_indices)
    rank = min(max(_MIN_UNRELATED_RANK, candidate_count // 100), candidate_count // 4)
    is_related = np.zeros(candidate_count, bool)
    candidate_batches = np.array_split(candidate_indices, -(-candidate_count // 2_048))
    batch_size = min(max(_BATCH_ENTRIES // candidate_count, 256), 2_048)
    for indices in np.array_split(sample_indices, -(-len(sample_indices) // batch_size)):
        samples = read(indices)
        distances = np.hstack(
            [np.sum(each**2, axis=1) - 2 * samples @ each.T for each in map(read, candidate_batches)]
        ) + np.sum(samples**2, axis=1, keepdims=True)
        unrelated_distance = np.partition(distances, rank, axis=1)[:, [rank]]
        is_related |= np.any(distances < _MAX_RELATIVE_DISTANCE * unrelated_distance, axis=0)
    return is_related
