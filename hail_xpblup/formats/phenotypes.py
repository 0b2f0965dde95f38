"""Phenotype and covariate files on the local file system.

Messages end up in logs, so they give line numbers and column names, never a sample's ID or value.
"""

import os
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from . import sample_table
from .id_lists import read_sample_ids as read_sample_ids, read_variant_ids as read_variant_ids
from .phenotype_values import CellError, has_status_codes, parse_column
from .sample_ids import KnownSampleIds
from .text import DelimitedFile, normalize_name

_FAM_NAMES = ["FID", "IID", "PAT", "MAT", "SEX", "phenotype"]
_FAM_PHENOTYPE_INDEX = 5


def read_sample_table(
    path: str | os.PathLike[str],
    *,
    known_ids: Iterable[str] | None = None,
    id_column: str | int | None = None,
    columns: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] = (),
    missing: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """Read a phenotype or covariate file into a frame indexed by sample ID, in the order of the file.

    Numeric columns are float64 with NaN, or Int64 where `missing` declares that the 0 of a 0/1/2 column is real.
    Categorical ones are objects with None. They are named as the file spells them and come in the order of
    `columns`. `import_phenotypes` describes the options.
    """
    genotyped_ids = KnownSampleIds(known_ids)
    file = sample_table.detect_custom_header(
        sample_table.open_sample_table(path, genotyped_ids, id_column), genotyped_ids
    )
    is_fam = sample_table.is_fam(file)
    names = [*_FAM_NAMES, *file.names[len(_FAM_NAMES) :]] if is_fam else file.names
    candidates = (
        sample_table.find_id_candidates(file, genotyped_ids)
        if id_column is None
        else [_find_column(file, names, id_column)]
    )
    if columns is not None:
        selected = list(dict.fromkeys(_find_column(file, names, name) for name in _to_list(columns)))
    else:
        selected = list(range(_FAM_PHENOTYPE_INDEX if is_fam else 0, file.column_count))
    categorical_indices = {_find_column(file, names, name) for name in _to_list(categorical)}
    shared_codes, codes_by_column = _parse_missing_codes(names, missing)

    lines, cells = sample_table.read_cells(file, {*candidates, *selected})
    if not lines:
        raise file.make_error("the file holds no samples. Check that it is the right one, and complete.")
    id_index = sample_table.choose_id_column(
        file, genotyped_ids, {i: cells[i] for i in candidates}, has_values=True
    )
    row_count = sample_table.count_sample_rows(cells, id_index, genotyped_ids)
    cells = {i: column[:row_count] for i, column in cells.items()}
    index = _build_index(file, id_index, cells[id_index], lines, genotyped_ids)
    if columns is None:
        selected = [i for i in selected if _holds_values(file, names, i, id_index, cells)]
    if not selected:
        raise file.make_error(
            "the file has IDs but no values. Separate its columns by tabs, commas or spaces."
        )

    frame = {}
    for i in selected:
        if names[i] in frame:
            raise file.make_error("two columns have this name. Rename one of them.", column=i)
        codes = codes_by_column.get(i, shared_codes)
        try:
            values = parse_column(
                cells[i],
                categorical=i in categorical_indices,
                missing=["-9"] if is_fam and codes is None else codes,
                semicolons=file.separator == ";",
            )
        except CellError as error:
            raise file.make_error(error.problem, lines[error.row], i) from None
        is_status = values.dtype == float and has_status_codes(values)
        if is_status and is_fam and codes is None:
            values[values == 0] = np.nan
        # The other samples of a column that `missing` names may have further integers, such as 3.
        is_declared = (is_status and codes is not None) or (i in codes_by_column and _are_counts(values))
        frame[names[i]] = pd.Series(values, index=index, dtype="Int64" if is_declared else values.dtype)
    return pd.DataFrame(frame)


def _are_counts(values: np.ndarray) -> bool:
    """Return whether `values` are integers from 0, and some are 0."""
    return (
        values.dtype == float
        and 0 in values
        and all(0 <= x < 2**53 and x.is_integer() for x in values[~np.isnan(values)])
    )


def _to_list(names: str | Iterable[str]) -> list[str]:
    """Return `names`, a scalar or an iterable, as a list of strings."""
    is_scalar = isinstance(names, str | int | float)  # as in missing=-9
    return [str(names)] if is_scalar else [str(name) for name in names]


def _parse_missing_codes(
    names: list[str], missing: str | Sequence[str] | None
) -> tuple[list[str] | None, dict[int, list[str]]]:
    """Return the codes for all columns (None for the defaults), and for each column that `NAME=CODE` names.

    The command line passes one `missing` to several files, so a name that is not in this one is no error.
    """
    if missing is None:
        return None, {}
    items = _to_list(missing)
    shared_codes = [item for item in items if "=" not in item[1:]]
    codes_by_column: dict[int, list[str]] = {}
    for name, _, code in (item.rpartition("=") for item in items if "=" in item[1:]):
        for i, other in enumerate(names):
            if _normalize_spelling(other).casefold() == _normalize_spelling(name).casefold():
                codes_by_column.setdefault(i, list(shared_codes)).append(code)
    return shared_codes if shared_codes or not items else None, codes_by_column


def _normalize_spelling(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).lstrip("#").split())


def _find_column(file: DelimitedFile, names: list[str], column: str | int) -> int:
    """Return the index of a column given by name, in any case if that is unambiguous, or by position from 1."""
    name = _normalize_spelling(str(column))
    for fold in (str, str.casefold):
        matches = [i for i, other in enumerate(names) if fold(_normalize_spelling(other)) == fold(name)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise file.make_error(f"{len(matches)} columns are called {name!r}. Rename all but one.")
    if isinstance(column, int) and 1 <= column <= len(names):
        return column - 1
    listing = ", ".join(names[:40]) + (f" and {len(names) - 40:,} more" if len(names) > 40 else "")
    prefix = "Its columns are" if file.header else "It has no header, so its columns are"
    hint = " For several columns, give a list, or repeat the option." if "," in name else ""
    raise file.make_error(f"there is no column {name!r}. {prefix}: {listing}.{hint}")


def _build_index(
    file: DelimitedFile, id_index: int, cells: list[str], lines: list[int], genotyped_ids: KnownSampleIds
) -> pd.Index:
    """Return the sample IDs as the genotypes spell them. Empty, duplicate or wholly unmatched IDs are errors."""
    if "" in cells:
        raise file.make_error(sample_table.EMPTY_ID_PROBLEM, lines[cells.index("")], id_index)
    ids = genotyped_ids.restore_spelling(
        cells, lambda problem, row: file.make_error(problem, lines[row], id_index)
    )
    if genotyped_ids.ids and genotyped_ids.ids.isdisjoint(ids):
        raise file.make_error(
            f"no samples in common: none of these {len(ids):,} IDs is among the {len(genotyped_ids.ids):,} of the "
            "genotypes. Spell them as the genotypes do, or choose another id_column= (--id-column).",
            column=id_index,
        )
    index = pd.Index(ids, dtype=object, name="s")
    if not index.is_unique:
        duplicates = np.flatnonzero(index.duplicated())
        first_line = lines[ids.index(ids[duplicates[0]])]
        problem = f"duplicate sample ID, the same as on line {first_line} ({len(duplicates):,} such line(s) in all)."
        raise file.make_error(f"{problem} Keep one line for each sample.", lines[duplicates[0]], id_index)
    return index


def _holds_values(
    file: DelimitedFile, names: list[str], column: int, id_index: int, cells: sample_table.Columns
) -> bool:
    """Return False for columns of IDs or row numbers and for empty margins, none of which is a covariate."""
    name = normalize_name(names[column])
    if column == id_index or cells[column] == cells[id_index] or name in sample_table.PEDIGREE_NAMES:
        return False
    if name.endswith("id") and name in sample_table.ID_NAMES:
        return False
    is_unnamed = file.header is None or not file.header[column].lstrip("#")
    return not is_unnamed or (column > id_index and any(cells[column]))
