"""Importing and exporting scoring files of the PGS Catalog."""

from ..errors import InputError
from ..formats.pgs_catalog.exporter import export_model
from ..formats.pgs_catalog.importer import read_scoring_file
from ..runtime import filesystem
from ..runtime.lazy_hail import hl
from ..runtime.path_patterns import PathsInput


def import_scoring_file(
    path: PathsInput,
    *,
    reference_genome: str | hl.ReferenceGenome | None = None,
    weight_type: str | None = None,
) -> hl.Table:
    """Import a polygenic score in the PGS Catalog's format, version 2.

    Examples
    --------
    >>> model = xp.import_scoring_file("PGS000001_hmPOS_GRCh38.txt.gz")
    >>> scores = xp.score(mt.GT, model)

    Notes
    -----
    Harmonised positions are preferred to the authors'. The Table is keyed by `locus, alleles`, or by
    `rsid` if the file has no positions. Its row fields are:

    - `locus` (locus) -- As in :func:`import_sumstats`.
    - `alleles` (array<str>) -- The other allele, which may be missing, then the effect allele.
    - `rsid` (str) -- The variant's ID. A row with neither an ID nor a locus stays in the Table, so that
      :func:`score` counts its weight as not covered.
    - `effect` (float64) -- The weight of `alleles[1]`; the logarithm of an odds or hazard ratio.
    - `allele_frequency` (float64) -- Of `alleles[1]`, where the file has it.
    - `genetic_model` (str) -- "additive", "dominant" or "recessive" for `alleles[1]`, or "unsupported"
      for a haplotype, a diplotype, an interaction or a row with `inclusion_criteria`. Weights by dosage
      become a dominant and a recessive row.

    Its globals are `name` (str), `trait` (str) and `n_dropped` (dict<str, int64>), the rows left out by
    reason.

    Parameters
    ----------
    path
        A text file: plain, gzip, bgzip or Zstandard. For one score with a file for each chromosome, a list,
        or a pattern with `*` or `{chrom}`.
    reference_genome
        The build of the positions, or ``"none"`` for none. It must agree with the file.
    weight_type
        Overrides the file's own: ``"OR"`` or ``"HR"`` for ratios, ``"beta"`` for weights to use as they are.

    Raises
    ------
    InputError
        If a row is malformed, or the file is truncated or on another build.
    """
    if weight_type not in (None, "beta", "OR", "HR"):
        raise InputError(f'weight_type is {weight_type!r}. Use "beta", "OR" or "HR".')
    return read_scoring_file(path, reference_genome, weight_type).to_table()


def export_scoring_file(
    model: hl.Table,
    path: filesystem.PathLike,
    *,
    name: str | None = None,
    trait: str | None = None,
    overwrite: bool = False,
) -> None:
    """Export a model in the PGS Catalog's format, version 2.

    Examples
    --------
    >>> xp.export_scoring_file(effects, "ldl.txt.gz", name="LDL_XPBLUP", trait="LDL cholesterol")

    Notes
    -----
    The columns are `rsID`, `chr_name`, `chr_position`, `effect_allele`, `other_allele`, `effect_weight`
    and `allelefrequency_effect`, with every digit of the numbers. An imported score that is not additive
    adds `is_dominant` and `is_recessive`. The file is written atomically.

    Parameters
    ----------
    model
        A fitted model, or an imported scoring file.
    path
        The file to write, compressed if it ends in ``.gz``.
    name
        The score's name. By default the model's, or else the file's.
    trait
        The trait's name. By default the model's.
    overwrite
        Whether to replace an earlier export. A directory or any other file is never replaced.
    """
    row = set(model.row) if isinstance(model, hl.Table) else set()
    if not (row >= {"alleles", "effect"} and row & {"locus", "rsid"}):
        raise InputError(
            "The model must be a Table with `alleles`, `effect`, and `locus` or `rsid`, as a fit returns."
        )
    export_model(model, path, name=name, trait=trait, overwrite=overwrite)
