"""Identifying a model's own score among several."""

from collections.abc import Sequence

import numpy as np

from ..errors import InputError
from ..runtime.lazy_hail import hl
from ..samples import sample_values

_MIN_SAME_SCORE_CORRELATION = 1 - 1e-8  # allows for the rounding in a score file


def match_score(scores: sample_values.NamedValues, model_scores: hl.Table) -> str | None:
    """Return the name of the one of `scores` that equals `model_scores` up to a linear map, or None."""
    named_inputs = {"scores": scores, "model": sample_values.parse_scores(model_scores)[0]}
    frames = sample_values.collect_frames(named_inputs, sample_values.get_source_samples(scores[0][1]).ids)
    with np.errstate(invalid="ignore", divide="ignore"):  # a constant score has no correlation
        correlations = frames["scores"].corrwith(frames["model"].iloc[:, 0])
    return correlations.idxmax() if correlations.max() > _MIN_SAME_SCORE_CORRELATION else None


def resolve_score_name(names: Sequence[str], score_name: str | None) -> str:
    """Return `score_name`, which must be among `names`. It may be None if there is only one."""
    if score_name is None and len(names) == 1:
        return names[0]
    if score_name is None or score_name not in names:
        raise InputError(
            f"Cannot tell which score belongs to the model. Set score_name to one of: {', '.join(names)}."
        )
    return score_name
