"""Find the mixture of a reference's ancestry groups that has a GWAS's allele frequencies.

The z-scores of a meta-analysis have the LD of each contributing ancestry, in proportion to its sample size,
and none of the LD that frequency differences between the ancestries cause.
"""

from dataclasses import dataclass

import numpy as np

MAX_VARIANTS = 3_000  # evenly spaced, which `fit_reference_mixture` needs
_MIN_VARIANTS = 200
_COMPONENT_COUNT = 20
_STRUCTURE_RATIO = 2.0  # of a principal component's variance to the median of the leading ones
_MIN_GROUP_SIZE, _MIN_WEIGHT = 20, 0.01
_MAX_ERROR_RATIO = 0.5  # of the mixture's squared frequency error to that of the whole reference


@dataclass
class ReferenceMixture:
    """Weighted groups of reference samples."""

    membership: np.ndarray  # float32 (samples, groups): 0 or 1
    weights: np.ndarray  # (groups,), which sum to 1

    @property
    def sample_weights(self) -> np.ndarray:
        return self.membership @ (self.weights / self.membership.sum(axis=0))

    @property
    def effective_size(self) -> float:
        return float(1 / np.square(self.sample_weights).sum())

    def weight_genotypes(self, genotypes: np.ndarray) -> np.ndarray:
        """Center `genotypes` (variants, samples) within each group, and scale each sample by √weight."""
        means = genotypes @ self.membership / self.membership.sum(axis=0)
        return (genotypes - means @ self.membership.T) * np.sqrt(self.sample_weights, dtype=np.float32)


def fit_reference_mixture(dosages: np.ndarray, gwas_heterozygosity: np.ndarray) -> ReferenceMixture | None:
    """Return the best mixture, or None if the reference as a whole fits the GWAS about as well.

    `dosages` has shape (variants, samples), with no missing values, and `gwas_heterozygosity` (variants,).
    """
    from scipy.optimize import nnls

    if len(dosages) < _MIN_VARIANTS:
        return None
    membership = _cluster_samples(dosages)
    if membership.shape[1] < 2:
        return None
    # The heterozygosity does not say which allele is the minor one, so use variants where all groups agree.
    frequencies = dosages @ membership / (2 * membership.sum(axis=0))
    is_usable = (frequencies < 0.5).all(axis=1) | (frequencies > 0.5).all(axis=1)
    group_mafs = np.minimum(frequencies, 1 - frequencies)[is_usable].astype(np.float64)
    gwas_maf = (1 - np.sqrt(np.clip(1 - 2 * gwas_heterozygosity[is_usable], 0, 1))) / 2
    if len(gwas_maf) < _MIN_VARIANTS / 4:
        return None
    weights, error = nnls(group_mafs, gwas_maf)
    pooled_maf = group_mafs @ membership.sum(axis=0) / membership.sum()
    if error**2 >= _MAX_ERROR_RATIO * np.square(pooled_maf - gwas_maf).sum():
        return None
    is_used = weights > _MIN_WEIGHT * weights.sum()
    return ReferenceMixture(membership[:, is_used], weights[is_used] / weights[is_used].sum())


def _cluster_samples(dosages: np.ndarray) -> np.ndarray:
    """Return the (samples, groups) membership of k-means on the principal components that carry structure."""
    from sklearn.cluster import KMeans
    from sklearn.utils.extmath import randomized_svd

    standardized = (dosages - dosages.mean(axis=1, keepdims=True)) / dosages.std(axis=1, keepdims=True).clip(
        0.1
    )
    _, singular_values, components = randomized_svd(standardized, _COMPONENT_COUNT, n_iter=2, random_state=0)
    is_structure = singular_values**2 > _STRUCTURE_RATIO * np.median(singular_values**2)
    if not is_structure.any():
        return np.ones((dosages.shape[1], 1), np.float32)
    labels = KMeans(is_structure.sum() + 1, n_init=4, random_state=0).fit_predict(components[is_structure].T)
    return (labels[:, None] == np.flatnonzero(np.bincount(labels) >= _MIN_GROUP_SIZE)).astype(np.float32)
