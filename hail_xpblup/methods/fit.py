"""XP-BLUP, its one-class baseline, and the choice of its threshold."""

from collections.abc import Sequence

from ..errors import InputError
from ..fitting import pipeline
from ..fitting.jobs import has_multiple_traits
from ..fitting.options import (
    Classes,
    Covariates,
    FitOptions,
    FixedScores,
    FixedVariants,
    Pcs,
    Phenotype,
    Phenotypes,
    Prevalence,
    SolverOptions,
    Sumstats,
    Threshold,
    ThresholdOptions,
)
from ..fitting.threshold_selection import list_candidates
from ..genotypes.opening import GenotypeInput
from ..runtime.defaults import MIN_CALL_RATE, MIN_MAF
from ..runtime.filesystem import PathLike
from ..runtime.lazy_hail import hl


def xpblup(
    y: Phenotypes,
    x: GenotypeInput,
    covariates: Covariates = (),
    *,
    sumstats: Sumstats | None = None,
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
    solver: str = SolverOptions.solver,
    seed: int = SolverOptions.seed,
    max_iterations: int = SolverOptions.max_iterations,
    checkpoint: PathLike | None = None,
) -> pipeline.Models:
    """Learn variant effects in the target cohort, with classes selected by an auxiliary GWAS.

    Examples
    --------
    >>> ss = xp.import_sumstats("ldl_eur.tsv.gz")
    >>> effects = xp.xpblup(y=mt.ldl, x=mt.GT, covariates=[mt.age, mt.is_female], sumstats=ss)

    Notes
    -----
    The model is y = Xβ + Σₖ Zₖuₖ + e, with uₖ ~ N(0, σₖ²/|Cₖ|) on standardised genotypes. The class `all`
    has every variant and `c1` those that pass the threshold, so these get the sum of two effects. The
    variances come from REML and the effects are their BLUPs. If the auxiliary GWAS includes the cohort,
    its contribution is subtracted first (see docs/overlap.md).

    Samples that lack the phenotype or a covariate are left out. Unless `x` is a cohort, allele frequencies
    come from those that remain. Isolated outliers, samples with under half of their calls and all but one
    sample of each genome are left out too; docs/fitting.md gives the rules.

    With several traits, all input is checked before any is fitted. If a fit then fails, the others still
    run, and the error has their models as the dict `models`.

    Parameters
    ----------
    y
        A column expression, a field of a Table keyed by sample, or a pandas Series indexed by sample.
        Binary traits are 0/1, Booleans or PLINK's 1/2. A dict or DataFrame of traits gives a dict of
        models from one cohort, of the samples that have any of them. `sumstats`, `classes`, `fixed_variants`,
        `fixed_scores` and `prevalence` may then be dicts keyed by the traits' names.
    x
        A call or dosage expression, a VariantDataset, a cohort, a path, or the result of `open_genotypes`.
    covariates
        A list or dict of the same kinds as `y`, or a DataFrame. Text is categorical. An intercept is
        always in the model.
    sumstats
        The auxiliary GWAS, which defines `c1`; or a dict of them, each defining a class of its name.
    p_threshold, locfdr
        The rule for `c1`; at most one. The default is p < 5e-8. A list of thresholds, or "cv" for the
        default candidates, chooses among them as `cross_validate` does.
    n_folds
        The number of cross-validation folds.
    tiers, tier_by
        With 3 tiers, the strongest third of `c1` is a further class, and so is the strongest third of that.
        Strength is by "p_value", or by "variance": 2β²f(1 − f), with β from the GWAS and f from the cohort.
    genomic_control
        Deflate the statistics before computing locfdr.
    chain_file
        Lifts `sumstats` and `fixed_scores` over to the build of the genotypes.
    classes
        More classes, or `c1` without `sumstats`, by name: Boolean row expressions or lists of variant IDs.
        They may overlap. One that is empty, or repeats another, is left out. They have no
        statistics, so sample overlap is not checked for them, and a warning says so.
    fixed_variants
        Variants whose effects are not shrunk: a Boolean row expression or a list of IDs.
    fixed_scores
        Existing models, by name. Each score gets one fitted coefficient. Both kinds of fixed effect are
        folded into `effect`.
    prevalence
        A binary trait's population prevalence. It adds the liability-scale heritability, and risks to `score`.
    pcs
        Principal components to add to the covariates. "auto" adds those that carry population structure
        beyond the covariates, if any. An integer adds that many of the GRM's top components.
    allow_overlap
        Fit even if a GWAS includes samples of the cohort that cannot be subtracted, or if a score was trained
        on the cohort. Otherwise such a GWAS, or such a model in `fixed_scores`, is an error.
    min_maf, min_call_rate, thin
        As for `prepare`. Thinning keeps every variant of each class.
    engine
        Where the genotypes are multiplied: "local", "spark" or "auto".
    solver
        "exact" factorises V, "matrix-free" never forms it, and "auto" chooses by size and free memory.
    seed
        Random seed of the folds and the stochastic trace estimates.
    checkpoint
        A private directory in which each trait's model is saved as it finishes. The same call then resumes
        a stopped fit. A checkpoint that was made from other inputs is refused.
    max_iterations
        The maximum number of REML iterations, after which a `ConvergenceError` is raised.

    Returns
    -------
    A Table keyed by `locus, alleles`, with

    - `effect` (float64): per alternate allele, in the trait's units
    - `class_effects` (struct): the parts of `effect`, by class
    - `allele_frequency` (float64): of the alternate allele, in training
    - `rsid` (str)

    and globals such as `variance_components`, `heritability`, `fixed_effects`, `convergence`, `people` and
    `variants`, all of which docs/model.md describes.
    """
    if sumstats is None and not (classes or fixed_scores or fixed_variants is not None):
        raise InputError("XP-BLUP needs sumstats or classes. For the one-class model, use gblup.")
    return pipeline.fit_tables(y, x, FitOptions.from_arguments(locals()))


def gblup(
    y: Phenotypes,
    x: GenotypeInput,
    covariates: Covariates = (),
    *,
    prevalence: Prevalence | None = None,
    pcs: Pcs = SolverOptions.pcs,
    min_maf: float = MIN_MAF,
    min_call_rate: float = MIN_CALL_RATE,
    thin: float | None = None,
    engine: str = SolverOptions.engine,
    solver: str = SolverOptions.solver,
    seed: int = SolverOptions.seed,
    max_iterations: int = SolverOptions.max_iterations,
    checkpoint: PathLike | None = None,
) -> pipeline.Models:
    """Learn variant effects with all variants in one class. Arguments and result are those of `xpblup`.

    Examples
    --------
    >>> baseline = xp.gblup(y=mt.ldl, x=mt.GT, covariates=[mt.age, mt.is_female])
    """
    return pipeline.fit_tables(y, x, FitOptions.from_arguments(locals()))


def cross_validate(
    y: Phenotype,
    x: GenotypeInput,
    covariates: Covariates = (),
    *,
    sumstats: hl.Table,
    p_thresholds: Sequence[float] | None = None,
    locfdrs: Sequence[float] | None = None,
    genomic_control: bool = ThresholdOptions.genomic_control,
    n_folds: int = ThresholdOptions.n_folds,
    chain_file: str | None = None,
    pcs: Pcs = SolverOptions.pcs,
    allow_overlap: bool = FitOptions.allow_overlap,
    engine: str = SolverOptions.engine,
    seed: int = SolverOptions.seed,
) -> hl.Table:
    """Estimate XP-BLUP's accuracy at several thresholds for C1, by k-fold cross-validation.

    Examples
    --------
    >>> curve = xp.cross_validate(y=mt.ldl, x=cohort, sumstats=ss)
    >>> effects = xp.xpblup(y=mt.ldl, x=cohort, sumstats=ss, p_threshold=hl.eval(curve.best))

    Notes
    -----
    Relatives of the second degree or closer stay in one fold. Each fold has its own variances and fixed
    effects, but all come from one factorisation per threshold. The best correlation is a little
    optimistic, because it is a maximum over thresholds.

    Parameters
    ----------
    p_thresholds, locfdrs
        The thresholds to compare; at most one list. The default is seven p-values from 1e-12 to 0.01.
    y, x, covariates, sumstats, genomic_control, n_folds, chain_file, pcs, allow_overlap, engine, seed
        As for `xpblup`, with one trait and one GWAS.

    Returns
    -------
    A Table keyed by `threshold`, with `n_variants` in C1, the `correlation` of the held-out predictions
    with the trait beyond the covariates, and its `standard_error`. The globals are `best`, `rule` and `n_folds`.
    """
    if has_multiple_traits(y) or not isinstance(sumstats, hl.Table):
        raise InputError("cross_validate takes one trait and one Table of statistics.")
    p_threshold = "cv" if p_thresholds is None and locfdrs is None else p_thresholds
    threshold_options = ThresholdOptions(
        p_threshold=p_threshold,
        locfdr=locfdrs,
        genomic_control=genomic_control,
        chain_file=chain_file,
        n_folds=n_folds,
    )
    if not list_candidates(threshold_options):
        raise InputError("Give the thresholds as a list.")
    options = FitOptions(
        covariates=covariates,
        sumstats=sumstats,
        allow_overlap=allow_overlap,
        threshold_options=threshold_options,
        solver_options=SolverOptions(pcs=pcs, engine=engine, solver="exact", seed=seed),
    )
    return pipeline.cross_validate_table(y, x, options)
