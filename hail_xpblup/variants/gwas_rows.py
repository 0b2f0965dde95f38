"""Reading the rows of a GWAS that a fit needs into a frame: from its parsed file, or from any Table.

Both readers return the columns of `frames.COLUMNS`, `passes`, `EVIDENCE_FIELDS` (NaN unless the row passes), and
those that `gwas_statistics.align_statistics` needs.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl

from ..runtime import hail_internals
from ..runtime.lazy_hail import hl
from . import frames, gwas_statistics, prefilter
from .p_values import get_neg_log10_p
from .parsed_variants import ParsedVariants, collect_rows

EVIDENCE_FIELDS = ["neg_log10_p", "beta", "locfdr"]
_MIN_PREFILTER_ROW_COUNT = 200_000


@dataclass(frozen=True)
class Threshold:
    measure: str  # "p" or "locfdr"
    value: float

    def apply(self, evidence: hl.Table | pd.DataFrame | dict[str, pl.Expr]) -> hl.BooleanExpression:
        """Return whether each row of `evidence` passes, as a column of the same library."""
        if self.measure == "locfdr":
            return evidence["locfdr"] < self.value
        return evidence["neg_log10_p"] > -np.log10(self.value)


@dataclass
class GwasRows:
    frame: pd.DataFrame
    total_count: int  # of the whole GWAS, before any prefilter
    passing_count: int


def _needs_prefilter(row_count: int, variants: pd.DataFrame) -> bool:
    """Return whether a GWAS of `row_count` rows is large enough to filter to `variants` before collection."""
    return row_count > max(2 * len(variants), _MIN_PREFILTER_ROW_COUNT)


class TableReader:
    """Collects from an unkeyed Table, after a Bloom filter if the GWAS is large."""

    def __init__(self, ht: hl.Table) -> None:
        self._ht = ht

    def read_passing_variants(self, threshold: Threshold) -> pd.DataFrame:
        ht = self._annotate_evidence(threshold)
        return frames.collect_variants(ht.filter(ht.passes))

    def read_rows(self, threshold: Threshold, variants: pd.DataFrame) -> GwasRows:
        """Return at least the rows that have a position or an ID of `variants`."""
        ht = self._annotate_evidence(threshold)
        with hail_internals.translate_hail_errors("reading the summary statistics"):
            total_count, passing_count = ht.aggregate((hl.agg.count(), hl.agg.count_where(ht.passes)))
            if _needs_prefilter(total_count, variants):
                ht = ht.filter(prefilter.make_bloom_filter(variants, frames.get_variant_columns(ht)))
            evidence = {name: hl.or_missing(ht.passes, ht[name]) for name in EVIDENCE_FIELDS}
            statistics = gwas_statistics.get_statistic_columns(ht)
            frame = frames.collect_variants(ht, passes=ht.passes, **evidence, **statistics)
        return GwasRows(frame, total_count, passing_count)

    def _annotate_evidence(self, threshold: Threshold) -> hl.Table:
        ht, missing = self._ht, hl.missing(hl.tfloat64)
        ht = ht.annotate(
            neg_log10_p=get_neg_log10_p(ht),
            **{name: hl.float64(ht[name]) if name in ht.row else missing for name in ("beta", "locfdr")},
        )
        return ht.annotate(passes=hl.coalesce(threshold.apply(ht), False))


class ParsedReader:
    """Reads the rows behind an unmodified result of `import_sumstats`, on the driver and without Hail."""

    def __init__(self, parsed: ParsedVariants, rows: pl.LazyFrame) -> None:
        """`rows` are those of `parsed`, with or without the further column `locfdr`."""
        self._parsed = parsed  # which owns the files that `rows` reads
        self._rows = (
            rows if "locfdr" in rows.collect_schema() else rows.with_columns(locfdr=pl.lit(None, pl.Float64))
        )

    def read_passing_variants(self, threshold: Threshold) -> pd.DataFrame:
        return collect_rows(self._rows.filter(_test_threshold(threshold)))

    def read_rows(self, threshold: Threshold, variants: pd.DataFrame) -> GwasRows:
        """Return at least the rows that have a position or an ID of `variants`."""
        rows, passes = self._rows, _test_threshold(threshold)
        total_count, passing_count = rows.select(pl.len(), passes.sum()).collect(engine="streaming").row(0)
        if _needs_prefilter(total_count, variants):
            positions = pl.Series(variants["position"].dropna().to_numpy(np.int32)).implode()
            ids = pl.Series(variants["rsid"].dropna().tolist(), dtype=pl.String).implode()
            rows = rows.filter(pl.col("position").is_in(positions) | pl.col("rsid").is_in(ids))
        numbers = {
            "passes": passes,
            **{name: pl.when(passes).then(name) for name in EVIDENCE_FIELDS},
            **gwas_statistics.get_parsed_statistic_columns(),
        }
        frame = collect_rows(rows, **{name: column.cast(pl.Float64) for name, column in numbers.items()})
        return GwasRows(frame, total_count, passing_count)


def _test_threshold(threshold: Threshold) -> pl.Expr:
    """Return an expression for whether a row passes `threshold`; false if it is missing."""
    return threshold.apply({name: pl.col(name) for name in EVIDENCE_FIELDS}).fill_null(False)
