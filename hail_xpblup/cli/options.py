"""The definitions of the options that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer


class Engine(StrEnum):
    auto = "auto"
    local = "local"
    spark = "spark"


def make_option(metavar: str, help: str) -> typer.models.OptionInfo:
    """Return an option whose default value, if any, is described in `help`."""
    return typer.Option(metavar=metavar, help=help, show_default=False)


def make_file_option(help: str) -> typer.models.OptionInfo:
    return make_option("FILE", help)


def make_build_option(subject: str) -> typer.models.OptionInfo:
    """Return a Typer option for a genome build, whose help text names the input `subject`."""
    return make_option(
        "GRCh37|GRCh38|none", f"Genome build of {subject}. By default, inferred from the file."
    )


# Genotypes
Genotypes = Annotated[
    list[str],
    make_option(
        "PATH",
        "Genotypes: PGEN, BGEN, VCF or PLINK 1 files, a MatrixTable, VDS or prepared cohort. For several files, "
        "repeat it or give a quoted pattern with * or {chrom}.",
    ),
]
SampleFile = Annotated[
    str | None, make_file_option("The .sample file of BGEN files that have none beside them.")
]
MinImputationR2 = Annotated[
    float | None,
    make_option("R2", "Minimum imputation r² of a variant.  [default: 0.3 in fitting, none in scoring]"),
]
Keep = Annotated[str | None, make_file_option("Use only the samples listed in this file.")]
Remove = Annotated[str | None, make_file_option("Exclude the samples listed in this file.")]
Extract = Annotated[str | None, make_file_option("Use only the variants whose IDs are in this file.")]
Exclude = Annotated[str | None, make_file_option("Exclude the variants whose IDs are in this file.")]
Build = Annotated[str | None, make_build_option("the genotypes")]
Chain = Annotated[str | None, make_file_option("Chain file for liftover to the build of the genotypes.")]
MinMaf = Annotated[float, typer.Option(help="Minimum minor allele frequency of a variant.")]
MinCallRate = Annotated[float, typer.Option(help="Minimum call rate of a variant.")]
Thin = Annotated[float | None, make_option("FRACTION", "Keep this fraction of the variants outside C1.")]

# Phenotypes and covariates
Pheno = Annotated[str, make_file_option("Phenotype file: a table with sample IDs, or a .fam file.")]
Trait = Annotated[str | None, make_option("NAME", "Column of --pheno to analyse, if it has several.")]
Covar = Annotated[
    str | None,
    make_file_option(
        "Covariate file, which may be --pheno. By default, every column but the IDs and traits is used."
    ),
]
CovarNames = Annotated[list[str] | None, make_option("NAME", "Column of --covar to use; repeatable.")]
Categorical = Annotated[
    list[str] | None, make_option("NAME", "Numeric column of --covar to treat as categorical; repeatable.")
]
IdColumn = Annotated[
    str | None,
    make_option("NAME", "Name or 1-based position of the sample ID column. By default, it is detected."),
]
Missing = Annotated[
    list[str] | None,
    make_option("CODE|NAME=CODE", "Missing-value code for all columns, or for the column NAME; repeatable."),
]
Prevalence = Annotated[
    float | None,
    make_option("FRACTION", "Population prevalence of a binary trait, for results on the liability scale."),
]
Pcs = Annotated[
    str,
    typer.Option(
        metavar="auto|K",
        help="Principal components to add as covariates: those that carry population structure, or the top K.",
    ),
]

# The auxiliary GWAS
Columns = Annotated[
    list[str] | None,
    make_option("ROLE=NAME", "Column of --sumstats that has a role, as in p_value=PVAL; repeatable."),
]
Population = Annotated[str | None, make_option("NAME", "Population to read, if --sumstats has several.")]
SumstatsBuild = Annotated[str | None, make_build_option("--sumstats")]
Snplist = Annotated[str | None, make_file_option("Variant IDs of the class C1, instead of --sumstats.")]

# Execution
EngineOption = Annotated[
    Engine, typer.Option(help="Compute on the driver (local) or on the executors (spark).")
]
Seed = Annotated[int, typer.Option(help="Random seed.")]
AllowOverlap = Annotated[
    bool,
    typer.Option(
        "--allow-overlap",
        help="Continue even if the GWAS includes training samples that cannot be subtracted.",
    ),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result of this command.")]
TmpDir = Annotated[
    str | None, make_option("DIR", "Directory for temporary files. On a cluster, all nodes must share it.")
]
