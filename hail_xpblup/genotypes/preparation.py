"""Reading genotypes into a cohort."""

import logging

from ..errors import InputError
from ..runtime import progress
from ..runtime.spark import should_read_on_spark
from ..variants import frames
from ..variants.classes import ClassRule
from .cohort import Cohort
from .packed.encoding import VariantThresholds
from .sources.base import Genotypes, Thinning

logger = logging.getLogger(__name__)


def pack_cohort(
    genotypes: Genotypes,
    thresholds: VariantThresholds,
    thin: float | None,
    rules: list[ClassRule],
    engine: str,
) -> Cohort:
    """Validate the options and read `genotypes` into a cohort. Thinning keeps the variants of `rules`."""
    if not (0 <= thresholds.min_maf < 0.5 and 0 <= thresholds.min_call_rate <= 1):
        raise InputError(
            f"min_maf must be from 0 to under 0.5, and min_call_rate from 0 to 1, not {thresholds.min_maf} "
            f"and {thresholds.min_call_rate}."
        )
    if thin is not None and not 0 < thin <= 1:
        raise InputError(f"thin is the fraction of variants to keep, above 0 and at most 1, not {thin}.")
    thinning = (
        None
        if thin is None
        else Thinning(thin, frames.concatenate_variants([rule.collect_variants() for rule in rules]))
    )
    cohort = Cohort.from_genotypes(genotypes, thresholds, thinning, should_read_on_spark(engine))
    dropped_counts = progress.format_counts(cohort.dropped)
    logger.info(
        "{:,} samples by {:,} variants".format(*cohort.shape)
        + (f"; left out: {dropped_counts}" if dropped_counts else "")
    )
    return cohort
