"""Batches of variant rows in polars, shared by the parsers of summary statistics and scoring files."""

import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from ..errors import InputError
from ..runtime import progress
from .text import DelimitedFile, has_decimal_commas, normalize_name, nullify_missing, parse_numbers
from .text.cells import DIGIT_GROUP_SPACES

_THREAD_COUNT = 3  # enough to keep up with the one thread that splits the lines
_MAX_POSITION = 2**31 - 1
# In these roles, "1,234" cannot be a fraction.
_COUNT_ROLES = ("position", "raw_position", "n", "n_cases", "n_controls")
_SITE_ID = (
    r"(?i)^(?<contig>(?:chr)?(?:[1-9][0-9]?|XY?|Y|MT?))[:_/](?<position>[0-9]{1,9})"
    r"(?:$|[:_/](?:(?<ref>[^:_/]+)[:_/](?<alt>[^:_/]+))?)"
)


class RowCheck(NamedTuple):
    """Rows where `is_failed` is true raise InputError if there is a `hint`; else they are dropped and counted.

    The error message quotes the cell of `role`.
    """

    reason: str
    is_failed: pl.Expr
    hint: str | None = None
    role: str = ""


@dataclass(frozen=True)
class VariantRows:
    """The usable rows of a file, in its order.

    `frame` has the columns contig, position, rsid, other_allele and effect_allele, any of which may be null,
    and then the fields of the format. It reads temporary files, and is valid only while they exist.
    """

    frame: pl.LazyFrame
    row_count: int  # including the dropped rows
    dropped_counts: dict[str, int]  # by reason


def find_column(file: DelimitedFile, names: Sequence[str], name: str) -> int | None:
    """Return the index of `name` in `names`, ignoring case and punctuation unless that is ambiguous."""
    indices = [i for i, each in enumerate(names) if normalize_name(each) == normalize_name(name)]
    if len(indices) > 1:
        indices = [i for i in indices if names[i] == name] or indices
    if len(indices) > 1:
        raise InputError(
            f"{file.display_name!r} has {len(indices)} columns named {name!r}. Rename all but one."
        )
    return indices[0] if indices else None


def get_header_names(file: DelimitedFile) -> list[str]:
    """Return the column names or, without a header, the first row, for the caller's error message."""
    if file.header is None and not file.head:
        raise InputError(f"{file.display_name!r} is empty. Check that it was written or downloaded in full.")
    return file.names if file.header else file.head[0]


def get_cells(role: str) -> pl.Expr:
    """Return the unparsed text of `role` in a frame from `parse_batches`."""
    return pl.col(f"{role}_cell")


def parse_batches(
    batches: Iterable[pl.DataFrame],
    file: DelimitedFile,
    indices: Mapping[str, int],
    roles: tuple[Sequence[str], Sequence[str]],
    transform: Callable[[pl.DataFrame], pl.DataFrame],
    *,
    decimal_comma: bool = False,
) -> Iterator[pl.DataFrame]:
    """Parse `batches` and apply `transform` to each, in threads, and yield the results in order.

    `transform` gets `line`, a column for each of the text `roles` and number `roles`, and a `get_cells` column
    for each role in `indices`. A missing token or absent column is null, and an invalid number is NaN.
    `decimal_comma` states that other columns of `file` have decimal commas.
    """
    text_roles, number_roles = roles
    number_indices = {role: indices[role] for role in number_roles if role in indices}
    decimal_comma |= has_decimal_commas(
        row[i] for row in file.head for i in number_indices.values() if i < len(row)
    )
    dtypes = {**dict.fromkeys(text_roles, pl.String), **dict.fromkeys(number_roles, pl.Float64)}
    absent_columns = {role: pl.lit(None, dtype) for role, dtype in dtypes.items() if role not in indices}

    def parse_batch(batch: pl.DataFrame) -> pl.DataFrame:
        parsed = _parse_cells(batch, indices, number_indices, decimal_comma=decimal_comma)
        return transform(parsed.with_columns(**absent_columns))

    pending: deque[Future[pl.DataFrame]] = deque()
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        for batch in batches:
            pending.append(pool.submit(parse_batch, batch))
            if len(pending) > _THREAD_COUNT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _parse_cells(
    batch: pl.DataFrame, indices: Mapping[str, int], number_indices: Mapping[str, int], *, decimal_comma: bool
) -> pl.DataFrame:
    """Return `line` and, for each role in `indices`, its parsed values and its raw text as `<role>_cell`."""
    columns = {}
    for role, index in indices.items():
        cells = columns[f"{role}_cell"] = pl.col(str(index))
        if role not in number_indices:
            columns[role] = nullify_missing(cells)
        elif not decimal_comma and (values := _cast_numbers(batch[str(index)])) is not None:
            columns[role] = pl.lit(values)
        else:
            columns[role] = parse_numbers(cells, decimal_comma=decimal_comma)
    parsed = batch.lazy().select("line", **columns).collect()
    return parsed.with_columns(
        pl.col(role).fill_nan(_parse_grouped_integers(get_cells(role), decimal_comma=decimal_comma))
        for role in _COUNT_ROLES
        if role in number_indices and parsed[role].is_nan().any()
    )


def _cast_numbers(cells: pl.Series) -> pl.Series | None:
    """Return `cells` as Float64 if all are unformatted numbers; else None. The fast path of `parse_numbers`."""
    values = cells.cast(pl.Float64, strict=False)
    return None if values.has_nulls() or values.is_nan().any() else values


def _parse_grouped_integers(cells: pl.Expr, *, decimal_comma: bool) -> pl.Expr:
    """Parse integers with thousands separators, such as 16,871,137; NaN for any other text."""
    separators = f"[.{'' if decimal_comma else ','}{DIGIT_GROUP_SPACES}]"
    is_grouped = cells.str.contains(rf"^[1-9][0-9]{{0,2}}({separators}[0-9]{{3}})+$")
    digits = pl.when(is_grouped).then(cells).str.replace_all(separators, "")
    return digits.cast(pl.Float64).fill_null(float("nan"))


def parse_site_id(ids: pl.Expr) -> pl.Expr:
    """Return a struct of contig, position, ref and alt, as strings, from 1:100:A:G, chr1:100 or 1_100_A_G."""
    return pl.when(~ids.str.starts_with("rs")).then(ids).str.extract_groups(_SITE_ID)


def normalize_rsid(ids: pl.Expr) -> pl.Expr:
    """Write the prefix "rs" in lower case, as dbSNP does."""
    is_upper_case = ids.str.starts_with("R")
    lowered = pl.when(is_upper_case).then(ids).str.replace(r"^R[Ss](\d)", "rs${1}")
    return pl.when(is_upper_case).then(lowered).otherwise(ids)


def convert_position(contig: pl.Expr, position: pl.Expr) -> pl.Expr:
    """Return `position` as Int32; null if it or `contig` is missing, or 0 (PLINK) or -9 (GEMMA)."""
    is_known = (contig != "0") & position.is_between(1, _MAX_POSITION)
    return pl.when(is_known).then(position).cast(pl.Int32, strict=False)


def make_number_checks(roles: Iterable[str], is_required: pl.Expr | bool = True) -> list[RowCheck]:
    """Return a check for each of `roles` that raises for a non-numeric cell in a row where `is_required`."""
    hint = "Write plain numbers, with one kind of decimal mark and no thousands separators, or NA."
    return [RowCheck("is not a number", pl.col(role).is_nan() & is_required, hint, role) for role in roles]


def make_position_check(position: pl.Expr, role: str) -> RowCheck:
    """Return a check that raises for a `position` that is not an integer or exceeds the int32 maximum."""
    return RowCheck(
        "is not a position in base pairs",
        (position != position.floor()) | (position > _MAX_POSITION),
        "Give positions as integers.",
        role,
    )


class RowWriter:
    """Checks batches, and appends their usable rows to temporary files in `directory`."""

    def __init__(
        self, file: DelimitedFile, column_names: Mapping[str, str], directory: Path, *, compress: bool = True
    ) -> None:
        self._file, self._column_names, self._compress = file, column_names, compress
        self._directory = Path(tempfile.mkdtemp(dir=directory))
        self._paths: list[Path] = []
        self._row_count = 0
        self._dropped_counts: Counter[str] = Counter()

    def apply_checks(self, batch: pl.DataFrame, checks: Sequence[RowCheck]) -> pl.DataFrame:
        """Return the rows that pass all `checks`. A row's first failed check decides what happens to it."""
        self._row_count += len(batch)
        failures = (pl.when(check.is_failed).then(index) for index, check in enumerate(checks))
        failed_indices = batch.select(pl.coalesce(failures).alias("check")).to_series()
        for index, count in failed_indices.drop_nulls().value_counts().sort("check").rows():
            check = checks[index]
            if check.hint is not None:
                raise self._make_error(check, batch.filter(failed_indices == index))
            self._dropped_counts[check.reason] += count
        return batch.filter(failed_indices.is_null()) if failed_indices.count() else batch

    def _make_error(self, check: RowCheck, rows: pl.DataFrame) -> InputError:
        subject = "the row"
        if check.role in self._column_names:
            cell = rows.select(get_cells(check.role)).item(0, 0)
            subject = f"{cell[:60]!r} in column {self._column_names[check.role]!r}"
        return self._file.make_error(f"{subject} {check.reason}. {check.hint}", rows["line"][0])

    def append(self, rows: pl.DataFrame) -> None:
        if len(rows):
            self._paths.append(self._directory / f"{len(self._paths)}.arrow")
            rows.write_ipc(self._paths[-1], compression="lz4" if self._compress else "uncompressed")

    def finish(self) -> VariantRows:
        if not self._paths:
            reason = progress.format_counts(self._dropped_counts) or "nothing follows the header"
            raise InputError(
                f"{self._file.display_name!r} has no usable rows ({reason}). Check that it is the right file."
            )
        return VariantRows(pl.scan_ipc(self._paths, glob=False), self._row_count, dict(self._dropped_counts))


def collect_aggregates(frame: pl.LazyFrame, **aggregates: pl.Expr) -> dict[str, float | None]:
    """Evaluate `aggregates` in one pass over `frame`, in bounded memory."""
    return frame.select(**aggregates).collect(engine="streaming").row(0, named=True)
