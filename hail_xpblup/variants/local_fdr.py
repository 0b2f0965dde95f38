"""The local false discovery rate as a field of summary statistics."""

from typing import Any

import numpy as np
import polars as pl

from ..runtime.conversion import convert_to_expression
from ..runtime.lazy_hail import hl
from ..stats.locfdr import BIN_COUNT, BIN_WIDTH, CURVE_STEP, LocfdrFit, fit_locfdr
from .p_values import get_neg_log10_p


def annotate_locfdr(sumstats: hl.Table, genomic_control: bool) -> hl.Table:
    """Add the row field `locfdr` and the global `locfdr_fit`."""
    fit = fit_locfdr(_compute_histogram(sumstats), genomic_control=genomic_control)
    description = convert_to_expression(_describe_fit(fit, genomic_control))
    ht = sumstats.annotate_globals(locfdr_fit=description.annotate(n_variants=hl.int64(fit.n_variants)))
    position = _get_grid_position(ht, CURVE_STEP, len(fit.log_locfdr))
    return ht.annotate(locfdr=hl.exp(_interpolate_linearly(ht.locfdr_fit.curve.log_locfdr, position)))


def _get_grid_position(ht: hl.Table, step: float, point_count: int) -> hl.Float64Expression:
    """Return each variant's fractional index on a uniform grid of √(-log₁₀ p), capped at the last point."""
    return hl.min(hl.sqrt(get_neg_log10_p(ht)) / step, point_count - 1, filter_missing=False)


def _compute_histogram(sumstats: hl.Table) -> np.ndarray:
    """Return the number of variants in each bin of √(-log₁₀ p)."""
    ht = sumstats.key_by()  # an imported Table would otherwise be sorted first
    return np.array(
        ht.aggregate(
            hl.agg.hist(_get_grid_position(ht, BIN_WIDTH, BIN_COUNT), 0, BIN_COUNT, BIN_COUNT).bin_freq
        )
    )


def _interpolate_linearly(values: hl.ArrayExpression, position: hl.Float64Expression) -> hl.Float64Expression:
    """Return `values` linearly interpolated at the fractional index `position`."""
    left = hl.min(hl.int32(position), hl.len(values) - 2, filter_missing=False)
    return values[left] + (position - left) * (values[left + 1] - values[left])


def annotate_parsed_locfdr(rows: pl.LazyFrame, genomic_control: bool) -> tuple[pl.LazyFrame, dict[str, Any]]:
    """Return `annotate_locfdr` for parsed `rows`, without Hail: the rows with `locfdr`, and `locfdr_fit`."""
    root = pl.col("neg_log10_p").sqrt()
    bins = (root / BIN_WIDTH).clip(upper_bound=BIN_COUNT - 1).cast(pl.Int32).alias("bin")
    counts = rows.group_by(bins).len().collect(engine="streaming")
    histogram = np.bincount(counts["bin"], counts["len"], BIN_COUNT).astype(np.int64)
    fit = fit_locfdr(histogram, genomic_control=genomic_control)

    def look_up_locfdr(roots: pl.Series) -> pl.Series:
        grid = np.arange(len(fit.log_locfdr))
        return pl.Series(np.exp(np.interp(roots.to_numpy() / CURVE_STEP, grid, fit.log_locfdr)))

    locfdr = root.map_batches(look_up_locfdr, pl.Float64, is_elementwise=True)
    return rows.with_columns(locfdr=locfdr), _describe_fit(fit, genomic_control)


def _describe_fit(fit: LocfdrFit, genomic_control: bool) -> dict[str, Any]:
    """Return the value of the global `locfdr_fit`."""
    components = zip(fit.noncentrality.tolist(), fit.weight.tolist(), fit.null_weight.tolist(), strict=True)
    knots = (CURVE_STEP * np.arange(len(fit.log_locfdr))) ** 2
    return {
        "n_variants": int(fit.n_variants),
        "null_share": float(fit.null_share),
        "lambda_gc": float(fit.lambda_gc),
        "genomic_control": bool(genomic_control),
        "correction": float(fit.correction),
        "mixture": [{"noncentrality": c, "weight": w, "null_weight": n} for c, w, n in components],
        "curve": {"neg_log10_p": knots.tolist(), "log_locfdr": fit.log_locfdr.tolist()},
    }
