"""`DelimitedFile`: the layout of a local text table, and its cells as strings."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from ...errors import InputError
from .decoding import TextBlock, check_file_end, read_text_blocks
from .dialect import COMMENT_PREFIXES, IdPredicate, detect_dialect, has_column_count, is_comment
from .records import (
    MAX_RECORD_LINES,
    WHITESPACE,
    clean_cells,
    has_invalid_quotes,
    join_quoted_lines,
    list_cells,
    split_plain_text,
    split_records,
)

HEAD_LINE_COUNT = 1000
_MAX_HEAD_CHARACTERS = 8 << 20
_MAX_PREAMBLE_LINES = 1_000_000
_QUOTE_PROBLEM = "a quoted cell does not end with its quote. Close the quote, or remove it."
_TEXT, _CELLS = pl.col("text"), pl.col("cells")


@dataclass(frozen=True)
class DelimitedFile:
    """The layout of a file. Error messages give line numbers and column names, never a cell's value."""

    path: Path
    display_name: str  # the file's name in messages
    separator: str  # `WHITESPACE` stands for any run of spaces and tabs
    column_count: int
    preamble: list[str]  # the lines above the header or, without one, above the first row
    header: list[str] | None  # the cells as written, such as "#CHROM"; "" above R's row names
    header_line: int  # 0 without a header
    head: list[list[str]]  # those of the first rows that have `column_count` cells
    head_lines: list[int]  # the line number of each row of `head`
    is_id: IdPredicate
    is_data_row: Callable[[list[str]], bool] | None = None  # of a row that would be a comment
    skipped_line_count: int = 0  # lines that hold no data, if they extend below the header

    @property
    def names(self) -> list[str]:
        """The column names without a leading `#`. An unnamed column is named by its position: `column3`."""
        cells = self.header or [""] * self.column_count
        return [" ".join(cell.lstrip("#").split()) or f"column{i + 1}" for i, cell in enumerate(cells)]

    def make_error(self, problem: str, line: int | None = None, column: int | None = None) -> InputError:
        """Return an error that locates `problem` by line number and column index."""
        location = [self.display_name]
        if line:
            location.append(f"line {line}")
        if column is not None:
            location.append(f"column {self.names[column]!r}")
        return InputError(f"{', '.join(location)}: {problem}")

    def with_header(self, row_index: int) -> "DelimitedFile":
        """Return the layout in which `head[row_index]` is the header."""
        return replace(
            self,
            header=self.head[row_index],
            header_line=self.head_lines[row_index],
            head=self.head[row_index + 1 :],
            head_lines=self.head_lines[row_index + 1 :],
        )

    def with_first_row(self, row_index: int) -> "DelimitedFile":
        """Return the layout in which the data start at `head[row_index]`."""
        return replace(
            self,
            skipped_line_count=self.head_lines[row_index] - 1,
            head=self.head[row_index:],
            head_lines=self.head_lines[row_index:],
        )

    def read_batches(
        self, column_indices: Iterable[int], min_cells: int | None = None
    ) -> Iterator[pl.DataFrame]:
        """Yield the data rows, about 4 MiB of text at a time.

        Each frame has the Int64 column `line` and, for each index, the String column `str(index)`, which has no
        nulls. A row may omit its last cells, which are then "", if it has at least `min_cells`. That applies
        neither to `WHITESPACE`, where an empty cell leaves no trace, nor to a last line without a line break.
        """
        indices = list(dict.fromkeys(column_indices))
        for records in self._parse_blocks(indices):
            if "cells" not in records.columns:
                yield records
                continue
            is_strict = self.separator == WHITESPACE or "is_unterminated" in records.columns
            self._check_cell_counts(records, self.column_count if is_strict or not min_cells else min_cells)
            has_quotes = bool(records["text"].str.contains("[\"']").any())
            columns = records.select(
                "line", *(_CELLS.list.get(i, null_on_oob=True).fill_null("").alias(str(i)) for i in indices)
            )
            yield columns.with_columns(clean_cells(pl.col(str(i)), has_quotes=has_quotes) for i in indices)

    def read_columns(self, column_indices: Iterable[int]) -> pl.DataFrame:
        """Return all of `read_batches` as one frame, which is empty if the file has no data rows."""
        indices = list(column_indices)
        empty = pl.DataFrame(schema={"line": pl.Int64} | {str(i): pl.String for i in indices})
        return pl.concat([empty, *self.read_batches(indices)])

    def read_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the cells of each data row, however many cells it has."""
        for records in self.read_records():
            for batch in records.iter_slices(HEAD_LINE_COUNT):
                yield from zip(batch["line"], list_cells(batch), strict=True)

    def read_records(self) -> Iterator[pl.DataFrame]:
        """Yield non-empty frames of the data rows, of any cell count, as `split_records` returns them."""
        return self._parse_blocks(None)

    def _parse_blocks(self, indices: list[int] | None) -> Iterator[pl.DataFrame]:
        """Yield `read_records`, but a frame of `read_batches` with the columns `indices` for each plain block."""
        unclosed = pl.DataFrame()
        for block in read_text_blocks(self.path, self.display_name):
            if (
                indices
                and unclosed.is_empty()
                and (batch := self._parse_plain_block(block, indices)) is not None
            ):
                yield batch
                continue
            lines = block.split_lines().filter(pl.col("line") >= self.header_line)
            if len(unclosed):
                lines = pl.concat([unclosed, lines], how="diagonal")
            records, unclosed = join_quoted_lines(lines, self.separator)
            records = self._select_data_rows(split_records(records, self.separator))
            if records["text"].str.contains('"', literal=True).any():
                invalid = records.filter(has_invalid_quotes(self.separator))
                if len(invalid):
                    raise self.make_error(_QUOTE_PROBLEM, invalid["line"][0])
            if len(records):
                yield records
            if len(unclosed) >= MAX_RECORD_LINES:
                break
        if len(unclosed):
            raise self.make_error(_QUOTE_PROBLEM, unclosed["line"][0])

    def _parse_plain_block(self, block: TextBlock, indices: list[int]) -> pl.DataFrame | None:
        """Return `split_plain_text` of `block`; None unless every line is a data row that needs no cleaning."""
        if block.is_unterminated or block.first_line <= max(self.header_line, self.skipped_line_count):
            return None
        cells = split_plain_text(block.text, self.separator, self.column_count, [0, *indices])
        if cells is None or any(title in block.text for title in self._list_titles()):
            return None
        if cells["0"].is_in(["", *(name.strip('"') for name in (self.header or [])[:2])]).any():
            return None
        lines = pl.int_range(block.first_line, block.first_line + len(cells)).alias("line")
        return cells.select(lines, *map(str, indices))

    def _list_titles(self) -> list[str]:
        return [text for text in self.preamble[-HEAD_LINE_COUNT:] if text.strip() and text[0] != "#"]

    def _select_data_rows(self, records: pl.DataFrame) -> pl.DataFrame:
        """Drop comments and the header, and the headers and titles that concatenated files repeat."""
        first_cell = _CELLS.list.first().str.strip_chars(' \t"')
        is_candidate = pl.any_horizontal(first_cell.str.starts_with(prefix) for prefix in COMMENT_PREFIXES)
        if self.header:
            is_candidate |= first_cell.is_in([name.strip('"') for name in self.header[:2]])
        records = records.filter(pl.col("line") > max(self.header_line, self.skipped_line_count))
        if titles := self._list_titles():
            records = records.filter(~_TEXT.is_in(titles))
        candidates = records.filter(is_candidate)
        if candidates.is_empty():
            return records
        header = list(filter(None, self.header or ()))
        dropped_lines = [
            line
            for line, cells in zip(candidates["line"], list_cells(candidates), strict=True)
            if (is_comment(cells, self.is_id) and not (self.is_data_row and self.is_data_row(cells)))
            or list(filter(None, cells)) == header
        ]
        return records.filter(~pl.col("line").is_in(dropped_lines)) if dropped_lines else records

    def _check_cell_counts(self, records: pl.DataFrame, min_cells: int) -> None:
        irregular = records.filter(~_CELLS.list.len().is_between(min_cells, self.column_count))
        if irregular.is_empty():
            return
        surplus = _CELLS.list.slice(self.column_count).list.join("").str.contains(r'[^\s"]')
        ragged = irregular.filter((_CELLS.list.len() < min_cells) | surplus)
        if ragged.is_empty():
            return
        problem = f"{len(ragged['cells'][0])} cell(s) in a table of {self.column_count} column(s)."
        hint = (
            "The file ends here without a line break, so it is probably truncated: download or copy it again."
            if "is_unterminated" in records.columns
            else "Check that the file is complete, and give every line one cell for each column: write NA for a "
            "missing value, quote a cell that holds the separator, and start a comment with #."
        )
        raise self.make_error(f"{problem} {hint}", ragged["line"][0])


def open_delimited_file(
    local_path: str | os.PathLike[str],
    known_names: Collection[str],
    is_id: IdPredicate = lambda cell: False,
    *,
    display_name: str | None = None,
    min_column_count: int = 1,
) -> DelimitedFile:
    """Detect the layout of a text file, plain or compressed with gzip or bgzip.

    The header is recognised by `known_names`, as `normalize_name` spells them; without any, `header` is None.
    `is_id` tells whether a cell is an ID that the file is expected to hold, and so no comment or column name.
    `display_name` is the file's name in messages, by default the last component of `local_path`.
    A separator that gives at least `min_column_count` columns is preferred to any that does not.
    """
    path = Path(local_path)
    display_name = display_name or path.name
    check_file_end(path, display_name)
    metadata, lines = _read_head(path, display_name, is_id)
    dialect = detect_dialect(lines, known_names, is_id, min_column_count)
    rows = [row for row in dialect.rows if has_column_count(row.cells, dialect.column_count)]
    top = dialect.header or next(iter(dialect.rows), None)
    above = lines.filter(pl.col("line") < top.line) if top else lines
    return DelimitedFile(
        path=path,
        display_name=display_name,
        separator=dialect.separator,
        column_count=dialect.column_count,
        preamble=[*metadata, *above["text"]],
        header=dialect.header.cells if dialect.header else None,
        header_line=dialect.header.line if dialect.header else 0,
        head=[row.cells[: dialect.column_count] for row in rows],
        head_lines=[row.line for row in rows],
        is_id=is_id,
    )


def _read_head(path: Path, display_name: str, is_id: IdPredicate) -> tuple[list[str], pl.DataFrame]:
    """Return the leading `##` lines, of which a VCF can have thousands, and the first lines after them."""
    metadata: list[str] = []
    texts: list[str] = []
    character_count = 0
    for text in (text for block in read_text_blocks(path, display_name) for text in block.text.split("\n")):
        is_metadata = not texts and text.startswith("##") and not is_id(text.split()[0])
        if is_metadata and len(metadata) < _MAX_PREAMBLE_LINES:
            metadata.append(text)
            continue
        texts.append(text)
        character_count += len(text)
        if len(texts) == HEAD_LINE_COUNT or (character_count > _MAX_HEAD_CHARACTERS and len(texts) >= 20):
            break
    line_numbers = range(len(metadata) + 1, len(metadata) + 1 + len(texts))
    return metadata, pl.DataFrame(
        {"line": line_numbers, "text": texts}, {"line": pl.Int64, "text": pl.String}
    )
