"""Compute an existing score in the cohort, in parts of the genome, and test whether it was trained there."""

import numpy as np

from ..genotypes.cohort import Cohort
from ..samples.alignment import Trait
from ..stats import overlap_scores
from ..stats.regression import Regression
from ..variants import frames

_MAX_LD_DISTANCE = 10_000_000  # base pairs


class PartialScores:
    """Σ weight × (dosage − 2f) over blocks of the genome. `rows` are ascending indices of the cohort's variants."""

    def __init__(self, cohort: Cohort, rows: np.ndarray, weights: np.ndarray) -> None:
        variants = cohort.variants
        frequency = variants["allele_frequency"].to_numpy()[rows]
        position = frames.compute_genomic_positions(variants[["contig", "position"]].iloc[rows])
        order, blocks = np.argsort(position, kind="stable"), np.empty(len(rows), int)
        blocks[order] = overlap_scores.assign_blocks((weights**2 * frequency * (1 - frequency))[order])
        parts, bounds = [np.zeros(cohort.shape[0])], [(0.0, 0.0)]
        for block in np.unique(blocks):
            indices = np.flatnonzero(blocks == block)
            centred = (np.arange(3) - 2 * frequency[indices, None]).astype(np.float32)
            store = cohort.get_store().select_variants(rows[indices])
            parts.append(store.multiply(centred, weights[indices, None])[:, 0])
            bounds.append((position[indices].min(), position[indices].max()))
        starts, stops = np.array(bounds).T
        self._parts = np.column_stack(parts)
        self._is_distant = np.maximum(starts - stops[:, None], starts[:, None] - stops) > _MAX_LD_DISTANCE

    def compute_total(self) -> np.ndarray:
        """Return the score of each of the cohort's samples."""
        return self._parts.sum(axis=1)

    def detect_overlap(self, trait: Trait, sample_indices: np.ndarray) -> overlap_scores.ScoreOverlap:
        """Test whether the score was trained on `trait`, whose samples are `sample_indices` in the cohort."""
        ascertainment = 0.0
        if np.isin(trait.y, (0, 1)).all():
            ascertainment = overlap_scores.compute_ascertainment(float(trait.y.mean()), trait.prevalence)
        basis = Regression(trait.fixed.matrix).basis
        return overlap_scores.detect_overlap(
            self._parts[sample_indices], self._is_distant, trait.y, basis, ascertainment
        )


def describe_overlap(name: str, trait_name: str, result: overlap_scores.ScoreOverlap) -> str:
    """Return a sentence on the evidence that the score `name` was trained on the cohort."""
    return (
        f"The score {name!r} seems to have been trained on samples of this cohort: it explains {result.r2:.1%} of "
        f"{trait_name!r}, and {result.excess:.1%} of its variance is covariance between distant parts of the genome."
    )
