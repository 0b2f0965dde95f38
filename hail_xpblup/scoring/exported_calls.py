"""Weighted sums over the hard calls of a MatrixTable, which are exported and then multiplied on the driver.

A further sum then costs one column of a BLAS product, and the weights do not enter Hail's query.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..genotypes.packed.encoding import CHUNK_BYTES, LOW_BITS, PackedLayout
from ..genotypes.packed.local_store import LocalStore
from ..genotypes.sources import entries
from ..genotypes.sources.base import ScoreSums, ScoreTerms
from ..genotypes.sources.matrix_table import MatrixGenotypes
from ..genotypes.sources.stored import StoredGenotypes
from ..runtime import filesystem, hail_internals, progress, scratch, spark
from ..runtime.lazy_hail import hl
from . import packed


def compute_sums(
    genotypes: MatrixGenotypes,
    variants: pd.DataFrame,
    terms: ScoreTerms,
    variance_fractions: np.ndarray,
    fill_values: np.ndarray | None,
) -> ScoreSums:
    """Return the score sums over `variants`, rows from `select_sites`. The arrays are variants by models."""
    store, variant_indices = _export_calls(genotypes, variants)
    copies = variants["copies"].to_numpy()

    def split_among_rows(weights: np.ndarray) -> np.ndarray:
        return weights[variant_indices] / copies[variant_indices, None]

    def sum_by_variant(values: np.ndarray) -> np.ndarray:
        return np.bincount(variant_indices, np.nan_to_num(values), len(variants))

    rows = pd.DataFrame(index=np.arange(len(store)))
    sums = packed.compute_sums(
        StoredGenotypes(genotypes.sample_index, genotypes.build, rows, store),
        rows,
        ScoreTerms(*map(split_among_rows, (terms.called, terms.linear, terms.second))),
        split_among_rows(variance_fractions),
        None if fill_values is None else split_among_rows(fill_values),
    )
    mean_weights = np.where(sums.call_rate < 1, sums.call_rate, 0)
    total_weights = sum_by_variant(mean_weights)
    sums.mean_dosage, sums.mean_second = (
        sum_by_variant(mean_weights * means) / np.where(total_weights > 0, total_weights, np.nan)
        for means in (sums.mean_dosage, sums.mean_second)
    )
    sums.call_rate = 1 - sum_by_variant(1 - sums.call_rate) / copies
    return sums


def _export_calls(genotypes: MatrixGenotypes, variants: pd.DataFrame) -> tuple[LocalStore, np.ndarray]:
    """Return the packed calls of the rows of `genotypes` that are in `variants`, and each one's index there."""
    layout = PackedLayout(len(genotypes.sample_index), 2)
    ht = genotypes.get_indexed_rows(variants).localize_entries("entries")
    words = entries.pack_entries(ht.entries, ht.allele, hl.len(ht.alleles), layout)
    ht = spark.coalesce_if_local(ht.select(line=hl.str(ht.number) + " " + hl.delimit(words, " ")))
    variant_indices = [np.empty(0, np.int64)]

    def read_chunks(directory: str) -> Iterator[np.ndarray]:
        for path in filesystem.list_part_files(directory):
            with filesystem.stage_input(path) as local_path, local_path.open("rb") as file:
                while lines := file.readlines(CHUNK_BYTES):
                    numbers = np.fromstring(b"".join(lines), np.int64, sep=" ").reshape(len(lines), -1)
                    variant_indices.append(numbers[:, 0].copy())
                    dosages = numbers[:, 1:]
                    # Recode the dosages 0, 1, 2 and `MISSING_CALL` as in a PLINK .bed.
                    yield (~(dosages ^ (dosages >> 1) & LOW_BITS)).view(np.uint8)[:, : layout.row_bytes]

    with scratch.create_temporary_path() as directory:
        with (
            progress.show_progress("Scoring"),
            hail_internals.translate_hail_errors("scoring the genotypes"),
            hail_internals.limit_method_splitting(),
        ):
            ht.export(directory, parallel="separate_header")
        return LocalStore.from_chunks(read_chunks(directory), layout), np.concatenate(variant_indices)
