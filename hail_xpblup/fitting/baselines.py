"""The baseline models: GBLUP, and the index variants of a GWAS in the training cohort."""

import logging
from collections import Counter
from typing import Any

import numpy as np

from ..genotypes.cohort import Cohort
from ..genotypes.opening import GenotypeInput
from ..model.table import FORMAT_VERSION, Model, mask_rare_alleles
from ..runtime import progress
from ..runtime.lazy_hail import hl
from ..runtime.spark import should_read_on_spark
from ..stats.evaluation import association
from ..stats.regression import Regression
from . import trait_fit
from .job_checks import check_job
from .jobs import prepare_jobs
from .metadata import describe_samples
from .options import (
    FitOptions,
    Phenotype,
)

logger = logging.getLogger(__name__)


def fit_baselines(
    y: Phenotype, x: GenotypeInput, options: FitOptions, *, p_threshold: float, distance: int
) -> dict[str, hl.Table]:
    """Return the models "gblup" and, if any variant has a p-value under `p_threshold`, "gwas"."""
    engine = options.solver_options.engine
    with prepare_jobs(y, x, options) as (cohort, jobs):
        (job,) = jobs.values()
        trait, sample_indices = job.trait, job.sample_indices
        metadata: dict[str, Any] = {"trait": trait.name, **describe_samples(trait, options.solver_options)}
        gblup_model = trait_fit.fit_job(cohort, check_job(cohort, job, options, {}, {}), options)
        models = {"gblup": gblup_model.to_table()}
        effect, t2, p_value = _run_gwas(
            cohort, sample_indices, trait.y, Regression(trait.fixed.matrix), engine
        )

    hits = cohort.variants.assign(effect=effect, t2=t2)[p_value < p_threshold]
    if hits.empty:
        logger.warning(
            f"no variant has p < {p_threshold:g} in the training cohort, so there is no gwas baseline"
        )
        return models
    selected_indices = association.select_index_variants(
        hits["contig"].to_numpy(), hits["position"].to_numpy(), hits["t2"].to_numpy(), distance
    )
    index_variants = hits.iloc[selected_indices].drop(columns="t2").reset_index(drop=True)
    logger.info(f"gwas: {len(index_variants):,} index variants, of {len(hits):,} with p < {p_threshold:g}")
    dropped = Counter(
        not_significant=len(effect) - len(hits), near_a_stronger_one=len(hits) - len(index_variants)
    )
    metadata = {
        "format_version": FORMAT_VERSION,
        "method": "gwas",
        **metadata,
        "variants": {"n_used": len(index_variants), "dropped": Counter(cohort.dropped) + dropped},
        "provenance": {
            "p_threshold": float(p_threshold),
            "distance": int(distance),
            "pcs": trait.component_count,
        },
    }
    index_variants = mask_rare_alleles(index_variants, cohort.shape[0])
    model = Model(
        index_variants, {"all": index_variants["effect"].to_numpy()}, cohort.genotypes.build, metadata
    )
    return {**models, "gwas": model.to_table()}


def _run_gwas(
    cohort: Cohort, sample_indices: np.ndarray, y: np.ndarray, fixed: Regression, engine: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each variant's effect per allele, t² and p-value, from a linear regression with `fixed`."""
    read_engine = "spark" if should_read_on_spark(engine) else "local"
    z = cohort.standardize(np.arange(cohort.shape[1]), sample_indices, read_engine, np.float64)
    residuals = fixed.compute_residuals(y)
    with progress.show_progress("GWAS"):
        products, sums_of_squares = (
            z.multiply_transposed(np.column_stack([residuals, fixed.basis])),
            z.compute_sums_of_squares("variant"),
        )
    residual_squares = sums_of_squares - np.sum(products[:, 1:] ** 2, axis=1)
    # These variants are constant in the samples, or collinear with the covariates.
    residual_squares[residual_squares < 1e-8 * sums_of_squares] = 0
    effect, t2, p_value = association.compute_linear_tests(
        products[:, 0], residual_squares, residuals @ residuals, fixed.residual_df
    )
    return effect * (z.values[:, 1] - z.values[:, 0]), t2, p_value
