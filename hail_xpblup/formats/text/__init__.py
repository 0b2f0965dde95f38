"""The parser for all delimited text: decoding, dialect detection, records and cell values. It needs no Hail."""

from .cells import (
    MISSING_TOKENS,
    escape_formula,
    escape_formulas,
    has_decimal_commas,
    is_missing_token,
    is_number,
    is_rounded_integer,
    nullify_missing,
    parse_integer,
    parse_numbers,
)
from .dialect import normalize_name
from .reader import DelimitedFile, open_delimited_file
from .records import WHITESPACE

__all__ = [
    "MISSING_TOKENS",
    "WHITESPACE",
    "DelimitedFile",
    "escape_formula",
    "escape_formulas",
    "has_decimal_commas",
    "is_missing_token",
    "is_number",
    "is_rounded_integer",
    "normalize_name",
    "nullify_missing",
    "open_delimited_file",
    "parse_integer",
    "parse_numbers",
]
