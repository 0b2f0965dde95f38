"""A cohort's GRMs, cached in memory and as BlockMatrix directories."""

import hashlib
from collections.abc import Callable, Iterable

import numpy as np

from ...runtime import filesystem
from . import block_matrix

_QUANTIZED_SUFFIX = "-rough"  # part of the saved cohort's format


class GrmCache:
    """GRMs keyed by their variant indices and precision. A cohort's samples and frequencies never change."""

    def __init__(self, directory: str) -> None:
        self.paths: dict[str, str] = {}  # BlockMatrix directories, by key
        self._arrays: dict[str, np.ndarray] = {}
        self._directory = directory

    def has_array(self, variant_indices: np.ndarray, *, quantized: bool) -> bool:
        """Return whether the GRM is in memory."""
        return _compute_key(variant_indices, quantized) in self._arrays

    def has_grm(self, variant_indices: np.ndarray, *, quantized: bool) -> bool:
        """Return whether the GRM is in memory or on disk."""
        key = _compute_key(variant_indices, quantized)
        return key in self._arrays or key in self.paths

    def get_array(
        self, variant_indices: np.ndarray, compute: Callable[[], np.ndarray], *, quantized: bool
    ) -> np.ndarray:
        """Return the GRM from memory, from disk or from `compute`. It evicts that of the other precision."""
        key = _compute_key(variant_indices, quantized)
        if key not in self._arrays:
            self._arrays.pop(_compute_key(variant_indices, not quantized), None)
            self._arrays[key] = block_matrix.read_grm(self.paths[key]) if key in self.paths else compute()
        return self._arrays[key]

    def get_path(self, variant_indices: np.ndarray, write: Callable[[str], None]) -> str:
        """Return the path of the full-precision GRM, calling `write(path)` if it is not on disk."""
        key = _compute_key(variant_indices, quantized=False)
        if key not in self.paths:
            path = f"{self._directory}/{key}"
            filesystem.remove_path(path)  # left by a failed attempt
            write(path)
            self.paths[key] = path
        return self.paths[key]

    def retain_arrays(self, classes: Iterable[np.ndarray]) -> None:
        """Evict from memory every GRM but those of `classes`, each an array of variant indices."""
        keys = {_compute_key(indices, quantized) for indices in classes for quantized in (False, True)}
        self._arrays = {key: grm for key, grm in self._arrays.items() if key in keys}

    def save(self, directory: str) -> list[str]:
        """Write every GRM to `directory` under its key, and return the keys."""
        for key, path in self.paths.items():
            filesystem.copy_path(path, f"{directory}/{key}")
        for key in self._arrays.keys() - self.paths.keys():
            block_matrix.write_grm(self._arrays[key], f"{directory}/{key}")
        return sorted(self._arrays.keys() | self.paths.keys())

    def clear(self) -> None:
        """Drop all entries. The caller removes the directory."""
        self._arrays.clear()
        self.paths.clear()


def _compute_key(variant_indices: np.ndarray, quantized: bool) -> str:
    """Return a GRM's cache key: a hash of `variant_indices`, with a suffix if it is `quantized`."""
    digest = hashlib.sha256(variant_indices.astype("<i8").tobytes()).hexdigest()[:32]
    return digest + _QUANTIZED_SUFFIX if quantized else digest
