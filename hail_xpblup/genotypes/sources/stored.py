"""Genotypes that are packed already: PLINK files, or a prepared cohort."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ...runtime.lazy_hail import hl
from ...variants import prefilter
from ..packed.encoding import VariantThresholds
from .base import Genotypes, PackedVariants, SampleIndex, Store, Thinning

# The decoded values of dosages 0, 1 and 2 for each coefficient of `ScoreTerms`.
CALLED_LEVELS, DOSAGE_LEVELS, SECOND_LEVELS = (1.0, 1.0, 1.0), (0.0, 1.0, 2.0), (0.0, 0.0, 1.0)


@dataclass(repr=False)
class StoredGenotypes(Genotypes):
    sample_index: SampleIndex
    build: hl.ReferenceGenome | None
    variants: pd.DataFrame  # indexed by row of the store
    store: Store
    columns: np.ndarray | None = None  # the store's column of each sample, or None if it has no others
    dropped: dict[str, int] = field(default_factory=dict)
    excluded: pd.DataFrame | None = None  # the rows that `filter_variant_ids` removed from `variants`
    min_imputation_r2: float | None = None

    def select_samples(self, indices: np.ndarray) -> "StoredGenotypes":
        if len(indices) == len(self.sample_index):
            return self
        columns = indices if self.columns is None else self.columns[indices]
        return replace(self, sample_index=self.sample_index.select(indices), columns=columns)

    def filter_variant_ids(self, ids: Sequence[str], *, keep: bool) -> "StoredGenotypes":
        is_excluded = self.variants["rsid"].isin(ids).to_numpy() != keep
        excluded = pd.concat([self.excluded, self.variants[is_excluded]])
        return replace(self._drop_variants(is_excluded, "excluded"), excluded=excluded)

    def _drop_variants(self, is_dropped: np.ndarray, reason: str) -> "StoredGenotypes":
        dropped = {**self.dropped, reason: self.dropped.get(reason, 0) + int(is_dropped.sum())}
        return replace(self, variants=self.variants[~is_dropped], dropped=dropped)

    def select_store(self, variants: pd.DataFrame) -> Store:
        """Return the packed store of `variants`, rows of `self.variants`, for the selected samples."""
        store = self.store.select_variants(variants.index.to_numpy())
        return store if self.columns is None else store.select_samples(self.columns)

    def pack(
        self, thresholds: VariantThresholds, thinning: Thinning | None, spark_directory: str | None
    ) -> PackedVariants:
        kept = self._drop_variants(
            ~(self.variants["position"] > 0).to_numpy() | self.variants["contig"].eq("0"), "unplaced"
        )
        if thinning:
            position, protected = kept.variants["position"], thinning.protected_variants
            is_protected = prefilter.encode_sites(kept.variants).isin(prefilter.encode_sites(protected))
            is_protected |= kept.variants["rsid"].isin(protected["rsid"].dropna())
            kept = kept._drop_variants(
                ~(is_protected | prefilter.is_kept_by_thinning(position, thinning.fraction)).to_numpy(),
                "thinned",
            )
        store = kept.select_store(kept.variants).to_local()
        # A cohort has been filtered already.
        thresholds = self.add_r2_threshold(thresholds, has_r2=self.min_imputation_r2 is None)
        qc_results = store.run_variant_qc(thresholds)
        passed = np.flatnonzero(np.concatenate([[False], *(result.passed for result in qc_results)])[1:])
        return PackedVariants.from_qc_results(
            store.select_variants(passed), kept.variants.iloc[passed], qc_results, kept.dropped
        )

    def select_sites(
        self, sites: pd.DataFrame, *, comparable: bool
    ) -> tuple["StoredGenotypes", pd.DataFrame]:
        variants = self.variants.copy(deep=False)
        variants["reason"] = None
        if self.excluded is None:
            return self, variants
        return self, pd.concat([variants, self.excluded.assign(reason="excluded")]).sort_index()

    def list_contigs(self) -> set[str]:
        return set(pd.concat([self.variants, self.excluded])["contig"].unique())

    def compute_frequencies(self, variants: pd.DataFrame) -> np.ndarray:
        store, ones = self.select_store(variants), np.ones((len(self.sample_index), 1))
        dosage_totals, call_counts = (
            store.multiply_transposed(np.tile(levels, (len(store), 1)), ones)[:, 0]
            for levels in (DOSAGE_LEVELS, CALLED_LEVELS)
        )
        return dosage_totals / np.where(call_counts > 0, 2 * call_counts, np.nan)
