"""Summary statistics in any layout, parsed in batches into one kind of row."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from ...variants import z_scores
from ...variants.allele_encoding import NUMERIC_ALLELES, NUMERIC_BASE_MARKERS
from .. import variant_rows
from ..declarations import StudyMetadata
from ..variant_rows import RowCheck, RowWriter, VariantRows
from .columns import StatisticColumns
from .consistency import check_consistency
from .layouts import NUMBER_ROLES, SSF, TEXT_ROLES, VCF_FIXED_COLUMN_COUNT, VCF_KEYS
from .recognition import ColumnMapping

_ADDITIVE_TESTS = ["ADD", "ADD-CONDTL"]
_MAX_SAMPLE_SIZE = 100_000_000
_CONSISTENCY_SAMPLE_SIZE = 20_000
_MIN_TRUNCATED_NEG_LOG10_P = 15.0  # R's lower limit for printed p-values is 2.2e-16
_TOLERANCE = 1e-9
_SIZE_ROLES = ("n", "n_cases", "n_controls")
# The valid range of each role, and the usual cause of a value outside it.
_RANGES = {
    "p_value": (0, 1, 'If the column holds -log10 p, pass columns={{"neg_log10_p": {name!r}}}.'),
    "neg_log10_p": (
        -_TOLERANCE,
        math.inf,
        'If the column holds log10 p, pass columns={{"log10_p": {name!r}}}.',
    ),
    "log10_p": (
        -math.inf,
        _TOLERANCE,
        'If the column holds -log10 p, pass columns={{"neg_log10_p": {name!r}}}.',
    ),
    "ln_p": (-math.inf, _TOLERANCE, 'If the column holds p-values, pass columns={{"p_value": {name!r}}}.'),
    "odds_ratio": (0, math.inf, 'If the column holds betas, pass columns={{"beta": {name!r}}}.'),
    "standard_error": (0, math.inf, "If it is swapped with the effect, name both with `columns`."),
    "allele_frequency": (0, 1, "If the column holds percentages, divide it by 100."),
    **dict.fromkeys(_SIZE_ROLES, (0, _MAX_SAMPLE_SIZE, "It must be a number of samples.")),
}
_FIELDS = (
    *("contig", "position", "rsid", "other_allele", "effect_allele", "beta", "standard_error", "z"),
    *("is_signed", "p_value", "neg_log10_p", "n", "allele_frequency"),
)


def parse_sumstats(mapping: ColumnMapping, declared: StudyMetadata, directory: Path) -> VariantRows:
    """Parse and check every row. The result reads files in `directory`, and needs `apply_file_wide_rules`."""
    file, names = mapping.file, mapping.names_by_role
    writer = RowWriter(file, names, directory)
    checks, sample = _make_checks(names), pl.DataFrame()

    def add_fields(batch: pl.DataFrame) -> pl.DataFrame:
        return _add_statistics(_add_alleles(_add_site(batch, mapping, declared), names))

    roles = TEXT_ROLES, NUMBER_ROLES
    for batch in variant_rows.parse_batches(_read_batches(mapping), file, mapping.indices, roles, add_fields):
        batch = writer.apply_checks(batch, checks)
        sample = _update_sample(sample, batch, names)
        writer.append(_select_fields(batch, names, declared.study_size))
    rows = writer.finish()
    check_consistency(file.display_name, names, sample)
    return rows


def _update_sample(sample: pl.DataFrame, batch: pl.DataFrame, names: Mapping[str, str]) -> pl.DataFrame:
    """Keep a uniform, reproducible sample of the numeric columns: the rows with the smallest line-number hashes."""
    cell_columns = [variant_rows.get_cells(role) for role in NUMBER_ROLES if role in names]
    batch = batch.select(*NUMBER_ROLES, *cell_columns, line_hash=pl.col("line").hash())
    if len(sample) == _CONSISTENCY_SAMPLE_SIZE:
        batch = batch.filter(pl.col("line_hash") < sample["line_hash"].max())
    return pl.concat([sample, batch] if len(sample) else [batch]).bottom_k(
        _CONSISTENCY_SAMPLE_SIZE, by="line_hash"
    )


def _read_batches(mapping: ColumnMapping) -> Iterator[pl.DataFrame]:
    """Yield frames with a column `str(index)` for each of `mapping.indices`."""
    if (study_index := mapping.vcf_study_index) is None:
        # LDSC keeps a row for every variant of its list, if only with the ID.
        min_cells = 1 if mapping.layout.name == "LDSC" else None
        yield from mapping.file.read_batches(mapping.indices.values(), min_cells)
        return
    for batch in mapping.file.read_batches([*range(VCF_FIXED_COLUMN_COUNT), study_index]):
        yield _expand_vcf_values(batch, study_index)


def _expand_vcf_values(batch: pl.DataFrame, study_index: int) -> pl.DataFrame:
    """Put the value of each of `VCF_KEYS` after the fixed columns. FORMAT may differ from row to row.

    After version 1.0, GWAS-VCF has the rsID in INFO, and calls the sample size NS instead of SS.
    """
    rsid, info, vcf_format = pl.col("2"), pl.col("7"), pl.col("8")
    key_lists = {
        text: ["SS" if key == "NS" else key for key in text.split(":")] for text in batch["8"].unique()
    }
    batch = batch.with_columns(values=pl.col(str(study_index)).str.split(":"))
    columns = {"2": pl.when(rsid == ".").then(info.str.extract("(?:^|;)RSID=([^;]+)")).otherwise(rsid)}
    for column_index, key in enumerate(VCF_KEYS, VCF_FIXED_COLUMN_COUNT):
        indices = {text: keys.index(key) if key in keys else None for text, keys in key_lists.items()}
        index = vcf_format.replace_strict(indices, return_dtype=pl.Int64)
        columns[str(column_index)] = pl.col("values").list.get(index, null_on_oob=True).fill_null("")
    return batch.with_columns(**columns)


def _add_site(batch: pl.DataFrame, mapping: ColumnMapping, declared: StudyMetadata) -> pl.DataFrame:
    """Set `contig`, `position` and `rsid`, and add the alleles `id_ref` and `id_alt` of IDs that have them."""
    contig, rsid = pl.col("contig"), pl.col("rsid")
    if "position" in mapping.indices:
        batch = batch.with_columns(
            # GWAS-SSF's chromosome 25 is MT; PLINK's is the pseudoautosomal region.
            contig.replace("25", "MT") if mapping.layout.name in SSF else contig,
            pl.col("position") + (1 - declared.first_position),
            id_ref=pl.lit(None, pl.String),
            id_alt=pl.lit(None, pl.String),
        )
    else:
        ids = pl.col("variant") if "variant" in mapping.indices else rsid
        site = pl.col("site").struct
        batch = batch.with_columns(site=variant_rows.parse_site_id(ids)).with_columns(
            contig=site["contig"],
            position=site["position"].cast(pl.Float64),
            id_ref=site["ref"].str.to_uppercase(),
            id_alt=site["alt"].str.to_uppercase(),
        )
    if batch["rsid"].str.contains("[,;]").any():
        batch = batch.with_columns(rsid.str.replace(r"\s*[,;].*", ""))
    return batch.with_columns(
        variant_rows.normalize_rsid(rsid).alias("rsid"),
        valid_position=variant_rows.convert_position(contig, pl.col("position")),
    )


def _add_alleles(batch: pl.DataFrame, names: Mapping[str, str]) -> pl.DataFrame:
    """Set `effect_allele` and `other_allele` as the file has them, and add whether the effect allele `is_ref`."""
    allele_roles = ("effect_allele", "other_allele", "ref", "alt", "ref_is", "frequency_allele")
    batch = batch.with_columns(pl.col(role).str.to_uppercase() for role in allele_roles if role in names)
    effect, other, ref, alt = map(pl.col, allele_roles[:4])
    is_ref = pl.lit(False)
    if "effect_allele" not in names:
        effect = alt if "alt" in names else pl.col("id_alt")
        other = ref if "ref" in names else other if "other_allele" in names else pl.col("id_ref")
    elif "ref" in names and "alt" in names:
        # Against several alternate alleles at once, REF has no single other allele.
        is_ref = (effect == ref) & ~alt.str.contains(",", literal=True)
        other = pl.when(is_ref).then(alt).when(effect != ref).then(ref)
    else:
        is_ref = pl.col("ref_is") == "EA"
        if "other_allele" in names:
            other = pl.when((other != "0") & ~other.str.contains(",", literal=True)).then(other)
        elif "ref" in names:
            other = pl.when(effect != ref).then(ref)
        else:
            id_ref, id_alt = pl.col("id_ref"), pl.col("id_alt")
            other = pl.when(effect == id_ref).then(id_alt).when(effect == id_alt).then(id_ref)
    return batch.with_columns(effect_allele=effect, other_allele=other, is_ref=is_ref.fill_null(False))


def _add_statistics(batch: pl.DataFrame) -> pl.DataFrame:
    """Add the most precise effect, |z| and -log10 p, and their fallbacks for a p-value at a lower limit."""
    columns = StatisticColumns(batch)
    beta, neg_log10_p = columns.get_beta(), columns.get_neg_log10_p()
    wald_z = z_scores.compute_wald_z(beta, columns.get_rounded("standard_error"))
    fallback_z = z_scores.select_more_precise(columns.get_absolute_z(), wald_z)
    z = z_scores.select_more_precise(z_scores.compute_z_from_p(neg_log10_p), fallback_z).value

    needs_fallback = ~(neg_log10_p.value < _MIN_TRUNCATED_NEG_LOG10_P)
    fallback_p = np.full(len(batch), np.nan)
    fallback_p[needs_fallback] = z_scores.convert_z_to_p(fallback_z.value[needs_fallback])
    fallback_p[np.isinf(fallback_p)] = np.nan
    use_fallback = ~np.isfinite(neg_log10_p.value) & np.isfinite(fallback_p)
    arrays = {
        "effect": beta.value,
        "absolute_z": z,
        "best_neg_log10_p": np.where(use_fallback, fallback_p, neg_log10_p.value),
        "fallback_z": np.where(needs_fallback, fallback_z.value, np.nan),
        "fallback_neg_log10_p": fallback_p,
    }
    return batch.with_columns(pl.Series(name, array, nan_to_null=True) for name, array in arrays.items())


def _make_checks(names: Mapping[str, str]) -> list[RowCheck]:
    """Return the row checks, in order of precedence, for summary statistics with the column `names` by role."""

    def is_in(role: str, values: list[str]) -> pl.Expr:
        return pl.col(role).str.to_uppercase().is_in(values)

    effect_allele, alt, error_code = pl.col("effect_allele"), pl.col("alt"), pl.col("error_code")
    flag_checks = {
        "test": RowCheck("other_test", ~is_in("test", _ADDITIVE_TESTS)),
        "low_confidence": RowCheck("low_confidence", is_in("low_confidence", ["TRUE", "T", "1", "YES"])),
        # SAIGE applies the saddlepoint approximation only beyond about two standard deviations.
        "converged": RowCheck(
            "failed_test", is_in("converged", ["FALSE", "F", "0", "NO"]) & (pl.col("absolute_z") > 1.9)
        ),
        # REGENIE's EXTRA also holds annotations such as DF=1.
        "error_code": RowCheck(
            "failed_test",
            ~is_in("error_code", ["PASS"]) & error_code.str.contains(r"(?:^|;)[^=;]+(?:;|$)"),
        ),
    }
    checks = [check for role, check in flag_checks.items() if role in names]
    if "alt" in names and "effect_allele" not in names:
        checks.append(RowCheck("multiallelic", alt.str.contains(",", literal=True)))
    elif "alt" in names and "ref" in names:
        is_listed = (effect_allele == pl.col("ref")) | alt.str.split(",").list.contains(effect_allele)
        checks.append(RowCheck("effect_allele_not_ref_or_alt", ~is_listed))
    checks += variant_rows.make_number_checks(role for role in NUMBER_ROLES if role in names)
    checks.append(variant_rows.make_position_check(pl.col("position"), "position"))
    range_roles = [role for role in _RANGES if role in names]
    return [
        *checks,
        *(_make_range_check(role, names[role]) for role in range_roles if role not in _SIZE_ROLES),
        RowCheck("no_statistic", pl.col("best_neg_log10_p").is_null()),
        # An untested variant may have a placeholder for its sample size.
        *(_make_range_check(role, names[role]) for role in range_roles if role in _SIZE_ROLES),
        RowCheck("no_id_or_position", pl.col("rsid").is_null() & pl.col("valid_position").is_null()),
    ]


def _make_range_check(role: str, name: str) -> RowCheck:
    """Return a check that raises for a value of the column `name` outside the valid range of its `role`."""
    low, high, hint = _RANGES[role]
    return RowCheck(
        f"is outside [{low:z,.0f}, {high:,.0f}]",
        ~pl.col(role).is_between(low, high),
        f'{hint.format(name=name)} Otherwise correct the value, or skip the column with columns={{"{role}": None}}.',
        role,
    )


def _select_fields(batch: pl.DataFrame, names: Mapping[str, str], study_size: float | None) -> pl.DataFrame:
    """Return the output fields, for ALT where the file states REF and ALT. `sign` is yet to be applied to `z`."""
    effect_allele, other_allele, is_ref = map(pl.col, ("effect_allele", "other_allele", "is_ref"))
    frequency, p_value, z, n = map(pl.col, ("allele_frequency", "p_value", "z", "n"))
    # An ID's last allele is the effect allele only where the layout or the caller says so.
    has_effect_allele = effect_allele.is_not_null() & bool(names.keys() & {"effect_allele", "alt", "variant"})
    orientation = pl.when(has_effect_allele).then(pl.when(is_ref).then(-1.0).otherwise(1.0))
    output_effect_allele = pl.when(is_ref).then(other_allele).otherwise(effect_allele)
    is_output_frequency = ~is_ref
    if "frequency_allele" in names:
        is_output_frequency = pl.col("frequency_allele") == output_effect_allele
    return batch.select(
        "contig",
        "rsid",
        "fallback_z",
        "fallback_neg_log10_p",
        position="valid_position",
        other_allele=pl.when(is_ref).then(effect_allele).otherwise(other_allele),
        effect_allele=output_effect_allele,
        beta=orientation * pl.col("effect"),
        standard_error=pl.when(pl.col("standard_error").is_finite()).then("standard_error"),
        z="absolute_z",
        orientation=orientation,
        z_sign=z.sign(),
        p_value=pl.when(p_value > 0).then(p_value).otherwise(10.0 ** -pl.col("best_neg_log10_p")),
        neg_log10_p="best_neg_log10_p",
        n=pl.coalesce(
            pl.when(n > 0).then(n), pl.col("n_cases") + pl.col("n_controls"), pl.lit(study_size, pl.Float64)
        ),
        allele_frequency=pl.when(is_output_frequency)
        .then(frequency)
        .when(~is_output_frequency)
        .then(1 - frequency),
    )


def apply_file_wide_rules(rows: VariantRows) -> VariantRows:
    """Set the values that depend on the whole GWAS: the strongest p-values, the signs and numeric alleles."""
    frame = rows.frame
    neg_log10_p, z, beta, z_sign = map(pl.col, ("neg_log10_p", "z", "beta", "z_sign"))
    alleles = pl.col("effect_allele", "other_allele")
    summary = variant_rows.collect_aggregates(
        frame,
        max_neg_log10_p=pl.when(neg_log10_p.is_finite()).then(neg_log10_p).max(),
        min_z_sign=z_sign.min(),
        min_beta=(beta * pl.col("orientation")).min(),
        has_numeric_bases=pl.any_horizontal(alleles.is_in(NUMERIC_BASE_MARKERS)).any(),
    )
    maximum = summary["max_neg_log10_p"] or 0.0
    if _is_lower_limit(frame, maximum):
        is_truncated = (neg_log10_p == maximum) & (pl.col("fallback_z") > z)
        frame = frame.with_columns(
            z=pl.when(is_truncated).then("fallback_z").otherwise(z),
            neg_log10_p=pl.when(is_truncated).then("fallback_neg_log10_p").otherwise(neg_log10_p),
            p_value=pl.when(is_truncated).then(10.0 ** -pl.col("fallback_neg_log10_p")).otherwise("p_value"),
        )
    # A row that says only p = 0 ranks just ahead of all others.
    zero_rank = max(z_scores.UNDERFLOW_NEG_LOG10_P, maximum + 1)
    frame = frame.with_columns(
        z.fill_null(float(z_scores.convert_p_to_z(np.array(zero_rank)))),
        neg_log10_p=pl.when(neg_log10_p.is_finite()).then(neg_log10_p).otherwise(zero_rank),
    )
    # An effect that was rounded to 0 has lost its sign. A z column has none if only the effects are ever negative.
    is_z_signed = (summary["min_z_sign"] or 0) < 0 or (summary["min_beta"] or 0) >= 0
    sign = pl.coalesce(
        pl.when(beta != 0).then(beta.sign()),
        pl.when((z_sign != 0) & is_z_signed).then(z_sign * pl.col("orientation")),
        pl.when((z == 0) & (beta.is_not_null() | z_sign.is_not_null())).then(pl.col("orientation").abs()),
    )
    frame = frame.with_columns(z=z * sign.fill_null(1), is_signed=sign.is_not_null())
    if summary["has_numeric_bases"]:
        frame = frame.with_columns(alleles.replace(NUMERIC_ALLELES))
    return replace(rows, frame=frame.select(_FIELDS))


def _is_lower_limit(frame: pl.LazyFrame, max_neg_log10_p: float) -> bool:
    """Return whether the file's smallest p-value stands in for smaller ones, judged by the rows' z-scores."""
    if max_neg_log10_p < _MIN_TRUNCATED_NEG_LOG10_P:
        return False
    fallback_z = pl.col("fallback_z")
    strongest = frame.filter(pl.col("neg_log10_p") == max_neg_log10_p)
    extremes = variant_rows.collect_aggregates(strongest, low=fallback_z.min(), high=fallback_z.max())
    is_float_limit = 300 <= max_neg_log10_p <= z_scores.UNDERFLOW_NEG_LOG10_P
    return is_float_limit or (extremes["high"] or 0) > 1.05 * (extremes["low"] or 0)
