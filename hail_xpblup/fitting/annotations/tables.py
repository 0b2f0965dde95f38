"""Annotations that Hail holds: the fields of a Table, and row expressions."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from ...errors import InputError
from ...runtime import conversion, hail_internals
from ...runtime.lazy_hail import hl
from ...runtime.resources import split_range
from ...variants import frames, prefilter, reference_genome
from .alignment import AnnotationAligner

_MAX_COLLECTED_VALUES = 100_000_000  # in one Hail query
_MEMBERSHIP_NAME = "annotation"  # of a Table that has no field of values


def add_table(aligner: AnnotationAligner, ht: hl.Table) -> None:
    """Add each Boolean or numeric field of `ht`; without any, whether `ht` has the variant."""
    names = [name for name, field in ht.row_value.items() if _is_value(field)]
    key_type = next((field.dtype for field in ht.key.values()), None)
    is_interval_table = isinstance(key_type, hl.tinterval) and isinstance(key_type.point_type, hl.tlocus)
    if not is_interval_table and "locus" not in ht.row and "rsid" not in ht.row:
        raise InputError(
            "A Table of annotations must be keyed by locus, by locus and alleles, or by interval."
        )
    if not names:
        ht, names = ht.annotate(**{_MEMBERSHIP_NAME: True}), [_MEMBERSHIP_NAME]
    (_add_interval_fields if is_interval_table else _add_variant_fields)(
        aligner, ht, {name: name for name in names}
    )


def add_expressions(aligner: AnnotationAligner, expressions: Mapping[str, hl.expr.Expression]) -> None:
    """Add row `expressions` by name, with one query for all those of one MatrixTable or Table."""
    names_by_source: dict[int, list[str]] = {}
    for name, expression in expressions.items():
        if not (
            isinstance(name, str)
            and _is_value(expression)
            and hail_internals.is_indexed_by(expression, "row")
        ):
            raise InputError(
                f"The annotation {name!r} must have a string as its name, and be a Boolean or numeric row "
                "expression, such as mt.is_coding."
            )
        names_by_source.setdefault(id(hail_internals.get_source(expression)), []).append(name)
    for names in names_by_source.values():
        fields = {name: f"xp_annotation_{index}" for index, name in enumerate(names)}
        source = hail_internals.get_source(expressions[names[0]])
        values = {field: expressions[name] for name, field in fields.items()}
        if isinstance(source, hl.MatrixTable):
            _add_variant_fields(
                aligner, hail_internals.get_rows_table(source.annotate_rows(**values)), fields
            )
        elif source is not None:
            _add_variant_fields(aligner, source.annotate(**values), fields)


def _is_value(value: object) -> bool:
    return isinstance(value, hl.expr.Expression) and hl.expr.types.is_numeric(value.dtype)


def _add_variant_fields(aligner: AnnotationAligner, ht: hl.Table, fields: dict[str, str]) -> None:
    """Add the `fields`, by annotation name, of a Table with a row for each locus or variant."""
    ht, subject = ht.key_by(), "the Table of annotations"
    build = reference_genome.get_locus_genome(ht.locus) if "locus" in ht.row else None
    with hail_internals.translate_hail_errors("reading the annotations"):
        if ht.count() > frames.MAX_VARIANTS:
            ht = ht.filter(prefilter.make_bloom_filter(aligner.variants, frames.get_variant_columns(ht)))
        rows = frames.collect_variants(ht)
        match = aligner.match_rows(subject, rows, build)
        for name, values in _collect_values(ht, fields, len(rows)):
            aligner.add_column(name, match, [aligner.store_values(values)])


def _add_interval_fields(aligner: AnnotationAligner, ht: hl.Table, fields: dict[str, str]) -> None:
    """Add the `fields`, by annotation name, of a Table keyed by locus interval."""
    key_name, ht = next(iter(ht.key)), ht.key_by()
    interval = ht[key_name]
    build = interval.dtype.point_type.reference_genome
    with hail_internals.translate_hail_errors("reading the annotations"):
        intervals = conversion.convert_to_pandas(
            ht,
            contig=interval.start.contig,
            end_contig=interval.end.contig,
            start=interval.start.position + hl.int32(~interval.includes_start),
            end=interval.end.position - hl.int32(~interval.includes_end),
        )
        if (intervals["contig"].fillna("") != intervals.pop("end_contig").fillna("")).any():
            raise InputError(
                "An interval of the annotations spans several contigs. Give one for each contig."
            )
        for name, values in _collect_values(ht, fields, len(intervals)):
            aligner.add_intervals(name, "The Table of annotations", intervals.assign(value=values), build)


def _collect_values(ht: hl.Table, fields: dict[str, str], row_count: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the values of each of `fields`, collecting a bounded number at a time."""
    names = list(fields)
    for span in split_range(len(names), max(1, _MAX_COLLECTED_VALUES // max(1, row_count))):
        frame: pd.DataFrame = conversion.convert_to_pandas(
            ht, **{f"value{index}": ht[fields[name]] for index, name in enumerate(names[span])}
        )
        yield from zip(names[span], frame.to_numpy().T, strict=True)
