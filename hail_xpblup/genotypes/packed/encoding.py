"""The packed encoding, in plain NumPy.

A packed array has one row of bytes per variant. With 2 bits a call it is a PLINK .bed without its
header: four samples a byte, lowest bits first, and 0, 1, 2, 3 for two alternate alleles, missing, one
and none. With 8 bits a dosage, a byte is 127 × the dosage, or 255 if missing.

Products take `values`, one row per variant: the decoded values of dosages 0, 1 and 2 (a
fractional dosage is interpolated between the first and the last). A missing call decodes to 0.

Spark's executors receive this module by value, so it imports nothing of the package.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

DOSAGE_UNIT = 127
MISSING_DOSAGE = 255
MISSING_CALL = 3  # in the words that come from Hail
LOW_BITS = 0x5555_5555_5555_5555  # of each call in a word
CHUNK_BYTES = 2**23
_CACHED_ENTRIES = 2**17

_CODES = ((np.arange(256)[:, None] >> np.array([0, 2, 4, 6])) & 3).astype(np.uint8)


@dataclass
class PackedLayout:
    sample_count: int
    bits: int

    @property
    def row_bytes(self) -> int:
        return -(-self.sample_count * self.bits // 8)

    @property
    def chunk_rows(self) -> int:
        return max(1, CHUNK_BYTES // self.row_bytes)


@dataclass
class VariantThresholds:
    min_maf: float
    min_call_rate: float
    min_dosage_r2: float = 0.0  # a source sets it if its file does not state the imputation quality


@dataclass
class VariantQcResult:
    """A mask of the variants that pass QC, and the alternate allele frequency and call rate of those."""

    passed: np.ndarray
    frequency: np.ndarray
    call_rate: np.ndarray
    skipped: dict[str, int]  # counts of the failing variants, by reason


def decode_genotypes(packed: np.ndarray, layout: PackedLayout, values: np.ndarray) -> np.ndarray:
    """Return the decoded matrix, with shape (variants, samples), in the dtype of `values`."""
    if layout.bits == 8:
        decoded = packed * ((values[:, 2:] - values[:, :1]) / (2 * DOSAGE_UNIT)) + values[:, :1]
        decoded[packed == MISSING_DOSAGE] = 0
        return decoded
    # One lookup per byte, in a table of each variant's decoded values for the 256 bytes.
    by_code = np.column_stack([values[:, 2], np.zeros_like(values[:, 0]), values[:, 1], values[:, 0]])
    decoded = np.empty((*packed.shape, 4), values.dtype)
    for start in range(0, len(packed), 32):  # few enough tables to stay in the cache
        rows = slice(start, start + 32)
        tables = by_code[rows].take(_CODES, axis=1).reshape(-1, 4)
        offsets = np.arange(0, len(tables), 256)[:, None]
        tables.take(packed[rows] + offsets, axis=0, out=decoded[rows], mode="clip")
    return decoded.reshape(len(packed), -1)[:, : layout.sample_count]


def iterate_decoded_rows(
    packed: np.ndarray, layout: PackedLayout, values: np.ndarray, column_count: int, squared: bool
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield ranges of rows and their `decode_genotypes`, squared if `squared`, for a product with `column_count`.

    A product with few columns is limited by the decoding, which is fastest if its result stays in the cache.
    """
    step = max(_CACHED_ENTRIES // layout.sample_count, 4, 2 * column_count)
    for start in range(0, len(packed), step):
        rows = slice(start, start + step)
        decoded = decode_genotypes(packed[rows], layout, values[rows])
        yield rows, np.square(decoded, out=decoded) if squared else decoded


def pack_calls(dosages: np.ndarray) -> np.ndarray:
    """Pack `dosages` (variants by samples; 0, 1, 2, or −1 for missing) at 2 bits a call."""
    return _pack_codes(np.array([3, 2, 0, 1], np.uint8)[dosages])


def _pack_codes(codes: np.ndarray) -> np.ndarray:
    """Pack each row of 2-bit `codes` four to a byte, lowest bits first, padding the row with zeros."""
    codes = np.pad(codes, ((0, 0), (0, -codes.shape[1] % 4)))
    return codes[:, ::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6


def select_packed_samples(packed: np.ndarray, bits: int, sample_indices: np.ndarray) -> np.ndarray:
    """Return the columns `sample_indices` of `packed`, repacked."""
    if bits == 8:
        return packed.take(sample_indices, axis=1)
    return _pack_codes(
        packed.take(sample_indices // 4, axis=1) >> (sample_indices % 4 * 2).astype(np.uint8) & 3
    )


def count_alleles(packed: np.ndarray, layout: PackedLayout) -> tuple[np.ndarray, np.ndarray]:
    """Return each variant's number of non-missing calls, and the sum of their dosages."""
    if layout.bits == 8:
        missing_counts = np.count_nonzero(packed == MISSING_DOSAGE, axis=1)
        dosage_totals = packed.sum(axis=1, dtype=np.int64) - MISSING_DOSAGE * missing_counts
        return layout.sample_count - missing_counts, dosage_totals / DOSAGE_UNIT
    # One integer holds both counts: missing calls in its upper half, alleles in its lower.
    counts_by_code = np.array([2, 2**32, 1, 0], np.int64)[_CODES]
    full_byte_count, remainder = divmod(layout.sample_count, 4)
    by_byte, combined_counts = counts_by_code.sum(axis=1), np.zeros(len(packed), np.int64)
    step = max(1, 2**15 // layout.row_bytes)
    for start in range(0, len(packed), step):
        combined_counts[start : start + step] = by_byte.take(
            packed[start : start + step, :full_byte_count], mode="clip"
        ).sum(axis=1)
    if remainder:
        combined_counts += counts_by_code[:, :remainder].sum(axis=1)[packed[:, full_byte_count]]
    return layout.sample_count - (combined_counts >> 32), (combined_counts & (2**32 - 1)).astype(np.float64)


def run_variant_qc(
    packed: np.ndarray, layout: PackedLayout, thresholds: VariantThresholds
) -> VariantQcResult:
    """Count the alleles in `packed` and apply `thresholds`."""
    result = apply_thresholds(*count_alleles(packed, layout), layout, thresholds)
    if layout.bits == 2 or not thresholds.min_dosage_r2:
        return result
    rows = np.flatnonzero(result.passed)
    is_kept = ~(estimate_imputation_r2(packed[rows], result) < thresholds.min_dosage_r2)
    result.passed[rows] = is_kept
    skipped = {**result.skipped, "low_imputation_r2": int((~is_kept).sum())}
    return VariantQcResult(result.passed, result.frequency[is_kept], result.call_rate[is_kept], skipped)


def estimate_imputation_r2(packed: np.ndarray, result: VariantQcResult) -> np.ndarray:
    """Return MaCH's r², var(dosage) / 2f(1 − f), of the 8-bit rows that passed in `result`; NaN for hard calls."""
    call_counts = np.rint(result.call_rate * packed.shape[1])
    missing_counts = packed.shape[1] - call_counts
    square_totals = np.square(packed, dtype=np.uint16).sum(axis=1, dtype=np.int64)
    mean_squares = (square_totals - MISSING_DOSAGE**2 * missing_counts) / (call_counts * DOSAGE_UNIT**2)
    f = result.frequency
    is_fractional = (packed != 0) & (packed != DOSAGE_UNIT) & (packed < 2 * DOSAGE_UNIT)
    return np.where(is_fractional.any(axis=1), (mean_squares - 4 * f**2) / (2 * f * (1 - f)), np.nan)


def apply_thresholds(
    call_counts: np.ndarray, dosage_totals: np.ndarray, layout: PackedLayout, thresholds: VariantThresholds
) -> VariantQcResult:
    """Test each variant's call rate and MAF against `thresholds`. A monomorphic variant always fails."""
    minor_counts = np.minimum(dosage_totals, 2 * call_counts - dosage_totals)
    tolerance = 1e-9  # a variant exactly at a threshold passes, whichever way the product rounds
    passes_call_rate = (call_counts > 0) & (
        call_counts >= thresholds.min_call_rate * layout.sample_count - tolerance
    )
    passed = (
        passes_call_rate
        & (minor_counts > tolerance)
        & (minor_counts >= thresholds.min_maf * 2 * call_counts - tolerance)
    )
    call_counts = call_counts[passed]
    skipped = {
        "low_call_rate": int((~passes_call_rate).sum()),
        "low_frequency": int((passes_call_rate & ~passed).sum()),
    }
    return VariantQcResult(
        passed, dosage_totals[passed] / (2 * call_counts), call_counts / layout.sample_count, skipped
    )


def parse_exported_rows(
    lines: Iterable[str], layout: PackedLayout, thresholds: VariantThresholds
) -> Iterator[tuple[np.ndarray, str, VariantQcResult]]:
    """Parse Hail's text export, and yield chunks of the passing variants: packed rows, labels and QC result.

    A line is a variant's label, a tab, and its row as comma-separated 64-bit words; or just the reason
    why a variant was skipped. A call comes as its dosage, which makes the words of a rare
    variant zeros, short to write and to read.
    """
    labels: list[str] = []
    skipped: Counter[str] = Counter()
    rows = np.empty((layout.chunk_rows, -(-layout.row_bytes // 8)), "<i8")

    def flush() -> tuple[np.ndarray, str, VariantQcResult]:
        words = rows[: len(labels)]
        packed = (~(words ^ (words >> 1) & LOW_BITS) if layout.bits == 2 else words).view(np.uint8)[
            :, : layout.row_bytes
        ]
        result = run_variant_qc(packed, layout, thresholds)
        text = "".join(label + "\n" for label, passed in zip(labels, result.passed, strict=True) if passed)
        result.skipped.update(skipped)
        labels.clear()
        skipped.clear()
        return packed[result.passed], text, result

    for line in lines:
        label, _, words = line.rpartition("\t")
        if not label:
            skipped[words.strip()] += 1
            continue
        rows[len(labels)] = np.fromstring(words, np.int64, sep=",")
        labels.append(label)
        if len(labels) == len(rows):
            yield flush()
    if labels or skipped:
        yield flush()
