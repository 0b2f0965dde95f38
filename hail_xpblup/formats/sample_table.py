"""Which row of a table of samples is its header, and which column holds the sample IDs."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from .phenotype_values import is_missing
from .sample_ids import KnownSampleIds, get_id_format
from .text import DelimitedFile, is_number, normalize_name, open_delimited_file, parse_integer

# Normalized. If a file has several, and the genotypes do not decide, the first in this order is used.
ID_NAMES = (
    *("iid", "s", "sampleid", "eid", "feid", "personid", "participantid", "individualid", "indid"),
    *("subjectid", "subjid", "researchid", "patientid", "id2", "id", "sample", "samples", "samplename"),
    *("individual", "participant", "subject", "taxa"),
)
PEDIGREE_NAMES = ("fid", "familyid", "id1", "sid", "pat", "mat")

EMPTY_ID_PROBLEM = "the sample ID is empty. Fill it in, or remove the line."

_TOTAL_LABELS = ("total", "totals", "grandtotal", "sum", "mean", "average")
_ID_COLUMN_HINT = "Name that column IID in a header, or pass id_column= (--id-column)."

Columns = dict[int, list[str]]  # cells by column index


def open_sample_table(
    path: str | os.PathLike[str], known_ids: KnownSampleIds, id_column: str | int | None = None
) -> DelimitedFile:
    """Open a delimited table of samples, detecting its header by ID column names and `known_ids`."""
    names = {*ID_NAMES, "fid"} | ({normalize_name(id_column)} if isinstance(id_column, str) else set())
    file = open_delimited_file(path, names, known_ids.contains)
    return file if known_ids.ids else replace(file, is_data_row=lambda cells: _has_hash_id(file, cells))


def _has_hash_id(file: DelimitedFile, cells: list[str]) -> bool:
    """Return whether a row that starts with `#` is a sample whose ID does, and not a comment."""
    names = [normalize_name(name) for name in file.names]
    id_index = next((names.index(name) for name in ID_NAMES if name in names), int(len(cells) > 2))
    if len(cells) != file.column_count or not re.fullmatch(r"#\S+", cells[id_index]):
        return False
    return any(is_number(cell) or is_missing(cell) for cell in cells[1:])


def read_cells(file: DelimitedFile, column_indices: Iterable[int]) -> tuple[list[int], Columns]:
    """Return the line numbers and the cells of some columns. No others are kept, since a file may be wide."""
    frame = file.read_columns(column_indices).to_dict(as_series=False)
    return frame.pop("line"), {int(name): cells for name, cells in frame.items()}


def detect_custom_header(file: DelimitedFile, known_ids: KnownSampleIds) -> DelimitedFile:
    """Take as the header a first row of names that are not in `ID_NAMES`, such as `line` and `yield`."""
    for index, row in enumerate(file.head[:10]):
        if file.header or any(map(known_ids.contains, row[:2])):
            break
        if sum(map(bool, row)) < 2 and not any(map(is_number, row)) and (row[0] or file.column_count > 2):
            continue  # a title, padded with separators
        if _is_header(row, file.head[index + 1 :]) or (known_ids.ids and not re.search(r"\d", "".join(row))):
            return file.with_header(index)
        break
    return file


def _is_header(row: list[str], rows_below: list[list[str]]) -> bool:
    """Return whether `row` has text above every column of numbers, or above IDs that have digits."""
    has_digit = re.compile(r"\d").search
    if has_digit(row[0]) and get_id_format(row[0]) in {get_id_format(cells[0]) for cells in rows_below}:
        return False  # a sample with stray text, which must be rejected and not taken for a column name
    is_text = []
    for column, name in enumerate(row):
        cells = [cells[column] for cells in rows_below if not is_missing(cells[column])]
        if cells and not is_missing(name) and sum(map(is_number, cells)) > 0.8 * len(cells):
            is_text.append(not is_number(name))
    is_above_ids = len(rows_below) > 4 and not has_digit(row[0]) and all(has_digit(r[0]) for r in rows_below)
    return is_above_ids or (bool(is_text) and all(is_text))


def is_fam(file: DelimitedFile) -> bool:
    """Return whether `file` is a headerless PLINK .fam file, judging by its suffix or its first rows."""
    if file.header or file.column_count < 6:
        return False
    has_no_parents = all(row[2:4] == ["0", "0"] and row[4] in ("0", "1", "2") for row in file.head)
    return ".fam" in file.path.suffixes or (has_no_parents and file.column_count == 6)


def find_id_candidates(file: DelimitedFile, known_ids: KnownSampleIds) -> list[int]:
    """Return the indices of the columns that may hold the IDs, the most likely first."""
    if is_fam(file):
        return [1]
    if file.header:
        names = [normalize_name(name) for name in file.names]
        if named := [names.index(name) for name in ID_NAMES if name in names]:
            return named[:1] if "iid" in names else named
    matching = [
        i for i in range(2, file.column_count) if any(known_ids.contains(row[i]) for row in file.head)
    ]
    return [*range(min(2, file.column_count)), *matching]


def choose_id_column(
    file: DelimitedFile, known_ids: KnownSampleIds, cells: Columns, *, has_values: bool
) -> int:
    """Return the ID column among the candidates in `cells`. `has_values` is False for a list of samples."""
    columns = list(cells)
    if len(columns) == 1:
        return columns[0]
    has_plink_layout = file.header is None and (file.column_count > 2 or not has_values)
    if has_plink_layout and cells[0] == cells[1]:
        return 1
    match_counts = {column: known_ids.count_matches(cells[column]) for column in columns}
    best = max(columns, key=lambda column: (match_counts[column], has_plink_layout and column == 1))
    if match_counts[best]:
        # Where IDs are small numbers, family IDs and row numbers can match more samples than the IDs do.
        alternatives = [
            i
            for i in columns
            if 2 * match_counts[i] > match_counts[best] and len(set(cells[i])) == len(cells[i])
        ]
        is_iid = has_plink_layout and best == 1
        if has_plink_layout and not has_values:
            if _could_be_ids(cells[1]) and not _are_annotations(cells[1], known_ids):
                alternatives.append(1)  # samples without genotypes, whose family IDs are also sample IDs
            # Two different samples on each line may be FID and IID, or may both be meant.
            is_iid &= match_counts[0] < len(cells[0]) or not set(cells[0]).isdisjoint(cells[1])
        if any(cells[i] != cells[best] for i in alternatives) and not is_iid:
            names = " and ".join(repr(file.names[i]) for i in sorted({best, *alternatives}))
            hint = (
                _ID_COLUMN_HINT
                if has_values
                else "Name the ID column IID in a header, or list one ID per line."
            )
            raise file.make_error(f"the columns {names} could each hold the sample IDs. {hint}")
        return best
    if file.header:
        if normalize_name(file.names[columns[0]]) in ID_NAMES or _could_be_ids(cells[0]):
            return columns[0]
    elif not has_plink_layout:
        return 0
    elif _could_be_ids(cells[1]):
        are_numbers = all(map(is_number, cells[1]))
        if not are_numbers or not _could_be_ids(cells[0]) or (not has_values and file.column_count == 2):
            return 1
    elif _could_be_ids(cells[0]):
        return 0
    raise file.make_error(f"cannot tell which column holds the sample IDs. {_ID_COLUMN_HINT}")


def _could_be_ids(cells: Sequence[str]) -> bool:
    """IDs are not fractions, and are mostly distinct: a duplicate has an error message of its own."""
    has_fractions = any(is_number(cell) and not parse_integer(cell) for cell in cells[:1000])
    return 2 * len(set(cells)) > len(cells) and not has_fractions


def _are_annotations(cells: Sequence[str], known_ids: KnownSampleIds) -> bool:
    """Return whether `cells` are unlike sample IDs, as the dates or reasons in a withdrawal list are."""
    return not any(cell.isdigit() or known_ids.has_same_format(cell) for cell in cells)


def count_sample_rows(cells: Columns, id_index: int, known_ids: KnownSampleIds) -> int:
    """Return the number of rows above a spreadsheet's closing totals."""
    count = len(cells[id_index])
    while count > 1:
        label = cells[id_index][count - 1] or cells[min(cells)][count - 1]
        if normalize_name(label) not in _TOTAL_LABELS or known_ids.contains(label):
            break
        count -= 1
    return count
