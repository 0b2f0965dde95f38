"""Per-sample values, such as phenotypes, covariates and scores: parsing, collection and alignment by ID."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import TypeAlias

import numpy as np
import pandas as pd

from ..errors import InputError
from ..genotypes.cohort import Cohort
from ..genotypes.sources.base import Genotypes, SampleIndex, format_sample_ids
from ..genotypes.sources.matrix_table import KEY_TYPES, get_sample_index
from ..runtime import hail_internals
from ..runtime.lazy_hail import hl

SampleValues: TypeAlias = hl.expr.Expression | pd.Series  # one value for each sample
NamedValues: TypeAlias = list[tuple[str, SampleValues]]
Covariates: TypeAlias = (
    SampleValues | Iterable[SampleValues | float] | Mapping[str, SampleValues | float] | pd.DataFrame | None
)
ScoreInput: TypeAlias = SampleValues | hl.Table | pd.DataFrame | Mapping[str, "ScoreInput"]

_NUMERIC_TYPES = ("bool", "int32", "int64", "float32", "float64")
_ACCEPTED_TYPES = "a column expression, a field of a Table of samples, or a pandas Series"


def parse_single_value(value: SampleValues, parameter: str) -> NamedValues:
    """Return `[(name, value)]`. `parameter` is the default name, and names the argument in errors."""
    if not isinstance(value, hl.expr.Expression | pd.Series) or is_constant(value):
        raise InputError(f"{parameter} must be {_ACCEPTED_TYPES}.")
    return [(get_value_name(value, parameter), value)]


def parse_scores(value: ScoreInput) -> tuple[NamedValues, bool]:
    """Return the scores with their names, and whether `value` is a collection of named scores."""
    if isinstance(value, hl.Table):
        if "score" not in value.row:
            raise InputError("The Table of scores has no field `score`. Pass the field that holds them.")
        value = value.score
    if isinstance(value, pd.DataFrame):
        value = {name: column for name, column in value.items() if str(name).split(".")[0] != "call_rate"}
    if not isinstance(value, Mapping):  # a struct expression is a Mapping too
        return parse_single_value(value, "score"), False
    named_values: NamedValues = []
    for name, item in value.items():
        item_scores, has_names = parse_scores(item)
        named_values += [(inner_name if has_names else str(name), score) for inner_name, score in item_scores]
    if not named_values or len(dict(named_values)) < len(named_values):
        raise InputError("Pass at least one score, and give each a unique name.")
    return named_values, True


def collect_frames(
    parts: Mapping[str, NamedValues], ids: pd.Index, *, text: tuple[str, ...] = ()
) -> dict[str, pd.DataFrame]:
    """Return each of `parts` as a DataFrame indexed by `ids`. Only the parts listed in `text` may hold strings."""
    columns = iter(collect_values([pair for named_values in parts.values() for pair in named_values], None))
    frames = {}
    for part, named_values in parts.items():
        frame = {}
        for name, _ in named_values:
            column = next(columns)
            frame[name] = align_column(name, column, ids, "scores")
            if part not in text:
                require_numeric(name, column)
        frames[part] = pd.DataFrame(frame, ids)
    return frames


def get_source_samples(value: SampleValues | pd.DataFrame | hl.Table | hl.MatrixTable) -> SampleIndex:
    """Return the samples of a pandas object, Table or MatrixTable, or of the source of an expression."""
    if isinstance(value, pd.Series | pd.DataFrame):
        keys = [key if isinstance(key, tuple) else (key,) for key in value.index]
        names = ["s"] if value.index.nlevels == 1 else [f"s{i + 1}" for i in range(value.index.nlevels)]
        return _create_unique_index(dict.fromkeys(names, "str"), [tuple(map(str, key)) for key in keys])
    source = hail_internals.get_source(value) if isinstance(value, hl.expr.Expression) else value
    if isinstance(source, hl.MatrixTable):
        return get_sample_index(source)
    if (
        source is None
        or not source.key
        or not all(str(key.dtype) in KEY_TYPES for key in source.key.values())
    ):
        raise InputError("A Table of samples must be keyed by strings or integers. Key it by the sample ID.")
    types, ht = dict(source.key.dtype.items()), source.key_by()
    return _create_unique_index(types, hl.tuple([ht[name] for name in types]).collect())


def _create_unique_index(types: dict[str, hl.HailType | str], keys: list[tuple]) -> SampleIndex:
    """Drop duplicate `keys`. `collect_values` rejects them later, with a message that names the right input."""
    return SampleIndex(types, list(dict.fromkeys(keys)))


def get_sample_ids(
    value: hl.expr.Expression | hl.Table | hl.MatrixTable | Cohort | Genotypes | Iterable[object],
) -> list[str]:
    """Return the sample IDs of a Hail object, genotypes or a cohort, or an iterable of IDs as strings."""
    if isinstance(value, hl.Table | hl.MatrixTable | hl.expr.Expression):
        return get_source_samples(value).ids.tolist()
    if isinstance(value, Cohort | Genotypes):
        return value.samples
    return [str(sample) for sample in value]


def is_constant(value: object) -> bool:
    """Return True for a number, or an expression that belongs to no Table or MatrixTable."""
    return isinstance(value, Real) or (
        isinstance(value, hl.expr.Expression) and hail_internals.get_source(value) is None
    )


def get_value_name(value: SampleValues, default: str) -> str:
    """Return the Series's name or the expression's field name, or `default` if it has none."""
    if isinstance(value, pd.Series):
        return default if value.name is None else str(value.name)
    return hail_internals.get_field_name(value, default)


def parse_covariates(covariates: Covariates) -> NamedValues:
    """Return `covariates` with unique names. Constants are dropped, as an intercept is always fitted."""
    if isinstance(covariates, hl.expr.Expression | pd.Series):
        covariates = [covariates]
    if isinstance(covariates, Mapping | pd.DataFrame):
        pairs = list(covariates.items())
    else:
        pairs = [(None, value) for value in (() if covariates is None else covariates)]
    named_values: NamedValues = []
    for i, (name, value) in enumerate(pairs, start=1):
        if is_constant(value):
            continue
        if not isinstance(value, hl.expr.Expression | pd.Series):
            raise InputError(f"Each covariate must be {_ACCEPTED_TYPES}.")
        name = get_value_name(value, f"covariate_{i}") if name is None else str(name)
        named_values.append(
            (f"{name}_{i}" if name == "intercept" or name in dict(named_values) else name, value)
        )
    return named_values


def collect_values(named_values: NamedValues, mt: hl.MatrixTable | None) -> list[pd.Series]:
    """Return each value as a Series of floats or strings by sample ID, with one query per Table or MatrixTable.

    `mt` is the genotypes' MatrixTable, if they have one. No other MatrixTable is allowed then.
    """
    indices_by_source: dict[int, list[int]] = {}
    sources: dict[int, hl.MatrixTable | hl.Table] = {id(mt): mt}
    columns: dict[int, pd.Series] = {}
    for i, (name, value) in enumerate(named_values):
        if isinstance(value, pd.Series):
            keys = [key if isinstance(key, tuple) else (key,) for key in value.index]
            columns[i] = _create_column(
                value.tolist(), pd.api.types.is_numeric_dtype(value), format_sample_ids(keys, "phenotypes")
            )
            continue
        source = hail_internals.get_source(value)
        if not hail_internals.is_indexed_by(value, "column" if isinstance(source, hl.MatrixTable) else "row"):
            raise InputError(
                f"{name!r} must have one value for each sample: a column field, not a row or entry one."
            )
        if str(value.dtype) not in (*_NUMERIC_TYPES, "str"):
            raise InputError(
                f"{name!r} must be a number, a Boolean or text, not {value.dtype}. List an array's elements."
            )
        sources[id(source)] = source
        indices_by_source.setdefault(id(source), []).append(i)
    if sum(isinstance(source, hl.MatrixTable) for source in sources.values()) > 1:
        raise InputError(
            "y, x and the covariates come from different MatrixTables. Every annotate or filter makes a new "
            "one: take them all from the last."
        )

    for key, value_indices in indices_by_source.items():
        source = sources[key]
        values = hl.tuple([named_values[i][1] for i in value_indices])
        if isinstance(source, hl.MatrixTable):
            key_fields, ht = list(source.col_key), source.select_cols(__values=values).key_cols_by().cols()
        else:
            key_fields, ht = list(source.key), source.select(__values=values).key_by()
        if not key_fields:
            raise InputError(
                f"The table of {named_values[value_indices[0]][0]!r} has no key. Key it by the sample ID."
            )
        with hail_internals.translate_hail_errors("reading the phenotypes"):
            rows = hl.tuple([hl.tuple([ht[name] for name in key_fields]), ht["__values"]]).collect()
        ids = format_sample_ids([row[0] for row in rows], "phenotypes")
        for tuple_index, i in enumerate(value_indices):
            columns[i] = _create_column(
                [row[1][tuple_index] for row in rows], named_values[i][1].dtype != hl.tstr, ids
            )
    return [columns[i] for i in range(len(named_values))]


def _create_column(values: list, is_numeric: bool, ids: pd.Index) -> pd.Series:
    """Return `values` as a Series of floats or strings, with NaN for missing ones."""
    convert, dtype = (float, float) if is_numeric else (str, object)
    return pd.Series([np.nan if pd.isna(value) else convert(value) for value in values], ids, dtype=dtype)


def align_column(name: str, column: pd.Series, sample_ids: pd.Index, source_name: str) -> pd.Series:
    """Return `column` reindexed by `sample_ids`. Reject it if it has none of them, or has an infinite value.

    `source_name` says where `sample_ids` come from, for the error message.
    """
    if not column.index.isin(sample_ids).any():
        raise InputError(
            f"No samples in common: none of the {len(column):,} sample keys of {name!r} is among the "
            f"{len(sample_ids):,} of the {source_name}. Key both by the same IDs. If a spreadsheet dropped their "
            "leading zeros, pass the correct IDs to import_phenotypes as known_ids."
        )
    if column.dtype.kind == "f" and np.isinf(column).any():
        raise InputError(f"{name!r} has infinite values. Make them missing, or correct them.")
    return column.reindex(sample_ids)


def require_numeric(name: str, column: pd.Series) -> None:
    """Raise InputError if `column`, from `collect_values`, holds text."""
    if column.dtype.kind != "f":
        raise InputError(f"{name!r} is text. Code it as numbers.")
