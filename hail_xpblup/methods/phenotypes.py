"""Phenotype and covariate files as Tables."""

from collections.abc import Iterable, Sequence

from ..errors import InputError
from ..formats.phenotype_table import convert_to_sample_table
from ..formats.phenotypes import read_sample_table
from ..genotypes.cohort import Cohort
from ..genotypes.opening import GenotypeInput
from ..genotypes.sources.base import Genotypes
from ..runtime import filesystem
from ..runtime.lazy_hail import hl
from ..samples.sample_values import get_sample_ids


def import_phenotypes(
    path: filesystem.PathLike,
    *,
    known_ids: GenotypeInput | hl.MatrixTable | hl.Table | Iterable[str] | None = None,
    id_column: str | int | None = None,
    columns: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] = (),
    missing: str | Sequence[str] | None = None,
) -> hl.Table:
    """Import a phenotype or covariate file, as PLINK, R or a spreadsheet writes it.

    Examples
    --------
    >>> pheno = xp.import_phenotypes("cohort.csv", columns=["ldl", "age"], known_ids=mt)
    >>> mt = mt.annotate_cols(**pheno[mt.s])

    Notes
    -----
    The separator, the header and the ID column are recognised from the file. Ambiguous input is
    rejected, with its line and column. The result has a row for each sample in the file:

    - **s** (:py:data:`.tstr`) -- The sample ID, PLINK's IID. The key.
    - One field for each column: :py:data:`.tfloat64` for numbers, and for TRUE/FALSE, yes/no and
      case/control as 1/0; :py:data:`.tstr` for categories. It is named as in the header, or by position
      (``column3``) if there is none. The sixth column of a .fam file is ``phenotype``.

    Parameters
    ----------
    path : :class:`str`
        A text file in UTF-8, UTF-16 or Windows-1252, plain or compressed with gzip, anywhere that Hail can read.
    known_ids
        The genotypes' sample IDs, or the genotypes themselves. They identify the ID column, and
        restore the leading zeros that a spreadsheet has dropped.
    id_column : :class:`str` or :class:`int`, optional
        The name of the ID column, or its position counted from 1.
    columns : :class:`str` or sequence of :class:`str`, optional
        The columns to read, in any case; by default all but the IDs. Errors in other columns are ignored.
    categorical : :class:`str` or sequence of :class:`str`
        Columns whose values are categories even if they look like numbers.
    missing : :class:`str` or sequence of :class:`str`, optional
        Missing-value codes, in addition to empty cells, NA and similar tokens. By default they are -9,
        -99, -999 and -9999 in columns whose other values are far from them. ``"status=0"`` gives a code
        to one column. A trait of 0, 1 and 2 needs ``"NAME=0"`` if 0 is missing, as in PLINK, or ``"NAME=NA"``
        if 0 is real; the field is then :py:data:`.tint64`.

    Returns
    -------
    :class:`.Table`
    """
    filesystem.require_path(path, "phenotype file")
    if isinstance(known_ids, Cohort | Genotypes):
        known_ids = (
            known_ids.genotypes if isinstance(known_ids, Cohort) else known_ids
        ).sample_index.source_ids
    with filesystem.stage_input(path) as local:
        frame = read_sample_table(
            local,
            known_ids=None if known_ids is None else get_sample_ids(known_ids),
            id_column=id_column,
            columns=columns,
            categorical=categorical,
            missing=missing,
        )
    if "s" in frame.columns:
        raise InputError(
            "The column 's' has the name of the Table's key. Rename it, or leave it out of columns=."
        )
    return convert_to_sample_table(frame)
