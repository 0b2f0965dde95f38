"""Detection of the separator and the header from the first lines of a file."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from .cells import MISSING_TOKENS, is_number
from .records import NO_SEPARATOR, WHITESPACE, join_quoted_lines, list_cells, split_records

COMMENT_PREFIXES = ("#", "```")  # the second comes with a table that was copied from Markdown
_SEPARATORS = ("\t", ";", ",", "|", WHITESPACE, NO_SEPARATOR)  # the first wins a tie
_MAX_HEADER_CANDIDATES = 100
_CONCLUSIVE_NAME_COUNT = 3  # no data row holds this many known column names

IdPredicate = Callable[[str], bool]


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    separator: str
    column_count: int
    header: Row | None
    rows: list[Row]  # below the header, without comments


def normalize_name(name: str) -> str:
    """Remove case and punctuation from a column name: `#IID` becomes `iid`, and `P-value` becomes `pvalue`."""
    return re.sub(r"[\W_]", "", name).casefold()


def has_column_count(cells: list[str], column_count: int) -> bool:
    """Return whether there are `column_count` cells, apart from empty ones on the right."""
    return len(cells) >= column_count and not any(cells[column_count:])


def is_comment(cells: list[str], is_id: IdPredicate) -> bool:
    """Return whether the first of `cells` has a comment prefix, and is neither a missing token nor an ID."""
    first = cells[0]
    return first.startswith(COMMENT_PREFIXES) and first.casefold() not in MISSING_TOKENS and not is_id(first)


def detect_dialect(
    lines: pl.DataFrame, known_names: Collection[str], is_id: IdPredicate, min_column_count: int
) -> Dialect:
    """Return the dialect that fits `lines` best. See `open_delimited_file` for the parameters."""
    text = "".join(lines["text"])
    separators = [each for each in _SEPARATORS if each in text or each in ("\t", WHITESPACE, NO_SEPARATOR)]
    trials = (_score_separator(lines, separator, known_names, is_id) for separator in separators)
    return max(trials, key=lambda trial: (trial[1].column_count >= min_column_count, trial[0]))[1]


def _score_separator(
    lines: pl.DataFrame, separator: str, known_names: Collection[str], is_id: IdPredicate
) -> tuple[tuple[int, ...], Dialect]:
    """Return the evidence for `separator`, strongest first, and the dialect that it gives."""
    records = split_records(pl.concat(join_quoted_lines(lines, separator)), separator)
    rows = list(map(Row, records["line"], list_cells(records)))
    body = [row for row in rows if not is_comment(row.cells, is_id)]
    column_count = _count_columns([row.cells for row in body])
    header, name_count = _find_header(rows, column_count, separator, known_names, is_id)
    data = [row for row in body if header is None or row.line > header.line]
    top, below = (header, data) if header else (body[0] if body else None, body[1:])
    if top and below and len(top.cells) == column_count - 1:
        is_quoted = records.filter(line=below[0].line)["text"][0].startswith('"')
        if _has_row_names(top, below, is_quoted, is_id):
            header, data = Row(top.line, ["", *top.cells]), below
    header_fits = header is not None and has_column_count(header.cells, column_count)
    if header and not header_fits:  # the header decides, so the rows may be rejected later
        column_count = _count_columns([header.cells])
    complete = [row.cells[:column_count] for row in data if has_column_count(row.cells, column_count)]

    splits = separator == WHITESPACE or 2 * sum(len(row.cells) > 1 for row in body) > len(body)
    has_ids = any(is_id(cell) for cells in complete for cell in cells[:8])
    evidence = (
        splits and header_fits,
        has_ids and (splits or separator == NO_SEPARATOR),
        splits and header is not None,
        name_count if name_count >= _CONCLUSIVE_NAME_COUNT else 0,
        splits and len(complete) > 0.8 * len(data),
        column_count > 1,
    )
    header = Row(header.line, header.cells[:column_count]) if header else None
    return evidence, Dialect(separator, column_count, header, data)


def _find_header(
    rows: list[Row], column_count: int, separator: str, known_names: Collection[str], is_id: IdPredicate
) -> tuple[Row | None, int]:
    """Return the last row with known names above the data (a title may have some too), and their count."""
    header, name_count, candidate_count = None, 0, 0
    for index, (line, cells) in enumerate(rows):
        is_note, is_unspaced = is_comment(cells, is_id), cells[0][1:2].isalpha()  # as in `#CHROM`
        candidate_count += not is_note
        if candidate_count > _MAX_HEADER_CANDIDATES:
            break
        cells = cells[1:] if separator == WHITESPACE and cells[0] == "#" else cells
        is_complete = has_column_count(cells, column_count)
        has_header = header is not None and has_column_count(header.cells, column_count)
        names = [cell for cell in cells if normalize_name(cell) in known_names and not is_id(cell)]
        is_conclusive = len(names) >= _CONCLUSIVE_NAME_COUNT and not any(map(is_number, cells))
        if not names or is_conclusive:
            is_header = is_conclusive
        elif is_note:  # which may just mention a column
            name_is_first = names[0] == cells[0]
            has_more_names = len(names) > name_count
            is_header = (is_unspaced and name_is_first) or ((is_unspaced or name_is_first) and has_more_names)
        else:
            is_header = _are_column_names(names, cells, rows[index + 1 :], has_header)
        may_be_ragged = (index == 0 and not is_note) or (
            is_conclusive and (is_unspaced or not is_note) and not has_header
        )
        if is_header and (is_complete or may_be_ragged):
            header, name_count = Row(line, cells), len(names)
        elif not is_note and (
            any(map(is_id, cells[:2])) or (is_complete and has_header and _has_digit(cells))
        ):
            break
    return header, name_count


def _has_digit(cells: list[str]) -> bool:
    """Nearly every data row has a digit, and few titles do."""
    return any(map(str.isdigit, "".join(cells)))


def _are_column_names(names: list[str], cells: list[str], below: list[Row], follows_header: bool) -> bool:
    """Unlike `IID`, a name such as `S` or `subject` may also be the level of a category."""
    if any(normalize_name(name).endswith("id") for name in names) or len(names) == sum(map(bool, cells)) > 1:
        return True
    recurs = any(names[0] in row.cells and row.cells != cells for row in below)
    return not (recurs or follows_header or any(map(is_number, cells)))


def _has_row_names(header: Row, rows: list[Row], is_quoted: bool, is_id: IdPredicate) -> bool:
    """R's `write.table` starts each row with its unique name, and gives that column no name in the header."""
    row_names = [row.cells[0] for row in rows]
    if len(set(row_names)) < len(row_names):
        return False
    if is_quoted:
        return True
    if any(map(is_number, header.cells)):
        return False
    if all(row.cells[0] in row.cells[1:3] for row in rows) and not header.cells[0].casefold().endswith("fid"):
        return True  # the row names repeat the ID column
    if not all(map(str.isdigit, row_names)):
        return False
    # Otherwise the first column may hold numeric IDs, under a header that lacks its last name.
    id_candidates = [cell for row in rows for cell in row.cells[1:3]]
    if any(map(is_id, row_names)):
        return 2 * sum(map(is_id, id_candidates)) > len(rows)
    is_id_name = normalize_name(header.cells[0]).endswith("id")
    return not is_id_name or row_names[0] == "1" or not all(map(is_number, id_candidates[::2]))


def _count_columns(rows: Sequence[list[str]]) -> int:
    """Return the most common cell count, less the empty columns that a spreadsheet leaves on the right."""
    if not rows:
        return 1
    mode = Counter(len(cells) for cells in reversed(rows)).most_common(1)[0][0]
    return max((i + 1 for cells in rows for i, cell in enumerate(cells[:mode]) if cell), default=1)
