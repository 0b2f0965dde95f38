"""Effects along the genome, at a size that does not grow with the number of variants."""

import re

import numpy as np
import pandas as pd

from .charts import COLORS, GRAY, Chart, create_chart, format_label, round_values

MAX_POINT_COUNT = 500  # the largest effects are drawn as individual points
_BIN_COUNT = 1_500  # more than the plot has pixels
_CONTIG_COLORS = (COLORS[0], GRAY)


def has_frequencies(variants: pd.DataFrame) -> bool:
    return bool(variants["allele_frequency"].notna().all())


def plot_effects(variants: pd.DataFrame) -> Chart | None:
    """Plot the range of the effects per bin and the largest as points. Return None if no variant has a position."""
    effect, position = (variants[name].to_numpy(float) for name in ("effect", "position"))
    if is_standardized := has_frequencies(variants):
        frequency = variants["allele_frequency"].to_numpy(float)
        effect = effect * np.sqrt(2 * frequency * (1 - frequency))
    codes, contigs = pd.factorize(variants["contig"])
    rows = np.flatnonzero((codes >= 0) & np.isfinite(position) & np.isfinite(effect))
    if not len(rows):
        return None
    order = sorted(np.unique(codes[rows]), key=lambda code: _get_contig_sort_key(str(contigs[code])))
    ranks = np.zeros(len(contigs), int)
    ranks[order] = np.arange(len(order))
    rank, effect, position = ranks[codes[rows]], effect[rows], position[rows]

    extents = pd.Series(position).groupby(rank).agg(["min", "max"])
    lengths = (extents["max"] - extents["min"]).to_numpy() + 1
    lengths += 0.1 * lengths.sum() / max(len(order), 25)  # a gap after each
    starts = np.cumsum(lengths) - lengths
    x = (position + (starts - extents["min"].to_numpy())[rank]) / lengths.sum() * _BIN_COUNT

    largest = np.argpartition(-np.abs(effect), min(MAX_POINT_COUNT, len(rows) - 1))[:MAX_POINT_COUNT]
    largest = largest[effect[largest] != 0]  # of a sparse model, these would be an arbitrary few
    is_binned = np.ones(len(rows), bool)
    is_binned[largest] = False
    traces = []
    for parity, color in enumerate(_CONTIG_COLORS):
        has_color = rank % 2 == parity
        top = largest[has_color[largest]]
        traces.append(_build_range_trace(x[is_binned & has_color], effect[is_binned & has_color], color))
        traces.append(_build_point_trace(x[top], effect[top], variants.iloc[rows[top]], color))

    labelled_ranks = np.flatnonzero(lengths > lengths.sum() / 100)
    axis = {
        "title": "Chromosome",
        "tickvals": round_values((starts + lengths / 2)[labelled_ranks] / lengths.sum() * _BIN_COUNT),
        "ticktext": [format_label(re.sub("^chr", "", str(contigs[order[k]]))) for k in labelled_ranks],
        "tickfont": {"size": 10},
        "range": [-0.005 * _BIN_COUNT, 1.005 * _BIN_COUNT],
        "showgrid": False,
        "zeroline": False,
    }
    unit = "standard deviation" if is_standardized else "allele"
    return create_chart(traces, axis, {"title": f"Effect per {unit}"}, height=380)


def _get_contig_sort_key(contig: str) -> tuple:
    """Return a key that sorts contigs as 1, 2, …, 10, …, X, Y, then the rest."""
    name = contig.upper().removeprefix("CHR")
    return (0, int(name), "") if name.isdecimal() else (1 if name in ("X", "Y") else 2, 0, name)


def _build_range_trace(x: np.ndarray, effect: np.ndarray, color: str) -> dict:
    """Return a trace with one vertical segment per bin, spanning its effects and 0."""
    bins = pd.Series(effect).groupby(x.astype(int)).agg(["min", "max"])
    low, high = np.minimum(bins["min"], 0), np.maximum(bins["max"], 0)
    segments = np.column_stack([low, high, np.full(len(bins), np.nan)])  # NaN separates the segments
    return {
        "type": "scatter",
        "mode": "lines",
        "x": np.repeat(bins.index, 3).tolist(),
        "y": round_values(segments.ravel(), 3),
        "line": {"color": color, "width": 1},
        "hoverinfo": "skip",
    }


def _build_point_trace(x: np.ndarray, effect: np.ndarray, variants: pd.DataFrame, color: str) -> dict:
    """Return a trace with one point per variant, labelled with its rsID and locus."""
    names = [
        format_label(f"{'' if pd.isna(row.rsid) else row.rsid} {row.contig}:{row.position:.0f}".strip())
        for row in variants.itertuples()
    ]
    return {
        "type": "scatter",
        "mode": "markers",
        "x": round_values(x, 7),
        "y": round_values(effect),
        "text": names,
        "marker": {"color": color, "size": 4},
        "hoverinfo": "text+y",
    }
