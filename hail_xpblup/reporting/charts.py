"""The plots, in Plotly's JSON form: building its Figure objects would take longer than all the rest."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Chart = dict[str, Any]

COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]  # Okabe-Ito palette
GRAY = "#8a939c"
Z95 = 1.96


def format_label(text: object) -> str:
    """Escape `text`, as Plotly interprets HTML tags in labels, including links, and in a notebook TeX too."""
    return html.escape(str(text), quote=False).replace("$", "&#36;")


def round_values(values: ArrayLike, digits: int = 4) -> list[float | None]:
    """Round to `digits` significant digits to shorten the JSON. Non-finite values become None."""
    return [float(f"{x:.{digits}g}") if np.isfinite(x) else None for x in np.asarray(values, float)]


def create_chart(traces: list[dict], x: dict, y: dict, **layout: Any) -> Chart:
    """Return a chart of `traces` in the common style, with the axis settings `x` and `y`."""
    axis = {"gridcolor": "#e8ebee", "zerolinecolor": "#c3c9cf", "automargin": True, "exponentformat": "power"}
    return {
        "data": traces,
        "layout": {
            "height": 320,
            "margin": {"l": 64, "r": 16, "t": 28, "b": 48},
            "font": {"family": "system-ui, sans-serif", "size": 13, "color": "#1f2933"},
            "plot_bgcolor": "white",
            "colorway": COLORS,
            "hovermode": "closest",
            "showlegend": False,
            "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
            "xaxis": {**axis, **x, "title": {"text": x["title"], "standoff": 10}},
            "yaxis": {**axis, **y, "title": {"text": y["title"], "standoff": 10}},
            **layout,
        },
    }


def _build_error_bars(above: ArrayLike, below: ArrayLike | None = None) -> dict[str, Any]:
    """Return Plotly error bars of the lengths `above` and `below`, symmetric if `below` is None."""
    lengths = {"array": round_values(above), "arrayminus": round_values(above if below is None else below)}
    return {"type": "data", "symmetric": False, "thickness": 1.3, "width": 3, **lengths}


def _build_label_axis(labels: Sequence[str]) -> dict[str, Any]:
    """Return a y axis with `labels`, which may repeat, at 0, 1, … from the top."""
    ticks = {"tickvals": list(range(len(labels))), "ticktext": [f"{format_label(text)} " for text in labels]}
    return {"title": "", "range": [len(labels) - 0.5, -0.5], "showgrid": False, "zeroline": False, **ticks}


def plot_variance_components(components: Mapping[str, Mapping[str, float]], titles: Sequence[str]) -> Chart:
    """Plot each variance component, labelled by `titles`, as a bar with its 95% interval, truncated at 0."""
    estimate, error = (
        np.array([value.get(field) for value in components.values()], float)
        for field in ("estimate", "standard_error")
    )
    bars = {
        "type": "bar",
        "orientation": "h",
        "y": list(range(len(titles))),
        "x": round_values(estimate),
        "error_x": _build_error_bars(Z95 * error, np.minimum(Z95 * error, estimate)),
        "marker": {"color": ["#c9ced4" if name == "residual" else "#9ccbe8" for name in components]},
        "hoverinfo": "x",
    }
    y = _build_label_axis(titles)
    return create_chart(
        [bars], {"title": "Variance, with 95% interval"}, y, height=100 + 40 * len(components)
    )


def plot_locfdr_curve(fit: Mapping[str, Any]) -> Chart:
    """Plot the local false discovery rate (FDR) against −log₁₀ p."""
    neg_log10_p, locfdr = np.array(fit["curve"]["neg_log10_p"]), np.exp(fit["curve"]["log_locfdr"])
    visible = slice(int(np.sum((locfdr > 1e-3) & (neg_log10_p < 50))) + 2)  # the rest lies on the axis
    line = {
        "type": "scatter",
        "mode": "lines",
        "x": round_values(neg_log10_p[visible]),
        "y": round_values(locfdr[visible]),
        "hoverinfo": "x+y",
    }
    return create_chart([line], {"title": "−log₁₀ p"}, {"title": "Local FDR", "range": [0, 1.03]})


def plot_locfdr_mixture(fit: Mapping[str, Any]) -> Chart:
    """Plot the expected null and non-null variant counts of each mixture component."""
    noncentrality, weight, null = (
        np.array([component[field] for component in fit["mixture"]])
        for field in ("noncentrality", "weight", "null_weight")
    )
    traces = []
    for name, fraction, color in (("counted as null", null, GRAY), ("non-null", weight - null, COLORS[0])):
        count = fraction * fit["n_variants"]
        visible = count >= 0.5
        points = {"x": round_values(np.sqrt(noncentrality[visible])), "y": round_values(count[visible])}
        marker = {"color": color, "size": 8}
        traces.append({"type": "scatter", "mode": "markers", "name": name, "marker": marker, **points})
    y = {"title": "Variants", "type": "log", "dtick": 1, "exponentformat": "none"}
    return create_chart(traces, {"title": "Expected |z| of the component"}, y, showlegend=True)


def plot_threshold_curve(validation: Mapping[str, Any]) -> Chart:
    """Plot the cross-validated correlation at each threshold, highlighting the best."""
    order = np.argsort(validation["thresholds"])
    threshold, correlation, error, variant_counts = (
        np.array(validation[field], float)[order]
        for field in ("thresholds", "correlation", "standard_error", "n_variants")
    )
    # Evenly spaced: thresholds of 1e-50, 0.01 and 0.05 fit on no one scale.
    ticks = [f"{t:g}<br>({n:,.0f})" for t, n in zip(threshold, variant_counts, strict=True)]
    is_best = np.isclose(threshold, validation["best"], atol=0)
    line = {
        "type": "scatter",
        "mode": "lines+markers",
        "x": ticks,
        "y": round_values(correlation),
        "error_y": _build_error_bars(error),
        "marker": {
            "color": np.where(is_best, COLORS[1], COLORS[0]).tolist(),
            "size": np.where(is_best, 13, 7).tolist(),
            "opacity": 1,
        },
        "hoverinfo": "x+y",
    }
    rule = "locfdr" if validation["rule"] == "locfdr" else "p-value"
    x = {"title": f"{rule} threshold (variants in the class)", "type": "category"}
    return create_chart([line], x, {"title": "Correlation"})


def plot_deciles(bins: Sequence[Mapping[str, Any]], outcome: str) -> Chart:
    """Plot the mean outcome by decile for each score. `outcome` is the title of the y axis."""
    traces = []
    for model in dict.fromkeys(row["model"] for row in bins):
        start, stop, mean, lower, upper = (
            np.array([row[field] for row in bins if row["model"] == model], float)
            for field in ("from_percentile", "to_percentile", "estimate", "lower", "upper")
        )
        traces.append(
            {
                "type": "scatter",
                "mode": "lines+markers",
                "name": format_label(model),
                "x": round_values((start + stop) / 2),
                "y": round_values(mean, 6),
                "error_y": _build_error_bars(upper - mean, mean - lower),
            }
        )
    x = {"title": "Percentile of the score", "range": [0, 100], "dtick": 10}
    return create_chart(traces, x, {"title": outcome}, showlegend=len(traces) > 1, height=380)


def _get_columns(rows: Sequence[Mapping[str, Any]], *fields: str) -> list[np.ndarray]:
    return [np.array([row[field] for row in rows], float) for field in fields]


def plot_calibration(deciles: Sequence[Mapping[str, Any]]) -> Chart:
    """Plot the observed case fraction against the mean predicted risk of each decile, with the diagonal."""
    predicted, observed, lower, upper = _get_columns(deciles, "predicted", "observed", "lower", "upper")
    limits = [0, 1.05 * float(max(predicted.max(), upper.max()))]
    line = {"color": GRAY, "dash": "dash", "width": 1}
    diagonal = {
        "type": "scatter",
        "mode": "lines",
        "x": limits,
        "y": limits,
        "line": line,
        "hoverinfo": "skip",
    }
    points = {
        "type": "scatter",
        "mode": "markers",
        "x": round_values(predicted),
        "y": round_values(observed),
        "error_y": _build_error_bars(upper - observed, observed - lower),
        "marker": {"color": COLORS[0], "size": 8},
        "hoverinfo": "x+y",
    }
    axis = {"range": limits, "tickformat": ".1~%"}
    x, y = {"title": "Mean risk, by decile of risk", **axis}, {"title": "Observed", **axis}
    return create_chart([diagonal, points], x, y, height=360)


def plot_calibration_by_stratum(strata: Sequence[Mapping[str, Any]]) -> Chart:
    """Plot each stratum's observed case fraction and mean predicted risk on one line."""
    predicted, observed, lower, upper = _get_columns(strata, "predicted", "observed", "lower", "upper")
    points = {"type": "scatter", "mode": "markers", "y": list(range(len(strata))), "hoverinfo": "x+name"}
    traces = [
        {
            **points,
            "name": "Observed",
            "x": round_values(observed),
            "error_x": _build_error_bars(upper - observed, observed - lower),
            "marker": {"color": COLORS[0], "size": 8},
        },
        {
            **points,
            "name": "Mean risk",
            "x": round_values(predicted),
            "marker": {"color": COLORS[1], "size": 10, "symbol": "diamond-open", "line": {"width": 2}},
        },
    ]
    x = {"title": "Fraction of cases", "tickformat": ".1~%", "rangemode": "tozero"}
    y = _build_label_axis([row["stratum"] for row in strata])
    return create_chart(traces, x, y, showlegend=True, height=max(360, 100 + 24 * len(strata)))


def plot_distributions(strata: Sequence[Mapping[str, Any]], title: str) -> Chart:
    """Plot a box for each stratum. Where it is too small for a percentile, the next one inwards is drawn."""
    p5, p25, median, p75, p95 = _get_columns(strata, "p5", "p25", "median", "p75", "p95")
    p25, p75 = (np.where(np.isnan(quartile), median, quartile) for quartile in (p25, p75))
    p5, p95 = np.where(np.isnan(p5), p25, p5), np.where(np.isnan(p95), p75, p95)
    statistics = {"lowerfence": p5, "q1": p25, "median": median, "q3": p75, "upperfence": p95}
    traces = []
    for by, color in (("all", GRAY), ("group", COLORS[0]), ("ancestry", COLORS[2])):
        if indices := [i for i, row in enumerate(strata) if row["by"] == by]:
            boxes = {name: round_values(values[indices], 6) for name, values in statistics.items()}
            style = {"line": {"color": color, "width": 1.3}, "width": 0.6, "hoverinfo": "skip"}
            traces.append({"type": "box", "orientation": "h", "y": indices, **boxes, **style})
    y = _build_label_axis([row["stratum"] for row in strata])
    return create_chart(traces, {"title": title}, y, height=100 + 28 * len(strata))
