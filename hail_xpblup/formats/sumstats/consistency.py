"""Checks that the effects, standard errors, p-values, z-scores, sample sizes and frequencies can all be right.

Columns may legitimately differ: the p-value can come from another test than the standard error, or have genomic
control. So a file is rejected only if another interpretation of a column fits far better than its name, or if
two columns are unrelated or on different scales.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import stats

from ...errors import InputError
from ...variants.z_scores import (
    LN_10,
    Rounded,
    attach_p_rounding_error,
    compute_wald_z,
    compute_z_from_p,
    select_more_precise,
)
from .columns import StatisticColumns, convert_to_logarithm
from .layouts import P_ROLES

_MIN_INTERPRETATION_ROW_COUNT = 5
_MIN_ROW_COUNT = 10
_MIN_CORRELATION_ROW_COUNT = 500
_MAX_SCALE = 2.5  # of one column's z-scores to another's; genomic control with λ = 6 gives 2.45
_MAX_DISCREPANCY = 0.33  # unrelated z-scores give about 0.45, and BOLT-LMM's two tests up to 0.25
_NEGLIGIBLE_DISCREPANCY = 0.003
_MAX_MEDIAN_Z = 12.0  # lists of genome-wide significant variants have about 8


class _Interpretation(NamedTuple):
    """The two z-scores that would be equal if a column were not what its role says."""

    cause: str
    z: Rounded
    reference_z: Rounded


def check_consistency(path: str, names: Mapping[str, str], sample: pl.DataFrame) -> None:
    """Raise InputError if the columns of `sample`, which have `names` by role, cannot all be right."""
    columns = StatisticColumns(sample)
    with np.errstate(all="ignore"):
        for find_problem in (_find_z_problem, _find_effect_problem, _find_size_problem):
            if problem := find_problem(columns, names):
                raise InputError(f"The columns of {path!r} cannot all be right: {problem}")


def _find_z_problem(columns: StatisticColumns, names: Mapping[str, str]) -> str | None:
    """Compare beta / standard_error and the z-score with the p-value or, without one, with each other."""
    p_role = next((role for role in P_ROLES if role in names), None)
    effect_role = "beta" if "beta" in names else "odds_ratio"
    reference_role = p_role or "z"
    reference_z = compute_z_from_p(columns.get_neg_log10_p()) if p_role else columns.get_absolute_z()
    comparisons = []
    if {effect_role, "standard_error", reference_role} <= names.keys():
        label = f"{names[effect_role]!r} with {names['standard_error']!r}"
        alternatives = list(_list_effect_interpretations(columns, names, reference_z))
        comparisons.append((label, "standard_error", columns.get_wald_z(), alternatives))
    if "z" in names and p_role:
        z = columns.get_absolute_z()
        cause = f'{names["z"]!r} holds chi-squared statistics. Skip it with columns={{"z": None}}.'
        comparisons.append((repr(names["z"]), "z", z, [_Interpretation(cause, _take_root(z), reference_z)]))

    for label, role, z, alternatives in comparisons:
        is_comparable = np.isfinite(z.value + reference_z.value)
        if is_comparable.sum() < _MIN_INTERPRETATION_ROW_COUNT:
            continue
        discrepancy = _measure_discrepancy(z, reference_z, is_comparable)
        if discrepancy < _NEGLIGIBLE_DISCREPANCY:
            continue
        if p_role:
            alternatives += _list_p_interpretations(columns, names, p_role, z)
        for alternative in alternatives:
            if _fits_far_better(alternative, discrepancy, is_comparable):
                return alternative.cause
        if (row_count := is_comparable.sum()) < _MIN_ROW_COUNT:
            continue
        advice = (
            f'Name the right columns with `columns`, or skip the wrong one, as in columns={{"{role}": None}}.'
        )
        if (scale := _estimate_scale(z, reference_z, is_comparable)) and abs(np.log(scale)) > np.log(
            _MAX_SCALE
        ):
            return (
                f"the z-scores from {label} are about {scale:.2g} times those from {names[reference_role]!r}. "
                f"A column may be on another scale, or swapped with another. {advice}"
            )
        rescaled_z = Rounded(z.value / (scale or 1), z.error / (scale or 1))
        if (
            _measure_discrepancy(rescaled_z, reference_z, is_comparable)
            > _MAX_DISCREPANCY + 0.4 / row_count**0.5
        ):
            return (
                f"the z-scores from {label} are unrelated to those from {names[reference_role]!r}. Columns may "
                f"be swapped, or come from different analyses. {advice}"
            )
    return None


def _fits_far_better(alternative: _Interpretation, discrepancy: float, is_comparable: np.ndarray) -> bool:
    """Return whether `alternative` is precise and has a discrepancy below both `discrepancy` / 20 and 0.01."""
    _, z, reference_z = alternative
    # An interpretation under which the rounding errors are as large as the values explains nothing.
    is_precise = np.mean((z.error + reference_z.error)[is_comparable] < 0.5) > 0.5
    return bool(is_precise) and _measure_discrepancy(z, reference_z, is_comparable) < min(
        discrepancy / 20, 0.01
    )


def _measure_discrepancy(first: Rounded, second: Rounded, is_comparable: np.ndarray) -> float:
    """Return the mean relative difference that rounding does not explain, from 0 to 1. NaN counts as 1."""
    excess = np.maximum(np.abs(first.value - second.value) - first.error - second.error, 0)
    relative = excess / np.maximum(np.maximum(first.value, second.value), 0.5)
    return float(np.fmin(relative, 1)[is_comparable].mean())


def _estimate_scale(z: Rounded, reference_z: Rounded, is_comparable: np.ndarray) -> float | None:
    """Return the median of `z` / `reference_z`, from rows where rounding leaves that ratio meaningful."""
    is_informative = is_comparable & (reference_z.error < 0.25 * reference_z.value) & (z.error <= z.value)
    is_informative &= z.value > 0
    if is_informative.sum() < max(_MIN_ROW_COUNT, is_comparable.sum() / 2):
        return None
    return float(np.median((z.value / reference_z.value)[is_informative]))


def _take_root(square: Rounded) -> Rounded:
    """Return the square root of `square`, with its rounding error propagated."""
    root = np.sqrt(square.value)
    return Rounded(
        root, root - np.sqrt(np.maximum(square.value - square.error, 0)) + square.error * (root == 0)
    )


def _list_effect_interpretations(
    columns: StatisticColumns, names: Mapping[str, str], reference_z: Rounded
) -> Iterator[_Interpretation]:
    """Yield each way that the effect or standard error column may be mislabelled, with its implied z-scores."""
    beta, standard_error = columns.get_beta(), columns.get_rounded("standard_error")
    role = "beta" if "beta" in names else "odds_ratio"
    effect = columns.get_rounded(role)
    effect_name, error_name = names[role], names["standard_error"]
    skip_hint = 'Skip it with columns={"standard_error": None}.'
    odds_ratio = np.exp(beta.value)
    cases = [
        (
            _describe_swapped_scale(role, effect_name),
            convert_to_logarithm(effect) if role == "beta" else effect,
            standard_error,
        ),
        (
            f"{error_name!r} holds variances, not standard errors. {skip_hint}",
            beta,
            _take_root(standard_error),
        ),
        (
            f"{error_name!r} is the standard error of the odds ratio, not of its logarithm. {skip_hint}",
            beta,
            Rounded(
                standard_error.value / odds_ratio,
                (standard_error.error + standard_error.value * beta.error) / odds_ratio,
            ),
        ),
        (
            f"{effect_name!r} and {error_name!r} are swapped. "
            f'Pass columns={{"beta": {error_name!r}, "standard_error": {effect_name!r}}}.',
            standard_error,
            effect,
        ),
        (
            f'{effect_name!r} holds z-scores. Pass columns={{"z": {effect_name!r}}}.',
            effect,
            Rounded(np.ones_like(effect.value), np.zeros_like(effect.value)),
        ),
    ]
    for cause, numerator, denominator in cases:
        yield _Interpretation(cause, compute_wald_z(numerator, denominator), reference_z)


def _list_p_interpretations(
    columns: StatisticColumns, names: Mapping[str, str], role: str, z: Rounded
) -> Iterator[_Interpretation]:
    """Yield each way that the p-value column of `role` may be mislabelled, with its implied z-scores."""
    name, neg_log10_p = names[role], columns.get_neg_log10_p()
    cells = columns.get_rounded(role)
    magnitude = np.abs(cells.value)
    # A one-sided p-value above 0.5 is that of the opposite tail.
    p_value = 10.0**-neg_log10_p.value
    is_upper_half = p_value > 0.5
    tail = np.where(is_upper_half, -np.log10(1 - p_value), neg_log10_p.value)
    tail_error = neg_log10_p.error * np.where(is_upper_half, 2 * p_value / (1 - p_value), 1)
    skip_hint = f'Skip it with columns={{"{role}": None}}.'
    cases = [
        (f"{name!r} holds one-sided p-values. {skip_hint}", Rounded(tail - np.log10(2), tail_error)),
        (
            f"{name!r} holds natural logarithms of p-values. {skip_hint}",
            Rounded(magnitude / LN_10, cells.error),
        ),
        (
            f'{name!r} holds p-values. Pass columns={{"p_value": {name!r}}}.',
            attach_p_rounding_error(-np.log10(magnitude), np.log10(2 * cells.error)),
        ),
    ]
    log_role = "log10_p" if np.nanmedian(cells.value) < 0 else "neg_log10_p"
    log_cause = f'{name!r} holds base-10 logarithms of p-values. Pass columns={{"{log_role}": {name!r}}}.'
    for cause, alternative in [*cases, (log_cause, Rounded(magnitude, cells.error))]:
        yield _Interpretation(cause, z, compute_z_from_p(alternative))


def _describe_swapped_scale(role: str, name: str) -> str:
    """Return the error message for a column `name` that holds odds ratios instead of betas, or the reverse."""
    if role == "beta":
        return f'{name!r} holds odds ratios, not betas. Pass columns={{"odds_ratio": {name!r}}}.'
    return f'{name!r} holds betas, not odds ratios. Pass columns={{"beta": {name!r}}}.'


def _find_effect_problem(columns: StatisticColumns, names: Mapping[str, str]) -> str | None:
    """Check the signs of the effects and, unless another column has confirmed it, their scale."""
    beta, z = columns.get_beta().value, columns.get_values("z")
    role = "beta" if "beta" in names else "odds_ratio"
    if np.isfinite(beta).sum() < _MIN_ROW_COUNT:
        return None
    wald_z = columns.get_wald_z().value
    has_reference = bool(names.keys() & {"z", *P_ROLES})
    if not (has_reference and np.isfinite(wald_z).any()):
        values = columns.get_values(role)
        minimum, lower, median, upper, maximum = np.quantile(
            values[np.isfinite(values)], [0, 0.25, 0.5, 0.75, 1]
        )
        is_centred_on_one = 0 < minimum < 1 < maximum and 0.9 < median < 1.1 and upper - lower < 0.6
        if is_centred_on_one if role == "beta" else median < 0.5:
            return _describe_swapped_scale(role, names[role])
    if not has_reference and _is_inflated(wald_z[np.isfinite(wald_z)]):
        return (
            f"{names[role]!r} with {names['standard_error']!r} gives a median |z| of {np.nanmedian(wald_z):.0f}. "
            f"If {names['standard_error']!r} holds variances, replace them with their square roots."
        )
    agreement = np.sign(beta * z)
    if (z < 0).any() and (agreement < 0).sum() > max(0.2 * (np.abs(agreement) > 0).sum(), 2):
        return (
            f"{names[role]!r} and {names['z']!r} have opposite signs, so they are for different alleles. Skip "
            f'the one that is not for the effect allele: columns={{"{role}": None}} or columns={{"z": None}}.'
        )
    return None


def _is_inflated(z: np.ndarray) -> bool:
    """Return whether `z` is too large for a GWAS, and lacks the lower limit of a list of significant variants."""
    if len(z) < _MIN_ROW_COUNT:
        return False
    first_decile, median = np.quantile(z, [0.1, 0.5])
    return bool(median > _MAX_MEDIAN_Z and first_decile < median / 4)


def _find_size_problem(columns: StatisticColumns, names: Mapping[str, str]) -> str | None:
    """Check the sample size n and the frequency f, using that standard_error² is proportional to 1 / (n f (1 - f))."""
    n, frequency = columns.get_values("n"), columns.get_values("allele_frequency")
    n = np.where(n > 0, n, np.nan)
    has_n = np.isfinite(n).sum() >= _MIN_ROW_COUNT
    n_hint = 'Name the sample size with `columns`, or skip it with columns={"n": None}.'
    if has_n:
        z = select_more_precise(compute_z_from_p(columns.get_neg_log10_p()), columns.get_absolute_z()).value
        # z² > 5n would take a variant that explains over 99% of the variance.
        if np.nanmedian(n) < 10 or np.mean(z**2 > 5 * n) > 0.05:
            return f"{names['n']!r} has a median of {np.nanmedian(n):g}, too few samples for these results. {n_hint}"

    log_variance = 2 * np.log(columns.get_values("standard_error"))
    log_heterozygosity, log_n = np.log(frequency * (1 - frequency)), np.log(n) if has_n else 0
    if _is_unrelated(log_heterozygosity, log_variance + log_n) and _is_unrelated(
        log_heterozygosity, log_variance
    ):
        return (
            f"the standard errors in {names['standard_error']!r} are not larger for the variants that "
            f"{names['allele_frequency']!r} calls rare. Name the allele frequency with `columns`, or skip it "
            'with columns={"allele_frequency": None}.'
        )
    if (
        has_n
        and _is_unrelated(np.log(n), log_variance + log_heterozygosity)
        and _is_unrelated(np.log(n), log_variance)
    ):
        return (
            f"the standard errors in {names['standard_error']!r} are not smaller where {names['n']!r} is "
            f"larger. {n_hint}"
        )
    return None


def _is_unrelated(log_information: np.ndarray, log_variance: np.ndarray) -> bool:
    """Return whether both vary substantially, yet `log_variance` does not fall as `log_information` rises."""
    is_finite = np.isfinite(log_information + log_variance)
    if is_finite.sum() < _MIN_CORRELATION_ROW_COUNT:
        return False
    pair = log_information[is_finite], log_variance[is_finite]
    return all(stats.iqr(values) > 0.4 for values in pair) and stats.spearmanr(*pair).statistic > -0.1
