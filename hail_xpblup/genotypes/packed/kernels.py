"""Compiled loops over packed genotypes (see `encoding` for the format). All release the GIL.

The products decode a tile that fits the per-core cache and pass it to BLAS, so the
genotypes cross the memory bus at 2 bits a call.
"""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from ...compiled import compile_kernel
from .encoding import DOSAGE_UNIT, LOW_BITS, MISSING_DOSAGE

TILE_VARIANT_COUNT = 256
TILE_SAMPLE_COUNT = 512
_LOW_BITS = np.uint64(LOW_BITS)


@intrinsic
def _decode_16_calls(
    _: Context,
    source: types.Type,
    target: types.Type,
    hom_ref: types.Type,
    het: types.Type,
    hom_alt: types.Type,
) -> tuple[Signature, Callable[..., object]]:
    """Write the values of the 16 calls at address `source` to address `target`.

    Numba does not vectorise this by itself. Written with LLVM's vectors, it suits any processor.
    """

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        integers = ir.VectorType(ir.IntType(32), 16)
        floats = ir.VectorType(arguments[2].type, 16)

        def broadcast(scalar: ir.Value, vector_type: ir.VectorType) -> ir.Value:
            vector = builder.insert_element(vector_type(None), scalar, ir.IntType(32)(0))
            return builder.shuffle_vector(vector, vector, integers([0] * 16))

        word = broadcast(
            builder.load(builder.inttoptr(arguments[0], ir.IntType(32).as_pointer()), align=1), integers
        )
        low, high = (
            builder.icmp_unsigned(
                "!=", builder.and_(word, integers([bit << 2 * i for i in range(16)])), integers(None)
            )
            for bit in (1, 2)
        )
        hom_ref, het, hom_alt = (broadcast(value, floats) for value in arguments[2:])
        values = builder.select(
            high, builder.select(low, hom_ref, het), builder.select(low, floats(None), hom_alt)
        )
        builder.store(values, builder.inttoptr(arguments[1], floats.as_pointer()), align=4)

    return types.void(types.intp, types.intp, hom_ref, het, hom_alt), generate


@compile_kernel
def decode_tile(
    packed: np.ndarray, bits: int, rows: np.ndarray, values: np.ndarray, first_sample: int, out: np.ndarray
) -> None:
    """Decode `packed[rows]` into `out` (variants by samples), from `first_sample`, a multiple of 4."""
    n = out.shape[1]
    for j in range(len(rows)):
        hom_ref, het, hom_alt = values[j, 0], values[j, 1], values[j, 2]
        if bits == 8:
            source, target = packed[rows[j], first_sample : first_sample + n], out[j]
            slope = out.dtype.type((hom_alt - hom_ref) / (2 * DOSAGE_UNIT))
            zero = out.dtype.type(0)
            for i in range(n):
                target[i] = (
                    zero if source[i] == MISSING_DOSAGE else hom_ref + slope * out.dtype.type(source[i])
                )
            continue
        start = np.intp(packed.ctypes.data) + rows[j] * packed.strides[0] + first_sample // 4
        end = np.intp(out.ctypes.data) + j * out.strides[0]
        for i in range(n // 16):
            _decode_16_calls(start + 4 * i, end + 16 * out.itemsize * i, hom_ref, het, hom_alt)
        for i in range(n - n % 16, n):
            code = packed[rows[j], (first_sample + i) // 4] >> (i % 4 * 2) & 3
            out[j, i] = hom_alt if code == 0 else 0 if code == 1 else het if code == 2 else hom_ref


@compile_kernel
def multiply_tiles(
    packed: np.ndarray,
    bits: int,
    rows: np.ndarray,
    values: np.ndarray,
    first_sample: int,
    by_variant: np.ndarray,
    by_sample: np.ndarray,
    transposed: bool,
    squared: bool,
) -> None:
    """Add Z' @ by_sample to `by_variant` if `transposed`, else Z @ by_variant to `by_sample`.

    The first row of `by_sample` is sample `first_sample`. If `squared`, each element of Z is squared first.
    """
    width = by_sample.shape[1]
    tile_buffer = np.empty(TILE_VARIANT_COUNT * TILE_SAMPLE_COUNT, values.dtype)
    product_buffer = np.empty(max(TILE_VARIANT_COUNT, TILE_SAMPLE_COUNT) * width, values.dtype)
    for j in range(0, len(rows), TILE_VARIANT_COUNT):
        variants = slice(j, j + TILE_VARIANT_COUNT)
        for i in range(0, len(by_sample), TILE_SAMPLE_COUNT):
            u, v = by_variant[variants], by_sample[i : i + TILE_SAMPLE_COUNT]
            tile = tile_buffer[: len(u) * len(v)].reshape(len(u), len(v))
            decode_tile(packed, bits, rows[variants], values[variants], first_sample + i, tile)
            if squared:
                for k in range(tile.size):
                    tile_buffer[k] *= tile_buffer[k]
            total = (u if transposed else v).reshape(-1)
            product = product_buffer[: len(total)]
            if width == 1 and transposed:  # gemm would copy the tile first
                np.dot(tile, v.reshape(-1), product)
            elif width == 1:
                np.dot(u.reshape(-1), tile, product)
            elif transposed:
                np.dot(tile, v, product.reshape(u.shape))
            else:
                np.dot(tile.T, u, product.reshape(v.shape))
            for k in range(len(total)):
                total[k] += product[k]


@compile_kernel
def count_calls(packed: np.ndarray, rows: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the result of `encoding.count_alleles` for the 2-bit calls of `n` samples at `rows`."""
    call_counts, total = np.empty(len(rows), np.int64), np.empty(len(rows))
    words = np.full(n // 32 + 1, ~np.uint64(0))  # the homozygous reference code pads the last word
    row = words.view(np.uint8)
    for j in range(len(rows)):
        source = packed[rows[j]]
        for i in range(len(source)):
            row[i] = source[i]
        row[n // 4] |= 255 << n % 4 * 2 & 255
        missing_count = allele_count = 0
        for i in range(len(words)):
            low, high = words[i] & _LOW_BITS, words[i] >> np.uint64(1) & _LOW_BITS
            missing_count += _count_bits(low & ~high)
            allele_count += _count_bits(~low & _LOW_BITS | (~(low | high) & _LOW_BITS) << np.uint64(1))
        call_counts[j], total[j] = n - missing_count, allele_count
    return call_counts, total


@intrinsic
def _count_bits(_: Context, word: types.Type) -> tuple[Signature, Callable[..., object]]:
    """Define a Numba intrinsic that counts the set bits of the uint64 `word`."""
    return types.int64(types.uint64), lambda context, builder, signature, arguments: builder.ctpop(
        arguments[0]
    )


@compile_kernel
def select_calls(packed: np.ndarray, rows: np.ndarray, sample_indices: np.ndarray) -> np.ndarray:
    """Return the 2-bit calls of `sample_indices` at `rows`, repacked."""
    out = np.empty((len(rows), (len(sample_indices) + 3) // 4), np.uint8)
    byte, shift = np.zeros(4 * out.shape[1], np.uint32), np.zeros(4 * out.shape[1], np.uint8)
    byte[: len(sample_indices)], shift[: len(sample_indices)] = sample_indices // 4, sample_indices % 4 * 2
    for j in range(len(rows)):
        source = packed[rows[j]]
        for i in range(out.shape[1]):
            packed_byte = 0
            for k in range(4):
                packed_byte |= (source[byte[4 * i + k]] >> shift[4 * i + k] & 3) << 2 * k
            out[j, i] = packed_byte
    return out
