"""The argument `target`: the samples, within a mixed cohort, for whom a model is to predict."""

from typing import TypeAlias

import numpy as np
import pandas as pd

from ..errors import InputError
from ..runtime.lazy_hail import hl
from . import id_lists, sample_values

TargetInput: TypeAlias = sample_values.SampleValues | id_lists.IdList


def resolve_target(target: TargetInput, sample_ids: pd.Index) -> np.ndarray:
    """Return whether each of `sample_ids` is in `target`. A sample with a missing value is not."""
    if isinstance(target, pd.Series) and pd.api.types.infer_dtype(target) == "string":
        target = target.dropna().tolist()
    if not isinstance(target, hl.expr.Expression | pd.Series):
        return sample_ids.isin(id_lists.resolve_sample_list("target", target, sample_ids))
    if isinstance(target, pd.Series) and pd.api.types.infer_dtype(target) == "boolean":
        target = target.astype("boolean")
    (column,) = sample_values.collect_values(sample_values.parse_single_value(target, "target"), None)
    if column.dtype.kind != "f" or not column.dropna().isin([0, 1]).all():
        raise InputError(
            "target must be Boolean, as in mt.ancestry == 'afr', or be a list or file of sample IDs."
        )
    return (sample_values.align_column("target", column, sample_ids, "samples used") == 1).to_numpy()
