"""From lines to records of cells.

`polars.read_csv` cannot split on runs of spaces, give line numbers or tell a short row from empty cells, so it
gets only plain text, and all other lines are split with polars' string expressions, at a fifth of its speed.
"""

import re
from collections.abc import Collection

import polars as pl

from .cells import unescape_formulas

WHITESPACE = " "  # the separator that stands for any run of spaces and tabs, as in PLINK
NO_SEPARATOR = "\n"  # each line is one cell
MAX_RECORD_LINES = 200

_QUOTED_CONTENT = r'(?:[^"]|"")*'
_TEXT = pl.col("text")
# The printable ASCII characters that are no quote, and start no comment.
_PLAIN_BYTES = bytes(set(range(0x21, 0x7F)) - set(b"\"'#`"))


def split_plain_text(
    text: str, separator: str, column_count: int, indices: Collection[int]
) -> pl.DataFrame | None:
    """Return a String column `str(index)` for each of `indices`, with a row for each line of `text`.

    Returns None unless each line has `column_count` cells of `_PLAIN_BYTES`, which with `WHITESPACE` are not empty.
    """
    if column_count < 2 or not (text.isascii() and separator.isascii()) or max(indices) >= column_count:
        return None
    delimiter, data = "\t" if separator == WHITESPACE and "\t" in text else separator, text.encode()
    line = delimiter.encode() * (column_count - 1)
    structure = data.translate(None, _PLAIN_BYTES.replace(line[:1], b""))
    if structure != (line + b"\n") * (len(structure) // column_count) + line:
        return None
    cells = pl.read_csv(
        data,
        has_header=False,
        separator=delimiter,
        quote_char=None,
        schema={str(index): pl.String for index in range(column_count)},
        columns=None if separator == WHITESPACE else sorted(set(indices)),
    )
    if not any(cells.null_count().row(0)):
        return cells
    return None if separator == WHITESPACE else cells.fill_null("")


def join_quoted_lines(lines: pl.DataFrame, separator: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Join the lines of each record that has a line break inside a quoted cell.

    Returns the records, and the lines from the first quote that is not closed within `MAX_RECORD_LINES`.
    """
    if separator in (WHITESPACE, NO_SEPARATOR) or not _contains_character(lines, '"'):
        return lines, lines.clear()
    open_record = rf'^(?:{_get_cell_pattern(separator)}{_escape_separator(separator)})* *"{_QUOTED_CONTENT}$'
    starts = (
        lines.select(_TEXT.str.contains(open_record) & ~_TEXT.str.starts_with("#")).to_series().arg_true()
    )
    if starts.is_empty():
        return lines, lines.clear()
    texts: list[str | None] = lines["text"].to_list()
    end = len(texts)
    for start in starts:
        if (record := texts[start]) is None:
            continue
        for index in range(start + 1, min(start + MAX_RECORD_LINES, len(texts))):
            record = f"{record}\n{texts[index]}"
            texts[index] = None
            if not re.match(open_record, record):
                texts[start] = record
                break
        else:
            end = start
            break
    return lines.with_columns(text=pl.Series(texts, dtype=pl.String))[:end].drop_nulls("text"), lines[end:]


def has_invalid_quotes(separator: str) -> pl.Expr:
    """Return whether each record has text after the closing quote of a cell."""
    if separator in (WHITESPACE, NO_SEPARATOR):
        return pl.lit(False)
    cell = _get_cell_pattern(separator)
    return ~_TEXT.str.contains(rf"^{cell}(?:{_escape_separator(separator)}{cell})*$")


def split_records(records: pl.DataFrame, separator: str) -> pl.DataFrame:
    """Add the column `cells`, whose elements need `clean_cells`, and drop the empty records."""
    padding = "" if separator in (WHITESPACE, NO_SEPARATOR) else _escape_separator(separator)
    records = records.filter(_TEXT.str.contains(rf'[^\s"{padding}]'))
    if separator == NO_SEPARATOR:
        return records.with_columns(cells=pl.concat_list(_TEXT))
    if separator == WHITESPACE:
        return records.with_columns(cells=_split_on_whitespace(records))
    escaped = _escape_separator(separator)
    # Only a separator inside quotes needs a regular expression, which is several times slower.
    quoted_separator = rf'(?:^|{escaped}) *"(?:[^"{escaped}]|"")*{escaped}'
    if _contains_character(records, '"') and records["text"].str.contains(quoted_separator).any():
        cells = (separator + _TEXT).str.extract_all(rf'{escaped}(?: *"{_QUOTED_CONTENT}")?[^{escaped}]*')
        return records.with_columns(cells=cells.list.eval(pl.element().str.slice(1)))
    return records.with_columns(cells=_TEXT.str.split(separator))


def _split_on_whitespace(records: pl.DataFrame) -> pl.Expr:
    """Return an expression that splits the text of `records` into cells at whitespace outside double quotes."""
    if records["text"].str.contains(r'(?:^|\s)"[^"\s]*\s|[\s&&[^ \t]]').any():
        return _TEXT.str.extract_all(rf'"{_QUOTED_CONTENT}"|\S+')
    text = _TEXT.str.replace_all("\t", " ", literal=True).str.strip_chars(" ")
    if records.select(text.str.contains("  ", literal=True).any()).item():
        return text.str.split(" ").list.eval(pl.element().filter(pl.element() != ""))
    return text.str.split(" ")


def clean_cells(cells: pl.Expr, *, has_quotes: bool = True) -> pl.Expr:
    """Strip `cells` and, if the text `has_quotes` of either kind, unquote them and undo `escape_formula`."""
    cells = cells.str.strip_chars()
    if not has_quotes:
        return cells
    is_quoted = cells.str.starts_with('"') & cells.str.ends_with('"')
    content = cells.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
    return unescape_formulas(pl.when(is_quoted).then(content.str.strip_chars()).otherwise(cells))


def list_cells(records: pl.DataFrame) -> list[list[str]]:
    """Return the clean cells of each record."""
    return records["cells"].list.eval(clean_cells(pl.element())).to_list()


def _contains_character(lines: pl.DataFrame, character: str) -> bool:
    return bool(lines["text"].str.contains(character, literal=True).any())


def _escape_separator(separator: str) -> str:
    return f"\\x{ord(separator):02x}"


def _get_cell_pattern(separator: str) -> str:
    """A quote has a meaning only at the start of a cell, so `5'10"` is an ordinary cell."""
    escaped = _escape_separator(separator)
    return rf' *(?:"{_QUOTED_CONTENT}" *|[^ "{escaped}][^{escaped}]*)?'
