"""One data set in several sources of any kind, such as VCF files whose samples differ."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ...runtime.lazy_hail import hl
from ...variants import frames, reference_genome
from ..packed import encoding
from ..packed.encoding import PackedLayout, VariantThresholds
from ..packed.spark_store import SparkStore
from . import file_sets
from .base import Genotypes, PackedVariants, SampleIndex, ScoreSums, ScoreTerms, SumsFunction, Thinning


@dataclass
class Part:
    genotypes: Genotypes
    columns: np.ndarray  # for each sample of the data set, its index in `genotypes`, or −1
    variants: pd.DataFrame = field(default_factory=pd.DataFrame)  # the result of its `select_sites`

    def is_aligned(self) -> bool:
        """Return whether the part has all samples of the data set, in its order."""
        return np.array_equal(self.columns, np.arange(len(self.columns)))


@dataclass(repr=False)
class ConcatenatedGenotypes(Genotypes):
    """The variants of all parts, in order. A sample that a part lacks has missing calls there."""

    sample_index: SampleIndex
    build: hl.ReferenceGenome | None
    parts: list[Part]
    min_imputation_r2: float | None = None

    @classmethod
    def from_parts(
        cls, sources: list[Genotypes], paths: list[str], build: hl.ReferenceGenome | None
    ) -> "ConcatenatedGenotypes":
        """Align the samples of `sources` by ID. `paths` names each source in messages."""
        sample_index, columns = file_sets.align_samples([source.sample_index for source in sources], paths)
        return cls(sample_index, build, list(map(Part, sources, columns)))

    def __post_init__(self) -> None:
        self.is_sequenced = all(part.genotypes.is_sequenced for part in self.parts)
        self.has_imputation_r2 = all(part.genotypes.has_imputation_r2 for part in self.parts)

    def _map_parts(self, function: Callable[[Genotypes], Genotypes]) -> "ConcatenatedGenotypes":
        return replace(self, parts=[replace(part, genotypes=function(part.genotypes)) for part in self.parts])

    def select_samples(self, indices: np.ndarray) -> "ConcatenatedGenotypes":
        parts = []
        for part in self.parts:
            ascending, order = file_sets.sort_columns(part.columns[indices])
            # A part without a selected sample stays, so that its variants are missing calls as in a larger batch.
            selected = part.genotypes.select_samples(ascending) if len(ascending) else part.genotypes
            parts.append(Part(selected, order))
        return replace(self, sample_index=self.sample_index.select(indices), parts=parts)

    def filter_variant_ids(self, ids: Sequence[str], *, keep: bool) -> "ConcatenatedGenotypes":
        return self._map_parts(lambda genotypes: genotypes.filter_variant_ids(ids, keep=keep))

    def filter_imputation_r2(self, min_r2: float) -> "ConcatenatedGenotypes":
        result = self._map_parts(lambda genotypes: genotypes.filter_imputation_r2(min_r2))
        return replace(result, min_imputation_r2=min_r2)

    def list_contigs(self) -> set[str]:
        return set().union(*(part.genotypes.list_contigs() for part in self.parts))

    def pack(
        self, thresholds: VariantThresholds, thinning: Thinning | None, spark_directory: str | None
    ) -> PackedVariants:
        if len(parts := [part for part in self.parts if (part.columns >= 0).any()]) < len(self.parts):
            return replace(self, parts=parts).pack(thresholds, thinning, spark_directory)
        if len(self.parts) == 1 and self.parts[0].is_aligned():
            packed = self.parts[0].genotypes.pack(thresholds, thinning, spark_directory)
            _warn_repeated_variants(packed.variants)
            return packed
        results = [
            part.genotypes.pack(thresholds, thinning, spark_directory and f"{spark_directory}/{index}")
            for index, part in enumerate(self.parts)
        ]
        variants = pd.concat(
            [
                result.variants.assign(call_rate=result.variants["call_rate"] * (part.columns >= 0).mean())
                for part, result in zip(self.parts, results, strict=True)
                if len(result.variants)
            ]
            or [results[0].variants],
            ignore_index=True,
        )
        frames.check_variant_count(len(variants), "The cohort", "Thin it with `thin`.")
        _warn_repeated_variants(variants)
        layout = PackedLayout(len(self.sample_index), max(result.store.layout.bits for result in results))

        def iterate_chunks() -> Iterator[np.ndarray | SparkStore]:
            for part, result in zip(self.parts, results, strict=True):
                store = result.store
                if store.layout != layout or not part.is_aligned():
                    for chunk in store.iterate_chunks():
                        yield _convert_layout(chunk, store.layout, part.columns, layout.bits)
                elif isinstance(store, SparkStore):
                    yield store
                else:
                    yield from store.iterate_chunks()

        store = file_sets.write_store(iterate_chunks(), layout, spark_directory)
        dropped = sum((Counter(result.dropped) for result in results), Counter())
        return PackedVariants(store, variants, dict(dropped))

    def select_sites(
        self, sites: pd.DataFrame, *, comparable: bool
    ) -> tuple["ConcatenatedGenotypes", pd.DataFrame]:
        parts = []
        for part in self.parts:
            # A sequenced part would report every site of another chromosome as an empty row.
            part_sites = _select_contigs(sites, part.genotypes) if part.genotypes.is_sequenced else sites
            subset, variants = part.genotypes.select_sites(part_sites, comparable=comparable)
            parts.append(Part(subset, part.columns, variants))
        columns = [*frames.COLUMNS, "reason", "record"]
        tables = [
            part.variants.reindex(columns=columns).astype({"reason": object, "record": object})
            for part in parts
        ]
        variants = pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
        return replace(self, parts=parts), variants

    def _group_by_part(self, variants: pd.DataFrame) -> Iterator[tuple[Part, np.ndarray, pd.DataFrame]]:
        """Yield each part that has some of `variants`, their row numbers, and the part's own rows for them."""
        indices, start = variants.index.to_numpy(), 0
        for part in self.parts:
            rows = np.flatnonzero((indices >= start) & (indices < start + len(part.variants)))
            if len(rows):
                yield part, rows, part.variants.iloc[indices[rows] - start]
            start += len(part.variants)

    def compute_frequencies(self, variants: pd.DataFrame) -> np.ndarray:
        frequencies = np.empty(len(variants))
        for part, rows, part_variants in self._group_by_part(variants):
            frequencies[rows] = part.genotypes.compute_frequencies(part_variants)
        return frequencies

    def combine_sums(
        self,
        compute_sums: SumsFunction,
        variants: pd.DataFrame,
        terms: ScoreTerms,
        variance_fractions: np.ndarray,
        fill_values: np.ndarray | None,
    ) -> ScoreSums:
        """Return the score sums over `variants`, from those that `compute_sums` gives for each part."""
        totals = np.zeros((3, len(self.sample_index), variance_fractions.shape[1]))
        statistics = np.empty((3, len(variants)))
        merged_row_count = 0
        for part, rows, part_variants in self._group_by_part(variants):
            part_terms = ScoreTerms(terms.called[rows], terms.linear[rows], terms.second[rows])
            fills = None if fill_values is None else fill_values[rows]
            is_present = part.columns >= 0
            if not is_present.any():
                totals[1] += variance_fractions[rows].sum(axis=0)
                totals[2] += 0 if fills is None else fills.sum(axis=0)
                statistics[:, rows] = 0
                continue
            sums = compute_sums(part.genotypes, part_variants, part_terms, variance_fractions[rows], fills)
            by_sample = np.stack([sums.called, sums.missing_fraction, sums.missing_value])
            totals[:, is_present] += by_sample[:, part.columns[is_present]]
            statistics[:, rows] = sums.call_rate * is_present.mean(), sums.mean_dosage, sums.mean_second
            merged_row_count += int(np.sum(part_variants.get("copies", 1) > 1))
            if is_present.all():
                continue
            totals[1, ~is_present] += variance_fractions[rows].sum(axis=0)
            # By default a variant's fill value is its mean term, so their total is the mean imputed score.
            fill_totals = (
                (sums.called + sums.missing_value).mean(axis=0) if fills is None else fills.sum(axis=0)
            )
            totals[2, ~is_present] += fill_totals
            if (is_complete := sums.call_rate == 1).any():
                frequencies = part.genotypes.compute_frequencies(part_variants[is_complete])
                statistics[1:, rows[is_complete]] = 2 * frequencies, frequencies**2  # under Hardy-Weinberg
        _warn_repeated_variants(variants, merged_row_count)
        return ScoreSums(*totals, *statistics)


def _warn_repeated_variants(variants: pd.DataFrame, merged_row_count: int = 0) -> None:
    """Report the repeated rows of `variants`, and `merged_row_count` that a part has merged already."""
    candidates = variants[variants["position"].duplicated(keep=False)]
    count = candidates.duplicated(["contig", "position", "ref", "alt"]).sum() + merged_row_count
    file_sets.warn_repeated_variants(count, "the files more than once")


def _select_contigs(sites: pd.DataFrame, genotypes: Genotypes) -> pd.DataFrame:
    """Return the `sites` that have no contig, or one of those of `genotypes`."""
    assert genotypes.build is not None
    names = reference_genome.map_contig_names(frames.list_contigs(sites), genotypes.build)
    return sites[sites["contig"].isna() | sites["contig"].map(names).isin(genotypes.list_contigs())]


def _convert_layout(chunk: np.ndarray, layout: PackedLayout, columns: np.ndarray, bits: int) -> np.ndarray:
    """Return the samples `columns` of the packed `chunk`, at `bits` a call. The column −1 has missing calls."""
    if layout.bits == 2:
        # One more than the dosage, since a missing call decodes to 0.
        calls = (
            encoding.decode_genotypes(chunk, layout, np.tile(np.arange(1, 4, dtype=np.int8), (len(chunk), 1)))
            - 1
        )
        if bits == 2:
            return encoding.pack_calls(np.where(columns >= 0, calls[:, columns], np.int8(-1)))
        chunk = np.array(
            [0, encoding.DOSAGE_UNIT, 2 * encoding.DOSAGE_UNIT, encoding.MISSING_DOSAGE], np.uint8
        )[calls]
    return np.where(columns >= 0, chunk.take(columns, axis=1), np.uint8(encoding.MISSING_DOSAGE))
