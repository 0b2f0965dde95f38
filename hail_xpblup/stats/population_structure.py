"""Which principal components carry population structure, rather than LD, families or noise.

Ancestry affects every chromosome, so a component of one half of the genome must replicate in the other.
LD and sampling noise do not. Families do, and are excluded in two ways: close relatives are left out of the
analysis, as in PC-AiR (Conomos et al. 2015), and a component is rejected if much of it segregates within groups.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from . import pca
from .regression import Regression, project_out

MAX_COMPONENTS = 20
_MIN_SAMPLES = 20  # unrelated, beyond the number of covariates
_MIN_Z_SCORE = 5.0
_MIN_RELATEDNESS = 0.088  # twice the kinship that separates third- from fourth-degree relatives
_NEIGHBOUR_RANK = 30
# Limits on a component's variance that differs between the halves. It must meet one of them.
_MAX_NOISE_OF_TOTAL, _MAX_NOISE_OF_COMPONENT = 0.001, 0.08
_MAX_NOISE_OF_COMPONENT_IN_PEDIGREE = 0.02


@dataclass
class Relationships:
    """The GRM of `variant_count` variants, and each sample's heterozygosity on the scale of its diagonal."""

    grm: np.ndarray
    heterozygosity: np.ndarray
    variant_count: int

    @classmethod
    def from_batches(cls, batches: Iterable[tuple[np.ndarray, np.ndarray]], size: int) -> "Relationships":
        """From pairs of dosages (variants by `size` samples, NaN if missing) and allele frequencies."""
        grm, heterozygosity, variant_count = np.zeros((size, size), np.float32), np.zeros(size), 0
        for dosages, frequency in batches:
            weight = (1 / (2 * frequency * (1 - frequency))).astype(np.float32)
            is_missing = np.isnan(dosages)
            z = (dosages - 2 * frequency[:, None].astype(np.float32)) * np.sqrt(weight[:, None])
            z[is_missing] = 0
            grm += z.T @ z
            heterozygosity += weight @ (np.abs(dosages - 1) < 0.5).astype(np.float32)
            variant_count += len(z)
        return cls(grm / variant_count, heterozygosity / variant_count, variant_count)


def split_genome(contigs: np.ndarray) -> tuple[slice, slice]:
    """Return two spans of variants in genome order that are not in LD with each other."""
    count = len(contigs)
    boundaries = 1 + np.flatnonzero(contigs[1:] != contigs[:-1])
    central = boundaries[np.abs(boundaries - count / 2) <= count / 4]
    if not len(central):  # one contig has most variants, so its middle third is the gap
        return slice(0, count // 3), slice(count - count // 3, count)
    middle = int(central[np.argmin(np.abs(central - count / 2))])
    return slice(0, middle), slice(middle, count)


def select_unrelated(first: Relationships, second: Relationships) -> np.ndarray:
    """Return the indices of samples of which no two are relatives of the third degree or closer.

    As in KING-robust, a squared distance is divided by the pair's heterozygosity, which gives 1 for unrelated
    samples of any one population. Imputed dosages give less, so the 30th nearest neighbour sets the scale then.
    """
    grm, heterozygosity = first.grm + second.grm, (first.heterozygosity + second.heterozygosity).astype("f")
    diagonal = np.diag(grm)
    distance = (diagonal[:, None] + diagonal - 2 * grm) / (heterozygosity[:, None] + heterozygosity + 1e-6)
    rank = min(_NEIGHBOUR_RANK, len(grm) // 4)
    scale = np.minimum(np.partition(distance, rank, axis=1)[:, rank], 1)
    relatedness = max(_MIN_RELATEDNESS, 6 / np.sqrt(first.variant_count + second.variant_count))
    is_related = distance < (1 - relatedness) * np.minimum(scale[:, None], scale)
    np.fill_diagonal(is_related, False)
    is_kept = np.zeros(len(grm), bool)
    for index in np.argsort(is_related.sum(axis=1), kind="stable"):
        is_kept[index] = not (is_related[index] & is_kept).any()
    return np.flatnonzero(is_kept)


def find_components(first: Relationships, second: Relationships, covariates: np.ndarray) -> np.ndarray:
    """Return samples by components of the structure beyond `covariates`. Left-out relatives have zeros."""
    unrelated = select_unrelated(first, second)
    no_components = np.empty((len(covariates), 0))
    basis = Regression(covariates[unrelated]).basis
    degrees_of_freedom = len(unrelated) - basis.shape[1]
    if degrees_of_freedom < _MIN_SAMPLES:
        return no_components
    grms = [_adjust_grm(half.grm[unrelated][:, unrelated], basis) for half in (first, second)]
    candidate_count = min(MAX_COMPONENTS, degrees_of_freedom // 4, first.variant_count, second.variant_count)
    products = [
        _replicate_components(grms[index], grms[1 - index], basis, candidate_count) for index in (0, 1)
    ]
    count = min(product.shape[1] for product in products)
    if not count:
        return no_components
    candidates = np.linalg.svd(np.hstack(products), full_matrices=False)[0][:, :count]

    left, right = (grm @ candidates.astype(np.float32) for grm in grms)
    eigenvalues = np.einsum("ij,ij->j", candidates, left + right) / 2
    difference = (left - right) / 2
    difference -= candidates * np.einsum("ij,ij->j", candidates, difference)
    noise = np.sum(difference**2, axis=0) / eigenvalues
    if 2 * len(unrelated) < len(covariates):  # a pedigree: the others are mostly distant relatives too
        of_total, of_component = _MAX_NOISE_OF_TOTAL, _MAX_NOISE_OF_COMPONENT_IN_PEDIGREE
    else:  # independent variants give a fraction of 1 / their count
        of_total = _MAX_NOISE_OF_TOTAL + 2 / (first.variant_count + second.variant_count)
        of_component = _MAX_NOISE_OF_COMPONENT
    total_variance = (np.trace(grms[0]) + np.trace(grms[1])) / 2
    is_structure = noise < np.maximum(of_total * total_variance, of_component * eigenvalues)
    components = np.zeros((len(covariates), is_structure.sum()))
    components[unrelated] = candidates[:, is_structure]
    return components


def _adjust_grm(grm: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the GRM of the genotypes' residuals on the orthonormal `basis`."""
    basis = basis.astype(np.float32)
    product = grm @ basis
    product -= 0.5 * basis @ (basis.T @ product)
    return grm - np.hstack([basis, product]) @ np.hstack([product, basis]).T


def _replicate_components(
    discovery: np.ndarray, validation: np.ndarray, basis: np.ndarray, count: int
) -> np.ndarray:
    """Return `validation` times those of the top `count` components of `discovery` that replicate in it."""
    components = pca.compute_components(
        lambda vectors: discovery @ vectors.astype(np.float32), len(discovery), count, max_passes=6
    )
    components = project_out(basis, components)
    products = validation @ components.astype(np.float32)
    # Without structure, u'Au is the weighted mean of A's diagonal. The covariates shrink that diagonal.
    diagonal = np.diag(validation) / np.maximum(1 - np.sum(basis**2, axis=1), 1e-3)
    excess = np.einsum("ij,ij->j", components, products) - diagonal @ components**2
    # Its variance is twice that of an off-diagonal entry. Structure cancels in the difference of the halves.
    difference = discovery - validation
    np.fill_diagonal(difference, 0)
    standard_error = np.linalg.norm(difference) / (len(basis) - basis.shape[1])
    return products[:, excess > _MIN_Z_SCORE * standard_error]
