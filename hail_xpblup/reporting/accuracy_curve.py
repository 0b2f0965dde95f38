"""The plot of expected accuracy against the number of variants."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from plotly.graph_objects import Figure

from ..stats.expected_accuracy.panels import EVEN_PANEL_PREFIX
from .charts import COLORS, GRAY, Z95, create_chart, format_label, round_values


def plot_accuracy_curve(rows: Sequence[Mapping[str, Any]], metadata: Mapping[str, Any]) -> Figure:
    """Plot a line per estimator through the evenly spaced panels, and a diamond for each user-defined panel."""
    rows = sorted(rows, key=lambda row: row["n_variants"])
    traces = []
    for estimator, color in zip(metadata["estimators"], cycle([*COLORS, GRAY])):
        estimator_rows = [row for row in rows if row["estimator"] == estimator]
        curve_rows = [
            row
            for row in estimator_rows
            if row["panel"] == "all" or row["panel"].startswith(EVEN_PANEL_PREFIX)
        ]
        traces.append({**_build_panel_trace(curve_rows, estimator, color), "mode": "lines+markers"})
        if custom_rows := [row for row in estimator_rows if row not in curve_rows]:
            style = {"mode": "markers+text", "textposition": "middle right", "showlegend": False}
            marker = {"color": color, "symbol": "diamond", "size": 11}
            traces.append({**_build_panel_trace(custom_rows, estimator, color), **style, "marker": marker})

    x = {"title": "Variants in the panel", "type": "log", "dtick": "D2", "tickformat": ",d"}
    y = {
        "title": f"Expected correlation with {format_label(metadata['trait'])}, 95% interval",
        "rangemode": "tozero",
    }
    plot = Figure(create_chart(traces, x, y, height=460, showlegend=True))
    line = {"color": GRAY, "dash": "dash", "width": 1}
    ceiling, smallest = metadata["ceiling"]["estimate"], metadata["smallest_panel"]
    plot.add_hline(ceiling, line=line, annotation_text="ceiling √h²", annotation_position="bottom left")
    plot.add_annotation(
        x=np.log10(smallest["n_variants"]),  # annotations take a log axis's own units
        y=smallest["accuracy"],
        text=f"{smallest['n_variants']:,} variants keep {metadata['keep_share']:.0%}",
        ax=0,
        ay=80,
    )
    return plot


def _build_panel_trace(rows: Sequence[Mapping[str, Any]], estimator: str, color: str) -> dict[str, Any]:
    """Return a scatter trace of the panels' accuracies with 95% intervals."""
    errors = np.array([row["standard_error"] for row in rows], float)
    return {
        "type": "scatter",
        "name": estimator,
        "legendgroup": estimator,
        "x": [row["n_variants"] for row in rows],
        "y": round_values([row["accuracy"] for row in rows]),
        "text": [format_label(row["panel"]) for row in rows],
        "error_y": {
            "array": round_values(Z95 * errors),
            "thickness": 1,
            "visible": bool(np.isfinite(errors).any()),
        },
        "marker": {"color": color},
    }
