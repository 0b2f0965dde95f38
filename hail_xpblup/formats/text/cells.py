"""The values of single cells: missing tokens, numbers and spreadsheet formulas."""

import itertools
import re
from collections.abc import Iterable

import polars as pl

# In lower case. In a column of categories, "none" is a level.
MISSING_TOKENS = frozenset(
    {"", ".", "na", "n/a", "n.a.", "#na", "#n/a", "<na>", "nan", "-nan", "null", "\\n", "none"}
)
# Looking up every spelling is faster than converting each cell to lower case.
_MISSING_SPELLINGS = sorted(
    {
        "".join(letters)
        for token in MISSING_TOKENS
        for letters in itertools.product(*zip(token, token.upper(), strict=True))
    }
)
DIGIT_GROUP_SPACES = "' \u00a0\u202f’"

# "1,234" may have a thousands separator, so it is no evidence of a decimal comma.
_DECIMAL_COMMA = re.compile(r"[-+−]?(?![1-9]\d{0,2},\d{3}$)\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS_POINT = r"^[-+−]?[1-9]\d{0,2}\.\d{3}$"
_FORMATTED_INTEGER = re.compile(
    rf"""(?:'|=")?([0-9]+|[1-9][0-9]{{0,2}}(?:[,{DIGIT_GROUP_SPACES}][0-9]{{3}})+)(?:[.,]0{{1,2}})?"?"""
)
_SCIENTIFIC = re.compile(
    r"(?P<digit>[1-9])(?:[.,](?P<decimals>[0-9]+))?(?P<e>[eE])\+(?P<exponent>[0-9]{1,2})"
)
# Leading apostrophes are part of the pattern so that escaping is reversible.
_FORMULA_START = r"'*[=+\-@\t\r]"


def _compile_number_pattern(decimal_mark: str, thousands_mark: str) -> re.Pattern[str]:
    """Compile a regex for a number with `decimal_mark` and an optional sign, digit grouping and exponent."""
    integer = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands_mark}{DIGIT_GROUP_SPACES}][0-9]{{3}})+)"
    mantissa = rf"(?:{integer}(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+)"
    return re.compile(rf"[-+−]?{mantissa}(?:[eE][-+−]?[0-9]+)?")


DECIMAL_POINT_NUMBER = _compile_number_pattern(".", ",")
DECIMAL_COMMA_NUMBER = _compile_number_pattern(",", ".")


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark, with or without thousands separators."""
    return bool(DECIMAL_POINT_NUMBER.fullmatch(cell) or DECIMAL_COMMA_NUMBER.fullmatch(cell))


def parse_integer(cell: str) -> str | None:
    """Return the digits of the non-negative integer that `cell` spells exactly: `7` for `007` and `7.0`."""
    if cell.isdigit():
        return cell.lstrip("0") or "0"
    if match := _FORMATTED_INTEGER.fullmatch(cell):
        return re.sub(r"\D", "", match[1]).lstrip("0") or "0"
    if not (match := _SCIENTIFIC.fullmatch(cell)):
        return None
    decimals, exponent = match["decimals"] or "", int(match["exponent"])
    significant = decimals.rstrip("0")
    # R writes an exponent (`e`) only where that is exact and shorter. Excel (`E`) rounds, but it also saves
    # R's 1e+05 as 1.00E+05.
    is_resaved = not significant and exponent < 11
    is_shorter = len(significant) + bool(significant) + 4 < exponent and len(significant) < 5
    is_exact = len(decimals) >= exponent or (is_shorter and (match["e"] == "e" or is_resaved))
    return (
        match["digit"] + significant.ljust(exponent, "0")
        if is_exact and len(significant) <= exponent
        else None
    )


def is_rounded_integer(cell: str) -> bool:
    """Return whether `cell` is in scientific notation that may have lost digits, such as `1.23457E+11`."""
    return "+" in cell and bool(_SCIENTIFIC.fullmatch(cell)) and parse_integer(cell) is None


def has_decimal_commas(cells: Iterable[str]) -> bool:
    """Return whether any of `cells` can only be a number with a decimal comma."""
    return any(_DECIMAL_COMMA.fullmatch(cell) for cell in cells if "," in cell)


def is_missing_token(cells: pl.Expr) -> pl.Expr:
    """Return whether each cell is null or one of `MISSING_TOKENS`, in any letter case."""
    return cells.is_in(_MISSING_SPELLINGS).fill_null(True)


def nullify_missing(cells: pl.Expr) -> pl.Expr:
    """Replace missing tokens with null."""
    return pl.when(~is_missing_token(cells)).then(cells)


def parse_numbers(cells: pl.Expr, *, decimal_comma: bool = False) -> pl.Expr:
    """Parse strings as Float64: null for a missing token, and NaN for other text that is not a number.

    With `decimal_comma`, "1.234" is NaN too, because its point may be a thousands separator.
    """
    text = cells
    if decimal_comma:
        text = pl.when(~cells.str.contains(_THOUSANDS_POINT)).then(cells.str.replace(",", ".", literal=True))
    values = text.cast(pl.Float64, strict=False).fill_nan(None)
    # Masking the cells that have parsed makes the string operations below nearly free.
    is_unparsed = values.is_null()
    typeset = pl.when(is_unparsed).then(text).str.replace_all("−", "-", literal=True)
    fallback = typeset.cast(pl.Float64, strict=False).fill_null(float("nan"))
    is_missing = is_missing_token(pl.when(is_unparsed).then(cells))
    return pl.when(~is_unparsed).then(values).when(~is_missing).then(fallback)


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to `text` if a spreadsheet would evaluate it. `DelimitedFile` removes it again."""
    return f"'{text}" if re.match(_FORMULA_START, text) else text


def escape_formulas(cells: pl.Expr) -> pl.Expr:
    """Apply `escape_formula` to a String column."""
    return cells.str.replace(f"^({_FORMULA_START})", "'${1}")


def unescape_formulas(cells: pl.Expr) -> pl.Expr:
    """Reverse `escape_formulas`."""
    return cells.str.replace(f"^'({_FORMULA_START})", "${1}")
