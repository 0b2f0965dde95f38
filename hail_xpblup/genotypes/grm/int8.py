"""A quantized GRM from 8-bit dot products: four times the throughput of float32 with VNNI, over twice with AVX2.

The GRM is Σ w (x − μ)(x − μ)' over the variants, for minor allele counts x with mean μ, and w = 1/(2f(1 − f)m).
A batch of variants with similar weights has one scale s, and each variant two integers with w ≈ s·a·b. The
instruction multiplies unsigned bytes by signed bytes, so the two operands are

    L = a·x, with mean α = a·μ          R = b·x − b, with mean β = b·μ − b

and a missing call is the integer nearest to the mean. Then

    Σ (L − α)(R − β) = Σ LR − Σ αβ − Σ β(L − α) − Σ α(R − β)

where only the first sum involves pairs of samples. Rounding the weights and the missing calls gives the
off-diagonal entries errors of about 10⁻³ of their standard deviation. The diagonal is exact.

Without VNNI, `lookup` is faster unless the variants are few or many calls are missing.

Operands are stored as 32-bit words, each with one sample's bytes for four variants, in panels of `PANEL_WIDTH` samples.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from ...compiled import compile_kernel
from ...runtime.resources import get_thread_count, map_in_threads, split_range
from ..packed.kernels import count_calls, decode_tile
from . import lookup
from .byte_products import IS_SUPPORTED, MAX_FACTOR_PRODUCT, PANEL_WIDTH, add_products

_BATCH_SIZE = 4096  # variants; 32-bit sums of 254 × 127 would overflow at 66,000
_MAX_MISSING_CALL_ERROR = 2.5e-3  # the limit for using more words per step; REML corrects up to 3e-3
_MAX_WEIGHT_RATIO = 1.25  # within a batch, so that a and b stay large
_MIN_OPERATION_COUNT = (
    1e12  # samples² × variants; below it, correcting the rounding costs as much as is saved
)


def should_quantize(sample_count: int, variant_count: int) -> bool:
    """Return whether this CPU supports the quantized GRM, and the cohort is large enough to benefit from it."""
    # With fewer variants a GRM is singular, and rounding would give it negative eigenvalues.
    return (
        IS_SUPPORTED
        and variant_count >= 2 * sample_count
        and sample_count**2 * variant_count >= _MIN_OPERATION_COUNT
    )


def compute_quantized_grm(
    packed: np.ndarray, rows: np.ndarray, n: int, frequency: np.ndarray, on_progress: Callable[[int], None]
) -> np.ndarray:
    """Return an (n, n) float32 array whose lower triangle is the quantized GRM of `packed[rows]`.

    `packed` holds the 2-bit calls of `n` samples. `frequency` has the allele frequency of each of `rows`.
    `on_progress` receives the number of variants in each completed batch.
    """
    if plan := lookup.plan_quantized_grm(packed, rows, n, frequency):
        return plan.compute_grm(on_progress)
    weight = 1 / (2 * frequency * (1 - frequency) * len(rows))
    mean = 2 * np.minimum(frequency, 1 - frequency)
    minor_allele_sign = np.where(frequency > 0.5, -1, 1)
    centered_values = ((np.arange(3) - 2 * frequency[:, None]) * minor_allele_sign[:, None]).astype(
        np.float32
    )

    panel_count = -(-n // PANEL_WIDTH)
    # One row of padding, or all panels would map to the same cache sets.
    operands = np.zeros((2, panel_count, _BATCH_SIZE // 4 + 1, PANEL_WIDTH), np.uint32)
    grm, sample_sums, offset_remainder = np.zeros((n, n), np.float32), np.zeros((3, n)), 0.0
    # A thread's samples stay in its own cache. The longest rows go first, to balance the threads' load.
    quantize_spans = split_range(n, PANEL_WIDTH * min(32, -(-panel_count // get_thread_count())))
    multiply_spans = split_range(
        n, PANEL_WIDTH * int(np.clip(panel_count // (8 * get_thread_count()), 1, 4))
    )[::-1]

    words_per_step = _choose_words_per_step(packed, rows, n, weight)
    for batch, scale, factors in _quantize_weights(weight, MAX_FACTOR_PRODUCT[words_per_step]):
        operand_means = factors * (mean[batch, None] - [0, 1])
        word_count = words_per_step * -(-len(batch) // (4 * words_per_step))
        variants = rows[batch], centered_values[batch], factors, operand_means, weight[batch]
        _run_on_spans(
            quantize_spans, _quantize_calls, packed, *variants, scale, operands, word_count, sample_sums
        )
        # Σαβ is as large as the diagonal. Subtracting it in integer arithmetic loses no float32 precision.
        offset = float(operand_means[:, 0] @ operand_means[:, 1])
        offset_remainder += scale * (offset - round(offset))
        _run_on_spans(
            multiply_spans, add_products, operands, word_count, words_per_step, round(offset), scale, grm
        )
        on_progress(len(batch))

    column_correction = (sample_sums[0] + offset_remainder).astype(np.float32)
    row_correction = sample_sums[1].astype(np.float32)
    for band in split_range(n, 64):
        grm[band, : band.stop] -= row_correction[band, None] + column_correction[: band.stop]
    grm[np.diag_indices(n)] = sample_sums[2]
    return grm


def _run_on_spans(sample_spans: list[slice], kernel: Callable, *arguments: np.ndarray | float) -> None:
    """Call `kernel(*arguments, start, stop)` for each of `sample_spans`, in parallel threads."""
    list(map_in_threads(lambda span: kernel(*arguments, span.start, span.stop), sample_spans))


def _choose_words_per_step(packed: np.ndarray, rows: np.ndarray, n: int, weight: np.ndarray) -> int:
    """Return the largest key of `MAX_FACTOR_PRODUCT` that keeps the error from missing calls within its limit.

    Rounding a missing call adds a variance of 1/(12a²) to one operand and 1/(12b²) to the other.
    """
    subsample = slice(None, None, 1 + len(rows) // 20_000)
    missing_rate = 1 - count_calls(packed, rows[subsample].copy(), n)[0] / n
    min_product = np.mean(missing_rate * weight[subsample]) * len(rows) / (6 * _MAX_MISSING_CALL_ERROR**2)
    return max(
        (words for words, max_product in MAX_FACTOR_PRODUCT.items() if max_product >= min_product), default=1
    )


def _quantize_weights(weight: np.ndarray, max_product: int) -> Iterator[tuple[np.ndarray, float, np.ndarray]]:
    """Yield batches of variants with similar `weight`: their indices, their scale s, and a row (a, b) for each."""
    pairs = np.column_stack(np.tril_indices(128))  # among equal products, the most balanced pair comes first
    pairs = pairs[(pairs.prod(axis=1) <= max_product) & (pairs[:, 0] <= 2 * pairs[:, 1])]
    products, pair_indices = np.unique(pairs.prod(axis=1), return_index=True)
    order = np.argsort(weight, kind="stable")
    sorted_weights, start = weight[order], 0
    while start < len(order):
        stop = min(
            start + _BATCH_SIZE,
            int(np.searchsorted(sorted_weights, _MAX_WEIGHT_RATIO * sorted_weights[start])),
        )
        scale = sorted_weights[stop - 1] / max_product
        nearest = np.searchsorted((products[1:] + products[:-1]) / 2, sorted_weights[start:stop] / scale)
        factors = pairs[pair_indices[nearest]].astype(float)
        # Refit the scale: weight errors with a non-zero mean would rescale the entire GRM.
        yield order[start:stop], float(sorted_weights[start:stop].sum() / products[nearest].sum()), factors
        start = stop


@compile_kernel
def _quantize_calls(
    packed: np.ndarray,
    rows: np.ndarray,
    centered_values: np.ndarray,
    factors: np.ndarray,
    operand_means: np.ndarray,
    weight: np.ndarray,
    scale: float,
    operands: np.ndarray,
    word_count: int,
    sample_sums: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Write L and R to `operands` for one batch of variants and the samples from `start` to `stop`.

    Also adds sΣβ(L − α), sΣα(R − β) and the GRM's diagonal to the three rows of `sample_sums`.
    """
    n = stop - start
    x, words, partial_sums = (
        np.zeros((4, n), np.float32),
        np.zeros(n + PANEL_WIDTH, np.uint32),
        np.empty(n, np.float32),
    )
    for word_index in range(word_count):
        j = 4 * word_index
        decode_tile(packed, 2, rows[j : j + 4], centered_values[j : j + 4], start, x)
        for operand in range(2):
            factor, mean = _load_four(factors[j:, operand]), _load_four(operand_means[j:, operand])
            other_mean, total = _load_four(operand_means[j:, 1 - operand]), sample_sums[operand, start:stop]
            for i in range(n):
                word, partial_sum = np.int32(0), np.float32(0)
                for k in range(4):
                    quantized = np.rint(factor[k] * x[k, i] + mean[k])
                    word = np.int32(word | (np.int32(quantized) & 255) << 8 * k)
                    partial_sum += other_mean[k] * (quantized - mean[k])
                words[i], partial_sums[i] = word, partial_sum
            for i in range(n):  # in the loop above, float64 would halve the number of SIMD lanes
                total[i] += scale * partial_sums[i]
            for offset in range(0, n, PANEL_WIDTH):
                _copy_panel_row(
                    words[offset:].ctypes.data,
                    operands[operand, (start + offset) // PANEL_WIDTH, word_index].ctypes.data,
                )
        w, total = _load_four(weight[j:]), sample_sums[2, start:stop]
        for i in range(n):
            partial_sum = np.float32(0)
            for k in range(4):
                partial_sum += w[k] * x[k, i] * x[k, i]
            total[i] += partial_sum


@compile_kernel
def _load_four(values: np.ndarray) -> tuple[np.float32, ...]:
    """Return the first four `values` as a tuple, which stays in registers. Zero padding adds nothing to any sum."""
    n = len(values)
    return (
        np.float32(values[0] if n > 0 else 0),
        np.float32(values[1] if n > 1 else 0),
        np.float32(values[2] if n > 2 else 0),
        np.float32(values[3] if n > 3 else 0),
    )


@intrinsic
def _copy_panel_row(
    typing_context: Context, source: types.Integer, destination: types.Integer
) -> tuple[Signature, Callable]:
    """Copy `PANEL_WIDTH` words between two addresses with memcpy. Numba's slice assignment copies word by word."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        source, destination = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments)
        cgutils.raw_memcpy(builder, destination, source, cgutils.intp_t(PANEL_WIDTH), 4)

    return types.void(types.intp, types.intp), generate_code
