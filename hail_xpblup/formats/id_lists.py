"""Lists of sample IDs and of variant IDs in local files. Messages never contain a sample ID."""

import logging
import os
import re
from collections.abc import Callable, Iterable

from ..errors import InputError
from . import sample_table
from .sample_ids import KnownSampleIds
from .text import MISSING_TOKENS, DelimitedFile, is_number, normalize_name, open_delimited_file

logger = logging.getLogger(__name__)

_VARIANT_NAMES = ("rsid", "rsids", "snp", "snps", "snpid", "variantid", "markername", "id", "variant")
_VARIANT_ID = re.compile(r"rs\d+|\w+[:_]\d+([:_].*)?", re.IGNORECASE)
_MARKER_NAME = re.compile(r"(?!chr\w\w?$)[a-z].*\d.*|\w+[:_]\d.*", re.IGNORECASE)  # also AX-123 or kgp45
_MAX_SMALL_NUMBER_DIGITS = 3
_MAX_PROBED_ROWS = 1000


def read_sample_ids(path: str | os.PathLike[str], *, known_ids: Iterable[str] | None = None) -> list[str]:
    """Return the distinct IDs of a list: IDs alone, FID and IID, a .fam, or a table with an ID column.

    Those among `known_ids` are spelled as they are there.
    """
    genotyped_ids = KnownSampleIds(known_ids)
    file = sample_table.open_sample_table(path, genotyped_ids)
    if file.header and any(genotyped_ids.contains(cell) and not cell.isdigit() for cell in file.header):
        raise file.make_error("the header holds sample IDs. List one ID per line.", file.header_line)
    lines, cells = _read_sample_cells(_skip_titles(file, genotyped_ids), genotyped_ids)

    def make_error(problem: str, index: int) -> InputError:
        return file.make_error(problem, lines[index])

    ids = genotyped_ids.restore_spelling(cells, make_error)
    genotyped_ids.check_partial_matches(ids, make_error)
    return _deduplicate_ids(file, ids)


def _skip_titles(file: DelimitedFile, genotyped_ids: KnownSampleIds) -> DelimitedFile:
    """Skip the lines above the first row of a table without a header, unless they may name a sample."""
    first_index = next((i for i, row in enumerate(file.head[:10]) if all(row[:2])), None)
    if file.header or not genotyped_ids.ids or first_index is None:
        return file
    skipped = file.with_first_row(first_index)
    for line, cells in file.read_rows():
        if line > skipped.skipped_line_count:
            break
        if genotyped_ids.occurs_in(" ".join(cells)):
            return file
    return skipped


def _read_sample_cells(file: DelimitedFile, genotyped_ids: KnownSampleIds) -> tuple[list[int], list[str]]:
    """Return the line number and the text of each listed ID."""

    def is_id(cell: str) -> bool:
        is_small_number = cell.isdigit() and len(cell) <= _MAX_SMALL_NUMBER_DIGITS  # such as an age or a sex
        return genotyped_ids.has_same_format(cell) and not is_small_number

    if not sample_table.is_fam(file) and (entries := _read_side_by_side(file, is_id, min_row_length=3)):
        return [line for line, _ in entries], [cell for _, cell in entries]
    candidates = sample_table.find_id_candidates(file, genotyped_ids)
    if file.header and not any(genotyped_ids.contains(row[i]) for row in file.head for i in candidates):
        # A column with a name such as `id` need not hold the IDs that the genotypes use.
        for index, name in enumerate(map(normalize_name, file.names)):
            cells = [row[index] for row in file.head]
            if (
                name not in sample_table.PEDIGREE_NAMES
                and any(map(genotyped_ids.contains, cells))
                and all(map(is_id, cells))
            ):
                candidates.append(index)
    has_family_ids = file.column_count > 1 and (not file.header or normalize_name(file.names[0]) == "fid")
    lines, columns = sample_table.read_cells(file, {*candidates, *((0, 1) if has_family_ids else ())})
    if not lines:
        return [], []
    if has_family_ids:
        joined_ids = list(map("_".join, zip(columns[0], columns[1], strict=True)))
        if (
            genotyped_ids.ids
            and genotyped_ids.ids.isdisjoint(columns[1])
            and not genotyped_ids.ids.isdisjoint(joined_ids)
        ):
            return lines, joined_ids  # as in a VCF that PLINK has exported
    columns = {index: columns[index] for index in candidates}
    id_index = sample_table.choose_id_column(file, genotyped_ids, columns, has_values=False)
    cells = columns[id_index][: sample_table.count_sample_rows(columns, id_index, genotyped_ids)]
    if "" in cells:
        raise file.make_error(sample_table.EMPTY_ID_PROBLEM, lines[cells.index("")], id_index)
    return lines, cells


def _read_side_by_side(
    file: DelimitedFile, is_id: Callable[[str], bool], min_row_length: int
) -> list[tuple[int, str]]:
    """Return the line number and text of every cell if the file is IDs side by side, and not a table.

    That is a single row of distinct cells, or rows in which every cell satisfies `is_id`. Rows shorter than
    `min_row_length` and all of one length are a table.
    """
    if file.header:
        return []
    rows: list[tuple[int, list[str]]] = []
    are_all_ids = True
    for line, cells in file.read_rows():
        cells = list(filter(None, cells))
        rows.append((line, cells))
        are_all_ids &= all(map(is_id, cells))
        is_family_and_sample = cells[1:2] == cells[:1]
        if is_family_and_sample or (len(rows) > 1 and not are_all_ids):
            return []
        if len(rows) == _MAX_PROBED_ROWS and all(len(cells) < min_row_length for _, cells in rows):
            return []
    lengths = {len(cells) for _, cells in rows}
    if len(lengths) == 1 and max(lengths) < min_row_length:
        return []
    return [(line, cell) for line, cells in rows for cell in cells]


def read_variant_ids(path: str | os.PathLike[str]) -> list[str]:
    """Return the distinct IDs of a list: IDs alone, a .bim, or a table with an ID column."""
    file = open_delimited_file(path, _VARIANT_NAMES)
    names = [normalize_name(name) for name in file.names]
    if file.header and any(map(_VARIANT_ID.fullmatch, file.header)) and not file.head:
        raise file.make_error("the header holds variant IDs. List one ID per line.", file.header_line)
    if named := [names.index(name) for name in _VARIANT_NAMES if name in names]:
        columns = named[:1]
    elif file.column_count >= 5 and (
        ".bim" in file.path.suffixes or all(_is_bim_row(row) for row in file.head)
    ):
        columns = [1]
    elif entries := _read_side_by_side(
        file, lambda cell: bool(_MARKER_NAME.fullmatch(cell)), min_row_length=2
    ):
        return _deduplicate_ids(file, [cell for _, cell in entries])
    elif file.column_count == 1:
        columns = [0]
    else:
        columns = [
            i
            for i, cells in enumerate(zip(*file.head, strict=True))
            if 2 * sum(bool(_VARIANT_ID.fullmatch(cell)) for cell in cells) > len(cells)
        ]
        if len(columns) != 1:
            raise file.make_error("cannot tell which column holds the variant IDs. Name it SNP in a header.")
    ids = []
    for cell in sample_table.read_cells(file, columns)[1][columns[0]]:
        if " " in cell and all(map(_MARKER_NAME.fullmatch, cell.split())):
            ids += cell.split()
        elif cell.casefold() not in MISSING_TOKENS:  # "." is the ID of every variant that has none
            ids.append(cell)
    return _deduplicate_ids(file, ids)


def _is_bim_row(cells: list[str]) -> bool:
    """Return whether `cells` look like the six columns of a row of a PLINK .bim file."""
    return (
        len(cells) == 6
        and cells[3].isdigit()
        and not cells[1].isdigit()
        and is_number(cells[2])
        and cells[4].isalpha()
    )


def _deduplicate_ids(file: DelimitedFile, ids: list[str]) -> list[str]:
    """Return the distinct `ids` in their original order, and log a message if `file` lists none."""
    if not ids:  # a pipeline may have nothing to remove, but a failed export looks the same
        logger.info(f"{file.display_name} lists no IDs. Check that it was written in full.")
    return list(dict.fromkeys(ids))
