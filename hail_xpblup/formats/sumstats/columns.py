"""The numeric columns of a batch of summary statistics, as arrays with their rounding errors."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ...variants.z_scores import (
    LN_10,
    Rounded,
    attach_p_rounding_error,
    attach_rounding_error,
    compute_wald_z,
    get_last_digit_exponent,
    select_more_precise,
)
from ..variant_rows import get_cells

_MIN_EXACT_P = 1e-300  # not far below, a float64 loses digits and then underflows
# The factor that converts each logarithm to -log10 p.
_LOG_P_FACTORS = {"neg_log10_p": 1.0, "log10_p": -1.0, "ln_p": -1 / LN_10}


@dataclass(frozen=True)
class StatisticColumns:
    """A batch from `parse_batches`, in which a role has a `get_cells` column only if the file has it."""

    batch: pl.DataFrame

    def get_values(self, role: str) -> np.ndarray:
        """Return the values of `role`, with NaN where they are missing."""
        return self.batch[role].to_numpy()

    def get_rounded(self, role: str) -> Rounded:
        values = self.get_values(role)
        return attach_rounding_error(np.where(np.isinf(values), np.nan, values), self._get_precision(role))

    def get_beta(self) -> Rounded:
        """Return beta or the logarithm of the odds ratio, whichever is more precise."""
        beta, odds_ratio = self.get_rounded("beta"), self.get_rounded("odds_ratio")
        if not self._has_column("odds_ratio"):
            return beta
        return select_more_precise(beta, convert_to_logarithm(odds_ratio))

    def get_neg_log10_p(self) -> Rounded:
        """Return -log10 p from the most precise of the p-value columns; infinite where they say p = 0."""
        p_value = self.get_values("p_value")
        with np.errstate(divide="ignore", invalid="ignore"):
            values = -np.log10(p_value)
        is_tiny = p_value <= _MIN_EXACT_P
        if is_tiny.any():
            values[is_tiny] = self.batch.filter(is_tiny).select(_parse_tiny_p_values()).to_series().to_numpy()
        result = attach_p_rounding_error(values, self._get_precision("p_value"))
        for role, factor in _LOG_P_FACTORS.items():
            if self._has_column(role):
                logarithm = self.get_values(role) * factor
                # A program may write a lower limit in place of a tiny p-value.
                primary = np.where(is_tiny & np.isfinite(logarithm), np.nan, result.value)
                secondary = Rounded(logarithm, self.get_rounded(role).error * abs(factor))
                result = select_more_precise(Rounded(primary, result.error), secondary)
        # abs() also corrects -0.0, and rounding errors just below it.
        return Rounded(np.abs(result.value), result.error)

    def get_absolute_z(self) -> Rounded:
        """Return the magnitude of the file's z-score."""
        z = self.get_rounded("z")
        return Rounded(np.abs(z.value), z.error)

    def get_wald_z(self) -> Rounded:
        return compute_wald_z(self.get_beta(), self.get_rounded("standard_error"))

    def _has_column(self, role: str) -> bool:
        return get_cells(role).meta.output_name() in self.batch.columns

    def _get_precision(self, role: str) -> np.ndarray:
        if not self._has_column(role):
            return np.zeros(len(self.batch))
        return (
            self.batch.lazy()
            .select(get_last_digit_exponent(get_cells(role)))
            .collect()
            .to_series()
            .to_numpy()
        )


def convert_to_logarithm(ratio: Rounded) -> Rounded:
    """Return the natural logarithm of `ratio`; NaN where `ratio` is not positive."""
    value = np.where(ratio.value > 0, ratio.value, np.nan)
    with np.errstate(over="ignore"):
        return Rounded(np.log(value), ratio.error / value)


def _parse_tiny_p_values() -> pl.Expr:
    """Return -log10 of a number such as 5e-1200, which no float64 can hold."""
    cells = get_cells("p_value").str.to_lowercase().str.replace_many([",", "−"], [".", "-"])
    mantissa, exponent = (
        cells.str.split("e").list.get(index, null_on_oob=True).cast(pl.Float64, strict=False)
        for index in (0, 1)
    )
    return -mantissa.log10() - exponent.fill_null(0)
