"""Genotypes in a MatrixTable."""

import copy
import io
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from ...errors import InputError
from ...runtime import conversion, filesystem, hail_internals, progress, scratch, spark
from ...runtime.lazy_hail import hl
from ...variants import frames, prefilter, reference_genome
from ..packed import encoding
from ..packed.encoding import PackedLayout, VariantQcResult, VariantThresholds
from ..packed.local_store import LocalStore
from ..packed.spark_store import SparkStore
from . import entries, ploidy
from .base import Genotypes, PackedVariants, SampleIndex, Store, Thinning
from .quality_fields import R2_TOLERANCE

KEY_TYPES = ("str", "int32", "int64")


def get_sample_index(mt: hl.MatrixTable) -> SampleIndex:
    """Return the column keys of `mt` in column order."""
    types = dict(mt.col_key.dtype.items())
    if not types or any(str(dtype) not in KEY_TYPES for dtype in types.values()):
        raise InputError("The columns of the genotypes must be keyed by strings or integers, such as `s`.")
    # `mt.cols()` would sort them, in a Spark job.
    columns = (
        mt.select_globals()
        .localize_entries(columns_array_field_name="__columns")
        .index_globals()["__columns"]
    )
    keys = hl.eval(hl.tuple([columns[name] for name in types]))
    return SampleIndex(types, list(zip(*keys, strict=True)))


def make_site_filter(mt: hl.MatrixTable, sites: pd.DataFrame) -> hl.BooleanExpression:
    """Test whether a row may be at one of `sites`, or one of their IDs among its own."""
    ids = hl.coalesce(mt.rsid, ".").split(";")
    site = {"contig": mt.locus.contig, "position": mt.locus.position}
    return ids.any(lambda rsid: prefilter.make_bloom_filter(sites, site | {"rsid": rsid}))


def _drop_columns(x: hl.Expression) -> hl.Expression:
    """Return `x` on the same rows and no columns, so that listing its variants reads no entry."""
    ht = hail_internals.get_rows_table(hail_internals.get_source(x)).select_globals()
    names = [name for name in ("locus", "alleles", "rsid", "filters") if name in ht.row_value]
    ht = ht.select(*names, info=hl.struct(**{name: ht.info[name] for name in entries.list_r2_fields(ht.row)}))
    return hl.MatrixTable.from_rows_table(ht).annotate_entries(x=hl.missing(x.dtype)).x


class MatrixGenotypes(Genotypes):
    """Genotypes in a MatrixTable. Each alternate allele is a variant, as is a row without one."""

    def __init__(self, x: hl.Expression, stated_ploidy: hl.Int32Expression | None = None) -> None:
        """`stated_ploidy` marks `x` as a dosage that runs from 0 to the ploidy, as the field `DS` does."""
        self.matrix_table = hail_internals.require_matrix_table(x, "x", "entry")
        if stated_ploidy is None and entries.is_vcf_dosage(x):
            stated_ploidy = ploidy.get_stated_ploidy(self.matrix_table)
        self._mt = entries.select_genotype_fields(x, stated_ploidy)
        self._ploidy_resolver = None
        if stated_ploidy is not None:
            self._ploidy_resolver = ploidy.PloidyResolver(self._mt)
        self._sites = entries.select_genotype_fields(_drop_columns(x))
        self.has_imputation_r2 = bool(entries.list_r2_fields(self.matrix_table.row))
        self.sample_index = get_sample_index(self._mt)
        self.build = reference_genome.get_locus_genome(self._mt.locus)
        self._id_filters: list[tuple[hl.SetExpression, bool]] = []

    def _copy_with(self, **changes: object) -> "MatrixGenotypes":
        result = copy.copy(self)
        vars(result).update(changes)
        return result

    def select_samples(self, indices: np.ndarray) -> "MatrixGenotypes":
        if len(indices) == len(self.sample_index):
            return self
        return self._copy_with(
            _mt=self._mt.choose_cols(indices.tolist()), sample_index=self.sample_index.select(indices)
        )

    def filter_variant_ids(self, ids: Sequence[str], *, keep: bool) -> "MatrixGenotypes":
        return self._copy_with(_id_filters=[*self._id_filters, (prefilter.make_set_literal(ids), keep)])

    def _list_allele_indices(self, mt: hl.MatrixTable) -> hl.ArrayExpression:
        """Return the indices of a row's alleles that are variants; −1 denotes an unobserved allele."""
        return hl.if_else(hl.len(mt.alleles) > 1, hl.range(1, hl.len(mt.alleles)), [-1])

    def _split_alleles(
        self, mt: hl.MatrixTable, min_r2: float | None, thinning: Thinning | None = None
    ) -> hl.MatrixTable:
        """Return one unkeyed row per variant, with `frames.COLUMNS` and any `reason` for its exclusion."""
        mt = mt.key_rows_by()
        mt = mt.annotate_rows(allele=self._list_allele_indices(mt)).explode_rows("allele")
        is_unobserved, ids = mt.allele < 0, hl.coalesce(mt.rsid, ".").split(";")
        mt = mt.annotate_rows(
            contig=mt.locus.contig,
            position=mt.locus.position,
            ref=hl.if_else(is_unobserved, mt.alleles[0][:1], mt.alleles[0]),
            alt=hl.if_else(is_unobserved, ".", mt.alleles[mt.allele]),
            rsid=hl.or_missing(
                ids[0] != ".",
                ids[hl.if_else(~is_unobserved & (hl.len(ids) == hl.len(mt.alleles) - 1), mt.allele - 1, 0)],
            ),
        )
        reason = hl.case(missing_false=True).when(~mt.passed, "failed_filters")
        if not entries.is_per_allele_type(mt.x.dtype):
            reason = reason.when(hl.len(mt.alleles) > 2, "multiallelic_dosage")
        for id_set, keep in self._id_filters:
            reason = reason.when(id_set.contains(mt.rsid) != keep, "excluded")
        reason = reason.when((mt.alt == "*") | mt.alt.startswith("<"), "symbolic_allele")
        if min_r2 and self.has_imputation_r2:
            is_per_allele = (mt.allele > 0) & (hl.len(mt.imputation_r2) == hl.len(mt.alleles) - 1)
            r2 = mt.imputation_r2[hl.if_else(is_per_allele, mt.allele - 1, 0) :].first()
            reason = reason.when(r2 < min_r2 - R2_TOLERANCE, "low_imputation_r2")
        if thinning:
            is_kept = prefilter.is_kept_by_thinning(
                mt.position, thinning.fraction
            ) | prefilter.make_exact_filter(thinning.protected_variants, mt.row)
            reason = reason.when(~is_kept, "thinned")
        return mt.annotate_rows(reason=reason.or_missing())

    def _get_dense_matrix(self) -> hl.MatrixTable:
        return self._mt

    def _get_scaled_entries(self, contigs: Iterable[str] | None = None) -> hl.MatrixTable:
        """Return `_get_dense_matrix()` with dosages from 0 to 2 on `contigs`, by default on all."""
        if self._ploidy_resolver is None:
            return self._get_dense_matrix()
        has_sex_contigs = any(map(ploidy.can_be_haploid, self.list_contigs() if contigs is None else contigs))
        return self._ploidy_resolver.scale_dosages(
            self._get_dense_matrix(), self.build, has_sex_contigs=has_sex_contigs
        )

    def list_contigs(self) -> set[str]:
        ht = self._get_site_matrix().rows()
        with hail_internals.translate_hail_errors("reading the variants"):
            return set(ht.aggregate(hl.agg.collect_as_set(ht.locus.contig)))

    def pack(
        self, thresholds: VariantThresholds, thinning: Thinning | None, spark_directory: str | None
    ) -> PackedVariants:
        mt = self._split_alleles(self._get_scaled_entries(), self.get_training_r2(), thinning)
        thresholds = self.add_r2_threshold(thresholds, has_r2=self.has_imputation_r2)
        layout = PackedLayout(len(self.sample_index), 2 if entries.is_hard_call_type(mt.x.dtype) else 8)
        ht = mt.localize_entries("entries")
        words = hl.delimit(entries.pack_entries(ht.entries, ht.allele, hl.len(ht.alleles), layout), ",")
        label = hl.delimit([ht.contig, hl.str(ht.position), ht.ref, ht.alt, hl.coalesce(ht.rsid, "NA")], "\t")
        ht = spark.coalesce_if_local(ht.select(line=hl.coalesce(ht.reason, label + "\t" + words)))

        with scratch.create_temporary_path() as directory:
            with (
                progress.show_progress("Reading the genotypes"),
                hail_internals.translate_hail_errors("reading the genotypes"),
                hail_internals.limit_method_splitting(),
            ):
                ht.export(directory, parallel="separate_header")
            part_paths = filesystem.list_part_files(directory)
            store: Store
            if spark_directory:
                store, summaries = SparkStore.from_text_export(
                    part_paths, layout, thresholds, spark_directory
                )
            else:
                summaries = []
                store = LocalStore.from_chunks(
                    _parse_part_files(part_paths, layout, thresholds, summaries), layout
                )

        frames.check_variant_count(len(store), "The cohort", "Thin it with `thin`.")
        labels = io.StringIO(
            "".join(["\t".join(frames.COLUMNS) + "\n", *(labels for labels, _ in summaries)])
        )
        variants = conversion.read_tsv(labels, dtype=frames.DTYPES)
        return PackedVariants.from_qc_results(store, variants, [qc_result for _, qc_result in summaries], {})

    def _get_site_matrix(self) -> hl.MatrixTable:
        """Return a MatrixTable with the rows of `_get_dense_matrix()`, which may be cheaper to read."""
        return self._sites

    def _filter_intervals(self, sites: pd.DataFrame) -> "MatrixGenotypes":
        """Return these genotypes without the partitions that have none of `sites`, if Hail can prune them."""
        if not (intervals := prefilter.make_site_intervals(sites, self._mt)):
            return self
        mt, rows = (hl.filter_intervals(unfiltered, intervals) for unfiltered in (self._mt, self._sites))
        return self._copy_with(_mt=mt, _sites=rows)

    def select_sites(
        self, sites: pd.DataFrame, *, comparable: bool
    ) -> tuple["MatrixGenotypes", pd.DataFrame]:
        subset = self._filter_intervals(sites) if comparable else self
        mt = subset._get_site_matrix()
        ht = subset._split_alleles(mt.filter_rows(make_site_filter(mt, sites)), self.min_imputation_r2).rows()
        record = hl.or_missing(hl.len(subset._list_allele_indices(ht)) > 1, hl.delimit(ht.alleles, ","))
        with hail_internals.translate_hail_errors("reading the variants"):
            variants = conversion.convert_to_pandas(
                ht, **{name: ht[name] for name in (*frames.COLUMNS, "reason")}, record=record
            )
        # Weights are looked up by site and alleles, so rows that share those become one row of `variants`.
        key = ["contig", "position", "ref", "alt", "reason"]
        group_ids = variants.groupby(key, sort=False, dropna=False).ngroup()
        variants = variants.assign(copies=np.bincount(group_ids)[group_ids])
        named_first = variants["rsid"].isna().to_numpy().argsort(kind="stable")
        return subset, variants.loc[group_ids.iloc[named_first].drop_duplicates().index].reset_index(
            drop=True
        )

    def get_indexed_rows(self, variants: pd.DataFrame) -> hl.MatrixTable:
        """Return a row for each of `variants`, with its `allele` and its index in `variants` as `number`."""
        mt = self._filter_intervals(variants)._get_scaled_entries(variants["contig"].unique())
        return frames.annotate_variant_index(self._split_alleles(mt, self.min_imputation_r2), variants)

    def compute_frequencies(self, variants: pd.DataFrame) -> np.ndarray:
        mt = self.get_indexed_rows(variants)
        dosage = entries.get_dosage(mt.entry, mt.allele, hl.len(mt.alleles))
        ht = mt.select_rows("number", frequency=hl.agg.mean(dosage) / 2).rows()
        frequencies = conversion.convert_to_pandas(ht, number=ht.number, frequency=ht.frequency)
        return (
            frequencies.groupby("number")["frequency"]
            .mean()
            .reindex(np.arange(len(variants), dtype=float))
            .to_numpy()
        )


def _parse_part_files(
    part_paths: list[str],
    layout: PackedLayout,
    thresholds: VariantThresholds,
    summaries: list[tuple[str, VariantQcResult]],
) -> Iterator[np.ndarray]:
    """Yield packed chunks from Hail's text export, appending each one's labels and QC result to `summaries`."""

    def read_lines() -> Iterator[str]:
        for path in part_paths:
            with filesystem.stage_input(path) as local, local.open(encoding="utf-8") as file:
                yield from file

    for chunk, labels, qc_result in encoding.parse_exported_rows(read_lines(), layout, thresholds):
        summaries.append((labels, qc_result))
        yield chunk
