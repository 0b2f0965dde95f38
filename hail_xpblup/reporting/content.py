"""The elements of the report, as plain text that `page` escapes, and the formatting of its numbers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .charts import Chart

Metadata = Mapping[str, Any]


@dataclass
class Table:
    header: list[str]
    rows: list[list[str]]
    label_column_count: int = 1  # the columns before the numbers


@dataclass
class Section:
    title: str
    text: str
    plots: dict[str, Chart] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)


def format_number(value: float | None, format_spec: str) -> str:
    """Format `value`, or return a dash if it is missing or not finite."""
    return "–" if value is None or not math.isfinite(value) else format(value, format_spec).rstrip(".")


def format_estimate(value: Metadata, format_spec: str = ".3f") -> str:
    """Format `value` as "estimate ± standard error", with a dash for a missing number."""
    estimate, standard_error = (
        format_number(value.get(name), format_spec) for name in ("estimate", "standard_error")
    )
    return estimate if estimate == "–" else f"{estimate} ± {standard_error}"


def format_interval(value: Metadata, format_spec: str = ".3f", center: str = "estimate") -> str:
    """Format `value` as "center (lower to upper)", or return a dash if its field `center` is missing."""
    estimate, lower, upper = (format_number(value[name], format_spec) for name in (center, "lower", "upper"))
    return estimate if estimate == "–" else f"{estimate} ({lower} to {upper})"
