"""The sections of the report, and the tables of the command line, about a result of `evaluate`."""

from ..stats.evaluation.calibration import RISK_DECILES
from ..stats.evaluation.disclosure import ALL_SAMPLES_LABEL, POOLED_GROUP_LABEL, format_count
from ..stats.lmm.design import MIN_GROUP_SIZE
from . import charts
from .content import Metadata, Section, Table, format_interval, format_number

_METRIC_TITLES = {
    "r2": "R²",
    "liability_r2": "Liability R²",
    "auc": "AUC",
    "correlation": "Correlation",
    "calibration_slope": "Slope",
}
_ODDS_RATIO_TITLES = {
    "odds_ratio_per_sd": "Odds ratio per SD",
    "odds_ratio_top_5_percent": "Odds ratio, top 5% against the rest",
}


def build_evaluation_sections(evaluation: Metadata) -> list[Section | None]:
    """Return the sections on the test samples, with None for one that does not apply."""
    return [
        _build_accuracy_section(evaluation),
        _build_odds_ratio_section(evaluation),
        _build_calibration_section(evaluation),
        _build_distribution_section(evaluation),
    ]


def build_evaluation_headlines(evaluation: Metadata) -> dict[str, str]:
    """Return the main figures of the model's own score in all test samples, by label."""
    name = evaluation["score_name"]
    row = next(
        row for row in evaluation["accuracy"] if (row["group"], row["model"]) == (ALL_SAMPLES_LABEL, name)
    )
    label = "Test R²" if evaluation["n_pcs"] else "Test R², no principal components"
    headlines = {label if name == "score" else f"{label}: {name}": format_interval(row["r2"])}
    if "odds_ratio_per_sd" in row:
        headlines["Odds ratio per SD"] = format_interval(row["odds_ratio_per_sd"], ".2f")
    return {**headlines, "Test samples": format_sample_count(row["n"], row.get("n_cases"))}


def format_sample_count(sample_count: int, case_count: int | None) -> str:
    return format_count(sample_count) + ("" if case_count is None else f" ({format_count(case_count)} cases)")


def build_evaluation_tables(evaluation: Metadata) -> list[Table]:
    """Return the tables that the command line prints."""
    return [
        *_build_accuracy_tables(evaluation),
        *_build_odds_ratio_tables(evaluation),
        *_build_calibration_tables(evaluation["calibration"]),
    ]


def _create_tables(header: list[str], rows: list[list[str]], label_column_count: int) -> list[Table]:
    """Return a list of one table, or an empty list if there are no `rows`.

    The first two columns are the group and the score. Each is omitted if it has only its default value.
    """
    omitted = [
        index
        for index, default in enumerate((ALL_SAMPLES_LABEL, "score"))
        if all(row[index] == default for row in rows)
    ]
    header, *rows = ([cell for i, cell in enumerate(row) if i not in omitted] for row in (header, *rows))
    return [Table(header, rows, label_column_count - len(omitted))] if rows else []


def _build_accuracy_tables(evaluation: Metadata) -> list[Table]:
    """Return the tables of accuracy and of R² differences."""
    first_row = evaluation["accuracy"][0]
    counts = {name: title for name, title in (("n", "Samples"), ("n_cases", "Cases")) if name in first_row}
    metrics = {name: title for name, title in _METRIC_TITLES.items() if name in first_row}
    if evaluation["is_binary"]:  # on the 0/1 scale these say less than the odds ratios and the calibration
        del metrics["correlation"], metrics["calibration_slope"]
    rows = [
        [
            row["group"],
            row["model"],
            *(format_count(row[name]) for name in counts),
            *(format_interval(row[name]) for name in metrics),
        ]
        for row in evaluation["accuracy"]
    ]
    differences = [
        [row["group"], row["model"], row["versus"], format_interval(row), _format_p_value(row["p_value"])]
        for row in evaluation["comparisons"]
        if row["metric"] == "r2"
    ]
    return [
        *_create_tables(["Group", "Score", *counts.values(), *metrics.values()], rows, 2),
        *_create_tables(["Group", "Score", "Versus", "Difference in R²", "p"], differences, 3),
    ]


def _format_p_value(p_value: float) -> str:
    return "< 1e-16" if p_value < 1e-16 else format_number(p_value, ".2g")


def _build_accuracy_section(evaluation: Metadata) -> Section:
    """Return the section on test accuracy: the decile plot and the metrics."""
    text = f"{evaluation['adjustment']} R² is incremental, and confidence intervals are 95%."
    if not evaluation["is_binary"]:
        text += " The slope is that of the trait on the score, and is 1 for a calibrated score."
    if any(row["to_percentile"] - row["from_percentile"] > 11 for row in evaluation["deciles"]):
        text += " Deciles with too few samples are merged."
    if any(row["group"] == POOLED_GROUP_LABEL for row in evaluation["accuracy"]):
        text += f" {POOLED_GROUP_LABEL} pools small groups and unlabelled samples."
    outcome = "Case fraction" if evaluation["is_binary"] else "Mean of the trait"
    if evaluation["n_pcs"] or evaluation["covariates"]:
        outcome += ", adjusted"
    plot = charts.plot_deciles(evaluation["deciles"], outcome)
    return Section(
        "Accuracy in the test samples", text, {"deciles": plot}, _build_accuracy_tables(evaluation)
    )


def _build_odds_ratio_tables(evaluation: Metadata) -> list[Table]:
    rows = [
        [row["group"], row["model"], *(format_interval(row[name], ".2f") for name in _ODDS_RATIO_TITLES)]
        for row in evaluation["accuracy"]
        if "odds_ratio_per_sd" in row
    ]
    return _create_tables(["Group", "Score", *_ODDS_RATIO_TITLES.values()], rows, 2)


def _build_odds_ratio_section(evaluation: Metadata) -> Section | None:
    """Return the section on odds ratios, or None for a quantitative trait."""
    if not (tables := _build_odds_ratio_tables(evaluation)):
        return None
    text = (
        "From logistic regression with the same adjustment, and 95% confidence intervals. The standard deviation "
        "(SD) and the top 5% are those of the adjusted score within each group."
    )
    if any("–" in row[-2:] for row in tables[0].rows):
        text += f" A dash marks an odds ratio that is undefined, or rests on under {MIN_GROUP_SIZE} cases or controls."
    return Section("Odds ratios", text, tables=tables)


def _build_calibration_tables(calibration: list[Metadata]) -> list[Table]:
    """Return the table of predicted and observed risk in all samples, by group and by ancestry."""
    rows = [
        [
            row["stratum"],
            row["model"],
            *(format_count(row[name]) for name in ("n", "n_cases")),
            format_number(row["predicted"], ".1%"),
            format_interval(row, ".1%", "observed"),
        ]
        for row in calibration
        if row["by"] != RISK_DECILES
    ]
    return _create_tables(["Group", "Score", "Samples", "Cases", "Mean risk", "Observed"], rows, 2)


def _build_calibration_section(evaluation: Metadata) -> Section | None:
    """Return the section on the calibration of the model's own risk, or None if it has none."""
    rows = [row for row in evaluation.get("calibration", ()) if row["model"] == evaluation["score_name"]]
    if not rows:
        return None
    text = (
        "The mean predicted risk and the observed fraction of cases, with its 95% confidence interval. A calibrated "
        "risk lies on the diagonal."
    )
    if prevalence := evaluation["prevalence"]:
        text += f" Cases and controls are weighted to a prevalence of {100 * prevalence:.3g}%."
    deciles = [row for row in rows if row["by"] == RISK_DECILES]
    strata = [row for row in rows if row["by"] in ("group", "ancestry")]
    plots = {}
    if deciles:
        plots["calibration"] = charts.plot_calibration(deciles)
    if strata:
        plots["calibration_by_group"] = charts.plot_calibration_by_stratum(strata)
    tables = _build_calibration_tables([{**row, "model": "score"} for row in rows])
    return Section("Calibration of risk", text + _explain_quintiles(rows), plots, tables)


def _build_distribution_section(evaluation: Metadata) -> Section | None:
    """Return the section on the model's own score by group and ancestry, or None if there are no such strata."""
    rows = [row for row in evaluation.get("distributions", ()) if row["model"] == evaluation["score_name"]]
    if all(row["by"] == "all" for row in rows):
        return None
    text = (
        "Boxes span the quartiles, and whiskers the 5th to the 95th percentile where a group has 200 samples. A raw "
        "score differs between ancestries even where the trait does not."
    )
    plots = {}
    for field, title in (("score", "Score"), ("z_score", "Ancestry-adjusted z-score")):
        if field_rows := [row for row in rows if row["field"] == field]:
            plots[f"{field}_distribution"] = charts.plot_distributions(field_rows, title)
    return Section("Score distributions", text + _explain_quintiles(rows), plots)


def _explain_quintiles(rows: list[Metadata]) -> str:
    """Return a sentence that defines the labels of the ancestry strata, if `rows` has any."""
    has_quintiles = any(row["by"] == "ancestry" for row in rows)
    return (
        " PC1 rows are ranges of percentiles of the test samples' first principal component." * has_quintiles
    )
