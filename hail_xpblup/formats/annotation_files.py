"""Parsers of functional annotations: per-variant tables such as LDSC's `.annot`, and BED files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import tee
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from ..variants import frames
from . import variant_rows
from .text import (
    MISSING_TOKENS,
    DelimitedFile,
    has_decimal_commas,
    is_number,
    normalize_name,
    open_delimited_file,
    parse_numbers,
)

_ROLE_NAMES = {
    "contig": ("chr", "chrom", "chromosome", "contig"),
    "position": ("bp", "pos", "position"),
    "rsid": ("snp", "rsid", "id", "snpid", "variantid"),
    "alt": ("a1", "alt"),
    "ref": ("a2", "ref"),
}
_IGNORED_NAMES = ("cm", "base", "intercept")  # the genetic distance, and the columns of ones
_KNOWN_NAMES = {*_IGNORED_NAMES, *(name for names in _ROLE_NAMES.values() for name in names)}
_TEXT_ROLES = ("contig", "rsid", "ref", "alt")
_BOOLEAN_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_COMPRESSION_SUFFIX = re.compile(r"\.b?gz$", re.IGNORECASE)
_BED_SUFFIXES, _BEDGRAPH_SUFFIXES = (".bed", ".narrowpeak", ".broadpeak"), (".bedgraph", ".bg", ".bdg")
_BUILD_NAME = re.compile(r"(?<![a-z0-9])(hg19|hg38|grch37|grch38)(?![a-z0-9])", re.IGNORECASE)


def split_file_name(path: str) -> tuple[str, str]:
    """Return the stem and the lower-case suffix of `path`, ignoring `.gz`: ("coding", ".bed")."""
    name = Path(_COMPRESSION_SUFFIX.sub("", path.rpartition("/")[2]))
    return name.stem, name.suffix.lower()


def is_interval_file(path: str) -> bool:
    return split_file_name(path)[1] in _BED_SUFFIXES + _BEDGRAPH_SUFFIXES


class AnnotationTableFile:
    """A table with a row for each variant and a column for each annotation. A thin one names no variants."""

    def __init__(self, local_path: Path, display_name: str) -> None:
        file = open_delimited_file(local_path, _KNOWN_NAMES, display_name=display_name)
        if file.header is None:
            variant_rows.get_header_names(file)  # raises if the file is empty
            first_row = next(
                (i for i, row in enumerate(file.head) if any(map(_is_value, row))), len(file.head)
            )
            if not first_row:
                raise file.make_error(
                    "the file has no header. Name its columns, as in `CHR BP SNP CM coding conserved`; or, if "
                    "it lists intervals, give it the suffix .bed."
                )
            file = file.with_header(first_row - 1)
        self._file, self._roles = file, dict[str, int]()
        self._value_indices: dict[str, int] = {}
        for index, name in enumerate(file.names):
            role = next((role for role, names in _ROLE_NAMES.items() if normalize_name(name) in names), None)
            if role in self._roles or name in self._value_indices:
                raise file.make_error("an earlier column has the same meaning. Remove one.", column=index)
            if role:
                self._roles[role] = index
            elif normalize_name(name) not in _IGNORED_NAMES and file.header and file.header[index]:
                self._value_indices[name] = index
        self.names, self.is_thin = list(self._value_indices), not self._roles
        if not (self.is_thin or "rsid" in self._roles or {"contig", "position"} <= self._roles.keys()):
            raise file.make_error("the variants are not named. Give the columns CHR and BP, or SNP.")
        if not self.names:
            raise file.make_error("the file has no column of annotations. Check that it is the right file.")

    def read_batches(self) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        """Yield batches of variant frames and their float32 values (annotations, variants), NaN if missing."""
        value_indices = list(self._value_indices.values())
        for batch, values in _parse_batches(self._file, self._roles, ["position"], value_indices):
            _check_positions(self._file, batch, {"position": self._roles.get("position", 0)})
            variants = batch.with_columns(
                position=variant_rows.convert_position(pl.col("contig"), pl.col("position")).cast(pl.Float64),
                contig=pl.col("contig").str.strip_suffix(".0"),  # written from a column of floats
                rsid=variant_rows.normalize_rsid(pl.col("rsid")),
            )
            yield frames.convert_from_polars(variants.select(frames.COLUMNS)), values


@dataclass
class IntervalFile:
    intervals: pd.DataFrame  # `contig`, and the 1-based inclusive `start` and `end`; `value` for a bedGraph
    build_name: str | None  # the build that the file's name or track line states


def read_interval_file(local_path: Path, display_name: str) -> IntervalFile:
    """Read a BED or bedGraph file, whose intervals are 0-based and half-open."""
    indices = {"contig": 0, "start": 1, "end": 2}
    value_indices = [3] if split_file_name(display_name)[1] in _BEDGRAPH_SUFFIXES else []
    names = [*indices, *["value"] * len(value_indices)]
    file = open_delimited_file(local_path, (), display_name=display_name, min_column_count=len(names))
    rows = file.head if file.column_count >= len(names) else []
    first_row = next((i for i, row in enumerate(rows) if is_number(row[1]) or is_number(row[2])), None)
    if first_row is None:
        raise file.make_error(
            f"the file has no rows of {', '.join(names)}. Check that it is a text file of intervals."
        )
    titles = [*file.preamble, *(" ".join(row) for row in rows[:first_row])]
    file, parts = file.with_first_row(first_row), []
    for batch, values in _parse_batches(file, indices, ["start", "end"], value_indices):
        _check_positions(file, batch, {"start": 1, "end": 2})
        is_valid = pl.col("start").is_between(0, pl.col("end")) & pl.col("contig").is_not_null()
        if len(invalid := batch.filter(~is_valid.fill_null(False))):
            problem = "an interval needs a chromosome, and a start from 0 to its end. Correct the row."
            raise file.make_error(problem, invalid["line"][0])
        part = pd.DataFrame({name: batch[name].to_numpy() for name in ("contig", "start", "end")})
        parts.append(part.assign(value=values[0]) if value_indices else part)
    intervals = pd.concat(parts, ignore_index=True)
    # A name with both builds, such as hg19_to_hg38, states neither.
    build_names = _BUILD_NAME.findall(" ".join(re.findall(r"\bdb=\S+", " ".join(titles))) or display_name)
    return IntervalFile(
        intervals.assign(start=intervals["start"] + 1), build_names[0] if len(build_names) == 1 else None
    )


def _is_value(cell: str) -> bool:
    return is_number(cell) or cell.casefold() in {*_BOOLEAN_WORDS, *MISSING_TOKENS} - {""}


def _parse_batches(
    file: DelimitedFile, indices: dict[str, int], number_roles: list[str], value_indices: list[int]
) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
    """Yield `variant_rows.parse_batches` for the roles `indices`, and `_parse_values` for `value_indices`."""
    decimal_comma = has_decimal_commas(row[index] for row in file.head for index in value_indices)
    batches, value_batches = tee(file.read_batches([*indices.values(), *value_indices]))
    roles = _TEXT_ROLES, number_roles
    parsed = variant_rows.parse_batches(
        batches, file, indices, roles, lambda batch: batch, decimal_comma=decimal_comma
    )
    for batch, cells in zip(parsed, value_batches, strict=True):
        yield batch, _parse_values(file, cells, value_indices, decimal_comma=decimal_comma)


def _check_positions(file: DelimitedFile, batch: pl.DataFrame, indices: dict[str, int]) -> None:
    """Raise InputError for the first cell of the roles `indices` that is neither an integer nor missing."""
    for role, index in indices.items():
        check = variant_rows.make_position_check(pl.col(role), role)
        if len(invalid := batch.filter(check.is_failed | pl.col(role).is_nan())):
            raise file.make_error(f"the cell {check.reason}. {check.hint}", invalid["line"][0], index)


def _parse_values(
    file: DelimitedFile, batch: pl.DataFrame, indices: list[int], *, decimal_comma: bool
) -> np.ndarray:
    """Return float32 (`indices`, rows), NaN if missing. Raise InputError for text other than a Boolean.

    The columns are parsed as one: a call of polars for each of hundreds takes longer than the parsing itself.
    """
    cells = pl.concat([pl.Series(dtype=pl.String), *(batch[str(index)] for index in indices)], rechunk=False)
    values = cells.cast(pl.Float32, strict=False).to_numpy(writable=True)
    if len(unparsed := np.flatnonzero(np.isnan(values) | decimal_comma)):
        cells, text = cells.gather(unparsed), pl.col("text")
        word = text.str.to_lowercase().replace_strict(_BOOLEAN_WORDS, default=np.nan)
        distinct = cells.unique().to_frame("text")
        numbers = distinct.select(parse_numbers(text, decimal_comma=decimal_comma).fill_nan(word)).to_series()
        numbers = cells.replace_strict(distinct["text"], numbers, return_dtype=pl.Float32)
        if numbers.is_nan().any():
            column, row = divmod(int(unparsed[numbers.is_nan().arg_true()[0]]), len(batch))
            problem = "the cell is not a number. Write numbers, TRUE or FALSE, or NA; or remove the column."
            raise file.make_error(problem, batch["line"][row], indices[column])
        values[unparsed] = numbers.to_numpy()
    return values.reshape(len(indices), len(batch))
