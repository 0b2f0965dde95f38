"""Variant classes from summary statistics."""

from ..errors import InputError
from ..runtime.lazy_hail import hl
from ..variants import reference_genome
from ..variants.class_annotation import annotate_class_membership
from ..variants.classes import create_gwas_class


def annotate_classes(
    mt: hl.MatrixTable,
    sumstats: hl.Table,
    *,
    p_threshold: float | None = None,
    locfdr: float | None = None,
    chain_file: str | None = None,
) -> hl.MatrixTable:
    """Mark the variants for which an auxiliary GWAS has evidence.

    Examples
    --------
    >>> mt = xp.annotate_classes(mt, xp.locfdr(ss), locfdr=0.05)
    >>> effects = xp.xpblup(y=mt.ldl, x=mt.GT, classes={"c1": mt.xp.c1})

    Notes
    -----
    Adds the row field `xp.c1` (bool). A multi-allelic row is marked if any of its alleles passes.
    The global `xp_classes` has the rule, and the match outcomes of the variants that pass it.

    Parameters
    ----------
    mt
        Rows with `locus` and `alleles`, and `rsid` if the statistics have no positions on this build.
    sumstats
        From `import_sumstats`, `locfdr` or `hl.linear_regression_rows`.
    p_threshold, locfdr
        The rule; at most one. The default is p < 5e-8.
    chain_file
        Lifts the statistics over to the build of `mt`.
    """
    if not isinstance(mt, hl.MatrixTable) or not {"locus", "alleles"} <= set(mt.row):
        raise InputError(
            "mt must be a MatrixTable with `locus` and `alleles`. Of a VDS, pass `variant_data`."
        )
    build = reference_genome.get_locus_genome(mt.locus)
    rule = create_gwas_class(sumstats, build, p_threshold, locfdr, False, chain_file)

    return annotate_class_membership(mt, rule)
