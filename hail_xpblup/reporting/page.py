"""The report as one self-contained HTML page."""

import json
from html import escape
from typing import TYPE_CHECKING

import pandas as pd
from plotly.offline import get_plotlyjs

from ..stats.lmm.design import MIN_GROUP_SIZE
from .content import Metadata, Section, Table
from .sections import build_headlines, build_sections, list_notes, list_warnings

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_METHOD_TITLES = {"xpblup": "XP-BLUP", "gblup": "GBLUP", "xpbayes": "XP-Bayes", "gwas": "GWAS index variants"}
# The browser then blocks every network request, whatever markup a name in the data contains.
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2933; background: white; max-width: 1040px;
       margin: 0 auto; padding: 24px; overflow-wrap: break-word }
h1 { font-size: 26px; margin: 0 0 16px }
h2 { font-size: 19px; margin: 32px 0 4px; padding-top: 16px; border-top: 1px solid #dde1e5 }
p, dt { color: #52606d; margin: 0 0 8px }
footer { margin-top: 32px; font-size: 13px }
dl, .row { display: flex; flex-wrap: wrap; gap: 12px 32px; align-items: flex-start; margin: 8px 0 }
dl { margin-bottom: 16px }
dt { font-size: 13px; margin: 0 }
dd { font-size: 22px; margin: 0 }
.warning { color: #1f2933; background: #fff4e0; border-left: 4px solid #d55e00; padding: 6px 12px }
.note { color: #1f2933; background: #eef5fa; border-left: 4px solid #0072b2; padding: 6px 12px }
.chart { flex: 1 1 380px; min-width: 0; break-inside: avoid }
.table { max-width: 100%; overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: 4px 10px; border-bottom: 1px solid #e8ebee; text-align: left }
th { border-bottom-color: #8a939c }
td.number { white-space: nowrap }
.number { text-align: right }
"""
_PLOT_SCRIPT = """
const charts = JSON.parse(document.getElementById("charts").textContent);
for (const [id, {data, layout}] of Object.entries(charts))
  Plotly.newPlot(id, data, layout,
    {responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]]});
"""


class Report:
    """An HTML report of a model and, optionally, its accuracy in test samples. `report` returns one.

    As the last expression of a notebook cell, it displays the page. It holds aggregates only.

    Attributes
    ----------
    html : str
        The self-contained page, which needs no network connection. Write it as UTF-8.
    figures : dict
        The plots by name, such as "effects" and "deciles", as Plotly figures.
    """

    def __init__(
        self, metadata: Metadata, variants: pd.DataFrame, evaluation: Metadata | None = None
    ) -> None:
        sections = build_sections(metadata, variants, evaluation)
        self._charts = {name: chart for section in sections for name, chart in section.plots.items()}
        method = str(metadata.get("method", "Polygenic score"))
        self._title = _METHOD_TITLES.get(method, method) + (
            f": {metadata['trait']}" if metadata.get("trait") else ""
        )
        summary = "".join(
            f"<div><dt>{escape(name)}</dt><dd>{escape(value)}</dd></div>"
            for name, value in build_headlines(metadata, variants, evaluation).items()
        )
        warnings = "".join(
            f'<p class="{css_class}">{escape(text)}</p>'
            for css_class, texts in (
                ("warning", list_warnings(metadata, evaluation)),
                ("note", list_notes(metadata)),
            )
            for text in texts
        )
        # No "<" is left that could end the script element.
        data = json.dumps(self._charts, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
        self.html = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(self._title)}</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>{escape(self._title)}</h1>
<dl>{summary}</dl>
{warnings}
{"".join(map(_render_section, sections))}
<footer><p>Made by hail-xpblup. Aggregates only, and no group of under {MIN_GROUP_SIZE} samples.</p></footer>
<script type="application/json" id="charts">{data}</script>
<script>{get_plotlyjs()}</script>
<script>{_PLOT_SCRIPT}</script>
</body>
</html>
"""

    @property
    def figures(self) -> dict[str, "Figure"]:
        """The plots by name, as new Plotly figures."""
        from plotly.graph_objects import Figure

        return {name: Figure(chart) for name, chart in self._charts.items()}

    def __repr__(self) -> str:
        return f"<Report of {self._title}>"

    def _repr_html_(self) -> str:
        """Return the page in an iframe, which isolates its styles and its Plotly from the notebook's."""
        return (
            '<iframe title="Report" sandbox="allow-scripts allow-downloads" '
            f'style="width: 100%; height: 800px; border: 0" srcdoc="{escape(self.html)}"></iframe>'
        )


def render_page(metadata: Metadata, variants: pd.DataFrame, evaluation: Metadata | None = None) -> str:
    """Return the HTML for a model's `metadata` and `variants`, and an optional `evaluation`. Write it as UTF-8."""
    return Report(metadata, variants, evaluation).html


def _render_section(section: Section) -> str:
    """Return the HTML of `section`: its title, its text, an empty container for each chart, and its tables."""
    charts = "".join(
        f'<div class="chart" id="{name}" style="height: {chart["layout"]["height"]}px"></div>'
        for name, chart in section.plots.items()
    )
    rows = "".join(
        f'<div class="row">{row}</div>'
        for row in (charts, "".join(map(_render_table, section.tables)))
        if row
    )
    return f"<section><h2>{escape(section.title)}</h2><p>{escape(section.text)}</p>{rows}</section>\n"


def _render_table(table: Table) -> str:
    """Return the HTML of `table`, with each cell escaped and styled as a label or a number."""

    def render_row(cells: list[str], tag: str) -> str:
        css_classes = ("label" if i < table.label_column_count else "number" for i in range(len(cells)))
        tagged = (
            f'<{tag} class="{k}">{escape(cell)}</{tag}>' for k, cell in zip(css_classes, cells, strict=True)
        )
        return f"<tr>{''.join(tagged)}</tr>"

    body = "".join(render_row(row, "td") for row in table.rows)
    return f'<div class="table"><table>{render_row(table.header, "th")}{body}</table></div>'
