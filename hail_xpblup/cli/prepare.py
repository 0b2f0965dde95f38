"""hail-xpblup prepare"""

from typing import Annotated

import typer

import hail_xpblup as xp

from ..runtime import defaults
from . import options, parsing
from .options import make_file_option, make_option
from .session import start_session


def prepare(
    genotypes: options.Genotypes,
    out: Annotated[str, make_option("DIR", "Output directory for the cohort, which --genotypes accepts.")],
    grm: Annotated[
        bool, typer.Option("--grm", help="Also compute and save the GRM of all variants.")
    ] = False,
    snplist: Annotated[str | None, make_file_option("Variant IDs that --thin must keep.")] = None,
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
    engine: options.EngineOption = options.Engine.auto,
    overwrite: options.Overwrite = False,
    tmp_dir: options.TmpDir = None,
) -> None:
    """Read genotypes once, for many fits."""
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
    snplist = parsing.resolve_optional_path(snplist, "list of variants")
    out = parsing.resolve_output_path(out, overwrite)

    with start_session(tmp_dir, *source.paths):
        from ..runtime import output_kinds
        from ..runtime.atomic_output import check_output
        from . import inputs

        check_output(out, output_kinds.COHORT, overwrite=overwrite)
        cohort = xp.prepare(
            x=inputs.open_genotypes(source),
            min_maf=min_maf,
            min_call_rate=min_call_rate,
            thin=thin,
            classes=inputs.read_snplist(snplist),
            engine=engine.value,
        )
        if grm:
            xp.grms(x=cohort, engine=engine.value)
        cohort.write(out, overwrite=overwrite)
