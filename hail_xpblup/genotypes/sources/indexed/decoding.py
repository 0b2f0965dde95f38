"""Decoding a chunk of a PGEN, .bed or BGEN file to dosages, and the tasks that consume them.

A task runs in a thread, in a worker process or on a Spark executor. Executors receive this module by value, so it
imports nothing of the package but `encoding`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise
from typing import Any

import numpy as np

from ...packed import encoding

MISSING = -9  # pgenlib's code
_BLOCK_ENTRIES = 2**19  # decoded at a time: few enough for the cache, and many for each call of NumPy
_MIN_BLOCK_ROWS = 8
_MAX_SPARSE_FRACTION = 0.05  # of missing calls; for more, a matrix product is faster


class DecodingError(Exception):
    """A library could not decode a record."""


@dataclass
class SampleSelection:
    """How the samples of a file become those of the result."""

    file_sample_count: int
    sample_count: int  # of the result
    columns: np.ndarray | None  # the ascending samples of the file that are read, or None for all
    # For each sample of the result its index in `columns`, or −1 if the file lacks it. None if they are in order.
    order: np.ndarray | None
    female_indices: np.ndarray  # in the result

    @property
    def column_count(self) -> int:
        return self.file_sample_count if self.columns is None else len(self.columns)


@dataclass
class Chunk:
    """Variants of one file. A variant is one allele of a record."""

    is_bgen: bool
    samples: SampleSelection
    record_indices: np.ndarray  # ascending, in the file at `path`
    allele_indices: np.ndarray
    positions: np.ndarray
    is_on_y: np.ndarray
    allele_offsets: np.ndarray | None  # pgenlib's `allele_idx_offsets`
    path: str = ""  # a local file
    pgen_reader: Any = None  # if `path` is open already

    def __len__(self) -> int:
        return len(self.record_indices)


def open_pgen_reader(chunk: Chunk) -> Any:
    """Return a `pgenlib.PgenReader` of the file and the samples of `chunk`."""
    import pgenlib

    samples = chunk.samples
    try:
        return pgenlib.PgenReader(
            chunk.path.encode(),
            raw_sample_ct=samples.file_sample_count,
            sample_subset=None if samples.columns is None else samples.columns.astype(np.uint32),
            allele_idx_offsets=chunk.allele_offsets,
        )
    except RuntimeError as error:
        raise DecodingError(str(error).strip()) from None


def iterate_blocks(chunk: Chunk, dtype: type) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield spans of the variants of `chunk` and their dosages (variants by samples), in a reused buffer.

    A dosage runs from 0 to 2 at any ploidy, or is `MISSING`. With the `dtype` int8, it is a PGEN's hard call.
    """
    samples = chunk.samples
    row_count = max(_BLOCK_ENTRIES // samples.sample_count, _MIN_BLOCK_ROWS)
    buffer: np.ndarray = np.empty((min(row_count, len(chunk)), samples.column_count), dtype)
    spans = [slice(start, min(start + row_count, len(chunk))) for start in range(0, len(chunk), row_count)]
    if not samples.column_count:
        for span in spans:
            yield span, np.full((span.stop - span.start, samples.sample_count), MISSING, dtype)
        return
    fill_blocks = _fill_from_bgen if chunk.is_bgen else _fill_from_pgen
    try:
        for span, block in zip(spans, fill_blocks(chunk, spans, buffer), strict=True):
            if samples.order is not None:
                block = block.take(samples.order, axis=1)
                block[:, samples.order < 0] = MISSING
            if chunk.is_on_y[span].any():
                block[np.ix_(chunk.is_on_y[span], samples.female_indices)] = MISSING
            yield span, block
    except (RuntimeError, ValueError, IndexError) as error:
        raise DecodingError(str(error).strip()) from None


def _fill_from_pgen(chunk: Chunk, spans: list[slice], buffer: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the first rows of `buffer`, filled with each of `spans`. PGEN stores a haploid dosage doubled."""
    reader = chunk.pgen_reader or open_pgen_reader(chunk)
    read_list = reader.read_list if buffer.dtype == np.int8 else reader.read_dosages_list
    for span in spans:
        records, alleles = chunk.record_indices[span].astype(np.uint32), chunk.allele_indices[span]
        block = buffer[: len(records)]
        boundaries = [0, *(np.flatnonzero(np.diff(alleles)) + 1), len(records)]
        for start, stop in pairwise(boundaries):
            read_list(records[start:stop], block[start:stop], allele_idx=alleles[start])
        yield block


def _fill_from_bgen(chunk: Chunk, spans: list[slice], buffer: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the first rows of `buffer`, filled with each of `spans`. The file has only the records of `chunk`."""
    from bgen import BgenReader

    columns = slice(None) if chunk.samples.columns is None else chunk.samples.columns
    with BgenReader(chunk.path, delay_parsing=True) as reader:
        record_index = -1
        for span in spans:
            block = buffer[: span.stop - span.start]
            for row, index in zip(block, range(span.start, span.stop), strict=True):
                if record_index != chunk.record_indices[index]:
                    record_index, record = chunk.record_indices[index], next(reader)
                    if record.pos != chunk.positions[index]:
                        raise ValueError("a variant is not at the position that the index gives")
                    dosages = _decode_bgen_record(record, columns)
                np.fmax(dosages[chunk.allele_indices[index] - 1], MISSING, out=row)  # replaces NaN
            yield block


def _decode_bgen_record(record: Any, columns: slice | np.ndarray) -> np.ndarray:
    """Return the dosages (alternate alleles by samples) of a `bgen.BgenVar`, from 0 to 2, or NaN."""
    allele_count, file_ploidies = len(record.alleles), record.ploidy
    ploidies = file_ploidies[columns]
    if allele_count == 2 and file_ploidies.max() <= 2:
        copies = record.alt_dosage[None, columns]
    else:
        probabilities = record.probabilities[columns]
        copies = np.full((max(allele_count - 1, 1), len(ploidies)), np.nan, np.float32)
        for ploidy in np.unique(ploidies[ploidies > 0]).tolist():
            counts = _count_genotype_alleles(allele_count, ploidy, is_phased=record.is_phased)
            copies[:, ploidies == ploidy] = (probabilities[ploidies == ploidy, : len(counts)] @ counts).T
    if ploidies.min() == ploidies.max() == 2:
        return copies
    return copies * (2 / np.where(ploidies > 0, ploidies, np.nan)).astype(np.float32)


def _count_genotype_alleles(allele_count: int, ploidy: int, *, is_phased: bool) -> np.ndarray:
    """Return the copies of each alternate allele (columns) that each probability of a BGEN sample stands for."""
    if is_phased:
        genotypes = [(allele,) for allele in range(allele_count)] * ploidy
    else:
        combinations = combinations_with_replacement(range(allele_count), ploidy)
        genotypes = sorted(combinations, key=lambda genotype: genotype[::-1])  # type: ignore[arg-type]
    return np.array([np.bincount(genotype, minlength=max(allele_count, 2))[1:] for genotype in genotypes])


def pack_chunk(
    chunk: Chunk, bits: int, thresholds: encoding.VariantThresholds
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the packed rows of the variants that pass `thresholds`, and the fields of their `VariantQcResult`."""
    layout = encoding.PackedLayout(chunk.samples.sample_count, bits)
    packed = pack_rows(chunk, layout)
    result = encoding.run_variant_qc(packed, layout, thresholds)
    return packed if result.passed.all() else packed[result.passed], vars(result)


def pack_rows(chunk: Chunk, layout: encoding.PackedLayout) -> np.ndarray:
    """Return the packed row of every variant of `chunk`."""
    packed = np.empty((len(chunk), layout.row_bytes), np.uint8)
    for span, block in iterate_blocks(chunk, np.int8 if layout.bits == 2 else np.float32):
        if layout.bits == 2:
            packed[span] = _pack_calls(block)
            continue
        has_missing = block.min() < 0
        block *= encoding.DOSAGE_UNIT
        block += 0.5
        if has_missing:
            block[block < 0] = encoding.MISSING_DOSAGE
        packed[span] = block
    return packed


def _pack_calls(calls: np.ndarray) -> np.ndarray:
    """Return the result of `encoding.pack_calls`, four calls at a time. The low bits of `MISSING` are 3."""
    padded = np.full((len(calls), -(-calls.shape[1] // 4) * 4), 2, np.int8)
    padded[:, : calls.shape[1]] = calls
    words = padded.view("<u4") & np.uint32(0x0303_0303)
    dosages = (words * np.uint32(0x0104_1040) >> np.uint32(24)).astype(np.uint8)
    return ~(dosages ^ (dosages >> 1) & 0x55)


def compute_means(chunk: Chunk) -> np.ndarray:
    """Return each variant's mean dosage, or NaN if it has no call."""
    means = np.empty(len(chunk))
    for span, block in iterate_blocks(chunk, np.float64):
        is_called = block != MISSING
        means[span] = _divide(block.sum(axis=1, where=is_called), is_called.sum(axis=1))
    return means


def _divide(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return totals / np.where(counts > 0, counts, np.nan)


def sum_terms(
    chunk: Chunk, terms: np.ndarray, variance_fractions: np.ndarray, fill_values: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fields of `ScoreSums`: those by sample as (1 or 3, models, samples), the others as (3, variants).

    `terms` stacks the arrays of `ScoreTerms`. Without a missing call, the first result has only `called`.
    """
    sample_count, model_count = chunk.samples.sample_count, terms.shape[2]
    sums = np.zeros((3, model_count, sample_count))
    statistics = np.full((3, len(chunk)), np.nan)
    statistics[0], ones = 1, np.ones(sample_count)
    for span, block in iterate_blocks(chunk, np.float64):
        called, linear, second = terms[:, span]
        missing_indices = np.flatnonzero(block == MISSING)
        block.reshape(-1)[missing_indices] = 0
        sums[0] += linear.T @ block
        second_totals = np.zeros(len(block))
        if second.any():
            second_copies = np.maximum(block - 1, 0)
            sums[0] += second.T @ second_copies
            second_totals = second_copies @ ones
        if len(missing_indices):
            missing_counts = np.diff(
                np.searchsorted(missing_indices, np.arange(len(block) + 1) * sample_count)
            )
            means = _divide(np.stack([block @ ones, second_totals]), sample_count - missing_counts)
            statistics[:, span] = [1 - missing_counts / sample_count, *means]
            mean_terms = called + linear * means[0, :, None] + second * means[1, :, None]
            fills = np.nan_to_num(mean_terms) if fill_values is None else fill_values[span]
            weights = np.hstack([-called, variance_fractions[span], fills]).T
            _add_missing_terms(sums.reshape(-1, sample_count), weights, missing_indices, missing_counts)
    sums[0] += terms[0].sum(axis=0)[:, None]
    return sums[: 1 if (statistics[0] == 1).all() else 3], statistics


def _add_missing_terms(
    sums: np.ndarray, weights: np.ndarray, indices: np.ndarray, counts: np.ndarray
) -> None:
    """Add `weights` (sums by variants) to `sums` (sums by samples) at each missing call.

    `indices` are those calls' in a flat block of variants by samples, and `counts` their number in each variant.
    """
    sample_count = sums.shape[1]
    if len(indices) > _MAX_SPARSE_FRACTION * len(counts) * sample_count:
        is_missing = np.zeros(len(counts) * sample_count)
        is_missing[indices] = 1
        sums += weights @ is_missing.reshape(len(counts), sample_count)
        return
    sample_indices = indices - np.repeat(np.arange(len(counts)) * sample_count, counts)
    for total, variant_weights in zip(sums, weights, strict=True):
        np.add.at(total, sample_indices, np.repeat(variant_weights, counts))
