"""Products of one packed row with a float32 vector, which decode in registers. The sampler spends its time here.

`values` holds the row's decoded values at dosages 0, 1 and 2, as in `encoding`.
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
from ..grm.byte_products import CPU_FEATURES
from .encoding import DOSAGE_UNIT, MISSING_DOSAGE

_HAS_AVX2 = "+avx2" in CPU_FEATURES
_LANE_COUNT = 8
_WORD_CALLS = 16
_STEP_WORDS = 4  # in one step of the main loop: eight independent sums hide the latency of the additions
_PREFETCH_BYTES = 1024  # of a row; the processor's own prefetcher then follows
_INT32, _FLOAT = ir.IntType(32), ir.FloatType()
_INTEGERS, _FLOATS = ir.VectorType(_INT32, _LANE_COUNT), ir.VectorType(_FLOAT, _LANE_COUNT)
_FAST_MATH = ("contract",)

_compile_row_kernel = compile_kernel(_nrt=False, fastmath=True)


def _broadcast_scalar(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    vector = builder.insert_element(ir.VectorType(scalar.type, _LANE_COUNT)(None), scalar, _INT32(0))
    return builder.shuffle_vector(vector, vector, _INTEGERS(None))


def _look_up_codes(builder: ir.IRBuilder, codes: ir.Value, by_code: Sequence[ir.Value]) -> ir.Value:
    """Emit the lookup of each lane's lowest two bits in the four scalars `by_code`."""
    if _HAS_AVX2:  # one instruction, which ignores the higher bits
        table = _FLOATS(None)
        for lane in range(_LANE_COUNT):
            table = builder.insert_element(table, by_code[lane % 4], _INT32(lane))
        permute = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_FLOATS, [_FLOATS, _INTEGERS]), "llvm.x86.avx.vpermilvar.ps.256"
        )
        return builder.call(permute, [table, codes])
    low, high = (
        builder.icmp_unsigned("!=", builder.and_(codes, _INTEGERS([bit] * _LANE_COUNT)), _INTEGERS(None))
        for bit in (1, 2)
    )
    values = [_broadcast_scalar(builder, value) for value in by_code]
    return builder.select(
        high, builder.select(low, values[3], values[2]), builder.select(low, values[1], values[0])
    )


def _decode_words(
    builder: ir.IRBuilder, arguments: Sequence[ir.Value]
) -> Iterator[tuple[int, ir.Value, ir.Value]]:
    """Emit the loops over a row. Yield each SIMD vector of a step: its index, values and pointer into the vector."""
    source, vector, word_count, hom_ref, het, hom_alt = arguments
    by_code, intp = [hom_alt, _FLOAT(0), het, hom_ref], word_count.type
    words, elements = (
        builder.inttoptr(source, _INT32.as_pointer()),
        builder.inttoptr(vector, _FLOATS.as_pointer()),
    )
    main_count = builder.and_(word_count, intp(-_STEP_WORDS))
    for start, stop, step in ((intp(0), main_count, _STEP_WORDS), (main_count, word_count, 1)):
        with cgutils.for_range_slice(builder, start, stop, intp(step)) as (word_index, _):
            for index in range(2 * step):
                word = builder.load(builder.gep(words, [builder.add(word_index, intp(index // 2))]), align=1)
                shifts = _INTEGERS([16 * (index % 2) + 2 * lane for lane in range(_LANE_COUNT)])
                codes = builder.lshr(_broadcast_scalar(builder, word), shifts)
                pointer = builder.gep(elements, [builder.add(builder.mul(word_index, intp(2)), intp(index))])
                yield index, _look_up_codes(builder, codes, by_code), pointer


_ARGUMENT_TYPES = (types.intp,) * 3 + (types.float32,) * 3


@intrinsic
def _dot_words(
    _: Context,
    source: types.Type,
    vector: types.Type,
    word_count: types.Type,
    hom_ref: types.Type,
    het: types.Type,
    hom_alt: types.Type,
) -> tuple[Signature, Callable]:
    """Return the dot product of `word_count` words of calls and the float32 values at two addresses."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        sums = [cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in range(2 * _STEP_WORDS)]
        for index, values, pointer in _decode_words(builder, arguments):
            product = builder.fmul(values, builder.load(pointer, align=4), flags=_FAST_MATH)
            builder.store(builder.fadd(builder.load(sums[index]), product, flags=_FAST_MATH), sums[index])
        terms = [builder.load(pointer) for pointer in sums]
        while len(terms) > 1:
            terms = [*terms[2:], builder.fadd(terms[0], terms[1])]
        terms = [builder.extract_element(terms[0], _INT32(lane)) for lane in range(_LANE_COUNT)]
        while len(terms) > 1:
            terms = [*terms[2:], builder.fadd(terms[0], terms[1])]
        return terms[0]

    return types.float32(*_ARGUMENT_TYPES), generate_code


@intrinsic
def _add_words(
    _: Context,
    source: types.Type,
    vector: types.Type,
    word_count: types.Type,
    hom_ref: types.Type,
    het: types.Type,
    hom_alt: types.Type,
) -> tuple[Signature, Callable]:
    """Add `word_count` words of calls at address `source` to the float32 values at address `vector`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        for _, values, pointer in _decode_words(builder, arguments):
            builder.store(builder.fadd(builder.load(pointer, align=4), values), pointer, align=4)

    return types.void(*_ARGUMENT_TYPES), generate_code


@intrinsic
def _prefetch_address(_: Context, address: types.Type) -> tuple[Signature, Callable]:
    """Start loading the cache line at `address` into the second-level cache."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(prefetch, [pointer, _INT32(0), _INT32(2), _INT32(1)])

    return types.void(types.intp), generate_code


@_compile_row_kernel
def prefetch_row(row: np.ndarray) -> None:
    """Start loading `row` from memory."""
    for offset in range(0, min(len(row), _PREFETCH_BYTES), 64):
        _prefetch_address(np.intp(row.ctypes.data) + offset)


@_compile_row_kernel
def _decode_call(row: np.ndarray, i: int, values: np.ndarray) -> np.float32:
    """Return the value of call `i`, without a branch, which would be mispredicted."""
    code = row[i >> 2] >> (i & 3) * 2 & 3
    return np.float32(code != 1) * values[(4 - code) >> 1]


@_compile_row_kernel
def dot_row(row: np.ndarray, bits: int, values: np.ndarray, vector: np.ndarray) -> np.float32:
    """Return the dot product of the decoded `row` and `vector`."""
    hom_ref, het, hom_alt = values[0], values[1], values[2]
    if bits == 8:
        total, slope = np.float32(0), (hom_alt - hom_ref) / np.float32(2 * DOSAGE_UNIT)
        for i in range(len(vector)):
            value = hom_ref + slope * np.float32(row[i])
            total += (np.float32(0) if row[i] == MISSING_DOSAGE else value) * vector[i]
        return total
    word_count = len(vector) // _WORD_CALLS
    total = _dot_words(row.ctypes.data, vector.ctypes.data, word_count, hom_ref, het, hom_alt)
    for i in range(word_count * _WORD_CALLS, len(vector)):
        total += _decode_call(row, i, values) * vector[i]
    return total


@_compile_row_kernel
def add_row(row: np.ndarray, bits: int, values: np.ndarray, weight: float, vector: np.ndarray) -> None:
    """Add `weight` times the decoded `row` to `vector`."""
    weight32 = np.float32(weight)
    hom_ref, het, hom_alt = weight32 * values[0], weight32 * values[1], weight32 * values[2]
    if bits == 8:
        slope = (hom_alt - hom_ref) / np.float32(2 * DOSAGE_UNIT)
        for i in range(len(vector)):
            value = hom_ref + slope * np.float32(row[i])
            vector[i] += np.float32(0) if row[i] == MISSING_DOSAGE else value
        return
    word_count = len(vector) // _WORD_CALLS
    _add_words(row.ctypes.data, vector.ctypes.data, word_count, hom_ref, het, hom_alt)
    for i in range(word_count * _WORD_CALLS, len(vector)):
        vector[i] += weight32 * _decode_call(row, i, values)


@_compile_row_kernel
def multiply_rows(
    packed: np.ndarray,
    bits: int,
    rows: np.ndarray,
    values: np.ndarray,
    first_sample: int,
    by_variant: np.ndarray,
    by_sample: np.ndarray,
    transposed: bool,
) -> None:
    """Do the work of `kernels.multiply_tiles` for one float32 column, with one-dimensional operands."""
    for j in range(len(rows)):
        row = packed[rows[j], first_sample * bits // 8 :]
        if transposed:
            by_variant[j] += dot_row(row, bits, values[j], by_sample)
        elif by_variant[j]:
            add_row(row, bits, values[j], by_variant[j], by_sample)
