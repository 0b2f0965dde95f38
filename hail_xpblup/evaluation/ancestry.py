"""Principal components of test samples, precomputed or computed from their genotypes."""

from contextlib import ExitStack
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from ..fitting.principal_components import compute_from_genotypes
from ..genotypes.cohort import Cohort
from ..genotypes.opening import GenotypeInput, as_genotypes, open_source
from ..genotypes.packed.encoding import VariantThresholds
from ..genotypes.preparation import pack_cohort
from ..runtime import hail_internals, progress
from ..runtime.defaults import EVALUATION_PC_COUNT, MIN_CALL_RATE, MIN_MAF
from ..runtime.lazy_hail import hl
from ..runtime.spark import should_read_on_spark
from ..samples import sample_values
from .input_types import PcInput

_MAX_VARIANTS = 100_000  # as many as an LD-pruned array has


class AncestryComponents:
    """The arguments `x` and `pcs`: either `given` columns, or a `count` to compute from the genotypes."""

    def __init__(self, x: GenotypeInput | None, pcs: PcInput) -> None:
        self.precomputed_columns: sample_values.NamedValues = []
        self.count = 0
        if pcs is None or isinstance(pcs, Integral):
            self.count = int(pcs) if pcs is not None else 0 if x is None else EVALUATION_PC_COUNT
            if not 0 <= self.count <= 100:
                raise InputError(f"pcs must be from 0 to 100, not {pcs}.")
            if self.count and x is None:
                raise InputError("To compute principal components, give the genotypes as x (--genotypes).")
        elif x is not None:
            raise InputError("Give the principal components, or genotypes to compute them from, not both.")
        else:
            self.precomputed_columns = _parse_precomputed(pcs)
        self._x: Any = open_source(x) if self.count and x is not None else None

    def __len__(self) -> int:
        return self.count or len(self.precomputed_columns)

    def flag_available(self, precomputed: pd.DataFrame) -> np.ndarray:
        """Return whether each sample has components, or genotypes. `precomputed` holds the collected `self.given`."""
        if not self.count:
            return precomputed.notna().all(axis=1).to_numpy()
        has_genotypes = precomputed.index.isin(as_genotypes(self._x).sample_index.ids)
        if not has_genotypes.any():
            raise InputError(
                "No samples in common between the scores and x. Give the scored samples' genotypes."
            )
        return has_genotypes

    def get_matrix(self, precomputed: pd.DataFrame) -> np.ndarray:
        """Return the samples-by-components matrix for the rows of `precomputed`."""
        if not self.count:
            return precomputed.to_numpy(float)
        genotypes = as_genotypes(self._x)
        sample_indices = genotypes.sample_index.ids.get_indexer(precomputed.index)
        with ExitStack() as stack:
            cohort = self._x
            if not isinstance(cohort, Cohort):
                selected = genotypes.select_samples(np.sort(sample_indices))
                thresholds = VariantThresholds(MIN_MAF, MIN_CALL_RATE)
                thin = selected.choose_thin(20 * _MAX_VARIANTS)  # most imputed variants are too rare
                cohort = stack.enter_context(pack_cohort(selected, thresholds, thin, [], "auto"))
                sample_indices = cohort.genotypes.sample_index.ids.get_indexer(precomputed.index)
            return compute_components(cohort, sample_indices, self.count, "auto")


def compute_components(cohort: Cohort, sample_indices: np.ndarray, count: int, engine: str) -> np.ndarray:
    """Return the top `count` components of the samples, from evenly spaced variants."""
    variant_count = cohort.shape[1]
    if 2 * count > min(variant_count, len(sample_indices)):
        raise InputError(f"{count} principal components need {2 * count} samples and variants. Lower pcs.")
    variant_indices = np.linspace(0, variant_count - 1, min(variant_count, _MAX_VARIANTS)).round().astype(int)
    z = cohort.standardize(
        variant_indices, sample_indices, "spark" if should_read_on_spark(engine) else "local", np.float32
    )
    with progress.show_progress("Principal components"):
        return compute_from_genotypes(z, count)


def _parse_precomputed(pcs: PcInput) -> sample_values.NamedValues:
    """Return precomputed components as named columns. An array field gives one column per element."""
    if isinstance(pcs, hl.expr.ArrayExpression) and (source := hail_internals.get_source(pcs)) is not None:
        aggregate = source.aggregate_cols if isinstance(source, hl.MatrixTable) else source.aggregate
        length = aggregate(hl.agg.min(hl.len(pcs))) or 0
        return [(f"pc{i + 1}", pcs[i]) for i in range(length)]
    if isinstance(pcs, hl.Table | hl.MatrixTable | np.ndarray | str | float):
        raise InputError(
            "pcs must be a number, an array field such as `scores` of hl.hwe_normalized_pca, a list of fields, "
            "or a DataFrame indexed by sample."
        )
    return sample_values.parse_covariates(pcs)
