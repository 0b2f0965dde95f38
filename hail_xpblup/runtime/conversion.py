"""Convert tables with one row per variant between Hail and pandas, through text files in scratch space.

`collect` and `Table.from_pandas` convert each value in Python and hold all rows in the JVM's heap. Parquet needs
Spark SQL, whose start-up costs several seconds, and Hail converts whole rows of JSON more slowly than delimited text.
"""

import csv
import json
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
import polars as pl

from . import filesystem, hail_internals, scratch, spark
from .lazy_hail import hl
from .resources import split_range

_MISSING_TOKEN = "NA"
_MISSING_STRING_TOKEN = "\x1a"  # the ASCII control character SUB
_BLOCK_ROWS = 500
_PARTITION_ROWS = 200_000
_MAX_TABLES_PER_QUERY = 16  # bounds the size of the compiled query and of its text


def convert_to_pandas(ht: hl.Table, **columns: hl.expr.Expression) -> pd.DataFrame:
    """Return the row expressions `columns` of the unkeyed Table `ht` as a DataFrame, in the order of its rows.

    Strings have the dtype object, and numbers and Booleans float64. Missing and infinite values become NaN.
    A string must not contain a tab or a line break: quoting strings in Hail would triple the CPU time.
    """
    ht = ht.select(**{name: _prepare_for_export(column) for name, column in columns.items()})
    with scratch.create_temporary_path(".tsv") as path:
        spark.coalesce_if_local(ht).export(path)
        with filesystem.stage_input(path) as local_path:
            cells = pl.read_csv(local_path, separator="\t", quote_char=None, infer_schema=False, glob=False)
    return pd.DataFrame({name: _parse_column(cells[name], column.dtype) for name, column in columns.items()})


def convert_tables_to_pandas(tables: Sequence[hl.Table]) -> list[pd.DataFrame]:
    """Return `convert_to_pandas` of all row fields of each unkeyed Table. They must have the same fields.

    Several Tables share a query, whose compilation takes as long as exporting 100,000 rows.
    """
    results = []
    for span in split_range(len(tables), _MAX_TABLES_PER_QUERY):
        if len(batch := tables[span]) == 1:
            results.append(convert_to_pandas(batch[0], **batch[0].row))
            continue
        first, *others = (ht.select_globals().annotate(table_index=index) for index, ht in enumerate(batch))
        union = first.union(*others, unify=True)
        frame = convert_to_pandas(union, **union.row)
        table_indices = frame.pop("table_index").to_numpy()
        results += [frame[table_indices == index].reset_index(drop=True) for index in range(len(batch))]
    return results


def _prepare_for_export(column: hl.expr.Expression) -> hl.expr.Expression:
    """Encode `column` so that `Table.export` keeps every float digit and tells a missing string from "NA".

    `export` by itself keeps five digits of a float, and writes a missing string like the string "NA".
    """
    if column.dtype == hl.tstr:
        return hl.coalesce(column, _MISSING_STRING_TOKEN)
    if column.dtype in (hl.tfloat32, hl.tfloat64):
        return hl.rbind(hl.float64(column), _encode_float)
    return hl.int32(column) if column.dtype == hl.tbool else column


def _encode_float(value: hl.expr.Float64Expression) -> hl.expr.Int64Expression:
    """Return the IEEE 754 bits of `abs(value)` plus 1, with the sign of `value`; 0 if it is missing or not finite.

    With `hl.json`, which keeps every digit too, a table with two float columns takes 25 to 50% more CPU time.
    """

    def compute_bits(magnitude: hl.expr.Expression, rounded_log2: hl.expr.Expression) -> hl.expr.Expression:
        return hl.rbind(
            hl.max(rounded_log2 - hl.int32(2.0**rounded_log2 > magnitude), -1022),
            lambda exponent: (
                hl.int64(exponent + 1022) * 2**52 + hl.int64(magnitude / 2.0**exponent * 2.0**52)
            ),
        )

    rounded_log2 = hl.int32(hl.floor(hl.log(hl.abs(value)) / math.log(2) + 0.5))
    bits = hl.rbind(hl.abs(value), rounded_log2, compute_bits)
    code = hl.if_else(value == 0, 1, hl.int64(hl.sign(value)) * (bits + 1))
    return hl.if_else(hl.is_finite(value), code, 0, missing_false=True)


def _parse_column(cells: pl.Series, dtype: hl.HailType) -> pd.Series:
    """Decode exported `cells` of `dtype` as strings or float64, with NaN if missing; see `_prepare_for_export`."""
    if dtype in (hl.tfloat32, hl.tfloat64):
        codes = cells.cast(pl.Int64).to_numpy()
        return pd.Series(
            np.where(codes == 0, np.nan, np.copysign((np.abs(codes) - 1).view(np.float64), codes))
        )
    if dtype != hl.tstr:
        return pd.Series(cells.replace(_MISSING_TOKEN, None).cast(pl.Float64).to_numpy(writable=True))
    cells = cells.fill_null("")
    strings = cells.to_numpy(writable=True)
    strings[(cells == _MISSING_STRING_TOKEN).to_numpy()] = np.nan
    return pd.Series(strings, dtype=object)


def convert_to_hail(
    frame: pd.DataFrame,
    make_row: Callable[[hl.expr.StructExpression], hl.expr.StructExpression] = lambda fields: fields,
    key: Sequence[str] = (),
) -> hl.Table:
    """Return `frame` as a Table, in which floats are float64, integers are int32, and NaN is missing.

    `make_row` maps the struct of a row of `frame` to a row of the Table, and `frame` must be sorted by `key` in
    Hail's order. The Table reads a scratch file that exists until Python exits, so pass no per-sample data.
    """
    path = scratch.create_path(".txt")
    with filesystem.stage_output(path) as local_path:
        _write_blocks(frame, local_path)

    def parse_rows(cells: hl.expr.ArrayExpression) -> hl.expr.ArrayExpression:
        row_count = hl.len(cells) // len(frame.columns)

        def parse_row(row_index: hl.expr.Int32Expression) -> hl.expr.StructExpression:
            fields = {
                name: _parse_cell(cells[column_index * row_count + row_index], dtype.kind)
                for column_index, (name, dtype) in enumerate(frame.dtypes.items())
            }
            return hl.rbind(hl.struct(**fields), make_row)

        return hl.range(row_count).map(parse_row)

    def parse_block(block: hl.expr.StringExpression) -> hl.expr.ArrayExpression:
        return hl.rbind(block.split("\t", -1), parse_rows)

    ht = hl.import_lines(filesystem.escape_glob(path), min_partitions=1 + len(frame) // _PARTITION_ROWS)
    ht = ht.select(parts=ht.text.split("\t", 2 * len(frame.columns) + 1))
    if not key or len(frame) <= _PARTITION_ROWS:
        ht = ht.select(rows=parse_block(ht.parts[-1])).explode("rows")
        return ht.select(**ht.rows).key_by(*key)

    # `key_by` checks the order in a pass that takes twice as long as writing the Table. So key only the first and
    # last row of each block, and then replace the first by the whole block.
    bounds = hl.rbind(ht.parts[:-1], parse_rows)
    ht = ht.select(block=ht.parts[-1], bound=hl.enumerate(bounds)).explode("bound")
    ht = ht.select(**ht.bound[1].select(*key), block=hl.or_missing(ht.bound[0] == 0, ht.block)).key_by(*key)
    return hail_internals.expand_rows(ht, lambda bound: parse_block(bound.block))


def _write_blocks(frame: pd.DataFrame, path: Path) -> None:
    """Write a line for each block of `_BLOCK_ROWS` rows: its first and last row, then all of its rows.

    The cells of both parts are separated by tabs, in column-major order.
    """
    columns = [_format_cells(frame[name]) for name in frame]
    with path.open("w", encoding="utf-8") as file:
        for rows in split_range(len(frame), _BLOCK_ROWS):
            block = [column[rows].to_list() for column in columns]
            bounds = [[cells[0], cells[-1]] for cells in block]
            file.write("\t".join(map("\t".join, [*bounds, *block])) + "\n")


def _format_cells(column: pd.Series) -> pl.Series:
    """Return `column` as text, with "" for a missing value. A string is JSON if it would be ambiguous otherwise."""
    if column.dtype.kind == "f":
        return pl.Series(column.to_numpy(np.float64), nan_to_null=True).cast(pl.String).fill_null("")
    if column.dtype.kind in "ib":
        return pl.Series(column.to_numpy(np.int64)).cast(pl.String)
    strings = pl.Series(column.to_numpy(object, na_value=None).tolist(), dtype=pl.String, strict=False)
    if len(indices := strings.str.contains(r'^$|^"|[\t\r\n]').arg_true()):
        strings.scatter(indices, [json.dumps(string) for string in strings.gather(indices)])
    return strings.fill_null("")


def _parse_cell(cell: hl.expr.StringExpression, dtype_kind: str) -> hl.expr.Expression:
    """Invert `_format_cells` for one cell of a column whose NumPy `dtype.kind` is `dtype_kind`."""

    def parse_string(text: hl.expr.StringExpression) -> hl.expr.StringExpression:
        return hl.if_else(text.startswith('"'), hl.parse_json(text, hl.tstr), text)

    parsers = {"f": hl.float64, "i": hl.int32, "b": lambda text: text == "1"}
    return hl.rbind(cell, lambda text: hl.or_missing(text != "", parsers.get(dtype_kind, parse_string)(text)))


def read_tsv(source: Path | TextIO, dtype: Mapping[str, type | str]) -> pd.DataFrame:
    """Read unquoted tab-separated text with a header, in which "NA" is a missing value."""
    return pd.read_csv(
        source,
        sep="\t",
        quoting=csv.QUOTE_NONE,
        na_values=[_MISSING_TOKEN],
        keep_default_na=False,
        skip_blank_lines=False,
        float_precision="round_trip",
        dtype=dtype,
    )


def write_tsv(frame: pd.DataFrame, target: Path | TextIO) -> None:
    """Write `frame` in the format of `read_tsv`."""
    frame.to_csv(target, sep="\t", index=False, na_rep=_MISSING_TOKEN, quoting=csv.QUOTE_NONE)


def convert_to_expression(value: Any) -> Any:
    """Convert `value` to a Hail expression: Counter to dict, other dict to struct, None to missing float64."""
    if isinstance(value, Counter):
        return hl.literal(dict(value), hl.tdict(hl.tstr, hl.tint64))
    if isinstance(value, dict):
        return hl.struct(**{name: convert_to_expression(item) for name, item in value.items()})
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return hl.literal([hl.Struct(**item) for item in value])
    return hl.missing(hl.tfloat64) if value is None else hl.literal(value)
