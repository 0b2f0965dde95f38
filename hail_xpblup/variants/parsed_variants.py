"""The rows of a summary-statistics or scoring file on the driver, and the Table that is a view of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import pandas as pd
import polars as pl

from ..runtime import filesystem, scratch
from ..runtime.lazy_hail import hl, is_hail_running
from . import frames, reference_genome

_ROW_GROUP_SIZE = 100_000
_SPARK_TYPES = {pl.String: "string", pl.Int32: "int", pl.Float64: "double", pl.Boolean: "boolean"}


@dataclass(frozen=True, eq=False)
class ParsedVariants:
    """The checked rows of a file. Whatever takes an imported Table takes these too, and then needs no JVM.

    `rows` has the columns contig, position, rsid, other_allele and effect_allele, and then the format's fields.
    It reads temporary files, which are removed with this object.
    """

    rows: pl.LazyFrame
    build: hl.ReferenceGenome | None
    has_positions: bool
    global_fields: Mapping[str, str | None]
    dropped_counts: Mapping[str, int]  # by reason

    def needs_liftover(self, target: hl.ReferenceGenome | None, chain_file: str | None) -> bool:
        return self.has_positions and needs_liftover(self.build, target, chain_file)

    def to_table(self) -> hl.Table:
        """Return the rows as a Table in scratch space, with a lazy key of `locus, alleles` or else `rsid`."""
        ht = _read_with_spark(self.rows)
        ht = ht.annotate(alleles=[ht.other_allele, ht.effect_allele]).drop("other_allele", "effect_allele")
        fields = [name for name in ht.row if name not in ("contig", "position", "rsid", "alleles")]
        if self.has_positions:
            locus = frames.make_locus(ht.contig, ht.position, self.build)
            ht = ht.annotate(locus=hl.or_missing(hl.is_defined(ht.contig), locus))
            ht = ht.select("locus", "alleles", "rsid", *fields)
        else:
            ht = ht.select("rsid", "alleles", *fields)
        ht = ht.select_globals(
            **{name: hl.literal(value, hl.tstr) for name, value in self.global_fields.items()},
            n_dropped=hl.literal(dict(self.dropped_counts), hl.tdict(hl.tstr, hl.tint64)),
        )
        ht = ht.key_by("locus", "alleles") if self.has_positions else ht.key_by("rsid")
        _SOURCES_BY_TABLE[ht] = self
        return ht


VariantTable: TypeAlias = hl.Table | ParsedVariants

# By the identity of the Table: one that is derived from it, as by a filter, is not a key.
_SOURCES_BY_TABLE: WeakKeyDictionary[hl.Table, ParsedVariants] = WeakKeyDictionary()


def get_parsed_variants(table: object) -> ParsedVariants | None:
    """Return `table` or the rows that it is a view of; None if only Hail can compute its rows."""
    if isinstance(table, hl.Table):
        return _SOURCES_BY_TABLE.get(table)
    return table if isinstance(table, ParsedVariants) else None


def as_table(table: Any) -> hl.Table:
    """Return `table` if it is a Hail Table, and otherwise the result of its `to_table`."""
    return table if isinstance(table, hl.Table) else table.to_table()


def needs_liftover(
    source: hl.ReferenceGenome | None, target: hl.ReferenceGenome | None, chain_file: str | None
) -> bool:
    """Return whether `frames.lift_over` would change loci on `source`, or reject `chain_file`."""
    if source is None or target is None:
        return bool(chain_file)
    is_different = reference_genome.are_different_builds(source, target)
    return is_different and bool(chain_file or (is_hail_running() and source.has_liftover(target)))


def collect_rows(rows: pl.LazyFrame, **columns: pl.Expr) -> pd.DataFrame:
    """Collect the variant frame of `rows` with the further `columns`, as `frames.collect_variants` does."""
    return frames.convert_from_polars(
        rows.select(
            "contig",
            pl.col("position").cast(pl.Float64),
            pl.col("other_allele").alias("ref"),
            pl.col("effect_allele").alias("alt"),
            "rsid",
            **columns,
        ).collect(engine="streaming")
    )


def _read_with_spark(rows: pl.LazyFrame) -> hl.Table:
    """Write one Parquet file, whose row order Spark keeps. The executors read it in the JVM, without polars."""
    from pyspark.sql import SparkSession

    session, path = SparkSession(hl.spark_context()), scratch.create_path(".parquet")
    with filesystem.stage_output(path) as local_path:
        rows.sink_parquet(local_path, compression="snappy", statistics=False, row_group_size=_ROW_GROUP_SIZE)
    # An explicit schema saves the Spark job that would infer it.
    schema = ", ".join(f"{name} {_SPARK_TYPES[type(dtype)]}" for name, dtype in rows.collect_schema().items())
    return hl.Table.from_spark(session.read.schema(schema).parquet(filesystem.escape_glob(path)))
