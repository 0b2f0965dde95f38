"""The models that XP-BLUP is measured against. Neither uses an auxiliary GWAS."""

from ..errors import InputError
from ..fitting.baselines import fit_baselines
from ..fitting.jobs import has_multiple_traits
from ..fitting.options import Covariates, FitOptions, Pcs, Phenotype, SolverOptions
from ..genotypes.opening import GenotypeInput
from ..runtime.lazy_hail import hl
from ..variants.classes import GENOME_WIDE


def baselines(
    y: Phenotype,
    x: GenotypeInput,
    covariates: Covariates = (),
    *,
    pcs: Pcs = SolverOptions.pcs,
    p_threshold: float = GENOME_WIDE,
    distance: int = 250_000,
    engine: str = SolverOptions.engine,
) -> dict[str, hl.Table]:
    """Fit the baselines of the XP-BLUP paper to the training cohort.

    Examples
    --------
    >>> models = {"xpblup": effects, **xp.baselines(mt.ldl, cohort, [mt.age, mt.is_female])}
    >>> scores = xp.score(test.GT, models)
    >>> xp.evaluate(test.ldl, {"models": scores, "age": test.age, "bmi": test.bmi}, x=test.GT)

    Notes
    -----
    The GWAS is a linear regression on each variant and the covariates, as in `hl.linear_regression_rows`.
    Its index variants are the strongest, then in turn the strongest at least `distance` from all before.
    Each has its GWAS estimate as its effect.

    Parameters
    ----------
    y, x, covariates, pcs, engine
        As for `xpblup`. For other thresholds on frequency and call rate, give a prepared cohort.
    p_threshold
        The exclusive upper bound on an index variant's p-value.
    distance
        The minimum distance between index variants, in base pairs.

    Returns
    -------
    Models for `score`: "gblup", the one-class model, and "gwas", the index variants. If no variant is
    significant there is no "gwas", and a warning says so.
    """
    if not 0 < p_threshold <= 1 or distance < 0:
        raise InputError("p_threshold must be above 0 and at most 1, and distance at least 0.")
    if has_multiple_traits(y):
        raise InputError("baselines takes one trait. Call it once for each.")
    options = FitOptions(covariates=covariates, solver_options=SolverOptions(pcs=pcs, engine=engine))
    return fit_baselines(y, x, options, p_threshold=p_threshold, distance=distance)
