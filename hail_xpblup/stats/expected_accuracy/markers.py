"""The interface through which the accuracy estimators access standardized genotypes: products with thin matrices."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np


class Markers(Protocol):
    """The matrix Z, of shape (samples, variants). Each method uses its columns `variant_indices`, which ascend."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def compute_grm(self, variant_indices: np.ndarray, /) -> np.ndarray:
        """Return ZZ' / len(variant_indices)."""

    def multiply_transposed(self, variant_indices: np.ndarray, vectors: np.ndarray, /) -> np.ndarray:
        """Return Z' @ vectors, with shape (len(variant_indices), columns)."""

    def multiply(self, variant_indices: np.ndarray, weights: np.ndarray, /) -> np.ndarray:
        """Return Z @ weights, with shape (samples, columns)."""

    def get_columns(self, variant_indices: np.ndarray, /) -> np.ndarray:
        """Return Z[:, variant_indices] as a dense array, for a working set."""


@dataclass
class DenseMarkers:
    """`Markers` for a study that fits in memory as a dense array."""

    genotypes: np.ndarray  # Z': (variants, samples)

    @property
    def shape(self) -> tuple[int, int]:
        return self.genotypes.shape[1], self.genotypes.shape[0]

    def _select_rows(self, variant_indices: np.ndarray) -> np.ndarray:
        return (
            self.genotypes if len(variant_indices) == len(self.genotypes) else self.genotypes[variant_indices]
        )

    def compute_grm(self, variant_indices: np.ndarray) -> np.ndarray:
        rows = self._select_rows(variant_indices)
        return rows.T @ rows / len(variant_indices)

    def multiply_transposed(self, variant_indices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return (self._select_rows(variant_indices) @ vectors.astype(self.genotypes.dtype)).astype(np.float64)

    def multiply(self, variant_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return (self._select_rows(variant_indices).T @ weights.astype(self.genotypes.dtype)).astype(
            np.float64
        )

    def get_columns(self, variant_indices: np.ndarray) -> np.ndarray:
        return self.genotypes[variant_indices].T.astype(np.float64)
