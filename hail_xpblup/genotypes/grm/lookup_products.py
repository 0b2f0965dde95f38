"""The inner loops of the lookup GRM, in AVX2. `lookup` has the notation."""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from ...compiled import compile_kernel
from .byte_products import emit_prefetch

_VECTOR_BYTES = 32
# A tile is _TILE_HEIGHT samples by _TILE_VECTOR_COUNT vectors of samples, which fills the registers.
_TILE_HEIGHT, _TILE_VECTOR_COUNT = 3, 3
PANEL_WIDTH = _TILE_VECTOR_COUNT * _VECTOR_BYTES
STRIPE_WIDTH = 64  # samples that `add_missing_terms` sums in registers
_CACHED_PAIR_COUNT = 128  # a panel's codes for this many pairs stay in the L1 cache


@compile_kernel
def add_products(
    codes: np.ndarray, groups: np.ndarray, offset: int, scale: float, grm: np.ndarray, panel: int
) -> None:
    """Add scale · (Σ a·x·x' − offset) to the rows of `grm` in `panel`, up to the diagonal.

    `codes` has shape (panels, pairs, `PANEL_WIDTH`). `groups` has an int32 row (pair count, a) for each group.
    """
    pair_count, scale32 = groups[:, 0].sum(), np.float32(scale)
    tables = np.zeros((9, 16), np.uint8)
    for row_code in range(9):
        for column_code in range(9):
            tables[row_code, column_code] = (row_code // 3) * (column_code // 3) + (row_code % 3) * (
                column_code % 3
            )
    table_offsets = np.empty((PANEL_WIDTH // _TILE_HEIGHT, pair_count, _TILE_HEIGHT), np.uint8)
    for first_pair in range(0, pair_count, _CACHED_PAIR_COUNT):
        for i in range(PANEL_WIDTH):
            source = codes[
                panel, first_pair : min(first_pair + _CACHED_PAIR_COUNT, pair_count), get_byte_index(i)
            ]
            target = table_offsets[i // _TILE_HEIGHT, first_pair:, i % _TILE_HEIGHT]
            for k in range(len(source)):
                target[k] = 16 * source[k]

    sums = np.empty((PANEL_WIDTH, PANEL_WIDTH), np.int32)
    for column_panel in range(panel + 1):
        sums[:] = -offset
        first_group = first_pair = 0
        while first_group < len(groups):
            stop_group, stop_pair = first_group, first_pair
            while stop_group < len(groups) and stop_pair < first_pair + _CACHED_PAIR_COUNT:
                stop_pair += groups[stop_group, 0]
                stop_group += 1
            for tile in range(len(table_offsets)):
                _multiply_tile(
                    np.intp(codes.ctypes.data) + column_panel * codes.strides[0] + first_pair * PANEL_WIDTH,
                    np.intp(table_offsets.ctypes.data) + (tile * pair_count + first_pair) * _TILE_HEIGHT,
                    tables.ctypes.data,
                    np.intp(groups.ctypes.data) + first_group * groups.strides[0],
                    stop_group - first_group,
                    np.intp(sums.ctypes.data) + tile * _TILE_HEIGHT * sums.strides[0],
                )
            first_group, first_pair = stop_group, stop_pair
        first_row, first_column = panel * PANEL_WIDTH, column_panel * PANEL_WIDTH
        for i in range(min(PANEL_WIDTH, len(grm) - first_row)):
            grm_row = grm[first_row + i, first_column : min(first_column + PANEL_WIDTH, first_row + i + 1)]
            for k in range(len(grm_row)):
                grm_row[k] += scale32 * np.float32(sums[i, k])


@compile_kernel
def get_byte_index(sample: int) -> int:
    """Return where a panel has the code of its `sample`: widening takes byte r of each 32-bit lane to vector r."""
    return sample // 32 * 32 + sample % 8 * 4 + sample // 8 % 4


def _load(builder: ir.IRBuilder, address: ir.Value, offset: int, value_type: ir.Type) -> ir.Value:
    pointer = builder.inttoptr(builder.add(address, address.type(offset)), value_type.as_pointer())
    return builder.load(pointer, align=1)


def _add_to_memory(builder: ir.IRBuilder, address: ir.Value, offset: int, value: ir.Value) -> None:
    """Add the integer or float vector `value` to the vector at `address` + `offset`."""
    pointer = builder.inttoptr(builder.add(address, address.type(offset)), value.type.as_pointer())
    add = builder.add if isinstance(value.type.element, ir.IntType) else builder.fadd
    builder.store(add(builder.load(pointer, align=1), value), pointer, align=1)


@intrinsic
def _multiply_tile(
    typing_context: Context,
    codes: types.Integer,
    table_offsets: types.Integer,
    tables: types.Integer,
    groups: types.Integer,
    group_count: types.Integer,
    sums: types.Integer,
) -> tuple[Signature, Callable]:
    """Add Σ a·x·x' over `group_count` groups to one tile of `sums`. The other arguments are addresses."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        codes, table_offsets, tables, groups, group_count, sums = arguments
        int8, int32, intp = ir.IntType(8), ir.IntType(32), group_count.type
        int8x32, int16x16, int32x8 = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (8, 16, 32))
        look_up, multiply_words = (
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [operand] * 2), name)
            for name, result, operand in (
                ("llvm.x86.avx2.pshuf.b", int8x32, int8x32),
                ("llvm.x86.avx2.pmadd.wd", int32x8, int16x16),
            )
        )
        cursors = [cgutils.alloca_once_value(builder, address) for address in (codes, table_offsets)]
        counters = [
            [cgutils.alloca_once(builder, int8x32) for _ in range(_TILE_VECTOR_COUNT)]
            for _ in range(_TILE_HEIGHT)
        ]

        def emit_pair() -> None:
            column_address, row_address = map(builder.load, cursors)
            columns = [
                _load(builder, column_address, _VECTOR_BYTES * k, int8x32) for k in range(_TILE_VECTOR_COUNT)
            ]
            for i, row_counters in enumerate(counters):
                table_address = builder.add(tables, builder.zext(_load(builder, row_address, i, int8), intp))
                table = _load(builder, table_address, 0, ir.VectorType(int8, 16))
                table = builder.shuffle_vector(table, table, ir.VectorType(int32, 32)([*range(16)] * 2))
                for counter, column in zip(row_counters, columns, strict=True):
                    builder.store(
                        builder.add(builder.load(counter), builder.call(look_up, [table, column])), counter
                    )
            builder.store(builder.add(column_address, intp(PANEL_WIDTH)), cursors[0])
            builder.store(builder.add(row_address, intp(_TILE_HEIGHT)), cursors[1])

        def emit_widening(weight: ir.Value) -> None:
            lanes = builder.insert_element(int32x8(None), weight, int32(0))
            lanes = builder.shuffle_vector(lanes, lanes, int32x8(None))
            # As pairs of 16-bit words these are (a, 0) and (0, a), so each selects one word of a lane.
            selectors = [
                builder.bitcast(each, int16x16) for each in (lanes, builder.shl(lanes, int32x8([16] * 8)))
            ]
            for index, counter in enumerate(counter for row_counters in counters for counter in row_counters):
                words = builder.bitcast(builder.load(counter), int16x16)
                halves = builder.and_(words, int16x16([255] * 16)), builder.lshr(words, int16x16([8] * 16))
                for r in range(4):
                    products = builder.call(multiply_words, [halves[r % 2], selectors[r // 2]])
                    _add_to_memory(builder, sums, _VECTOR_BYTES * (4 * index + r), products)

        with cgutils.for_range(builder, group_count) as loop:
            group_address = builder.add(groups, builder.mul(loop.index, intp(8)))
            for row_counters in counters:
                for counter in row_counters:
                    builder.store(int8x32(None), counter)
            with cgutils.for_range(builder, _load(builder, group_address, 0, int32)):
                emit_pair()
            emit_widening(_load(builder, group_address, 4, int32))

    return types.void(*[types.intp] * 6), generate_code


@compile_kernel
def add_missing_terms(
    stripe: np.ndarray, starts: np.ndarray, variant_indices: np.ndarray, grm: np.ndarray, first_column: int
) -> None:
    """Add to each row i of `grm`, from `first_column`, the rows of `stripe` at which sample i has a missing call.

    Those are `variant_indices[starts[i] : starts[i + 1]]`, in int32. `stripe` has `STRIPE_WIDTH` float32 columns.
    """
    total = np.empty(STRIPE_WIDTH, np.float32)
    for i in range(len(grm)):
        if i + 4 < len(grm) and starts[i + 4] < starts[i + 5]:
            for byte in range(0, 4 * STRIPE_WIDTH + 1, 64):
                _prefetch(np.intp(grm.ctypes.data) + (i + 4) * grm.strides[0] + 4 * first_column + byte)
        if starts[i] < starts[i + 1]:
            total[:] = 0
            first_address = np.intp(variant_indices.ctypes.data) + 4 * starts[i]
            _add_rows(stripe.ctypes.data, first_address, starts[i + 1] - starts[i], total.ctypes.data)
            grm_row = grm[i, first_column : first_column + STRIPE_WIDTH]
            for k in range(len(grm_row)):
                grm_row[k] += total[k]


@intrinsic
def _prefetch(typing_context: Context, address: types.Integer) -> tuple[Signature, Callable]:
    """Start to load the cache line at `address`."""
    return types.void(types.intp), lambda context, builder, signature, arguments: emit_prefetch(
        builder, arguments[0]
    )


@intrinsic
def _add_rows(
    typing_context: Context,
    stripe: types.Integer,
    indices: types.Integer,
    count: types.Integer,
    total: types.Integer,
) -> tuple[Signature, Callable]:
    """Add the rows of `stripe` at `count` `indices` to `total`. All but `count` are addresses."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        stripe, indices, count, total = arguments
        intp, row_type = count.type, ir.VectorType(ir.FloatType(), STRIPE_WIDTH)
        accumulator = cgutils.alloca_once_value(builder, row_type(None))
        with cgutils.for_range(builder, count) as loop:
            index = _load(builder, builder.add(indices, builder.mul(loop.index, intp(4))), 0, ir.IntType(32))
            address = builder.add(stripe, builder.mul(builder.zext(index, intp), intp(4 * STRIPE_WIDTH)))
            builder.store(
                builder.fadd(builder.load(accumulator), _load(builder, address, 0, row_type)), accumulator
            )
        _add_to_memory(builder, total, 0, builder.load(accumulator))

    return types.void(*[types.intp] * 4), generate_code
