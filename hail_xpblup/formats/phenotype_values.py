"""Type inference and parsing of a phenotype column: numeric, binary or categorical, with missing values."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .text.cells import DECIMAL_COMMA_NUMBER, DECIMAL_POINT_NUMBER, DIGIT_GROUP_SPACES, MISSING_TOKENS

_MISSING_LEVEL_TOKENS = MISSING_TOKENS - {"none"}
_MISSING_NUMBER_TOKENS = MISSING_TOKENS | {
    "missing",
    "-",
    "--",
    "–",
    "—",
    "?",
}  # in a categorical column, these may be levels
_MISSING_CODES = (-9.0, -99.0, -999.0, -9999.0)
_BINARY_LABELS = [("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y"), ("control", "case")]

_NON_FLOAT_CHARACTER = re.compile(r"[^0-9eE+\-.]")
_STARTS_AS_NUMBER = re.compile(r"\W{0,2}\d")
_FROM_POINT = str.maketrans("−", "-", "," + DIGIT_GROUP_SPACES)
_FROM_COMMA = str.maketrans("−,", "-.", "." + DIGIT_GROUP_SPACES)


@dataclass
class CellError(Exception):
    """The first invalid cell of a column. The caller converts `row` to a line number."""

    row: int
    problem: str


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING_NUMBER_TOKENS


def has_status_codes(values: np.ndarray) -> bool:
    """Return whether `values` are 0, 1 and 2, which in PLINK mean missing, control and case."""
    return np.array_equal(np.unique(values[~np.isnan(values)]), [0, 1, 2])


def parse_column(
    cells: Sequence[str], *, categorical: bool, missing: Sequence[str] | None, semicolons: bool
) -> np.ndarray:
    """Parse `cells` as float64 with NaN, or as objects with None if they are categories.

    `semicolons` says that the file is separated by semicolons, which suggests a locale with decimal commas.
    """
    codes, distinct = pd.factorize(np.array(cells, dtype=object))
    declared_codes = {token.strip().casefold() for token in missing or ()}
    tokens = pd.Series([cell.casefold() for cell in distinct], dtype=object)
    try:
        values = None
        if not categorical:
            is_present = ~tokens.isin(_MISSING_NUMBER_TOKENS | declared_codes).to_numpy()
            values = _parse_present_tokens(tokens.to_numpy(), is_present, np.bincount(codes), semicolons)
        if values is None:
            values = _normalize_levels(
                distinct, _MISSING_LEVEL_TOKENS | (declared_codes if missing is not None else {"-9"})
            )
        elif missing is None:
            _drop_missing_codes(values)
        else:
            is_code = np.isin(values, _MISSING_CODES)
            # PLINK's case/control status has both 0 and -9 for missing.
            if "0" in declared_codes or has_status_codes(values[~is_code]):
                values[is_code & np.isin(values[~is_code & ~np.isnan(values)], [0, 1, 2]).all()] = np.nan
            values[
                np.isin(values, [float(token) for token in declared_codes if _is_unformatted_number(token)])
            ] = np.nan
    except CellError as error:  # `row` is an index into `distinct`
        raise CellError(int(np.argmax(codes == error.row)), error.problem) from None
    return values[codes]


def _is_unformatted_number(token: str) -> bool:
    return bool(DECIMAL_POINT_NUMBER.fullmatch(token)) and not _NON_FLOAT_CHARACTER.search(token)


def _parse_present_tokens(
    tokens: np.ndarray, is_present: np.ndarray, counts: np.ndarray, semicolons: bool
) -> np.ndarray | None:
    """Return the value of each distinct token, NaN where not `is_present`; None for a categorical column."""
    rows = np.flatnonzero(is_present)
    try:
        parsed = _parse_numeric_tokens(tokens[rows], counts[rows], semicolons)
    except CellError as error:
        raise CellError(rows[error.row], error.problem) from None
    if parsed is None:
        return None
    values = np.full(len(tokens), np.nan)
    values[rows] = parsed
    if np.isinf(values).any():
        raise CellError(int(np.isinf(values).argmax()), "the number is too large. Correct it, or write NA.")
    return values


def _parse_numeric_tokens(tokens: np.ndarray, counts: np.ndarray, semicolons: bool) -> np.ndarray | None:
    """Parse numbers or binary labels, each of which occurs `counts` times; None for a categorical column."""
    if not semicolons and not _NON_FLOAT_CHARACTER.search("".join(tokens)):
        try:
            return tokens.astype(float)
        except ValueError:  # such as a date; the slow path below locates it
            pass
    for no, yes in _BINARY_LABELS:
        if (
            len(tokens) <= 4 and set(tokens) <= {no, yes, "0", "1"} and set(tokens) != {"f"}
        ):  # F alone is a sex
            return np.array([token in (yes, "1") for token in tokens], dtype=float)
    fits_point = np.array([bool(DECIMAL_POINT_NUMBER.fullmatch(token)) for token in tokens])
    fits_comma = np.array([bool(DECIMAL_COMMA_NUMBER.fullmatch(token)) for token in tokens])
    if (fits_point | fits_comma).all():
        table = (
            _FROM_COMMA if _has_decimal_commas(tokens, fits_point, fits_comma, semicolons) else _FROM_POINT
        )
        return np.array([float(token.translate(table)) for token in tokens])
    _require_categories(tokens, (fits_point | fits_comma), counts)
    return None


def _has_decimal_commas(
    tokens: np.ndarray, fits_point: np.ndarray, fits_comma: np.ndarray, semicolons: bool
) -> bool:
    """Return whether the decimal mark is a comma. Raise CellError if it is mixed or ambiguous."""
    hint = "Save the column with decimal points and without thousands separators."
    if not fits_point.all() and not fits_comma.all():
        majority_format = fits_point if fits_point.sum() > fits_comma.sum() else fits_comma
        raise CellError(
            int(majority_format.argmin()), f"the column mixes decimal points and decimal commas. {hint}"
        )
    if fits_point.all() != fits_comma.all():
        return bool(fits_comma.all())
    # Every mark is followed by three digits, as in 1,234. The separator and the other cells may disambiguate it.
    separator_indices = [i for i, token in enumerate(tokens) if "," in token or "." in token]
    if not separator_indices:
        return False
    has_comma = any("," in tokens[i] for i in separator_indices)
    has_hundreds = any(token.lstrip("-").isdigit() and len(token.lstrip("-")) == 3 for token in tokens)
    if has_hundreds or (has_comma and not semicolons):
        raise CellError(
            separator_indices[0], f"the mark in this number may set off decimals or thousands. {hint}"
        )
    return has_comma


def _require_categories(tokens: np.ndarray, is_numeric: np.ndarray, counts: np.ndarray) -> None:
    """Raise CellError if the column looks numeric: treating it as categorical would silently corrupt a fit."""
    categorical_hint = "If the column holds categories, name it in categorical= (--categorical)."
    hint = "Correct it, write NA, or list it in missing= (--missing)."
    is_boolean = np.isin(tokens, ["true", "false"])
    if 2 * counts[is_boolean].sum() > counts.sum():
        raise CellError(
            int(is_boolean.argmin()), f"neither TRUE nor FALSE, unlike the rest. {hint} {categorical_hint}"
        )
    is_number = is_numeric & (tokens != "-9")  # PLINK writes -9 among categories, too
    if counts[is_number].sum() >= counts[~is_numeric].sum():
        raise CellError(int(is_numeric.argmin()), f"text in a column of numbers. {hint} {categorical_hint}")
    if is_number.any():
        raise CellError(
            int(is_number.argmax()), f"a number in a column of text. Correct it. {categorical_hint}"
        )
    has_numeric_prefix = np.array([bool(_STARTS_AS_NUMBER.match(token)) for token in tokens]) & ~is_numeric
    if has_numeric_prefix.sum() > min(
        12, counts.sum() / 2
    ):  # a few that recur, such as 40-49, are categories
        problem = "the column holds dates, or numbers with units or signs. Save plain numbers."
        raise CellError(int(has_numeric_prefix.argmax()), f"{problem} {categorical_hint}")


def _drop_missing_codes(values: np.ndarray) -> None:
    """Set each of `_MISSING_CODES` to NaN, in place, if it is far below the other values."""
    others = values[~np.isnan(values) & ~np.isin(values, _MISSING_CODES)]
    minimum = others.min(initial=0.0)
    lower_bound = minimum - min(others.std(), -minimum) if minimum < 0 else 0.0
    for code in _MISSING_CODES:
        is_code = values == code
        if code < lower_bound:
            values[is_code] = np.nan
        elif code == -9 and is_code.any():
            raise CellError(
                int(is_code.argmax()),
                "PLINK's code for a missing value lies within the range of this column, so it may be real. "
                "Pass missing='-9' (--missing=-9) if it is missing, or missing='NA' (--missing NA) if not.",
            )


def _normalize_levels(distinct: np.ndarray, missing: frozenset[str]) -> np.ndarray:
    """Return each level as it is first spelled, ignoring case, spaces and Unicode form; None if `missing`."""
    spellings: dict[str, str | None] = dict.fromkeys(missing)
    normalized = (
        re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(unicodedata.normalize("NFC", cell).split()))
        for cell in distinct
    )
    return np.array([spellings.setdefault(cell.casefold(), cell) for cell in normalized], dtype=object)
