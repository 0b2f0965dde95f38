"""The report's content, as plain text that `page` escapes."""

import pandas as pd

from ..stats.evaluation.disclosure import format_count, suppress_small_count
from . import accuracy_sections, bayes_sections, charts, effect_plot
from .class_titles import describe_gwas, get_class_title, is_gwas
from .content import Metadata, Section, Table, format_estimate, format_number

_COVARIATES_PER_TABLE = 6  # the tables are side by side


def build_sections(metadata: Metadata, variants: pd.DataFrame, evaluation: Metadata | None) -> list[Section]:
    """Return the sections that apply. An imported score, for example, has only the plot of its effects."""
    sections = [
        *(accuracy_sections.build_evaluation_sections(evaluation) if evaluation else ()),
        _build_variance_section(metadata) if metadata.get("variance_components") else None,
        *bayes_sections.build_bayes_sections(metadata),
        _build_covariate_section(metadata) if metadata.get("fixed_effects") else None,
        _build_locfdr_section(metadata["locfdr_fit"]) if metadata.get("locfdr_fit") else None,
        _build_threshold_section(metadata["cross_validation"]) if metadata.get("cross_validation") else None,
        _build_effects_section(metadata, variants),
        _build_qc_section(metadata) if metadata.get("variants") else None,
        _build_provenance_section(metadata) if metadata.get("provenance") else None,
    ]
    return [section for section in sections if section]


def build_headlines(
    metadata: Metadata, variants: pd.DataFrame, evaluation: Metadata | None
) -> dict[str, str]:
    """Return the summary figures at the top of the page, by label."""
    headlines = accuracy_sections.build_evaluation_headlines(evaluation) if evaluation else {}
    if total := metadata.get("heritability", {}).get("total"):
        headlines["Heritability, 0/1 scale" if metadata.get("liability") else "Heritability"] = (
            format_estimate(total)
        )
    if metadata.get("liability"):
        headlines["Liability heritability"] = format_estimate(metadata["liability"]["heritability"])
    if metadata.get("people"):
        headlines["Training samples"] = accuracy_sections.format_sample_count(
            metadata["people"]["n_used"], _get_training_case_count(metadata)
        )
    return {**headlines, "Variants": f"{len(variants):,}"}


def _get_training_case_count(metadata: Metadata) -> int | None:
    """Return the number of training cases, or None if it is unknown or there are too few cases or controls."""
    if not metadata.get("liability") or metadata.get("target"):  # `case_share` is then the target group's
        return None
    sample_count = metadata["people"]["n_used"]
    case_count = round(sample_count * metadata["liability"]["case_share"])
    return case_count if suppress_small_count(min(case_count, sample_count - case_count)) else None


def list_warnings(metadata: Metadata, evaluation: Metadata | None) -> list[str]:
    """Return the skipped, overridden or failed checks."""
    warnings = list(evaluation["warnings"]) if evaluation else []
    for name, overlap in metadata.get("overlap", {}).items():
        if not overlap["checked"]:
            warnings.append(
                f"Sample overlap with {describe_gwas(metadata, name)} was not checked: {overlap['reason']}."
            )
        elif overlap["detected"] and not overlap.get("removed"):
            warnings.append(
                f"The training samples seem to be in {describe_gwas(metadata, name)}, which was allowed."
            )
    return warnings + bayes_sections.list_ld_warnings(metadata)


def list_notes(metadata: Metadata) -> list[str]:
    """Return what the fit did to its input that a reader of the figures should know."""
    notes = [
        f"The training samples seem to be in {describe_gwas(metadata, name)}, so the fit subtracted their "
        f"contribution, with the weight {format_estimate(overlap, '.2f')}. Any test samples in that GWAS still inflate "
        "the accuracy."
        for name, overlap in metadata.get("overlap", {}).items()
        if overlap.get("removed")
    ]
    if target := metadata.get("target"):
        notes.append(
            f"The model predicts for the target group of {format_count(target['n_target'])} training samples. The "
            f"other {format_count(target['n_other'])} are auxiliary data. The variance components, the covariates' "
            "effects and any prevalence are those of the target group."
        )
    return notes


def _build_variance_section(metadata: Metadata) -> Section:
    """Return the section on variance components and heritability."""
    components, heritabilities = metadata["variance_components"], metadata.get("heritability", {})
    titles = {name: get_class_title(metadata, name) for name in components}
    at_bound = [
        titles[name] for name, is_at in metadata.get("convergence", {}).get("at_bound", {}).items() if is_at
    ]
    text = "The variance of the trait, after the covariates, by class of variants; ± is one standard error."
    if metadata.get("mixture", {}).get("studies"):
        text += " A GWAS's row has the effects that come from its priors and scores, and the row “all” has the rest."
    if at_bound:
        text += f" At the lower bound, where a standard error is only approximate: {', '.join(at_bound)}."
    if liability := metadata.get("liability"):
        text += f" The liability scale assumes a prevalence of {100 * liability['prevalence']:.3g}%."
    rows = [
        [
            titles[name],
            format_estimate(value, "#.3g"),
            format_estimate(heritabilities[name]) if name in heritabilities else "",
        ]
        for name, value in components.items()
    ]
    plot = {"variance_components": charts.plot_variance_components(components, list(titles.values()))}
    return Section("Variance components", text, plot, [Table(["Class", "Variance", "Heritability"], rows)])


def _build_covariate_section(metadata: Metadata) -> Section:
    """Return the section on the covariates of the fit, and their effects."""
    rows = [
        [name, format_estimate(value, "#.3g")]
        for name, value in metadata["fixed_effects"].items()
        if name != "intercept"
    ]
    if not rows:
        return Section("Covariates of the fit", "The fit reports no covariate or principal component.")
    scale = "on the 0/1 scale" if metadata.get("liability") else "in the trait's units"
    text = f"Effects per unit of the covariate, {scale}; ± is one standard error."
    if pc_count := metadata.get("sample_qc", {}).get("n_pcs"):
        text += f" The fit added {pc_count} principal component{'s' * (pc_count > 1)} (pc)."
    header = ["Covariate", "Effect"]
    tables = [
        Table(header, rows[start : start + _COVARIATES_PER_TABLE])
        for start in range(0, len(rows), _COVARIATES_PER_TABLE)
    ]
    return Section("Covariates of the fit", text, tables=tables)


def _build_locfdr_section(fit: Metadata) -> Section:
    """Return the section on the local false discovery rate fit."""
    text = (
        f"Of the {fit['n_variants']:,} variants of the GWAS, {fit['null_share']:.1%} count as null. "
        f"λ is {fit['lambda_gc']:.2f}"
        + (", and the statistics were divided by it." if fit["correction"] > 1 else ", uncorrected.")
    )
    plots = {"locfdr_curve": charts.plot_locfdr_curve(fit), "locfdr_mixture": charts.plot_locfdr_mixture(fit)}
    return Section("Local false discovery rate", text, plots)


def _build_threshold_section(validation: Metadata) -> Section:
    """Return the section on the cross-validated threshold."""
    text = (
        f"Cross-validation in {validation['n_folds']} folds chose {validation['best']:g}, in orange. "
        "As the best of several, its correlation is a little optimistic. Bars are one standard error."
    )
    return Section("Threshold selection", text, {"threshold_curve": charts.plot_threshold_curve(validation)})


def _build_effects_section(metadata: Metadata, variants: pd.DataFrame) -> Section | None:
    """Return the section on effects along the genome, or None if no variant has a position."""
    plot = effect_plot.plot_effects(variants)
    if plot is None:
        return None
    unit = "standard deviation of the genotype" if effect_plot.has_frequencies(variants) else "allele"
    text = f"In the trait's units, per {unit}."
    if (variants["effect"] != 0).sum() > effect_plot.MAX_POINT_COUNT:
        text += f" The {effect_plot.MAX_POINT_COUNT} largest are points; the band is the range of the rest."
    if ancestry := metadata.get("ancestry"):
        text += (
            f" The top {ancestry['n_components']} principal components explain "
            f"{format_number(ancestry['score_share'], '.1%')} of the score's variance in the training samples."
        )
    return Section("Effects along the genome", text, {"effects": plot})


def _build_qc_section(metadata: Metadata) -> Section:
    """Return the section on the variants and samples used and excluded."""

    variants = metadata["variants"]
    excluded_rows = [
        [f"Excluded: {_format_key(reason)}", f"{n:,}"]
        for reason, n in variants.get("dropped", {}).items()
        if n
    ]
    tables = [Table(["Genotyped variants", "Count"], [["Used", f"{variants['n_used']:,}"], *excluded_rows])]
    if sample_counts := metadata.get("people"):
        excluded_rows = [
            [f"Excluded: {_format_key(reason)}", format_count(n)]
            for reason, n in sample_counts["dropped"].items()
            if n != 0
        ]
        tables.append(
            Table(
                ["Training samples", "Count"],
                [["Used", format_count(sample_counts["n_used"])], *excluded_rows],
            )
        )
    tables += [_build_class_table(metadata, name) for name in metadata.get("classes", {})]
    return Section(
        "Variant and sample QC", "Counts used in the fit, and exclusions by reason.", tables=tables
    )


def _build_class_table(metadata: Metadata, name: str) -> Table:
    """Return the outcomes of matching the GWAS or the list that defines the class `name`."""
    variant_class, title = metadata["classes"][name], get_class_title(metadata, name)
    rule, listed = variant_class["rule"], variant_class.get("listed", {})
    # XP-Bayes uses every variant of a GWAS, so the few that pass the threshold are not its size.
    if metadata.get("mixture") and is_gwas(metadata, name):
        counts = {"Used": listed.get("matched", 0), f"Used, with {rule}": variant_class["n_variants"]}
        counts |= {f"Excluded: {_format_key(key)}": n for key, n in listed.items() if n and key != "matched"}
        header = f"Variants of {title}"
    else:
        label = "In the class" if variant_class.get("used", True) else "In the class (not fitted)"
        counts = {label: variant_class["n_variants"]}
        selected = variant_class.get("selected", {})
        for outcomes, prefix in ((selected, "Selected by the rule"), (listed, "In the whole GWAS")):
            if outcomes is selected or listed != selected:
                counts |= {f"{prefix}: {_format_key(key)}": n for key, n in outcomes.items() if n}
        header = f"{title} ({rule})"
    rows = [[label, f"{n:,}"] for label, n in counts.items()]
    return Table([header, "Count"], rows)


def _format_key(key: str) -> str:
    return key.replace("_", " ")


def _build_provenance_section(metadata: Metadata) -> Section:
    """Return the section on versions, arguments, convergence diagnostics and the checksums of the inputs."""

    def build_table(title: str, values: Metadata) -> Table:
        rows = [
            [name, f"{value:.6g}" if isinstance(value, float) else str(value)]
            for name, value in values.items()
            if isinstance(value, str | int | float)
        ]
        return Table([title, "Value"], rows, 2)

    provenance = metadata["provenance"]
    arguments, checksums = provenance.get("arguments", {}), {}
    for name, checksum in provenance.get("checksums", {}).items():
        if isinstance(checksum, str):
            checksums[name] = checksum
        else:
            checksums |= {f"{name}: {get_class_title(metadata, key)}": checksum[key] for key in checksum}
    run = {name: value for name, value in provenance.items() if arguments.get(name) != value}
    tables = [
        build_table("Run", run),
        build_table("Argument", arguments),
        build_table("Convergence", metadata.get("convergence", {})),
        build_table("Input checksum", checksums),
    ]
    text = "The names are those of the model's globals provenance and convergence."
    for name in metadata.get("classes", {}):
        if (title := get_class_title(metadata, name)) != name:
            text += f" In the model, the class {title} has the key {name}."
    return Section("Provenance and convergence", text, tables=[table for table in tables if table.rows])
