"""Detect an auxiliary GWAS that includes samples of the training cohort, and correct it or stop the fit."""

import logging
from collections.abc import Collection

import numpy as np
import pandas as pd

from ..errors import InputError
from ..genotypes.cohort import Cohort
from ..samples.alignment import Trait
from ..stats import overlap, overlap_concordance, overlap_removal
from .overlap_weight import CovarianceTest, OverlapResult
from .variant_subsets import create_reader, select_common_variants, select_evenly_spaced

logger = logging.getLogger(__name__)

_MIN_SAMPLE_COUNT = 50  # beyond the number of covariates


def resolve_overlap(
    cohort: Cohort,
    sample_indices: np.ndarray,
    trait: Trait,
    statistics: pd.DataFrame,
    *,
    name: str,
    allow: bool,
    seed: int,
) -> tuple[OverlapResult, pd.DataFrame]:
    """Test whether the GWAS `name` includes the `sample_indices`, and subtract their contribution if so.

    `statistics` is as `ClassMembership.statistics`. Returns the finding, and the statistics to fit with.
    Raises, unless `allow`, for overlap that cannot be removed.
    """
    if min(len(sample_indices), overlap.MAX_SAMPLE_COUNT) - trait.fixed.matrix.shape[1] < _MIN_SAMPLE_COUNT:
        result = OverlapResult(
            reason=f"the cohort has too few samples (under {_MIN_SAMPLE_COUNT} beyond the covariates)"
        )
    else:
        complete = statistics.reindex(range(len(cohort.variants)))
        test = CovarianceTest(cohort, sample_indices, trait, complete, seed)
        result = test.estimate_weight()
        if result.removed:
            statistics = test.subtract_cohort(result.estimate)
        elif not result.checked and (theta := _test_concordance(cohort, sample_indices, trait, complete)):
            result = OverlapResult(checked=True, estimate=theta, detected=True)
        elif not result.checked:
            result.reason += ", which can reveal only a GWAS that consists mostly of this cohort"
    _report_result(result, name, trait.name, allow=allow)
    return result, statistics


def _report_result(result: OverlapResult, name: str, trait_name: str, *, allow: bool) -> None:
    """Log `result` for the GWAS `name`. Raise, unless `allow`, if overlap remains in its statistics."""
    if not result.checked:
        logger.warning(
            f"Sample overlap with the GWAS {name!r} was not checked for {trait_name!r}: {result.reason}. "
            "Confirm that the GWAS excludes this cohort: overlap inflates the heritability and lowers accuracy."
        )
    if not result.detected:
        return
    error = f" (standard error {result.standard_error:.3f})" if result.standard_error else ""
    finding = (
        f"The GWAS {name!r} seems to include samples of this cohort: its z-scores covary with those of "
        f"{trait_name!r} by {result.estimate:.3f}{error} beyond what shared genetics and ancestry explain."
    )
    if result.removed:
        logger.warning(
            f"{finding} The training samples' contribution was subtracted from the statistics. Test the "
            "model only in samples that the GWAS excludes."
        )
        return
    if not result.standard_error:
        obstacle = "the GWAS lacks signed effects at null variants"
    elif abs(result.estimate) > overlap_removal.MAX_WEIGHT:
        obstacle = "the GWAS has hardly any other samples"
    else:
        obstacle = "their weight in the GWAS is too uncertain"
    cause = (
        f"{finding} Their contribution cannot be subtracted, because {obstacle}. The fit would treat their "
        "noise as signal, and overstate its accuracy."
    )
    if not allow:
        raise InputError(
            f"{cause} Remove the shared samples and their close relatives from the cohort, or use a GWAS "
            "without them. To fit anyway, pass allow_overlap=True (--allow-overlap)."
        )
    logger.warning(f"{cause} Continuing, because allow_overlap is set.")


def _test_concordance(
    cohort: Cohort, sample_indices: np.ndarray, trait: Trait, statistics: pd.DataFrame
) -> float:
    """Run the test of `stats.overlap_concordance`, and return its θ."""
    abs_z, sign = statistics["z"].to_numpy(float), statistics["sign"].to_numpy(float)
    limit = min(overlap_concordance.MAX_VARIANTS, overlap_concordance.MAX_ENTRIES // len(sample_indices))
    tested_rows = select_evenly_spaced(select_common_variants(cohort.variants, np.isfinite(abs_z)), limit)
    if not len(tested_rows):
        return 0.0
    control_rows = select_evenly_spaced(
        select_common_variants(cohort.variants, np.ones(len(abs_z), bool)), limit // 2
    )
    rows = np.concatenate([tested_rows, control_rows])
    t, genotypes = overlap_concordance.compute_t_statistics(
        create_reader(cohort, rows, sample_indices), len(rows), trait.y, trait.fixed.matrix
    )
    tested_t, control_t = np.split(t, [len(tested_rows)])
    indices = np.flatnonzero(np.isfinite(tested_t))
    indices = indices[overlap_concordance.prune_by_ld(genotypes[indices])]
    return overlap_concordance.detect_overlap(
        tested_t[indices],
        abs_z[tested_rows[indices]],
        sign[tested_rows[indices]],
        np.nan_to_num(control_t, nan=np.inf),
        len(sample_indices) - trait.fixed.matrix.shape[1] - 1,
    )


def warn_unchecked_classes(class_names: Collection[str]) -> None:
    """Log that the classes `class_names`, which have no summary statistics, are not checked for overlap."""
    if class_names:
        logger.warning(
            f"Sample overlap was not checked for {', '.join(map(repr, class_names))}: a class given as variant "
            "IDs or an expression has no summary statistics to test. If a GWAS selected its variants, confirm "
            "that the GWAS excludes this cohort: overlap inflates the heritability and lowers accuracy."
        )
