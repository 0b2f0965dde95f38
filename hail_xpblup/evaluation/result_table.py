"""Converting an evaluation between Python values and the Table that `evaluate` returns."""

from typing import Any

from ..errors import InputError
from ..model.table import convert_structs
from ..runtime.conversion import convert_to_expression
from ..runtime.driver_results import EVALUATIONS
from ..runtime.lazy_hail import hl

# The globals that may be empty, so that their type cannot be inferred.
_ARRAY_TYPES = {
    "comparisons": (
        "array<struct{group: str, model: str, versus: str, metric: str, "
        "estimate: float64, lower: float64, upper: float64, p_value: float64}>"
    ),
    "calibration": (
        "array<struct{model: str, by: str, stratum: str, n: int32, n_cases: int32, "
        "predicted: float64, observed: float64, lower: float64, upper: float64, p_value: float64}>"
    ),
    "distributions": (
        "array<struct{model: str, field: str, by: str, stratum: str, n: int32, mean: float64, sd: float64, "
        "p5: float64, p25: float64, median: float64, p75: float64, p95: float64}>"
    ),
    "covariates": "array<str>",
    "warnings": "array<str>",
}


def create_result_table(result: dict[str, Any]) -> hl.Table:
    """Return the result of `evaluate_scores` as a Table keyed by group and model."""
    fields = dict(result)
    rows = _make_struct_array(fields.pop("accuracy"))
    ht = hl.Table.parallelize(rows, key=["group", "model"]).select_globals(
        **{name: hl.literal(fields.pop(name), dtype) for name, dtype in _ARRAY_TYPES.items()},
        deciles=_make_struct_array(fields.pop("deciles")),
        dropped=hl.struct(
            **{reason: hl.literal(count, hl.tint32) for reason, count in fields.pop("dropped").items()}
        ),
        **convert_to_expression(fields),
    )
    EVALUATIONS[ht] = result
    return ht


def collect_result(ht: hl.Table) -> dict[str, Any]:
    """Invert `create_result_table`."""
    if not isinstance(ht, hl.Table) or "deciles" not in ht.globals:
        raise InputError("evaluation must be the Table that xp.evaluate returned.")
    return EVALUATIONS.get(ht) or convert_structs({**hl.eval(ht.globals), "accuracy": ht.collect()})


def _make_struct_array(rows: list[dict[str, Any]]) -> hl.expr.ArrayExpression:
    return hl.literal(rows, hl.tarray(convert_to_expression(rows[0]).dtype))
