"""The figures of paper.py."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

COLOURS = {"XP-BLUP": "#d1495b", "GBLUP": "#3a7ca5", "European-trained": "#edae49", "true": "#777777"}
PAPER_CORRELATIONS = {"XP-BLUP": 0.64, "GBLUP": 0.14}  # the paper's mean correlations at δ = 1
# The paper's Tables S1 to S3: real lipids, at the thresholds of the sweep and then with one class.
LIPID_CORRELATIONS = {
    "LDL": [0.18, 0.19, 0.19, 0.19, 0.18, 0.15, 0.095],
    "HDL": [0.22, 0.23, 0.22, 0.21, 0.19, 0.16, 0.086],
    "TG": [0.17, 0.17, 0.17, 0.17, 0.16, 0.15, 0.078],
}
_DELTA_LABEL = "δ, the fraction of causal variants in common"


def save_figures(results: pd.DataFrame, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    overlap, effects = results.query("experiment == 'overlap'"), tabulate_causal_effects(results)
    african = overlap.query("method != 'European-trained'")
    shared = african.query("delta == 1")
    figures = {
        "2": _plot_overlap(overlap, results.query("experiment == 'full'")),
        "3": _plot_effects(effects.query("delta == 0.75")),
        "s1": _plot_untyped(african, results.query("experiment == 'untyped'")),
        "s2": _plot_heritability(pd.concat([shared, results.query("experiment == 'heritability'")])),
        "s3": _plot_effects_by_overlap(effects),
        "threshold": _plot_thresholds(
            results.query("experiment == 'threshold'"), shared.query("method == 'GBLUP'")
        ),
    }
    for name, figure in figures.items():
        figure.savefig(directory / f"paper-{name}.png", dpi=100)


def tabulate_causal_effects(results: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each causal variant of the target population, in each replicate and at each δ."""
    overlap = results.query("experiment == 'overlap'")
    xpblup, baseline = (overlap[overlap["method"] == method] for method in ("XP-BLUP", "GBLUP"))
    columns = {
        "true": xpblup.true_effects,
        "in_c1": xpblup.in_c1,
        "XP-BLUP": xpblup.effects,
        "GBLUP": baseline.effects,
    }
    frame = pd.DataFrame({name: np.concatenate(column.tolist()) for name, column in columns.items()})
    return frame.assign(delta=np.repeat(xpblup["delta"].to_numpy(), xpblup["effects"].map(len)))


def _create_figure(width: float, height: float, *shape: int, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.subplots(*shape, **options)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _draw_boxplots(ax: Axes, results: pd.DataFrame, group_column: str, label: str) -> list[Artist]:
    """Draw test correlations by `group_column` and method, with the upper bound √h²; return the legend handles."""
    ceilings = np.sqrt([subset["heritability"].iloc[0] for _, subset in results.groupby(group_column)])
    levels, methods = (
        np.unique(results[group_column]),
        [name for name in COLOURS if name in set(results["method"])],
    )
    positions = np.arange(len(levels))
    for i, method in enumerate(methods):
        ax.boxplot(
            [subset["r"] for _, subset in results[results["method"] == method].groupby(group_column)],
            positions=positions + 0.25 * (i - (len(methods) - 1) / 2),
            widths=0.21,
            patch_artist=True,
            boxprops={"facecolor": COLOURS[method]},
            medianprops={"color": "black"},
            flierprops={"markersize": 3},
        )
    ceiling = ax.hlines(ceilings, positions - 0.5, positions + 0.5, "grey", "dashed", label="Ceiling")
    ax.set_xticks(positions, [f"{level:g}" for level in levels])
    ax.set(xlabel=label, ylabel="Test correlation", ylim=(-0.08, 1))
    ax.label_outer()
    return [*(Patch(facecolor=COLOURS[method], label=method) for method in methods), ceiling]


def _add_legend(figure: Figure, legend_handles: list[Artist]) -> Figure:
    figure.legend(handles=legend_handles, loc="outside upper center", ncols=4, frameon=False)
    return figure


def _plot_overlap(results: pd.DataFrame, full: pd.DataFrame) -> Figure:
    figure, ax = _create_figure(8, 4.4)
    legend_handles = _draw_boxplots(ax, results, "delta", _DELTA_LABEL)
    labels = [label.get_text() for label in ax.get_xticklabels()]
    ax.axvline(len(labels) - 0.5, color="lightgrey")
    point_estimates = {
        "1\nfull scale": dict(zip(full["method"], full["r"], strict=True)),
        "1\nthe paper": PAPER_CORRELATIONS,
    }
    for label, values in point_estimates.items():
        if values:
            colours = [COLOURS[method] for method in values]
            ax.scatter(
                [len(labels)] * len(values), list(values.values()), c=colours, marker="D", edgecolors="k"
            )
            labels.append(label)
    ax.set_xticks(range(len(labels)), labels)
    ax.set_xlim(-0.5, len(labels) - 0.5)
    return _add_legend(figure, legend_handles)


def _plot_untyped(typed: pd.DataFrame, untyped: pd.DataFrame) -> Figure:
    figure, axes = _create_figure(8, 3.8, 1, 2, sharey=True)
    subsets = {"With": typed[typed["delta"].isin(untyped["delta"])], "Without": untyped}
    for ax, (title, subset) in zip(axes, subsets.items(), strict=True):
        legend_handles = _draw_boxplots(ax, subset, "delta", _DELTA_LABEL)
        ax.set_title(f"{title} the causal variants")
    return _add_legend(figure, legend_handles)


def _plot_heritability(results: pd.DataFrame) -> Figure:
    figure, ax = _create_figure(6, 3.8)
    return _add_legend(figure, _draw_boxplots(ax, results, "heritability", "Heritability, at δ = 1"))


def _draw_histogram(ax: Axes, effects: pd.DataFrame, column: str, in_c1: bool) -> None:
    values = effects.loc[effects["in_c1"] == in_c1, column]
    ax.hist(values, np.linspace(-0.21, 0.21, 42), color=COLOURS[column])
    ax.text(
        0.02,
        0.97,
        f"RMS {np.sqrt((values**2).mean()):.2g}\nn {len(values):,}",
        transform=ax.transAxes,
        va="top",
        size=8,
    )
    ax.set_yticks([])
    ax.margins(y=0.3)
    ax.figure.supxlabel("Effect of a causal variant, per standard deviation of its genotype", size=10)


def _plot_effects(effects: pd.DataFrame) -> Figure:
    figure, axes = _create_figure(6.5, 5, 3, 2, sharex=True)
    for row, column in zip(axes, ("true", "XP-BLUP", "GBLUP"), strict=True):
        _draw_histogram(row[0], effects, column, True)
        _draw_histogram(row[1], effects, column, False)
        row[0].set_ylabel(column.replace("true", "True"))
    axes[0, 0].set_title("In C1")
    axes[0, 1].set_title("Outside C1")
    return figure


def _plot_effects_by_overlap(effects: pd.DataFrame) -> Figure:
    figure, axes = _create_figure(9.5, 4.8, 3, effects["delta"].nunique(), sharex=True)
    rows = {
        "True, in C1": ("true", True),
        "XP-BLUP, in C1": ("XP-BLUP", True),
        "XP-BLUP, outside": ("XP-BLUP", False),
    }
    for row, (label, content) in zip(axes, rows.items(), strict=True):
        row[0].set_ylabel(label)
        for ax, top_axes, (delta, subset) in zip(row, axes[0], effects.groupby("delta"), strict=True):
            _draw_histogram(ax, subset, *content)
            top_axes.set_title(f"δ = {delta:g}")
    return figure


def _plot_thresholds(sweep: pd.DataFrame, baseline: pd.DataFrame) -> Figure:
    figure, (simulation_axes, lipid_axes) = _create_figure(9, 3.5, 1, 2)
    r = pd.concat([sweep, baseline.assign(p_threshold=1.0)]).groupby("p_threshold")["r"]
    labels = [f"{p:.0e}".replace("e-0", "e-") if p < 1 else "GBLUP" for p in r.groups]
    simulation_axes.errorbar(labels, r.mean(), r.std(), marker="o", capsize=3, color=COLOURS["XP-BLUP"])
    for (name, values), style in zip(LIPID_CORRELATIONS.items(), ("o-", "s--", "^:"), strict=True):
        lipid_axes.plot(labels, values, style, color=COLOURS["true"], label=name)
    lipid_axes.legend(frameon=False)
    for ax, title in (
        (simulation_axes, "Simulated at δ = 1: mean and SD"),
        (lipid_axes, "The paper's real lipids"),
    ):
        ax.set(title=title, xlabel="p-value threshold of C1", ylabel="Test correlation", ylim=(0, None))
    return figure
