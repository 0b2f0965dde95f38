"""hail-xpblup fit"""

from ..errors import InputError
from ..runtime import defaults
from . import fit_options, options, parsing, scoped_options
from .fit_options import Method, Solver, TierBy
from .session import start_session


def fit(
    genotypes: options.Genotypes,
    pheno: options.Pheno,
    out: fit_options.Out,
    method: fit_options.MethodOption = Method.xpblup,
    trait: fit_options.Traits = None,
    covar: options.Covar = None,
    covar_name: options.CovarNames = None,
    categorical: options.Categorical = None,
    id_column: options.IdColumn = None,
    missing: options.Missing = None,
    prevalence: fit_options.Prevalences = None,
    sumstats: fit_options.Sumstats = None,
    column: fit_options.Columns = None,
    population: fit_options.Populations = None,
    sumstats_genome: fit_options.SumstatsBuilds = None,
    ld_reference: fit_options.LdReferences = None,
    ld_reference_genome: fit_options.LdReferenceBuilds = None,
    annotations: fit_options.Annotations = None,
    score: fit_options.Scores = None,
    target: fit_options.Target = None,
    chains: fit_options.ChainCount = None,
    snplist: options.Snplist = None,
    p_threshold: fit_options.PThresholds = None,
    locfdr: fit_options.Locfdrs = None,
    genomic_control: fit_options.GenomicControl = False,
    folds: fit_options.FoldCount = defaults.FOLD_COUNT,
    tiers: fit_options.TierCount = 1,
    tier_by: fit_options.TierByOption = TierBy.p_value,
    variant_class: fit_options.Classes = None,
    fixed_variants: fit_options.FixedVariants = None,
    fixed_score: fit_options.FixedScores = None,
    allow_overlap: options.AllowOverlap = False,
    pcs: options.Pcs = "auto",
    sample_file: options.SampleFile = None,
    min_imputation_r2: options.MinImputationR2 = None,
    keep: options.Keep = None,
    remove: options.Remove = None,
    extract: options.Extract = None,
    exclude: options.Exclude = None,
    min_maf: options.MinMaf = defaults.MIN_MAF,
    min_call_rate: options.MinCallRate = defaults.MIN_CALL_RATE,
    thin: options.Thin = None,
    reference_genome: options.Build = None,
    chain: options.Chain = None,
    engine: options.EngineOption = options.Engine.auto,
    solver: fit_options.SolverOption = Solver.auto,
    seed: options.Seed = 0,
    max_iterations: fit_options.MaxIterations = defaults.MAX_ITERATIONS,
    resume: fit_options.Resume = None,
    overwrite: options.Overwrite = False,
    tmp_dir: options.TmpDir = None,
) -> None:
    """Fit a model."""
    fit_options.check_combination(
        method,
        {
            "--sumstats": sumstats,
            "--column": column,
            "--ld-reference": ld_reference,
            "--annotations": annotations,
            "--score": score,
            "--target": target,
            "--chains": chains is not None,
            "--snplist": snplist,
            "--p-threshold": p_threshold,
            "--locfdr": locfdr,
            "--genomic-control": genomic_control,
            "--tiers": tiers != 1,
            "--class": variant_class,
            "--fixed-variants": fixed_variants,
            "--fixed-score": fixed_score,
            "--solver": solver != Solver.auto,
        },
    )
    traits, pc_count = trait or [], parsing.parse_pcs(pcs)
    prevalences = scoped_options.parse_prevalences(prevalence, traits)
    p_thresholds = parsing.parse_thresholds(p_threshold, "--p-threshold")
    locfdrs = parsing.parse_thresholds(locfdr, "--locfdr")
    source = parsing.resolve_genotype_source(
        genotypes,
        reference_genome,
        min_imputation_r2,
        sample_file=sample_file,
        keep=keep,
        remove=remove,
        extract=extract,
        exclude=exclude,
    )
    pheno, covar = parsing.resolve_sample_files(pheno, covar, covar_name, categorical)
    gwas_paths = scoped_options.resolve_labeled_paths(sumstats, "summary statistics", traits)
    scoped_options.check_trait_coverage(gwas_paths, traits)
    gwas_sources = scoped_options.resolve_gwas_sources(gwas_paths, sumstats_genome, column, population)
    class_values = [*([snplist] if snplist else []), *(variant_class or [])]
    class_paths = scoped_options.resolve_labeled_paths(class_values, "list of variants", traits)
    for label in class_paths:
        scoped_options.check_new_label(label, gwas_paths)
    reference_paths = scoped_options.resolve_reference_paths(ld_reference, traits)
    reference_builds = scoped_options.assign_values(
        "--ld-reference-genome", ld_reference_genome, reference_paths
    )
    score_paths = [parsing.resolve_path(path, "score") for path in fixed_score or []]
    annotation_paths = [parsing.resolve_path(path, "annotations") for path in annotations or []]
    published_paths = [parsing.resolve_path(path, "score") for path in score or []]
    target = parsing.resolve_optional_path(target, "list of target samples")
    fixed_variants = parsing.resolve_optional_path(fixed_variants, "list of variants")
    chain = parsing.resolve_optional_path(chain, "chain file")
    out = parsing.resolve_output_path(out, overwrite)
    checkpoint = resume and parsing.convert_to_uri(resume)
    if checkpoint and (f"{checkpoint}/".startswith(f"{out}/") or out.startswith(f"{checkpoint}/")):
        raise InputError(
            "--resume and --out must be separate directories, and neither may contain the other."
        )

    with start_session(
        tmp_dir,
        *source.paths,
        *gwas_paths.values(),
        *reference_paths.values(),
        *annotation_paths,
        *score_paths,
    ):
        from ..fitting.options import FitOptions
        from ..fitting.pipeline import fit_models, get_finished_models
        from ..runtime import output_kinds
        from ..runtime.atomic_output import check_output
        from . import fit_output, inputs

        check_output(out, output_kinds.MODEL, overwrite=overwrite)
        wait_for_sumstats = inputs.start_reading_sumstats(gwas_sources.values())
        x = inputs.open_genotypes(source)
        y, covariates = inputs.read_traits_and_covariates(
            x, pheno, trait, covar, covar_name, categorical, id_column=id_column, missing=missing
        )
        tables_by_source = wait_for_sumstats()
        gwas_tables = {label: tables_by_source[each] for label, each in gwas_sources.items()}
        references = {
            label.trait or label.name: inputs.open_genotypes(
                parsing.GenotypeSource([path], reference_builds.get(label))
            )
            for label, path in reference_paths.items()
        }
        # An LD reference without NAME= applies to every GWAS.
        is_unnamed = list(references) == ["c1"] and not (ld_reference or [""])[0].startswith("c1=")
        arguments = {
            "covariates": covariates,
            "prevalence": prevalences,
            "pcs": pc_count,
            "min_maf": min_maf,
            "min_call_rate": min_call_rate,
            "thin": thin,
            "engine": engine.value,
            "seed": seed,
            "max_iterations": max_iterations,
            "solver": solver.value,
            "n_chains": chains,
            "checkpoint": checkpoint,
            "annotations": annotation_paths or None,
            "scores": published_paths or None,
            "target": target,
            "ld_reference": references["c1"] if is_unnamed else references or None,
            "sumstats": scoped_options.nest_by_trait(gwas_tables, traits) or None,
            "p_threshold": p_thresholds,
            "locfdr": locfdrs,
            "genomic_control": genomic_control,
            "n_folds": folds,
            "tiers": tiers,
            "tier_by": tier_by.value,
            "chain_file": chain,
            "classes": scoped_options.nest_by_trait(
                {label: inputs.read_variant_ids(path) for label, path in class_paths.items()}, traits
            ),
            "fixed_variants": inputs.read_variant_ids(fixed_variants) if fixed_variants else None,
            "fixed_scores": inputs.open_models(score_paths, None) or None,
            "allow_overlap": allow_overlap,
        }
        try:
            models = fit_models(y, x, FitOptions.from_arguments(arguments, is_bayes=method == Method.xpbayes))
        except Exception as error:
            fit_output.write_finished_models(get_finished_models(error), map(str, y), out, overwrite)
            raise
        fit_output.write_models(models, out, overwrite)
