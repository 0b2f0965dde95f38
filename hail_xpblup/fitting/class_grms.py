"""Computing the GRMs of a cohort's variant classes as BlockMatrices."""

import logging
from collections.abc import Mapping

import numpy as np

from ..errors import InputError
from ..genotypes.cohort import Cohort
from ..runtime import resources
from ..runtime.lazy_hail import hl
from ..variants.classes import ClassRule
from . import execution_plan

logger = logging.getLogger(__name__)


def compute_class_grms(
    cohort: Cohort, rules: Mapping[str, ClassRule], engine: str
) -> dict[str, hl.linalg.BlockMatrix]:
    """Return the GRM of all variants under "all", then the GRM of each class in `rules`."""
    n, m = cohort.shape
    indices_by_class = {"all": np.arange(m)}
    for name, rule in rules.items():
        indices_by_class[name] = rule.match_variants(cohort.variants, cohort.genotypes.build).variant_indices
        if not len(indices_by_class[name]):
            raise InputError(
                f"The class {name!r} has none of the cohort's variants, and so no GRM. Leave it out."
            )
    engine = execution_plan.choose_grm_engine(engine, n, m)
    if engine == "local":
        uncached_count = sum(not cohort.has_grm(indices) for indices in indices_by_class.values())
        resources.require_memory(
            4 * n**2 * uncached_count, f"The GRMs of {n:,} samples", "Use engine='spark'."
        )
    logger.info(f"GRMs on the {engine} engine")
    return {name: cohort.get_block_matrix(indices, engine) for name, indices in indices_by_class.items()}
