"""The variants of indexed files, read once and kept compressed on disk: imputed files list hundreds of millions."""

import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from itertools import combinations

import polars as pl

from ....runtime.resources import map_in_threads
from ..quality_fields import IMPUTATION_R2_FIELDS, PASSING_FILTER_PATTERN
from .genotype_file import GenotypeFile

_MAX_BYTES_IN_MEMORY = 2**25
_SITE_COLUMNS = ["contig", "position", "ref", "alt"]


class VariantTable:
    """One row for each alternate allele of each record.

    The columns are `frames.COLUMNS`, `file_index`, `address`, `byte_count`, `allele_index`, `is_multiallelic`,
    `passes_filter` and `imputation_r2`.
    """

    def __init__(self, files: Sequence[GenotypeFile]) -> None:
        self._storage = tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY, prefix="hail-xpblup-")  # noqa: SIM115
        weakref.finalize(self, self._storage.close)
        self._lock = threading.Lock()
        self._batch_ranges: list[list[tuple[int, int]]] = [[] for _ in files]
        summaries = [frame for each in map_in_threads(self._add_file, enumerate(files)) for frame in each]
        empty = pl.DataFrame(
            schema={"file_index": pl.Int32, "contig": pl.String, "has_r2": pl.Boolean}
            | dict.fromkeys(("first", "last", "count"), pl.Int64)
        )
        self._summary = (
            pl.concat([empty, *summaries], how="vertical_relaxed")
            .group_by("file_index", "contig", maintain_order=True)
            .agg(pl.col("has_r2").any(), pl.min("first"), pl.max("last"), pl.sum("count"))
        )
        self.max_positions: dict[str, int] = dict(self._summary.group_by("contig").agg(pl.max("last")).rows())
        self.files_with_r2: set[int] = set(self._summary.filter("has_r2")["file_index"])

    def __len__(self) -> int:
        return int(self._summary["count"].sum())

    def _add_file(self, indexed_file: tuple[int, GenotypeFile]) -> list[pl.DataFrame]:
        """Store the variants of a file, and return the range of positions of each contig in each batch."""
        file_index, file = indexed_file
        summaries = []
        for records in file.read_records():
            variants = _split_alleles(records).with_columns(file_index=pl.lit(file_index, pl.Int32))
            content = variants.write_ipc(None, compression="lz4").getvalue()
            with self._lock:
                self._batch_ranges[file_index].append((self._storage.tell(), len(content)))
                self._storage.write(content)
            summary = variants.group_by("file_index", "contig").agg(
                has_r2=pl.col("imputation_r2").is_not_null().any(),
                first=pl.min("position"),
                last=pl.max("position"),
                count=pl.len(),
            )
            summaries.append(summary)
        return summaries

    def iterate_batches(self, file_index: int | None = None) -> Iterator[pl.DataFrame]:
        """Yield the variants of one file, by default of all, in order. A batch is from one file."""
        for ranges in self._batch_ranges if file_index is None else [self._batch_ranges[file_index]]:
            for start, length in ranges:
                with self._lock:
                    self._storage.seek(start)
                    content = self._storage.read(length)
                yield pl.read_ipc(content)

    def count_shared_variants(self) -> dict[tuple[int, int], int]:
        """Return the number of variants that two files both have, for each pair of indices that has any."""

        def read_sites(file_index: int, contig: str, first: int, last: int) -> pl.DataFrame:
            is_inside = (pl.col("contig") == contig) & pl.col("position").is_between(first, last)
            batches = self.iterate_batches(file_index)
            return pl.concat(batch.filter(is_inside).select(_SITE_COLUMNS) for batch in batches)

        counts: dict[tuple[int, int], int] = {}
        for (contig,), spans in self._summary.group_by("contig", maintain_order=True):
            for a, b in combinations(spans.iter_rows(named=True), 2):
                first, last = max(a["first"], b["first"], 1), min(a["last"], b["last"])
                if first <= last:
                    pair = a["file_index"], b["file_index"]
                    left, right = (read_sites(index, str(contig), first, last) for index in pair)
                    counts[pair] = counts.get(pair, 0) + len(left.join(right, _SITE_COLUMNS, "semi"))
        return {pair: count for pair, count in counts.items() if count}


def _split_alleles(records: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each alternate allele of `records`, with its own ID and r² if the record lists one each."""
    r2_text, passes_filter = pl.lit(None, pl.String), pl.lit(True)
    if "info" in records.columns:
        is_declared = [
            records["info"].str.contains(f"{name}=", literal=True).any() for name in IMPUTATION_R2_FIELDS
        ]
        r2_text = pl.coalesce(
            *(
                pl.col("info").str.extract(f"(?:^|;){name}=([^;]*)")
                for name, is_used in zip(IMPUTATION_R2_FIELDS, is_declared, strict=True)
                if is_used
            ),
            r2_text,
        )
    if "filter" in records.columns:
        passes_filter = pl.col("filter").str.contains(PASSING_FILTER_PATTERN)
    variants = records.select(
        *("contig", "position", "ref", "address"),
        pl.col("byte_count").cast(pl.Int64),
        alt="alts",
        rsid="ids",
        r2=r2_text,
        passes_filter=passes_filter,
        allele_index=pl.lit(1, pl.Int64),
        is_multiallelic=pl.col("alts").str.contains(",", literal=True),
    )
    # A .bim file keeps `rs1;rs2` as one ID.
    has_id_lists = "keeps_compound_ids" not in records.columns
    if variants["is_multiallelic"].any() or (has_id_lists and variants["rsid"].str.contains(";").any()):
        variants = variants.with_columns(alt=pl.col("alt").str.split(","))
        variants = variants.with_columns(
            allele_count=pl.col("alt").list.len(), allele_index=pl.int_ranges(1, pl.col("alt").list.len() + 1)
        ).explode("alt", "allele_index")

        def select_element(name: str, separator: str) -> pl.Expr:
            elements = pl.col(name).str.split(separator)
            is_per_allele = elements.list.len() == pl.col("allele_count")
            return elements.list.get(pl.when(is_per_allele).then(pl.col("allele_index") - 1).otherwise(0))

        variants = variants.with_columns(
            rsid=select_element("rsid", ";") if has_id_lists else "rsid", r2=select_element("r2", ",")
        ).drop("allele_count")
    return variants.with_columns(
        rsid=pl.when(~pl.col("rsid").is_in([".", "", "NA"])).then("rsid"),
        imputation_r2=pl.col("r2").cast(pl.Float64, strict=False).fill_nan(None),
    ).drop("r2")
