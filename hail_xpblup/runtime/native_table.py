"""Writing a Hail Table's files directly, without the JVM, whose start and first query outlast a small fit.

The files are of version 1.7.0 of Hail's format, which every supported release reads. They are not compressed and
have no index, which Hail treats as optional.
"""

import gzip
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from . import filesystem, native_encoding
from .native_encoding import EncodedColumn, Segments
from .resources import split_range

_FILE_VERSION = 0x01_07_00
_WRITER_NAME = "hail-xpblup"  # in the place of Hail's version
_PARTITION_ROWS = 100_000
_BLOCK_BYTES = 1 << 16
_BUFFER_SPEC = {
    "name": "BlockingBufferSpec",
    "blockSize": _BLOCK_BYTES,
    "child": {"name": "StreamBlockBufferSpec"},
}


@dataclass(frozen=True)
class Loci:
    """A column of loci on the genome `genome_name` or, if that is None, of structs."""

    contig: np.ndarray
    position: np.ndarray
    genome_name: str | None


# A Mapping is a column of structs. An array has a row for each row of the Table, and with two dimensions is a column
# of arrays. Integers become int32, floats float64, and objects strings. NaN is missing.
Column: TypeAlias = "np.ndarray | Loci | Mapping[str, Column]"


def write_table(
    path: str,
    fields: Mapping[str, Column],
    row_count: int,
    key: Sequence[str],
    global_fields: Mapping[str, Any],
) -> None:
    """Write a Table to the directory `path`. Its `row_count` rows must be sorted by `key`, in Hail's order."""
    spans = split_range(row_count, _PARTITION_ROWS)
    for index, span in enumerate(spans):
        _write_partition(f"{path}/rows/parts/part-{index}", _encode_column(fields, span))
    key_fields = {name: fields[name] for name in key}
    bounds = [(_get_value(key_fields, span.start), _get_value(key_fields, span.stop - 1)) for span in spans]
    row_column, global_column = (
        _encode_column(fields, slice(0, 0)),
        native_encoding.encode_values([global_fields]),
    )
    _write_component_metadata(f"{path}/rows", row_column, key, bounds)
    _write_partition(f"{path}/globals/parts/part-0", global_column)
    _write_component_metadata(f"{path}/globals", global_column, [], [({}, {})])

    key_names = ",".join(map(native_encoding.quote_name, key))
    components: dict[str, Any] = {
        name: {"name": "RVDComponentSpec", "rel_path": name} for name in ("globals", "rows")
    }
    counts = [span.stop - span.start for span in spans]
    components["partition_counts"] = {"name": "PartitionCountsComponentSpec", "counts": counts}
    metadata = {
        "name": "TableSpec",
        "file_version": _FILE_VERSION,
        "hail_version": _WRITER_NAME,
        "references_rel_path": "references",
        "table_type": f"Table{{global:{global_column.virtual_type},key:[{key_names}],row:{row_column.virtual_type}}}",
        "components": components,
    }
    write_json(f"{path}/metadata.json.gz", metadata)
    _write_bytes(f"{path}/_SUCCESS", b"")


def is_written_directly(path: str) -> bool:
    """Return whether `write_table`, and not Hail, wrote the Table at `path`."""
    try:
        with filesystem.stage_input(f"{path}/metadata.json.gz") as local_path, gzip.open(local_path) as file:
            return json.load(file)["hail_version"] == _WRITER_NAME
    except (OSError, EOFError, ValueError, KeyError):
        return False


def write_json(path: str, value: object) -> None:
    """Write `value` as gzipped JSON, like all metadata of a Table."""
    _write_bytes(path, gzip.compress(json.dumps(value).encode(), mtime=0))


def _encode_column(column: Column, span: slice) -> EncodedColumn:
    """Encode the rows `span` of `column`."""
    if isinstance(column, Loci):
        structs = _encode_column({"contig": column.contig, "position": column.position}, span)
        if column.genome_name is None:
            return structs
        return replace(structs, virtual_type=f"Locus({native_encoding.quote_name(column.genome_name)})")
    if isinstance(column, Mapping):
        fields = {name: _encode_column(field, span) for name, field in column.items()}
        return native_encoding.encode_structs(fields, span.stop - span.start)
    values = column[span]
    if values.ndim == 2:
        elements = _encode_column(values.ravel(), slice(None))
        return native_encoding.encode_arrays(elements, np.full(len(values), values.shape[1]))
    if values.dtype.kind in "OU":
        return native_encoding.encode_strings(values.tolist())
    values = values.astype({"b": bool, "f": np.float64}.get(values.dtype.kind, np.int32))
    return native_encoding.encode_numbers(values, np.isnan(values))


def _get_value(column: Column, index: int) -> Any:
    """Return the row `index` of `column` as JSON values."""
    if isinstance(column, Loci):
        column = {"contig": column.contig, "position": column.position}
    if isinstance(column, Mapping):
        return {name: _get_value(field, index) for name, field in column.items()}
    if column.ndim == 2:
        return [_get_value(elements, index) for elements in column.T]
    value = column.item(index)
    return None if value != value else value  # NaN


def _write_partition(path: str, rows: EncodedColumn) -> None:
    """Write each of `rows` after the byte 1, and then the byte 0, in blocks that start with their int32 length."""
    ones = np.ones(len(rows.is_missing), np.uint16)
    data = np.append(native_encoding.join_segments([Segments(ones, ones), rows.segments]).data, np.uint16(0))
    blocks, start = [], 0
    while start < len(data):
        stop = min(start + _BLOCK_BYTES, len(data))
        while stop < len(data) and data[stop] & native_encoding.CONTINUATION_FLAG:
            stop -= 1
        blocks += [(stop - start).to_bytes(4, "little"), data[start:stop].astype(np.uint8).tobytes()]
        start = stop
    _write_bytes(path, b"".join(blocks))


def _write_component_metadata(
    directory: str, rows: EncodedColumn, key: Sequence[str], bounds: Sequence[tuple[Any, Any]]
) -> None:
    """Describe the partitions in `directory`, whose first and last keys are `bounds`."""
    codec = {
        "name": "TypedCodecSpec",
        "_eType": f"+{rows.encoded_type}",
        "_vType": rows.virtual_type,
        "_bufferSpec": _BUFFER_SPEC,
    }
    metadata = {
        "name": "OrderedRVDSpec2",
        "_key": list(key),
        "_codecSpec": codec,
        "_partFiles": [f"part-{index}" for index in range(len(bounds))],
        "_jRangeBounds": [
            {"start": start, "end": end, "includeStart": True, "includeEnd": True} for start, end in bounds
        ],
        "_attrs": {},
    }
    write_json(f"{directory}/metadata.json.gz", metadata)


def _write_bytes(path: str, content: bytes) -> None:
    with filesystem.stage_output(path) as local_path:
        local_path.write_bytes(content)
