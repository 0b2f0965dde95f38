"""A GRM of hard calls from table lookups: one AVX2 shuffle gives 64 products, and a byte holds the sum of 62.

The GRM is Σ w (x − μ)(x − μ)' over the variants, for minor allele counts x with mean μ, and w = 1/(2f(1 − f)m).
Variants are sorted by w, and up to 62 whose weights agree form a group with one weight s·a, for a 15-bit integer a.
A sample's counts at a pair of variants make a code from 0 to 8. The row sample's code selects a table of 9 dot
products, in which the shuffle looks up the codes of 32 column samples. Only a group's total is multiplied by a.

With x = 0 for a missing call, and t = wμ(x − μ/2) for a call and 0 for a missing one, the entry of samples i and j is

    Σ w xᵢxⱼ − Σ tᵢ − Σ tⱼ + Σ tⱼ [i is missing] + Σ tᵢ [j is missing]

so missing calls are exact, and cost time in proportion to their number. The diagonal has the exact weights.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...compiled import allocate_aligned_zeros, compile_kernel
from ...runtime.resources import limit_blas_threads, map_in_threads, split_range
from ..packed.encoding import LOW_BITS, PackedLayout
from ..packed.kernels import count_calls, decode_tile, multiply_tiles
from .byte_products import CPU_FEATURES, HAS_VNNI
from .lookup_products import PANEL_WIDTH, STRIPE_WIDTH, add_missing_terms, add_products, get_byte_index

IS_SUPPORTED = "+avx2" in CPU_FEATURES
# The maximum relative range of the weights in a group. An entry's error is at most 0.3 times this, relative to the
# standard deviation of the entries. In full precision, that is as large as the rounding of a.
_QUANTIZED_TOLERANCE, _FULL_PRECISION_TOLERANCE = 2e-3, 3e-5
_MAX_GROUP_SIZE = 62  # products of up to 4 must add up to at most 255
_MAX_INTEGER_WEIGHT = 2**15 - 1
_MAX_WEIGHT_RATIO = 1.25  # within a batch, so that a stays large
_BATCH_SIZE = 8192  # variants, before the last group; 32-bit sums of 4a would overflow at 16,384
_MISSING_CALLS_PER_BLOCK, _MAX_BLOCK_SIZE = 24, 4096  # for each sample; and variants
_PANELS_PER_TASK, _STRIPES_PER_TASK = 8, 4
# In vector instructions for 32 pairs of samples, of which a variant takes 1.
_GROUP_COST, _MISSING_CALL_COST = 12, 40
# The costs at which the alternatives are faster: `int8`'s byte products, and BLAS in float32.
_MAX_QUANTIZED_COST = 3
_MAX_FULL_PRECISION_COST = 3 if "+avx512f" in CPU_FEATURES else 6
_MIN_OPERATION_COUNT = (
    1e12  # samples² × variants; below it, compiling the kernels may cost more than is saved
)


@dataclass
class LookupPlan:
    """The variants of a GRM in groups of nearly equal weight."""

    packed: np.ndarray
    sample_count: int
    rows: np.ndarray  # of `packed`, by ascending weight, as are the next arrays
    frequency: np.ndarray
    weight: np.ndarray
    call_counts: np.ndarray
    group_starts: np.ndarray  # with the number of variants appended

    @classmethod
    def create(
        cls, packed: np.ndarray, rows: np.ndarray, sample_count: int, frequency: np.ndarray, tolerance: float
    ) -> "LookupPlan":
        """Group the 2-bit calls `packed[rows]`, with the allele frequencies `frequency`, to within `tolerance`."""
        weight = 1 / (2 * frequency * (1 - frequency) * len(rows))
        order = np.argsort(weight, kind="stable")
        call_counts = count_calls(packed, rows, sample_count)[0][order]
        group_starts = _find_group_starts(weight[order], tolerance)
        return cls(
            packed, sample_count, rows[order], frequency[order], weight[order], call_counts, group_starts
        )

    def estimate_cost(self) -> float:
        """Return the number of vector instructions for each variant and 32 pairs of samples."""
        missing_rate = 1 - self.call_counts.mean() / self.sample_count
        return 1 + _GROUP_COST * len(self.group_starts) / len(self.rows) + _MISSING_CALL_COST * missing_rate

    def compute_grm(self, on_progress: Callable[[int], None]) -> np.ndarray:
        """Return a float32 array whose lower triangle is the GRM. `on_progress` receives counts of variants."""
        n = self.sample_count
        counts = np.where(self.frequency[:, None] > 0.5, [2.0, 1.0, 0.0], [0.0, 1.0, 2.0])  # by dosage
        mean = 2 * np.minimum(self.frequency, 1 - self.frequency)[:, None]
        grm, rounded_weight, total_offset = np.zeros((n, n), np.float32), np.empty(len(mean)), 0.0
        panels = range(-(-n // PANEL_WIDTH))
        for starts, scale, integer_weights in self._iterate_batches():
            variants, sizes = slice(starts[0], starts[-1]), np.diff(starts)
            rounded_weight[variants] = scale * np.repeat(integer_weights, sizes)
            groups = np.column_stack([(sizes + 1) // 2, integer_weights]).astype(np.int32)
            # A group of odd size is padded with a variant whose counts are 0.
            indices = np.insert(
                np.arange(starts[0], starts[-1]), (starts[1:] - starts[0])[sizes % 2 == 1], -1
            )
            values = (counts[indices] * (indices >= 0)[:, None]).astype(np.float32)
            codes = allocate_aligned_zeros(len(panels) * len(indices) * PANEL_WIDTH // 8).view(np.uint8)
            codes = codes.reshape(len(panels), len(indices) // 2, PANEL_WIDTH)
            encode = partial(_encode_pairs, self.packed, self.rows[indices], values, n, codes)
            list(map_in_threads(encode, panels[::_PANELS_PER_TASK]))
            # Σwμ² is as large as the diagonal. Subtracting it in integer arithmetic loses no float32 precision.
            offset = round(rounded_weight[variants] @ mean[variants, 0] ** 2 / scale)
            total_offset += scale * offset
            # The longest rows go first, to balance the threads' load.
            list(map_in_threads(partial(add_products, codes, groups, offset, scale, grm), panels[::-1]))
            on_progress(int(sizes.sum()))

        terms = rounded_weight[:, None] * mean * (counts - mean / 2)
        self._add_missing_terms(terms.astype(np.float32), grm)
        correction = (self._sum_by_sample(terms) - total_offset / 2).astype(np.float32)
        for band in split_range(n, 64):
            grm[band, : band.stop] += grm[: band.stop, band].T * np.tri(
                band.stop - band.start, band.stop, band.start, bool
            )
            grm[band, : band.stop] -= np.tril(correction[band, None] + correction[: band.stop], band.start)
        grm[np.diag_indices(n)] = self._sum_by_sample(self.weight[:, None] * (counts - mean) ** 2)
        return grm

    def _iterate_batches(self) -> Iterator[tuple[np.ndarray, float, np.ndarray]]:
        """Yield for each batch of groups: their bounds among the variants, the scale s, and each one's integer a."""
        weights = np.add.reduceat(self.weight, self.group_starts[:-1]) / np.diff(self.group_starts)
        start = 0
        while start < len(weights):
            stop = min(
                int(np.searchsorted(self.group_starts[:-1], self.group_starts[start] + _BATCH_SIZE)),
                int(np.searchsorted(weights, _MAX_WEIGHT_RATIO * weights[start])),
            )
            scale = float(np.float32(weights[stop - 1] / _MAX_INTEGER_WEIGHT))
            yield self.group_starts[start : stop + 1], scale, np.rint(weights[start:stop] / scale)
            start = stop

    def _sum_by_sample(self, values: np.ndarray) -> np.ndarray:
        """Return the sum over each sample's calls of `values`, which has a column for each dosage."""
        totals, ones = np.zeros((self.sample_count, 1)), np.ones((len(values), 1))

        def sum_span(span: slice) -> None:
            multiply_tiles(self.packed, 2, self.rows, values, span.start, ones, totals[span], False, False)

        with limit_blas_threads():
            list(map_in_threads(sum_span, split_range(self.sample_count, 2048)))
        return totals[:, 0]

    def _add_missing_terms(self, terms: np.ndarray, grm: np.ndarray) -> None:
        """Add Σ tⱼ [i is missing] to `grm[i, j]`, in both triangles. `terms` has t by variant and dosage."""
        n = self.sample_count
        incomplete = np.flatnonzero(self.call_counts < n)
        if not len(incomplete):
            return
        missing_rate = 1 - self.call_counts[incomplete].mean() / n
        for block in split_range(
            len(incomplete), min(int(_MISSING_CALLS_PER_BLOCK / missing_rate), _MAX_BLOCK_SIZE)
        ):
            rows, values = self.rows[incomplete[block]], terms[incomplete[block]]
            starts, indices = _list_missing_calls(self.packed, rows, n)
            add_stripes = partial(_add_stripes, self.packed, rows, values, starts, indices, grm)
            list(map_in_threads(add_stripes, split_range(n, _STRIPES_PER_TASK * STRIPE_WIDTH)))


def plan_quantized_grm(
    packed: np.ndarray, rows: np.ndarray, sample_count: int, frequency: np.ndarray
) -> LookupPlan | None:
    """Return the plan for the GRM of `packed[rows]` to three digits, or None if byte products are faster."""
    if HAS_VNNI or not _is_worthwhile(sample_count, len(rows)):
        return None
    plan = LookupPlan.create(packed, rows, sample_count, frequency, _QUANTIZED_TOLERANCE)
    return plan if plan.estimate_cost() < _MAX_QUANTIZED_COST else None


def plan_full_precision_grm(
    packed: np.ndarray, rows: np.ndarray, layout: PackedLayout, values: np.ndarray
) -> LookupPlan | None:
    """Return the plan for ZZ'/m, or None if BLAS is faster. `values` has the standardized dosages 0, 1 and 2."""
    if layout.bits != 2 or not _is_worthwhile(layout.sample_count, len(rows)):
        return None
    frequency = values[:, 0] / (values[:, 0] - values[:, 2])
    plan = LookupPlan.create(packed, rows, layout.sample_count, frequency, _FULL_PRECISION_TOLERANCE)
    return plan if plan.estimate_cost() < _MAX_FULL_PRECISION_COST else None


def _is_worthwhile(sample_count: int, variant_count: int) -> bool:
    return IS_SUPPORTED and sample_count**2 * variant_count >= _MIN_OPERATION_COUNT


@compile_kernel
def _find_group_starts(sorted_weights: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the index at which each group starts, and then the number of variants."""
    starts = [0]
    for j in range(len(sorted_weights)):
        if (
            j - starts[-1] == _MAX_GROUP_SIZE
            or sorted_weights[j] > (1 + tolerance) * sorted_weights[starts[-1]]
        ):
            starts.append(j)
    starts.append(len(sorted_weights))
    return np.array(starts)


@compile_kernel
def _encode_pairs(
    packed: np.ndarray, rows: np.ndarray, counts: np.ndarray, n: int, codes: np.ndarray, first_panel: int
) -> None:
    """Write the codes of `_PANELS_PER_TASK` panels, from consecutive pairs of `rows` with `counts` by dosage."""
    first_sample, width = first_panel * PANEL_WIDTH, _PANELS_PER_TASK * PANEL_WIDTH
    x, pair_codes = np.empty((2, min(width, n - first_sample)), np.float32), np.zeros(width, np.uint8)
    for pair in range(len(rows) // 2):
        decode_tile(
            packed, 2, rows[2 * pair : 2 * pair + 2], counts[2 * pair : 2 * pair + 2], first_sample, x
        )
        for i in range(x.shape[1]):
            pair_codes[i] = np.int32(np.float32(3) * x[0, i] + x[1, i])
        for panel in range(min(_PANELS_PER_TASK, len(codes) - first_panel)):
            source, target = pair_codes[panel * PANEL_WIDTH :], codes[first_panel + panel, pair]
            for i in range(PANEL_WIDTH):
                target[np.uint64(get_byte_index(i))] = source[i]


@compile_kernel
def _list_missing_calls(packed: np.ndarray, rows: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `starts` and `indices`, such that sample i has no call at `rows[indices[starts[i] : starts[i + 1]]]`."""
    samples, variants = [0][:0], [0][:0]
    for j in range(len(rows)):
        source = packed[rows[j]]
        for byte_index in range(len(source)):
            byte = np.int64(source[byte_index])
            flags = byte & ~(byte >> 1) & LOW_BITS
            if flags:
                for k in range(min(4, n - 4 * byte_index)):
                    if flags >> 2 * k & 1:
                        samples.append(4 * byte_index + k)
                        variants.append(j)
    starts, indices = np.zeros(n + 1, np.int64), np.empty(len(samples), np.int32)
    for sample in samples:
        starts[sample + 1] += 1
    starts = np.cumsum(starts)
    positions = starts.copy()
    for k, sample in enumerate(samples):
        indices[positions[sample]] = variants[k]
        positions[sample] += 1
    return starts, indices


def _add_stripes(
    packed: np.ndarray,
    rows: np.ndarray,
    terms: np.ndarray,
    starts: np.ndarray,
    indices: np.ndarray,
    grm: np.ndarray,
    columns: slice,
) -> None:
    """Decode `terms` for each stripe of `columns`, and call `add_missing_terms` with it."""
    stripe = allocate_aligned_zeros(len(rows) * STRIPE_WIDTH).reshape(len(rows), STRIPE_WIDTH)
    for column in range(columns.start, columns.stop, STRIPE_WIDTH):
        if (width := columns.stop - column) >= STRIPE_WIDTH:
            decode_tile(packed, 2, rows, terms, column, stripe)
        else:
            last_stripe = np.empty((len(rows), width), np.float32)
            decode_tile(packed, 2, rows, terms, column, last_stripe)
            stripe[:, :width] = last_stripe
        add_missing_terms(stripe, starts, indices, grm, column)
