"""Ancestry normalization of scores: alignment of the inputs, checks, and the result as a Table."""

import logging

import numpy as np
import pandas as pd

from ..errors import InputError
from ..runtime.lazy_hail import hl
from ..samples import sample_values
from ..stats.evaluation import disclosure
from ..stats.evaluation.normalization import normalize_by_ancestry
from ..stats.lmm import design
from ..stats.regression import Regression
from .ancestry import AncestryComponents
from .score_fields import list_scores

logger = logging.getLogger(__name__)

_MIN_SAMPLES_PER_COMPONENT = 10


def normalize_to_table(
    scores: sample_values.ScoreInput,
    components: AncestryComponents,
    reference: sample_values.SampleValues | None,
) -> hl.Table:
    """Return the Table of `normalize_scores`, with means and variances fitted in the `reference` samples."""
    named_scores, has_names = list_scores(scores), sample_values.parse_scores(scores)[1]
    sample_index = sample_values.get_source_samples(named_scores[0][1])
    reference_flags = [] if reference is None else sample_values.parse_single_value(reference, "reference")
    frames = sample_values.collect_frames(
        {"score": named_scores, "components": components.precomputed_columns, "reference": reference_flags},
        sample_index.ids,
    )
    if not (frames["reference"].isna() | frames["reference"].isin([0, 1])).all(axis=None):
        raise InputError("reference must be a Boolean for each sample, such as ~mt.is_case.")

    has_components = components.flag_available(frames["components"])
    if not has_components.all():
        logger.warning(
            "samples without principal components, and so without a score: "
            f"{disclosure.format_count((~has_components).sum())}"
        )
    is_reference = frames["reference"][has_components].eq(1).all(axis=1).to_numpy()
    matrix = components.get_matrix(frames["components"][has_components])
    normalized = {
        name: _normalize_score(name, score.to_numpy(), matrix, is_reference)
        for name, score in frames["score"][has_components].items()
    }
    values = pd.DataFrame(np.nan, range(len(sample_index)), list(normalized))
    values[has_components] = np.column_stack(list(normalized.values()))
    return sample_index.to_table(score=values if has_names else values.iloc[:, 0])


def _normalize_score(
    name: str, score: np.ndarray, components: np.ndarray, is_reference: np.ndarray
) -> np.ndarray:
    """Check that the reference samples can fit the mean and variance of `score`, and return it normalized."""
    is_used = is_reference & ~np.isnan(score)
    min_sample_count = design.MIN_GROUP_SIZE + _MIN_SAMPLES_PER_COMPONENT * components.shape[1]
    if is_used.sum() < min_sample_count:
        raise InputError(
            f"Normalizing {name!r} on {components.shape[1]} components needs {min_sample_count} reference samples "
            "with that score. Use fewer components, or score a reference panel along with your samples."
        )
    components = components[:, np.ptp(components[is_used], axis=0) > 0]
    if (
        not Regression(np.column_stack([np.ones(is_used.sum()), components[is_used]]))
        .compute_residuals(score[is_used])
        .any()
    ):
        raise InputError(f"{name!r} has no variance after adjustment for the components. Leave it out.")
    return normalize_by_ancestry(score, components, is_used)
