"""Hail's binary encoding of values, in NumPy, one column at a time.

A number is little-endian, and a string is its int32 length and its UTF-8 bytes. A struct is a bit for each field,
set if it is missing, and then the other fields. An array is its int32 length, and then like a struct of its
elements. A dict is an array of key-value structs, sorted by key.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

CONTINUATION_FLAG = 0x100  # marks each byte of a number but the first: no block of a file may begin there
_NUMBER_TYPES = {"bool": "Boolean", "int32": "Int32", "int64": "Int64", "float64": "Float64"}


@dataclass(frozen=True)
class Segments:
    """A byte string for each row, concatenated."""

    data: np.ndarray  # uint16: a byte, and `CONTINUATION_FLAG`
    lengths: np.ndarray


@dataclass(frozen=True)
class EncodedColumn:
    virtual_type: str  # in the syntax of Hail's metadata, such as "Array[String]"
    encoded_type: str  # such as "EArray[EBinary]"
    segments: Segments  # empty where the value is missing
    is_missing: np.ndarray


def encode_numbers(values: np.ndarray, is_missing: np.ndarray) -> EncodedColumn:
    """Encode a column of one of the dtypes of `_NUMBER_TYPES`."""
    name = _NUMBER_TYPES[values.dtype.name]
    data = np.ascontiguousarray(values[~is_missing]).view(np.uint8).astype(np.uint16)
    data.reshape(-1, values.itemsize)[:, 1:] |= CONTINUATION_FLAG
    return EncodedColumn(name, f"E{name}", Segments(data, values.itemsize * ~is_missing), is_missing)


def encode_strings(values: Sequence[Any]) -> EncodedColumn:
    """Encode a column of strings, in which anything else, such as None or NaN, is missing."""
    strings = pl.Series([value if isinstance(value, str) else None for value in values], dtype=pl.String)
    is_missing, lengths = strings.is_null().to_numpy(), strings.str.len_bytes().fill_null(0).to_numpy()
    data = np.frombuffer(strings.str.join().cast(pl.Binary).item(), np.uint8).astype(np.uint16)
    prefixes = encode_numbers(lengths.astype(np.int32), is_missing).segments
    segments = join_segments([prefixes, Segments(data, lengths.astype(np.int64))])
    return EncodedColumn("String", "EBinary", segments, is_missing)


def encode_structs(fields: Mapping[str, EncodedColumn], row_count: int) -> EncodedColumn:
    """Encode a column of structs, none of which is missing."""
    is_missing = np.array([field.is_missing for field in fields.values()], bool).reshape(
        len(fields), row_count
    )
    bits = np.packbits(is_missing.T, axis=1, bitorder="little")
    header = Segments(bits.ravel().astype(np.uint16), np.full(row_count, bits.shape[1]))
    virtual_type, encoded_type = (
        ",".join(f"{quote_name(name)}:{getattr(field, kind)}" for name, field in fields.items())
        for kind in ("virtual_type", "encoded_type")
    )
    return EncodedColumn(
        f"Struct{{{virtual_type}}}",
        f"EBaseStruct{{{encoded_type}}}",
        join_segments([header, *(field.segments for field in fields.values())]),
        np.zeros(row_count, bool),
    )


def encode_arrays(elements: EncodedColumn, counts: np.ndarray) -> EncodedColumn:
    """Encode a column of arrays, none of which is missing, that take `counts` of the `elements` in turn."""
    is_missing = np.zeros(len(counts), bool)
    starts, bit_lengths = _accumulate(counts), (counts + 7) // 8
    bit_starts = 8 * _accumulate(bit_lengths)
    bits = np.zeros(bit_starts[-1], bool)
    bits[np.repeat(bit_starts[:-1] - starts[:-1], counts) + np.arange(starts[-1])] = elements.is_missing
    parts = [
        encode_numbers(counts.astype(np.int32), is_missing).segments,
        Segments(np.packbits(bits, bitorder="little").astype(np.uint16), bit_lengths),
        Segments(elements.segments.data, np.diff(_accumulate(elements.segments.lengths)[starts])),
    ]
    return EncodedColumn(
        f"Array[{elements.virtual_type}]",
        f"EArray[{elements.encoded_type}]",
        join_segments(parts),
        is_missing,
    )


def encode_values(values: Sequence[Any]) -> EncodedColumn:
    """Encode a column of Python values: Counter as dict, other Mapping as struct, only None as float64."""
    is_missing = np.array([value is None for value in values], bool)
    present = [value for value in values if value is not None]
    first = present[0] if present else 0.0
    if isinstance(first, str):
        return encode_strings(values)
    if isinstance(first, Counter):
        column = _encode_counters(present)
    elif isinstance(first, Mapping):
        fields = {name: encode_values([value[name] for value in present]) for name in first}
        column = encode_structs(fields, len(present))
    elif isinstance(first, list | tuple | np.ndarray):
        elements = encode_values([element for value in present for element in value])
        column = encode_arrays(elements, np.array([len(value) for value in present]))
    else:
        numbers = np.array(present)
        is_int32 = numbers.dtype.kind in "iu" and np.abs(numbers).max() < 2**31
        dtype = (
            np.int32 if is_int32 else {"b": bool, "i": np.int64, "u": np.int64}.get(numbers.dtype.kind, float)
        )
        column = encode_numbers(numbers.astype(dtype), np.zeros(len(present), bool))
    lengths = np.zeros(len(values), np.int64)
    lengths[~is_missing] = column.segments.lengths
    return replace(column, segments=Segments(column.segments.data, lengths), is_missing=is_missing)


def _encode_counters(counters: Sequence[Counter]) -> EncodedColumn:
    """Encode a column of type dict<str, int64>, in which a count may be None."""
    keys = [key for counter in counters for key in sorted(counter)]
    counts = [counter[key] for counter in counters for key in sorted(counter)]
    values = encode_numbers(
        np.array([count or 0 for count in counts], np.int64),
        np.array([count is None for count in counts], bool),
    )
    pairs = encode_structs({"key": encode_strings(keys), "value": values}, len(keys))
    # The pairs of a dict are never missing, so they have no bits for that.
    sizes, is_missing = np.array([len(counter) for counter in counters]), np.zeros(len(counters), bool)
    content = Segments(pairs.segments.data, np.diff(_accumulate(pairs.segments.lengths)[_accumulate(sizes)]))
    segments = join_segments([encode_numbers(sizes.astype(np.int32), is_missing).segments, content])
    return EncodedColumn("Dict[String,Int64]", f"EArray[+{pairs.encoded_type}]", segments, is_missing)


def join_segments(parts: Sequence[Segments]) -> Segments:
    """Concatenate the byte strings of `parts`, row by row."""
    lengths = np.column_stack([part.lengths for part in parts])
    sources = np.repeat(np.tile(np.arange(len(parts), dtype=np.uint16), len(lengths)), lengths.ravel())
    data = np.empty(len(sources), np.uint16)
    for index, part in enumerate(parts):
        data[sources == index] = part.data
    return Segments(data, lengths.sum(axis=1))


def quote_name(name: str) -> str:
    """Return the field name `name` as Hail's type syntax spells it."""
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        return name
    return "`" + json.dumps(name)[1:-1].replace("`", "\\`") + "`"


def _accumulate(lengths: np.ndarray) -> np.ndarray:
    """Return the offsets at which consecutive pieces of `lengths` start, and then their total."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
