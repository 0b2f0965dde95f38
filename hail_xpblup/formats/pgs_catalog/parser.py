"""Scoring files, parsed in batches."""

import csv
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import polars as pl

from ...errors import InputError
from .. import variant_rows
from ..text import WHITESPACE, DelimitedFile, normalize_name
from ..variant_rows import RowCheck, RowWriter, VariantRows
from .writer import EQUALS, UNKNOWN

AUTHOR_POSITION_COLUMNS = ("chr_name", "chr_position")
HARMONISED_POSITION_COLUMNS = ("hm_chr", "hm_pos")

_MULTI_VARIANT_FLAGS = ("is_haplotype", "is_diplotype", "is_interaction")
_FLAGS = ("is_dominant", "is_recessive", *_MULTI_VARIANT_FLAGS)
_DOSAGE_WEIGHTS = ("dosage_0_weight", "dosage_1_weight", "dosage_2_weight")
_WEIGHTS = ("effect_weight", "OR", "HR", *_DOSAGE_WEIGHTS)
_TEXT_COLUMNS = (
    *("rsID", "hm_rsID", "effect_allele", "other_allele", "hm_inferOtherAllele", "weight_type"),
    *("inclusion_criteria", *_FLAGS),
)
_NUMBER_COLUMNS = (*_WEIGHTS, "allelefrequency_effect")
KNOWN_NAMES = frozenset(
    map(
        normalize_name,
        (*_TEXT_COLUMNS, *_NUMBER_COLUMNS, *AUTHOR_POSITION_COLUMNS, *HARMONISED_POSITION_COLUMNS),
    )
)
_TRUE, _FALSE = ["TRUE", "T", "YES", "Y", "1"], ["FALSE", "F", "NO", "N", "0"]
_RATIO = r"(?i)^\s*(OR|HR|RR|(odds|hazards?|risk)[ _-]?ratios?|relative[ _-]risk)\s*(\((OR|HR|RR)\))?\s*$"
_RATIO_HINT = 'If the weights are logarithms already, pass weight_type="beta".'
_IS_SUPPORTED = pl.col("genetic_model") != "unsupported"
_HAS_ID_OR_POSITION = pl.col("rsid").is_not_null() | pl.col("position").is_not_null()


def parse_metadata(file: DelimitedFile) -> dict[str, str]:
    """Return the known values of the #key=value lines, which a spreadsheet may have quoted or padded."""
    metadata = {}
    for line in file.preamble:
        if file.separator not in (WHITESPACE, "\n") and len(line) < csv.field_size_limit():
            cells = next(csv.reader([line], delimiter=file.separator), [])
            line = file.separator.join(filter(None, map(str.strip, cells)))
        if pair := re.fullmatch(r'[\s"]*#\s*(\w+)\s*=(.*)', line):
            metadata[normalize_name(pair[1])] = pair[2].strip().replace(EQUALS, "=")
    return {key: value for key, value in metadata.items() if value.upper() not in ("", UNKNOWN)}


def find_columns(file: DelimitedFile, names: tuple[str, ...]) -> dict[str, int]:
    """Return the index of each of `names` that the file has."""
    header = variant_rows.get_header_names(file)
    return {name: i for name in names if (i := variant_rows.find_column(file, header, name)) is not None}


def parse_scoring_file(
    file: DelimitedFile, position_columns: tuple[str, ...], weight_type: str | None, directory: Path
) -> VariantRows:
    """Parse and check every row. The result reads temporary files in `directory`.

    A row without an ID or a position is kept, so that its weight counts as not covered by any genotypes.
    """
    metadata = parse_metadata(file)
    indices = find_columns(file, _TEXT_COLUMNS + _NUMBER_COLUMNS)
    if len(position_indices := find_columns(file, position_columns)) == 2:
        indices["contig"], indices["raw_position"] = position_indices.values()
    _require_columns(file, set(indices))
    if weight_type is not None:
        indices.pop("weight_type", None)
    is_ratio = bool(re.match(_RATIO, weight_type or metadata.get("weighttype", "")))

    number_roles = (*_NUMBER_COLUMNS, "raw_position")
    column_names = {role: file.names[index] for role, index in indices.items()}
    writer = RowWriter(file, column_names, directory, compress=False)  # a score is read whole, and only once
    checks = _make_checks([role for role in number_roles if role in indices], indices)
    # Editors trim the empty cells at the end of a line, and `variants_number` guards against truncation.
    min_cells = 1 + max(indices[role] for role in number_roles if role in indices)
    batches, roles = (
        file.read_batches(indices.values(), min_cells),
        ((*_TEXT_COLUMNS, "contig"), number_roles),
    )
    for batch in variant_rows.parse_batches(
        batches, file, indices, roles, lambda rows: _add_fields(rows, is_ratio)
    ):
        writer.append(_select_fields(writer.apply_checks(batch, checks)))
    rows = writer.finish()
    _check_whole_file(file.display_name, metadata, rows)
    return replace(rows, frame=rows.frame.drop("ratio"))


def _require_columns(file: DelimitedFile, roles: set[str]) -> None:
    """Raise InputError unless `roles` include an effect allele, a weight, and an rsID or a position."""
    requirements = {
        "effect_allele": "effect_allele" in roles,
        "effect_weight": roles & set(_WEIGHTS[:3]) or roles >= set(_DOSAGE_WEIGHTS),
        "rsID, or chr_name with chr_position": roles & {"rsID", "hm_rsID", "raw_position"},
    }
    if absent := [name for name, is_met in requirements.items() if not is_met]:
        raise InputError(
            f"{file.display_name!r} is no PGS Catalog scoring file: it lacks {absent[0]}. Its columns are "
            f"{', '.join(variant_rows.get_header_names(file))[:300]}. Rename them as the Catalog does."
        )


def _is_set(flag: str) -> pl.Expr:
    return pl.col(flag).str.to_uppercase().is_in(_TRUE).fill_null(False)


def _get_genetic_model() -> pl.Expr:
    """A row is unsupported if its contribution depends on anything but the genotype of one variant."""
    # The Catalog joins the variants of a haplotype with ";", and those of an interaction with "_x_".
    has_several_variants = pl.col("effect_allele").str.contains("(?i);|_x_").fill_null(False)
    is_conditional = pl.col("inclusion_criteria").is_not_null()
    return (
        pl.when(pl.any_horizontal(*map(_is_set, _MULTI_VARIANT_FLAGS), has_several_variants, is_conditional))
        .then(pl.lit("unsupported"))
        .when(_is_set("is_dominant"))
        .then(pl.lit("dominant"))
        .when(_is_set("is_recessive"))
        .then(pl.lit("recessive"))
        .otherwise(pl.lit("additive"))
    )


def _add_fields(batch: pl.DataFrame, is_ratio_by_default: bool) -> pl.DataFrame:
    """Add normalized variant fields, the genetic model and effects to `batch`, taking the log of ratios."""
    is_ratio, effect_weight = pl.col("is_ratio"), pl.col("effect_weight")
    batch = batch.with_columns(
        is_ratio=pl.col("weight_type").str.contains(_RATIO).fill_null(is_ratio_by_default),
        genetic_model=_get_genetic_model(),
    )

    def convert_to_additive(name: str) -> pl.Expr:
        return pl.when(is_ratio).then(pl.col(name).log()).otherwise(name)

    # A column of ratios is unambiguous, while `weight_type` may tell only where the weights came from.
    log_ratio, weight = pl.coalesce("OR", "HR").log(), convert_to_additive("effect_weight")
    weight = pl.when(is_ratio).then(log_ratio.fill_null(weight)).otherwise(weight.fill_null(log_ratio))
    zero_copies, one_copy, two_copies = map(convert_to_additive, _DOSAGE_WEIGHTS)
    is_by_dosage = effect_weight.is_null() & (zero_copies + one_copy + two_copies).is_not_null()
    other_allele = pl.coalesce("other_allele", "hm_inferOtherAllele").str.to_uppercase()
    return batch.with_columns(
        position=variant_rows.convert_position(pl.col("contig"), pl.col("raw_position")),
        rsid=variant_rows.normalize_rsid(pl.coalesce("hm_rsID", "rsID")),
        other_allele=pl.when(~other_allele.str.contains("/", literal=True)).then(other_allele),
        effect_allele=pl.col("effect_allele").str.to_uppercase(),
        effect=pl.when(is_by_dosage).then(one_copy - zero_copies).otherwise(weight),
        allele_frequency=pl.col("allelefrequency_effect").fill_nan(None),
        second_copy_effect=pl.when(is_by_dosage & _IS_SUPPORTED).then(two_copies - one_copy),
        ratio=pl.when(is_ratio & log_ratio.is_null()).then(effect_weight),
    )


def _make_checks(number_roles: list[str], indices: Mapping[str, int]) -> list[RowCheck]:
    """Return the row checks of a scoring file, which raise for invalid values and drop rows with no weight."""
    total_effect = pl.col("effect") + pl.col("second_copy_effect").fill_null(0)
    return [
        *(
            RowCheck(
                "is not a Boolean",
                ~pl.col(flag).str.to_uppercase().is_in(_TRUE + _FALSE),
                "Write True or False.",
                flag,
            )
            for flag in _FLAGS
            if flag in indices
        ),
        *variant_rows.make_number_checks(number_roles, is_required=_IS_SUPPORTED),
        variant_rows.make_position_check(pl.when(_IS_SUPPORTED).then("raw_position"), "raw_position"),
        RowCheck("is a ratio that is not positive", pl.col("ratio") <= 0, _RATIO_HINT, "effect_weight"),
        RowCheck("has a weight that is not finite", ~total_effect.is_finite(), "Correct the weight."),
        RowCheck(
            "is outside [0, 1]",
            ~pl.col("allele_frequency").is_between(0, 1),
            "Give the frequency as a proportion.",
            "allelefrequency_effect",
        ),
        RowCheck(
            "has both is_dominant and is_recessive",
            _is_set("is_dominant") & _is_set("is_recessive"),
            "Keep one.",
        ),
        RowCheck(
            "has no effect allele",
            _IS_SUPPORTED & _HAS_ID_OR_POSITION & pl.col("effect_allele").is_null(),
            "Fill it in.",
        ),
        RowCheck("no_weight", total_effect.is_null()),
    ]


def _select_fields(batch: pl.DataFrame) -> pl.DataFrame:
    """Weights for 0, 1 and 2 copies are, up to a constant, a dominant row plus a recessive row."""
    is_by_dosage = pl.col("second_copy_effect").is_not_null()
    if len(by_dosage := batch.filter(is_by_dosage)):
        dominant = by_dosage.with_columns(genetic_model=pl.lit("dominant"))
        recessive = by_dosage.with_columns(genetic_model=pl.lit("recessive"), effect="second_copy_effect")
        batch = pl.concat([batch.filter(~is_by_dosage), dominant, recessive]).sort(
            "line", maintain_order=True
        )
    return batch.select(
        *("contig", "position", "rsid", "other_allele", "effect_allele"),
        *("effect", "allele_frequency", "genetic_model", "ratio"),
    )


def _check_whole_file(path: str, metadata: Mapping[str, str], rows: VariantRows) -> None:
    """Raise InputError for a wrong declared row count, no ID or position at all, or a mean ratio below 0.5."""
    declared_count = re.sub(r"\D", "", metadata.get("variantsnumber", ""))[:18]
    if declared_count and int(declared_count) != rows.row_count:
        raise InputError(
            f"{path!r} says variants_number={int(declared_count)}, but the count of its rows is "
            f"{rows.row_count}. If it is truncated, download it again; if you edited it, correct that line."
        )
    summary = variant_rows.collect_aggregates(
        rows.frame, mean_ratio=pl.col("ratio").mean(), has_variants=_HAS_ID_OR_POSITION.any()
    )
    if not summary["has_variants"]:
        raise InputError(
            f"No row of {path!r} has an ID or a position. Fill in rsID, or chr_name and chr_position."
        )
    # Scores that count risk alleles have only positive logarithms, which lie near 0 and not near 1.
    if (mean := summary["mean_ratio"]) is not None and mean < 0.5:
        raise InputError(f"{path!r} calls its weights ratios, but their mean is {mean:.2g}. {_RATIO_HINT}")
