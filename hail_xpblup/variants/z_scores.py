"""The magnitude of a variant's z-score, from whichever of its rounded statistics is the most precise."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import special

LN_10 = math.log(10)
UNDERFLOW_NEG_LOG10_P = 324.0  # a p-value below 5e-324 is 0 as a float64


class Rounded(NamedTuple):
    """Values, NaN where missing, and upper bounds on their rounding errors."""

    value: np.ndarray
    error: np.ndarray


def convert_p_to_z(neg_log10_p: np.ndarray) -> np.ndarray:
    """Return the non-negative z-score of a two-sided p-value."""
    return np.abs(special.ndtri_exp(-LN_10 * np.maximum(neg_log10_p, 0) - math.log(2)))


def convert_z_to_p(z: np.ndarray) -> np.ndarray:
    """Return -log10 of the two-sided p-value of `z`."""
    return np.abs(special.log_ndtr(-np.abs(z)) + math.log(2)) / LN_10


def get_last_digit_exponent(cells: pl.Expr) -> pl.Expr:
    """Return the power of ten of each number's last printed digit: -2 for "1.05", and -9 for "5.0e-8"."""
    length = cells.str.len_bytes().cast(pl.Int64)
    exponent_index = cells.str.find("[eE]").cast(pl.Int64)
    decimal_count = exponent_index.fill_null(length) - cells.str.find("[.,]").cast(pl.Int64) - 1
    exponent = cells.str.tail(length - exponent_index - 1).cast(pl.Float64, strict=False)
    return exponent.fill_null(0) - decimal_count.fill_null(0)


def attach_rounding_error(values: np.ndarray, last_digit_exponent: np.ndarray) -> Rounded:
    """Pair `values` with the bound on their rounding error: half a unit in the last printed digit."""
    with np.errstate(over="ignore"):
        return Rounded(values, 0.5 * 10.0**last_digit_exponent)


def attach_p_rounding_error(neg_log10_p: np.ndarray, last_digit_exponent: np.ndarray) -> Rounded:
    """Return -log10 p with the error that results from rounding p itself at `last_digit_exponent`."""
    relative_error = 0.5 * 10.0 ** np.minimum(last_digit_exponent + neg_log10_p, 0)
    return Rounded(neg_log10_p, -np.log1p(-relative_error) / LN_10)


def compute_wald_z(beta: Rounded, standard_error: Rounded) -> Rounded:
    """Return |beta| / standard_error, or NaN where that is not finite."""
    with np.errstate(all="ignore"):
        z = np.abs(beta.value) / standard_error.value
        lower_bound = np.maximum(standard_error.value - standard_error.error, standard_error.value / 2)
        error = (beta.error + z * standard_error.error) / lower_bound
    return Rounded(np.where(np.isfinite(z), z, np.nan), error)


def compute_z_from_p(neg_log10_p: Rounded) -> Rounded:
    """Return the non-negative z-score, or NaN where p is missing or 0."""
    z = convert_p_to_z(np.where(np.isfinite(neg_log10_p.value), neg_log10_p.value, np.nan))
    mills_ratio = 2 / (z + np.sqrt(z * z + 8 / math.pi))  # an upper bound on |dz / d ln p|, within 6%
    return Rounded(z, LN_10 * neg_log10_p.error * mills_ratio)


def select_more_precise(primary: Rounded, secondary: Rounded) -> Rounded:
    """Return `secondary` where `primary` is missing or is only a coarser rounding of it; else `primary`.

    For z-scores, `primary` is that of the p-value. Where it differs from beta / standard_error by more than
    rounding, it comes from a better calibrated test: Firth, saddlepoint, BOLT-LMM's mixture model, genomic
    control or Student's t.
    """
    with np.errstate(invalid="ignore"):
        is_consistent = np.abs(primary.value - secondary.value) <= primary.error + secondary.error
    use_secondary = ~np.isfinite(primary.value) & ~np.isnan(secondary.value)
    use_secondary |= is_consistent & (secondary.error < primary.error)
    return Rounded(
        np.where(use_secondary, secondary.value, primary.value),
        np.where(use_secondary, secondary.error, primary.error),
    )
