"""A GWAS's test statistics, oriented to the alleles of the genotyped variants."""

import numpy as np
import pandas as pd
import polars as pl

from ..runtime.lazy_hail import hl
from . import z_scores
from .matching import VariantMatch
from .p_values import UNKNOWN_NEG_LOG10_P, get_first_numeric_field

# Imported statistics are collected as fixed-point integers, which is faster than as floats.
_Z_SCALE, _FREQUENCY_SCALE = 1e4, 1e6
_MAX_SCALED_Z = 1e9


def get_statistic_columns(ht: hl.Table) -> dict[str, hl.Expression]:
    """Return the expressions that `align_statistics` needs, from a Table that has `neg_log10_p`."""
    beta, z = get_first_numeric_field(ht, "beta"), get_first_numeric_field(ht, "z", "t_stat", "z_stat")
    sign = hl.sign(hl.or_missing(hl.is_finite(beta) & (beta != 0), beta))
    if "is_signed" in ht.row:
        sign = hl.if_else(ht.is_signed, sign, 0.0)
    expressions = {
        "sign": hl.int32(sign),
        "n": _convert_to_integer(get_first_numeric_field(ht, "n")),
        "frequency": _convert_to_integer(_FREQUENCY_SCALE * get_first_numeric_field(ht, "allele_frequency")),
    }
    if "is_signed" in ht.row and "z" in ht.row:  # `import_sumstats` has selected z, from the printed digits
        return {
            **expressions,
            "scaled_z": _convert_to_integer(
                hl.min(_Z_SCALE * hl.abs(z), _MAX_SCALED_Z, filter_missing=False) * hl.sign(z)
            ),
        }
    return {
        **expressions,
        "raw_z": z,
        "raw_beta": beta,
        "raw_standard_error": get_first_numeric_field(ht, "standard_error"),
        "raw_p_value": get_first_numeric_field(ht, "p_value"),
        "raw_neg_log10_p": ht.neg_log10_p,
    }


def get_parsed_statistic_columns() -> dict[str, pl.Expr]:
    """Return `get_statistic_columns` for the rows that `import_sumstats` has parsed, with the same rounding."""
    beta = pl.col("beta")
    return {
        "sign": pl.when(~pl.col("is_signed")).then(0.0).when(beta != 0).then(beta.sign()),
        "n": pl.col("n").cast(pl.Int32, strict=False),
        "frequency": (_FREQUENCY_SCALE * pl.col("allele_frequency")).cast(pl.Int32, strict=False),
        "scaled_z": (_Z_SCALE * pl.col("z")).clip(-_MAX_SCALED_Z, _MAX_SCALED_Z).cast(pl.Int32, strict=False),
    }


def _convert_to_integer(number: hl.Float64Expression) -> hl.Int32Expression:
    return hl.rbind(number, lambda x: hl.or_missing(hl.abs(x) < 2e9, hl.int32(x)))


def align_statistics(statistics: pd.DataFrame, variant_match: VariantMatch) -> pd.DataFrame:
    """Return a frame indexed by row of the genotypes, from the collected `get_statistic_columns`.

    It has the magnitude `z`; its `sign` for the alternate allele, 0 if unknown; and `n` and the GWAS's
    `heterozygosity`, either of which may be NaN.
    """
    variant_indices, first_matches = np.unique(variant_match.target, return_index=True)
    gwas_rows = statistics.iloc[variant_match.source[first_matches]]
    if "scaled_z" in gwas_rows:
        z = gwas_rows["scaled_z"].to_numpy() / _Z_SCALE
        magnitude = np.abs(z)
    else:
        z, magnitude = gwas_rows["raw_z"].to_numpy(), _select_z_magnitude(gwas_rows)
    effect_sign, is_oriented = gwas_rows["sign"].to_numpy(), variant_match.is_oriented[first_matches]
    # Statistics without a direction have a z that is never negative.
    sign = np.where(np.isnan(effect_sign), np.sign(np.nan_to_num(z)) * (z < 0).any(), effect_sign)
    frequency = gwas_rows["frequency"].to_numpy() / _FREQUENCY_SCALE
    frame = pd.DataFrame(
        {
            "z": magnitude,
            "sign": sign * np.where(variant_match.swapped[first_matches], -1, 1) * is_oriented,
            "n": gwas_rows["n"].to_numpy(),
            "heterozygosity": 2 * frequency * (1 - frequency),
        },
        index=variant_indices,
    )
    return frame[np.isfinite(magnitude)]


def _select_z_magnitude(gwas_rows: pd.DataFrame) -> np.ndarray:
    """Apply the rule of `import_sumstats` to a user's own Table, whose digits are each float's shortest repr."""

    def count_digits(name: str) -> tuple[np.ndarray, np.ndarray]:
        values = gwas_rows[name].to_numpy()
        cells = pl.DataFrame({name: values}).cast(pl.String)
        return values, cells.select(z_scores.get_last_digit_exponent(pl.col(name))).to_series().to_numpy()

    z, beta, standard_error, neg_log10_p = (
        z_scores.attach_rounding_error(*count_digits(f"raw_{name}"))
        for name in ("z", "beta", "standard_error", "neg_log10_p")
    )
    p_value, p_precision = count_digits("raw_p_value")
    with np.errstate(divide="ignore", invalid="ignore"):
        log_p = -np.log10(np.where(p_value <= 1, p_value, np.nan))
    is_derived = np.isclose(log_p, neg_log10_p.value, rtol=1e-12, atol=0)
    p_error = np.where(
        is_derived, z_scores.attach_p_rounding_error(log_p, p_precision).error, neg_log10_p.error
    )
    z_from_p = z_scores.compute_z_from_p(z_scores.Rounded(neg_log10_p.value, p_error))
    fallback_z = z_scores.select_more_precise(
        z_scores.Rounded(np.abs(z.value), z.error), z_scores.compute_wald_z(beta, standard_error)
    )
    magnitude = z_scores.select_more_precise(z_from_p, fallback_z).value
    # Where only p = 0 is known, `neg_log10_p` is a rank and not a measurement.
    is_rank = (neg_log10_p.value >= UNKNOWN_NEG_LOG10_P) & np.isnan(fallback_z.value)
    return np.where(is_rank, z_scores.convert_p_to_z(np.array(z_scores.UNDERFLOW_NEG_LOG10_P)), magnitude)
