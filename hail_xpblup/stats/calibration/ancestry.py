"""Ancestry coordinates that one sample's genotypes determine, and its distance from the training samples.

Standardized genotypes are z = Lx + noise, with loadings L and coordinates x of variance 1 in training. A distance is
the mean over variants of δ²/(f(1 − f)), for a difference δ in allele frequency: about twice the pairwise Fst.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .. import pca
from ..lmm.design import MIN_GROUP_SIZE
from ..lmm.matrix_free import GenotypeOperator, multiply_by_grm

MAX_COMPONENTS = 10
MAX_DISTANCE = 0.05  # continents are 0.1 to 0.25 apart, depending on the variants
# A limit in standard errors, and its increase per unit of those: the error is skewed where the markers are few.
_MIN_Z_SCORE, _SKEWNESS_ALLOWANCE = 4.0, 40.0
# Minimums of a component's eigenvalue above noise: in total, for accurate loadings, and per sample, to matter.
_MIN_EXCESS_EIGENVALUE, _MIN_COMPONENT_VARIANCE = 2.0, 5e-4
_MAX_CLUSTERS, _CLUSTER_ITERATIONS = 16, 10


@dataclass
class AncestrySpace:
    """The aggregates that, with the loadings, project a sample and measure its distance."""

    n_samples: int  # from which the loadings were estimated
    component_variances: np.ndarray  # (components,): the mean squared loading, without sampling error
    cluster_centers: np.ndarray  # (clusters, components): each the mean of `MIN_GROUP_SIZE` samples or more
    residual_median: float  # of the distance that the coordinates do not explain, in training
    residual_deviation: float  # its robust standard deviation

    def compute_explained_distances(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the distance of each row of `coordinates` from the origin."""
        return coordinates**2 @ self.component_variances / 2

    def compute_residual_distances(self, coordinates: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Return the part of `distances` from the mean genotype that is new to the training samples.

        Imputed dosages bias it downward. It is at least 0, so that it cannot cancel the coordinates' part.
        """
        return np.maximum(distances - self.compute_explained_distances(coordinates) - self.residual_median, 0)

    def flag_outliers(
        self, coordinates: np.ndarray, distances: np.ndarray, marker_fractions: np.ndarray
    ) -> np.ndarray:
        """Return whether each sample is over `MAX_DISTANCE` from every cluster, and beyond sampling error."""
        to_nearest = np.min(
            [self.compute_explained_distances(coordinates - center) for center in self.cluster_centers],
            axis=0,
        )
        errors = self.residual_deviation / np.sqrt(marker_fractions)
        limits = np.maximum(MAX_DISTANCE, errors * (_MIN_Z_SCORE + _SKEWNESS_ALLOWANCE * errors))
        return to_nearest + self.compute_residual_distances(coordinates, distances) > limits


def find_components(markers: GenotypeOperator, halves: Sequence[GenotypeOperator]) -> np.ndarray:
    """Return the samples' principal components of variance 1 that are structure rather than LD or noise.

    `halves` are two subsets of `markers` that are not in LD. A component of the first must replicate in the second,
    and must not rest on fewer than `MIN_GROUP_SIZE` samples, whose genotypes its loadings would disclose.
    """
    sample_count, (discovery, validation) = markers.shape[0], halves
    count = min(MAX_COMPONENTS, sample_count // 4, discovery.shape[1], validation.shape[1])
    if not count:
        return np.empty((sample_count, 0))
    multiply = partial(multiply_by_grm, discovery)
    candidates = pca.compute_components(multiply, sample_count, count, max_passes=4)
    # Permuting the samples leaves only noise, which has a variance of 2 in inbred lines and under 1 in dosages.
    permuted = np.random.default_rng(0).permutation(candidates)
    eigenvalues = np.mean(validation.multiply_transposed(np.hstack([candidates, permuted])) ** 2, axis=0)
    excess = eigenvalues[:count] - np.median(eigenvalues[count:])
    components = candidates[:, excess > max(_MIN_EXCESS_EIGENVALUE, _MIN_COMPONENT_VARIANCE * sample_count)]
    for _ in range(2 if components.size else 0):
        components = np.linalg.svd(multiply_by_grm(markers, components), full_matrices=False)[0]
    return np.sqrt(sample_count) * components[:, ~flag_small_components(components)]


def flag_small_components(components: np.ndarray) -> np.ndarray:
    """Return whether each unit-norm column rests on fewer than `MIN_GROUP_SIZE` samples.

    1/Σu⁴ is g for a component that sets g samples apart, and a third of the samples for a normal one.
    """
    return np.sum(components**4, axis=0) > 1 / MIN_GROUP_SIZE


def build_distance_terms(frequency: np.ndarray) -> np.ndarray:
    """Return the coefficients of 1, d and max(d − 1, 0) in an unbiased estimate of δ²/(f(1 − f)) from a dosage d.

    The estimate is ((d − 2f)² − [d = 1])/(4f(1 − f)), which also counts inbreeding (Yang et al. 2011, F̂III).
    """
    return np.array([frequency**2, -frequency, np.ones(len(frequency))]) / (frequency * (1 - frequency))


def solve_coordinates(projections: np.ndarray, loadings: np.ndarray, sample_count: int) -> np.ndarray:
    """Return coordinates from `projections`, the rows z'L over the markers of `loadings`.

    Loadings from `sample_count` samples have sampling error, which would shrink least-squares coordinates.
    """
    eigenvalues, vectors = np.linalg.eigh(loadings.T @ loadings)
    corrected = np.maximum(eigenvalues - len(loadings) / sample_count, eigenvalues / 2 + 1e-9)
    return projections @ (vectors / corrected) @ vectors.T


def fit_ancestry_space(
    coordinates: np.ndarray, distances: np.ndarray, loadings: np.ndarray, sample_count: int
) -> AncestrySpace:
    """Summarize the training samples. `loadings` are the markers', estimated from `sample_count` samples."""
    squares = np.mean(loadings**2, axis=0)
    variances = np.maximum(squares - 1 / sample_count, squares / 2)
    residuals = distances - coordinates**2 @ variances / 2
    deviation = 1.4826 * np.median(np.abs(residuals - np.median(residuals)))
    scale = np.sqrt(variances)
    # A median is one sample's value until it is rounded. Imputed dosages lower both statistics, but not those of
    # the calls that may be scored later.
    return AncestrySpace(
        n_samples=sample_count,
        component_variances=variances,
        cluster_centers=_find_cluster_centers(coordinates * scale) / scale,
        residual_median=round(max(float(np.median(residuals)), 0.0), 3),
        residual_deviation=round(max(float(deviation), len(loadings) ** -0.5), 3),
    )


def _find_cluster_centers(points: np.ndarray) -> np.ndarray:
    """Run k-means from the farthest points, dissolving the smallest cluster until all have `MIN_GROUP_SIZE`."""

    def compute_distances(centers: np.ndarray) -> np.ndarray:
        return np.sum(points**2, axis=1)[:, None] - 2 * points @ centers.T + np.sum(centers**2, axis=1)

    centers = points.mean(axis=0, keepdims=True)
    if not points.shape[1]:
        return centers
    while len(centers) < _MAX_CLUSTERS:
        centers = np.vstack([centers, points[compute_distances(centers).min(axis=1).argmax()]])
    for _ in range(_CLUSTER_ITERATIONS):
        while True:
            labels = compute_distances(centers).argmin(axis=1)
            sizes = np.bincount(labels, minlength=len(centers))
            if sizes.min() >= min(MIN_GROUP_SIZE, len(points)):
                break
            centers = np.delete(centers, sizes.argmin(), axis=0)
        centers = np.array([points[labels == label].mean(axis=0) for label in range(len(centers))])
    return centers
