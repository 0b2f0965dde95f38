"""hail-xpblup expected-accuracy"""

import json
from enum import StrEnum
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated

import typer

import hail_xpblup as xp

from ..errors import InputError
from ..runtime import defaults
from . import options, parsing
from .options import make_file_option, make_option
from .session import start_session

if TYPE_CHECKING:
    import hail as hl

_OUTPUT_FILES = ("accuracy.tsv", "accuracy.json", "accuracy.html")


class Estimator(StrEnum):
    calibrated = "calibrated"
    leave_one_out = "leave_one_out"
    lasso = "lasso"
    adaptive_lasso = "adaptive_lasso"
    group_lasso = "group_lasso"
    perfect_ld = "perfect_ld"


def expected_accuracy(
    genotypes: options.Genotypes,
    pheno: options.Pheno,
    out: Annotated[str, make_option("DIR", f"Output directory for {', '.join(_OUTPUT_FILES)}.")],
    trait: options.Trait = None,
    covar: options.Covar = None,
    covar_name: options.CovarNames = None,
    categorical: options.Categorical = None,
    id_column: options.IdColumn = None,
    missing: options.Missing = None,
    panel: Annotated[list[str] | None, make_file_option("Variant IDs of a marker panel; repeatable.")] = None,
    densities: Annotated[
        str | None,
        make_option(
            "N,N,...|none",
            "Variant counts of evenly spaced panels. Without --panel, the default halves the count eight times.",
        ),
    ] = None,
    keep_share: Annotated[
        float, typer.Option(help="Fraction of the accuracy that the smallest reported panel must keep.")
    ] = defaults.KEEP_SHARE,
    estimator: Annotated[
        list[Estimator] | None,
        typer.Option(
            help="Estimator of the accuracy; repeatable.  [default: calibrated]", show_default=False
        ),
    ] = None,
    sumstats: Annotated[
        str | None, make_file_option("Summary statistics of the auxiliary GWAS, for XP-BLUP.")
    ] = None,
    column: options.Columns = None,
    population: options.Population = None,
    sumstats_genome: options.SumstatsBuild = None,
    chain: options.Chain = None,
    p_threshold: Annotated[float | None, make_option("P", "Define C1 as p < P.")] = None,
    locfdr: Annotated[float | None, make_option("Q", "Define C1 as local FDR < Q.")] = None,
    snplist: options.Snplist = None,
    add_classes: Annotated[bool, typer.Option("--add-classes", help="Add C1 to every panel.")] = False,
    new_genotypes: Annotated[
        str | None, make_option("PATH", "Genotypes of the samples to be scored, if of another population.")
    ] = None,
    pcs: options.Pcs = "auto",
    sample_file: options.SampleFile = None,
    min_imputation_r2: options.MinImputationR2 = None,
    keep: options.Keep = None,
    remove: options.Remove = None,
    extract: options.Extract = None,
    exclude: options.Exclude = None,
    min_maf: options.MinMaf = defaults.MIN_MAF,
    min_call_rate: options.MinCallRate = defaults.MIN_CALL_RATE,
    reference_genome: options.Build = None,
    engine: options.EngineOption = options.Engine.auto,
    allow_overlap: options.AllowOverlap = False,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    tmp_dir: options.TmpDir = None,
) -> None:
    """Estimate the accuracy without test samples.

    This is for GBLUP and XP-BLUP, with all variants and with smaller marker panels.
    """
    if sumstats and snplist:
        raise InputError("Give --sumstats or --snplist, not both.")
    if not sumstats and (column or (p_threshold, locfdr, chain) != (None, None, None)):
        raise InputError("--p-threshold, --locfdr, --column and --chain need --sumstats.")
    columns, pc_count = parsing.parse_columns(column), parsing.parse_pcs(pcs)
    variant_counts = _parse_densities(densities)
    panel_paths = {PurePosixPath(path).name: parsing.resolve_path(path, "panel") for path in panel or []}
    if len(panel_paths) < len(panel or []):
        raise InputError("Two --panel files have the same name. Rename one.")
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
    new_source = parsing.resolve_genotype_source([new_genotypes], reference_genome) if new_genotypes else None
    pheno, covar = parsing.resolve_sample_files(pheno, covar, covar_name, categorical)
    sumstats = parsing.resolve_optional_path(sumstats, "summary statistics")
    snplist = parsing.resolve_optional_path(snplist, "list of variants")
    chain = parsing.resolve_optional_path(chain, "chain file")
    out = parsing.resolve_output_path(out, overwrite)

    with start_session(tmp_dir, *source.paths, *(new_source.paths if new_source else ()), sumstats):
        from ..runtime import output_kinds
        from ..runtime.atomic_output import check_output
        from . import inputs

        check_output(out, output_kinds.EXPECTED_ACCURACY, overwrite=overwrite)
        x = inputs.open_genotypes(source)
        y, covariates = inputs.read_traits_and_covariates(
            x,
            pheno,
            [trait] if trait else None,
            covar,
            covar_name,
            categorical,
            id_column=id_column,
            missing=missing,
        )
        result = xp.expected_accuracy(
            y=y.iloc[:, 0],
            x=x,
            covariates=covariates,
            panel={name: inputs.read_variant_ids(path) for name, path in panel_paths.items()},
            densities=variant_counts,
            keep_share=keep_share,
            estimator=[choice.value for choice in estimator or [Estimator.calibrated]],
            sumstats=inputs.read_sumstats(sumstats, sumstats_genome, columns, population)
            if sumstats
            else None,
            p_threshold=p_threshold,
            locfdr=locfdr,
            chain_file=chain,
            classes=inputs.read_snplist(snplist),
            add_classes=add_classes,
            new_genotypes=inputs.open_genotypes(new_source) if new_source else None,
            pcs=pc_count,
            min_maf=min_maf,
            min_call_rate=min_call_rate,
            engine=engine.value,
            allow_overlap=allow_overlap,
            seed=seed,
        )
        _write_result(result, out, overwrite)


def _parse_densities(densities: str | None) -> list[int] | None:
    """Parse --densities into a list of variant counts: empty for "none", and None if the option is unset."""
    if densities is None:
        return None
    items = [] if densities == "none" else [item.strip() for item in densities.split(",")]
    if not all(item.isdecimal() and not item.startswith("0") for item in items):
        raise InputError("--densities takes numbers of variants, such as 5000,50000, or none.")
    return [int(item) for item in items]


def _write_result(result: "hl.Table", path: str, overwrite: bool) -> None:
    """Write the output directory, and print its table and summary."""
    import hail as hl
    import pandas as pd

    from ..reporting.accuracy_curve import plot_accuracy_curve
    from ..runtime import conversion, filesystem, output_kinds
    from ..runtime.atomic_output import write_atomically

    rows, metadata = result.collect(), hl.eval(result.index_globals())
    frame = pd.DataFrame(map(dict, rows))
    frame = frame.astype(dict.fromkeys(frame.columns[3:], float))
    with (
        write_atomically(path, output_kinds.EXPECTED_ACCURACY, overwrite=overwrite) as temporary_path,
        filesystem.stage_output(temporary_path) as directory,
    ):
        directory.mkdir()
        table_path, summary_path, plot_path = (directory / name for name in _OUTPUT_FILES)
        conversion.write_tsv(frame, table_path)
        summary_path.write_text(json.dumps(metadata, indent=2, default=dict) + "\n")
        plot_accuracy_curve(rows, metadata).write_html(plot_path, config={"displaylogo": False})

    print(frame.to_string(index=False, float_format="{:.3f}".format, na_rep="NA"))
    print("ceiling {estimate:.3f} (s.e. {standard_error:.3f})".format(**metadata.ceiling))
    smallest = "{panel} ({n_variants:,} variants)".format(**metadata.smallest_panel)
    print(f"the smallest panel that keeps {metadata.keep_share:.0%} of the accuracy: {smallest}")
