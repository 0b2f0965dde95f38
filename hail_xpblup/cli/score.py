"""hail-xpblup score"""

import os
from typing import Annotated

import typer

from ..errors import InputError
from ..runtime import defaults
from . import options, parsing
from .background import start_reading
from .options import make_file_option, make_option
from .session import share_with_executors, start_session


def score(
    genotypes: options.Genotypes,
    model: Annotated[list[str], make_option("PATH", "Model directory or scoring file; repeatable.")],
    out: Annotated[
        str,
        make_file_option(
            "Output file, with the columns s, score, percentile and others (score.NAME for several models)."
        ),
    ],
    covar: Annotated[
        str | None,
        make_file_option("Covariate file for risk, with any of the fit's covariates under the same names."),
    ] = None,
    covar_name: options.CovarNames = None,
    categorical: options.Categorical = None,
    id_column: options.IdColumn = None,
    missing: options.Missing = None,
    score_only: Annotated[
        bool, typer.Option("--score-only", help="Write only score and call_rate, which is faster.")
    ] = False,
    min_coverage: Annotated[
        float, typer.Option(help="Minimum fraction of a model that a sample's calls must cover.")
    ] = defaults.MIN_COVERAGE,
    model_genome: Annotated[str | None, options.make_build_option("a scoring file")] = None,
    same_strand: Annotated[
        bool,
        typer.Option(
            "--same-strand",
            help="Keep the palindromic (A/T, C/G) SNPs of a model that is too small to infer its strand.",
        ),
    ] = False,
    chain: options.Chain = None,
    fasta: Annotated[
        str | None,
        make_file_option("Indexed reference sequence, for sites at which a VDS has only reference blocks."),
    ] = None,
    sample_file: options.SampleFile = None,
    min_imputation_r2: options.MinImputationR2 = None,
    keep: options.Keep = None,
    remove: options.Remove = None,
    extract: options.Extract = None,
    exclude: options.Exclude = None,
    reference_genome: options.Build = None,
    overwrite: options.Overwrite = False,
    tmp_dir: options.TmpDir = None,
) -> None:
    """Score samples with one or more models."""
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
    model_paths = [parsing.resolve_path(path, "model") for path in model]
    if os.path.isdir(out) or out.endswith("/"):
        raise InputError(f"{out!r} is a directory. Give --out the name of a file.")
    covar = parsing.resolve_covariate_file(covar, covar_name, categorical)
    chain = parsing.resolve_optional_path(chain, "chain file")
    fasta = parsing.resolve_optional_path(fasta, "FASTA file")
    out = parsing.resolve_output_path(out, overwrite)

    with start_session(tmp_dir, *source.paths, *model_paths):
        from ..model.opening import name_models, open_model_table, read_model_files
        from ..runtime import output_kinds
        from ..runtime.atomic_output import check_output

        check_output(out, output_kinds.SCORES, overwrite=overwrite)
        named_paths = name_models(model_paths)
        wait_for_models = start_reading(
            lambda: {name: read_model_files(path, model_genome) for name, path in named_paths.items()},
            model_paths,
        )
        # These import Numba and SciPy, which takes about as long as parsing a large scoring file.
        from ..genotypes.opening import as_genotypes
        from ..scoring.scores import compute_scores
        from . import inputs

        x = inputs.open_genotypes(source)
        if fasta:
            inputs.add_sequence(x, fasta)
        models = {
            name: model or open_model_table(named_paths[name], share_with_executors)
            for name, model in wait_for_models().items()
        }
        opened, covariates = as_genotypes(x), None
        if covar:
            covariates = inputs.read_columns(
                covar,
                id_column,
                missing,
                columns=covar_name or None,
                categorical=categorical or [],
                known_ids=opened.sample_index.source_ids,
            )
        scores = compute_scores(
            opened, models, min_coverage, chain, same_strand, covariates=covariates, score_only=score_only
        )
        scores.report_missing_scores()
        inputs.write_scores(scores.get_fields(), out, overwrite)
