"""The text files that accompany binary genotypes: PLINK's .fam, .bim, .psam and .pvar, and BGEN's .sample.

Their rows are matched to the genotypes by position, so a lost or extra row would shift every later one.
"""

import logging
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import replace

import pandas as pd
import polars as pl

from ..variants import frames
from .text import (
    MISSING_TOKENS,
    WHITESPACE,
    DelimitedFile,
    is_number,
    normalize_name,
    open_delimited_file,
    parse_integer,
)

logger = logging.getLogger(__name__)

_PLINK_COLUMN_COUNT = 6
_FAM_NAMES = ("fid", "iid")
_SEX_CODES = {"0", "1", "2", "-9", "m", "f", "male", "female", *MISSING_TOKENS}
_IS_FEMALE = {**dict.fromkeys(("1", "m", "male"), False), **dict.fromkeys(("2", "f", "female"), True)}
_PVAR_NAMES = {"chrom": "contig", "pos": "position", "id": "ids", "ref": "ref", "alt": "alts"}
_SAMPLE_COLUMN_TYPES = {"0", "D", "C", "P", "B"}
_REWRITE_HINT = "Copy the file again, or rewrite it with `plink2 --make-bed`."


def read_fam_sample_ids(local_path: str | os.PathLike[str]) -> list[str]:
    """Return the IID of each row of a .fam file. Columns after the sixth, as GEMMA has them, are ignored."""
    return read_psam(local_path)["id"].to_list()


def read_psam(local_path: str | os.PathLike[str]) -> pl.DataFrame:
    """Return the IID (`id`) and the sex (`is_female`) of each row of a .psam file; without a header, a .fam file."""

    def is_hash_id(cell: str) -> bool:
        return bool(re.fullmatch(r"#\S+", cell)) and normalize_name(cell) not in _FAM_NAMES

    min_column_count = 1 if os.fspath(local_path).endswith(".psam") else _PLINK_COLUMN_COUNT
    file = open_delimited_file(local_path, _FAM_NAMES, is_hash_id, min_column_count=min_column_count)
    names = [normalize_name(name) for name in file.names]
    if "iid" in names:
        id_index, sex_index = names.index("iid"), names.index("sex") if "sex" in names else None
    else:
        id_index = 1 + _count_row_name_columns(file)
        _check_column_count(file, _PLINK_COLUMN_COUNT, "FID, IID, father, mother, sex and phenotype")
        file = _skip_header(file, numeric_index=id_index + 3, allowed_text=_SEX_CODES)
        if id_index == 1 and file.column_count > _PLINK_COLUMN_COUNT:
            _check_fam_alignment(file)
        sex_index = id_index + 3
    table = _read_columns(
        file, [id_index] if sex_index is None else [id_index, sex_index], optional_index=sex_index
    )
    return table.select(id=str(id_index), is_female=_parse_sex(sex_index))


def _parse_sex(column_index: int | None) -> pl.Expr:
    """Return whether each sample is female, or null if its sex is unknown or there is no such column."""
    if column_index is None:
        return pl.lit(None, pl.Boolean)
    codes = pl.col(str(column_index)).str.to_lowercase().str.strip_suffix(".0")
    return codes.replace_strict(_IS_FEMALE, default=None, return_dtype=pl.Boolean)


def _check_fam_alignment(file: DelimitedFile) -> None:
    """Surplus cells shift the columns if they are row numbers, or come from spaces inside IDs."""
    sexes = {row[4].casefold() for row in file.head}
    has_fathers = any(row[2] != "0" for row in file.head)
    if not sexes <= _SEX_CODES or (sexes == {"0"} and has_fathers):
        raise file.make_error(
            f"{file.column_count} columns, of which the first six are not FID, IID, father, mother, sex and "
            "phenotype. Remove any row numbers, and quote IDs that contain spaces."
        )


def read_bim(local_path: str | os.PathLike[str]) -> pd.DataFrame:
    """Return the columns `contig`, `position`, `ref`, `alt` and `rsid` of a .bim file.

    The first allele is the alternate one, as in Hail and PLINK 2. As in PLINK, a file of five columns has no
    genetic distance.
    """
    table = pl.concat(
        _read_bim_batches(open_delimited_file(local_path, (), min_column_count=_PLINK_COLUMN_COUNT))
    )
    rsid = pl.when(~pl.col("ids").is_in([".", "", "NA"])).then("ids")
    return frames.convert_from_polars(
        table.select("contig", pl.col("position").cast(pl.Float64), "ref", alt="alts", rsid=rsid)
    )


def _read_bim_batches(file: DelimitedFile) -> Iterator[pl.DataFrame]:
    """Yield the rows of a .bim file, as `_read_variant_batches` does."""
    layout = "chromosome, ID, genetic distance, position and two alleles"
    _check_column_count(file, _PLINK_COLUMN_COUNT - 1, layout)
    offset = _count_row_name_columns(file)
    position_index = offset + (3 if file.column_count >= _PLINK_COLUMN_COUNT else 2)
    file = _skip_header(file, numeric_index=position_index)
    indices = {
        "contig": offset,
        "position": position_index,
        "ref": position_index + 2,
        "alts": position_index + 1,
        "ids": offset + 1,
    }
    for table in _read_variant_batches(file, indices):
        # Alleles may be coded 0 to 4. A larger number is a position in the wrong column.
        if file.column_count != _PLINK_COLUMN_COUNT and table["alts"].str.contains(r"^\d\d+$").any():
            raise file.make_error(f"its {file.column_count} columns are not {layout}. {_REWRITE_HINT}")
        yield table.with_columns(keeps_compound_ids=True)


def read_pvar(local_path: str | os.PathLike[str]) -> tuple[list[str], Iterator[pl.DataFrame]]:
    """Return the `##` lines of a .pvar file, and its rows in batches. Without a header, it is a .bim file.

    The columns are `contig`, `position`, `ids`, `ref`, `alts`, and `filter` and `info` if the file has them.
    """
    is_bim = os.fspath(local_path).endswith(".bim")
    min_column_count = _PLINK_COLUMN_COUNT if is_bim else len(_PVAR_NAMES)
    file = open_delimited_file(local_path, () if is_bim else _PVAR_NAMES, min_column_count=min_column_count)
    if file.header is None:
        return [], _read_bim_batches(file)
    names = [normalize_name(name) for name in file.names]
    if absent := [name.upper() for name in _PVAR_NAMES if name not in names]:
        raise file.make_error(f"the header has no column {', '.join(absent)}. Copy the file again.")
    roles = _PVAR_NAMES | {"filter": "filter", "info": "info"}
    indices = {role: names.index(name) for name, role in roles.items() if name in names}
    return file.preamble, _read_variant_batches(file, indices)


def _read_variant_batches(file: DelimitedFile, indices: dict[str, int]) -> Iterator[pl.DataFrame]:
    """Yield the columns `indices` of `file` under their names, with `position` as integers."""
    optional_indices = [indices[name] for name in ("ids", "filter", "info") if name in indices]
    for batch in _read_batches(file, indices.values(), optional_indices):
        table = batch.rename({str(index): name for name, index in indices.items()})
        yield table.with_columns(
            position=_parse_positions(file, table, indices["position"]),
            contig=pl.col("contig").str.strip_suffix(".0"),  # written from a column of floats
        )


def _parse_positions(file: DelimitedFile, table: pl.DataFrame, column_index: int) -> pl.Series:
    """Return the positions in `table` as integers; raise InputError for one that is not an exact integer."""
    positions = table["position"].cast(pl.Int64, strict=False)
    for index in positions.is_null().arg_true():  # such as 1e+05, which R writes for 100000
        if parse_integer(table["position"][index]) is None:
            problem = f"the position is not an integer, or a spreadsheet has rounded it. {_REWRITE_HINT}"
            raise file.make_error(problem, table["line"][index], column_index)
    if positions.has_nulls():
        cells = table["position"].filter(positions.is_null())
        positions.scatter(positions.is_null().arg_true(), [int(parse_integer(cell) or 0) for cell in cells])
    return positions


def read_bgen_samples(local_path: str | os.PathLike[str]) -> pl.DataFrame:
    """Return `id` and `is_female` from a .sample file. The ID is `ID_2` if that is distinct, or else `ID_1`."""
    file = open_delimited_file(local_path, ("id", "id1", "id2"))
    if file.header is None and file.head:
        file = file.with_header(0)
    names = [normalize_name(name) for name in file.names]
    sex_index = names.index("sex") if "sex" in names else None
    indices = [names.index(name) for name in ("id1", "id2") if name in names] or [0]
    if file.head and {file.head[0][index].upper() for index in indices} <= _SAMPLE_COLUMN_TYPES:
        file = replace(file, skipped_line_count=file.head_lines[0])  # the row of column types
    table = _read_columns(file, indices if sex_index is None else [*indices, sex_index], sex_index)
    first_ids, second_ids = table[str(indices[0])], table[str(indices[-1])]
    ids = second_ids if second_ids.is_unique().all() else first_ids
    if (ids != first_ids).any() and first_ids.is_unique().all():
        logger.info(f"the sample IDs are those of the column ID_2 in {file.display_name}")
    return table.select(id=ids, is_female=_parse_sex(sex_index))


def _count_row_name_columns(file: DelimitedFile) -> int:
    """Return 1 if the first column has no name in the header, as with R's row names or pandas' index."""
    header = file.header or (file.head[0] if file.head else ["?"])
    return int(header[0] == "" and file.column_count > _PLINK_COLUMN_COUNT)


def _check_column_count(file: DelimitedFile, minimum: int, layout: str) -> None:
    """Raise InputError that names the expected `layout` if `file` has no rows or under `minimum` columns."""
    if file.column_count < minimum or not file.head:
        raise file.make_error(
            f"the file is truncated, or does not have the columns {layout}. {_REWRITE_HINT}"
        )


def _skip_header(
    file: DelimitedFile, numeric_index: int, allowed_text: Collection[str] = MISSING_TOKENS
) -> DelimitedFile:
    """Skip leading rows with text where the rows below have a number, and pandas' header `0 1 2 3 4 5`."""
    for index, row in enumerate(file.head[:10]):
        cell = row[numeric_index]
        is_header = not is_number(cell) and (cell.casefold() not in allowed_text or not row[1])
        if not is_header and row != list(map(str, range(len(row)))):
            return file.with_header(index - 1) if index else file
    return file


def _read_columns(
    file: DelimitedFile, column_indices: Collection[int], optional_index: int | None = None
) -> pl.DataFrame:
    """Read columns that must have a value in every row, except the one at `optional_index`."""
    return pl.concat(_read_batches(file, column_indices, [optional_index]))


def _read_batches(
    file: DelimitedFile, column_indices: Collection[int], optional_indices: Collection[int | None]
) -> Iterator[pl.DataFrame]:
    """Yield columns that must have a value in every row, except those at `optional_indices`."""
    # PLINK does not tell tabs from spaces, so later rows may have either.
    is_plain = all(len(cell.split()) == 1 for row in file.head for cell in row)
    if file.separator == "\t" and is_plain and "INFO" not in file.names:
        file = replace(file, separator=WHITESPACE)
    table = None
    for table in file.read_batches(column_indices):
        for index in column_indices:
            if index not in optional_indices and len(empty := table.filter(pl.col(str(index)) == "")):
                raise file.make_error("the cell is empty. Fill it in.", empty["line"][0], index)
        yield table
    if table is None:
        raise file.make_error("the file has no rows, so it is probably truncated. Copy it again.")
