"""The definitions of the options that only `fit` has, and the rules for combining them."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated

import typer

from ..errors import InputError
from .options import make_file_option, make_option


class Method(StrEnum):
    xpblup = "xpblup"
    xpbayes = "xpbayes"
    gblup = "gblup"


class TierBy(StrEnum):
    p_value = "p_value"
    variance = "variance"


class Solver(StrEnum):
    auto = "auto"
    exact = "exact"
    matrix_free = "matrix-free"


Out = Annotated[str, make_option("DIR", "Output directory for the model and its report.html.")]
MethodOption = Annotated[
    Method,
    typer.Option(help="xpbayes predicts best; xpblup gives REML variance components; gblup uses no GWAS."),
]
Traits = Annotated[
    list[str] | None,
    make_option("NAME", "Column of --pheno to fit. If it is repeated, each model is written to DIR/NAME."),
]
Prevalences = Annotated[
    list[str] | None,
    make_option("[TRAIT=]FRACTION", "Population prevalence of a binary trait, for risks; repeatable."),
]

# The auxiliary GWAS
Sumstats = Annotated[
    list[str] | None,
    make_file_option(
        "Summary statistics of the auxiliary GWAS: a file or a pattern. For several, repeat it as NAME=FILE "
        "(eur=ldl_eur.tsv), TRAIT=FILE or TRAIT:NAME=FILE. In the options below, GWAS is such a prefix."
    ),
]
Columns = Annotated[
    list[str] | None,
    make_option("[GWAS:]ROLE=NAME", "Column of --sumstats that has a role, as in p_value=PVAL; repeatable."),
]
Populations = Annotated[
    list[str] | None, make_option("[GWAS=]NAME", "Population to read, if --sumstats has several; repeatable.")
]
SumstatsBuilds = Annotated[
    list[str] | None,
    make_option(
        "[GWAS=]BUILD",
        "Genome build of --sumstats: GRCh37, GRCh38 or none; repeatable. By default, inferred from the file.",
    ),
]

# XP-Bayes
LdReferences = Annotated[
    list[str] | None,
    make_option(
        "[NAME=]PATH", "Genotypes of the population of the GWAS NAME, or else of every GWAS; repeatable."
    ),
]
LdReferenceBuilds = Annotated[
    list[str] | None, make_option("[NAME=]BUILD", "Genome build of --ld-reference; repeatable.")
]
Annotations = Annotated[
    list[str] | None,
    make_file_option("Functional annotations: an LDSC .annot or BED file, or a quoted pattern; repeatable."),
]
Scores = Annotated[
    list[str] | None,
    make_option("PATH", "Published score or model to combine, or a quoted pattern; repeatable."),
]
Target = Annotated[str | None, make_file_option("IDs of the samples to predict for, within a mixed cohort.")]
ChainCount = Annotated[int | None, typer.Option(help="Number of MCMC chains.  [default: 4]")]

# Variant classes
PThresholds = Annotated[
    str | None,
    make_option(
        "P", "Define C1 as p < P. A list P,P,... or cv selects P by cross-validation.  [default: 5e-8]"
    ),
]
Locfdrs = Annotated[
    str | None,
    make_option("Q", "Define C1 as local FDR < Q. A list Q,Q,... or cv selects Q by cross-validation."),
]
GenomicControl = Annotated[
    bool, typer.Option("--genomic-control", help="Apply genomic control before computing --locfdr.")
]
FoldCount = Annotated[int, typer.Option(help="Number of cross-validation folds.")]
TierCount = Annotated[int, typer.Option(help="Number of nested classes into which C1 is split.")]
TierByOption = Annotated[TierBy, typer.Option(help="Statistic that ranks variants into tiers.")]
Classes = Annotated[
    list[str] | None,
    typer.Option("--class", metavar="NAME=FILE", help="Variant IDs of an additional class; repeatable."),
]

# Fixed genetic effects
FixedVariants = Annotated[str | None, make_file_option("Variant IDs to fit as fixed effects.")]
FixedScores = Annotated[
    list[str] | None,
    make_option("PATH", "Model directory or scoring file to fit as a fixed effect; repeatable."),
]

# Execution
SolverOption = Annotated[Solver, typer.Option(help="REML solver of xpblup and gblup.")]
MaxIterations = Annotated[
    int, typer.Option(help="Maximum number of REML iterations, or of MCMC iterations after burn-in.")
]
Resume = Annotated[
    str | None,
    make_option("DIR", "Checkpoint directory. If the fit is stopped, the same command resumes from it."),
]

_CLASS_FLAGS = ("--sumstats", "--snplist", "--class", "--fixed-variants", "--fixed-score")
_BAYES_FLAGS = ("--ld-reference", "--annotations", "--score", "--target", "--chains")
_SUMSTATS_FLAGS = ("--p-threshold", "--locfdr", "--genomic-control", "--tiers", "--column")


def check_combination(method: Method, values: Mapping[str, object]) -> None:
    """Raise InputError if options conflict with `method` or each other. `values` is true for each flag in use."""
    flags = {flag for flag, value in values.items() if value}
    for is_excluded, excluded_flags, reason in (
        (method != Method.xpbayes, _BAYES_FLAGS, "needs --method xpbayes."),
        (
            method == Method.xpbayes,
            ["--solver"],
            "selects a REML solver, and xpbayes has none. Leave it out.",
        ),
        (method == Method.gblup, _CLASS_FLAGS, "needs --method xpblup or xpbayes: gblup has one class."),
        ("--sumstats" in flags, ["--snplist"], "and --sumstats both define C1. Give one, or use --class."),
        ("--sumstats" not in flags, _SUMSTATS_FLAGS, "needs --sumstats."),
    ):
        if is_excluded and (conflicts := flags.intersection(excluded_flags)):
            raise InputError(f"{min(conflicts)} {reason}")
    if method == Method.xpblup and flags.isdisjoint(_CLASS_FLAGS):
        raise InputError(
            "XP-BLUP takes one of --sumstats and --snplist. Without a GWAS, use --method xpbayes or gblup."
        )
