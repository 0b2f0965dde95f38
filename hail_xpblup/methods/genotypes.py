"""Opening genotypes, and selecting their samples and variants."""

import logging

from ..errors import InputError
from ..genotypes.cohort import Cohort
from ..genotypes.opening import GenotypeInput, as_genotypes, open_source
from ..genotypes.sources.base import Genotypes
from ..runtime.filesystem import PathLike
from ..runtime.lazy_hail import hl
from ..samples.genotype_filters import filter_genotypes
from ..samples.id_lists import IdList

logger = logging.getLogger(__name__)


def open_genotypes(
    x: GenotypeInput,
    *,
    reference_genome: str | hl.ReferenceGenome | None = None,
    sample_file: PathLike | None = None,
    min_imputation_r2: float | None = None,
    keep: IdList | hl.Table | None = None,
    remove: IdList | hl.Table | None = None,
    extract: IdList | None = None,
    exclude: IdList | None = None,
) -> Genotypes | Cohort:
    """Open genotypes by their path, or select a subset of their samples and variants. No entry is read.

    Examples
    --------
    >>> train = xp.open_genotypes("data/train", reference_genome="GRCh37", keep="afr.txt")
    >>> effects = xp.xpblup(y=pheno.ldl, x=train, sumstats=ss)

    Parameters
    ----------
    x
        A PLINK prefix, or the path of a PGEN, BGEN, VCF, MatrixTable, VDS or saved cohort. For one data set in
        several files, a list of paths or a pattern with `*` or `{chrom}`, such as "imputed/chr{chrom}.pgen".
        Or anything else that `prepare` takes.
    reference_genome
        The build of PLINK, VCF and BGEN files, or "none". By default, it is inferred from the files, if possible.
    sample_file
        The .sample file of BGEN files that have none beside them. If all have one, it replaces those.
    min_imputation_r2
        Drop the variants of lower imputation quality: by the file's `R2`, `DR2` or `INFO`, or else, except in
        scoring, by an estimate from the dosages. By default it is 0.3 in fits, and scoring drops none.
    keep, remove, extract, exclude
        Samples to keep or remove, and variant IDs to extract or exclude: a file's path, or the IDs. Samples may
        also be a Table keyed by sample, or other genotypes. The number of IDs that match is reported. A list that
        matches nothing is an error, except a `remove` list whose IDs have the format of the genotypes' IDs.

    Returns
    -------
    Genotypes or Cohort
        A value for the argument `x` of other functions. An unfiltered cohort stays a cohort.
    """
    if min_imputation_r2 is not None and not 0 <= min_imputation_r2 <= 1:
        raise InputError(f"min_imputation_r2 must be from 0 to 1, not {min_imputation_r2}.")
    x = open_source(x, reference_genome, sample_file)
    if isinstance(x, Cohort) and all(
        each is None for each in (min_imputation_r2, keep, remove, extract, exclude)
    ):
        return x
    genotypes = filter_genotypes(as_genotypes(x), keep=keep, remove=remove, extract=extract, exclude=exclude)
    if min_imputation_r2 and not genotypes.has_imputation_r2:
        logger.info(
            "where the genotypes state no imputation r2, a fit estimates it from the dosages, and scoring uses "
            "every variant"
        )
    return genotypes if min_imputation_r2 is None else genotypes.filter_imputation_r2(min_imputation_r2)
