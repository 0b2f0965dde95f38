"""Importing summary statistics."""

from collections.abc import Mapping

from ..formats.sumstats.importer import read_sumstats
from ..runtime.lazy_hail import hl
from ..runtime.path_patterns import PathsInput


def import_sumstats(
    path: PathsInput,
    *,
    reference_genome: str | hl.ReferenceGenome | None = None,
    columns: Mapping[str, str | None] | None = None,
    population: str | None = None,
) -> hl.Table:
    """Import the results of a GWAS, in a layout that is recognised from the header.

    Examples
    --------
    >>> ss = xp.import_sumstats("ldl_eur.tsv.gz")
    >>> ss = xp.import_sumstats("pan_ukb_ldl.tsv.bgz", population="EUR")
    >>> ss = xp.import_sumstats(
    ...     "ldl.csv",
    ...     reference_genome="GRCh38",
    ...     columns={"effect_allele": "risk", "other_allele": "base", "p_value": "p_wald"},
    ... )

    Notes
    -----
    The file is parsed and checked at once, into scratch space that lasts until Python exits. The Table
    is keyed by `locus, alleles`, or by `rsid` if the file has no positions. Its row fields are:

    - `locus` (locus) -- Absent if the file has no positions, and missing where a row has only an ID.
      A struct of `contig` and `position` if the build is not passed, declared or inferred from the positions.
    - `alleles` (array<str>) -- The other allele, then the effect allele; either may be missing. Where
      the file states REF and ALT they are in that order, and the statistics are oriented to ALT.
    - `rsid` (str) -- The file's ID, or the first of several.
    - `beta` (float64) -- The effect of a copy of `alleles[1]`; the logarithm of an odds ratio.
    - `standard_error` (float64) -- Of `beta`.
    - `z` (float64) -- Its magnitude is that of the p-value, unless the file's z-score or
      `beta / standard_error` is the same number with more digits. Positive where the row gives no direction.
    - `is_signed` (bool) -- Whether the row gives a direction, so that `z` is for `alleles[1]`.
    - `p_value` (float64) -- 0 where it is too small for a float64.
    - `neg_log10_p` (float64) -- Never missing or infinite. A p-value of 0 is recovered from `z`, or
      else ranked ahead of all others.
    - `n` (float64) -- The variant's sample size, cases and controls together; else the study's, if the
      file declares it.
    - `allele_frequency` (float64) -- Of `alleles[1]`.

    Its globals are `layout` (str), `file_name` (str), the base name of `path`, and `n_dropped`
    (dict<str, int64>), the rows left out by reason.

    Parameters
    ----------
    path
        A text file: plain, gzip, bgzip or Zstandard. For one GWAS in several files, a list, or a pattern
        with `*` or `{chrom}`.
    reference_genome
        The build of the positions, or ``"none"`` for none. It must agree with the file.
    columns
        Column names by role, such as ``{"p_value": "P_GC"}``; None skips a column. The roles are listed
        in docs/sumstats.md.
    population
        The study to read from a Pan-UKB file or a GWAS-VCF that holds several.

    Raises
    ------
    InputError
        If the header is ambiguous, a row is malformed, the columns cannot all be right, or the file is
        truncated or on another build.
    """
    return read_sumstats(path, reference_genome, columns, population).to_table()
