"""The standardized genotype matrix Z, as a linear operator over a packed store."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .packed.likelihood import GenotypeLikelihood
from .sources.base import Store

_REPRODUCIBLE_BITS = 18  # of a product's significand


def compute_standardized_values(frequency: np.ndarray) -> np.ndarray:
    """Return z at dosages 0, 1 and 2 for each allele frequency, with shape (variants, 3)."""
    f = frequency[:, None]
    return (np.arange(3) - 2 * f) / np.sqrt(2 * f * (1 - f))


@dataclass
class StandardizedGenotypes:
    """Z, with shape (samples, variants) and z = (x − 2f)/√(2f(1 − f)). It is never materialized."""

    store: Store
    values: np.ndarray  # z at dosages 0, 1 and 2
    sample_indices: np.ndarray  # the rows of Z, among the store's samples

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.sample_indices), len(self.store)

    def multiply_transposed(self, vectors: np.ndarray, squared: bool = False) -> np.ndarray:
        """Return Z' @ vectors, with shape (variants, columns). If `squared`, square each element of Z first."""
        padded = np.zeros((self.store.layout.sample_count, vectors.shape[1]), self.values.dtype)
        padded[self.sample_indices] = vectors
        return self.store.multiply_transposed(self.values, padded, squared).astype(np.float64)

    def multiply(self, weights: np.ndarray, squared: bool = False) -> np.ndarray:
        """Return Z @ weights, with shape (samples, columns). If `squared`, square each element of Z first."""
        return self.store.multiply(self.values, weights, squared)[self.sample_indices].astype(np.float64)

    def compute_sums_of_squares(self, by: Literal["sample", "variant"]) -> np.ndarray:
        """Return the sum of z² for each sample or for each variant."""
        n, m = self.shape
        if by == "variant":
            return self.multiply_transposed(np.ones((n, 1)), squared=True)[:, 0]
        return self.multiply(np.ones((m, 1)), squared=True)[:, 0]

    def select_variants(self, variant_indices: np.ndarray) -> "StandardizedGenotypes":
        """Return the columns `variant_indices`, which must be ascending."""
        return replace(
            self, store=self.store.select_variants(variant_indices), values=self.values[variant_indices]
        )

    def drop_other_samples(self) -> "StandardizedGenotypes":
        """Return the same matrix over a store that has only its samples."""
        if np.array_equal(self.sample_indices, np.arange(self.store.layout.sample_count)):
            return self
        store = self.store.select_samples(self.sample_indices)
        return replace(self, store=store, sample_indices=np.arange(len(self.sample_indices)))

    def load_variants(self, variant_indices: np.ndarray) -> Callable[[np.ndarray], GenotypeLikelihood]:
        """Bring `variant_indices` to the driver, for the sampler. Requires float32, and `drop_other_samples`.

        Returns a function that pairs those genotypes with a residual, which the sampler updates in place.
        """
        local_store = self.store.select_variants(variant_indices).to_local()
        return local_store.bind_likelihood(self.values, variant_indices)

    def to_reproducible(self) -> "ReproducibleGenotypes":
        return ReproducibleGenotypes(self.store, self.values.astype(np.float64), self.sample_indices)

    def to_local(self) -> "StandardizedGenotypes":
        return replace(self, store=self.store.to_local())


class ReproducibleGenotypes(StandardizedGenotypes):
    """Z with float64 products that are rounded, so that they are the same for any engine and partitioning.

    A Markov chain turns a difference in the last bit of its input into different draws.
    """

    def multiply_transposed(self, vectors: np.ndarray, squared: bool = False) -> np.ndarray:
        return _round_significands(super().multiply_transposed(vectors, squared))

    def multiply(self, weights: np.ndarray, squared: bool = False) -> np.ndarray:
        return _round_significands(super().multiply(weights, squared))


def _round_significands(array: np.ndarray) -> np.ndarray:
    significand, exponent = np.frexp(array)
    return np.ldexp(np.rint(significand * 2**_REPRODUCIBLE_BITS), exponent - _REPRODUCIBLE_BITS)
