"""Genotypes in a VariantDataset, which is densified only where it is read."""

import numpy as np
import pandas as pd

from ...runtime import conversion
from ...runtime.lazy_hail import hl
from ...variants import prefilter
from .matrix_table import MatrixGenotypes, make_site_filter


class VdsGenotypes(MatrixGenotypes):
    """Genotypes in a VariantDataset. An allele that a site does not list has no carriers."""

    is_sequenced = True
    build: hl.ReferenceGenome

    def __init__(self, vds: hl.vds.VariantDataset) -> None:
        variants = vds.variant_data
        super().__init__(variants.GT if "GT" in variants.entry else variants.LGT)
        self._mt = self._mt.rename({"x": "GT"})  # the name that `to_dense_mt` looks for
        blocks = vds.reference_data.select_rows().select_cols()
        call = next((blocks[name] for name in ("GT", "LGT") if name in blocks.entry), hl.call(0, 0))
        # Hail's releases differ in which of the two they read.
        end = blocks.END if "END" in blocks.entry else blocks.locus.position + blocks.LEN - 1
        self._blocks = blocks.select_entries(END=end, LEN=end - blocks.locus.position + 1, GT=call)
        self._includes_unobserved_allele = False
        self.matrix_table = None

    def select_samples(self, indices: np.ndarray) -> MatrixGenotypes:
        subset = super().select_samples(indices)
        return (
            subset
            if subset is self
            else subset._copy_with(_blocks=self._blocks.choose_cols(indices.tolist()))
        )

    def _list_allele_indices(self, mt: hl.MatrixTable) -> hl.ArrayExpression:
        indices = hl.range(1, hl.len(mt.alleles))
        return indices.append(-1) if self._includes_unobserved_allele else indices

    def _get_site_matrix(self) -> hl.MatrixTable:
        return self._mt.rename({"GT": "x"})

    def list_contigs(self) -> set[str]:
        ht = self._blocks.rows()
        return super().list_contigs() | set(ht.aggregate(hl.agg.collect_as_set(ht.locus.contig)))

    def _get_dense_matrix(self) -> hl.MatrixTable:
        dense = hl.vds.to_dense_mt(hl.vds.VariantDataset(self._blocks, self._mt))
        return dense.rename({"GT": "x"})

    def _filter_intervals(self, sites: pd.DataFrame) -> MatrixGenotypes:
        # The variant data's rows decide where `to_dense_mt` works, however many the sites are.
        subset = self._copy_with(_mt=self._mt.filter_rows(make_site_filter(self._mt, sites)))
        if not (intervals := prefilter.make_site_intervals(sites, self._mt)):
            return subset
        vds = hl.vds.VariantDataset(self._blocks, subset._mt)
        vds = hl.vds.filter_intervals(vds, intervals, split_reference_blocks=False)
        return self._copy_with(_mt=vds.variant_data, _blocks=vds.reference_data)

    def select_sites(self, sites: pd.DataFrame, *, comparable: bool) -> tuple[MatrixGenotypes, pd.DataFrame]:
        """Select `sites`, adding an empty row at each absent locus for the reference blocks to fill."""
        subset, variants = MatrixGenotypes.select_sites(
            self._copy_with(_includes_unobserved_allele=True), sites, comparable=comparable
        )
        absent_loci = prefilter.list_valid_loci(sites, self.build).merge(
            variants[["contig", "position"]], how="left", indicator=True
        )
        absent_loci = absent_loci.loc[absent_loci["_merge"] == "left_only", ["contig", "position"]].astype(
            {"position": int}
        )
        if absent_loci.empty:
            return subset, variants

        ht = conversion.convert_to_hail(absent_loci)
        locus = hl.locus(ht.contig, ht.position, self.build)
        base = locus.sequence_context().upper() if self.build.has_sequence() else "N"
        ht = ht.select(locus=locus, alleles=[base]).key_by("locus", "alleles")
        # A row that is there but unusable, such as one that failed its filters, does not make a site empty.
        ht = ht.filter(hl.is_missing(subset._mt.rows().key_by("locus")[ht.locus]))
        empty_rows = hl.MatrixTable.from_rows_table(ht).annotate_cols(
            **{name: hl.missing(dtype) for name, dtype in self.sample_index.key_types.items()}
        )
        empty_rows = empty_rows.key_cols_by(*self.sample_index.key_types).select_cols()
        empty_rows = empty_rows.select_entries(
            **{name: hl.missing(dtype) for name, dtype in subset._mt.entry.dtype.items()}
        )
        mt = subset._mt.union_cols(empty_rows, row_join_type="outer")
        mt = mt.filter_entries(hl.is_defined(mt.passed))  # a missing call would hide the reference block
        padded = subset._copy_with(_mt=mt.annotate_rows(passed=hl.coalesce(mt.passed, True)))
        return MatrixGenotypes.select_sites(padded, sites, comparable=False)
