"""The tables and the figure of benchmark_accuracy.py, from a DataFrame with one row for each run."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hail_xpblup.simulation.scenarios import SCENARIOS

PEERS = {
    "prscsx": "PRS-CSx",
    "ldpred2": "LDpred2-auto",
    "ldak": "LDAK elastic net",
    "ldpred2_ldak": "LDpred2-auto + LDAK",
}
XPBAYES = {
    "xpbayes_p_values": "XP-Bayes, p-values alone",
    "xpbayes_no_reference": "XP-Bayes, no LD reference",
    "xpbayes": "XP-Bayes",
}
PACKAGE_METHODS = {"gblup": "GBLUP", "xpblup": "XP-BLUP", **XPBAYES}
LABELS = PEERS | PACKAGE_METHODS
_BAR_COLORS = {
    "gblup": "#c4c4c4",
    "xpblup": "#777777",
    "prscsx": "#9cc3de",
    "ldpred2_ldak": "#3a7ca5",
    "xpbayes_no_reference": "#eba3ad",
    "xpbayes": "#c0334a",
}


def format_tables(runs: pd.DataFrame) -> str:
    """Return Markdown tables of R², calibration slope, CPU time and ratios between methods."""
    r2 = _compute_means(runs, "r2")
    seeds = runs.groupby("method")["seed"].unique().map(lambda values: ", ".join(map(str, values)))
    sections = {
        "Mean test R²": format_numbers(r2, 3).assign(seeds=seeds),
        "Slope of phenotype on score": format_numbers(
            _compute_means(runs[runs["method"].isin(PACKAGE_METHODS)], "slope"), 2
        ),
        "CPU seconds": format_numbers(_compute_cpu_times(runs), 0),
        "Ratios, on the seeds that both methods ran": _format_ratios(runs),
    }
    return "\n\n".join(
        f"### {title}\n\n{format_markdown(table)}" for title, table in sections.items() if len(table)
    )


def _compute_means(runs: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return the mean of `column`, methods by scenarios."""
    table = runs.groupby(["method", "scenario"])[column].mean().unstack()
    return table.loc[[m for m in LABELS if m in table.index], [s for s in SCENARIOS if s in table]]


def _compute_cpu_times(runs: pd.DataFrame) -> pd.DataFrame:
    times = _compute_means(runs, "cpu_seconds")
    if "prscsx" in times.index:
        times.loc["PRS-CSx at its default length, extrapolated"] = _compute_means(
            runs, "default_chain_seconds"
        ).loc["prscsx"]
    return times


def _compute_r2_ratio(runs: pd.DataFrame, numerator: str, denominator: str) -> pd.Series:
    """Return the ratio of two methods' mean R² in each scenario, over the seeds that both ran."""
    pairs = runs[runs["method"] == numerator].merge(
        runs[runs["method"] == denominator], on=["scenario", "seed"]
    )
    means = pairs.groupby("scenario")[["r2_x", "r2_y"]].mean()
    return means["r2_x"] / means["r2_y"]


def _iterate_comparisons(runs: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    methods = set(runs["method"])
    if "xpbayes" in methods:
        peer_ratios = {peer: _compute_r2_ratio(runs, "xpbayes", peer) for peer in PEERS if peer in methods}
        if peer_ratios:
            yield "R² of XP-Bayes / the best peer pipeline", pd.DataFrame(peer_ratios).min(axis=1)
        for peer in ("ldpred2_ldak", "prscsx"):
            if peer in peer_ratios:
                yield f"R² of XP-Bayes / {LABELS[peer]}", peer_ratios[peer]
    for method in ("xpbayes_no_reference", "xpbayes_p_values"):
        if {method, "xpblup"} <= methods:
            yield f"R² of {LABELS[method]} / XP-BLUP", _compute_r2_ratio(runs, method, "xpblup")
    if {"xpbayes", "prscsx"} <= methods:
        # PRS-CSx's time does not depend on the trait, so its fastest run is used for every scenario.
        prscsx_seconds, xpbayes_seconds = (
            runs["default_chain_seconds"].min(),
            _compute_means(runs, "cpu_seconds").loc["xpbayes"],
        )
        yield "Time of PRS-CSx at its default length / XP-Bayes", prscsx_seconds / xpbayes_seconds


def _format_ratios(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the comparisons by scenario, with a geometric mean that is blank unless every scenario was run."""
    table = pd.DataFrame(dict(_iterate_comparisons(runs)), index=_compute_means(runs, "r2").columns).T
    log_ratios = np.log(table.reindex(columns=list(SCENARIOS)))
    table["geometric mean of all scenarios"] = np.exp(log_ratios.mean(axis=1, skipna=False))
    return format_numbers(table, 2)


def format_numbers(table: pd.DataFrame, digits: int) -> pd.DataFrame:
    return table.map(lambda value: "" if pd.isna(value) else f"{value:,.{digits}f}")


def format_markdown(table: pd.DataFrame) -> str:
    rows = [["", *table.columns], ["---", *["---:"] * table.shape[1]]]
    rows += [[LABELS.get(name, name), *row] for name, row in table.iterrows()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot_accuracy(runs: pd.DataFrame, path: Path) -> None:
    """Save a plot with a bar for each mean R² and a point for each seed."""
    means = _compute_means(runs, "r2")
    methods = [name for name in _BAR_COLORS if name in means.index] or list(means.index)
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    ax, width = figure.subplots(), 0.82 / len(methods)
    for i, method in enumerate(methods):
        positions = pd.Series(np.arange(means.shape[1]) + (i - (len(methods) - 1) / 2) * width, means.columns)
        ax.bar(
            positions, means.loc[method], 0.92 * width, color=_BAR_COLORS.get(method), label=LABELS[method]
        )
        method_runs = runs[runs["method"] == method]
        ax.plot(positions[method_runs["scenario"]], method_runs["r2"], ".", color="#222222", markersize=3)
    ax.set_xticks(range(means.shape[1]), means.columns)
    ax.set(xlabel="Scenario", ylabel="Test R² in the target population", axisbelow=True)
    ax.grid(axis="y", color="#e8e8e8")
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(methods), frameon=False, columnspacing=1.2)
    figure.savefig(path, dpi=130)
