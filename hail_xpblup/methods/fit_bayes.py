"""XP-Bayes."""

from ..fitting import pipeline
from ..fitting.annotations import AnnotationInput
from ..fitting.options import (
    Classes,
    Covariates,
    FitOptions,
    FixedScores,
    FixedVariants,
    LdReferenceInput,
    Pcs,
    Phenotypes,
    Prevalence,
    Scores,
    SolverOptions,
    Sumstats,
    Threshold,
    ThresholdOptions,
)
from ..genotypes.opening import GenotypeInput
from ..runtime.defaults import MIN_CALL_RATE, MIN_MAF
from ..runtime.filesystem import PathLike
from ..samples.target import TargetInput


def xpbayes(
    y: Phenotypes,
    x: GenotypeInput,
    covariates: Covariates = (),
    *,
    sumstats: Sumstats | None = None,
    ld_reference: LdReferenceInput | None = None,
    annotations: AnnotationInput | None = None,
    scores: Scores | None = None,
    target: TargetInput | None = None,
    p_threshold: Threshold = None,
    locfdr: Threshold = None,
    genomic_control: bool = ThresholdOptions.genomic_control,
    n_folds: int = ThresholdOptions.n_folds,
    tiers: int = ThresholdOptions.tiers,
    tier_by: str = ThresholdOptions.tier_by,
    chain_file: str | None = None,
    classes: Classes | None = None,
    fixed_variants: FixedVariants | None = None,
    fixed_scores: FixedScores | None = None,
    prevalence: Prevalence | None = None,
    pcs: Pcs = SolverOptions.pcs,
    allow_overlap: bool = FitOptions.allow_overlap,
    min_maf: float = MIN_MAF,
    min_call_rate: float = MIN_CALL_RATE,
    thin: float | None = None,
    engine: str = SolverOptions.engine,
    seed: int = SolverOptions.seed,
    n_chains: int | None = None,
    max_iterations: int = SolverOptions.max_iterations,
    checkpoint: PathLike | None = None,
) -> pipeline.Models:
    """Learn sparse variant effects in the target cohort, with informative priors from auxiliary GWAS.

    Examples
    --------
    >>> ss = xp.import_sumstats("ldl_eur.tsv.gz")
    >>> effects = xp.xpbayes(y=mt.ldl, x=mt.GT, covariates=[mt.age, mt.is_female], sumstats=ss)

    Notes
    -----
    Each variant has no effect, a polygenic background effect, or an effect of one of several sizes. A
    GWAS raises the odds of an effect where it has one, and shifts its expected size. The weight of each GWAS
    is learned from the cohort, as is the rest of the prior, so nothing needs tuning. The effects are posterior
    means, from Gibbs sampling. docs/xpbayes.md gives the model and its limits.

    Parameters
    ----------
    sumstats
        An auxiliary GWAS, or a dict of them. P-values alone are sufficient; signed effects are better. Without
        any, the model is a sparse regression on the cohort alone.
    ld_reference
        Genotypes of samples of the GWAS's ancestry, as anything that `x` takes; or a dict of them, keyed
        like `sumstats`. It needs signed effects.
    annotations
        Functional annotations, Boolean or continuous, whose enrichment is learned from the GWAS and the cohort:
        a path or pattern of LDSC `.annot` or BED files, a Table keyed by locus, variant or interval, a dict of
        row expressions, or a list of these (see docs/annotations.md).
    scores
        Published scores of this and other traits: a dict of models or paths, or a list of paths or patterns.
        Their weights are shrunk together and folded into the effects. One that was trained on the cohort is left
        out. See docs/published-scores.md.
    target
        The samples to predict for, within a mixed cohort: a Boolean column expression or Series, or a list or
        file of sample IDs. All samples train the model, and `prevalence` is that of the target's population.
        See docs/target.md.
    p_threshold, locfdr, genomic_control, n_folds, tiers, tier_by, classes
        These define classes as for `xpblup`, and each class gets its own odds of an effect. All of a GWAS
        is used whatever its threshold, so the default is sufficient.
    engine
        Where the passes over all genotypes run: "local", "spark", or "auto" to choose by size. The driver
        samples an active set of the variants (see docs/biobank.md).
    seed, n_chains
        Random seed and number of MCMC chains, which together determine the result. The default is 4.
    checkpoint
        As for `xpblup`. The sampler's state is saved too, so a fit resumes in the middle of a trait.
    max_iterations
        The maximum number of MCMC iterations of each chain after burn-in. If the chains have not
        converged by then, a `ConvergenceError` is raised.
    y, x, covariates, chain_file, fixed_variants, fixed_scores, prevalence, pcs, allow_overlap
        As for `xpblup`.
    min_maf, min_call_rate, thin
        As for `prepare`.

    Returns
    -------
    A Table as from `xpblup`, with the further row field

    - `inclusion_probability` (float64): that the variant has an effect beyond the background

    and the global `mixture`, which describes the learned prior (see docs/model.md).
    """
    return pipeline.fit_tables(y, x, FitOptions.from_arguments(locals(), is_bayes=True))
