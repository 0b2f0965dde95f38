"""The local false discovery rate of each variant of a GWAS."""

from ..errors import InputError
from ..runtime.lazy_hail import hl
from ..variants.local_fdr import annotate_locfdr


def locfdr(sumstats: hl.Table, *, genomic_control: bool = False) -> hl.Table:
    """Estimate for each variant the probability that it is null, given its p-value.

    Examples
    --------
    >>> ss = xp.locfdr(xp.import_sumstats("ldl_eur.tsv.gz"))
    >>> mt = xp.annotate_classes(mt, ss, locfdr=0.05)

    Notes
    -----
    The χ² statistics are modelled as a mixture of the null, χ²₁, and of non-central χ²₁ on a grid,
    whose weights are fitted by maximum likelihood in one pass over the Table. If more than a fifth of
    the variants have an effect, the weakest effects count as null, so that a polygenic trait does not
    select a large part of the genome.

    The result is `sumstats` with one more row field:

    - **locfdr** (:py:data:`.tfloat64`) -- The posterior probability of the null. It never rises as the
      p-value falls, and is missing where that is.

    and a global struct ``locfdr_fit``:

    - **n_variants** (:py:data:`.tint64`) -- The number of p-values.
    - **null_share** (:py:data:`.tfloat64`) -- The fraction of the variants that count as null.
    - **lambda_gc** (:py:data:`.tfloat64`) -- The median χ² over that of the null, before any correction.
    - **genomic_control** (:py:data:`.tbool`) -- The argument.
    - **correction** (:py:data:`.tfloat64`) -- What the statistics were divided by; 1 for no correction.
    - **mixture** (:class:`.tarray`) -- The ``noncentrality`` and ``weight`` of each component, and the
      ``null_weight``, the part of its weight that counts as null.
    - **curve** (:class:`.tstruct`) -- The arrays ``neg_log10_p`` and ``log_locfdr`` (a natural
      logarithm), between whose points the row field is interpolated.

    Parameters
    ----------
    sumstats : :class:`.Table`
        A whole GWAS, not its top hits, with a field ``p_value`` or ``neg_log10_p``.
    genomic_control : :obj:`bool`
        First divide the statistics by λ, if it exceeds 1. That suits a study inflated by population
        structure; in a large study of a polygenic trait it removes real signal.

    Returns
    -------
    :class:`.Table`
    """
    if not isinstance(sumstats, hl.Table):
        raise InputError(
            f"locfdr takes a Table, not {type(sumstats).__name__}. Read files with import_sumstats."
        )
    return annotate_locfdr(sumstats, genomic_control)
