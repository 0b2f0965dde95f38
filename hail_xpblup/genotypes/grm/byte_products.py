"""The inner loop of the quantized GRM: SIMD dot products of bytes (VNNI or AVX2). `int8` has the notation."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.registry import cpu_target
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from ...compiled import compile_kernel

# Numba's compilation target, which NUMBA_CPU_FEATURES can restrict. Its disk cache is keyed by the same features.
CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
_HAS_AVX512_VNNI = "+avx512vnni" in CPU_FEATURES
HAS_VNNI = _HAS_AVX512_VNNI or "+avxvnni" in CPU_FEATURES
IS_SUPPORTED = HAS_VNNI or "+avx2" in CPU_FEATURES

# A tile is _TILE_HEIGHT samples by three SIMD vectors of samples, which fills the registers.
_LANE_COUNT, _TILE_HEIGHT = (16, 8) if _HAS_AVX512_VNNI else (8, 4 if HAS_VNNI else 3)
PANEL_WIDTH = 3 * _LANE_COUNT
# The maximum of ab, keyed by the words per step. AVX2 adds a step's products in 16 bits: two from each word, each
# up to 2ab. With VNNI, the limit comes from the wider gaps between products of two integers near 127².
MAX_FACTOR_PRODUCT = {1: 11_000} if HAS_VNNI else {1: 2**13 - 1, 2: 2**12 - 1}


@compile_kernel
def add_products(
    operands: np.ndarray,
    word_count: int,
    words_per_step: int,
    offset: int,
    scale: float,
    grm: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Add scale · (ΣLR − offset) to the rows of `grm` from `start` to `stop`, up to the diagonal.

    `operands` holds L and R, with shape (2, panels, at least `word_count`, `PANEL_WIDTH`).
    """
    tile, scale32 = np.empty((_TILE_HEIGHT, PANEL_WIDTH), np.int32), np.float32(scale)
    for column in range(0, stop, PANEL_WIDTH):
        left = operands[0, column // PANEL_WIDTH].ctypes.data
        for row in range(max(start, column), stop, _TILE_HEIGHT):
            right = operands[1, row // PANEL_WIDTH, 0, row % PANEL_WIDTH :].ctypes.data
            grm_address = grm[row, column:].ctypes.data
            _multiply_tile(
                left,
                right,
                word_count,
                words_per_step,
                -offset,
                tile.ctypes.data,
                grm_address,
                grm.strides[0],
            )
            for i in range(min(_TILE_HEIGHT, stop - row)):
                tile_row, grm_row = tile[i], grm[row + i, column : column + PANEL_WIDTH]
                for k in range(len(grm_row)):
                    grm_row[k] += scale32 * np.float32(tile_row[k])


def emit_prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    """Emit a prefetch of the cache line at the integer `address`."""
    pointer, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
    function_type = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
    prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0i8")
    builder.call(prefetch, [builder.inttoptr(address, pointer), int32(0), int32(2), int32(1)])


@intrinsic
def _multiply_tile(
    typing_context: Context,
    left: types.Integer,
    right: types.Integer,
    word_count: types.Integer,
    words_per_step: types.Integer,
    initial_value: types.Integer,
    output: types.Integer,
    grm_address: types.Integer,
    grm_stride: types.Integer,
) -> tuple[Signature, Callable]:
    """Write `initial_value` + ΣLR for one tile to `output`, and prefetch the GRM's tile at `grm_address`.

    `left`, `right` and `output` are also addresses.
    """

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        left, right, word_count, words_per_step, initial_value, output, grm_address, grm_stride = arguments
        int8, int32, intp = ir.IntType(8), ir.IntType(32), word_count.type
        vector = ir.VectorType(int32, _LANE_COUNT)

        def build_pointer(address: ir.Value, offset: ir.Value, pointee: ir.Type) -> ir.Value:
            return builder.inttoptr(builder.add(address, offset), pointee.as_pointer())

        def broadcast_scalar(scalar: ir.Value) -> ir.Value:
            first_lane = builder.insert_element(vector(None), scalar, int32(0))
            return builder.shuffle_vector(first_lane, first_lane, vector(None))

        def declare_function(name: str, return_type: ir.Type, *parameter_types: ir.Type) -> ir.Function:
            return cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(return_type, parameter_types), name
            )

        def add_dot_products(total: ir.Value, pairs: list[tuple[ir.Value, ir.Value]]) -> ir.Value:
            if HAS_VNNI:
                dot = declare_function(
                    f"llvm.x86.avx512.vpdpbusd.{32 * _LANE_COUNT}", vector, vector, vector, vector
                )
                return builder.call(dot, [total, *pairs[0]])
            int8x32, int16x16 = ir.VectorType(int8, 32), ir.VectorType(ir.IntType(16), 16)
            dot = declare_function("llvm.x86.avx2.pmadd.ub.sw", int16x16, int8x32, int8x32)
            widen = declare_function("llvm.x86.avx2.pmadd.wd", vector, int16x16, int16x16)
            dots = (
                builder.call(dot, [builder.bitcast(operand, int8x32) for operand in pair]) for pair in pairs
            )
            return builder.add(total, builder.call(widen, [reduce(builder.add, dots), int16x16([1] * 16)]))

        for i in range(_TILE_HEIGHT):
            row_address = builder.add(grm_address, builder.mul(grm_stride, intp(i)))
            for byte in [*range(0, 4 * PANEL_WIDTH, 64), 4 * PANEL_WIDTH - 1]:
                emit_prefetch(builder, builder.add(row_address, intp(byte)))

        def emit_step(step_size: int, step_index: ir.Value) -> None:
            def load_words(operand: ir.Value, sample: int, value_type: ir.Type) -> list[ir.Value]:
                address = builder.add(operand, builder.mul(step_index, intp(4 * PANEL_WIDTH * step_size)))
                offsets = (intp(4 * (PANEL_WIDTH * word + sample)) for word in range(step_size))
                return [
                    builder.load(build_pointer(address, offset, value_type), align=4) for offset in offsets
                ]

            columns = [load_words(left, _LANE_COUNT * k, vector) for k in range(3)]
            for i in range(_TILE_HEIGHT):
                row = [*map(broadcast_scalar, load_words(right, i, int32))]
                for accumulator, column in zip(accumulators[3 * i : 3 * i + 3], columns, strict=True):
                    total = add_dot_products(builder.load(accumulator), [*zip(column, row, strict=True)])
                    builder.store(total, accumulator)

        initial_vector = broadcast_scalar(builder.trunc(initial_value, int32))
        accumulators = [cgutils.alloca_once_value(builder, initial_vector) for _ in range(3 * _TILE_HEIGHT)]
        # One unrolled loop for each step size. All but the selected one run zero times.
        for step_size in MAX_FACTOR_PRODUCT:
            is_selected = builder.icmp_signed("==", words_per_step, intp(step_size))
            step_count = builder.select(is_selected, builder.udiv(word_count, intp(step_size)), intp(0))
            with cgutils.for_range(builder, step_count) as loop:
                emit_step(step_size, loop.index)
        for k, accumulator in enumerate(accumulators):
            builder.store(
                builder.load(accumulator), build_pointer(output, intp(4 * _LANE_COUNT * k), vector), align=4
            )

    return types.void(*[types.intp] * 8), generate_code
