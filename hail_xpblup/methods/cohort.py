"""Preparing a cohort, and its GRMs."""

from collections.abc import Mapping
from typing import Any

from ..arguments import check_choice
from ..fitting.class_grms import compute_class_grms
from ..genotypes.cohort import Cohort
from ..genotypes.opening import GenotypeInput, as_genotypes, open_source
from ..genotypes.packed.encoding import VariantThresholds
from ..genotypes.preparation import pack_cohort
from ..runtime import filesystem
from ..runtime.defaults import MIN_CALL_RATE, MIN_MAF
from ..runtime.lazy_hail import hl
from ..runtime.spark import ENGINES
from ..variants.classes import create_gwas_class, parse_class_rules


def prepare(
    x: GenotypeInput,
    *,
    min_maf: float = MIN_MAF,
    min_call_rate: float = MIN_CALL_RATE,
    thin: float | None = None,
    classes: Mapping[str, Any] | None = None,
    sumstats: hl.Table | None = None,
    chain_file: str | None = None,
    engine: str = "auto",
) -> Cohort:
    """Read genotypes once, for any number of fits.

    Examples
    --------
    >>> cohort = xp.prepare(mt.GT)
    >>> ldl = xp.xpblup(y=mt.ldl, x=cohort, sumstats=ldl_gwas)
    >>> cohort.write("gs://bucket/afr.cohort")

    Notes
    -----
    A cohort fixes its samples, variants and allele frequencies, and keeps the GRMs computed from it.
    A trait takes a subset of its samples and keeps its frequencies.

    Parameters
    ----------
    x
        A call or dosage expression, a VariantDataset, a path, or the result of `open_genotypes`.
    min_maf, min_call_rate
        Variants below either threshold are dropped and counted. Remaining missing calls are mean-imputed.
    thin
        Keep about this fraction of the variants, spread evenly over the genome.
    classes
        As for `xpblup`. Thinning keeps all their variants.
    sumstats, chain_file
        Thinning also keeps the variants with p < 5e-8 in `sumstats`, lifted over with `chain_file`.
    engine
        "spark" keeps the genotypes with the executors and "local" on the driver. "auto" is "spark" on a cluster.
    """
    genotypes, rules = as_genotypes(x), list(parse_class_rules(classes).values()) if thin is not None else []
    if thin is not None and sumstats is not None:
        rules.append(create_gwas_class(sumstats, genotypes.build, None, None, False, chain_file))
    return pack_cohort(genotypes, VariantThresholds(min_maf, min_call_rate), thin, rules, engine)


def read_cohort(path: filesystem.PathLike) -> Cohort:
    """Open a cohort that `Cohort.write` saved, with its GRMs.

    Examples
    --------
    >>> cohort = xp.read_cohort("gs://bucket/afr.cohort")
    """
    return Cohort.read(path)


def grms(
    x: GenotypeInput, *, classes: Mapping[str, Any] | None = None, engine: str = "auto"
) -> dict[str, hl.linalg.BlockMatrix]:
    """Compute the genetic relationship matrix of all variants, and of each class.

    Examples
    --------
    >>> grms = xp.grms(cohort, classes={"c1": mt.xp.c1})
    >>> grms["all"].write("gs://bucket/all.bm")

    Notes
    -----
    Each is ZZ'/m over its m variants, standardized by the cohort's frequencies, with rows and columns in
    the order of `cohort.samples` (the MatrixTable's own). The cohort keeps them for its fits. The
    BlockMatrices are scratch files that last until the cohort is closed or Python exits.

    Parameters
    ----------
    x
        A cohort, or anything that `prepare` takes.
    classes
        As for `xpblup`.
    engine
        "spark" computes on the executors and "local" on the driver.

    Returns
    -------
    BlockMatrices by name: "all", then the classes.
    """
    check_choice("engine", engine, ENGINES)
    rules = parse_class_rules(classes)
    x = open_source(x)
    cohort = x if isinstance(x, Cohort) else prepare(x, engine=engine)
    return compute_class_grms(cohort, rules, engine)
