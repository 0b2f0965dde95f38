"""-log10 p of each variant, from any Table of summary statistics."""

import math

from ..errors import InputError
from ..runtime.lazy_hail import hl

UNKNOWN_NEG_LOG10_P = 1e6  # ranks a p-value of 0 without a test statistic ahead of all others


def get_neg_log10_p(ht: hl.Table) -> hl.Float64Expression:
    """Return -log10 p as a row expression of `ht`: finite, or missing where there is no valid p-value."""
    if "neg_log10_p" in ht.row:
        value = _require_number(ht, "neg_log10_p")
        return hl.or_missing(value >= 0, hl.if_else(hl.is_finite(value), value, UNKNOWN_NEG_LOG10_P))
    if "p_value" not in ht.row:
        raise InputError(
            "The summary statistics have no field `p_value` or `neg_log10_p`. "
            "Import them with import_sumstats, or rename the field that holds the p-values."
        )
    p = _require_number(ht, "p_value")
    # NaN fails every comparison, so it ends up missing.
    return (
        hl.case()
        .when(p == 0, _recover_zero_p_value(ht))
        .when((p > 0) & (p <= 1), 0 - hl.log10(p))
        .or_missing()
    )


def _require_number(ht: hl.Table, name: str) -> hl.Float64Expression:
    """Return the field `name` of `ht` as float64; raise InputError if it is not a numeric scalar."""
    if isinstance(ht[name].dtype, hl.tarray):
        raise InputError(
            f"The field `{name}` of the summary statistics is an array, as in a GWAS of several traits. "
            f"Choose one trait: ht.select({name}=ht.{name}[0])."
        )
    if not _is_number(ht, name):
        raise InputError(
            f"The field `{name}` of the summary statistics is of type {ht[name].dtype}, not a number. "
            "Convert it with hl.float64, or import the file with import_sumstats."
        )
    return hl.float64(ht[name])


def get_first_numeric_field(ht: hl.Table, *names: str) -> hl.Float64Expression:
    """Return the first of `names` that is a numeric field of `ht`; else a missing value."""
    return next((hl.float64(ht[name]) for name in names if _is_number(ht, name)), hl.missing(hl.tfloat64))


def _is_number(ht: hl.Table, name: str) -> bool:
    return name in ht.row and ht[name].dtype in (hl.tfloat64, hl.tfloat32, hl.tint32, hl.tint64)


def _recover_zero_p_value(ht: hl.Table) -> hl.Float64Expression:
    """Return -log10 p from the test statistic, for a p-value that underflowed or was rounded to 0."""
    wald_z = get_first_numeric_field(ht, "beta") / get_first_numeric_field(ht, "standard_error")
    estimates = (_convert_z_to_p(z) for z in (get_first_numeric_field(ht, "z", "t_stat", "z_stat"), wald_z))
    return hl.coalesce(*estimates, UNKNOWN_NEG_LOG10_P)


def _convert_z_to_p(z: hl.Float64Expression) -> hl.Float64Expression:
    """Return -log10 of the two-sided p-value of `z`: `z_scores.convert_z_to_p` for Hail expressions."""
    log_p = hl.pnorm(-hl.abs(z), log_p=True) + math.log(2)
    return hl.rbind(log_p, lambda value: hl.or_missing(hl.is_finite(value), hl.abs(value) / math.log(10)))
