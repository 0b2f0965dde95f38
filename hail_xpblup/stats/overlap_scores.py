"""Detect a polygenic score that was trained on the cohort, from the covariance of its parts.

Distant parts of a genome are inherited independently, so their partial scores are uncorrelated however well
each predicts the trait. Training on the cohort adds a multiple of each sample's own trait to every part, which
correlates them. The total score's variance then exceeds the sum of the parts', by about the fraction of the
trait's variance that the score explains only in these samples. See docs/overlap.md.
"""

from dataclasses import dataclass

import numpy as np

from .regression import project_out

BLOCK_COUNT = 32
_MIN_Z_SCORE = 3.5
# Assortative mating also correlates the parts, by up to this fraction of the score's R² (as for height).
_ASSORTMENT_FRACTION = 0.25
_MAX_PLAUSIBLE_R2 = 0.3  # of a polygenic score in a case-control sample


@dataclass
class ScoreOverlap:
    """A score's `r2` in the cohort, and the `excess` of its variance over that of independent parts."""

    r2: float
    excess: float
    z_score: float
    detected: bool


def assign_blocks(variance: np.ndarray) -> np.ndarray:
    """Split variants, in genomic order, into at most `BLOCK_COUNT` runs of about equal total `variance`."""
    cumulative = np.cumsum(variance) - variance
    return np.minimum(cumulative * BLOCK_COUNT / max(variance.sum(), 1e-300), BLOCK_COUNT - 1).astype(int)


def compute_ascertainment(case_fraction: float, prevalence: float | None) -> float:
    """Return the fraction of a score's R² by which over-sampling of cases correlates its parts.

    The parts are independent in the population, and so not in a sample with more variance in case status.
    """
    if prevalence is None:
        return 1.0
    return max(1 - prevalence * (1 - prevalence) / (case_fraction * (1 - case_fraction)), 0.0)


def detect_overlap(
    parts: np.ndarray, is_distant: np.ndarray, y: np.ndarray, basis: np.ndarray, ascertainment: float
) -> ScoreOverlap:
    """Test the score whose `parts` are the columns of a matrix, adjusted for the covariates' orthonormal `basis`.

    `is_distant`, of shape (parts, parts), is True for the pairs that are not in linkage disequilibrium.
    `ascertainment` is from `compute_ascertainment`, or 0 for a quantitative trait.
    """
    parts, y = project_out(basis, parts), project_out(basis, y)
    gram, products = parts.T @ parts, y @ parts / np.linalg.norm(y)
    r2 = float(products.sum() ** 2 / max(gram.sum(), 1e-300))
    # Large covariances would inflate their own standard error, so it comes from the variances.
    variances = gram.diagonal()
    error = np.sqrt(2 * variances @ is_distant @ variances / (len(y) - basis.shape[1]))
    if not error > 1e-9 * gram.sum():
        return ScoreOverlap(r2, 0.0, 0.0, False)
    excess, along_trait = gram[is_distant].sum(), products @ is_distant @ products
    # Stratification also correlates the parts, but only the excess along the trait can be overlap.
    explained = max(_ASSORTMENT_FRACTION, ascertainment) * min(along_trait, _MAX_PLAUSIBLE_R2 * gram.sum())
    z_score = float((min(excess, 2 * along_trait) - max(explained, 0)) / error)
    return ScoreOverlap(r2, float(excess / gram.sum()), z_score, z_score > _MIN_Z_SCORE)
