"""Compiled loops that score 2-bit calls (see `genotypes/packed/encoding.py`) without decoding them to floats."""

import numpy as np

from ..compiled import compile_kernel

_TABLE_COUNT = 8  # of 256 sums each; together they fit the level 1 cache
_GROUP_SIZE = 4 * _TABLE_COUNT
_SLAB_BYTES = 1024  # of each row at a time, so that its samples' totals stay in the cache too
_LOW_BITS = np.uint64(0x5555_5555_5555_5555)
# Multiplying a power of two by this de Bruijn sequence leaves a distinct number in the top six bits.
_DE_BRUIJN = 0x03F7_9D71_B4CB_0A89
_SAMPLE_BY_DE_BRUIJN = (
    np.argsort([(_DE_BRUIJN << bit) % 2**64 >> 58 for bit in range(64)]).astype(np.uint64) // 2
)


def sum_calls(
    packed: np.ndarray, rows: np.ndarray, values: np.ndarray, missing_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's sums of `values` over its calls, and of `missing_weights` over its missing calls.

    `values` has shape (models, variants, 3), for the dosages 0, 1 and 2, and `missing_weights` has a row for each
    variant. Both results have a row for each sample, and then rows for the padding of `packed`.
    """
    model_count, byte_count = len(values), packed.shape[1]
    totals = np.zeros((model_count, 4, byte_count))  # sample 4 * i + k is at [k, i]
    missing_totals = np.zeros((4 * byte_count + 32, missing_weights.shape[1]))
    # Allocating in a kernel would double the time that it takes to compile.
    calls, gathered = (np.zeros((count, _SLAB_BYTES), np.uint8) for count in (_GROUP_SIZE, _TABLE_COUNT))
    _add_calls(
        packed,
        np.ascontiguousarray(rows),
        np.ascontiguousarray(values),
        np.ascontiguousarray(missing_weights),
        totals,
        missing_totals,
        np.zeros((model_count, _TABLE_COUNT * 256)),
        calls,
        calls.view(np.uint64),
        gathered.ravel(),
        gathered.view(np.uint64),
        np.zeros(_SLAB_BYTES // 8 + 1, np.uint64),
    )
    return totals.T.reshape(-1, model_count), missing_totals


@compile_kernel
def _add_calls(
    packed: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    missing_weights: np.ndarray,
    totals: np.ndarray,
    missing_totals: np.ndarray,
    tables: np.ndarray,
    calls: np.ndarray,
    call_words: np.ndarray,
    gathered: np.ndarray,
    gathered_words: np.ndarray,
    word_indices: np.ndarray,
) -> None:
    """Gather the calls of each sample at four variants in one byte, which indexes a table of their sum.

    The arguments from `tables` on are buffers, and each `_words` is a view of the one before it.
    """
    for first in range(0, len(rows), _GROUP_SIZE):
        size = min(_GROUP_SIZE, len(rows) - first)
        for model in range(len(values)):
            _fill_tables(values[model], first, tables[model])
        for start in range(0, packed.shape[1], _SLAB_BYTES):
            width = min(_SLAB_BYTES, packed.shape[1] - start)
            word_count = (width + 7) // 8
            for j in range(size):
                source, target = packed[rows[first + j], start:], calls[j]
                for i in range(width):
                    target[i] = source[i]
                if missing_weights.shape[1]:
                    weights = missing_weights[first + j]
                    _add_missing(
                        call_words[j, :word_count], weights, missing_totals[4 * start :], word_indices
                    )
            for k in range(4):
                _gather_calls(call_words, k, word_count, gathered_words)
                for model in range(len(values)):
                    _add_table_entries(tables[model], gathered, totals[model, k, start : start + width])


@compile_kernel
def _fill_tables(values: np.ndarray, first: int, tables: np.ndarray) -> None:
    """Set each table to the sums of four variants' `values`, from row `first` on. A row past the end adds 0."""
    for index in range(_TABLE_COUNT):
        table = tables[256 * index :]
        table[0] = 0
        for k in range(4):
            j, size = first + 4 * index + k, 1 << 2 * k
            hom_ref = het = hom_alt = 0.0
            if j < len(values):
                hom_ref, het, hom_alt = values[j, 0], values[j, 1], values[j, 2]
            code_1, code_2, code_3 = table[size:], table[2 * size :], table[3 * size :]
            for i in range(size):
                entry = table[i]
                table[i], code_1[i], code_2[i], code_3[i] = (
                    entry + hom_alt,
                    entry,
                    entry + het,
                    entry + hom_ref,
                )


@compile_kernel
def _gather_calls(words: np.ndarray, k: int, word_count: int, gathered: np.ndarray) -> None:
    """Set each byte of a row of `gathered` to the `k`th calls of the bytes in four rows of `words`."""
    mask, shift = np.uint64(0x0303_0303_0303_0303), np.uint64(2 * k)
    for index in range(_TABLE_COUNT):
        for i in range(word_count):
            gathered[index, i] = (
                (words[4 * index, i] >> shift & mask)
                | (words[4 * index + 1, i] >> shift & mask) << np.uint64(2)
                | (words[4 * index + 2, i] >> shift & mask) << np.uint64(4)
                | (words[4 * index + 3, i] >> shift & mask) << np.uint64(6)
            )


@compile_kernel
def _add_table_entries(tables: np.ndarray, indices: np.ndarray, totals: np.ndarray) -> None:
    """Add to each of `totals` the entry of every table that its byte in that table's row of `indices` selects."""
    for i in range(len(totals)):
        total = totals[i]
        for index in range(_TABLE_COUNT):
            total += tables[256 * index + indices[np.uint64(_SLAB_BYTES * index + i)]]
        totals[i] = total


@compile_kernel
def _add_missing(
    words: np.ndarray, weights: np.ndarray, totals: np.ndarray, word_indices: np.ndarray
) -> None:
    """Add `weights` to the row of `totals` of each sample whose call in `words` is missing."""
    one, count = np.uint64(1), np.uint64(0)
    for i in range(len(words)):  # without a branch, which would be mispredicted
        word_indices[count] = i
        count += np.uint64(words[i] & ~(words[i] >> one) & _LOW_BITS != 0)
    for position in range(count):
        i = word_indices[position]
        bits = words[i] & ~(words[i] >> one) & _LOW_BITS
        while bits:
            others = bits & bits - one
            sample = (
                np.uint64(32) * i
                + _SAMPLE_BY_DE_BRUIJN[(bits ^ others) * np.uint64(_DE_BRUIJN) >> np.uint64(58)]
            )
            for column in range(len(weights)):
                totals[sample, column] += weights[column]
            bits = others
