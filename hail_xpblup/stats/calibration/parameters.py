"""The parameters of a model's calibration, and their conversion to and from the global `calibration`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from .ancestry import AncestrySpace
from .distribution import ScoreDistribution, VarianceModel
from .risk import RiskModel

LOADING_UNIT = (
    0.01  # loadings are stored as integers; the rounding moves a score's mean by 0.003 standard deviations
)


@dataclass
class Calibration:
    """The field names, at every depth, are stored keys."""

    effect_sums: np.ndarray  # the result of `compute_effect_sums` for the fitted model
    ancestry: AncestrySpace
    score: ScoreDistribution
    genotype_variance: VarianceModel  # the mean square of standardized genotypes around their ancestry's mean
    error_mean: float  # of the genetic value minus the score: 0 unless cases were over-sampled
    error_variance: float  # of the same, per unit of genotype variance
    risk: RiskModel | None

    def to_dict(self) -> dict[str, Any]:
        return _encode(self)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Calibration":
        return _decode(values, cls)


def compute_effect_sums(effect: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """Return two sums that change if a model's rows are filtered, or its effects or frequencies edited."""
    return np.array([np.nansum(effect * frequency), np.nansum(2 * frequency * (1 - frequency) * effect**2)])


def _encode(value: Any) -> Any:
    """Convert dataclasses to dicts and arrays to lists, at any depth."""
    if is_dataclass(value):
        return {field.name: _encode(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, list):
        return [_encode(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _decode(value: Any, annotation: Any) -> Any:
    """Invert `_encode` for a value whose type is `annotation`."""
    if value is None:
        return None
    if get_origin(annotation) is list:
        return [_decode(item, get_args(annotation)[0]) for item in value]
    if type(None) in get_args(annotation):
        return _decode(value, get_args(annotation)[0])
    if isinstance(annotation, type) and is_dataclass(annotation):
        return annotation(
            **{name: _decode(value[name], hint) for name, hint in get_type_hints(annotation).items()}
        )
    return np.array(value, float) if annotation is np.ndarray else value
