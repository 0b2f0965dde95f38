"""Separating the scores from the other fields of the result of `score`, such as `risk`."""

from collections.abc import Mapping

import pandas as pd

from ..runtime.lazy_hail import hl
from ..samples.sample_values import NamedValues, ScoreInput, parse_scores

_OTHER_FIELDS = ("risk", "z_score", "percentile", "lower", "upper", "call_rate")


def list_scores(scores: ScoreInput) -> NamedValues:
    """Return the scores by name, without the columns of a score file that hold their other fields."""
    return parse_scores(_drop_other_fields(scores))[0]


def list_field_values(scores: ScoreInput, field: str, name: str = "score") -> NamedValues:
    """Return `field` of each score that has it, under the name that `list_scores` gives that score."""
    if isinstance(scores, hl.Table):
        if field not in scores.row:
            return []
        return list(scores[field].items()) if isinstance(scores[field], Mapping) else [(name, scores[field])]
    if isinstance(scores, pd.DataFrame):
        return [
            (score_name, scores[column])
            for column, (column_field, score_name) in _find_field_columns(scores).items()
            if column_field == field
        ]
    if isinstance(scores, Mapping):
        return [pair for key, item in scores.items() for pair in list_field_values(item, field, str(key))]
    return []


def _drop_other_fields(scores: ScoreInput) -> ScoreInput:
    if isinstance(scores, pd.DataFrame):
        return scores.drop(columns=list(_find_field_columns(scores)))
    if isinstance(scores, Mapping):
        return {name: _drop_other_fields(item) for name, item in scores.items()}
    return scores


def _find_field_columns(frame: pd.DataFrame) -> dict[str, tuple[str, str]]:
    """Return the field and the score's column for each column FIELD beside score, or FIELD.NAME beside [score.]NAME."""
    columns = {}
    for column in map(str, frame.columns):
        field, _, name = column.partition(".")
        candidates = (f"score.{name}", name) if name else ("score",)
        if field in _OTHER_FIELDS and (score_name := next((c for c in candidates if c in frame), None)):
            columns[column] = (field, score_name)
    return columns
