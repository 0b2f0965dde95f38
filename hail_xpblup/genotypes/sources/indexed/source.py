"""`IndexedGenotypes`: one data set in any number of PGEN, BGEN and .bed files."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from ....errors import InputError
from ....runtime import progress, spark
from ....runtime.lazy_hail import hl
from ....runtime.resources import split_range
from ....variants import frames, prefilter, reference_genome
from ...packed.encoding import PackedLayout, VariantQcResult, VariantThresholds
from ...packed.local_store import LocalStore
from ...packed.spark_store import SparkStore
from .. import file_sets
from ..base import Genotypes, PackedVariants, SampleIndex, ScoreSums, ScoreTerms, SumsFunction, Thinning
from ..quality_fields import R2_TOLERANCE
from ..stored import StoredGenotypes
from . import decoding, passes, spark_passes
from .decoding import Chunk, SampleSelection
from .genotype_file import GenotypeFile
from .passes import Pass, Task
from .variant_table import VariantTable

_LOCATION_COLUMNS = ["file_index", "address", "byte_count", "allele_index"]
_MIN_ENTRIES_FOR_KERNELS = 2**27  # for fewer, loading the compiled kernels takes as long as they save


@dataclass(repr=False)
class IndexedGenotypes(Genotypes):
    """Genotypes that are read by variant and sample, in bounded memory. The driver needs no JVM for local files."""

    sample_index: SampleIndex
    build: hl.ReferenceGenome | None
    files: Sequence[GenotypeFile]
    table: VariantTable
    file_columns: list[np.ndarray]  # each sample's column in each file, or −1
    sexes: pl.Series  # whether each sample is female
    id_filters: tuple[tuple[pl.Series, bool], ...] = ()
    min_imputation_r2: float | None = None

    @classmethod
    def from_files(cls, files: Sequence[GenotypeFile]) -> "IndexedGenotypes":
        """Align the samples of `files` by ID, and read their variants."""
        indices: list[SampleIndex] = []
        for k, file in enumerate(files):
            if k and file.samples.equals(files[k - 1].samples):
                file.samples = files[k - 1].samples  # one copy serves both
                indices.append(indices[-1])
            else:
                indices.append(SampleIndex.from_file(file.samples["id"].to_list(), file.sample_path))
        sample_index, file_columns = file_sets.align_samples(indices, [file.path for file in files])
        sexes = pl.Series([None], dtype=pl.Boolean).new_from_index(0, len(sample_index))
        for file, columns in zip(files, file_columns, strict=True):
            sexes = sexes.fill_null(file.samples["is_female"].gather(pl.Series(columns).replace(-1, None)))
        with progress.show_progress("Reading the variants"):
            table = VariantTable(files)
        if not len(table):
            raise InputError(f"{files[0].path!r} has no variants. Check the path.")
        for (first, second), count in table.count_shared_variants().items():
            file_sets.warn_repeated_variants(count, f"both {files[first].path!r} and {files[second].path!r}")
        return cls(sample_index, None, files, table, file_columns, sexes)

    def __post_init__(self) -> None:
        self.has_imputation_r2 = len(self.table.files_with_r2) == len(self.files)

    @property
    def is_female(self) -> pd.Series:
        return pd.Series(self.sexes.to_list(), self.sample_index.ids, "boolean", "is_female")

    def select_samples(self, indices: np.ndarray) -> "IndexedGenotypes":
        if len(indices) == len(self.sample_index):
            return self
        return replace(
            self,
            sample_index=self.sample_index.select(indices),
            file_columns=[columns[indices] for columns in self.file_columns],
            sexes=self.sexes.gather(indices),
        )

    def filter_variant_ids(self, ids: Sequence[str], *, keep: bool) -> "IndexedGenotypes":
        return replace(self, id_filters=(*self.id_filters, (pl.Series(list(ids), dtype=pl.String), keep)))

    def list_contigs(self) -> set[str]:
        return set(self.table.max_positions)

    def choose_thin(self, variant_count: int) -> float | None:
        is_usable = self._get_reason(self.get_training_r2()).is_null()
        usable_count = sum(batch.select(is_usable.sum()).item() for batch in self.table.iterate_batches())
        return variant_count / usable_count if usable_count > variant_count else None

    def _has_dosages(self) -> bool:
        return any(file.has_dosages for file in self.files)

    def _get_reason(self, min_r2: float | None) -> Any:
        """Return the unfinished `when` expression of the reason for which a variant is not usable."""
        reason: Any = pl.when(~pl.col("passes_filter")).then(pl.lit("failed_filters"))
        for ids, keep in self.id_filters:
            reason = reason.when(_is_in(pl.col("rsid"), ids) != keep).then(pl.lit("excluded"))
        is_symbolic = (pl.col("alt") == "*") | pl.col("alt").str.starts_with("<")
        is_poorly_imputed = pl.col("imputation_r2") < (min_r2 - R2_TOLERANCE if min_r2 else -np.inf)
        reason = reason.when(is_symbolic).then(pl.lit("symbolic_allele"))
        return reason.when(is_poorly_imputed).then(pl.lit("low_imputation_r2"))

    def select_sites(
        self, sites: pd.DataFrame, *, comparable: bool
    ) -> tuple["IndexedGenotypes", pd.DataFrame]:
        is_selected = _is_at_sites(sites) | pl.col("rsid").str.contains(";", literal=True)
        reason = self._get_reason(self.min_imputation_r2)
        batches = [
            batch.filter(is_selected).with_columns(reason=reason) for batch in self.table.iterate_batches()
        ]
        variants = pl.concat(batches)
        frames.check_variant_count(len(variants), "The selection", "Score the model in parts.")
        record = pl.when("is_multiallelic").then(pl.col("address") * len(self.files) + pl.col("file_index"))
        variants = variants.with_columns(record=record.cast(pl.String))
        return self, _convert_to_pandas(variants, [*frames.COLUMNS, "reason", "record", *_LOCATION_COLUMNS])

    def _select_file_samples(self, file_index: int) -> SampleSelection:
        columns, file_sample_count = self.file_columns[file_index], len(self.files[file_index].samples)
        ascending, order = file_sets.sort_columns(columns)
        return SampleSelection(
            file_sample_count,
            len(columns),
            None if len(ascending) == file_sample_count else ascending,
            None if np.array_equal(ascending, columns) else order,
            self.sexes.arg_true().to_numpy(),
        )

    def _create_tasks(self, batches: Iterable[pl.DataFrame], variant_count: int) -> Iterator[Task]:
        """Divide `batches`, each from one file and in order, into tasks. `variant_count` is at least their rows."""
        samples, last_index = None, None
        normalize = partial(reference_genome.normalize_contig, human=reference_genome.is_human(self.build))
        y_names = pl.Series([name for name in self.list_contigs() if normalize(name) == "Y"], dtype=pl.String)
        for batch in filter(len, batches):
            batch = batch.with_columns(is_on_y=pl.col("contig").is_in(y_names.implode()))
            file_index = batch["file_index"][0]
            if samples is None or file_index != last_index:
                samples, last_index = self._select_file_samples(file_index), file_index
            size = passes.choose_chunk_size(
                variant_count, max(samples.file_sample_count, samples.sample_count)
            )
            for span in split_range(len(batch), size):
                yield Task(self.files[file_index], samples, batch[span])

    def _run_pass(
        self,
        function: Callable,
        get_arguments: Callable[[Task], tuple],
        batches: Iterable[pl.DataFrame],
        variant_count: int,
        collect: spark_passes.Collector | None,
    ) -> Iterator[tuple[pl.DataFrame, Any]]:
        """Yield the variants of each chunk of `batches`, and its result. With `collect`, Spark may compute that."""
        file_pass = Pass(
            function, get_arguments, variant_count * max(len(file.samples) for file in self.files)
        )
        tasks = self._create_tasks(batches, variant_count)
        results = (
            spark_passes.run_tasks(file_pass, tasks, collect)
            if collect
            else passes.run_tasks(file_pass, tasks)
        )
        with progress.show_progress("Reading the genotypes", variant_count) as advance:
            for task, result in results:
                advance(len(task.variants))
                yield task.variants, result

    def pack(
        self, thresholds: VariantThresholds, thinning: Thinning | None, spark_directory: str | None
    ) -> PackedVariants:
        layout = PackedLayout(len(self.sample_index), 8 if self._has_dosages() else 2)
        reason = self._get_reason(self.get_training_r2())
        reason = reason.when((pl.col("position") <= 0) | (pl.col("contig") == "0")).then(pl.lit("unplaced"))
        if thinning:
            is_kept = prefilter.is_kept_by_thinning(pl.col("position"), thinning.fraction)
            reason = reason.when(~(is_kept | _is_at_sites(thinning.protected_variants))).then(
                pl.lit("thinned")
            )
        dropped: Counter[str] = Counter()
        for batch in self.table.iterate_batches():
            dropped.update(dict(batch.select(reason=reason).to_series().drop_nulls().value_counts().rows()))
        usable_count = len(self.table) - dropped.total()
        kept_variants: list[pl.DataFrame] = []
        qc_results: list[VariantQcResult] = []

        def drop_unusable(batch: pl.DataFrame) -> pl.DataFrame:
            return batch.filter(batch.select(reason).to_series().is_null())

        def get_arguments(task: Task) -> tuple:
            has_r2 = task.variants["file_index"][0] in self.table.files_with_r2
            return layout.bits, self.add_r2_threshold(thresholds, has_r2=has_r2)

        def iterate_chunks() -> Iterator[np.ndarray | SparkStore]:
            collect = (
                partial(spark_passes.write_packed_chunks, spark_directory, layout)
                if spark_directory
                else None
            )
            batches, kept_count = map(drop_unusable, self.table.iterate_batches()), 0
            results = self._run_pass(decoding.pack_chunk, get_arguments, batches, usable_count, collect)
            for variants, (packed, fields) in results:
                qc_results.append(VariantQcResult(**fields))
                kept_variants.append(variants.select(frames.COLUMNS).filter(fields["passed"]))
                kept_count += len(packed)
                frames.check_variant_count(
                    kept_count, "The part of the cohort read so far", "Thin it with `thin`."
                )
                yield packed

        store = file_sets.write_store(iterate_chunks(), layout, spark_directory)
        variants = frames.create_from_ids([])
        if kept_variants:
            variants = _convert_to_pandas(pl.concat(kept_variants), frames.COLUMNS)
        return PackedVariants.from_qc_results(store, variants, qc_results, dict(dropped))

    def _iterate_results(
        self,
        function: Callable,
        get_arguments: Callable[[np.ndarray], tuple],
        variants: pd.DataFrame,
        collect: spark_passes.Collector,
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield the row numbers in `variants` of each chunk, and `function(chunk, *get_arguments(rows))`."""
        columns = {name: variants[name].to_numpy(np.int64) for name in ("position", *_LOCATION_COLUMNS)}
        table = pl.DataFrame({**columns, "contig": pl.Series(variants["contig"].tolist(), dtype=pl.String)})
        for chunk_variants, result in self._run_pass(
            function,
            lambda task: get_arguments(task.variants["row"].to_numpy()),
            table.with_row_index("row").sort(_LOCATION_COLUMNS).partition_by("file_index"),
            len(variants),
            collect if spark.is_cluster() else None,
        ):
            yield chunk_variants["row"].to_numpy(), result

    def compute_frequencies(self, variants: pd.DataFrame) -> np.ndarray:
        frequencies = np.empty(len(variants))
        results = self._iterate_results(
            decoding.compute_means, lambda rows: (), variants, spark_passes.collect_results
        )
        for rows, means in results:
            frequencies[rows] = means / 2
        return frequencies

    def compute_sums(
        self,
        variants: pd.DataFrame,
        terms: ScoreTerms,
        variance_fractions: np.ndarray,
        fill_values: np.ndarray | None,
        compute_stored_sums: SumsFunction | None = None,
    ) -> ScoreSums:
        """Return the score sums over `variants`, rows from `select_sites`. The arrays are variants by models.

        `compute_stored_sums` scores `StoredGenotypes`, which for many hard calls on the driver is faster.
        """
        function: Callable = decoding.sum_terms
        is_large = len(variants) * len(self.sample_index) >= _MIN_ENTRIES_FOR_KERNELS
        if compute_stored_sums and is_large and not self._has_dosages() and not spark.is_cluster():
            function = partial(self._sum_packed_terms, compute_stored_sums)

        def get_arguments(rows: np.ndarray) -> tuple:
            stacked = np.stack([terms.called[rows], terms.linear[rows], terms.second[rows]])
            return stacked, variance_fractions[rows], None if fill_values is None else fill_values[rows]

        totals = np.zeros((3, variance_fractions.shape[1], len(self.sample_index)))
        statistics = np.empty((3, len(variants)))
        results = self._iterate_results(function, get_arguments, variants, spark_passes.add_sums)
        for rows, (sums, chunk_statistics) in results:
            totals[: len(sums)] += sums
            statistics[:, rows] = chunk_statistics
        return ScoreSums(*totals.transpose(0, 2, 1), *statistics)

    def _sum_packed_terms(
        self,
        compute_stored_sums: SumsFunction,
        chunk: Chunk,
        terms: np.ndarray,
        variance_fractions: np.ndarray,
        fill_values: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the result of `decoding.sum_terms`, from the calls of `chunk` packed at 2 bits."""
        layout, variants = PackedLayout(len(self.sample_index), 2), pd.DataFrame(index=range(len(chunk)))
        store = LocalStore(decoding.pack_rows(chunk, layout), layout)
        genotypes = StoredGenotypes(self.sample_index, self.build, variants, store)
        sums = compute_stored_sums(genotypes, variants, ScoreTerms(*terms), variance_fractions, fill_values)
        by_sample = np.stack([sums.called.T, sums.missing_fraction.T, sums.missing_value.T])
        return by_sample, np.stack([sums.call_rate, sums.mean_dosage, sums.mean_second])


def _is_in(column: pl.Expr, values: pl.Series) -> pl.Expr:
    """Test whether `column` has one of `values`. They are hashed once: `is_in` would do so for every batch."""
    values = values.unique()
    hashes = pd.Index(values.hash().to_numpy())

    def flag_members(cells: pl.Series) -> pl.Series:
        indices = hashes.get_indexer_for(pd.Index(cells.hash().to_numpy()))
        return cells.is_in(values.gather(indices[indices >= 0]).implode()).fill_null(False)

    return column.map_batches(flag_members, pl.Boolean)


def _is_at_sites(sites: pd.DataFrame) -> pl.Expr:
    """Test whether a variant has the contig and position, or the ID, of one of `sites`."""
    keys = pl.Series(prefilter.encode_sites(sites).dropna().to_numpy(np.int64))
    ids = pl.Series(sites["rsid"].dropna().tolist(), dtype=pl.String)
    return _is_in(prefilter.make_polars_site_key(), keys) | _is_in(pl.col("rsid"), ids)


def _convert_to_pandas(variants: pl.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return `columns` of `variants`, with the types of `frames.DTYPES`."""
    return frames.convert_from_polars(variants.select(columns).cast({"position": pl.Float64}))
