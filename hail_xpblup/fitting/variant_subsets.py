"""Select subsets of a cohort's variants, and read their standardized genotypes."""

import numpy as np
import pandas as pd

from ..genotypes.cohort import Cohort
from ..genotypes.packed.local_store import LocalStore
from ..genotypes.packed.spark_store import SparkStore
from ..genotypes.standardized import StandardizedGenotypes
from ..stats import overlap
from ..variants import frames


def select_evenly_spaced(rows: np.ndarray, max_count: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), max_count)).round().astype(int)]


def select_common_variants(variants: pd.DataFrame, mask: np.ndarray) -> np.ndarray:
    """Return the indices of the common variants in `mask`, in genomic order."""
    frequency = variants["allele_frequency"].to_numpy()
    return sort_by_position(
        variants, np.flatnonzero(mask & (np.abs(frequency - 0.5) <= 0.5 - overlap.MIN_MAF))
    )


def sort_by_position(variants: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """Return the indices `rows` of `variants` in genomic order."""
    return rows[np.argsort(frames.compute_genomic_positions(variants)[rows], kind="stable")]


def standardize_in_place(
    cohort: Cohort, rows: np.ndarray, sample_indices: np.ndarray
) -> StandardizedGenotypes:
    """Return Z at the ascending variants `rows`, from the store that the cohort has, which avoids a copy."""
    engine = "spark" if isinstance(cohort.get_store(), SparkStore) else "local"
    return cohort.standardize(rows, sample_indices, engine, np.float32)


def create_reader(cohort: Cohort, rows: np.ndarray, sample_indices: np.ndarray) -> overlap.GenotypeReader:
    """Load the variants `rows` into memory, and return a reader of their standardized genotypes."""
    sorted_rows, inverse = np.unique(rows, return_inverse=True)  # a SparkStore needs sorted indices
    z = standardize_in_place(cohort, sorted_rows, sample_indices)
    store = (
        z.store
        if len(sample_indices) == z.store.layout.sample_count
        else z.store.select_samples(sample_indices)
    )
    data = np.empty((len(store), store.layout.row_bytes), np.uint8)
    start = 0
    for chunk in store.iterate_chunks():
        data[start : (start := start + len(chunk))] = chunk
    local_store = LocalStore(data, store.layout)
    return lambda indices: local_store.select_variants(inverse[indices]).decode_rows(
        z.values[inverse[indices]], slice(None)
    )
