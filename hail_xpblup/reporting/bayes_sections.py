"""The sections and warnings of the report that only an XP-Bayes model has."""

import math

from . import charts
from .class_titles import describe_gwas, get_class_title
from .content import Metadata, Section, Table, format_estimate, format_interval, format_number

# With an LD reference of a few hundred samples from the GWAS's population, the mean mismatch is 0.01 to 0.02.
_MAX_LD_MISMATCH, _MAX_LD_OUTLIER_FRACTION = 0.1, 0.01
_MAX_ROW_COUNT = 30  # of annotations or published scores; the model's globals have them all
_UNUSED_SCORE_REASONS = {
    "sample_overlap": "trained on the cohort",
    "no_variants": "no variants in the cohort",
    "nonadditive": "not additive",
}


def build_bayes_sections(metadata: Metadata) -> list[Section]:
    """Return the sections on the posterior, and on any annotations and published scores."""
    if not metadata.get("mixture"):
        return []
    sections = [_build_mixture_section(metadata)]
    if annotations := metadata["mixture"].get("annotations"):
        sections.append(_build_annotation_section(annotations))
    if scores := metadata.get("scores"):
        sections.append(_build_published_score_section(scores))
    return sections


def list_ld_warnings(metadata: Metadata) -> list[str]:
    """Return a warning for each GWAS that its LD reference fits badly."""
    warnings = []
    for name, study in metadata.get("mixture", {}).get("studies", {}).items():
        if not (reference := study.get("ld_reference")):
            continue
        outlier_fraction = reference["n_outliers"] / reference["n_variants"]
        if reference["mismatch"] > _MAX_LD_MISMATCH or outlier_fraction > _MAX_LD_OUTLIER_FRACTION:
            warnings.append(
                f"The LD reference fits {describe_gwas(metadata, name)} badly: the mismatch is "
                f"{reference['mismatch']:.2f} and {outlier_fraction:.1%} of the z-scores are outliers, where a good "
                "fit has about 0.01 and 0.1%. The fit discounts them, which costs accuracy. Use a reference of "
                "several hundred samples of the GWAS's ancestry, and check the GWAS's effect alleles."
            )
    return warnings


def _build_mixture_section(metadata: Metadata) -> Section:
    """Return the section on XP-Bayes's posterior, with a row for each GWAS."""
    mixture = metadata["mixture"]
    text = (
        f"{format_estimate(mixture['n_causal'], ',.0f')} variants have effects beyond the polygenic background, "
        f"whose heritability is {format_estimate(mixture['background_heritability'], '.2f')}. "
        "± is one posterior standard deviation."
    )
    if metadata.get("target"):
        text += (
            " The samples outside the target group inform the prior like a GWAS, in the row other_samples."
        )
    header = [
        "GWAS",
        "Variants",
        "Signed",
        "In the LD reference",
        "LD mismatch",
        "Relevance weight",
        "Fraction of heritability",
        "Correlation of effects",
    ]
    rows = [
        [
            get_class_title(metadata, name),
            *(format_number(study.get(key), ",") for key in ("n_variants", "n_signed")),
            format_number(study.get("ld_reference", {}).get("n_variants"), ","),
            format_number(study.get("ld_reference", {}).get("mismatch"), ".3f"),
            format_number(study["trust"], ".2f"),
            *(format_estimate(study[key], ".2f") for key in ("shared_heritability", "effect_correlation")),
        ]
        for name, study in mixture.get("studies", {}).items()
    ]
    return Section("XP-Bayes posterior", text, tables=[Table(header, rows)] if rows else [])


def _build_annotation_section(annotations: list[Metadata]) -> Section:
    """Return the section on the annotations, by descending z-score of their log odds ratio."""

    def get_z_score(annotation: Metadata) -> float:
        log_odds_ratio = annotation["log_odds_ratio"]
        return abs(log_odds_ratio["estimate"]) / max(log_odds_ratio["standard_error"], 1e-12)

    def convert_to_interval(log_odds_ratio: Metadata) -> dict[str, float]:
        estimate, half_width = log_odds_ratio["estimate"], charts.Z95 * log_odds_ratio["standard_error"]
        logs = {"estimate": estimate, "lower": estimate - half_width, "upper": estimate + half_width}
        return {name: math.exp(value) if value < 700 else math.inf for name, value in logs.items()}

    shown = sorted(annotations, key=get_z_score, reverse=True)[:_MAX_ROW_COUNT]
    rows = [
        [
            annotation["name"],
            format_number(annotation["fraction"], ".1%"),
            format_number(annotation["enrichment"], ".2f"),
            format_interval(convert_to_interval(annotation["log_odds_ratio"]), ".2f"),
        ]
        for annotation in shown
    ]
    text = (
        "Enrichment is an annotation's fraction of the causal variants over its fraction of all variants. The odds "
        "ratio of being causal, with its 95% interval, is conditional on the other annotations; for a continuous "
        "annotation it is per two standard deviations."
    )
    if len(shown) < len(annotations):
        text += f" These are the {len(shown)} most significant of {len(annotations):,}."
    return Section(
        "Annotations", text, tables=[Table(["Annotation", "Variants", "Enrichment", "Odds ratio"], rows)]
    )


def _build_published_score_section(scores: list[Metadata]) -> Section:
    """Return the section on the published scores: the largest weights, and the scores that were not used."""
    used = sorted((score for score in scores if score["used"]), key=lambda score: -abs(score["weight"]))
    unused = [score for score in scores if not score["used"]]
    used_rows = [
        [
            score["name"],
            format_number(score["weight"], ".3f"),
            format_number(score["coverage"], ".0%"),
        ]
        for score in used[:_MAX_ROW_COUNT]
    ]
    unused_rows = [
        [score["name"], _UNUSED_SCORE_REASONS.get(score["reason"], str(score["reason"]))]
        for score in unused[:_MAX_ROW_COUNT]
    ]
    text = (
        f"The fit used {len(used):,} of {len(scores):,}. A weight is in standard deviations of the trait per standard "
        "deviation of the score."
    )
    if max(len(used), len(unused)) > _MAX_ROW_COUNT:
        text += f" A table has at most {_MAX_ROW_COUNT} rows, with the largest weights first."
    tables = [
        Table(["Score", "Weight", "Coverage"], used_rows),
        Table(["Not used", "Reason"], unused_rows, 2),
    ]
    return Section("Published scores", text, tables=[table for table in tables if table.rows])
